"""Fill in the result of a stack: first in pieces, and then one by one for the members left."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpca import _direct
from gpca._backends import HOST, Engine
from gpca._backends.room import check_room
from gpca._decomposition import Request
from gpca._decomposition.orthonormal import complete, fix_signs
from gpca._decomposition.whole import Whole
from gpca._inputs.table import DOUBLE_EPSILON
from gpca._inputs.weights import LEAST_WEIGHT
from gpca._result import ARRAYS, NUMBERS, ON_HOST, Result
from gpca._warnings import BadValue, located
from gpca.many._groups import Groups


def blank(
    engine: Engine,
    request: Request,
    counts: tuple[Any, Any],
    size: tuple[int, int, int],
    *,
    solver: str,
    epsilon: float,
) -> Result:
    """A result that is all NaN, for members with these numbers of rows and total weights.

    `size` is the shape of its components.
    """
    xp, (count, k, d) = engine.xp, size
    check_room_for(engine, *size)
    n_samples, total_weight = (np.full(count, each) for each in counts)
    shapes = [(k, d), (k,), (d,), (d,), (d,), *[()] * len(NUMBERS)]
    arrays = (
        xp.full((count, *shape), math.nan, dtype=xp.float64, device=engine.place)
        for shape in shapes
    )
    is_fitted = (n_samples >= int(request.n_components or 1)) & (total_weight > LEAST_WEIGHT)
    return Result(
        **dict(zip(ARRAYS + NUMBERS, arrays, strict=True)),
        n_samples=n_samples,
        solver=np.full(count, solver, object),
        passes=is_fitted.astype(np.int32),
        epsilon=max(epsilon, DOUBLE_EPSILON),
    )


def check_room_for(engine: Engine, count: int, k: int, d: int) -> None:
    what, remedy = f"Keeping {k:,} components of {count:,} members", "Fit fewer members at a time"
    needed = 8 * count * (k * d + k + 3 * d + 2 * len(NUMBERS))
    check_room(what, needed, engine.free_memory, engine.device, remedy)


def fill_piece(result: Result, piece: slice, whole: Whole, request: Request) -> None:
    """Threads may fill different pieces at once."""
    request = dataclasses.replace(request, n_components=result.components.shape[1])
    is_fitted = result.passes[piece] > 0
    is_wanted = bool(is_fitted.all()) or whole.summary.engine.from_host(is_fitted)
    if part := _direct.decompose(whole, request, is_wanted):
        for name in ARRAYS + NUMBERS:
            getattr(result, name)[piece, ...] = getattr(part, name)


def fill_the_rest(
    result: Result,
    engine: Engine,
    request: Request,
    name: Callable[[int], str],
    solve: Callable[[int, Request], Result],
    refuse_bad_value: Callable[[int], None] = lambda member: None,
) -> None:
    """Call `solve` on each member that the pieces left unresolved."""
    is_settled = engine.to_host(result.error) <= request.tol
    k = result.components.shape[1]
    for member in map(int, np.flatnonzero(result.is_fitted & ~is_settled)):
        count = min(k, int(result.n_samples[member]))
        try:
            with located(f"In {name(member)}"):
                one = _padded(solve(member, dataclasses.replace(request, n_components=count)), k)
        except BadValue:  # Its index and its remedy are those of `gpca.fit`.
            refuse_bad_value(member)
            raise
        result.solver[member], result.passes[member] = one.solver, one.passes
        for field in ARRAYS + NUMBERS:
            part = np.asarray(getattr(one, field), np.float64)
            getattr(result, field)[member, ...] = engine.from_host(part)


def joined(parts: list[Result], engine: Engine, groups: Groups) -> Result:
    """One result for all the groups, from those of their stacks."""
    fields = {
        name: groups.in_order(
            HOST if name in ON_HOST else engine, [getattr(p, name) for p in parts]
        )
        for name in ARRAYS + NUMBERS + ON_HOST
    }
    if any(part.ties is not None for part in parts):
        k = parts[0].components.shape[1]
        ties = [engine.zeros(len(p.passes), k, k) if p.ties is None else p.ties for p in parts]
        fields["ties"] = groups.in_order(engine, ties)
    return parts[0]._replace(**fields)


def _padded(result: Result, k: int) -> Result:
    """A member with fewer rows than components gets null components for the rest."""
    if (count := len(result.components)) == k:
        return result
    components = np.pad(result.components, ((0, k - count), (0, 0)))
    complete(HOST, components, count, result.column_variances > 0)
    fix_signs(HOST, components[count:])
    variances = np.pad(result.explained_variance, (0, k - count))
    return result._replace(components=components, explained_variance=variances)
