"""What the rest of gpca may know of a model, beyond its public names."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpca._backends import HostArray
from gpca._gaps import FilledFirst
from gpca._inputs import Names
from gpca._projection import whitening
from gpca._projection.affine import Affine
from gpca._projection.row_map import Function, RowMap
from gpca._projection.scores import to_scores

if TYPE_CHECKING:
    from gpca._model import Model


def column_variances(model: Model) -> HostArray:
    """The variance of each scaled column about `mean`, (d,)."""
    return np.asarray(model._result.column_variances)


def feature_correlations(model: Model) -> HostArray:
    """Each feature's correlation with each score, (d, k): 0 where either has no variance.

    A loading is the covariance of a scaled column with a standardised score, so all that is left
    is to divide by the column's deviation.
    """
    loadings, deviations = model.loadings, np.sqrt(column_variances(model))[:, None]
    ratios = np.divide(loadings, deviations, out=np.zeros(loadings.shape), where=deviations > 0)
    return np.asarray(np.clip(ratios, -1, 1) + 0.0)  # Adding 0 turns -0 into 0.


def feature_contributions(model: Model) -> HostArray:
    """Each feature's share of each component, (d, k). A column sums to 1."""
    return np.square(model.components.T)


def total_weight(model: Model) -> float:
    """The sum of the fitted rows' weights, which without weights is their number."""
    return float(model._result.total_weight)


def has_every_variance(model: Model) -> bool:
    """Whether the model leaves out no component that varies."""
    is_complete = model.n_components == min(model.n_samples, model.n_features)
    return is_complete or not model.explained_variance[-1]


def rule_for_gaps(model: Model) -> str:
    """How the model fills gaps: "mean" or "impute", or "raise" if it doesn't."""
    return model._result.gaps.rule if model._result.gaps else "raise"


def fills_gaps(model: Model) -> bool:
    """Whether the model was fitted with missing="mean" or "impute"."""
    return model._result.gaps is not None


def row_map(model: Model, function: Function, names_out: Names | None) -> RowMap:
    """Run a function over rows of the model's features, read as `transform` reads them.

    That is, columns are matched by name, and gaps are filled first if the model fills them. A
    function that fills them in a way of its own is left to.
    """
    if fills_gaps(model) and not isinstance(function, FilledFirst):
        function = FilledFirst(model._score_filler, function)
    dim = model._result.feature_dim
    return RowMap(function, model.feature_names, names_out, "the model has", feature_dim=dim)


def score_map(model: Model, weights: HostArray, second: HostArray | None = None) -> Affine:
    """The function row ↦ (row - mean) @ weights.T @ second, where `weights` mixes components."""
    return to_scores(model._result, weights, rotation=second)


def score_divisors(model: Model) -> HostArray:
    """What each score is divided by, (k,): 1 without whitening, and with it 0 if it is null."""
    return np.asarray(whitening.divisors(np, model._result))


def score_weights(model: Model) -> HostArray:
    """What takes centred rows to their scores, (k, d): whitened, but not rotated back by ZCA."""
    return np.asarray(whitening.score_weights(np, model._result))


def inverse_deviations(model: Model) -> HostArray:
    """One over each score's standard deviation, and 0 if it is null, whatever the whitening."""
    variances = whitening.sound_variances(np, model._result)
    return np.asarray(whitening.reciprocals(np, np.sqrt(variances)))
