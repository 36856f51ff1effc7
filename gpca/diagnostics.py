"""Which rows are odd: Hotelling's T² along the components, and the squared error off them."""

import functools
import numbers
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from gpca._backends import Array, Device, HostArray, engine_of, guarded, is_plain_tensor
from gpca._gaps import FilledFirst
from gpca._gaps.complete import drawn_in, variance_ratios
from gpca._inputs import FeatureAxis, axis_of_result, check_width, is_dask, is_frame
from gpca._inputs.arguments import check_flag
from gpca._inputs.host_blocks import host_blocks
from gpca._inputs.labelled import features_last
from gpca._model import Model
from gpca._model.derived import (
    fills_gaps,
    has_every_variance,
    inverse_deviations,
    rule_for_gaps,
    score_map,
    total_weight,
)
from gpca._model.shared import ratios
from gpca._projection.row_map import Function
from gpca._projection.to_host import host_rows
from gpca._row_statistics import (
    Residual,
    Statistic,
    check_model,
    kept_map,
    squared_lengths,
    standardised_scores,
)
from gpca._warnings import brief
from gpca.many import Models, _maps

__all__ = ["effective_rank", "spe", "spe_limit", "t2", "t2_limit"]

_SAME_ERROR = 1e-6  # Errors within this share of each other differ by rounding alone.
_ROWS_IN_TAIL = 2  # With fewer rows than this beyond it, a sample quantile rests on one row.
_MOST_LEVERAGE = 0.5  # Leaving a row out is judged to first order, which fails beyond this.
_LEAST_MARGIN = 1e-3  # Of a variance, over those left out. It only keeps a tie from dividing by 0.
# Gaps are drawn for a sample of about this many numbers, and no fewer rows than a quantile needs.
_SAMPLE_SIZE, _LEAST_SAMPLE = 2**20, 500


@guarded
def t2(
    model: Model | Models,
    X: Any,
    *,
    by_feature: bool = False,
    feature_axis: FeatureAxis = None,
    device: Device = None,
    groups: Any = None,
) -> Any:
    """Hotelling's T² of each row: the sum of its squared scores, each over its variance.

    It is large for a row that is far out along the components. Null components add nothing, and
    whitening makes no difference.

    Args:
        model: A fitted model, or `gpca.many.Models`, which take X as their `transform` does.
        X: Rows of any kind that `transform` takes. NaN spoils its own row alone, unless the model
            fills gaps.
        by_feature: Give each feature's part, so that a row of the result sums to its T². For a
            centred and scaled row z, the part of feature j is zⱼ Σₐ scoreₐ · componentsₐⱼ /
            varianceₐ. It is 0 for a feature at its mean, and negative for one that pulls the row
            back toward the centre.
        feature_axis: The axis that holds the features, above two dimensions.
        device: Where the arithmetic runs. It never changes the type that comes back.
        groups: For `Models`, the member of each row.

    Returns:
        What `transform` would, less the axis of the scores: shape (n,) on the data's device, a
            series for a dataframe, and lazy for Dask or an iterable of batches. With `by_feature`
            the shape is (n, d), and a dataframe's columns have the features' names.

    Examples:
        >>> import gpca
        >>> model = gpca.fit([[1, 1], [2, 3], [3, 2], [4, 4]], 1)
        >>> t2(model, [[5.5, 5.5], [8.5, 2.5]]).round(3)
        array([6., 6.])
        >>> t2(model, [[5.5, 5.5], [8.5, 2.5]], by_feature=True).round(3)
        array([[3., 3.],
               [6., 0.]])
    """
    if isinstance(model, Models):
        function = _maps.t2_parts if by_feature else _maps.t2
        return _by_member(model, function, X, by_feature, feature_axis, device, groups)
    _check_one(model, groups)
    if check_flag("by_feature", by_feature):
        return kept_map(model, _t2_by_feature, model.feature_names).run(X, feature_axis, device)
    return _each_row(model, _t2, "t2", X, feature_axis, device)


@guarded
def spe(
    model: Model | Models,
    X: Any,
    *,
    by_feature: bool = False,
    feature_axis: FeatureAxis = None,
    device: Device = None,
    groups: Any = None,
) -> Any:
    """The squared prediction error, or Q, of each row: its squared distance from the components.

    It is in the model's scaled units. Null components are left out of the model, so it catches a
    row that breaks an exact relation between the columns. The arguments and result are as in `t2`.
    With `by_feature`, a feature's part is the square of its residual. If the model fills gaps, a
    row's distance is that of the values that it has.

    Examples:
        >>> import gpca
        >>> model = gpca.fit([[1, 1], [2, 3], [3, 2], [4, 4]], 1)
        >>> spe(model, [[5.5, 5.5], [8.5, 2.5]]).round(3)
        array([ 0., 18.])
    """
    if isinstance(model, Models):
        function = _maps.spe_parts if by_feature else _maps.spe
        return _by_member(model, function, X, by_feature, feature_axis, device, groups)
    _check_one(model, groups)
    if check_flag("by_feature", by_feature):
        return kept_map(model, _spe_by_feature, model.feature_names).run(X, feature_axis, device)
    return _each_row(model, _spe, "spe", X, feature_axis, device)


