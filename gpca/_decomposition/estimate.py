"""Judge a spectrum: how many axes to return, which are null, and whether the rest meet `tol`.

A small change E to a symmetric matrix moves an eigenvalue with axis v by about vᵀ E v, and by no
more than ‖E‖ (Weyl). So the classical bound on E, or a measurement of it, gives an interval for
every eigenvalue. A doubtful later value may belong earlier, so the intervals' upper ends are
sorted, and so are their lower ends. The j-th true eigenvalue then lies between the j-th of each.

See Parlett, "The Symmetric Eigenvalue Problem" (1998), chapters 10 and 11.
"""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from gpca._backends import HostArray
from gpca._decomposition import rules
from gpca._decomposition.count import apply_rule
from gpca._decomposition.problem import Problem
from gpca._decomposition.spectrum import Spectrum, after_last, along

SETTLED = 0.75  # The estimate is not a proof, so a fit goes on until it is this share of `tol`.
_UNEXPLAINED = 1e-3  # Axes known to √tol can misplace about this share of a column's variance.


@dataclass(frozen=True, kw_only=True)
class Judged:
    """A spectrum, and the verdict on it."""

    spectrum: Spectrum
    n_components: int  # How many axes to return.
    rank: int  # The axes from here on are null.
    error: float  # The largest relative error among the variances returned.
    settled: bool  # Whether more work would be wasted.
    stalled: bool = False  # Whether an iteration ran out of products.


def judge(problem: Problem, spectrum: Spectrum, *, among_rows: bool = False) -> Judged:
    """The verdict. `among_rows` says that the axes have a number for each row, not each column."""
    values, doubts = spectrum.values, spectrum.doubts
    if among_rows:  # The axes among the columns aren't known yet, so only the lowest floor is safe.
        floors = np.full(len(values), problem.lowest_floor)
    else:
        (floors,) = along(problem.engine, spectrum.axes, problem.floors)
    size = min(len(values), problem.largest_rank)
    rank = after_last(~(np.maximum(values, 0) + doubts <= floors)[:size])  # NaN is not null.
    if not among_rows and np.abs(values[rank:size]).max(initial=0) > problem.lowest_floor:
        rank = _first_of_null_space(problem, spectrum, rank, size)
    is_partial = spectrum.ceiling > 0 and size < problem.largest_rank and not among_rows
    if rank < size and is_partial and _hides_variance(problem, spectrum, problem.floors):
        rank = size
    count = count_for(problem, values[:rank])
    # A named rule reads every variance, so all of them must be right.
    checked = rank if isinstance(problem.request.n_components, str) else min(count, rank)
    error = _worst_error(spectrum, checked) if checked else 0.0
    settled = error <= SETTLED * problem.request.tol
    if settled and count < rank and values[count - 1] <= floors[count - 1]:
        # Whether the last axis is null hangs on the later ones, so one must be sure.
        settled = after_last((values - doubts > floors)[:size]) >= count
    return Judged(spectrum=spectrum, n_components=count, rank=rank, error=error, settled=settled)


def better(first: Judged, second: Judged) -> Judged:
    return second if second.settled or second.error < first.error else first


def whitening_rank(problem: Problem, judged: Judged) -> int:
    """How many of the returned axes are far enough above rounding to be divided by."""
    columns, real = problem.columns, min(judged.n_components, judged.rank)
    margins = columns.margins
    if problem.typical is not None:
        margins = margins * rules.ordinary_share(np, columns, problem.typical)
    if not real or judged.spectrum.values[real - 1] > margins.max():
        return real
    spectrum = judged.spectrum.first(real)
    rank = after_last(spectrum.values > along(problem.engine, spectrum.axes, margins)[0])
    return real if rank == real or _hides_variance(problem, spectrum, margins) else rank


def count_for(problem: Problem, variances: HostArray) -> int:
    """How many components the request keeps of these."""
    wanted, variances = problem.request.n_components, np.maximum(variances[: problem.n_axes], 0)
    if wanted is None or isinstance(wanted, int):
        return wanted or problem.n_axes
    weight = problem.summary.total_weight
    return apply_rule(wanted, variances, problem.n_axes, problem.total, weight, problem.width)


def _first_of_null_space(problem: Problem, spectrum: Spectrum, start: int, stop: int) -> int:
    """The first of these axes from which every mixture of them is under its floor too."""
    values, axes = spectrum.values[start:stop], problem.engine.to_host(spectrum.axes[start:stop, :])

    def is_null_from(first: int) -> bool:
        is_marked = np.ones(len(values) - first, bool)
        return not rules.exceeds_floors(np, values[first:], axes[first:], problem.floors, is_marked)

    if is_null_from(0):
        return start
    return start + bisect.bisect_left(range(len(values)), True, lo=1, key=is_null_from)


def _worst_error(spectrum: Spectrum, count: int) -> float:
    values, doubts = spectrum.values, spectrum.crowded_doubts()
    high = -np.sort(-(values + doubts))[:count]
    low = -np.sort(doubts - spectrum.shortfall - values)[:count]
    if not low[-1] > 0 or np.isnan(doubts).any():
        return math.inf
    return float((np.maximum(high - values[:count], values[:count] - low) / low).max())


def _hides_variance(problem: Problem, spectrum: Spectrum, floors: HostArray) -> bool:
    """Whether an axis that wasn't computed has real variance, so that no earlier one is null."""
    engine, axes = problem.engine, spectrum.axes
    explained = engine.to_host(engine.from_host(spectrum.values) @ (axes * axes))
    allowed = floors + (_UNEXPLAINED + problem.request.tol) * problem.diagonal
    return bool(np.any(problem.active & (problem.diagonal - explained > allowed)))
