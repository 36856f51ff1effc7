"""How far each eigenvalue can be above its Ritz value: the rule by which a search stops.

A Ritz value is never too large, and a small residual puts it near some eigenvalue. But a larger one
may hide outside the basis, as one does that stands just above a plateau. Only the random start can
rule that out. Its b rows G have a part G u along any unit eigenvector u, and N |G u|² is about χ²
with b degrees of freedom, where N is the length of a row. So that part is hardly ever tiny.

Let Ritz pair i have value θᵢ, vector yᵢ and residual rᵢ. If u has eigenvalue λ, and w is its part
along the next block, then yᵢ · u = rᵢ · w / (λ - θᵢ), and so

    G u = F(λ) w,  where  F(λ) = Σᵢ (G yᵢ) rᵢᵀ / (λ - θᵢ)  and  |w| ≤ 1.

Leave out of the sum the first Ritz pairs, which stand apart from the others. If ‖F(μ)‖ is then less
than |G u| is likely to be, no direction orthogonal to those pairs has a variance above μ. So A is
at most the bordered matrix [[Θ, R], [Rᵀ, μ I]], whose eigenvalues are the bounds. Where θᵢ is well
above μ, this gives the familiar error of rᵢ² / (θᵢ - μ).

Each pair that is left out can use up one degree of freedom of a neighbour that the search can't yet
tell from it. So pairs stand apart only while few crowd together, and the rest of the b are counted.

For a single vector, this is the bound of van Dorsselaer, Hochstenbach and van der Vorst, "Computing
probabilistic bounds for extreme eigenvalues of symmetric matrices with the Lanczos method" (2001).
"""

import math
from dataclasses import dataclass

import numpy as np

from gpca._backends import HostArray
from gpca._decomposition.eigensolvers.lanczos.basis import Basis, Ritz

_RISK = 1e-6  # The chance that the start has less of a given eigenvector than is assumed.
_MOST_FREEDOM = 8  # Counting on more degrees of freedom would save very few products.
_BISECTIONS = 8  # These find the remainder's height above the Ritz values to within a fifth.


@dataclass(frozen=True, kw_only=True)
class Bounds:
    truncation: HostArray  # For the wanted Ritz values, and then any others that stand apart.
    remainder: float  # The most variance in any direction orthogonal to those.
    n_apart: int


def spare_count(block: int) -> int:
    """How many Ritz pairs may crowd together, and yet leave enough degrees of freedom."""
    return block - min(block // 2, _MOST_FREEDOM)


def least_overlap(freedom: int) -> float:
    """A length that this many normal numbers fall below with a chance of at most `_RISK`."""
    return math.sqrt(2) * math.pow(_RISK * math.gamma(freedom / 2 + 1), 1 / freedom)


def bound(basis: Basis, ritz: Ritz, count: int) -> Bounds:
    """Bound the first `count` eigenvalues."""
    values = ritz.values
    if basis.is_exhausted:
        remainder = abs(values[count]) + ritz.rounding[count] if count < len(values) else 0.0
        return Bounds(truncation=np.zeros(count), remainder=remainder, n_apart=count)
    spare = spare_count(basis.block)
    least = least_overlap(basis.block - spare) / math.sqrt(basis.room)
    apart = _count_apart(basis, ritz, min(count + spare, len(values) - spare), least)
    remainder = _remainder(basis, ritz, apart, least)
    size = max(count, apart)
    upper = bordered_bounds(values[:apart], ritz.residuals[:apart], remainder, size)
    return Bounds(
        truncation=np.maximum(upper - values[:size], 0),
        remainder=abs(remainder) + ritz.rounding[apart],
        n_apart=apart,
    )


def bordered_bounds(
    values: HostArray, residuals: HostArray, remainder: float, count: int
) -> HostArray:
    """The first `count` eigenvalues of [[diag(values), residuals], [residualsᵀ, remainder · I]]."""
    size, border = residuals.shape
    matrix = np.diag(np.append(values, np.full(border, remainder)))
    matrix[size:, :size] = residuals.T  # Only the lower triangle is read.
    # The border goes on without end, and the rest of it is coupled to nothing.
    return np.sort(np.append(np.linalg.eigvalsh(matrix), np.full(count, remainder)))[::-1][:count]


def _count_apart(basis: Basis, ritz: Ritz, most: int, least: float) -> int:
    """How many Ritz pairs come before the first that is in a crowd."""
    values = ritz.values[:most]
    starts = _along_start(basis, ritz.vectors[:most].T, values)
    # Pair i alone keeps ‖F‖ above `least` for this far around its value.
    reach = np.linalg.norm(starts, axis=0) * ritz.residual_norms[:most] / least
    near = np.abs(values[:, None] - ritz.values) <= (reach + ritz.rounding[:most])[:, None]
    crowded = ~np.isfinite(reach) | (near.sum(axis=1) > spare_count(basis.block))
    return int(crowded.argmax()) if crowded.any() else most


def _remainder(basis: Basis, ritz: Ritz, apart: int, least: float) -> float:
    """About the lowest μ at which ‖F(μ)‖ is below `least`, without the first `apart` pairs."""
    values, vectors, residuals = ritz.values[apart:], ritz.vectors[apart:], ritz.residuals[apart:]
    top = max([values[0], *(restart.values[0] for restart in basis.restarts)])

    def is_ruled_out(height: float) -> bool:
        coordinates = vectors.T @ (residuals / (top - values + height)[:, None])
        starts = _along_start(basis, coordinates, top + height)
        return bool(
            np.isfinite(starts).all() and np.linalg.eigvalsh(starts @ starts.T)[-1] < least**2
        )

    # ‖F‖ is at most the sum of the residuals over the height, which gives a safe place to start.
    low = max(ritz.rounding[apart] / 16, np.finfo(np.float64).tiny)
    high = max(low, ritz.residual_norms[apart:].sum() / least)
    while not is_ruled_out(high) and math.isfinite(high):
        high *= 4
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (low, middle) if is_ruled_out(middle) else (middle, high)
    return float(top + high)


def _along_start(basis: Basis, coordinates: HostArray, levels: HostArray | float) -> HostArray:
    """G u for eigenvectors u, given as columns of coordinates, with eigenvalues `levels`.

    The identity for yᵢ · u recovers the part of u along each Ritz vector that a restart dropped.
    """
    for restart in reversed(basis.restarts):
        next_block = coordinates[restart.keep : restart.keep + basis.block]
        dropped = restart.residuals @ next_block / (levels - restart.values[:, None])
        coordinates = restart.vectors.T @ np.vstack([coordinates[: restart.keep], dropped])
    return coordinates[: basis.block]
