"""Open any `X` for a fit: as rows that can be read again, or as a summary of rows that can't."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpca._backends import Device, Engine, choose_engine, for_fitting, warn_of_fallback
from gpca._covariance.factor import suits_a_stream
from gpca._covariance.summary import LARGEST_WEIGHT, LEAST_WEIGHT, Summary
from gpca._decomposition import Request, refuse_if_too_large
from gpca._decomposition.count import check_count_fits
from gpca._inputs import (
    Names,
    Progress,
    Rows,
    Table,
    as_table,
    check_width,
    drop_missing,
    is_batches,
    is_dask,
    stack,
    with_small_integers,
)
from gpca._moments import Moments, contents_of, device_of, dropped_from, width_of
from gpca._sources import streams
from gpca._sources.naming import names_for
from gpca._streaming import partitions

Missing = Literal["raise", "drop", "mean", "impute"]

# How to keep the rows that have gaps. Filling them takes data that can be read again.
_FILL = "with missing='mean', or with missing='impute' and a small n_components"
_FILL_BATCHES = f"To keep them, fit a list of the batches {_FILL}."
_FILL_DASK = f"To keep them, fit X.compute(), or X stored by to_zarr, {_FILL}."


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The arguments of `fit` that say how to read the data, and where."""

    sample_weight: Any
    missing: Missing
    feature_axis: int | None
    feature_names: Names | None
    device: Device
    progress: Progress


@dataclass(frozen=True, kw_only=True)
class Source:
    """Data that is ready to be fitted. It has either `rows` or a `summary`."""

    engine: Engine
    names: Names | None
    has_int64: bool
    ran_on: tuple[str, str]  # The backend and the device that read the data.
    rows: Rows | None = None
    summary: Summary | None = None
    # For a summary of rows that could be read again: how to, for their triangular factor.
    factorise: Callable[[], "Source"] | None = None
    passes: int = 1  # Those that made the summary.


def open_source(X: Any, request: Request, reading: Reading) -> Source:
    """Check the data against the request. Data that can be read only once is read here."""
    if isinstance(X, Moments):
        _check_no_filling(reading, "Pass the rows themselves, as an array or a list of batches")
        _check_not_too_late(request, reading)
        device = device_of(X) if reading.device is None else reading.device
        dropped_from(X).check(X.n_samples, _FILL_BATCHES)
        return _open_moments(X, request, reading, device)
    if type(X).__module__.startswith("gpca.many"):
        raise TypeError(f"X is a gpca.many.{type(X).__name__}. Pass rows, or use gpca.many.fit.")
    if is_dask(X):
        return _open_dask(X, request, reading)
    if isinstance(X, list | tuple) and not X:
        raise ValueError("X has no rows. Pass at least 2 rows that take part.")
    if not is_batches(X):
        return _open_table(as_table(X, reading.feature_axis), request, reading)
    if isinstance(X, list | tuple):
        return _open_table(stack(X, reading.feature_axis), request, reading)
    if reading.sample_weight is not None:
        raise ValueError(
            "sample_weight can't be used with batches that are read only once. Pass each batch and "
            "its weights to Moments.update, and fit the Moments. Or pass a list of the batches."
        )
    return _open_stream(X, request, reading)


def _open_table(table: Table, request: Request, reading: Reading) -> Source:
    check_width(table, None, "")
    _check_shape(request, None, table.width)
    table.names = names_for(table.width, table.names, reading.feature_names)
    unread = table.before_reading()
    work = table.n_rows * table.width * unread.density * min(table.n_rows, table.width)
    engine = for_fitting(choose_engine(reading.device, table.home, work))
    with engine.scope():
        rows = Rows(table, engine, reading.sample_weight, reading.progress)
        _check_rows(rows.n_samples, rows.total_weight, some_left_out=table.n_rows > 0)
        _check_shape(request, rows.n_samples, table.width)
        if unread is not table or reading.missing != "raise":
            # What can't be done is refused before anything is read.
            refuse_if_too_large(rows.with_table(unread), request)
        if reading.missing == "drop":
            dropped = drop_missing(rows)
            dropped.check(rows.n_samples, _how_to_fill(request, table))
            _check_rows(rows.n_samples, rows.total_weight, some_left_out=True)
            _check_shape(request, rows.n_samples, table.width)
        if request.center and reading.missing in ("raise", "drop"):
            rows = with_small_integers(rows)
    return Source(
        engine=engine,
        names=table.names,
        has_int64=rows.table.has_int64,
        ran_on=(engine.name, engine.device),
        rows=rows,
    )


def _open_stream(batches: Any, request: Request, reading: Reading) -> Source:
    _check_one_pass(request)
    missing = _check_no_filling(reading, "Pass list(X), or write the rows to a memory map")
    moments = Moments(reading.device, extremes=request.needs_extremes)
    streams.from_batches(
        batches,
        moments,
        missing=missing,
        feature_axis=reading.feature_axis,
        check_width=functools.partial(_check_width, request, reading),
        progress=reading.progress,
    )
    dropped_from(moments).check(moments.n_samples, _FILL_BATCHES)
    return _open_moments(moments, request, reading, device=None)


