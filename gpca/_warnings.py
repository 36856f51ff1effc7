"""The two warnings that gpca gives."""

import inspect
import warnings


class AccuracyWarning(UserWarning):
    """A fit could not meet `tol`. The message says why, and what to do."""


class FallbackWarning(UserWarning):
    """A GPU was asked for and the CPU was used. The message gives the cause and the remedy."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into gpca, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "gpca":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
