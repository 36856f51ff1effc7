"""The leading eigenpairs of a symmetric matrix A, from nothing but products with it.

Start from a block of b random vectors. Multiply the newest block by A, and add the part of the
result that is new to an orthonormal basis Q (`basis.py`). The eigenpairs of the small matrix
Q A Qᵀ, called Ritz pairs, rise quickly to the leading ones of A. When the basis is full, it shrinks
to its best Ritz vectors and goes on. The search ends when no eigenvalue can be much above its Ritz
value, and none can have been missed (`bounds.py`).

This is block Lanczos (Golub and Underwood, "The block Lanczos method for computing eigenvalues",
1977) with thick restarts (Wu and Simon, "Thick-restart Lanczos method for large symmetric
eigenvalue problems", 2000).
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, Engine, HostArray
from gpca._backends.traits import CPU, Traits
from gpca._decomposition.eigensolvers.lanczos.basis import Basis, Ritz
from gpca._decomposition.eigensolvers.lanczos.bounds import Bounds, bound, spare_count
from gpca._decomposition.spectrum import EIGH_ROUNDING, Spectrum

BLOCK = 16  # A dense product with fewer vectors takes nearly as long.
_PATIENCE = 40  # With no fallback, give up after this many times the usual number of products.
_TRIAL = 0.1  # Early forecasts are rough, so this share of the fallback's time is always spent.
_CHECK_SECONDS = 6e-4  # For the bounds, beside the `eigh` that they start from.
_LARGE = 30  # Eigenvalues this many times the last are worth locking, to be rid of their rounding.
_RESOLVED = 1e3  # A value this many times its rounding is surely not just noise.


@dataclass(frozen=True, kw_only=True)
class Goal:
    """When to stop."""

    aim: float  # The relative error to reach, unless the rounding of the products is larger.
    tolerance: float  # An eigenvalue is known well enough once it is surely below this.
    vector_seconds: float  # The time to multiply one vector.
    fallback_seconds: float = math.inf  # Give up if the rest is likely to take longer than this.
    free_bytes: float = math.inf
    may_split: bool = False  # End early if the first eigenpairs would drown the rest in rounding.
    exact_components: bool = False  # Go on until the residuals too are no more than rounding.
    total: float = math.inf  # Later eigenvalues aren't wanted once the first add up to more.


def block_for(count: int, *, narrow: bool = False) -> int:
    """How many vectors to multiply at a time. Narrow blocks need fewer products in all."""
    block = BLOCK // 2 if narrow else BLOCK
    return block if count <= 8 * BLOCK else 2 * block


def basis_rows(count: int, block: int = BLOCK) -> int:
    """The most vectors held at once. With fewer, restarts would slow the convergence."""
    return 3 * count + 10 * block


def usual_vectors(count: int, block: int = BLOCK) -> int:
    """About how many vectors are multiplied, if the j-th variance is near 1 / j."""
    return 3 * count + 7 * block


def least_count(highest: HostArray, total: float, size: int) -> int:
    """At least how many of `size` eigenvalues hold the total, if the first are at most these."""
    if not (missing := total - float(highest.sum())) > 0:
        return 1
    # No later value is larger than the last.
    return min(size, len(highest) + math.ceil(missing / max(highest[-1], missing / size)))


def seconds(size: int, count: int, block: int, rates: Traits) -> float:
    """The usual time of a search, without its products with A."""
    vectors = min(size, usual_vectors(count, block))
    # Each vector is swept twice against a basis that is on average half grown.
    sweeps = 2 * vectors**2 * size * rates.thin * rates.double
    return sweeps + vectors / block * rates.step + 3 * (CPU.eigh(vectors) + _CHECK_SECONDS)


class Search:
    """One search, which can be carried on for more eigenpairs.

    Args:
        apply: Takes rows in `dtype` to `rows @ A` in float64.
        unit: About the largest eigenvalue. The search divides by it, to stay in float32's range.
        locked: Orthonormal rows that the search stays orthogonal to.
    """

    def __init__(
        self,
        engine: Engine,
        apply: Callable[[Array], Array],
        size: int,
        *,
        block: int,
        unit: float,
        seed: int,
        dtype: Any,
        locked: Array | None = None,
    ) -> None:
        self._apply, self._unit, self._size = apply, float(unit) or 1.0, size
        self._new_basis = functools.partial(
            Basis, engine, size, seed=seed, dtype=dtype, locked=locked
        )
        self._basis = self._new_basis(block=block)
        self._spent = 0  # Vectors multiplied.
        self.count = 0  # How many eigenpairs the last call of `leading` found to be wanted.

    def count_to_hold(self, goal: Goal, check: Callable[[int, int], None]) -> int:
        """Grow the basis until its upper Ritz values hold `goal.total`, and say how many do.

        Nothing has to converge for that, since Ritz values only rise. `leading` then lowers the
        count as they do, so it converges once, on the right count. The count is too small only if
        it ends on a value that looks null. Before each growth, `check` is given the least that the
        count can be and the count that is being prepared for, and may raise.
        """
        basis, likely = self._basis, self._basis.block
        while True:
            while basis.done < 2 * likely and not basis.is_exhausted:
                if basis.is_full:
                    basis.reserve(basis_rows(likely, basis.block))
                self._spent += basis.extend(self._scaled_image)
            ritz = basis.ritz_pairs()
            values = ritz.values[: basis.done if basis.is_exhausted else likely] * self._unit
            is_null = values <= goal.tolerance + ritz.rounding[: len(values)] * self._unit
            if (is_last := is_null | (values.cumsum() > goal.total)).any() or basis.is_exhausted:
                return int(is_last.argmax()) + 1 if is_last.any() else len(values)
            highest = values + bound(basis, ritz, likely).truncation[:likely] * self._unit
            least = least_count(highest, goal.total, basis.room)
            likely = min(basis.room, max(least, likely + likely // 3))
            check(least, likely)

    def leading(self, count: int, goal: Goal) -> tuple[Spectrum, bool]:
        """`count` eigenpairs or more, and whether the search ended of its own accord.

        If it splits, there are fewer. The rest are for a search in which these are locked.
        """
        # The number of vectors after which the next check is made. Few searches need under half.
        half, block = usual_vectors(count, self._basis.block) // 2, self._basis.block
        due = block * self._steps_to_next_check(half / block, max(half, self._basis.done), goal)
        stuck_at = math.inf  # The largest truncation when the wanted pairs were last found final.
        while True:
            basis = self._basis
            basis.reserve(basis_rows(count, basis.block))
            if not basis.is_exhausted:
                self._spent += basis.extend(self._scaled_image)
            is_due = self._spent >= due and basis.done >= count + basis.block
            if not (is_due or basis.is_full or basis.is_exhausted):
                continue
            ritz = basis.ritz_pairs()
            sums = np.cumsum(ritz.values[: count - 1] * self._unit)
            self.count = count = 1 + int(np.count_nonzero(sums <= goal.total))
            bounds = bound(basis, ritz, count)
            targets = self._targets(ritz, count, goal)
            # Once a residual is no more than rounding, further products can't help.
            is_exact = ritz.residual_norms[:count] <= ritz.rounding[:count]
            is_met = (bounds.truncation[:count] <= targets) & (
                is_exact | (not goal.exact_components)
            )
            is_final = is_met | is_exact
            if goal.may_split and (cut := _count_to_lock(ritz, bounds, count, goal.aim)):
                return self._spectrum(ritz, bounds).first(cut), True
            if is_met.all():
                return self._spectrum(ritz, bounds), True
            if wider := self._block_to_count_copies(ritz, bounds, is_final, targets):
                if 8 * self._size * min(self._size, basis_rows(count, wider)) > goal.free_bytes:
                    return self._spectrum(ritz, bounds), False
                del basis, self._basis
                self._basis = self._new_basis(block=wider)
                continue
            if is_final.all():
                # In a crowd, the bounds also hang on later pairs, which may still be improving.
                truncation = bounds.truncation[:count].max()
                if bounds.n_apart >= count or not truncation < stuck_at / 2:
                    return self._spectrum(ritz, bounds), True
                stuck_at = truncation
            steps = _steps_left(ritz, count, basis.block, targets)
            if self._should_give_up(count, steps, goal):
                return self._spectrum(ritz, bounds), False
            due = self._spent + basis.block * self._steps_to_next_check(steps, basis.done, goal)
            if basis.is_full:
                basis.restart(ritz, keep=count + count // 2 + 2 * basis.block)

    def _scaled_image(self, rows: Array) -> Array:
        image = self._apply(rows)
        image /= self._unit
        return image

    def _targets(self, ritz: Ritz, count: int, goal: Goal) -> HostArray:
        """How far short of its eigenvalue each Ritz value may fall."""
        values = ritz.values[:count]
        # Rounding may take a quarter of the aim unnoticed. What it takes beyond that is made up.
        aims = goal.aim * values
        aims = np.minimum(aims, np.maximum(1.25 * aims - ritz.rounding[:count], aims / 4))
        enough = np.maximum(aims, goal.tolerance / self._unit / 2 - values)
        # The bounds come from a second `eigh`, so they can't be smaller than its rounding.
        least = ritz.rounding[:count] / 8 + 2 * EIGH_ROUNDING * abs(values[0])
        targets: HostArray = np.maximum(enough, least)
        return targets

    def _block_to_count_copies(
        self, ritz: Ritz, bounds: Bounds, is_final: NDArray[np.bool_], targets: HostArray
    ) -> int | None:
        """A wider block, if a repeated eigenvalue is what holds the bounds up.

        A block of b random vectors finds only b copies of it, so it can't tell b from more.
        """
        first, count, block = bounds.n_apart, len(targets), self._basis.block
        if first >= count or not is_final[first]:
            return None
        value, blur = ritz.values[first], targets[first] + 4 * ritz.rounding[first]
        # More copies would change nothing if the run of them reaches to the end.
        if value < _RESOLVED * ritz.rounding[first] or value - ritz.values[count - 1] <= blur:
            return None
        copies = int(np.count_nonzero(np.abs(ritz.values - value) <= blur))
        if copies <= spare_count(block):
            return None
        return max(2 * block, BLOCK // 2 + (copies if copies < block else count - first))

    def _should_give_up(self, count: int, steps_left: float, goal: Goal) -> bool:
        block = self._basis.block
        if self._spent >= _PATIENCE * usual_vectors(count, block):
            return True
        spent, left = (
            vectors * goal.vector_seconds for vectors in (self._spent, steps_left * block)
        )
        # The forecast errs low, so a search that has overrun is taken to have as long again to go.
        return (
            spent >= _TRIAL * goal.fallback_seconds and max(left, spent / 2) > goal.fallback_seconds
        )

    def _steps_to_next_check(self, steps_left: float, size: int, goal: Goal) -> int:
        """The forecast, but so that neither checks of this size nor needless steps take long."""
        step_seconds = self._basis.block * goal.vector_seconds + CPU.step
        steps_per_check = (CPU.eigh(size) + _CHECK_SECONDS) / step_seconds
        return math.ceil(min(max(steps_left, steps_per_check / 2), 4 * steps_per_check))

    def _spectrum(self, ritz: Ritz, bounds: Bounds) -> Spectrum:
        count, unit = len(bounds.truncation), self._unit
        return Spectrum(
            values=ritz.values[:count] * unit,
            vectors=self._basis.vectors(ritz, count),
            rounding=ritz.rounding[:count] * unit,
            truncation=bounds.truncation * unit,
            remainder=bounds.remainder * unit,
        )


def _count_to_lock(ritz: Ritz, bounds: Bounds, count: int, aim: float) -> int:
    """How many eigenpairs are so large that their rounding hides others, and are fully known."""
    last = ritz.values[count - 1]
    cut = int(np.count_nonzero(ritz.values[: min(count, bounds.n_apart)] > _LARGE * last))
    is_hidden = last > 0 and np.any(ritz.rounding[:count] > aim * ritz.values[:count])
    if not (cut and is_hidden) or ritz.values[cut] > _LARGE * last:
        return 0
    return cut if bounds.truncation[:cut].sum() < aim * last / 8 else 0


def _steps_left(ritz: Ritz, count: int, block: int, targets: HostArray) -> float:
    """A forecast for the last wanted value, from the growth of Chebyshev polynomials.

    Each step divides its residual by about exp(acosh(1 + 2 gap / spread)), where `gap` is its lead
    over the values that the block can't hold, and `spread` is their range (Saad, 1980).
    """
    values = ritz.values
    below = values[min(len(values) - 1, count - 1 + block // 2)]
    gap, spread = values[count - 1] - below, below - values[-1]
    if not (gap > 0 and spread > 0):
        return 1.0
    needed = math.sqrt(targets[-1] * gap)  # The error is about residual² / gap.
    too_large = max(1.0, ritz.residual_norms[:count].max() / needed)
    return math.log(too_large) / max(math.acosh(1 + 2 * gap / spread), EIGH_ROUNDING)