@guarded
def t2_limit(model: Model, confidence: float = 0.99, *, fitted: bool = False) -> float:
    """The T² that a row stays under with this probability, if rows are normal and independent.

    With n rows and k components that aren't null, the limit for a fresh row is k (n² − 1) / (n (n −
    k)) times the quantile of F(k, n − k). For a fitted row it is (n − 1)² / n times the quantile of
    Beta(k / 2, (n − k − 1) / 2). With weights, n is their sum. It needs SciPy.

    Filled gaps lower the model's variances, so after a fit with gaps the limit for a fresh row is
    raised to suit one that is complete.

    Args:
        model: A fitted model.
        confidence: A probability strictly between 0 and 1.
        fitted: Give the limit for the rows that were fitted. They pull the model toward
            themselves, so in a small table none of them can reach the limit for fresh rows.

    Examples:
        >>> import gpca, numpy
        >>> model = gpca.fit(numpy.random.default_rng(0).standard_normal((20, 6)), 4)
        >>> round(t2_limit(model), 2), round(t2_limit(model, fitted=True), 2)
        (23.8, 10.22)
    """
    check_model(model)
    _check_confidence(confidence)
    k, n = _rank(model), total_weight(model)
    # With n − 1 components, every fitted row has the same T².
    if not 0 < k < (n - 1 if check_flag("fitted", fitted) else n):
        remedy = "Use model.truncate to keep fewer" if k > 1 else "Fit more rows"
        raise ValueError(
            f"T² has no limit with {k} varying components and {n:g} rows. "
            f"{remedy if k else 'Fit data that varies'}."
        )
    if fitted:
        return float((n - 1) ** 2 / n * _special().betaincinv(k / 2, (n - k - 1) / 2, confidence))
    # A weighted sum of χ² is nearly a χ² of the same mean and variance (Satterthwaite).
    weights = variance_ratios(model._result)[:k]
    freedom = weights.sum() ** 2 / np.sum(weights**2)
    quantile = _special().fdtri(freedom, n - k, confidence)
    return float(weights.sum() * (n - 1 / n) / (n - k) * quantile)


@guarded
def spe_limit(
    model: Model,
    X_train: Any,
    confidence: float = 0.99,
    *,
    robust: bool = False,
    feature_axis: FeatureAxis = None,
    device: Device = None,
) -> float:
    """The SPE that a fresh row stays under with this probability, judged from the fitted rows.

    A fit favours its own rows, so each error is first raised to about what it would be had the
    fit left the row out: it is divided by (1 − h)², where h is the row's leverage, at most ½. With
    σ² the mean variance that is left out, h = 1/n + Σ scoreₐ² / (varianceₐ − σ²) / (n − 1).

    The limit is the quantile of those errors if at least 2 lie beyond it.
    Otherwise they are taken to follow a scaled χ², and it is Student's prediction limit for their
    cube roots, which needs SciPy. The rows must be independent, and their weights are not used.

    Args:
        model: A model that leaves some of the variance out.
        X_train: The rows that were fitted, or a sample of them, of any kind. They are read
            once. Those with NaN are skipped. If the model fills gaps, each is instead drawn at
            random, with a fixed seed, so that the limit is that of a complete row.
        confidence: A probability strictly between 0 and 1.
        robust: For fitted rows that may hold outliers, which would raise a quantile above most of
            themselves. The limit is then the median of the errors' cube roots, plus the normal
            quantile times their scaled median absolute deviation, cubed. It is meant for
            those same rows, so their errors are not raised.
        feature_axis: The axis that holds the features, above two dimensions.
        device: Where the arithmetic runs.
    """
    check_model(model)
    _check_confidence(confidence)
    statistic = _spe if check_flag("robust", robust) else _left_out_spe
    if has_every_variance(model):
        raise ValueError(
            "This model keeps all the variance, so the fitted rows have no error to set a limit "
            "by. Use model.truncate to keep fewer components."
        )
    if fills_gaps(model) and not robust:
        X_train, feature_axis = _completed_sample(model, X_train, feature_axis), None
    result = kept_map(model, statistic, ("spe",)).run(X_train, feature_axis, device)
    errors = host_rows(result, 1, feature_axis)[:, 0].astype(np.float64)
    errors = errors[~np.isnan(errors)]
    if len(errors) < 2:
        raise ValueError(
            f"X_train has {len(errors)} usable row(s). Pass the rows that were fitted."
        )
    if np.isinf(errors).any():
        raise ValueError("The squared errors overflow. Pass X_train as float64, or fit with scale.")
    if robust:
        return _robust_limit(errors, confidence)
    if len(errors) * (1 - confidence) >= _ROWS_IN_TAIL:
        # At Weibull's position, the expected share of fresh rows above is exactly as asked.
        return float(np.quantile(errors, confidence, method="weibull"))
    # The cube root of a χ² is nearly normal (Wilson and Hilferty), so Student's limit applies.
    roots, n = np.cbrt(errors), len(errors)
    deviations = _special().stdtrit(n - 1, confidence) * (1 + 1 / n) ** 0.5
    return float(max(0, roots.mean() + deviations * roots.std(ddof=1)) ** 3)


