"""Rotations of the loadings toward a simple structure, in which a feature loads on few components.

Varimax (Kaiser, 1958) scales each row of the loadings to length 1, and finds the orthogonal T for
which the squares of L T vary most within each column. Promax (Hendrickson and White, 1964) goes on
to fit, by least squares, the fourth powers of the varimax loadings with their signs, which lets
the components correlate. Both are defined as in R's `varimax` and `promax`.

For any T, the rotated loadings are L T and the rotated scores U T⁻ᵀ, with U the standardised
scores. Their product is still U Lᵀ, and the scores' correlations are (Tᵀ T)⁻¹.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from gpca._backends import Device, HostArray, guarded
from gpca._inputs import FeatureAxis
from gpca._inputs.arguments import check_choice
from gpca._model import Model
from gpca._model.derived import feature_correlations, inverse_deviations, row_map
from gpca._row_statistics import check_model, standardised_scores
from gpca._warnings import AccuracyWarning, warn
from gpca.interpret._tables import by_component, component_names

_PROMAX_POWER = 4
# With less of its variance on the components, a feature's direction is rounding.
_LEAST_SHOWN = 1e-14
_SLOW_GAIN = 1e-7  # Of the criterion for each feature, below which a step has nearly stalled.
_FLAT = 1e-9  # The slope of the criterion for each feature, in any plane, that counts as none.
_ROUNDING = 1e-14  # Of the criterion for each feature.
_MOST_STEPS = 10_000
_WORST_CONDITION = 1e6  # Of promax's T. Its square is that of the correlations, which lose digits.
_TIE = 1e-4  # As for the components, the first entry this near the largest is made positive.


class _RotatedScores:
    """The model's standardised scores times a matrix. A pickle holds only those two."""

    def __init__(self, model: Model, matrix: HostArray) -> None:
        self._given, names = (model, matrix), component_names(len(matrix), "RC")
        self.run = row_map(model, standardised_scores(model, then=matrix), names).run

    def __reduce__(self) -> tuple[Any, ...]:
        return _RotatedScores, self._given


@dataclass(frozen=True, eq=False)
class Rotation:
    """The rotated components of a model, from `rotate`.

    Attributes:
        loadings: A frame of shape (d, k), with the columns `RC1`, `RC2` and so on, the largest sum
            of squares first. For promax it is the pattern matrix.
        correlations: A frame of shape (k, k), of those between the rotated scores. For varimax
            it is the identity.
    """

    loadings: pd.DataFrame
    correlations: pd.DataFrame
    _map: _RotatedScores = field(repr=False)

    def __repr__(self) -> str:
        return f"Loadings\n{self.loadings}\n\nCorrelations\n{self.correlations}"

    @guarded
    def transform(self, X: Any, *, feature_axis: FeatureAxis = None, device: Device = None) -> Any:
        """The rotated scores, of variance 1. The arguments and result are `Model.transform`'s."""
        return self._map.run(X, feature_axis, device)


@guarded
def rotate(model: Model, method: Literal["varimax", "promax"] = "varimax") -> Rotation:
    """Turn the components so that each feature loads on few of them, which is easier to read.

    The rotated components span the same space, and together explain the same variance. All k are
    rotated, so truncate the model first. Each one's largest loading is positive. Null components
    stay last, with loadings and scores of 0.

    Args:
        model: A fitted model.
        method: `"varimax"`, with Kaiser's normalisation, keeps the scores uncorrelated. `"promax"`,
            with power 4, lets them correlate.

    Warns:
        AccuracyWarning: The search for the rotation did not converge.

    Examples:
        >>> import gpca
        >>> rotation = rotate(gpca.fit([[1, 1], [2, 3], [3, 2], [5, 4]], scale="correlation"))
        >>> rotation.loadings.max().round(2).tolist()
        [0.88, 0.88]
    """
    check_model(model)
    check_choice("method", method, ("varimax", "promax"))
    k, rank = model.n_components, int(np.count_nonzero(inverse_deviations(model)))
    turn = np.eye(k)
    if rank:
        is_shown = np.sum(feature_correlations(model) ** 2, axis=1) > _LEAST_SHOWN
        shown = model.loadings[is_shown, :rank] / np.sqrt(model.explained_variance[0])
        found = _varimax(shown)
        if method == "promax":
            found = found @ _promax(shown @ found)
        turn[:rank, :rank] = found @ _order_and_signs(shown @ found)
    inverse = np.asarray(np.linalg.inv(turn), np.float64)
    correlations = inverse @ inverse.T if method == "promax" else np.eye(k)
    names = component_names(k, "RC")
    return Rotation(
        loadings=by_component(model.loadings @ turn, model.feature_names, "RC"),
        correlations=by_component(correlations, names, "RC"),
        _map=_RotatedScores(model, inverse.T),
    )


