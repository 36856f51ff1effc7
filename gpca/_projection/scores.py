"""Build the affine maps from rows to their scores and back.

    scores = ((row - mean) / scale) @ components.T * factors
    row = (scores * divisors) @ components * scale + mean

The scale and the whitening are folded into one matrix, so each map is one product. The mean is
folded into a bias too, which saves a copy of the data, except in the columns where it is so far
from zero that the product would lose their digits. Those are centred first.
"""

import numpy as np

from gpca._backends import HostArray, guarded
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
        weights: Shape (m, d). Each row is a combination of the components, over the scale.
        rotation: Shape (m, any), as for ZCA.
    """
    variances, squares = fitted.explained_variance, fitted.components**2
    term_variances = squares @ fitted.column_variances
    with np.errstate(all="ignore"):
        offsets = (fitted.mean / fitted.scale) ** 2
        # Far columns don't matter if they carry little weight in every score.
        matters = not np.all(squares @ offsets <= _FAR * np.maximum(term_variances, variances))
    far = matters & (offsets > _FAR * fitted.column_variances)
    cancels = np.any((variances > 0) & (term_variances > _CANCELLATION * variances))
    return Affine(
        weights.T,
        bias=-(weights @ np.where(far, 0, fitted.mean)),
        shift=np.where(far, fitted.mean, 0) if far.any() else None,
        second=rotation,
        needs_double=bool(cancels) or exceeds_single(weights.T, fitted.scale, *_sizes(fitted)),
    )


def to_rows(fitted: Result) -> Affine:
    """The map from scores to the rows that have them."""
    weights, zca = row_weights(np, fitted), fitted.whiten == "zca"
    return Affine(
        fitted.components.T if zca else weights,
        second=weights if zca else None,
        lift=fitted.mean,
        needs_double=exceeds_single(weights, *_sizes(fitted)),
    )


def _sizes(fitted: Result) -> tuple[HostArray, HostArray]:
    """How large the rows and the scores are. A GPU may flush tiny float32 values to zero."""
    return fitted.mean[:, None], np.sqrt(fitted.explained_variance)
