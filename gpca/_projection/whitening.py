"""The weights that take rows to their scores and back, for a table or a stack.

Whitening divides score j by (λⱼ + ridge · λ₁)^(power / 2), and a null component gives 0. With no
ridge and a power of 1, the scores have unit variance, and a dead column's component gives 0 too. A
ridge limits how far the thin components are magnified, and a lower power evens the variances out
only in part. ZCA then rotates the scores back to the features.

See Kessy, Lewin and Strimmer, "Optimal whitening and decorrelation" (2018).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, stacks
from gpca._inputs.table import SINGLE_EPSILON
from gpca._result import Result

# Rounding x once adds a variance of about (ε x)² / 25. This leaves room for a few such steps.
_ROUNDING = 1 / 6


def score_weights(xp: Any, result: Result) -> Array:
    """What takes centred rows to their scores, (..., k, d): whitened, but not rotated by ZCA."""
    weights = result.components / result.scale[..., None, :]
    return weights * reciprocals(xp, divisors(xp, result))[..., None] if result.whiten else weights


def row_weights(xp: Any, result: Result) -> Array:
    """What takes those scores back to centred rows, (..., k, d)."""
    weights = result.components * result.scale[..., None, :]
    return weights * divisors(xp, result)[..., None] if result.whiten else weights


def divisors(xp: Any, result: Result) -> Array:
    """What each score is divided by, (..., k). A null component has 0, for "give 0"."""
    if not result.whiten:
        return xp.ones_like(result.explained_variance)
    variances = sound_variances(xp, result)
    if result.drops_thin:
        variances = xp.where(result.is_thin, 0.0, variances)
    ridged = xp.where(variances == 0, 1.0, variances + result.whiten_ridge * variances[..., :1])
    return xp.where(variances == 0, 0.0, xp.sqrt(ridged) ** result.whiten_power)


def sound_variances(xp: Any, result: Result) -> Array:
    """The variances, with 0 for the last ones if they are too near rounding to be magnified."""
    places = xp.astype(stacks.places(xp, result.explained_variance), xp.float64)
    is_faint = places >= stacks.with_axis(result.whitening_rank)
    return xp.where(is_faint, 0.0, result.explained_variance)


def reciprocals(xp: Any, values: Array) -> Array:
    """One over each value, and 0 for 0."""
    return xp.where(values == 0, 0.0, 1 / xp.where(values == 0, 1.0, values))


def is_in_range(result: Result) -> bool:
    """Whether float64 holds every divisor and its reciprocal."""
    with np.errstate(all="ignore"):
        every = result._replace(whiten=True, whitens_thin=True)
        sizes = divisors(np, every)[sound_variances(np, result) > 0]
    return bool(np.all((sizes > 1e-300) & (sizes < 1e300)))


def is_thin(result: Result) -> NDArray[np.bool_]:
    """Which components are thin, and aren't too faint to whiten in any case, (..., k)."""
    return np.asarray(result.is_thin & (sound_variances(np, result) > 0))


def is_rounding(result: Result) -> Any:
    """Which components aren't null, and yet hold little but the rounding of 16-bit values.

    The last of a layer norm's output is one. In float32 and float64 such a component is null.
    """
    if result.epsilon <= SINGLE_EPSILON:
        return False
    squares = (result.mean / result.scale) ** 2 + result.column_variances
    rounding = _ROUNDING * result.epsilon**2 * stacks.along(result.components, squares)
    variances = sound_variances(np, result)
    return (variances > 0) & (variances < rounding)
