"""Step 2 for a piece of the stack. Every array has one leading axis, which counts the members."""

import math
from typing import Any, TypeVar

from gpca import _direct
from gpca._backends import Array
from gpca._direct import Covariance, Spectrum
from gpca._result import ARRAYS, NUMBERS, Result
from gpca._short.second_look import LOOSEST_TOL, MOST_LOOKS, look_again

Record = TypeVar("Record", bound=tuple[Any, ...])


def fit_piece(
    xp: Any, covariance: Covariance, has_rows: Array, k: int, tol: float
) -> Result | None:
    """The fits of the members that have enough rows and are in range, or None if none is."""
    is_usable = covariance.is_in_range & has_rows
    (usable,) = xp.nonzero(is_usable)
    if not usable.shape[0]:
        return None
    if is_partial := usable.shape[0] < is_usable.shape[0]:
        covariance = _taken(xp, covariance, usable)
    fits = _settled(xp, covariance, _direct.decompose(xp, covariance), k, tol, look=1)
    return _put_back(xp, fits, is_usable, None) if is_partial else fits


def _settled(
    xp: Any, covariance: Covariance, spectrum: Spectrum, k: int, tol: float, *, look: int
) -> Result:
    # Whether an axis is null hangs on the later ones, so a second look takes in them all.
    found = _direct.leading(xp, covariance, spectrum, k if look == 1 else spectrum.values.shape[-1])
    error, rank = xp.max(found.errors[:, :k], axis=-1), found.whitening_rank
    rank = xp.full_like(error, rank) if isinstance(rank, int) else xp.astype(rank[:, 0], xp.float64)
    total, variances = xp.sum(covariance.columns.variances, axis=-1), found.variances[:, :k]
    is_short = (variances[:, -1] == 0) & (total > 0)
    fits = Result(
        components=found.components[:, :k, :],
        explained_variance=found.variances[:, :k],
        mean=covariance.columns.mean,
        scale=covariance.columns.scale,
        column_variances=covariance.columns.variances,
        error=error,
        whitening_rank=rank,
        total_weight=xp.zeros_like(error)
        + xp.reshape(
            xp.asarray(covariance.columns.total_weight, dtype=xp.float64, device=error.device),
            (-1,),
        ),
        null_share=xp.where(is_short, 1 - xp.sum(variances, axis=-1) / total, 0.0),
        n_samples=None,
        solver=None,
        passes=None,
        epsilon=0.0,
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


def _put_back(xp: Any, some: Result, is_taken: Array, others: Result | None) -> Result:
    """The reverse of `_taken`. The array API has no assignment to chosen rows."""
    places = xp.where(is_taken, xp.cumulative_sum(xp.astype(is_taken, xp.int64)) - 1, 0)
    fields = {}
    for name in ARRAYS + NUMBERS:
        field, other = getattr(some, name), getattr(others, name, math.nan)
        is_here = xp.reshape(is_taken, (-1,) + (1,) * (field.ndim - 1))
        fields[name] = xp.where(is_here, xp.take(field, places, axis=0), other)
    return some._replace(**fields)
