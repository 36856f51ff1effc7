"""The columns of Z = (X - mean) / scale: their scales, their covariance, and the rank tolerance.

These rules define a model, whichever way it is found. They take a table or a stack. A number for
each table, such as its total weight, is a plain number or has a last axis of length 1.
"""

import functools
from typing import Any

from gpca._backends import Array, Engine, stacks
from gpca._covariance.forgetting import is_stuck
from gpca._covariance.products import SINGLE
from gpca._covariance.summary import Summary
from gpca._decomposition.request import Request
from gpca._decomposition.spectrum import along
from gpca._inputs.table import SINGLE_EPSILON

# The share of its columns' variances below which arithmetic can't tell a variance from 0: about the
# least that float64 scores or a triangular factor resolve, and the least that a scatter does. The
# first is for each column, and for no fewer than ten, since like columns round alike.
_NULL_IN_SCORES, _NULL_IN_SCATTER = 1e-27, 1e-13
_NULL_IN_MEAN = 1e-29  # The same for the square of a mean that is left in. It is 30 roundoffs.
# The variance that rounding can add to values, in units of ε². One rounding moves a value by at
# most half a step, which is all that a mean suffers. The spread may have been through a long sum.
_ROUNDED_MEAN, _ROUNDED_SPREAD = 1 / 4, 4
# Whitening would magnify what a few more roundings could make, so its margins are wider.
_WIDE_ROUNDING, _WIDE_SHARE = 16, 1e-22
_OUTLYING = 1e4  # Rows dominate a component's columns if they make their squares this much larger.
VAST = 1e12  # Where they make them this much larger, they are factorised apart from the others.
_OFF_BY_ONE = 1e-3  # Of the variance that it gives, for a relation with larger coefficients than 1.
_BORROWED = 1e-3  # The component of one column gains a little variance from the others.
_HUGE = 1e300


