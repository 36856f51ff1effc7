"""`fit`: check the arguments, take steps 1 and 2, and return the model for step 3."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from gpca import _decomposition, _short
from gpca._backends import HOST, Device, device_name, guarded
from gpca._decomposition import SOLVERS, Request, Solve, solve_summary
from gpca._decomposition.count import Count, check_count
from gpca._decomposition.finish import LARGEST_ERROR
from gpca._gaps import solve_with_gaps
from gpca._inputs import Names, Progress, match_names, name_column, with_best_remedy
from gpca._inputs.arguments import (
    check_choice,
    check_flag,
    check_scale,
    check_seed,
    check_tol,
    check_whiten,
)
from gpca._inputs.kinds import own_names
from gpca._model import Model, model_of
from gpca._model.advice import warn_of
from gpca._result import Result, Whiten
from gpca._sources import Missing, Reading, Source, open_source
from gpca._sources.naming import check_feature_names, peek_names
from gpca._warnings import BadValue

_EXACT_AXES = contextvars.ContextVar("exact_axes", default=False)


@contextlib.contextmanager
def exact_axes(wanted: bool) -> Iterator[None]:
    """Within it, `fit` finds the axes as closely as float64 allows, and not just to √`tol`."""
    token = _EXACT_AXES.set(wanted)
    try:
        yield
    finally:
        _EXACT_AXES.reset(token)


@guarded
def fit(
    X: Any,
    n_components: Count = None,
    *,
    center: bool = True,
    scale: Any = None,
    whiten: Whiten = False,
    sample_weight: Any = None,
    missing: Literal["raise", "drop", "mean", "impute"] = "raise",
    feature_axis: int | None = None,
    feature_names: Iterable[str | int] | None = None,
    device: Device = None,
    solver: Literal["auto", "covariance", "gram", "krylov"] = "auto",
    tol: float = 1e-5,
    seed: int = 0,
    progress: bool = False,
) -> Model:
    """Fit a principal component analysis, with every variance within `tol` of the exact one.

    Args:
        X: Rows are samples. An array of any library, a memory map, an h5py or zarr array, nested
            lists, a sparse matrix, a dataframe, a Dask collection, an iterable of batches or a
            `Moments`. A list or tuple of batches may be read again; another iterable is read once.
        n_components: A count; a fraction of the variance to exceed; `None` for min(n, d);
            `"mle"` for Minka's rule, which needs n ≥ d; or `"gavish-donoho"` for the optimal hard
            threshold. A rule keeps at least one component.
        center: `False` takes second moments about zero. The divisor is n - 1 either way.
        scale: Divide each column by its deviation with divisor n (`"standard"`) or n - 1
            (`"correlation"`), by its range (`"minmax"`), or by one of d positive numbers. The
            spread is measured about the mean even with `center=False`. A constant column gets 1.
        whiten: `True` gives the scores unit variance. `"zca"` then rotates them back to the
            features. `Model.whitened` adds a ridge or a power.
        sample_weight: Frequencies, or a boolean mask: weight 3 is the row three times. The divisor
            is their total - 1, so the total must exceed 1. A row of weight 0 may hold anything.
            They broadcast to the rows' axes. A list of batches may have a list of weights.
        missing: `"raise"` names the first NaN, and `"drop"` skips the rows that have one.
            `"mean"` fills each gap with its column's mean, and `"impute"` with the value that the
            model itself expects there, which needs a count of components. Those two need data
            that can be read again, and the model then fills gaps in `transform` too.
        feature_axis: Above two dimensions, the axis that holds the features.
        feature_names: A name for each column of data that has none, such as an array. Tables,
            plots and errors then use them, and `transform` matches a dataframe by them.
        device: Where the arithmetic runs. See `select_backend`.
        solver: `"covariance"`, `"gram"` for wide data, or `"krylov"` for a few components of
            large or sparse data. `"auto"` picks by shape.
        tol: The largest relative error allowed in a variance.
        seed: Seeds a private generator. No global random state is used.
        progress: Show a progress bar on standard error.

    Warns:
        AccuracyWarning: `tol` could not be met.
        DataWarning: The data is probably not what was meant, as when an axis is too thin to whiten.
        FallbackWarning: A GPU was asked for and the CPU was used.

    Examples:
        >>> import gpca
        >>> model = gpca.fit([[1, 1], [2, 3], [3, 2], [4, 4]], 1)
        >>> model.explained_variance_ratio.round(3)
        array([0.9])
        >>> model.transform([[4.0, 4.0]]).round(3)
        array([[2.121]])
    """
    request = Request(
        n_components=check_count(n_components),
        center=check_flag("center", center),
        scale=check_scale(scale, lambda: peek_names(X, feature_axis, feature_names)),
        solver=check_choice("solver", solver, ("auto", *SOLVERS)),
        tol=check_tol(tol),
        seed=check_seed(seed),
        exact_axes=_EXACT_AXES.get(),
    )
    whiten = check_whiten(whiten)
    check_choice("missing", missing, ("raise", "drop", "mean", "impute"))
    is_on_host = device is None or (isinstance(device, str) and device == "cpu")
    if not is_on_host:
        device_name(device)  # Refuses a bad name before any data is read.
    progress = check_flag("progress", progress)
    names = feature_names if feature_names is None else check_feature_names(feature_names)

    # Steps 1 and 2. A small NumPy array that is to be read as it stands needs no opening.
    is_plain = sample_weight is None and feature_axis is None and missing == "raise"
    solve: Solve = _short.solve
    if is_plain and is_on_host and names is None and not progress and _short.takes(X, request):
        if result := _short.solve_array(X, request):
            source = Source(engine=HOST, names=None, has_int64=False, ran_on=("numpy", "cpu"))
            return _model(result, request, source, whiten)
        solve = _decomposition.solve

    with contextlib.closing(Progress(progress)) as bar:
        reading = Reading(
            sample_weight=sample_weight,
            missing=missing,
            feature_axis=feature_axis,
            feature_names=names,
            device=device,
            progress=bar,
        )
        source = open_source(X, request, reading)
        request = _match_scale(request, scale, source.names)
        result = _solve_source(source, request, missing, solve)
        if result.error > request.tol and source.factorise:
            source = source.factorise()
            result = _solve_source(source, request, missing, solve)
    return _model(result, request, source, whiten)


def _solve_source(source: Source, request: Request, missing: Missing, solve: Solve) -> Result:
    """Call `solve`, through whatever the source needs around it, or skip step 1 if it is done."""
    with source.engine.scope():
        if source.summary is not None:  # Step 1 was taken as the data went by.
            column_name = functools.partial(name_column, source.names)
            return solve_summary(source.summary, request, column_name)
        assert source.rows is not None
        if missing == "mean" or missing == "impute":
            return solve_with_gaps(source.rows, request, missing, solve)
        try:
            return solve(source.rows, request).with_origin(source.rows.table.origin)
        except BadValue as error:
            raise with_best_remedy(error, source.rows) from None


def _model(result: Result, request: Request, source: Source, whiten: Whiten) -> Model:
    """Give any warnings, and keep the axes for step 3, which is `Model.transform`."""
    result = result._replace(
        ran_on=source.ran_on,
        passes=source.rows.passes if source.rows else source.passes,
        error=min(result.error, LARGEST_ERROR),
        feature_names=source.names,
        whiten=whiten,
    )
    rereadable = source.rows is not None or source.passes > 1
    warn_of(result, request.tol, rereadable=rereadable, has_int64=source.has_int64)
    return model_of(result)


def _match_scale(request: Request, scale: Any, names: Names | None) -> Request:
    """The request, with a scale that has labels put in the order of the columns."""
    if not names or not isinstance(request.scale, np.ndarray):
        return request
    given = own_names(scale) or tuple(range(len(request.scale)))
    if set(map(str, given)) == set(map(str, names)):
        return dataclasses.replace(request, scale=request.scale[match_names(given, names)])
    if given == tuple(range(len(given))):  # The default index names nothing.
        return request
    raise ValueError(
        "The index of scale doesn't hold the names of X's columns. Give it those names, or "
        "pass scale.to_numpy() to match by position."
    )
