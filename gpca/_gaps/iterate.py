"""Fit rows that have gaps, by the regularised iterative PCA of Josse and Husson.

Fill the gaps with the columns' means, and fit. Then fill them with the values that this model
expects, and fit again, and so on. A round maps one filler to the next, so the state is as large as
a model, however many gaps there are. `limit.py` follows the rounds to their limit.

See Josse and Husson, "Handling missing values in exploratory multivariate data analysis methods"
(2012).
"""

import dataclasses

import numpy as np

from gpca._backends import HostArray
from gpca._decomposition import Request, Solve
from gpca._decomposition.spectrum import after_last
from gpca._gaps.derivative import Round
from gpca._gaps.filler import LEAST_NOISE, Filler, expectation_under
from gpca._gaps.limit import find_limit
from gpca._gaps.means import Means
from gpca._gaps.overlap import may_be_merged, too_little_overlap
from gpca._gaps.table import fit_filled
from gpca._inputs import Rows
from gpca._result import LARGEST_ERROR, Result

_FINEST_TOL = 1e-12  # A round is never asked for more than float64 can usually give.
_ROUNDING = 1e-15  # Of a round's result, for columns that aren't far from zero.
_LITTLE_NOISE = 2e-3  # Of the first variance. With more, `find_limit` presumes enough unaided.
_MUCH_NOISE = 0.5  # Of the last variance, which then has many close rivals.
# The least noise leaves a component that should be null this share of its columns' variances, at
# most.
_NULL_SHARE = (10 * LEAST_NOISE) ** 2
_FEWER = "Keep fewer components, or leave out the columns that are mostly gaps"
_CAUSES = {
    "undetermined": (
        "the values present don't determine them, since the gaps can be filled in many ways that "
        f"fit equally well. {_FEWER}"
    ),
    "too slow": (
        "the imputation did not converge, since the values present hardly determine so many "
        "components. "
        f"{_FEWER}"
    ),
    "at rest": (
        "the imputation magnifies rounding, since the values present hardly determine so many "
        f"components, or the last ones are tiny beside their columns. {_FEWER}"
    ),
}


def iterate(
    rows: Rows, request: Request, means: Means, constants: HostArray | None, solve: Solve
) -> Result:
    # The guesses depend on the components, whose error is the square root of that of the variances.
    exact = dataclasses.replace(request, tol=min(request.tol, _FINEST_TOL))
    first = fit_filled(rows, exact, Filler(means.values), solve)
    if not first.explained_variance.any():  # Nothing varies, so the means are right.
        return first
    space = _Space(first, constants)

    def one_round(point: HostArray, base: HostArray) -> Round:
        fitted = fit_filled(rows, exact, space.filler_at(point), solve)
        fitted = _without_traces(fitted, means.rough_deviations)
        return Round(
            point=point,
            residual=space.point_of(fitted, near=base) - point,
            values=fitted.explained_variance,
            result=fitted,
            is_suspect=may_be_merged(means) or _may_linger(fitted),
        )

    start = space.point_of(first)
    limit = find_limit(one_round, start, tol=request.tol, rounding=space.rounding)
    last: Result = limit.result
    if cause := too_little_overlap(rows, means, len(last.components)):
        return last._replace(error=LARGEST_ERROR, cause=cause)
    error = limit.error + limit.amplification * _excess_shrinkage(last)
    cause = _CAUSES[limit.outcome] if error > last.error else None
    return last._replace(error=min(last.error + error, LARGEST_ERROR), cause=cause)


def _may_linger(fitted: Result) -> bool:
    """Whether rounds may hardly move though they are far from their limit, even if gaps are few.

    With little noise, a guess that the values present don't hold, as in an outlier, moves by only
    σ² / λ a round. And a last component that is hardly above the noise may yet give way to another.
    """
    (k, d), variances = fitted.components.shape, fitted.explained_variance
    noise = (fitted.column_variances.sum() - variances.sum()) / (d - k)
    return bool(noise < _LITTLE_NOISE * variances[0] or noise > _MUCH_NOISE * variances[-1])


def _without_traces(fitted: Result, deviations: HostArray) -> Result:
    """The fit, with 0 for the last variances if they come only from the least noise."""
    tolerances = _NULL_SHARE * (fitted.components**2 @ (deviations / fitted.scale) ** 2)
    variances = fitted.explained_variance.copy()
    variances[after_last(variances > tolerances) :] = 0
    return fitted._replace(explained_variance=variances)


def _excess_shrinkage(fitted: Result) -> float:
    """The largest share by which the least noise shrinks the guesses' variance on a component."""
    filler, is_real = expectation_under(fitted), fitted.explained_variance > 0
    assert filler.noise is not None
    excess = (filler.bounded_noise**2 - filler.noise**2) / fitted.scale**2
    shares = fitted.components[is_real] ** 2 @ excess / fitted.explained_variance[is_real]
    return 2 * float(np.max(shares, initial=0))


class _Space:
    """Fillers as vectors. Each column is measured by its first deviation, or the noise."""

    def __init__(self, first: Result, constants: HostArray | None) -> None:
        deviations = np.sqrt(first.column_variances) * first.scale
        self._origin, self._varies, self._constants = first.mean, deviations > 0, constants
        # A column far smaller than the noise moves no variance, and has rough loadings.
        noise = expectation_under(first).bounded_noise
        self._unit = np.where(self._varies, np.maximum(deviations, noise), 1)
        distances = np.abs(first.mean / self._unit)[self._varies]
        self.rounding = _ROUNDING + 2.0**-53 * float(np.max(distances, initial=0))

    def point_of(self, fitted: Result, near: HostArray | None = None) -> HostArray:
        filler = expectation_under(fitted)
        assert filler.loadings is not None
        assert filler.noise is not None
        parts = np.vstack([filler.mean - self._origin, filler.noise, filler.loadings])
        parts *= self._varies / self._unit
        if near is not None:
            # Rotating the loadings changes no guess, so they are turned to face the earlier ones.
            left, _, right = np.linalg.svd(near.reshape(parts.shape)[2:] @ parts[2:].T)
            parts[2:] = left @ right @ parts[2:]
        return np.ravel(parts)

    def filler_at(self, point: HostArray) -> Filler:
        # A constant column keeps its exact value, or scaling would blow the rounding of it up.
        parts = point.reshape(-1, len(self._unit)) * self._unit * self._varies
        return Filler(self._origin + parts[0], parts[2:], np.abs(parts[1]), self._constants)
