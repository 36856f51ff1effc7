"""Say when a fit falls short of the accuracy promise, why, and what to do."""

import numpy as np

from gpca._backends import Array
from gpca._decomposition import Fitted, Solution
from gpca._decomposition.rules import REAL_SHARE
from gpca._inputs import Names, name_column
from gpca._warnings import LARGER, SMALLER, AccuracyWarning, warn


def warn_if_inexact(solution: Solution, tol: float, *, rereadable: bool) -> None:
    if solution.error <= tol:
        return
    settings: dict[str, object] = {}
    if solution.cause:
        cause, remedy = solution.cause, ""
    elif solution.stalled:
        cause = "the Krylov iteration stalled on nearly equal variances"
        remedy = (
            "Pass solver='auto' or a direct solver if memory allows, fewer components, or a "
            "larger tol."
        )
        settings = {"n_components": SMALLER, "tol": LARGER}
    elif rereadable:
        cause = "float64 can't resolve them any better"
        remedy = "Pass fewer components, scale='standard' or a larger tol."
        settings = {"n_components": SMALLER, "scale": "standard", "tol": LARGER}
    else:
        cause = "one pass can't resolve the smallest ones"
        remedy = (
            "Pass an array, a memory map or a list of batches, which can be read again; or pass "
            "fewer components or a larger tol."
        )
    size = f"up to {solution.error:.1e}" if solution.error < 1 else "more than their size"
    finding = f"The variances may be off by {size}, above the tolerance of {tol:g}: {cause}."
    warn(AccuracyWarning(finding, remedy, **settings))


def warn_if_too_coarse(
    solution: Solution, tol: float, names: Names | None, *, has_int64: bool
) -> None:
    """Warn if the values, far from zero, have too few digits left for their variation."""
    if has_int64 and (column := _rounded_column(solution.fitted, tol)) is not None:
        warn(
            f"The integers in {name_column(names, column)} are too large for float64 to keep "
            "their differences. Subtract an offset from them first.",
            AccuracyWarning,
        )
    elif solution.null_share > max(tol, REAL_SHARE):
        finding = (
            f"Axes that hold {100 * solution.null_share:.2g}% of the variance were given none"
            if solution.fitted.explained_variance.any()
            else "Every variance is 0, though the data varies"
        )
        is_narrow = bool(solution.fitted.epsilon > np.finfo(np.float64).eps)
        warn(
            f"{finding}: the data's dtype is too coarse for its offset, so that variation can't "
            "be told from rounding. Subtract the offset from the columns that are far from zero, "
            f"before they are rounded if you can{', or pass the data as float64' * is_narrow}.",
            AccuracyWarning,
        )


def _rounded_column(fitted: Fitted, tol: float) -> int | None:
    spreads = np.sqrt(fitted.column_variances) * fitted.scale
    lost = np.flatnonzero(rounded_columns(fitted.mean, spreads, float(fitted.n_samples), tol))
    return int(lost[0]) if lost.size else None


def rounded_columns(mean: Array, spreads: Array, n_samples: Array, tol: float) -> Array:
    """Beyond 2⁵³, float64 rounds integers to a step that may not be small beside their spread."""
    steps = np.abs(mean) * 2.0**-53
    return (steps >= 1) & (steps * (steps + 4 * spreads / n_samples**0.5) > tol * spreads**2)
