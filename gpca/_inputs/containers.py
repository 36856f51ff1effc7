"""Things that hold a table without being one: take it out, or say how to."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._inputs.axes import FeatureAxis
from gpca._inputs.fields import likeliest
from gpca._inputs.table import library_of
from gpca._inputs.values import host_numbers

_LOADER = "torch.utils.data.DataLoader(X, 256)"


def is_torch_dataset(data: Any) -> bool:
    """Whether it is one of torch's datasets that are indexed, and not also an array."""
    module = sys.modules.get("torch.utils.data")
    if module is None or not isinstance(data, module.Dataset):
        return False
    return not hasattr(data, "shape") and not hasattr(data, "__iter__")


def rows_of_dataset(dataset: Any, feature_axis: FeatureAxis) -> Any:
    """The items of a torch dataset, as an array or as something that is sliced like one."""
    if not len(dataset):
        raise ValueError("X has no rows. Pass at least 2 rows that take part.")
    item, kind = dataset[0], type(dataset).__name__
    fields = item if isinstance(item, Mapping) else {None: item}
    if isinstance(item, tuple | list) and any(hasattr(part, "shape") for part in item):
        fields = dict(enumerate(item))
    key = likeliest(fields)
    if not hasattr(fields[key], "shape"):
        raise TypeError(
            f"X is a {kind} whose items are not tensors. Give it a transform that makes a tensor "
            "of each, or pass the rows as one array."
        )
    n_axes, batch = len(fields[key].shape), "batch" if key is None else f"batch[{key!r}]"
    needs_reshaping = n_axes == 0 or (n_axes > 1 and feature_axis is None)
    if needs_reshaping:
        batch += f".reshape(len({batch}), -1)"
    remedy = f"Pass ({batch} for batch in {_LOADER})."
    if len(fields) > 1:
        raise TypeError(f"X is a {kind} whose items hold several things. {remedy}")
    if needs_reshaping:
        finding = (
            f"X is a {kind} whose items have shape {tuple(fields[key].shape)}, and not one axis."
        )
        raise ValueError(f"{finding} {remedy} That makes one row of each.")
    if type(dataset) is sys.modules["torch.utils.data"].TensorDataset:
        return dataset.tensors[0]
    items = _Items(dataset, key)
    if not np.array_equal(items[:1], items[:1], equal_nan=True):
        raise ValueError(f"X is a {kind} whose items change each time that they are read. {remedy}")
    return items


class _Items:
    """One field of each item of a dataset, on the host."""

    def __init__(self, dataset: Any, key: Any) -> None:
        self._dataset, self._key = dataset, key
        first = self._item(0)
        self.shape, self.dtype = (len(dataset), *first.shape), first.dtype

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        items = [host_numbers(self._item(row), "X") for row in range(self.shape[0])[rows]]
        if any(item.shape != self.shape[1:] for item in items):
            raise ValueError("The items of X differ in shape. Give every one the same shape.")
        return np.stack(items)

    def _item(self, row: int) -> Any:
        item = self._dataset[row]
        return item if self._key is None else item[self._key]


def refuse_container(data: Any) -> None:
    """Refuse an xarray Dataset, an AnnData or a part of its file, with the line that opens it."""
    kind = type(data).__name__
    if library_of(data) == "xarray" and hasattr(data, "data_vars"):
        raise TypeError(f"X is an xarray {kind}, not one table. {_advice_for_variables(data)}")
    if hasattr(type(data), "obsm"):
        raise TypeError(f"X is an {kind}. Pass X.X, or call gpca.anndata.pca(X).")
    if not hasattr(data, "keys") or not hasattr(data, "attrs"):  # It is no group of h5py or zarr.
        return
    encoding = data.attrs.get("encoding-type")
    if encoding in ("csr_matrix", "csc_matrix"):
        raise TypeError(
            f"X is a {kind} that holds the parts of a sparse matrix. Pass "
            "anndata.io.sparse_dataset(X), which is read in blocks."
        )
    if encoding == "anndata" and "X" in data:
        line = "X['X']" if hasattr(data["X"], "shape") else "anndata.io.sparse_dataset(X['X'])"
        raise TypeError(f"X is a {kind} that holds an AnnData. For its matrix, pass {line}.")


def _advice_for_variables(dataset: Any) -> str:
    variables = {name: v for name, v in dataset.data_vars.items() if v.dtype.kind in "biuf"}
    if not variables:
        return "It has no variable of numbers. Pass one that has."
    name = max(variables, key=lambda name: variables[name].size)
    dims = variables[name].dims
    if len(dims) > 2:
        line = f"X[{name!r}].stack(cell=X[{name!r}].dims[1:])"
        return f"For maps, call gpca.xarray.fit(X[{name!r}], 2, dim={dims[0]!r}). Or pass {line}."
    if len(dims) == 2:
        return f"For one of its variables, pass X[{name!r}]."
    chosen = "X"
    if any(v.dims != dims or key not in variables for key, v in dataset.data_vars.items()):
        chosen = f"X[[n for n, v in X.items() if v.dims == {dims} and v.dtype.kind in 'biuf']]"
    return f"For a column from each variable, pass {chosen}.to_dataarray().T."
