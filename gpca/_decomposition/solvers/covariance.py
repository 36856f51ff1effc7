"""The usual solver: decompose the d × d covariance that step 1 formed in its one pass."""

from collections.abc import Iterator

import numpy as np

from gpca._backends import Array, HostArray
from gpca._backends.room import square_bytes
from gpca._covariance.factor import RESOLVED
from gpca._covariance.products import DOUBLE, TooCoarse
from gpca._decomposition.attempt import Attempt, Shape
from gpca._decomposition.eigensolvers import eigh
from gpca._decomposition.judge import Verdict, better, judge
from gpca._decomposition.measure import measure
from gpca._decomposition.operators import CovarianceOperator, MeasuringOperator
from gpca._decomposition.problem import Problem
from gpca._decomposition.refine import first_unresolved, refine
from gpca._decomposition.solvers import low_rank, svd
from gpca._decomposition.spectrum import EIGH_ROUNDING, Spectrum, along
from gpca._inputs import Rows

_THIN_TAIL = 1 / 6  # Refining this share of the components takes as long as a whole float64 pass.
_QUICK_SVD = 256  # Columns. A larger SVD takes longer than the two thin passes of a refinement.


def decompose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    """Decompose the summary, and go back to the rows for a thin tail that it leaves unresolved."""
    stored, is_coarse = _Stored(problem), problem.summary.is_coarse
    verdict = _measured(rows, stored) if is_coarse else _bounded(stored)
    if not (verdict.settled or is_coarse) and problem.width <= _QUICK_SVD:
        verdict = _by_cholesky(stored, verdict)
    if not verdict.settled and _has_thin_tail(problem, verdict):
        verdict = refine(CovarianceOperator(rows, problem), verdict)
    elif not (verdict.settled or is_coarse):
        verdict = low_rank.of_head(rows, problem, verdict)
    if is_coarse and not verdict.settled:
        raise TooCoarse
    return verdict


def decompose_summary(problem: Problem) -> Verdict:
    """The best that can be had from the summary alone."""
    stored, factor = _Stored(problem), problem.summary.factor
    if (verdict := _bounded(stored)).settled:
        return verdict
    if factor is not None:
        factor = problem.engine.to_host(factor)
        is_graded = problem.summary.n_samples <= problem.width
        return svd.of_factor(problem, factor, problem.diagonal, is_graded=is_graded, share=RESOLVED)
    refined = refine(stored, verdict)
    return refined if refined.settled else _by_cholesky(stored, refined, may_be_singular=True)


def _bounded(stored: "_Stored") -> Verdict:
    """The verdict on float64 products, by the classical bounds."""
    for found in stored.spectra():
        verdict = judge(
            stored.problem, found.with_rounding(stored.rounding(found.values, found.vectors))
        )
        if verdict.settled:
            break
    return verdict


def _measured(rows: Rows, stored: "_Stored") -> Verdict:
    """The verdict on float32 products, by a measurement."""
    problem, spectrum = stored.problem, next(stored.spectra())
    problem.check_single_range()
    operator = MeasuringOperator(rows, problem)
    # The pass is spared if even a perfect match would leave too much unresolved.
    at_best = judge(
        problem, spectrum.with_rounding(operator.rounding(spectrum.values, spectrum.vectors))
    )
    if not (at_best.settled or _has_thin_tail(problem, at_best)):
        raise TooCoarse
    return judge(problem, measure(operator, spectrum, single=not rows.is_sparse))


def _by_cholesky(stored: "_Stored", verdict: Verdict, *, may_be_singular: bool = False) -> Verdict:
    """A better verdict, if it was `eigh` that lost the small variances, and not the products.

    That is so when the columns differ only in their units. A square root of the correlations, with
    its columns scaled back, has no errors but those that the products had.
    """
    problem = stored.problem
    varies, scatter = problem.variance > 0, problem.engine.to_host(problem.summary.scatter)
    deviations = np.sqrt(scatter.diagonal()[varies])
    correlations = scatter[varies][:, varies] / deviations / deviations[:, None]
    factor, error = np.zeros((len(deviations), problem.width)), 0.0
    try:
        factor[:, varies] = np.linalg.cholesky(correlations).T * deviations
    except np.linalg.LinAlgError:
        if not may_be_singular:
            return verdict
        values, vectors = np.linalg.eigh(correlations)
        factor[:, varies] = np.sqrt(abs(values))[:, None] * vectors.T * deviations
        error = EIGH_ROUNDING * values[-1] + 2 * max(0, -values[0])
    found = svd.spectrum_of(problem, factor)
    rounding = stored.rounding(found.values, found.vectors)
    rounding += error * along(problem.engine, found.vectors, problem.spread)[0]
    return better(verdict, judge(problem, found.with_rounding(rounding)))


