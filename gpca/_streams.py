"""`fit` for data that is summarised as it goes by: `Moments`, an iterable, or a Dask collection.

A NaN is normally refused in the batch that has it. But if some column has had no value so far,
the right remedy may be to leave that column out, and only the later batches can tell. The error
is then held back, and is raised as soon as every column has shown a value.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from gpca import _direct
from gpca._backends import (
    HOST,
    Device,
    NumpyEngine,
    choose_engine,
    device_name,
    engine_of,
    find_engine,
    for_fitting,
    usable_device,
    warn_of_fallback,
)
from gpca._backends.room import check_room, square_bytes
from gpca._covariance.factor import suits_a_stream
from gpca._covariance.running import Running
from gpca._covariance.stream import Stream
from gpca._decomposition import Request, solve_summary
from gpca._decomposition.whole import Whole
from gpca._inputs import (
    Progress,
    each_batch,
    in_groups,
    is_dask,
    name_column,
    partitions,
)
from gpca._inputs.reading import HOW_TO_FILL, Reading
from gpca._inputs.weights import check_enough_rows
from gpca._moments import Moments
from gpca._result import Result
from gpca._warnings import BadValue, located

_FILL_BATCHES = f"To keep them, fit a list of the batches {HOW_TO_FILL}."
_FILL_DASK = f"To keep them, fit X.compute(), or X stored by to_zarr, {HOW_TO_FILL}."


def fit_stream(X: Any, request: Request, reading: Reading) -> Result:
    if isinstance(X, Moments):
        return _fit_moments(X, request, reading)
    return (_fit_dask if is_dask(X) else _fit_batches)(X, request, reading)


def _fit_moments(moments: Moments, request: Request, reading: Reading) -> Result:
    _check_one_pass(request, reading, "Pass the rows themselves, as an array or a list of batches")
    given = {
        "sample_weight": reading.sample_weight is not None,
        "feature_axis": reading.feature_axis is not None,
        "missing": reading.missing != "raise",
    }
    if late := [name for name in given if given[name]]:
        raise ValueError(f"{late[0]} comes too late for Moments. Pass it to Moments.update.")
    stream = moments._settled()
    stream.dropped.check(stream.running.n_samples, _FILL_BATCHES)
    return _solve(
        stream, request, reading, stream.device if reading.device is None else reading.device
    )


def _fit_batches(batches: Iterable[Any], request: Request, reading: Reading) -> Result:
    if reading.sample_weight is not None:
        raise ValueError(
            "sample_weight can't be used with batches that are read only once. Pass each batch and "
            "its weights to Moments.update, and fit the Moments. Or pass a list of the batches."
        )
    _check_one_pass(request, reading, "Pass list(X), or write the rows to a memory map")
    running = Running(extremes=request.needs_extremes)
    stream = Stream(running=running, device=usable_device(reading.device))
    reading.progress.start(1, None, "rows")
    for index, batch in each_batch(in_groups(batches)):
        seen = stream.running.n_samples
        stream = _with_batch(stream, batch, None, reading, where=f"In batch {index}")
        if not seen and stream.width:
            _check_width(request, reading, stream.width)
        reading.progress.advance(stream.running.n_samples - seen)
    stream.dropped.check(stream.running.n_samples, _FILL_BATCHES)
    return _solve(stream, request, reading)


def _fit_dask(X: Any, request: Request, reading: Reading) -> Result:
    """It can be read again, so a summary that falls short is made again with its factor."""
    _check_one_pass(request, reading, "Pass X.compute(), or write the rows to a zarr array")
    X = partitions.with_vectors_as_rows(X)
    _check_width(request, reading, width := partitions.width_of(X, reading.feature_axis))
    _check_room(width, HOST.free_memory, "this machine")
    running = Running(extremes=request.needs_extremes)
    stream = _summarise_dask(X, width, running, reading)
    if stream.fallback:
        warn_of_fallback(stream.fallback)
    stream.dropped.check(stream.running.n_samples, _FILL_DASK)
    result = _solve(stream, request, reading)
    assert stream.running.summary is not None
    if result.error <= request.tol or suits_a_stream(width, stream.running.summary.epsilon):
        return result
    stream = _summarise_dask(X, width, running._replace(always_factors=True), reading)
    return _solve(stream, request, reading)._replace(passes=2, is_rereadable=True)


def _solve(stream: Stream, request: Request, reading: Reading, device: Device = None) -> Result:
    """Step 2. The stream has taken step 1."""
    summary = stream.running.total()
    counts = (summary.n_samples, summary.total_weight) if summary else (0, 0.0)
    check_enough_rows(*counts, some_left_out=reading.missing == "drop")
    assert summary is not None
    request.check_shape(summary.n_samples, width := summary.origin.shape[-1])
    if request.needs_extremes and summary.extremes is None:
        raise ValueError(
            "scale='minmax' needs each column's range, which these Moments didn't keep. "
            "Collect them with Moments(extremes=True)."
        )
    work = 10 * width**3  # About the multiplications of a full eigendecomposition.
    engine = for_fitting(choose_engine(device, summary.engine, work))
    with engine.scope(), engine.quietly(width):
        engine.check_room_for_covariance(width)
        names = reading.names_for(width, stream.names)
        column_name = functools.partial(name_column, names)
        summary, request, result = summary.on(engine), request.for_columns(names), None
        if isinstance(engine, NumpyEngine) and width <= _direct.LONGEST_SIDE:
            result = _direct.decompose(Whole(summary), request)
        result = result or solve_summary(summary, request, column_name)
    return result._replace(
        has_int64=stream.has_int64,
        is_rereadable=False,
        ran_on=stream.ran_on or (engine.backend, engine.device),
        feature_names=names,
        feature_axis=stream.feature_axis,
    )


def _summarise_dask(X: Any, width: int, running: Running, reading: Reading) -> Stream:
    """Summarise each partition on its worker's device, and merge the summaries."""
    device = device_name(reading.device)
    # A worker is sent neither the weights of every partition nor the bar.
    on_worker = dataclasses.replace(reading, sample_weight=None, device=None, progress=Progress())

    def summarise(index: int, partition: Any, weights: Any) -> Stream:
        _check_room(width, partitions.worker_memory, "a worker")
        engine, fallback = find_engine(device, engine_of(partition))
        engine = for_fitting(engine)
        stream = Stream(
            running=running,
            device="cpu" if fallback else device,
            ran_on=(engine.backend, engine.device),
            fallback=fallback,
        )
        # Summing the rows that are held back is work for this task.
        stream = _with_batch(
            stream, partition, weights, on_worker, f"In partition {index}"
        ).settled()
        engine.wait()  # Later tasks may run on other streams.
        return stream

    with reading.progress.of_dask():
        weights, axis = reading.sample_weight, reading.feature_axis
        return partitions.reduce_rows(X, weights, axis, summarise, _merge)


