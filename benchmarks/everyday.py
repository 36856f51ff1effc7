"""Shapes that people have, each against whichever of scikit-learn's solvers is best for it."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

import gpca
from benchmarks import contenders, reference
from benchmarks import everyday_data as make
from benchmarks.bench import Bench, Skip, need
from benchmarks.data import Array
from benchmarks.measure import Case, Contender, Result, Target

_PEER_TOLERANCE = 1e-3  # A peer counts even if it errs by a hundred times as much as gpca may.
_WORST_RATIO, _MEAN_RATIO = 0.9, 1.7  # The targets for speed.
_MEMORY_RATIO = 2  # The target for wide sparse data, beside the result.
_WIDEST_COVARIANCE = 4_000  # Beyond it, `covariance_eigh` takes many seconds and can't be best.
_NULL = 1e-10  # Variances below this share of the first are rounding, and aren't compared.


@dataclass(frozen=True)
class Shape:
    name: str
    data: Callable[[Bench], Array]
    n_components: int | float | None
    center: bool = True


SHAPES = [
    Shape("digits", lambda _: make.table("digits"), 2),
    Shape("digits", lambda _: make.table("digits"), 0.95),
    Shape("breast cancer", lambda _: make.table("breast_cancer"), None),
    Shape("image patches", lambda b: make.patches(b, 100_000, side=8), 0.99),
    Shape("image patches", lambda b: make.patches(b, 10_000, side=16) / 255, 50),
    Shape("image crops", lambda b: make.patches(b, 400, side=64).astype(np.float32), 100),
    Shape("token embeddings", make.token_embeddings, 2),
    Shape("token embeddings", make.token_embeddings, 128),
    Shape("token embeddings", make.token_embeddings, None),
    Shape("hashed words", lambda b: make.text(b, "HashingVectorizer", n_features=2**18), 10),
    Shape("word counts", lambda b: make.text(b, "CountVectorizer"), 20),
    Shape("TF-IDF", lambda b: make.text(b, "TfidfVectorizer", max_features=5_000), 2),
    Shape(
        "TF-IDF of word pairs",
        lambda b: make.text(b, "TfidfVectorizer", ngram_range=(1, 2), max_features=60_000),
        100,
        center=False,
    ),
    Shape("counts", lambda b: make.counts(b, 3_000, 2_000, 0.05, np.float64), 50),
    Shape("counts", lambda b: make.counts(b, 20_000, 10_000, 0.005, np.float32), 10),
    Shape("one-hot", lambda b: make.one_hot(b, 50_000), 20),
    Shape("genotypes", lambda b: make.genotypes(b, 1_000, 20_000), 10),
    Shape("rank 5", lambda b: make.low_rank(b, 50_000, 500, rank=5), 10),
    Shape("rank 20 plus noise", lambda b: make.low_rank(b, 3_000, 3_000, 20, noise=0.3), 30),
    Shape("uniform noise", lambda b: make.uniform(b, 20_000, 1_000), 2),
    Shape("uniform noise", lambda b: make.uniform(b, 1_000, 1_000, np.float64), 10),
    Shape("decaying", lambda b: make.decaying(b, 1_000_000, 10, np.float64), 2),
    Shape("decaying", lambda b: make.decaying(b, 200_000, 50), None),
    Shape("decaying", lambda b: make.decaying(b, 10_000, 100, np.float64), 10),
    Shape("decaying", lambda b: make.decaying(b, 5_000, 2_000, np.float64), 5),
    Shape("decaying", lambda b: make.decaying(b, 20_000, 784), 0.9),
    Shape("decaying", lambda b: make.decaying(b, 100, 20_000, np.float64), 5),
]


def everyday(bench: Bench) -> Iterator[Case]:
    need("sklearn")
    for shape in SHAPES:
        try:
            yield _case(shape, shape.data(bench), bench)
        except Skip as reason:
            print(f"| `everyday` {shape.name} | skipped: {reason} | | | | | | |")


def _case(shape: Shape, X: Array, bench: Bench) -> Case:
    wanted, is_sparse = shape.n_components, hasattr(X, "nnz")
    exact = _exact(shape, X)
    real = exact[exact > _NULL * exact[0]]

    def error(variances: Array) -> float:
        if len(variances) != len(exact):
            return np.inf
        return reference.relative_error(variances[: len(real)], real)

    def fit() -> gpca.Model:
        return gpca.fit(X, wanted, center=shape.center, device=bench.device)

    ours = Contender("gpca", fit, lambda model: error(model.explained_variance))
    peers = [Contender(name, run, error) for name, run in _peers(shape, X).items()]
    peers += contenders.intelex(X, wanted, error) if shape.center else []
    kind = f"{'sparse ' * is_sparse}{X.dtype}"
    title = f"`everyday` {shape.name}, {X.shape[0]:,} × {X.shape[1]:,} {kind}, k = {wanted}"
    is_wide = is_sparse and X.shape[1] > X.shape[0]
    target = _lean_target(result_bytes=8 * len(exact) * X.shape[1]) if is_wide else TARGET
    return Case(title + ", not centred" * (not shape.center), [ours, *peers], target)


def _exact(shape: Shape, X: Array) -> Array:
    wanted = shape.n_components
    if not shape.center:
        singular = need("scipy.sparse.linalg").svds(X, wanted, return_singular_vectors=False)
        return np.sort(singular)[::-1] ** 2 / (X.shape[0] - 1)
    if isinstance(wanted, int):
        return reference.variances(X, wanted)
    every = reference.variances(X, min(X.shape))
    return every if wanted is None else every[: np.sum(every.cumsum() <= wanted * every.sum()) + 1]


def _peers(shape: Shape, X: Array) -> dict[str, Callable[[], Array]]:
    decomposition, wanted = need("sklearn.decomposition"), shape.n_components

    def pca(solver: str) -> Callable[[], Array]:
        options = {"svd_solver": solver, "random_state": 0}
        return lambda: decomposition.PCA(wanted, **options).fit(X).explained_variance_

    def svd(algorithm: str) -> Callable[[], Array]:
        options, divisor = {"algorithm": algorithm, "random_state": 0}, X.shape[0] - 1
        return lambda: (
            decomposition.TruncatedSVD(wanted, **options).fit(X).singular_values_ ** 2 / divisor
        )

    if not shape.center:
        return {f"TruncatedSVD, {name}": svd(name) for name in ("randomized", "arpack")}
    solvers = [
        *([] if hasattr(X, "nnz") else ["auto"]),  # On sparse data, the default is ARPACK.
        *(["covariance_eigh"] if X.shape[1] <= _WIDEST_COVARIANCE else []),
        *(["arpack"] if isinstance(wanted, int) else []),
    ]
    return {f"scikit-learn, {solver}": pca(solver) for solver in solvers}


def _best_peer(results: list[Result]) -> Result | None:
    """The fastest of scikit-learn's own solvers that is accurate enough."""
    accurate = [
        peer
        for peer in results[1:]
        if peer.name != contenders.INTELEX
        and not peer.failure
        and peer.error is not None
        and peer.error <= _PEER_TOLERANCE
    ]
    return min(accurate, key=lambda peer: peer.seconds, default=None)


