"""What the commands need of their input, and what becomes of a row that has a gap."""

import contextlib
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from gpca._cli.cells import as_numbers
from gpca._cli.messages import Refusal, counted, listing
from gpca._cli.records import Dialect
from gpca._warnings import warn

_FILL = "Pass --missing mean to fill the gaps, or --missing impute with -k"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the flags and the model say of how to read the files."""

    fitting: bool
    cleanup: contextlib.ExitStack  # It closes temporary files, and any that are left half read.
    dialect: Dialect = field(default_factory=Dialect)
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    labels: str | None = None  # It colours a plot, and is no feature unless `columns` has it.
    missing: str = "raise"  # With any value but "raise" and "drop", gaps are passed on.
    transpose: bool = False
    all_rows: bool = False
    n_features: int | None = None  # Those of a model.
    marks_need: str | None = None  # If the marks are a model's, the separator that they came with.
    required: Sequence[str] = ()  # The names of a model's features.

    def with_flags(self, flags: Mapping[str, Any]) -> "ReadOptions":
        """Each flag that is given sets the field of its name. One that can be repeated adds."""

        def changed(record: Any, **parts: Any) -> Any:
            for name, old in vars(record).items():
                if (new := flags.get(name)) is not None:
                    parts[name] = (*old, *new) if isinstance(old, tuple) else new
            return replace(record, **parts)

        dialect = changed(self.dialect, notation=changed(self.dialect.notation))
        return cast(ReadOptions, changed(self, dialect=dialect))


class Chunk(NamedTuple):
    values: NDArray[Any]
    carried: dict[str, Any]  # The Arrow columns that go with these rows into the scores.
    file: int  # Its place on the command line.
    rows: NDArray[np.int_]  # Their places in the file.

    def only(self, keep: NDArray[np.bool_]) -> "Chunk":
        if keep.all():
            return self
        places = as_numbers(np.flatnonzero(keep))
        carried = {name: column.take(places) for name, column in self.carried.items()}
        return Chunk(self.values[keep], carried, self.file, self.rows[keep])


@dataclass
class Tally:
    """What became of the rows in the latest pass."""

    used: int = 0
    dropped: int = 0
    empty: int = 0
    gaps: Any = 0  # For each feature, once one has any.


class Dataset(ABC):
    """Files that are read as one table of numbers."""

    features: list[str]  # The columns that hold them.
    aside: dict[str, str]  # The other columns, and the reason for each.
    feature_names: list[str] | None = None  # None for an array or a column of vectors.
    header_in_doubt = False
    separator: str | None = None  # That of the first file, if it is text.

    def __init__(self, paths: Sequence[Path], reading: ReadOptions) -> None:
        self.paths, self.reading, self.tally = paths, reading, Tally()

    @property
    def labels(self) -> list[str]:
        """What to call each feature in a message."""
        return self.features

    @property
    def carried(self) -> list[str]:
        """The columns that go with the rows into a table of scores."""
        return []

    def chunks(self) -> Iterator[Chunk]:
        """A pass over the rows, in order, with a progress bar if someone is watching."""
        self.tally = Tally()
        bar = tqdm(unit=" rows", unit_scale=True, leave=False, disable=not sys.stderr.isatty())
        with contextlib.closing(bar):
            for chunk in map(self._screened, self.all_chunks()):
                self.tally.used += len(chunk.values)
                bar.update(len(chunk.values))
                if len(chunk.values):
                    yield chunk
        self._check_gaps()

    def values(self) -> Iterator[NDArray[Any]]:
        return (chunk.values for chunk in self.chunks())

    @abstractmethod
    def all_chunks(self) -> Iterator[Chunk]:
        """Every row, with NaN for a gap."""

    @abstractmethod
    def _says(self, file: int, row: int, place: int, holds: str) -> str:
        """The start of a message, which says where a feature's value is and what it holds."""

    def _screened(self, chunk: Chunk) -> Chunk:
        values = chunk.values
        if np.isfinite(values).all():
            return chunk
        gaps, infinite = np.isnan(values), np.isinf(values)
        if infinite.any():
            row, place = np.argwhere(infinite)[0]
            found = self._says(chunk.file, chunk.rows[row], place, str(values[row, place]))
            raise Refusal(f"{found}, which is not finite. Remove or clip it.")
        if self.reading.missing == "raise":
            row, place = np.argwhere(gaps)[0]
            found = self._says(chunk.file, chunk.rows[row], place, "a missing value")
            raise Refusal(f"{found}. {self._advice_on(gaps)}")
        self.tally.gaps += gaps.sum(axis=0)
        if self.reading.missing != "drop":
            return chunk
        is_whole = ~gaps.any(axis=1)
        self.tally.dropped += int((~is_whole).sum())
        return chunk.only(is_whole)

    def _advice_on(self, gaps: NDArray[np.bool_]) -> str:
        if not self.reading.fitting:
            return "Pass --missing drop to skip such rows, or --missing keep for empty scores."
        if not self.tally.used and len(gaps) > 1 and (is_empty := gaps.all(axis=0)).any():
            return self._advice_on_empty(is_empty)
        if 2 * gaps.any(axis=1).sum() > self.tally.used + len(gaps):
            return f"Most rows have one. {_FILL}."
        return f"Pass --missing drop to skip such rows. {_FILL}."

    def _advice_on_empty(self, is_empty: Any) -> str:
        names = [self.labels[place] for place in np.flatnonzero(is_empty)]
        if self.labels is not self.features or len(names) > 40:  # No flag can name them.
            return f"The features {listing(names, 8)} have no values. Remove them."
        flag = f"--exclude {shlex.quote(','.join(names))}"
        return f"To leave out the {counted(len(names), 'feature')} with no values, pass {flag}"

    def _check_gaps(self) -> None:
        tally = self.tally
        n_rows = tally.used + tally.dropped
        if not self.reading.fitting:
            return
        if n_rows and np.any(tally.gaps == n_rows):
            raise Refusal(f"No row is whole. {self._advice_on_empty(tally.gaps == n_rows)}")
        if not tally.used:
            raise Refusal(f"No rows are left: each is empty or has a missing value. {_FILL}.")
        if tally.dropped > tally.used:
            worst = int(np.argmax(tally.gaps))
            warn(
                f"--missing drop lost {tally.dropped:,} of {n_rows:,} rows. {_FILL}, or "
                f"--exclude the columns that have the most: {self.labels[worst]!r} has "
                f"{tally.gaps[worst]:,}."
            )
