"""`.npy` files, and rows set down in a temporary file, read a block at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._cli import columns
from gpca._cli.messages import Refusal
from gpca._cli.source import Chunk, Source, Tally
from gpca._inputs.table import spans

_BLOCK_CELLS = 2**20


class DiskArray:
    """Some columns of a memory map, mapped anew for each read.

    The pages of a map that stays open count towards the process's memory as they are read.
    """

    chunks = None  # Tells the fit that columns can be sliced too.

    def __init__(self, mapped: "np.memmap[Any, Any]", places: Sequence[int] | None = None) -> None:
        self._mapped, self._places = mapped, None if places is None else np.array(places)
        self.dtype = mapped.dtype.newbyteorder("=")
        self.shape = (len(mapped), mapped.shape[1] if places is None else len(places))

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        like, (rows, wanted) = self._mapped, index
        order: Any = "C" if like.flags.c_contiguous else "F"
        mapped = np.memmap(str(like.filename), like.dtype, "r", like.offset, like.shape, order)
        block = mapped[rows, wanted if self._places is None else self._places[wanted]]
        return np.array(block, self.dtype)


class Arrays(Source):
    """The columns are named 0, 1, 2 and so on. `missing` is "raise", "drop" or "keep"."""

    def __init__(self, paths: Sequence[Path], choice: columns.Choice, missing: str) -> None:
        self._paths, self._missing, self.tally = paths, missing, Tally()
        maps = [_open(path) for path in paths]
        width = maps[0].shape[1]
        for path, mapped in zip(paths, maps, strict=True):
            if mapped.shape[1] != width:
                raise Refusal(f"{path} has {mapped.shape[1]} columns, but {paths[0]} has {width}.")
        self.columns = columns.choose([str(place) for place in range(width)], choice)
        if not self.columns.features:
            raise Refusal(f"{paths[0]} has no columns to use.")
        places = list(map(int, self.columns.features)) if choice.columns or choice.exclude else None
        self.parts = [DiskArray(mapped, places) for mapped in maps]

    def _chunks(self) -> Iterator[Chunk]:
        for path, part in zip(self._paths, self.parts, strict=True):
            for span in spans(part.shape[0], max(1, _BLOCK_CELLS // part.shape[1])):
                values = part[span, :]
                self._check(path, span.start, values)
                if self._missing == "drop":
                    values = values[~np.isnan(values).any(axis=1)]
                    self.tally.dropped += span.stop - span.start - len(values)
                yield Chunk(values, {})

    def check(self) -> None:
        """Refuse the first bad value, if there is one."""
        for _ in self._chunks():
            pass

    def _check(self, path: Path, start: int, values: NDArray[Any]) -> None:
        bad = ~np.isfinite(values) if self._missing == "raise" else np.isinf(values)
        if bad.any():
            row, place = np.argwhere(bad)[0]
            value = values[row, place]
            remedy = "Pass --missing drop to skip such rows" if np.isnan(value) else "Remove it"
            where = f"[{start + row}, {self.columns.features[place]}]"
            raise Refusal(f"{path} has {value} at index {where}. {remedy}.")


def _open(path: Path) -> "np.memmap[Any, Any]":
    try:
        mapped: np.memmap[Any, Any] = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise Refusal(f"{path} is damaged, or is not a .npy file of numbers ({error}).") from None
    if mapped.dtype.kind not in "biuf":
        raise Refusal(f"{path} holds {mapped.dtype} values. Save it as real numbers.")
    if mapped.ndim != 2:
        raise Refusal(f"{path} has the shape {mapped.shape}. Save it as rows by columns.")
    return mapped
