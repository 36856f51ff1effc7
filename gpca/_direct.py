"""PCA in three steps: covariance, eigendecomposition and projection. Read this file first.

    Z = (X - mean) / scale        C = Zᵀ Z / (n - 1) = Vᵀ diag(λ) V        scores = Z Vᵀ

It is plain array API, so `xp` may be NumPy, CuPy or torch, and X may have any leading dimensions:
each n × d table in it gets a PCA of its own. `gpca.fit` comes here for a small table, through
`_short/`, and `gpca.many` for a stack. The packages `_covariance`, `_decomposition` and
`_projection` take the same steps in blocks, for data that is large or sparse.

Rounding changes C by a small share of its largest eigenvalue, and so changes no eigenvalue by more
than that (Weyl). That is the bound on each variance's error. Where it is too large,
`_short/second_look.py` refines the small variances and measures them on the rows. Whatever is still
unresolved is left to the solvers.
"""

import math
from typing import Any, NamedTuple

from gpca._backends import Array, stacks
from gpca._covariance.shift import typical_squares
from gpca._decomposition import rules
from gpca._decomposition.rules import Columns
from gpca._decomposition.spectrum import EIGH_ROUNDING

_RANGE = 1e100  # Variances within this factor of 1 can be multiplied by one another in float64.


# Step 1: the covariance


class Centred(NamedTuple):
    rows: Array  # In float64, less their mean, and times `roots`.
    roots: Array  # The square roots of the weights, (..., n, 1), or 1.
    origin: Array  # The mean is origin + offset. One number would lose digits far from zero.
    offset: Array
    total_weight: Array  # This and the next are (..., 1), or plain numbers.
    n_samples: Array
    given: Array  # The rows as they came, with zeros for those that have no weight.


class Covariance(NamedTuple):
    matrix: Array  # Zᵀ Z / (n - 1), or for a wide table Z Zᵀ / (n - 1), with the same spectrum.
    rows: Array | None  # Z, but for the scale. A summary has its factor, or nothing.
    offset: Array  # Of the mean from the origin. The rows were rounded while they still held it.
    given: Array  # The rows as they came, to tell outliers by, or a summary's `typical_squares`.
    columns: Columns
    is_wide: bool
    rounding: float  # Of the matrix and its decomposition, as a share of the largest eigenvalue.
    is_in_range: Array  # Whether the table is finite, and far from the limits of float64.
    stored_rounding: float = 0.0  # Of a summary: relative to its factor, or else to its diagonal.


def centre(xp: Any, X: Array, weights: Array | None) -> Centred:
    """Measure the rows from one of them first, so that a constant column is exactly zero."""
    rows, n = stacks.as_numbers(xp, X), X.shape[-2]
    if weights is not None:
        return _centre_with_weights(xp, rows, weights)
    origin = xp.astype(rows[..., 0, :], xp.float64)
    rows = stacks.subtract(xp, rows, origin[..., None, :])
    offset = xp.ones(n, dtype=xp.float64, device=rows.device) @ rows / n
    rows -= offset[..., None, :]
    return Centred(rows, 1.0, origin, offset, float(n), n, X)


def covariance(
    xp: Any, centred: Centred, *, center: bool, scale: Any, epsilon: float
) -> Covariance:
    """Multiply on the shorter side. The options are those of `rules.describe_columns`."""
    rows, mean, divisor = centred.rows, centred.origin + centred.offset, centred.total_weight - 1
    n, d = rows.shape[-2:]
    product = rows.mT @ rows if n >= d and center else None
    squares = xp.sum(rows * rows, axis=-2) if product is None else xp.linalg.diagonal(product)
    columns = rules.describe_columns(
        xp,
        mean,
        squares / divisor,
        stacks.varies(xp, rows, squares),
        centred.total_weight,
        centred.n_samples,
        center=center,
        scale=scale,
        epsilon=epsilon,
        has_rows=True,
    )
    if product is None:
        rows = rows if center else rows + centred.roots * mean[..., None, :]
        scaled = rows if scale is None else rows / columns.scale[..., None, :]
        product = scaled @ scaled.mT if n < d else scaled.mT @ scaled
    elif scale is not None:  # Scaling the product is quicker than scaling the rows.
        product = product / columns.scale[..., None, :] / columns.scale[..., :, None]
    return Covariance(
        matrix=product / stacks.with_axis(divisor),
        rows=rows,
        offset=centred.offset,
        given=centred.given,
        columns=columns,
        is_wide=n < d,
        rounding=rounding_of(min(n, d), terms=max(n, d)),
        is_in_range=is_in_range(xp, columns, is_scaled=scale is not None),
    )


# Step 2: the eigendecomposition


class Spectrum(NamedTuple):
    values: Array  # Largest first.
    axes: Array  # As rows, on the shorter side.
    doubts: Array  # A bound on the error of each value, or one bound for them all.


class Found(NamedTuple):
    variances: Array  # (..., k). That of a null axis is 0.
    components: Array  # (..., k, d)
    errors: Array  # (..., k), a bound on the relative error of each variance.
    whitening_rank: Array  # (..., 1), or a plain number. Later axes are too faint to whiten.


