"""A column whose cells are equally long vectors, read as a table with a row for each cell.

Each library's class below gives, for a run of cells, their lengths and then their numbers.
`VectorTable` checks the lengths, and makes a row of NaN of each null cell.
"""

import decimal
import itertools
import numbers
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.names import index_of
from gpca._inputs.table import ALL, LONG_INTEGERS, Table, library_of, promote, spans
from gpca._inputs.values import host_numbers, real_dtype

_NULL = -1  # The length of a null cell.
_SEARCHED = 256  # Cells looked at in one step of the search for a vector, which is often the first.
_GROUPED = 1024  # Vectors of a stream that make one batch: enough to hide the cost of a batch.

# Arrow's and Polars' names for types, where they aren't NumPy's. A null widens no other type.
_DTYPES = {
    "boolean": "bool",
    "null": "bool",
    "halffloat": "float16",
    "float": "float32",
    "double": "float64",
}


class _Cells(Protocol):
    dtypes: list[str]  # Of the numbers.
    read_cost: float

    def part(self, rows: slice) -> Any:
        """A run of cells."""

    def lengths(self, part: Any) -> NDArray[Any]:
        """The length of each cell."""

    def numbers(self, part: Any, width: int, dtype: str) -> NDArray[Any]:
        """The numbers of the cells that aren't null, in order, and in any shape."""


class _ArrowCells:
    def __init__(self, part: Callable[[slice], Any], read_cost: float) -> None:
        self._part, self.read_cost = part, read_cost
        kind = part(slice(0, 0)).type
        self.dtypes = [_dtype_named(getattr(kind, "storage_type", kind).value_type)]
        self._order = _order_of_tensor(kind)

    def part(self, rows: slice) -> Any:
        part = self._part(rows)
        return part.cast(part.type.storage_type) if hasattr(part.type, "storage_type") else part

    def lengths(self, part: Any) -> NDArray[Any]:
        import pyarrow.compute as pc

        return np.asarray(pc.list_value_length(part).fill_null(_NULL))

    def numbers(self, part: Any, width: int, dtype: str) -> NDArray[Any]:
        import pyarrow.compute as pc

        # For floats in one chunk with no nulls, none of these steps copies.
        values = np.asarray(pc.list_flatten(part).cast(dtype, safe=False))
        return values if self._order is None else values.reshape(-1, width)[:, self._order]


def _order_of_tensor(kind: Any) -> NDArray[Any] | None:
    """Where each entry is stored, if the cells are tensors whose axes are permuted."""
    import pyarrow as pa

    if not getattr(kind, "permutation", None):
        return None
    of_places = pa.fixed_shape_tensor(pa.int64(), kind.shape, permutation=kind.permutation)
    places = pa.array([range(kind.storage_type.list_size)], of_places.storage_type)
    return np.ravel(pa.ExtensionArray.from_storage(of_places, places).to_numpy_ndarray())


class _PolarsCells:
    read_cost = 0.0

    def __init__(self, series: Any) -> None:
        self._series, self.dtypes = series, [_dtype_named(series.dtype.inner)]

    def part(self, rows: slice) -> Any:
        return self._series[rows]

    def lengths(self, part: Any) -> NDArray[Any]:
        if size := getattr(part.dtype, "size", None):
            return np.where(part.is_null().to_numpy(), _NULL, size)
        return np.asarray(part.list.len().cast(int).fill_null(_NULL))

    def numbers(self, part: Any, width: int, dtype: str) -> NDArray[Any]:
        import polars as pl

        wanted = pl.Array(getattr(pl, dtype.title()), width)
        return np.asarray(part.drop_nulls().cast(wanted).to_numpy())


class _PythonCells:
    """Cells that are objects of their own: arrays, tensors, lists or tuples."""

    read_cost = 300.0

    def __init__(self, cells: Any, dtypes: list[str]) -> None:
        self._cells, self.dtypes = cells, dtypes
        self._lock = threading.Lock()  # A dataset's own transform may not be safe to share.

    def part(self, rows: slice) -> Any:
        with self._lock:
            return self._cells[rows]

    def lengths(self, part: Any) -> NDArray[Any]:
        return np.array([_length(cell) for cell in part], np.int64)

    def numbers(self, part: Any, width: int, dtype: str) -> NDArray[Any]:
        cells = [host_numbers(cell, "X") for cell in part if not _is_null(cell)]
        if odd := [cell.shape for cell in cells if cell.ndim != 1]:
            raise ValueError(f"X has a cell of shape {odd[0]}. Make every cell a flat vector.")
        return np.array(cells, dtype)


def holds_vectors(column: Any) -> bool:
    """Whether this is a column whose cells are flat sequences of numbers."""
    library = library_of(column)
    kind: Any = getattr(column, "dtype", None)
    if library == "datasets":
        return _is_dataset_column(column) and _is_vector(_first_cell(column))
    if library == "pyarrow" or hasattr(kind, "pyarrow_dtype"):
        kind = getattr(column, "type", None) if library == "pyarrow" else kind.pyarrow_dtype
        kind = getattr(kind, "storage_type", kind)
        return "list" in str(kind).partition("<")[0] and _is_numeric(kind.value_type)
    if library == "polars":
        return hasattr(kind, "inner") and _is_numeric(kind.inner)
    if library in ("numpy", "pandas") and kind == np.dtype(object) and column.ndim == 1:
        return _is_vector(_first_cell(np.asarray(column)))
    return False


