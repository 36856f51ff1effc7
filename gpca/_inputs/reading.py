"""The arguments of `fit` that say how to read the data, and what to call its columns."""

import collections
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Literal

from gpca._backends import Device
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.kinds import as_table, is_batches, is_dask
from gpca._inputs.names import Names, as_names, some_of
from gpca._inputs.progress import Progress

# How to keep the rows that have gaps. Filling them takes data that can be read again.
HOW_TO_FILL = "with missing='mean', or with missing='impute' and a small n_components"


@dataclass(frozen=True, kw_only=True)
class Reading:
    sample_weight: Any
    missing: Literal["raise", "drop", "mean", "impute"]
    feature_axis: FeatureAxis
    feature_names: Names | None
    device: Device
    progress: Progress

    def names_for(self, width: int, own: Names | None) -> Names | None:
        """The names of data that has this many columns, and perhaps names of its own."""
        if (given := self.feature_names) is None:
            return own
        if len(given) != width:
            raise ValueError(
                f"feature_names has {len(given)} names, but X has {width} columns. Pass one for "
                "each."
            )
        if own and list(map(str, own)) != list(map(str, given)):
            raise ValueError(
                "X has column names of its own, and feature_names differs from them. Leave "
                "feature_names out, and rename or reorder the columns of X."
            )
        return given


def check_feature_names(given: Any) -> Names:
    for method in ("to_pylist", "tolist"):  # Arrow's, and that of arrays, tensors and indexes.
        if hasattr(given, method):
            given = getattr(given, method)()
            break
    is_unordered = isinstance(given, Set) and not hasattr(given, "mapping")  # A dict's keys aren't.
    if isinstance(given, str | bytes | Mapping) or is_unordered or not isinstance(given, Iterable):
        raise TypeError(
            f"feature_names is a {type(given).__name__}. Pass a list with a name for each column, "
            "in order."
        )
    # h5py gives text as bytes, and xarray gives each label as an array of no dimensions.
    labels = (label.item() if getattr(label, "ndim", None) == 0 else label for label in given)
    names = as_names(
        label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels
    )
    counts = collections.Counter(map(str, names))
    if repeated := [name for name in counts if counts[name] > 1]:
        raise ValueError(
            f"feature_names repeats {some_of(repeated)}. Columns are matched by name, so give "
            "each a name of its own."
        )
    return names


def peek_names(X: Any, feature_axis: FeatureAxis) -> Names | None:
    """The columns' names, as far as they are known before any row is read."""
    if is_dask(X):
        return as_names(getattr(X, "columns", ()))
    first = X[0] if isinstance(X, list | tuple) and is_batches(X) else X
    return None if is_batches(first) else as_table(first, feature_axis).names
