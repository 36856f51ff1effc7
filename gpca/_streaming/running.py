"""A summary that grows a batch at a time, and whose rows can fade.

A product of few rows is slow for its size, so small batches are checked, copied and held until
there are enough of them. Fading is put off in the same way. `level` is the product of every factor
so far, and each part notes the level at which it joined, so its rows now weigh

    (their first weight) × level / (that level).

Fading therefore touches no array, and a part's sums are scaled once, when it is next merged.

The rows won't come again, so a narrow summary keeps their triangular factor too, for as long as its
scatter is near singular. That is judged on each merged sum, since sorted times look harmless batch
by batch.
"""

import dataclasses
import decimal
import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gpca._backends import Array, Engine, HostArray, guarded
from gpca._covariance import factor as factors
from gpca._covariance.one_pass import LARGEST_SQUARES, FirstPass, refuse_overflow, summarise
from gpca._covariance.products import DOUBLE
from gpca._covariance.shift import faded_typical
from gpca._covariance.summary import TRACE, Summary, two_sum
from gpca._inputs import ArrayTable, Dropped, Rows, Table, drop_missing
from gpca._inputs.table import SINGLE_EPSILON, finest
from gpca._streaming.preview import Preview

_HELD_ROWS = 4096  # Batches are held up to this many rows, which multiply at full speed.
_HELD_NUMBERS = 2**23  # Wide ones only up to this many numbers, 64 MiB in float64,
_LEAST_HELD_ROWS = 256  # unless that is fewer rows than this.
# The weights of held rows differ by this factor at most, so that a sample of them finds the mean.
_HELD_RANGE = 100
# No sum of the squares of held rows can overflow if each value is below this.
_LARGEST_HELD = (LARGEST_SQUARES / (4 * _HELD_ROWS)) ** 0.5
# A variance that fades to this is let go, well before `fit` would refuse it as too small.
_FADED_VARIANCE = 1e-250
# Levels are decimals, whose exponents reach 10¹⁸. A float would underflow after 1,075 halvings.
_WIDE = decimal.Context(prec=34, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


class _Held(NamedTuple):
    """A batch that is not yet in the summary."""

    block: Array
    weights: HostArray | None
    dtype: str  # As it was given. The block is float32 or float64.
    epsilon: float
    level: Decimal

    def weights_at(self, level: Decimal) -> HostArray:
        """What each row weighs at another level."""
        first = np.ones(self.block.shape[0]) if self.weights is None else self.weights
        return first * float(_WIDE.divide(level, self.level))


@dataclass(frozen=True, kw_only=True)
class Running:
    """The rows so far. It never changes, so any thread may read it: each method gives a new one.

    Call `with_batch` in the scope of its engine.
    """

    single: bool  # Whether a GPU's slices need hold only the digits of a float32.
    extremes: bool
    always_factors: bool = False  # Whether to keep the factor whatever the data is.
    engine: Engine | None = None  # Where batches are summed. The first one settles it.
    n_samples: int = 0
    weight: Decimal = Decimal(0)
    level: Decimal = Decimal(1)
    summary: Summary | None = None
    summary_level: Decimal = Decimal(1)
    held: tuple[_Held, ...] = ()
    # The last merge or copy may still be queued on a GPU, on another stream than the next caller's.
    # `follow` puts new work after it, and `merging` keeps its input's memory from being reused.
    follow: Callable[[], None] = lambda: None
    merging: Summary | None = None

    @property
    def total_weight(self) -> float:
        """The sum of the weights, as a float that is 0 only if there are no rows."""
        return max(float(self.weight), sys.float_info.min) if self.n_samples else 0.0

    def holding(self, summary: Summary) -> "Running":
        """The same settings, with the rows of this summary in place of its own."""
        return Running(
            single=self.single,
            extremes=summary.extremes is not None,
            engine=self.engine,
            n_samples=summary.n_samples,
            weight=Decimal.from_float(summary.total_weight),
            summary=summary,
        )

    def faded(self, factor: float) -> "Running":
        """With every row's weight multiplied by the factor."""
        exact = Decimal.from_float(factor)
        level, weight = _WIDE.multiply(self.level, exact), _WIDE.multiply(self.weight, exact)
        return dataclasses.replace(self, level=level, weight=weight)

    def with_batch(
        self, table: Table, engine: Engine, sample_weight: Any, *, drop: bool
    ) -> tuple["Running", Dropped]:
        """With one more batch, and what was dropped from it for holding NaN.

        It waits for the device once, to learn that the values are sound. Where that wait is also
        what tells which rows take part, they are held, and the next batch's wait covers their sum.
        """
        self.follow()
        is_plain = table.origin is None  # Only then can the rows be held beside those of others.
        if is_plain and Preview.saves_a_wait(table, engine, sample_weight, drop=drop):
            preview = Preview(table, engine, sample_weight)
            roomy = self._with_room(engine, table.n_rows, table.width)
            if found := preview.sound_rows(drop=drop):
                rows, dropped = found
                return roomy._with_held(rows, _copy_of(rows)) if rows.n_samples else roomy, dropped
        rows = Rows(table, engine, sample_weight)
        dropped = drop_missing(rows) if drop else Dropped()
        if not rows.n_samples:
            return self, dropped
        is_small = 2 * rows.n_samples <= _most_held(table.width)
        if is_small and is_plain and not (rows.is_weighted or rows.is_sparse):
            return self._with_small(rows), dropped
        return self._with_rows(rows, table.epsilon, self.level)._counting(rows), dropped

    @guarded
    def settled(self) -> "Running":
        """With no batch held back."""
        if not (self.engine and self.held):
            return self
        with self.engine.scope():
            self.follow()
            return self._released(self.engine)

    @guarded
    def total(self) -> Summary | None:
        """The summary of every row at its present weight, ready for the caller's stream."""
        settled = self.settled()
        if (summary := settled.summary) is None:
            return None
        with summary.engine.scope():
            settled.follow()
            return _scaled(summary, _WIDE.divide(settled.level, settled.summary_level))

    def plus(self, other: "Running", engine: Engine, order: list[int] | None) -> "Running":
        """With another's rows, whose columns are first put in `order`. Both must be settled."""
        assert other.summary is not None
        with other.summary.engine.scope():
            other.follow()
            theirs = other.summary.reordered(order) if order else other.summary
        # The level at which their summary would have joined this one, to weigh what it does now.
        level = _WIDE.multiply(self.level, _WIDE.divide(other.summary_level, other.level))
        with engine.scope():
            self.follow()
            # The rows that weigh more on average are taken to have faded less.
            is_newer = other.total_weight * self.n_samples >= self.total_weight * other.n_samples
            total = self._merged(theirs.on(engine), level, is_newer=is_newer)
            engine.wait()  # The caller may drop `other`, whose memory would then be reused.
        assert total.summary is not None
        return dataclasses.replace(
            total,
            extremes=total.summary.extremes is not None,
            n_samples=self.n_samples + other.n_samples,
            weight=_WIDE.add(self.weight, other.weight),
            merging=None,
        )

    def _with_small(self, rows: Rows) -> "Running":
        """With rows that are too few to multiply yet, once their values are known to be sound."""
        engine, block = rows.engine, _copy_of(rows)
        largest = engine.xp.max(engine.xp.abs(block))
        arrived = engine.peek(largest)
        roomy = self._with_room(engine, rows.n_samples, rows.table.width)
        if not float(largest if (found := arrived()) is None else found) < _LARGEST_HELD:
            refuse_overflow(rows)
        return roomy._with_held(rows, block)

    def _with_room(self, engine: Engine, n_rows: int, width: int) -> "Running":
        """Ready to hold more rows. If making room waits, any download under way ends meanwhile."""
        if not self.held:
            return self
        n_held = self.n_samples - (self.summary.n_samples if self.summary else 0)
        faded = float(_WIDE.divide(self.level, self.held[0].level))
        has_room = n_held + n_rows <= _most_held(width) and 1 / _HELD_RANGE < faded < _HELD_RANGE
        return self if has_room else self._released(engine)

    def _with_held(self, rows: Rows, block: Array) -> "Running":
        weights = rows.kept_weights() if rows.is_weighted else None
        batch = _Held(
            block=block,
            weights=weights,
            dtype=rows.table.dtype,
            epsilon=rows.table.epsilon,
            level=self.level,
        )
        return self._counting(rows, held=(*self.held, batch), follow=rows.engine.mark())

    def _counting(self, rows: Rows, **changes: Any) -> "Running":
        """With these rows in the count and the total weight."""
        return dataclasses.replace(
            self,
            engine=rows.engine,
            n_samples=self.n_samples + rows.n_samples,
            weight=_WIDE.add(self.weight, Decimal.from_float(rows.total_weight)),
            **changes,
        )

    def _released(self, engine: Engine) -> "Running":
        """With the held batches moved into the summary."""
        blocks, _, dtypes, epsilons, levels = zip(*self.held, strict=True)
        heaviest, weights = min(levels), None
        if any(batch.weights is not None or batch.level != heaviest for batch in self.held):
            weights = np.concat([batch.weights_at(heaviest) for batch in self.held])
        joined = ArrayTable(blocks[0] if len(blocks) == 1 else engine.xp.concat(blocks))
        if len(set(dtypes)) == 1:
            joined.dtype = dtypes[0]  # Values of few bits need fewer slices.
        merged = self._with_rows(Rows(joined, engine, weights), finest(*epsilons), heaviest)
        return dataclasses.replace(merged, held=())

    def _with_rows(self, rows: Rows, epsilon: float, level: Decimal) -> "Running":
        asked = FirstPass(few_slices=self.single, extremes=self.extremes, typical=True)
        engine, found = rows.engine, summarise(rows, asked)
        added = dataclasses.replace(found, epsilon=epsilon)
        if rows.table.origin is not None:
            origin, rest = two_sum(engine.from_host(rows.table.origin), found.origin)
            added = dataclasses.replace(added, origin=origin, offset=found.offset + rest)
        return self._merged(added, level, lambda: factors.factorise(rows, found.mean))

    def _merged(
        self,
        added: Summary,
        level: Decimal,
        factorise: Callable[[], Array] | None = None,
        *,
        is_newer: bool = True,
    ) -> "Running":
        """With a summary that joined at this level. The one that has faded more is scaled."""
        engine, common, parts = added.engine, level, []
        if self.summary is not None:
            common = min(level, self.summary_level)
            parts = [_scaled(self.summary.on(engine), _WIDE.divide(common, self.summary_level))]
        parts.append(_scaled(added, _WIDE.divide(common, level)))
        total, factor = functools.reduce(operator.add, parts), None
        if self._needs_factor(total, parts):
            if factorise:
                added = dataclasses.replace(added, factor=factors.padded(engine, factorise()))
                parts[-1] = _scaled(added, _WIDE.divide(common, level))
            factor = _factor_of_sum(parts)
        total = dataclasses.replace(total, factor=factor)
        if self.summary is not None and total.total_weight != total.n_samples:
            parts = [self.summary.on(engine), added]
            total = _without_faded_columns(total, *(parts if is_newer else parts[::-1]))
        return dataclasses.replace(
            self,
            summary=total,
            summary_level=common,
            follow=engine.mark(),
            merging=self.summary if engine.traits.is_queued else None,
        )

    def _needs_factor(self, total: Summary, parts: list[Summary]) -> bool:
        if factors.suits_a_stream(total.origin.shape[0], total.epsilon):
            return not factors.is_resolved(total.engine, total.scatter, total.column_errors)
        return self.always_factors or all(part.factor is not None for part in parts)


def _factor_of_sum(parts: list[Summary]) -> Array | None:
    """It is None if a part that has no factor was near singular already, as an old file may be."""
    engine, rows = parts[0].engine, []
    for part in parts:
        if (own := part.factor) is None:
            own = factors.of_scatter(engine, part.scatter, part.column_errors)
        if own is None:
            return None
        rows.append(own)
    if len(parts) == 1:
        return rows[0]
    return factors.merged(engine, parts[0].between(parts[1])[None, :], *rows)


def _most_held(width: int) -> int:
    return max(_LEAST_HELD_ROWS, min(_HELD_ROWS, _HELD_NUMBERS // width))


def _copy_of(rows: Rows) -> Array:
    """A batch as one block. It is copied, since the caller may reuse its buffer."""
    xp = rows.engine.xp
    dtype = getattr(xp, rows.table.exact_dtype)
    runs = rows.scan(
        lambda blocks: [xp.astype(block.data, dtype) for block in blocks], rows.step(_HELD_ROWS)
    )
    parts = [part for run in runs for part in run]
    return rows.engine.detach(parts[0] if len(parts) == 1 else xp.concat(parts))


def _scaled(summary: Summary, factor: Decimal) -> Summary:
    """With each weight times the factor. A weight or an error above 0 never underflows to 0."""
    if factor == 1:
        return summary
    xp, errors, typical = summary.engine.xp, summary.column_errors, summary.typical
    weight = _WIDE.multiply(Decimal.from_float(summary.total_weight), factor)
    return dataclasses.replace(
        summary,
        total_weight=max(float(weight), sys.float_info.min),
        scatter=summary.scatter * float(factor),
        factor=None if summary.factor is None else summary.factor * float(factor) ** 0.5,
        typical=None if typical is None else faded_typical(xp, typical, float(factor)),
        column_errors=xp.where(errors > 0, errors * float(factor) + TRACE, errors),
    )


def _without_faded_columns(total: Summary, older: Summary, newer: Summary) -> Summary:
    """A fresh sum of the two, with each column constant whose variation has faded away.

    When a column stops varying, as a dead unit's does, its variance shrinks at every step. Left
    alone, it would sink beneath the rounding of the column's mean and then out of float64's range.
    A column is let go as it crosses either limit, so data that was always tiny is left as it is.
    """
    xp, epsilon = total.engine.xp, min(total.epsilon, SINGLE_EPSILON)
    variance, has_stopped = total.diagonal / total.total_weight, newer.column_errors == 0
    least = DOUBLE * (epsilon * total.origin) ** 2 + _FADED_VARIANCE
    last = (
        older.diagonal / older.total_weight if older.last_variance is None else older.last_variance
    )
    before = (older.diagonal + older.column_errors) / older.total_weight
    if total.total_weight < 2 * newer.total_weight:  # A step between two values can fade at once.
        before += (older.mean - newer.mean) ** 2
    faded = has_stopped & (before >= least) & (variance < least)
    kept, scatter = xp.astype(~faded, xp.float64), total.scatter
    scatter *= kept
    scatter *= kept[:, None]
    return dataclasses.replace(
        total,
        origin=xp.where(faded, newer.mean, total.origin),
        offset=total.offset * kept,
        scatter=scatter,
        factor=None if total.factor is None else total.factor * kept,
        column_errors=total.column_errors * kept,
        last_variance=xp.where(has_stopped, last, variance),
    )
