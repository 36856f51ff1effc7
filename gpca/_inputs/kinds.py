"""Tell what kind of input a value is, without importing any library to find out."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import array_api_compat
import numpy as np

from gpca._backends import HOST, engine_of, sparse
from gpca._inputs.array import ArrayTable
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.containers import is_torch_dataset, refuse_container, rows_of_dataset
from gpca._inputs.fields import is_table, likeliest
from gpca._inputs.frame import is_frame, open_frame
from gpca._inputs.labelled import LabelledTable
from gpca._inputs.masked import MaskedTable, has_mask
from gpca._inputs.names import Names, as_names, find_names, index_of, match_names
from gpca._inputs.reader import ReaderTable
from gpca._inputs.sparse import SparseTable
from gpca._inputs.table import ALL, Table, library_of
from gpca._inputs.values import real_dtype, refuse_unreadable
from gpca._inputs.vectors import VectorTable, holds_vectors

_RAGGED = "The rows of X differ in length. Give every row the same number of values."


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "to_delayed")


def is_plain_array(data: object) -> bool:
    """The usual case. To rule out every other kind takes as long as a small update does."""
    return type(data) is np.ndarray and data.ndim > 1 and data.dtype.kind in "fiub"


def is_collated(value: Any) -> bool:
    """Whether it is a list of 1-D tensors, as a DataLoader makes of rows that are lists."""
    if not isinstance(value, list | tuple) or len(value) < 2:
        return False
    return all(array_api_compat.is_torch_array(item) and item.ndim == 1 for item in value)


def is_batches(data: object) -> bool:
    """Whether the data is an iterable of batches, as opposed to one table of rows."""
    if isinstance(data, list | tuple):
        first = data[0] if data else None
        if isinstance(first, list | tuple) and first:  # Pairs of a batch and its labels.
            return is_collated(first) or any(is_table(x) or is_collated(x) for x in first[:2])
        return is_table(first) or isinstance(first, Mapping)
    if hasattr(type(data), "shape") or is_table(data) or hasattr(data, "shape"):
        return False
    if library_of(data) == "pyarrow" and hasattr(data, "type"):  # An array: its cells are scalars.
        return False
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)


def is_array_like(data: Any) -> bool:
    """Whether `as_array` would lose nothing that `as_table` reads: names, or cells of vectors."""
    is_dataset = _is_dataset(data) or is_torch_dataset(data)
    return not (is_frame(data) or holds_vectors(data) or is_dataset or _has_named_rows(data))


def as_table(
    data: Any, feature_axis: FeatureAxis = None, names: Names | None = None, *, pick: bool = True
) -> Table:
    """One table. If the data has names of its own, its columns are put in the order of `names`.

    Columns that `names` doesn't mention are ignored whatever they hold, or without `pick` refused.
    """
    if is_plain_array(data):
        return ArrayTable(data, feature_axis)
    if sparse.is_sparse(data):
        return SparseTable(data, feature_axis)
    if is_frame(data):
        return open_frame(data, feature_axis, names, pick=pick)
    if _is_dataset(data):
        data = _only_column(data)
    elif is_torch_dataset(data):
        data = rows_of_dataset(data, feature_axis)
    if holds_vectors(data):
        return VectorTable(data, feature_axis)
    if _has_named_rows(data) and feature_axis in (None, 1, -1):
        return _named_rows(data, names, pick=pick)
    array = as_array(data)
    if has_mask(array):
        return MaskedTable(array, feature_axis)
    if library_of(array) == "xarray" and hasattr(array, "indexes"):
        return LabelledTable(array, feature_axis, names, pick=pick)
    if isinstance(array, np.ndarray) or hasattr(array, "chunks") or engine_of(array) != HOST:
        return ArrayTable(array, feature_axis)
    return ReaderTable(array, feature_axis)


def as_array(data: Any) -> Any:
    """The data as something with a shape, a dtype and slices."""
    refuse_unreadable(data)
    if hasattr(data, "shape") and hasattr(data, "dtype"):
        return data
    refuse_container(data)
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError(
            "X is a string or a path, not data. Load the file first, with pandas.read_csv(path), "
            "or for .npy with numpy.load(path, mmap_mode='r'). Or use the gpca command."
        )
    if isinstance(data, Mapping) and data:
        key = likeliest(data)
        lines = [
            f"X[{key!r}] if that holds the rows",
            "pandas.DataFrame(X) if its values are columns",
        ]
        first, second = lines if is_table(data[key]) else reversed(lines)
        raise TypeError(f"X is a {type(data).__name__}, not a table. Pass {first}, or {second}.")
    if not isinstance(data, list | tuple | int | float) and not hasattr(data, "__array__"):
        raise TypeError(
            f"X is a {type(data).__name__}, which gpca can't read. Pass an array, a sparse "
            "matrix, a dataframe, nested lists of numbers or an iterable of batches."
        )
    if isinstance(data, list | tuple) and data:
        refuse_unreadable(data[0])
        if (home := engine_of(data[0])) != HOST:
            if len({getattr(row, "shape", None) for row in data}) > 1:
                raise ValueError(_RAGGED)
            with home.scope():
                return home.xp.stack(list(data))
        if any(isinstance(row, np.ma.MaskedArray) for row in data):
            return np.ma.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(_RAGGED) from error
    if (
        array.dtype == object
        and isinstance(data, list | tuple)
        and any(v is None for v in array.flat)
    ):
        real_dtype(array.dtype)  # In a list, None is more often a mistake than a missing value.
    if array.dtype == np.float64 and (np.abs(array) > 2**53).any():
        # Integers among floats have been rounded. As objects, they get the warning that says so.
        objects = np.asarray(data, object)
        if any(
            isinstance(value, numbers.Integral) and abs(int(value)) > 2**53
            for value in objects.flat
        ):
            return objects
    return array


def check_width(table: Table, width: int | None, expected: str) -> None:
    """Refuse a table with no columns, or with other than `width` if that is known."""
    if width is None and not table.width:
        raise ValueError("X has no columns. Pass at least one feature.")
    if width and not table.has_width:
        table.width = width
    if width not in (None, table.width):
        raise ValueError(
            f"X has {table.width} columns, but {expected} {width}. Pass the same features in "
            "the same order, and check feature_axis."
        )


def _is_dataset(data: object) -> bool:
    """Whether it is a Hugging Face dataset, as opposed to one of its columns or a stream."""
    return library_of(data) == "datasets" and hasattr(data, "select") and hasattr(data, "shape")


def _only_column(dataset: Any) -> Any:
    shown = dataset.format["columns"]
    vectors = [name for name in shown if holds_vectors(dataset[name])]
    if not vectors:
        raise TypeError("X is a dataset with no column of vectors. Pass X.to_pandas().")
    if len(shown) == 1:
        return dataset[shown[0]]
    name = likeliest({name: VectorTable(dataset[name], None) for name in vectors})
    raise TypeError(
        f"Column {name!r} holds vectors, and X has other columns. For a row of features from each "
        f"vector, pass that column alone: X[{name!r}]."
    )


def _has_named_rows(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(_labels_of(row) is not None for row in data)


def _named_rows(rows: Sequence[Any], names: Names | None, *, pick: bool) -> Table:
    """A list of series or DataArrays. They are matched by name, since their orders may differ."""
    if names is None:  # The first series sets the features, and no other may have more.
        first = next(labels for labels in map(_labels_of, rows) if labels is not None)
        names, pick = as_names(first), False
    ordered, last = [], None
    places: slice | list[int] = ALL
    for row in rows:
        if (labels := _labels_of(row)) is not None and not labels.equals(last):
            found, last = as_names(labels), labels
            is_unnamed = _only_counts(found) and not set(map(str, names)) <= set(map(str, found))
            places = ALL if is_unnamed else (find_names if pick else match_names)(found, names)
        ordered.append(row if labels is None else row.to_numpy()[places])
    table = as_table(as_array(ordered))
    table.names = None if _only_counts(names) else names
    return table


def own_names(vector: Any) -> Names | None:
    """The labels of a series or a 1-D DataArray, unless they only count its entries."""
    labels = _labels_of(vector)
    return None if labels is None or _only_counts(names := as_names(labels)) else names


def _labels_of(row: Any) -> Any:
    """The pandas index that labels the entries of a series or of a 1-D DataArray."""
    if hasattr(type(row), "indexes") and len(getattr(row, "shape", ())) == 1:
        return row.indexes.get(row.dims[0])
    return index_of(row)


def _only_counts(names: Names) -> bool:
    """Whether these are the labels that pandas gives a series that has none."""
    return names == tuple(range(len(names)))
