"""Resolve the small variances of a stack of tables, where the rounding of large ones drowns them.

Split each table's axes into a head, whose variances Λ are resolved, and a tail, whose variances
aren't. Projected on the tail alone, the rows have no large variance left to round, so the tail's
covariance T can be measured afresh. But the tail is tilted a little toward the head. With C their
coupling, the small variances are the eigenvalues of the Schur complement T - C Λ⁻¹ Cᵀ. That is only
a proposal, and its error is what a measurement then finds.

`_decomposition` refines one large table in the same way. Here the tails differ in length, so they
are told by masks. A batched SVD would do the same job, but a GPU has none above 32 rows.

See Stewart and Sun, "Matrix Perturbation Theory" (1990), chapters IV and V.
"""

import math
from typing import Any

from gpca._backends import Array, stacks
from gpca._covariance.products import DOUBLE
from gpca._decomposition import rules
from gpca._decomposition.measure import MARGIN, ORTHONORMAL, SCORE_ROUNDOFFS, mismatch
from gpca._direct import Covariance, Spectrum

MOST_LOOKS = 4  # Each resolves about six powers of ten, and real variances may span over 22.
_SMALL_ANGLE = 1e-7  # Its square is lost in float64, so a correction of first order is exact.
LOOSEST_TOL = 1e-4  # Whatever `tol` is. `stacks.orthonormal` can finish axes that are this close.


def look_again(xp: Any, covariance: Covariance, spectrum: Spectrum, tol: float) -> Spectrum:
    """The spectrum with smaller doubts."""
    share = _relative_error(xp, covariance, spectrum)
    if xp.all(share <= min(tol, LOOSEST_TOL) / 2):
        return spectrum._replace(doubts=share * spectrum.values)
    return _measured(xp, covariance, *_refined(xp, covariance, spectrum, tol))


def _relative_error(xp: Any, covariance: Covariance, spectrum: Spectrum) -> Array:
    """`eigh` often beats its bound, when the variances are small because their columns are.

    If V C Vᵀ = √Λ (I + E) √Λ, then no value is off by a larger share than ‖E‖ (Ostrowski).
    """
    axes, matrix = spectrum.axes / xp.sqrt(spectrum.values)[..., None], covariance.matrix
    residual = axes @ matrix @ axes.mT - stacks.identity(xp, matrix)
    terms = xp.max(_terms(xp, covariance, axes), axis=-1, keepdims=True)
    return stacks.norm(xp, residual) + covariance.rounding * terms


def _refined(
    xp: Any, covariance: Covariance, spectrum: Spectrum, tol: float
) -> tuple[Array, Array]:
    values, axes, doubts = spectrum
    is_unsure = ~(doubts <= min(tol / 4, _SMALL_ANGLE) * values)
    is_head = xp.cumulative_sum(xp.astype(is_unsure, xp.int64), axis=-1) == 0
    n_active = rules.count_true(xp, covariance.columns.active)
    is_idle = stacks.places(xp, values) >= (values.shape[-1] if covariance.is_wide else n_active)
    is_tail = ~(is_head | is_idle)

    measured = _covariance_of_scores(covariance, axes)
    is_coupling = is_tail[..., :, None] & is_head[..., None, :]
    tilt = xp.where(is_coupling, measured / values[..., None, :], 0.0)
    complement = measured - tilt @ measured
    small, rotation = stacks.eigh_of_part(xp, complement, first=is_head, last=is_idle)
    last_of_head = xp.min(xp.where(is_head, values, math.inf), axis=-1, keepdims=True)
    values = xp.where(is_head, values, xp.minimum(small, last_of_head))  # A tie keeps its order.
    return values, rotation @ (axes + (tilt.mT - tilt) @ axes)


def _measured(xp: Any, covariance: Covariance, values: Array, axes: Array) -> Spectrum:
    """The measurement of `_decomposition/measure.py`. The tables are small, so no axes share."""
    eye, sizes, terms = stacks.identity(xp, axes), xp.abs(values), _terms(xp, covariance, axes)
    excess = _covariance_of_scores(covariance, axes) - eye * values[..., None]
    doubts = MARGIN * mismatch(xp, excess, xp.abs(values[..., None] - values[..., None, :]))
    if covariance.rows is None:  # Values that are within their errors of each other spread further.
        errors = covariance.stored_rounding * terms
        n_near = rules.count_true(xp, values < 4 * errors)
        doubts = doubts + errors * xp.astype(1 + n_near, xp.float64) ** 0.5
    else:  # Only the scores were rounded, and a variance is their square.
        error = SCORE_ROUNDOFFS * DOUBLE * xp.sqrt(terms)
        doubts = doubts + error * (xp.sqrt(sizes) + 16 * error) + covariance.stored_rounding * sizes
    skew = stacks.norm(xp, axes @ axes.mT - eye)
    doubts = xp.where(skew < ORTHONORMAL, doubts + (skew + covariance.rounding) * sizes, math.inf)
    highest = -xp.sort(-(values + doubts), axis=-1)  # A later value in doubt may belong earlier.
    return Spectrum(values, axes, xp.maximum(doubts, highest - values))


def _covariance_of_scores(covariance: Covariance, axes: Array) -> Array:
    """The covariance of the scores along these axes."""
    rows, columns = covariance.rows, covariance.columns
    if rows is None:
        return axes @ covariance.matrix @ axes.mT
    scale = columns.scale[..., None, :]
    scores = (rows / scale).mT @ axes.mT if covariance.is_wide else rows @ (axes / scale).mT
    return scores.mT @ scores / stacks.with_axis(columns.total_weight - 1)


def _terms(xp: Any, covariance: Covariance, axes: Array) -> Array:
    """The mean square of the terms of each axis's score, which its rounding is in proportion to."""
    drift = (covariance.offset / covariance.columns.scale) ** 2
    if covariance.is_wide:
        drift = xp.sum(drift, axis=-1, keepdims=True) / axes.shape[-1]
    return stacks.along(axes, xp.linalg.diagonal(covariance.matrix) + drift)