def decompose(xp: Any, covariance: Covariance) -> Spectrum:
    """Every table must be in range."""
    matrix, active = covariance.matrix, covariance.columns.active
    if covariance.is_wide or xp.all(active):
        values, axes = stacks.eigh(xp, matrix)
    else:  # A column of zeros gets no weight in any axis but its own, which comes last.
        values, axes = stacks.eigh_of_part(xp, matrix, last=~active)
    return Spectrum(values, axes, covariance.rounding * values[..., :1])


def leading(xp: Any, covariance: Covariance, spectrum: Spectrum, count: int) -> Found:
    """The first `count` components, with their null axes, signs and errors."""
    values, axes = spectrum.values[..., :count], spectrum.axes[..., :count, :]
    doubts = spectrum.doubts[..., : min(count, spectrum.doubts.shape[-1])]
    columns = covariance.columns
    if covariance.is_wide:  # If u is an eigenvector of Z Zᵀ, then u Z is one of Zᵀ Z.
        axes = stacks.unit_rows(xp, axes @ covariance.rows / columns.scale[..., None, :])

    lowest, rank, is_null = values - doubts, count, None
    errors, margins = doubts / lowest, stacks.along(axes, columns.margins)
    if not xp.all(lowest > margins):  # Some axes are near what rounding alone would give them.
        is_null, errors = _null_axes(xp, covariance, Spectrum(values, axes, doubts), margins)
        values = xp.where(is_null, 0.0, values)
        rank = rules.rank_of(xp, values > margins, stacks.places(xp, values))

    if covariance.is_wide:
        axes = stacks.orthonormal(xp, axes, is_null, columns.active)
    return Found(values, axes * rules.signs_of(xp, axes), errors, rank)


# Step 3: the projection


def project(xp: Any, X: Array, mean: Array, weights: Array) -> Array:
    """The scores, in float64. `weights` is the components over the scale, whitened if need be."""
    return stacks.subtract(xp, X, mean[..., None, :]) @ weights.mT


# The fine print


def _centre_with_weights(xp: Any, rows: Array, weights: Array) -> Centred:
    """The origin is the heaviest row, since a light one may be far from the mean."""
    counts, total = weights > 0, xp.sum(weights, axis=-1, keepdims=True)
    given = xp.where(counts[..., None], rows, 0)  # A row of weight 0 may hold anything.
    origin = xp.astype(stacks.row_at(xp, given, xp.argmax(weights, axis=-1)), xp.float64)
    rows = stacks.subtract(xp, given, origin)
    offset = (weights / xp.where(total > 0, total, 1.0))[..., None, :] @ rows
    roots, n_samples = stacks.root(xp, weights)[..., None], rules.count_true(xp, counts)
    rows = (rows - offset) * roots
    return Centred(rows, roots, origin[..., 0, :], offset[..., 0, :], total, n_samples, given)


def rounding_of(size: int, *, terms: int) -> float:
    """Errors add up like a random walk: over the terms of a sum, and over a cluster of values."""
    return float((9 + terms**0.5 / 8) * size**0.5 * EIGH_ROUNDING)


def is_in_range(xp: Any, columns: Columns, *, is_scaled: bool) -> Array:
    variances = columns.variances
    if is_scaled:
        variances = xp.minimum(variances, variances * columns.scale**2)
    # The margins grow with the variances and the means, and NaN fails any comparison.
    is_large_enough = (variances > 1 / _RANGE) == columns.active
    return xp.all((columns.margins < _RANGE) & is_large_enough, axis=-1)


def _null_axes(
    xp: Any, covariance: Covariance, first: Spectrum, margins: Array
) -> tuple[Array, Array]:
    """Which of the first axes seem null, and each one's error, which is infinite if in doubt.

    An axis is null if it has no more variance than the rounding of its columns would give it, and
    nor has any later one.
    """
    (values, axes, doubts), columns = first, covariance.columns
    by_column, lowest = rules.floors(xp, columns), values - doubts
    floors, least_floor = stacks.along(axes, by_column), rules.lowest_floor(xp, columns, by_column)
    if covariance.is_wide:  # Where a value is lost in its error, its axis is only noise.
        floors = xp.where(values > 4 * doubts, floors, least_floor)
    places, most = stacks.places(xp, values), rules.largest_rank(xp, columns)
    may_vary = (places < most) & ~(xp.abs(values) + doubts <= floors)
    is_null, has_all = places >= rules.rank_of(xp, may_vary, places), most <= values.shape[-1]

    # As in `loop.py`, a floor proves nothing if outliers raised it, or a scatter's own rounding.
    given = covariance.given
    typical = typical_squares(xp, given) if given.ndim == axes.ndim else given
    is_proof = ~rules.outliers_dominate(xp, columns, typical, axes)
    if covariance.rows is None:
        is_proof &= rules.input_explains(columns, axes)
    is_doubted = is_null & (places < most)
    if xp.any(is_doubted & (xp.abs(values) > least_floor) & (rules.count_true(xp, is_doubted) > 1)):
        is_proof &= ~rules.exceeds_floors(xp, values, axes, by_column, is_doubted)
    is_real = (lowest > margins) | (has_all & (lowest > floors))
    errors = xp.where(is_real, doubts / lowest, math.inf)
    return is_null, xp.where(is_null & has_all & (is_proof | ~is_doubted), 0.0, errors)
