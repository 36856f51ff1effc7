"""xarray's arrays. Their features are matched by coordinate, as a frame's are by name."""

from typing import Any

import numpy as np

from gpca._backends import Array
from gpca._inputs.array import ArrayTable
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.names import Names, find_names, labels_along, match_names


def named_axis(data: Any, dim: str | None) -> int | None:
    """The axis of a DataArray that has the name of a model's features, if that isn't its last."""
    dims = [str(name) for name in data.dims] if hasattr(type(data), "get_axis_num") else []
    return dims.index(dim) if dim in dims[:-1] else None


def features_last(data: Any, dim: str | None, feature_axis: FeatureAxis) -> Any:
    """A DataArray with the model's features last, unless the caller has said where they are."""
    axis = named_axis(data, dim) if feature_axis is None else None
    return data if axis is None else data.transpose(..., data.dims[axis])


class LabelledTable(ArrayTable):
    """A DataArray. If its features have no coordinate, they go by position."""

    def __init__(
        self, array: Any, feature_axis: FeatureAxis, names: Names | None, *, pick: bool
    ) -> None:
        try:
            super().__init__(array, feature_axis)
        except ValueError as error:  # A DataArray has no `reshape`.
            raise ValueError(str(error).replace("X.reshape", "X.values.reshape")) from None
        self._places = None
        if len(self.axes) > 1:  # Several dimensions of features go by position.
            return
        self.feature_dim = str(array.dims[self.feature_axis])
        if array.ndim == 2:
            self.index = array.indexes.get(array.dims[1 - self.feature_axis])
        found = labels_along(array, self.feature_axis)
        # The names of scores are gpca's own, so a user's numbering of them is no mismatch.
        if found is None or (names and names[0] == "PC1" and "PC1" not in found):
            return
        self.names = names or found
        if self.names != found:
            self._places = np.array((find_names if pick else match_names)(found, self.names))
            self.width, self.feature_shape = len(self._places), self._places.shape
            self.shape = self.shape_with(self.width)

    def _fetch(self, index: tuple[slice, ...]) -> Array:
        if self._places is None:
            return super()._fetch(index)
        picked: list[Any] = list(index)
        picked[self.feature_axis] = self._places[index[self.feature_axis]]
        return super()._fetch(tuple(picked))

    def _line_without(self, columns: list[int]) -> str:
        places = columns if self._places is None else self._places[columns].tolist()
        return f"X.drop_isel({{{self.array.dims[self.feature_axis]!r}: {places}}})"

    def _line_without_empty(self) -> str:
        return f"X.dropna({self.array.dims[self.feature_axis]!r}, how='all')"
