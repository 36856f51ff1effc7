"""gpca and its peers, each with its default settings. A peer that isn't installed is left out."""

from collections.abc import Callable
from typing import Any

import gpca
from benchmarks.bench import Bench, Skip, installed, need
from benchmarks.data import Array
from benchmarks.measure import Contender
from benchmarks.reference import relative_error

SKLEARN, INTELEX = "scikit-learn", "scikit-learn-intelex"
# A peer that finds every eigenvector takes minutes at several thousand columns.
_WIDEST_DECOMPOSED = 2000


def ours(X: Any, exact: Array, bench: Bench, name: str = "gpca", **options: Any) -> Contender:
    """A fit of as many components as there are exact variances. X may be a function giving it."""
    options = {"device": bench.device} | options
    return Contender(
        name,
        lambda: gpca.fit(X() if callable(X) else X, len(exact), **options),
        lambda model: relative_error(model.explained_variance, exact),
    )


def peer(name: str, variances: Callable[[], Array], exact: Array, **options: bool) -> Contender:
    return Contender(name, variances, lambda found: relative_error(found, exact), **options)


def bare_product(X: Array) -> Contender:
    """The limit for a direct solver: the smaller product, with no centring."""
    if X.shape[0] < X.shape[1]:
        return Contender("bare X @ X.T", lambda: X @ X.T)
    return Contender("bare X.T @ X", lambda: X.T @ X)


def sklearn(
    X: Array, exact: Array, *, solver: str = "auto", standardise: bool = False
) -> list[Contender]:
    if not installed("sklearn"):
        return []
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    def run() -> Array:
        scaled = StandardScaler().fit_transform(X) if standardise else X
        return PCA(len(exact), svd_solver=solver, random_state=0).fit(scaled).explained_variance_

    return [peer(SKLEARN if solver == "auto" else f"{SKLEARN}, {solver}", run, exact)]


def intelex(X: Array, count: Any, error: Callable[[Array], float]) -> list[Contender]:
    """Intel's oneDAL, for dense data. On sparse data it only calls scikit-learn."""
    if not installed("sklearnex") or hasattr(X, "nnz") or min(X.shape) > _WIDEST_DECOMPOSED:
        return []
    from sklearnex.decomposition import PCA

    def run() -> Array:
        return PCA(count, random_state=0).fit(X).explained_variance_

    return [Contender(INTELEX, run, error, own_allocator=True)]


def incremental(batches: list[Array], exact: Array) -> list[Contender]:
    if not installed("sklearn"):
        return []
    from sklearn.decomposition import IncrementalPCA

    def run() -> Array:
        model = IncrementalPCA(len(exact))
        for batch in batches:
            model.partial_fit(batch)
        return model.explained_variance_

    return [peer("IncrementalPCA", run, exact)]


def lowrank(X: Array, exact: Array, bench: Bench, **options: int) -> list[Contender]:
    if not bench.has_torch():
        return []
    torch = need("torch")
    torch.manual_seed(0)
    tensor, k = as_tensor(X), len(exact)
    name = "".join(["torch.pca_lowrank", *(f", {key}={value}" for key, value in options.items())])

    def run() -> Array:
        if tensor.is_sparse and tensor.numel() > 1e9:
            raise Skip(f"it would centre with a dense matrix of {4e-9 * tensor.numel():.0f} GB")
        return torch.pca_lowrank(tensor, **{"q": k} | options)[1][:k] ** 2 / (X.shape[0] - 1)

    return [peer(name, run, exact, own_allocator=not bench.on_gpu)]


def faiss(X: Array, exact: Array) -> list[Contender]:
    if not installed("faiss") or min(X.shape) > _WIDEST_DECOMPOSED:
        return []
    library = need("faiss")
    n, d = X.shape

    def run() -> Array:
        model = library.PCAMatrix(d, len(exact))
        model.train(X)
        used = min(n, model.max_points_per_d * d)  # It samples the rows, and doesn't divide.
        return library.vector_to_array(model.eigenvalues)[: len(exact)] / (used - 1)

    return [peer("faiss PCAMatrix", run, exact, own_allocator=True)]


def dask_ml(X: Array, exact: Array) -> list[Contender]:
    if not installed("dask_ml"):
        return []
    from dask_ml.decomposition import PCA

    return [
        peer("dask-ml", lambda: PCA(len(exact), random_state=0).fit(X).explained_variance_, exact)
    ]


def as_tensor(X: Array) -> Any:
    """The same numbers in torch, sharing the memory of a dense array."""
    torch = need("torch")
    if not hasattr(X, "nnz"):
        return torch.from_dlpack(X)
    entries = X.tocoo()
    indices = torch.stack([torch.from_numpy(index).long() for index in entries.coords])
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.sparse_coo_tensor(indices, entries.data, X.shape).coalesce()
