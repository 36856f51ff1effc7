"""For data whose rank is below the count: form the covariance only along a sample's components.

A few rows of such data span all the others. With H their components, one thin pass gives H A, and
so

    A = N + S,  where  N = A Hᵀ (H A Hᵀ)⁻¹ H A.

N has the variances and components, if S, which is all that it leaves unexplained, is null. The same
pass, and a few thinner ones, show that: once S is scaled by the rank tolerances, the image of some
random probes under a power of it bounds its norm (Halko, Martinsson and Tropp, "Finding structure
with randomness", 2011, sections 4.3 and 5.4).
"""

import numpy as np

from gpca._backends import HOST, HostArray
from gpca._decomposition.attempt import Attempt, GivesWay
from gpca._decomposition.eigensolvers.lanczos.bounds import least_overlap
from gpca._decomposition.judge import Verdict, judge
from gpca._decomposition.operators import CovarianceOperator
from gpca._decomposition.problem import Problem
from gpca._decomposition.refine import first_unresolved
from gpca._decomposition.spectrum import EIGH_ROUNDING, Spectrum
from gpca._inputs import Rows

PROBES = 12  # With fewer, the bound on the norm of S would be much looser.
_SPARE_ROWS = 16  # Beyond the rank, so that the sample spans its components well.
# The rounding of a float32 product reaches two thirds of the tolerances, and this many show that.
_MOST_POWERS = 12


def decompose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    """The verdict, if the rank that the pilot saw is that of all the rows."""
    with rows.engine.between_passes():
        basis = _sampled_components(rows, problem, attempt.rank)
        verdict = judge(problem, _spectrum(rows, problem, basis))
    if not verdict.settled:
        raise GivesWay
    return verdict


def of_head(rows: Rows, problem: Problem, verdict: Verdict) -> Verdict:
    """A better verdict, if all that a float64 covariance has left unresolved is null."""
    spectrum, rank = verdict.spectrum, first_unresolved(problem, verdict.spectrum)
    if (
        not rank
        or spectrum.values[rank] > spectrum.clustered_bounds()[rank] + problem.tolerances.max()
    ):
        return verdict
    try:
        head = rows.engine.to_host(spectrum.vectors[:rank, :])
        found = judge(problem, _spectrum(rows, problem, head))
    except GivesWay:
        return verdict
    return found if found.settled else verdict


def _spectrum(rows: Rows, problem: Problem, basis: HostArray) -> Spectrum:
    engine, operator, rank = rows.engine, CovarianceOperator(rows, problem), len(basis)
    unit = problem.tolerances**-0.5

    def image_of(vectors: HostArray) -> HostArray:
        return np.asarray(engine.to_host(operator.apply(engine.from_host(vectors))))

    def outside(probes: HostArray) -> HostArray:
        """S ignores their part along the basis, which would only add rounding."""
        probes = probes * unit
        return np.asarray(probes - probes @ basis.T @ basis)

    probes = np.random.default_rng(problem.request.seed).standard_normal((PROBES, problem.width))
    head, image = np.split(image_of(np.vstack([basis, outside(probes)])), [rank])
    variances, rotation = HOST.eigh(head @ basis.T)
    root = rotation / np.sqrt(variances)[:, None]
    factor = root @ head  # N is factorᵀ factor.
    # The rounding of thousands of columns adds up in one product, and is lost in the next.
    for power in range(1, _MOST_POWERS + 1):
        probes = (image - image @ basis.T @ root.T @ factor) * unit
        if not np.mean(probes**2) < 1:  # They have grown, so S is above the tolerances.
            raise GivesWay
        # S is at most this share of the tolerances, in every direction.
        if (share := (np.linalg.norm(probes, 2) / least_overlap(PROBES)) ** (1 / power)) < 1:
            break
        image = image_of(outside(probes))
    else:
        raise GivesWay

    _, deviations, basis = np.linalg.svd(factor, full_matrices=False)
    values, found = deviations**2, engine.from_host(basis)
    return Spectrum(
        values=values,
        vectors=found,
        rounding=operator.rounding(values, found) + EIGH_ROUNDING * values[0],
        truncation=np.full(rank, share * problem.tolerances.max()),
    )


def _sampled_components(rows: Rows, problem: Problem, rank: int) -> HostArray:
    sample = rows.engine.to_host(rows.sample(rank + _SPARE_ROWS))
    scaled = (sample - problem.mean) / problem.scale * problem.active
    # Any mixtures of the rows lie in their span, so the Gram matrix is accurate enough to mix them.
    return np.linalg.qr(scaled.T @ HOST.eigh(scaled @ scaled.T)[1][:rank].T)[0].T
