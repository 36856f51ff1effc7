"""`Z.T @ Z` to the accuracy of float64, on the int8 tensor cores of a card that is slow in float64.

Each column of Z is rounded to whole numbers of p bytes, in a unit that is a power of two. Those are
split into signed bytes, the slices, whose products with each other are exact in int32:

    Z ≈ unit · Σ 256ᵏ Sₖ,   so that   Zᵀ Z ≈ unitᵀ (Σ 256ᵏ⁺ˡ Sₖᵀ Sₗ) unit.

The method is that of Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix
multiplication by using fast routines of matrix multiplication and its applications" (2012).
"""

import functools
import math
import threading
from typing import Any

import numpy as np

from gpca._backends.base import SMALLEST_NORMAL, Array, Engine

# Slicing moves some 120 bytes for each number and 150 for each entry of the product, in about 40
# launches. By the cards' data sheets, that takes as long as float64 would for a block that is
# narrower, shorter or smaller.
LEAST_WIDTH, _LEAST_ROWS, _LEAST_WORK = 256, 512, 2**27
# In float32 products, by the same sheets. Thirteen whole int8 products, at eight times the rate,
# take three times as long as half of one in float32, and slicing takes as long again.
COST = 6
_MOST_ROWS = 2**16  # A sum of twice as many products of bytes could overflow int32.
_MULTIPLE = 32  # cuBLAS has refused sizes that aren't multiples of this, or given wrong numbers.
_MOST_ENTRIES = 2**26  # In the products that are added at once, to read their sum once: 256 MiB.
_LEAST_SIZE = 2.0**-500  # A column of zeros needs a unit too.
_EXPONENT = 0x7FF << 52  # The bits of a float64 that give the power of two below it.
# Of the largest sum that a run could have. It is 16 times what the pairs left out can come to.
_SLACK = 2.0**-44
_LARGEST_SHARE = 2.0**-26  # See `error_bounds`. It is a few thousandths of the default `tol`.


def slices_for(engine: Engine, width: int, dtype: str, *, few: bool = False) -> "Slices | None":
    """A way to multiply blocks with the digits of this dtype, if it pays and can be trusted.

    With `few`, each number keeps 24 bits of its column's largest, and `error_bounds` counts the
    rest.
    """
    if width < LEAST_WIDTH or not engine.traits.has_slices or not _trust(engine).is_set():
        return None
    # Floats get 15 bits or more beyond their own, so that values far below the largest stay exact.
    # Bytes need a ninth bit once they are shifted.
    count = 2 if dtype in ("bool", "int8", "uint8") else 5 if dtype == "float32" else 4
    return Slices(engine, width, min(count, 3) if few else count)


def distrust(engine: Engine) -> None:
    """Use no slices on this device from here on."""
    _trust(engine).clear()


