"""Resolve small variances that the rounding of large ones has drowned.

Split the components into a head H, whose variances Λ are resolved, and a tail T, whose variances
aren't. Projected on T alone, the data has no large variances left to round, so T A Tᵀ can be
measured afresh. But T is turned a little toward the head, by the same rounding. With C = T A Hᵀ,
the matrix

    T A Tᵀ - C Λ⁻¹ Cᵀ

takes that out. It is the Schur complement, whose eigenvalues are the small ones of A to first order
in their ratio to Λ. This Rayleigh–Ritz refinement is only a proposal, which is then measured.

See Stewart and Sun, "Matrix Perturbation Theory" (1990), chapter V.
"""

import math
from typing import Any, Protocol

from gpca._backends import Array, stacks
from gpca._decomposition.columns import Columns
from gpca._decomposition.judge import Verdict, judge
from gpca._decomposition.measure import FEW, Scored, measure
from gpca._decomposition.spectrum import Spectrum, after_last

_LOOSEST_CUT = 1e-3  # The components above the cut must be good enough to correct to first order.
_NEAR = 100  # A head component within this factor of the tail may still be coupled to it.


class Operator(Scored, Protocol):
    def project(self, vectors: Array) -> tuple[Array, Array]:
        """`vectors @ A @ vectors.T` and `vectors @ A`."""


def refine(operator: Operator, verdict: Verdict) -> Verdict:
    """The verdict on one table's whole spectrum, after one refinement of its unresolved tail."""
    cut = first_unresolved(operator.problem, verdict.spectrum)
    refined = refine_tail(operator, verdict.spectrum, cut)
    return judge(operator.problem, refined, is_gram=operator.is_gram)


def first_unresolved(columns: Columns, spectrum: Spectrum) -> Any:
    """Where the head ends: at the first variance whose error may be over half of `tol`."""
    xp, allowed = columns.xp, min(columns.request.tol, _LOOSEST_CUT) / 2
    is_resolved = spectrum.clustered_bounds(xp) < allowed * spectrum.values
    return columns.number(xp.argmin(xp.astype(is_resolved, xp.int8), axis=-1, keepdims=True))


def refine_tail(operator: Operator, spectrum: Spectrum, cut: int) -> Spectrum:
    """Propose new eigenpairs from `cut` on, and measure them by probes."""
    refined = propose(operator, spectrum, cut)
    start = after_last(refined.values[:cut] > _NEAR * abs(refined.values[cut]))
    rounding = measure(operator, refined, start, alone=FEW).rounding
    rounding[:cut] = rounding[:cut].clip(spectrum.rounding[:cut])
    rounding[operator.problem.largest_rank :] = 0  # There is nothing there to measure.
    return refined._replace(rounding=rounding)


def propose(
    operator: Operator, spectrum: Spectrum, cut: Any, last: Array | None = None
) -> Spectrum:
    """New eigenpairs from `cut` on, whose errors are not yet known.

    A stack is split at its earliest cut, and the rest of each member's head is masked. The vectors
    that are marked `last` are the unit vectors of columns of zeros, and stay as they are.
    """
    columns, values, vectors = operator.problem, spectrum.values, spectrum.vectors
    near, xp = columns.xp, stacks.namespace_of(columns.engine)
    (start, stop), is_head = stacks.extent(near, cut), stacks.places(near, values) < cut
    head, tail = vectors[..., :stop, :], vectors[..., start:, :]
    if start < stop:
        head = xp.where(is_head[..., :stop, None], head, 0.0)
        tail = xp.where(is_head[..., start:, None], 0.0, tail)
    large = near.where(is_head, values, math.inf)

    inner, image = operator.project(tail)
    coupling = image @ head.mT
    del image
    correction = coupling / columns.send(large[..., None, :stop])
    complement = inner - correction @ coupling.mT
    if last is None:
        small, rotation = columns.engine.eigh(complement)
    else:
        marks = {"first": is_head[..., start:], "last": last[..., start:]}
        small, rotation = stacks.eigh_of_part(xp, complement, **marks)
    head, tail = _orthonormal(head, rotation @ (tail - correction @ head))

    shared = head[..., start:, :] + tail[..., : stop - start, :]
    vectors = xp.concat([head[..., :start, :], shared, tail[..., stop - start :, :]], axis=-2)
    small = near.concat([values[..., :start], columns.fetch(small)], axis=-1)
    small = near.minimum(small, near.min(large, axis=-1, keepdims=True))  # A tie keeps its order.
    small = near.where(stacks.places(near, values) < columns.largest_rank, small, 0.0)
    return spectrum._replace(
        values=near.where(is_head, values, small),
        vectors=vectors,
        rounding=near.where(is_head, spectrum.rounding, math.inf),
    )


def _orthonormal(head: Array, tail: Array) -> tuple[Array, Array]:
    """Orthonormal rows again, after the tail was turned a little toward an orthonormal head."""
    # The head alone makes way, since even a turn of 1e-16 in the tail would drown it again.
    overlap, lengths = head @ tail.mT, tail @ tail.mT
    head = head - overlap @ tail
    # A Newton-Schulz step, V - (V Vᵀ - I) V / 2, removes what is left. V Vᵀ follows from the two
    # small matrices above, so a short tail costs little however long the head is.
    left = overlap - overlap @ lengths  # It is now head @ tail.mT.
    return (
        head + ((overlap + left) @ (overlap.mT @ head) - left @ tail) / 2,
        tail + (tail - lengths @ tail - left.mT @ head) / 2,
    )
