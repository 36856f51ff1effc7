"""The mean and scatter of a set of rows, and how two such summaries merge exactly."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from gpca._backends import Array, Engine
from gpca._covariance.products import DOUBLE, DOUBLE_ROUNDING, diagonal_of
from gpca._inputs.table import SINGLE_EPSILON, finest

# Every column that varies has at least this much noise, even if its squares underflow.
TRACE = 1e-300
LEAST_WEIGHT = 1.001  # Weights scaled to sum to 1 can round to a little more.
LARGEST_WEIGHT = 1e300  # Leaves float64 room to multiply by it.
# Of its diagonal, from each merge. They add up as a random walk, and this is four deviations of it.
MERGE_ROUNDING = 3 * DOUBLE
_FADED_STEPS = 8  # Roundings of a column's mean. At 4, a fit would call its axis null and warn.
_FADED_SHARE = 1e-4  # A column that is still within this of its last variance has not faded.


@dataclass(frozen=True)
class Summary:
    """Float64 arrays on the engine's device. They are never changed, so they can be shared."""

    engine: Engine
    n_samples: int
    total_weight: float
    epsilon: float  # The relative rounding of the values themselves.
    # The mean is origin + offset. One float64 would lose the spread of data far from zero.
    origin: Array
    offset: Array
    scatter: Array  # Σ w (x - mean)ᵀ (x - mean), or only its diagonal.
    rounding: float  # The relative error of the products.
    column_errors: Array  # The scatter's absolute error from each column; 0 where it is constant.
    extremes: Array | None  # Each column's least and greatest value, as two rows.
    # Where rows fade, the variance that each column had when it last varied.
    last_variance: Array | None = None
    is_coarse: bool = (
        False  # Whether float32 products formed it, so that its axes must be measured.
    )
    # What a stream keeps in place of its rows: F with Fᵀ F = scatter, if the scatter is near
    # singular, and the least `typical_squares` of any batch.
    factor: Array | None = None
    typical: Array | None = None

    @property
    def is_given(self) -> bool:
        """Whether the scatter was given as numbers, and no product of ours has rounded it."""
        return self.rounding < DOUBLE_ROUNDING

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def diagonal(self) -> Array:
        return diagonal_of(self.engine, self.scatter)

    def has_faded(self) -> Array:
        """Which columns stopped varying so long ago that only about their rounding is left."""
        variance = self.diagonal / self.total_weight
        rounding = (_FADED_STEPS * min(self.epsilon, SINGLE_EPSILON) * self.origin) ** 2
        last = variance if self.last_variance is None else self.last_variance
        return (variance < rounding) & (variance < _FADED_SHARE * last)

    def convert(self, engine: Engine, change: Callable[[Array], Array]) -> "Summary":
        arrays = {name: change(array) for name, array in self.arrays().items()}
        return dataclasses.replace(self, engine=engine, **arrays)

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if getattr(value, "ndim", 0)}

    def on(self, engine: Engine) -> "Summary":
        if engine == self.engine:
            return self
        return self.convert(engine, lambda array: engine.adopt(array, self.engine))

    def reordered(self, order: list[int]) -> "Summary":
        """The same summary with its columns in another order."""
        engine, xp = self.engine, self.engine.xp
        with engine.scope():
            index = xp.asarray(order, device=engine.place)
            moved = self.convert(engine, lambda array: xp.take(array, index, axis=-1))
            return dataclasses.replace(moved, scatter=xp.take(moved.scatter, index, axis=0))

    def between(self, other: "Summary") -> Array:
        """The row whose square the two sets of rows add to their own scatters, once joined."""
        step = (other.origin - self.origin) + (other.offset - self.offset)
        light, heavy = sorted([self.total_weight, other.total_weight])
        return step * (heavy / (heavy + light) * light) ** 0.5

    def __add__(self, other: "Summary") -> "Summary":
        """Chan, Golub and LeVeque's update, with the mean kept in two parts. It has no factor."""
        xp, other = self.engine.xp, other.on(self.engine)
        heavy, light = (self, other) if self.total_weight >= other.total_weight else (other, self)
        weight = self.total_weight + other.total_weight
        step = (light.origin - heavy.origin) + (light.offset - heavy.offset)
        between = heavy.between(light)
        scatter = between[:, None] * between[None, :]
        scatter += self.scatter
        scatter += other.scatter
        origin, offset = two_sum(heavy.origin, heavy.offset + step * (light.total_weight / weight))
        noise = self.column_errors + other.column_errors + 8 * DOUBLE * between**2
        noise = xp.hypot(noise, MERGE_ROUNDING * diagonal_of(self.engine, scatter))
        typicals = [part.typical for part in (self, other) if part.typical is not None]
        return Summary(
            engine=self.engine,
            n_samples=self.n_samples + other.n_samples,
            total_weight=weight,
            epsilon=finest(self.epsilon, other.epsilon),
            origin=origin,
            offset=offset,
            scatter=scatter,
            rounding=max(self.rounding, other.rounding),
            column_errors=xp.where(step != 0, noise + TRACE, noise),
            extremes=widest(self.engine, [self.extremes, other.extremes]),
            typical=functools.reduce(xp.minimum, typicals) if typicals else None,
        )


def two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding dropped (Knuth)."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def widest(engine: Engine, ranges: list[Array | None]) -> Array | None:
    if any(extremes is None for extremes in ranges):
        return None
    xp = engine.xp
    stacked = xp.stack(ranges)
    return xp.stack([xp.min(stacked[:, 0, :], axis=0), xp.max(stacked[:, 1, :], axis=0)])
