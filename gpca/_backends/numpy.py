"""NumPy, on the host."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat.numpy
import numpy as np

from gpca._backends import threads
from gpca._backends.base import Array, Engine, Item, Result

_THIN = 32
_UNPACKED = 10**6


@functools.cache
def _skips_packing() -> bool:
    """Whether BLAS multiplies up to `_UNPACKED` terms without first copying its operands.

    OpenBLAS does with AVX-512. For a thin product the copy is half of the time, so it pays to cut
    the product into pieces that small.
    """
    return threads.blas_architecture() in ("SkylakeX", "Cooperlake", "SapphireRapids")


class NumpyEngine(Engine):
    has_sparse = True
    sparse_gram_density = 0.03

    def __init__(self) -> None:
        super().__init__("numpy", "cpu", array_api_compat.numpy, "cpu")

    def has_double(self) -> bool:
        return True

    def can_write(self, array: Array) -> bool:
        if isinstance(array, np.ndarray):
            return array.flags.writeable
        h5py_mode = getattr(getattr(array, "file", None), "mode", None)
        return h5py_mode != "r" and not getattr(array, "read_only", False)  # The second is zarr's.

    def zeros(self, *shape: int, dtype: Any = None) -> Array:
        return np.zeros(shape, dtype)

    def from_host(self, array: Any) -> Array:
        return array

    def to_host(self, array: Array) -> Any:
        return array

    def overlap(self, first: Array, second: Array) -> bool:
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
            return np.shares_memory(first, second)
        return first is second

    def spread(
        self, task: Callable[[Iterable[Item]], Result], items: Sequence[Item], scratch: int
    ) -> list[Result]:
        def scoped(run: Iterable[Item]) -> Result:
            with self.scope():
                return task(run)

        return threads.spread(scoped, items, scratch)

    def between_passes(self) -> AbstractContextManager[Any]:
        # Once woken, BLAS's threads spin for a while, and would take cores from the next pass.
        return threads.taken_from_blas()

    def cast(self, block: Array, dtype: Any) -> Array:
        # NumPy hands a product to BLAS only if one axis has unit stride and neither is reversed.
        if block.itemsize in block.strides and min(block.strides) > 0 and block.flags.aligned:
            return block.astype(dtype, copy=False)
        return block.astype(dtype)

    def transposed(self, matrix: Array) -> Array:
        # A sparse product reads its rows at random, so each should start on a cache line.
        buffer = np.empty(matrix.nbytes + 64, np.uint8)
        start = -buffer.ctypes.data % 64
        aligned = buffer[start : start + matrix.nbytes].view(matrix.dtype).reshape(matrix.T.shape)
        aligned[...] = matrix.T
        return aligned

    def subtract(self, block: Array, row: Array) -> Array:
        if block.dtype == row.dtype:
            return block - row
        widened = block.astype(row.dtype)
        widened -= row
        return widened

    def multiply(self, left: Array, right: Array) -> Array:
        (rows, inner), columns = left.shape, right.shape[1]
        is_large = type(left) is np.ndarray and rows * inner * columns > _UNPACKED
        if not (is_large and _skips_packing()):
            return left @ right
        result = np.empty((rows, columns), np.result_type(left, right))
        if columns <= _THIN and (step := _UNPACKED // (inner * columns)) >= 4:
            whole = rows // step * step
            pieces = left[:whole].reshape(-1, step, inner)
            np.matmul(pieces, right, out=result[:whole].reshape(-1, step, columns))
            np.matmul(left[whole:], right, out=result[whole:])
        elif rows <= _THIN and (step := _UNPACKED // (inner * rows) // 64 * 64):
            left = np.ascontiguousarray(left)
            for start in range(0, columns, step):
                np.matmul(left, right[:, start : start + step], out=result[:, start : start + step])
        else:
            np.matmul(left, right, out=result)
        return result

    def gram(self, block: Array) -> Array:
        return block.T @ block  # NumPy sees the symmetry and calls syrk.

    def column_sums(self, block: Array, weights: Array | None = None) -> Array:
        return (np.ones(len(block), block.dtype) if weights is None else weights) @ block

    def column_squares(self, block: Array) -> Array:
        return np.einsum("ij,ij->j", block, block)

    def exact_sums(self, block: Array) -> tuple[Array, Array]:
        step = max(1, 2**16 // block.shape[1])  # The widened rows stay in the cache.
        total = np.zeros((2, block.shape[1]))
        for start in range(0, len(block), step):
            total += super().exact_sums(block[start : start + step])
        return total[0], total[1]

    def column_range(self, block: Array) -> tuple[Array, Array]:
        return block.min(axis=0), block.max(axis=0)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], np.ascontiguousarray(vectors.T[::-1])


HOST = NumpyEngine()
