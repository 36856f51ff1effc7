"""The simulated hardware: two devices, their memory pools and streams, and what was counted.

Kernels run at once, but each is stamped with its stream. Two uses of one allocation that no event,
wait or shared stream puts in order are a race on a real GPU, and are logged in `hazards`.
"""

import collections
import contextlib
import threading
import weakref
from dataclasses import dataclass

import numpy as np

CAPACITY = 16 * 2**30

# reads: waits for a result. pauses: waits for an event or a stream. uploads, downloads: transfers.
# uploaded, downloaded, pinned: bytes. peak: the most bytes in use on a device.
counts = collections.Counter()
hazards = []
lock = threading.RLock()


@dataclass
class Settings:
    devices: int = 2
    driver: int = 13000
    error: str | None = None  # What counting the devices raises.
    tf32: bool = False
    solver_fails: bool = False


settings = Settings()


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams, self.linalg = 0, {}, "ignore"


current = _Thread()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def device_count():
    if settings.error:
        raise CUDARuntimeError(settings.error)
    return settings.devices


@contextlib.contextmanager
def counting():
    """The counts of the enclosed work alone. `peak` is above the memory in use at its start."""
    counts.clear()
    found, before = collections.Counter(), POOL.used_bytes()
    yield found
    found.update(counts)
    found["peak"] = max(0, found["peak"] - before)


class Device:
    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)
        self._outer = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        if not 0 <= self.id < device_count():
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self._outer.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *error):
        current.device = self._outer.pop()

    @property
    def mem_info(self):
        return CAPACITY - POOL._total[self.id], CAPACITY


class Stream:
    """Unlike a real default stream, none of these ever waits for another unless told to."""

    def __init__(self, *, non_blocking=False):
        self.device_id = current.device
        self._queued = 0  # How many operations were queued,
        self._done = 0  # and how many of them the host knows to have finished.
        self._after = {}  # How many of each other stream's come before this one's next.
        self._outer = []

    def __enter__(self):
        self._check_device()
        self._outer.append(get_current_stream())
        current.streams[self.device_id] = self
        return self

    def __exit__(self, *error):
        current.streams[self.device_id] = self._outer.pop()

    def wait_event(self, event):
        with lock:
            for stream, tick in event._marks.items():
                self._after[stream] = max(tick, self._after.get(stream, 0))

    def synchronize(self):
        wait("pauses", self._marks())

    def _check_device(self):
        if self.device_id != current.device:
            raise RuntimeError(f"A stream of cuda:{self.device_id} is used on another device.")

    def _marks(self):
        with lock:
            self._after = {s: tick for s, tick in self._after.items() if tick > s._done}
            return self._after | {self: self._queued}

    def _follows(self, stream, tick):
        return stream is self or tick <= max(stream._done, self._after.get(stream, 0))


class Event:
    def __init__(self, *, disable_timing=False):
        self._device, self._marks = current.device, {}

    def record(self, stream=None):
        stream = stream or get_current_stream()
        if stream.device_id != self._device:
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle: the event's device differs")
        self._marks = stream._marks()

    def synchronize(self):
        wait("pauses", self._marks)


_default_streams = {}


def get_current_stream(device_id=-1):
    index = current.device if device_id == -1 else device_id
    if index not in _default_streams:
        with Device(index):
            _default_streams[index] = Stream()
    return current.streams.get(index) or _default_streams[index]


def wait(kind="reads", marks=None):
    """Block the host until the marked work, or all on the current stream, has finished."""
    with lock:
        counts[kind] += 1
        for stream, tick in (get_current_stream()._marks() if marks is None else marks).items():
            stream._done = max(stream._done, tick)
        for copy in [copy for copy in _in_flight if copy.tick <= copy.stream._done]:
            _in_flight.remove(copy)
            copy.finish()


