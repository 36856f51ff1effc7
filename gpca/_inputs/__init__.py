"""Any kind of data goes in, and blocks of rows come out.

`as_table` tells the kind of its argument (`kinds.py`) and returns a `Table`: a number of rows, a
width, and `read`, which gives any run of rows as a 2-D array. There is one subclass for dense
arrays, one for sparse matrices, one for dataframes, one for columns of vectors, and one that joins
a list of batches. None copies its data whole. `Rows` then makes passes over a table: it moves each
block to the device that does the work, with its weights, and without the rows that take no part.
On the way back, `Table.wrap` makes a result the same kind of thing as the input.

`partitions.py` does the same for Dask, with a task for each partition.

To add a kind of input, subclass `Table`, and give it a line in `as_table`.
"""

from gpca._inputs.array import ArrayTable
from gpca._inputs.axes import (
    FeatureAxis,
    axis_of_result,
    axis_of_scores,
    check_feature_axes,
    is_last_axis,
)
from gpca._inputs.bad_values import (
    Dropped,
    drop_missing,
    empty_columns_error,
    refuse_bad_value,
    with_best_remedy,
)
from gpca._inputs.batches import as_batch, check_batch, each_batch, stack
from gpca._inputs.frame import is_frame
from gpca._inputs.integers import with_small_integers
from gpca._inputs.kinds import as_array, as_table, check_width, is_array_like, is_batches, is_dask
from gpca._inputs.names import (
    Names,
    as_names,
    find_names,
    in_order_of,
    index_of,
    match_names,
    name_column,
)
from gpca._inputs.progress import Progress
from gpca._inputs.rows import Block, Rows
from gpca._inputs.sparse import SparseTable
from gpca._inputs.stack import in_batch
from gpca._inputs.table import READ_LIMIT, Table, spans
from gpca._inputs.values import host_numbers, real_dtype, refuse_unreadable
from gpca._inputs.vectors import holds_vectors, in_groups
from gpca._inputs.weights import aligned_shape

__all__ = [
    "READ_LIMIT",
    "ArrayTable",
    "Block",
    "Dropped",
    "FeatureAxis",
    "Names",
    "Progress",
    "Rows",
    "SparseTable",
    "Table",
    "aligned_shape",
    "as_array",
    "as_batch",
    "as_names",
    "as_table",
    "axis_of_result",
    "axis_of_scores",
    "check_batch",
    "check_feature_axes",
    "check_width",
    "drop_missing",
    "each_batch",
    "empty_columns_error",
    "find_names",
    "holds_vectors",
    "host_numbers",
    "in_batch",
    "in_groups",
    "in_order_of",
    "index_of",
    "is_array_like",
    "is_batches",
    "is_dask",
    "is_frame",
    "is_last_axis",
    "match_names",
    "name_column",
    "real_dtype",
    "refuse_bad_value",
    "refuse_unreadable",
    "spans",
    "stack",
    "with_best_remedy",
    "with_small_integers",
]