class Slices:
    """Multiplies float64 blocks in `count` slices, and keeps an account of what that drops."""

    def __init__(self, engine: Engine, width: int, count: int) -> None:
        self._engine, self._count = engine, count
        # For each column: the squares of what rounding dropped, the most that the pairs which were
        # left out come to, the slack in its diagonal entry, and the worst `misfit` of any run.
        self._account = [engine.zeros(width)] * 4
        self._probe = engine.from_host(np.cos(np.arange(width)))  # It has no pattern.

    def gram(self, block: Array) -> Array:
        """`block.T @ block`. A block that is small, or that the card refuses, stays in float64."""
        (rows, width), engine = block.shape, self._engine
        if rows < _LEAST_ROWS or rows * width**2 < _LEAST_WORK:
            return engine.gram(block)
        step = math.ceil(rows / math.ceil(rows / _MOST_ROWS))
        runs = (block[start : start + step, :] for start in range(0, rows, step))
        try:
            return functools.reduce(engine.accumulate, map(self._sliced_gram, runs))
        except (RuntimeError, MemoryError):  # The block is untouched, so nothing is lost.
            pass  # Leaving the handler frees the memory of the failed try.
        return engine.gram(block)

    def error_bounds(self, diagonal: Array, squares: Array, rounding: float) -> tuple[Array, Array]:
        """The relative error that slicing brings to a variance, and each column's absolute one.

        Moving the data by squares e moves a variance λ by 2 √(λ e), which is at most 2 θ λ or
        2 e / θ for any share θ. We take the least θ that gives no column more than `rounding`
        of its squares, so that small variances are resolved as well as they are in float64.

        The first is infinite if the products disagree with the squares, which were found apart.
        """
        engine, (dropped, left_out, slack, misfit) = self._engine, self._account
        operands = diagonal, squares, dropped, slack, misfit, rounding
        share = engine.xp.max(engine.elementwise(_least_share, *operands))
        return 2 * share, engine.elementwise(_column_errors, dropped, left_out, share)

    def _sliced_gram(self, run: Array) -> Array:
        engine, xp, count, (rows, width) = self._engine, self._engine.xp, self._count, run.shape
        largest = engine.elementwise(_largest, *engine.column_range(run))
        unit = (largest.view(xp.int64) & _EXPONENT).view(xp.float64) * 2.0 ** (2 - 8 * count)
        # Adding 1.5 · 2⁵² rounds a float64 to a whole number, which is then in its low bytes.
        # Adding 128 for each of them too makes every byte the slice's own value plus 128.
        magic = unit * (1.5 * 2**52 + int.from_bytes(b"\x80" * count))
        rounded = run + magic
        stack = self._stacked(rounded)
        half = self._half_product(stack)[:width, :width]
        product = engine.elementwise(_whole_product, half, half.T, unit, unit[:, None])
        rounded -= magic

        # The diagonal is checked at the end of the pass. This checks the other entries.
        slack, probe = rows * 4.0 ** (8 * count - 1) * _SLACK, self._probe / unit
        scores = rounded @ probe
        misfit = (xp.sum(product @ probe * probe) - xp.sum(scores * scores)) / (slack * width)

        rounded -= run
        dropped = engine.sums_and_squares(rounded)[1, :]
        # The terms left out are S₀ᵀ S₀ of four slices, and of five 512 S₁ᵀ S₀ too.
        lowest = engine.sums_and_squares(stack[0].T)[1, :width]
        factors = float(count >= 4), 512 * 128 * rows**0.5 * (count >= 5)
        self._account = engine.elementwise(
            _added, *self._account, unit, dropped, lowest, *factors, slack, misfit
        )
        return product

    def _stacked(self, rounded: Array) -> Array:
        """The slices, lowest first, each transposed and padded with zeros: (count, width, rows)."""
        xp, count, (rows, width) = self._engine.xp, self._count, rounded.shape
        digits = xp.reshape(xp.reshape(rounded, (-1,)).view(xp.int8), (rows, width, 8))
        padded = (math.ceil(size / _MULTIPLE) * _MULTIPLE for size in (width, rows))
        stack = self._engine.zeros(count, *padded, dtype=xp.int8)
        slices = xp.permute_dims(digits[:, :, :count], (2, 1, 0))
        xp.bitwise_xor(slices, -128, out=stack[:, :width, :rows])
        return stack

    def _half_product(self, stack: Array) -> Array:
        """Σ 256ᵏ⁺ˡ Sₗᵀ Sₖ over l ≥ k, which with its own transpose makes the whole product.

        The lowest terms are left out: those with k + l < count - 3.
        """
        engine, xp, (count, width, rows) = self._engine, self._engine.xp, stack.shape
        at_once, half = max(1, _MOST_ENTRIES // width**2), engine.zeros(width, width)
        terms: list[tuple[Array, float]] = []
        for k in range(count):
            for first in range(max(k, count - 3 - k), count, at_once):
                others = xp.reshape(stack[first : first + at_once], (-1, rows))
                products = xp.reshape(engine.multiply_bytes(others, stack[k]), (-1, width, width))
                for level, product in enumerate(products, first):
                    terms.append((product, 256.0 ** (k + level) / (1 + (level == k))))
                if len(terms) >= at_once or k == count - 1:
                    engine.add_multiples(half, terms)
                    terms.clear()
        return half


# The formulas for `Engine.elementwise`.


def _largest(xp: Any, least: Array, greatest: Array) -> Array:
    return xp.maximum(-least, greatest) * (128 / 127) + _LEAST_SIZE  # A byte ends at 127.


def _whole_product(xp: Any, half: Array, mirrored: Array, unit: Array, row_unit: Array) -> Array:
    product = half + mirrored
    product *= unit
    product *= row_unit
    return product


def _added(xp: Any, *operands: Any) -> tuple[Array, ...]:
    """The account, with one more run."""
    so_far, (unit, dropped, lowest, of_own, of_crossed, slack, misfit) = operands[:4], operands[4:]
    left_out = of_own * lowest + of_crossed * xp.sqrt(lowest)
    return (
        so_far[0] + dropped,
        so_far[1] + left_out * unit * unit,
        so_far[2] + slack * unit * unit,
        xp.maximum(so_far[3], xp.abs(misfit)),
    )


def _least_share(xp: Any, *operands: Any) -> Array:
    diagonal, squares, dropped, slack, misfit, rounding = operands
    needed = dropped / (squares + SMALLEST_NORMAL) / rounding + rounding
    moved = xp.sqrt(dropped) * (2 * xp.sqrt(squares) + xp.sqrt(dropped))
    allowed = moved + slack + 16 * _SLACK * squares + _LEAST_SIZE**2
    is_sound = (xp.abs(diagonal - squares) <= allowed) & (misfit <= 1.0)
    return xp.where(is_sound, xp.where(needed < _LARGEST_SHARE, needed, _LARGEST_SHARE), math.inf)


def _column_errors(xp: Any, dropped: Array, left_out: Array, share: Array) -> Array:
    return 2 * dropped / share + left_out


@functools.cache
def _trust(engine: Engine) -> threading.Event:
    """A flag for each device, which is set if its int8 product gives the right numbers."""
    trust = threading.Event()
    left = np.random.default_rng(0).integers(-128, 128, (2 * _MULTIPLE, 8 * _MULTIPLE), np.int8)
    left[0] = -128  # An instruction that saturates at 16 bits gets this row wrong.
    try:
        operand = engine.from_host(left)
        found = engine.to_host(engine.multiply_bytes(operand, operand[:_MULTIPLE]))
    except RuntimeError:
        return trust
    if np.array_equal(found, left.astype(float) @ left[:_MULTIPLE].T):
        trust.set()
    return trust
