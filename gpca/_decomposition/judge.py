"""Judge a spectrum: how many components to return, which are null, and whether the rest meet `tol`.

A small change E to a symmetric matrix moves an eigenvalue with vector v by about vᵀ E v, and by no
more than ‖E‖ (Weyl). So the classical bound on E, or a measurement of it, gives an interval for
every eigenvalue. An uncertain later value may belong earlier, so the intervals' upper ends are
sorted, and so are their lower ends. The j-th true eigenvalue then lies between the j-th of each.

See Parlett, "The Symmetric Eigenvalue Problem" (1998), chapters 10 and 11.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpca._backends import Array, stacks
from gpca._decomposition.columns import Columns
from gpca._decomposition.count import apply_rule
from gpca._decomposition.spectrum import Spectrum, after_last

SETTLED = 0.75  # The estimate is not a proof, so a fit goes on until it is this share of `tol`.
# Components known to √tol can misplace about this share of a column's variance.
_UNEXPLAINED = 1e-3
_NO_EXCESS = 1e-13  # Of the rank tolerance. It is the rounding of the eigenvalues that tell.


class Verdict(NamedTuple):
    """`rank`, `error` and `settled` are plain, or have a value for each table, (..., 1)."""

    spectrum: Spectrum
    n_components: int  # How many components to return.
    rank: Any  # The components from here on are null, or haven't been looked at.
    error: Any  # The largest relative error among the variances returned.
    settled: Any  # Whether more work would be wasted.
    is_clear: bool = False  # Whether every variance returned is far above any rounding.
    stalled: bool = False  # Whether an iteration ran out of products.


def judge(columns: Columns, spectrum: Spectrum, *, is_gram: bool = False) -> Verdict:
    """The verdict. `is_gram` says that the vectors have a number for each row of the data."""
    xp, values, size = columns.xp, spectrum.values, spectrum.values.shape[-1]
    # A named rule reads every variance, so all of them must be right.
    reads_all = isinstance(columns.request.n_components, str)
    count = size if reads_all else count_for(columns, values)
    rank, lowest, is_sure = min(count, size), values - spectrum.bounds, True
    largest_margin = xp.max(columns.margins, axis=-1, keepdims=True)
    n_samples = columns.summary.n_samples
    has_room = not isinstance(n_samples, int) or rank <= n_samples - columns.request.center
    if not (is_clear := has_room and bool(xp.all(lowest[..., :rank] > largest_margin))):
        # If the vectors among the columns aren't known yet, only the least tolerance is safe.
        tolerances = columns.least_tolerance
        if not is_gram:
            tolerances = columns.along(spectrum.vectors, columns.tolerances)
        is_possible = stacks.places(xp, values) < columns.largest_rank
        is_null = xp.where(values < 0, 0.0, values) + spectrum.bounds <= tolerances  # NaN is not.
        rank = after_last(is_possible & ~is_null, xp)
        rank = rank if is_gram else _with_hidden_variance(columns, spectrum, rank)
    if values.ndim == 1 and (reads_all or not is_clear):
        count = count_for(columns, values[:rank])
    if not is_clear and count < size:  # Whether the last is null may hang on the later ones.
        is_above = columns.number((values > tolerances)[..., count - 1 : count])
        n_sure = after_last(is_possible & (lowest > tolerances), xp)
        is_sure = (rank <= count) | is_above | (n_sure >= count)
    checked = rank if reads_all else stacks.either(xp, rank < count, rank, count)
    error = _worst_error(columns, spectrum, checked)
    settled = (error <= SETTLED * columns.request.tol) & is_sure
    return Verdict(spectrum, count, rank, error, settled, is_clear)


def better(first: Verdict, second: Verdict) -> Verdict:
    return second if second.settled or second.error < first.error else first


def count_for(columns: Columns, variances: Array) -> int:
    """How many components the request keeps of these. That of a stack is always a count."""
    if isinstance(wanted := columns.request.n_components, int):
        return wanted
    most = int(min(columns.summary.n_samples, columns.width))
    if wanted is None:
        return most
    variances, weight = np.maximum(variances[:most], 0), columns.summary.total_weight
    return apply_rule(wanted, variances, most, columns.total, weight, columns.width)


def hides_variance(columns: Columns, values: Array, vectors: Array, tolerances: Array) -> Any:
    """Whether a component other than these has real variance, so that none of these is null."""
    explained = columns.fetch(columns.send(values)[..., None, :] @ (vectors * vectors))[..., 0, :]
    allowed = tolerances + (_UNEXPLAINED + columns.request.tol) * columns.diagonal
    is_left = columns.active & (columns.diagonal - explained > allowed)
    return columns.number(columns.xp.any(is_left, axis=-1, keepdims=True))


def _worst_error(columns: Columns, spectrum: Spectrum, count: Any) -> Any:
    xp, values, bounds = columns.xp, spectrum.values, spectrum.clustered_bounds(columns.xp)
    if bounds.shape[-1] == 1:  # Equal intervals are in order already, and the last is the worst.
        if (
            values.ndim == 1
            and count
            and (low := float(values[count - 1] - spectrum.rounding[0])) > 0
        ):
            return bounds.item() / low
        low, reach = values - bounds + spectrum.truncation, bounds
    else:
        bounds = xp.where(bounds < math.inf, bounds, math.inf)  # NaN would be sorted last.
        low = -xp.sort(bounds - spectrum.truncation - values, axis=-1)
        reach = xp.maximum(-xp.sort(-(values + bounds), axis=-1) - values, values - low)
    errors = xp.where(low > 0, reach / low, math.inf)
    errors = xp.where(stacks.places(xp, values) < count, errors, 0.0)
    return columns.number(xp.max(errors, axis=-1, keepdims=True))


def _with_hidden_variance(columns: Columns, spectrum: Spectrum, rank: Any) -> Any:
    """The rank, raised where real variance lies in the null space, or beyond what is known."""
    xp, values, size = columns.xp, spectrum.values, spectrum.values.shape[-1]
    end = stacks.either(xp, columns.largest_rank < size, columns.largest_rank, size)
    is_null = (stacks.places(xp, values) >= rank) & (stacks.places(xp, values) < end)
    if xp.any(is_null & (xp.abs(values) > columns.least_tolerance) & (end - rank > 1)):
        rank = _start_of_null_space(columns, spectrum, rank, end)
    is_partial = (rank < size) & (columns.largest_rank > size)
    if spectrum.remainder > 0 and stacks.is_any(xp, is_partial):
        is_partial &= hides_variance(columns, values, spectrum.vectors, columns.tolerances)
        return stacks.either(xp, is_partial, size, rank)
    return rank


def _start_of_null_space(columns: Columns, spectrum: Spectrum, rank: Any, end: Any) -> Any:
    """The first component from which every mixture of them is within the rank tolerance too.

    Each component may be within it, and yet be a mixture in which the rounding of large columns
    covers a real variance of small ones.
    """
    xp = columns.xp
    some = slice(stacks.extent(xp, rank)[0], stacks.extent(xp, end)[1])
    places, sizes = stacks.places(xp, spectrum.values)[some], xp.abs(spectrum.values[..., some])
    vectors = columns.fetch(spectrum.vectors[..., some, :])
    allowed = (vectors * columns.tolerances[..., None, :]) @ vectors.mT
    excess = stacks.identity(xp, allowed) * sizes[..., None] - allowed

    def is_real_from(first: Any) -> Any:
        units = xp.where(
            (places >= first) & (places < end), xp.linalg.diagonal(allowed) ** -0.5, 0.0
        )
        scaled = excess * units[..., None] * units[..., None, :]
        if scaled.ndim == 2:
            return not stacks.is_definite(_NO_EXCESS * stacks.identity(xp, scaled) - scaled)
        values = stacks.eigh(xp, scaled)[0]
        return columns.number(xp.max(values, axis=-1, keepdims=True) > _NO_EXCESS)

    low, high = rank, stacks.either(xp, is_real_from(rank), end, rank)
    while stacks.is_any(xp, high - low > 1):
        is_real = is_real_from(middle := (low + high) // 2)
        low, high = (
            stacks.either(xp, is_real, middle, low),
            stacks.either(xp, is_real, high, middle),
        )
    return high
