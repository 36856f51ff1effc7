"""pandas, Polars and Arrow tables. narwhals gives the types, and each library reads its blocks."""

import collections
import json
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gpca._backends import Array
from gpca._inputs.table import ALL, Names, Table, promote

_READ_SIZE = 2**22  # Each read costs a step for every column, so small reads are slow.
_LONG = 2**14  # The rows from which it pays to take a pandas frame apart.
_NO_VALUES = "bool"  # The dtype of a column of nothing but nulls: it widens no other.

_Places: TypeAlias = slice | list[int]


class _Pandas:
    def __init__(self, frame: Any, names: Names | None) -> None:
        self.frame, self.labels = frame, list(frame.columns)
        plain = all(isinstance(t, np.dtype) and t.kind != "O" for t in set(frame.dtypes))
        self._nulls = {} if plain else {"na_value": np.nan}  # Asking for this forces a copy.
        # Where a long frame's columns are stored apart, slicing them is twice as fast as `iloc`.
        self._columns = []
        if plain and len(frame) > _LONG:
            first = frame.iloc[:1]
            if not np.may_share_memory(first.to_numpy(), first.to_numpy()):
                self._columns = [column.to_numpy() for _, column in frame.items()]

    def other_dtype(self, place: int) -> str | None:
        import pandas as pd

        column = self.frame.iloc[:, place]
        if isinstance(column.dtype, pd.SparseDtype):
            return str(column.dtype.subtype) if column.dtype.kind in "biuf" else None
        if column.dtype.kind in "biuf":
            return "float64" if column.dtype.itemsize <= 8 else None
        held = pd.api.types.infer_dtype(column)
        if held in ("decimal", "floating", "integer", "integer-na", "mixed-integer-float"):
            return "float64"
        return _NO_VALUES if held == "boolean" or column.isna().all() else None

    def read(self, rows: slice, places: _Places, dtype: str) -> Array:
        if self._columns:
            picked = np.arange(len(self._columns))[places]
            return np.array([self._columns[place][rows] for place in picked], dtype).T
        # Rows first: pandas copies the columns that a list picks.
        part = self.frame.iloc[rows] if places == ALL else self.frame.iloc[rows].iloc[:, places]
        if self._nulls and (objects := part.dtypes == np.dtype(object)).any():
            part = part.mask(part.isna() & objects)  # float() refuses pandas.NA.
        return part.to_numpy(dtype, **self._nulls)

    def wrap(self, result: Array, names: Names) -> Any:
        import pandas as pd

        return pd.DataFrame(result, index=self.frame.index, columns=list(names), copy=False)


class _Polars:
    def __init__(self, frame: Any, names: Names | None) -> None:
        self.frame, self.labels = frame.clone(), frame.columns
        # Polars can take a name such as "*" or "^a$" for a pattern.
        self.frame.columns = [str(place) for place in range(frame.width)]
        self._dtypes = {str(dtype).lower() for dtype in set(frame.dtypes)}

    def other_dtype(self, place: int) -> str | None:
        known = {"Null": _NO_VALUES, "Float16": "float16"}
        return known.get(str(self.frame.to_series(place).dtype))

    def read(self, rows: slice, places: _Places, dtype: str) -> Array:
        import polars as pl

        part = (self.frame if places == ALL else self.frame[:, places])[rows]
        if self._dtypes != {dtype}:
            part = part.cast(getattr(pl, dtype.title()))
        return part.to_numpy()

    def wrap(self, result: Array, names: Names) -> Any:
        import polars as pl

        frame = pl.DataFrame(result, orient="row")
        frame.columns = list(map(str, names))
        return frame


