"""Data in and results out by scikit-learn's rules, where those differ from `gpca.fit`'s."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from gpca._backends import Device, engine_of, is_plain_tensor, sparse, stacks, usable_device
from gpca._inputs import (
    Rows,
    as_table,
    holds_vectors,
    is_dask,
    is_frame,
    refuse_bad_value,
    with_best_remedy,
)
from gpca._inputs.containers import is_torch_dataset, refuse_container
from gpca._model import Model
from gpca._warnings import BadValue, EmptyColumns

_IMPUTE = "Drop such rows, or put an imputer before this step."


def _is_plain(X: Any, least_rows: int) -> bool:
    """Whether scikit-learn's checks have nothing to say. They take longer than a small fit."""
    has_floats = X.dtype.char in "fd" if type(X) is np.ndarray else is_plain_tensor(X)
    return has_floats and X.ndim == 2 and len(X) >= least_rows and X.shape[1] > 0


def as_rows(X: Any, estimator: Any, least_rows: int) -> Any:
    """X itself if the core reads it in blocks; else what scikit-learn makes of it, or its error."""
    if _is_plain(X, least_rows):
        return X
    if is_dask(X) and hasattr(X, "dtype"):
        X = X.compute()  # As scikit-learn would, but keeping any mask.
    _refuse_masked(X)
    refuse_container(X)
    is_one_column = is_frame(X) and X.shape[1:] == (1,)
    if is_torch_dataset(X) or holds_vectors(X) or (is_one_column and not as_table(X).names):
        rows = as_table(X)  # scikit-learn counts the features by the shape, which these don't give.
        X = rows.read(slice(0, rows.n_rows))
    if is_frame(X) and not hasattr(X, "iloc") and (table := as_table(X)).names:
        X = X.select(table.names) if table.width < X.shape[1] else X  # The rest is a pandas index.
    shape: tuple[int, ...] = () if is_dask(X) else getattr(X, "shape", ())
    if len(shape) == 2 and not isinstance(X, np.ndarray) and shape[0] >= least_rows and shape[1]:
        return X.tocsr() if sparse.is_sparse(X) else X
    options = {"ensure_all_finite": False, "ensure_min_samples": least_rows, "input_name": "X"}
    X = check_array(X, accept_sparse=True, estimator=estimator, **options)
    # Python objects and long doubles are the dtypes that scikit-learn takes and the core doesn't.
    return check_array(X, dtype=np.float64, **options) if X.dtype.char in "Og" else X


def as_features(X: Any, estimator: Any, *, reset: bool = False, least_rows: int = 1) -> Any:
    """The same, once X has passed scikit-learn's rules for names. `reset` records its own."""
    if _is_plain(X, least_rows) and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    X = as_rows(X, estimator, least_rows)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if is_frame(X) and hasattr(X, "iloc") and not all(isinstance(c, str) for c in X.columns):
        X = X.copy(deep=False)  # To scikit-learn only strings are names; the rest are places.
        X.columns = getattr(estimator, "feature_names_in_", range(X.shape[1]))
    return X


def as_scores(X: Any, estimator: Any, n_components: int) -> Any:
    """The argument of `inverse_transform`, whose columns go by position."""
    X = as_rows(np.asarray(X) if is_frame(X) else X, estimator, 1)
    if X.shape[1] != n_components:
        raise ValueError(
            f"X has {X.shape[1]} columns, but there are {n_components} components. Pass what "
            "transform returned."
        )
    return X


def device_after(model: Model, device: Device) -> Device:
    """The device for what follows a fit. If the fit has warned of a fallback, nothing else does."""
    if device is None or model.info.device != "cpu":
        return device
    return usable_device(device, quietly=True)


def mapped(
    function: Callable[..., Any], X: Any, width: int, device: Device, dtype: Any = None
) -> Any:
    """The function's result as an array, which for a frame or with a `dtype` is NumPy's.

    Bad values show in the result, so X needs no pass of its own to find them.
    """
    if dtype is None and is_frame(X):
        dtype = np.float32 if as_table(X).is_narrow_float else np.float64
    out = None if dtype is None else np.empty((X.shape[0], width), dtype)
    result = function(X, feature_axis=None, device=device, out=out)
    xp = stacks.namespace_of(engine_of(result))
    if not xp.all(xp.isfinite(result)):
        table = as_table(X)
        with table.home.scope(), own_remedy():
            refuse_bad_value(Rows(table, table.home))
    return result


@contextlib.contextmanager
def own_remedy(whole: Any = None) -> Iterator[None]:
    """Replace the advice for NaN, since the estimators have no `missing` argument.

    `Moments` can't tell a column with no values from a batch's gaps, so pass the `whole` of X.
    """
    try:
        yield
    except BadValue as error:
        if whole is not None:
            table = as_table(whole)
            if isinstance(best := with_best_remedy(error, Rows(table, table.home)), EmptyColumns):
                raise best from None
        raise ValueError(f"{error.finding} {_IMPUTE if error.is_nan else error.remedy}") from None


def _refuse_masked(X: Any) -> None:
    """scikit-learn would drop the mask, and the values beneath it would be fitted."""
    parts = X if isinstance(X, list | tuple) else [X]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(
            "X has masked entries. To skip their rows, pass "
            "numpy.ma.compress_rows(numpy.ma.array(X)), with X.compute() for Dask. Or fill them "
            "with values."
        )
