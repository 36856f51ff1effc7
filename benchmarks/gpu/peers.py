"""The peers that take an array on the device."""

from benchmarks.bench import Bench, Skip, installed, need
from benchmarks.contenders import SKLEARN, as_tensor, lowrank, peer
from benchmarks.data import Array
from benchmarks.measure import Contender

_WIDEST_COVARIANCE = 20_000  # cuSOLVER refuses a matrix not much wider.


def all_installed(X: Array, exact: Array, bench: Bench) -> list[Contender]:
    return [
        *([_torch_cov(X, exact)] if bench.has_torch() else []),
        *lowrank(X, exact, bench),
        *lowrank(X, exact, bench, q=2 * len(exact), niter=6),  # Enough work to be accurate.
        *([_sklearn(X, exact, bench)] if installed("sklearn") else []),
        *([_cuml(X, exact, bench)] if bench.on_gpu and installed("cuml") else []),
    ]


def _torch_cov(X: Array, exact: Array) -> Contender:
    torch, tensor = need("torch"), as_tensor(X)

    def run() -> Array:
        _check_width(X)
        return torch.linalg.eigh(torch.cov(tensor.T))[0].flip(0)[: len(exact)]

    return peer("torch.cov + eigh", run, exact)


def _sklearn(X: Array, exact: Array, bench: Bench) -> Contender:
    def run() -> Array:
        from sklearn import config_context
        from sklearn.decomposition import PCA

        model = PCA(len(exact), power_iteration_normalizer="QR", random_state=0)  # LU needs SciPy.
        with config_context(array_api_dispatch=bench.on_gpu):
            return model.fit(X).explained_variance_

    return peer(SKLEARN, run, exact)


def _cuml(X: Array, exact: Array, bench: Bench) -> Contender:
    def run() -> Array:
        _check_width(X)
        # Importing cuML replaces CuPy's allocator, which would change everyone else's times.
        allocator = bench.xp.cuda.get_allocator()
        try:
            from cuml.decomposition import PCA
        finally:
            bench.xp.cuda.set_allocator(allocator)
        return PCA(n_components=len(exact)).fit(X).explained_variance_

    return peer("cuML", run, exact, own_allocator=True)


def _check_width(X: Array) -> None:
    if X.shape[1] > _WIDEST_COVARIANCE:
        raise Skip("the covariance is too large")
