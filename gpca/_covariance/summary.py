"""The mean and scatter of a table's rows, or of each table's in a stack, and how they merge."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpca._backends import Array, Engine, stacks
from gpca._covariance import factor as factors
from gpca._covariance.products import DOUBLE, DOUBLE_ROUNDING
from gpca._inputs.table import finest

# Every column that varies has at least this much error, even if its squares underflow.
TRACE = 1e-300
# Of its diagonal, from each merge. They add up as a random walk, and this is four deviations of it.
_MERGE_ROUNDING = 3 * DOUBLE


@dataclass(kw_only=True)
class Summary:
    """Float64 arrays on the engine's device. Nothing in it is ever changed, so it can be shared."""

    engine: Engine
    # These two are plain numbers, or else arrays with one for each table, (..., 1).
    n_samples: Any
    total_weight: Any
    epsilon: float  # The relative rounding of the values themselves.
    # The mean is origin + offset. One float64 would lose the spread of data far from zero.
    origin: Array
    offset: Array
    scatter: Array  # Σ w (x - mean)ᵀ (x - mean), or only its diagonal.
    column_errors: Array  # The scatter's absolute error from each column; 0 where it is constant.
    rounding: float = DOUBLE_ROUNDING  # The relative error of the products.
    is_coarse: bool = False  # Whether those were in float32, so that a fit must be measured.
    extremes: Array | None = None  # Each column's least and greatest value, as two rows.
    # What a stream keeps in place of its rows: F with Fᵀ F = scatter, if the scatter is near
    # singular, the least `typical_squares` of any batch, and under forgetting the variance that
    # each column had when it last varied.
    factor: Array | None = None
    typical: Array | None = None
    last_variance: Array | None = None

    @property
    def is_given(self) -> bool:
        """Whether the scatter was given as numbers, and no product of ours has rounded it."""
        return self.rounding < DOUBLE_ROUNDING

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def diagonal(self) -> Array:
        is_diagonal = self.scatter.ndim == self.origin.ndim
        return self.scatter if is_diagonal else stacks.diagonal(self.engine.xp, self.scatter)

    def per_weight(self, sums: Array) -> Array:
        """The sums over the total weight. Those of a table that has no rows stay 0."""
        return sums / stacks.either(self.engine.xp, self.total_weight > 0, self.total_weight, 1.0)

    def between(self, other: "Summary") -> Array:
        """The row whose square the two sets of rows add to their own scatters, once joined."""
        return self._step(other) * self._reduced_weight(other) ** 0.5

    def __add__(self, other: "Summary") -> "Summary":
        """Chan, Golub and LeVeque's update, with the mean kept in two parts."""
        engine, xp, other = self.engine, stacks.namespace_of(self.engine), other.on(self.engine)
        between = (step := self._step(other)) * self._reduced_weight(other) ** 0.5
        scatter = between[..., :, None] * between[..., None, :]
        engine.add_multiples(scatter, [(self.scatter, 1.0), (other.scatter, 1.0)])
        both = self.column_errors, other.column_errors
        errors = engine.elementwise(_merged_errors, *both, between, stacks.diagonal(xp, scatter))

        # The mean is moved from the heavier side, since the other may be far off or have no rows.
        is_heavier, light, heavy = self._weighed(other)
        either = functools.partial(stacks.either, xp)
        share = either(is_heavier, light, -light) / either(heavy > 0, heavy + light, 1.0)
        offset = either(is_heavier, self.offset, other.offset) + step * share
        origin, offset = engine.elementwise(
            two_sum, either(is_heavier, self.origin, other.origin), offset
        )

        factor = None
        if self.factor is not None and other.factor is not None:
            factor = factors.merged(engine, between[..., None, :], self.factor, other.factor)
        typicals = [part.typical for part in (self, other) if part.typical is not None]
        return Summary(
            engine=engine,
            n_samples=self.n_samples + other.n_samples,
            total_weight=heavy + light,
            epsilon=finest(self.epsilon, other.epsilon),
            origin=origin,
            offset=offset,
            scatter=scatter,
            column_errors=xp.where(either(light > 0, step, 0.0) != 0, errors + TRACE, errors),
            rounding=max(self.rounding, other.rounding),
            extremes=widest(engine, [self.extremes, other.extremes]),
            factor=factor,
            typical=functools.reduce(xp.minimum, typicals) if typicals else None,
        )

    def _step(self, other: "Summary") -> Array:
        return (other.origin - self.origin) + (other.offset - self.offset)

    def _reduced_weight(self, other: "Summary") -> Any:
        _, light, heavy = self._weighed(other)
        return heavy / stacks.either(self.engine.xp, heavy > 0, heavy + light, 1.0) * light

    def _weighed(self, other: "Summary") -> tuple[Any, Any, Any]:
        """Whether this is the heavier of the two, and the lesser and the greater weight."""
        xp, mine, theirs = self.engine.xp, self.total_weight, other.total_weight
        is_heavier = mine >= theirs
        light = stacks.either(xp, is_heavier, theirs, mine)
        return is_heavier, light, stacks.either(xp, is_heavier, mine, theirs)

    # The same rows in another form

    def from_mean(self) -> "Summary":
        """With the rounded mean as its origin, which may have been one of the rows."""
        origin, offset = two_sum(self.engine.xp, self.origin, self.offset)
        return dataclasses.replace(self, origin=origin, offset=offset)

    def with_factor(self) -> "Summary":
        """With a factor, unless the scatter has already lost what that would have kept."""
        if self.factor is not None:
            return self
        factor = factors.of_scatter(self.engine, self.scatter, self.column_errors)
        return dataclasses.replace(self, factor=factor)

    def on(self, engine: Engine) -> "Summary":
        if engine is self.engine:
            return self
        return self.convert(lambda array: engine.adopt(array, self.engine), engine=engine)

    def reordered(self, order: list[int]) -> "Summary":
        """The summary of one table, with its columns in another order."""
        xp, index = self.engine.xp, self.engine.xp.asarray(order, device=self.engine.place)
        moved = self.convert(lambda array: xp.take(array, index, axis=-1))
        return dataclasses.replace(moved, scatter=xp.take(moved.scatter, index, axis=0))

    def part(self, members: slice | int, **changes: Any) -> "Summary":
        return self.convert(lambda array: array[members, ...], **changes)

    def convert(self, change: Callable[[Array], Array], **changes: Any) -> "Summary":
        arrays = {name: change(array) for name, array in self.arrays().items()}
        return dataclasses.replace(self, **arrays | changes)

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if getattr(value, "ndim", 0)}


def joined(parts: list[Summary]) -> Summary:
    """One stack of the members of several."""
    first, xp = parts[0], parts[0].engine.xp
    names = first.arrays() if len(parts) > 1 else ()
    arrays = {name: xp.concat([getattr(part, name) for part in parts]) for name in names}
    return dataclasses.replace(first, **arrays)


def two_sum(xp: Any, first: Array, second: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding dropped (Knuth). It suits `elementwise`."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def _merged_errors(xp: Any, mine: Array, theirs: Array, between: Array, diagonal: Array) -> Array:
    return xp.hypot(mine + theirs + 8 * DOUBLE * between**2, _MERGE_ROUNDING * diagonal)


def widest(engine: Engine, ranges: list[Array | None]) -> Array | None:
    if any(extremes is None for extremes in ranges):
        return None
    xp = engine.xp
    stacked = xp.stack(ranges)
    return xp.stack([xp.min(stacked[:, 0, :], axis=0), xp.max(stacked[:, 1, :], axis=0)])
