"""pandas, Polars and Arrow tables, through narwhals."""

import collections
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpca._backends import Array
from gpca._inputs.table import ALL, Names, Table, promote

_READ_SIZE = 2**22  # Each read costs a step for every column, so small reads are slow.


def is_frame(value: object) -> bool:
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    has_columns = hasattr(type(value), "columns")
    return has_columns and bool(libraries & {"pandas", "polars", "pyarrow", "narwhals"})


class FrameTable(Table):
    """A frame's columns, in the order of `names` if the frame has names of its own."""

    read_cost = 50.0

    def __init__(self, native: Any, feature_axis: int | None, names: Names | None) -> None:
        import narwhals as nw

        if feature_axis not in (None, 1, -1):
            raise ValueError("A dataframe's features are its columns. Leave out feature_axis.")
        if hasattr(type(native), "collect"):
            raise TypeError("X is a lazy frame. Pass X.collect(), or an iterable of its batches.")
        self._as_batch = type(native).__name__ == "RecordBatch"
        if self._as_batch:
            import pyarrow

            native = pyarrow.Table.from_batches([native])
        labels = native.column_names if hasattr(type(native), "column_names") else native.columns
        self.names = _check_names(labels)
        self._frame: Any = nw.from_native(native, eager_only=True)
        if names is not None and names != self.names:
            self._frame = self._frame[:, match_names(self.names, names)]
            self.names = names
        self._is_pandas = self._frame.implementation.is_pandas()
        self.n_rows, self.width = self._frame.shape
        dtypes = [_numeric(name, dtype) for name, dtype in self._frame.schema.items()]
        self.dtype = promote(dtypes or ["float64"])
        self._read_as = "float32" if self.fits_single else "float64"
        self._needs_cast = set(self._frame.schema.dtypes()) != {getattr(nw, self._read_as.title())}
        self.row_grain = max(1, _READ_SIZE // max(1, self.width))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        import narwhals as nw

        if self._is_pandas:  # A view, where the columns are stored together.
            return self._frame.to_native().iloc[rows, columns].to_numpy(self._read_as)
        part = self._frame[rows] if columns == ALL else self._frame[rows, columns]
        if self._needs_cast:
            part = part.select(nw.all().cast(getattr(nw, self._read_as.title())))
        if self._frame.implementation.is_pyarrow():  # Stacking as rows is several times faster.
            return np.stack([column.to_numpy() for column in part.to_native().columns]).T
        return part.to_numpy()

    def wrap(self, result: Array, names: Names | None) -> Any:
        import narwhals as nw

        library = nw.get_native_namespace(self._frame)
        if self._is_pandas:
            index = self._frame.to_native().index
            return library.DataFrame(result, index=index, columns=names, copy=False)
        columns = dict(zip(map(str, names or range(result.shape[1])), result.T, strict=True))
        if self._as_batch:
            return library.record_batch(columns)
        return nw.from_dict(columns, backend=library).to_native()


def match_names(found: Names, wanted: Names) -> list[int]:
    """Where each wanted column is. Polars and Arrow can only spell an integer name as text."""
    places = {str(name): place for place, name in enumerate(found)}
    if absent := [name for name in wanted if str(name) not in places]:
        raise ValueError(
            f"X lacks the column(s) {_some(absent)}. Columns are matched by name: add or rename "
            "them, or pass X.to_numpy() to match by position."
        )
    if len(found) > len(wanted):
        known = set(map(str, wanted))
        extra = [name for name in found if str(name) not in known]
        raise ValueError(f"X has the unexpected column(s) {_some(extra)}. Drop them.")
    return [places[str(name)] for name in wanted]


def _check_names(labels: Iterable[object]) -> Names:
    names: list[str | int] = []
    for place, label in enumerate(labels):
        if isinstance(label, bool) or not isinstance(label, str | numbers.Integral):
            raise TypeError(
                f"Column {place} is named {label!r}, which is neither a string nor an integer. "
                "Rename it, or pass X.to_numpy()."
            )
        names.append(str(label) if isinstance(label, str) else int(label))
    counts = collections.Counter(map(str, names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"X repeats the column name(s) {_some(repeated)}. Rename or drop them.")
    return tuple(names)


def _numeric(name: object, dtype: Any) -> str:
    if dtype.is_boolean():
        return "bool"
    if not dtype.is_numeric():
        raise TypeError(
            f"Column {name!r} holds {dtype} values, not numbers. Drop it, convert it to numbers, "
            "or make it the index."
        )
    label = str(dtype).lower()
    return "float64" if dtype.is_decimal() or label.endswith("128") else label


def _some(names: list[Any]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
