"""Threads over blocks, for the products that BLAS spreads badly and the steps it doesn't do.

We use as many threads as BLAS is allowed, and hold BLAS to one thread meanwhile. In the OpenBLAS of
NumPy's wheels that limit is for the whole process. In MKL and an OpenMP build of OpenBLAS it is for
the thread that sets it, so every worker sets it too. Apple's Accelerate can't be asked or limited.
"""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from gpca._backends.base import Item, Result

# The temporary memory of all the threads together, so that many cores don't multiply a fit's peak.
_SCRATCH_LIMIT = 96 * 2**20

UNTHREADED = 25  # OpenBLAS wakes no threads for the `eigh` of a matrix with this side or less.

# Copying memory is limited by its bandwidth, which about this many threads use up.
_MOST_COPIERS = 8
_BYTES_PER_COPIER = 2**22  # A smaller share takes less time than starting a thread for it.


class _Hold:
    """One thread's hold on BLAS, with all that it takes to let go at any moment."""

    def __init__(self) -> None:
        self.owner, self.allowed = threading.get_ident(), 1
        self.before: Any = None  # threadpoolctl's record of the limits.
        self.pool: Any = None

    def release(self) -> None:
        """Give BLAS its threads back. It is safe to call again, after an interrupt."""
        if _held.get("BLAS") is self:
            if self.pool:
                self.pool.shutdown()
            if self.before:
                # Until its context is left, threadpoolctl ignores the limits of other threads.
                self.before.__exit__(None, None, None)
            del _held["BLAS"]


# BLAS's limit may be shared by the whole process, so only one thread at a time may change it. This
# is that lock. Unlike a real one, it is taken and its holder is recorded in a single step.
_held: dict[str, _Hold] = {}


def own_hold() -> _Hold | None:
    hold = _held.get("BLAS")
    return hold if hold and hold.owner == threading.get_ident() else None


def _release_in_child() -> None:
    """After a fork, neither the thread that held BLAS nor its workers exist."""
    if hold := _held.get("BLAS"):
        hold.pool = None
        hold.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_release_in_child)


@functools.cache
def _blas() -> Any:
    """threadpoolctl's handle on the loaded BLAS libraries, or None if it isn't installed."""
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # A bare GPU machine may have only NumPy, array-api-compat and CuPy.
        return None
    return ThreadpoolController().select(user_api="blas")


def blas_architecture() -> str | None:
    libraries = _blas().lib_controllers if _blas() is not None else []
    return getattr(libraries[0], "architecture", None) if libraries else None


def _allowed() -> int:
    """How many threads we may use in place of those of the calling thread's BLAS."""
    if _blas() is None:  # We can't hold BLAS, so it keeps the cores.
        return 1
    if libraries := _blas().lib_controllers:
        return int(min(library.num_threads for library in libraries))
    # Accelerate's own variable, and the one that joblib and Dask set in their workers.
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return max(1, min([os.cpu_count() or 1, *map(int, filter(str.isdecimal, limits))]))


def _limit_to_one() -> bool:
    """Whether it worked. threadpoolctl ignores us while another thread has a process-wide limit."""
    for library in _blas().lib_controllers:
        if library.num_threads > 1:
            library.set_num_threads(1)
    return all(library.num_threads == 1 for library in _blas().lib_controllers)


@contextlib.contextmanager
def taken_from_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and say how many this caller may use in its place."""
    if hold := own_hold():
        yield hold.allowed
        return
    hold = _Hold()
    try:
        if _blas() is not None and _held.setdefault("BLAS", hold) is hold:
            allowed, hold.before = _allowed(), _blas().limit(limits=None).__enter__()
            hold.allowed = allowed if _limit_to_one() else 1
        yield hold.allowed
    finally:
        hold.release()


def can_replace_blas(count: int) -> bool:
    """Whether this many tasks at once, each on one thread, do better than BLAS's own threads."""
    return count > 1 and 2 * count > _allowed()


def copy(target: Any, source: Any) -> None:
    """`target[...] = source` for NumPy arrays. One thread alone is slower than PCIe."""
    count = min(_MOST_COPIERS, target.nbytes // _BYTES_PER_COPIER, len(target))
    if count < 2 or (count := min(count, _allowed())) < 2:
        target[...] = source
        return
    with ThreadPoolExecutor(count, "gpca") as pool:
        shares = np.array_split(target, count), np.array_split(source, count)
        list(pool.map(np.copyto, *shares))


def spread(
    task: Callable[[Iterable[Item]], Result], items: Sequence[Item], scratch: int
) -> list[Result]:
    """Give each BLAS thread one run of items. The split is fixed, so results repeat exactly."""
    most = min(len(items), _SCRATCH_LIMIT // max(1, scratch))
    if not can_replace_blas(most):
        return [task(items)]
    stop = threading.Event()

    def work(run: Iterable[Item]) -> Result:
        # The worker ends with the hold, so it has nothing to put back. Once the run has stopped,
        # a limit for the whole process may have been lifted, and must not be set again.
        if not stop.is_set():
            _limit_to_one()
        return task(run)

    with taken_from_blas() as allowed:
        if (count := min(most, allowed)) < 2:
            return [task(items)]
        edges = [len(items) * i // count for i in range(count + 1)]
        first, *others = (
            itertools.takewhile(lambda _: not stop.is_set(), items[start:end])
            for start, end in itertools.pairwise(edges)
        )
        futures: list[Future[Result]] = []
        hold = _held["BLAS"]
        hold.pool = hold.pool or ThreadPoolExecutor(allowed, "gpca")
        try:  # The caller's context holds NumPy's error state.
            submit = hold.pool.submit
            futures.extend(submit(contextvars.copy_context().run, work, run) for run in others)
            return [task(first), *(future.result() for future in futures)]
        finally:
            stop.set()  # After an error or Ctrl-C, the other runs end at their next item.
            wait(futures)
