"""What the rest of gpca may know of a model, beyond its public names."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HostArray
from gpca._gaps import FilledFirst
from gpca._inputs import Names
from gpca._projection import whitening
from gpca._projection.affine import Affine
from gpca._projection.row_map import Function, RowMap
from gpca._projection.scores import to_scores
from gpca._warnings import DataWarning, warn

if TYPE_CHECKING:
    from gpca._model import Model


def column_variances(model: Model) -> HostArray:
    """The variance of each scaled column about `mean`, (d,)."""
    return model._state.column_variances


def feature_correlations(model: Model) -> HostArray:
    """Each feature's correlation with each score, (d, k): 0 for a constant column or a null axis.

    A loading is the covariance of a scaled column with a standardised score, so all that is left
    is to divide by the column's deviation.
    """
    loadings, deviations = model.loadings, np.sqrt(column_variances(model))[:, None]
    ratios = np.divide(loadings, deviations, out=np.zeros(loadings.shape), where=deviations > 0)
    return np.asarray(np.clip(ratios, -1, 1) + 0.0)  # Adding 0 turns -0 into 0.


def feature_contributions(model: Model) -> HostArray:
    """Each feature's share of each axis, (d, k). A column sums to 1."""
    return np.square(model.components.T)


def total_weight(model: Model) -> float:
    """The sum of the fitted rows' weights, which without weights is their number."""
    return model._state.total_weight


def has_every_variance(model: Model) -> bool:
    """Whether the model leaves out no axis that varies."""
    is_complete = model.n_components == min(model.n_samples, model.n_features)
    return is_complete or not model.explained_variance[-1]


def rule_for_gaps(model: Model) -> str:
    """How the model fills gaps: "mean" or "impute", or "raise" if it doesn't."""
    return model._state.gaps.rule if model._state.gaps else "raise"


def fills_gaps(model: Model) -> bool:
    """Whether the model was fitted with missing="mean" or "impute"."""
    return model._state.gaps is not None


def row_map(model: Model, function: Function, names_out: Names | None) -> RowMap:
    """Run a function over rows of the model's features, read as `transform` reads them.

    That is, columns are matched by name, and gaps are filled first if the model fills them.
    """
    if fills_gaps(model):
        function = FilledFirst(model._filler, function)
    return RowMap(function, model.feature_names, names_out, "the model has")


def score_map(model: Model, weights: HostArray, second: HostArray | None = None) -> Affine:
    """The function row ↦ (row - mean) @ weights.T @ second, where `weights` combines the axes."""
    return to_scores(model._state, weights, rotation=second)


def variances_to_divide_by(model: Model) -> HostArray:
    """The variances, with 0 for the last axes if they are too near rounding to be magnified."""
    is_sound = np.arange(model.n_components) < model._state.whitening_rank
    return np.where(is_sound, model.explained_variance, 0.0)


def score_divisors(model: Model) -> HostArray:
    """What each score is divided by, (k,): 1 without whitening, and with it 0 for a null axis."""
    if not model.whiten:
        return np.ones(model.n_components)
    return whitening.divisors(variances_to_divide_by(model), model.whiten_ridge, model.whiten_power)


def score_factors(model: Model) -> HostArray:
    """What each score is multiplied by, (k,): one over its divisor, or 0 where that is 0."""
    return whitening.reciprocals(score_divisors(model))


def score_weights(model: Model) -> HostArray:
    """What takes centred rows to their scores, (k, d): whitened, but not rotated back by ZCA."""
    return model.components / model.scale * score_factors(model)[:, None]


def inverse_deviations(model: Model) -> HostArray:
    """One over each axis's standard deviation, and 0 for a null axis, whatever the whitening."""
    return whitening.reciprocals(np.sqrt(variances_to_divide_by(model)))


def thin_axes(model: Model) -> NDArray[np.bool_]:
    """Which axes are too thin to whiten without a ridge, though they aren't null, (k,)."""
    return whitening.thin_axes(variances_to_divide_by(model), model._state.epsilon)


def warn_if_too_thin(model: Model) -> None:
    """Warn if the model's whitening magnifies an axis that is thinner than the data's rounding."""
    if not (model.whiten and model.whiten_power) or model.whiten_ridge:
        return
    state, variances = model._state, variances_to_divide_by(model)
    mean_squares = (state.mean / state.scale) ** 2 + state.column_variances
    is_rounding = whitening.rounding_axes(variances, state.components, mean_squares, state.epsilon)
    if not (thin := np.flatnonzero(thin_axes(model) | is_rounding)).size:
        return
    deviations, first = np.sqrt(variances), int(thin[0])
    # A ridge of a hundred times an axis's variance shrinks its scores to a tenth.
    ridge = f"1e{np.ceil(np.log10(np.clip(100 * variances[first] / variances[0], 1e-6, 0.1))):.0f}"
    finding = (
        f"Whitening magnifies {thin.size} axis(es), from PC{first + 1} on, whose deviation is as "
        f"little as {deviations[thin[-1]] / deviations[0]:.0e} times the first. That is below the "
        "data's precision, so the least noise in a new row will swamp its other scores."
    )
    remedy = (
        f"Use model.whitened({model.whiten!r}, ridge={ridge}), or keep {max(first, 1)} "
        "component(s). If the columns are only in different units, fit with scale='standard'."
    )
    warn(DataWarning(finding, remedy, n_components=max(first, 1), scale="standard"))
