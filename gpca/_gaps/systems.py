"""Solve (I - Vₘ Vₘᵀ) p = b for every row of a block, where Vₘ is V's columns at the row's gaps.

V is (k, d), and the matrix has eigenvalues from 0 to 1. Each row has a system of its own, so how
they are formed decides the speed. With a few components, one product with the mask of gaps forms
them all. With many, it is cheaper to gather each row's own columns from a list of the gaps.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpca._backends import Array, Engine, HostArray
from gpca._inputs import spans

# The product with the mask takes d k² / 2 steps a row, however few its gaps are. At a tenth of the
# cells missing, gathering overtook it at about this many components.
_FEW_AXES = 16
_MOST_PRODUCTS = 2**22  # Numbers in `outer_products`.
_UNSEEN = 1e-13  # If no more of a direction lies in a row's present columns, that is only rounding.


def are_small(n_features: int, n_axes: int) -> bool:
    """Whether `solve_formed` suits these systems better than `solve_listed`."""
    return n_axes <= _FEW_AXES and n_features * n_axes**2 <= _MOST_PRODUCTS


def outer_products(components: HostArray) -> HostArray:
    """The upper triangle of v vᵀ for each column v of V, row after row: (k (k + 1) / 2, d)."""
    first, second = np.triu_indices(len(components))
    return components[first] * components[second]


def solve_formed(engine: Engine, triangles: Array, right_sides: Array) -> Array:
    """The solutions, (n, k), from `outer_products` times the mask of gaps, and from each b.

    This is Gaussian elimination on the upper triangle, with each step taken for all rows at once.
    For such small systems it is several times as fast as a call of LAPACK for each.
    """
    xp, k = engine.xp, right_sides.shape[1]
    # Equation i is its coefficients from the diagonal on, and then its right-hand side.
    equations, start = [], 0
    for i in range(k):
        equation = xp.concat([-triangles[start : start + k - i, :], right_sides[:, i][None, :]])
        equation[0, :] += 1
        equations.append(equation)
        start += k - i
    for i in range(k):
        pivot = equations[i]
        equations[i] = pivot[1:, :] / pivot[0, :]
        for step in range(1, k - i):
            equations[i + step] -= pivot[step, :] * equations[i][step - 1 :, :]
    solutions = engine.empty(k, right_sides.shape[0])
    for i in reversed(range(k)):
        known = xp.sum(equations[i][:-1, :] * solutions[i + 1 :, :], axis=0) if i < k - 1 else 0
        solutions[i, :] = equations[i][-1, :] - known
    return solutions.T


def solve_listed(
    engine: Engine,
    components: Array,
    right_sides: Array,
    rows: Array,
    columns: Array,
    *,
    is_definite: bool,
) -> Array:
    """The solutions, (n, k), from Vᵀ, the right-hand sides and the gaps, listed row by row.

    Unless the matrices are known to be definite, each solution is the shortest that there is.
    """
    xp, k = engine.xp, right_sides.shape[1]
    solve = xp.linalg.solve if is_definite else functools.partial(_shortest_solutions, xp)
    counts = np.bincount(engine.to_host(rows), minlength=right_sides.shape[0])
    starts = np.cumsum(counts) - counts
    # Rows with about as many gaps are solved together, so that little is spent on padding.
    order, sizes, parts = np.argsort(counts), np.frexp(np.sort(counts))[1], []
    for size in np.unique(sizes):
        alike = order[sizes == size]
        slots = np.arange(counts[alike[-1]])
        for span in spans(len(alike), engine.block_rows(len(slots) * k, 1, engine)):
            chosen = alike[span]
            part = xp.take(right_sides, engine.from_host(chosen), axis=0)
            if len(slots):
                is_gap = slots < counts[chosen, None]
                places = engine.from_host(((starts[chosen, None] + slots) * is_gap).ravel())
                lacking = xp.take(components, xp.take(columns, places), axis=0)
                lacking = xp.reshape(lacking, (*is_gap.shape, k))
                lacking *= engine.from_host(is_gap.astype(np.float64))[:, :, None]
                part = _solve(engine, solve, lacking, part[:, :, None])[:, :, 0]
            parts.append(part)
    return xp.take(xp.concat(parts), engine.from_host(np.argsort(order)), axis=0)


def _solve(
    engine: Engine, solve: Callable[[Array, Array], Array], lacking: Array, right_sides: Array
) -> Array:
    """(I - Gᵀ G)⁻¹ b for a stack of G = Vₘᵀ, by Woodbury's identity if there are under k gaps."""
    xp, (_, n_gaps, k) = engine.xp, lacking.shape
    identity = xp.eye(min(n_gaps, k), dtype=xp.float64, device=engine.place)
    if n_gaps >= k:
        return solve(identity - lacking.mT @ lacking, right_sides)
    return right_sides + lacking.mT @ solve(identity - lacking @ lacking.mT, lacking @ right_sides)


def _shortest_solutions(xp: Any, matrices: Array, right_sides: Array) -> Array:
    values, vectors = xp.linalg.eigh(matrices)
    inverses = xp.astype(values > _UNSEEN, values.dtype) / xp.clip(values, min=_UNSEEN)
    return vectors @ (inverses[:, :, None] * (vectors.mT @ right_sides))
