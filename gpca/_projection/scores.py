"""Build the affine maps from rows to their scores and back, for a table or a stack.

    scores = ((row - mean) / scale) @ components.T * factors
    row = (scores * divisors) @ components * scale + mean

The scale and the whitening are folded into one matrix, so each map is one product. The mean is
folded into a bias too, which saves a copy of the data, except in the columns where it is so far
from zero that the product would lose their digits. Those are centred first.
"""

import numpy as np

from gpca._backends import HostArray, guarded, stacks
from gpca._projection.affine import Affine, exceeds_single
from gpca._projection.whitening import row_weights
from gpca._result import Result

# A mean is far from zero if its square exceeds this many variances: leaving it in the product
# would then more than triple the rounding.
_FAR = 8
# A score is a sum of terms. If their variance is this many times its own, so much cancels that
# float32 would lose the score's fifth digit.
_CANCELLATION = 1e4


@guarded
def to_scores(fitted: Result, weights: HostArray, *, rotation: HostArray | None = None) -> Affine:
    """The map row ↦ (row - mean) @ weights.T, and then @ rotation if there is one.

    Args:
        fitted: The fit, whose components and variances say how much precision the map needs.
        weights: Shape (..., m, d). Each row is a combination of the components, over the scale.
        rotation: Shape (..., m, any), as for ZCA.
    """
    variances, columns, shift = fitted.explained_variance, fitted.column_variances, None
    term_variances = stacks.along(fitted.components, columns)
    with np.errstate(all="ignore"):
        offsets = (fitted.mean / fitted.scale) ** 2
        if (far := offsets > _FAR * columns).any():
            # Far columns don't matter if they carry little weight in every score.
            allowed = _FAR * np.maximum(term_variances, variances)
            if not (stacks.along(fitted.components, offsets) <= allowed).all():
                shift = np.where(far, fitted.mean, 0)
    cancels = ((variances > 0) & (term_variances > _CANCELLATION * variances)).any()
    first = weights.mT
    return Affine(
        first,
        bias=_row(fitted, -fitted.mean if shift is None else shift - fitted.mean) @ first,
        shift=None if shift is None else _row(fitted, shift),
        second=rotation,
        needs_double=bool(cancels) or _exceeds_single(fitted, weights, fitted.scale),
    )


def to_rows(fitted: Result) -> Affine:
    """The map from scores to the rows that have them."""
    weights, zca = row_weights(np, fitted), fitted.whiten == "zca"
    mean, needs_double = _row(fitted, fitted.mean), _exceeds_single(fitted, weights.mT)
    if not zca:
        return Affine(weights, mean, needs_double=needs_double)
    first, no_bias = fitted.components.mT, np.zeros_like(mean[..., :1])
    return Affine(first, no_bias, second=weights, lift=mean, needs_double=needs_double)


def _row(fitted: Result, vector: HostArray) -> HostArray:
    """One that broadcasts along each table's rows."""
    return vector if fitted.mean.ndim == 1 else vector[..., None, :]


def _exceeds_single(fitted: Result, weights: HostArray, *others: HostArray) -> bool:
    """Whether the rows, the scores or the weights of any result are out of float32's range."""
    largest = abs(weights).max(axis=-1), abs(fitted.mean).max(axis=-1, keepdims=True)
    return exceeds_single(*largest, np.sqrt(fitted.explained_variance), *others)
