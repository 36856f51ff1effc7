"""Fill the gaps of a block of rows with their expected values, given the rest of each row.

A row is taken to be mean + t @ loadings + noise, where the k factors t are standard normal and each
column has its own independent noise: the probabilistic PCA of Tipping and Bishop (1999). In units
of the noise, with loadings F, a row's present values xₒ give its factors the expectation

    t = (I + Fₒ Fₒᵀ)⁻¹ Fₒ xₒ.

With I + F Fᵀ = L Lᵀ and V = L⁻¹ F, the values expected in its gaps are then

    Vₘᵀ (I - Vₘ Vₘᵀ)⁻¹ Vₒ xₒ,

where Vₘ holds the columns that it lacks. The part after Vₘᵀ is called the row's position here.
With the orthonormal components for V, the same formula fills by plain least squares.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpca._backends import Array, Engine, HostArray, sparse
from gpca._gaps import systems
from gpca._inputs import spans
from gpca._inputs.table import ALL
from gpca._projection.row_map import Function
from gpca._projection.uploads import Uploads
from gpca._result import Result

# Each column's noise is at least this share of its variance. That is too little to change a guess,
# and it keeps the systems well enough conditioned even if the model fits exactly.
LEAST_NOISE = 1e-9
# A share of a column's variance that is lost when the components' part is subtracted.
_ROUNDING = 1e-13
_PIECE = 2**16  # Numbers in one of `pieces`.


@dataclass(frozen=True)
class Filler:
    """A model of the rows, in the data's own units. With no loadings, every gap gets its mean."""

    mean: HostArray  # (d,)
    loadings: HostArray | None = None  # (k, d)
    noise: HostArray | None = None  # Each column's standard deviation of noise, (d,).
    constants: HostArray | None = None  # The one value of each column that has one, or NaN, (d,).
    shrinks: bool = True  # False for least squares. The loadings over the noise are then V itself.

    @property
    def n_factors(self) -> int:
        return 0 if self.loadings is None else len(self.loadings)

    def coordinates(self, engine: Engine, block: Array) -> Array | None:
        """The coordinates, (n, k), of a block of whole rows. They are None if no gap needs them."""
        xp, block = engine.xp, self._with_constants(engine, block)
        gaps = xp.isnan(block.data if sparse.is_sparse(block) else block)
        if not self.n_factors or not bool(xp.any(gaps)):
            return None
        mean, components, to_coordinates, _ = self._uploads.on(engine, single=False)
        if sparse.is_sparse(block):
            right_sides = (
                _fill_sparse(engine, block, lambda _, columns: mean[columns]) @ to_coordinates
            )
            right_sides -= mean @ to_coordinates
            places = _stored_gaps(engine, block)[1:]
            return systems.solve_listed(
                engine, components, right_sides, *places, is_definite=self.shrinks
            )

        def right_sides_of(part: slice) -> Array:
            steps = xp.where(gaps[part, :], mean, block[part, :])
            steps -= mean
            return steps @ to_coordinates

        parts = pieces(engine, block)
        right_sides = xp.concat([right_sides_of(part) for part in parts])
        # The quicker solver works in place, which torch can't take gradients through.
        is_plain = self.shrinks and not getattr(right_sides, "requires_grad", False)
        if is_plain and systems.are_small(*components.shape):
            (products,) = self._products.on(engine, single=False)
            triangles = [products @ xp.astype(gaps[part, :], xp.float64).T for part in parts]
            return systems.solve_formed(engine, xp.concat(triangles, axis=1), right_sides)
        places = xp.nonzero(gaps)
        return systems.solve_listed(
            engine, components, right_sides, *places, is_definite=self.shrinks
        )

    def fill(
        self, engine: Engine, block: Array, coordinates: Array | None, columns: slice = ALL
    ) -> Array:
        """A float block of these columns, with its gaps filled. A sparse block stays sparse."""
        xp, block = engine.xp, self._with_constants(engine, block, columns)
        mean, _, _, from_position = self._uploads.on(engine, single=block.dtype == xp.float32)
        mean = mean[columns]
        if not sparse.is_sparse(block):
            guesses = (
                mean if coordinates is None else coordinates @ from_position[:, columns] + mean
            )
            return xp.where(xp.isnan(block), guesses, block)

        def guess(rows: Array, places: Array) -> Array:
            guesses = mean[places]
            if coordinates is not None:  # Each gap has k terms, so only some are taken at a time.
                components = from_position[:, columns].T
                for some in spans(len(places), engine.block_rows(self.n_factors, 1, engine)):
                    guesses[some] += xp.sum(
                        coordinates[rows[some]] * components[places[some]], axis=1
                    )
            return guesses

        return _fill_sparse(engine, block, guess)

    def _with_constants(self, engine: Engine, block: Array, columns: slice = ALL) -> Array:
        """The block with no gap in a constant column."""
        if self.constants is None:
            return block
        return self._of_constants.fill(engine, block, None, columns)

    @functools.cached_property
    def _of_constants(self) -> "Filler":
        assert self.constants is not None
        return Filler(self.constants)

    @property
    def bounded_noise(self) -> HostArray:
        """The noise that is really used, which is never next to nothing."""
        assert self.loadings is not None
        assert self.noise is not None
        least: HostArray = np.sqrt(LEAST_NOISE * np.sum(self.loadings**2, axis=0))
        return np.maximum(self.noise, least)

    @functools.cached_property
    def _factored(self) -> tuple[HostArray, HostArray]:
        """V, and the noise in whose units it is."""
        assert self.loadings is not None
        assert self.noise is not None
        if not self.shrinks:
            return self.loadings / self.noise, self.noise
        noise = self.bounded_noise
        noise = np.where(noise > 0, noise, 1)  # Any unit suits a column that never varies.
        in_units = self.loadings / noise
        lower = np.linalg.cholesky(np.eye(self.n_factors) + in_units @ in_units.T)
        return np.linalg.solve(lower, in_units), noise

    @functools.cached_property
    def _uploads(self) -> Uploads:
        if not self.n_factors:
            return Uploads(self.mean, None, None, None)
        components, noise = self._factored
        return Uploads(self.mean, components.T, (components / noise).T, components * noise)

    @functools.cached_property
    def _products(self) -> Uploads:
        return Uploads(systems.outer_products(self._factored[0]))


