"""A field as rows of the cells that are used, and such rows as maps again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import DataArray

from gpca._warnings import brief
from gpca.xarray._chunks import rows_of


@dataclass(frozen=True, eq=False)
class Grid:
    used: DataArray  # True for each cell that is a feature.

    @classmethod
    def of(cls, field: DataArray, samples: Sequence[Hashable], weights: Any) -> "Grid":
        used = field.notnull().any(samples).as_numpy()
        if weights is not None:
            values = used.copy(data=spread_over(weights, used, "weights"))
            if (is_bad := used & ~((values >= 0) & (values < np.inf))).any():
                raise ValueError(
                    f"The weight at {_where(is_bad)} is negative, infinite or NaN. At a pole, "
                    "rounding can do that: clip the cosine at 0 before taking its square root."
                )
            used = used & (values > 0)
        if not used.any():
            raise ValueError("Each cell of the field is NaN throughout, or has the weight 0.")
        return cls(used)

    @property
    def places(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.used.to_numpy())

    def other_dims(self, field: DataArray) -> list[Hashable]:
        return [name for name in field.dims if name not in self.used.dims]

    def matched(self, field: DataArray) -> DataArray:
        if absent := [name for name in self.used.dims if name not in field.dims]:
            raise ValueError(f"The field lacks the dimension {absent[0]!r} of the fitted grid.")
        return _in_order_of(self.used, field, "The field", "the fitted grid")

    def per_cell(self, values: DataArray, name: str) -> NDArray[np.float64]:
        return spread_over(values, self.used, name).ravel()[self.places].astype(np.float64)

    def rows(self, field: DataArray) -> Any:
        """A table with a row for each sample."""
        data = field.transpose(..., *self.used.dims).data
        if field.chunks:
            return rows_of(data, self.used.to_numpy())
        data = data.reshape(field.size // self.used.size, self.used.size)
        return data if self.used.all() else data.take(self.places, axis=1)

    def maps(self, values: Any, like: DataArray) -> DataArray:
        """Values whose last axis is the cells that are used. `like` labels the other axes."""
        used = self.used.to_numpy().ravel()
        # Each cell that was left out takes its value from a column of NaN, put before the others.
        padded = np.concatenate([np.nan * values[..., :1], values], axis=-1)
        filled = padded[..., np.cumsum(used) * used].reshape(like.shape + self.used.shape)
        maps = DataArray(filled, dims=like.dims + self.used.dims)
        return maps.assign_coords(self.used.coords).assign_coords(like.coords)

    def refuse_gap(self, field: DataArray, remedy: str) -> None:
        """Raise if a cell that is used holds NaN or infinity, and give its coordinates."""
        is_finite: Any = np.isfinite(field)
        # Only one map and one cell's series come to the host, wherever the field is.
        is_bad = ~is_finite.all(self.other_dims(field)).as_numpy() & self.used.variable
        if is_bad.any():
            cell = dict(zip(is_bad.dims, np.argwhere(is_bad.to_numpy())[0], strict=True))
            places = _where(~is_finite.isel(cell).as_numpy()), _where(is_bad)
            where = ", ".join(filter(None, places))
            finding = f"The field has NaN or infinity at {where}, in a cell that is used."
            raise ValueError(f"{finding} {remedy}") from None


def check_field(field: Any) -> DataArray:
    if not isinstance(field, DataArray):
        remedy = "Use gpca.fit for data with no named dimensions"
        if names := list(getattr(field, "data_vars", ())):
            # `to_dataarray` would repeat a variable along any dimension that it lacks.
            are_alike = len({frozenset(field[name].dims) for name in names}) == 1
            line = "to_dataarray()" if are_alike else "to_stacked_array('cell', sample_dims=[dim])"
            remedy = f"Pass one of {brief(names)} as field[name], or all as field.{line}"
        raise TypeError(f"field is a {type(field).__name__}, not a DataArray. {remedy}.")
    if "component" in field.dims:
        raise ValueError("The field has a dimension 'component', as the result will. Rename it.")
    return field


def coords_over(array: DataArray, dims: Sequence[Hashable]) -> Any:
    """The coordinates that lie along no other dimension."""
    return array.drop_vars([n for n, c in array.coords.items() if set(c.dims) - set(dims)]).coords


def spread_over(values: Any, like: DataArray, name: str) -> NDArray[Any]:
    """The values, broadcast by name and ordered by coordinate."""
    if not isinstance(values, DataArray) or not set(values.dims) <= set(like.dims):
        raise ValueError(f"{name} must be a DataArray over some of the dimensions {like.dims}.")
    ordered = _in_order_of(like, values, name, "the field").variable
    return np.asarray(ordered.set_dims(dict(like.sizes)).transpose(*like.dims).to_numpy())


def _in_order_of(like: DataArray, array: DataArray, name: str, owner: str) -> DataArray:
    """The array, with the dimensions that it shares in the same order as in `like`."""
    remedy = "Select or interpolate it onto the same grid first."
    like, array = _no_finer_than(like, array), _no_finer_than(array, like)
    for dim in (dim for dim in like.dims if dim in array.dims):
        if array.sizes[dim] != like.sizes[dim]:
            sizes = f"{array.sizes[dim]:,} values of {dim!r}, and {owner} has {like.sizes[dim]:,}"
            raise ValueError(f"{name} has {sizes}. {remedy}")
        own, wanted = array.indexes.get(dim), like.indexes.get(dim)
        is_unique = all(index is not None and index.is_unique for index in (own, wanted))
        if is_unique and not own.equals(wanted):
            if (places := own.get_indexer(wanted)).min() < 0:
                raise ValueError(
                    f"{name} lacks {dim}={wanted[places.argmin()]} of {owner}. {remedy}"
                )
            array = array.isel({dim: places})
    # A curvilinear grid has its latitudes and longitudes in coordinates that aren't indexes.
    for key, coord in like.coords.items():
        if (
            coord.dims
            and key in array.coords
            and not coord.variable.broadcast_equals(array[key].variable)
        ):
            raise ValueError(f"{name} differs from {owner} in the coordinate {key!r}. {remedy}")
    return array


def _no_finer_than(array: DataArray, other: DataArray) -> DataArray:
    """Round the coordinates that the other has in float32, as many files store them."""
    levels = set(array.indexes) - set(array.dims)  # Those of a stacked dimension can't be replaced.
    shared = (set(array.coords) & set(other.coords)) - levels
    rounded = {
        key: array[key].variable.astype(np.float32)
        for key in shared
        if array[key].dtype == np.float64 and other[key].dtype == np.float32
    }
    return array.assign_coords(rounded)


def _where(mask: DataArray) -> str:
    """The coordinates of the first True, or its positions where there are none."""
    found = []
    for dim in mask.dims:
        place = int(np.argmax(mask.any(set(mask.dims) - {dim}).to_numpy()))
        found.append(f"{dim}={mask.get_index(dim)[place]}")
        mask = mask.isel({dim: place})
    return ", ".join(found)
