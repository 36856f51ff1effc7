"""The automatic choice of solver against each forced one, over a grid of shapes."""

from collections.abc import Iterator

import numpy as np

from benchmarks import data, reference
from benchmarks.bench import Bench, need
from benchmarks.contenders import ours
from benchmarks.data import Array
from benchmarks.fits import label
from benchmarks.measure import Case
from benchmarks.targets import within_best

_DENSE = [(50_000, 300), (20_000, 1_500), (8_000, 3_000), (2_500, 2_500), (1_500, 15_000)]
_SPARSE = [(50_000, 500, 0.05), (30_000, 2_000, 0.01), (2_000, 20_000, 0.01)]
_COUNTS = (5, 100)
_LARGEST_SQUARE = 4_000  # Beyond it a direct solver takes minutes on a few cores.


def auto(bench: Bench) -> Iterator[Case]:
    for n, d in _DENSE:
        X = data.dense(bench.size(n, least=250), bench.size(d, least=150), rank=600)
        yield from compare(X, _COUNTS, _LARGEST_SQUARE, bench)
    need("scipy")
    for n, d, fill in _SPARSE:
        X = data.sparse(bench.size(n, least=600), bench.size(d), fill)
        yield from compare(X, _COUNTS, _LARGEST_SQUARE, bench)


def compare(X: Array, counts: tuple[int, ...], largest: int, bench: Bench) -> Iterator[Case]:
    """For each count, "auto" and every solver whose square matrix is at most `largest` wide."""
    is_sparse = hasattr(X, "nnz")
    xp = bench.xp if hasattr(X, "__cuda_array_interface__") else np
    exact = reference.variances(X, max(counts), xp=xp)
    sides = {"auto": 0, "covariance": X.shape[1], "gram": X.shape[0], "krylov": 0}
    for k in counts:
        entries = [
            ours(X, exact[:k], bench, f"gpca, {solver}", solver=solver)
            for solver, side in sides.items()
            if side <= largest
        ]
        yield Case(label("auto", X, k) + ", sparse" * is_sparse, entries, within_best(1.25))
