"""The steps on a dense CuPy block that CuPy's own operations do wastefully, or wrongly.

CuPy would read a block once for each of a cast, a subtraction, a sum and a square, would leave most
of a GPU idle in a sum down the columns, and would flush float32 denormals to zero. One kernel of
`kernels.cu` does all of those in one read. `gram` calls cuBLAS itself, since `a.mT @ a` would copy
the block and multiply both triangles.
"""

import enum
import functools
import math
from collections.abc import Callable
from importlib import resources
from typing import Any

import cupy
import numpy as np

from gpca._backends import slabs
from gpca._backends.base import Array

_THREADS = 256  # In a thread block.
_WARP = 32  # Threads that read memory together.
_THREAD_BLOCKS = 2048  # About twice what the largest cards run at once.
_ROWS_PER_THREAD = 32  # With fewer, pooling the threads' sums would cost more than making them.

_MOST_SLABS = 2**15  # In one call: a launch grid's later axes end at 65,535.

# cuBLAS's codes for a type of number, and for arithmetic in it. That of float32 is the pedantic
# one, since the default becomes TF32 if anyone has set that math mode on CuPy's handle.
_CUBLAS_TYPES = {"float32": (0, 69), "float64": (1, 70), "int8": (3, None), "int32": (10, 72)}


class _Statistic(enum.IntEnum):  # As in kernels.cu.
    NOTHING = 0
    SUMS = 1
    RANGE = 2


def shifted(block: Array, dtype: Any, shift: Array | None = None) -> Array:
    """`block - shift`, as a new array of float32 or float64."""
    z = _empty_like(block, dtype)
    _walk(block, dtype, _Statistic.NOTHING, shift=shift, z=z)
    return z


def shift_and_sum(
    block: Array, dtype: Any, shift: Array | None, factors: Array | None, *, store: bool
) -> tuple[Array, Array]:
    """As `Engine.shift_and_sum`. Without `store`, the block comes back in place of Z."""
    is_z = shift is None and factors is None and block.dtype == dtype and _lead(block) is not None
    z = _empty_like(block, dtype) if store and not is_z else None
    sums = _walk(block, dtype, _Statistic.SUMS, shift=shift, factors=factors, z=z)
    if len(sums) > 1:
        sums = _pool(sums, _Statistic.SUMS)
    return block if z is None else z, sums[0]


