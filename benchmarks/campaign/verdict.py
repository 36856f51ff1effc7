"""Run one fit, and compare it with the exact answer."""

import warnings
from dataclasses import dataclass

import numpy as np

import gpca
from benchmarks.campaign import extended
from benchmarks.campaign.draw import Fit, Table
from benchmarks.campaign.routes import READ_ONCE, run
from benchmarks.campaign.truth import Reference, kept_weights
from benchmarks.data import Array
from tests.reference import Exact

# Of the reference's singular values, as a share of the largest. Repeated rows bring it near this.
_SVD_ROUNDING = 5e-14
_EXTENDED_ROUNDING = 100 * extended.ROUNDOFF  # The same, of the columns along each axis.
_SUMS_ROUNDING = 1e-11  # Of its scales: plain sums of 100,000 terms, which may all round alike.
_BORROWED = 1e-3  # What the tolerance of a column that is all rounding may exceed its variance by.
_REAL_SHARE = 1e-5  # Null axes that hold more of the total than this, and than `tol`, must warn.
_OUTLYING = 1e6  # A tolerance may be that of outliers until they make it this much larger.
_RESOLVABLE = 1e-20  # Of its columns' squares. float64 resolves any variance above this share.
_RANK_MARGIN = 2  # A null axis is known only roughly, and so is the tolerance along it.
_APART = 0.8  # An axis is checked if its neighbours' variances differ from its own by this ratio.


@dataclass(frozen=True)
class Verdict:
    fault: str | None  # How the result breaks the promise.
    warning: str | None
    error: float  # The largest relative error of a variance, or NaN if there is no reference.
    estimate: float  # What the fit said of that error.
    route: str  # The solver that ran, or what stood between it and the data.
    needs_no_warning: bool = False  # Whether the rows are at hand, and float64 resolves them.

    @property
    def outcome(self) -> str:
        if np.isnan(self.error):
            return "unjudged"
        # An estimate of 1 or more says that the variances may be anything.
        if self.estimate + _SUMS_ROUNDING < min(self.error, 1) and (self.warning or not self.fault):
            return "low estimate"
        if self.warning and self.needs_no_warning:
            return "needless warning"
        if self.warning:
            return "fair warning" if self.fault else "false alarm"
        return "miss" if self.fault else "right"


def judge(table: Table, fit: Fit, reference: Reference) -> Verdict:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", gpca.AccuracyWarning)
        model, score_variances = run(table, fit)
    route = fit.form if fit.form not in ("whole", "list") else model.info.solver
    route = "impute" if table.missing == "impute" else route
    truth = reference.exact(near=model)
    if truth is None:
        return Verdict(None, None, np.nan, model.info.error, route)
    tolerances, terms, by_column = _tolerances(table, fit, truth)
    rounding = _SVD_ROUNDING * truth.variances[0] ** 0.5
    if reference.is_extended:
        rounding = np.minimum(rounding, _EXTENDED_ROUNDING * terms[: model.n_components] ** 0.5)
    error = max(0, _variance_error(model, truth, tolerances, rounding) - reference.error)
    fault = f"a variance is off by {error:.1e}" if not error <= fit.tol else None
    return Verdict(
        fault=fault
        or _count_fault(model, fit, truth)
        or _axis_fault(model, fit, truth)
        or _score_fault(score_variances, model, truth),
        warning=str(caught[0].message) if caught else None,
        error=error,
        estimate=model.info.error,
        route=route,
        needs_no_warning=bool(caught)
        and _has_defaults(table, fit)
        and _is_resolvable(model, truth, tolerances, terms, by_column),
    )


def _has_defaults(table: Table, fit: Fit) -> bool:
    is_default = fit.solver == "auto" and fit.tol == 1e-5
    return is_default and table.gaps is None and fit.form not in READ_ONCE


def _is_resolvable(
    model: gpca.Model, truth: Exact, tolerances: Array, terms: Array, by_column: Array
) -> bool:
    """Whether each variance is within float64's reach, or else plainly null and no loss."""
    count = model.n_components
    is_real = truth.variances > np.maximum(_RANK_MARGIN * tolerances, _RESOLVABLE * terms)
    is_null = truth.variances <= tolerances / 100
    if (
        is_faint := is_null & (tolerances > 0)
    ).any():  # A mixture of them may be real, and out of reach.
        axes = truth.components[is_faint] / np.sqrt(tolerances[is_faint])[:, None]
        room = axes * by_column @ axes.T - 100 * np.diag(
            truth.variances[is_faint] / tolerances[is_faint]
        )
        is_null &= np.linalg.eigvalsh(room)[0] > 0
    is_loss = truth.variances[~is_real].sum() > _REAL_SHARE / 2 * truth.variances.sum()
    fits_single = np.all(abs(np.log10(truth.variances[is_real])) < 37)  # As `many` gives them.
    return bool((is_real | is_null)[:count].all() and fits_single and not is_loss)


