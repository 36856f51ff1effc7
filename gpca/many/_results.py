"""The members' fits while they are being found: first in pieces, and then one by one."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, Engine, HostArray, stacks
from gpca._covariance.summary import LEAST_WEIGHT
from gpca._decomposition import Request, Solution, rules
from gpca._direct import Covariance
from gpca._short.second_look import LOOSEST_TOL
from gpca._warnings import BadValue, located
from gpca.many._members import Shape, name_member
from gpca.many._piece import Fits, fit_piece

SOLVERS = "covariance", "gram", "krylov"  # A file gives each member's as a place in this list.
_LARGEST_ERROR = 1e30  # float32 holds it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Records:
    """What is kept of each member on the host."""

    is_fitted: NDArray[np.bool_]  # Whether it has enough rows.
    n_samples: NDArray[np.int64]
    total_weight: HostArray
    solvers: NDArray[np.int8]
    passes: NDArray[np.int32]


class Results:
    """Use it within the engine's scope. Threads may add different pieces at once."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        counts: tuple[NDArray[np.int64], HostArray],
        *,
        k: int,
        d: int,
        solver: str,
    ) -> None:
        self._engine, self._request, self._k = engine, request, k
        xp, (n_samples, total_weight), count = engine.xp, counts, len(counts[0])
        self.fits = Fits(
            *(
                xp.full(shape, math.nan, dtype=xp.float64, device=engine.place)
                for shape in Fits.shapes(count, k, d)
            )
        )
        self.records = Records(
            is_fitted=(n_samples >= int(request.n_components or 1)) & (total_weight > LEAST_WEIGHT),
            n_samples=n_samples,
            total_weight=total_weight,
            solvers=np.full(count, SOLVERS.index(solver), np.int8),
            passes=np.ones(count, np.int32),
        )

    def add(self, piece: slice, covariance: Covariance) -> None:
        xp = stacks.namespace_of(self._engine)
        has_rows = self._engine.from_host(self.records.is_fitted[piece])
        if fits := fit_piece(xp, covariance, has_rows, self._k, self._request.tol):
            for field, part in zip(self.fits, fits, strict=True):
                field[piece, ...] = part

    def solve_the_rest(
        self,
        shape: Shape,
        solve: Callable[[int, Request], tuple[Solution, int]],
        refuse_bad_value: Callable[[int], None] = lambda member: None,
    ) -> None:
        """`solve` gives one member's solution, and the number of passes that it took."""
        engine, records = self._engine, self.records
        is_settled = engine.to_host(self.fits.error) <= min(self._request.tol, LOOSEST_TOL)
        for member in map(int, np.flatnonzero(records.is_fitted & ~is_settled)):
            count = min(self._k, int(records.n_samples[member]))
            request = dataclasses.replace(self._request, n_components=count)
            try:
                with located(f"In {name_member(shape, member)}"):
                    solution, passes = solve(member, request)
            except BadValue:  # Its index and its remedy are those of `gpca.fit`.
                refuse_bad_value(member)
                raise
            records.solvers[member], records.passes[member] = SOLVERS.index(solution.solver), passes
            for field, part in zip(self.fits, self._padded(solution), strict=True):
                field[member, ...] = engine.from_host(np.asarray(part))

    def at(self, home: Engine) -> tuple[Fits, Engine]:
        """The fits at home, or else on the host if there is no float64 at home."""
        engine = home if home.can_fit() else HOST
        with self._engine.scope(), engine.scope():
            return Fits(*(engine.adopt(field, self._engine) for field in self.fits)), engine

    def _padded(self, solution: Solution) -> Fits:
        """A member with fewer rows than components gets null axes for the rest."""
        fitted, k = solution.fitted, self._k
        components, count = fitted.components, len(fitted.components)
        if count < k:
            components = np.pad(components, ((0, k - count), (0, 0)))
            is_missing, is_used = np.arange(k) >= count, fitted.column_variances > 0
            components = stacks.orthonormal(np, components, is_missing, is_used)
            components[count:] *= rules.signs_of(np, components[count:])
        return Fits(
            components=components,
            explained_variance=np.pad(fitted.explained_variance, (0, k - count)),
            mean=fitted.mean,
            scale=fitted.scale,
            column_variances=fitted.column_variances,
            error=min(solution.error, _LARGEST_ERROR),
            whitening_rank=float(fitted.whitening_rank),
        )
