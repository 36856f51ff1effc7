"""A summary that grows a batch at a time, and whose rows can decay.

Small batches are held until there are enough of them (`held.py`), and forgetting is put off too.
`decay` is the product of every factor so far, and each part notes the decay at which it joined, so
its rows now weigh

    (their first weight) × decay / (that decay).

Forgetting therefore touches no array, and a part's sums are scaled once, when it is next merged.

The rows won't come again, so a narrow summary keeps their triangular factor too, for as long as its
scatter is near singular. That is judged on each merged sum, since sorted times look harmless batch
by batch. In a stack, every member keeps one for as long as any needs it.
"""

import dataclasses
import functools
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpca._backends import Array, Engine
from gpca._covariance import factor as factors
from gpca._covariance import forgetting, held
from gpca._covariance.forgetting import WIDE
from gpca._covariance.held import Batch, Held
from gpca._covariance.one_pass import FirstPass, refuse_overflow, summarise
from gpca._covariance.summary import Summary, two_sum
from gpca._inputs import ArrayTable, Dropped, Rows, Table, drop_missing
from gpca._inputs.preview import Preview
from gpca._inputs.table import SINGLE_EPSILON

# Takes the summary of a batch, or of some members' part of it, to its sum with the rows so far.
Merge: TypeAlias = Callable[[Summary, slice | None], Summary]
# Summarises a batch, with a factor if the flag says so, and returns what the merge makes of that.
Update: TypeAlias = Callable[[Merge, bool], Summary]


def _nothing() -> None:
    pass