def column_range(block: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, in float64."""
    ranges = _walk(block, np.float64, _Statistic.RANGE)
    least, greatest = _pool(ranges, _Statistic.RANGE) if len(ranges) > 1 else (ranges[0],) * 2
    return least[0], greatest[1]


def is_finite(matrix: Array) -> bool:
    """Whether a matrix is free of NaN and infinity. `cupy.all` would take seconds to compile."""
    return bool(np.isfinite(_walk(matrix, np.float64, _Statistic.RANGE).get()).all())


def gram(block: Array) -> Array:
    """`block.T @ block` for float32 or float64, as an exactly symmetric float64 matrix.

    The rows are cut into slabs, whose products are added in float64.
    """
    rows, width = block.shape
    if not block.size:
        return cupy.zeros((width, width))
    if _lead(block) is None:
        block = shifted(block, block.dtype)
    slab = slabs.ROWS
    # The slabs' products take twice the memory of the block at most, unless one alone is larger.
    at_once = max(1, min(math.ceil(rows / slab), 2 * rows // width, _MOST_SLABS))
    products = cupy.empty((at_once, width, width), block.dtype)
    total = cupy.empty((width, width))
    for start in range(0, rows, at_once * slab):
        part = block[start : start + at_once * slab]
        whole, rest = divmod(len(part), slab)
        if whole:
            _multiply_slabs(part[: whole * slab], products[:whole])
        if rest:
            _multiply_slabs(part[whole * slab :], products[whole : whole + 1])
        _add_triangles(products[: whole + bool(rest)], total, keep_total=start > 0)
    return total


def multiply_bytes(left: Array, right: Array) -> Array:
    """As `Engine.multiply_bytes`. CuPy's own product of int8 arrays would wrap around."""
    cublas, (rows, inner), columns = _cublas(), left.shape, len(right)
    result = cupy.empty((rows, columns), np.int32)
    (byte_type, _), (result_type, compute_type) = _CUBLAS_TYPES["int8"], _CUBLAS_TYPES["int32"]
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    # Read by columns, this is the one layout that the tensor cores take: transposed, then plain.
    cublas.gemmEx(
        cupy.cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N,
        columns, rows, inner, one.ctypes.data,
        right.data.ptr, byte_type, inner, left.data.ptr, byte_type, inner, zero.ctypes.data,
        result.data.ptr, result_type, columns, compute_type, cublas.CUBLAS_GEMM_DEFAULT,
    )  # fmt: skip
    return result


@functools.cache
def add_multiples(count: int) -> Any:
    """A kernel that takes so many terms, each with its factor, and reads their total only once."""
    inputs = ", ".join(f"T x{i}, float64 a{i}" for i in range(count))
    added = "".join(f" + a{i} * x{i}" for i in range(count))
    return cupy.ElementwiseKernel(inputs, "float64 y", f"y = y{added}", "add_multiples")


@functools.cache
def compiled(formula: Callable[..., Any]) -> Any:
    """One kernel for `formula(cupy, *operands)`."""
    name = formula.__name__.strip("_")
    return cupy.fuse(kernel_name=name)(lambda *operands: formula(cupy, *operands))


def _cublas() -> Any:
    # Only this form finds a cuBLAS that pip installed. Imported any sooner, a missing cuBLAS would
    # be blamed for what a missing driver causes.
    from cupy_backends.cuda.libs import cublas

    return cublas


def _multiply_slabs(block: Array, products: Array) -> None:
    """Write the upper part of `slab.T @ slab` for each of `len(products)` equal slabs of a block.

    Each call gives a strip of rows of every product, from the diagonal to the right.
    """
    cublas = _cublas()
    count, width, _ = products.shape
    slab = len(block) // count
    data_type, compute_type = _CUBLAS_TYPES[block.dtype.name]
    one, zero = np.ones(1, block.dtype), np.zeros(1, block.dtype)
    # cuBLAS reads matrices by columns, so it sees a block that is stored by rows transposed.
    plain, transposed = cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T
    flags = (transposed, plain) if _by_columns(block) else (plain, transposed)
    layout = data_type, _lead(block), slab * block.strides[0] // block.itemsize
    for strip in slabs.strips(width):
        first = strip.start
        operand = block.data.ptr + first * block.strides[1], *layout
        corner = products.data.ptr + first * (width + 1) * products.itemsize
        result = corner, data_type, width, width * width
        sizes = width - first, strip.stop - first, slab
        cublas.gemmStridedBatchedEx(
            cupy.cuda.device.get_cublas_handle(), *flags, *sizes,
            one.ctypes.data, *operand, *operand, zero.ctypes.data, *result,
            count, compute_type, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip


def _add_triangles(squares: Array, total: Array, *, keep_total: bool) -> None:
    count, side, _ = squares.shape
    # Small matrices have too few entries to fill a GPU, so several threads share each entry.
    sharing = max(1, min(count, _THREADS // 8, _THREAD_BLOCKS * _THREADS // total.size))
    entries = _THREADS // sharing
    kernel = _kernel("add_triangles", squares.dtype.name, squares.dtype.name)
    arguments = squares, count, side, int(keep_total), total
    kernel((math.ceil(total.size / entries),), (entries, sharing), arguments)


def _walk(
    block: Array,
    dtype: Any,
    statistic: _Statistic,
    *,
    shift: Array | None = None,
    factors: Array | None = None,
    z: Array | None = None,
    most_groups: int = _THREAD_BLOCKS,
) -> Array:
    """Run `walk_columns`, and return the statistic for each group of rows: (groups, 2, width)."""
    rows, width = block.shape
    if not block.size:
        return cupy.zeros((1, 2, width))
    by_columns = _by_columns(block)
    lanes = _lanes(rows, width) if by_columns else _lanes(width, rows)
    row_lanes, column_lanes = lanes if by_columns else lanes[::-1]
    tiles = math.ceil(width / column_lanes)
    groups = max(1, min(most_groups // tiles, rows // (row_lanes * _ROWS_PER_THREAD)))
    results = None if statistic == _Statistic.NOTHING else cupy.empty((groups, 2, width))
    strides = (stride // block.itemsize for stride in block.strides)
    vectors = (None if v is None else cupy.ascontiguousarray(v, dtype) for v in (shift, factors))
    arguments = block, rows, width, *strides, *vectors, z, int(by_columns), int(statistic), results
    stored = "uint8" if block.dtype == np.bool_ else block.dtype.name
    _kernel("walk_columns", stored, np.dtype(dtype).name)((tiles, groups), lanes, arguments)
    return results


def _pool(results: Array, statistic: _Statistic) -> Array:
    """The statistic of the groups' own results: (groups, 2, width) becomes (2, 2, width)."""
    pooled = _walk(results.reshape(len(results), -1), np.float64, statistic, most_groups=1)
    return pooled.reshape(2, 2, -1)


def _lanes(along: int, across: int) -> tuple[int, int]:
    """A thread block's shape, for a matrix with these lengths along and across its storage."""
    lanes_across = min(across, _THREADS // min(along, _WARP))
    return min(along, _THREADS // lanes_across), lanes_across


def _by_columns(block: Array) -> bool:
    """Whether the numbers of a column are nearer to each other than those of a row."""
    return len(block) > 1 and bool(abs(block.strides[0]) < abs(block.strides[1]))


def _lead(block: Array) -> int | None:
    """The leading dimension with which cuBLAS can read a block in place, if there is one."""
    stored = block.T if _by_columns(block) else block
    lead, step = (stride // block.itemsize for stride in stored.strides)
    return int(lead) if step == 1 and stored.shape[1] <= lead < 2**31 else None


def _empty_like(block: Array, dtype: Any) -> Array:
    return cupy.empty(block.shape, dtype, order="F" if _by_columns(block) else "C")


@functools.cache
def _kernel(name: str, stored: str, working: str) -> Any:
    source = resources.files("gpca._backends").joinpath("kernels.cu").read_text()
    options = f"-DStored={stored}", f"-DWorking={working}", f"-DTHREADS={_THREADS}"
    return cupy.RawKernel(source, name, options)
