"""Batches that are too small to multiply yet, of a table or a stack.

A product of few rows is slow for its size, and each ends with a merge. So small batches are checked
and copied, and are summarised together once there are enough of them.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gpca._backends import Array, Engine, HostArray, as_numpy, engine_of
from gpca._covariance.forgetting import WIDE
from gpca._covariance.one_pass import LARGEST_SQUARES
from gpca._inputs.rows import ONE_BLOCK
from gpca._inputs.table import epsilon_of, finest

# So many multiply at full speed. Narrow rows are held up to twice as many, while they still make
# one block. Half as many merges save them up to a third of their time.
_USUAL_ROWS, MOST_ROWS = 4096, 8192
_MOST_NUMBERS = 2**23  # Of wide rows: 64 MiB in float64,
_LEAST_ROWS = 256  # unless that is fewer rows than this.
_MOST_IN_STACK = 2**22  # Numbers. More gain nothing, and a network may have a stack for each layer.
# The weights of held rows differ by this factor at most, so that a sample of them finds the mean.
_RANGE = 100
# No sum of the squares of held rows can overflow if each value is below this.
LARGEST = (LARGEST_SQUARES / (4 * MOST_ROWS)) ** 0.5
_LONGEST_DOT = 10_000  # OpenBLAS wakes its threads for a longer one.
# For each dtype: its name, which is slow to get, its epsilon, and the dtype that it is held in.
_FLOATS: dict[Any, tuple[str, float, Any]] = {
    np.dtype(name): (name, epsilon_of(name), np.promote_types(name, np.float32))
    for name in ("float16", "float32", "float64")
} | {"torch.bfloat16": ("bfloat16", epsilon_of("bfloat16"), np.float32)}


class Batch(NamedTuple):
    block: Array  # (..., rows, features), in float32 or float64. Nothing else can write to it.
    weights: HostArray | None  # Of a table's rows.
    dtype: str  # As it was given.
    epsilon: float
    decay: Decimal  # At which it joined.


class Held(NamedTuple):
    batches: tuple[Batch, ...]
    n_rows: int
    # For a stack. Given these, their weights and an engine, it is an `Update`.
    summarise: Callable[..., Any] | None = None

    def has_room(self, shape: tuple[int, ...], decay: Decimal) -> bool:
        """Whether a block of this shape may join at this decay."""
        first = self.batches[0].decay
        is_near = decay == first or 1 / _RANGE < float(WIDE.divide(decay, first)) < _RANGE
        return is_near and self.n_rows + shape[-2] <= most_rows(shape)

    @property
    def epsilon(self) -> float:
        return finest(*(batch.epsilon for batch in self.batches))

    def weighed(self) -> tuple[Decimal, HostArray | None]:
        """The decay of the heaviest batch, and what each row weighs at it, unless that is 1."""
        blocks, given, _, _, decays = zip(*self.batches, strict=True)
        heaviest, is_weighted = min(decays), any(each is not None for each in given)
        if heaviest == max(decays) and not is_weighted:
            return heaviest, None
        lengths = [block.shape[-2] for block in blocks]
        weights = np.repeat([float(WIDE.divide(heaviest, decay)) for decay in decays], lengths)
        if is_weighted:
            pairs = zip(lengths, given, strict=True)
            weights *= np.concat([np.ones(n) if each is None else each for n, each in pairs])
        return heaviest, weights

    def rows(self, engine: Engine, members: slice = slice(None)) -> Array:
        """Those of a table, or of some members of a stack, as one block."""
        blocks = [batch.block for batch in self.batches]
        if blocks[0].ndim > 2:
            blocks = [block[members, ...] for block in blocks]
        return blocks[0] if len(blocks) == 1 else engine.xp.concat(blocks, axis=-2)


def most_rows(shape: tuple[int, ...]) -> int:
    """How many rows to hold of blocks like this one."""
    if len(shape) > 2:
        return min(_USUAL_ROWS, _MOST_IN_STACK // (shape[0] * shape[-1]))
    if shape[-1] * MOST_ROWS <= ONE_BLOCK:
        return MOST_ROWS
    return max(_LEAST_ROWS, min(_USUAL_ROWS, _MOST_NUMBERS // shape[-1]))


def is_small(shape: tuple[int, ...]) -> bool:
    return 0 < 2 * shape[-2] <= most_rows(shape)


def copy_of(
    batch: Array,
    shape: tuple[int, ...],
    decay: Decimal,
    order: tuple[int, ...] | None = None,
    mask: Array | None = None,
) -> Batch | None:
    """A NumPy array or CPU tensor of floats as a block of this shape, with its axes in `order`.

    A `mask` picks a table's rows. The result is None if the batch is large or of another kind, or
    if a value in it may be bad.
    """
    if not is_small(shape):
        return None
    rows = as_numpy(batch)
    if not (kind := _FLOATS.get(rows.dtype if type(rows) is np.ndarray else str(rows.dtype))):
        return None
    dtype, epsilon, held_as = kind
    rows = rows if type(rows) is np.ndarray else engine_of(rows).to_host(rows)
    block = (rows if order is None else rows.transpose(order)).astype(held_as, "C").reshape(shape)
    block = block if mask is None else block.compress(mask.ravel(), axis=0)
    size = np.vdot(block, block) if block.size <= _LONGEST_DOT else max(block.max(), -block.min())
    return Batch(block, None, dtype, epsilon, decay) if float(size) < LARGEST else None  # Nor NaN.