def _tolerances(table: Table, fit: Fit, truth: Exact) -> tuple[Array, Array, Array]:
    """The variance below which each exact axis may be called null, as docs/accuracy.md has it.

    After it come the mean square of the terms of each score, and each column's own tolerance.
    """
    dtype, weights, (n, d) = table.values.dtype, kept_weights(table), truth.scaled.shape
    is_narrow = dtype in (np.float16, np.float32)
    epsilon = 2.0**-23 if is_narrow else 2.0**-52 * (dtype.kind == "f" or table.gaps is not None)
    mean = np.average(truth.scaled, axis=0, weights=weights)
    variance = np.average((truth.scaled - mean) ** 2, axis=0, weights=weights)
    far, edge = (mean + truth.mean / truth.scale) ** 2, (1 + (d / n) ** 0.5) ** 2
    share = 1e-13 if fit.form in READ_ONCE and is_narrow else 1e-27 * max(10, d)
    share = 1e-16 if table.missing == "impute" else share
    tolerances = epsilon**2 * (min(edge / 4, 16) * far + min(4 * edge, 16) * variance)
    tolerances += share * variance + 1e-29 * far * (not table.center)
    held = variance if table.center else variance + far
    least_sound = np.min(held, where=held > tolerances, initial=np.inf)
    squares = truth.components**2
    by_column = np.minimum(tolerances, held + _BORROWED * (held + least_sound))
    # One row's rounding can hide only one axis, so the tolerance of a typical row is what counts.
    some = (truth.scaled + truth.mean / truth.scale)[:: 1 + n // 200] ** 2 @ squares.T
    typical = np.median(some, axis=0) / (squares @ (variance + far) + 1e-300)
    shares = np.where(typical > 0, np.minimum(1, _OUTLYING * typical), 1)
    return shares * (squares @ by_column), squares @ held, by_column


def _variance_error(model: gpca.Model, truth: Exact, tolerances: Array, rounding: Array) -> float:
    """The error beyond what the reference's own rounding may explain."""
    found, count = model.explained_variance, model.n_components
    exact = truth.variances[:count]
    excess = np.abs(found - exact) - rounding * (2 * np.sqrt(exact) + rounding)
    is_null = (found == 0) & (exact <= _RANK_MARGIN * tolerances[:count])
    is_off = (excess > 0) & ~is_null | np.isnan(found)
    with np.errstate(divide="ignore"):
        return float(np.max(np.nan_to_num(excess[is_off] / exact[is_off], nan=np.inf), initial=0))


def _count_fault(model: gpca.Model, fit: Fit, truth: Exact) -> str | None:
    """Whether the axes that were given a variance are too few, or too many."""
    wanted, count, total = fit.n_components, model.n_components, truth.variances.sum()
    if not total:
        return None
    shares = np.append(0, truth.variances.cumsum() / total)
    rank, slack = np.count_nonzero(model.explained_variance), max(fit.tol, _REAL_SHARE)
    if isinstance(wanted, float):
        is_right = shares[count - 1] - 2 * fit.tol <= wanted <= shares[rank] + 2 * slack
        return None if is_right else f"{rank} axes hold {shares[rank]:.6f} of the variance"
    if wanted and count != wanted:
        return f"there are {count} axes"
    if rank < count and shares[rank] < 1 - slack:
        return f"null axes hold {1 - shares[rank]:.1e} of the variance"
    return None


def _clear_axes(model: gpca.Model, truth: Exact, tol: float) -> Array:
    """The model's axes that the reference can tell from their neighbours."""
    exact = truth.variances
    gaps = exact[1:] < _APART * exact[:-1]
    is_clear = np.append(gaps, True) & np.append(True, gaps)
    is_clear &= exact * tol > (100 * _SVD_ROUNDING) ** 2 * exact[0]
    return np.flatnonzero(is_clear[: model.n_components] & (model.explained_variance > 0))


def _score_fault(found: Array | None, model: gpca.Model, truth: Exact) -> str | None:
    """`TruncatedSVD` also gives the variances of its scores about their means."""
    if found is None:
        return None
    checked = _clear_axes(model, truth, tol=1e-10)  # They are first-order in the axes' errors.
    exact = np.var((truth.scaled - truth.scaled[0]) @ truth.components[checked].T, axis=0)
    rounding = 1e-13 * np.sqrt(exact * truth.variances[0]) + _SVD_ROUNDING**2 * truth.variances[0]
    is_off = np.abs(found[checked] - exact) > 1e-5 * exact + rounding + np.finfo(found.dtype).tiny
    return f"the variance of score {checked[is_off][0]} is off" if is_off.any() else None


def _axis_fault(model: gpca.Model, fit: Fit, truth: Exact) -> str | None:
    axes, count = model.components, model.n_components
    if not np.abs(axes @ axes.T - np.eye(count)).max() < 1e-10:
        return "the axes are not orthonormal"
    checked = _clear_axes(model, truth, fit.tol)
    cosines = np.sum(axes[checked] * truth.components[checked], axis=1)
    angle = np.sqrt(np.max(1 - cosines**2, initial=0))
    # An axis at an angle φ to the exact one loses at least φ² (1 - _APART) of its variance.
    return f"an axis is off by {angle:.1e}" if angle**2 * (1 - _APART) > fit.tol else None
