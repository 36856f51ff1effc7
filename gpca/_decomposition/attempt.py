"""One entry of a plan: a solver, the shape that it was priced for, and its terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gpca._backends import slices
from gpca._backends.traits import CPU, Traits
from gpca._covariance.one_pass import FirstPass
from gpca._decomposition.count import Count
from gpca._decomposition.judge import Verdict
from gpca._decomposition.problem import Problem
from gpca._inputs import Rows

# A search is priced this much above its usual time, since it can stall and a direct method can't.
OVERRUN = 1.5
_QUICK_SEARCH = 0.7  # The share of its usual time, where a few variances stand out.
_LOOSE_SEARCH = 0.6  # The same, where `tol` asks for three digits or fewer.
FRACTION_GUESS = 128  # Components, where their number depends on the data.


@dataclass(frozen=True, kw_only=True)
class Shape:
    """All that the choice of a solver depends on."""

    n: int
    d: int
    n_components: Count
    density: float | None = None  # None for dense data.
    single: bool = True  # Whether float32 products are likely.
    sliced: bool = False  # Whether int8 slices may take the place of float64 in a Gram product.
    is_uneven: bool = False  # Whether a sample showed a few variances that stand out.
    is_loose: bool = False
    read_seconds: float = 0.0  # To fetch one number again, from a disk, a frame or the host.
    column_reads: float = 1.0  # How many times over a pass by columns reads the data.
    traits: Traits = CPU

    @property
    def k(self) -> int:
        """The number of components, or a guess at it."""
        if isinstance(self.n_components, float):
            return min(self.n, self.d, FRACTION_GUESS)
        return self.n_components if isinstance(self.n_components, int) else min(self.n, self.d)

    @property
    def stored(self) -> float:
        """How many numbers the data holds."""
        return self.n * self.d * (1 if self.density is None else self.density)

    @property
    def precision_cost(self) -> float:
        return 1 if self.single else self.traits.double

    def gram_cost(self, width: int) -> float:
        """The same for the product of a block of this width with itself."""
        is_sliced = self.sliced and not self.single and width >= slices.LEAST_WIDTH
        return slices.COST if is_sliced else self.precision_cost

    @property
    def search_cost(self) -> float:
        """How many times its usual time a search is priced at."""
        return (_QUICK_SEARCH if self.is_uneven else OVERRUN) * (
            _LOOSE_SEARCH if self.is_loose else 1
        )

    def result_bytes(self, n_components: int) -> int:
        """The components with two working copies, and about 24 numbers for each column."""
        return 8 * self.d * (3 * n_components + 24)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One way to take steps 1 and 2. All but the last may end in `TooCoarse` or `GivesWay`."""

    solver: str  # For `info.solver`.
    first_pass: FirstPass
    decompose: Callable[[Rows, Problem, "Attempt"], Verdict]
    shape: Shape  # If it says `single` and float32 proves not to be enough, raise `TooCoarse`.
    free_bytes: float = math.inf
    fallback_seconds: float = math.inf  # The next solver's. Give way if this one would take longer.
    rank: int = 0  # The number of components that the pilot saw, for `low_rank.py`.


class GivesWay(Exception):
    """The next solver would find the answer sooner than this one, in any precision."""