def pieces(engine: Engine, block: Array) -> list[slice]:
    """Runs of a dense block's rows. Guessing copies each, and a CPU has a small cache."""
    n_rows, width = block.shape
    return spans(n_rows, n_rows if engine.on_gpu else max(1, _PIECE // width))


def expectation_under(
    fitted: Result, constants: HostArray | None = None, *, for_scores: bool = False
) -> Filler:
    """The filler of the values that a fit expects, with Josse and Husson's estimate of the noise.

    With L the variance left out, σ² = min(n d / min(d, n - 1) · L / ((n - 1 - k)(d - k)), L, λₖ),
    and the loadings are the components times √(λ - σ²).

    On wide data, the factor d / (n - 1) keeps a fit from learning its own guesses. It is no part of
    a cell's noise, and would only shrink a row's scores, so `for_scores` leaves it out.
    """
    variances, components = fitted.explained_variance, fitted.components
    (k, d), n = components.shape, fitted.total_weight
    # Taken column by column, the rounding of a large column can't swamp the small ones.
    unexplained = fitted.column_variances - variances @ components**2
    left = float(np.sum(unexplained[np.abs(unexplained) > _ROUNDING * fitted.column_variances]))
    noise_variance = min(max(left, 0), variances[-1])
    if k < min(d, n - 1):
        caution = 1 if for_scores else d / min(d, n - 1)
        noise_variance = min(noise_variance, n / (n - 1 - k) * caution * left / (d - k))
    noise_variance = max(noise_variance, 0)
    loadings = components * np.sqrt(variances - noise_variance)[:, None] * fitted.scale
    loadings[:, fitted.column_variances == 0] = 0  # A constant column's are only rounding.
    return Filler(fitted.mean, loadings, noise_variance**0.5 * fitted.scale, constants)


def least_squares_under(fitted: Result, constants: HostArray | None = None) -> Filler:
    """The filler of the point on the components that is nearest to the values present."""
    loadings = fitted.components[fitted.explained_variance > 0] * fitted.scale
    loadings[:, fitted.column_variances == 0] = 0
    return Filler(fitted.mean, loadings, fitted.scale, constants, shrinks=False)


@dataclass(frozen=True)
class FilledFirst:
    """A function of rows that is given them with their gaps filled."""

    filler: Filler
    function: Function

    @property
    def widths(self) -> tuple[int, int]:
        return self.function.widths

    @property
    def needs_double(self) -> bool:
        return self.function.needs_double or self.filler.n_factors > 0

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        function, filler, xp = self.function.on(engine, single), self.filler, engine.xp

        def of_block(block: Array) -> Array:
            if len(block.shape) == 1:
                return of_block(block[None, :])[0, ...]
            block = sparse.cast(engine, block, xp.float32 if single else xp.float64)
            return function(filler.fill(engine, block, filler.coordinates(engine, block)))

        return of_block


def _stored_gaps(engine: Engine, block: Array) -> tuple[Array, Array, Array]:
    """Each NaN's place among a CSR block's stored values, its row, and its column."""
    xp = engine.xp
    (places,) = xp.nonzero(xp.isnan(block.data))
    ends = xp.astype(block.indptr[1:], places.dtype)
    return places, xp.searchsorted(ends, places, side="right"), block.indices[places]


def _fill_sparse(engine: Engine, block: Array, guess: Callable[[Array, Array], Array]) -> Array:
    """A CSR block in which each stored NaN is replaced by `guess(rows, columns)`."""
    places, rows, columns = _stored_gaps(engine, block)
    values = block.data.copy()
    values[places] = guess(rows, columns)
    return sparse.csr(sparse.module_of(block), values, block.indices, block.indptr, block.shape)
