"""The warnings that gpca gives, and the errors whose details its own leaves need."""

import contextlib
import inspect
import string
import warnings
from collections.abc import Callable, Iterator

_LONGEST_SHOWN = 80  # Characters of a value that a message repeats.

SMALLER, LARGER = "smaller", "larger"


class Advised(UserWarning):
    """A warning whose message is a `finding`, which names no argument, and then a `remedy`.

    `settings` repeats the remedies that are arguments of `fit`, for the command to give as flags.
    Each is a value to pass, or `SMALLER` or `LARGER`.
    """

    def __init__(self, finding: str, remedy: str = "", **settings: object) -> None:
        super().__init__(f"{finding} {remedy}".rstrip())
        self.finding, self.remedy, self.settings = finding, remedy, settings


class AccuracyWarning(Advised):
    """A fit could not meet `tol`. The message says why, and what to do."""


class DataWarning(Advised):
    """The arithmetic is right, but the data is probably not what was meant. It gives the remedy."""


class FallbackWarning(UserWarning):
    """A GPU was asked for and the CPU was used. The message gives the cause and the remedy."""


class Refused(ValueError):
    """An error that speaks of arguments of `fit`, which the command gives as flags.

    In the `template`, `$tol` stands for that argument together with its value in `settings`.
    """

    def __init__(self, template: str, **settings: object) -> None:
        self.template, self.settings = template, settings
        super().__init__(self.spelled(lambda name, value: f"{name}={brief(value)}"))

    def spelled(self, spell: Callable[[str, object], str]) -> str:
        words = {name: spell(name, value) for name, value in self.settings.items()}
        return string.Template(self.template).safe_substitute(words)


class BadValue(ValueError):
    """The data holds NaN or infinity. The message is the `finding` and then the `remedy`.

    The estimators and the command have other remedies than `fit` has, so they read the fields.
    """

    def __init__(self, finding: str, remedy: str, is_nan: bool) -> None:
        super().__init__(finding, remedy, is_nan)  # With these as its `args`, it can be pickled.
        self.finding, self.remedy, self.is_nan = finding, remedy, is_nan

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


class EmptyColumns(ValueError):
    """Some columns have no values. `columns` holds their names, or else their positions."""

    def __init__(self, finding: str, remedy: str, columns: tuple[str | int, ...]) -> None:
        super().__init__(finding, remedy, columns)
        self.finding, self.remedy, self.columns = finding, remedy, columns

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


def brief(value: object) -> str:
    """The value as a message repeats it. It is cut short, since it may be a whole table."""
    text = " ".join(line.strip() for line in repr(value).splitlines())
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Start the message of an error about the input with where it arose, such as "In batch 3"."""
    try:
        yield
    except BadValue as error:
        raise BadValue(f"{where}: {error.finding}", error.remedy, error.is_nan) from None
    except (TypeError, ValueError) as error:
        # Another library's error may take other arguments, so it can't be made again.
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"{where}: {error}") from None


def warn(message: str | Advised, category: type[Warning] | None = None) -> None:
    """Warn at the line that called into gpca, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    ours = ("gpca.", "torch._dynamo.")  # The second wraps our methods that aren't to be traced.
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
