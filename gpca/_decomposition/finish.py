"""The step that every fit ends with: cut to the count, zero the null variances, fix the signs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpca._backends import Array, stacks
from gpca._decomposition.columns import Columns
from gpca._decomposition.judge import Verdict, hides_variance
from gpca._decomposition.orthonormal import complete, fix_signs
from gpca._decomposition.request import Request
from gpca._decomposition.spectrum import after_last
from gpca._inputs import Rows
from gpca._inputs.table import DOUBLE_EPSILON
from gpca._result import LARGEST_ERROR, Result

Solve: TypeAlias = Callable[[Rows, Request], Result]  # Steps 1 and 2, for leaves that wrap them.


def finish(columns: Columns, verdict: Verdict, solver: str) -> Result:
    """The result, with its arrays where the columns' vectors are. It uses the spectrum up."""
    xp, spectrum, count = columns.xp, verdict.spectrum, verdict.n_components
    vectors, (*stack, known) = spectrum.vectors, spectrum.vectors.shape[:-1]
    if known < count:
        vectors = columns.engine.zeros(*stack, count, columns.width)
        vectors[..., :known, :] = spectrum.vectors
        complete(columns.engine, vectors, known, columns.active)
    components = columns.fetch(vectors[..., :count, :] if known > count else vectors)
    if not stack:  # A view would keep the other components alive.
        components = components if components.flags.owndata else components.copy()
    fix_signs(columns.near, components)

    values = spectrum.values[..., : min(count, spectrum.values.shape[-1])]
    variances, whitening_rank, null_share = values, count, 0.0
    if not verdict.is_clear or values.shape[-1] < count:
        values = xp.where(stacks.places(xp, values) < verdict.rank, xp.abs(values), 0.0)
        zeros = columns.near.zeros(*stack, count - values.shape[-1])
        variances = xp.concat([values, zeros], axis=-1)
        whitening_rank = _whitening_rank(
            columns, values, spectrum.vectors[..., : values.shape[-1], :]
        )
        null_share = _null_share(columns, verdict)
    error = stacks.either(xp, verdict.error < LARGEST_ERROR, verdict.error, LARGEST_ERROR)
    numbers: Any = columns.summary.total_weight, whitening_rank, error, null_share
    if stack:
        numbers = ((columns.near.zeros(*stack, 1) + _floats(xp, each))[..., 0] for each in numbers)
    total_weight, whitening_rank, error, null_share = numbers
    return Result(
        components=components,
        explained_variance=variances,
        mean=columns.mean,
        scale=columns.scale,
        column_variances=columns.diagonal,
        total_weight=total_weight,
        whitening_rank=whitening_rank,
        error=error,
        null_share=null_share,
        n_samples=columns.summary.n_samples,
        solver=solver,
        passes=1,
        epsilon=max(columns.summary.epsilon, DOUBLE_EPSILON),
        stalled=verdict.stalled,
    )


def _floats(xp: Any, number: Any) -> Any:
    return number if isinstance(number, int | float) else xp.astype(number, xp.float64)


def _whitening_rank(columns: Columns, variances: Array, vectors: Array) -> Any:
    """How many of these are far enough above rounding to be divided by."""
    xp, margins, rank = columns.xp, columns.margins, after_last(variances > 0, columns.xp)
    if columns.typical is not None:
        margins = margins * columns.ordinary_share(columns.typical)
    if xp.all((variances == 0) | (variances > xp.max(margins, axis=-1, keepdims=True))):
        return rank
    n_sound = after_last(variances > columns.along(vectors, margins), xp)
    if not stacks.is_any(xp, n_sound < rank):
        return rank
    return stacks.either(xp, hides_variance(columns, variances, vectors, margins), rank, n_sound)


def _null_share(columns: Columns, verdict: Verdict) -> Any:
    """The least that the null components hold, if they are returned or cut a rule short."""
    xp, wanted, spectrum = columns.xp, columns.request.n_components, verdict.spectrum
    is_real = stacks.places(xp, spectrum.values) < verdict.rank
    highest = xp.where(is_real, spectrum.values + spectrum.bounds, 0.0)
    found, total = columns.number(xp.sum(highest, axis=-1, keepdims=True)), columns.total
    is_short = verdict.rank < verdict.n_components + isinstance(wanted, str)
    if isinstance(wanted, float):
        is_short = found <= wanted * total
    total = stacks.either(xp, total > 0, total, np.nan)
    return stacks.either(xp, is_short & (found < total), 1 - found / total, 0.0)
