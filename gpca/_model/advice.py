"""The warnings about a result: what falls short, why, and what to do.

Each has a test, which takes a table or a stack, and words for one table. A stack gets each warning
once, in the words for the first member that fails the test.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpca._backends import HostArray, stacks
from gpca._inputs import name_column, spans
from gpca._inputs.table import DOUBLE_EPSILON, SINGLE_EPSILON
from gpca._inputs.weights import are_shares, warning_of_shares
from gpca._projection import whitening
from gpca._result import ARRAYS, NUMBERS, Layout, Result, name_member
from gpca._warnings import LARGER, SMALLER, AccuracyWarning, Advised, DataWarning, warn

# Null components that hold this share of the variance deserve a warning. The rounding of ordinary
# float32 data, even far from zero, holds far less.
_REAL_SHARE = 1e-5
_PIECE = 2**20  # Numbers of a stack's components. A test holds a few arrays of up to this size.
_SINGLE = np.finfo(np.float32)
_TOO_FEW_ROWS = (
    "There are too few rows, so the results are NaN.",
    "A member needs a total weight above 1, and as many rows as n_components.",
)
_BEYOND_SINGLE = (
    "The variances are beyond the range of float32.",
    "Read them from models[i], or pass the data as float64.",
)


def warn_of(result: Result, tol: float, layout: Layout | None = None) -> None:
    """Give every warning that a new fit deserves."""
    found = _Findings(result, layout)
    numbers = found.numbers
    found.warn(numbers.passes == 0, lambda _: DataWarning(*_TOO_FEW_ROWS))
    if layout:
        found.warn(
            are_shares(numbers.n_samples, numbers.total_weight),
            lambda one: warning_of_shares(one.n_samples, one.total_weight),
        )
    is_rounded = result.has_int64 and found.test(lambda some: _is_rounded(some, tol), *ARRAYS[2:])
    found.warn(is_rounded, lambda one: _rounded_integers(one, tol))
    found.warn((numbers.null_share > max(tol, _REAL_SHARE)) > is_rounded, _coarse_dtype)
    found.warn(numbers.error > tol, lambda one: _inexact(one, tol, bool(layout)))
    if layout and layout.is_single:
        is_beyond = found.test(_is_beyond_single, "explained_variance")
        found.warn(is_beyond, lambda _: AccuracyWarning(*_BEYOND_SINGLE))
    warn_of_whitening(result, layout)


def warn_of_whitening(result: Result, layout: Layout | None = None) -> None:
    """Warn of components that may be rounding, or may be real: the values can't tell."""
    if result.drops_thin:
        found = _Findings(result, layout)
        found.warn(found.test(whitening.is_thin, "explained_variance"), _dropped)
        if result.epsilon > SINGLE_EPSILON:
            found.warn(found.test(_is_magnified, *ARRAYS), _magnified)


