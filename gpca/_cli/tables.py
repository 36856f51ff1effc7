"""Tables in any format as checked rows of numbers, with the other columns beside them."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpca import _legacy
from gpca._cli import advice, cells, columns, header, scan, summaries
from gpca._cli.messages import Fix, Refusal, Unreadable, counted, listing
from gpca._cli.scan import Batch
from gpca._cli.source import Chunk, Dataset, ReadOptions
from gpca._warnings import brief, warn

_SAMPLE_ROWS = 2**16  # At most this many rows decide what a column holds.


class Tables(Dataset):
    def __init__(self, paths: Sequence[Path], reading: ReadOptions) -> None:
        super().__init__(paths, reading)
        rest = self._batches()
        if (first := next(rest, None)) is None:
            raise Refusal(f"There are no rows of data in {listing(paths, 5)}.")
        self._opened: Iterator[tuple[int, Batch]] | None = itertools.chain([first], rest)
        batch = first[1]
        self._first, self.separator = batch.path, batch.dialect.separator if batch.dialect else None
        if reading.marks_need not in (None, self.separator):  # Another program wrote this file.
            self.reading = reading.with_flags({"decimal": ".", "thousands": ""})
        self._notation = self.reading.dialect.notation
        sample = {name: column[:_SAMPLE_ROWS] for name, column in batch.columns.items()}
        self.names = list(sample)
        self.unfit = columns.find_unfit(sample, self._notation, typed=not batch.dialect)
        self.header_in_doubt = columns.are_unnamed(self.names) and reading.dialect.header is None
        self._vector_labels: list[str] = []
        self.choose(self._required() or reading.columns, reading.exclude)
        self._check_features()

    @property
    def labels(self) -> list[str]:
        return self._vector_labels or self.features

    @property
    def carried(self) -> list[str]:
        return [name for name, why in self.aside.items() if why != columns.EXCLUDED]

    def choose(self, use: Sequence[str], exclude: Sequence[str]) -> None:
        labels = columns.resolve(filter(None, [self.reading.labels]), self.names)
        unfit = dict.fromkeys(labels, "labels") | self.unfit
        self.features, self.aside = columns.choose(self.names, use, exclude, unfit)
        if not use:
            self._choose_again(exclude, unfit)
        features = self.feature_names = self.features
        if found := [name for name in features if self.unfit.get(name) == columns.VECTOR_TEXT]:
            raise Refusal(
                f"The cells of column {found[0]!r} are vectors written as text. Save them as lists "
                "of numbers in a Parquet file."
            )
        if found := [name for name in features if self.unfit.get(name) == columns.VECTORS]:
            if len(features) > 1:
                raise Refusal(
                    f"Column {found[0]!r} holds vectors, which can't be used beside other columns. "
                    f"Pass only --columns {shlex.quote(found[0])}"
                )
            # This reads little, unless the column starts with nulls.
            lengths = (n for _, batch in self._batches() for n in _lengths(batch.columns[found[0]]))
            if not (width := next((int(n) for n in lengths if n > 0), 0)):
                raise Refusal(f"Each cell of column {found[0]!r} is null or empty. Choose another.")
            self.feature_names, self._vector_labels = None, list(map(str, range(width)))

    def _choose_again(self, exclude: Sequence[str], unfit: dict[str, str]) -> None:
        """Take the ids too if a model without names counts them, or vectors if they are alone."""
        ids = [name for name, why in self.aside.items() if why in (columns.IDS, columns.DATES)]
        vectors = [name for name, why in self.aside.items() if why == columns.VECTORS]
        if vectors and (self.features or len(vectors) > 1):
            fixes = [Fix(f"{name!r} is to be used", {"columns": (name,)}) for name in vectors[:2]]
            fixes.append(Fix("the plain numbers are", {"exclude": (",".join(vectors),)}))
            finding = f"The vectors in {listing(vectors)} can't be used beside other columns."
            raise Unreadable(self._first, f"{self._first}: {finding}", fixes)
        if wanted := vectors or (
            ids if len(self.features + ids) == self.reading.n_features else []
        ):
            unfit = {name: why for name, why in unfit.items() if name not in wanted}
            self.features, self.aside = columns.choose(self.names, (), exclude, unfit)

    def _required(self) -> Sequence[str]:
        """The columns that hold a model's features, or none if their order decides."""
        required, known = self.reading.required, set(self.names)
        if not required or known.issuperset(required):
            found = required
        elif self.header_in_doubt:
            rule = "The model's features are found by name, or by position if there is no header."
            raise header.in_doubt(self._first, f"{rule} The first line holds numbers")
        elif self.reading.dialect.header is False and columns.are_unnamed(self.names):
            found = ()
        else:
            found = _legacy.column_names(required, self.names, columns.named)
            columns.require(self._first, self.names, found)
        if found and self.reading.columns:
            raise Refusal("This model names its features, so leave out --columns.")
        return found

    def _batches(self) -> Iterator[tuple[int, Batch]]:
        for file, path in enumerate(self.paths):
            batches = scan.batches(path, self.reading.dialect, self.reading.required)
            self.reading.cleanup.callback(batches.close)
            yield from zip(itertools.repeat(file), batches)

    def all_chunks(self) -> Iterator[Chunk]:
        batches, self._opened = self._opened or self._batches(), None
        watched = [name for name, why in self.aside.items() if why in (columns.TEXT, columns.EMPTY)]
        counts = np.zeros((2, len(watched)), int)

        last: Batch

        def checked(file: int, batch: Batch) -> Chunk:
            nonlocal last
            if not (last := batch).start:
                self._check_file(batch)
            if watched:
                text = pa.concat_arrays([batch.columns[name].cast(pa.string()) for name in watched])
                counts[:] += columns.count_numbers(text, len(watched), self._notation)
            return self._chunk(file, batch)

        def say(rows: list[int]) -> None:
            which, was = (
                ("Row {} summarises", "it was")
                if len(rows) == 1
                else ("Rows {} summarise", "they were")
            )
            which = which.format(listing([row + 1 for row in rows], 12))
            warn(f"{last.path}: {which} other rows, so {was} left out. --all-rows keeps every row.")

        def ask(rows: list[int], finding: str) -> None:
            advice.on_rows(rows, finding, last, self.reading, len(self.paths) == 1)

        # A row's scores don't depend on the other rows, so `transform` gives them for every row.
        is_judged = self.reading.fitting and not (self.reading.all_rows or self._vector_labels)
        for _, of_file in itertools.groupby(batches, lambda pair: pair[0]):
            chunks = itertools.starmap(checked, of_file)
            yield from summaries.without_summaries(chunks, say, ask) if is_judged else chunks
        pairs = zip(watched, counts.T, strict=True)
        if late := [name for name, count in pairs if columns.holds_numbers(*count)]:
            raise Refusal(
                f"Column {late[0]!r} has no numbers in the first rows, and many further down. "
                f"Pass --exclude {shlex.quote(late[0])} to leave it out, or name it in --columns."
            )

    def _says(self, file: int, row: int, place: int, holds: str) -> str:
        name = self.features[0 if self._vector_labels else place]
        return f"{self.paths[file]}: Column {name!r}, row {row + 1:,} has {holds}"

    def _chunk(self, file: int, batch: Batch) -> Chunk:
        carried = {name: batch.columns[name] for name in self.aside}
        if batch.dialect and not self.reading.fitting:  # An empty cell is written as a null.
            empty, null = cells.as_text([""])[0], pa.nulls(1, pa.string())[0]
            carried = {  # Arrow 17 would misread a slice, so it gets a copy.
                name: pc.if_else(pc.equal(text, empty), null, pa.concat_arrays([text]))
                for name, text in carried.items()
            }
        rows = np.arange(batch.start, batch.start + len(batch))
        if self._vector_labels:
            return Chunk(self._vectors(file, batch), carried, file, rows)
        chunk = Chunk(self._values(file, batch), carried, file, rows)
        # A spreadsheet pads its table with rows in which every cell is empty.
        if not batch.dialect or not np.isnan(chunk.values[:, 0]).any():
            return chunk
        is_empty = np.isnan(chunk.values).all(axis=1)
        if is_empty.any():
            text = pa.concat_arrays([column.cast(pa.string()) for column in batch.columns.values()])
            is_empty = cells.matching(text, "^$").reshape(-1, len(batch)).all(axis=0)
        self.tally.empty += int(is_empty.sum())
        return chunk.only(~is_empty)

    def _vectors(self, file: int, batch: Batch) -> NDArray[Any]:
        """The features, from a column of vectors. A null cell gives a row of gaps."""
        column, width = batch.columns[self.features[0]], len(self.labels)
        lengths = _lengths(column)
        if (odd := np.flatnonzero(abs(lengths - width) > 0)).size:
            holds = counted(int(lengths[odd[0]]), "number")
            raise Refusal(
                f"{self._says(file, batch.start + odd[0], 0, holds)}, but the first vector has "
                f"{width:,}. Make every vector the same length, and make a missing one null."
            )
        values = self._notation.read(column.flatten()).reshape(-1, width)
        rows = np.full((len(column), width), np.nan, values.dtype)
        rows[lengths == width] = values
        return rows

    def _values(self, file: int, batch: Batch) -> NDArray[Any]:
        """The features. Neighbours of one type are read as one array, since a table may be wide."""
        names = self.features
        runs = itertools.groupby((batch.columns[name] for name in names), lambda run: run.type)
        parts: list[NDArray[Any]] = []
        for kind, run in runs:
            joined = pa.concat_arrays(list(run))
            values = self._notation.read(joined)
            if cells.is_text(kind) and (is_wrong := np.isnan(values)).any():
                is_wrong[is_wrong] = ~self._notation.gaps(joined.filter(is_wrong))
                if is_wrong.any():
                    row, place = np.argwhere(is_wrong.reshape(-1, len(batch)).T)[0].tolist()
                    place += sum(map(len, parts))
                    cell = brief(batch.columns[names[place]][row].as_py())
                    says = self._says(file, batch.start + row, place, cell)
                    raise advice.on_cell(says, batch, names, row, names[place], self.reading)
            parts.append(values.reshape(-1, len(batch)))
        return (parts[0] if len(parts) == 1 else np.concat(parts)).T

    def _check_features(self) -> None:
        if not self.features:
            ids = [name for name, why in self.aside.items() if why == columns.IDS]
            wanted = Fix("those are features", {"columns": (",".join(ids),)})
            fixes = [wanted] if ids and not self.reading.exclude else []
            fixes += [Fix("its fields are divided", {"separator": mark}) for mark in ("::", ":")]
            kinds = [f"{brief(name)} ({why})" for name, why in self.aside.items()]
            finding = f"has no columns of numbers to use. Its columns are {listing(kinds)}."
            raise Unreadable(self._first, f"{self._first} {finding}", fixes)

    def _check_file(self, batch: Batch) -> None:
        path, names = batch.path, list(batch.columns)
        if self.reading.dialect.header is None and batch.dialect:
            header.check_names(path, self.features)
        columns.require(path, names, self.names)
        columns.require(self._first, self.names, names)
        advice.check_points(batch, self.features)
        for name in self.features:
            kind = batch.columns[name].type
            is_plain = cells.is_number(kind) or cells.is_text(kind) or pa.types.is_boolean(kind)
            if not (cells.is_vector(kind) if self._vector_labels else is_plain):
                wanted = "vectors" if self._vector_labels else "numbers"
                raise Refusal(f"{path}: Column {name!r} holds {kind} values, not {wanted}.")


def _lengths(vectors: Any) -> NDArray[Any]:
    """The length of each cell, or NaN if it is null."""
    return cells.Notation().read(pc.list_value_length(vectors))
