"""An array of which nothing is known but its shape, its dtype and slices of its first axis."""

import functools
from typing import Any

import numpy as np

from gpca._backends import Array, sparse
from gpca._inputs.array import ArrayTable
from gpca._inputs.axes import FeatureAxis
from gpca._inputs.sparse import canonical
from gpca._inputs.table import ALL, READ_LIMIT, spans
from gpca._inputs.values import real_dtype

_PROBED = 2**20  # Numbers, counting zeros, read to find out whether the slices are sparse.


class ReaderTable(ArrayTable):
    """Its slices may be dense or, like those of a backed AnnData's `X`, sparse."""

    def __init__(self, reader: Any, feature_axis: FeatureAxis) -> None:
        super().__init__(reader, feature_axis)
        self.column_grain = self.width
        # A netCDF variable gives the dtype that it is packed in, and unpacks its slices to floats.
        if hasattr(reader, "scale_factor") or hasattr(reader, "add_offset"):
            self.dtype = real_dtype(reader[:1].dtype)

    def before_reading(self) -> ArrayTable:
        return ArrayTable(self.array, self.axes)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self._sparse_density is not None

    @property
    def density(self) -> float:  # type: ignore[override]
        return self._sparse_density or 1.0

    @functools.cached_property
    def _sparse_density(self) -> float | None:
        """That of the first rows, or None if they are dense."""
        if not self._is_matrix:
            return None
        with self._lock:
            first = self.array[: min(self.n_rows, max(1, _PROBED // max(1, self.width)))]
        if not sparse.is_sparse(first):
            return None
        return float(max(1, first.nnz) / max(1, first.shape[0] * self.width))

    def _fetch(self, index: tuple[slice, ...]) -> Array:
        # Only whole slices can be read, so they are cut down a few at a time.
        start, stop, _ = index[0].indices(self.array.shape[0])
        stored = self.density * self.n_rows * self.width / max(1, self.array.shape[0])
        parts = []
        for span in spans(stop - start, max(1, int(READ_LIMIT / max(1, stored)))):
            with self._lock:
                part = self.array[start + span.start : start + span.stop]
            if self.is_sparse:
                part = canonical(part)
                parts.append(part if index[1] == ALL else part[:, index[1]])
            else:
                parts.append(self._as_block(sparse.dense(part))[ALL, *index[1:]].copy())
        if len(parts) == 1:
            return parts[0]
        if self.is_sparse:
            return sparse.module_of(parts[0]).vstack(parts, format="csr")
        return np.concat(parts)