@guarded
def effective_rank(model: Model | Models) -> Any:
    """How many components the variance is spread over: exp(−Σ p ln p) of the variance ratios p.

    It is r for r equal variances, and 0 if there is no variance. It needs every variance, so a
    model that leaves some out is refused. `Models` give an array like their `error`.
    """
    if isinstance(model, Models):
        return _effective_ranks(model)
    check_model(model)
    shares = model.explained_variance_ratio
    if not has_every_variance(model) and shares.sum() < 1 - 1e-12:
        raise ValueError(
            f"The effective rank needs every variance, and this model is truncated to "
            f"{model.n_components} of {min(model.n_samples, model.n_features)}, which explain "
            f"{shares.sum():.2%}. Fit with n_components=None."
        )
    shares = shares[shares > 0] / shares.sum()
    return float(np.exp(-shares @ np.log(shares))) if len(shares) else 0.0


def _effective_ranks(models: Models) -> Array:
    result, layout, xp = models._result, models._layout, models._layout.engine.xp
    with layout.engine.scope():
        shares = ratios(xp, result)
        explained = xp.sum(shares, axis=-1)
        is_cut = layout.engine.to_host((shares[:, -1] > 0) & (explained < 1 - 1e-12))
        if np.any(is_cut & (models.n_components < np.minimum(result.n_samples, models.n_features))):
            raise ValueError(
                "The effective rank needs every variance, and these models are truncated to "
                f"{models.n_components}. Fit with n_components=None."
            )
        shares = shares / xp.where(explained > 0, explained, 1.0)[:, None]
        entropy = -xp.sum(shares * xp.log(xp.where(shares == 0, 1.0, shares)), axis=-1)
        return models._like_public(xp.where(explained == 0, 0.0, xp.exp(entropy)))


def _check_one(model: object, groups: Any) -> None:
    check_model(model)
    if groups is not None:
        raise ValueError("groups is for Models, and this is one Model. Leave groups out.")


def _by_member(
    models: Models,
    function: _maps.Map,
    X: Any,
    by_feature: bool,
    feature_axis: FeatureAxis,
    device: Device,
    groups: Any,
) -> Array:
    if feature_axis not in (None, -1) or device is not None:
        raise ValueError(
            "Models have their features on the last axis, and work where X is. Leave out "
            "feature_axis and device."
        )
    d = models.n_features
    found = models._map(X, d, d if check_flag("by_feature", by_feature) else 1, function, groups)
    return found if by_feature else found[..., 0]