class MemoryPool:
    """Freed memory stays cached, so the driver goes on counting it as used."""

    def __init__(self):
        self._used, self._total, self._limit = (collections.Counter() for _ in range(3))

    def used_bytes(self):
        return self._used[current.device]

    def free_bytes(self):
        return self._total[current.device] - self.used_bytes()

    def free_all_blocks(self):
        self._total[current.device] = self.used_bytes()

    def get_limit(self):
        return self._limit[current.device]

    def set_limit(self, size=None):
        self._limit[current.device] = size

    def _take(self, size):
        used = self.used_bytes() + size
        if used > (self.get_limit() or CAPACITY):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes ({used:,} in all).")
        self._used[current.device] = used
        self._total[current.device] = max(used, self._total[current.device])
        counts["peak"] = max(counts["peak"], used)


POOL = MemoryPool()


class Memory:
    """One allocation. The pool gives it out, and takes it back, in the order of one stream."""

    size = None

    def __init__(self, size):
        size = -(-size // 512) * 512
        POOL._take(size)
        self.size, self.device, self.stream = size, current.device, get_current_stream()
        self.stream._queued += 1  # Work queued earlier may still be using recycled memory.
        self.writes, self.reads, self.arriving = {self.stream: self.stream._queued}, {}, []

    def use(self, stream=None, *, write=False):
        if self.device != current.device:
            raise ValueError(
                f"The array is on cuda:{self.device}, and the current device is {current.device}."
            )
        stream = stream or get_current_stream()
        self._check(stream, [self.writes, self.reads] if write else [self.writes], "used")
        for copy in [c for c in self.arriving if stream._follows(c.stream, c.tick)]:
            self.arriving.remove(copy)
            copy.land()
        stream._queued += 1
        if write:
            self.writes, self.reads = {}, {}
        (self.writes if write else self.reads)[stream] = stream._queued

    def _check(self, stream, uses, what):
        if self.size and not all(stream._follows(*use) for some in uses for use in some.items()):
            hazards.append(f"Device memory is {what} while another stream may be using it.")

    def __del__(self):
        if self.size is not None:
            self._check(self.stream, [self.writes, self.reads], "freed")
            POOL._used[self.device] -= self.size


_in_flight = []
_pinned = weakref.WeakValueDictionary()  # Each pinned buffer, by the id of the array that owns it.


class _Buffer(bytearray):
    pass


def empty_pinned(shape, dtype=float):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    counts["pinned"] += size
    buffer = _Buffer(size)
    owner = np.ndarray(shape, dtype, buffer)
    _pinned[id(owner)] = buffer
    weakref.finalize(owner, _free_pinned, id(owner))
    return owner


def _free_pinned(key):
    buffer = _pinned.pop(key, None)
    if any(buffer is not None and copy.buffer is buffer for copy in _in_flight):
        hazards.append("Pinned memory is freed while an upload may be reading it.")


class Upload:
    """An asynchronous copy. Its data lands only for work that is ordered after it."""

    def __init__(self, memory, target, source, stream):
        stream._check_device()
        memory.use(stream, write=True)
        self.stream, self.tick, self.target = stream, stream._queued, target
        self.sent = self.source = source.copy()  # The driver stages pageable memory.
        self.buffer = _pinned.get(id(source if isinstance(source.base, _Buffer) else source.base))
        if self.buffer is not None:
            start = source.ctypes.data - np.frombuffer(self.buffer, np.uint8).ctypes.data
            self.source = np.ndarray(source.shape, source.dtype, self.buffer, start, source.strides)
        counts.update(uploads=1, uploaded=source.nbytes)
        memory.arriving.append(self)
        _in_flight.append(self)

    def land(self):
        if self.target is not None:
            self.target[...] = self.source
            self.target = None

    def finish(self):
        if self.buffer is not None and self.source.tobytes() != self.sent.tobytes():
            hazards.append("Pinned memory changed while an upload may have been reading it.")
        self.land()
