"""Tall, dense tables against the least that any covariance method must do."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import contenders, data, reference
from benchmarks.bench import Bench, need
from benchmarks.data import Array
from benchmarks.fits import label
from benchmarks.measure import Case, Contender
from benchmarks.targets import within

# Rows, columns, and the most that a fit may take as a multiple of the floor.
_SHAPES = [(5_000_000, 8, 2), (200_000, 50, 1.6), (2_000_000, 100, 1.4), (200_000, 256, 1.25)]
_FLOOR = "bare product on threads + eigh"


def floor(bench: Bench) -> Iterator[Case]:
    for n, d, factor in _SHAPES:
        X, k = data.dense(bench.size(n), d), min(10, d // 2)
        exact = reference.variances(X, k)
        entries = [contenders.ours(X, exact, bench), _bare(X), *contenders.sklearn(X, exact)]
        yield Case(label("floor", X, k), entries, within(factor, _FLOOR))


def _bare(X: Array) -> Contender:
    """`eigh(X.T @ X)`, with no centring and no checks.

    BLAS spreads a narrow product badly, so each of its threads is replaced by one of ours, which
    multiplies a share of the rows.
    """
    blas = need("threadpoolctl").ThreadpoolController().select(user_api="blas")
    threads = min((pool.num_threads for pool in blas.lib_controllers), default=os.cpu_count())
    first, *others = np.array_split(X, threads)

    def run() -> Array:
        with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
            products = [pool.submit(np.matmul, share.T, share) for share in others]
            total = (first.T @ first).astype(np.float64)
            return np.linalg.eigh(total + sum(product.result() for product in products))

    return Contender(_FLOOR, run)
