"""What every eigensolver finds: eigenvalues, their vectors, and bounds on their errors."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpca._backends import Array, Engine, HostArray, stacks
from gpca._covariance.products import DOUBLE
from gpca._inputs import spans

EIGH_ROUNDING = 8 * DOUBLE  # The error of a float64 `eigh`, as a share of the largest eigenvalue.
SOUND_RESIDUAL = 1e-11  # Of the largest eigenvalue. That of a sound `eigh` is under 1e-13.
UNEVEN = 4  # d variances are far from equal if d Σ λ² / (Σ λ)², which is at least 1, is above this.


class Spectrum(NamedTuple):
    """The first m eigenpairs of a symmetric matrix, or of each in a stack.

    The eigenvectors are on the device. The rest is on the host, unless it is a stack's.
    """

    values: Array  # (..., m), largest first.
    vectors: Array  # (..., m, size), orthonormal rows.
    # The error of each value, either way, if it stood apart from others. Or (..., 1), a bound for
    # them all that allows for clusters.
    rounding: Array
    truncation: Any = 0.0  # (m,), how much more each may be, since an iteration was stopped.
    # The most variance in any direction orthogonal to the vectors. It is 0 if all that is null.
    remainder: float = 0.0

    @property
    def bounds(self) -> Array:
        return self.rounding + self.truncation

    def clustered_bounds(self, xp: Any = np) -> Array:
        """The same, allowing for clusters: m values within the rounding spread √m times as far."""
        if self.rounding.shape[-1] == 1:
            return self.bounds
        others, reach = self.values[..., None, :], 4 * self.rounding
        lowest, highest = (self.values - reach)[..., None], (self.values + reach)[..., None]
        near = xp.count_nonzero(~((others < lowest) | (others > highest)), axis=-1)
        return self.rounding * xp.sqrt(xp.astype(near, xp.float64)) + self.truncation

    def first(self, count: int, xp: Any = np) -> "Spectrum":
        """Without the eigenpairs after the first `count`."""
        size, remainder = self.values.shape[-1], self.remainder
        if (count := min(count, size)) < size:
            later = (self.values + self.clustered_bounds(xp))[..., count:]
            remainder = max(remainder, float(np.abs(later).max())) if later.ndim == 1 else math.inf
        return Spectrum(
            values=self.values[..., :count],
            vectors=self.vectors[..., :count, :],
            rounding=self.rounding[..., : min(count, self.rounding.shape[-1])],
            truncation=self.truncation[:count] if np.ndim(self.truncation) else self.truncation,
            remainder=remainder,
        )

    def with_rounding(self, more: HostArray) -> "Spectrum":
        return self._replace(rounding=self.rounding + more)


def residual_of(xp: Any, matrix: Array, values: Array, vectors: Array) -> Array:
    """V (A + λ₁ I) Vᵀ 1 - (λ + λ₁), which is 0 for a whole spectrum that is right.

    With the shift, even a vector of the null space must have the right length and direction.
    """
    probe, shift = xp.ones_like(values)[..., None, :] @ vectors, values[..., :1]
    image = (probe @ matrix + shift[..., None] * probe) @ vectors.mT
    return image[..., 0, :] - (values + shift)


def along(engine: Engine, vectors: Array, *per_column: HostArray) -> HostArray:
    """Σᵢ vᵢ² qᵢ for each vector v of one table: what independent amounts q add up to along it.

    The result has a row for each q.
    """
    amounts = engine.from_host(np.array(per_column))
    # A few vectors are squared at a time, since on wide data they are most of the memory.
    count, step = vectors.shape[0], engine.block_rows(vectors.shape[1], 1, engine)
    totals = np.empty((len(per_column), count))
    for some in spans(count, step):
        totals[:, some] = engine.to_host(amounts @ (vectors[some, :] * vectors[some, :]).T)
    return totals


def after_last(flags: Array, xp: Any = np) -> Any:
    """One more than the place of the last true flag, or 0. For a stack it is (..., 1)."""
    if flags.ndim == 1:
        return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0
    return xp.max(xp.where(flags, stacks.places(xp, flags) + 1, 0), axis=-1, keepdims=True)
