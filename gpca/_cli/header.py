"""Whether a line holds the columns' names, and whether the lines below it hold data."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpca._cli import cells
from gpca._cli.cells import Notation, looks_like_number
from gpca._cli.messages import Fix, Unreadable
from gpca._cli.records import Dialect, Record
from gpca._warnings import brief

_DATE_OR_FLAG = re.compile(r"(?i)\s*(\d+[-/:]\d+[-+/:.\dTZ ]*|\d{4}-?[QM]\d+|true|false)\s*")
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+([eE][-+]?\d+)?\s*")
_WORD = re.compile(r"[^\W\d_]|[%°]")  # Other marks, such as "?", are more likely gaps.
_CORNER = re.compile(r"(?i)\s*((sample|gene|country|region)s?|(\w+[ _.])?(name|id))\s*")
_MOST_NOTES, _MOST_COLUMNS = 20, 100  # How much of the table is searched for notes.
_MANY = 8  # So many numbers are in order by chance once in 20,000 times.
_FAR = 3  # In units of a column's range.


def as_names(header: list[str], body: Sequence[list[str]], width: int) -> list[str] | None:
    """The cells of a header, one for each column. None if they can't be matched to the columns."""
    if len(header) >= width:
        return None if any(map(str.strip, header[width:])) else header[:width]
    if not any(cell.strip() for row in body for cell in row[len(header) :]):
        return header + [""] * (width - len(header))  # Only the rows end in a separator.
    # R gives the row labels no place in the header.
    has_labels = _starts_with_labels(body) or all(Notation().is_text(row[0]) for row in body)
    return ["", *header] if len(header) == width - 1 > 1 and has_labels else None


def holds_names(first: Sequence[str], body: Sequence[list[str]], notation: Notation) -> bool:
    """Whether the line has no number, or has a word above a column of numbers or dates."""
    if not any(map(looks_like_number, first)):
        # A row of gaps spells them all alike, where "Na,None" are names.
        words = [cell for cell in map(str.strip, first) if cell and cell not in notation.na]
        are_distinct = 0 < len(words) == len(set(words) - {"nan", "NaN"})
        return are_distinct or any(map(notation.is_text, first))
    for place, cell in enumerate(first):
        if notation.is_text(cell) and any(map(str.isalnum, cell)):
            below = [row[place] for row in body if not notation.is_missing(row[place])]
            n_values = sum(map(looks_like_number, below))
            if not _DATE_OR_FLAG.fullmatch(cell):
                n_values += sum(bool(_DATE_OR_FLAG.fullmatch(other)) for other in below)
            if below and n_values >= 0.9 * len(below):
                return True
    return False


def _starts_with_labels(body: Sequence[list[str]]) -> bool:
    """Whether the first column could label the rows: none is empty, repeated or a fraction."""
    labels = [row[0].strip() for row in body]
    are_values = any(map(_FRACTION.fullmatch, labels)) and all(map(looks_like_number, labels))
    return all(labels) and len(set(labels)) == len(labels) > 0 and not are_values


def may_be(first: Sequence[str], body: Sequence[list[str]], notation: Notation) -> bool:
    """Whether a line of numbers is labelled as names are, or looks like years or wavelengths."""
    numbers = [cell.strip() for cell in first if looks_like_number(cell)]
    if numbers and not first[0].strip() and _starts_with_labels(body):
        return all(map(str.isdigit, numbers)) or _in_order(numbers, notation)
    if _CORNER.fullmatch(first[0]) and not any(_CORNER.fullmatch(row[0]) for row in body):
        return True
    body = body[: max(4, len(body) - 3)]  # The last rows may be totals.
    if len(numbers) < 3 or not body or not _in_order(numbers, notation):
        return False
    values = notation.read(cells.as_text(cell for row in [first, *body] for cell in row))
    values = np.where(np.isfinite(values), values, np.nan).reshape(-1, len(first))
    low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
    is_odd = (np.maximum(low - values[0], values[0] - high) > _FAR * (high - low)) & (high > low)
    is_year = (values % 1 == 0) & (values >= 1800) & (values < 2200)
    is_odd |= is_year[0].sum() == len(numbers) and is_year[1:].mean() < 0.5
    if counts_up := numbers == list(map(str, range(len(numbers)))):
        is_odd |= (values % 1 > 0).any(axis=0)  # A row is hardly "0,1,2" above fractions.
    is_alone = not all(_in_order(row, notation) for row in body[:3])
    return 2 * is_odd.sum() > len(numbers) or (
        is_alone and len(numbers) >= (4 if counts_up else _MANY)
    )


