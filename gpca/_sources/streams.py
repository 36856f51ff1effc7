"""Fill `Moments` from data that is read once: an iterable of batches, or a Dask collection.

A NaN is normally refused in the batch that has it. But if some column has had no value so far,
the right remedy may be to leave that column out, and only the later batches can tell. The error
is then held back, and is raised as soon as every column has shown a value.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from gpca._backends import (
    HOST,
    Device,
    device_name,
    engine_of,
    find_engine,
    for_fitting,
)
from gpca._backends.room import check_room, square_bytes
from gpca._inputs import Dropped, Progress, each_batch, in_groups
from gpca._moments import Moments, always_factoring, contents_of, dropped_from, width_of
from gpca._streaming import partitions
from gpca._warnings import BadValue, located

Missing = Literal["raise", "drop"]


def from_batches(
    batches: Iterable[Any],
    moments: Moments,
    *,
    missing: Missing,
    feature_axis: int | None,
    check_width: Callable[[int], None],
    progress: Progress,
) -> None:
    """Add every batch. `check_width` hears the width early, to refuse a request in time."""
    progress.start(1, None, "rows")
    held = None
    for index, batch in each_batch(in_groups(batches)):
        seen = moments.n_samples
        error = _add(moments, batch, None, missing, feature_axis, where=f"In batch {index}")
        held = held or error
        _raise_if_settled(held, moments.n_samples, dropped_from(moments))
        if not seen and (width := width_of(moments)):
            check_width(width)
        progress.advance(moments.n_samples - seen)


@dataclass(frozen=True, kw_only=True)
class Gathered:
    """What is known of some partitions."""

    moments: Moments
    dropped: Dropped  # Moments don't take this with them to another process.
    held: BadValue | None
    ran_on: tuple[str, str]  # The backend and the device.
    fallback: str | None  # Why a worker had no GPU, for the client to warn of.

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        return 8 * (width_of(self.moments) or 0) ** 2


def from_dask(
    data: Any,
    *,
    sample_weight: Any,
    missing: Missing,
    feature_axis: int | None,
    device: Device,
    extremes: bool,
    always_factors: bool,
) -> Gathered:
    """Summarise each partition on its worker's device, and merge the summaries."""
    width, device = partitions.width_of(data, feature_axis), device_name(device)
    _check_room(width, HOST.free_memory, "this machine")

    def summarise(index: int, partition: Any, weights: Any) -> Gathered:
        _check_room(width, partitions.worker_memory, "a worker")
        engine, fallback = find_engine(device, engine_of(partition))
        engine = for_fitting(engine)
        moments = Moments("cpu" if fallback else device, extremes=extremes)
        moments = always_factoring(moments) if always_factors else moments
        where = f"In partition {index}"
        held = _add(moments, partition, weights, missing, feature_axis, where=where)
        _raise_if_settled(held, moments.n_samples, dropped_from(moments))
        contents_of(moments)  # Sums the rows held back: that is work for this task.
        engine.wait()  # They may also run on other streams.
        return Gathered(
            moments=moments,
            dropped=dropped_from(moments),
            held=held,
            ran_on=(engine.name, engine.device),
            fallback=fallback,
        )

    return partitions.reduce_rows(data, sample_weight, feature_axis, summarise, _merge)


def _merge(*parts: Gathered) -> Gathered:
    total = functools.reduce(operator.add, (part.moments for part in parts))
    dropped = sum((part.dropped for part in parts), Dropped())
    held = next((part.held for part in parts if part.held), None)
    _raise_if_settled(held, total.n_samples, dropped)
    fallen = next((part for part in parts if part.fallback), parts[0])
    return Gathered(
        moments=total, dropped=dropped, held=held, ran_on=fallen.ran_on, fallback=fallen.fallback
    )


def _add(
    moments: Moments, batch: Any, weights: Any, missing: Missing, axis: int | None, *, where: str
) -> BadValue | None:
    """Add a batch. If it has a NaN that isn't allowed, note its gaps and return the error."""
    try:
        with located(where):
            moments.update(batch, weights, missing, axis)
    except BadValue as error:
        if not error.is_nan or moments.n_samples:
            raise
        try:
            moments.update(batch, weights, "drop", axis)
        except BadValue:  # It has infinity too, but the NaN came first.
            raise error from None
        return error
    return None


def _raise_if_settled(held: BadValue | None, n_samples: int, dropped: Dropped) -> None:
    if held and (n_samples or not dropped.empty):
        raise held


def _check_room(width: int, free: Callable[[], float], where: str) -> None:
    remedy = (
        "Store X with to_zarr and fit the zarr array, or fit X.compute(), with a small "
        "n_components: gpca can then read it again, and needs no covariance"
    )
    what = f"X is too wide for one pass: the covariance of {width:,} columns"
    check_room(what, square_bytes(width), free, where, remedy)
