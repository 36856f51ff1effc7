"""The step that every solver ends with: count the axes, zero the null ones, fix the signs."""

from dataclasses import dataclass

from gpca._backends import Array, HostArray
from gpca._solvers.estimate import Spectrum, Verdict
from gpca._solvers.problem import Problem

_TIE = 1e-4


@dataclass(frozen=True)
class Solution:
    """A finished fit, on the host."""

    components: HostArray
    variances: HostArray
    mean: HostArray
    scale: HostArray
    column_variances: HostArray  # Of the scaled columns, about `mean`.
    n_samples: int
    total_weight: float
    error: float
    stalled: bool  # Whether an iteration ran out of products.
    too_coarse: bool  # Whether the data varies, and yet every axis is null.


def finish(
    problem: Problem, spectrum: Spectrum, verdict: Verdict, *, stalled: bool = False
) -> Solution:
    engine, xp, count = problem.engine, problem.engine.xp, verdict.count
    real = min(count, verdict.rank)
    values = xp.concat([xp.abs(spectrum.values[:real]), engine.zeros(count - real)])
    axes = complete(problem, spectrum.axes, count)
    return Solution(
        components=engine.to_host(axes * _signs(problem, axes)),
        variances=engine.to_host(values),
        mean=engine.to_host(problem.mean),
        scale=engine.to_host(problem.scale),
        column_variances=engine.to_host(problem.diagonal),
        n_samples=problem.summary.count,
        total_weight=problem.summary.weight,
        error=verdict.error,
        stalled=stalled,
        too_coarse=not verdict.rank and problem.total > 0,
    )


def complete(problem: Problem, axes: Array, count: int) -> Array:
    """Exactly `count` orthonormal rows: these, and then any others."""
    engine, xp, known = problem.engine, problem.engine.xp, axes.shape[0]
    if known >= count:
        return axes[:count, :]
    # Among any `count` columns there is room for the missing rows. Idle columns come first, so
    # that their unit vectors are used where they can be.
    chosen = xp.argsort(xp.astype(problem.active, xp.int8), stable=True)[:count]
    if known:
        full, _ = xp.linalg.qr(xp.take(axes, chosen, axis=1).T, mode="complete")
        missing = full[:, known:].T
    else:
        missing = xp.eye(count, dtype=xp.float64, device=engine.place)
    order = xp.argsort(chosen)
    rising, columns = xp.take(chosen, order), engine.arange(problem.width)
    places = xp.searchsorted(rising[:-1], columns)
    is_chosen = xp.astype(xp.take(rising, places) == columns, xp.float64)
    return xp.concat([axes, xp.take(missing, xp.take(order, places), axis=1) * is_chosen])


def _signs(problem: Problem, axes: Array) -> Array:
    """The first entry near the largest is made positive: "the largest" would flip on ties."""
    xp = problem.engine.xp
    sizes = xp.abs(axes)
    near = sizes >= (1 - _TIE) * xp.max(sizes, axis=1, keepdims=True)
    first = xp.argmax(xp.astype(near, xp.int8), axis=1)
    leading = xp.take_along_axis(axes, first[:, None], axis=1)
    return leading / xp.abs(leading)
