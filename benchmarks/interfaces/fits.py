"""Fits: of tensors, frames and stacks, and through the estimators."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gpca
from benchmarks import data, reference
from benchmarks.bench import Bench, need
from benchmarks.interfaces.call import (
    Call,
    all_against,
    each_against,
    eigh_of,
    rows,
    size,
    tensor,
    variances_of,
)

_EIGH, _SKLEARN = "torch, float64 product and `eigh`", "scikit-learn"
_LOOSE = 1e-2


def calls(bench: Bench) -> Iterator[Call]:
    torch = need("torch")
    yield _tensor(tensor(bench, 256, 32), 4)
    yield _tensor(tensor(bench, 4_096, 384), 16)
    yield _tensor(tensor(bench, 100_000, 256), 32)
    yield _tensor(tensor(bench, 8, 512, 768).to(torch.bfloat16), 64)
    yield _while_training(_tensor(tensor(bench, 4_096, 384), 16), bench.size(40, least=2))
    yield _low_rank(bench)
    yield _loose(bench, 3_072, 768)
    yield _loose(bench, 768, 768)
    yield _table("float64 array", rows(bench, 600, 600).astype(float), 2)
    yield _table("pandas frame", need("pandas").DataFrame(rows(bench, 5_000, 30).astype(float)), 3)
    yield _estimator("PCA", rows(bench, 800, 20), 3)
    yield _estimator("PCA", rows(bench, 50_000, 200), 10)
    yield _truncated(bench)
    yield _stack(tensor(bench, 512, 128, 32), 4)
    yield _gradient(tensor(bench, 32, 256, 16), 4)
    yield _groups(tensor(bench, 50_000, 64), 100, 8)


def _tensor(X: Any, k: int) -> Call:
    flat = X.flatten(0, -2)
    return Call(
        f"`fit`, {str(X.dtype).removeprefix('torch.')} tensor {size(X)}, k = {k}",
        lambda: gpca.fit(X, k, feature_axis=-1).explained_variance,
        _EIGH,
        lambda: eigh_of(flat, k),
        each_against(variances_of(flat, k)),
    )


def _while_training(call: Call, n_steps: int) -> Call:
    """The whole loop is timed, since threads that a call leaves spinning slow the next steps."""
    nn, batch = need("torch").nn, need("torch").ones(256, 256)
    network = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))

    def train(fit: Callable[[], Any]) -> Any:
        for step in range(n_steps):
            if not step % 10:
                found = fit()
            network(batch).square().mean().backward()
        return found

    return call._replace(
        name=f"{call.name}, in every tenth of {n_steps} training steps",
        ours=lambda: train(call.ours),
        theirs=lambda: train(call.theirs),
    )


def _low_rank(bench: Bench) -> Call:
    """A layer's gradient, from a batch of 47 rows."""
    torch, k = need("torch"), 128
    torch.manual_seed(0)
    first, second = torch.nn.Linear(768, bench.size(3_072)), torch.nn.Linear(bench.size(3_072), 768)
    second(first(torch.randn(47, 768)).tanh()).square().mean().backward()
    G = first.weight.grad
    return Call(
        f"`fit`, gradient {size(G)} of rank 47, k = {k}",
        lambda: gpca.fit(G, k, center=False).explained_variance,
        _EIGH,
        lambda: eigh_of(G, k, center=False),
        each_against(variances_of(G, k, center=False)),
    )


def _loose(bench: Bench, n: int, d: int, k: int = 16) -> Call:
    torch, X = need("torch"), tensor(bench, n, d)
    X -= X.mean(0)
    error = each_against(variances_of(X, k, center=False))

    def theirs(niter: int) -> Any:
        return torch.svd_lowrank(X, q=k + 8, niter=niter)[1][:k] ** 2 / (len(X) - 1)

    torch.manual_seed(0)
    fewest = next(i for i in itertools.count() if max(error(theirs(i)) for _ in range(5)) < _LOOSE)
    return Call(
        f"`fit`, tensor {size(X)}, k = {k}, `tol={_LOOSE}`",
        lambda: gpca.fit(X, k, center=False, tol=_LOOSE).explained_variance,
        f"`torch.svd_lowrank`, niter={fewest}",
        lambda: theirs(fewest),
        error,
        _LOOSE,
    )


def _table(kind: str, X: Any, k: int) -> Call:
    return Call(
        f"`fit`, {kind} {size(X)}, k = {k}",
        lambda: gpca.fit(X, k).explained_variance,
        _SKLEARN,
        lambda: need("sklearn.decomposition").PCA(k).fit(X).explained_variance_,
        each_against(variances_of(np.asarray(X), k)),
    )


def _estimator(name: str, X: Any, k: int) -> Call:
    ours, theirs = (
        getattr(module, name) for module in (gpca.sklearn, need("sklearn.decomposition"))
    )
    error = each_against(variances_of(X, k))
    return Call(
        f"`{name}({k}).fit_transform`, {size(X)}",
        lambda: ours(k).fit_transform(X),
        _SKLEARN,
        lambda: theirs(k).fit_transform(X),
        lambda scores: error(scores.var(axis=0, ddof=1, dtype=float)),
    )


def _truncated(bench: Bench, k: int = 20) -> Call:
    X = data.sparse(bench.size(10_000), bench.size(3_000), 0.02)
    error = each_against(variances_of(X.toarray(), k, center=False))
    return Call(
        f"`TruncatedSVD({k}).fit_transform`, sparse {size(X)}",
        lambda: gpca.sklearn.TruncatedSVD(k).fit_transform(X),
        _SKLEARN,
        lambda: need("sklearn.decomposition").TruncatedSVD(k).fit_transform(X),
        lambda scores: error(np.sum(scores.astype(float) ** 2, axis=0) / (len(scores) - 1)),
    )


def _stack(X: Any, k: int) -> Call:
    return Call(
        f"`many.fit`, tensor {size(X)}, k = {k}",
        lambda: gpca.many.fit(X, k).explained_variance,
        _EIGH,
        lambda: eigh_of(X, k),
        each_against(variances_of(X, k)),
    )


def _gradient(X: Any, k: int) -> Call:
    def gradient(variances: Any) -> Any:
        leaf = X.clone().requires_grad_()
        variances(leaf).sum().backward()
        return leaf.grad

    def theirs() -> Any:
        return gradient(lambda leaf: eigh_of(leaf, k))

    return Call(
        f"`many.fit(differentiable=True)` and backward, {size(X)}",
        lambda: gradient(lambda x: gpca.many.fit(x, k, differentiable=True).explained_variance),
        _EIGH,
        theirs,
        all_against(theirs()),
    )


def _groups(X: Any, count: int, k: int) -> Call:
    """Classes whose sizes follow Zipf's law."""
    torch, count = need("torch"), min(count, len(X) // 64)
    shares = np.cumsum(1 / np.arange(5, count + 5))
    labels = np.searchsorted(shares, np.arange(len(X)) / len(X) * shares[-1], "right")
    labels = torch.from_numpy(np.random.default_rng(0).permutation(labels))

    def theirs() -> Any:
        return torch.stack([eigh_of(X[labels == label], k) for label in range(count)])

    return Call(
        f"`many.fit`, tensor {size(X)} in {count} groups, k = {k}",
        lambda: gpca.many.fit(X, k, groups=labels).explained_variance,
        f"{_EIGH}, in a loop",
        theirs,
        each_against(reference.to_host(theirs())),
    )
