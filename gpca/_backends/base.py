"""What the numerics need beyond the array API, defined portably.

A library's subclass may replace any of these with a faster equivalent. None knows of PCA.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from gpca._backends.memory import free_host_memory
from gpca._backends.room import check_room, check_room_on_host, square_bytes
from gpca._backends.traits import CPU, GPU, Traits

Array: TypeAlias = Any  # An array of any library that follows the array API standard.
HostArray: TypeAlias = NDArray[np.float64]
Item = TypeVar("Item")
Result = TypeVar("Result")

SMALLEST_NORMAL = 2.0**-1022  # Of float64.

_SLAB_ROWS = 512  # The float32 sums of 2,048 rows of float16 or bfloat16 data round too badly.
_GROUPS = 512  # Enough partial results to keep every processor of a large GPU busy.


class Engine:
    """One array library on one device."""

    on_gpu = False
    has_sparse = False
    _has_asked_driver = False  # Whether `likely_free_memory` allows for other programs on a GPU.

    def __init__(self, name: str, device: str, xp: Any, place: Any) -> None:
        self.name = self.backend = name  # The second is what users are told.
        self.device = device
        self.xp = xp
        self.place = place  # The library's own object for the device.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and (self.name, self.device) == (other.name, other.device)

    def __hash__(self) -> int:
        return hash((self.name, self.device))

    # Capabilities

    def scope(self) -> AbstractContextManager[Any]:
        """The context in which all work on this device runs."""
        # A subclass's scope is a generator. If Ctrl-C abandoned an inner one, then collecting it
        # would bring back the outer one's silence, so only the outermost changes the state.
        if set(np.geterr().values()) == {"ignore"}:
            return nullcontext()
        return np.errstate(all="ignore")  # Results are checked, so NaN need not warn.

    def has_double(self) -> bool:
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.place)

    def can_write(self, array: Array) -> bool:
        return bool(array_api_compat.is_writeable_array(array))

    def can_fit(self) -> bool:
        """Whether the device has float64 arrays that can be written to."""
        return self.has_double() and self.can_write(self.zeros(1))

    def has_true_single(self) -> bool:
        """Whether float32 products keep all 24 bits at present."""
        return True

    @property
    def traits(self) -> Traits:
        return GPU if self.on_gpu else CPU

    @property
    def fused(self) -> Any:
        """The module of compiled loops that replaces the sparse library's products, if any."""
        return None

    def for_products(self, work: float) -> "Engine":
        """The engine to use for this many multiply-adds of sparse data with thin matrices."""
        return self

    def free_memory(self) -> int:
        return free_host_memory()

    def likely_free_memory(self) -> int:
        """The same, as far as it is known without asking a GPU's driver, which is slow."""
        return self.free_memory()

    def block_rows(self, width: int, least: int, source: "Engine") -> int:
        """How many rows of this width to work on at a time, when they come from the source."""
        width = max(1, width)
        if not self.on_gpu:  # Blocks that stay in the cache, and sums that stay short.
            return min(max(2**19 // width, least), 2**14)
        # Each block costs some forty launches, so blocks are large. Uploads are smaller, to overlap
        # the work, and so are blocks for a card that other programs may have filled.
        most = 2**24 if source != self else 2**28 if self._has_asked_driver else 2**26
        # The steps of a pass hold up to 48 bytes for each number, and may take half the memory.
        return max(1, min(most, self.likely_free_memory() // 96) // width)

    # Creating and moving arrays

    def zeros(self, *shape: int, dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.place)

    def empty(self, *shape: int, dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype=dtype or self.xp.float64, device=self.place)

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, device=self.place)

    def random_normal(self, seed: int, *shape: int) -> Array:
        """Normal float32 numbers from a private host generator: the same on every device."""
        return self.from_host(np.random.default_rng(seed).standard_normal(shape, np.float32))

    def from_host(self, array: Any) -> Array:
        return self.xp.asarray(array, device=self.place)

    def to_host(self, array: Array) -> Any:
        if "bfloat" in str(array.dtype) or "float8" in str(array.dtype):  # Unknown to NumPy.
            array = self.xp.astype(array, self.xp.float32)
        return np.asarray(array) if self.on_gpu else np.from_dlpack(array)

    def fetch(self, *arrays: Array) -> HostArray:
        """Small float64 arrays of one shape, stacked on the host after a single wait."""
        stacked: HostArray = self.to_host(self.xp.stack(arrays))
        return stacked

    def adopt(self, array: Array, source: "Engine") -> Array:
        """An array of the source's, on this device."""
        return array if source == self else self.from_host(source.to_host(array))

    def stream(self, blocks: Iterable[Array], source: "Engine") -> Generator[Array, None, None]:
        """Adopt each block in turn. A block is valid only until the next is asked for."""
        for block in blocks:
            yield self.adopt(block, source)

    def wait(self) -> None:
        """Return once the work queued so far has finished."""

    def mark(self) -> Callable[[], None]:
        """Note the work queued so far. Work queued after the result is called comes after that.

        The two may be on different streams or threads. Neither call waits for the device.
        """
        return lambda: None

    def peek(self, array: Array) -> Callable[[], Any]:
        """Start to fetch a small array. The result gives it on the host, or None while it is late.

        Neither call waits for the device.
        """
        return lambda: self.to_host(array)

    def detach(self, array: Array) -> Array:
        """The array without its autograd history."""
        return array

    def needs_whole(self, like: Array) -> bool:
        """Whether a result computed from `like` must be made in one piece."""
        return not self.can_write(self.empty(1, dtype=self.xp.float32))

    def is_tracing(self) -> bool:
        """Whether new arrays are a tracer's stand-ins, which must not be kept for later calls."""
        return False

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays may share memory."""
        if self.on_gpu or not all(hasattr(array, "__dlpack__") for array in (first, second)):
            return first is second
        return np.shares_memory(self.to_host(first), self.to_host(second))

    # Blocks of rows

    def spread(
        self, task: Callable[[Iterable[Item]], Result], items: Sequence[Item], scratch: int
    ) -> list[Result]:
        """Run `task` on consecutive runs of the items. One run holds `scratch` bytes."""
        return [task(items)]

    def between_passes(self) -> AbstractContextManager[Any]:
        """A context for many calls of `spread` with only short steps between them."""
        return nullcontext()

    def quietly(self, side: int) -> AbstractContextManager[Any]:
        """A context for steps on matrices of this side, that must not slow the caller's library."""
        return nullcontext()

    def shared_rows(self, n_rows: int, width: int) -> int:
        """The most rows in one product, for every thread to have one while `quietly` lasts."""
        return n_rows

    def cast(self, block: Array, dtype: Any) -> Array:
        return self.xp.astype(block, dtype, copy=False)

    def transposed(self, matrix: Array) -> Array:
        """`matrix.T`, laid out to be the right-hand side of many products."""
        return matrix.T

    def subtract(self, block: Array, row: Array) -> Array:
        """`block - row` in the row's dtype."""
        return self.cast(block, row.dtype) - row

    def multiply(self, left: Array, right: Array) -> Array:
        return left @ right

    def multiply_bytes(self, left: Array, right: Array) -> Array:
        """`left @ right.T` for int8, exactly, as int32. Both are contiguous, in multiples of 32."""
        return self.xp.astype(left, self.xp.int32) @ self.xp.astype(right, self.xp.int32).T

    def accumulate(self, total: Array, term: Array) -> Array:
        """`total += term`."""
        total += term
        return total

    def add_multiples(self, total: Array, terms: Sequence[tuple[Array, Any]]) -> None:
        """`total += term * factor` for each pair in turn, in float64. Both may broadcast."""
        for term, factor in terms:
            wide = self.xp.astype(term, total.dtype, copy=False)
            total += wide if isinstance(factor, float) and factor == 1 else wide * factor

    def elementwise(self, formula: Callable[..., Any], *operands: Any) -> Any:
        """`formula(xp, *operands)`, in one launch where the library can compile it.

        The operands are float64 arrays and floats. The formula is a module's own function, which
        has only elementwise steps and no branch, and returns new arrays of one shape. Every step
        must take an array: CuPy would work out one on floats alone in float16. And CuPy 14.1 can't
        compare an array with an integer there.
        """
        return formula(self.xp, *operands)

    def shift_and_sum(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        """Z = (block - shift) * factors[:, None] in `dtype`, and its `sums_and_squares`.

        The shift and the factors are in `dtype` too. If there is nothing to change, Z is the block
        itself, and `gram` needs no copy of it. The sums, in float64, are of Z as it was rounded.
        """
        moved = self._moved(block, dtype, shift, factors)
        wide = self.cast(moved, self.xp.float64)
        weights = None if factors is None else self.cast(factors, self.xp.float64)
        return moved, self.xp.stack([self.column_sums(wide, weights), self._true_squares(wide)])

    def shift_and_gram(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        """The sums and squares of that Z, and its `gram`. They need be no finer than the `gram`."""
        moved, totals = self.shift_and_sum(block, dtype, shift, factors)
        return totals, self.gram(moved)

    def sums_and_squares(
        self, block: Array, shift: Array | None = None, factors: Array | None = None
    ) -> Array:
        """Two float64 rows: `factors @ Z`, and each column's sum of the squares of Z.

        Z is as in `shift_and_sum`, for float64, and need never be stored. The sum of squares is 0
        only for a column of zeros: if all its squares underflow, it is a tiny positive number.
        """
        return self.shift_and_sum(block, self.xp.float64, shift, factors)[1]

    def _moved(self, block: Array, dtype: Any, shift: Array | None, factors: Array | None) -> Array:
        moved = self.cast(block, dtype) if shift is None else self.subtract(block, shift)
        if factors is None:
            return moved
        if shift is None and block.dtype == dtype:  # It may be the caller's own.
            return moved * factors[:, None]
        moved *= factors[:, None]
        return moved

    def _true_squares(self, block: Array) -> Array:
        xp = self.xp
        least = xp.astype(xp.any(block != 0, axis=0), xp.float64) * SMALLEST_NORMAL
        return xp.maximum(self.column_sums(block * block), least)

    def gram(self, block: Array) -> Array:
        """`block.T @ block`."""
        xp, (rows, width) = self.xp, block.shape
        slab = max(_SLAB_ROWS, width)
        whole = rows // slab * slab
        if block.dtype == xp.float64 or whole <= slab:
            return block.T @ block
        # A float32 sum rounds more the longer it runs, so short ones are added in float64.
        slabs = xp.reshape(block[:whole, :], (-1, slab, width))
        total = xp.sum(slabs.mT @ slabs, axis=0, dtype=xp.float64)
        return total if whole == rows else total + self.gram(block[whole:, :])

    def column_sums(self, block: Array, weights: Array | None = None) -> Array:
        """`weights @ block`, or the plain sum of each column."""
        terms = block if weights is None else block * weights[:, None]
        return self._reduce(lambda x, axis: self.xp.sum(x, axis=axis, dtype=self.xp.float64), terms)

    def column_range(self, block: Array) -> tuple[Array, Array]:
        return self._reduce(self.xp.min, block), self._reduce(self.xp.max, block)

    def _reduce(self, reduce: Callable[..., Array], block: Array) -> Array:
        """Reduce the rows in groups: a GPU gives each result to one of its many processors."""
        xp, (rows, width) = self.xp, block.shape
        whole = rows // _GROUPS * _GROUPS
        if not whole:
            return reduce(block, axis=0)
        parts = reduce(xp.reshape(block[:whole, :], (_GROUPS, -1, width)), axis=1)
        if whole < rows:
            parts = xp.concat([parts, reduce(block[whole:, :], axis=0)[None, :]])
        return reduce(parts, axis=0)

    # Decompositions

    def check_room_for_covariance(self, width: int) -> None:
        """Refuse data that is read only once, if its covariance can't be formed and decomposed."""
        remedy = (
            "Pass the data to fit as one array, a memory map or a list of batches, with a small "
            "n_components: gpca can then read it again, and needs no covariance"
        )
        what = f"The covariance of {width:,} columns"
        check_room(what, square_bytes(width), self.free_memory, self.device, remedy)
        if not self.can_decompose(width):
            check_room_on_host(width)

    def triangle(self, matrix: Array) -> Array:
        """R of the QR factorisation of a matrix, or of each in a stack."""
        return self.xp.linalg.qr(matrix)[1]

    def can_decompose(self, size: int) -> bool:
        """Whether the device can take the `eigh` of this size. If not, the host does."""
        return True

    def eigh_of_stack(self, matrices: Array) -> tuple[Array, Array]:
        """`xp.linalg.eigh`, for any number of small matrices."""
        values, vectors = self.xp.linalg.eigh(matrices)
        return values, vectors

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        """The eigenvalues, largest first, and the eigenvectors as rows."""
        if self.can_decompose(size := matrix.shape[-1]):
            values, vectors = self.xp.linalg.eigh(matrix)
        else:
            check_room_on_host(size)
            values, vectors = map(self.from_host, np.linalg.eigh(self.to_host(matrix)))
        return self.xp.flip(values), self.xp.flip(vectors.T, axis=0)
