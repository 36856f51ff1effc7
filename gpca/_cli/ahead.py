"""Work on the next blocks of a file in other threads, while the caller takes this one."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from gpca._backends.base import Item, Result

_MOST_THREADS = 4  # With more, the caller's own share of the work is what takes the time.


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """`map`, in order. `Executor.map` would take every item at once, and so hold the whole file."""
    count, pending = min(_MOST_THREADS, pa.cpu_count()), collections.deque[Future[Result]]()
    with ThreadPoolExecutor(count, "gpca") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
