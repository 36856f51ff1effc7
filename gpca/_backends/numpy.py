"""NumPy, on the host."""

import functools
import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpca._backends import threads
from gpca._backends.base import SMALLEST_NORMAL, Array, Engine
from gpca._backends.traits import FUSED_CPU, Traits

_THIN = 32  # With more columns than this, a product repays the copy that BLAS makes.
_UNPACKED = 10**6  # OpenBLAS's own limit, in multiplications, for its kernels that make no copy.
# Two AVX-512 registers of float64, and rows that stay in the first cache. Wider tables gain little.
_STRIP, _STRIP_ROWS, _WIDEST_IN_STRIPS = 16, 1024, 64
_RUN = 32  # A float32 sum this short errs by about one roundoff, and by 8 at the very worst.
_CACHED = 2**19  # Numbers that stay in the cache as float64. With fewer, threads queue for the GIL.
_LONG_ROW = 2**13  # Numbers. It is the size of NumPy's buffer, which shorter rows are copied to.
_SLAB_ROWS = 2**14  # BLAS adds these in some 64 runs, whose sum rounds less than one run does.
_LEAST_ROWS = 16  # With fewer at a time, adding up the partial sums would be much of the work.
_HALF_BIAS, _DENORMAL = np.float32(2.0**112), np.int32(1).view(np.float32)
# Sparse multiply-adds. On two cores, the time saved on so many is about what Numba takes to load.
_REPAYS_NUMBA = 2e9


@functools.cache
def _skips_packing() -> bool:
    """Whether BLAS multiplies up to `_UNPACKED` terms without first copying its operands.

    OpenBLAS does with AVX-512. For a thin product the copy is half of the time, so it pays to cut
    the product into pieces that small.
    """
    return threads.blas_architecture() in ("SkylakeX", "Cooperlake", "SapphireRapids")


