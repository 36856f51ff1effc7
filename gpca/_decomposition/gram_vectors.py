"""Turn eigenvectors of the Gram matrix, which lie among the rows, into those of the covariance.

If u is a unit eigenvector of Z Zᵀ with eigenvalue λ, then u Z / √λ is one of Zᵀ Z.
"""

import math
from collections.abc import Callable

from gpca._backends import Array, stacks
from gpca._backends.room import check_room
from gpca._decomposition.columns import Columns
from gpca._decomposition.judge import Verdict, judge
from gpca._decomposition.orthonormal import complete, orthonormalise
from gpca._decomposition.spectrum import after_last

_LOOK_AHEAD = 16  # Whether a component is null depends on later ones, so this many more are turned.
_SOUND = 4  # Where a value is not this many times its error, u Z is noise, or zero.


def to_components(
    columns: Columns, verdict: Verdict, times_data: Callable[[Array, Array], None]
) -> Verdict:
    """The same verdict with vectors among the columns, where null components are judged again.

    `times_data(u, out)` writes a multiple of `u @ Z` to `out`.
    """
    engine, xp, count, width = columns.engine, columns.xp, verdict.n_components, columns.width
    rank = stacks.extent(xp, verdict.rank)[1]
    real = rank if isinstance(columns.request.n_components, str) else min(count, rank)
    values = verdict.spectrum.values[..., :real]
    may_be_null = not verdict.is_clear and xp.any(
        (values <= xp.max(columns.tolerances, axis=-1, keepdims=True))
        & (stacks.places(xp, values) < verdict.rank)
    )
    real = min(rank, real + _LOOK_AHEAD if may_be_null else count)
    spectrum, size = verdict.spectrum.first(max(1, real), xp), max(real, count)
    # A fraction or a rule may turn out to keep more components than were planned for.
    what, needed = f"Keeping {size:,} components of {width:,} columns", 16 * size * width
    check_room(what, needed, engine.free_memory, engine.device, "Keep fewer components")

    values, places = spectrum.values, stacks.places(xp, spectrum.values)
    vectors = engine.zeros(*values.shape[:-1], size, width)
    n_sound = after_last((values > _SOUND * spectrum.bounds) & (places < verdict.rank), xp)
    if most := stacks.extent(xp, n_sound)[1]:
        factors = xp.where(places < n_sound, xp.sqrt(values[..., :1] / values), 0.0)
        scaled = spectrum.vectors * columns.send(factors)[..., None]
        times_data(scaled[..., :most, :], vectors[..., :most, :])
        orthonormalise(engine, vectors[..., :most, :])
    complete(engine, vectors, n_sound, columns.active)
    turned = spectrum._replace(vectors=vectors[..., : values.shape[-1], :], remainder=math.inf)
    if may_be_null:  # Vectors that were made up say nothing of their rank tolerance.
        again, is_known = judge(columns, turned), (n_sound >= verdict.rank) | (n_sound == real)
        fields = {
            name: stacks.either(xp, is_known, getattr(again, name), getattr(verdict, name))
            for name in ("rank", "error", "settled")
        }
        count = again.n_components if is_known is True else count
        verdict = verdict._replace(n_components=count, **fields)
    # The spare rows are kept, since on wide data a copy with more would double the memory.
    return verdict._replace(spectrum=turned._replace(vectors=vectors))
