"""Run a function of rows over any input, block by block, and return the same kind of thing."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpca._backends import (
    HOST,
    Array,
    Device,
    Engine,
    choose_engine,
    engine_of,
    guarded,
    is_plain_tensor,
    sparse,
    usable_device,
)
from gpca._inputs import (
    ArrayTable,
    Block,
    FeatureAxis,
    Names,
    Rows,
    Table,
    as_array,
    as_table,
    check_width,
    each_batch,
    in_batch,
    is_array_like,
    is_batches,
    is_dask,
    is_last_axis,
    partitions,
)
from gpca._inputs.labelled import features_last
from gpca._projection.affine import Affine

_LEAST_ROWS = 512
_SMALL = 2**19  # Numbers, in or out. So few make one block, which needs no plan.


class Function(Protocol):
    @property
    def widths(self) -> tuple[int, int]:
        """The length of a row before and after."""

    @property
    def needs_double(self) -> bool:
        """Whether float32 arithmetic would be too coarse."""

    def on(self, engine: Engine, single: bool) -> Callable[[Array], Array]:
        """The function of blocks on a device."""


class _Ready(NamedTuple):
    apply: Callable[[Array], Array]
    is_precise: Callable[[], bool]  # Whether products in the data's own dtype will do at present.
    width: int
    most_rows: int  # That are few enough to take at once.


@dataclass(frozen=True)
class RowMap:
    function: Function
    names_in: Names | None
    names_out: Names | None
    expected: str  # For the error about another width: "X has 3 columns, but {expected} 4".
    picks_columns: bool = True  # Whether a frame may have other columns than `names_in`.
    feature_dim: str | None = None  # The dimension of a DataArray that holds the features.

    @functools.cached_property
    def _known(self) -> dict[object, "_Ready"]:
        """The function for each device and dtype that `_run_whole` has met."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def run(self, data: Any, feature_axis: FeatureAxis, device: Device, out: Any = None) -> Any:
        """Call it only from what `torch.compile` doesn't trace."""
        is_plain = device is None and out is None and is_plain_tensor(data)
        if is_plain and (result := self._run_whole(data, feature_axis)) is not None:
            return result  # It has changed no state that would need a guard.
        return self._run(data, feature_axis, device, out)

    @guarded
    def _run(self, data: Any, feature_axis: FeatureAxis, device: Device, out: Any) -> Any:
        if device is None and out is None and type(data) is np.ndarray and data.dtype.char in "fd":
            with HOST.scope():
                if (result := self._run_whole(data, feature_axis)) is not None:
                    return result.astype(data.dtype.char, copy=False)
        if self.feature_dim is not None:
            data = features_last(data, self.feature_dim, feature_axis)
        if not is_dask(data) and not is_batches(data):
            return self._run_now(data, feature_axis, device, out)
        if out is not None:
            raise ValueError(
                "out can't be used with batches or Dask, whose results are lazy. Leave it out, "
                "and store each result as it comes."
            )
        if is_dask(data):
            data = partitions.with_vectors_as_rows(data)
            return partitions.map_rows(data, self, self.function.widths, feature_axis, device)
        return self._run_lazily(data, feature_axis, usable_device(device))

    def _run_whole(self, data: Any, feature_axis: FeatureAxis) -> Array | None:
        """The result with no plan, for an array or a tensor that needs neither blocks nor casts."""
        key, shape = (data.device, data.itemsize), data.shape
        apply, is_precise, width, most_rows = self._known.get(key) or self._prepare(key, data)
        is_matrix = len(shape) == 2
        if not (shape and is_last_axis(feature_axis, len(shape) + (len(shape) == 1))):
            return None
        n_rows = shape[0] if is_matrix else math.prod(shape[:-1])
        if not (shape[-1] == width and n_rows and is_precise()):
            return None
        if n_rows > most_rows:  # torch spreads a product over the cores well, and NumPy doesn't.
            is_one_product = isinstance(self.function, Affine) and self.function.is_one_product
            if not (is_one_product and getattr(data, "is_cpu", False) and data.is_contiguous()):
                return None
        if is_matrix:
            return apply(data)
        return apply(data.reshape(-1, width)).reshape(*shape[:-1], self.function.widths[1])

    @guarded
    def _prepare(self, key: object, data: Any) -> "_Ready":
        engine, function, is_single = engine_of(data), self.function, data.itemsize == 4
        is_enough = not (is_single and function.needs_double)
        ready = _Ready(
            function.on(engine, is_single and is_enough),
            engine.has_true_single if is_single and is_enough else lambda: is_enough,
            function.widths[0],
            _SMALL // max(function.widths),
        )
        if not engine.is_tracing():
            self._known[key] = ready
        return ready

    def _run_lazily(
        self, batches: Iterable[Any], feature_axis: FeatureAxis, device: Device
    ) -> Iterator[Any]:
        for index, batch in each_batch(batches):
            with in_batch(index):
                result = self._run(batch, feature_axis, device, None)
            yield result

    def _run_now(self, data: Any, feature_axis: FeatureAxis, device: Device, out: Any) -> Any:
        if is_array_like(data) and len((data := as_array(data)).shape) == 1:
            return self._run_one_row(data, feature_axis, device, out)
        table = as_table(data, feature_axis, self.names_in, pick=self.picks_columns)
        check_width(table, self.function.widths[0], self.expected)
        result = _map_table(self.function, table, device, out)
        return table.wrap(result, self.names_out) if out is None else out

    def _run_one_row(self, row: Any, feature_axis: FeatureAxis, device: Device, out: Any) -> Any:
        if feature_axis not in (None, 0, -1, (0,), (-1,)):
            raise ValueError(f"One row has no axis {feature_axis}. Leave out feature_axis.")
        if out is not None:
            _check_out_shape(out, (self.function.widths[1],))
        target = None if out is None else out[None, :]
        if hasattr(row, "iloc"):  # A pandas row: its index holds the names.
            frame = row.to_frame().T.infer_objects()
            result = self._run_now(frame, None, device, target)
            return result.iloc[0] if out is None else out
        if sparse.is_sparse(row):
            row = row.reshape((1, -1))
        elif hasattr(type(row), "expand_dims"):  # A DataArray: its coordinate holds the names.
            row = row.expand_dims(f"rows of {row.dims[0]}")
        else:
            row = (np.asarray(row) if hasattr(row, "to_numpy") else row)[None, :]
        result = self._run_now(row, None, device, target)
        return result[0, :] if out is None else out


