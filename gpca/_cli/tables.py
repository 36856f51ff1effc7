"""CSV and Parquet files as checked rows of numbers, with the other columns beside them."""

import collections
import contextlib
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpca._cli import cells, columns, scan
from gpca._cli.files import is_parquet
from gpca._cli.messages import Refusal, listing, quoted
from gpca._cli.source import Chunk, Source, Tally

_SKIP_ADVICE = "If the table starts further down, pass --skip and the number of lines above it."


class Tables(Source):
    """`required` are a model's features. `missing` is "raise", "drop" or "keep".

    `cleanup` closes any file that an error leaves half read.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        dialect: scan.Dialect,
        choice: columns.Choice,
        missing: str,
        required: Sequence[str],
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._paths, self._dialect, self._missing = paths, dialect, missing
        self._cleanup, self.tally = cleanup, Tally()
        rest = self._batches()
        if (first := next(rest, None)) is None:
            raise Refusal(f"There are no rows of data in {listing(paths, 5)}.")
        self._opened: Iterator[tuple[Path, int, Any]] | None = itertools.chain([first], rest)
        self._first, _, sample = first
        self._schema, names = sample.schema, sample.schema.names
        unnamed = all(map(scan.is_unnamed, names))
        self.header_in_doubt = unnamed and dialect.header is None
        if dialect.header is False and unnamed and not set(required) <= set(names):
            required = ()  # There are no names to match, so the order decides.
        if required and choice.columns:
            raise Refusal("This model names its features, so leave out --columns.")
        self._require(self._first, names, required)
        choice = columns.Choice(required or choice.columns, choice.exclude)
        self.columns = columns.choose(names, choice, sample, is_parquet(self._first))
        self._check_features()

    def _batches(self) -> Iterator[tuple[Path, int, Any]]:
        """Each batch, with its file and the number of that file's rows before it."""
        for path in self._paths:
            start = 0
            batches = scan.batches(path, self._dialect)
            self._cleanup.callback(batches.close)
            for batch in batches:
                yield path, start, batch
                start += len(batch)

    def _chunks(self) -> Iterator[Chunk]:
        batches, self._opened = self._opened or self._batches(), None
        aside = self.columns.aside
        watched = [name for name in aside if aside[name] in (columns.TEXT, columns.EMPTY)]
        counts: dict[str, Any] = collections.defaultdict(lambda: np.zeros(2, int))
        for path, start, batch in batches:
            if not start:
                self._check_file(path, batch.schema)
            values = self._values(batch)
            keep = self._rows_to_keep(path, start, batch, values)
            for name in watched:
                counts[name] += columns.count_numbers(batch[name].cast(pa.string()))
            _warn_if_total(path, start, batch, watched)
            if not keep.all():
                values, batch = values[keep], batch.filter(keep)
            yield Chunk(values, {name: batch[name] for name in aside})
        if late := [name for name in watched if columns.holds_numbers(*counts[name])]:
            raise Refusal(
                f"Column {late[0]!r} has no numbers in the first rows, and many further down. "
                "Pass it to --exclude, or name it in --columns."
            )

    def _values(self, batch: Any) -> NDArray[Any]:
        features = self.columns.features
        # The fit takes float32 to mean that the values carry that much rounding.
        single = all(batch[name].type == pa.float32() for name in features)
        read = self._dialect.notation.read
        return np.array([read(batch[name]) for name in features], "f4" if single else "f8").T

    def _rows_to_keep(
        self, path: Path, start: int, batch: Any, values: NDArray[Any]
    ) -> NDArray[np.bool_]:
        bad = ~np.isfinite(values)
        if not bad.any():
            return np.ones(len(batch), bool)
        empty = bad.all(axis=1) & (not is_parquet(path))
        for column in batch.columns if empty.any() else ():
            empty &= cells.matching(column, "^$")
        wrong = np.isinf(values)
        for place in np.flatnonzero(bad.any(axis=0)):
            if cells.is_text((column := batch[self.columns.features[place]]).type):
                wrong[:, place] |= bad[:, place] & ~cells.missing(column)
        gaps = bad & ~empty[:, None]
        if wrong.any() or (self._missing == "raise" and gaps.any()):
            row, place = np.argwhere(wrong if wrong.any() else gaps)[0]
            name = self.columns.features[place]
            cell = str(batch[name][row].as_py() or "")
            problem = _problem(cell, values[row, place], wrong.any(), start + row)
            raise Refusal(f"{path}: Column {name!r}, row {start + row + 1:,} {problem}")
        dropped = gaps.any(axis=1) & (self._missing == "drop")
        self.tally.empty += int(empty.sum())
        self.tally.dropped += int(dropped.sum())
        return np.asarray(~empty & ~dropped)

    def _check_features(self) -> None:
        if self.columns.features:
            return
        if list(self.columns.aside.values()) == [columns.TEXT]:
            advice = (
                f"It was read as the one column {quoted(self._schema.names[0])}. Pass "
                f"--separator, such as ' ' for a space, or close any open quote. {_SKIP_ADVICE}"
            )
        else:
            advice = f"Its columns are {listing(self._schema.names)}. {_SKIP_ADVICE}"
        raise Refusal(f"{self._first} has no columns of numbers to use. {advice}")

    def _check_file(self, path: Path, schema: Any) -> None:
        if self._dialect.header is None and not is_parquet(path):
            _check_header(path, self.columns.features)
        self._require(path, schema.names, self._schema.names)
        if extra := sorted(set(schema.names) - set(self._schema.names)):
            raise Refusal(
                f"{path} has the column(s) {listing(extra, 8)}, which {self._first} lacks. Give "
                "every file the same columns."
            )
        for name in self.columns.features:
            kind = schema.field(name).type
            if not (cells.is_number(kind) or cells.is_text(kind) or pa.types.is_boolean(kind)):
                raise Refusal(f"{path}: Column {name!r} holds {kind} values, not numbers.")

    @staticmethod
    def _require(path: Path, names: Sequence[str], required: Sequence[str]) -> None:
        known = set(names)
        if absent := [name for name in required if name not in known]:
            found = f"Columns are matched by name, and it has {listing(names, 8)}."
            if all(map(scan.is_unnamed, names)):
                found = (
                    "No header line was found in it. Pass --header if it has one, or "
                    "--no-header to take every file's columns by position."
                )
            raise Refusal(f"{path} lacks the column(s) {listing(absent, 8)}. {found}")


