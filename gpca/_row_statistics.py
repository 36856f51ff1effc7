"""The parts from which the diagnostics and `gpca.interpret` build a figure for each row.

For a row x, with z = (x - mean) / scale, components P and variances λ, the parts are the scores z
Pᵀ, the standardised scores z Pᵀ / √λ, and the residual z - z Pᵀ P. A `Statistic` combines them
block by block, so it runs on any input and device that `transform` does. Whitening plays no part.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpca._backends import Array, Engine, HostArray, sparse
from gpca._inputs import Names, spans
from gpca._model import Model
from gpca._model.derived import inverse_deviations, row_map, score_map
from gpca._projection.affine import Affine, exceeds_single
from gpca._projection.row_map import Function, RowMap
from gpca._projection.uploads import Uploads

_CANCELLATION = 1e4  # Of total over residual variance, beyond which float32 loses a fifth digit.
_LEAST_DENSE_ROWS = 16  # Of a sparse block at a time: with fewer, the calls cost the most.

# Kept while the model lives, so that a loop uploads its arrays once.
_ROW_MAPS: weakref.WeakKeyDictionary[Model, dict[object, RowMap]] = weakref.WeakKeyDictionary()


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model is a {type(model).__name__}. Pass a gpca.Model first.")


def kept_map(model: Model, build: Callable[[Model], Function], names: Names | None) -> RowMap:
    """The map that runs `build(model)` over rows, and gives its results these column names."""
    known = _ROW_MAPS.setdefault(model, {})
    if build not in known:
        known[build] = row_map(model, build(model), names)
    return known[build]


def standardised_scores(model: Model, then: HostArray | None = None) -> Affine:
    """Each score over its deviation, and 0 on a null component. `then` multiplies the result."""
    weight = model.components / model.scale * inverse_deviations(model)[:, None]
    return score_map(model, weight, then)


class Residual:
    """What the model's first components leave of a dense row, in scaled units. With none, z.

    It is formed, since |z|² - |scores|² would cancel just where the model is good.
    """

    def __init__(self, model: Model, n_components: int) -> None:
        mean, total = model.mean, model.total_variance
        left = total - float(model.explained_variance[:n_components].sum())
        self.widths = model.n_features, model.n_features
        self.needs_double = total >= _CANCELLATION * left or exceeds_single(
            abs(mean).max(), model.scale, np.array([left])
        )
        self._n_components = n_components
        rounding = None if self.needs_double else mean.astype(np.float32) - mean
        scale = None if (model.scale == 1).all() else model.scale
        components = model.components[:n_components]
        self._uploads = Uploads(mean, rounding, scale, components, -components.T)

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        mean, rounding, scale, components, negated = self._uploads.on(engine, single)

        def of_block(block: Array) -> Array:
            scaled = engine.subtract(block, mean)
            if single:
                scaled += rounding
            if scale is not None:
                scaled /= scale
            if self._n_components == self.widths[0]:  # Nothing is left, but NaN must still show.
                return scaled * 0
            if not self._n_components:
                return scaled
            left = (scaled @ negated) @ components
            left += scaled
            return left

        return of_block


@dataclass(frozen=True)
class Statistic:
    """`formula(xp, *parts)`, with each part worked out for the block: `width` numbers a row.

    The formula is not a lambda, so that a pool of processes can pickle it.
    """

    formula: Callable[..., Array]
    parts: tuple[Function, ...]
    width: int

    @property
    def widths(self) -> tuple[int, int]:
        return self.parts[0].widths[0], self.width

    @property
    def needs_double(self) -> bool:
        return any(part.needs_double for part in self.parts)

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        parts = [part.on(engine, single) for part in self.parts]
        needs_dense = any(isinstance(part, Residual) for part in self.parts)

        def of_rows(rows: Array) -> Array:
            return self.formula(engine.xp, *[part(rows) for part in parts])

        def of_block(block: Array) -> Array:
            if not sparse.is_sparse(block):
                return of_rows(block)
            # The residual of a sparse row is dense, so a few rows are formed at a time.
            block = sparse.cast(engine, block, engine.xp.float32 if single else engine.xp.float64)
            step = engine.block_rows(self.widths[0], _LEAST_DENSE_ROWS, engine)
            slabs = (sparse.dense(block[rows]) for rows in spans(block.shape[0], step))
            return engine.xp.concat([of_rows(slab) for slab in slabs])

        return of_block if needs_dense and engine.has_sparse else of_rows


def squared_lengths(xp: Any, rows: Array) -> Array:
    return xp.sum(rows * rows, axis=-1, keepdims=True)
