"""CuPy, on one CUDA device. Imported only when a GPU is asked for or a CuPy array is seen."""

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from gpca._backends import kernels, sparse, threads
from gpca._backends.base import Array, Engine
from gpca._backends.numpy import HOST
from gpca._backends.traits import Traits, of_card

_STAGED_BYTES = 2**24  # A larger upload goes straight from pageable memory.
_CAPABILITY = 75, 76  # cudaDevAttrComputeCapabilityMajor and Minor.
_SINGLE_TO_DOUBLE_RATIO = 87  # cudaDevAttrSingleToDoublePrecisionPerfRatio.

# The event and the pinned buffer of each `peek` under way. Were a buffer dropped before its copy
# had arrived, the pool would hand it out again, and the copy would overwrite its new contents.
_arriving: collections.deque[tuple[Any, Any]] = collections.deque()
_arriving_lock = threading.Lock()


class CupyEngine(Engine):
    on_gpu = True
    has_sparse = True

    def __init__(self, index: int) -> None:
        super().__init__("cupy", f"cuda:{index}", array_api_compat.cupy, cupy.cuda.Device(index))
        self.index = index
        self._held_by_others = 0  # Bytes outside CuPy's pool, when the driver was last asked.

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # CuPy works on the thread's current device whatever `device=` says, and ignores a
        # cuSOLVER failure unless told to raise.
        raising = cupyx.errstate(linalg="raise")
        if cupyx.geterr()["linalg"] == "raise":  # As in the base, only the outermost changes it.
            raising = contextlib.nullcontext()
        with super().scope(), cupy.cuda.Device(self.index), raising:
            yield

    def has_double(self) -> bool:
        return True

    def can_fit(self) -> bool:
        return True

    def has_true_single(self) -> bool:
        # CUPY_TF32 is read once, at a time we can't know, so ask the product itself.
        return _keeps_single(self.index)

    @property
    def traits(self) -> Traits:
        double = cupy.cuda.runtime.deviceGetAttribute(_SINGLE_TO_DOUBLE_RATIO, self.index)
        return of_card(_capability(self.index), double)

    def free_memory(self) -> int:
        with self.scope():
            free, _ = cupy.cuda.Device(self.index).mem_info
            # Another library's pool, such as RMM's, can't be asked, and may hold most of the card.
            pool = _pool()
            ours = free + pool.total_bytes() if pool else max(free, _total_memory(self.index) // 2)
        self._held_by_others = _total_memory(self.index) - ours
        self._has_asked_driver = True
        return self.likely_free_memory()

    def likely_free_memory(self) -> int:
        with cupy.cuda.Device(self.index):
            ours = _total_memory(self.index) - self._held_by_others
            if not (pool := _pool()):
                return ours
            return int(min(ours, pool.get_limit() or ours) - pool.used_bytes())

    def from_host(self, array: Any) -> Array:
        with self.scope():
            if not sparse.is_sparse(array):
                return _upload(array)
            from cupyx.scipy import sparse as library

            array = array.copy()
            array.has_sorted_indices = False  # SciPy can do without, and cuSPARSE can't.
            array.sort_indices()
            data = array.data if array.dtype.kind == "f" else array.data.astype(np.float64)
            parts = (_upload(part) for part in (data, array.indices, array.indptr))
            return sparse.csr(library, *parts, array.shape)  # type: ignore[call-arg]

    def to_host(self, array: Array) -> Any:
        with self.scope():
            return array.get()

    def adopt(self, array: Array, source: Engine) -> Array:
        with self.scope():
            if source.name != self.name and source.device == self.device:
                return cupy.from_dlpack(array)  # Shares the memory, and orders the streams.
            return super().adopt(array, source)

    def stream(self, blocks: Iterable[Array], source: Engine) -> Generator[Array, None, None]:
        """Upload through two pinned buffers, so that copies overlap the work on each block."""
        if source != HOST:
            yield from super().stream(blocks, source)
            return
        compute = cupy.cuda.get_current_stream()
        copy = cupy.cuda.Stream(non_blocking=True)
        slots = (_Slot(), _Slot())
        try:
            for slot, block in zip(itertools.cycle(slots), blocks):
                if sparse.is_sparse(block):
                    slot.consumed.synchronize()  # Each upload still queued holds pinned memory.
                    yield self.from_host(block)
                elif abs(block.strides[0]) < abs(block.strides[1]):  # The host transposes slowly.
                    yield slot.upload(block.T, copy, compute).T
                else:
                    yield slot.upload(block, copy, compute)
                slot.consumed.record(compute)
        finally:
            copy.synchronize()  # The pools would reuse buffers that a copy still touches.

    def wait(self) -> None:
        cupy.cuda.get_current_stream(self.index).synchronize()

    def mark(self) -> Callable[[], None]:
        with cupy.cuda.Device(self.index):
            event = cupy.cuda.Event(disable_timing=True)
            event.record()

        def follow() -> None:
            with cupy.cuda.Device(self.index):
                cupy.cuda.get_current_stream().wait_event(event)

        return follow

    def peek(self, array: Array) -> Callable[[], Any]:
        with cupy.cuda.Device(self.index):
            pinned = cupyx.empty_pinned(array.shape, array.dtype)
            array.get(out=pinned, blocking=False)
            arrived = cupy.cuda.Event(disable_timing=True)
            arrived.record()
        with _arriving_lock:
            while _arriving and _arriving[0][0].done:
                _arriving.popleft()
            _arriving.append((arrived, pinned))
        return lambda: pinned if arrived.done else None

    def overlap(self, first: Array, second: Array) -> bool:
        return isinstance(first, cupy.ndarray) and bool(cupy.may_share_memory(first, second))

    def cast(self, block: Array, dtype: Any) -> Array:
        # A product copies a strided operand each time that it is used.
        if block.dtype == dtype and (block.flags.c_contiguous or block.flags.f_contiguous):
            return block
        if dtype not in (np.float32, np.float64):
            return block.astype(dtype)
        if block.ndim == 2:
            return kernels.shifted(block, dtype)
        return kernels.shifted(block.reshape(-1, 1), dtype).reshape(block.shape)

    def subtract(self, block: Array, row: Array) -> Array:
        return kernels.shifted(block, row.dtype, row)

    def add_multiples(self, total: Array, terms: Sequence[tuple[Array, Any]]) -> None:
        kernels.add_multiples(len(terms))(*(part for pair in terms for part in pair), total)

    def elementwise(self, formula: Callable[..., Any], *operands: Any) -> Any:
        return kernels.compiled(formula)(*operands)

    def shift_and_sum(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        return kernels.shift_and_sum(block, dtype, shift, factors, store=True)

    def sums_and_squares(
        self, block: Array, shift: Array | None = None, factors: Array | None = None
    ) -> Array:
        return kernels.shift_and_sum(block, np.float64, shift, factors, store=False)[1]

    def gram(self, block: Array) -> Array:
        return kernels.gram(block)

    def multiply_bytes(self, left: Array, right: Array) -> Array:
        return kernels.multiply_bytes(left, right)

    def column_sums(self, block: Array, weights: Array | None = None) -> Array:
        if weights is None:
            return self.sums_and_squares(block)[0]
        return super().column_sums(block, weights)

    def column_range(self, block: Array) -> tuple[Array, Array]:
        return kernels.column_range(block)

    def triangle(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, "r")

    def can_decompose(self, size: int) -> bool:
        if cupy.cuda.runtime.is_hip:
            return True
        from cupy_backends.cuda.libs import cusolver

        double, with_vectors, lower = cupy.cuda.runtime.CUDA_R_64F, 1, 0
        with self.scope():
            handle, options = cupy.cuda.Device().cusolver_handle, cusolver.createParams()
            try:  # The size of the workspace doesn't depend on the arrays, so none is given.
                matrix, values = (size, double, 0, size), (double, 0)
                cusolver.xsyevd_bufferSize(
                    handle, options, with_vectors, lower, *matrix, *values, double
                )
            except cusolver.CUSOLVERError:
                return False
            finally:
                cusolver.destroyParams(options)
        return True

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        # cuSOLVER may report success on such a matrix, or corrupt the CUDA context.
        if not kernels.is_finite(matrix):
            raise np.linalg.LinAlgError("The matrix to decompose holds NaN or infinity.")
        values, vectors = super().eigh(matrix)
        # Each product would copy a reversed view again.
        return self.cast(values, values.dtype), self.cast(vectors, vectors.dtype)


def _pool() -> Any:
    """The memory pool that CuPy allocates from, if it is one of its own."""
    pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return pool if isinstance(pool, cupy.cuda.MemoryPool | cupy.cuda.MemoryAsyncPool) else None


def _known_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which CuPy can take a NumPy array. It has no float8, which float32 holds."""
    return np.dtype(np.float32) if "float8" in dtype.name else dtype.newbyteorder("=")


def _upload(array: Any) -> Array:
    array = array.astype(_known_dtype(array.dtype), copy=False)
    if array.nbytes <= _STAGED_BYTES:
        return cupy.asarray(array)
    # `asarray` would pin up to twice this much host memory, and keep it in a pool.
    array = np.ascontiguousarray(array)
    target = cupy.empty(array.shape, array.dtype)
    target.set(array)
    cupy.cuda.get_current_stream().synchronize()  # `set` keeps no reference to its source.
    return target


class _Slot:
    """A pinned host buffer, its twin on the device, and the events that guard them."""

    def __init__(self) -> None:
        self.capacity = -1
        self.uploaded = cupy.cuda.Event(disable_timing=True)
        self.consumed = cupy.cuda.Event(disable_timing=True)

    def upload(self, block: Any, copy: Any, compute: Any) -> Array:
        self.uploaded.synchronize()  # The pinned buffer's last contents have left it.
        dtype = _known_dtype(block.dtype)
        if (size := block.size * dtype.itemsize) > self.capacity:
            self.capacity = size
            self.pinned = cupyx.empty_pinned(self.capacity, np.uint8)
            self.on_device = cupy.empty(self.capacity, np.uint8)
            self.consumed.record(compute)  # Queued work may still use this recycled memory.
        staged = self.pinned[:size].view(dtype).reshape(block.shape)
        target = self.on_device[:size].view(dtype).reshape(block.shape)
        threads.copy(staged, block)
        copy.wait_event(self.consumed)
        target.set(staged, stream=copy)
        self.uploaded.record(copy)
        compute.wait_event(self.uploaded)
        return target


@functools.cache
def _keeps_single(index: int) -> bool:
    with cupy.cuda.Device(index):
        fine = np.eye(256, dtype=np.float32) * (1 + 2**-20)
        product = cupy.asarray(fine) @ cupy.asarray(np.eye(256, dtype=np.float32))
        return np.array_equal(product.get(), fine)


@functools.cache
def _total_memory(index: int) -> int:
    return int(cupy.cuda.runtime.getDeviceProperties(index)["totalGlobalMem"])


def _capability(index: int) -> tuple[int, int] | None:
    """NVIDIA's compute capability, or None for another maker's card."""
    major, minor = (cupy.cuda.runtime.deviceGetAttribute(each, index) for each in _CAPABILITY)
    return None if cupy.cuda.runtime.is_hip else (major, minor)


def device_count() -> int:
    return int(cupy.cuda.runtime.getDeviceCount())


def current_index() -> int:
    return int(cupy.cuda.runtime.getDevice())


def missing_hardware() -> str | None:
    """Why there is no device, with the remedy; None if there is one."""
    if not cupy.cuda.runtime.driverGetVersion():
        return "no NVIDIA driver is installed. Install one, or run on a machine with a GPU"
    try:
        if device_count():
            return None
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if "InsufficientDriver" in str(error):
            return (
                "the NVIDIA driver is too old for this CuPy. Update the driver, or install the "
                "CuPy for an older CUDA (cupy-cuda12x)"
            )
        if "InitializationError" in str(error):
            return (
                "CUDA can't start in this process, as happens after a fork. Start worker "
                "processes with the 'spawn' method"
            )
        if "NoDevice" not in str(error):
            raise
    return "the driver sees no CUDA device. Check nvidia-smi and CUDA_VISIBLE_DEVICES"


def unsupported_card(index: int) -> str | None:
    """Why this CuPy can't run on that card, with the remedy; None if it can."""
    capability = _capability(index)
    if not capability or capability >= (7, 5) or cupy.cuda.runtime.runtimeGetVersion() < 13_000:
        return None
    return (
        f"CUDA 13 dropped cards of compute capability below 7.5, and this one has {capability[0]}."
        f"{capability[1]}. Remove cupy-cuda13x, then pip install 'cupy-cuda12x[ctk]'"
    )


@functools.cache
def probe(index: int) -> None:
    """Raise unless the compiler, cuBLAS and cuSOLVER all work: CuPy loads each on first use."""
    engine = CupyEngine(index)
    with engine.scope():
        values, _ = engine.eigh(engine.gram(engine.from_host(np.eye(2) + 1)))
        if not np.allclose(engine.to_host(values), [9, 1]):
            raise RuntimeError("a test decomposition gave the wrong answer")
