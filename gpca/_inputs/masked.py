"""NumPy's masked arrays. A masked cell is a gap, so it is read as NaN, a block at a time."""

from typing import Any

import numpy as np

from gpca._backends import Array
from gpca._inputs.array import ArrayTable
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.values import with_nan

_COST_OF_MASK = 20.0  # Multiply-adds for each number, which is copied into its block.


def has_mask(array: Any) -> bool:
    return isinstance(array, np.ma.MaskedArray) and array.mask is not np.ma.nomask


class MaskedTable(ArrayTable):
    """Integers stay integers in memory, so a table of bytes is never copied to floats."""

    has_mask = True

    def __init__(self, masked: Any, feature_axis: FeatureAxis) -> None:
        if masked.dtype == object:  # What lies under the mask need not be a number.
            masked = np.ma.array(masked.filled(np.nan), mask=masked.mask)
        super().__init__(masked.data, feature_axis)
        # The values under the mask mean nothing, so no shortcut may take them for the table.
        self._masked, self.array = np.ma.array(self.array, mask=masked.mask), None
        self.read_cost += _COST_OF_MASK

    def _fetch(self, index: tuple[slice, ...]) -> Array:
        return with_nan(self._masked[index], self.exact_dtype)

    def _line_without(self, columns: list[int]) -> str:
        return f"X.take(numpy.delete(range({self.width}), {columns}), axis={self.feature_axis})"

    def _line_without_empty(self) -> str:
        present = f"numpy.ma.masked_invalid(X).count(axis={self._shown_row_axes}) > 0"
        return f"X.compress({present}, axis={self.feature_axis})"
