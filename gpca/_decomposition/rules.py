"""The rules that define a model, whichever way it is found: scales, null axes and signs.

Each takes arrays with any leading dimensions, in the namespace `xp`. A number for each table, such
as its total weight, is a plain number or has a last axis of length 1. `count.py` has the rules for
the number of components.
"""

from typing import Any, NamedTuple

from gpca._backends import Array
from gpca._inputs.table import SINGLE_EPSILON

# The share of its columns' variances below which arithmetic can't tell an axis from null: about the
# least that float64 scores or a triangular factor resolve, and the least that a scatter does. The
# first is for each column, and for no fewer than ten, since like columns round alike.
_NULL_IN_SCORES, _NULL_IN_SCATTER = 1e-27, 1e-13
_NULL_IN_MEAN = 1e-29  # The same for the square of a mean that is left in. It is 30 roundoffs.
# The variance that rounding can add to values, in units of ε². One rounding moves a value by at
# most half a step, which is all that a mean suffers. The spread may have been through a long sum.
_ROUNDED_MEAN, _ROUNDED_SPREAD = 1 / 4, 4
# Whitening would magnify what a few more roundings could make, so its margins are wider.
_WIDE_ROUNDING, _WIDE_SHARE = 16, 1e-22
_OUTLYING = 1e4  # Rows dominate an axis's columns if they make their squares this much larger.
VAST = 1e12  # Where they make them this much larger, they are factorised apart from the others.
_OFF_BY_ONE = 1e-3  # Of the variance that it gives, for a relation with larger coefficients than 1.
_BORROWED = 1e-3  # The axis of one column gains a little variance from the others.
_NO_EXCESS = 1e-13  # Of the floors. It is the rounding of the eigenvalues that tell.
_HUGE = 1e300
_TIE = 1e-4  # Entries this close to an axis's largest count as tied with it.


class Columns(NamedTuple):
    """What is known of each column of Z = (X - mean) / scale, before any decomposition."""

    mean: Array
    scale: Array
    variances: Array  # About `mean`. They are the diagonal of the matrix to decompose.
    active: Array  # Whether the column has anything but zeros.
    margins: Array  # An axis v with no more variance than Σ vᵢ² marginsᵢ is too faint to whiten.
    spread: Array  # The variance about the column's own mean, and that mean's square.
    far: Array
    varies: Array  # Whether the column of X isn't constant.
    total_weight: Array
    n_samples: Array
    center: bool
    epsilon: float
    least_share: float


def describe_columns(
    xp: Any,
    mean: Array,
    variance: Array,
    varies: Array,
    total_weight: Array,
    n_samples: Array,
    *,
    center: bool,
    scale: Any,
    epsilon: float,
    has_rows: bool,
) -> Columns:
    """Centre and scale the columns of X, which have this mean and variance, as `fit` is asked to.

    Args:
        scale: None, "standard", "correlation", or the divisors. Those of "minmax" are the ranges.
            A constant column gets 1.
        epsilon: The relative rounding of the values.
        has_rows: Whether the rows or their factor are at hand, and not only their scatter.
    """
    if scale is None:
        scale, far = xp.ones_like(mean), mean * mean  # The mean's squared distance from zero.
    else:
        if isinstance(scale, str):
            correction = (total_weight - 1) / total_weight if scale == "standard" else 1.0
            scale = xp.sqrt(xp.where(varies, variance * correction, 1.0))
        else:
            scale = xp.where(scale > 0, scale, xp.ones_like(mean))
        variance, far = variance / scale / scale, (mean / scale) ** 2
    least_share = _NULL_IN_SCORES * max(10, mean.shape[-1]) if has_rows else _NULL_IN_SCATTER
    epsilon = min(epsilon, SINGLE_EPSILON)  # Widening 16-bit floats must change nothing.
    rounding, spread, active = _WIDE_ROUNDING * epsilon**2, variance, varies
    margins = rounding * far + (rounding + max(least_share, _WIDE_SHARE)) * spread
    if not center:
        active, mean = varies | (mean != 0), xp.zeros_like(mean)
        variance, margins = spread + far + far / (total_weight - 1), margins + _NULL_IN_MEAN * far
    counts, margins = (total_weight, n_samples), _within_variance(xp, margins, variance)
    return Columns(
        *(mean, scale, variance, active, margins, spread, far, varies, *counts),
        *(center, epsilon, least_share),
    )


def floors(xp: Any, columns: Columns, typical: Array | None = None) -> Array:
    """An axis v with no more variance than Σ vᵢ² floorsᵢ carries only rounding.

    Args:
        typical: The squares of ordinary rows, where `outliers_dominate`.
    """
    spread, far, n = columns.spread, columns.far, columns.n_samples
    n = n if isinstance(n, int) else xp.astype(n, xp.float64)
    # Independent errors in n × d values have a largest variance this many times their own (Geman).
    edge = (1 + (spread.shape[-1] / n) ** 0.5) ** 2
    values = edge * columns.epsilon**2 * (_ROUNDED_MEAN * far + _ROUNDED_SPREAD * spread)
    if typical is not None:
        values = values * ordinary_share(xp, columns, typical)
        spread = xp.minimum(spread, VAST * typical / columns.scale / columns.scale)
    arithmetic = columns.least_share * spread + (0.0 if columns.center else _NULL_IN_MEAN) * far
    return xp.minimum(_within_variance(xp, values + arithmetic, columns.variances), columns.margins)


