"""A table that fills each block as it is read, so that every solver sees one with no gaps."""

import threading

import numpy as np

from gpca._backends import Array, sparse
from gpca._decomposition import Request, Solve
from gpca._gaps.filler import Filler, pieces
from gpca._inputs import Rows, Table, spans
from gpca._inputs.table import ALL, DOUBLE_EPSILON
from gpca._result import Result

_MOST_KEPT = 2**22  # Numbers in the rows' coordinates, beyond which each pass finds them again.
_SOLVED = 2048  # Rows whose systems a CPU solves at once. With fewer, threads queue for the GIL.
_FILL_COST = 60  # Of filling one number, in the multiply-adds of `Table.read_cost`.


class FilledTable(Table):
    """The table of `rows`, filled on the device that does the fit."""

    def __init__(self, rows: Rows, filler: Filler, *, single: bool = False) -> None:
        table, self._source, self._filler = rows.table, rows.source, filler
        self.n_rows, self.width, self.names = table.n_rows, table.width, table.names
        self.home, self.dtype = rows.engine, "float32" if single else "float64"
        self.is_sparse, self.density = rows.is_sparse, table.density if rows.is_sparse else 1.0
        self.row_grain, self.column_grain = self._source.row_grain, self._source.column_grain
        self.read_cost = self._source.read_cost + _FILL_COST + 4 * filler.n_factors
        self._epsilon, self._step = max(table.epsilon, DOUBLE_EPSILON), rows.step()
        # A block of columns doesn't show the rest of its rows, so their coordinates must be kept.
        # They are kept for blocks of rows too, if they are few, since a solver may pass many times.
        self._coordinates: Array | None = None
        self._is_known = np.zeros(0, bool)
        self._lock = threading.Lock()
        if 0 < self.n_rows * filler.n_factors <= _MOST_KEPT:
            self._start_keeping()

    @property
    def epsilon(self) -> float:
        return self._epsilon

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        block, engine, filler = self._unfilled(rows, columns), self.home, self._filler
        if not filler.n_factors:
            return filler.fill(engine, block, None, columns)
        if columns == ALL:
            coordinates = self._coordinates_of(rows, block)
        else:
            coordinates = self._all_coordinates()[rows, :]
        if self.is_sparse or engine.on_gpu:
            return filler.fill(engine, block, coordinates, columns)
        filled = engine.empty(*block.shape, dtype=block.dtype)
        for part in pieces(engine, block):
            filled[part, :] = filler.fill(engine, block[part, :], coordinates[part, :], columns)
        return filled

    def _unfilled(self, rows: slice, columns: slice = ALL) -> Array:
        source, engine = self._source.home, self.home
        with source.scope():
            block = source.detach(self._source.read(rows, columns))
            block = block if self.is_sparse else sparse.dense(block)
        return sparse.cast(engine, engine.adopt(block, source), getattr(engine.xp, self.dtype))

    def _start_keeping(self) -> None:
        self._is_known = np.zeros(self.n_rows, bool)
        self._coordinates = self.home.zeros(self.n_rows, self._filler.n_factors)

    def _coordinates_of(self, rows: slice, block: Array) -> Array:
        if self._coordinates is None:
            return self._found(block)
        if not self._is_known[rows].all():
            self._coordinates[rows, :] = self._found(block)
            self._is_known[rows] = True
        return self._coordinates[rows, :]

    def _found(self, block: Array) -> Array:
        engine, k, n_rows = self.home, self._filler.n_factors, block.shape[0]
        coordinates = engine.zeros(n_rows, k)
        for part in spans(n_rows, n_rows if engine.on_gpu else _SOLVED):
            if (found := self._filler.coordinates(engine, block[part, :])) is not None:
                coordinates[part, :] = found
        return coordinates

    def _all_coordinates(self) -> Array:
        with self._lock:  # The first thread to ask finds them, and the others wait.
            if self._coordinates is None:
                self._start_keeping()
            if not self._is_known.all():
                for rows in spans(self.n_rows, max(self._step, self.row_grain)):
                    self._coordinates_of(rows, self._unfilled(rows))
        return self._coordinates


def fit_filled(
    rows: Rows, request: Request, filler: Filler, solve: Solve, *, single: bool = False
) -> Result:
    """The PCA of the rows as the filler fills them."""
    filled = rows.with_table(FilledTable(rows, filler, single=single))
    result = solve(filled, request)
    rows.passes = filled.passes
    return result
