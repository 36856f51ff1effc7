"""pandas, Polars and Arrow tables. narwhals gives the types, and each library reads its blocks.

A library's class is first given the whole frame, and then told which columns to `pick`. From
then on, its columns are numbered among those picked, and `head` is a frame that shows their types.
"""

import json
from typing import Any

import numpy as np

from gpca._backends import Array
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.names import Names, are_few, as_names, find_names, index_of, match_names, some_of
from gpca._inputs.table import ALL, LONG_INTEGERS, Table, library_of, promote
from gpca._inputs.vectors import VectorTable, holds_vectors
from gpca._warnings import brief

_READ_SIZE = 2**22  # Each read costs a step for every column, so small reads are slow.
_LONG = 2**14  # The rows from which it pays to take a pandas frame apart.
_NO_VALUES = "bool"  # The dtype of a column of nothing but nulls: it widens no other.


class _Pandas:
    LINE_WITHOUT_EMPTY = "X.dropna(axis=1, how='all')"
    LINE_FOR_NUMBERS = "X.loc[:, [dtype.kind in 'biuf' for dtype in X.dtypes]]"

    def __init__(self, frame: Any, names: Names | None) -> None:
        self._frame, self.labels = frame, list(frame.columns)
        self._places = list(range(len(self.labels)))

    def pick(self, places: list[int]) -> None:
        # Picking from the whole frame would copy it, so each block is picked as it is read.
        self._has_all, self._places = places == self._places, places
        every = self._frame.dtypes.tolist()
        self._kinds = [every[place] for place in places]
        plain = all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in set(self._kinds))
        self._nulls = {} if plain else {"na_value": np.nan}  # Asking for this forces a copy.
        # Where a long frame's columns are stored apart, slicing them is twice as fast as `iloc`.
        self._columns = []
        if plain and len(self._frame) > _LONG:
            first = self._picked(slice(0, 1), ALL)
            is_one_block = np.may_share_memory(first.to_numpy(), first.to_numpy())
            if not (self._has_all and is_one_block):
                self._columns = [self.column(place).to_numpy() for place in range(len(places))]

    def plain_dtypes(self) -> list[str] | None:
        """Their names, if all are NumPy's numbers. narwhals would take 10 µs for each column."""
        kinds = set(self._kinds)
        if not all(isinstance(kind, np.dtype) and kind.char in "?bBhHiIlLqQefd" for kind in kinds):
            return None
        names = {kind: kind.name for kind in kinds}
        return [names[kind] for kind in self._kinds]

    def head(self) -> Any:
        return self._picked(slice(0, 1), ALL).set_axis(range(len(self._places)), axis=1)

    def column(self, place: int) -> Any:
        return self._frame.iloc[:, self._places[place]]

    def other_dtype(self, place: int) -> str | None:
        import pandas as pd

        column = self.column(place)
        if isinstance(column.dtype, pd.SparseDtype):
            return str(column.dtype.subtype) if column.dtype.kind in "biuf" else None
        if column.dtype.kind in "biuf":  # Floats that narwhals doesn't know.
            return {2: "float16", 8: "float64"}.get(column.dtype.itemsize)
        if holds_vectors(column):
            return None
        held = pd.api.types.infer_dtype(column)
        if held in ("decimal", "floating", "integer", "integer-na", "mixed-integer-float"):
            return "float64" if held == "floating" else "decimal"
        return _NO_VALUES if held == "boolean" or column.isna().all() else None

    def read(self, rows: slice, columns: slice, dtype: str) -> Array:
        if self._columns:
            return np.array([column[rows] for column in self._columns[columns]], dtype).T
        part = self._picked(rows, columns)
        if self._nulls and (objects := (part.dtypes == np.dtype(object)).to_numpy()).any():
            part = part.mask(part.isna().to_numpy() & objects)  # float() refuses pandas.NA.
        return part.to_numpy(dtype, **self._nulls)

    def _picked(self, rows: slice, columns: slice) -> Any:
        part = self._frame if rows == slice(0, len(self._frame)) else self._frame.iloc[rows]
        if self._has_all:
            return part if columns == ALL else part.iloc[:, columns]
        return part.iloc[:, self._places[columns]]

    def wrap(self, result: Array, names: Names) -> Any:
        import pandas as pd

        return pd.DataFrame(result, index=self._frame.index, columns=list(names), copy=False)

    def line_without(self, columns: list[int]) -> str:
        places = [self._places[column] for column in columns]
        labels = [self.labels[place] for place in places]
        if all(type(label) in (str, int) for label in labels):
            return f"X.drop(columns={labels})"
        return f"X.drop(columns=X.columns[{places}])"  # A date, say, can't be written as it prints.


