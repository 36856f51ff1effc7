"""`fit`: check the arguments, take steps 1 and 2, and return the model for step 3."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from gpca import _decomposition, _direct
from gpca._backends import (
    FOR_TENSORS,
    HOST,
    Device,
    as_numpy,
    choose_engine,
    device_name,
    for_fitting,
    guarded,
)
from gpca._backends.threads import UNTHREADED
from gpca._decomposition import SOLVERS, Request, Solve, refuse_if_too_large
from gpca._decomposition.count import Count, check_count
from gpca._gaps import solve_with_gaps
from gpca._inputs import (
    FeatureAxis,
    Names,
    Progress,
    Rows,
    Table,
    as_table,
    check_width,
    drop_missing,
    is_batches,
    is_dask,
    is_last_axis,
    stack,
    with_best_remedy,
    with_small_integers,
)
from gpca._inputs.arguments import (
    Scale,
    check_choice,
    check_flag,
    check_scale,
    check_seed,
    check_tol,
    check_whiten,
)
from gpca._inputs.kinds import own_names
from gpca._inputs.reading import HOW_TO_FILL, Reading, check_feature_names, peek_names
from gpca._inputs.table import DOUBLE_EPSILON, SINGLE_EPSILON
from gpca._inputs.weights import check_enough_rows
from gpca._model import Model, model_of
from gpca._model.advice import warn_of
from gpca._moments import Moments
from gpca._result import Result, Whiten
from gpca._streams import fit_stream
from gpca._warnings import BadValue

# The dtypes that need no opening, by their codes, since a name is slow to get.
_EPSILONS = {"f": SINGLE_EPSILON, "d": DOUBLE_EPSILON} | dict.fromkeys("?bBhHiIlLqQ", 0.0)
_EXACT_COMPONENTS = contextvars.ContextVar("exact_components", default=False)


@contextlib.contextmanager
def exact_components(wanted: bool) -> Iterator[None]:
    """Within it, `fit` finds the components as closely as float64 allows, not just to √`tol`."""
    token = _EXACT_COMPONENTS.set(wanted)
    try:
        yield
    finally:
        _EXACT_COMPONENTS.reset(token)


@guarded
def fit(
    X: Any,
    n_components: Count = None,
    *,
    center: bool = True,
    scale: Scale = None,
    whiten: Whiten = False,
    sample_weight: Any = None,
    missing: Literal["raise", "drop", "mean", "impute"] = "raise",
    feature_axis: FeatureAxis = None,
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
        feature_axis: Above two dimensions, the axis that holds the features, or a tuple of
            axes, which are flattened in C order.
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
        DataWarning: The data is probably not what was meant, as when a component is too thin to
            whiten.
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
        scale=check_scale(scale, lambda: _peek_names(X, feature_axis, feature_names)),
        scale_names=None if scale is None or isinstance(scale, str) else own_names(scale),
        solver=check_choice("solver", solver, ("auto", *SOLVERS)),
        tol=check_tol(tol),
        seed=check_seed(seed),
        exact_components=_EXACT_COMPONENTS.get(),
    )
    whiten = check_whiten(whiten)
    check_choice("missing", missing, ("raise", "drop", "mean", "impute"))
    is_on_host = device is None or (isinstance(device, str) and device == "cpu")
    if not is_on_host:
        device_name(device)  # Refuses a bad name before any data is read.
    progress = check_flag("progress", progress)
    names = feature_names if feature_names is None else check_feature_names(feature_names)

    # Steps 1 and 2. A small array or CPU tensor that is to be read as it stands needs no opening.
    is_plain = sample_weight is None and is_last_axis(feature_axis, 2) and missing == "raise"
    solve: Solve = _solve
    is_plain = is_plain and is_on_host and names is None and not progress
    if is_plain and _is_small_array(array := X if type(X) is np.ndarray else as_numpy(X), request):
        request.check_shape(*array.shape)
        engine = HOST if array is X else FOR_TENSORS
        side = min(array.shape)
        with HOST.scope(), engine.quietly(side) if side > UNTHREADED else contextlib.nullcontext():
            result = _direct.solve(array, None, request, _EPSILONS[array.dtype.char])
        if result:
            if array is not X:
                result = result._replace(ran_on=(engine.backend, engine.device))
            return _model(result, request, whiten)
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
        if type(X).__module__.startswith("gpca.many"):
            raise TypeError(
                f"X is a gpca.many.{type(X).__name__}. Pass rows, or use gpca.many.fit."
            )
        is_list = isinstance(X, list | tuple)
        if isinstance(X, Moments) or is_dask(X) or (not is_list and is_batches(X)):
            result = fit_stream(X, request, reading)
        else:
            result = _fit_table(_open(X, feature_axis), request, reading, solve)
    return _model(result, request, whiten)


def _fit_table(table: Table, request: Request, reading: Reading, solve: Solve) -> Result:
    """Steps 1 and 2, for rows that can be read again."""
    check_width(table, None, "")
    request.check_shape(None, table.width)
    table.names = reading.names_for(table.width, table.names)
    request, unread = request.for_columns(table.names), table.before_reading()
    work = table.n_rows * table.width * unread.density * min(table.n_rows, table.width)
    engine = for_fitting(choose_engine(reading.device, table.home, work))
    with engine.scope(), engine.quietly(min(table.n_rows, table.width)):
        rows = Rows(table, engine, reading.sample_weight, reading.progress)
        _check_rows(rows, request)
        if unread is not table or reading.missing != "raise":
            # What can't be done is refused before anything is read.
            refuse_if_too_large(rows.with_table(unread), request)
        if reading.missing == "drop":
            drop_missing(rows).check(rows.n_samples, _how_to_fill(request, table))
            _check_rows(rows, request)
        if reading.missing == "mean" or reading.missing == "impute":
            result = solve_with_gaps(rows, request, reading.missing, solve)
        else:
            rows = with_small_integers(rows) if request.center and table.has_int64 else rows
            try:
                result = solve(rows, request).with_origin(rows.table.origin)
            except BadValue as error:
                raise with_best_remedy(error, rows) from None
    return result._replace(
        passes=rows.passes,
        has_int64=rows.table.has_int64,
        ran_on=(engine.backend, engine.device),
        feature_names=table.names,
        feature_axis=table.inner_axis,
        feature_dim=table.feature_dim,
    )


def _solve(rows: Rows, request: Request) -> Result:
    """Directly if the table is small, and otherwise by the solvers. They name any bad value."""
    table, engine = rows.table, rows.engine
    # On a GPU, the solvers launch and compile fewer kernels.
    if not (table.is_sparse or engine.on_gpu) and _direct.suits(table.n_rows, table.width, request):
        (((X, _, weights),),) = rows.scan(list, table.n_rows)
        weights = None if weights is None else engine.to_host(weights)
        if result := _direct.solve(engine.to_host(X), weights, request, table.epsilon):
            return result
    return _decomposition.solve(rows, request)


def _is_small_array(X: Any, request: Request) -> bool:
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in _EPSILONS
    return is_matrix and len(X) > 1 and X.size > 0 and _direct.suits(len(X), X.shape[1], request)


def _model(result: Result, request: Request, whiten: Whiten) -> Model:
    """Give any warnings, and keep the components for step 3, which is `Model.transform`."""
    result = result._replace(whiten=whiten) if whiten else result
    warn_of(result, request.tol)
    return model_of(result)


def _open(X: Any, feature_axis: FeatureAxis) -> Table:
    if isinstance(X, list | tuple) and not X:
        check_enough_rows(0, 0, some_left_out=False)
    return stack(X, feature_axis) if is_batches(X) else as_table(X, feature_axis)


def _peek_names(X: Any, feature_axis: FeatureAxis, given: Any) -> Names | None:
    if given is not None:
        return check_feature_names(given)
    return X._stream.names if isinstance(X, Moments) else peek_names(X, feature_axis)


def _check_rows(rows: Rows, request: Request) -> None:
    check_enough_rows(rows.n_samples, rows.total_weight, some_left_out=rows.table.n_rows > 0)
    request.check_shape(rows.n_samples, rows.table.width)


def _how_to_fill(request: Request, table: Table) -> str:
    count = request.n_components
    if isinstance(count, int) and count < min(table.width, table.n_rows - 1):
        return "To keep them, pass missing='impute', or missing='mean', which is quicker."
    return f"To keep them, fit {HOW_TO_FILL}."
