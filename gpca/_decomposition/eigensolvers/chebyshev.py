"""The first few eigenpairs of one small matrix, in a fraction of the time of `eigh`.

A block of vectors is multiplied by a Chebyshev polynomial of the matrix C that is small on the
values below the block's, and large on those above. That takes few steps in Python, which at this
size are what a search costs. See Zhou, Saad, Tiago and Chelikowsky, "Self-consistent-field
calculations using Chebyshev-filtered subspace iteration" (2006).

The result is proved. With components V and values Θ, take a level μ below Θ. If μ I - C + Vᵀ Θ V
has a Cholesky factor, then no other eigenvalue is above μ, and each of Θ is off by at most the
squared residual over its distance from μ.
"""

import math

import numpy as np

from gpca._backends import HostArray, stacks
from gpca._covariance.products import DOUBLE
from gpca._decomposition.spectrum import Spectrum

_SPARE = 8  # Vectors. They widen the gap between the values that are wanted and the rest.
_LEAST_RATIO = 6  # Of the matrix's size to the block's. Below it, `eigh` is as quick.
# How near the components must be. Their values are then as near as rounding lets them be.
_ANGLE = 1e-7
_MOST_GROWTH = 1e8  # Of one component within another's vector, which then keeps half of its digits.
# Costs, in products with the block: that of `eigh`, per block that its size holds, and the rest of
# a round.
_EIGH, _ROUND = 4, 3


def leading(matrix: HostArray, count: int, rounding: float) -> Spectrum | None:
    """The first `count` eigenpairs, or None if they would be slow to find or can't be proved.

    `rounding` is the error of the matrix, as a share of its largest eigenvalue.
    """
    width = count + max(_SPARE, count // 2)
    if len(matrix) < _LEAST_RATIO * width:
        return None
    budget = _EIGH * len(matrix) / width
    block = matrix @ matrix[np.argsort(matrix.diagonal())[-width:]].T
    while True:
        block = np.linalg.qr(block)[0]
        image = matrix @ block
        values, turn = np.linalg.eigh(block.T @ image)
        values, block, image = values[::-1], block @ turn[:, ::-1], image @ turn[:, ::-1]
        residuals = np.linalg.norm(image[:, :count] - block[:, :count] * values[:count], axis=0)
        residual, gap = math.hypot(*residuals), (values[count - 1] - values[count]) / 2
        if not _ANGLE * gap > rounding * values[0] / 100:  # It is a tie, or nearly.
            return None
        if residual <= _ANGLE * gap:
            is_used = matrix.diagonal() != 0  # A column of zeros gets exactly no weight.
            values, vectors = values[:count], block[:, :count].T * is_used
            found = Spectrum(
                values, vectors, rounding * values[:1] + residual**2 / gap, 0.0, values[-1] - gap
            )
            return found if _are_first(matrix, values, vectors, gap) else None

        # Above `edge`, the logarithm of the polynomial grows at these rates with its degree.
        edge = max(values[-1], _ANGLE * values[count - 1])
        rates = np.arccosh(2 * values[:count] / edge - 1)
        needed = math.log(4 * residual / (_ANGLE * gap)) / rates[-1]
        # Each component is in the other vectors about as much as it is off, and must not drown
        # them.
        safe = np.log(_MOST_GROWTH / (residuals / values[:count] + DOUBLE)) / rates
        degree = max(1, min(math.ceil(needed), int(safe.min())))
        if not needed * (1 + _ROUND / degree) <= budget:
            return None
        block, budget = _filtered(matrix, block, image, edge, degree), budget - degree - _ROUND


def _filtered(
    matrix: HostArray, block: HostArray, image: HostArray, edge: float, degree: int
) -> HostArray:
    """T(2 C / edge - 1) @ block, by the polynomials' recurrence. `image` is C @ block."""
    before, block = block, image * (2 / edge) - block
    for _ in range(degree - 1):
        before, block = block, matrix @ block * (4 / edge) - 2 * block - before
    return block


def _are_first(matrix: HostArray, values: HostArray, vectors: HostArray, gap: float) -> bool:
    rest = (vectors.T * values) @ vectors - matrix
    rest.flat[:: len(rest) + 1] += values[-1] - gap
    return stacks.is_definite(rest)
