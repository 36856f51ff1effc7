"""A summary that grows a batch at a time, and whose rows can decay.

A product of few rows is slow for its size, so a table's small batches are checked, copied and held
until there are enough of them. Forgetting is put off in the same way. `decay` is the product of
every factor so far, and each part notes the decay at which it joined, so its rows now weigh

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

from gpca._backends import FOR_TENSORS, HOST, Array, Engine, HostArray
from gpca._covariance import factor as factors
from gpca._covariance import forgetting
from gpca._covariance.forgetting import WIDE
from gpca._covariance.one_pass import LARGEST_SQUARES, FirstPass, refuse_overflow, summarise
from gpca._covariance.summary import Summary, two_sum
from gpca._inputs import ArrayTable, Dropped, Rows, Table, drop_missing
from gpca._inputs.preview import Preview
from gpca._inputs.table import epsilon_of, finest

# Takes the summary of a batch, or of some members' part of it, to its sum with the rows so far.
Merge: TypeAlias = Callable[[Summary, slice | None], Summary]
# Summarises a batch, with a factor if the flag says so, and returns what the merge makes of that.
Update: TypeAlias = Callable[[Merge, bool], Summary]

_HELD_ROWS = 4096  # Batches are held up to this many rows, which multiply at full speed.
_HELD_NUMBERS = 2**23  # Wide ones only up to this many numbers, 64 MiB in float64,
_LEAST_HELD_ROWS = 256  # unless that is fewer rows than this.
# The weights of held rows differ by this factor at most, so that a sample of them finds the mean.
_HELD_RANGE = 100
# No sum of the squares of held rows can overflow if each value is below this.
_LARGEST_HELD = (LARGEST_SQUARES / (4 * _HELD_ROWS)) ** 0.5
_FLOATS = {np.dtype(name): name for name in ("float32", "float64")}  # A name is slow to get.


class _Held(NamedTuple):
    """A batch that is not yet in the summary."""

    block: Array
    weights: HostArray | None
    dtype: str  # As it was given. The block is float32 or float64.
    epsilon: float
    decay: Decimal

    def weights_at(self, decay: Decimal) -> HostArray:
        """What each row weighs at another decay."""
        first = np.ones(self.block.shape[0]) if self.weights is None else self.weights
        return first * float(WIDE.divide(decay, self.decay))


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
    held: tuple[_Held, ...] = ()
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
        return self._merged(update, engine, self.decay)._counting(
            *counts, self.decay, engine=engine
        )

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
        merged = self._with_rows(rows, table.epsilon, self.decay)
        return merged._counting(
            rows.n_samples, rows.total_weight, self.decay, engine=engine
        ), dropped

    def with_plain(self, batch: Any) -> "Running | None":
        """The same for a small NumPy array of floats, of the right width, or else None.

        To open it as a table would take three times as long as its product does.
        """
        engine, dtype, width = self.engine, _FLOATS.get(batch.dtype), batch.shape[-1]
        n_rows = batch.size // width
        if not (dtype and engine in (HOST, FOR_TENSORS) and 0 < 2 * n_rows <= _most_held(width)):
            return None
        block = batch.copy().reshape(n_rows, width)
        if not float(np.vdot(block, block)) < _LARGEST_HELD:  # Nor is NaN.
            return None
        assert engine
        roomy = self._with_room(engine, n_rows, width)
        held = (*roomy.held, _Held(block, None, dtype, epsilon_of(dtype), self.decay))
        return roomy._counting(n_rows, float(n_rows), self.decay, held=held)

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
        with engine.scope():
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
        decay = float(WIDE.divide(self.decay, self.held[0].decay))
        has_room = n_held + n_rows <= _most_held(width) and 1 / _HELD_RANGE < decay < _HELD_RANGE
        if has_room:
            return self
        with engine.scope():
            return self._released(engine)

    def _with_held(self, rows: Rows, block: Array) -> "Running":
        weights = rows.kept_weights() if rows.is_weighted else None
        batch = _Held(
            block=block,
            weights=weights,
            dtype=rows.table.dtype,
            epsilon=rows.table.epsilon,
            decay=self.decay,
        )
        changes = {"engine": rows.engine, "held": (*self.held, batch), "follow": rows.engine.mark()}
        return self._counting(rows.n_samples, rows.total_weight, self.decay, **changes)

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
        blocks, _, dtypes, epsilons, decays = zip(*self.held, strict=True)
        heaviest, weights = min(decays), None
        if any(batch.weights is not None or batch.decay != heaviest for batch in self.held):
            weights = np.concat([batch.weights_at(heaviest) for batch in self.held])
        joined = ArrayTable(blocks[0] if len(blocks) == 1 else engine.xp.concat(blocks))
        if len(set(dtypes)) == 1:
            joined.dtype = dtypes[0]  # Values of few bits need fewer slices.
        merged = self._with_rows(Rows(joined, engine, weights), finest(*epsilons), heaviest)
        return merged._replace(held=())

    def _with_rows(self, rows: Rows, epsilon: float, decay: Decimal) -> "Running":
        asked = FirstPass(few_slices=self.single, extremes=self.extremes, typical=True)
        engine, found = rows.engine, summarise(rows, asked)
        added = dataclasses.replace(found, epsilon=epsilon)
        if rows.table.origin is not None:
            origin, rest = two_sum(engine.from_host(rows.table.origin), found.origin)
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