class _Arrow:
    """A table or a record batch. The columns that hold a pandas index are not features."""

    def __init__(self, frame: Any, names: Names | None) -> None:
        import pyarrow as pa

        self._whole, self._notes = frame, frame.schema.pandas_metadata or {}
        index = {name for name in self._notes.get("index_columns", ()) if isinstance(name, str)}
        index -= set(map(str, names or ()))
        self._index = [name for name in frame.schema.names if name in index]
        self.frame = pa.table(frame).drop_columns(self._index)
        self.labels = self.frame.schema.names
        self._types = set(self.frame.schema.types)

    def other_dtype(self, place: int) -> str | None:
        return {"null": _NO_VALUES, "halffloat": "float16"}.get(str(self.frame.field(place).type))

    def read(self, rows: slice, places: _Places, dtype: str) -> Array:
        import pyarrow as pa

        picked = np.arange(len(self.labels))[places].tolist()
        part = (self.frame if places == ALL else self.frame.select(picked))[rows]
        if self._types != {wanted := pa.type_for_alias(dtype)}:
            columns = [column.cast(wanted, safe=False) for column in part.columns]
            part = pa.table(columns, part.schema.names)
        if len(batches := part.to_batches()) == 1:
            return batches[0].to_tensor(null_to_nan=True, row_major=False).to_numpy()
        return np.stack([column.to_numpy() for column in part.columns]).T

    def wrap(self, result: Array, names: Names) -> Any:
        import pyarrow as pa

        columns = [*map(pa.array, result.T), *map(self._whole.column, self._index)]
        labels = [*map(str, names), *self._index]
        return type(self._whole).from_arrays(columns, labels, metadata=self._index_notes())

    def _index_notes(self) -> dict[str, str] | None:
        """The metadata from which `to_pandas` rebuilds the index."""
        if not self._notes:
            return None
        index = [i for i in self._notes["index_columns"] if isinstance(i, dict) or i in self._index]
        columns = [c for c in self._notes["columns"] if c.get("field_name") in self._index]
        kept = {"index_columns": index, "columns": columns, "column_indexes": []}
        return {"pandas": json.dumps(self._notes | kept)}


_LIBRARIES: dict[str, type[_Pandas | _Polars | _Arrow]] = {
    "pandas": _Pandas,
    "polars": _Polars,
    "pyarrow": _Arrow,
}


def _library_of(value: object) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in (*_LIBRARIES, "narwhals")), None)


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and _library_of(value) is not None


class FrameTable(Table):
    """A frame's columns, in the order of `names` if they are given."""

    read_cost = 50.0

    def __init__(self, frame: Any, feature_axis: int | None, names: Names | None) -> None:
        if feature_axis not in (None, 1, -1):
            raise ValueError("A dataframe's features are its columns. Leave out feature_axis.")
        if hasattr(type(frame), "collect"):
            raise TypeError("X is a lazy frame. Pass X.collect(), or an iterable of its batches.")
        if (library := str(_library_of(frame))) not in _LIBRARIES:
            raise TypeError("X is a narwhals wrapper. Pass X.to_native().")
        self._source = _LIBRARIES[library](frame, names)
        self._own_names = found = _check_names(self._source.labels)
        self._order = None if names in (None, found) else match_names(found, names or ())
        self._has_own_names = names is None
        self.names = names or found
        self.n_rows, self.width = len(frame), len(found)
        dtypes = self._dtypes() or ["float64"]
        self.dtype, self.has_int64 = promote(dtypes), not {"int64", "uint64"}.isdisjoint(dtypes)
        self._read_as = self.exact_dtype
        # A power of two, so that a read splits into whole blocks.
        self.row_grain = 2 ** max(0, (_READ_SIZE // max(1, self.width)).bit_length() - 1)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        places = columns if self._order is None else self._order[columns]
        return self._source.read(rows, places, self._read_as)

    def wrap(self, result: Array, names: Names | None) -> Any:
        # With no names on either side, as in ZCA fitted on an array, features map to features.
        if names is None and self._has_own_names and result.shape[1] == self.width:
            names = self.names
        return self._source.wrap(result, names or tuple(range(result.shape[1])))

    def _dtypes(self) -> list[str]:
        import narwhals as nw

        dtypes = []
        for place, dtype in enumerate(nw.from_native(self._source.frame).schema.dtypes()):
            if dtype.is_numeric():
                label = type(dtype).__name__.lower()
                dtypes.append("float64" if label in ("decimal", "int128", "uint128") else label)
            elif other := "bool" if dtype == nw.Boolean else self._source.other_dtype(place):
                dtypes.append(other)
            else:
                raise TypeError(
                    f"Column {self._own_names[place]!r} holds {type(dtype).__name__} values, not "
                    "real numbers. Drop it, convert it to floats, or make it the index."
                )
        return dtypes


def match_names(found: Names, wanted: Names) -> list[int]:
    """Where each wanted column is. Polars and Arrow can only spell an integer name as text."""
    places = {str(name): place for place, name in enumerate(found)}
    if absent := [name for name in wanted if str(name) not in places]:
        raise ValueError(
            f"X lacks the column(s) {_some(absent)}. Columns are matched by name: add or rename "
            "them, or pass numpy.asarray(X) to match by position."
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
                "Rename it, or pass numpy.asarray(X)."
            )
        names.append(str(label) if isinstance(label, str) else int(label))
    counts = collections.Counter(map(str, names))
    if repeated := [name for name in names if counts.pop(str(name), 0) > 1]:
        raise ValueError(f"X repeats the column name(s) {_some(repeated)}. Rename or drop them.")
    return tuple(names)


def _some(names: list[Any]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
