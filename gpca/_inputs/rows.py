"""Passes over a table: blocks on the engine's device, without the rows of weight 0."""

import collections
import contextlib
import copy
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gpca._backends import FOR_TENSORS, Array, Engine, as_numpy, sparse
from gpca._inputs.array import ArrayTable
from gpca._inputs.progress import Progress
from gpca._inputs.sparse import SparseTable
from gpca._inputs.table import ALL, READ_LIMIT, Table, spans
from gpca._inputs.weights import check_weights

Result = TypeVar("Result")

# Where the runs of a sample start. Even steps would find the same rows in a table that repeats.
_SAMPLE_PLACES = 0, 0.2361, 0.5147, 0.7441
_SAMPLE_RUNS = len(_SAMPLE_PLACES)
_SAMPLE_NUMBERS = 2**15  # A sample this large takes a tenth of a millisecond.
ONE_BLOCK = 2**20  # Numbers. A second thread would cost a pass over so few more than it saved.
_SAMPLE_ROWS = 16, 256  # At least, to find the mean within a deviation, and at most.


class Block(NamedTuple):
    data: Array  # Valid until the next block is asked for.
    span: slice  # The table's rows, or in a pass over columns its columns.
    weights: Array | None = None


class Rows:
    """The rows that take part, and the engine that works on them."""

    def __init__(
        self,
        table: Table,
        engine: Engine,
        sample_weight: Any = None,
        progress: Progress | None = None,
        *,
        detach: bool = True,
    ) -> None:
        self.table = table
        self.engine = engine
        self.passes = 0
        self._source = table  # What is read: the table, or its copy on the device.
        is_on_host = engine is FOR_TENSORS and type(table) is ArrayTable
        if is_on_host and (view := as_numpy(table.array)) is not table.array:
            self._source = ArrayTable(view, cast(ArrayTable, table).axes)  # It is quicker to slice.
        self._progress = progress or Progress()
        self._detach = detach
        self.keep: NDArray[np.bool_] | None = None  # None if every row takes part.
        self._weights: NDArray[np.float64] | None = None
        self.n_samples, self.total_weight = table.n_rows, float(table.n_rows)
        if sample_weight is not None:
            weights = check_weights(sample_weight, table)
            self._weights = None if weights.dtype == np.bool_ else weights
            self.keep_only(weights > 0)

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None

    @property
    def is_sparse(self) -> bool:
        return self.table.is_sparse and self.engine.has_sparse

    @property
    def source(self) -> Table:
        """What is really read: the table, or its copy on the device."""
        return self._source

    def with_table(self, table: Table) -> "Rows":
        """The same rows and weights, read from another table of the same shape."""
        other = copy.copy(self)
        other.table = other._source = table
        return other

    def kept_weights(self) -> NDArray[np.float64]:
        if self._weights is None:
            return np.ones(self.n_samples)
        return self._weights if self.keep is None else self._weights[self.keep]

    def among_kept(self, span: slice) -> slice:
        """Where a block of the table's rows lies among the rows that take part."""
        if self.keep is None:
            return span
        start = int(np.count_nonzero(self.keep[: span.start]))
        return slice(start, start + int(np.count_nonzero(self.keep[span])))

    def step(self, least: int = 1, *, dense: bool = False) -> int:
        """How many rows suit the engine at a time."""
        filled = self.table.width * (self.table.density if self.is_sparse and not dense else 1)
        if not self.is_sparse and self.table.n_rows * filled <= ONE_BLOCK:
            least = max(least, self.table.n_rows)
        return self.engine.block_rows(math.ceil(filled), least, self._source.home)

    def column_step(self, least: int) -> int:
        step = self.engine.block_rows(self.table.n_rows, least, self._source.home)
        # A block may be as large as the rows' products are. A GPU needs larger ones to stay busy.
        most = max(READ_LIMIT * (8 if self.engine.traits.is_queued else 1), self.n_samples**2)
        return max(1, min(step, most // self.table.n_rows))

    # Passes

    def scan(
        self,
        task: Callable[[Iterator[Block]], Result],
        step: int,
        scratch: int = 0,
        *,
        columns: bool = False,
    ) -> list[Result]:
        """One pass: run `task` on runs of blocks that cover the rows, or else whole `columns`.

        One run holds `scratch` bytes. Blocks of columns are dense.
        """
        table = self._source
        if columns:
            grain = max(1, min(table.column_grain, READ_LIMIT // table.n_rows))
            reads = spans(table.width, _aligned(step, grain))
        else:
            if step < table.n_rows and table.row_grain == 1:  # An even number of equal blocks.
                step = math.ceil(table.n_rows / (2 * math.ceil(table.n_rows / step / 2)))
            is_whole = step >= table.n_rows
            reads = spans(table.n_rows, step if is_whole else _aligned(step, table.row_grain))

        def run(some: Iterable[slice]) -> Result:
            with contextlib.closing(self._blocks(some, step, by_columns=columns)) as blocks:
                return task(blocks)

        if table.home != self.engine:
            table.home.wait()  # Other threads and devices read it on other streams.
        self.passes += 1
        unit = "columns" if columns else "rows"
        self._progress.start(self.passes, reads[-1].stop if reads else 0, unit)
        return self.engine.spread(run, reads, scratch)

    def total(
        self,
        terms: Callable[[Block], tuple[Array, ...]],
        step: int,
        scratch: int = 0,
        *,
        columns: bool = False,
    ) -> tuple[Array, ...]:
        """The float64 sums, over a pass, of the terms that each block gives."""
        xp = self.engine.xp

        def add(items: Iterable[Any], terms: Callable[[Any], Any] = terms) -> tuple[Array, ...]:
            sums: list[Array] = []
            for part in filter(None, map(terms, items)):
                if not sums:
                    sums = [xp.astype(term, xp.float64, copy=False) for term in part]
                    continue
                for index, term in enumerate(part):
                    self.engine.accumulate(sums[index], term)
            return tuple(sums)

        return add(self.scan(add, step, scratch, columns=columns), tuple)

    def sample(self, size: int | None = None) -> Array:
        """About `size` rows, in a few runs from across the table, dense and in float64."""
        table, xp, (least, most) = self._source, self.engine.xp, _SAMPLE_ROWS
        size = size or min(max(least, _SAMPLE_NUMBERS // table.width), most)
        size = max(1, min(size, READ_LIMIT // (8 * table.width)))
        is_one_run = table.row_grain > 1 or not _SAMPLE_RUNS <= size < self.n_samples
        runs = 1 if is_one_run else _SAMPLE_RUNS
        length = size // runs
        starts = [int(table.n_rows * place) for place in _SAMPLE_PLACES[:runs]]
        if (keep := self.keep) is not None:  # Move each to a row that takes part.
            later = (start + int(keep[start:].argmax()) for start in starts)
            starts = [start if keep[start] else int(keep.argmax()) for start in later]
        parts = []
        for start in starts:
            span = slice(start, min(start + length, table.n_rows))
            block = self.engine.adopt(sparse.dense(self._read(span)), table.home)
            parts.append(self._kept(block, span))
        if len({part.dtype for part in parts}) > 1 or not self.engine.traits.is_queued:
            parts = [self.engine.cast(part, xp.float64) for part in parts]
        return self.engine.cast(parts[0] if runs == 1 else xp.concat(parts), xp.float64)

    def can_stay_on_device(self, spare: float) -> bool:
        """Whether the table is on the device, or would leave `spare` bytes free if it were."""
        table = self.table
        if self._source.home == self.engine:
            return True
        if table.is_sparse and not self.is_sparse:
            return False  # It would have to be made dense whole.
        each = 12 * table.density if self.is_sparse else 4 if table.fits_single else 8
        return 2 * table.n_rows * table.width * each + spare <= self.engine.free_memory()

    def move_to_device(self, spare: float) -> None:
        """Upload the table once for several passes, if that leaves `spare` bytes free."""
        table, engine, xp = self.table, self.engine, self.engine.xp
        is_far = self._source.home != engine and (engine.on_gpu or self._source.home.on_gpu)
        if not (is_far and self.can_stay_on_device(spare)):
            return
        if self.is_sparse:
            whole = self._read(slice(0, table.n_rows))
            self._source = SparseTable(engine.adopt(whole, table.home))
            return
        dtype = getattr(xp, table.exact_dtype)
        uploaded = engine.empty(table.n_rows, table.width, dtype=dtype)

        def store(blocks: Iterator[Block]) -> None:
            for block in blocks:
                uploaded[block.span, :] = engine.cast(block.data, dtype)

        Rows(table, engine).scan(store, self.step(dense=True))
        self._source = ArrayTable(uploaded)

    def keep_only(self, keep: NDArray[np.bool_]) -> None:
        """From here on, only the rows that are marked take part."""
        self.n_samples = int(np.count_nonzero(keep))
        self.keep = None if self.n_samples == len(keep) else keep
        self.total_weight = float(self.kept_weights().sum() if self.is_weighted else self.n_samples)

    # Reading

    def _read(self, rows: slice, columns: slice = ALL) -> Array:
        home = self._source.home
        with contextlib.nullcontext() if home is self.engine else home.scope():
            block = self._source.read(rows, columns)
        return home.detach(block) if self._detach else block

    def _blocks(
        self, reads: Iterable[slice], step: int, *, by_columns: bool
    ) -> Generator[Block, None, None]:
        """Each read, cut into blocks of `step` rows or columns, on the device."""
        every_row, places = slice(0, self.table.n_rows), collections.deque[slice]()

        def pieces() -> Iterator[Array]:
            for read in reads:
                whole = (
                    sparse.dense(self._read(every_row, read)) if by_columns else self._read(read)
                )
                for part in spans(read.stop - read.start, step):
                    places.append(slice(read.start + part.start, read.start + part.stop))
                    if by_columns:
                        yield whole[:, part]
                    else:
                        piece = whole if whole.shape[0] <= step else whole[part, :]
                        yield piece if self.is_sparse else sparse.dense(piece)

        with contextlib.closing(self.engine.stream(pieces(), self._source.home)) as uploaded:
            for data in uploaded:
                span = places.popleft()
                if by_columns:
                    yield Block(self._kept(data, every_row), span)
                elif (data := self._kept(data, span)).shape[0]:
                    yield Block(data, span, self._weights_of(span))
                self._progress.advance(span.stop - span.start)

    def _kept(self, block: Array, span: slice) -> Array:
        if self.keep is None or (keep := self.keep[span]).all():
            return block
        index, xp = self.engine.from_host(np.flatnonzero(keep)), self.engine.xp
        block = sparse.cast(self.engine, block, getattr(xp, self.table.exact_dtype))
        return block[index] if sparse.is_sparse(block) else xp.take(block, index, axis=0)

    def _weights_of(self, span: slice) -> Array | None:
        if self._weights is None:
            return None
        weights = self._weights[span]
        return self.engine.from_host(weights if self.keep is None else weights[self.keep[span]])


def _aligned(step: int, grain: int) -> int:
    """The step, as a whole number of grains."""
    return max(1, step // grain) * grain
