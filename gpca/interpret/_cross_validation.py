"""How many components predict rows that weren't fitted.

A held-out row always lies closer to more components, so its residual can't choose their number.
Instead each cell is predicted from the rest of its row, by least squares. With r the residual of
the row's projection, and hⱼ the sum of column j's squared weights in the components, that
prediction errs by

    rⱼ / (1 - hⱼ),

as for a point left out of a regression. So one fit serves every number of components.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpca import many
from gpca._backends import HOST, Device, HostArray, guarded
from gpca._inputs import FeatureAxis, spans
from gpca._inputs.arguments import check_seed
from gpca._model import Model
from gpca.interpret._copy import check_integer, fitted_copy, stacks_of

_ALONE = 1e-12  # With 1 - h below this, a component is one column alone, but for rounding.


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` found.

    Attributes:
        n_components: The number of components whose error is least. It may be 0.
        errors: A series of the mean squared error of a cell, in scaled units, for each number of
            components from 0 to `max_components`. With 0, a cell is predicted by its column's mean.
    """

    n_components: int
    errors: pd.Series


@guarded
def cross_validate(
    X: Any,
    max_components: int,
    *,
    scale: Any = None,
    folds: int = 7,
    device: Device = None,
    seed: int = 0,
    feature_axis: FeatureAxis = None,
) -> CrossValidation:
    """Choose the number of components that best predicts each cell from the rest of its row.

    The rows are dealt at random into folds. Each fold is predicted by a fit to the others, which
    also gives it its mean. The scale is that of all the rows, so that every fold's errors are in
    the same units. It works on a dense float64 copy, as `parallel_analysis` does.

    Args:
        X: Rows of any kind that `fit` takes, but for `Moments`, with no missing values.
        max_components: The most components to try: fewer than the columns, and than the rows of a
            fit.
        scale: As in `fit`.
        folds: How many folds, from 2 to the number of rows.
        device: Where the fits run. See `select_backend`.
        seed: Seeds a private generator. No global random state is used.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy
        >>> rng = numpy.random.default_rng(0)
        >>> X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(200, 30))
        >>> cross_validate(X, 10).n_components
        3
    """
    most = check_integer("max_components", max_components, least=1)
    folds, rng = check_integer("folds", folds, least=2), np.random.default_rng(check_seed(seed))
    with fitted_copy(X, 1, scale=scale, device=device, feature_axis=feature_axis) as copy:
        rows, totals = copy.rows, np.zeros(most + 1)
        _check_sizes(rows.shape, most, folds)
        fold_of = rng.permutation(len(rows)) % folds
        for some in stacks_of(folds, rows):
            is_held = fold_of == np.array(some)[:, None]
            stack = np.broadcast_to(rows, (len(some), *rows.shape))
            fits = many.fit(
                stack, most, scale=copy.model.scale, sample_weight=~is_held, device=copy.device
            )
            for model, held in zip(fits, is_held, strict=True):
                totals += _squared_errors(model, rows, np.flatnonzero(held))
    errors = pd.Series(totals / rows.size, name="error").rename_axis("n_components")
    return CrossValidation(int(totals.argmin()), errors)


def _squared_errors(model: Model, rows: HostArray, held: NDArray[np.intp]) -> HostArray:
    """Their sum over the held rows' cells, for 0 components, 1 component and so on."""
    is_real = model.explained_variance > 0  # A null component predicts nothing.
    components = model.components * is_real[:, None]
    squares = np.zeros((len(components) + 1, model.n_features))  # Of r, for each count and column.
    for some in spans(len(held), HOST.block_rows(model.n_features, len(components), HOST)):
        scaled = (rows[held[some]] - model.mean) / model.scale
        scores = scaled @ components.T
        left = scaled - scores @ components
        # The components are given back one by one from the last, since taking them away would
        # cancel.
        products = scores.T @ scores
        overlaps = 2 * scores.T @ left + (np.triu(products) + np.triu(products, 1)) @ components
        steps = np.vstack([components * overlaps, np.einsum("ij,ij->j", left, left)])
        squares += np.cumsum(steps[::-1], axis=0)[::-1]
    room = 1 - np.cumsum(np.vstack([np.zeros(model.n_features), components**2]), axis=0)
    # The rest of a row says nothing of a column that is a component by itself, so its mean is used.
    errors = np.where(room > _ALONE, np.abs(squares) / np.maximum(room, _ALONE) ** 2, squares[0])
    totals: HostArray = errors.sum(axis=1)
    return totals


def _check_sizes(shape: tuple[int, ...], most: int, folds: int) -> None:
    n, d = shape
    if folds > n:
        raise ValueError(f"folds={folds} is more than the number of rows. Pass at most {n}.")
    fitted = n - math.ceil(n / folds)
    if d < 2 or fitted < 2:
        raise ValueError(
            f"X has {d} columns, and a fold leaves {fitted} rows to fit. Cross-validation needs at "
            "least 2 of each."
        )
    if most >= min(d, fitted):
        why = (
            f"a cell is predicted from the other {d - 1} columns"
            if d <= fitted
            else f"a fold leaves {fitted} rows to fit"
        )
        raise ValueError(
            f"max_components={most} is too many, since {why}. Pass at most {min(d, fitted) - 1}."
        )
