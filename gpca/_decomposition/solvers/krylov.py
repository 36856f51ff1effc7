"""For a few components of large or sparse data: never form a matrix, only multiply by it."""

import dataclasses
import functools
import math

import numpy as np

from gpca._backends import Array, Engine
from gpca._backends.room import square_bytes
from gpca._covariance.products import TooCoarse
from gpca._decomposition.attempt import OVERRUN, Attempt, GivesWay, Shape
from gpca._decomposition.eigensolvers import lanczos
from gpca._decomposition.gram_vectors import to_components
from gpca._decomposition.judge import Verdict, judge
from gpca._decomposition.measure import measure
from gpca._decomposition.operators import (
    FEW_VECTORS,
    CovarianceOperator,
    GramOperator,
    MeasuringOperator,
)
from gpca._decomposition.problem import Problem
from gpca._decomposition.refine import refine_tail
from gpca._decomposition.spectrum import Spectrum, after_last
from gpca._inputs import Rows, spans

_RANGE = 1e-5  # Variances within this factor of the largest are resolved along with it.
# Of deflation. Each resolves at least five more decades, and null components begin at 26.
_ROUNDS = 8
_KNOWN = 1000  # A variance this many times its error shows how large the next ones can be.


def decompose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    with rows.engine.between_passes():
        if not attempt.shape.single:
            return _propose(rows, problem, attempt)
        problem.check_single_range()
        proposed = _propose(rows, problem, attempt)
        if proposed.rank < min(proposed.n_components, problem.largest_rank):
            raise TooCoarse  # float32 can't tell that a component is null.
        spectrum = proposed.spectrum.first(proposed.n_components)  # Its bounds cover the others.
        operator = MeasuringOperator(rows, problem)
        verdict = judge(problem, measure(operator, spectrum, single=not rows.is_sparse))
    if not verdict.settled:
        raise TooCoarse
    return verdict


def _propose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    if _has_shorter_rows(attempt.shape):
        verdict = _search(rows, problem, attempt, GramOperator)
        if verdict.settled or verdict.stalled:
            return _to_components(rows, problem, verdict)
    # Only on this side can rounding be traced to the columns, as the smallest variances need.
    verdict = _search(rows, problem, attempt, CovarianceOperator)
    return _resolve_small(CovarianceOperator(rows, problem), attempt, verdict)


def seconds(shape: Shape) -> float:
    size, block = _size(shape), _block(shape)
    vectors = min(size, lanczos.usual_vectors(shape.k, block))
    search = vectors * _vector_seconds(shape) + lanczos.seconds(size, shape.k, block, shape.traits)
    return shape.search_cost * search + 3 * shape.stored * shape.traits.elementwise


def engine_for(engine: Engine, shape: Shape) -> Engine:
    """The engine that suits the usual number of multiply-adds in a search of this shape."""
    if shape.density is None:
        return engine
    return engine.for_products(2 * shape.stored * lanczos.usual_vectors(shape.k))


def memory(shape: Shape) -> float:
    size = _size(shape)
    basis = min(size, lanczos.basis_rows(shape.k))
    in_flight = 10 * lanczos.BLOCK * shape.d  # A block's directions and images, in each thread.
    return 8 * (size * basis + in_flight) + square_bytes(basis) + shape.result_bytes(shape.k)


def _has_shorter_rows(shape: Shape) -> bool:
    """Whether to search among the rows.

    That reads the data twice for each product. Dense data is always far larger than the basis, so
    shorter vectors would never repay that.
    """
    return shape.density is not None and shape.n < shape.d


def _size(shape: Shape) -> int:
    return shape.n if _has_shorter_rows(shape) else shape.d


def _block(shape: Shape) -> int:
    # A sparse product takes time for each vector, unless the device does a whole block at once.
    is_at_once = lanczos.BLOCK * (4 if shape.single else 8) <= shape.traits.sparse_bytes
    return lanczos.block_for(shape.k, narrow=shape.density is not None and not is_at_once)


def _vector_seconds(shape: Shape) -> float:
    """Each vector meets each stored number twice, and a block shares the cost of reading."""
    traits, block = shape.traits, _block(shape)
    if shape.density is None:
        products = 2 * traits.thin * shape.precision_cost * shape.stored
    else:
        # The scores and the image are dense, and each takes about eight simple steps.
        products = 2 * traits.sparse_thin * shape.stored + 8 * traits.elementwise * (
            shape.n + shape.d
        )
    return products + (shape.read_seconds * shape.stored + traits.step) / block


def _start(
    operator: CovarianceOperator | GramOperator,
    attempt: Attempt,
    unit: float,
    locked: Array | None = None,
) -> lanczos.Search:
    return lanczos.Search(
        operator.problem.engine,
        operator.apply,
        operator.size,
        block=_block(attempt.shape),
        unit=unit,
        seed=operator.problem.request.seed,
        dtype=operator.dtype,
        locked=locked,
    )


def _goal(problem: Problem, attempt: Attempt) -> lanczos.Goal:
    return lanczos.Goal(
        aim=problem.request.tol / 2,  # The other half is left for rounding.
        tolerance=problem.least_tolerance,
        vector_seconds=_vector_seconds(attempt.shape),
        fallback_seconds=attempt.fallback_seconds,
        free_bytes=attempt.free_bytes,
        exact_components=problem.request.exact_components,
    )


