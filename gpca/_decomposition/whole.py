"""The covariance of a table that is held whole, or of each in a stack, as an `Operator`.

Rounding changes it by a small share of its largest eigenvalue, and so changes no eigenvalue by more
than that (Weyl). That is the classical bound. Where it is too large, the small variances are
refined and measured. A batched SVD would do the same job, but a GPU has none above 32 rows.
"""

import functools
import math
from typing import Any, NamedTuple

from gpca._backends import Array, stacks
from gpca._covariance.factor import RESOLVED
from gpca._covariance.shift import UNKNOWN, some_rows, typical_squares
from gpca._covariance.summary import Summary
from gpca._decomposition.columns import Columns
from gpca._decomposition.judge import Verdict
from gpca._decomposition.measure import measure_each, score_rounding
from gpca._decomposition.refine import first_unresolved, propose
from gpca._decomposition.request import Request
from gpca._decomposition.spectrum import EIGH_ROUNDING, SOUND_RESIDUAL, Spectrum, residual_of

_RANGE = 1e100  # Variances within this factor of 1 can be multiplied by one another in float64.
_LONGEST_SUM = 2**14  # Rows. A stream's longer sums are made of runs, and round no worse.


class Whole(NamedTuple):
    """A summary, and the rows that it is of, unless they are gone."""

    summary: Summary
    centred: Array | None = None  # In float64, and times the roots of their weights.
    given: Array | None = None  # As they came, with zeros for those that have no weight.
    roots: Any = 1.0  # Of the weights, (..., n, 1).

    def take(self, members: Array) -> "Whole":
        def of(array: Any) -> Any:
            return (
                self.summary.engine.xp.take(array, members, axis=0)
                if hasattr(array, "ndim")
                else array
            )

        return Whole(self.summary.convert(of), *map(of, self[1:]))


