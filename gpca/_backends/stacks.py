"""Linear algebra on stacks of small matrices, and the few steps that the array API lacks for them.

Nothing here takes more than products and `eigh`, since a GPU runs those on a whole stack at once.
Its QR, and its SVD of more than 32 rows, are loops over the matrices.
"""

import math
import types
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array

from gpca._backends.base import SMALLEST_NORMAL, Array, Engine
from gpca._backends.numpy import HOST, NumpyEngine
from gpca._backends.select import engine_of

_LOW_BITS = 2**11 - 1  # Without these, float64 holds any 64-bit integer.
# NumPy starts its inner loop afresh for each row. So where the rows of a stack are this short, they
# are laid out along another axis.
_SHORT_ROW = 8
# On a small array these methods take half as long as NumPy's functions of the same names.
_METHODS = "all", "any", "argmax", "argsort", "astype", "max", "min", "reshape", "sum", "take"
_QUICK_NUMPY = types.SimpleNamespace(
    **vars(np) | {name: vars(np.ndarray)[name] for name in _METHODS}
)


def namespace_of(engine: Engine) -> Any:
    return _QUICK_NUMPY if isinstance(engine, NumpyEngine) else engine.xp


def subtract(xp: Any, X: Array, origin: Array) -> Array:
    """`X - origin` for a float64 origin, with no rounding of X first."""
    if not _has_long_integers(xp, X):
        return as_numbers(xp, X) - origin
    low = X & _LOW_BITS
    return xp.astype(X ^ low, xp.float64) - origin + xp.astype(low, xp.float64)


def as_numbers(xp: Any, X: Array) -> Array:
    """X as floats that every library widens by itself, unless it has integers too long for that."""
    if _has_long_integers(xp, X):
        return X
    if xp is _QUICK_NUMPY and X.ndim > 2 and X.shape[-1] <= _SHORT_ROW:
        return X.mT.astype(np.float64, order="C").mT
    if xp is not _QUICK_NUMPY and is_cupy_array(X):  # Its cast would flush denormals to zero.
        return engine_of(X).cast(X, xp.float64)
    return X if X.dtype in (xp.float64, xp.float32) else xp.astype(X, xp.float64)


def _has_long_integers(xp: Any, X: Array) -> bool:
    """In either order of bytes. A dtype's name is slow to get, so floats are ruled out first."""
    dtype = X.dtype
    return dtype not in (xp.float64, xp.float32) and "int64" in str(getattr(dtype, "name", dtype))


def places(xp: Any, like: Array) -> Array:
    """0, 1, 2, ... along the last axis."""
    return xp.arange(like.shape[-1], device=like.device)


def identity(xp: Any, like: Array) -> Array:
    return xp.eye(like.shape[-1], dtype=xp.float64, device=like.device)


def diagonal(xp: Any, matrix: Array) -> Array:
    """NumPy's method takes a tenth of the time of its function."""
    return matrix.diagonal(0, -2, -1) if type(matrix) is np.ndarray else xp.linalg.diagonal(matrix)


def with_axis(number: Any) -> Any:
    """A plain number, or else an array of one for each table, with an axis to broadcast along."""
    return number if isinstance(number, int | float) else number[..., None]


def either(xp: Any, flags: Any, first: Any, second: Any) -> Any:
    """`xp.where`, which takes no step on the device if the flag is a plain one."""
    if isinstance(flags, bool):
        return first if flags else second
    return xp.where(flags, first, second)


def is_any(xp: Any, flags: Any) -> bool:
    return flags if isinstance(flags, bool) else bool(xp.any(flags))


def extent(xp: Any, each: Any) -> tuple[int, int]:
    """The least and the greatest of a count for each table, which may be one plain count."""
    return (each, each) if isinstance(each, int) else (int(xp.min(each)), int(xp.max(each)))


def count(xp: Any, flags: Array) -> Array:
    return xp.sum(xp.astype(flags, xp.int64), axis=-1, keepdims=True)