class _Findings:
    """Runs the tests on the host, and gives the warnings."""

    def __init__(self, result: Result, layout: Layout | None) -> None:
        self._result, self._layout, self.numbers = result, layout, result
        if layout:
            with (engine := layout.engine).scope():
                numbers = engine.fetch(*(engine.detach(getattr(result, name)) for name in NUMBERS))
            self.numbers = result._replace(**dict(zip(NUMBERS, numbers, strict=True)))

    def test(self, test: Callable[[Result], Any], *fields: str) -> Any:
        """Whether each table has any flag from a test that reads these arrays."""
        if not self._layout:
            return test(self._result).any()
        engine, (count, k, d) = self._layout.engine, self._result.components.shape
        flags = np.zeros(count, bool)
        with engine.scope():
            for piece in spans(count, max(1, _PIECE // (k * d))):
                parts = {name: getattr(self.numbers, name)[piece] for name in NUMBERS}
                parts["n_samples"] = self.numbers.n_samples[piece]
                for name in fields:
                    parts[name] = engine.to_host(getattr(self._result, name)[piece, ...])
                flags[piece] = test(self._result._replace(**parts)).any(axis=-1)
        return flags

    def warn(self, flags: Any, words: Callable[[Result], Advised]) -> None:
        if flags is False or not (count := np.count_nonzero(flags)):
            return
        if not self._layout:
            warn(words(self._result))
            return
        shape, first = self._layout.shape, int(flags.argmax())
        warning, who = (
            words(self._result.member(first, self._layout.engine)),
            name_member(shape, first),
        )
        who = f"{count:,} of {flags.size:,} members (the first is {who})" if shape else who
        warn(type(warning)(f"In {who}: {warning.finding}", warning.remedy))


def _inexact(result: Result, tol: float, is_member: bool) -> Advised:
    settings: dict[str, object] = {}
    if result.cause:
        cause, remedy = result.cause, ""
    elif result.stalled:
        cause = "the Krylov iteration stalled on nearly equal variances"
        remedy = (
            "Pass solver='auto' or a direct solver if memory allows, fewer components, or a "
            "larger tol."
        )
        settings = {"n_components": SMALLER, "tol": LARGER}
    elif result.is_rereadable:
        cause = "float64 can't resolve them any better"
        remedy = "Pass fewer components, scale='standard' or a larger tol."
        settings = {"n_components": SMALLER, "scale": "standard", "tol": LARGER}
    else:
        cause = "one pass can't resolve the smallest ones"
        rows = "the rows" if is_member else "an array, a memory map or a list of batches"
        remedy = f"Pass {rows}, which can be read again; or pass fewer components or a larger tol."
    size = f"up to {result.error:.1e}" if result.error < 1 else "more than their size"
    finding = f"The variances may be off by {size}, above the tolerance of {tol:g}: {cause}."
    return AccuracyWarning(finding, remedy, **settings)


def _is_rounded(result: Result, tol: float) -> Any:
    """Beyond 2⁵³, float64 rounds integers to a step that may not be small beside their spread."""
    spreads: HostArray = np.sqrt(result.column_variances) * result.scale
    steps, root = np.abs(result.mean) * 2.0**-53, stacks.with_axis(result.n_samples) ** 0.5
    return (steps >= 1) & (steps * (steps + 4 * spreads / root) > tol * spreads**2)


def _rounded_integers(result: Result, tol: float) -> Advised:
    column = name_column(result.feature_names, int(_is_rounded(result, tol).argmax()))
    return AccuracyWarning(
        f"The integers in {column} are too large for float64 to keep their differences.",
        "Subtract an offset from them first.",
    )


def _coarse_dtype(result: Result) -> Advised:
    finding = "Every variance is 0, though the data varies"
    if result.explained_variance.any():
        finding = f"Axes that hold {100 * result.null_share:.2g}% of the variance were given none"
    widen = ", or pass the data as float64" if result.epsilon > DOUBLE_EPSILON else ""
    return AccuracyWarning(
        f"{finding}: the data's dtype is too coarse for its offset, so that variation can't be "
        "told from rounding.",
        "Subtract the offset from the columns that are far from zero, before they are rounded if "
        f"you can{widen}.",
    )


def _is_beyond_single(result: Result) -> Any:
    variances = result.explained_variance
    return (variances > _SINGLE.max) | ((variances > 0) & (variances < _SINGLE.tiny))


def _dropped(result: Result) -> Advised:
    thin = np.flatnonzero(whitening.is_thin(result))
    return DataWarning(
        f"{thin.size} component(s), from PC{thin[0] + 1} on, vary by less than the data's "
        "precision, as dead columns do, so they whiten to 0.",
        f"Keep {thin[0]} component(s) to leave them out. If the columns are only in different "
        "units, fit with scale='standard'.",
        n_components=int(thin[0]),
        scale="standard",
    )


def _is_magnified(result: Result) -> Any:
    return whitening.is_rounding(result) & ~result.is_thin


def _magnified(result: Result) -> Advised:
    thin, variances = np.flatnonzero(_is_magnified(result)), result.explained_variance
    first = int(thin[0])
    # A ridge of a hundred times a component's variance shrinks its scores to a tenth.
    ridge = f"1e{np.ceil(np.log10(np.clip(100 * variances[first] / variances[0], 1e-6, 0.1))):.0f}"
    finding = (
        f"Whitening magnifies {thin.size} axis(es), from PC{first + 1} on, that may hold nothing "
        "but the rounding of the data's dtype."
    )
    remedy = (
        f"Use model.whitened({result.whiten!r}, ridge={ridge}), or keep {max(first, 1)} "
        "component(s)."
    )
    return DataWarning(finding, remedy, n_components=max(first, 1))
