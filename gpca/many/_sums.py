"""The mean and scatter of each member, and how they merge. It is `Summary`, for a stack."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gpca import _direct
from gpca._backends import Array, Engine, stacks
from gpca._covariance import factor as factors
from gpca._covariance.products import DOUBLE, DOUBLE_ROUNDING
from gpca._covariance.shift import faded_typical, some_rows, typical_squares
from gpca._covariance.summary import MERGE_ROUNDING, TRACE, Summary, two_sum
from gpca._decomposition import rules
from gpca._inputs.table import SINGLE_EPSILON

_FADED_VARIANCE = 1e-250  # A little above where the solvers refuse a column.
_LONGEST_SUM = 2**14  # Rows. Longer sums are made of runs, and round no worse.


class Sums(NamedTuple):
    """Arrays that are never changed, whose first axis counts the members, and one number."""

    origin: Array
    offset: Array
    scatter: Array
    varies: Array
    total_weight: Array  # (members, 1). The other sums of a member that has none are 0.
    typical: Array  # As in `Summary`.
    factor: Array | None = None  # Every member keeps one, for as long as any is near singular.
    merges: float = 0.0  # How many have rounded the scatter. Those long faded count for less.

    @staticmethod
    def empty(engine: Engine, count: int, d: int, *, with_factor: bool) -> "Sums":
        return Sums(
            origin=engine.empty(count, d),
            offset=engine.empty(count, d),
            scatter=engine.empty(count, d, d),
            varies=engine.empty(count, d, dtype=engine.xp.bool),
            total_weight=engine.empty(count, 1),
            typical=engine.empty(count, d),
            factor=engine.empty(count, d, d) if with_factor else None,
        )

    @property
    def rounding(self) -> float:
        """The error of the scatter, relative to its diagonal."""
        return math.hypot(DOUBLE_ROUNDING, MERGE_ROUNDING * self.merges**0.5)

    def column_errors(self, xp: Any) -> Array:
        errors = self.rounding * xp.linalg.diagonal(self.scatter)
        return errors + TRACE * xp.astype(self.varies, xp.float64)

    def arrays(self) -> dict[str, Array]:
        return {name: field for name, field in self._asdict().items() if hasattr(field, "ndim")}

    def part(self, members: slice | int) -> "Sums":
        return self._changed(lambda field: field[members, ...])

    def moved(self, source: Engine, engine: Engine) -> "Sums":
        with engine.scope():
            return self._changed(lambda field: engine.adopt(field, source))

    def faded(self, xp: Any, by: float) -> "Sums":
        return self._replace(
            scatter=self.scatter * by,
            total_weight=self.total_weight * by,
            factor=None if self.factor is None else self.factor * by**0.5,
            typical=faded_typical(xp, self.typical, by),
            merges=self.merges * min(1, by),
        )

    def _changed(self, change: Callable[[Array], Array]) -> "Sums":
        return self._replace(**{name: change(field) for name, field in self.arrays().items()})


def of_rows(engine: Engine, X: Array, weights: Array | None, *, with_factor: bool) -> Sums:
    xp = stacks.namespace_of(engine)
    centred, factor = _direct.centre(xp, X, weights), None
    scatter = centred.rows.mT @ centred.rows
    varies = stacks.varies(xp, centred.rows, xp.linalg.diagonal(scatter))
    total = xp.zeros_like(centred.origin[:, :1]) + centred.total_weight
    origin, offset = centred.origin, centred.offset
    if with_factor:  # From the mean, since the first row may be an outlier that rounds the others.
        origin = origin + offset
        rows = stacks.subtract(xp, X, origin[:, None, :])
        rows = rows if weights is None else xp.where(weights[..., None] > 0, rows, 0.0)
        offset, factor = factors.of_block(engine, rows, weights)
    typical = typical_squares(xp, some_rows(xp, centred.given))
    return Sums(origin, offset, scatter, varies, total, typical, factor)


def needs_factor(engine: Engine, sums: Sums, epsilon: float) -> bool:
    if not factors.suits_a_stream(sums.origin.shape[-1], epsilon):
        return False
    return not factors.is_resolved(engine, sums.scatter, sums.column_errors(engine.xp))


def with_factor(engine: Engine, sums: Sums) -> Sums:
    """With a factor, unless the scatter was near singular already, as an old file's may be."""
    if sums.factor is not None:
        return sums
    return sums._replace(
        factor=factors.of_scatter(engine, sums.scatter, sums.column_errors(engine.xp))
    )