def root(xp: Any, values: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    return xp.where(values == 0, 0.0, xp.sqrt(xp.where(values == 0, 1.0, values)))


def row_at(xp: Any, rows: Array, index: Array) -> Array:
    """One row of each matrix, (..., 1, d)."""
    index = xp.broadcast_to(index[..., None, None], (*index.shape, 1, rows.shape[-1]))
    return xp.take_along_axis(rows, index, axis=-2)


def varies(xp: Any, rows: Array, squares: Array) -> Array:
    """Which columns aren't all zero. Their squares tell, unless they have underflowed."""
    if xp.all(has_squares := squares != 0):
        return has_squares
    (suspects,) = xp.nonzero(~xp.all(xp.reshape(has_squares, (-1, rows.shape[-1])), axis=0))
    if not xp.any(xp.take(rows, suspects, axis=-1) != 0):  # As is usual.
        return has_squares
    return xp.any(rows != 0, axis=-2)


def gram(xp: Any, rows: Array) -> Array:
    """`rows.mT @ rows`, in float64."""
    return HOST.gram(rows) if xp is _QUICK_NUMPY and rows.ndim > 2 else rows.mT @ rows


def squares(xp: Any, rows: Array) -> Array:
    """Each column's sum of squares. Only NumPy's `vecdot` is quick along that axis."""
    return xp.vecdot(rows, rows, axis=-2) if xp is _QUICK_NUMPY else xp.sum(rows * rows, axis=-2)


def along(vectors: Array, amounts: Array) -> Array:
    """Σᵢ vᵢ² amountsᵢ for each row v."""
    if isinstance(vectors, np.ndarray):  # `matmul` would call BLAS for each member.
        return np.einsum("...ki,...ki,...i->...k", vectors, vectors, amounts)
    return ((vectors * vectors) @ amounts[..., None])[..., 0]


def norm(xp: Any, matrix: Array) -> Array:
    """Frobenius's, (..., 1). No eigenvalue is larger."""
    return xp.sqrt(xp.sum(matrix * matrix, axis=(-2, -1)))[..., None]


def eigh(xp: Any, matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    solver = np.linalg.eigh if xp is _QUICK_NUMPY else engine_of(matrix).eigh_of_stack
    values, vectors = solver(-matrix)
    if matrix.ndim > 2:
        values, vectors = members_innermost(xp, values), members_innermost(xp, vectors)
    return -values, vectors.mT


def is_definite(matrix: Array) -> bool:
    """Whether one matrix on the host is positive definite, in a tenth of the time of `eigh`."""
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def members_innermost(xp: Any, stack: Array) -> Array:
    """The same array, laid out so that NumPy's loops run over the members if the rows are short."""
    is_short = xp is _QUICK_NUMPY and stack.shape[-1] <= _SHORT_ROW
    return np.asfortranarray(stack) if is_short else stack


def eigh_of_part(
    xp: Any, matrix: Array, *, last: Array, first: Array | None = None
) -> tuple[Array, Array]:
    """`eigh` without the marked rows and columns, which get unit vectors and the value 0.

    Each matrix may have other marks. Those rows are cut loose, and given diagonal entries beyond
    either end of the spectrum, so that their unit vectors come `first` or `last`, in order.
    """
    if matrix.ndim == 2 and first is None:
        return _eigh_without(xp, matrix, last)
    size, is_marked = matrix.shape[-1], last if first is None else first | last
    matrix = xp.where(is_marked[..., None, :] | is_marked[..., :, None], 0.0, matrix)
    unit = norm(xp, matrix) + SMALLEST_NORMAL
    steps = xp.astype(places(xp, matrix), xp.float64) / size
    ends = xp.where(last, -2 - steps, xp.where(is_marked, 3 - steps, 0.0))
    values, vectors = eigh(xp, matrix / unit[..., None] + identity(xp, matrix) * ends[..., None, :])
    is_inner = xp.abs(values) < 1.5
    inner = xp.where(is_marked[..., None, :], 0.0, vectors)
    vectors = xp.where(is_inner[..., None], inner, xp.abs(xp.round(vectors)))
    return xp.where(is_inner, values * unit, 0.0), vectors


def _eigh_without(xp: Any, matrix: Array, last: Array) -> tuple[Array, Array]:
    """The same for one matrix, which can simply be cut down. That saves a fifth of a small fit."""
    order, size = xp.argsort(xp.astype(last, xp.int8), stable=True), int(xp.count_nonzero(~last))
    kept, vectors = order[:size], identity(xp, matrix)
    values = xp.zeros(last.shape, dtype=xp.float64, device=last.device)
    if size:
        part = xp.take(xp.take(matrix, kept, axis=0), kept, axis=1)
        values[:size], vectors[:size, :size] = eigh(xp, part)
    return values, xp.take(vectors, xp.argsort(order), axis=1)


def null_space(xp: Any, rows: Array, *, last: Array) -> Array:
    """Orthonormal rows, of which those in place of the last rows, of zeros, complete the others.

    The marked columns come last, and get their unit vectors. The other rows don't use them.
    """
    if rows.ndim == 2:
        return xp.linalg.qr(rows.T)[0].T
    return eigh_of_part(xp, rows.mT @ rows, last=last)[1]


def extremes(xp: Any, X: Array, weights: Array | None) -> Array:
    """Each column's least and greatest value among the rows that have weight, as two rows.

    Integers that float64 would round are measured from the least.
    """
    least = greatest = xp.astype(as_numbers(xp, X), xp.float64, copy=False)
    if weights is not None:
        counts = weights[..., None] > 0
        least, greatest = xp.where(counts, least, math.inf), xp.where(counts, greatest, -math.inf)
    lowest = xp.min(least, axis=-2, keepdims=True)
    if _has_long_integers(xp, X):
        return extremes(xp, subtract(xp, X, lowest), weights)
    return xp.concat([lowest, xp.max(greatest, axis=-2, keepdims=True)], axis=-2)
