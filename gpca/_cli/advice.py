"""What to say of a cell or a row that may be no data. `trial` finds which fixes work."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpca._cli import cells
from gpca._cli.cells import Notation
from gpca._cli.columns import are_unnamed
from gpca._cli.messages import Fix, Unreadable, listing
from gpca._cli.records import records
from gpca._cli.scan import Batch
from gpca._cli.source import ReadOptions
from gpca._inputs.names import are_few
from gpca._warnings import brief

_MOST_WORDS = 5  # More distinct words than this are not ways of writing a gap.
_GROUPED = r"^[-+]?[1-9]\d{0,2}(\.\d{3})+$"
# Each pair is a decimal mark and a mark between thousands.
_MARKS = ((",", None), (".", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'"))


def on_cell(
    says: str, batch: Batch, features: Sequence[str], row: int, name: str, reading: ReadOptions
) -> Unreadable:
    """The error for a cell, with its fixes, likeliest first. `says` starts the message."""
    notation, column = reading.dialect.notation, batch.columns[name]
    cell, values = column[row].as_py(), notation.read(column)
    if cell.strip() == name:
        remedy = "remove that line, or pass each table as a file of its own"
        return Unreadable(batch.path, f"{says}, so it repeats the header.", [], remedy)
    text = pa.concat_arrays([batch.columns[other].cast(pa.string()) for other in features])
    is_unread = np.isnan(notation.read(text)).reshape(-1, len(batch))
    is_wrong = is_unread & ~notation.gaps(text).reshape(is_unread.shape)
    faulty = [features[place] for place in np.flatnonzero(is_wrong.any(axis=1)).tolist()]
    exclude = Fix(f"you can do without {listing(faulty)}", {"exclude": (",".join(faulty),)})
    fixes = [exclude] if are_few(faulty) and not reading.required else []
    if cells.looks_like_number(cell):
        fixes[:0] = _other_notations(cell, text, batch, notation)
        return Unreadable(batch.path, f"{says}, which is not a plain number.", fixes, "correct it")

    words = list(dict.fromkeys(map(str.strip, text.filter(is_wrong.ravel()).unique().to_pylist())))
    # "1.7 m" is a value, but a spreadsheet's "#DIV/0!" is not.
    is_slip = bool(re.match(r"[^#]*\d", cell))
    if not (np.isnan(values).all() or len(words) > _MOST_WORDS):
        are_many = reading.fitting and is_unread.any(axis=0).mean() > 0.5
        missing = {"missing": "mean" if are_many else "drop"} if reading.missing == "raise" else {}
        flags = {"na": tuple(words)} | missing
        as_gap = Fix(f"{' or '.join(map(brief, words))} marks a missing value", flags)
        # One word among whole numbers, in the first column, is a row's name among its ids.
        is_label = name == next(iter(batch.columns)) and is_wrong.sum() == 1 and len(cell) > 3
        is_label &= not (np.nan_to_num(values) % 1).any()
        fixes.insert(len(fixes) if is_slip or is_label else 0, as_gap)
    own_words = set(text[row :: len(batch)].filter(is_wrong[:, row]).to_pylist())
    is_header = len(own_words) > max(1, len(features) / 2)
    is_mostly_unread = is_unread.mean(axis=0) > 0.5
    if batch.dialect and (is_header or is_mostly_unread[row:].all()):
        n_rows = batch.start + int(np.flatnonzero(~is_mostly_unread[:row]).max(initial=-1)) + 1
        fixes.insert(0, Fix(f"the table ends with row {n_rows:,}", {"rows": n_rows}))
    finding = f"{says}, which is not a number.{' Correct it.' * is_slip}"
    return Unreadable(batch.path, finding, fixes, "" if is_slip else "correct it")


def on_rows(
    rows: list[int], finding: str, last: Batch, reading: ReadOptions, is_alone: bool
) -> None:
    """Ask about rows at the ends of a text file whose `last` batch this is, if no flag has said."""
    given, found, n_rows = reading.dialect, last.dialect, last.start + len(last)
    top = [row for row in rows if 2 * row < n_rows]
    if not found or (
        given.header is False or given.skip_after_header == 0 if top else n_rows == given.most_rows
    ):
        return
    rows, fixes = top or rows, []
    *above, line = itertools.islice(records(last.path, found), rows[-1 if top else 0] + 1)
    # No flag is advised that would leave out data too.
    if rows == list(range(len(rows))):
        n_lines = line.end - (found.skip or 0) + (given.skip_after_header or 0)
        names = {"header": True} if (is_unnamed := are_unnamed(last.columns)) else {}
        skip = {"skip_after_header": n_lines - is_unnamed} if n_lines > is_unnamed else {}
        fixes.append(Fix("it is no data", names | skip))
    elif not top and is_alone and _are_last(rows, last):
        fixes.append(Fix("the table ends above it", {"rows": len(above)}))
    is_labelled = any(map(found.notation.is_text, line.cells))  # As a total would be.
    fixes.insert(len(fixes) if top or is_labelled else 0, Fix("it is data", {"all_rows": True}))
    finding = f"{last.path}: Line {line.line:,} {finding}: {brief(line.text.strip())}."
    raise Unreadable(last.path, finding, fixes, "" if len(fixes) > 1 else "remove it")


def _are_last(rows: list[int], last: Batch) -> bool:
    """Whether no other row from the first of these on holds a number."""
    others = set(range(max(0, rows[0] - last.start), len(last))) - {
        row - last.start for row in rows
    }
    below = (column[row].as_py() for row in others for column in last.columns.values())
    return not any(map(cells.looks_like_number, below))


def check_points(batch: Batch, features: Sequence[str]) -> None:
    """Where a comma is the decimal mark, a table that has no fractions writes 1234 as 1.234."""
    if (
        not (dialect := batch.dialect)
        or dialect.separator == ","
        or dialect.content
        or dialect.decimal
    ):
        return
    texts = [batch.columns[name] for name in features if cells.is_text(batch.columns[name].type)]
    if not texts or not dialect.notation.is_plain:
        return
    text = pa.concat_arrays(texts)
    is_grouped, has_point = cells.matching(text, _GROUPED), cells.matching(text, r"\d\.|\.\d")
    is_bare = cells.matching(text, r"^-?\d+$")
    is_mixed = np.reshape([is_grouped, is_bare], (2, len(texts), -1)).any(axis=2).all(axis=0).any()
    if (
        is_grouped.any()
        and (is_grouped == has_point).all()
        and (is_mixed or dialect.separator == ";")
    ):
        place, row = divmod(int(is_grouped.argmax()), len(batch))
        cell = texts[place][row].as_py().strip()
        fixes = [
            Fix(f"it means {cell.replace('.', '')}", {"decimal": ",", "thousands": "."}),
            Fix("it is a fraction", {"decimal": "."}),
        ]
        finding = f"{batch.path}: Row {row + 1:,} has {cell!r}, whose point may mark thousands."
        raise Unreadable(batch.path, finding, fixes if is_mixed else fixes[::-1])


def _other_notations(cell: str, text: Any, batch: Batch, notation: Notation) -> Iterator[Fix]:
    """The marks under which every number in `text` can be read."""
    for separator in (";", "tab"):  # "1,5;2,5" was split at its commas.
        if separator.replace("tab", "\t") in cell.strip():
            yield Fix("that holds two fields", {"separator": separator, "decimal": ","})
    numbers = text.filter(cells.matching(text, cells.NUMBER_LIKE) & ~notation.gaps(text))
    others = [Notation(decimal, thousands) for decimal, thousands in _MARKS]
    if batch.dialect and batch.dialect.separator == ",":  # Decimal commas come with semicolons.
        others.sort(key=lambda other: other.decimal == ",")
    for other in others:
        if not np.isnan(other.read(numbers)).any():
            flags = {"decimal": other.decimal} if other.decimal != notation.decimal else {}
            flags |= {"thousands": other.thousands} if other.thousands else {}
            yield Fix(f"{brief(cell)} means {other.read(cells.as_text([cell]))[0]:.15g}", flags)
