"""Tell merged tables by their gaps, and count the columns that they share.

The values of each table fix its loadings only up to a rotation of the k factors. Only the shared
columns tie the two rotations together, and with fewer than k - 1 one can turn freely.
"""

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, HostArray, sparse
from gpca._gaps.means import Means, gaps_as_ones
from gpca._inputs import Block, Rows

# If every column has more than this share of its values, every two are seen together in some rows.
_MOSTLY_PRESENT = 0.55


def may_be_merged(means: Means) -> bool:
    """Whether some two columns may seldom or never have a value in the same row."""
    return bool(_shares(means).min() < _MOSTLY_PRESENT)


def too_little_overlap(rows: Rows, means: Means, k: int) -> str | None:
    """The cause to give if the rows are merged tables that share too few columns for this k."""
    if not may_be_merged(means):
        return None
    emptiest = int(_shares(means).argmin())
    if (shared := _shared_columns(rows, emptiest)) is None or shared >= max(1, k - 1):
        return None
    remedy = f"Keep at most {shared + 1} components, or fit" if shared else "Fit"
    return (
        f"the values present don't determine them, since the table that has "
        f"{rows.table.column_name(emptiest)} was merged with others that share "
        f"{shared or 'none'} of its columns. {remedy} the tables apart"
    )


def _shares(means: Means) -> HostArray:
    """How much of each column is known. The gaps of a constant one are."""
    return np.where(means.is_constant, 1, means.present_shares)


def _shared_columns(rows: Rows, column: int) -> int | None:
    """How many columns the table that has this one shares with the rest, if there is a rest."""
    own = _seen_with(rows, np.arange(rows.table.width) == column)
    return None if own.all() else int(np.count_nonzero(own & _seen_with(rows, ~own)))


def _seen_with(rows: Rows, columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The columns that have a value in some row that has one in any of these, in one pass."""
    engine, xp = rows.engine, rows.engine.xp
    chosen, n_chosen = engine.from_host(columns.astype(np.float64)), int(columns.sum())

    def terms(block: Block) -> tuple[Array]:
        gaps = gaps_as_ones(rows, sparse.cast(engine, block.data, xp.float64))
        has_one = xp.astype(gaps @ chosen < n_chosen, xp.float64)
        return (xp.sum(has_one) - sparse.column_sums(engine, gaps, has_one),)

    return np.asarray(engine.to_host(rows.total(terms, rows.step())[0]) > 0)
