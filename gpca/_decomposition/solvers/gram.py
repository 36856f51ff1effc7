"""For wide data: decompose the n × n products of the rows, formed a block of columns at a time."""

from collections.abc import Iterator

import numpy as np

from gpca._backends import Array, HostArray
from gpca._backends.room import square_bytes
from gpca._backends.slices import distrust, slices_for
from gpca._covariance.products import DOUBLE_ROUNDING, SINGLE_ROUNDING, Products, TooCoarse, merged
from gpca._decomposition.attempt import FRACTION_GUESS, Attempt, Shape
from gpca._decomposition.eigensolvers import eigh
from gpca._decomposition.gram_vectors import to_components
from gpca._decomposition.judge import Verdict, count_for, judge
from gpca._decomposition.measure import measure, score_rounding
from gpca._decomposition.problem import Problem
from gpca._decomposition.refine import refine
from gpca._decomposition.spectrum import Spectrum, along
from gpca._inputs import Block, Rows

_PRODUCT_COLUMNS = 2048  # With fewer, adding a product to the total costs over a few percent.


def decompose(rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
    single = attempt.shape.single
    if single:
        problem.check_single_range()
    gram = _Gram(rows, problem, single=single, sliced=attempt.shape.sliced and not single)
    for spectrum in gram.spectra():
        if single:
            gram.also_turn(spectrum.vectors[: count_for(problem, spectrum.values), :])
            spectrum = measure(gram, spectrum, single=True)
        if (verdict := judge(problem, spectrum, is_gram=True)).settled:
            break
        if single:
            raise TooCoarse
    else:
        verdict = refine(gram, verdict)
    return to_components(problem, verdict, gram.times_data)


def seconds(shape: Shape) -> float:
    n, d, traits = shape.n, shape.d, shape.traits
    products = (
        n * d * (n / 2 * shape.gram_cost(n) + 4 * shape.k * shape.precision_cost) * traits.product
    )
    # One pass by rows finds the mean, and two by columns form the matrix and then the components.
    reads = n * d * (4 * traits.elementwise + 2 * shape.column_reads * shape.read_seconds)
    if shape.density is not None:  # Each block is cut from a CSC copy, and made dense, twice.
        reads += 10 * n * d * traits.elementwise
    matrix = 10 * n**2 * traits.elementwise + eigh.seconds(n, shape.n_components, traits)
    return products + reads + matrix


def memory(shape: Shape) -> float:
    # A named rule reads every variance, but keeps few components.
    kept = min(shape.k, FRACTION_GUESS) if isinstance(shape.n_components, str) else shape.k
    by_columns = 0 if shape.density is None else 12 * shape.stored  # A CSC copy.
    return square_bytes(shape.n) + shape.result_bytes(kept) + by_columns


class _Gram:
    """Z Zᵀ, for the centred, scaled and weighted rows Z. It is an `Operator`."""

    is_gram = True

    def __init__(self, rows: Rows, problem: Problem, *, single: bool, sliced: bool) -> None:
        engine, weight = rows.engine, problem.summary.total_weight
        self.problem, self._rows, self._engine = problem, rows, engine
        self._single, self._sliced = single, sliced
        self._step = rows.column_step(_PRODUCT_COLUMNS)
        self._scratch = 8 * self._step * rows.table.n_rows
        self._to_turn: Array | None = None
        self._turned: Array | None = None
        self._roots = np.sqrt(rows.kept_weights() / weight)
        # What the shift leaves of the mean moves all rows alike, along the roots of the weights.
        self._unit = engine.from_host(self._roots * problem.request.center)
        self._factor = (weight if rows.is_weighted else 1) / problem.divisor
        self._shift, self._scale, self._row_factors = (
            engine.from_host(vector.astype(np.float32 if single else np.float64))
            for vector in (problem.mean, problem.scale, self._roots[:, None])
        )

    def spectra(self) -> Iterator[Spectrum]:
        problem, engine = self.problem, self._engine
        products, rounding, errors = self._form()
        noise, self._squares = engine.fetch(errors, products.squares) * self._factor
        matrix: Array = products.matrix
        matrix *= self._factor
        matrix -= (matrix @ self._unit)[:, None] * self._unit
        matrix -= self._unit[:, None] * (self._unit @ matrix)
        for found in eigh.spectra(problem, matrix, noise):
            sizes = np.abs(found.values)
            errors = eigh.product_rounding(engine, found.vectors, sizes, noise, self._squares)
            yield found.with_rounding(
                np.maximum(errors, (rounding + problem.scale_error()) * sizes)
            )

    def project(self, vectors: Array) -> tuple[Array, Array]:
        vectors = self._centred(vectors)

        def terms(block: Block) -> tuple[Array, ...]:
            scores = vectors @ (data := self._prepare(block))
            return scores @ scores.T, scores @ data.T

        inner, image = self._rows.total(terms, self._step, self._scratch, columns=True)
        return inner * self._factor, self._centred(image) * self._factor

    def also_turn(self, vectors: Array) -> None:
        """Have the next `covariance_of_scores` form `vectors @ Z` too, which spares a pass."""
        self._to_turn = vectors

    def covariance_of_scores(self, vectors: Array) -> Array:
        engine, xp, count, dtype = (
            self._engine,
            self._engine.xp,
            vectors.shape[0],
            self._shift.dtype,
        )
        to_turn, self._to_turn = self._to_turn, None
        if to_turn is not None:
            vectors = xp.concat([vectors, to_turn])
            self._turned = engine.empty(to_turn.shape[0], self.problem.width, dtype=dtype)
        weights = xp.astype(self._centred(vectors), dtype)

        def terms(block: Block) -> tuple[Array, ...]:
            scores = engine.multiply(weights, self._prepare(block))
            if self._turned is not None and to_turn is not None:
                self._turned[:, block.span] = scores[count:, :]
            return (engine.gram(engine.cast(scores[:count, :], xp.float64).T),)

        return self._rows.total(terms, self._step, self._scratch, columns=True)[0] * self._factor

    def rounding(self, values: HostArray, vectors: Array) -> Array:
        (formed,) = along(self._engine, vectors, self._squares)
        return score_rounding(self.problem, values, formed, single=self._single)

    def times_data(self, vectors: Array, out: Array) -> None:
        """Write a multiple of each row of `vectors @ Z`, for the leading components."""
        if self._turned is not None and self._turned.shape[0] >= vectors.shape[0]:
            out[...] = self._turned[: vectors.shape[0], :]
            return
        weights = self._engine.xp.astype(self._centred(vectors), self._shift.dtype)

        def store(blocks: Iterator[Block]) -> None:
            for block in blocks:
                out[:, block.span] = self._engine.multiply(weights, self._prepare(block))

        self._rows.scan(store, self._step, self._scratch, columns=True)

    def _form(self) -> tuple[Products, float, Array]:
        """The products of the prepared rows, their relative error, and each row's absolute one."""
        rows, engine, size = self._rows, self._engine, self._rows.n_samples
        slices = slices_for(engine, size, "float32") if self._sliced else None

        def accumulate(blocks: Iterator[Block]) -> Products:
            products = Products(engine, size, full=True, single=self._single, slices=slices)
            for block in blocks:
                products.add(self._prepare(block).T)
            return products

        products = merged(rows.scan(accumulate, self._step, self._scratch, columns=True))
        share, errors = products.errors(
            rounding := SINGLE_ROUNDING if self._single else DOUBLE_ROUNDING
        )
        if share is not None and (rounding := float(engine.to_host(share))) == np.inf:
            distrust(engine)
            return self._form()
        return products, rounding, errors

    def _centred(self, vectors: Array) -> Array:
        return vectors - (vectors @ self._unit)[:, None] * self._unit

    def _prepare(self, block: Block) -> Array:
        data = self._engine.subtract(block.data, self._shift[block.span])
        if self.problem.request.scale is not None:
            data /= self._scale[block.span]
        if self._rows.is_weighted:
            data *= self._row_factors
        return data
