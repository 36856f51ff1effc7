"""Loadings, correlations, contributions and cos², of the features and of the rows."""

import functools
from typing import Any

import pandas as pd

from gpca._backends import Array, Device, HostArray, guarded
from gpca._inputs import FeatureAxis, Names
from gpca._model import Model
from gpca._model.derived import feature_contributions, feature_correlations, score_map, total_weight
from gpca._row_statistics import (
    Residual,
    Statistic,
    check_model,
    kept_map,
    standardised_scores,
)
from gpca.interpret._supplementary import correlate


@guarded
def loadings(model: Model) -> pd.DataFrame:
    """`model.loadings` with names, (d, k): each component times the deviation of its scores.

    With `scale="correlation"`, they are the features' correlations with the scores.

    Examples:
        >>> import gpca, pandas
        >>> table = pandas.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})
        >>> loadings(gpca.fit(table)).round(3)
             PC1    PC2
        a  1.225  0.408
        b  1.225 -0.408
    """
    check_model(model)
    return by_component(model.loadings, model.feature_names)


@guarded
def correlations(
    model: Model,
    X: Any = None,
    extra: Any = None,
    *,
    sample_weight: Any = None,
    feature_axis: FeatureAxis = None,
    device: Device = None,
) -> pd.DataFrame:
    """The correlation of each feature, or of each supplementary column, with each score.

    From the model alone, they hold for the fitted rows with their weights. A model fitted with
    `center=False` doesn't know the columns' means, so its figures are cosines about zero. With
    `X`, they are always Pearson's. A constant column or a null component gives 0.

    Args:
        model: A fitted model.
        X: Rows of any kind that `transform` takes. They are read in blocks.
        extra: Columns that the fit didn't use: one column, or a table of any kind, with a row for
            each row of `X`. Or the name, or a list of names, of columns of the frame `X`. Each
            column is judged by the rows in which it has a value, and is NaN if there are none.
            `None` stands for the model's own features in `X`.
        sample_weight: A frequency for each row of `X`, as in `fit`.
        feature_axis: The axis of `X` that holds the features, above two dimensions. `extra`
            then has the rows flattened, in C order.
        device: Where the scores are worked out.

    Returns:
        A row for each feature or supplementary column, and a column for each component.

    Examples:
        >>> import gpca, pandas
        >>> table = pandas.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4], "age": [9, 7, 5, 1]})
        >>> model = gpca.fit(table[["a", "b"]])
        >>> correlations(model).round(3)
             PC1    PC2
        a  0.949  0.316
        b  0.949 -0.316
        >>> correlations(model, table, "age").round(3)
               PC1    PC2
        age -0.956 -0.239
    """
    check_model(model)
    if X is None:
        if extra is not None or sample_weight is not None:
            raise TypeError(
                "extra and sample_weight describe the rows of X, which is missing. Call "
                "correlations(model, X, extra)."
            )
        return by_component(feature_correlations(model), model.feature_names)
    return by_component(*correlate(model, X, extra, sample_weight, feature_axis, device))


@guarded
def contributions(
    model: Model, X: Any = None, *, feature_axis: FeatureAxis = None, device: Device = None
) -> Any:
    """Each feature's share of each component, or with `X` each row's. A column sums to 1.

    A feature's share is the square of its entry in `components`. A row's is its squared score over
    (n − 1) times the component's variance, so the sum is 1 over the rows that were fitted. If they
    had weights, n is their sum, and the share is that of weight 1: multiply it by the row's weight.
    No row contributes to a null component.

    Args:
        model: A fitted model.
        X: Rows of any kind that `transform` takes.
        feature_axis: The axis that holds the features, above two dimensions.
        device: Where the arithmetic runs. It never changes the type that comes back.

    Returns:
        A frame of shape (d, k), or with `X` what `transform` would give, of shape (n, k).

    Examples:
        >>> import gpca
        >>> X = [[1, 1], [2, 3], [3, 2], [4, 4]]
        >>> contributions(gpca.fit(X, 1), X).round(3).T
        array([[0.5, 0. , 0. , 0.5]])
    """
    check_model(model)
    if X is None:
        return by_component(feature_contributions(model), model.feature_names)
    names = component_names(model.n_components)
    return kept_map(model, _row_contributions, names).run(X, feature_axis, device)


@guarded
def cos2(
    model: Model, X: Any = None, *, feature_axis: FeatureAxis = None, device: Device = None
) -> Any:
    """The share of a feature's variance, or of a row's squared distance, that a component shows.

    A feature's share is its squared correlation with the score. A row's is its squared score over
    its squared distance from the centre, in scaled units. Either sums to 1 over all the components,
    so the sum over those that the model keeps says how well they show it. A constant column, or a
    row at the very centre, gives 0. The arguments and the result are as in `contributions`.

    Examples:
        >>> import gpca
        >>> X = [[1, 1], [2, 3], [3, 2], [4, 4]]
        >>> cos2(gpca.fit(X, 1), X).round(3).T
        array([[1., 0., 0., 1.]])
    """
    check_model(model)
    if X is None:
        return by_component(feature_correlations(model) ** 2, model.feature_names)
    return kept_map(model, _row_cos2, component_names(model.n_components)).run(
        X, feature_axis, device
    )


def component_names(count: int, prefix: str = "PC") -> Names:
    return tuple(f"{prefix}{i + 1}" for i in range(count))


def by_component(values: HostArray, names: Names | None, prefix: str = "PC") -> pd.DataFrame:
    """A frame of the caller's own, with a column for each component."""
    index, columns = (
        None if names is None else list(names),
        component_names(values.shape[1], prefix),
    )
    return pd.DataFrame(values, index=index, columns=list(columns), copy=True)


def _row_contributions(model: Model) -> Statistic:
    formula = functools.partial(_squares_over, total_weight(model) - 1)
    return Statistic(formula, (standardised_scores(model),), width=model.n_components)


def _squares_over(divisor: float, xp: Any, scores: Array) -> Array:
    return scores * scores / divisor


def _row_cos2(model: Model) -> Statistic:
    parts = score_map(model, model.components / model.scale), Residual(model, n_components=0)
    return Statistic(_squared_cosines, parts, width=model.n_components)


def _squared_cosines(xp: Any, scores: Array, scaled: Array) -> Array:
    squared = xp.sum(scaled * scaled, axis=-1, keepdims=True)
    is_away = xp.astype(squared != 0, squared.dtype)
    shares = scores * scores * is_away / (squared + (1 - is_away))
    # Near the centre, the rounding of the scores could take a share above 1.
    return xp.minimum(shares, xp.ones_like(squared))