def in_groups(batches: Any) -> Iterator[Any]:
    """The batches. A streamed dataset's column gives single vectors, which are grouped first."""
    if library_of(batches) != "datasets" or not hasattr(batches, "column_name"):
        yield from batches
        return
    cells = iter(batches)
    while len(group := np.fromiter(itertools.islice(cells, _GROUPED), object)):
        yield from [group] if holds_vectors(group) else group


class VectorTable(Table):
    """A column for which `holds_vectors` is true."""

    def __init__(self, column: Any, feature_axis: FeatureAxis) -> None:
        if feature_axis not in (None, 1, -1):
            raise ValueError(
                "The features of a column of vectors are its entries. Leave out feature_axis."
            )
        self._cells, self.index = _cells_of(column), index_of(column)
        self.n_rows, self.dtype = len(column), promote(self._cells.dtypes)
        self.has_int64 = not LONG_INTEGERS.isdisjoint(self._cells.dtypes)
        self.read_cost = self._cells.read_cost
        self._first_row, self.width = self._first_vector()
        self.has_width = self._first_row is not None
        self.column_grain = self.width

    def _first_vector(self) -> tuple[int | None, int]:
        """The row and the length of the first cell that holds numbers."""
        for span in spans(self.n_rows, _SEARCHED):
            lengths = self._cells.lengths(self._cells.part(span))
            if (filled := np.flatnonzero(lengths > 0)).size:
                return span.start + int(filled[0]), int(lengths[filled[0]])
        return None, 1

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if columns != ALL:  # Whole cells have to be read, so only a few at a time.
            parts = (self.read(span)[:, columns].copy() for span in self.slabs(rows))
            return np.concat(list(parts))
        part = self._cells.part(rows)
        lengths = self._cells.lengths(part)
        present = lengths != _NULL
        if (odd := np.flatnonzero(present & (lengths != self.width))).size:
            raise ValueError(
                f"The cell in row {rows.start + odd[0]} of X has {lengths[odd[0]]} number(s), but "
                f"that in row {self._first_row} has {self.width}. Make every vector the same "
                "length, and make a missing one null."
            )
        values = self._cells.numbers(part, self.width, self.exact_dtype).reshape(-1, self.width)
        if present.all():
            return values
        block = np.full((len(lengths), self.width), np.nan, self.exact_dtype)
        block[present] = values
        return block


def _cells_of(column: Any) -> _Cells:
    library = library_of(column)
    if library == "datasets":
        return _cells_of_dataset(column)
    if library == "polars":
        return _PolarsCells(column)
    if library == "pyarrow":
        return _ArrowCells(column.__getitem__, read_cost=0.0)
    if hasattr(column.dtype, "pyarrow_dtype"):
        import pyarrow as pa

        return _cells_of(pa.array(column))
    cells = np.asarray(column)
    examples = {getattr(cell, "dtype", None): cell for cell in cells if not _is_null(cell)}
    return _PythonCells(cells, [_dtype_of(cell) for cell in examples.values()] or ["bool"])


def _dtype_of(cell: Any) -> str:
    if str(getattr(cell, "dtype", "object")) != "object":
        return real_dtype(cell.dtype)
    entries = cell if _is_vector(cell) else []
    is_exact = any(isinstance(entry, numbers.Integral | decimal.Decimal) for entry in entries)
    return "decimal" if is_exact else "float64"


def _cells_of_dataset(column: Any) -> _Cells:
    """Read through the dataset, since its rows may be shuffled or filtered from those stored."""
    dataset, name = column.source, column.column_name
    if _is_dataset_column(dataset) or dataset.format["type"] == "custom":
        # A field of a nested column, or what `with_transform` computes, is not stored as such.
        return _PythonCells(column, [_dtype_of(_first_cell(column))])
    stored = dataset.select_columns(name).with_format("arrow")
    return _ArrowCells(lambda rows: stored[rows][name], read_cost=50.0)


def _is_dataset_column(value: Any) -> bool:
    return hasattr(value, "column_name") and hasattr(value, "__len__")


def _first_cell(cells: Any) -> Any:
    return next((cell for cell in cells if not _is_null(cell)), None)


def _is_vector(cell: Any) -> bool:
    if not isinstance(cell, list | tuple) and len(getattr(cell, "shape", ())) != 1:
        return False
    entry = _first_cell(cell)
    shape = getattr(entry, "shape", ())
    return not shape and not isinstance(entry, str | bytes | dict | list | tuple)


def _is_null(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and cell != cell
    return cell is None or bool(is_nan) or type(cell).__name__ == "NAType"


def _length(cell: Any) -> int:
    if _is_null(cell):
        return _NULL
    shape = getattr(cell, "shape", ())
    return len(cell) if shape or isinstance(cell, list | tuple) else 1


def _is_numeric(kind: Any) -> bool:
    try:
        return bool(_dtype_named(kind))
    except TypeError:
        return False


def _dtype_named(kind: Any) -> str:
    name = "decimal" if str(kind).lower().startswith("decimal") else str(kind).lower()
    return name if name in LONG_INTEGERS else real_dtype(_DTYPES.get(name, name))
