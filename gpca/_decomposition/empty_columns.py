"""Fit sparse data without its empty columns, which are nearly all that hashed features have.

They change no variance, but every vector among the columns would have to span them.
"""

import dataclasses

import numpy as np

from gpca._backends import HostArray
from gpca._decomposition.finish import Solve
from gpca._decomposition.request import Request
from gpca._inputs import Rows, SparseTable
from gpca._result import Result

_WORTH_A_COPY = 0.25  # Leaving columns out copies the indices, so this share must be empty.


def solve_without_empty_columns(rows: Rows, request: Request, solve: Solve) -> Result | None:
    """`solve(rows, request)`, by way of a narrower table, or None if there is none."""
    table, wanted = rows.table, request.n_components
    if not isinstance(table, SparseTable) or isinstance(wanted, str):  # A rule counts all columns.
        return None
    used = table.used_columns(most=int((1 - _WORTH_A_COPY) * table.width))
    needed = 1 if isinstance(wanted, float) else wanted or min(rows.n_samples, table.width)
    if used is None or len(used) < needed:
        return None

    scale, narrow = np.ones(table.width), rows.with_table(table.only(used))
    if isinstance(request.scale, np.ndarray):
        scale, request = request.scale, dataclasses.replace(request, scale=request.scale[used])
    fitted = solve(narrow, request)
    rows.passes = narrow.passes

    def widened(values: HostArray) -> HostArray:
        whole = np.zeros((*values.shape[:-1], table.width))
        whole[..., used] = values
        return whole

    scale = scale.copy()
    scale[used] = fitted.scale
    return fitted._replace(
        components=widened(fitted.components),
        mean=widened(fitted.mean),
        scale=scale,
        column_variances=widened(fitted.column_variances),
    )
