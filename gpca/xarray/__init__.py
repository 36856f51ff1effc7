"""Empirical orthogonal functions: the PCA of a gridded field, with its axes as maps.

`_grid.py` turns a field into rows, and values back into maps. `_chunks.py` reads a field that is on
Dask. The rest is `gpca.fit`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpca import _fit
from gpca._backends import Device
from gpca._decomposition.count import Count
from gpca._model import Model
from gpca._warnings import BadValue, brief

try:
    from xarray import DataArray
except ImportError as error:
    raise ImportError(
        "gpca.xarray needs xarray. Install the xarray extra: in gpca's source folder, run "
        'pip install ".[xarray]".'
    ) from error

from gpca.xarray._grid import Grid, check_field, coords_over, spread_over

__all__ = ["EOF", "fit"]

_COMPONENT = "component"


@dataclass(frozen=True, eq=False, repr=False)
class EOF:
    """A field's PCA, from `gpca.xarray.fit`. The coordinate `component` counts from 1.

    Attributes:
        model: The model of the cells that were used, in the grid's order. Its `scale` includes the
            reciprocals of the weights.
    """

    model: Model
    _grid: Grid
    _allows_gaps: bool

    @property
    def components(self) -> DataArray:
        """The axes, over `component` and the grid, with NaN where a cell was left out."""
        return self._grid.maps(self.model.components, self.explained_variance).rename("components")

    @property
    def explained_variance(self) -> DataArray:
        """The variance along each axis, of the weighted anomalies."""
        return self._by_component("explained_variance")

    @property
    def explained_variance_ratio(self) -> DataArray:
        """Each axis's share of the total variance."""
        return self._by_component("explained_variance_ratio")

    def transform(self, field: DataArray, *, device: Device = None) -> DataArray:
        """The scores of a field on the same grid, over its other dimensions and `component`.

        The grid is matched by coordinate, in any order. A gap in a cell that was used is an error,
        unless `missing` was given to `fit`. A field on Dask is read at once, in blocks.
        """
        field = self._grid.matched(check_field(field))
        scores = self.model.transform(self._grid.rows(field), device=device)
        if not self._allows_gaps and not np.isfinite(scores).all():
            self._grid.refuse_gap(field, "Fill it, or fit with missing='impute' or 'mean'.")
        samples = self._grid.other_dims(field)
        shape = (*(field.sizes[name] for name in samples), -1 if field.size else scores.shape[1])
        coords = coords_over(field, samples)
        result = DataArray(scores.reshape(shape), coords, (*samples, _COMPONENT), name="scores")
        return result.assign_coords(self.explained_variance.coords)

    def inverse_transform(self, scores: DataArray, *, device: Device = None) -> DataArray:
        """The field that has these scores, in its own units. Components that they lack count as 0.

        Scores on Dask give a lazy field, so pass `scores.chunk(...)` if it won't fit in memory.
        """
        numbers = self.explained_variance[_COMPONENT]
        if not isinstance(scores, DataArray) or _COMPONENT not in {*scores.dims, *scores.coords}:
            raise TypeError("scores must be a DataArray over 'component', as transform gives.")
        if _COMPONENT not in scores.dims:  # One was selected.
            scores = scores.expand_dims(_COMPONENT)
        if _COMPONENT not in scores.indexes:
            scores = scores.assign_coords({_COMPONENT: 1 + np.arange(scores.sizes[_COMPONENT])})
        if not scores[_COMPONENT].isin(numbers).all():
            raise ValueError(
                f"The coordinate 'component' must hold numbers from 1 to {len(numbers)}."
            )
        scores = scores.reindex({_COMPONENT: numbers}, fill_value=0).transpose(..., _COMPONENT)
        values = self.model.inverse_transform(scores.data, feature_axis=-1, device=device)
        return self._grid.maps(values, scores.isel({_COMPONENT: 0}, drop=True))

    def __repr__(self) -> str:
        return f"EOF over {dict(self._grid.used.sizes)}: {self.model._title()}"

    def _by_component(self, name: str) -> DataArray:
        numbers = 1 + np.arange(self.model.n_components)
        return DataArray(getattr(self.model, name), {_COMPONENT: numbers}, [_COMPONENT], name=name)


def fit(
    field: DataArray,
    n_components: Count = None,
    *,
    dim: Hashable | Sequence[Hashable],
    weights: DataArray | None = None,
    **options: Any,
) -> EOF:
    """Fit a field's EOFs. Cells that are NaN in every sample, or have the weight 0, are left out.

    Args:
        field: A DataArray. One on Dask is never in memory whole, and each chunk is computed twice.
        n_components: As in `gpca.fit`.
        dim: The dimension or dimensions of the samples, such as `"time"`. The others are the grid.
        weights: What to multiply each cell's anomalies by, after any `scale`, such as the square
            root of the cosine of its latitude. They broadcast over the grid by name.
        **options: Passed to `gpca.fit`. `sample_weight` and `scale` may be DataArrays.

    Examples:
        >>> import gpca, numpy, xarray
        >>> values = numpy.random.default_rng(0).standard_normal((40, 3, 5))
        >>> eof = gpca.xarray.fit(xarray.DataArray(values, dims=["t", "y", "x"]), 2, dim="t")
        >>> dict(eof.components.sizes)
        {'component': 2, 'y': 3, 'x': 5}
    """
    samples = list(dim) if isinstance(dim, list | tuple) else [dim]
    if not set() < set(samples) < set(check_field(field).dims):
        raise ValueError(
            f"dim={brief(dim)} must name some, but not all, of the field's dimensions {field.dims}."
        )
    if options.get("whiten") == "zca":
        raise ValueError("whiten='zca' gives no scores by component. Pass whiten=True.")
    grid = Grid.of(field, samples, weights)
    rows = grid.rows(field)
    if isinstance(given := options.get("sample_weight"), DataArray):
        a_cell = field.isel(dict.fromkeys(grid.used.dims, 0), drop=True)
        options["sample_weight"] = spread_over(given, a_cell, "sample_weight").ravel()
    if isinstance(options.get("scale"), DataArray):
        options["scale"] = grid.per_cell(options["scale"], "scale")
    try:
        if weights is not None:
            scale = options.get("scale")
            if scale is not None:  # A scale that is measured would undo the weights.
                scale = _fit.fit(rows, n_components, **options).scale
            options["scale"] = (1 if scale is None else scale) / grid.per_cell(weights, "weights")
        model = _fit.fit(rows, n_components, **options)
    except BadValue:
        grid.refuse_gap(field, "Mask that cell, or pass missing='impute', 'mean' or 'drop'.")
        raise
    return EOF(model, grid, _allows_gaps=options.get("missing", "raise") != "raise")
