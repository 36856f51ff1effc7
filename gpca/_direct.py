"""PCA in three steps: covariance, eigendecomposition and projection. Read this file first.

    Z = (X - mean) / scale        C = Zᵀ Z / (n - 1) = Vᵀ diag(λ) V        scores = Z Vᵀ

Here the rows are held whole, in float64. X may be an array of NumPy, CuPy or torch, and each n × d
table in it gets a PCA of its own: `gpca.fit` comes here for a small table, and `gpca.many` for a
stack. The solvers form the same `Summary` in blocks, for data that is large or sparse, and end with
the same `judge` and `finish`. They also take over any table that is left unresolved here.
"""

import dataclasses
import math
from contextlib import nullcontext
from typing import Any

from gpca._backends import HOST, Array, Engine, stacks
from gpca._covariance.products import DOUBLE_ROUNDING
from gpca._covariance.summary import TRACE, Summary
from gpca._decomposition import Request
from gpca._decomposition.eigensolvers import chebyshev
from gpca._decomposition.finish import finish
from gpca._decomposition.gram_vectors import to_components
from gpca._decomposition.judge import judge
from gpca._decomposition.spectrum import Spectrum
from gpca._decomposition.whole import Whole, WholeOperator
from gpca._result import ARRAYS, NUMBERS, Result

LOOSEST_TOL = 1e-4  # Whatever `tol` is. `orthonormalise` can finish a stack that is this close.
_MOST_REFINEMENTS = 3  # Each resolves about six powers of ten, and real variances may span over 22.
# `eigh` of a smaller matrix is as quick as a search for its first components.
_LEAST_TO_SEARCH = 96


# Step 1: the covariance


def summarise(
    engine: Engine,
    X: Array,
    weights: Array | None,
    epsilon: float,
    *,
    full: bool,
    extremes: bool = False,
) -> Whole:
    """The rows' mean and scatter, or without `full` its diagonal. `epsilon` is that of X's dtype.

    The rows are measured from one of them first, so that a constant column is exactly zero.
    """
    xp = stacks.namespace_of(engine)
    n_samples: Any
    total: Any
    if weights is None:
        given, roots, n_samples, total = X, 1.0, X.shape[-2], float(X.shape[-2])
        rows = stacks.as_numbers(xp, X)
        origin = xp.astype(rows[..., :1, :], xp.float64)
        rows = stacks.subtract(xp, rows, origin)
        offset = xp.ones((1, n_samples), dtype=xp.float64, device=rows.device) @ rows / total
        rows -= offset
    else:  # The origin is the heaviest row, since a light one may be far from the mean.
        n_samples, total = stacks.count(xp, weights > 0), xp.sum(weights, axis=-1, keepdims=True)
        given = xp.where(weights[..., None] > 0, stacks.as_numbers(xp, X), 0)  # It may be NaN.
        origin = xp.astype(stacks.row_at(xp, given, xp.argmax(weights, axis=-1)), xp.float64)
        rows, roots = stacks.subtract(xp, given, origin), stacks.root(xp, weights)[..., None]
        offset = (weights / xp.where(total > 0, total, 1.0))[..., None, :] @ rows
        rows = stacks.subtract(xp, rows, offset)
        rows *= roots
        if X.ndim == 2:
            n_samples, total = n_samples.item(), total.item()
    scatter = stacks.gram(xp, rows) if full else stacks.squares(xp, rows)
    if X.ndim > 2:
        origin, offset, scatter = (
            stacks.members_innermost(xp, x) for x in (origin, offset, scatter)
        )
    squares = stacks.diagonal(xp, scatter) if full else scatter
    varies = xp.astype(stacks.varies(xp, rows, squares), xp.float64)
    summary = Summary(
        engine=engine,
        n_samples=n_samples,
        total_weight=total,
        epsilon=epsilon,
        origin=origin[..., 0, :],
        offset=offset[..., 0, :],
        scatter=scatter,
        column_errors=DOUBLE_ROUNDING * squares + TRACE * varies,
        extremes=stacks.extremes(xp, X, weights) if extremes else None,
    )
    return Whole(summary, rows, given, roots)


# Step 2: the eigendecomposition


