"""The peak memory that a call adds, its result included."""

import contextlib
import ctypes
import gc
import re
import sys
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench

_STATUS = Path("/proc/self/status")


@dataclass
class Peak:
    size: int = 0


def watch(bench: Bench) -> contextlib.AbstractContextManager[Peak]:
    gc.collect(1)  # A full collection is slow once the peers are imported.
    return _on_device(bench.xp) if bench.on_gpu else _on_host()


def sees_compiled_code(bench: Bench) -> bool:
    """Whether memory that doesn't come from NumPy or CuPy is counted."""
    return not bench.on_gpu and _resident() > 0


def bound(n: int, d: int, k: int, solver: str) -> int:
    """What a fit may use: 128 MiB, the result, and six float64 squares or a Krylov basis."""
    basis = min(d, 3 * k + 160)
    working = 6 * min(n, d, basis) ** 2 + basis * d if solver == "krylov" else 6 * min(n, d) ** 2
    return 2**27 + 8 * (working + k * d)


@contextlib.contextmanager
def _on_host() -> Iterator[Peak]:
    """The larger of two counts. tracemalloc misses LAPACK and torch; sampling misses spikes."""
    peak, done = Peak(), threading.Event()
    before = _resident()
    if before:  # Freed pages that the C library still holds would be reused unseen.
        trim: Callable[[int], Any] = getattr(ctypes.CDLL(None), "malloc_trim", int)
        trim(0)
        before = _resident()

    def sample() -> None:
        while not done.wait(0.002):
            peak.size = max(peak.size, _resident() - before)

    sampler = threading.Thread(target=sample)
    sampler.start()
    tracemalloc.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
        peak.size = max(peak.size, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()


def _resident() -> int:
    """The bytes in memory that no file backs, or 0 where the system doesn't say."""
    found = _STATUS.exists() and re.search(r"RssAnon:\s*(\d+) kB", _STATUS.read_text())
    return 1024 * int(found[1]) if found else 0


@contextlib.contextmanager
def _on_device(cupy: Any) -> Iterator[Peak]:
    peak, held = Peak(), {}

    class Counter(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, mem_size: int, mem_ptr: int, **_: int) -> None:
            held[mem_ptr] = mem_size
            peak.size = max(peak.size, sum(held.values()))

        def free_postprocess(self, mem_ptr: int, **_: int) -> None:
            held.pop(mem_ptr, None)

    torch = sys.modules.get("torch")
    with_torch = torch is not None and torch.cuda.is_initialized()
    if with_torch:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with Counter():
        yield peak
    if with_torch:
        peak.size += torch.cuda.max_memory_allocated() - before
