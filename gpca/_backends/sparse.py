"""Steps on a block that may be dense or CSR. SciPy and CuPy share this much of an interface."""

import copy
import functools
import sys
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from gpca._backends.base import Array, Engine


def module_of(value: object) -> Any:
    """The sparse module that made the value, or None. Nothing is imported to find out."""
    for name in ("scipy.sparse", "cupyx.scipy.sparse"):
        module = sys.modules.get(name)
        if module is not None and hasattr(module, "issparse") and module.issparse(value):
            return module
    return None


def is_sparse(value: object) -> bool:
    return hasattr(value, "nnz") and module_of(value) is not None


def csr(library: Any, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
    """A block with no repeated entry. It is marked as sorted, so that nothing rewrites it."""
    return _around(library.csr_matrix, _aligned(data), _aligned(indices), _aligned(indptr), shape)


def unmarked(rows: Any) -> Any:
    """A second matrix on a CSR matrix's arrays, which has yet to find out whether it is sorted."""
    kind = module_of(rows).csr_matrix
    is_wide = isinstance(rows.data, np.ndarray) and rows.indices.dtype == rows.indptr.dtype == "i8"
    if not is_wide:
        return kind(tuple(map(_aligned, (rows.data, rows.indices, rows.indptr))), rows.shape)
    # SciPy's constructor would make a 32-bit copy of the indices.
    matrix, size = copy.copy(_shell(kind, rows.shape)), rows.nnz
    matrix.data, matrix.indices, matrix.indptr = rows.data[:size], rows.indices[:size], rows.indptr
    return matrix


def dense(block: Array) -> Array:
    if not is_sparse(block):
        return block
    if isinstance(block.data, np.ndarray):
        return block.toarray()
    with block.data.device:  # CuPy's `toarray` would sort the entries again, and wait for that.
        result = array_namespace(block.data).zeros(block.shape, dtype=block.dtype)
        result[_entry_rows(block), block.indices] = block.data
        return result


def cast(engine: Engine, block: Array, dtype: Any) -> Array:
    if not is_sparse(block):
        return engine.cast(block, dtype)
    return block if block.dtype == dtype else _with_values(block, engine.cast(block.data, dtype))


def shifted(engine: Engine, block: Array, row: Array | None, dtype: Any) -> Array:
    """`block - row` in the dtype. For a sparse block, the row is zero in the thin columns."""
    if row is None:
        return cast(engine, block, dtype)
    if not is_sparse(block):
        return engine.subtract(block, row)
    matrix = module_of(block).csr_matrix
    ones = engine.zeros(block.shape[0], 1, dtype=dtype) + 1
    return cast(engine, block, dtype) - matrix(ones) @ matrix(row[None, :])


def scale_rows(block: Array, factors: Array) -> Array:
    if not is_sparse(block):
        return block * factors[:, None]
    if isinstance(block.data, np.ndarray):
        return _with_values(block, block.data * np.repeat(factors, np.diff(block.indptr)))
    return _with_values(block, block.data * factors[_entry_rows(block)])


class Thin:
    """A matrix of few columns, made ready to multiply many blocks of its dtype."""

    def __init__(self, engine: Engine, matrix: Array) -> None:
        self._engine, self._matrix = engine, matrix

    def scores(self, block: Array) -> Array:
        """`block @ matrix`."""
        return self._engine.multiply(block, self._matrix)

    def scores_and_image(
        self, block: Array, bias: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        """S = `block @ matrix - bias`, and `(weights[:, None] * S).T @ block`."""
        scores = self.scores(block)
        scores -= bias
        weighted = scores if weights is None else scores * weights[:, None]
        return scores, weighted_sums(self._engine, weighted, block)


def thin(engine: Engine, matrix: Array) -> Thin:
    """The engine's own `Thin`, if it has one."""
    return engine.fused.Thin(matrix) if engine.fused else Thin(engine, matrix)


def weighted_sums(engine: Engine, weights: Array, block: Array) -> Array:
    """`weights.T @ block`."""
    if not is_sparse(block):
        return engine.multiply(weights.T, block)
    if engine.fused and weights.ndim == 2:
        return engine.fused.weighted_sums(weights, block)
    parts = block.data, block.indices, block.indptr
    return (_around(module_of(block).csc_matrix, *parts, block.shape[::-1]) @ weights).T


def column_sums(engine: Engine, block: Array, weights: Array | None = None) -> Array:
    if not is_sparse(block):
        return engine.column_sums(block, weights)
    ones = engine.zeros(block.shape[0], dtype=block.dtype) + 1
    return weighted_sums(engine, ones if weights is None else weights, block)


def column_squares(engine: Engine, block: Array) -> Array:
    if not is_sparse(block):
        return engine.sums_and_squares(block)[1, :]
    return column_sums(engine, _with_values(block, block.data * block.data))


def sums_and_squares(engine: Engine, block: Any, factors: Array | None) -> Array:
    """With Z = `block * factors[:, None]`, two rows: `factors @ Z`, and the sums of Z's squares."""
    if engine.fused:
        return engine.fused.sums_and_squares(block, factors)
    block = block if factors is None else scale_rows(block, factors)
    return engine.xp.stack([column_sums(engine, block, factors), column_squares(engine, block)])


def column_range(engine: Engine, block: Array) -> tuple[Array, Array]:
    if not is_sparse(block):
        return engine.column_range(block)
    return block.min(axis=0).toarray()[0], block.max(axis=0).toarray()[0]


def add_gram(total: Array, block: Any) -> None:
    """Add a sparse `block.T @ block` to a dense total."""
    product = (block.T @ block).tocoo()
    total[product.row, product.col] += product.data


def count_bad(engine: Engine, block: Array) -> Array:
    """For each row: infinity if it holds one, and otherwise its number of NaNs."""
    xp = engine.xp
    block = block if block.dtype == xp.float32 else cast(engine, block, xp.float64)
    values = block.data if is_sparse(block) else block
    marks = xp.where(xp.isinf(values), xp.abs(values), xp.astype(xp.isnan(values), values.dtype))
    if is_sparse(block):
        return _with_values(block, marks) @ (engine.zeros(block.shape[1], dtype=marks.dtype) + 1)
    return xp.sum(marks, axis=1)


def _aligned(part: Array) -> Array:
    """Some of cuSPARSE's routines crash on a view that doesn't start at a multiple of 16 bytes."""
    return part if isinstance(part, np.ndarray) or part.data.ptr % 16 == 0 else part.copy()


def _with_values(block: Any, data: Array) -> Any:
    return _around(type(block), data, block.indices, block.indptr, block.shape)


def _around(kind: Any, data: Array, indices: Array, indptr: Array, shape: tuple[int, ...]) -> Any:
    """A matrix on these very arrays. Given to SciPy's constructor, views would be copied."""
    matrix = copy.copy(_shell(kind, shape))
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    matrix.has_canonical_format = True
    return matrix


@functools.lru_cache
def _shell(kind: Any, shape: tuple[int, ...]) -> Any:
    """A matrix without its arrays. Making one takes as long as a small block's product does."""
    matrix = kind(shape)
    matrix.data = matrix.indices = matrix.indptr = None
    return matrix


def _entry_rows(block: Any) -> Array:
    """The row of each stored entry. CuPy's `repeat` would wait to learn the length."""
    xp = array_namespace(block.data)
    places = xp.arange(block.data.size, dtype=block.indptr.dtype)
    return xp.searchsorted(block.indptr[1:], places, side="right")