def _varimax(loadings: HostArray) -> HostArray:
    """The orthogonal T, (k, k), at a maximum of the criterion, climbing from the identity."""
    unit = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    k = unit.shape[1]
    turn, last_move = np.eye(k), np.zeros((k, k))
    for _ in range(_MOST_STEPS):
        # The usual step goes to the orthogonal matrix nearest to the criterion's gradient.
        turned = unit @ turn
        squares = turned * turned
        stepped = _nearest_orthogonal(unit.T @ (turned * (squares - squares.mean(axis=0))))
        if np.vdot(stepped - turn, last_move) < 0:  # It swings about the maximum, so go halfway.
            stepped = _nearest_orthogonal(stepped + turn)
        gain = np.sum(np.var((unit @ stepped) ** 2, axis=0) - np.var(squares, axis=0))
        if gain > -_ROUNDING:
            turn, last_move = stepped, stepped - turn
        # That step also stalls at a minimum, where two standardised columns always start.
        if gain < _SLOW_GAIN:
            if (plane := _best_plane_rotation(unit @ turn)) is None:
                return turn
            turn = turn @ plane
    warn(
        f"Varimax did not converge in {_MOST_STEPS:,} steps, so other rotations of these {k} "
        "components are about as simple. Use model.truncate to rotate fewer.",
        AccuracyWarning,
    )
    return turn


def _nearest_orthogonal(matrix: HostArray) -> HostArray:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _best_plane_rotation(loadings: HostArray) -> HostArray | None:
    """The rotation of two components that raises the criterion most, or None if none does.

    Turning a pair by φ adds (a sin 4φ + b (cos 4φ - 1)) / 4 to it, with Kaiser's a and b.
    """
    d, k = loadings.shape
    squares = loadings * loadings
    second = loadings.T @ loadings / d
    third, fourth = (squares * loadings).T @ loadings / d, squares.T @ squares / d
    spread = np.subtract.outer(np.diag(second), np.diag(second))
    a = 4 * (third - third.T - spread * second)
    b = np.add.outer(np.diag(fourth), np.diag(fourth)) - 6 * fourth - spread**2 + 4 * second**2
    np.fill_diagonal(b, 0)
    if np.abs(a).max() <= _FLAT and b.min() >= -_FLAT:
        return None
    angles = np.arctan2(a, b) / 4
    gains = np.hypot(a, b) * np.sin(2 * angles) ** 2  # In a form that doesn't cancel.
    i, j = np.unravel_index(np.argmax(gains), gains.shape)
    cos, sin = np.cos(angles[i, j]), np.sin(angles[i, j])
    plane = np.eye(k)
    plane[np.ix_([i, j], [i, j])] = [[cos, -sin], [sin, cos]]
    return plane


def _promax(loadings: HostArray) -> HostArray:
    """The T that takes varimax loadings to promax ones, scaled to give scores of variance 1."""
    relative = loadings / np.abs(loadings).max(axis=0)  # A target column's size doesn't matter.
    turn = np.linalg.lstsq(loadings, np.sign(relative) * relative**_PROMAX_POWER)[0]
    turn /= np.linalg.norm(turn, axis=0)
    if not np.linalg.cond(turn) < _WORST_CONDITION:
        raise ValueError(
            "Promax would merge two of these components, as it does when one feature dominates "
            "several. Pass method='varimax', or fit with scale='correlation' or fewer components."
        )
    return np.asarray(turn * np.linalg.norm(np.linalg.inv(turn), axis=1))


def _order_and_signs(loadings: HostArray) -> HostArray:
    """The matrix that sorts the columns by their sums of squares, and fixes their signs."""
    sizes = np.abs(loadings)
    leading = np.argmax(sizes >= (1 - _TIE) * sizes.max(axis=0), axis=0)
    signs = np.sign(loadings[leading, np.arange(len(leading))])
    order = np.argsort(-np.sum(loadings**2, axis=0), kind="stable")
    return np.diag(signs)[:, order]