def _speed(results: list[Result]) -> float | None:
    """gpca's speed, as a multiple of the best peer's."""
    ours, peer = results[0], _best_peer(results)
    return peer.seconds / ours.seconds if peer and not ours.failure else None


def _lean_target(result_bytes: int) -> Target:
    """The usual target, and one for the memory."""

    def is_met(results: list[Result]) -> bool | None:
        if not (peer := _best_peer(results)):
            return None
        is_lean = results[0].memory - result_bytes <= _MEMORY_RATIO * peer.memory
        return is_lean and TARGET.is_met(results)

    text = f"{TARGET.text}, in {_MEMORY_RATIO}× its memory beside the result"
    return Target(text, is_met, overall=_overall)


def _overall(cases: list[list[Result]]) -> str:
    speeds = [speed for results in cases if (speed := _speed(results)) is not None]
    mean = statistics.geometric_mean(speeds)
    verdict = "met" if mean >= _MEAN_RATIO else "MISSED"
    return (
        f"Over {len(speeds)} shapes, the geometric mean is {mean:.2f}× and the worst case "
        f"{min(speeds):.2f}×. A mean of {_MEAN_RATIO}×: **{verdict}**"
    )


TARGET = Target(
    f"{_WORST_RATIO}× the speed of the best peer within {_PEER_TOLERANCE:g}",
    lambda results: None if (speed := _speed(results)) is None else speed >= _WORST_RATIO,
    overall=_overall,
)