def _open_dask(X: Any, request: Request, reading: Reading) -> Source:
    _check_one_pass(request)
    missing = _check_no_filling(reading, "Pass X.compute(), or write the rows to a zarr array")
    X = partitions.with_vectors_as_rows(X)
    _check_width(request, reading, width := partitions.width_of(X, reading.feature_axis))

    def read(*, always_factors: bool) -> Source:
        with reading.progress.of_dask():
            gathered = streams.from_dask(
                X,
                sample_weight=reading.sample_weight,
                missing=missing,
                feature_axis=reading.feature_axis,
                device=reading.device,
                extremes=request.needs_extremes,
                always_factors=always_factors,
            )
        if not always_factors:  # The first reading has said all that there is to say.
            if gathered.fallback:
                warn_of_fallback(gathered.fallback)
            gathered.dropped.check(gathered.moments.n_samples, _FILL_DASK)
        source = _open_moments(gathered.moments, request, reading, device=None)
        return dataclasses.replace(source, ran_on=gathered.ran_on, passes=1 + always_factors)

    source = read(always_factors=False)
    assert source.summary is not None
    if suits_a_stream(width, source.summary.epsilon):  # It has a factor, if it needs one.
        return source
    return dataclasses.replace(source, factorise=functools.partial(read, always_factors=True))


def _open_moments(moments: Moments, request: Request, reading: Reading, device: Device) -> Source:
    contents, width = contents_of(moments), width_of(moments) or 1
    summary = contents.summary
    n_samples, total_weight = (summary.n_samples, summary.total_weight) if summary else (0, 0.0)
    _check_rows(n_samples, total_weight, some_left_out=reading.missing == "drop")
    _check_shape(request, n_samples, width)
    assert summary is not None
    if request.needs_extremes and summary.extremes is None:
        raise ValueError(
            "scale='minmax' needs each column's range, which these Moments didn't keep. "
            "Collect them with Moments(extremes=True)."
        )
    work = 10 * width**3  # About the multiplications of a full eigendecomposition.
    engine = for_fitting(choose_engine(device, summary.engine, work))
    with engine.scope():
        engine.check_room_for_covariance(width)
        return Source(
            engine=engine,
            names=names_for(width, contents.names, reading.feature_names),
            has_int64=contents.has_int64,
            ran_on=(engine.name, engine.device),
            summary=summary.on(engine),
        )


def _how_to_fill(request: Request, table: Table) -> str:
    count = request.n_components
    if isinstance(count, int) and count < min(table.width, table.n_rows - 1):
        return "To keep them, pass missing='impute', or missing='mean', which is quicker."
    return f"To keep them, fit {_FILL}."


def _check_rows(n_samples: int, total_weight: float, *, some_left_out: bool) -> None:
    if not n_samples:
        cause = " left: each has weight 0 or a missing value" if some_left_out else ""
        raise ValueError(f"X has no rows{cause}. Pass at least 2 rows that take part.")
    if n_samples == 1 and total_weight <= 1:
        raise ValueError("There is only one row to use, which has no variance. Pass at least 2.")
    if not LEAST_WEIGHT < total_weight < LARGEST_WEIGHT:
        raise ValueError(
            f"The total weight is {total_weight:g}. Weights are frequencies, and the divisor is "
            "their total - 1, so it must be well above 1, and finite. Scale them to sum to the "
            "number of rows."
        )


def _check_shape(request: Request, n_samples: int | None, width: int) -> None:
    check_count_fits(request.n_components, n_samples, width)
    if isinstance(scale := request.scale, np.ndarray) and len(scale) != width:
        raise ValueError(
            f"scale has {len(scale)} numbers, but X has {width} columns. Pass one for each."
        )


def _check_width(request: Request, reading: Reading, width: int) -> None:
    """Refuse what the width alone rules out, before data that can be read only once is used up."""
    _check_shape(request, None, width)
    names_for(width, None, reading.feature_names)


def _check_one_pass(request: Request) -> None:
    if request.solver not in ("auto", "covariance"):
        raise ValueError(
            f"solver={request.solver!r} reads the data several times, and this X can be read "
            "only once. Pass an array, a memory map or a list of batches, or solver='auto'."
        )


def _check_no_filling(reading: Reading, remedy: str) -> Literal["raise", "drop"]:
    if reading.missing == "mean" or reading.missing == "impute":
        raise ValueError(
            f"missing={reading.missing!r} reads the data several times, and gpca can read this X "
            f"only once. {remedy}."
        )
    return reading.missing


def _check_not_too_late(request: Request, reading: Reading) -> None:
    _check_one_pass(request)
    given = {
        "sample_weight": reading.sample_weight is not None,
        "feature_axis": reading.feature_axis is not None,
        "missing": reading.missing != "raise",
    }
    if late := [name for name in given if given[name]]:
        raise ValueError(f"{late[0]} comes too late for Moments. Pass it to Moments.update.")
