"""The short path of `fit`: a small dense table goes through `_direct.py` whole.

The solvers take over if the table is large, or if the bound on a variance's error exceeds `tol`.
So they also give every error about the values, such as that for NaN.

    few_axes.py       the first few axes of a matrix, with no full `eigh`
    second_look.py    small variances, refined and measured. `gpca.many` takes second looks too.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from gpca import _decomposition, _direct
from gpca._backends import HOST, Array, Engine, stacks
from gpca._decomposition import Request
from gpca._decomposition.count import apply_rule, check_count_fits
from gpca._direct import Covariance, Spectrum
from gpca._inputs import Rows
from gpca._inputs.table import DOUBLE_EPSILON, SINGLE_EPSILON
from gpca._result import Result
from gpca._short.few_axes import find_few_axes
from gpca._short.second_look import LOOSEST_TOL, MOST_LOOKS, look_again

# For tests: "short" takes this path for any shape and on any device, and "solvers" never does.
path: Literal["auto", "short", "solvers"] = "auto"
_MOST_IF_FORCED = 2**22  # Numbers. This path copies the table whole.

# Timed against the solvers, on two cores. Beyond these sizes their threads, their float32 products
# and their search for a few axes win.
MOST_NUMBERS, LONGEST_SIDE = 2**19, 300
_EPSILONS = {"f": SINGLE_EPSILON, "d": DOUBLE_EPSILON}  # A dtype's name is slow to get.
_FEW = 1 / 4  # Of a wide table's axes.
_LEAST_TO_SEARCH = 96  # `eigh` of a smaller matrix is as quick as a search for its first axes.
_TINY = 2**15  # Numbers. So few are quickest this way in any case, and wake no threads.


def takes(X: Any, request: Request) -> bool:
    """Whether X is a small NumPy matrix, of a shape and a dtype that call for no message."""
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.char not in "fd?bBhHiIlLqQ":
        return False
    (n, d), scale = X.shape, request.scale
    is_scale_right = not isinstance(scale, np.ndarray) or len(scale) == d
    return n > 1 and d > 0 and is_scale_right and _suits(n, d, request, HOST)


def solve_array(X: Array, request: Request) -> Result | None:
    """Steps 1 and 2 for an array that this path `takes`, or None if it can't vouch for them."""
    check_count_fits(request.n_components, *X.shape)
    with HOST.scope():
        return _attempt(HOST, X, None, request, _EPSILONS.get(X.dtype.char, 0.0))


def solve(rows: Rows, request: Request) -> Result:
    """Steps 1 and 2, by the short path if it will do, and otherwise by the solvers."""
    table, engine = rows.table, rows.engine
    if not table.is_sparse and _suits(table.n_rows, table.width, request, engine):
        ((whole,),) = rows.scan(list, table.n_rows)
        X, weights = whole.data, whole.weights
        if engine.name == "torch" and not engine.on_gpu:  # NumPy's small steps take half as long.
            X, weights = (part if part is None else engine.to_host(part) for part in (X, weights))
            engine = HOST
        if result := _attempt(engine, X, weights, request, table.epsilon):
            return result
    return _decomposition.solve(rows, request)


def _suits(n: int, d: int, request: Request, engine: Engine) -> bool:
    """Whether n dense rows of d columns are quicker this way."""
    if request.solver != "auto" or path != "auto":
        return request.solver == "auto" and path == "short" and n * d <= _MOST_IF_FORCED
    if engine.on_gpu:  # The solvers launch and compile fewer kernels.
        return False
    most = MOST_NUMBERS
    if n < d:  # The solvers read a wide table three times, but turn many of its axes sooner.
        count = request.n_components
        most = 2 * MOST_NUMBERS if isinstance(count, int) and count <= _FEW * n else _TINY
    return n * d <= most and min(n, d) <= LONGEST_SIDE


def _attempt(
    engine: Engine, X: Array, weights: Array | None, request: Request, epsilon: float
) -> Result | None:
    """The solution for one matrix, or None if it can't be vouched for."""
    # BLAS's threads slow a small product down, but holding them back takes 30 µs too.
    if X.shape[0] * X.shape[1] < _TINY:
        return _solution(engine, X, weights, request, epsilon)
    with engine.between_passes():
        return _solution(engine, X, weights, request, epsilon)


def _solution(
    engine: Engine, X: Array, weights: Array | None, request: Request, epsilon: float
) -> Result | None:
    xp = stacks.namespace_of(engine)
    centred, scale = _direct.centre(xp, X, weights), scale_for(engine, request, X, weights)
    covariance = _direct.covariance(
        xp, centred, center=request.center, scale=scale, epsilon=epsilon
    )
    if not covariance.is_in_range:
        return None
    columns, size = covariance.columns, min(X.shape)
    variances = engine.to_host(columns.variances)
    weight = float(X.shape[0] if weights is None else centred.total_weight[0])

    def count_for(values: Array) -> int:
        if (wanted := request.n_components) is None or isinstance(wanted, int):
            return wanted or size
        known = np.maximum(engine.to_host(values), 0)
        return apply_rule(wanted, known, size, variances.sum(), weight, X.shape[1])

    # A named rule reads every variance, so all of them must be right.
    reads_all = isinstance(request.n_components, str)
    for spectrum, is_second_look in _spectra(engine, covariance, request):
        # Whether an axis is null hangs on the later ones, so a second look takes in them all.
        seen = size if reads_all or is_second_look else count_for(spectrum.values)
        found = _direct.leading(xp, covariance, spectrum, seen)
        count = count_for(found.variances)
        error = float(engine.to_host(found.errors)[: size if reads_all else count].max())
        if error <= min(request.tol, LOOSEST_TOL):
            break
    else:
        return None

    values, rank = engine.to_host(found.variances), found.whitening_rank
    total = variances.sum()
    return Result(
        components=engine.to_host(found.components)[:count],
        explained_variance=values[:count],
        mean=engine.to_host(columns.mean),
        scale=engine.to_host(columns.scale),
        column_variances=variances,
        n_samples=X.shape[0],
        total_weight=weight,
        epsilon=max(epsilon, DOUBLE_EPSILON),
        whitening_rank=min(count, rank if isinstance(rank, int) else int(rank[0])),
        solver="gram" if covariance.is_wide else "covariance",
        passes=1,
        error=error,
        null_share=0.0 if values[count - 1] or not total else float(1 - values.sum() / total),
    )


def _spectra(
    engine: Engine, covariance: Covariance, request: Request
) -> Iterator[tuple[Spectrum, bool]]:
    """Each is slower to find than the last, and more exact. The flag marks the second looks."""
    xp, count = stacks.namespace_of(engine), request.n_components
    may_search = engine is HOST and len(covariance.matrix) >= _LEAST_TO_SEARCH
    may_search &= not request.exact_axes
    if may_search and isinstance(count, int) and (spectrum := find_few_axes(covariance, count)):
        yield spectrum, False
    spectrum = _direct.decompose(xp, covariance)
    yield spectrum, False
    for _ in range(MOST_LOOKS - 1):
        spectrum = look_again(xp, covariance, spectrum, request.tol)
        yield spectrum, True


def scale_for(engine: Engine, request: Request, X: Array, weights: Array | None) -> Any:
    """The request's scale in the form that `_direct.covariance` takes."""
    if isinstance(request.scale, np.ndarray):
        return engine.from_host(request.scale)
    return stacks.ranges(engine.xp, X, weights) if request.scale == "minmax" else request.scale
