"""Some cells of a Dask array of maps, as a table on the host.

`gpca.fit` would reduce the array itself to a covariance, which a large grid has no room for. The
solvers read a table by rows and by columns, and one of those ways cuts across any chunks. So each
chunk is computed once, into a temporary file that can be read in both.
"""

import math
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._inputs import READ_LIMIT
from gpca._projection.to_host import host_array

_DISK_SHARE = 0.5  # Of the free space, which others need too.


def rows_of(maps: Any, used: NDArray[np.bool_]) -> Any:
    """A row for each map. The last axes of `maps` are those of `used`."""
    samples, width = maps.shape[: -used.ndim], int(used.sum())
    shape = math.prod(samples), width
    if math.prod(shape) <= READ_LIMIT:
        table = np.empty((*samples, width), maps.dtype)
    elif math.prod(shape) * maps.itemsize <= _DISK_SHARE * _free_disk():
        with tempfile.TemporaryFile() as file:  # The map keeps it for as long as it is needed.
            table = np.memmap(file, maps.dtype, "w+", shape=(*samples, width))
    else:
        return _Blocks(maps.reshape(shape[0], *used.shape), np.flatnonzero(used))
    columns = np.cumsum(used).reshape(used.shape) - 1
    for box, chunk in _each_chunk(maps):
        cells = box[-used.ndim :]
        place: Any = (*box[: -used.ndim], columns[cells][used[cells]])
        table[place] = chunk[..., used[cells]]
    return table.reshape(shape)


def _free_disk() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _each_chunk(array: Any) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
    """Each chunk with its place. Several are computed at a time, so that Dask works in parallel."""
    import dask
    from dask.array.core import slices_from_chunks

    boxes, tasks = slices_from_chunks(array.chunks), array.to_delayed().ravel()
    step = max(1, READ_LIMIT // max(1, math.prod(array.chunksize)))
    for first in range(0, len(boxes), step):
        chunks = dask.compute(*tasks[first : first + step])
        yield from zip(boxes[first : first + step], map(host_array, chunks), strict=True)


class _Blocks:
    """The same table, computed afresh for each read, for a field that the disk has no room for."""

    def __init__(self, maps: Any, places: NDArray[np.intp]) -> None:
        self._maps, self._places, self._line = maps, places, math.prod(maps.shape[2:])
        self.shape, self.dtype = (len(maps), len(places)), maps.dtype
        self.chunks = (maps.chunksize[0], math.ceil(len(places) / maps.numblocks[1]))

    def __getitem__(self, index: tuple[slice, slice]) -> Any:
        places = self._places[index[1]]
        first, last = places[[0, -1]] // self._line
        block = host_array(self._maps[index[0], first : last + 1])
        return block.reshape(len(block), -1).take(places - first * self._line, axis=1)
