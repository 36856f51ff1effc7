"""`Model.impute`: the data as the same kind of thing, with nothing changed but its gaps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpca._backends import Array, Device, Engine, guarded, sparse, usable_device
from gpca._gaps.filler import FilledFirst, Filler
from gpca._gaps.table import FilledTable
from gpca._inputs import (
    FeatureAxis,
    Names,
    Rows,
    as_names,
    as_table,
    check_batch,
    check_width,
    find_names,
    in_batch,
    index_of,
    is_batches,
    is_dask,
    is_frame,
    refuse_bad_value,
    spans,
)
from gpca._inputs.axes import axis_of_result, with_axes_of
from gpca._inputs.names import labels_along
from gpca._inputs.table import library_of
from gpca._projection.row_map import RowMap
from gpca._warnings import BadValue


class Imputer:
    """Fills any input whose columns have these names, or whose width is the filler's."""

    def __init__(self, filler: Filler, names: Names | None) -> None:
        self._filler, self._names, self._width = filler, names, len(filler.mean)
        function = FilledFirst(filler, _Unchanged(self._width))
        self._as_floats = RowMap(function, names, names, "the model has")

    @guarded
    def run(self, X: Any, feature_axis: FeatureAxis, device: Device, out: Any = None) -> Any:
        if out is not None:
            return self._as_floats.run(X, feature_axis, device, out)
        if is_dask(X):
            return self._of_dask(X, feature_axis, device)
        if is_batches(X):
            of_batch = functools.partial(self._of_batch, feature_axis, usable_device(device))
            batches = (of_batch(index, batch) for index, batch in enumerate(X))
            return list(batches) if isinstance(X, list | tuple) else batches
        if sparse.is_sparse(X) and len(X.shape) == 2:
            return self._of_sparse(X, feature_axis)
        filled = with_axes_of(X, self._as_floats.run(X, feature_axis, device), feature_axis)
        if hasattr(type(X), "indexes") and self._names:
            return _merged_labelled(X, filled, feature_axis, self._names)
        if index_of(X) is not None and not is_frame(X) and index_of(filled) is not None:
            return _merged_row(X, filled)
        return self._merged(X, filled) if is_frame(X) and is_frame(filled) else filled

    def _of_batch(self, feature_axis: FeatureAxis, device: Device, index: int, batch: Any) -> Any:
        with in_batch(index):
            return self.run(check_batch(batch), feature_axis, device)

    def _of_dask(self, X: Any, feature_axis: FeatureAxis, device: Device) -> Any:
        filled = self._as_floats.run(X, feature_axis, device)
        if not hasattr(type(X), "columns"):
            return with_axes_of(X, filled, feature_axis)
        # Which columns have gaps isn't known yet, so every feature is replaced.
        return X.map_partitions(_with_columns, filled)

    def _of_sparse(self, X: Any, feature_axis: FeatureAxis) -> Any:
        """Only the stored values are filled, where they are, so the result is as sparse as X."""
        table = as_table(X, feature_axis)
        check_width(table, self._width, "the model has")
        rows, library = Rows(table, table.home), sparse.module_of(X)
        if "float" not in table.dtype or not table.n_rows:
            return X.copy()
        with table.home.scope():
            filled = FilledTable(rows, self._filler)
            # A sparse row takes little room, but its position has a number for each axis.
            step = min(rows.step(), table.home.block_rows(self._filler.n_factors, 1, table.home))
            blocks = [filled.read(span) for span in spans(table.n_rows, step)]
            whole = library.vstack(blocks, format="csr")
            if not table.home.xp.isfinite(whole.data).all():
                refuse_bad_value(rows, allow_nan=True)
            return type(X)(whole.astype(X.dtype))

    def _merged(self, frame: Any, filled: Any) -> Any:
        """The frame, with the columns that have gaps taken from `filled`."""
        table = as_table(frame, None, self._names)
        has_gaps = np.zeros(table.width, bool)
        for span in table.slabs(slice(0, table.n_rows)):
            has_gaps |= np.isnan(table.read(span)).any(axis=0)
        return _with_columns(frame, filled, np.flatnonzero(has_gaps).tolist())


def _merged_labelled(array: Any, filled: Any, feature_axis: FeatureAxis, names: Names) -> Any:
    """The values of a DataArray in its own order, where `filled` has them in the model's."""
    if isinstance(feature_axis, tuple) and len(feature_axis) > 1:  # They go by position.
        return filled
    axis = axis_of_result(feature_axis, filled.ndim)
    if (found := labels_along(array, axis)) is None or found == names:
        return filled
    merged = np.array(array, filled.dtype)
    np.moveaxis(merged, axis, 0)[find_names(found, names)] = np.moveaxis(filled, axis, 0)
    return merged


def _merged_row(row: Any, filled: Any) -> Any:
    """A pandas series that is one row, with its gaps taken from their namesakes in `filled`."""
    if filled.index.equals(row.index):
        return filled
    guesses = np.full(len(row), np.nan)
    guesses[find_names(as_names(row.index), as_names(filled.index))] = filled
    gaps = row.isna().to_numpy() & ~np.isnan(guesses)
    if gaps.any() and row.dtype.kind in "biu":  # Nullable integers can't hold the guesses.
        row = row.astype(float)
    return row.mask(gaps, guesses.astype(filled.dtype))


def _with_columns(frame: Any, filled: Any, chosen: list[int] | None = None) -> Any:
    """A copy of the frame, in which the chosen columns of `filled` replace their namesakes."""
    library = library_of(frame)
    labels = [
        as_names(f.schema.names if library == "pyarrow" else f.columns) for f in (frame, filled)
    ]
    chosen = list(range(len(labels[1]))) if chosen is None else chosen
    places = find_names(labels[0], tuple(labels[1][column] for column in chosen))
    if library == "polars":
        return frame.with_columns([filled.to_series(column) for column in chosen])
    if library == "pyarrow":
        columns = frame.columns
        for place, column in zip(places, chosen, strict=True):
            columns[place] = filled.column(column)
        # The metadata that `filled` has keeps a pandas index, but not the columns' old dtypes.
        return type(frame).from_arrays(columns, frame.schema.names, metadata=filled.schema.metadata)
    import pandas as pd

    order = np.arange(frame.shape[1])
    order[places] = frame.shape[1] + np.arange(len(chosen))
    both = pd.concat([frame, filled.iloc[:, chosen]], axis=1, ignore_index=True)
    return both.iloc[:, order].set_axis(frame.columns, axis=1)


@dataclass(frozen=True)
class _Unchanged:
    """The function that gives rows back as they are, unless they hold infinity."""

    width: int
    needs_double = False

    @property
    def widths(self) -> tuple[int, int]:
        return self.width, self.width

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        def of_block(block: Array) -> Array:
            if bool(engine.xp.any(engine.xp.isinf(block := sparse.dense(block)))):
                remedy = "Remove or clip such values, or make them NaN to have them filled."
                raise BadValue("X has infinity.", remedy, is_nan=False)
            return block

        return of_block
