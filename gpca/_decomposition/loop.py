"""Take steps 1 and 2: climb the ladder of attempts until one of them is confirmed.

1. float32 products               confirmed by a measurement on the rows
2. float64 products, or slices    by the classical bound
3. a refinement of their tail     by a measurement
4. the SVD of a triangular factor by its backward stability
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpca._backends import HOST, HostArray
from gpca._backends.room import NEGLIGIBLE_BYTES
from gpca._backends.threads import UNTHREADED
from gpca._covariance.one_pass import longest_block, summarise
from gpca._covariance.products import TooCoarse
from gpca._covariance.shift import UNKNOWN, typical_squares
from gpca._covariance.summary import Summary
from gpca._decomposition.attempt import GivesWay
from gpca._decomposition.empty_columns import solve_without_empty_columns
from gpca._decomposition.finish import finish
from gpca._decomposition.judge import Verdict, better
from gpca._decomposition.plan import SOLVERS, plan
from gpca._decomposition.problem import Problem
from gpca._decomposition.request import Request
from gpca._decomposition.solvers import krylov, svd
from gpca._decomposition.solvers.covariance import decompose_summary
from gpca._inputs import Rows
from gpca._result import LARGEST_ERROR, Result

_SMALL_MATRIX = 400  # Up to this side, BLAS's threads save a fifth at most.


def solve(rows: Rows, request: Request) -> Result:
    """Fit rows that can be read again. Call it within the engine's scope."""
    if rows.is_sparse and (result := solve_without_empty_columns(rows, request, solve)):
        return result
    with _threads(rows):
        problem, result = _climb(rows, request, None)
        if len(vectors := _unproven(problem, result)):
            typical = typical_squares(np, rows.engine.to_host(rows.sample()))
            if problem.outliers_dominate(typical, vectors).any():
                _, result = _climb(rows, request, typical)
    return result


def solve_summary(summary: Summary, request: Request, column_name: Callable[[int], str]) -> Result:
    """Fit rows that are gone, from the summary that was made as they went by."""
    has_factor = summary.factor is not None

    def solved(typical: HostArray | None) -> tuple[Problem, Result]:
        problem = Problem(summary, request, column_name, has_rows=has_factor, typical=typical)
        return problem, _finish(problem, decompose_summary(problem), "covariance")

    problem, result = solved(None)
    if not len(vectors := _unproven(problem, result)):
        return result
    typical = np.full(problem.width, UNKNOWN)
    if summary.typical is not None:
        typical = summary.engine.to_host(summary.typical)
    if has_outliers := problem.outliers_dominate(typical, vectors).any():
        problem, result = solved(typical)
        vectors = _unproven(problem, result)
    is_explained = summary.is_given or problem.input_explains(vectors).all()
    is_sure = has_factor or (is_explained and not has_outliers)
    if is_sure or result.explained_variance[: problem.largest_rank].all():
        return result
    return result._replace(error=LARGEST_ERROR)


def _climb(rows: Rows, request: Request, typical: HostArray | None) -> tuple[Problem, Result]:
    summary, gave_way = None, None
    for attempt in plan(rows, request):
        if attempt.decompose is gave_way:
            continue
        if attempt.solver == "krylov":  # Only its many products can repay compiled loops.
            rows.engine = krylov.engine_for(rows.engine, attempt.shape)
        try:
            if attempt.shape.single or not attempt.first_pass.full:  # The rows will be read again.
                rows.move_to_device(spare=SOLVERS[attempt.solver].memory(attempt.shape))
            # Step 1, the covariance. Its diagonal alone is always in float64, and is kept.
            if summary is None or attempt.first_pass.full or summary.is_coarse:
                summary = summarise(rows, attempt.first_pass)
            # Step 2, the eigendecomposition.
            name = rows.table.column_name
            problem = Problem(summary, request, name, has_rows=True, typical=typical)
            verdict = attempt.decompose(rows, problem, attempt)
        except TooCoarse:  # The next attempt is the same solver, in float64.
            continue
        except GivesWay:
            gave_way = attempt.decompose
            continue
        if not (verdict.settled or verdict.stalled):
            verdict = _last_resort(rows, problem, verdict)
        return problem, _finish(problem, verdict, attempt.solver)
    raise AssertionError("The last attempt is in float64, and has nothing to give way to.")


def _finish(problem: Problem, verdict: Verdict, solver: str) -> Result:
    result = finish(problem, verdict, solver)
    problem.check_faint(result.explained_variance)
    return result


def _last_resort(rows: Rows, problem: Problem, verdict: Verdict) -> Verdict:
    needed = svd.memory(rows.n_samples, problem.width)
    if needed > NEGLIGIBLE_BYTES and needed > min(HOST.free_memory(), rows.engine.free_memory()):
        return verdict
    exact = svd.decompose(rows, problem)
    return exact if exact.settled else better(exact, verdict)


def _unproven(problem: Problem, result: Result) -> HostArray:
    """Those that got no variance though they might have one, and the last if it is inexact."""
    rank = int(np.count_nonzero(result.explained_variance))
    if result.error > problem.request.tol:
        rank = max(0, rank - 1)
    return np.asarray(result.components[rank : problem.largest_rank])


def _threads(rows: Rows) -> AbstractContextManager[Any]:
    """Small matrices gain less from BLAS's threads than a pass's own lose to their spinning."""
    n, d = rows.n_samples, rows.table.width
    is_one_product = d <= n <= longest_block(d) and not rows.is_sparse  # Only BLAS can spread it.
    is_held = UNTHREADED < min(n, d) <= _SMALL_MATRIX and not is_one_product
    return rows.engine.between_passes() if is_held else nullcontext()