class Running(NamedTuple):
    """The rows so far. It never changes, so any thread may read it: each method gives a new one.

    Call `with_batch` and `with_update` in the scope of their engine.
    """

    single: bool = False  # Whether a GPU's slices need hold only the digits of a float32.
    extremes: bool = False
    always_factors: bool = False  # Whether to keep the factor whatever the data is.
    engine: Engine | None = None  # Where batches are summed.
    decay: Decimal = Decimal(1)
    # These two are on the host, and are arrays if a stack's members differ.
    n_samples: Any = 0
    weight: Any = 0.0
    weight_decay: Decimal = Decimal(1)
    summary: Summary | None = None
    summary_decay: Decimal = Decimal(1)
    held: Held | None = None
    # The last merge or copy may still be queued on a GPU, on another stream than the next caller's.
    # `follow` puts new work after it, and `merging` keeps its input's memory from being reused.
    follow: Callable[[], None] = _nothing
    merging: Summary | None = None

    @property
    def is_empty(self) -> bool:
        return self.summary is None and not self.held

    @property
    def total_weight(self) -> Any:
        return forgetting.times(self.weight, WIDE.divide(self.decay, self.weight_decay))

    def holding(self, summary: Summary) -> "Running":
        """The same settings, with the rows of a summary on the host in place of its own."""
        n_samples, weight = (
            count[:, 0] if isinstance(count, np.ndarray) else count
            for count in (summary.n_samples, summary.total_weight)
        )
        return Running(
            single=self.single,
            extremes=summary.extremes is not None,
            always_factors=self.always_factors,
            n_samples=n_samples,
            weight=weight,
            summary=summary.from_mean(),
        )

    def decayed(self, factor: float) -> "Running":
        """With every row's weight multiplied by the factor."""
        decay = WIDE.multiply(self.decay, Decimal.from_float(factor))
        return self if self.is_empty else self._replace(decay=decay)

    def with_update(self, update: Update, engine: Engine, counts: tuple[Any, Any]) -> "Running":
        """With one more batch of a stack, which has these numbers of rows and total weights."""
        self.follow()
        merged = self.settled()._merged(update, engine, self.decay)
        return merged._counting(*counts, self.decay, engine=engine)

    def with_batch(
        self, table: Table, engine: Engine, sample_weight: Any, *, drop: bool
    ) -> tuple["Running", Dropped]:
        """With one more batch of a table, and what was dropped from it for holding NaN.

        It waits for the device once, to learn that the values are sound. Where that wait is also
        what tells which rows take part, they are held, and the next batch's wait covers their sum.
        """
        self.follow()
        is_plain = table.origin is None  # Only then can the rows be held beside those of others.
        if is_plain and Preview.saves_a_wait(table, engine, sample_weight, drop=drop):
            preview = Preview(table, engine, sample_weight)
            roomy = self._with_room(engine, (table.n_rows, table.width))
            if found := preview.sound_rows(drop=drop):
                rows, dropped = found
                return roomy._with_held(rows, _copy_of(rows)) if rows.n_samples else roomy, dropped
        rows = Rows(table, engine, sample_weight)
        dropped = drop_missing(rows) if drop else Dropped()
        if not rows.n_samples:
            return self, dropped
        is_small = held.is_small((rows.n_samples, table.width))
        if is_small and is_plain and not (rows.is_weighted or rows.is_sparse):
            return self._with_few(rows), dropped
        merged = self._with_rows(rows, table.epsilon, self.decay)
        return merged._counting(
            rows.n_samples, rows.total_weight, self.decay, engine=engine
        ), dropped

    def with_small(self, batch: Batch, engine: Engine, summarise: Any = None) -> "Running":
        """With a batch of a table or a stack that `held.copy_of` has checked."""
        roomy, n_rows = self._with_room(engine, batch.block.shape), batch.block.shape[-2]
        more = roomy._held_with(batch, summarise)
        return roomy._counting(n_rows, float(n_rows), self.decay, held=more, engine=engine)

    def settled(self) -> "Running":
        """With no batch held back."""
        if not (self.engine and self.held):
            return self
        with self.engine.scope():
            self.follow()
        return self._released(self.engine)

    def total(self) -> Summary | None:
        """The summary of every row at its present weight, ready for the caller's stream."""
        settled = self.settled()
        if (summary := settled.summary) is None:
            return None
        with summary.engine.scope():
            settled.follow()
            return forgetting.decayed(summary, WIDE.divide(settled.decay, settled.summary_decay))

    def plus(self, other: "Running", engine: Engine, order: list[int] | None) -> "Running":
        """With another's rows, whose columns are first put in `order`. Both must be settled."""
        assert other.summary is not None
        with other.summary.engine.scope():
            other.follow()
            theirs = other.summary.reordered(order) if order else other.summary

        def update(merge: Merge, with_factor: bool) -> Summary:
            return merge(theirs.with_factor() if with_factor else theirs, None)

        # The decays at which their sums would have joined these, to weigh what they do now.
        summary_decay, weight_decay = (
            WIDE.multiply(self.decay, WIDE.divide(joined, other.decay))
            for joined in (other.summary_decay, other.weight_decay)
        )
        with engine.scope(), engine.quietly(theirs.origin.shape[-1]):
            self.follow()
            # The rows that weigh more on average are taken to be the newer.
            is_newer = (
                np.sum(other.total_weight * self.n_samples - self.total_weight * other.n_samples)
                >= 0
            )
            theirs = theirs.on(engine)
            total = self._merged(update, engine, summary_decay, is_newer=bool(is_newer))
            engine.wait()  # The caller may drop `other`, whose memory would then be reused.
        assert total.summary is not None
        extremes = total.summary.extremes is not None
        return total._counting(
            other.n_samples, other.weight, weight_decay, extremes=extremes, merging=None
        )

    def _with_few(self, rows: Rows) -> "Running":
        """With rows that are too few to multiply yet, once their values are known to be sound."""
        engine, block = rows.engine, _copy_of(rows)
        largest = engine.xp.max(engine.xp.abs(block))
        arrived = engine.peek(largest)
        roomy = self._with_room(engine, block.shape)
        if not float(largest if (found := arrived()) is None else found) < held.LARGEST:
            refuse_overflow(rows)
        return roomy._with_held(rows, block)

    def _with_room(self, engine: Engine, shape: tuple[int, ...]) -> "Running":
        """Ready to hold more rows. If making room waits, any download under way ends meanwhile."""
        if not self.held or self.held.has_room(shape, self.decay):
            return self
        return self._released(engine)

    def _with_held(self, rows: Rows, block: Array) -> "Running":
        weights = rows.kept_weights() if rows.is_weighted else None
        more = self._held_with(
            Batch(block, weights, rows.table.dtype, rows.table.epsilon, self.decay)
        )
        changes = {"engine": rows.engine, "held": more, "follow": rows.engine.mark()}
        return self._counting(rows.n_samples, rows.total_weight, self.decay, **changes)

    def _held_with(self, batch: Batch, summarise: Any = None) -> Held:
        batches, n_rows, _ = self.held or ((), 0, None)
        return Held((*batches, batch), n_rows + batch.block.shape[-2], summarise)

    def _counting(self, n_samples: Any, weight: Any, decay: Decimal, **changes: Any) -> "Running":
        """With these rows, which joined at this decay, in the count and the total weight."""
        common, earlier = decay, self.weight
        if decay != self.weight_decay:
            common = min(decay, self.weight_decay) if np.count_nonzero(self.n_samples) else decay
            weight = forgetting.times(weight, WIDE.divide(common, decay))
            earlier = forgetting.times(earlier, WIDE.divide(common, self.weight_decay))
        return self._replace(
            n_samples=self.n_samples + n_samples,
            weight=earlier + weight,
            weight_decay=common,
            **changes,
        )

    def _released(self, engine: Engine) -> "Running":
        """With the held batches moved into the summary."""
        assert self.held
        (decay, weights), batches = self.held.weighed(), self.held.batches
        with engine.scope(), engine.quietly(batches[0].block.shape[-1]):
            if self.held.summarise:
                update = functools.partial(self.held.summarise, self.held, weights, engine)
                return self._merged(update, engine, decay)._replace(held=None)
            joined = ArrayTable(self.held.rows(engine))
            if len({batch.dtype for batch in batches}) == 1:
                joined.dtype = batches[0].dtype  # Values of few bits need fewer slices.
            merged = self._with_rows(Rows(joined, engine, weights), self.held.epsilon, decay)
        return merged._replace(held=None)

    def _with_rows(self, rows: Rows, epsilon: float, decay: Decimal) -> "Running":
        # Floats of 32 bits leave digits to spare, and at 100 columns the shift adds a fifth to the
        # time. A GPU would wait to learn the size of the mean.
        is_exact = epsilon < SINGLE_EPSILON or rows.engine.traits.is_queued
        asked = FirstPass(
            few_slices=self.single,
            extremes=self.extremes,
            typical=True,
            shift_by="mean" if is_exact else "large mean",
        )
        engine, found = rows.engine, summarise(rows, asked)
        added = dataclasses.replace(found, epsilon=epsilon)
        if rows.table.origin is not None:
            origin, rest = two_sum(engine.xp, engine.from_host(rows.table.origin), found.origin)
            added = dataclasses.replace(added, origin=origin, offset=found.offset + rest)

        def update(merge: Merge, with_factor: bool) -> Summary:
            factor = (
                factors.padded(engine, factors.factorise(rows, found.mean)) if with_factor else None
            )
            return merge(dataclasses.replace(added, factor=factor), None)

        return self._merged(update, engine, decay)

    def _merged(
        self, update: Update, engine: Engine, decay: Decimal, *, is_newer: bool = True
    ) -> "Running":
        """With a summary that joined at this decay. The one that has decayed more is scaled."""
        mine = self.summary and self.summary.on(engine)
        common = min(decay, self.summary_decay) if mine else decay

        def merge(mine: Summary | None, added: Summary, members: slice | None) -> Summary:
            if mine is None:
                return added.from_mean()
            parts = [
                (mine.part(members) if members else mine, WIDE.divide(common, self.summary_decay)),
                (added, WIDE.divide(common, decay)),
            ]
            older, newer = parts if is_newer else parts[::-1]
            return forgetting.merged(*older, *newer)

        total = update(functools.partial(merge, mine), False)
        if factors.suits_a_stream(total.origin.shape[-1], total.epsilon):
            needs_factor = not factors.is_resolved(engine, total.scatter, total.column_errors)
        else:
            needs_factor = self.always_factors or total.factor is not None
        if not needs_factor:
            total = dataclasses.replace(total, factor=None)
        elif total.factor is None:
            # A scatter that was near singular already, as that of an old file may be, has none.
            mine = mine and mine.with_factor()
            if mine is None or mine.factor is not None:
                total = update(functools.partial(merge, mine), True)
        return self._replace(
            summary=total,
            summary_decay=common,
            follow=engine.mark(),
            merging=self.summary if engine.traits.is_queued else None,
        )


def _copy_of(rows: Rows) -> Array:
    """A batch as one block. It is copied, since the caller may reuse its buffer."""
    xp = rows.engine.xp
    dtype = getattr(xp, rows.table.exact_dtype)
    runs = rows.scan(
        lambda blocks: [xp.astype(block.data, dtype) for block in blocks], rows.step(held.MOST_ROWS)
    )
    parts = [part for run in runs for part in run]
    return rows.engine.detach(parts[0] if len(parts) == 1 else xp.concat(parts))
