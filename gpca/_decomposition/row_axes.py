"""Turn axes among the rows into axes among the columns.

If u is a unit eigenvector of Z Zᵀ with eigenvalue λ, then u Z / √λ is one of Zᵀ Z.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from gpca._backends import Array, Engine
from gpca._backends.room import check_room
from gpca._decomposition.estimate import Judged, judge
from gpca._decomposition.finish import complete
from gpca._decomposition.problem import Problem
from gpca._decomposition.spectrum import after_last
from gpca._inputs import spans

_LOOK_AHEAD = 16  # Whether an axis is null depends on later ones, so this many more are turned.
_SOUND = 4  # Where a value is not this many times its error, u Z is noise, or zero.
_ORTHOGONAL = 1e-14  # Axes whose products are this small need only be scaled.
_WELL_CONDITIONED = 0.5  # If no axis overlaps the others by more in all, one round is enough.


def among_columns(
    problem: Problem, judged: Judged, times_data: Callable[[Array, Array], None]
) -> Judged:
    """The same verdict with axes among the columns, where null axes are judged again.

    `times_data(u, out)` writes a multiple of `u @ Z` to `out`.
    """
    engine, spectrum, count = problem.engine, judged.spectrum, judged.n_components
    real = judged.rank if isinstance(problem.request.n_components, str) else min(count, judged.rank)
    may_be_null = real > 0 and spectrum.values[real - 1] <= problem.floors.max()
    real = min(judged.rank, real + _LOOK_AHEAD if may_be_null else count)
    spectrum, size = spectrum.first(real), max(real, count)
    # A fraction or a rule may turn out to keep more components than were planned for.
    what, needed = (
        f"Keeping {size:,} components of {problem.width:,} columns",
        16 * size * problem.width,
    )
    check_room(what, needed, engine.free_memory, engine.device, "Keep fewer components")

    axes = engine.empty(size, problem.width)
    if sound := after_last(spectrum.values > _SOUND * spectrum.doubts):
        lengths = engine.from_host(np.sqrt(spectrum.values[:sound, None] / spectrum.values[0]))
        times_data(spectrum.axes[:sound, :] / lengths, axes[:sound, :])
        _orthonormalise(engine, axes[:sound, :])
    complete(problem, axes, sound)
    turned = dataclasses.replace(spectrum, axes=axes[:real, :], ceiling=np.inf)
    if may_be_null and sound == real:  # Axes that were made up say nothing of their floors.
        judged = dataclasses.replace(judge(problem, turned), stalled=judged.stalled)
    # The spare rows are kept, since on wide data a copy with more would double the memory.
    return dataclasses.replace(judged, spectrum=dataclasses.replace(turned, axes=axes))


def _orthonormalise(engine: Engine, axes: Array) -> None:
    """Gram-Schmidt by Cholesky factors, in place. Each row is changed only by those before it."""
    xp, count = engine.xp, axes.shape[0]
    for _ in range(2):
        gram = axes @ axes.T
        lengths = xp.sqrt(xp.linalg.diagonal(gram))
        gram = gram / lengths / lengths[:, None]
        skew = xp.abs(gram - xp.eye(count, dtype=xp.float64, device=engine.place))
        largest, crowding = engine.fetch(xp.max(skew), xp.max(xp.sum(skew, axis=0)))
        if largest < _ORTHOGONAL:
            axes /= lengths[:, None]
            return
        mix = xp.linalg.inv(xp.linalg.cholesky(gram)) / lengths
        for span in spans(axes.shape[1], engine.block_rows(count, 1024, engine)):
            axes[:, span] = mix @ axes[:, span]
        if crowding < _WELL_CONDITIONED:
            return
