"""Fill `Moments` from data that is read once: an iterable of batches, or a Dask collection."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from gpca import _dask
from gpca._backends import (
    HOST,
    Device,
    device_name,
    engine_of,
    find_engine,
    for_fitting,
    warn_of_fallback,
)
from gpca._inputs import Progress, in_batch
from gpca._moments import Moments
from gpca._summary import check_room

Missing = Literal["raise", "drop"]


def from_batches(
    batches: Iterable[Any],
    moments: Moments,
    missing: Missing,
    feature_axis: int | None,
    check_width: Callable[[int], None],
    progress: Progress,
) -> None:
    """Add every batch. `check_width` hears the width early, to refuse a request in time."""
    progress.start(1, None, "rows")
    for index, batch in enumerate(batches):
        seen = moments.n_samples
        with in_batch(index):
            moments.update(batch, missing=missing, feature_axis=feature_axis)
        if not seen and moments._width:
            check_width(moments._width)
        progress.advance(moments.n_samples - seen)


@dataclass(frozen=True)
class Gathered:
    moments: Moments
    ran_on: tuple[str, str]  # The backend and the device.
    fallback: str | None  # Why a worker had no GPU, for the client to warn of.


def from_dask(
    data: Any,
    sample_weight: Any,
    missing: Missing,
    feature_axis: int | None,
    device: Device,
    extremes: bool,
) -> Gathered:
    check_room(HOST, _dask.width_of(data, feature_axis))
    options = (missing, feature_axis, device_name(device), extremes)
    summarise = functools.partial(_summarise_partition, *options)
    gathered = _dask.reduce_rows(data, sample_weight, feature_axis, summarise, _merge)
    if gathered.fallback:
        warn_of_fallback(gathered.fallback)
    return gathered


def _summarise_partition(
    missing: Missing,
    feature_axis: int | None,
    device: Device,
    extremes: bool,
    index: int,
    partition: Any,
    weights: Any,
) -> Gathered:
    engine, fallback = find_engine(device, engine_of(partition))
    engine = for_fitting(engine)
    moments = Moments("cpu" if fallback else device, extremes=extremes)
    with in_batch(index):
        moments.update(partition, weights, missing, feature_axis)
    moments._settled()  # Tasks that share a result must find nothing left to change in it.
    return Gathered(moments, (engine.name, engine.device), fallback)


def _merge(*parts: Gathered) -> Gathered:
    total = functools.reduce(operator.add, (part.moments for part in parts))
    fallen = next((part for part in parts if part.fallback), parts[0])
    return Gathered(total, fallen.ran_on, fallen.fallback)