def _problem(cell: str, value: float, wrong: bool, row: int) -> str:
    if not wrong:
        shown = f" ({quoted(cell)})" if cell.strip() else ""
        return f"has a missing value{shown}. Fill it in, or pass --missing drop to skip such rows."
    if np.isinf(value):
        return f"has {quoted(cell)}, which is not finite. Remove or clip it."
    advice = cells.notation_advice(cell)
    if advice:
        return f"has {quoted(cell)}, which is not a plain number. {advice}"
    return (
        f"has {quoted(cell)}, which is not a number. Correct it, or pass the column to --exclude."
        + (f" {_SKIP_ADVICE}" if row < 10 else "")
    )


def _check_header(path: Path, features: Sequence[str]) -> None:
    """One word in the first row of data makes DuckDB take that row for the names."""
    # DuckDB adds "_1" to a name that repeats.
    words = [name for name in features if not re.search(cells.NUMBER_LIKE, name.split("_")[0])]
    if 2 * len(words) <= len(features):
        odd = f" and {quoted(words[0])}" if words else ""
        raise Refusal(
            f"{path}: The first line holds numbers{odd}, so it may be names or data. Pass "
            "--header or --no-header."
        )


def _warn_if_total(path: Path, start: int, batch: Any, labels: Sequence[str]) -> None:
    for name in labels[:1]:
        label = str(batch[name][-1].as_py()).strip()
        if re.fullmatch(r"(?i)(grand )?totals?:?|sum", label):
            warnings.warn(
                f"{path}: Row {start + len(batch):,} is labelled {label!r}, and was used as data. "
                "If it sums the other rows, remove it.",
                stacklevel=1,
            )
