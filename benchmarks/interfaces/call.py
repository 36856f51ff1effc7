"""One call of gpca's, the plain lines that do the same, and how their answers are checked."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data
from benchmarks.bench import Bench, need
from benchmarks.data import Array
from benchmarks.measure import TOLERANCE
from benchmarks.reference import to_host

_NULL = 1e-10  # Variances below this share of the first are rounding, and aren't compared.


class Call(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer: str
    theirs: Callable[[], Any]
    error: Callable[[Any], float]  # Of what either returns.
    tolerance: float = TOLERANCE
    is_process: bool = False


def rows(bench: Bench, *shape: int) -> Array:
    """float32 rows. Only the first axis shrinks in a trial, and never below the last."""
    first = bench.size(shape[0], least=shape[-1] if len(shape) == 2 else 2)
    n = first * int(np.prod(shape[1:-1]))
    return data.dense(n, shape[-1]).reshape(first, *shape[1:])


def tensor(bench: Bench, *shape: int) -> Any:
    return need("torch").from_numpy(rows(bench, *shape))


def size(X: Any) -> str:
    return " × ".join(f"{length:,}" for length in X.shape)


def variances_of(X: Any, k: int, *, center: bool = True) -> Array:
    """The k largest, of a table or of each in a stack."""
    X = to_host(X)
    X = X - X.mean(axis=-2, keepdims=True) * center
    product = X.mT @ X if X.shape[-1] <= X.shape[-2] else X @ X.mT
    return np.linalg.eigvalsh(product)[..., ::-1][..., :k] / (X.shape[-2] - 1)


def each_against(exact: Array) -> Callable[[Any], float]:
    """The largest relative error of a variance."""
    is_real = exact > _NULL * exact[..., :1]
    return lambda found: float(np.abs(to_host(found)[is_real] / exact[is_real] - 1).max())


def all_against(exact: Any) -> Callable[[Any], float]:
    """The largest error, relative to the largest number. A component's sign doesn't count."""
    sizes = np.abs(to_host(exact))
    return lambda found: float(np.abs(np.abs(to_host(found)) - sizes).max() / sizes.max())


def eigh_of(X: Any, k: int, *, center: bool = True) -> Any:
    """The k largest variances of a tensor, or of each in a stack, with their components found."""
    Z = X.double()
    Z = Z - Z.mean(-2, keepdim=True) if center else Z
    return need("torch").linalg.eigh(Z.mT @ Z / (Z.shape[-2] - 1))[0].flip(-1)[..., :k]
