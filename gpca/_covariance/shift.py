"""Choose, from a sample of the rows, the point to subtract from them before they are multiplied.

Products round in proportion to their size, so data far from zero would lose its spread in them.
Any point near the mean prevents that, and the exact mean can be taken out after the pass.
"""

from typing import Any

from gpca._backends import SMALLEST_NORMAL, Array, Engine, stacks
from gpca._inputs import Rows

# A mean is left in if its square is at most this many variances on average over the columns, and
# ten times that in each. Subtracting costs a copy of the data, and this costs under two bits.
_SMALL_MEAN = 2.5
_SMALL_MEAN_IN_DOUBLE = 10  # float64 products can spare four bits.
UNKNOWN = 1e300  # As a typical square, it is too large to show any outlier.
# The smallest quarter of fewer rows may be tiny by chance, so it counts as this many times larger.
_ENOUGH_ROWS, _BY_CHANCE = 16, 1e6
_GOLDEN = 0.6180339887  # Its multiples by square numbers have fractions that look random.
_GRID = 4  # A float32 shift is a multiple of a power of two near deviation / _GRID.


class Sample:
    """Each column's mean and variance over a few rows, on the engine's device."""

    def __init__(self, rows: Rows) -> None:
        self._engine, values = rows.engine, rows.sample()
        self._values = values
        first = values[0, :]  # Measured from the first row, the mean of a constant column is exact.
        totals = self._engine.sums_and_squares(values, first)
        self.mean, self.variance = self._engine.elementwise(
            _moments, first, totals[0, :], totals[1, :], float(values.shape[0])
        )

    def typical(self) -> Array:
        xp, is_queued = stacks.namespace_of(self._engine), self._engine.traits.is_queued
        # To pick some rows would take a GPU longer than to read them all.
        return typical_squares(xp, self._values if is_queued else some_rows(xp, self._values))

    def has_small_mean(self, *, single: bool) -> bool:
        """Whether the products would lose little with no shift at all."""
        mean, variance = self._engine.fetch(self.mean, self.variance)
        ratios = mean**2 / (variance + SMALLEST_NORMAL)
        limit = _SMALL_MEAN if single else _SMALL_MEAN_IN_DOUBLE
        return bool(ratios.mean() <= limit and ratios.max() <= 10 * limit)

    def round_mean(self, *, whole: bool) -> Array:
        """The mean in few bits, so that data of few bits, such as counts, still has few after it.

        Their float32 products then round little, or not at all.
        """
        return self._engine.elementwise(_rounded, self.mean, self.variance, 1.5 * whole)


def _moments(xp: Any, first: Array, sums: Array, squares: Array, n: float) -> tuple[Array, Array]:
    offset = sums / n
    return first + offset, squares / n - offset * offset


def _rounded(xp: Any, mean: Array, variance: Array, least: float) -> Array:
    """Adding 2⁵² steps rounds a float64 to the power of two below one. From 1.5, that is whole."""
    step = xp.sqrt(xp.abs(variance)) / _GRID
    magic = xp.where(step < least, least, step) * 2.0**52
    return mean + magic - magic


def some_rows(xp: Any, X: Array) -> Array:
    """Enough of each table's rows for `typical_squares`, from uneven places."""
    if (n_rows := X.shape[-2]) <= _ENOUGH_ROWS:
        return X
    places = xp.arange(_ENOUGH_ROWS, dtype=xp.float64, device=X.device) ** 2 * _GOLDEN % 1
    return xp.take(X, xp.astype(places * n_rows, xp.int64), axis=-2)


def typical_squares(xp: Any, sample: Array) -> Array:
    """Each column's mean square in ordinary rows: the smallest quarter of a sample, (..., n, d).

    Rows of zeros don't count, and a column that has only zeros there takes the largest result.
    """
    n_rows = sample.shape[-2]
    sample = xp.astype(stacks.members_innermost(xp, sample), xp.float64, copy=False)
    sizes = xp.max(sample * sample, axis=-1)
    sizes = xp.where(sizes > 0, sizes, UNKNOWN)
    limit = xp.sort(sizes, axis=-1, stable=False)[..., (n_rows - 1) // 4, None]
    is_ordinary = xp.astype((sizes <= limit) & (sizes < UNKNOWN), xp.float64)
    typical = stacks.along(sample.mT, is_ordinary) / xp.sum(is_ordinary, axis=-1, keepdims=True)
    typical = xp.where(typical > 0, typical, xp.max(typical, axis=-1, keepdims=True))
    typical = typical * (1 if n_rows >= _ENOUGH_ROWS else _BY_CHANCE)
    return xp.where(typical < UNKNOWN, typical, UNKNOWN)


def far_part(engine: Engine, mean: Array, variance: Array, limit: float) -> Array | None:
    """The mean where its square exceeds `limit` variances, and 0 elsewhere; None if all 0.

    Such a column has few zeros, so a sparse block can be shifted by this and stay sparse.
    """
    xp = engine.xp
    far = xp.abs(mean) > xp.sqrt(limit * xp.abs(variance))
    return xp.where(far, mean, xp.zeros_like(mean)) if bool(xp.any(far)) else None
