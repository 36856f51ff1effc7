"""Seeded float32 data, made in blocks. Dense data is made wherever `xp` keeps its arrays."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any

_BLOCK = 2**23  # Numbers made at a time.
_NOISE = 0.1  # Of a column's spread.
_TOPICS = 40


def dense(n: int, d: int, rank: int | None = None, *, xp: Any = np, seed: int = 0) -> Array:
    """Normal scores of variance 1, 1/2, 1/3, ... on random axes, plus a mean as large as a spread.

    With `rank`, only that many axes, plus weak noise.
    """
    rng = xp.random.default_rng(seed)
    rank = min(rank or d, d)
    variances = 1 / xp.arange(1, rank + 1)
    mixing = (xp.sqrt(variances)[:, None] * _axes(rank, d, rng, xp)).astype(np.float32)
    spread = float(variances.sum() / d) ** 0.5
    mean = spread * rng.standard_normal(d, dtype=np.float32)
    X = xp.empty((n, d), np.float32)
    for block in blocks(X):
        block[...] = rng.standard_normal((len(block), rank), dtype=np.float32) @ mixing + mean
        if rank < d:
            block += _NOISE * spread * rng.standard_normal(block.shape, dtype=np.float32)
    return X


def activations(n: int, d: int) -> Array:
    """Dense data with a few columns 100 times the rest, as inside a transformer."""
    X = dense(n, d)
    X[:, :: d // 4] *= 100
    return X


def sparse(n: int, d: int, fill: float, seed: int = 0) -> Array:
    """log(1 + counts) as CSR. Each row mixes a few topics, whose frequencies are Zipf-like."""
    import scipy.sparse

    rng = np.random.default_rng(seed)
    topics = rng.lognormal(sigma=1.5, size=(_TOPICS, d)) / (rng.permutation(d) + 10)
    topics /= topics.sum(axis=1, keepdims=True)
    mixtures = rng.dirichlet(np.full(_TOPICS, 0.05), size=n)
    length = _row_length(mixtures[:200] @ topics, fill)
    # Picking from a long list of each topic's draws is far faster than a search for every draw.
    listed = 2**18 if n * length > 2**20 else 2**12
    draws = np.stack([rng.choice(d, listed, p=topic).astype(np.int32) for topic in topics])
    parts = []
    for block in blocks(mixtures, rows=max(1, int(_BLOCK / length))):
        counts = rng.poisson(length * block)
        topic = np.repeat(np.tile(np.arange(_TOPICS), len(block)), counts.ravel())
        columns = draws[topic, rng.integers(listed, size=len(topic))]
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=1))]).astype(np.int32)
        ones = np.ones(len(topic), np.float32)
        parts.append(scipy.sparse.csr_array((ones, columns, starts), shape=(len(block), d)))
        parts[-1].sum_duplicates()
    return scipy.sparse.vstack(parts, format="csr").log1p()


def blocks(X: Array, rows: int | None = None) -> list[Array]:
    """Views of consecutive rows."""
    rows = rows or max(1, _BLOCK // X.shape[1])
    return [X[start : start + rows] for start in range(0, len(X), rows)]


def _axes(count: int, d: int, rng: Any, xp: Any) -> Array:
    """Random orthonormal rows: with A Aᵀ = L Lᵀ, those of L⁻¹ A. A QR would take far longer."""
    normal = rng.standard_normal((count, d))
    return xp.linalg.inv(xp.linalg.cholesky(normal @ normal.T)) @ normal


def _row_length(frequencies: Array, fill: float) -> float:
    """The expected count L per row for which the mean of 1 - exp(-L p) is `fill`."""
    length = fill * frequencies.shape[1]
    for _ in range(8):  # Newton's method, which rises steadily to the root of a concave function.
        empty = np.exp(-length * frequencies)
        length += (fill - 1 + empty.mean()) / (frequencies * empty).mean()
    return float(length)
