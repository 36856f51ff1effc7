"""Updates: of both `Moments`, and of the incremental estimator."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import gpca
from benchmarks.bench import Bench, need
from benchmarks.interfaces.call import Call, all_against, rows, size, tensor
from benchmarks.reference import to_host

_ADDMM = "torch, float64 `addmm_` and a sum"


def calls(bench: Bench) -> Iterator[Call]:
    yield _moments(tensor(bench, 300, 64, 128))
    yield _moments(tensor(bench, 8, 4_096, 512))
    yield _moments(tensor(bench, 100, 256, 256), decay=0.99)
    yield _masked(tensor(bench, 50, 8, 64, 256))
    yield _stacks(tensor(bench, 20, 12, 512, 64))
    yield _incremental(rows(bench, 200, 32, 40), 5)


def _moments(batches: Any, decay: float = 1) -> Call:
    torch, (count, n, d) = need("torch"), batches.shape
    weights = np.repeat(decay ** np.arange(count)[::-1], n)
    exact = np.cov(to_host(batches).reshape(-1, d).T, aweights=weights, ddof=0)

    def ours() -> Any:
        moments = gpca.Moments()
        for batch in batches:
            moments = (moments if decay == 1 else moments * decay).update(batch)
        return moments.covariance() * (1 - 1 / moments.total_weight)

    def theirs() -> Any:
        products, sums, total = torch.zeros(d, d).double(), torch.zeros(d).double(), 0.0
        for batch in batches:
            wide = batch.double()
            products.addmm_(wide.T, wide, beta=decay)
            sums, total = wide.sum(0).add_(sums, alpha=decay), total * decay + n
        return products / total - torch.outer(sums, sums) / total**2

    what = "`Moments`" if decay == 1 else "`Moments` that forget"
    name = f"{what}, {count} updates of tensors {size(batches[0])}"
    return Call(name, ours, _ADDMM, theirs, all_against(exact))


def _masked(batches: Any) -> Call:
    """Padded sequences, as a hook sees them."""
    torch, (count, n, length, d) = need("torch"), batches.shape
    mask = torch.arange(length) < torch.linspace(length // 2, length, n)[:, None]

    def ours() -> Any:
        moments = gpca.Moments()
        for batch in batches:
            moments.update(batch, mask, feature_axis=-1)
        return moments.covariance()

    def theirs() -> Any:
        products, sums, total = torch.zeros(d, d).double(), torch.zeros(d).double(), 0
        for batch in batches:
            wide = batch[mask].double()
            products.addmm_(wide.T, wide)
            sums, total = sums + wide.sum(0), total + len(wide)
        return (products - torch.outer(sums, sums) / total) / (total - 1)

    exact = np.cov(to_host(batches[:, mask]).reshape(-1, d).T)
    name = f"`Moments`, {count} updates of masked tensors {size(batches[0])}"
    return Call(name, ours, _ADDMM, theirs, all_against(exact))


def _stacks(batches: Any) -> Call:
    torch, (count, members, n, d) = need("torch"), batches.shape

    def ours() -> Any:
        moments = gpca.many.Moments()
        for batch in batches:
            moments.update(batch)
        return gpca.many.fit(moments).explained_variance

    def theirs() -> Any:
        products, sums = torch.zeros(members, d, d).double(), torch.zeros(members, 1, d).double()
        for batch in batches:
            wide = batch.double()
            products.baddbmm_(wide.mT, wide)
            sums += wide.sum(1, keepdim=True)
        scatter = products - sums.mT @ sums / (count * n)
        return torch.linalg.eigh(scatter / (count * n - 1))[0].flip(-1)

    name = f"`many.Moments`, {count} updates of tensors {size(batches[0])}, and the fit"
    return Call(name, ours, _ADDMM, theirs, all_against(theirs()))


def _incremental(batches: Any, k: int) -> Call:
    def rounds(estimator: Any) -> Any:
        for batch in batches:
            scores = estimator.partial_fit(batch).transform(batch)
        return scores

    module = need("sklearn.decomposition")
    exact = module.PCA(k).fit(np.concat(batches, dtype=float)).transform(batches[-1])
    return Call(
        f"`IncrementalPCA({k})`, {len(batches)} rounds of `partial_fit` and `transform`, "
        f"{size(batches[0])}",
        lambda: rounds(gpca.sklearn.IncrementalPCA(k)),
        "scikit-learn",
        lambda: rounds(module.IncrementalPCA(k)),
        all_against(exact),
    )
