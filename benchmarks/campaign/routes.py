"""The ways in which a table reaches gpca. Each gives a `Model`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpca
from benchmarks.campaign.draw import DECAYED_BATCHES, Fit, Table
from benchmarks.data import Array

READ_ONCE = ("stream", "moments", "many moments", "IncrementalPCA")
_BATCHES = 3


def run(table: Table, fit: Fit) -> tuple[gpca.Model, Array | None]:
    """The model, and for `TruncatedSVD` its `explained_variance_`."""
    result = FORMS[fit.form](table, fit)
    if isinstance(result, gpca.Model):
        return result, None
    return result.model_, result.explained_variance_ if fit.form == "TruncatedSVD" else None


def _batches(table: Table, count: int) -> list[Any]:
    X = table.values
    if table.gaps is not None:
        is_float = X.dtype.kind == "f"
        X = np.where(table.gaps, np.nan, X) if is_float else np.ma.array(X, mask=table.gaps)
    if not table.is_sparse:
        return np.array_split(X, count)
    from scipy.sparse import csr_array

    return [csr_array(part) for part in np.array_split(X, count)]


def _split(weights: Array | None, count: int) -> list[Array | None]:
    return [None] * count if weights is None else np.array_split(weights, count)


def _fitted(data: Any, table: Table, fit: Fit, **options: Any) -> gpca.Model:
    options |= {"center": table.center, "scale": table.scale, "tol": fit.tol, "seed": fit.seed}
    return gpca.fit(data, fit.n_components, solver=fit.solver, **options)


def _whole(table: Table, fit: Fit) -> gpca.Model:
    (X,) = _batches(table, 1)
    return _fitted(X, table, fit, sample_weight=table.decayed_weights, missing=table.missing)


def _list(table: Table, fit: Fit) -> gpca.Model:
    weights = None if table.decayed_weights is None else _split(table.decayed_weights, _BATCHES)
    batches = _batches(table, _BATCHES)
    return _fitted(batches, table, fit, sample_weight=weights, missing=table.missing)


def _stream(table: Table, fit: Fit) -> gpca.Model:
    return _fitted(iter(_batches(table, _BATCHES)), table, fit, missing=table.missing)


def _moments(table: Table, fit: Fit) -> gpca.Model:
    count = DECAYED_BATCHES if table.forgetting else _BATCHES
    moments = gpca.Moments(extremes=table.scale == "minmax")
    for batch, weights in zip(_batches(table, count), _split(table.weights, count), strict=True):
        moments = (moments * (table.forgetting or 1)).update(batch, weights, table.missing)
    return _fitted(moments, table, fit)


def _fitted_among_many(data: Any, table: Table, fit: Fit, **options: Any) -> gpca.Model:
    options |= {"center": table.center, "scale": table.scale, "tol": fit.tol}
    return gpca.many.fit(data, fit.n_components, **options)[1]


def _beside_its_mirror(X: Array) -> Array:
    """A stack whose second member is X, and whose first has the columns reversed."""
    return np.stack([X[:, ::-1], X])


def _many(table: Table, fit: Fit) -> gpca.Model:
    weights = None if table.decayed_weights is None else table.decayed_weights[None]
    return _fitted_among_many(_beside_its_mirror(table.values), table, fit, sample_weight=weights)


def _many_moments(table: Table, fit: Fit) -> gpca.Model:
    count, moments = DECAYED_BATCHES if table.forgetting else _BATCHES, gpca.many.Moments()
    for batch, weights in zip(_batches(table, count), _split(table.weights, count), strict=True):
        moments *= table.forgetting or 1
        moments.update(_beside_its_mirror(batch), None if weights is None else weights[None])
    return _fitted_among_many(moments, table, fit)


def _pca(table: Table, fit: Fit) -> Any:
    return gpca.sklearn.PCA(fit.n_components, scale=table.scale).fit(*_batches(table, 1))


def _incremental_pca(table: Table, fit: Fit) -> Any:
    estimator = gpca.sklearn.IncrementalPCA(fit.n_components, scale=table.scale)
    for batch in _batches(table, _BATCHES):
        estimator.partial_fit(batch)
    return estimator


def _truncated_svd(table: Table, fit: Fit) -> Any:
    return gpca.sklearn.TruncatedSVD(fit.n_components).fit(*_batches(table, 1))


FORMS: dict[str, Callable[[Table, Fit], Any]] = {
    "whole": _whole,
    "list": _list,
    "stream": _stream,
    "moments": _moments,
    "many": _many,
    "many moments": _many_moments,
    "PCA": _pca,
    "IncrementalPCA": _incremental_pca,
    "TruncatedSVD": _truncated_svd,
}
