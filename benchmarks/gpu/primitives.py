"""Experiments that time several ways of doing one of the operations that a fit is made of."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import data, reference
from benchmarks.bench import Bench, need
from benchmarks.data import Array
from benchmarks.gpu.workloads import make
from benchmarks.measure import Case, Contender
from benchmarks.report import Workload

_SHAPES = [(2_097_152, 100), (262_144, 768), (65_536, 4_096)]
_GROUPS = 64


def eigh(bench: Bench) -> Iterator[Case]:
    for d in (128, 768, 2_048, 4_096, 8_192):
        X = make(bench, 2 * d, d, rank=600)
        yield _decompositions(reference.scatter(X, bench.xp), bench.xp)


def column_sums(bench: Bench) -> Iterator[Case]:
    for n, d in _SHAPES[:2]:
        yield _sums(_grouped(make(bench, n, d, rank=600)), bench.xp)


def products(bench: Bench) -> Iterator[Case]:
    for n, d in _SHAPES:
        yield _products(_grouped(make(bench, n, d, rank=600)), bench)


def uploads(bench: Bench) -> Iterator[Case]:
    xp, n = bench.xp, bench.size(262_144)
    bench.need_room(3 * 4 * n * 1_024)
    host = np.ones((n, 1_024), np.float32)
    ways = {
        "asarray, whole": lambda: xp.asarray(host),
        "asarray, 32 MiB at a time": lambda: [xp.asarray(block) for block in data.blocks(host)],
    }
    if bench.on_gpu:
        ways |= _pinned_uploads(host, xp)
    entries = [Contender(name, run) for name, run in ways.items()]
    yield Case(f"upload of {host.nbytes / 2**20:,.0f} MiB", entries)


def _decompositions(double: Array, xp: Any) -> Case:
    single = double.astype(np.float32)
    ways = {
        "float64": lambda: xp.linalg.eigh(double)[0],
        "float32": lambda: xp.linalg.eigh(single)[0],
    }
    return _compare(f"`eigh` of {len(double):,}²", ways, ways["float64"]())


def _sums(X: Array, xp: Any) -> Case:
    ones, groups = xp.ones(len(X), np.float32), X.reshape(_GROUPS, -1, X.shape[1])
    ways = {
        "sum(axis=0)": lambda: X.sum(axis=0),
        "sum(axis=0), float64": lambda: X.sum(axis=0, dtype=np.float64),
        "ones @ X": lambda: ones @ X,
        "in groups": lambda: groups.sum(axis=1).sum(axis=0),
        "in groups, float64": lambda: groups.sum(axis=1, dtype=np.float64).sum(axis=0),
    }
    exact = X.sum(axis=0, dtype=np.float64)
    return _compare(f"column sums of {len(X):,} × {X.shape[1]:,}", ways, exact)


def _products(X: Array, bench: Bench) -> Case:
    xp, d = bench.xp, X.shape[1]
    bench.need_room(3 * X.nbytes + 12 * _GROUPS * d**2)
    double, slabs = X.astype(np.float64), X.reshape(_GROUPS, -1, d)
    ways = {
        "X.T @ X": lambda: X.T @ X,
        "X.T @ X, float64": lambda: double.T @ double,
        "cast to float64 in slabs": lambda: sum(
            slab.T @ slab for slab in (slab.astype(np.float64) for slab in slabs)
        ),
        "slabs in turn, added in float64": lambda: sum(
            (slab.T @ slab).astype(np.float64) for slab in slabs
        ),
        "slabs batched, added in float64": lambda: (slabs.mT @ slabs).sum(0, dtype=np.float64),
        "upper tiles, 2 a side": lambda: _upper_tiles(X, 2, xp),
        "upper tiles, 4 a side": lambda: _upper_tiles(X, 4, xp),
    }
    if bench.on_gpu:
        ways["syrk"] = lambda: _syrk(X, xp)
        ways["syrk, float64"] = lambda: _syrk(double, xp)
    return _compare(f"Gram of {len(X):,} × {d:,}", ways, double.T @ double, xp.triu)


def _upper_tiles(X: Array, count: int, xp: Any) -> Array:
    d = X.shape[1]
    spans = [slice(i * d // count, (i + 1) * d // count) for i in range(count)]
    # A product would copy a slice of columns every time that it is used.
    panels = [(span, xp.ascontiguousarray(X[:, span])) for span in spans]
    gram = xp.zeros((d, d), X.dtype)
    for (rows, left), (columns, right) in itertools.combinations_with_replacement(panels, 2):
        gram[rows, columns] = left.T @ right
    return gram


def _syrk(X: Array, xp: Any) -> Array:
    out = xp.zeros((X.shape[1],) * 2, X.dtype)  # In the order of X, or CuPy copies X.
    return need("cupy.cublas").syrk("T", X, out=out)


def _pinned_uploads(host: Array, cupy: Any) -> dict[str, Callable[[], Any]]:
    target, pinned = cupy.empty(host.shape, host.dtype), need("cupyx").empty_like_pinned(host)
    pinned[...] = host
    pairs = list(zip(data.blocks(host), data.blocks(target), strict=True))
    slots = [(need("cupyx").empty_like_pinned(pairs[0][0]), cupy.cuda.Event()) for _ in range(2)]

    def staged() -> None:
        for (source, destination), (buffer, sent) in zip(pairs, itertools.cycle(slots)):
            sent.synchronize()
            buffer[: len(source)] = source
            destination.set(buffer[: len(source)])
            sent.record()

    return {
        "set, from ordinary memory": lambda: target.set(host),
        "set, through two pinned buffers": staged,
        "set, already pinned": lambda: target.set(pinned),
    }


def _grouped(X: Array) -> Array:
    return X[: len(X) // _GROUPS * _GROUPS]


def _compare(
    name: str,
    ways: dict[str, Callable[[], Array]],
    exact: Array,
    part: Callable[[Array], Array] = lambda whole: whole,
) -> Case:
    """The error is the largest in `part` of the answer, relative to its largest entry."""

    def error(found: Array) -> float:
        return float(abs(part(found - exact)).max() / abs(exact).max())

    return Case(name, [Contender(way, run, error) for way, run in ways.items()])


EXPERIMENTS: dict[str, Workload] = {
    "column sums": column_sums,
    "products": products,
    "uploads": uploads,
    "eigh": eigh,
}