def _has_thin_tail(problem: Problem, verdict: Verdict) -> bool:
    """Whether the whole spectrum is known, and only a few components at its end are unresolved."""
    size = len(verdict.spectrum.values)
    unresolved = size - first_unresolved(problem, verdict.spectrum)
    return bool(not verdict.spectrum.remainder and unresolved <= _THIN_TAIL * size)


def seconds(shape: Shape) -> float:
    n, d, traits = shape.n, shape.d, shape.traits
    forming = n * d * (d / 2 * traits.product * shape.gram_cost(d) + traits.elementwise)
    if shape.density is not None and shape.density < traits.sparse_density:
        forming = n * (d * shape.density) ** 2 * traits.sparse_product
        forming += 10 * shape.stored * traits.elementwise
    # The matrix is widened, added up, centred and scaled, in about ten elementwise steps.
    return forming + 10 * d**2 * traits.elementwise + eigh.seconds(d, shape.n_components, traits)


def memory(shape: Shape) -> float:
    return square_bytes(shape.d)


class _Stored:
    """The scaled covariance, as the summary has it. It is an `Operator`."""

    is_gram = False

    def __init__(self, problem: Problem) -> None:
        self.problem, self._engine = problem, problem.engine
        self._drift = problem.offset / problem.scale  # The products were formed this far off.
        factors = 1 / (problem.scale * problem.divisor**0.5)
        # Without centring, this row's square is added. Kept apart, it drowns nothing.
        self._lift = problem.lift
        vectors = self._engine.from_host(np.array([factors, self._lift, self._drift]))
        self._factors, self._device_lift, self._device_drift = (vectors[i, :] for i in range(3))

    def spectra(self) -> Iterator[Spectrum]:
        """Decompositions, with their own rounding alone. Columns of zeros get no weight."""
        problem, engine, xp = self.problem, self._engine, self._engine.xp
        matrix = problem.covariance()
        noise, has_idle = problem.noise, problem.active.any() and not problem.active.all()
        if has_idle:
            active = engine.from_host(np.flatnonzero(problem.active))
            matrix = xp.take(xp.take(matrix, active, axis=0), active, axis=1)
            noise = noise[problem.active]
        for found in eigh.spectra(problem, matrix, noise):
            yield found._replace(vectors=self._widened(found.vectors)) if has_idle else found

    def covariance_of_scores(self, vectors: Array) -> Array:
        return self.project(vectors)[0]

    def project(self, vectors: Array) -> tuple[Array, Array]:
        image = (vectors * self._factors) @ self.problem.summary.scatter * self._factors
        lifted = (vectors @ self._device_lift)[:, None]
        return image @ vectors.T + lifted * lifted.T, image + lifted * self._device_lift

    def rounding(self, values: HostArray, vectors: Array) -> Array:
        problem, engine, values = self.problem, self._engine, np.abs(values)
        sizes = values + engine.to_host(vectors @ self._device_drift) ** 2
        squares = problem.variance / problem.scale / problem.scale + self._drift**2
        seen = eigh.product_rounding(engine, vectors, sizes, problem.noise, squares)
        errors: HostArray = np.maximum(seen, problem.summary.rounding * sizes)
        if problem.request.standardises:  # The deviations come from the same products.
            errors += values * along(engine, vectors, problem.noise)[0]
        if not problem.request.center:
            errors += 2 * DOUBLE * np.sqrt(values * along(engine, vectors, self._lift**2)[0])
        return errors

    def _widened(self, vectors: Array) -> Array:
        """Components among the active columns, with a zero for each of the others."""
        engine, xp, active = self._engine, self._engine.xp, self.problem.active
        places = np.where(active, np.cumsum(active) - 1, vectors.shape[1])
        padded = xp.concat([vectors, engine.zeros(vectors.shape[0], 1)], axis=1)
        return xp.take(padded, engine.from_host(places), axis=1)