class Columns:
    """What a summary says of the columns, once they are centred and scaled as the request asks.

    The matrix to decompose is Zᵀ W Z / divisor. It and its eigenvectors stay on `engine`. What is
    only as long as a row is on `near`, whose namespace is `xp`: the host for one table, so that a
    decision needs no wait for a GPU, and the device for a stack.

    Args:
        has_rows: Whether the rows or their factor are at hand, and not only their scatter.
        typical: The squares of ordinary rows, if outliers are known to dominate.

    Attributes:
        variance: Of each column as it was given.
        spread, far: The scaled column's variance about its own mean, and that mean's square.
        diagonal: Its variance about `mean`, which is the diagonal of the matrix.
        varies, active: Whether the column of X isn't constant, and whether that of Z isn't 0.
        margins: A component v with no more variance than Σ vᵢ² marginsᵢ is too faint to whiten.
    """

    def __init__(
        self,
        summary: Summary,
        request: Request,
        near: Engine,
        *,
        has_rows: bool,
        typical: Array | None = None,
    ) -> None:
        self.summary, self.request, self.typical = summary, request, typical
        self.engine, self.near, self.xp = summary.engine, near, stacks.namespace_of(near)
        vectors: Any = [summary.origin, summary.offset, summary.diagonal, summary.column_errors]
        if request.needs_extremes:
            assert summary.extremes is not None
            vectors.append(summary.extremes[..., 1, :] - summary.extremes[..., 0, :])
        vectors = (
            vectors if near is self.engine or near == self.engine else self.engine.fetch(*vectors)
        )
        self.origin, self.offset, squares, self._errors, *self._ranges = vectors
        self.width, self.divisor = int(squares.shape[-1]), summary.total_weight - 1
        self.variance = squares / self.divisor
        if summary.last_variance is not None and request.standardises:
            # Standardising would blow up the last trace of a stuck column to a variance of 1.
            kept = self.xp.astype(~self.fetch(is_stuck(summary)), self.xp.float64)
            self.variance, self._errors = self.variance * kept, self._errors * kept
        self._least_share = _NULL_IN_SCORES * max(10, self.width) if has_rows else _NULL_IN_SCATTER
        self._epsilon = min(
            summary.epsilon, SINGLE_EPSILON
        )  # Widening 16 bits must change nothing.
        self._describe(self.origin + self.offset, self.variance, self._errors > 0)

    def _describe(self, mean: Array, variance: Array, varies: Array) -> None:
        xp, scale = self.xp, self.request.scale
        if scale is None:
            self.scale, self.spread, self.far = xp.ones_like(mean), variance, mean * mean
        else:
            if not isinstance(scale, str):
                self.scale = xp.zeros_like(mean) + self.near.from_host(scale)
            elif self._ranges:
                self.scale = xp.where(varies & (self._ranges[0] > 0), self._ranges[0], 1.0)
            else:
                correction = (
                    self.divisor / self.summary.total_weight if scale == "standard" else 1.0
                )
                self.scale = xp.sqrt(xp.where(varies, variance * correction, 1.0))
            self.spread, self.far = variance / self.scale / self.scale, (mean / self.scale) ** 2
        rounding = _WIDE_ROUNDING * self._epsilon**2
        margins = (
            rounding * self.far + (rounding + max(self._least_share, _WIDE_SHARE)) * self.spread
        )
        self.mean, self.diagonal, self.varies, self.active = mean, self.spread, varies, varies
        if not self.request.center:
            self.mean, self.active = xp.zeros_like(mean), varies | (mean != 0)
            self.diagonal = self.spread + self.far + self.far / self.divisor
            margins = margins + _NULL_IN_MEAN * self.far
        self.margins = self._within_variance(margins)

    # Between the device and `near`

    def fetch(self, array: Array) -> Array:
        return array if self.near is self.engine else self.near.adopt(array, self.engine)

    def send(self, vector: Array) -> Array:
        return self.engine.adopt(vector, self.near)

    def number(self, each: Array) -> Any:
        """What a reduction over the last axis gave, as a plain number if there is one table."""
        return each.item() if each.ndim == 1 else each

    def along(self, vectors: Array, amounts: Array) -> Array:
        """Σᵢ vᵢ² amountsᵢ for each vector v."""
        return (
            stacks.along(vectors, amounts)
            if vectors.ndim > 2
            else along(self.engine, vectors, amounts)[0]
        )

    # The matrix

    def covariance(self) -> Array:
        """Zᵀ W Z / divisor, from the summary's scatter."""
        if self.request.scale is None:
            matrix = self.summary.scatter / stacks.with_axis(self.divisor)
        else:
            factors = self.send(1 / (self.scale * self.divisor**0.5))
            matrix = self.summary.scatter * factors[..., None, :]
            matrix *= factors[..., :, None]
        if not self.request.center:
            lift = self.send(self.lift)
            matrix += lift[..., :, None] * lift[..., None, :]
        return matrix

    @property
    def lift(self) -> Array:
        """The row whose square is added to the matrix if the mean is left in."""
        left_in = (self.origin + self.offset - self.mean) / self.scale
        return left_in * (self.summary.total_weight / self.divisor) ** 0.5

    @property
    def noise(self) -> Array:
        """The absolute error that each column brings to the matrix."""
        return self._errors / self.divisor / self.scale / self.scale

    @property
    def total(self) -> Any:
        return self.number(self.xp.sum(self.diagonal, axis=-1, keepdims=True))

    def scale_error(self) -> Any:
        """The most that errors in the measured deviations change any variance, relatively."""
        if not self.request.standardises:
            return 0.0
        if self.summary.is_coarse:  # The squares were summed in float64, from rows rounded twice.
            return 4 * SINGLE
        return self.number(self.xp.max(self.noise, axis=-1, keepdims=True))

    # Which variances are null

    @functools.cached_property
    def largest_rank(self) -> Any:
        """The number of components beyond which all are null, whatever the values are."""
        xp, by_rows = self.xp, self._n_samples - int(self.request.center)
        # Without centring, the constant columns add one dimension between them.
        most = xp.minimum(stacks.count(xp, self.active), stacks.count(xp, self.varies) + 1)
        return self.number(xp.where(most < by_rows, most, by_rows))

    @functools.cached_property
    def tolerances(self) -> Array:
        """The rank tolerance: component v is null if its variance is at most Σ vᵢ² tolerancesᵢ."""
        xp, spread, n = self.xp, self.spread, self._n_samples
        # Independent errors in n × d values have a largest variance this many times their own
        # (Geman).
        edge = (
            1 + (self.width / (n if isinstance(n, int) else xp.astype(n, xp.float64))) ** 0.5
        ) ** 2
        of_values = edge * self._epsilon**2 * (_ROUNDED_MEAN * self.far + _ROUNDED_SPREAD * spread)
        if self.typical is not None:
            of_values = of_values * self.ordinary_share(self.typical)
            spread = xp.minimum(spread, VAST * self.typical / self.scale / self.scale)
        of_mean = 0.0 if self.request.center else _NULL_IN_MEAN * self.far
        found = self._within_variance(of_values + (self._least_share * spread + of_mean))
        found = xp.where(self.active, xp.minimum(found, self.margins), _HUGE)
        return xp.where(self.active, found, xp.min(found, axis=-1, keepdims=True))

    @property
    def least_tolerance(self) -> Any:
        """One that is safe for any component."""
        return self.number(self.xp.min(self.tolerances, axis=-1, keepdims=True))

    def input_explains(self, vectors: Array) -> Array:
        """For each, whether the values' rounding could give it what a scatter can't resolve.

        That is so for float32. And small integers can't hold so little: one row that was off by one
        would show. Otherwise a scatter's zero may be a real variance that it has lost.
        """
        rounding = _WIDE_ROUNDING * self._epsilon**2 * (self.far + self.spread)
        if not self._epsilon:
            rounding = _OFF_BY_ONE / self.summary.total_weight / self.scale / self.scale
        return stacks.along(vectors, rounding - _NULL_IN_SCATTER * self.spread) >= 0

    def outliers_dominate(self, typical: Array, vectors: Array) -> Array:
        """For each component, whether its rank tolerance is that of a few huge rows.

        That is no evidence that the component is null: one row's rounding can hide only one
        component.
        """
        excess = self._squares * (1 - _OUTLYING * self.ordinary_share(typical))
        return stacks.along(vectors, excess) > 0

    def ordinary_share(self, typical: Array) -> Array:
        """How much of each column's squares its ordinary rows account for."""
        typical, squares = typical / self.scale / self.scale, self._squares
        return self.xp.where(typical < squares, typical / squares, 1.0)

    @property
    def _squares(self) -> Array:
        """Those that rounding is in proportion to. The mean of exact values brings none."""
        return self.spread + self.far if self._epsilon else self.spread

    @property
    def _n_samples(self) -> Any:
        n = self.summary.n_samples
        return min(n, 2**53) if isinstance(n, int) else n  # More change nothing, and may overflow.

    def _within_variance(self, amounts: Array) -> Array:
        """A column that is all rounding brings a component no more of it than the column has.

        Or the least weight on it would make null the components of the sound columns, if there are
        any.
        """
        xp, variances = self.xp, self.diagonal
        if not xp.any(amounts > variances):
            return amounts
        least_sound = xp.min(
            xp.where(variances > amounts, variances, _HUGE), axis=-1, keepdims=True
        )
        return xp.minimum(amounts, variances + _BORROWED * (variances + least_sound))
