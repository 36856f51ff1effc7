"""Workloads about how the rows arrive: streams, tensors, frames, Dask and files."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpca
from benchmarks import contenders, data, reference
from benchmarks.bench import Bench, Skip, installed, need
from benchmarks.contenders import ours
from benchmarks.data import Array
from benchmarks.fits import embeddings_data, label, tall_data
from benchmarks.measure import Case, Contender
from benchmarks.targets import ACCURATE, faster, within

_ARRAY = "gpca, NumPy array"


def stream(bench: Bench) -> Iterator[Case]:
    X = embeddings_data(bench, 100_000)
    exact, batches = reference.variances(X, 64), data.blocks(X, 256)
    entries = [ours(lambda: iter(batches), exact, bench), *contenders.incremental(batches, exact)]
    yield Case(label("stream", X, 64), entries, faster(10, "IncrementalPCA"))


def update(bench: Bench) -> Iterator[Case]:
    X = embeddings_data(bench, 50_000)
    batches, exact = data.blocks(bench.xp.asarray(X), 256), reference.variances(X, 64)
    yield updates(label("update", X, 64), batches, lambda x: x.astype(np.float64), exact, 1)


def updating(batches: list[Array], exact: Array, name: str = "gpca", **options: Any) -> Contender:
    """`Moments.update` on each batch in turn."""

    def accumulate() -> gpca.Moments:
        moments = gpca.Moments(**options)
        for batch in batches:
            moments.update(batch)
        _ = moments.mean  # Small batches wait in a buffer until something is read.
        return moments

    def error(moments: gpca.Moments) -> float:
        return reference.relative_error(gpca.fit(moments, len(exact)).explained_variance, exact)

    return Contender(name, accumulate, error)


def updates(
    name: str, batches: list[Array], widen: Callable[[Array], Array], exact: Array, factor: float
) -> Case:
    """`Moments.update` against the float64 product of each batch."""

    def products() -> None:
        for batch in map(widen, batches):
            batch.T @ batch

    bare = Contender("bare float64 products", products)
    return Case(name, [updating(batches, exact), bare], within(factor, bare.name))


def tensor(bench: Bench) -> Iterator[Case]:
    if not bench.has_torch():
        raise Skip(f"there is no torch for {bench.device}")
    X = embeddings_data(bench)
    exact = reference.variances(X, 64)
    entries = [
        ours(contenders.as_tensor(X), exact, bench, "gpca, tensor"),
        ours(X, exact, bench, _ARRAY),
    ]
    yield Case(label("tensor", X, 64), entries, within(1.1, _ARRAY))


def frame(bench: Bench) -> Iterator[Case]:
    makers = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
    if not any(map(installed, makers)):
        raise Skip("no dataframe library is installed")
    X = embeddings_data(bench)
    exact = reference.variances(X, 64)
    # Separate columns, as a file reader gives: a frame that only wraps X would be too easy.
    columns = {f"x{i}": column.copy() for i, column in enumerate(X.T)}
    for library in filter(installed, makers):
        table = getattr(need(library), makers[library])(columns)
        entries = [ours(table, exact, bench, f"gpca, {library}"), ours(X, exact, bench, _ARRAY)]
        yield Case(label("frame", X, 64), entries, within(1.5, _ARRAY))


def dask(bench: Bench) -> Iterator[Case]:
    library = need("dask.array")
    X = tall_data(bench)
    exact = reference.variances(X, 10)
    chunked = library.from_array(X, chunks=(bench.size(100_000), -1), name=False)
    entries = [ours(chunked, exact, bench), *contenders.dask_ml(chunked, exact)]
    yield Case(label("dask", X, 10), entries, faster(4.5, "dask-ml"))


def memmap(bench: Bench) -> Iterator[Case]:
    # Copies of one part are as much work to fit, and far less to make and to check.
    part, copies = data.dense(bench.size(500_000), 256).astype(np.float16), 16
    n = copies * len(part)
    exact = reference.largest(copies * reference.scatter(part), 10) / (n - 1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "rows")
        with path.open("wb") as file:
            for _ in range(copies):
                part.tofile(file)
        X = np.memmap(path, np.float16, "r", shape=(n, 256))
        title = f"{label('memmap', X, 10)}, {X.nbytes / 1e9:.2g} GB of float16"
        yield Case(title, [ours(X, exact, bench)], ACCURATE)


def scaling(bench: Bench) -> Iterator[Case]:
    X = data.dense(10 * bench.size(400_000), 100)
    entries = [
        ours(rows, reference.variances(rows, 10), bench, name)
        for name, rows in (("gpca", X), ("gpca on a tenth", X[: len(X) // 10]))
    ]
    yield Case(label("scaling", X, 10), entries, within(11, "gpca on a tenth"))