class NumpyEngine(Engine):
    has_sparse = True

    def __init__(self, backend: str = "numpy") -> None:
        # array-api-compat's wrapper of NumPy would be two fifths of the time of `import gpca`.
        super().__init__("numpy", "cpu", np, "cpu")
        self.backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyEngine, (self.backend,)

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # Asking first would slow the transform of one row.

    def has_double(self) -> bool:
        return True

    def for_products(self, work: float) -> Engine:
        return _FUSED_HOST if work >= _REPAYS_NUMBA and importlib.util.find_spec("numba") else self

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

    def fetch(self, *arrays: Array) -> Any:
        return np.array(arrays)

    def overlap(self, first: Array, second: Array) -> bool:
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
            return np.shares_memory(first, second)
        return first is second

    spread = staticmethod(threads.spread)

    def between_passes(self) -> AbstractContextManager[Any]:
        # Once woken, BLAS's threads spin for a while, and would take cores from the next pass.
        return threads.taken_from_blas()

    def cast(self, block: Array, dtype: Any) -> Array:
        if block.dtype == np.float16 and dtype != np.float16:
            block = _widened(block)
        # NumPy hands a product to BLAS only if one axis has unit stride and neither is reversed.
        if block.itemsize in block.strides and min(block.strides) > 0 and block.flags.aligned:
            return block.astype(dtype, copy=False)
        return block.astype(dtype)

    def transposed(self, matrix: Array) -> Array:
        # A sparse product reads its rows at random, so each should start on a cache line.
        buffer = np.empty(matrix.nbytes + 64, np.uint8)
        aligned = np.ndarray(matrix.T.shape, matrix.dtype, buffer, -buffer.ctypes.data % 64)
        aligned[...] = matrix.T
        return aligned

    def subtract(self, block: Array, row: Array) -> Array:
        block = _widened(block) if block.dtype == np.float16 else block
        result = np.empty_like(block, row.dtype)
        if block.dtype != row.dtype:
            result[...], block = block, result
        # NumPy starts its inner loop afresh for each row, so short rows are joined into long ones.
        joined = _LONG_ROW // len(row) if block.ndim == 2 and block.flags.c_contiguous else 0
        whole = len(block) // joined * joined if len(block) > 4 * joined > 4 else 0
        if whole:
            long_row = row[None, :].repeat(joined, axis=0).ravel()
            long_rows = block[:whole].reshape(-1, len(long_row))
            np.subtract(long_rows, long_row, out=result[:whole].reshape(long_rows.shape))
        np.subtract(block[whole:], row, out=result[whole:])
        return result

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
            left, whole = np.ascontiguousarray(left), columns // step * step
            pieces, out = (
                x[:, :whole].reshape(len(x), -1, step).swapaxes(0, 1) for x in (right, result)
            )
            np.matmul(left, pieces, out=out)  # In a loop, threads would queue for the GIL.
            np.matmul(left, right[:, whole:], out=result[:, whole:])
        else:
            np.matmul(left, right, out=result)
        return result

    def gram(self, block: Array) -> Array:
        (n_rows, width), is_stack = block.shape[-2:], block.ndim > 2
        if is_stack:
            is_short = n_rows <= min(_STRIP_ROWS, _UNPACKED // (_STRIP * width))
            suits = width >= _STRIP and (is_short or width <= _WIDEST_IN_STRIPS)
        else:
            suits = 2 < width <= _WIDEST_IN_STRIPS and n_rows >= 4 * _STRIP_ROWS
        if suits and block.dtype == np.float64 and block.flags.c_contiguous and _skips_packing():
            return _gram_in_strips(block)
        # NumPy sees the symmetry and calls syrk.
        return block.mT @ block if is_stack else _in_slabs(lambda slab: slab.T @ slab, block)

    def column_sums(self, block: Array, weights: Array | None = None) -> Array:
        if weights is None:
            return _in_slabs(lambda slab: _ones(slab.dtype)[: len(slab)] @ slab, block)
        return _in_slabs(np.matmul, weights, block)

    def shift_and_sum(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        moved = self._moved(block, dtype, shift, factors)
        if dtype != np.float64:
            totals = self.sums_and_squares(moved)
            if factors is not None:
                totals[0] = _sums(moved, factors)
            return moved, totals
        totals = np.array([_sums(moved, factors), np.einsum("ij,ij->j", moved, moved)])
        return moved, _with_true_squares(totals, moved)

    def shift_and_gram(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        moved = self._moved(block, dtype, shift, factors)
        product = self.gram(moved)
        totals = np.array([_sums(moved, factors), product.diagonal()])
        return _with_true_squares(totals, moved), product

    def sums_and_squares(
        self, block: Array, shift: Array | None = None, factors: Array | None = None
    ) -> Array:
        totals, step = np.zeros((2, block.shape[1])), max(_LEAST_ROWS, _CACHED // block.shape[1])
        width = max(1, _CACHED // min(step, len(block) or 1))
        for start in range(0, len(block), step):
            rows = slice(start, start + step)
            for first in range(0, block.shape[1], width):
                columns = slice(first, first + width)
                totals[:, columns] += super().sums_and_squares(
                    block[rows, columns],
                    None if shift is None else shift[columns],
                    None if factors is None else factors[rows],
                )
        return totals

    def column_range(self, block: Array) -> tuple[Array, Array]:
        return block.min(axis=0), block.max(axis=0)

    def triangle(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, "r")

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], np.ascontiguousarray(vectors.T[::-1])


class _FusedEngine(NumpyEngine):
    """The same, with the loops of `fused.py`. Numba isn't loaded until one of them is needed."""

    @property
    def traits(self) -> Traits:
        return FUSED_CPU

    @functools.cached_property
    def fused(self) -> Any:
        try:
            return importlib.import_module("gpca._backends.fused")
        except (ImportError, OSError):  # NumPy may be too new for Numba, or LLVM may not load.
            return None


@functools.cache
def _ones(dtype: Any) -> Array:
    """A slab's worth. To fill new ones, a thread would give up the GIL and then queue for it."""
    return np.ones(_SLAB_ROWS, dtype)


def _in_slabs(product: Callable[..., Array], *operands: Array) -> Array:
    """A product that sums over the rows. A long sum rounds badly, so short ones are added up."""
    if (rows := len(operands[0])) <= _SLAB_ROWS:
        return product(*operands)
    slabs = (slice(start, start + _SLAB_ROWS) for start in range(0, rows, _SLAB_ROWS))
    return np.sum([product(*(x[slab] for x in operands)) for slab in slabs], axis=0, dtype=float)


def _widened(halves: Array) -> Array:
    """float16 as float32, in a fifth of the time that NumPy takes.

    With its bits moved into place, a number lacks only a factor for the exponent's other bias.
    That is not so for infinity and NaN, or if some library has set denormals to be read as zero.
    """
    bits = halves.view(np.int16)
    if not (bits & 0x7FFF).max(initial=0) < 0x7C00 or not _DENORMAL * _HALF_BIAS:
        return halves.astype(np.float32)
    wide = bits.astype(np.int32)
    wide <<= 13
    wide &= ~0x70000000  # The sign has spread into these.
    return np.multiply(wide.view(np.float32), _HALF_BIAS, out=wide.view(np.float32))


def _gram_in_strips(block: Array) -> Array:
    """`block.mT @ block`, as products that are too small for BLAS to pack. It saves a third."""
    *stack, n_rows, width = block.shape
    if n_rows > (length := min(_STRIP_ROWS, _UNPACKED // (_STRIP * width))):
        slabs, rest = np.split(block, [n_rows // length * length], axis=-2)
        return _gram_in_strips(slabs.reshape(*stack, -1, length, width)).sum(-3) + rest.mT @ rest
    strip, upper = min(_STRIP, -(-width // 2)), np.empty((*stack, width, width))
    for start in range(0, width, strip):
        # The last strip takes a column too many, or NumPy would see the symmetry and call syrk.
        first, some = start - (start + strip >= width), slice(start, start + strip)
        np.matmul(block[..., some].mT, block[..., first:], out=upper[..., some, first:])
    return np.where(np.tri(width, dtype=bool), upper.mT, upper)


def _with_true_squares(totals: Array, block: Array) -> Array:
    """The sums and squares, where the squares are 0 only for a column of zeros."""
    if len(zero := (totals[1] == 0).nonzero()[0]):
        # Picking columns out is slow, unless they are few.
        is_few = 8 * len(zero) < block.shape[1]
        has_values = block.T[zero].any(axis=1) if is_few else (block != 0).any(axis=0)[zero]
        totals[1, zero] = SMALLEST_NORMAL * has_values
    return totals


def _sums(block: Array, factors: Array | None) -> Array:
    """`factors @ block`, in float64.

    Widening a float32 block would take as long as a narrow product. So its rows are summed in
    float32 in runs of `_RUN`, and only the results are widened.
    """
    (rows, width), run = block.shape, _RUN
    if block.dtype == np.float64 or rows < run:
        return HOST.column_sums(block.astype(np.float64, copy=False), factors)
    whole = rows // run * run
    runs = block[:whole].reshape(run, -1, width)  # Row i of each run is `runs[i]`.
    ones = _ones(block.dtype)[:run]
    if factors is not None:
        sums = np.einsum("ri,rij->ij", factors[:whole].reshape(run, -1), runs)
    elif block.strides[0] < block.strides[1]:  # The inner loops follow the block's own layout.
        sums = (ones @ runs.transpose(2, 0, 1)).T
    elif block.flags.c_contiguous:
        sums = (ones @ runs.reshape(run, -1)).reshape(-1, width)
    else:
        sums = runs.sum(axis=0)
    total = HOST.column_sums(sums.astype(np.float64))
    if whole < rows:
        total += _sums(block[whole:], None if factors is None else factors[whole:])
    return total


HOST, _FUSED_HOST = NumpyEngine(), _FusedEngine()
