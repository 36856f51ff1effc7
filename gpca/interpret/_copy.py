"""What the methods that fit a table many times share: its own fit, and a copy to draw from."""

import contextlib
import numbers
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpca._backends import HOST, Device, HostArray, usable_device
from gpca._decomposition.count import Count
from gpca._fit import fit
from gpca._inputs import FeatureAxis, Table, is_batches, is_dask, spans
from gpca._inputs.host_blocks import host_blocks
from gpca._model import Model
from gpca._warnings import BadValue, brief

_MEMORY_SHARE = 8  # Of free memory, for the copy: it is held up to three times, beside a fit.
_STACK_SIZE = 2**20  # Numbers in one stack of tables: 8 MiB, in which a call's own cost is lost.


class Copy(NamedTuple):
    rows: HostArray  # (n, d) in float64, in memory or mapped from a file. It may be changed.
    model: Model  # Of those rows.
    scale: Any  # For further fits: a rule to apply afresh, or numbers in the order of the columns.
    device: Device  # Where further fits are to run.


@contextlib.contextmanager
def fitted_copy(
    X: Any, n_components: Count, *, scale: Any, device: Device, feature_axis: FeatureAxis
) -> Iterator[Copy]:
    device = usable_device(device)
    # A table is fitted before it is copied, so that a refusal is quick.
    is_stream = is_dask(X) or is_batches(X)
    model = None if is_stream else _fit(X, n_components, scale, device, feature_axis)
    with _dense_copy(X, feature_axis) as (rows, source):
        if device is None and source.home.on_gpu:
            device = source.home.device
        if model is None:
            named = pd.DataFrame(rows, columns=source.names, copy=False) if source.names else rows
            model = _fit(named, n_components, scale, device, None)
        is_rule = scale is None or isinstance(scale, str)
        yield Copy(rows, model, scale if is_rule else model.scale, device)


def stacks_of(repeats: int, rows: HostArray) -> list[range]:
    """Which of the repeats to fit in each call, if each is a table of this shape."""
    return [range(repeats)[span] for span in spans(repeats, max(1, _STACK_SIZE // rows.size))]


def spare_bytes() -> int:
    return HOST.free_memory() // _MEMORY_SHARE


def check_integer(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(
            f"{name}={brief(value)} is not a count. Pass an integer of at least {least}."
        )
    return int(value)


def check_share(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"{name}={brief(value)} is not strictly between 0 and 1. For 95%, pass 0.95."
        )
    return float(value)


def _fit(X: Any, count: Count, scale: Any, device: Device, feature_axis: FeatureAxis) -> Model:
    try:
        return fit(X, count, scale=scale, device=device, feature_axis=feature_axis)
    except BadValue as error:
        if not error.is_nan:
            raise
        remedy = "Pass only the complete rows, such as X.dropna() of a pandas frame."
        raise BadValue(error.finding, remedy, is_nan=True) from None


@contextlib.contextmanager
def _dense_copy(X: Any, feature_axis: FeatureAxis) -> Iterator[tuple[HostArray, Table]]:
    """All the rows, (n, d), in memory or mapped from a file, and the last table that gave some."""
    most_bytes, source = spare_bytes(), None
    with tempfile.SpooledTemporaryFile(most_bytes) as file:
        for block, source in host_blocks(X, feature_axis):  # noqa: B007
            file.write(block.tobytes())
        if source is None:
            raise ValueError("X has no rows. Pass at least 2.")
        is_on_disk = file.tell() > most_bytes
        file.seek(0)
        data = np.memmap(file, np.float64) if is_on_disk else np.frombuffer(bytearray(file.read()))
        yield np.asarray(data).reshape(-1, source.width), source