def decompose(whole: Whole, request: Request, is_wanted: Any = True) -> Result | None:
    """The result, or None if no table can be resolved here. In a stack, a member that can't be has
    an `error` that is NaN or above `tol`.

    `is_wanted` may leave out some of a stack's members.
    """
    if request.tol > LOOSEST_TOL:
        request = dataclasses.replace(request, tol=LOOSEST_TOL)
    operator = WholeOperator(whole, request)
    xp, count = operator.problem.xp, request.n_components
    is_usable = operator.is_in_range() if is_wanted is True else operator.is_in_range() & is_wanted
    if not is_usable.ndim:
        if not is_usable:
            return None
        may_search = len(operator.matrix) >= _LEAST_TO_SEARCH and not request.exact_components
        if may_search and isinstance(count, int):
            spectrum = chebyshev.leading(operator.matrix, count, operator.share)
            if spectrum and (result := _settle(operator, spectrum, 0)):
                return result
    elif not xp.all(is_usable):
        (members,) = xp.nonzero(is_usable)
        some = decompose(whole.take(members), request) if members.shape[0] else None
        return _put_back(xp, some, is_usable, None)
    return _settle(operator, operator.eigh(), _MOST_REFINEMENTS)


def _settle(operator: WholeOperator, spectrum: Spectrum, n_refinements: int) -> Result | None:
    """Finish the tables whose variances are within `tol`, and refine the spectra of the others."""
    columns, xp, result = operator.problem, operator.problem.xp, None
    verdict = judge(columns, spectrum, is_gram=operator.is_gram)
    if stacks.is_any(xp, is_settled := verdict.settled):
        if operator.is_gram:
            verdict = to_components(columns, verdict, operator.times_data)
        is_right = verdict.settled & (verdict.is_clear or operator.has_proof(verdict))
        if stacks.is_any(xp, is_right):
            if is_right is not True:
                verdict = verdict._replace(error=xp.where(is_right, verdict.error, math.inf))
            result = finish(columns, verdict, "gram" if operator.is_gram else "covariance")
    if not n_refinements or is_settled is True:
        return result
    if is_settled is False:
        return _settle(operator, operator.refined(spectrum), n_refinements - 1)
    (members,) = xp.nonzero(is_left := ~is_settled[:, 0])
    if not members.shape[0]:
        return result
    operator = WholeOperator(operator.whole.take(members), columns.request)
    spectrum = Spectrum(*(xp.take(array, members, axis=0) for array in spectrum[:3]))
    better = _settle(operator, operator.refined(spectrum), n_refinements - 1)
    return _put_back(xp, better, is_left, result)


def _put_back(
    xp: Any, some: Result | None, is_taken: Array, others: Result | None
) -> Result | None:
    """The reverse of `take`. The array API has no assignment to chosen rows."""
    if some is None:
        return others
    places = xp.where(is_taken, xp.cumulative_sum(xp.astype(is_taken, xp.int64)) - 1, 0)
    fields = {}
    for name in ARRAYS + NUMBERS:
        field, other = getattr(some, name), getattr(others, name, math.nan)
        is_here = xp.reshape(is_taken, (-1,) + (1,) * (field.ndim - 1))
        fields[name] = xp.where(is_here, xp.take(field, places, axis=0), other)
    return some._replace(**fields)


# Step 3: the projection


def project(xp: Any, X: Array, mean: Array, weights: Array) -> Array:
    """The scores, in float64. `weights` is the components over the scale, whitened if need be."""
    return stacks.subtract(xp, X, mean[..., None, :]) @ weights.mT


# One table

# Timed against the solvers, on two cores. Beyond these sizes their threads, their float32 products
# and their search for a few components win.
MOST_NUMBERS, LONGEST_SIDE = 2**19, 300
_FEW = 1 / 4  # Of a wide table's components.
_TINY = 2**15  # Numbers. So few are quickest this way in any case, and multiply on one thread.


def suits(n: int, d: int, request: Request) -> bool:
    """Whether a CPU fits n dense rows of d columns sooner this way than by the solvers."""
    most, count = MOST_NUMBERS, request.n_components
    if n < d:  # The solvers read a wide table three times, but turn many of its components sooner.
        most = 2 * MOST_NUMBERS if isinstance(count, int) and count <= _FEW * n else _TINY
    return request.solver == "auto" and n * d <= most and min(n, d) <= LONGEST_SIDE


def solve(X: Array, weights: Array | None, request: Request, epsilon: float) -> Result | None:
    """Steps 1 and 2 for a NumPy matrix. Call it in the host's scope."""
    options = {"full": X.shape[0] >= X.shape[1], "extremes": request.needs_extremes}
    # BLAS's threads slow a small product down, but holding them back takes 30 µs too.
    with nullcontext() if X.size < _TINY else HOST.between_passes():
        return decompose(summarise(HOST, X, weights, epsilon, **options), request)