class WholeOperator:
    """Zᵀ Z / divisor, or for a wide table Z Zᵀ / divisor, which has the same spectrum."""

    def __init__(self, whole: Whole, request: Request) -> None:
        self.whole, summary, rows = whole, whole.summary, whole.centred
        has_rows = rows is not None or summary.factor is not None
        self.problem = Columns(summary, request, summary.engine, has_rows=has_rows)
        self._xp, self._has_rows, self._stored = self.problem.xp, has_rows, 0.0
        n, d = (_LONGEST_SUM, self.problem.width) if rows is None else rows.shape[-2:]
        self.is_gram = n < d and rows is not None
        # Errors add up like a random walk: over the terms of a sum, and over a cluster of values.
        root = (n if self.is_gram else d) ** 0.5
        self.share: Any = (9 + max(n, d) ** 0.5 / 8) * root * EIGH_ROUNDING
        if rows is None:  # A stream's scatter has been rounded by each merge too.
            xp, has_squares = self._xp, self.problem.varies & (summary.diagonal > 0)
            shares = xp.where(has_squares, summary.column_errors / summary.diagonal, 0.0)
            self._stored = xp.max(shares, axis=-1, keepdims=True)
            self.share += self._stored * root
        self._matrix: Array | None = None

    @property
    def matrix(self) -> Array:
        if self._matrix is None:
            self._matrix = (
                self._over_divisor(self.rows @ self.rows.mT)
                if self.is_gram
                else self.problem.covariance()
            )
        return self._matrix

    @functools.cached_property
    def rows(self) -> Array:
        """Z, or a factor that has the same product with itself."""
        columns, (summary, rows, _, roots) = self.problem, self.whole
        if rows is None:
            lift = summary.mean * summary.total_weight**0.5 * float(not columns.request.center)
            rows = self._xp.concat([lift[..., None, :], summary.factor], axis=-2)
        elif not columns.request.center:
            rows = rows + roots * summary.mean[..., None, :]
        return rows if columns.request.scale is None else rows / columns.scale[..., None, :]

    def is_in_range(self) -> Array:
        """Whether each table is finite, and far from the limits of float64."""
        xp, columns, variances = self._xp, self.problem, self.problem.diagonal
        if columns.request.scale is not None:
            variances = xp.minimum(variances, variances * columns.scale**2)
        # The margins grow with the variances and the means, and NaN fails any comparison.
        is_large_enough = (variances > 1 / _RANGE) == columns.active
        return xp.all((columns.margins < _RANGE) & is_large_enough, axis=-1)

    def eigh(self) -> Spectrum:
        """Every eigenpair, with the classical bound. Every table must be in range."""
        xp, active = self._xp, self.problem.active
        if self.is_gram or xp.all(active):
            values, vectors = stacks.eigh(xp, self.matrix)
        else:  # A column of zeros gets no weight in any component but its own, which comes last.
            values, vectors = stacks.eigh_of_part(xp, self.matrix, last=~active)
        bound = self.share * values[..., :1]
        if self.problem.engine.on_gpu:  # Its batched solvers have been wrong with no error.
            residuals = xp.abs(residual_of(xp, self.matrix, values, vectors))
            is_sound = xp.all(residuals <= SOUND_RESIDUAL * values[..., :1], axis=-1, keepdims=True)
            bound = xp.where(is_sound, bound, math.inf)
        return Spectrum(values, vectors, bound)

    def refined(self, spectrum: Spectrum) -> Spectrum:
        """The spectrum with smaller bounds, or else a refinement of it."""
        xp, columns, values = self._xp, self.problem, spectrum.values
        # `eigh` often beats its bound, when the variances are small because their columns are. If
        # V C Vᵀ = √Λ (I + E) √Λ, then no value is off by a larger share than ‖E‖ (Ostrowski).
        units = spectrum.vectors / xp.sqrt(values)[..., None]
        residual = units @ self.matrix @ units.mT - stacks.identity(xp, units)
        terms = xp.max(self._terms(units), axis=-1, keepdims=True)
        if xp.all(
            (share := stacks.norm(xp, residual) + self.share * terms) <= columns.request.tol / 8
        ):
            return spectrum._replace(rounding=share * values)
        n_active = values.shape[-1] if self.is_gram else stacks.count(xp, columns.active)
        is_idle = xp.broadcast_to(stacks.places(xp, values) >= n_active, values.shape)
        return measure_each(
            self, propose(self, spectrum, first_unresolved(columns, spectrum), is_idle)
        )

    def has_proof(self, verdict: Verdict) -> Any:
        """Whether each variance of 0 is sure. Outliers or a scatter may have hidden a real one."""
        xp, columns, (summary, _, given, _) = self._xp, self.problem, self.whole
        vectors = verdict.spectrum.vectors
        vectors = vectors[..., : min(verdict.n_components, vectors.shape[-2]), :]
        places = stacks.places(xp, vectors.mT)
        if not xp.any(is_null := (places >= verdict.rank) & (places < columns.largest_rank)):
            return True
        typical = UNKNOWN if summary.typical is None else summary.typical
        typical = typical if given is None else typical_squares(xp, some_rows(xp, given))
        may_hide = columns.outliers_dominate(typical, vectors)
        if not self._has_rows:
            may_hide |= ~columns.input_explains(vectors)
        return columns.number(~xp.any(is_null & may_hide, axis=-1, keepdims=True))

    def times_data(self, vectors: Array, out: Array) -> None:
        out[...] = vectors @ self.rows

    def project(self, vectors: Array) -> tuple[Array, Array]:
        if not self._has_rows:
            image = vectors @ self.matrix
            return image @ vectors.mT, image
        scores = vectors @ self._root
        return self._over_divisor(scores @ scores.mT), self._over_divisor(scores @ self._root.mT)

    def covariance_of_scores(self, vectors: Array) -> Array:
        if not self._has_rows:
            return self.project(vectors)[0]
        scores = vectors @ self._root
        return self._over_divisor(scores @ scores.mT)

    def rounding(self, values: Array, vectors: Array) -> Array:
        terms = self._terms(vectors)
        if not self._has_rows:
            return self._stored * terms + self.share * abs(values)
        of_factor = RESOLVED if self.whole.centred is None else 0.0
        return score_rounding(self.problem, values, terms) + (self.share + of_factor) * abs(values)

    def _over_divisor(self, product: Array) -> Array:
        return product / stacks.with_axis(self.problem.divisor)

    @property
    def _root(self) -> Array:
        """The matrix is this times its transpose, over the divisor."""
        return self.rows if self.is_gram else self.rows.mT

    def _terms(self, vectors: Array) -> Array:
        """The mean square of the terms of each component's score, which its rounding grows with."""
        xp, columns = self._xp, self.problem
        drift = (columns.offset / columns.scale) ** 2  # The rows were rounded while they held it.
        if self.is_gram:
            drift = xp.sum(drift, axis=-1, keepdims=True) / vectors.shape[-1]
        return stacks.along(vectors, xp.linalg.diagonal(self.matrix) + drift)
