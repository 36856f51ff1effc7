"""Running float64 sums of the products of blocks with themselves."""

from typing import Any, Self

from gpca._backends import SMALLEST_NORMAL, Array, Engine, sparse
from gpca._backends.slices import Slices

SINGLE, DOUBLE = 2.0**-24, 2.0**-53  # The unit roundoffs of float32 and float64.
DOUBLE_ROUNDING = 64 * DOUBLE  # Of a float64 product over a block, with room to spare.
# BLAS adds some 400 terms in a run, and each may lose half a roundoff. That is more than `tol`, so
# it only serves to rule out axes far beyond those returned. The returned ones are measured.
SINGLE_ROUNDING = 256 * SINGLE
EXACT_BELOW = 2.0**24  # float32 adds whole numbers exactly while their sum is below this.


class TooCoarse(Exception):
    """float32 products can't hold these numbers, or their result has been measured and is off."""


class Products:
    """The sums of Zᵀ Z and of each column, over blocks Z = (block - shift) * factors[:, None].

    Args:
        full: Whether to form Zᵀ Z. Otherwise only its diagonal is summed, and always in float64.
        single: Whether to multiply in float32.
        fine_squares: Whether `squares` must be summed in float64 even so.
        slices: What takes the place of float64 products, on a card where those are slow.
    """

    def __init__(
        self,
        engine: Engine,
        width: int,
        *,
        full: bool,
        single: bool,
        fine_squares: bool = False,
        slices: Slices | None = None,
    ) -> None:
        self._engine, self._slices, self._single = engine, slices, single
        self._fine_squares = fine_squares and single
        self._totals = engine.zeros(2, width)
        self.dtype = engine.xp.float32 if single else engine.xp.float64
        self._is_full = full
        self.matrix: Array | None = None  # The first block's own product starts the sum.
        # Each column's largest squares in a float32 block.
        self.largest: Array = engine.zeros(width) if single else None

    @property
    def sums(self) -> Array:
        """Σ factors @ Z."""
        return self._totals[0, :]

    @property
    def squares(self) -> Array:
        """Each column's sum of squares. It is 0 only for a column of zeros."""
        return self._totals[1, :]

    def add(self, block: Array, shift: Array | None = None, factors: Array | None = None) -> None:
        """Add one block. The shift and the factors are in `dtype`."""
        engine = self._engine
        if sparse.is_sparse(block):
            self._add_sparse(sparse.shifted(engine, block, shift, self.dtype), factors)
        elif not self._is_full:
            self._totals += engine.sums_and_squares(block, shift, factors)
        else:
            if self._slices or self._fine_squares:
                moved, totals = engine.shift_and_sum(block, self.dtype, shift, factors)
                product = (self._slices or engine).gram(moved)
            else:
                totals, product = engine.shift_and_gram(block, self.dtype, shift, factors)
            self._add_product(product)
            self._totals += totals
            if self._single:
                self.largest = engine.xp.maximum(self.largest, totals[1, :])

    def _add_product(self, product: Array) -> None:
        if self.matrix is None:
            self.matrix = self._engine.xp.astype(product, self._engine.xp.float64, copy=False)
        else:
            self._engine.accumulate(self.matrix, product)

    def _add_sparse(self, block: Any, factors: Array | None) -> None:
        engine, xp = self._engine, self._engine.xp
        sums, squares = sparse.sums_and_squares(engine, block, factors)
        # Squares can underflow, and a column that varies must not pass for one of zeros.
        least = xp.minimum(xp.abs(sums), xp.full_like(sums, SMALLEST_NORMAL))
        self._totals += xp.stack([sums, xp.maximum(squares, least)])
        if self._is_full:
            if self.matrix is None:
                self.matrix = engine.zeros(block.shape[1], block.shape[1])
            sparse.add_gram(
                self.matrix, block if factors is None else sparse.scale_rows(block, factors)
            )

    def __iadd__(self, other: Self) -> Self:
        assert not self._slices, "A GPU makes its pass in one run."
        self._totals += other._totals
        if other.matrix is not None:
            self._add_product(other.matrix)
        if self._single:
            self.largest = self._engine.xp.maximum(self.largest, other.largest)
        return self

    def errors(self, rounding: float) -> tuple[Array | None, Array]:
        """The relative error of any slices, and the absolute one that each column brings.

        `rounding` is that of plain products. The first is infinite if the card gave a wrong one.
        """
        if not self._slices:
            return None, rounding * self.squares
        diagonal = self._engine.xp.linalg.diagonal(self.matrix)
        share, errors = self._slices.error_bounds(diagonal, self.squares, rounding)
        self._engine.add_multiples(errors, [(self.squares, rounding)])
        return share, errors


def merged(runs: list[Products]) -> Products:
    """The sum of the threads' products. The list is emptied, so that each is freed once added."""
    total = runs.pop(0)
    while runs:
        total += runs.pop(0)
    return total
