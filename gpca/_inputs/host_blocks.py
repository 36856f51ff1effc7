"""Read any input once, in order, as dense float64 blocks on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpca._backends import HOST, HostArray, guarded, sparse
from gpca._inputs import partitions
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.batches import check_batch
from gpca._inputs.kinds import as_table, check_width, is_batches, is_dask
from gpca._inputs.names import Names
from gpca._inputs.table import Table, spans

_BLOCK_SIZE = 2**21  # Numbers in a block: 16 MiB, in which a call's own cost is lost.


def host_blocks(
    data: Any, feature_axis: FeatureAxis = None, names: Names | None = None
) -> Iterator[tuple[HostArray, Table]]:
    """Each block, with the table that it comes from. `names` picks a frame's columns."""
    width = None
    for part in parts_of(data, feature_axis):
        table = as_table(part, feature_axis, names)
        check_width(table, width, "the first batch has")
        width, names = table.width, names or table.names
        for rows in spans(table.n_rows, max(table.row_grain, _BLOCK_SIZE // width, 1)):
            yield _read(table, rows), table


def parts_of(data: Any, feature_axis: FeatureAxis) -> Iterator[Any]:
    """The partitions or the batches in turn, or the data itself if it is one table."""
    if is_dask(data):
        return partitions.each_partition(data, feature_axis)
    return map(check_batch, data) if is_batches(data) else iter([data])


@guarded
def _read(table: Table, rows: slice) -> HostArray:
    with table.home.scope():
        block = table.home.detach(sparse.dense(table.read(rows)))
        return np.asarray(HOST.adopt(block, table.home), np.float64)
