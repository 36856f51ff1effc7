"""Tables that have a feature in each row and a sample in each column, as tables of genes do."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._cli import columns, summaries
from gpca._cli.arrays import Arrays, DiskArray, set_down
from gpca._cli.source import ReadOptions
from gpca._cli.tables import Tables
from gpca._warnings import warn

# featureCounts and its kin write where each gene lies beside its counts, and in numbers too.
_POSITIONS = ("chr", "chrom", "chromosome", "seqnames", "start", "end", "strand", "length", "width")
# Numbers under such a name label the rows, though they need not be whole.
_AXES = re.compile(r"wave(length|number)s?\b.*", re.IGNORECASE)
_ROWS_JUDGED = 1000
_Copy = tuple[DiskArray, dict[str, int]]


class Transposed(Arrays):
    """Each file adds samples. `--columns` and `--exclude` may name its columns or its rows."""

    def __init__(self, paths: Sequence[Path], reading: ReadOptions) -> None:
        super().__init__(paths, reading)
        tables = as_written(paths, reading)
        headers = {name for table in tables for name in table.names}
        wanted = columns.separated(reading.columns, headers)
        unwanted = columns.separated(reading.exclude, headers)
        self.header_in_doubt, self.separator = tables[0].header_in_doubt, tables[0].separator
        copies = [_copy(table, unwanted) for table in tables]
        if reading.fitting and not (reading.all_rows or headers.intersection(wanted)):
            copies = list(map(_without_summaries, tables, copies, [unwanted] * len(tables)))
        self.samples = [table.features for table in tables]

        first_names = list(copies[0][1])
        wanted = [*reading.required] or [name for name in wanted if name not in headers]
        unwanted = [name for name in unwanted if name not in headers]
        columns.require(paths[0], first_names, reading.required, "row")
        features, _ = columns.choose(first_names, wanted, unwanted, {})
        self.features, self.feature_names, self.aside = features, features, tables[0].aside
        self.parts = []
        for path, (copy, place_of) in zip(paths, copies, strict=True):
            columns.require(path, names := list(place_of), features, "row")
            if not wanted:
                columns.require(paths[0], first_names, names, "row")
            places = np.array([place_of[name] for name in features], int)
            self.parts.append(copy.transposed(places))

    def _says(self, file: int, row: int, place: int, holds: str) -> str:
        sample, feature = self.samples[file][row], self.labels[place]
        return f"{self.paths[file]}: Column {sample!r}, row {feature!r} has {holds}"


def as_written(paths: Sequence[Path], reading: ReadOptions) -> list[Tables]:
    """The files before they are transposed, with their samples chosen."""
    plain = replace(reading, columns=(), exclude=(), labels=None, missing="keep")
    plain = replace(plain, required=(), n_features=None)
    tables = [Tables([path], plain) for path in paths]
    headers = {name for table in tables for name in table.names}
    wanted = columns.separated(reading.columns, headers)
    unwanted = columns.separated(reading.exclude, headers)
    for table in tables:
        chosen = [name for name in wanted if name in table.names]
        left_out = table.names if headers.intersection(wanted) and not chosen else unwanted
        placing = [name for name in table.names if name.lower() in _POSITIONS]
        # "start" and "end" alone may well be samples.
        placing = placing if len(placing) > 2 else [name for name in placing if name == "Length"]
        table.unfit = dict.fromkeys(placing, "positions") | table.unfit
        if _AXES.fullmatch(table.names[0]):
            table.unfit[table.names[0]] = columns.IDS
        table.choose(chosen, [name for name in left_out if name in table.names])
    return tables


def _without_summaries(table: Tables, copy: _Copy, excluded: Sequence[str]) -> _Copy:
    """A column of totals or means is no sample. The first rows are enough to show one."""
    if not copy[1] or not (found := summaries.among(copy[0][:_ROWS_JUDGED, :].T)):
        return copy
    table.aside |= {table.features[place]: "summaries" for place in found}
    table.features = [name for name in table.features if name not in table.aside]
    return _copy(table, excluded)


def _copy(table: Tables, excluded: Sequence[str]) -> _Copy:
    """The table's numbers, and each row's place there. Its first column of no sample names it."""
    of_labels = [
        name for name in table.names if table.unfit.get(name, columns.EMPTY) != columns.EMPTY
    ]
    of_labels.sort(key=lambda name: (name.lower() in _POSITIONS, table.unfit[name] == columns.IDS))
    if table.names[0] in excluded:  # Ids that are plain numbers.
        of_labels = table.names
    labels: list[tuple[int, int, str]] = []
    if not of_labels and not columns.are_unnamed([first := table.names[0]]):
        warn(
            f"No column names the rows, so {first!r} was used as a sample. If it holds their ids, "
            f"pass --exclude {shlex.quote(first)}"
        )

    def blocks() -> Iterator[NDArray[Any]]:
        for chunk in table.chunks():
            if of_labels:
                found = chunk.carried[of_labels[0]].to_pylist()
            else:
                found = [None] * len(chunk.rows)
            for label, row in zip(found, chunk.rows.tolist(), strict=True):
                name = ("" if label is None else str(label).strip()) or f"row{row + 1}"
                labels.append((row, len(labels), name))
            yield chunk.values

    copy = set_down(blocks(), len(table.features), table.reading.cleanup)
    _, places, names = zip(*sorted(labels), strict=True) if labels else ((), (), ())
    return copy, dict(zip(columns.named(names), places, strict=True))