def _search(
    rows: Rows, problem: Problem, attempt: Attempt, side: type[CovarianceOperator | GramOperator]
) -> Verdict:
    """As many components as were asked for, or as hold the fraction that was."""
    operator = side(rows, problem, single=attempt.shape.single)
    search, wanted = _start(operator, attempt, problem.total), problem.request.n_components
    goal = dataclasses.replace(_goal(problem, attempt), may_split=attempt.shape.single)
    count, check = attempt.shape.k, functools.partial(_check_affordable, problem, attempt)
    if isinstance(wanted, float):
        goal = dataclasses.replace(goal, total=wanted * problem.total)
        count = min(search.count_to_hold(goal, check), problem.most_components)
    while True:
        found, converged = search.leading(count, goal)
        if len(found.values) < (count := search.count):
            found, converged = _deflate(operator, attempt, found, count)
        if not converged and attempt.fallback_seconds < math.inf:
            raise GivesWay
        if not attempt.shape.single:  # What float32 finds is measured in the end.
            found = found.with_rounding(operator.rounding(found.values, found.vectors))
        verdict = judge(problem, found, is_gram=side.is_gram)
        values = found.values[:count]
        has_more = count <= verdict.rank and count < problem.largest_rank
        if not (isinstance(wanted, float) and has_more and values.cumsum()[-1] <= goal.total):
            break
        # The fraction is still short, as when copies of a variance were hidden from the first look.
        if attempt.shape.single and not converged:  # They may differ only by float32's rounding.
            raise TooCoarse
        least = max(count + 1, lanczos.least_count(values, goal.total, problem.most_components))
        count = min(problem.most_components, max(least, count + count // 2))
        check(least, count, is_stalled=not converged)
    if attempt.shape.single and not verdict.settled:  # A stall may be float32's doing too.
        raise TooCoarse
    return verdict._replace(stalled=not converged)


def _check_affordable(
    problem: Problem, attempt: Attempt, least: int, count: int, *, is_stalled: bool = False
) -> None:
    """Give up on a fraction that needs `least` components, unless a search for `count` pays."""
    shape = dataclasses.replace(attempt.shape, n_components=count)
    is_slow = seconds(shape) > OVERRUN * attempt.fallback_seconds
    if not (is_stalled or is_slow or memory(shape) > attempt.free_bytes):
        return
    if attempt.fallback_seconds < math.inf:
        raise GivesWay
    raise ValueError(
        f"The fraction {problem.request.n_components} needs at least {least:,} components, more "
        "than Krylov can find here. Pass a smaller fraction."
    )


def _to_components(rows: Rows, problem: Problem, verdict: Verdict) -> Verdict:
    operator = GramOperator(rows, problem)

    def times_data(vectors: Array, out: Array) -> None:
        for some in spans(vectors.shape[0], FEW_VECTORS):
            out[some, :] = operator.to_columns(vectors[some, :])

    return to_components(problem, verdict, times_data)


def _resolve_small(operator: CovarianceOperator, attempt: Attempt, verdict: Verdict) -> Verdict:
    """Deflate again and again, until the verdict is settled or no longer improves."""
    problem = operator.problem
    cut, bound, count = 0, math.inf, len(verdict.spectrum.values)
    if isinstance(problem.request.n_components, int):
        count = verdict.n_components
    for _ in range(_ROUNDS):
        if verdict.settled or verdict.stalled:
            break
        spectrum = verdict.spectrum.first(count)
        last_bound, bound = bound, spectrum.bounds[cut]
        if spectrum.values[cut] > _KNOWN * bound:
            cut, bound = _next_cut(spectrum, cut, problem.request.tol), math.inf
        if cut in (0, count) or bound > last_bound / 2:
            break
        spectrum, converged = _deflate(operator, attempt, spectrum.first(cut), count)
        verdict = judge(problem, spectrum)._replace(stalled=not converged)
    if verdict.error > problem.request.tol and attempt.fallback_seconds < math.inf:
        raise GivesWay
    return verdict


def _deflate(
    operator: CovarianceOperator | GramOperator, attempt: Attempt, head: Spectrum, count: int
) -> tuple[Spectrum, bool]:
    """Lock the head, and search for the rest of `count` where its rounding doesn't reach."""
    problem, xp, cut = operator.problem, operator.problem.engine.xp, len(head.values)
    goal, search = _goal(problem, attempt), _start(operator, attempt, head.remainder, head.vectors)
    if attempt.shape.single:  # What the head leaves behind will show in the tail's error too.
        goal = dataclasses.replace(goal, aim=goal.aim / 2)
    tail, converged = search.leading(count - cut, goal)
    del search
    tail = tail.first(count - cut)
    joined = Spectrum(
        values=np.append(head.values, tail.values),
        vectors=xp.concat(
            [head.vectors, tail.vectors - (tail.vectors @ head.vectors.T) @ head.vectors]
        ),
        rounding=np.append(head.rounding, tail.rounding),
        truncation=np.append(head.truncation, tail.truncation),
        remainder=tail.remainder,
    )
    if attempt.shape.single:  # The search split only once the head left little behind.
        return joined, converged
    assert isinstance(operator, CovarianceOperator)
    refined = refine_tail(operator, joined, cut)
    # The measurement can't tell whether the search found the largest values that were left. Its
    # rounding steered it, and so did what leaked from the locked components.
    steering = tail.rounding + 2 * abs(np.sum(tail.values - refined.values[cut:]))
    truncation = refined.truncation + np.append(np.zeros(cut), steering)
    return refined._replace(truncation=truncation), converged


def _next_cut(spectrum: Spectrum, cut: int, tol: float) -> int:
    """How many components to lock, given that the one at `cut` is now known. All means give up."""
    values = spectrum.values
    if (in_range := after_last(values >= _RANGE * values[cut])) < len(values):
        return int(in_range)
    resolved = after_last(spectrum.bounds < tol / 4 * values)
    return resolved if resolved > cut else len(values)
