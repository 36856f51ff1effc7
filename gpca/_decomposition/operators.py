"""The centred and scaled data Z as an operator: each product with it is a pass over the rows.

Z is never made. With X the rows and m their mean, (X - m) v is X v - m · v, so sparse data stays
sparse, and dense data needs no copy. Only the columns whose mean is large are shifted first.
"""

from collections.abc import Iterator

import numpy as np

from gpca._backends import Array, HostArray, sparse
from gpca._covariance.products import DOUBLE_ROUNDING
from gpca._decomposition.measure import score_rounding
from gpca._decomposition.problem import Problem
from gpca._decomposition.spectrum import along
from gpca._inputs import Block, Rows

# A mean is left in while its square is at most this many variances. These products lose digits in
# proportion to the mean, not to its square, so more of it can stay than in a covariance.
_FAR = 64
_THIN_ROWS = 64  # With fewer in a block, adding its image to the total would be much of the work.
_LARGEST_BLOCK = 2**23  # Numbers.
# Each sparse block costs a dense image, so it must hold enough entries to repay it.
_ENTRIES_PER_COLUMN = 32
_WORTH_A_THREAD = 2**17  # Entries. Their products take about a millisecond.
_LARGEST_SCORES = 2**21  # Numbers.
FEW_VECTORS = 8  # As many as a step of the search holds, so that no later step needs more memory.


