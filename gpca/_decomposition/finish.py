"""The step that every solver ends with: count the axes, zero the null ones, fix the signs."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpca._backends import HOST, Array
from gpca._decomposition import rules
from gpca._decomposition.estimate import Judged, whitening_rank
from gpca._decomposition.problem import Problem
from gpca._decomposition.request import Request
from gpca._inputs import Rows, spans
from gpca._inputs.table import DOUBLE_EPSILON
from gpca._result import LARGEST_ERROR, Result

Solve: TypeAlias = Callable[[Rows, Request], Result]  # Steps 1 and 2, for leaves that wrap them.


def finish(problem: Problem, judged: Judged, solver: str) -> Result:
    engine, spectrum, count = problem.engine, judged.spectrum, judged.n_components
    axes = spectrum.axes
    if (known := axes.shape[0]) < count:
        axes = engine.empty(count, problem.width)
        axes[:known, :] = spectrum.axes
        complete(problem, axes, known)
    # A view would keep the other axes alive, so the components must own their memory.
    found = engine.to_host(axes[:count, :] if known > count else axes)
    components = np.require(found, requirements=["C_CONTIGUOUS", "OWNDATA"])
    for span in spans(count, HOST.block_rows(problem.width, 1, HOST)):
        components[span] *= rules.signs_of(np, components[span])
    real, variances = min(count, judged.rank), np.zeros(count)
    variances[:real] = np.abs(spectrum.values[:real])
    problem.check_faint(variances)
    return Result(
        components=components,
        explained_variance=variances,
        mean=problem.mean,
        scale=problem.scale,
        column_variances=problem.diagonal,
        n_samples=problem.summary.n_samples,
        total_weight=problem.summary.total_weight,
        epsilon=max(problem.summary.epsilon, DOUBLE_EPSILON),
        whitening_rank=whitening_rank(problem, judged),
        passes=1,
        solver=solver,
        error=min(judged.error, LARGEST_ERROR),
        stalled=judged.stalled,
        null_share=_null_share(problem, judged),
    )


def complete(problem: Problem, axes: Array, known: int) -> None:
    """Fill the rows after the first `known` with others that keep them all orthonormal."""
    engine, xp, count = problem.engine, problem.engine.xp, axes.shape[0]
    if known >= count:
        return
    # Among any `count` columns there is room for the missing rows. Idle columns come first, so
    # that their unit vectors are used where they can be.
    chosen = np.argsort(problem.active, kind="stable")[:count]
    chosen = chosen[np.argsort(~problem.active[chosen], kind="stable")]  # They stay last, in order.
    missing = xp.eye(count, dtype=xp.float64, device=engine.place)
    if known:
        taken = xp.take(axes[:known, :], engine.from_host(chosen), axis=1)
        missing = xp.linalg.qr(taken.T, mode="complete")[0][:, known:].T
    # Each chosen column takes its own entries, and every other takes those of a column of zeros.
    places = np.full(problem.width, count)
    places[chosen] = np.arange(count)
    missing = xp.concat([missing, engine.zeros(count - known, 1)], axis=1)
    for span in spans(count - known, engine.block_rows(problem.width, 1, engine)):
        rows = xp.take(missing[span, :], engine.from_host(places), axis=1)
        axes[known + span.start : known + span.stop, :] = rows


def _null_share(problem: Problem, judged: Judged) -> float:
    """The least that the null axes hold, if they are returned or have cut a rule's count short."""
    wanted, rank, spectrum = problem.request.n_components, judged.rank, judged.spectrum
    found = float(np.sum((spectrum.values + spectrum.doubts)[:rank]))
    is_reached = rank >= judged.n_components
    if isinstance(wanted, float):
        is_reached = found > wanted * problem.total
    elif isinstance(wanted, str):
        is_reached = rank > judged.n_components
    return 0.0 if is_reached or not problem.total else 1 - found / problem.total
