"""Guess from a sample of the rows what the spectrum is like, before the first pass is planned.

These guesses only steer the plan. A wrong one costs time, and never accuracy. The sample's columns
are scaled to length 1, so variances here are in units of a column's own.
"""

from typing import NamedTuple

import numpy as np

from gpca._backends import HOST, HostArray
from gpca._decomposition.spectrum import UNEVEN
from gpca._inputs import Rows

_SPARE_ROWS = 16  # Beyond the number of components, in a first look.
_ROWS_PER_COLUMN = 4  # With so many, a sample's variances are within a factor of 4 of the truth.
# A first and a second look take at most one row in this many, so that they add little to the fit.
_FIRST_SHARE, _SECOND_SHARE = 8, 32
_LARGEST_SAMPLE = 256  # Rows, for the leading variances. Their `eigh` takes milliseconds.
_SPARSE_ENTRIES = 2**14  # In a sample of sparse rows. Counting them takes 0.1 ms.
_AMPLE = 0.2  # If a row has this much variance left beside those before it, float32 will do.
_SMALL, _SMALL_SCORES = 0.08, 0.008  # About the least that float32 products resolve, and scores.
_NULL = 1e-10  # Less is only the rounding of the values.
_NEARLY_NULL = 1e-6  # A Cholesky factor magnifies that, by the coefficients of a dependent row.
_RANK_SHARE = 3  # A look at a third as many rows as the matrix has takes a fiftieth of its `eigh`.
_FEW = 1 / 24  # To measure this share of the components again takes half as long as a float32 pass.


class Guess(NamedTuple):
    """What a first look says of the leading variances. The defaults are for no look at all."""

    rank: int = 0  # The number of components, if there seem to be fewer than were asked for.
    is_uneven: bool = False  # Whether a few stand out, so that a search will be quick.
    may_be_small: bool = False  # Whether the last may be beyond the reach of float32.


def first_look(rows: Rows, count: int, *, center: bool) -> Guess:
    """The guess for `count` components, from a few more rows than that."""
    size = count + _SPARE_ROWS
    if size > min(rows.n_samples // _FIRST_SHARE, _LARGEST_SAMPLE // 2):
        return Guess(rank=_low_rank(rows, count, center=center))
    units = _unit_columns(rows, size, center=center)
    if len(units) <= count + 1:  # A mask has left too few rows to tell.
        return Guess()
    products, width = HOST.gram(units.T), units.shape[1]
    variances = np.linalg.eigvalsh(products)[int(center) :]  # Centring leaves one of them 0.
    rank = int(np.count_nonzero(variances > _NULL))
    # The eigenvalues of m rows' products have a relative variance of about m Σ λ² / (Σ λ)².
    return Guess(
        rank=rank if rank < count else 0,
        is_uneven=bool(width * variances.var() > UNEVEN * len(variances) * variances.mean() ** 2),
        may_be_small=not _is_ample(products, count, width),
    )


def _low_rank(rows: Rows, count: int, *, center: bool) -> int:
    """The rank if it is below a large count, and low enough for a sample to show, or else 0."""
    size = min(count + _SPARE_ROWS, min(rows.n_samples, rows.table.width) // _RANK_SHARE)
    if size <= _SPARE_ROWS:
        return 0
    products = HOST.gram(_unit_columns(rows, size, center=center).T)
    # Cholesky's diagonal holds the distance of each row from the span of the rows before it.
    distances = np.linalg.cholesky(products + _NULL * np.eye(len(products))).diagonal() ** 2
    if np.median(distances[-_SPARE_ROWS // 2 :]) > _NEARLY_NULL:
        return 0
    rank = int(np.count_nonzero(np.linalg.eigvalsh(products) > _NULL))
    return rank if rank < min(count, len(products) - _SPARE_ROWS // 2) else 0


def look_at_entries(rows: Rows) -> Guess:
    """The guess for sparse data, whose variances stand out if its columns are filled unevenly."""
    table = rows.table
    size = min(table.n_rows, 1 + int(_SPARSE_ENTRIES / max(1, table.width * table.density)))
    counts = np.bincount(table.read(slice(0, size)).indices, minlength=table.width)
    # Counts that differ only by chance have a variance equal to their mean.
    return Guess(is_uneven=bool(counts.var() > 2 * counts.mean()))


def has_large_variances(rows: Rows, count: int, *, center: bool) -> bool:
    """Whether float32 would resolve `count` variances. It is yes where finding out is too dear."""
    most = min(rows.n_samples // _SECOND_SHARE, _LARGEST_SAMPLE)
    size = min(_ROWS_PER_COLUMN * rows.table.width, most)
    if size < 2 * count + _SPARE_ROWS:
        return True
    variances = np.pad(_variances(rows, size, center=center)[::-1], (0, 2 * count))
    last, later = variances[count - 1], variances[2 * count]
    # Scores help only where the variances still fall, since near neighbours mix with one another.
    return bool(last > (_SMALL_SCORES if last > 2 * later else _SMALL))


def has_few_small_variances(rows: Rows, *, center: bool) -> bool:
    """Whether float32 would resolve nearly all. It is no where finding out is too dear."""
    most, width = rows.n_samples // _SECOND_SHARE, rows.table.width
    if _ROWS_PER_COLUMN * width <= most:
        variances = _variances(rows, _ROWS_PER_COLUMN * width, center=center)
        # A sample's smallest variances err low, so they are held to half the limit.
        return bool(np.count_nonzero(variances < _SMALL / 2) <= _FEW * width)
    count = 3 * width // 4 + 1  # The few variances after these can be taken from scores.
    if count + _SPARE_ROWS > most:
        return False
    units = _unit_columns(rows, count + _SPARE_ROWS, center=center)
    return _is_ample(HOST.gram(units.T), count, width)


def _is_ample(products: HostArray, count: int, width: int) -> bool:
    """Whether a sample's rows have much variance left, beyond `count` components."""
    # Cholesky's diagonal holds the distance of each row from the span of the rows before it.
    distances = np.linalg.cholesky(products + _NULL * np.eye(len(products))).diagonal()
    left = distances[count - 1 : count + _SPARE_ROWS // 2] ** 2 * len(products)
    return bool(left.sum() > _AMPLE * (width - count + 1) * len(left))


def _unit_columns(rows: Rows, size: int, *, center: bool) -> HostArray:
    """A sample whose columns have length 1. Those that are constant or not finite are left out."""
    values = rows.engine.to_host(rows.sample(size))
    if center:
        values = values - values.mean(axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->j", values, values))
    is_usable = (lengths > 0) & np.isfinite(lengths)
    units: HostArray = values / lengths
    return units if is_usable.all() else units[:, is_usable]


def _variances(rows: Rows, size: int, *, center: bool) -> HostArray:
    units = _unit_columns(rows, size, center=center)
    return np.linalg.eigvalsh(HOST.gram(units if len(units) > units.shape[1] else units.T))
