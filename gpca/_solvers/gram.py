"""For wide data: decompose the n × n products of the rows, formed a block of columns at a time."""

import math
from collections.abc import Iterator

from gpca._backends import Array
from gpca._inputs import Block, Rows, spans
from gpca._products import DOUBLE, Products, is_audited, merged
from gpca._solvers.estimate import Spectrum, Verdict, after_last, along, judge, product_errors
from gpca._solvers.finish import Solution, complete, finish
from gpca._solvers.formed import decompositions
from gpca._solvers.operator import score_errors
from gpca._solvers.problem import Problem, Request
from gpca._solvers.repair import repair
from gpca._summarise import summarise

_PRODUCT_COLUMNS = 2048


def solve(rows: Rows, request: Request) -> Solution:
    """Try float32 products, then float64, then measure the doubtful axes on the data."""
    for single in request.precisions(rows, rows.count**2 * rows.table.width):
        summary = summarise(rows, full=False, single=single, extremes=request.needs_extremes)
        problem = Problem(summary, request, rows.table.names, rereadable=True)
        if single and not problem.suits_single():
            continue
        gram = _Gram(rows, problem, single)
        for spectrum in gram.spectra():
            verdict = gram.judge(spectrum)
            if verdict.settled or single:
                break
        else:
            if single:
                continue
            spectrum, verdict = repair(rows.engine, spectrum, gram, gram.judge, request.tol)
        if verdict.settled or not single:
            break
    return finish(problem, *gram.to_features(spectrum, verdict))


class _Gram:
    """Z Zᵀ, for the centred, scaled and weighted rows Z. Its eigenvalues are the variances."""

    def __init__(self, rows: Rows, problem: Problem, single: bool) -> None:
        engine, xp, summary = rows.engine, rows.engine.xp, problem.summary
        self._rows, self._problem, self._single = rows, problem, single
        self._dtype = xp.float32 if single else xp.float64
        self._step = rows.column_step(_PRODUCT_COLUMNS)
        self._scratch = 8 * self._step * rows.count
        self._roots = xp.sqrt(engine.from_host(rows.kept_weights()) / summary.weight)
        self._shift = xp.astype(problem.mean, self._dtype)
        # What the shift leaves of the mean moves all rows alike, along `_roots`.
        self._unit = self._roots if problem.request.center else xp.zeros_like(self._roots)
        self._factor = (summary.weight if rows.is_weighted else 1) / problem.divisor
        floors = xp.where(problem.active, problem.floors, xp.max(problem.floors))
        self._least_floor = xp.min(floors)

    def judge(self, spectrum: Spectrum) -> Verdict:
        return judge(self._problem, spectrum, self._least_floor + 0 * spectrum.values)

    def spectra(self) -> Iterator[Spectrum]:
        """Decompositions of the matrix. There are none if float32 couldn't form it."""
        rows, problem, engine, xp = (
            self._rows,
            self._problem,
            self._rows.engine,
            self._rows.engine.xp,
        )

        def accumulate(blocks: Iterator[Block]) -> Products:
            products = Products(engine, rows.count, full=True, single=self._single)
            for block in blocks:
                products.add(self._prepare(block).T, audit=is_audited(block.span, problem.width))
            return products

        products = merged(rows.scan_columns(accumulate, self._step, self._scratch))
        if (rounding := products.rounding()) is None:
            return
        noise = products.noise(rounding) * self._factor
        self._formed = products.diagonal * self._factor
        matrix = products.squares
        matrix *= self._factor
        matrix -= (matrix @ self._unit)[:, None] * self._unit
        matrix -= self._unit[:, None] * (self._unit @ matrix)
        relative, no_drift = rounding + problem.scale_error(), xp.zeros_like(noise)
        yield from decompositions(
            problem,
            matrix,
            rounding,
            noise,
            lambda values, axes: product_errors(engine, values, axes, relative, noise, no_drift),
        )

    def project(self, axes: Array) -> tuple[Array, Array]:
        axes = self._centred(axes)

        def terms(block: Block) -> tuple[Array, Array]:
            data = self._prepare(block)
            scores = axes @ data
            return scores @ scores.T, scores @ data.T

        inner, image = self._rows.total(terms, self._step, self._scratch, columns=True)
        return inner * self._factor, self._centred(image) * self._factor

    def errors(self, values: Array, axes: Array) -> Array:
        problem = self._problem
        formed = along(axes, self._formed)
        return score_errors(problem, problem.engine.xp.abs(values), formed, problem.width)

    def to_features(self, spectrum: Spectrum, verdict: Verdict) -> tuple[Spectrum, Verdict]:
        """Turn axes among the rows into axes among the features, and judge them there."""
        rows, problem, engine, xp = (
            self._rows,
            self._problem,
            self._rows.engine,
            self._rows.engine.xp,
        )
        if not verdict.rank:
            return Spectrum(
                engine.zeros(0), engine.zeros(0, problem.width), engine.zeros(0)
            ), verdict
        # Later axes are needed too if they decide whether the last one asked for is null.
        count = min(verdict.count, verdict.rank)
        maybe_null = bool(spectrum.values[count - 1] <= xp.max(problem.floors))
        count = verdict.rank if maybe_null else count
        values, errors = spectrum.values[:count], spectrum.errors[:count]
        sound = int(xp.sum(xp.astype(values > 4 * errors + DOUBLE**2 * values[0], xp.int64)))
        weights = self._centred(spectrum.axes[:sound, :]) / xp.sqrt(
            values[:sound, None] / values[0]
        )
        weights = xp.astype(weights, self._dtype)
        axes = engine.empty(sound, problem.width)

        def store(blocks: Iterator[Block]) -> None:
            for block in blocks:
                axes[:, block.span] = xp.astype(weights @ self._prepare(block), xp.float64)

        if sound:
            rows.scan_columns(store, self._step, self._scratch)
            _orthonormalise(problem, axes)
        found = Spectrum(values[:sound], axes, errors[:sound])
        if not maybe_null or not sound:
            return found, verdict
        found = Spectrum(values, complete(problem, axes, count), errors)
        rank = after_last(engine, values + errors > along(found.axes, problem.floors))
        floors = xp.where(
            engine.arange(spectrum.values.shape[0]) < rank, self._least_floor, math.inf
        )
        return found, judge(problem, spectrum, floors)

    def _centred(self, axes: Array) -> Array:
        return axes - (axes @ self._unit)[:, None] * self._unit

    def _prepare(self, block: Block) -> Array:
        rows, problem = self._rows, self._problem
        data = rows.engine.subtract(block.data, self._shift[block.span])
        if problem.request.scale is not None:
            data /= rows.engine.xp.astype(problem.scale[block.span], self._dtype)
        if rows.is_weighted:
            data *= self._roots[:, None]
        return data


def _orthonormalise(problem: Problem, axes: Array) -> None:
    """Gram-Schmidt by Cholesky factors, in place. Each row is changed only by those before it."""
    engine, xp = problem.engine, problem.engine.xp
    for _ in range(2):
        gram = axes @ axes.T
        lengths = xp.sqrt(xp.linalg.diagonal(gram))
        gram = gram / lengths / lengths[:, None]
        mix = xp.linalg.inv(xp.linalg.cholesky(gram)) / lengths
        for span in spans(axes.shape[1], engine.block_rows(axes.shape[0], 1024, engine)):
            axes[:, span] = mix @ axes[:, span]
        if float(xp.max(xp.sum(xp.abs(gram), axis=0))) < 1.5:  # Well conditioned: once is enough.
            break
