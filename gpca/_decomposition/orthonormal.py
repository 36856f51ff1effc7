"""Make eigenvectors orthonormal, complete them to a basis, and fix their signs, all in place.

Each takes the rows of one matrix, or of each in a stack. On wide data they are most of the memory,
so a few rows or columns are changed at a time.
"""

from typing import Any

from gpca._backends import Array, Engine, stacks
from gpca._inputs import spans

_ORTHOGONAL = 1e-14  # Rows whose products are this small need only be scaled.
_WELL_CONDITIONED = 0.5  # If no row overlaps the others by more in all, one Cholesky is enough.
_FEW_NUMBERS = 2**16  # In a matrix that is changed whole.
_TIE = 1e-4  # Entries this close to a row's largest count as tied with it.


def orthonormalise(engine: Engine, vectors: Array) -> None:
    """Gram-Schmidt, by Cholesky factors. A row is changed only by those before it, and 0 stays 0.

    The rows of a stack must be nearly orthogonal. Their factors are taken to first order, which no
    member can make fail, and each round squares the error.
    """
    xp, count = stacks.namespace_of(engine), vectors.shape[-2]
    for _ in range(3):
        gram = vectors @ vectors.mT
        lengths, eye = xp.sqrt(xp.linalg.diagonal(gram)), stacks.identity(xp, gram)
        lengths = xp.where(lengths > 0, lengths, 1.0)[..., None]
        skew = gram / lengths / lengths.mT * (1 - eye)
        largest, crowding = engine.fetch(xp.max(abs(skew)), xp.max(xp.sum(abs(skew), axis=-1)))
        if largest < _ORTHOGONAL:
            vectors /= lengths
            return
        mix = (
            xp.linalg.inv(xp.linalg.cholesky(eye + skew)) if gram.ndim == 2 else eye - xp.tril(skew)
        )
        mix /= lengths.mT
        for span in spans(vectors.shape[-1], engine.block_rows(count, 1024, engine)):
            vectors[..., span] = mix @ vectors[..., span]
        if gram.ndim == 2 and crowding < _WELL_CONDITIONED:
            return


def complete(engine: Engine, vectors: Array, known: Any, active: Array) -> None:
    """Fill the rows of zeros after the first `known` with others that keep them all orthonormal.

    Among any k columns there is room for k rows. Columns that aren't `active` are taken first, so
    that their unit vectors are used where they can be. They come last, in order.
    """
    xp, (count, width) = stacks.namespace_of(engine), vectors.shape[-2:]
    if (first := stacks.extent(xp, known)[0]) >= count:
        return
    active = engine.from_host(active) if vectors.ndim == 2 else active  # See `Columns`.
    is_idle = xp.astype(~active, xp.int8)
    chosen = xp.argsort(-is_idle, axis=-1, stable=True)[..., :count]
    is_idle = xp.take_along_axis(is_idle, chosen, axis=-1)
    chosen = xp.take_along_axis(chosen, xp.argsort(is_idle, axis=-1, stable=True), axis=-1)
    index = xp.broadcast_to(chosen[..., None, :], (*vectors.shape[:-1], count))
    taken = xp.take_along_axis(vectors, index, axis=-1)
    missing = stacks.null_space(xp, taken, last=xp.flip(is_idle, axis=-1) > 0)
    missing = xp.where((stacks.places(xp, taken) >= known)[..., None], missing, 0.0)
    for span in spans(width, engine.block_rows(count, 1024, engine)):
        units = xp.astype(stacks.places(xp, vectors)[span] == chosen[..., None], xp.float64)
        vectors[..., first:, span] += missing[..., first:, :] @ units


def fix_signs(engine: Engine, vectors: Array) -> None:
    """Make each row's first entry near the largest positive: "the largest" would flip on ties."""
    xp, (count, width) = stacks.namespace_of(engine), vectors.shape[-2:]
    if count * width <= _FEW_NUMBERS:
        vectors *= _signs(xp, vectors)
        return
    for span in spans(count, engine.block_rows(width, 1, engine)):
        vectors[..., span, :] *= _signs(xp, vectors[..., span, :])


def _signs(xp: Any, vectors: Array) -> Array:
    if vectors.ndim == 2:  # A few unit rows seldom have a tie, and then half the steps will do.
        lead = xp.max(vectors, axis=-1, keepdims=True) + xp.min(vectors, axis=-1, keepdims=True)
        if xp.all((size := xp.abs(lead)) > _TIE):
            return lead / size
    sizes = xp.abs(vectors)
    near_largest = (1 - _TIE) * xp.max(sizes, axis=-1, keepdims=True)
    first = xp.argmax(xp.minimum(sizes, near_largest), axis=-1, keepdims=True)
    is_first = stacks.places(xp, vectors) == first
    return xp.sum(xp.copysign(xp.astype(is_first, xp.float64), vectors), axis=-1, keepdims=True)
