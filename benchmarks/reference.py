"""The variances in float64, by the textbook methods and with no help from gpca."""

import importlib.util
from typing import Any

import numpy as np

from benchmarks.data import Array, blocks

_BLOCK = 2**25


def variances(X: Array, k: int, *, standardise: bool = False, xp: Any = np) -> Array:
    """The k largest variances, on the host."""
    n, d = X.shape
    if hasattr(X, "nnz"):
        return _sparse_eigenvalues(X, k) / (n - 1)
    matrix = scatter(X, xp) if d <= n or standardise else _gram(X, xp)
    if standardise:
        deviation = xp.sqrt(matrix.diagonal() / n)
        matrix = matrix / xp.outer(deviation, deviation)
    return largest(matrix, k, xp) / (n - 1)


def scatter(X: Array, xp: Any = np) -> Array:
    """(X - mean)ᵀ (X - mean)."""
    parts = blocks(X, max(1, _BLOCK // X.shape[1]))
    mean = sum(xp.ones(len(part)) @ part.astype(np.float64) for part in parts) / len(X)
    centred = (part - mean for part in parts)
    return sum(part.T @ part for part in centred)


def largest(matrix: Array, k: int, xp: Any = np) -> Array:
    """The k largest eigenvalues of a symmetric matrix, on the host."""
    if xp is np and len(matrix) > max(2000, 20 * k) and importlib.util.find_spec("scipy"):
        return _arpack(matrix, k)
    return to_host(xp.linalg.eigvalsh(matrix))[::-1][:k]


def relative_error(found: Array, exact: Array) -> float:
    return float(np.max(np.abs(to_host(found) / exact - 1)))


def to_host(array: Array) -> Array:
    """A NumPy, CuPy or torch array as NumPy float64."""
    if hasattr(array, "cpu"):
        array = array.detach().cpu().double().numpy()
    return np.asarray(
        array.get() if hasattr(array, "device") and hasattr(array, "get") else array, float
    )


def _gram(X: Array, xp: Any) -> Array:
    parts = (part.astype(np.float64) for part in blocks(X.T, max(1, _BLOCK // len(X))))
    centred = (part - part.mean(axis=1, keepdims=True) for part in parts)
    return sum(part.T @ part for part in centred)


def _sparse_eigenvalues(X: Array, k: int) -> Array:
    from scipy.sparse.linalg import LinearOperator

    X = X.astype(np.float64)
    n, d = X.shape
    mean = np.ravel(X.mean(axis=0))
    if n > 200 * d:  # Dense products of blocks are then quicker than hundreds of sparse ones.
        centred = (X[start : start + 10_000].toarray() - mean for start in range(0, n, 10_000))
        return largest(sum(part.T @ part for part in centred), k)
    product = LinearOperator((d, d), lambda v: X.T @ (X @ v) - n * (mean @ v) * mean, dtype=float)
    return _arpack(product, k)


def _arpack(matrix: Any, k: int) -> Array:
    from scipy.sparse.linalg import eigsh

    start = np.random.default_rng(0).standard_normal(matrix.shape[0])
    values = eigsh(matrix, k, which="LA", v0=start, tol=1e-10, return_eigenvectors=False)
    return np.sort(values)[::-1]
