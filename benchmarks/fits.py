"""Workloads that fit or transform one dense array, against other libraries."""

from collections.abc import Callable, Iterator

import numpy as np

import gpca
from benchmarks import contenders, data, reference
from benchmarks.bench import Bench, installed, need
from benchmarks.contenders import SKLEARN, ours
from benchmarks.data import Array
from benchmarks.measure import Case, Contender, Target
from benchmarks.targets import ACCURATE, faster, within


def label(name: str, X: Array, k: float) -> str:
    return f"`{name}` {X.shape[0]:,} × {X.shape[1]:,}, k = {k}"


def tall_data(bench: Bench) -> Array:
    return data.dense(bench.size(2_000_000), 100)


def embeddings_data(bench: Bench, n: int = 200_000) -> Array:
    return data.dense(bench.size(n), _width(bench))


def _width(bench: Bench) -> int:
    return 768 if bench.scale >= 0.01 else 160  # The smallest trials would be all `eigh`.


def tall(bench: Bench) -> Iterator[Case]:
    yield _dense("tall", tall_data(bench), 10, ACCURATE, bench)  # `floor` has its target for speed.


def embeddings(bench: Bench) -> Iterator[Case]:
    yield _dense("embeddings", embeddings_data(bench), 64, faster(1, SKLEARN), bench)


def activations(bench: Bench) -> Iterator[Case]:
    X = data.activations(bench.size(20_000), _width(bench))
    yield _dense("activations", X, 64, ACCURATE, bench)


def large(bench: Bench) -> Iterator[Case]:
    X = data.dense(bench.size(20_000, least=600), bench.size(6_000), rank=600)
    yield _dense("large", X, 50, faster(1.8, SKLEARN), bench, arpack=True)


def wide(bench: Bench) -> Iterator[Case]:
    X = data.dense(bench.size(1_000, least=100), bench.size(100_000, least=600), rank=400)
    yield _dense("wide", X, 20, faster(1.8, SKLEARN), bench, arpack=True)


def standardised(bench: Bench) -> Iterator[Case]:
    yield _standardised("standardised", embeddings_data(bench), 64, 3, bench)


def small(bench: Bench) -> Iterator[Case]:
    wine = need("sklearn.datasets").load_wine().data.astype(np.float32)
    yield _standardised("small", wine, 2, 1.5, bench)


def transform(bench: Bench) -> Iterator[Case]:
    X = embeddings_data(bench)
    model = gpca.fit(X, 64)
    weights = np.ascontiguousarray(model.components.T, np.float32)
    entries = [_scores("gpca", lambda: model.transform(X, device=bench.device), X, model)]
    if installed("sklearn"):
        theirs = need("sklearn.decomposition").PCA(64).fit(X)
        theirs.components_ = model.components.astype(np.float32)
        theirs.mean_ = model.mean.astype(np.float32)
        entries.append(_scores(SKLEARN, lambda: theirs.transform(X), X, model))
    entries.append(Contender("bare X @ W", lambda: X @ weights))
    yield Case(label("transform", X, 64), entries, faster(1, SKLEARN))


def one_vector(bench: Bench) -> Iterator[Case]:
    X = embeddings_data(bench, 2_000)
    model = gpca.fit(X, 128)
    x, mean, weights = (
        bench.xp.asarray(array, np.float32, order="C")
        for array in (X[0], model.mean, model.components.T)
    )
    bare = "bare (x - mean) @ W"
    entries = [
        _scores("gpca", lambda: model.transform(x), X[:1], model),
        _scores(bare, lambda: (x - mean) @ weights, X[:1], model),
    ]
    yield Case(label("one-vector", X[:1], 128), entries, within(3, bare))


def _dense(name: str, X: Array, k: int, goal: Target, bench: Bench, arpack: bool = False) -> Case:
    exact = reference.variances(X, k)
    entries = [
        ours(X, exact, bench),
        *contenders.sklearn(X, exact),
        *(contenders.sklearn(X, exact, solver="arpack") if arpack else []),
        *contenders.intelex(X, k, lambda found: reference.relative_error(found, exact)),
        *contenders.lowrank(X, exact, bench),
        *contenders.faiss(X, exact),
        contenders.bare_product(X),
    ]
    return Case(label(name, X, k), entries, goal)


def _standardised(name: str, X: Array, k: int, factor: float, bench: Bench) -> Case:
    exact = reference.variances(X, k, standardise=True)
    peers = contenders.sklearn(X, exact, standardise=True)
    entries = [ours(X, exact, bench, scale="standard"), *peers, contenders.bare_product(X)]
    return Case(label(name, X, k), entries, faster(factor, SKLEARN))


def _scores(name: str, run: Callable[[], Array], X: Array, model: gpca.Model) -> Contender:
    """A transform. Its error is the largest in the first rows, relative to the largest score."""
    exact = (X[:1000] - model.mean) @ model.components.T

    def error(scores: Array) -> float:
        found = reference.to_host(scores.reshape(-1, model.n_components)[:1000])
        return float(np.abs(found - exact).max() / np.abs(exact).max())

    return Contender(name, run, error)
