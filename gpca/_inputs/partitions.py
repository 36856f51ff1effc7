"""Dask collections: a task for each partition, on the worker that holds it."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gpca._backends import Device, device_name, sparse, threads
from gpca._inputs.axes import FeatureAxis, check_feature_axes
from gpca._inputs.frame import is_frame
from gpca._inputs.kinds import as_table, check_width, is_dask
from gpca._inputs.names import Names
from gpca._inputs.values import host_numbers
from gpca._inputs.vectors import holds_vectors
from gpca._inputs.weights import aligned_shape

Part = TypeVar("Part")

_FAN_IN = 4  # A merge holds this many covariances at once.


def width_of(data: Any, feature_axis: FeatureAxis) -> int:
    """The number of features, once the collection is known to be a table of numbers."""
    if not _is_array(data):
        return as_table(_meta_of_frame(data, None), feature_axis).width
    width = math.prod(data.shape[axis] for axis in check_feature_axes(data.shape, feature_axis))
    as_table(_readable(data._meta), feature_axis)
    if math.isnan(width):
        raise ValueError("The number of columns is unknown. Call X.compute_chunk_sizes() first.")
    return int(width)


def with_vectors_as_rows(data: Any) -> Any:
    """A Dask array for a series of vectors, or a frame of only that. Anything else is unchanged.

    Dask doesn't know the vectors' length, so partitions are computed until one shows it.
    """
    meta: Any = getattr(data, "_meta", None)
    if is_frame(meta) and meta.shape[1] == 1:
        column = data[meta.columns[0]]
    elif hasattr(meta, "iloc") and meta.ndim == 1:
        column = data
    else:
        return data
    if column.dtype != np.dtype(object) and not holds_vectors(column._meta):
        return data
    cells = (part.dropna().head(1) for part in column.partitions)
    if not holds_vectors(first := next((cell for cell in cells if len(cell)), None)):
        return data
    table = as_table(first)
    no_rows = np.empty((0, table.width), table.exact_dtype)
    return column.map_partitions(_rows_of_vectors, no_rows, meta=no_rows)


def _rows_of_vectors(column: Any, like: Any) -> Any:
    if column.isna().all():
        return np.full((len(column), like.shape[1]), np.nan, like.dtype)
    table = as_table(column)
    check_width(table, like.shape[1], "the first vector has")
    return table.read(slice(0, table.n_rows))


def worker_memory() -> float:
    """How much the cluster lets this worker hold before restarting it. Unlimited off a cluster."""
    try:
        return sys.modules["distributed"].get_worker().memory_manager.memory_limit or math.inf
    except (KeyError, ValueError):
        return math.inf


def reduce_rows(
    data: Any,
    sample_weight: Any,
    feature_axis: FeatureAxis,
    summarise: Callable[[int, Any, Any], Part],
    merge: Callable[..., Part],
) -> Part:
    """Call `summarise(number, partition, weights)` on each, and merge the results in a tree."""
    import dask

    data = _whole_rows(data, feature_axis)
    if sample_weight is None:
        pairs = [(partition, None) for partition in _partitions(data, alone=True)]
    else:
        weights = _like_rows(sample_weight, data, feature_axis)
        pairs = list(zip(_partitions(data), _partitions(weights), strict=True))
    task = dask.delayed(_summarise, name="gpca-summarise")
    parts = [task(summarise, index, *pair) for index, pair in enumerate(pairs)]
    while len(parts) > 1:
        groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(merge, name="gpca-merge")(*group) for group in groups]
    # Each of Dask's threads would otherwise start as many of BLAS's as there are cores.
    is_spread = threads.can_replace_blas(len(pairs))
    with threads.taken_from_blas() if is_spread else contextlib.nullcontext():
        result: Part = parts[0].compute()
    return result


def map_rows(
    data: Any, row_map: Any, widths: tuple[int, int], feature_axis: FeatureAxis, device: Device
) -> Any:
    """The lazy result of a `RowMap`. Mapping no rows here first refuses wrong columns at once."""
    import dask

    # As a task's result, the model goes to each worker once, and not with every partition.
    options = (dask.delayed(row_map, traverse=False), feature_axis, device_name(device))
    if not _is_array(data):
        meta = row_map.run(_meta_of_frame(data, row_map.names_in), feature_axis, None)
        return data.map_partitions(_map, *options, meta=meta)
    if data.ndim == 1 and feature_axis in (None, 0, -1):
        return map_rows(data[None, :], row_map, widths, None, device)[0]
    width_of(data, feature_axis)
    axes = check_feature_axes(data.shape, feature_axis)
    shape = [size if axis in axes else 0 for axis, size in enumerate(data.shape)]
    no_rows = np.empty_like(sparse.dense(_readable(data._meta)), shape=shape)
    meta, (first, *merged) = row_map.run(no_rows, feature_axis, None), sorted(axes)
    chunks = [sizes for axis, sizes in enumerate(data.chunks) if axis not in merged]
    chunks[first] = (widths[1],)
    whole = _whole_rows(data, axes)
    return whole.map_blocks(_map, *options, chunks=chunks, drop_axis=merged, meta=meta)


def each_partition(data: Any, feature_axis: FeatureAxis) -> Iterator[Any]:
    """The partitions in order, each computed and brought here only when it is asked for."""
    parts = _partitions(_whole_rows(data, feature_axis), alone=True)
    return (_readable(part.compute()) for part in parts)


def _summarise(summarise: Callable[..., Part], index: int, rows: Any, weights: Any) -> Part:
    return summarise(index, _readable(rows), weights)


def _map(rows: Any, row_map: Any, feature_axis: FeatureAxis, device: Device) -> Any:
    return row_map.run(_readable(rows), feature_axis, device)


def _is_array(data: Any) -> bool:
    return hasattr(type(data), "chunks")  # On the type, as a frame may have such a column.


def _meta_of_frame(data: Any, names: Names | None) -> Any:
    """The frame with no rows, once the columns that will be read are known to hold numbers."""
    if not hasattr(type(data), "columns") or not is_frame(data._meta):
        raise TypeError(
            f"X is a Dask {type(data).__name__}, not a table. Pass a Dask array or dataframe."
        )
    # A column with no rows shows no text, so Dask's invented rows are checked. What a column of
    # objects holds is known only from the data, so it passes here as a column of nulls.
    objects = [place for place, dtype in enumerate(data.dtypes) if dtype == np.dtype(object)]
    invented = data._meta_nonempty.copy()
    for place in objects:
        invented.iloc[:, place] = None
    try:
        as_table(invented, None, names)
    except TypeError:
        if objects:  # The first partition shows which of those the refusal should name too.
            as_table(data.partitions[0].compute(), None, names)
        raise
    return data._meta


def _readable(chunk: Any) -> Any:
    """A chunk of the `sparse` package, which Dask's own sparse arrays use, in a known form."""
    if type(chunk).__module__.partition(".")[0] != "sparse":
        return chunk
    return chunk.to_scipy_sparse() if chunk.ndim == 2 and chunk.fill_value == 0 else chunk.todense()