def _completed_sample(model: Model, X: Any, feature_axis: FeatureAxis) -> HostArray:
    """The rows, or a random sample of many, with their gaps drawn. Empty rows are left out."""
    d, rng = model.n_features, np.random.default_rng(0)
    most, rows, keys = max(_LEAST_SAMPLE, _SAMPLE_SIZE // d), np.empty((0, d)), np.empty(0)
    X = features_last(X, model._result.feature_dim, feature_axis)
    for block, table in host_blocks(X, feature_axis, model.feature_names):
        check_width(table, d, "the model has")
        block = block[~(np.isnan(block).all(axis=1) | np.isinf(block).any(axis=1))]
        rows, keys = np.concat([rows, block]), np.concat([keys, rng.random(len(block))])
        if len(keys) > most:
            kept = np.argpartition(keys, most)[:most]
            rows, keys = rows[kept], keys[kept]
    if not np.isnan(rows).any():
        return rows
    mean, scale = model.mean, model.scale
    with np.errstate(all="ignore"):
        start = (model.impute(rows) - mean) / scale
        return (
            drawn_in((rows - mean) / scale, start, model.components[: _rank(model)]) * scale + mean
        )


def _robust_limit(errors: HostArray, confidence: float) -> float:
    roots, quantile = np.cbrt(errors), NormalDist().inv_cdf
    middle = np.median(roots)
    # Half of a normal sample lies within the upper quartile's distance of its median.
    deviation = np.median(np.abs(roots - middle)) / quantile(0.75)
    if deviation <= _SAME_ERROR * middle:
        raise ValueError(
            "Over half of the rows have the same error, as repeats of one row do, so their spread "
            "can't set a robust limit. Pass each distinct row once, or pass robust=False."
        )
    return float(max(0, middle + quantile(confidence) * deviation) ** 3)


def _t2(model: Model) -> Statistic:
    return Statistic(squared_lengths, (standardised_scores(model),), width=1)


def _t2_by_feature(model: Model) -> Statistic:
    # T² = z · (z Pᵀ Λ⁻¹ P), and each feature has one term of that dot product.
    back = model.components * inverse_deviations(model)[:, None]
    parts = Residual(model, n_components=0), standardised_scores(model, then=back)
    return Statistic(_products, parts, width=model.n_features)


def _products(xp: Any, left: Array, right: Array) -> Array:
    return left * right


def _spe(model: Model) -> Function:
    return _of_residual(model, squared_lengths, width=1)


def _spe_by_feature(model: Model) -> Function:
    return _of_residual(model, _squares, width=model.n_features)


def _of_residual(model: Model, formula: Callable[..., Array], width: int) -> Function:
    statistic = Statistic(formula, (Residual(model, _rank(model)),), width)
    # A mean in a gap lies off the components, and would pass for a fault.
    is_by_means = rule_for_gaps(model) == "mean"
    return FilledFirst(model._unshrunk_filler, statistic) if is_by_means else statistic


def _squares(xp: Any, rows: Array) -> Array:
    return rows * rows


def _left_out_spe(model: Model) -> Statistic:
    k, formula = _rank(model), functools.partial(_raise_by_leverage, total_weight(model))
    variances = model.explained_variance[:k]
    # A row turns a component toward itself the more, the nearer its variance is to those left out.
    margins = variances - (model.total_variance - variances.sum()) / (model.n_features - k)
    weights = np.zeros(model.n_components)
    weights[:k] = np.maximum(margins, _LEAST_MARGIN * variances) ** -0.5
    scores = score_map(model, model.components / model.scale * weights[:, None])
    return Statistic(formula, (Residual(model, k), scores), width=1)


def _raise_by_leverage(n: float, xp: Any, residuals: Array, scores: Array) -> Array:
    errors, leverage = squared_lengths(xp, residuals), 1 / n + squared_lengths(xp, scores) / (n - 1)
    most = xp.ones_like(leverage) * _MOST_LEVERAGE  # `clip` would wait for a GPU.
    return errors / (1 - xp.minimum(leverage, most)) ** 2


def _rank(model: Model) -> int:
    """How many components have a variance that scores are divided by. They come first."""
    return int(np.count_nonzero(inverse_deviations(model)))


def _each_row(
    model: Model,
    statistic: Callable[[Model], Function],
    name: str,
    X: Any,
    feature_axis: FeatureAxis,
    device: Device,
) -> Any:
    result = kept_map(model, statistic, (name,)).run(X, feature_axis, device)
    if isinstance(result, Iterator):
        return (_only_column(batch, name, feature_axis) for batch in result)
    return _only_column(result, name, feature_axis)


def _only_column(result: Any, name: str, feature_axis: FeatureAxis) -> Any:
    if feature_axis is None and (type(result) is np.ndarray or is_plain_tensor(result)):
        return result.squeeze(-1) if result.ndim > 1 else result[0]
    if is_frame(result) or hasattr(result, "iloc") or hasattr(result, "map_partitions"):
        return result[name]
    axis = axis_of_result(feature_axis, result.ndim)
    if is_dask(result):
        return result.squeeze(axis)
    values = engine_of(result).xp.squeeze(result, axis=axis)
    return values if values.ndim else values[()]  # A NumPy scalar, for one row.


def _check_confidence(confidence: object) -> None:
    if not isinstance(confidence, numbers.Real) or not 0 < float(confidence) < 1:
        raise ValueError(
            f"confidence={brief(confidence)} is not strictly between 0 and 1. For 99%, pass 0.99."
        )


def _special() -> Any:
    try:
        from scipy import special
    except ImportError as error:
        raise ImportError(
            "The limits in gpca.diagnostics need SciPy. Install the diagnostics extra: in gpca's "
            'source folder, run pip install ".[diagnostics]".'
        ) from error
    return special
