"""64-bit integers beyond 2⁵³, such as times in nanoseconds, which float64 would round.

An integer near them is subtracted as they are read, before they are converted.
"""

from typing import Any

import numpy as np

from gpca._backends import HOST, Array, HostArray, stacks
from gpca._inputs.array import ArrayTable
from gpca._inputs.frame import FrameTable
from gpca._inputs.rows import Rows
from gpca._inputs.stack import Stack
from gpca._inputs.table import ALL, Table

_LARGE = 2.0**52  # Half of the first integer that is rounded, so that its neighbours count too.
_SAMPLE_ROWS = 16  # So many are not all outliers.


def with_small_integers(rows: Rows) -> Rows:
    """The rows less their table's `origin`, if it has large integers that can be read exactly."""
    if not rows.table.has_int64 or rows.table.is_sparse or not rows.n_samples:
        return rows
    sample = rows.engine.to_host(rows.sample(_SAMPLE_ROWS))
    origin = sample[0]
    is_large = np.all(sample * np.sign(origin) > _LARGE, axis=0) & (abs(origin) <= 2.0**64)
    moved = _moved(rows.table, np.where(is_large, origin, 0)) if is_large.any() else None
    return rows if moved is None else rows.with_table(moved)


def _moved(table: Table, origin: HostArray) -> Table | None:
    if isinstance(table, Stack):
        if not all(parts := [_moved(part, origin) for part in table.parts]):
            return None
        joined = Stack(parts)  # type: ignore[arg-type]
        joined.origin, joined.names = origin, table.names
        return joined
    if isinstance(table, FrameTable):
        columns = {int(place): table.stored(int(place)) for place in np.flatnonzero(origin)}
        is_exact = all(column is not None for column in columns.values())
        return _MovedTable(table, origin, columns) if is_exact else None
    is_plain = isinstance(table, ArrayTable) and not table.has_mask
    return _MovedTable(table, origin, {}) if is_plain and table.dtype.endswith("int64") else None


class _MovedTable(Table):
    """`columns` holds those that the table itself would round as it read them."""

    dtype = "float64"

    def __init__(self, table: Table, origin: HostArray, columns: dict[int, Any]) -> None:
        self._table, self._columns, self.origin = table, columns, origin
        self.n_rows, self.width, self.home = table.n_rows, table.width, table.home
        self.names, self.read_cost = table.names, table.read_cost
        self.row_grain, self.column_grain = table.row_grain, table.column_grain
        self._origin = self.home.from_host(origin)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        block = stacks.subtract(
            self.home.xp, self._table.read(rows, columns), self._origin[columns]
        )
        for place in self._columns.keys() & (picked := range(self.width)[columns]):
            exact = stacks.subtract(HOST.xp, self._columns[place][rows], self._origin[place])
            block[:, picked.index(place)] = exact
        return block

    @property
    def epsilon(self) -> float:
        return self._table.epsilon

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._table.row_shape

    def locate(self, row: int, column: int) -> str:
        return self._table.locate(row, column)

    def line_without_empty(self, columns: list[int]) -> str | None:
        return self._table.line_without_empty(columns)
