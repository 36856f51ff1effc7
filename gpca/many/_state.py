"""All that `Models` store, and their saved form."""

import dataclasses
import math

import numpy as np

from gpca import _storage
from gpca._backends import HOST, Engine
from gpca._model import state as one
from gpca._model.file import joined_variances, split_variances
from gpca.many._members import Shape
from gpca.many._piece import Fits
from gpca.many._results import SOLVERS, Records

KIND = "many models"


@dataclasses.dataclass(frozen=True, kw_only=True)
class State:
    """All that `Models` store. The members are flattened into one axis."""

    fits: Fits
    records: Records
    engine: Engine  # Where the fits are. It is `home`, if that has float64.
    home: Engine
    shape: Shape
    per_axis: Shape
    whiten: one.Whiten
    is_single: bool  # Whether the public arrays are float32.
    epsilon: float
    ran_on: tuple[str, str]

    @property
    def has_graph(self) -> bool:
        return bool(getattr(self.fits.components, "requires_grad", False))


# The keys are the file format, so they stay the same whatever the fields are called.


def write(state: State, fits: Fits, file: _storage.File) -> None:
    fields = {
        "shape": state.shape,
        "per_axis": state.per_axis,
        "n_components": fits.components.shape[1],
        "n_features": fits.components.shape[2],
        "whiten": state.whiten,
        "single": state.is_single,
        "epsilon": state.epsilon,
        "backend": state.ran_on[0],
        "device": state.ran_on[1],
    }
    arrays = {
        "components": fits.components,
        "mean": fits.mean,
        "scale": fits.scale,
        "column_variances": fits.column_variances,
        "error": fits.error,
    }
    arrays |= split_variances(np.nan_to_num(fits.explained_variance), fits.whitening_rank)
    if not state.records.is_fitted.all():  # A file holds only finite numbers, so that damage shows.
        arrays = {name: array[state.records.is_fitted] for name, array in arrays.items()}
    arrays |= {
        "fitted": state.records.is_fitted,
        "n_samples": state.records.n_samples,
        "total_weight": state.records.total_weight,
        "solver": state.records.solvers,
        "passes": state.records.passes,
    }
    _storage.write(file, KIND, fields, arrays)


def read(stored: _storage.Stored) -> State:
    shape, per_axis = stored.integers("shape") or (), stored.integers("per_axis") or ()
    k, d = stored.field("n_components", int), stored.field("n_features", int)
    whiten = stored.field("whiten", bool, str)
    is_sound = len(shape) == len(per_axis) and min(shape, default=0) >= 0 and 0 < k <= d
    stored.require(is_sound and whiten in (True, False, "zca"), "its header is wrong")
    count = math.prod(shape)
    is_fitted, solvers = stored.array("fitted", count) != 0, stored.array("solver", count)
    stored.require(np.isin(solvers, range(len(SOLVERS))).all(), "its solver is wrong")
    n_fitted = int(is_fitted.sum())
    variances, whitening_rank = joined_variances(stored, n_fitted, k)
    some = Fits(
        components=stored.array("components", n_fitted, k, d),
        explained_variance=variances,
        mean=stored.array("mean", n_fitted, d),
        scale=stored.array("scale", n_fitted, d),
        column_variances=stored.array("column_variances", n_fitted, d),
        error=stored.array("error", n_fitted),
        whitening_rank=whitening_rank,
    )
    is_positive = (some.scale > 0).all() and (some.explained_variance >= 0).all()
    stored.require(is_positive, "it has a negative variance or scale")
    fits = Fits(*(np.full(size, np.nan) for size in Fits.shapes(count, k, d)))
    for field, part in zip(fits, some, strict=True):
        field[is_fitted] = part
    return State(
        fits=fits,
        engine=HOST,
        home=HOST,
        shape=shape,
        per_axis=per_axis,
        whiten=whiten,
        is_single=stored.field("single", bool),
        epsilon=stored.number("epsilon"),
        ran_on=(stored.field("backend", str), stored.field("device", str)),
        records=Records(
            is_fitted=is_fitted,
            n_samples=stored.array("n_samples", count).astype(np.int64),
            total_weight=stored.array("total_weight", count),
            solvers=solvers.astype(np.int8),
            passes=stored.array("passes", count).astype(np.int32),
        ),
    )
