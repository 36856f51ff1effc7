"""Sparse matrices and arrays, SciPy's or CuPy's, in any format."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, engine_of, sparse
from gpca._inputs.axes import FeatureAxis, check_feature_axes
from gpca._inputs.table import ALL, Table, spans
from gpca._inputs.values import real_dtype

_CHECKED_ENTRIES = 2**17  # At a time, so that the copies stay in the cache.


class SparseTable(Table):
    is_sparse = True
    _places: NDArray[np.intp] | None = None  # Each column's place in the user's X, after `only`.

    def __init__(self, matrix: Any, feature_axis: FeatureAxis = None) -> None:
        if len(matrix.shape) > 2 or check_feature_axes(matrix.shape, feature_axis) != (1,):
            raise ValueError(
                "A sparse X must have 2 dimensions, with the features in its columns. "
                "Reshape or transpose it, and leave out feature_axis."
            )
        self.dtype = real_dtype(matrix.dtype)
        self.has_int64 = self.dtype.endswith("int64")
        self.home = engine_of(matrix)
        self._lock, self._columns = threading.Lock(), None
        self.n_rows, self.width = (int(size) for size in matrix.shape)
        with self.home.scope():
            self.matrix = canonical(matrix)
            self._starts = self.home.to_host(self.matrix.indptr)
        self.density = int(self._starts[-1]) / max(1, self.n_rows * self.width)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if columns != ALL:
            return self._by_column()[:, columns].tocsr()[rows]
        if rows == slice(0, self.n_rows):
            return self.matrix
        matrix, first, last = self.matrix, *map(int, self._starts[[rows.start, rows.stop]])
        return sparse.csr(
            sparse.module_of(matrix),
            matrix.data[first:last],
            matrix.indices[first:last],
            matrix.indptr[rows.start : rows.stop + 1] - first,
            (rows.stop - rows.start, self.width),
        )

    def used_columns(self, most: int) -> NDArray[np.intp] | None:
        """The columns that store any entry, or None as soon as there are more than `most`."""
        home, indices = self.home, self.matrix.indices
        with home.scope():
            is_used = home.zeros(self.width, dtype=home.xp.bool)
            for piece in spans(len(indices), max(self.width, home.block_rows(1, 1, home))):
                is_used[indices[piece]] = True
                if int(home.xp.count_nonzero(is_used)) > most:
                    return None
            return np.flatnonzero(home.to_host(is_used))

    def only(self, columns: NDArray[np.intp]) -> "SparseTable":
        """These columns, which must include every used one. The values are shared."""
        matrix, places = self.matrix, np.zeros(self.width, self.matrix.indices.dtype)
        places[columns] = np.arange(len(columns))
        with self.home.scope():
            indices = self.home.from_host(places)[matrix.indices]
            library, shape = sparse.module_of(matrix), (self.n_rows, len(columns))
            table = SparseTable(sparse.csr(library, matrix.data, indices, matrix.indptr, shape))
        table._places = columns
        return table

    def column_name(self, column: int) -> str:
        return super().column_name(column if self._places is None else int(self._places[column]))

    def _by_column(self) -> Any:
        with self._lock:  # Threads share one copy.
            if self._columns is None:
                self._columns = self.matrix.tocsc()
            return self._columns


def canonical(matrix: Any) -> Any:
    """CSR with no repeated entry, and on a GPU sorted too. One that is so already isn't copied."""
    if not engine_of(matrix).on_gpu:  # There, each batch would have to be waited for.
        if matrix.format not in ("csr", "csc", "bsr", "coo"):  # The others are converted safely.
            matrix = matrix.tocsr()
        check_indices(matrix)
    if matrix.dtype == bool and engine_of(matrix).on_gpu:  # CuPy 14.1 can't change its format.
        rows = canonical(matrix.astype("float32"))
        rows.data = (rows.data > 0).astype("float32")  # True, given twice, is still 1.
        return rows
    if matrix.format == "coo" and engine_of(matrix).on_gpu and not matrix.has_canonical_format:
        matrix = _summed(matrix)  # Or else `tocsr` would do so.
    rows = sparse.unmarked(matrix.tocsr())  # It takes the flag that the check below caches.
    if not rows.has_canonical_format and (engine_of(rows).on_gpu or _has_repeats(rows)):
        rows = _summed(rows)
    rows.has_canonical_format = True  # SciPy would otherwise sort the user's arrays in place.
    return rows


def _summed(matrix: Any) -> Any:
    """A copy with its repeated entries added up. A GPU's atomic float32 sum flushes denormals."""
    engine, dtype, matrix = engine_of(matrix), matrix.dtype, matrix.copy()
    if engine.on_gpu:
        matrix.data = engine.cast(matrix.data, np.float64)
    matrix.sum_duplicates()
    matrix.data = engine.cast(matrix.data, dtype) if engine.on_gpu else matrix.data
    return matrix


def check_indices(matrix: Any) -> None:
    """Refuse indices that lead outside the matrix. Compiled loops would follow them, and crash."""
    n_values, shape = len(matrix.data), matrix.shape
    if matrix.format == "coo":
        indices = {"row": matrix.row, "column": matrix.col}
        is_whole = len(matrix.row) == len(matrix.col) == n_values
    else:
        if matrix.format == "bsr":
            shape = shape[0] // matrix.blocksize[0], shape[1] // matrix.blocksize[1]
        axis, n_runs = ("row", shape[1]) if matrix.format == "csc" else ("column", shape[0])
        starts = matrix.indptr
        is_whole = (
            len(starts) == n_runs + 1
            and starts[0] == 0
            and starts[-1] <= min(n_values, len(matrix.indices))
            and (starts[1:] >= starts[:-1]).all()
        )
        indices = {axis: matrix.indices[: starts[-1]]} if is_whole else {}
    if not is_whole:
        raise ValueError(
            "The sparse X is damaged: its indptr or its indices don't match its shape and its "
            f"{n_values:,} stored values. Build it again from its source."
        )
    for axis, index in indices.items():
        size = shape[axis == "column"]
        # Read as unsigned, a negative index is too large, so one pass finds both faults.
        if len(index) and int(index.view(f"u{index.itemsize}").max()) >= size:
            bad = int(index.min()) if index.min() < 0 else int(index.max())
            raise ValueError(
                f"The sparse X is damaged: it stores a value in {axis} {bad:,}, and has {size:,} "
                f"{axis}s. Build it again with the right shape, and with indices that start at 0."
            )


def _has_repeats(rows: Any) -> bool:
    """Whether an entry is stored twice. Text vectorizers leave rows unsorted, but repeat nothing.

    Transposing sorts a piece several times as fast as `sort_indices` does.
    """
    n_rows, width = rows.shape
    step = max(1, n_rows * max(width, _CHECKED_ENTRIES) // max(1, rows.nnz))
    pieces = [rows] if step >= n_rows else (rows[span] for span in spans(n_rows, step))
    return not all(piece.tocsc().has_canonical_format for piece in pieces)
