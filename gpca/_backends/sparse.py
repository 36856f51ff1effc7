"""Blocks in CSR form, SciPy's or CuPy's: the two libraries share this much of an interface."""

import sys
from typing import Any

from gpca._backends.base import Array, Engine


def library_of(value: object) -> Any:
    """The sparse module that made the value, or None. Nothing is imported to find out."""
    for name in ("scipy.sparse", "cupyx.scipy.sparse"):
        module = sys.modules.get(name)
        if module is not None and hasattr(module, "issparse") and module.issparse(value):
            return module
    return None


def is_sparse(value: object) -> bool:
    return library_of(value) is not None


def csr(library: Any, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
    """A block whose indices are known to be sorted and unique, so that nothing rewrites them."""
    block = library.csr_matrix((data, indices, indptr), shape=shape)
    block.has_canonical_format = True
    return block


def with_values(block: Any, data: Array) -> Any:
    return csr(library_of(block), data, block.indices, block.indptr, block.shape)


def dense(block: Array) -> Array:
    return block.toarray() if is_sparse(block) else block


def subtract(engine: Engine, block: Any, row: Array) -> Any:
    """`block - row`, which stays sparse if the row is zero outside the well-filled columns."""
    matrix = library_of(block).csr_matrix
    ones = engine.zeros(block.shape[0], 1, dtype=row.dtype) + 1
    return block - matrix(ones) @ matrix(row[None, :])


def column_sums(engine: Engine, block: Any, weights: Array | None) -> Array:
    if weights is None:
        weights = engine.zeros(block.shape[0], dtype=block.dtype) + 1
    return block.T @ weights


def column_range(block: Any) -> tuple[Array, Array]:
    return block.min(axis=0).toarray()[0], block.max(axis=0).toarray()[0]