class _Polars:
    LINE_WITHOUT_EMPTY = "X[[c.name for c in X if c.cast(float).is_not_nan().any()]]"
    LINE_FOR_NUMBERS = "X[[c.name for c in X if c.dtype.is_numeric() or c.dtype == polars.Boolean]]"

    def __init__(self, frame: Any, names: Names | None) -> None:
        self._frame, self.labels = frame.clone(), frame.columns
        # Polars can take a name such as "*" or "^a$" for a pattern.
        self._frame.columns = [str(place) for place in range(frame.width)]

    def pick(self, places: list[int]) -> None:
        if places != list(range(len(self.labels))):
            self._frame, self.labels = self._frame[:, places], [self.labels[p] for p in places]
        self._dtypes = {str(dtype).lower() for dtype in set(self._frame.dtypes)}

    def head(self) -> Any:
        return self._frame

    def column(self, place: int) -> Any:
        return self._frame.to_series(place)

    def other_dtype(self, place: int) -> str | None:
        return {"Null": _NO_VALUES, "Float16": "float16"}.get(str(self.column(place).dtype))

    def read(self, rows: slice, columns: slice, dtype: str) -> Array:
        import polars as pl

        part = (self._frame if columns == ALL else self._frame[:, columns])[rows]
        if self._dtypes != {dtype}:
            part = part.cast(getattr(pl, dtype.title()))
        return part.to_numpy()

    def wrap(self, result: Array, names: Names) -> Any:
        import polars as pl

        frame = pl.DataFrame(result, orient="row")
        frame.columns = list(map(str, names))
        return frame

    def line_without(self, columns: list[int]) -> str:
        return f"X.drop({[self.labels[column] for column in columns]})"


class _Arrow:
    """A table or a record batch. The columns that hold a pandas index are not features."""

    LINE_WITHOUT_EMPTY = "X.to_pandas().dropna(axis=1, how='all')"
    LINE_FOR_NUMBERS = "X.to_pandas().select_dtypes(['number', 'bool'], exclude='timedelta')"

    def __init__(self, frame: Any, names: Names | None) -> None:
        import pyarrow as pa

        self._whole, self._notes = frame, frame.schema.pandas_metadata or {}
        index = {name for name in self._notes.get("index_columns", ()) if isinstance(name, str)}
        index -= set(map(str, names or ()))
        self._index = [name for name in frame.schema.names if name in index]
        self._frame = pa.table(frame).drop_columns(self._index)
        self.labels = self._frame.schema.names

    def pick(self, places: list[int]) -> None:
        self._frame = self._frame.select(places)
        self.labels, self._types = self._frame.schema.names, set(self._frame.schema.types)

    def head(self) -> Any:
        return self._frame

    def column(self, place: int) -> Any:
        return self._frame.column(place)

    def other_dtype(self, place: int) -> str | None:
        return {"null": _NO_VALUES, "halffloat": "float16"}.get(str(self.column(place).type))

    def read(self, rows: slice, columns: slice, dtype: str) -> Array:
        import pyarrow as pa

        picked = list(range(len(self.labels))[columns])
        part = (self._frame if columns == ALL else self._frame.select(picked))[rows]
        if self._types != {wanted := pa.type_for_alias(dtype)}:
            cast = [column.cast(wanted, safe=False) for column in part.columns]
            part = pa.table(cast, part.schema.names)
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

    def line_without(self, columns: list[int]) -> str:
        return f"X.drop_columns({[self.labels[column] for column in columns]})"


_SOURCES: dict[str | None, type[_Pandas | _Polars | _Arrow]] = {
    "pandas": _Pandas,
    "polars": _Polars,
    "pyarrow": _Arrow,
}


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and library_of(value) in (*_SOURCES, "narwhals")


def open_frame(frame: Any, feature_axis: FeatureAxis, names: Names | None, *, pick: bool) -> Table:
    """The frame's columns of numbers or, if its only column holds vectors, those."""
    if hasattr(type(frame), "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect(), or an iterable of its batches.")
    if library_of(frame) not in _SOURCES:
        raise TypeError("X is a narwhals wrapper. Pass X.to_native().")
    source = _SOURCES[library_of(frame)](frame, names)
    if len(source.labels) == 1 and holds_vectors(source.column(0)):
        return VectorTable(source.column(0), feature_axis)
    return FrameTable(frame, feature_axis, names, pick=pick)


