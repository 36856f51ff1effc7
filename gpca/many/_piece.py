"""Step 2 for a piece of the stack. Every array has one leading axis, which counts the members."""

import math
from typing import Any, NamedTuple, TypeVar

from gpca import _direct
from gpca._backends import Array
from gpca._direct import Covariance, Spectrum
from gpca._short.second_look import LOOSEST_TOL, MOST_LOOKS, look_again

Record = TypeVar("Record", bound=tuple[Any, ...])


class Fits(NamedTuple):
    """The numbers of some members' models, in float64. They are NaN where a member has none."""

    components: Array
    explained_variance: Array
    mean: Array
    scale: Array
    column_variances: Array
    error: Array
    whitening_rank: Array

    @staticmethod
    def shapes(count: int, k: int, d: int) -> list[tuple[int, ...]]:
        return [(count, k, d), (count, k), *[(count, d)] * 3, (count,), (count,)]


def fit_piece(xp: Any, covariance: Covariance, has_rows: Array, k: int, tol: float) -> Fits | None:
    """The fits of the members that have enough rows and are in range, or None if none is."""
    is_usable = covariance.is_in_range & has_rows
    (usable,) = xp.nonzero(is_usable)
    if not usable.shape[0]:
        return None
    if is_partial := usable.shape[0] < is_usable.shape[0]:
        covariance = _taken(xp, covariance, usable)
    fits = _settled(xp, covariance, _direct.decompose(xp, covariance), k, tol, look=1)
    return _put_back(xp, fits, is_usable, [math.nan] * len(fits)) if is_partial else fits


def _settled(
    xp: Any, covariance: Covariance, spectrum: Spectrum, k: int, tol: float, *, look: int
) -> Fits:
    # Whether an axis is null hangs on the later ones, so a second look takes in them all.
    found = _direct.leading(xp, covariance, spectrum, k if look == 1 else spectrum.values.shape[-1])
    error, rank = xp.max(found.errors[:, :k], axis=-1), found.whitening_rank
    rank = xp.full_like(error, rank) if isinstance(rank, int) else xp.astype(rank[:, 0], xp.float64)
    fits = Fits(
        components=found.components[:, :k, :],
        explained_variance=found.variances[:, :k],
        mean=covariance.columns.mean,
        scale=covariance.columns.scale,
        column_variances=covariance.columns.variances,
        error=error,
        whitening_rank=rank,
    )
    is_doubtful = ~(fits.error <= min(tol, LOOSEST_TOL))
    if look == MOST_LOOKS or not (doubtful := xp.nonzero(is_doubtful)[0]).shape[0]:
        return fits
    covariance, spectrum = _taken(xp, covariance, doubtful), _taken(xp, spectrum, doubtful)
    spectrum = look_again(xp, covariance, spectrum, tol)
    better = _settled(xp, covariance, spectrum, k, tol, look=look + 1)
    return _put_back(xp, better, is_doubtful, fits)


def _taken(xp: Any, record: Record, members: Array) -> Record:
    """The record of these members alone."""

    def part_of(field: Any) -> Any:
        if isinstance(field, tuple):
            return _taken(xp, field, members)
        return xp.take(field, members, axis=0) if getattr(field, "ndim", 0) else field

    return type(record)(*map(part_of, record))


def _put_back(xp: Any, some: Fits, is_taken: Array, others: Any) -> Fits:
    """The reverse of `_taken`. The array API has no assignment to chosen rows."""
    places = xp.where(is_taken, xp.cumulative_sum(xp.astype(is_taken, xp.int64)) - 1, 0)
    fields = []
    for field, other in zip(some, others, strict=True):
        is_here = xp.reshape(is_taken, (-1,) + (1,) * (field.ndim - 1))
        fields.append(xp.where(is_here, xp.take(field, places, axis=0), other))
    return Fits(*fields)
