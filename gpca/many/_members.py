"""A stack, seen as members × rows × features whatever its layout, and read a piece at a time."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, Array, Engine, as_numpy, engine_of, sparse
from gpca._direct import MOST_NUMBERS
from gpca._inputs import (
    ArrayTable,
    Table,
    aligned_shape,
    as_array,
    as_table,
    host_numbers,
    is_batches,
    is_dask,
    is_frame,
    spans,
)
from gpca._inputs.weights import LARGEST_WEIGHT, check_frequencies
from gpca._moments import Moments
from gpca._result import Shape, name_member
from gpca._warnings import BadValue, brief

# Numbers in a piece. With fewer, threads queue for the GIL, and with more they leave the cache.
PIECE = 2**18
# Numbers in a member that is read whole. On a CPU, the solvers fit a larger one sooner.
_LARGEST_ON_CPU, _LARGEST_ON_GPU = MOST_NUMBERS, 2**24
_EIGH = 10  # For each entry, a small `eigh` takes as long as summarising so many numbers, or more.
_COPIES = 4  # Of a piece in float64, that are held at once.
# A batched `eigh` on CUDA has refused from about 2¹⁵ matrices in torch, and 2²¹ in CuPy. In CuPy,
# a matrix of fewer than 32 rows gets the workspace of one that has 32.
_MOST_MEMBERS, _LEAST_ON_GPU = 2**14, 32 * 32


def check_per_axis(per_axis: Any) -> Shape | None:
    if per_axis is None:
        return None
    axes = tuple(per_axis) if isinstance(per_axis, tuple | list) else (per_axis,)
    if any(isinstance(axis, bool) or not isinstance(axis, numbers.Integral) for axis in axes):
        raise TypeError(
            f"per_axis={brief(per_axis)} is not an axis. Pass an integer or a tuple of them."
        )
    return tuple(map(int, axes))


def order_of_axes(shape: Shape, per_axis: Shape | None) -> tuple[Shape, int]:
    """The members' axes, then the rows' and the features', and how many of them are members'."""
    ndim = len(shape)
    given = tuple(range(ndim - 2)) if per_axis is None else per_axis
    axes = tuple(axis + ndim * (axis < 0) for axis in given)
    if not all(0 <= axis < ndim - 1 for axis in axes) or len(set(axes)) < len(axes):
        raise ValueError(
            f"per_axis={given} doesn't suit X, whose shape is {shape}. Pass distinct axes of X "
            "other than the last, which holds the features."
        )
    return (*axes, *(axis for axis in range(ndim) if axis not in axes)), len(axes)


class Members:
    """The members are numbered in C order, and so are the rows of each.

    Args:
        has_graph: Whether a tensor's graph may be wanted. If not, one on the CPU is read as a NumPy
            array, which is quicker. Its `home` is then the host, and torch is only its `owner`.
    """

    def __init__(
        self, X: Any, per_axis: Shape | None, sample_weight: Any = None, *, has_graph: bool = True
    ) -> None:
        self.owner = engine_of(array := as_stack(X))
        self.given = array = array if has_graph else as_numpy(array)
        self.home, self.given_shape = engine_of(array), tuple(map(int, array.shape))
        values = "X.astype(float).filled(nan)" if isinstance(X, np.ma.MaskedArray) else "X"
        self._sound_rows = f"isfinite({values}).all(-1)"  # The expression that marks them.
        if not self.given_shape or not self.given_shape[-1]:
            raise ValueError(f"X has shape {self.given_shape}, and so no features.")
        self.order, n_axes = order_of_axes(self.given_shape, per_axis)
        # A negative axis stays so, for a later array that has more or fewer axes before it.
        self.per_axis = self.order[:n_axes] if per_axis is None else per_axis
        moved = tuple(self.given_shape[axis] for axis in self.order)
        self.shape, self.row_shape, self.width = moved[:n_axes], moved[n_axes:-1], moved[-1]
        self.count, self.n_rows = math.prod(self.shape), math.prod(self.row_shape)
        self._array = self.arranged(array)
        self.table = as_table(self._array, -1)
        self._weights = None if sample_weight is None else self._checked_weights(sample_weight)

    def arranged(self, array: Array) -> Array:
        """A view of an array that has the layout of X, with at least one axis of rows."""
        home = engine_of(array)
        with home.scope():
            if self.order != tuple(sorted(self.order)):
                array = home.xp.permute_dims(array, self.order)
            return array if self.row_shape else array[..., None, :]

    def broadcast_to(self, shape: Shape) -> "Members":
        """The same rows for each member, along those of the members' axes that have length 1."""
        with self.home.scope():
            whole = self.table.read(slice(0, self.table.n_rows)) if self.n_rows else self._array
            whole = self.home.xp.reshape(whole, (*self.shape, *self.row_shape, self.width))
            moved = self.home.xp.broadcast_to(whole, (*shape, *self.row_shape, self.width))
            return Members(self.home.xp.permute_dims(moved, self._reverse), self.per_axis)

    @property
    def _reverse(self) -> Shape:
        return tuple(np.argsort(self.order).tolist())

    @property
    def has_rounded_integers(self) -> bool:
        """Whether large integers are rounded as they are read. Those of a plain array aren't."""
        table = self.table
        return table.has_int64 and (table.has_mask or not table.dtype.endswith("int64"))

    def name(self, member: int) -> str:
        return name_member(self.shape, member)

    def counts(self) -> tuple[Any, Any]:
        """Each member's number of rows that take part, and their total weight, or that of all."""
        if self._weights is None:
            return self.n_rows, float(self.n_rows)
        axes = tuple(range(len(self.shape), self._weights.ndim))
        totals = np.reshape(self._weights.sum(axes, np.float64), -1)
        if self._weights.dtype == np.bool_:
            return totals.astype(np.int64), totals
        if totals.size and not totals.max() < LARGEST_WEIGHT:
            raise ValueError(
                f"The weights of {self.name(int(totals.argmax()))} sum to {totals.max():g}. They "
                "are frequencies, so scale them to sum to the number of rows."
            )
        return np.reshape(np.count_nonzero(self._weights, axes), -1), totals

    # Pieces

    def row_spans(self, engine: Engine, least: int = 0) -> list[slice]:
        """One span, unless a member is too large. Each then has twice `least` numbers or more."""
        most = _LARGEST_ON_CPU
        if engine.on_gpu:
            most = min(_LARGEST_ON_GPU, engine.block_rows(1, 1, self.home))
        return spans(self.n_rows, max(1, max(most, 2 * least) // self.width))

    def spread(
        self,
        engine: Engine,
        task: Callable[[slice, list[slice]], None],
        least: int = 0,
        side: int = 0,
    ) -> None:
        """Run `task` on each piece, with its spans of rows.

        A member needs `least` numbers, and an `eigh` of this `side`.
        """
        parts = self.row_spans(engine, least)
        size = max(parts[0].stop * self.width if parts else 0, least)
        most = _MOST_MEMBERS if len(parts) < 2 else 1
        in_pieces(engine, self.count, size, lambda piece: task(piece, parts), self.home, most, side)

    def read(self, engine: Engine, members: slice, rows: slice | None = None) -> Array:
        """(members, rows, features) on the engine. Only one member's rows can be read in part."""
        with self.home.scope():
            block = self.home.detach(self.table.read(self.flat(members, rows)))
        return _by_member(engine, engine.adopt(block, self.home), members)

    def read_weights(
        self, engine: Engine, members: slice, rows: slice | None = None
    ) -> Array | None:
        if self._weights is None:
            return None
        block = ArrayTable(self._weights[..., None], -1).read(self.flat(members, rows))
        return engine.from_host(_by_member(HOST, block, members)[..., 0].astype(np.float64))

    def whole(self) -> Array:
        """(members, rows, features) at home, with a tensor's graph."""
        return self.home.xp.reshape(self._array, (self.count, self.n_rows, self.width))

    def restored(self, result: Array) -> Array:
        """The reverse of `whole`, for any number of features."""
        xp, shape = self.home.xp, (*self.shape, *self.row_shape, result.shape[-1])
        return xp.permute_dims(xp.reshape(result, shape), self._reverse)

    def flat(self, members: slice, rows: slice | None = None) -> slice:
        """Where these rows are in `table`."""
        start, stop = (0, self.n_rows) if rows is None else (rows.start, rows.stop)
        return slice(members.start * self.n_rows + start, (members.stop - 1) * self.n_rows + stop)

    def alone(self, member: int) -> tuple[Table, NDArray[Any] | None]:
        """One member's rows and weights, with no copy."""
        index: Any = (*map(int, np.unravel_index(member, self.shape)), ...)
        with self.home.scope():
            table = as_table(self._array[index], -1)
        return table, None if self._weights is None else self._weights[index]

    # Bad input

    def index_of(self, member: int, row: int, column: int) -> tuple[int, ...]:
        """Where a value is in X."""
        place = np.unravel_index(member * self.n_rows + row, self.shape + self.row_shape)
        moved = [*map(int, place), int(column)]
        return tuple(moved[axis] for axis in self._reverse)

    def refuse_bad_value(self, member: int) -> None:
        """Raise if a row of this member that takes part holds NaN or infinity."""
        one = slice(member, member + 1)
        for rows in self.row_spans(HOST):
            values, weights = self.read(HOST, one, rows)[0], self.read_weights(HOST, one, rows)
            is_bad = ~np.isfinite(values) & (True if weights is None else weights.T > 0)
            if is_bad.any():
                row, column = np.argwhere(is_bad)[0]
                index = self.index_of(member, rows.start + row, column)
                is_nan = bool(np.isnan(values[row, column]))
                where = f", in {self.name(member)}" if self.shape else ""
                raise BadValue(
                    f"X has {'NaN' if is_nan else 'infinity'} at index {index}{where}.",
                    f"To leave such rows out, pass sample_weight={self._sound_rows}.",
                    is_nan,
                ) from None

    def _checked_weights(self, sample_weight: Any) -> NDArray[Any] | None:
        weights, rows = host_numbers(sample_weight, "sample_weight"), self.given_shape[:-1]
        weights = weights.reshape(aligned_shape(weights.shape, rows))
        if weights.dtype == np.bool_ and weights.all():
            return None
        check_frequencies(weights)
        return np.asarray(self.arranged(np.broadcast_to(weights, rows)[..., None])[..., 0])


def in_pieces(
    engine: Engine,
    count: int,
    size: int,
    task: Callable[[slice], None],
    source: Engine,
    most: int = _MOST_MEMBERS,
    side: int = 0,
) -> None:
    """Run `task` on spans of `count` members, which have `size` numbers and an `eigh` each."""
    step = PIECE // max(1, size)
    if engine.on_gpu:
        step = engine.block_rows(max(size, _LEAST_ON_GPU), 1, source)
    step = max(1, min(step, most))
    if not engine.on_gpu and (count > step or count * _EIGH * side**2 > PIECE):
        # An even number of equal pieces, for the threads.
        step = math.ceil(count / (2 * math.ceil(count / step / 2)))

    def run(pieces: Iterable[slice]) -> None:
        for piece in pieces:
            task(piece)

    if source != engine:
        source.wait()  # Other threads and devices read it on other streams.
    engine.spread(run, spans(count, step), 8 * _COPIES * step * size)


def _by_member(engine: Engine, block: Array, members: slice) -> Array:
    count = members.stop - members.start
    return engine.xp.reshape(block, (count, block.shape[0] // count, block.shape[1]))


def as_stack(X: Any) -> Array:
    if isinstance(X, Moments):
        raise TypeError("X is a gpca.Moments, which is one table. Pass it to gpca.fit.")
    if is_batches(X) and not isinstance(X, list | tuple):
        raise TypeError(
            f"X is a {type(X).__name__}, not an array. Pass each of its batches to "
            "gpca.many.Moments.update, and fit the Moments."
        )
    if sparse.is_sparse(X) or is_frame(X) or is_dask(X):
        raise TypeError(
            f"X is a {type(X).__name__}, and gpca.many takes a dense array. Convert it to one, or "
            "pass it to gpca.fit for a single PCA."
        )
    if getattr(X, "is_nested", False) is True:
        raise TypeError(
            "X is a nested (jagged) tensor. Pass torch.cat(X.unbind()), and the number of each "
            "row's member as groups."
        )
    if isinstance(X, list | tuple):
        _check_alike(X)
    array = as_array(X)
    return array.to_numpy() if hasattr(array, "to_numpy") else array


def _check_alike(members: Sequence[Any]) -> None:
    if len({getattr(member, "shape", None) for member in members}) > 1:
        raise ValueError(
            "The members of X differ in shape. Join their rows, and pass the number of each "
            "row's member as groups."
        )
    if len({tuple(map(str, getattr(member, "columns", ()))) for member in members}) > 1:
        raise ValueError(
            "The members of X differ in their columns' names or order, and gpca.many reads columns "
            "by position. Select the same ones from each, as in [frame[names] for frame in X]."
        )
