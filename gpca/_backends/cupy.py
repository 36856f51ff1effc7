"""CuPy, on one CUDA device. Imported only when a GPU is asked for or a CuPy array is seen."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from gpca._backends import sparse
from gpca._backends.base import Array, Engine
from gpca._backends.numpy import HOST

_STAGED_BYTES = 2**24


class CupyEngine(Engine):
    on_gpu = True
    has_sparse = True

    def __init__(self, index: int) -> None:
        super().__init__("cupy", f"cuda:{index}", array_api_compat.cupy, cupy.cuda.Device(index))
        self.index = index

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # CuPy works on the thread's current device whatever `device=` says, and ignores a
        # cuSOLVER failure unless told to raise.
        with super().scope(), cupy.cuda.Device(self.index), cupyx.errstate(linalg="raise"):
            yield

    def has_double(self) -> bool:
        return True

    def can_fit(self) -> bool:
        return True

    def has_true_single(self) -> bool:
        # CUPY_TF32 is read once, at a time we can't know, so ask the product itself.
        return _keeps_single(self.index)

    def free_memory(self) -> int:
        with self.scope():
            pool = cupy.get_default_memory_pool()
            free = cupy.cuda.Device(self.index).mem_info[0] + pool.free_bytes()
            limit = pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    def from_host(self, array: Any) -> Array:
        with self.scope():
            if not sparse.is_sparse(array):
                return _upload(array)
            from cupyx.scipy import sparse as library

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

    def overlap(self, first: Array, second: Array) -> bool:
        return isinstance(first, cupy.ndarray) and bool(cupy.may_share_memory(first, second))

    def cast(self, block: Array, dtype: Any) -> Array:
        # A product copies a strided operand each time that it is used.
        return block.astype(dtype, order="K" if block.flags.f_contiguous else "C", copy=False)

    def subtract(self, block: Array, row: Array) -> Array:
        return cupy.subtract(block, row, dtype=row.dtype)  # The kernel casts as it reads.

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        # cuSOLVER may report success on such a matrix, or corrupt the CUDA context.
        if not cupy.all(cupy.isfinite(matrix)):
            raise np.linalg.LinAlgError("The matrix to decompose holds NaN or infinity.")
        values, vectors = super().eigh(matrix)
        return values.copy(), vectors.copy()  # Each product would copy a reversed view again.


def to_dense(block: Any) -> Array:
    """A canonical CSR block's `toarray`, which would sort the entries again and wait for that."""
    with block.data.device:
        dense = cupy.zeros(block.shape, block.dtype)
        dense[entry_rows(block), block.indices] = block.data
        return dense


def entry_rows(block: Any) -> Array:
    """The row of each stored entry of a CSR block."""
    places = cupy.arange(block.data.size, dtype=block.indptr.dtype)
    return cupy.searchsorted(block.indptr[1:], places, side="right")


def _upload(array: Any) -> Array:
    if array.nbytes <= _STAGED_BYTES:
        return cupy.asarray(array)
    # `asarray` would pin up to twice this much host memory, and keep it in a pool.
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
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
        if block.nbytes > self.capacity:
            self.capacity = block.nbytes
            self.pinned = cupyx.empty_pinned(self.capacity, np.uint8)
            self.on_device = cupy.empty(self.capacity, np.uint8)
            self.consumed.record(compute)  # Queued work may still use this recycled memory.
        dtype = block.dtype.newbyteorder("=")
        staged = self.pinned[: block.nbytes].view(dtype).reshape(block.shape)
        target = self.on_device[: block.nbytes].view(dtype).reshape(block.shape)
        staged[...] = block
        copy.wait_event(self.consumed)
        target.set(staged, stream=copy)
        self.uploaded.record(copy)
        compute.wait_event(self.uploaded)
        return target


@functools.cache
def _keeps_single(index: int) -> bool:
    with cupy.cuda.Device(index):
        fine = cupy.full((256, 256), 1 + 2**-20, dtype=np.float32)
        return bool(cupy.all(fine @ cupy.eye(256, dtype=np.float32) == fine))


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


@functools.cache
def probe(index: int) -> None:
    """Raise unless the compiler, cuBLAS and cuSOLVER all work: CuPy loads each on first use."""
    engine = CupyEngine(index)
    with engine.scope():
        matrix = cupy.eye(2) + 1
        values, _ = engine.eigh(matrix @ matrix)
        if not np.allclose(engine.to_host(values), [9, 1]):
            raise RuntimeError("a test decomposition gave the wrong answer")