def check_names(path: Path, features: Sequence[str]) -> None:
    """One word in the first row of data is enough for that row to be taken for the names."""
    names = [name.split("_")[0] for name in features]  # A name that repeats has gained "_1".
    words = [name for name in names if not looks_like_number(name)]
    if 2 * len(words) <= len(names):
        are_names = _in_order(names, Notation()) and all(word[:1].isalpha() for word in words)
        odd = f" and {brief(words[0])}" if words else ""
        raise in_doubt(path, f"The first line holds numbers{odd}", are_names or not words)


def in_doubt(path: Path, finding: str, are_names: bool = True) -> Unreadable:
    fixes = [Fix("it holds the names", {"header": True}), Fix("it is data", {"header": False})]
    finding = f"{path}: {finding}, so it may be names or data."
    return Unreadable(path, finding, fixes if are_names else fixes[::-1])


def check_below(path: Path, names: Record, rows: Sequence[Record], dialect: Dialect) -> None:
    """Refuse lines of units, classes or codes between the header and the data."""
    is_text = dialect.notation.is_text
    top = [row.cells[:_MOST_COLUMNS] for row in rows[:_MOST_NOTES]]
    if len(top) < 2 or dialect.skip_after_header == 0:
        return
    places = [place for place, cell in enumerate(top[-1]) if looks_like_number(cell)]

    is_dated = bool(_DATE_OR_FLAG.fullmatch(top[-1][0]))

    def has_words(row: list[str]) -> bool:
        return 2 * sum(is_text(row[at]) and bool(_WORD.search(row[at])) for at in places) > len(
            places
        )

    def is_note(row: list[str]) -> bool:
        if _DATE_OR_FLAG.fullmatch(row[0]):  # Its words mark gaps, as on a holiday.
            return False
        pairs = zip(row, top[-1], strict=True)
        is_odd = any(cell.endswith(":") and not usual.endswith(":") for cell, usual in pairs)
        is_odd |= is_dated and _seems_coded(row, top[-1])
        is_odd |= row is top[0] and _are_classes(row, top[1:], places, dialect.notation)
        if is_dated or (0 in places and has_words(top[0])):  # A word is no label of such rows.
            is_odd |= is_text(row[0]) and row[0].isalpha() and all(map(str.isdigit, row[1:]))
        return has_words(row) or (is_odd and dialect.skip_after_header is None)

    # A line of numbers may lie among the notes, but a header far below starts another table.
    notes = [i for i, row in enumerate(top[:-1]) if is_note(row)]
    if notes := [i for count, i in enumerate(notes, 1) if 2 * count > i]:
        last = rows[notes[-1]]
        fixes = [Fix("it gives units or codes", {"skip_after_header": last.end - names.end})]
        if len(set(names.cells)) < len(set(last.cells)):
            fixes.insert(0, Fix("it holds the columns' names", {"skip": last.line - 1}))
        fixes.append(Fix("it ends a title", {"skip": rows[notes[-1] + 1].line - 1}))
        fixes.append(Fix("it is data", {"skip_after_header": 0}))
        finding = f"{path}: Line {last.line} is unlike the rows below it"
        raise Unreadable(path, f"{finding}: {brief(last.text.strip())}.", fixes)


def _are_classes(
    row: list[str], below: list[list[str]], places: list[int], notation: Notation
) -> bool:
    """Whether a word labels whole numbers that repeat, and that the rows below don't take."""
    codes = [row[at].strip() for at in places if not notation.is_text(row[at])]
    is_labelled = notation.is_text(row[0]) and not re.search(r"\d", row[0])
    if not (is_labelled and all(map(str.isdecimal, codes)) and 1 < len(set(codes)) < len(codes)):
        return False
    text = cells.as_text(each[at] for each in [row, *below] for at in places)
    own, *others = notation.read(text).reshape(-1, len(places))
    is_alien = (np.round(others) != others).all(axis=0) | (own < np.fmin.reduce(others))
    return len(below) > 3 and 2 * is_alien.sum() > len(codes)


def _seems_coded(row: list[str], usual: list[str]) -> bool:
    """Whether it starts with no digit and has no fraction, where a usual row is full of them."""
    own, other = (sum(bool(_FRACTION.fullmatch(cell)) for cell in each) for each in (row, usual))
    return not (own or re.search(r"\d", row[0])) and 2 * other >= len(row)


def _in_order(line: Sequence[str], notation: Notation) -> bool:
    """Years and wavelengths come in order, as a row's numbers seldom do."""
    steps = np.diff(notation.read(cells.as_text(filter(looks_like_number, line))))
    return steps.size > 0 and bool((steps > 0).all() or (steps < 0).all())
