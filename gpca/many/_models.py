"""`Models`: the fits of a stack's members, and their public methods."""

import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from gpca import _storage
from gpca._backends import HOST, Array, Engine, guarded
from gpca._backends.tracing import untraced
from gpca._model import Model, model_of
from gpca._model import state as one
from gpca.many import _maps
from gpca.many._members import Members, Shape, name_member, working_engine
from gpca.many._piece import Fits
from gpca.many._results import SOLVERS
from gpca.many._state import KIND, State, read, write


class Models:
    """The PCAs of a stack's members, each with d features and k components.

    The arrays are of the fitted data's library and on its device, and start with the members' axes.
    The floats have the dtype of scores, and are NaN for a member that had too few rows. The
    arithmetic uses float64 copies of them. `models[i]` or `models[i, j]` is a `gpca.Model`.

    Examples:
        >>> import gpca
        >>> stack = [[[0, 0], [2, 0], [4, 0]], [[0, 0], [0, 1], [0, 2]]]
        >>> models = gpca.many.fit(stack, 1)
        >>> models.components
        array([[[1., 0.]],
        <BLANKLINE>
               [[0., 1.]]])
        >>> models[1].explained_variance
        array([1.])
    """

    _state: State
    _kept: dict[object, Any]

    def __init__(self) -> None:
        raise TypeError("Models come from gpca.many.fit or gpca.many.load.")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Models are immutable. Fit again.")

    @property
    def components(self) -> Array:
        """The axes, as orthonormal rows, (..., k, d). Whitening never changes them."""
        return self._public("components")

    @property
    def explained_variance(self) -> Array:
        """The variance along each axis, (..., k), largest first. A null axis has exactly 0."""
        return self._public("explained_variance")

    @property
    def explained_variance_ratio(self) -> Array:
        """Each axis's share of its member's total variance, (..., k)."""
        return self._public("ratio")

    @property
    def mean(self) -> Array:
        """What is subtracted from each column, (..., d)."""
        return self._public("mean")

    @property
    def scale(self) -> Array:
        """What each column is then divided by, (..., d)."""
        return self._public("scale")

    @property
    def n_samples(self) -> Array:
        """The number of rows that took part in each fit, as integers."""
        return self._public("n_samples")

    @property
    def error(self) -> Array:
        """For each member, a bound on its variances' relative error, before any cast to float32."""
        return self._public("error")

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the members' axes, in the order of `per_axis`."""
        return self._state.shape

    @property
    def n_components(self) -> int:
        """The number of components, k."""
        return int(self._state.fits.components.shape[1])

    @property
    def n_features(self) -> int:
        """The number of features, d."""
        return int(self._state.fits.components.shape[2])

    def __repr__(self) -> str:
        return (
            f"Models(shape={self.shape}, {self.n_components} components of {self.n_features} "
            f"features, on {self._state.home.device})"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("These Models are one fit, and have no length. It is models[()].")
        return self.shape[0]

    def __iter__(self) -> Iterator[Model]:
        if len(self.shape) != 1:
            raise TypeError(
                f"These Models have shape {self.shape}. Index them with each tuple of "
                "numpy.ndindex(models.shape)."
            )
        return (self[i] for i in range(len(self)))

    @guarded
    def __getitem__(self, index: int | tuple[int, ...]) -> Model:
        state, member = self._state, _member_at(self.shape, index)
        if not state.records.is_fitted[member]:
            raise ValueError(
                f"There is no model for {name_member(self.shape, member)}: it had "
                f"{state.records.n_samples[member]} row(s), which is too few."
            )
        with state.engine.scope():
            fit = Fits(
                *(np.array(state.engine.to_host(field[member, ...])) for field in state.fits)
            )
        n_samples = int(state.records.n_samples[member])
        solver, passes = SOLVERS[state.records.solvers[member]], int(state.records.passes[member])
        return model_of(
            one.State(
                components=fit.components[:n_samples].copy(),
                explained_variance=fit.explained_variance[:n_samples].copy(),
                mean=fit.mean,
                scale=fit.scale,
                column_variances=fit.column_variances,
                n_samples=n_samples,
                total_weight=float(state.records.total_weight[member]),
                epsilon=state.epsilon,
                whitening_rank=int(fit.whitening_rank),
                feature_names=None,
                whiten=state.whiten,
                info=one.Info(*state.ran_on, solver=solver, passes=passes, error=float(fit.error)),
            )
        )

    @untraced
    @guarded
    def transform(self, X: Any) -> Any:
        """Each member's scores, by its own model, whitened if the models are.

        Args:
            X: An array with the layout that was fitted, and any number of rows. A tensor's
                gradient is kept. NaN spoils its own row alone.

        Returns:
            An array of the same library, device and layout. Floats of 32 bits or fewer give
            float32. The arithmetic is in float64.
        """
        width = self.n_features if self._state.whiten == "zca" else self.n_components
        return self._map(X, self.n_features, width, _maps.to_scores)

    @untraced
    @guarded
    def inverse_transform(self, scores: Any) -> Any:
        """The rows that have these scores and lie in the span of their member's components."""
        width = self.n_features if self._state.whiten == "zca" else self.n_components
        return self._map(scores, width, self.n_features, _maps.to_rows)

    def save(self, file: _storage.File) -> None:
        """Write to a path or a binary file, for `gpca.many.load`."""
        write(self._state, self._fits_on(HOST), file)

    def to_bytes(self) -> bytes:
        """What `save` writes, as bytes."""
        return _storage.to_bytes(self.save)

    @classmethod
    def from_bytes(cls, data: Any) -> "Models":
        """The reverse of `to_bytes`, with NumPy arrays. The bytes may be in a uint8 tensor."""
        return models_of(read(_storage.read(_storage.as_file(data), KIND)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Models.from_bytes, (self.to_bytes(),)

    def __copy__(self) -> "Models":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Models":
        return self  # It is immutable, and so keeps its device.

    @untraced
    @guarded
    def _public(self, name: str) -> Array:
        state, home = self._state, self._state.home
        if name in self._kept:
            return self._kept[name]
        with state.engine.scope(), home.scope():
            if name == "n_samples":
                array = home.from_host(state.records.n_samples.copy())
            else:
                xp = state.engine.xp
                array = _ratios(xp, state.fits) if name == "ratio" else getattr(state.fits, name)
                # Only NumPy's arrays can be locked, so those of other libraries are copies.
                dtype = xp.float32 if state.is_single else xp.float64
                array = home.adopt(xp.astype(array, dtype, copy=home is not HOST), state.engine)
            array = home.xp.reshape(array, (*state.shape, *array.shape[1:]))
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
        if not state.has_graph:  # Or else it could be kept from a block with no gradients.
            self._kept[name] = array
        return array

    @guarded
    def _fits_on(self, engine: Engine) -> Fits:
        state = self._state
        if engine == state.engine:
            return state.fits
        if state.has_graph or engine not in self._kept:
            with engine.scope():
                self._kept[engine] = Fits(
                    *(engine.adopt(field, state.engine) for field in state.fits)
                )
        return Fits(*self._kept[engine])

    def _map(self, X: Any, width: int, result_width: int, function: _maps.Map) -> Array:
        state, members = self._state, Members(X, self._state.per_axis)
        if (members.shape, members.width) != (state.shape, width):
            raise ValueError(
                f"X has shape {members.given_shape}, which with per_axis={state.per_axis} is "
                f"members of shape {members.shape} with {members.width} columns. These Models take "
                f"{state.shape} with {width}. Pass the layout that was fitted."
            )
        home = members.home
        has_graph = home.needs_whole(members.table.array) or home.needs_whole(state.fits.components)
        if has_graph and home.name == "torch":
            if not home.has_double():  # As on Apple's GPU.
                return self._map(X.cpu(), width, result_width, function).to(home.place)
            with home.scope():
                return _maps.in_one_piece(function, members, state, self._fits_on(home))
        engine = working_engine(None, home)
        fits = self._fits_on(engine)
        return _maps.in_pieces(function, members, state, fits, engine, result_width)


def models_of(state: State) -> Models:
    models = object.__new__(Models)
    vars(models).update(_state=state, _kept={})
    return models


@guarded
def maps_of(models: Models) -> tuple[Shape, list[Any]]:
    """For a layer: `per_axis`, and on the host the means, both weights and any ZCA rotation."""
    state, fits = models._state, models._fits_on(HOST)
    with HOST.scope():
        matrices = [
            _maps.score_weights(np, fits, state.whiten),
            _maps.row_weights(np, fits, state.whiten),
            fits.components,
        ]
    # A member that has no fit keeps its NaN in the mean alone, from where no gradient gets it.
    is_fitted = state.records.is_fitted[:, None, None]
    mean, to_scores, to_rows, rotation = (
        part.reshape(*state.shape, *part.shape[1:])
        for part in (fits.mean, *(np.where(is_fitted, matrix, 0) for matrix in matrices))
    )
    return state.per_axis, [mean, to_scores, to_rows, rotation if state.whiten == "zca" else None]


def _ratios(xp: Any, fits: Fits) -> Array:
    total = xp.sum(fits.column_variances, axis=-1, keepdims=True)
    return fits.explained_variance / xp.where(total > 0, total, 1.0)


def _member_at(shape: Shape, index: Any) -> int:
    try:
        places = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
    except TypeError:
        places = None
    if places is None or len(places) != len(shape):
        raise TypeError(
            f"These Models have shape {shape}, so a member's index is {len(shape)} integer(s). "
            "For several members, slice the arrays, such as models.components."
        )
    member = 0
    for place, size in zip(places, shape, strict=True):
        if not -size <= place < size:
            raise IndexError(f"The index {places} is out of range for Models of shape {shape}.")
        member = member * size + place % size
    return member
