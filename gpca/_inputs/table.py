"""What every kind of input looks like to the rest of gpca: rows of numbers, read in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from gpca._backends import HOST, Array, Engine, HostArray
from gpca._inputs.names import Names, are_few, name_column

ALL = slice(None)
READ_LIMIT = 2**23  # The most numbers that a read takes in order to stay aligned.

# Coarser floats are taken to be this fine wherever a result hangs on it, such as which axes are
# null. So widening them to float32 changes no number.
SINGLE_EPSILON, DOUBLE_EPSILON = 2.0**-23, 2.0**-52

# The dtypes whose whole numbers float64 may round. Python's own integers count as "decimal".
_BEYOND_NUMPY = frozenset({"int128", "uint128", "decimal"})
LONG_INTEGERS = _BEYOND_NUMPY | {"int64", "uint64"}

_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow", "datasets", "narwhals", "xarray")


class Table(ABC):
    """Rows that can be read again, in any order. The data is never written to."""

    n_rows: int
    width: int
    dtype: str
    home: Engine = HOST
    names: Names | None = None
    index: Any = None  # The labels of the rows, if they come from pandas or xarray.
    feature_dim: str | None = None  # The name of a DataArray's dimension of features.
    feature_axis = 1
    inner_axis: int | None = None  # The one axis of features, as given, if it is not the last.
    array: Any = None  # The storage, if it is one dense array.
    has_width = True  # False for a column of nothing but null vectors, which suits any width.
    has_int64 = False  # Whether any value may be an integer that float64 would round.
    origin: HostArray | None = None  # What has been subtracted from each row that is read.
    has_mask = False  # Whether a NaN that is read may stand for a masked cell.
    is_sparse = False
    density = 1.0
    # Reads are cheapest in multiples of this many rows, and of this many columns.
    row_grain = 1
    column_grain = 1
    read_cost = 0.0  # Of fetching one number, in multiply-adds. A view of memory is free.

    @abstractmethod
    def read(self, rows: slice, columns: slice = ALL) -> Array:
        """A 2-D block on `home`: dense, or CSR with no repeated entry."""

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of an array with one number for each row."""
        return (self.n_rows,)

    def shape_with(self, width: int) -> tuple[int, ...]:
        """The shape of a result that has `width` numbers for each row."""
        return (*self.row_shape[: self.feature_axis], width, *self.row_shape[self.feature_axis :])

    def slabs(self, rows: slice) -> list[slice]:
        """These rows, in runs that are small enough to be read at their full width."""
        step = max(1, READ_LIMIT // max(1, self.width))
        return [slice(at, min(at + step, rows.stop)) for at in range(rows.start, rows.stop, step)]

    def before_reading(self) -> "Table":
        """The table as far as it is known without a read, which only a `ReaderTable` needs."""
        return self

    def wrap(self, result: Array, names: Names | None) -> Any:
        """The result as the kind of thing that came in."""
        return result

    def column_name(self, column: int) -> str:
        return name_column(self.names, column)

    def locate(self, row: int, column: int) -> str:
        return f"row {row}, {self.column_name(column)}"

    def line_without_empty(self, columns: list[int]) -> str | None:
        """The expression for X without these empty columns, if its library has a short one."""
        return self._line_without(columns) if are_few(columns) else self._line_without_empty()

    def _line_without(self, columns: list[int]) -> str | None:
        return None

    def _line_without_empty(self) -> str | None:
        return None

    @property
    def is_narrow_float(self) -> bool:
        return "float" in self.dtype and self.dtype != "float64"

    @property
    def fits_single(self) -> bool:
        """Whether float32 holds every value exactly."""
        return promote([self.dtype, "float32"]) == "float32"

    @property
    def exact_dtype(self) -> str:
        return "float32" if self.fits_single else "float64"

    @property
    def epsilon(self) -> float:
        """The relative spacing of the values' dtype. It is 0 for integers, which are exact."""
        return epsilon_of(self.dtype)


def epsilon_of(dtype: str) -> float:
    if dtype.startswith("float8"):  # Its name has the bits of its mantissa, as in float8_e4m3fn.
        return 2.0 ** -int(dtype.partition("m")[2][0])
    coarse = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": SINGLE_EPSILON}
    return coarse.get(dtype, DOUBLE_EPSILON if "float" in dtype else 0.0)


def finest(*epsilons: float) -> float:
    """The epsilon of a mixture. Beside floats, integers count as float64."""
    return max(min(epsilons), DOUBLE_EPSILON * any(epsilons))


def library_of(value: object) -> str | None:
    """Which of the libraries of tables made the value or its base class. Nothing is imported."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def promote(dtypes: Iterable[str]) -> str:
    """The dtype in which a mixture is read."""
    distinct = {"float64" if name in _BEYOND_NUMPY else name for name in dtypes}
    if len(distinct) == 1:
        return distinct.pop()
    wide = distinct & {"float64", "int32", "uint32", "int64", "uint64"}
    return "float32" if not wide and any("float" in name for name in distinct) else "float64"
