"""Bring a result of any kind, lazy or on a device, to the host as one NumPy array."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import engine_of
from gpca._inputs import FeatureAxis, axis_of_result, is_dask, is_frame


def host_array(values: Any) -> NDArray[Any]:
    if is_dask(values):
        values = values.compute()
    if is_frame(values) or hasattr(values, "to_numpy"):
        if hasattr(values, "column_names"):
            return np.stack([np.asarray(column) for column in values.columns], axis=1)
        return np.asarray(values)
    if hasattr(values, "shape") and not isinstance(values, np.ndarray | np.generic):
        return np.asarray(engine_of(values).to_host(values))
    return np.asarray(values)


def host_rows(result: Any, width: int, feature_axis: FeatureAxis) -> NDArray[Any]:
    """What `transform` returned, as (n, width). The other axes are flattened in C order."""
    batches = result if isinstance(result, Iterator) else [result]
    parts = [
        np.moveaxis(part, axis_of_result(feature_axis, part.ndim), -1).reshape(-1, width)
        for part in map(host_array, batches)
    ]
    return np.concat(parts) if parts else np.empty((0, width))
