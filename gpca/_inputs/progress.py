"""A progress bar that starts again with each pass over the data."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Progress:
    def __init__(self, shown: bool = False) -> None:
        self._bar: Any = None
        if shown:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="gpca", unit=" rows", unit_scale=True)

    def start(self, number: int, total: int | None, unit: str) -> None:
        if self._bar is not None:
            self._bar.unit = f" {unit}"
            self._bar.set_description(f"gpca, pass {number}", refresh=False)
            self._bar.reset(total)

    def advance(self, count: int) -> None:
        if self._bar is not None:
            with self._bar.get_lock():
                self._bar.update(count)

    def of_dask(self) -> AbstractContextManager[Any]:
        """A bar of tasks in place of this one. A cluster has its own dashboard instead."""
        if self._bar is None:
            return nullcontext()
        from tqdm.dask import TqdmCallback

        self._bar.leave = False
        self.close()
        bar: AbstractContextManager[Any] = TqdmCallback(desc="gpca")
        return bar

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
