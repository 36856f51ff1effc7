"""The arithmetic of `transform` and its inverse: an affine map of one block."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpca._backends import Array, Engine, HostArray, sparse
from gpca._projection.uploads import Uploads

_SINGLE_RANGE = 1e30


@dataclass(frozen=True)
class Affine:
    """x ↦ ((x - shift) @ first + bias) @ second + lift. A part that is None is skipped.

    The parts of a stack's map have leading axes, which broadcast with those of x.
    """

    first: HostArray
    bias: HostArray
    shift: HostArray | None = None
    second: HostArray | None = None
    lift: HostArray | None = None
    needs_double: bool = False  # Whether float32 would lose the result in cancellation.

    @property
    def widths(self) -> tuple[int, int]:
        return self.first.shape[-2], (self.first if self.second is None else self.second).shape[-1]

    @property
    def is_one_product(self) -> bool:
        """Whether it takes no memory beside its result."""
        return self.shift is None and self.second is None

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        """The map on a device."""
        shift, first, bias, single_bias, second, lift = self._uploads.on(engine, single)
        bias = single_bias if single else bias
        fused = engine.fused and engine.fused.Thin(first)
        dtype, is_stack = first.dtype, bias.ndim > 1

        def of_block(block: Array) -> Array:
            if shift is not None and is_stack:
                block = engine.cast(block, dtype) - shift
            elif shift is not None or block.dtype != dtype or type(block) is np.ndarray:
                block = sparse.shifted(engine, block, shift, dtype)
            result = fused.scores(block) if fused and sparse.is_sparse(block) else block @ first
            result += bias
            if second is not None:
                result = result @ second
            if lift is not None:
                result += lift
            return result

        return of_block

    @functools.cached_property
    def _uploads(self) -> Uploads:
        single_bias = self.bias
        if self.shift is not None:  # In float32, the bias makes up for the rounding of the shift.
            with np.errstate(all="ignore"):  # What overflows float32 is never used in it.
                rounding = (self.shift.astype(np.float32) - self.shift) @ self.first
            single_bias = self.bias + rounding
        return Uploads(self.shift, self.first, self.bias, single_bias, self.second, self.lift)


def exceeds_single(*arrays: HostArray) -> bool:
    """Whether any entry is out of float32's comfortable range. A GPU may flush tiny ones to 0."""
    sizes = abs(np.concat(arrays, axis=None))
    return bool(((sizes > _SINGLE_RANGE) | ((sizes > 0) & (sizes < 1 / _SINGLE_RANGE))).any())
