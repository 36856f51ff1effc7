"""One pass from rows to their summary.

With Z the rows less a shift, w their weights and W = Σ w, the pass sums s = Σ w z and
P = Σ w zᵀ z. Then the mean is shift + s / W, and the scatter is P - sᵀ s / W. This is the shifted
algorithm of Chan, Golub and LeVeque, "Algorithms for computing the sample variance" (1983).
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpca._backends import Array, HostArray, sparse
from gpca._backends.slices import Slices, distrust, slices_for
from gpca._covariance.products import (
    DOUBLE_ROUNDING,
    EXACT_BELOW,
    SINGLE_ROUNDING,
    Products,
    TooCoarse,
    merged,
)
from gpca._covariance.shift import Sample, far_part
from gpca._covariance.summary import TRACE, Summary, widest
from gpca._inputs import Block, Rows, refuse_bad_value

Shift = Literal["mean", "large mean", "first row"]

LARGEST_SQUARES = 1e300  # Leaves float64 room to add and scale them.
_SMALLEST_SINGLE_SQUARE = 1e-30  # On average. Terms 1e-8 of this begin to underflow in float32.
_LARGEST_SINGLE = 1e38  # A block's sum of squares that is larger overflows float32.
_WEIGHT_RANGE = 1e12  # Weights within this factor of 1 leave float32 most of its range.
_PRODUCT_ROWS = 4096  # With fewer, adding a wide product to the total costs over a few percent.
# On a CPU, threads queue for the GIL between the steps on a block, so blocks hold this many numbers
# at least. In a large table, float64 ones hold half as many, to keep their copies small.
_BLOCK_NUMBERS, _LARGE_TABLE = 2**20, 2**23
_EXACT_ROWS = int(EXACT_BELOW) // 128**2  # A shifted byte is seldom above 128 in size.
_SPARSE_PRODUCT_ROWS = 2048  # Sparse sums are added one term at a time, so long ones round badly.
# A sparse column is shifted only if its squared mean is this many variances, and so it is mostly
# filled anyway. A diagonal alone can bear more cancellation than a whole matrix.
_FAR_FOR_MATRIX, _FAR_FOR_DIAGONAL = 3, 100
_MISSED = 0.999  # If centring removes this much of a column's squares, three digits were lost.


def may_use_single(rows: Rows) -> bool:
    """Whether float32 products can hold these rows."""
    if rows.is_weighted:
        weights = rows.kept_weights()
        if not 1 / _WEIGHT_RANGE < weights.min() <= weights.max() < _WEIGHT_RANGE:
            return False
    return rows.table.fits_single and rows.engine.has_true_single()


@dataclass(frozen=True, kw_only=True)
class FirstPass:
    """What is asked of the pass.

    Attributes:
        full: Whether to form the whole scatter, and not only its diagonal.
        single: Whether to form it with float32 products. Blocks that stay sparse never are.
        sliced: Whether int8 slices may take the place of float64 products, where they are quicker.
        few_slices: Whether those need hold only the digits of a float32.
        fine_squares: Whether the diagonal must be exact even if the products are in float32.
        extremes: Whether to find each column's range too.
        typical: Whether to note the size of ordinary rows, from the sample that gives the shift.
        shift_by: What to subtract from dense rows. `"large mean"` leaves a small one in, which
            saves a copy. `"first row"` saves the sample, and is for float64 products only.
    """

    full: bool = True
    single: bool = False
    sliced: bool = True
    few_slices: bool = False
    fine_squares: bool = False
    extremes: bool = False
    typical: bool = False
    shift_by: Shift = "mean"


def summarise(rows: Rows, asked: FirstPass) -> Summary:
    """The summary of the rows. By default, a pass over dense rows waits for the device once.

    Raises:
        TooCoarse: float32 products were asked for, and can't hold these numbers.
    """
    engine, density = rows.engine, rows.engine.traits.sparse_density
    keep_sparse = rows.is_sparse and (not asked.full or rows.table.density < density)
    one_pass = _Pass(rows, asked, keep_sparse)
    if keep_sparse:
        sample, limit = Sample(rows), _FAR_FOR_MATRIX if asked.full else _FAR_FOR_DIAGONAL
        summary, missed = one_pass.in_double(far_part(engine, sample.mean, sample.variance, limit))
    elif asked.shift_by == "first row":
        summary, missed = one_pass.in_double(rows.sample(1)[0, :])
    else:
        sample = Sample(rows)
        is_shifted = asked.shift_by == "mean" or not sample.has_small_mean(single=asked.single)
        if asked.single and asked.full:
            summary, missed = one_pass.in_single(sample, is_shifted)
        else:
            summary, missed = one_pass.in_double(
                one_pass.shift_from(sample) if is_shifted else None
            )
    if missed:  # The sample's mean was far off, as when a few rows carry most of the weight.
        shift = summary.mean
        if keep_sparse:
            variance = summary.diagonal / summary.total_weight
            shift = far_part(engine, summary.mean, variance, _FAR_FOR_MATRIX)
        summary, _ = one_pass.in_double(shift)
    return dataclasses.replace(summary, typical=sample.typical()) if asked.typical else summary


def longest_block(width: int) -> int:
    """The most rows of a dense table whose covariance a CPU forms in one product."""
    return max(_PRODUCT_ROWS, _BLOCK_NUMBERS // width)


def check_finite(scatter: HostArray) -> HostArray:
    """Batches that are each in range may still overflow once they are added up."""
    if not np.isfinite(scatter).all():
        raise ValueError(
            "These rows are too large: their squares, times the weights, overflow float64. Divide "
            "the large columns, or the weights, by a constant first."
        )
    return scatter


def refuse_overflow(rows: Rows) -> None:
    """Name what made the float64 squares of these rows infinite or NaN."""
    refuse_bad_value(rows)
    raise ValueError(
        "X is too large: its squares, times the weights, overflow float64. Divide the large "
        "columns by a constant first."
    )


@dataclass(frozen=True)
class _Pass:
    """Each way to make the pass gives the summary, and whether the shift missed the mean."""

    rows: Rows
    asked: FirstPass
    keep_sparse: bool  # Whether sparse blocks are multiplied as they are.

    def shift_from(self, sample: Sample) -> Array:
        """The shift for float64 products. If it has few bits, slices hold the rows exactly."""
        if self.rows.engine.traits.has_slices:
            return sample.round_mean(whole=self._has_whole_numbers)
        return sample.mean

    def in_double(self, shift: Array | None) -> tuple[Summary, bool]:
        engine, xp, slices = self.rows.engine, self.rows.engine.xp, self._slices()
        products, extremes = self._sum(shift, self._step(single=False), single=False, slices=slices)
        share, errors = products.errors(DOUBLE_ROUNDING)
        checks = [xp.max(products.squares), self._miss(products)]
        largest, missed, *rounding = engine.fetch(*checks, *([] if share is None else [share]))
        if not largest < LARGEST_SQUARES:
            refuse_overflow(self.rows)
        if math.inf in rounding:
            distrust(engine)
            return self.in_double(shift)
        summary = self._centre(
            products, shift, extremes, float(max([DOUBLE_ROUNDING, *rounding])), errors
        )
        return summary, bool(missed > 0)

    def in_single(self, sample: Sample, shifted: bool) -> tuple[Summary, bool]:
        rows, engine, xp = self.rows, self.rows.engine, self.rows.engine.xp
        shift, step = None, self._step(single=True)
        if shifted:
            shift = engine.cast(sample.round_mean(whole=self._has_whole_numbers), xp.float32)
        products, extremes = self._sum(shift, step, single=True)
        squares = products.squares
        varies = (squares > 0) | (sample.variance > 0)
        smallest = xp.min(xp.where(varies, squares, xp.full_like(squares, LARGEST_SQUARES)))
        largest, smallest, missed = engine.fetch(
            xp.max(products.largest), smallest, self._miss(products)
        )
        if not largest < _LARGEST_SINGLE or smallest < _SMALLEST_SINGLE_SQUARE * rows.total_weight:
            raise TooCoarse
        # No partial sum of a product is larger than its diagonal, so small whole numbers are exact.
        if self._has_whole_numbers and largest < EXACT_BELOW:
            return self._centre(products, shift, extremes, DOUBLE_ROUNDING), bool(missed > 0)
        if self.asked.fine_squares:  # Correct the diagonal, and leave the correlations as they are.
            rough = xp.linalg.diagonal(products.matrix)
            factors = xp.sqrt(squares / xp.where(rough > 0, rough, xp.ones_like(rough)))
            products.matrix *= factors[:, None] * factors[None, :]
        summary = self._centre(products, shift, extremes, SINGLE_ROUNDING)
        return dataclasses.replace(summary, is_coarse=True), bool(missed > 0)

    def _slices(self) -> Slices | None:
        rows, table = self.rows, self.rows.table
        if not (self.asked.sliced and self.asked.full and table.fits_single) or self.keep_sparse:
            return None
        # A row that is multiplied by the root of its weight has as many digits as slices can hold.
        dtype = "float32" if rows.is_weighted else table.dtype
        return slices_for(rows.engine, table.width, dtype, few=self.asked.few_slices)

    @property
    def _has_whole_numbers(self) -> bool:
        return "float" not in self.rows.table.dtype and not self.rows.is_weighted

    def _step(self, *, single: bool) -> int:
        """How many rows to take at a time."""
        rows, width = self.rows, self.rows.table.width
        if self.keep_sparse:
            return _SPARSE_PRODUCT_ROWS if self.asked.full else rows.step(_PRODUCT_ROWS)
        step = rows.step(_PRODUCT_ROWS if self.asked.full else 1, dense=True)
        if rows.engine.traits.is_queued or not self.asked.full:
            return step
        if single and self._has_whole_numbers and rows.table.dtype.endswith("int8"):
            return _EXACT_ROWS
        is_halved = not single and rows.table.n_rows * width >= _LARGE_TABLE
        step = max(step, _BLOCK_NUMBERS // (1 + is_halved) // width)
        return min(step, rows.engine.shared_rows(rows.table.n_rows, width))

    def _sum(
        self, shift: Array | None, step: int, *, single: bool, slices: Slices | None = None
    ) -> tuple[Products, Array | None]:
        """The products of all the blocks, and the columns' extremes if they are wanted."""
        rows, engine, xp = self.rows, self.rows.engine, self.rows.engine.xp
        width = rows.table.width

        def accumulate(blocks: Iterator[Block]) -> tuple[Products, Array | None]:
            products = Products(
                engine,
                width,
                full=self.asked.full,
                single=single,
                fine_squares=self.asked.fine_squares,
                slices=slices,
            )
            extremes = None
            for index, (data, _, weights) in enumerate(blocks):
                data = data if self.keep_sparse else sparse.dense(data)
                if self.asked.extremes:
                    data = sparse.cast(engine, data, products.dtype)
                    found = engine.cast(xp.stack(sparse.column_range(engine, data)), xp.float64)
                    extremes = widest(engine, [found, extremes]) if index else found
                factors = None if weights is None else engine.cast(xp.sqrt(weights), products.dtype)
                products.add(data, shift, factors)
            return products, extremes

        scratch = (4 if single else 8) * width * step
        if shift is None and not rows.is_weighted and rows.table.dtype == "float32" and single:
            scratch //= 4  # The block is multiplied where it is.
        if self.keep_sparse:  # The block is small, and each run's own sums are what count.
            scratch = int(scratch * rows.table.density) + (8 * width**2 if self.asked.full else 0)
        runs = rows.scan(accumulate, step, scratch)
        ranges = [extremes for _, extremes in runs if extremes is not None]
        return merged([run[0] for run in runs]), widest(engine, ranges) if ranges else None

    def _miss(self, products: Products) -> Array:
        """A number that is positive if the shift was far from the mean in some column."""
        engine, root = self.rows.engine, self.rows.total_weight**0.5
        return engine.xp.max(engine.elementwise(_excess, products.sums, products.squares, root))

    def _centre(
        self,
        products: Products,
        shift: Array | None,
        extremes: Array | None,
        rounding: float,
        errors: Array | None = None,
    ) -> Summary:
        rows, engine, xp = self.rows, self.rows.engine, self.rows.engine.xp
        weight = float(rows.total_weight)
        offset, root, negated = engine.elementwise(_of_sums, products.sums, weight, weight**0.5)
        if (scatter := products.matrix) is None:
            scatter = products.squares - root * root
        else:
            engine.add_multiples(scatter, [(root[:, None], negated[None, :])])
        errors = products.errors(rounding)[1] if errors is None else errors
        return Summary(
            engine=engine,
            n_samples=rows.n_samples,
            total_weight=rows.total_weight,
            epsilon=rows.table.epsilon,
            origin=xp.zeros_like(root) if shift is None else engine.cast(shift, xp.float64),
            offset=offset,
            scatter=scatter,
            rounding=rounding,
            column_errors=engine.elementwise(_with_trace, errors, products.squares),
            extremes=extremes,
        )


def _of_sums(xp: Any, sums: Array, weight: float, root_weight: float) -> tuple[Array, ...]:
    """Their mean, and the two rows whose outer product takes it out of the scatter."""
    root = sums / root_weight
    return sums / weight, root, -root


def _excess(xp: Any, sums: Array, squares: Array, root_weight: float) -> Array:
    return (sums / root_weight) ** 2 - squares * _MISSED


def _with_trace(xp: Any, errors: Array, squares: Array) -> Array:
    return xp.where(squares > 0.0, errors + TRACE, errors)
