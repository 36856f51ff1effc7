"""What the commands need of their input, whether it is tables or arrays."""

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray
from tqdm import tqdm

from gpca._cli.columns import Columns


class Chunk(NamedTuple):
    values: NDArray[Any]
    carried: dict[str, Any]  # The Arrow columns that go with these rows into the scores.


@dataclass
class Tally:
    """What became of the rows in the latest pass."""

    used: int = 0
    dropped: int = 0
    empty: int = 0


class Source(ABC):
    columns: Columns
    tally: Tally
    header_in_doubt = False

    def chunks(self) -> Iterator[Chunk]:
        """A pass over the rows, in order, with a progress bar if someone is watching."""
        self.tally = Tally()
        bar = tqdm(unit=" rows", unit_scale=True, leave=False, disable=not sys.stderr.isatty())
        with contextlib.closing(bar):
            for chunk in self._chunks():
                self.tally.used += len(chunk.values)
                bar.update(len(chunk.values))
                if len(chunk.values):
                    yield chunk

    @abstractmethod
    def _chunks(self) -> Iterator[Chunk]: ...
