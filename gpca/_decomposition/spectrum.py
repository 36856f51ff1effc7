"""What every solver finds: eigenvalues, their axes, and how far they can be trusted."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, Engine, HostArray
from gpca._covariance.products import DOUBLE
from gpca._inputs import spans

EIGH_ROUNDING = 8 * DOUBLE  # The error of a float64 `eigh`, as a share of the largest eigenvalue.
UNEVEN = 4  # d variances are far from equal if d Σ λ² / (Σ λ)², which is at least 1, is above this.


@dataclass(frozen=True, kw_only=True)
class Spectrum:
    """The first m eigenpairs of a symmetric matrix. Only the axes are on the device."""

    values: HostArray  # (m,), largest first.
    axes: Array  # (m, size), orthonormal rows.
    rounding: HostArray  # (m,), the error of each value, either way, if it stood apart from others.
    shortfall: HostArray  # (m,), how much more each may be, since an iteration was stopped.
    # The most variance in any direction orthogonal to the axes. It is 0 if all that is null.
    ceiling: float = math.inf

    @property
    def doubts(self) -> HostArray:
        return self.rounding + self.shortfall

    def crowded_doubts(self) -> HostArray:
        """The same, allowing for neighbours: m values within the noise spread √m times as far."""
        rising, reach = -self.values, 4 * self.rounding
        near = rising.searchsorted(rising + reach, "right") - rising.searchsorted(rising - reach)
        doubts: HostArray = self.rounding * np.sqrt(near) + self.shortfall
        return doubts

    def first(self, count: int) -> "Spectrum":
        """Without the eigenpairs after the first `count`."""
        if count >= len(self.values):
            return dataclasses.replace(self, axes=self.axes[: len(self.values), :])
        later = (self.values + self.crowded_doubts())[count:]
        return Spectrum(
            values=self.values[:count],
            axes=self.axes[:count, :],
            rounding=self.rounding[:count],
            shortfall=self.shortfall[:count],
            ceiling=max(self.ceiling, float(np.abs(later).max())),
        )

    def with_rounding(self, more: HostArray) -> "Spectrum":
        return dataclasses.replace(self, rounding=self.rounding + more)


def in_order(engine: Engine, spectrum: Spectrum) -> Spectrum:
    """The same eigenpairs, largest first, after some have been measured again."""
    order = np.argsort(-spectrum.values, kind="stable")
    return Spectrum(
        values=spectrum.values[order],
        axes=engine.xp.take(spectrum.axes, engine.from_host(order), axis=0),
        rounding=spectrum.rounding[order],
        shortfall=spectrum.shortfall[order],
        ceiling=spectrum.ceiling,
    )


def along(engine: Engine, axes: Array, *per_column: HostArray) -> HostArray:
    """Σᵢ vᵢ² qᵢ for each axis v: what independent amounts q in the columns add up to.

    The result has a row for each q.
    """
    amounts = engine.from_host(np.array(per_column))
    # A few axes are squared at a time, since on wide data they are most of the memory.
    count, step = axes.shape[0], engine.block_rows(axes.shape[1], 1, engine)
    totals = np.empty((len(per_column), count))
    for some in spans(count, step):
        totals[:, some] = engine.to_host(amounts @ (axes[some, :] * axes[some, :]).T)
    return totals


def after_last(flags: NDArray[np.bool_]) -> int:
    """One more than the place of the last true flag; 0 if there is none."""
    return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0