class FrameTable(Table):
    """A frame's columns, or with `names` those that have these names, in that order."""

    read_cost = 50.0

    def __init__(
        self, frame: Any, feature_axis: FeatureAxis, names: Names | None, *, pick: bool = True
    ) -> None:
        if feature_axis not in (None, 1, -1):
            raise ValueError("A dataframe's features are its columns. Leave out feature_axis.")
        self._source = _SOURCES[library_of(frame)](frame, names)
        found = as_names(self._source.labels)
        self._has_own_names, self.names, self.index = names is None, names or found, index_of(frame)
        places = (find_names if pick else match_names)(found, self.names)
        self.n_rows, self.width = len(frame), len(places)
        self._source.pick(places)
        dtypes = self._dtypes() or ["float64"]
        self.dtype, self.has_int64 = promote(dtypes), not LONG_INTEGERS.isdisjoint(dtypes)
        self._read_as, self._column_dtypes = self.exact_dtype, dtypes
        # A power of two, so that a read splits into whole blocks.
        self.row_grain = 2 ** max(0, (_READ_SIZE // max(1, self.width)).bit_length() - 1)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return self._source.read(rows, columns, self._read_as)

    def stored(self, place: int) -> Any:
        """A whole column as a NumPy array, or None if that would round it, as nulls make it do."""
        if (dtype := self._column_dtypes[place]) not in ("int64", "uint64", "float32", "float64"):
            return None
        column = np.asarray(self._source.column(place))
        return column if column.dtype == dtype else None

    def wrap(self, result: Array, names: Names | None) -> Any:
        # With no names on either side, as in ZCA fitted on an array, features map to features.
        if names is None and self._has_own_names and result.shape[1] == self.width:
            names = self.names
        return self._source.wrap(result, names or tuple(range(result.shape[1])))

    def _line_without(self, columns: list[int]) -> str:
        return self._source.line_without(columns)

    def _line_without_empty(self) -> str:
        return self._source.LINE_WITHOUT_EMPTY

    def _dtypes(self) -> list[str]:
        """The dtype of each column, once all are known to hold real numbers."""
        if isinstance(self._source, _Pandas) and (plain := self._source.plain_dtypes()):
            return plain
        import narwhals as nw

        dtypes, refused = [], {}
        for place, dtype in enumerate(nw.from_native(self._source.head()).schema.dtypes()):
            if dtype.is_numeric():
                dtypes.append(type(dtype).__name__.lower())
            elif other := "bool" if dtype == nw.Boolean else self._source.other_dtype(place):
                dtypes.append(other)
            elif dtype == nw.Unknown:  # Its own library knows what it is.
                column = self._source.column(place)
                refused[place] = str(column.dtype if hasattr(column, "dtype") else column.type)
            else:
                refused[place] = type(dtype).__name__
        if refused:
            raise TypeError(self._refusal(refused))
        return dtypes

    def _refusal(self, kinds: dict[int, str]) -> str:
        """The message for the columns that don't hold numbers, given what each holds."""
        names = self.names or ()
        one = len(kinds) == 1
        if one:
            ((place, kind),) = kinds.items()
            finding = f"Column {brief(names[place])} holds {kind} values, not real numbers."
        else:
            listed = some_of(list(kinds), lambda place: f"{brief(names[place])} ({kinds[place]})")
            finding = f"The columns {listed} don't hold real numbers."
        it = "it" if one else "them"
        if not self._has_own_names:  # These columns are needed.
            return f"{finding} Convert {it} to floats."
        source = self._source
        without = source.line_without(list(kinds)) if are_few(kinds) else source.LINE_FOR_NUMBERS
        columns = {place: self._source.column(place) for place in kinds}
        if vectors := [place for place, column in columns.items() if holds_vectors(column)]:
            # Integers are more often tokens or labels than features.
            place = max(vectors, key=lambda p: "float" in VectorTable(columns[p], None).dtype)
            return (
                f"Column {names[place]!r} holds vectors, and X has other columns. For a row of "
                f"features from each vector, pass that column alone: X[{names[place]!r}]. If the "
                f"columns of plain numbers are the features, pass {without}."
            )
        if any("complex" in kind for kind in kinds.values()):  # Floats would keep only one part.
            parts = "pass the real and imaginary parts as separate columns"
            return f"{finding} Leave {it} out with {without}, or {parts}."
        return f"{finding} Leave {it} out with {without}, or convert {it} to floats."