def _merge(*parts: Stream) -> Stream:
    return _unless_refused(functools.reduce(operator.add, parts))


def _with_batch(stream: Stream, batch: Any, weights: Any, reading: Reading, where: str) -> Stream:
    """If the batch has a NaN that isn't allowed, its gaps are noted, and the error is held."""
    add = functools.partial(stream.with_batch, batch, weights, reading.feature_axis)
    try:
        with located(where):
            stream = add(drop=reading.missing == "drop")
    except BadValue as error:
        if not error.is_nan or stream.running.n_samples:
            raise
        try:
            stream = dataclasses.replace(add(drop=True), refusal=stream.refusal or error)
        except BadValue:  # It has infinity too, but the NaN came first.
            raise error from None
    return _unless_refused(stream)


def _unless_refused(stream: Stream) -> Stream:
    if stream.refusal and (stream.running.n_samples or not stream.dropped.empty):
        raise stream.refusal
    return stream


def _check_width(request: Request, reading: Reading, width: int) -> None:
    """Refuse what the width alone rules out, before data that can be read only once is used up."""
    request.check_shape(None, width)
    reading.names_for(width, None)


def _check_one_pass(request: Request, reading: Reading, to_fill: str) -> None:
    if request.solver not in ("auto", "covariance"):
        raise ValueError(
            f"solver={request.solver!r} reads the data several times, and this X can be read "
            "only once. Pass an array, a memory map or a list of batches, or solver='auto'."
        )
    if reading.missing in ("mean", "impute"):
        raise ValueError(
            f"missing={reading.missing!r} reads the data several times, and gpca can read this X "
            f"only once. {to_fill}."
        )


def _check_room(width: int, free: Callable[[], float], where: str) -> None:
    remedy = (
        "Store X with to_zarr and fit the zarr array, or fit X.compute(), with a small "
        "n_components: gpca can then read it again, and needs no covariance"
    )
    what = f"X is too wide for one pass: the covariance of {width:,} columns"
    check_room(what, square_bytes(width), free, where, remedy)