class _Data:
    """What the two operators share."""

    def __init__(self, rows: Rows, problem: Problem, *, single: bool = False) -> None:
        engine, xp = rows.engine, rows.engine.xp
        self.problem, self._rows, self._engine = problem, rows, engine
        self._single, self.dtype = single, xp.float32 if single else xp.float64
        is_far = problem.mean**2 > _FAR * np.abs(problem.variance)
        shift = np.where(is_far, problem.mean, 0).astype(np.float32 if single else np.float64)
        self._shift = engine.from_host(shift) if is_far.any() else None
        # What the shift leaves of the mean.
        drift = (problem.origin - shift + problem.offset) * problem.request.center
        factors = problem.active / problem.scale
        self._squares = problem.diagonal + (drift * factors) ** 2  # Of the terms of a score.
        self._drift, self._factors = engine.from_host(drift), engine.from_host(factors)

    def _step(self, n_vectors: int) -> int:
        """How many rows to take at a time."""
        rows, engine, width = self._rows, self._engine, self.problem.width
        step = rows.step(
            min(max(_THIN_ROWS, 4 * n_vectors), max(n_vectors, _LARGEST_BLOCK // width))
        )
        if not rows.is_sparse:
            return step
        density = max(rows.table.density, 1e-9)
        if not engine.traits.is_queued:  # Two halves keep two threads busy.
            step = min(step, max(rows.n_samples // 2 + 1, int(_WORTH_A_THREAD / width / density)))
        step = max(step, int(_ENTRIES_PER_COLUMN / density))
        return min(step, max(engine.block_rows(n_vectors, 1, engine), _LARGEST_SCORES // n_vectors))

    def _thin(self, vectors: Array) -> sparse.Thin:
        engine = self._engine
        return sparse.thin(engine, engine.transposed(engine.cast(vectors, self.dtype)))

    def _shifted(self, block: Block) -> Array:
        return sparse.shifted(self._engine, block.data, self._shift, self.dtype)


class CovarianceOperator(_Data):
    """The d × d covariance, Zᵀ W Z / divisor. It is an `Operator`."""

    is_gram = False

    @property
    def size(self) -> int:
        return self.problem.width

    def apply(self, vectors: Array) -> Array:
        """`vectors @ A`, in float64."""
        return self._multiply(vectors, with_inner=False)[1]

    def project(self, vectors: Array) -> tuple[Array, Array]:
        return self._multiply(vectors, with_inner=True)

    def rounding(self, values: HostArray, vectors: Array) -> Array:
        (formed,) = along(self._engine, vectors, self._squares)
        return score_rounding(self.problem, values, formed)

    def covariance_of_scores(self, vectors: Array) -> Array:
        """`vectors @ A @ vectors.T`, for half the work of `project`. Only scores are in `dtype`."""
        engine, problem = self._engine, self.problem
        scaled = vectors * self._factors
        directions, bias = self._thin(scaled), scaled @ self._drift
        # The mean's own error adds only its square, which float32 scores couldn't see.
        recentres = problem.request.center and not self._single

        def terms(block: Block) -> tuple[Array, ...]:
            scores = engine.subtract(directions.scores(self._shifted(block)), bias)
            sums = [engine.column_sums(scores, block.weights)] if recentres else []
            if block.weights is not None:
                scores *= engine.xp.sqrt(block.weights)[:, None]
            return engine.gram(scores), *sums

        # A block is read only once, so it needn't stay in the cache, and a long one costs less.
        step = self._step(vectors.shape[0]) * (1 if engine.on_gpu or self._rows.is_sparse else 2)
        inner, *sums = self._rows.total(terms, step)
        if recentres:
            inner -= sums[0][:, None] * (sums[0] / problem.summary.total_weight)
        return inner / problem.divisor

    def _multiply(self, vectors: Array, *, with_inner: bool) -> tuple[Array, Array]:
        engine, xp, problem = self._engine, self._engine.xp, self.problem
        # The matrix and the bias that take a shifted block to its scores on these components.
        scaled = vectors * self._factors
        directions = self._thin(scaled)
        bias = xp.astype(scaled @ self._drift, self.dtype)

        def terms(block: Block) -> tuple[Array, ...]:
            weights = None if block.weights is None else engine.cast(block.weights, self.dtype)
            scores, image = directions.scores_and_image(self._shifted(block), bias, weights)
            weighted = scores if weights is None else scores * weights[:, None]
            found = image, engine.column_sums(weighted)
            return (*found, weighted.T @ scores) if with_inner else found

        count, width = vectors.shape
        image, sums, *inner = self._rows.total(terms, self._step(count), 12 * count * width)
        if problem.request.center:
            image = image - sums[:, None] * self._drift
        image *= self._factors / problem.divisor
        if not inner:
            return None, image
        if problem.request.center:  # A mean that was summed in float32 leaves the scores a little.
            inner[0] -= sums[:, None] * (sums / problem.summary.total_weight)
        return inner[0] / problem.divisor, image


class MeasuringOperator(CovarianceOperator):
    """What measures a float32 proposal. A sparse row's score is one long sum, so it is widened."""

    def __init__(self, rows: Rows, problem: Problem) -> None:
        super().__init__(rows, problem, single=not rows.is_sparse)

    def rounding(self, values: HostArray, vectors: Array) -> Array:
        (formed,) = along(self._engine, vectors, self._squares)
        return score_rounding(self.problem, values, formed, single=True)


class GramOperator(_Data):
    """The n × n products of the rows, W^½ Z Zᵀ W^½ / divisor.

    Its eigenvalues are the covariance's, and on wide data its vectors are much shorter.
    """

    is_gram = True

    def __init__(self, rows: Rows, problem: Problem, *, single: bool = False) -> None:
        super().__init__(rows, problem, single=single)
        self.size = rows.n_samples
        weights = rows.kept_weights()
        self._roots = rows.engine.from_host(np.sqrt(weights / problem.divisor))
        # What the shift leaves of the mean moves all rows alike, along the roots of the weights.
        unit = np.sqrt(weights / weights.sum()) * problem.request.center
        self._unit = rows.engine.from_host(unit)

    def to_columns(self, vectors: Array) -> Array:
        """`vectors @ W^½ Z / √divisor`: for an eigenvector, its component times its deviation."""
        return self._sum_rows(vectors) * self._factors

    def apply(self, vectors: Array) -> Array:
        engine, xp, sums = self._engine, self._engine.xp, self._sum_rows(vectors)
        if self.problem.request.scale is not None:  # Otherwise each is 1, or its column is all 0.
            sums *= self._factors * self._factors
        directions = sparse.thin(engine, xp.astype(sums.T, self.dtype, copy=False))

        def scores(blocks: Iterator[Block]) -> list[Array]:
            return [directions.scores(self._shifted(block)) for block in blocks]

        runs = self._rows.scan(scores, self._step(vectors.shape[0]))
        return self._centred(xp.concat([part for run in runs for part in run]).T * self._roots)

    def rounding(self, values: HostArray, vectors: Array) -> Array:
        formed = np.full(len(values), self._squares.sum())
        errors = score_rounding(self.problem, values, formed)
        errors += DOUBLE_ROUNDING * np.sqrt(formed * np.abs(values))  # The second pass's own.
        return errors

    def _centred(self, vectors: Array) -> Array:
        return vectors - (vectors @ self._unit)[:, None] * self._unit

    def _sum_rows(self, vectors: Array) -> Array:
        """The same as `to_columns`, before the columns are scaled."""
        rows, engine, count = self._rows, self._engine, vectors.shape[0]
        weights = engine.transposed(engine.cast(self._centred(vectors) * self._roots, self.dtype))

        def terms(block: Block) -> tuple[Array, ...]:
            some = weights[rows.among_kept(block.span), :]
            return (sparse.weighted_sums(engine, some, self._shifted(block)),)

        return rows.total(terms, self._step(count), 12 * count * self.problem.width)[0]
