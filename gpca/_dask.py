"""Dask collections: a task for each partition, on the worker that holds it."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpca._backends import Device, device_name
from gpca._inputs import as_table, check_feature_axis

Part = TypeVar("Part")

_FAN_IN = 8


def width_of(data: Any, feature_axis: int | None) -> int:
    """The number of features, once the collection is known to hold numbers."""
    as_table(data._meta, feature_axis)
    if not hasattr(data, "chunks"):
        return len(data.columns)
    width = data.shape[check_feature_axis(data.shape, feature_axis)]
    if math.isnan(width):
        raise ValueError("The number of columns is unknown. Call X.compute_chunk_sizes() first.")
    return int(width)


def reduce_rows(
    data: Any,
    sample_weight: Any,
    feature_axis: int | None,
    summarise: Callable[[int, Any, Any], Part],
    merge: Callable[..., Part],
) -> Part:
    """Summarise each partition, given its number and its weights, and merge in a tree."""
    import dask

    data = _whole_rows(data, feature_axis)
    partitions = _partitions(data)
    weights = [None] * len(partitions)
    if sample_weight is not None:
        weights = _partitions(_like_rows(sample_weight, data, feature_axis))
    task = dask.delayed(summarise, pure=False)
    parts = [task(i, *pair) for i, pair in enumerate(zip(partitions, weights, strict=True))]
    while len(parts) > 1:
        groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(merge, pure=False)(*group) for group in groups]
    result: Part = parts[0].compute()
    return result


def map_rows(
    data: Any, row_map: Any, widths: tuple[int, int], feature_axis: int | None, device: Device
) -> Any:
    """The lazy result of a `RowMap`."""
    run = functools.partial(row_map.run, feature_axis=feature_axis, device=device_name(device))
    if not hasattr(data, "chunks"):
        return data.map_partitions(run, meta=run(data._meta, device=None))
    if data.ndim == 1:
        return map_rows(data[None, :], row_map, widths, None, device)[0]
    width, axis = width_of(data, feature_axis), check_feature_axis(data.shape, feature_axis)
    data = _whole_rows(data, feature_axis)
    shape = [width if i == axis else 0 for i in range(data.ndim)]
    like = data._meta.toarray() if hasattr(data._meta, "toarray") else data._meta
    meta = run(np.empty_like(like, shape=shape), device=None)
    chunks = (*data.chunks[:axis], (widths[1],), *data.chunks[axis + 1 :])
    return data.map_blocks(run, chunks=chunks, dtype=meta.dtype, meta=meta)


def _whole_rows(data: Any, feature_axis: int | None) -> Any:
    if not hasattr(data, "chunks"):
        return data
    return data.rechunk({check_feature_axis(data.shape, feature_axis): -1})


def _partitions(data: Any) -> list[Any]:
    return list(np.ravel(parts) if isinstance(parts := data.to_delayed(), np.ndarray) else parts)


def _like_rows(weights: Any, data: Any, feature_axis: int | None) -> Any:
    """The weights, split as the rows are."""
    import dask.array

    chunks: tuple[tuple[float, ...], ...] = ((math.nan,) * data.npartitions,)
    if hasattr(data, "chunks"):
        axis = check_feature_axis(data.shape, feature_axis)
        chunks = data.chunks[:axis] + data.chunks[axis + 1 :]
    shape = tuple(sum(sizes) for sizes in chunks)
    if any(map(math.isnan, shape)):
        if getattr(weights, "npartitions", None) == data.npartitions:
            return weights
        raise ValueError(
            "The lengths of X's partitions are unknown, so sample_weight must be a Dask "
            "collection with the same partitions, such as a column of the same dataframe."
        )
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array(lengths=True)
    weights = dask.array.asarray(weights)
    if weights.shape != shape:
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but the rows of X have shape {shape}. "
            "Pass one weight for each row."
        )
    return weights.rechunk(chunks)
