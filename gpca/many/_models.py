"""`Models`: the fits of a stack's members, and their public methods."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from gpca import _storage
from gpca._backends import HOST, Array, Engine, engine_of, for_fitting, guarded, is_plain_tensor
from gpca._backends.tracing import untraced
from gpca._decomposition.count import check_count
from gpca._model import Model, model_of, shared
from gpca._projection.affine import Affine
from gpca._result import Layout, Result, Shape, Whiten, name_member
from gpca._storage import results
from gpca._warnings import brief
from gpca.many import _maps
from gpca.many._groups import Gathered, Groups, take
from gpca.many._members import Members, as_stack

_ROWS_PER_COMPONENT = 32


class Models(_storage.Saved):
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

    _result: Result
    _layout: Layout
    _kept: dict[object, Any]

    def __init__(self) -> None:
        raise TypeError("Models come from gpca.many.fit or gpca.many.load.")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Models are immutable. Use truncate or whitened, or fit again.")

    @property
    def components(self) -> Array:
        """The components, as orthonormal rows, (..., k, d). Whitening never changes them."""
        return self._public("components")

    @property
    def explained_variance(self) -> Array:
        """The variance along each component, (..., k), largest first. A null one has exactly 0."""
        return self._public("explained_variance")

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of its member's total variance, (..., k)."""
        return self._public("ratio")

    @property
    def singular_values(self) -> Array:
        """The largest singular values of each member's centred and scaled rows, (..., k)."""
        return self._public("singular_values")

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
        return self._layout.shape

    @property
    def n_components(self) -> int:
        """The number of components, k."""
        return int(self._result.components.shape[1])

    @property
    def n_features(self) -> int:
        """The number of features, d."""
        return int(self._result.components.shape[2])

    def __repr__(self) -> str:
        return (
            f"Models(shape={self.shape}, {self.n_components} components of {self.n_features} "
            f"features, on {self._layout.owner.device})"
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
        result, member = self._result, _member_at(self.shape, index)
        if not result.passes[member]:
            raise ValueError(
                f"There is no model for {name_member(self.shape, member)}: it had "
                f"{result.n_samples[member]} row(s), which is too few."
            )
        return model_of(result.member(member, self._layout.engine))

    @untraced
    @guarded
    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """Each member's scores, by its own model, whitened if the models are.

        Args:
            X: An array with the layout that was fitted, and any number of rows. A tensor's
                gradient is kept. NaN spoils its own row alone. A members' axis of length 1 is
                broadcast, so `X[None]` gives the scores of every row by every member.
            groups: A member for each row, counted from 0 in C order, of shape `X.shape[:-1]`.

        Returns:
            An array of the same library, device and layout. Floats of 32 bits or fewer give
            float32, rounded as in `Model.transform`.
        """
        width = self.n_features if self._result.whiten == "zca" else self.n_components
        return self._map(X, self.n_features, width, _maps.to_scores, groups)

    @untraced
    @guarded
    def inverse_transform(self, scores: Any, *, groups: Any = None) -> Any:
        """The rows that have these scores and lie in the span of their member's components."""
        width = self.n_features if self._result.whiten == "zca" else self.n_components
        return self._map(scores, width, self.n_features, _maps.to_rows, groups)

    @untraced
    def truncate(self, n_components: int | None) -> "Models":
        """The models of each member's leading components, with no refit.

        Args:
            n_components: One count for every member. A member that has NaN keeps it.
        """
        count = check_shared_count(n_components)
        return models_of(shared.truncated(self._result, count), self._layout)

    @untraced
    @guarded
    def whitened(self, kind: Whiten = True, *, ridge: float = 0.0, power: float = 1.0) -> "Models":
        """These models with other whitening, and no refit. The arguments are `Model.whitened`'s.

        Each member's ridge is a share of its own first variance.
        """
        result = shared.whitened(self._result, kind, ridge, power, self._layout)
        return models_of(result, self._layout)

    @guarded
    def save(self, file: _storage.File) -> None:
        """Write to a path or a binary file, for `gpca.many.load`."""
        results.write(file, self._on(HOST), self._layout)

    @classmethod
    @guarded
    def from_bytes(cls, data: Any) -> "Models":
        """The reverse of `to_bytes`, with NumPy arrays. The bytes may be in a uint8 tensor."""
        stored = _storage.read(_storage.as_file(data), results.MODELS)
        return models_of(*results.read_stack(stored))

    def __copy__(self) -> "Models":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Models":
        return self  # It is immutable, and so keeps its device.

    @untraced
    @guarded
    def _public(self, name: str) -> Array:
        result, layout, owner = self._result, self._layout, self._layout.owner
        if name in self._kept:
            return self._kept[name]
        with layout.engine.scope(), owner.scope():
            if name == "n_samples":
                array = owner.xp.reshape(owner.from_host(result.n_samples.copy()), layout.shape)
            elif name in _DERIVED:
                array = self._like_public(_DERIVED[name](layout.engine.xp, result))
            else:
                array = self._like_public(getattr(result, name))
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
        # One with a graph could be kept from a block with no gradients.
        if not (_maps.has_graph(result) or owner.is_tracing()):
            self._kept[name] = array
        return array

    def _like_public(self, array: Array) -> Array:
        """An array with a row for each member, in the library, dtype and shape that users get."""
        layout, owner, xp = self._layout, self._layout.owner, self._layout.engine.xp
        # Only NumPy's arrays can be locked, so those of other libraries are copies.
        array = xp.astype(array, xp.float32 if layout.is_single else xp.float64, copy=owner != HOST)
        array = owner.adopt(array, layout.engine)
        return owner.xp.reshape(array, (*layout.shape, *array.shape[1:]))

    @guarded
    def _on(self, engine: Engine) -> Result:
        result, source = self._result, self._layout.engine
        if engine == source:
            return result
        if (moved := self._kept.get(engine)) is None:
            with engine.scope():
                moved = result.convert(lambda array: engine.adopt(array, source))
            if not (_maps.has_graph(result) or engine.is_tracing()):
                self._kept[engine] = moved
        return moved

    def _map(
        self, X: Any, width: int, result_width: int, function: _maps.Map, groups: Any = None
    ) -> Array:
        """Run a function of each member's rows, which have `width` columns."""
        # A loop passes the same kind of tensor again. To open it takes five times a small product.
        kind = groups is None and is_plain_tensor(X) and (X.shape, X.dtype, X.device)
        last_kind, home, product = self._kept.get(function) or (None, HOST, None)
        if product and kind == last_kind and (X.itemsize == 8 or home.has_true_single()):
            return product(X)
        if self._needs_cpu(X):
            return self._map(X.cpu(), width, result_width, function, groups).to(X.device)
        layout = self._layout
        if groups is None:
            members = Members(X, layout.per_axis)
            self._check_layout(members, members.shape, width)
            affine, count = self._affine(function, members), math.prod(layout.shape)
            if affine and (product := _maps.one_product(affine, members, count)):
                if kind and not members.home.is_tracing():
                    self._kept[function] = kind, members.home, product
                with members.home.scope():
                    return product(members.given)
            if members.shape != layout.shape:
                members = members.broadcast_to(layout.shape)
            return self._apply(function, members, result_width)
        has_graph = self._has_graph(engine_of(X := as_stack(X)), X)
        labelled = Groups(X, groups, math.prod(layout.shape), has_graph=has_graph)
        self._check_layout(rows := labelled.all, layout.shape, width)
        home, shape = rows.home, (*rows.given_shape[:-1], result_width)

        def of_stack(stack: Gathered) -> tuple[Array, Any]:
            found = self._apply(function, stack, result_width, stack.labels)
            found = home.xp.reshape(found, (-1, result_width))
            return take(home, found, np.flatnonzero(stack.is_real)), stack.rows[stack.is_real]

        with home.scope():
            least = self.n_components * self.n_features
            if each := labelled.each(of_stack, None, least, skip_empty=True):
                parts, places = zip(*each, strict=True)
                found = take(home, home.xp.concat(parts), np.argsort(np.concat(places)))
            else:
                found = home.empty(0, dtype=_maps.dtype_for(rows, home))
            return rows.owner.adopt(home.xp.reshape(found, shape), home)

    def _affine(self, function: _maps.Map, members: Members) -> Affine | None:
        """The function as an affine map that broadcasts along X, if it is one and is constant."""
        result, key = self._result, (function, members.order)
        # It is made on the host, so on a GPU the rows must far outnumber the components.
        if self._layout.engine.on_gpu and members.n_rows < _ROWS_PER_COMPONENT * self.n_components:
            return None
        if key not in self._kept and members.row_shape and not _maps.has_graph(result):
            is_affine = (
                function in _maps.AFFINE and result.is_fitted.all() and math.prod(self.shape)
            )
            self._kept[key] = (
                _maps.as_affine(function, self._on(HOST), self.shape, members)
                if is_affine
                else None
            )
        return self._kept.get(key)

    def _needs_cpu(self, X: Any) -> bool:
        """Whether X needs a graph on a device with no float64, as Apple's GPU is."""
        home = engine_of(X)
        return home.name == "torch" and not home.has_double() and self._has_graph(home, X)

    def _has_graph(self, home: Engine, X: Any) -> bool:
        return home.name == "torch" and any(map(home.needs_whole, (X, self._result.components)))

    def _apply(
        self, function: _maps.Map, members: Members, width: int, labels: Any = None
    ) -> Array:
        has_graph = self._has_graph(members.home, members.table.array)
        engine = members.home if has_graph else for_fitting(members.home)
        fits = self._on(engine)
        with engine.scope():
            if labels is not None:
                fits = fits.convert(lambda array: take(engine, array, labels))
                fits = fits._replace(passes=fits.passes[labels])
            if has_graph:
                return _maps.in_one_piece(function, members, fits)
        return _maps.in_pieces(function, members, fits, engine, width)

    def _check_layout(self, members: Members, shape: Shape, width: int) -> None:
        layout = self._layout
        fits = all(size in (1, own) for size, own in zip(shape, layout.shape, strict=False))
        if not fits or (len(shape), members.width) != (len(layout.shape), width):
            raise ValueError(
                f"X has shape {members.given_shape}, which with per_axis={layout.per_axis} is "
                f"members of shape {shape} with {members.width} columns. These Models take "
                f"{layout.shape} with {width}. Pass the layout that was fitted. For plain rows, "
                "pass groups, or give X an axis of length 1 to project them by every member."
            )


def models_of(result: Result, layout: Layout) -> Models:
    models = object.__new__(Models)
    vars(models).update(_result=result, _layout=layout, _kept={})
    return models


def check_shared_count(n_components: Any) -> int | None:
    count = check_count(n_components)
    if isinstance(count, float | str):
        raise ValueError(
            f"n_components={brief(n_components)} would give each member a count of its own. Pass "
            "one count, or None and then models[i].truncate(...) for a member."
        )
    return count


_DERIVED = {"ratio": shared.ratios, "singular_values": shared.singular_values}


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
