"""A list of batches, read as one table."""

import bisect
import contextlib
import itertools
from collections.abc import Sequence

from gpca._backends import HOST, Array, sparse
from gpca._inputs.table import ALL, Table, promote
from gpca._warnings import located

_COST_OF_JOINING = 20  # Multiply-adds for each number, which is copied into its block.


def in_batch(index: int) -> contextlib.AbstractContextManager[None]:
    """Say which batch an error about the input came from."""
    return located(f"In batch {index}")


class Stack(Table):
    """The batches may differ in library, device and dtype. Blocks are put where the first is."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self.parts = parts
        self._starts = [0, *itertools.accumulate(part.n_rows for part in parts)]
        filled = [part for part in parts if part.n_rows] or parts
        self.n_rows, self.width, self.home = self._starts[-1], filled[0].width, filled[0].home
        self.names = next((part.names for part in parts if part.names), None)
        self.inner_axis = filled[0].inner_axis
        self.dtype = promote(part.dtype for part in filled)
        if not (self.fits_single or self.home.has_double()):  # As on Apple's GPU.
            self.home = HOST
        self.has_int64 = any(part.has_int64 for part in filled)
        self.is_sparse = all(part.is_sparse for part in filled)
        if self.is_sparse:
            self.density = sum(part.density * part.n_rows for part in parts) / max(1, self.n_rows)
        self.column_grain = max(part.column_grain for part in parts)
        self.read_cost = _COST_OF_JOINING + max(part.read_cost for part in parts)
        self.row_grain = max(part.row_grain for part in parts)

    @property
    def has_mask(self) -> bool:  # type: ignore[override]
        return any(part.has_mask for part in self.parts)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        home, blocks = self.home, []
        dtype = getattr(home.xp, self.exact_dtype)
        for index in range(self._part_of(rows.start), self._part_of(rows.stop - 1) + 1):
            part, start = self.parts[index], self._starts[index]
            if not part.n_rows:
                continue
            span = slice(max(0, rows.start - start), min(part.n_rows, rows.stop - start))
            with in_batch(index), part.home.scope():
                block = part.home.detach(part.read(span, columns))
                block = block if self.is_sparse else sparse.dense(block)
            blocks.append(sparse.cast(home, home.adopt(block, part.home), dtype))
        if len(blocks) == 1:
            return blocks[0]
        if self.is_sparse:
            return sparse.module_of(blocks[0]).vstack(blocks, format="csr")
        return home.xp.concat(blocks)

    def locate(self, row: int, column: int) -> str:
        index = self._part_of(row)
        return f"batch {index}, {self.parts[index].locate(row - self._starts[index], column)}"

    def _part_of(self, row: int) -> int:
        return bisect.bisect_right(self._starts, row) - 1