def merged(engine: Engine, first: Sums, second: Sums, epsilon: float) -> Sums:
    """Chan, Golub and LeVeque's update, with the mean kept in two parts."""
    xp, total = stacks.namespace_of(engine), first.total_weight + second.total_weight
    divisor = xp.where(total > 0, total, 1.0)
    step = (second.origin - first.origin) + (second.offset - first.offset)
    between = step * xp.sqrt(first.total_weight / divisor * second.total_weight)
    scatter = between[:, :, None] * between[:, None, :]
    scatter += first.scatter
    scatter += second.scatter
    # The mean is moved from the heavier side, since the other may be far off or have no rows.
    is_first = first.total_weight >= second.total_weight
    from_first = first.offset + step * (second.total_weight / divisor)
    from_second = second.offset - step * (first.total_weight / divisor)
    origin, offset = two_sum(
        xp.where(is_first, first.origin, second.origin), xp.where(is_first, from_first, from_second)
    )
    varies = first.varies | second.varies | (between != 0)

    # Under forgetting, the variance of a column that has stopped varying sinks for ever. It is
    # made constant as it passes far below the rounding of its mean, or nears the end of float64.
    least = DOUBLE * (min(epsilon, SINGLE_EPSILON) * origin) ** 2 + _FADED_VARIANCE
    was_above = xp.linalg.diagonal(first.scatter) >= least * first.total_weight
    has_faded = first.varies & ~second.varies & was_above
    has_faded &= xp.linalg.diagonal(scatter) < least * total
    kept = xp.astype(~has_faded, xp.float64)
    scatter *= kept[:, :, None] * kept[:, None, :]
    origin = xp.where(has_faded & (origin * origin < _FADED_VARIANCE), 0.0, origin)

    factor = None
    if first.factor is not None and second.factor is not None:
        factor = factors.merged(engine, between[:, None, :], first.factor, second.factor)
        factor = factor * kept[:, None, :]
    typical = xp.minimum(first.typical, second.typical)
    merges = first.merges + second.merges + 1
    return Sums(origin, offset * kept, scatter, varies & ~has_faded, total, typical, factor, merges)


def covariance(
    xp: Any, sums: Sums, n_samples: Array, *, center: bool, scale: Any, epsilon: float
) -> _direct.Covariance:
    """What `_direct.covariance` gives, for rows that are gone."""
    mean, divisor = sums.origin + sums.offset, sums.total_weight - 1
    columns = rules.describe_columns(
        xp,
        mean,
        xp.linalg.diagonal(sums.scatter) / divisor,
        sums.varies,
        sums.total_weight,
        n_samples,
        center=center,
        scale=scale,
        epsilon=epsilon,
        has_rows=sums.factor is not None,
    )
    scatter, rows = sums.scatter, sums.factor
    if not center:
        lift = (xp.sqrt(sums.total_weight) * mean)[:, None, :]
        scatter, rows = (
            scatter + lift.mT * lift,
            None if rows is None else xp.concat([lift, rows], axis=1),
        )
    units, width = 1 / (columns.scale * xp.sqrt(divisor)), mean.shape[-1]
    return _direct.Covariance(
        matrix=scatter * units[:, None, :] * units[:, :, None],
        rows=rows,
        offset=xp.zeros_like(mean),
        given=sums.typical,
        columns=columns,
        is_wide=False,
        rounding=_direct.rounding_of(width, terms=_LONGEST_SUM) + sums.rounding * width**0.5,
        stored_rounding=sums.rounding if rows is None else factors.RESOLVED,
        is_in_range=_direct.is_in_range(xp, columns, is_scaled=scale is not None),
    )


def summary_of(engine: Engine, sums: Sums, member: int, n_samples: int, epsilon: float) -> Summary:
    """One member, for the solvers."""
    one = sums.part(member)
    return Summary(
        engine=engine,
        n_samples=n_samples,
        total_weight=float(one.total_weight[0]),
        epsilon=epsilon,
        origin=one.origin,
        offset=one.offset,
        scatter=one.scatter,
        rounding=one.rounding,
        column_errors=one.column_errors(engine.xp),
        extremes=None,
        factor=one.factor,
        typical=one.typical,
    )