def _map_table(function: Function, table: Table, device: Device, out: Any) -> Array:
    # Uploading takes longer than the product, so "auto" leaves the data where it is.
    home, width = table.home, function.widths[1]
    engine = choose_engine(device, home, work=0)
    single = table.is_narrow_float and not function.needs_double and engine.has_true_single()
    if not single and not engine.has_double():
        engine = choose_engine("cpu", home)
    if table.is_sparse:
        engine = engine.for_products(table.n_rows * table.width * table.density * width)
    dtype = "float64" if not table.is_narrow_float and home.has_double() else "float32"
    target = None if out is None else _check_out(out, table, width)
    with engine.scope():
        rows = Rows(table, engine, detach=out is not None)
        apply = function.on(engine, single)
        least = max(1, min(_LEAST_ROWS, 2**22 // max(table.width, width)))
        step = min(rows.step(least), engine.block_rows(width, least, home))
        if target is None:
            with home.scope():
                if table.n_rows and (table.n_rows <= step or home.needs_whole(table.array)):
                    return _map_whole(rows, apply, dtype)
                out = home.empty(*table.shape_with(width), dtype=getattr(home.xp, dtype))
            target = ArrayTable(out, table.feature_axis)
        _fill(target, rows, apply, step)
    return out


def _map_whole(rows: Rows, apply: Callable[[Array], Array], dtype: str) -> Array:
    table, xp = rows.table, rows.table.home.xp

    def collect(blocks: Iterator[Block]) -> list[Array]:
        with rows.engine.scope():
            return [_deliver(apply(block.data), rows.engine, table.home, dtype) for block in blocks]

    ((whole,),) = rows.scan(collect, table.n_rows)
    if table.row_shape == (table.n_rows,) and table.feature_axis == 1:
        return whole
    return xp.moveaxis(xp.reshape(whole, (*table.row_shape, -1)), -1, table.feature_axis)


def _fill(target: ArrayTable, rows: Rows, apply: Callable[[Array], Array], step: int) -> None:
    dtype = "float32" if target.is_narrow_float else "float64"

    def store(blocks: Iterator[Block]) -> None:
        for block in blocks:
            result = _deliver(apply(block.data), rows.engine, target.home, dtype)
            with target.home.scope():
                target.write(block.span, result)
        if target.home != rows.engine:
            target.home.wait()  # This thread's stream may not be the caller's.

    rows.scan(store, step)


def _deliver(result: Array, engine: Engine, home: Engine, dtype: str) -> Array:
    return home.adopt(engine.cast(result, getattr(engine.xp, dtype)), engine)


def _check_out_shape(out: Any, shape: tuple[int, ...]) -> None:
    remedy = f"Pass a writable float array of shape {shape}"
    is_array = all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__"))
    if (
        not is_array
        or sparse.is_sparse(out)
        or "float" not in str(out.dtype) + getattr(out.dtype, "name", "")
    ):
        raise TypeError(f"out is not a dense array of floats. {remedy}.")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}. {remedy}.")


def _check_out(out: Any, table: Table, width: int) -> ArrayTable:
    # A result that is as wide as the rows may go into an array of their own shape.
    shape = tuple(getattr(out, "shape", ()))
    if isinstance(table, ArrayTable) and (width, shape) == (table.width, table.shape):
        _check_out_shape(out, table.shape)
        target = ArrayTable(out, table.axes)
    else:
        _check_out_shape(out, table.shape_with(width))
        target = ArrayTable(out, table.feature_axis)
    if not target.home.can_write(target.array):
        raise ValueError("out is read-only. Pass a writable array.")
    if target.home == table.home and table.home.overlap(table.array, target.array):
        raise ValueError("out shares memory with the input, which is never changed. Pass a copy.")
    return target