def _whole_rows(data: Any, feature_axis: FeatureAxis) -> Any:
    if not _is_array(data):
        return data
    # Joining neighbours needs no shuffle, which would start again whenever a worker was lost.
    axes = check_feature_axes(data.shape, feature_axis)
    return data.rechunk(dict.fromkeys(axes, -1), method="tasks")


def _partitions(data: Any, *, alone: bool = False) -> list[Any]:
    """A delayed value for each partition.

    Optimised apart, rows and weights would each compute the source that they share. A frame's
    optimiser also joins partitions, which would pair the wrong ones and misnumber them.
    """
    if _is_array(data):
        return list(data.to_delayed(optimize_graph=alone).ravel())
    return list((data.simplify() if alone else data).to_delayed(optimize_graph=False))


def _like_rows(weights: Any, data: Any, feature_axis: FeatureAxis) -> Any:
    """The weights, split as the rows are."""
    import dask.array

    chunks: tuple[tuple[float, ...], ...] = ((math.nan,) * data.npartitions,)
    if _is_array(data):
        axes = check_feature_axes(data.shape, feature_axis)
        chunks = tuple(sizes for axis, sizes in enumerate(data.chunks) if axis not in axes)
    shape = tuple(sum(sizes) for sizes in chunks)
    if any(map(math.isnan, shape)):
        if (
            is_dask(weights)
            and weights.npartitions == data.npartitions
            and weights.ndim == len(shape)
        ):
            return weights
        raise ValueError(
            "The lengths of X's partitions are unknown, so sample_weight must be a Dask "
            "collection with the same partitions, such as a column of the same dataframe."
        )
    if not is_dask(weights):
        weights = dask.array.from_array(host_numbers(weights, "sample_weight"), chunks=-1)
    elif not _is_array(weights):
        weights = weights.to_dask_array(lengths=True)
    elif any(map(math.isnan, weights.shape)):
        weights = weights.copy().compute_chunk_sizes()
    weights = weights.reshape(aligned_shape(weights.shape, tuple(map(int, shape))))
    # An axis along which the weights repeat stays whole until it is broadcast.
    sides = zip(weights.shape, shape, chunks, strict=True)
    split = tuple(sizes if given == size else -1 for given, size, sizes in sides)
    return dask.array.broadcast_to(weights.rechunk(split, method="tasks"), shape, chunks)