def exceeds_floors(xp: Any, values: Array, axes: Array, floors: Array, is_marked: Array) -> Array:
    """Whether some direction among the marked axes has more variance than its own floor.

    Each axis may be under its floor, and yet be a mixture in which the rounding of large columns
    covers a real variance of small ones.
    """
    held = (axes * floors[..., None, :]) @ axes.mT
    units = xp.where(is_marked, xp.linalg.diagonal(held) ** -0.5, 0.0)
    eye = xp.eye(values.shape[-1], dtype=xp.float64, device=values.device)
    excess = (eye * xp.abs(values)[..., None] - held) * units[..., None] * units[..., None, :]
    return xp.max(xp.linalg.eigvalsh(excess), axis=-1, keepdims=True) > _NO_EXCESS


def input_explains(columns: Columns, axes: Array) -> Array:
    """For each axis, whether the rounding of the values could give it what a scatter can't resolve.

    That is so for float32. And small integers can't hold so little: one row that was off by one
    would show. Otherwise a scatter's zero may be a real variance that it has lost.
    """
    rounding = _WIDE_ROUNDING * columns.epsilon**2 * (columns.far + columns.spread)
    if not columns.epsilon:
        rounding = _OFF_BY_ONE / columns.total_weight / columns.scale / columns.scale
    return ((axes * axes) @ (rounding - _NULL_IN_SCATTER * columns.spread)[..., None])[..., 0] >= 0


def outliers_dominate(xp: Any, columns: Columns, typical: Array, axes: Array) -> Array:
    """For each axis, whether its floor is that of a few huge rows.

    Such a floor is no evidence that the axis is null: one row's rounding can hide only one axis.
    """
    squares = _squares(columns)[..., None]
    ordinary = (axes * axes) @ (squares * ordinary_share(xp, columns, typical)[..., None])
    return (_OUTLYING * ordinary < (axes * axes) @ squares)[..., 0]


def ordinary_share(xp: Any, columns: Columns, typical: Array) -> Array:
    """How much of each column's squares its ordinary rows account for."""
    typical, squares = typical / columns.scale / columns.scale, _squares(columns)
    return xp.where(typical < squares, typical / squares, xp.ones_like(squares))


def _squares(columns: Columns) -> Array:
    """Those that rounding is in proportion to. The mean of exact values brings none."""
    return columns.spread + columns.far * float(columns.epsilon > 0)


def _within_variance(xp: Any, floors: Array, variances: Array) -> Array:
    """A column that is all rounding brings an axis no more of it than the column has.

    Or the least weight on it would make null the axes of the sound columns, if there are any.
    """
    if not xp.any(floors > variances):
        return floors
    least_sound = xp.min(xp.where(variances > floors, variances, _HUGE), axis=-1, keepdims=True)
    return xp.minimum(floors, variances + _BORROWED * (variances + least_sound))


def largest_rank(xp: Any, columns: Columns) -> Array:
    """The number of axes beyond which all are null, whatever the values are."""
    # Without centring, the constant columns add one dimension between them.
    by_columns = xp.minimum(count_true(xp, columns.active), count_true(xp, columns.varies) + 1)
    by_rows = columns.n_samples - int(columns.center)
    return xp.where(by_columns < by_rows, by_columns, by_rows)


def lowest_floor(xp: Any, columns: Columns, floors: Array) -> Array:
    """A floor that is safe for any axis."""
    return xp.min(xp.where(columns.active, floors, _HUGE), axis=-1, keepdims=True)


def rank_of(xp: Any, may_vary: Array, places: Array) -> Array:
    """An axis is null only if every later one is. `places` is 0, 1, 2, ... along the axes."""
    return xp.max(xp.where(may_vary, places + 1, 0), axis=-1, keepdims=True)


def signs_of(xp: Any, axes: Array) -> Array:
    """What makes each row's first entry near the largest positive: "the largest" flips on ties."""
    if axes.ndim == 2:  # A few unit rows seldom have a tie, and then half the steps will do.
        lean = xp.max(axes, axis=-1, keepdims=True) - xp.max(-axes, axis=-1, keepdims=True)
        if xp.all((size := xp.abs(lean)) > _TIE):
            return lean / size
    sizes = xp.abs(axes)
    near_largest = (1 - _TIE) * xp.max(sizes, axis=-1, keepdims=True)
    first = xp.argmax(xp.minimum(sizes, near_largest), axis=-1, keepdims=True)
    is_first = xp.arange(axes.shape[-1], device=axes.device) == first
    return xp.sum(xp.copysign(xp.astype(is_first, xp.float64), axes), axis=-1, keepdims=True)


def count_true(xp: Any, flags: Array) -> Array:
    return xp.sum(xp.astype(flags, xp.int64), axis=-1, keepdims=True)
