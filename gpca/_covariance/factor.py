"""The triangular factor R of the centred rows, for variances that their scatter Rᵀ R would lose.

The scatter squares the condition number, so float64 resolves a variance in it only down to about
1e-9 of its columns' variances. Householder's QR never forms it. Its R is exact for rows that differ
from the true ones by a roundoff of each column, as with an SVD of the whole table. Factors merge by
one more QR, so blocks, threads and batches each form their own.

With a column of ones first, that column's reflection takes the mean out of the others, and the rest
of R is the factor of the centred rows. Each function of arrays takes any leading dimensions.

See Demmel, Grigori, Hoemmen and Langou, "Communication-optimal parallel and sequential QR and LU
factorizations" (2012), and Higham, "Accuracy and Stability of Numerical Algorithms", chapter 19.
"""

from collections.abc import Iterator

import numpy as np

from gpca._backends import Array, Engine, sparse, stacks
from gpca._inputs import Block, Rows
from gpca._inputs.table import SINGLE_EPSILON

# A scatter needs no factor while its errors are at most this share of the variance along every
# direction. More rows only add variance, so those errors can never come to matter.
RESOLVED = 1e-8
# Columns. Beyond, the test of each merged sum would add over a tenth to the time of its product.
_WIDEST = 512
_ROWS_PER_COLUMN = 8  # In a block. The factor so far then adds an eighth to the work of its QR.
_CACHED = 2**16  # Numbers. LAPACK reads a narrow block once for each column, so it must be small.


def suits_a_stream(width: int, epsilon: float) -> bool:
    """Whether a stream keeps a factor where it needs one.

    Floats of 32 bits or fewer don't. Their own rounding hides most of what it would add, and
    activations, whose correlations are often singular, would take five times as long.
    """
    return width <= _WIDEST and epsilon < SINGLE_EPSILON


def factorise(rows: Rows, origin: Array) -> Array:
    """The factor of the rows about their mean, in one pass. `origin` is a point near that mean."""
    engine, width = rows.engine, rows.table.width

    def accumulate(blocks: Iterator[Block]) -> list[Array]:
        so_far: list[Array] = []
        for data, _, weights in blocks:
            block = _with_ones(engine, engine.subtract(sparse.dense(data), origin), weights)
            so_far = [merged(engine, *so_far, block)]
        return so_far

    step = rows.step(dense=True) if engine.on_gpu else _CACHED // width
    step = max(step, _ROWS_PER_COLUMN * width)
    runs = rows.scan(accumulate, step, 32 * step * width)
    parts = [part for run in runs for part in run]
    return (merged(engine, *parts) if len(parts) > 1 else parts[0])[1:, 1:]


def of_block(engine: Engine, shifted: Array, weights: Array | None) -> tuple[Array, Array]:
    """The mean and the square factor of rows that are at hand, less a point near their mean."""
    xp, triangle = engine.xp, engine.triangle(_with_ones(engine, shifted, weights))
    root = triangle[..., 0, :1]  # Of the total weight.
    mean = triangle[..., 0, 1:] / xp.where(root == 0, xp.ones_like(root), root)
    return mean, padded(engine, triangle[..., 1:, 1:])


def padded(engine: Engine, factor: Array) -> Array:
    """The factor with rows of zeros below it, to make it square."""
    *stack, n_rows, width = factor.shape
    zeros = engine.zeros(*stack, width - n_rows, width)
    return engine.xp.concat([factor, zeros], axis=-2) if n_rows < width else factor


def merged(engine: Engine, *parts: Array) -> Array:
    """A factor for the sum of the parts' scatters."""
    return engine.triangle(engine.xp.concat(parts, axis=-2) if len(parts) > 1 else parts[0])


def is_resolved(engine: Engine, scatter: Array, column_errors: Array) -> bool:
    """Whether the errors are within `RESOLVED` along every direction, in every matrix."""
    less = engine.xp.where(column_errors > 0, -column_errors / RESOLVED, 1.0)
    return _cholesky(engine, scatter, less) is not None


def of_scatter(engine: Engine, scatter: Array, column_errors: Array) -> Array | None:
    """The factor, or None if the scatter has already lost what that would have kept."""
    if not is_resolved(engine, scatter, column_errors):
        return None
    varies = engine.xp.astype(column_errors > 0, engine.xp.float64)
    lower = _cholesky(engine, scatter, 1 - varies)
    return None if lower is None else lower.mT * varies[..., None, :]


def _cholesky(engine: Engine, matrix: Array, more_diagonal: Array) -> Array | None:
    try:
        with engine.scope():  # Within it, every library raises NumPy's error.
            eye = stacks.identity(engine.xp, matrix)
            return engine.xp.linalg.cholesky(matrix + eye * more_diagonal[..., None])
    except np.linalg.LinAlgError:
        return None


def _with_ones(engine: Engine, shifted: Array, weights: Array | None) -> Array:
    xp = engine.xp
    block = xp.concat([xp.ones_like(shifted[..., :1]), shifted], axis=-1)
    return block if weights is None else block * xp.sqrt(weights)[..., None]
