"""Dense arrays of any library and any number of dimensions, in memory or on disk."""

import contextlib
import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpca._backends import HOST, Array, engine_of
from gpca._backends.base import Item
from gpca._inputs.axes import FeatureAxis, as_axes, check_feature_axes
from gpca._inputs.table import ALL, READ_LIMIT, Table
from gpca._inputs.values import floats_of_objects, real_dtype, refuse_unreadable, with_nan

# What it costs to fetch one number, in multiply-adds, for the choice of solver.
_COST_OF_DISK = 300.0
_COST_OF_HALF = 80.0  # NumPy widens float16 in software.
_COST_OF_CAST = 20.0


class ArrayTable(Table):
    """Some axes hold the features, and the others the rows. Each set is flattened in C order."""

    def __init__(self, array: Any, feature_axis: FeatureAxis = None) -> None:
        self.array = plain(array)
        self.dtype = real_dtype(self.array.dtype)
        self.has_int64 = self.dtype.endswith("int64") or getattr(array.dtype, "kind", "") == "O"
        self.home = engine_of(array)
        self.shape = shape = tuple(map(int, array.shape))
        self.axes = check_feature_axes(shape, feature_axis)
        self._row_axes = tuple(axis for axis in range(len(shape)) if axis not in self.axes)
        self.feature_axis, self.feature_shape = min(self.axes), tuple(shape[i] for i in self.axes)
        if len(self.axes) == 1 and len(shape) > max(2, self.axes[0] + 1):
            (self.inner_axis,) = as_axes(feature_axis)
        self.width = math.prod(self.feature_shape)
        self._others = tuple(shape[axis] for axis in self._row_axes)
        self._is_matrix = self.axes == (1,) and len(shape) == 2
        self.n_rows = math.prod(self._others)
        self._on_disk = self.home == HOST and not isinstance(self.array, np.ndarray)
        # Nothing says that an unknown reader is safe to share between threads.
        self._lock = threading.Lock() if self._on_disk else contextlib.nullcontext()
        self._find_grain()
        if self._on_disk:
            self.read_cost = _COST_OF_DISK
        elif self.dtype not in ("float32", "float64"):
            self.read_cost = _COST_OF_HALF if self.dtype == "float16" else _COST_OF_CAST

    def _find_grain(self) -> None:
        """Reads should take whole slices of the first axis and, on disk, whole chunks."""
        grain = math.prod(self._others[1:])
        chunks = getattr(self.array, "chunks", None) if self._on_disk else None
        if chunks and all(isinstance(size, int) for size in chunks):
            grain *= chunks[self._row_axes[0]]
            self.column_grain = chunks[self.axes[0]] * math.prod(self.feature_shape[1:])
        self.row_grain = max(1, min(grain, READ_LIMIT // max(1, self.width)))

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._others

    def locate(self, row: int, column: int) -> str:
        where = super().locate(row, column)
        if len(self._others) == len(self.axes) == 1:
            return where
        places = (
            *np.unravel_index(row, self._others),
            *np.unravel_index(column, self.feature_shape),
        )
        return f"{where} (index {self._placed(map(int, places))})"

    def _line_without(self, columns: list[int]) -> str | None:
        if not isinstance(self.array, np.ndarray):
            return None
        return f"numpy.delete(X, {columns}, axis={self.feature_axis})"

    def _line_without_empty(self) -> str | None:
        if not isinstance(self.array, np.ndarray):
            return None
        return f"X.compress((X == X).any(axis={self._shown_row_axes}), axis={self.feature_axis})"

    @property
    def _shown_row_axes(self) -> int | tuple[int, ...]:
        return self._row_axes[0] if len(self._row_axes) == 1 else self._row_axes

    def line_without_empty(self, columns: list[int]) -> str | None:
        return super().line_without_empty(columns) if len(self.axes) == 1 else None

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if self._is_matrix:
            return self._fetch((rows, columns))
        sides: list[tuple[slice, ...]] = [(columns,)]
        if len(self.axes) > 1:
            sides = list(_boxes(self.feature_shape, *columns.indices(self.width)[:2]))
        strips = [
            self._joined([self._flat(box + side) for side in sides], axis=1)
            for box in _boxes(self._others, rows.start, rows.stop)
        ]
        return self._joined(strips, axis=0)

    def write(self, rows: slice, block: Array) -> None:
        """Store a block. Only a result or an `out` is ever written to."""
        xp, done = self.home.xp, 0
        for box in _boxes(self._others, rows.start, rows.stop):
            shape = tuple(side.stop - side.start for side in box)
            part = block[done : done + math.prod(shape), :]
            done += math.prod(shape)
            part = xp.reshape(part, shape + self.feature_shape)
            part = xp.permute_dims(part, self._placed(range(part.ndim)))
            with self._lock:
                self.array[self._placed(box + (ALL,) * len(self.axes))] = part

    def _placed(self, items: Iterable[Item]) -> tuple[Item, ...]:
        """Items for the rows' axes and then the features', in the order of the array's axes."""
        by_axis = dict(zip(self._row_axes + self.axes, items, strict=True))
        return tuple(by_axis[axis] for axis in sorted(by_axis))

    def _flat(self, box: tuple[slice, ...]) -> Array:
        xp = self.home.xp
        part = xp.permute_dims(self._fetch(self._placed(box)), self._row_axes + self.axes)
        return xp.reshape(part, (-1, math.prod(part.shape[len(self._others) :])))

    def _joined(self, parts: list[Array], axis: int) -> Array:
        return parts[0] if len(parts) == 1 else self.home.xp.concat(parts, axis=axis)

    def _fetch(self, index: tuple[slice, ...]) -> Array:
        if not self._on_disk:
            return self.array[index]
        with self._lock:
            return self._as_block(self.array[index])

    def _as_block(self, part: Any) -> Array:
        """What a reader gave, as a plain array. That of netCDF masks the cells that are missing."""
        part = np.asanyarray(part)
        if not isinstance(part, np.ma.MaskedArray):
            return plain(part)
        self.has_mask |= bool(np.ma.is_masked(part))
        return with_nan(part, self.exact_dtype)


def plain(array: Any) -> Any:
    """The array as plain numbers, free of the subclasses that change what operators mean."""
    if not isinstance(array, np.ndarray):
        refuse_unreadable(array)
        return array
    return floats_of_objects(np.asarray(array)) if array.dtype == object else np.asarray(array)


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Cover a range of the flattened shape with a few boxes, in order."""
    inner = math.prod(shape[1:])
    while start < stop:
        index, within = divmod(start, inner)
        if not within and (whole := (stop - start) // inner):
            yield (slice(index, index + whole), *(slice(0, size) for size in shape[1:]))
            start += whole * inner
        else:
            length = min(inner - within, stop - start)
            for box in _boxes(shape[1:], within, within + length):
                yield (slice(index, index + 1), *box)
            start += length
