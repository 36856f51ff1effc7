"""Decompose a symmetric matrix that has been formed: all of it, or only the leading part."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np

from gpca._backends import SMALLEST_NORMAL, Array, Engine, HostArray
from gpca._backends.traits import Traits
from gpca._decomposition.count import Count
from gpca._decomposition.eigensolvers import lanczos
from gpca._decomposition.problem import Problem
from gpca._decomposition.spectrum import (
    EIGH_ROUNDING,
    SOUND_RESIDUAL,
    UNEVEN,
    Spectrum,
    along,
    residual_of,
)

_SLOWER_IF_FLAT = 2.5  # A search among nearly equal variances takes about this many times as long.
# Up to this size, a search gains less from BLAS's threads than the next pass loses to their spin.
_LARGEST_HELD = 1000
_LOOSENING = 100  # A `tol` above the default asks for time, and at 1e-2 a search takes half of it.
_NOISE_SPREAD = 16  # Eigenvalues below this many times a column's error are only that error.


def seconds(size: int, n_components: Count, traits: Traits) -> float:
    return min(traits.eigh(size), _search_seconds(size, n_components, traits))


def spectra(problem: Problem, matrix: Array, noise: HostArray) -> Iterator[Spectrum]:
    """The leading part first if that is likely to be quicker, and then the whole spectrum.

    `noise` is the absolute error that each column brings to the matrix. The caller adds its effect
    along the components that are found, and it is allowed for here along those that aren't.
    """
    engine, traits = problem.engine, problem.engine.traits
    if _repays_a_search(problem, matrix) and (found := _leading(problem, matrix, noise, traits)):
        remainder = found.remainder + _unseen_noise(problem, found.vectors, noise)
        truncation = np.maximum(found.truncation, remainder - found.values)
        yield found._replace(truncation=truncation, remainder=remainder)
    yield _whole(engine, matrix)


def _whole(engine: Engine, matrix: Array) -> Spectrum:
    """Every eigenpair, with the classical bound if one sum of them all has the right residual."""
    (values, vectors), size = engine.eigh(matrix), matrix.shape[0]
    values, residuals = engine.fetch(values, residual_of(engine.xp, matrix, values, vectors))
    is_sound = abs(residuals).max() <= SOUND_RESIDUAL * abs(values[0])
    rounding = EIGH_ROUNDING * abs(values[0]) if is_sound else np.inf
    return Spectrum(values, vectors, np.full(size, rounding))


def _vector_seconds(size: int, traits: Traits) -> float:
    return size**2 * traits.thin * traits.double


def _block(count: int, traits: Traits) -> int:
    """A formed matrix is quick to read, so wide blocks only pay where each step is a wait."""
    return lanczos.block_for(count, narrow=not traits.is_queued)


def _search_seconds(size: int, count: Count, traits: Traits) -> float:
    if not isinstance(count, int):
        return np.inf
    block = _block(count, traits)
    if (vectors := lanczos.usual_vectors(count, block)) > size:
        return np.inf
    return vectors * _vector_seconds(size, traits) + lanczos.seconds(size, count, block, traits)


def _repays_a_search(problem: Problem, matrix: Array) -> bool:
    size, traits = matrix.shape[0], problem.engine.traits
    share = _search_seconds(size, problem.request.n_components, traits) / traits.eigh(size)
    if not (share < 1 and problem.total > 0):
        return False
    if share < 1 / _SLOWER_IF_FLAT:
        return True
    # Σ λ² / (Σ λ)² is 1 / m for m equal variances, and the sum of the squared entries is Σ λ².
    squares = problem.engine.xp.sum(problem.engine.sums_and_squares(matrix / problem.total)[1, :])
    return bool(squares * size > UNEVEN)


def _leading(problem: Problem, matrix: Array, noise: HostArray, traits: Traits) -> Spectrum | None:
    """The leading part, unless the search turns out to be the slower way."""
    engine, request, size = problem.engine, problem.request, matrix.shape[0]
    assert isinstance(request.n_components, int)
    block = _block(request.n_components, traits)
    usual_seconds = _search_seconds(size, request.n_components, traits)
    search = lanczos.Search(
        engine,
        lambda rows: engine.multiply(matrix, engine.transposed(rows)).T,
        size,
        block=block,
        unit=problem.total,
        seed=request.seed,
        dtype=matrix.dtype,
    )
    goal = lanczos.Goal(
        # These products are cheap, and the components of a direct solver are expected to be close.
        aim=request.tol * min(max(1 / 1000, _LOOSENING * request.tol), 1 / 2),
        tolerance=max(problem.least_tolerance, _NOISE_SPREAD * float(np.median(noise))),
        vector_seconds=usual_seconds / lanczos.usual_vectors(request.n_components, block),
        fallback_seconds=traits.eigh(size),
        exact_components=request.exact_components,
    )
    is_held = problem.summary.is_coarse and size <= _LARGEST_HELD
    with engine.between_passes() if is_held else nullcontext():
        found, converged = search.leading(request.n_components, goal)
    return found if converged else None


def _unseen_noise(problem: Problem, vectors: Array, noise: HostArray) -> float:
    """The most noise that a unit vector orthogonal to these components can gather."""
    engine, order = problem.engine, np.argsort(-noise)
    # Such a vector fills the noisiest columns first, each as far as the components leave room.
    room = np.abs(1 - engine.to_host(engine.sums_and_squares(vectors)[1, :]))[order]
    left = np.maximum(1 - (np.cumsum(room) - room), 0)
    return float(np.minimum(room, left) @ noise[order])


def product_rounding(
    engine: Engine, vectors: Array, sizes: HostArray, noise: HostArray, squares: HostArray
) -> HostArray:
    """What the rounding of a formed matrix does to its eigenvalues.

    Biased errors are in proportion to the products along each component, whose `sizes` may
    include a part that centring took out later. Unbiased ones reach every component through the
    columns that it uses. `noise` and `squares` are each column's error and its product with itself.
    """
    shares = noise / (squares + SMALLEST_NORMAL)
    biased, scattered = along(engine, vectors, shares, noise)
    errors: HostArray = np.maximum(biased * sizes, scattered)
    return errors
