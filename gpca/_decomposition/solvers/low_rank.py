"""For data whose rank is below the count: form the covariance only along a sample's components.

A few rows of such data span all the others. With H their components, one thin pass gives H A, and
so

    A = N + S,  where  N = A Hᵀ (H A Hᵀ)⁻¹ H A.

N has the variances and components, if S, which is all that it leaves unexplained, is null. The same
pass shows that: once S is scaled by the rank tolerances, the image of some random probes bounds its
norm (Halko, Martinsson and Tropp, "Finding structure with randomness", 2011, sections 4.3 and 5.4).
"""

import numpy as np

from gpca._backends import HOST, HostArray
from gpca._decomposition.attempt import Attempt, GivesWay
from gpca._decomposition.eigensolvers.lanczos.bounds import least_overlap
from gpca._decomposition.judge import Verdict, judge
from gpca._decomposition.operators import CovarianceOperator
from gpca._decomposition.problem import Problem
from gpca._decomposition.spectrum import EIGH_ROUNDING, Spectrum
from gpca._inputs import Rows

PROBES = 12  # With fewer, the bound on the norm of S would be much looser.
_SPARE_ROWS = 16  # Beyond the rank, so that the sample spans its components well.


def decompose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    """The verdict, if the rank that the pilot saw is that of all the rows."""
    with rows.engine.between_passes():
        verdict = judge(problem, _spectrum(rows, problem, attempt.rank))
    if not verdict.settled:
        raise GivesWay
    return verdict


def _spectrum(rows: Rows, problem: Problem, rank: int) -> Spectrum:
    engine, operator, unit = (
        rows.engine,
        CovarianceOperator(rows, problem),
        problem.tolerances**-0.5,
    )
    basis = _sampled_components(rows, problem, rank)
    probes = np.random.default_rng(problem.request.seed).standard_normal((PROBES, problem.width))
    # The rounding of thousands of columns adds up in one product, and is lost in a second.
    for power in (1, 2):
        probes *= unit
        probes -= probes @ basis.T @ basis  # S ignores this part, which would only add rounding.
        vectors = engine.from_host(np.vstack([basis, probes]))
        inner, image = map(engine.to_host, operator.project(vectors))
        variances, rotation = HOST.eigh(inner[:rank, :rank])
        root = rotation / np.sqrt(variances)[:, None]
        factor = root @ image[:rank]  # N is factorᵀ factor.
        probes = (image[rank:] - inner[rank:, :rank] @ root.T @ factor) * unit
        if not np.mean(probes**2) < 1:  # They have grown, so S is above the tolerances.
            raise GivesWay
        # S is at most this share of the tolerances, in every direction.
        if (share := (np.linalg.norm(probes, 2) / least_overlap(PROBES)) ** (1 / power)) < 1:
            break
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
    return np.linalg.svd(scaled, full_matrices=False).Vh[:rank]
