"""Resolve small variances that the rounding of large ones has drowned.

Split the axes into a head H, whose variances Λ are resolved, and a tail T, whose variances aren't.
Projected on T alone, the data has no large variances left to round, so T A Tᵀ can be measured
afresh. But T is tilted a little toward the head, by the same rounding. With C = T A Hᵀ, the matrix

    T A Tᵀ - C Λ⁻¹ Cᵀ

takes that out. It is the Schur complement, whose eigenvalues are the small ones of A to first order
in their ratio to Λ. That is only a proposal, so `measure.py` then says how good it is.

See Stewart and Sun, "Matrix Perturbation Theory" (1990), chapter V.
"""

from typing import Protocol

import numpy as np

from gpca._backends import Array
from gpca._decomposition.estimate import Judged, judge
from gpca._decomposition.measure import FEW, Scored, measure
from gpca._decomposition.spectrum import Spectrum, after_last, in_order

_LOOSEST_CUT = 1e-3  # The axes above the cut must be good enough to correct to first order.
_NEAR = 100  # A head axis within this factor of the tail may still be coupled to it.


class Operator(Scored, Protocol):
    def project(self, axes: Array) -> tuple[Array, Array]:
        """`axes @ A @ axes.T` and `axes @ A`."""


def refine(operator: Operator, judged: Judged) -> Judged:
    """The verdict on a whole spectrum, after one refinement of its unresolved tail."""
    cut = first_in_doubt(judged.spectrum, operator.problem.request.tol)
    refined = refine_tail(operator, judged.spectrum, cut)
    return judge(operator.problem, refined, among_rows=operator.among_rows)


def first_in_doubt(spectrum: Spectrum, tol: float) -> int:
    """Where the head ends: at the first variance whose error may be over half of `tol`."""
    allowed = min(tol, _LOOSEST_CUT) / 2
    return int(np.argmax(~(spectrum.crowded_doubts() < allowed * spectrum.values)))


def refine_tail(operator: Operator, spectrum: Spectrum, cut: int) -> Spectrum:
    """Propose new eigenpairs from `cut` on, and measure them."""
    engine, xp = operator.problem.engine, operator.problem.engine.xp
    head, tail, large = spectrum.axes[:cut, :], spectrum.axes[cut:, :], spectrum.values[:cut]
    inner, image = operator.project(tail)
    coupling, divisors = image @ head.T, engine.from_host(large.copy())
    del image
    small, rotation = engine.eigh(inner - (coupling / divisors) @ coupling.T)
    tail = rotation @ tail - (rotation @ coupling / divisors) @ head
    small = engine.to_host(small)
    refined = Spectrum(
        values=np.append(large, small),
        axes=xp.concat(_orthonormal(head, tail)),
        rounding=np.append(spectrum.rounding[:cut], np.full(len(small), np.inf)),
        shortfall=spectrum.shortfall,
        ceiling=spectrum.ceiling,
    )
    del rotation, tail
    start = after_last(large > _NEAR * abs(small[0]))
    measured = measure(operator, in_order(engine, refined), start, alone=FEW)
    np.maximum(measured.rounding[:cut], spectrum.rounding[:cut], out=measured.rounding[:cut])
    # Beyond the largest rank that the rows can have, there is nothing to measure.
    measured.rounding[operator.problem.largest_rank :] = 0
    return measured


def _orthonormal(head: Array, tail: Array) -> tuple[Array, Array]:
    """Orthonormal rows again, after the tail was tilted a little toward an orthonormal head."""
    # The head alone makes way, since even a tilt of 1e-16 in the tail would drown it again.
    tilt, lengths = head @ tail.T, tail @ tail.T
    head = head - tilt @ tail
    # A Newton-Schulz step, V - (V Vᵀ - I) V / 2, removes what is left. V Vᵀ follows from the two
    # small matrices above, so a short tail costs little however long the head is.
    left = tilt - tilt @ lengths  # It is now head @ tail.T.
    return (
        head + ((tilt + left) @ (tilt.T @ head) - left @ tail) / 2,
        tail + (tail - lengths @ tail - left.T @ head) / 2,
    )
