"""Find a text file's separator, title and header from its first lines. Doubt is a refusal."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpca._cli import columns, header
from gpca._cli.cells import Notation, looks_like_number
from gpca._cli.messages import Fix, Refusal, Unreadable
from gpca._cli.records import (
    MARK,
    WHITESPACE,
    Dialect,
    Record,
    StrayQuote,
    as_comment,
    lines,
    records,
    uneven_line,
)

_SEPARATORS = ("\t", ";", "|", ",")  # Of two that fit equally well, the first is taken.
_HEAD_CHARACTERS, _FEWEST_LINES = 2**17, 8  # How much of a file is looked at.
_LONGEST_TITLE, _MOST_MARKED = 20, 1000
_FEWEST_ROWS = 4  # So many equally wide lines of numbers are a table, and no mere title.
_Item = TypeVar("_Item")


def find(path: Path, dialect: Dialect) -> tuple[Dialect, list[str]] | None:
    """The dialect, whose `skip` now reaches the first row, and the names. None with no rows."""
    if dialect.header is False and dialect.skip_after_header:
        raise Refusal("With --no-header, pass --skip in place of --skip-after-header.")
    text = "".join(_first(lines(path, dialect), len))
    if dialect.quotes is not False and dialect.content is None:
        dialect = replace(
            dialect,
            backslash_escapes=bool(re.search(r'\\"[^",;\t|\r\n]', text)) and '""' not in text[3:],
            space_before_quotes=bool(re.search(r'[,;\t|\n] +"[^",;\t|\r\n]', text))
            and dialect.separator != " ",
        )
    separator = "\t" if dialect.separator in ("tab", r"\t") else dialect.separator
    separator = separator or _find_separator(path, dialect, text)
    return _find_start(path, replace(dialect, separator=separator))


def _first(items: Iterable[_Item], size: Callable[[_Item], int]) -> Iterator[_Item]:
    total = 0
    for count, item in enumerate(items, 1):
        yield item
        if (total := total + size(item)) > _HEAD_CHARACTERS and count >= _FEWEST_LINES:
            return


def _head(path: Path, dialect: Dialect) -> tuple[list[Record], int]:
    """The first records that hold anything, and the width of the table among them."""
    filled: Iterator[Record]
    filled = (record for record in records(path, dialect) if any(map(str.strip, record.cells)))
    # Comments above a line of names are a title, even where they are as wide as the table.
    filled, ahead = itertools.tee(filled)
    unmarked = (each for each in itertools.islice(ahead, _MOST_MARKED) if not MARK.match(each.text))
    if dialect.skip is None and (names := next(unmarked, None)) and not _has_numbers(names):
        filled = itertools.dropwhile(lambda record: record is not names, filled)
    head = list(_first(filled, lambda record: len(record.text)))
    if dialect.rows:  # A run of that many rows is the table, however much lies below it.
        n_lines = dialect.rows + (dialect.skip_after_header or 0)
        if runs := [run for run in _runs(head, n_lines) if len(run) <= n_lines + 1]:
            head = head[: head.index(runs[0][-1]) + 1]
    widths = [len(record.cells) for record in [*filter(_has_numbers, head)] or head] or [0]
    counts = collections.Counter(widths)
    usual = max(counts, key=lambda width: width * counts[width])
    # A long title may have more cells than the table that follows it.
    return head, max(usual, min(widths[-2:]))


def _runs(head: Sequence[Record], fewest: int) -> list[list[Record]]:
    """The runs of equally wide records that might be tables: each ends in several numbers."""
    runs = (list(run) for _, run in itertools.groupby(head, lambda record: len(record.cells)))
    return [run for run in runs if len(run) >= fewest and _count_numbers(run[-1]) > 1]


def _find_separator(path: Path, dialect: Dialect, text: str) -> str:
    notation = dialect.notation

    def merit(separator: str) -> tuple[bool, bool, bool, int, int]:
        """How well it divides the file into a table of numbers. The first item counts most."""
        try:
            head, width = _head(path, replace(dialect, separator=separator))
        except StrayQuote:
            head, width = _head(path, replace(dialect, separator=separator, quotes=False))
        rows = [record for record in head if len(record.cells) == width > 1]
        runs_to_end = rows[-2:] == head[-2:]
        is_table = runs_to_end or 2 * len(rows) >= len(head) or bool(_runs(head, _FEWEST_ROWS))
        if not (is_table and any(map(_has_numbers, rows))):
            return False, False, False, len(rows), 0
        is_no_mark = separator not in (notation.decimal, notation.thousands)
        n_numbers = _count_numbers(rows[-1])
        return True, is_no_mark, runs_to_end, len(rows), n_numbers

    # In "1,5 2,5" the commas are decimal marks, as is one to a line under --decimal.
    are_between_digits = not re.search(r"(?<!\d),|,(?!\d)", text)
    are_spaced = are_between_digits and re.search(r"\d,\d+ +[-+]?\d", text)
    are_single = are_between_digits and notation.decimal == "," and not re.search(",.*,", text)
    found = set(text.partition("\n")[2] or text) - set("," if are_spaced or are_single else "")
    merits = {separator: merit(separator) for separator in _SEPARATORS if separator in found}
    best = max(merits, key=merits.__getitem__, default="\t")
    if (merits and merits[best][0]) or notation.thousands == " " or not merit(WHITESPACE)[0]:
        return best
    finding = f"{path} has no commas, semicolons or tabs that divide it into columns."
    fix = Fix("spaces divide it", {"separator": WHITESPACE})
    raise Unreadable(path, finding, [fix], "give --separator the text between its fields")


def _find_start(path: Path, dialect: Dialect) -> tuple[Dialect, list[str]] | None:
    head, width = _head(path, dialect)
    if not head:
        return None
    start = 0 if dialect.skip is not None else _below_title(head, width, dialect)
    title, first, notation = head[:start], head[start], dialect.notation
    skip = first.end + (dialect.skip_after_header or 0)
    below = [record for record in head[start + 1 :] if record.line > skip]
    rows = [record for record in below if len(record.cells) == width]
    body = [record.cells for record in rows]
    if (names := header.as_names(first.cells, body, width)) is None:
        raise uneven_line(path, head[start + 1], as_comment(first, []))
    has_header = True if dialect.skip_after_header else dialect.header
    if has_header is None:
        has_header = header.holds_names(names, body, notation)
        if not has_header and (len(first.cells) < width or header.may_be(names, body, notation)):
            raise header.in_doubt(path, f"Line {first.line} holds numbers")
    # Without a header of words, a long run of lines above may be rows that lack a field.
    is_title = has_header and (start <= _LONGEST_TITLE or header.holds_names(names, body, notation))
    tables = _runs(title, _FEWEST_ROWS)
    if tables or not (is_title or all(len(record.cells) == width for record in title)):
        fixes = as_comment(title[-1], [record.text for record in [first, *rows]])
        for run in tables[:1]:
            n_rows = len(run) - header.holds_names(run[0].cells, [run[-1].cells], notation)
            fixes.append(Fix(f"the table ends with line {run[-1].line}", {"rows": n_rows}))
        fixes.append(Fix("those lines are a title", {"skip": first.line - 1}))
        finding = f"{path}: Line {first.line} has another number of fields than the lines above it."
        if not has_header and _count_numbers(title[-1]) == _count_numbers(first) > 1:
            fixes = fixes[: -1 - bool(tables)]  # Both sides are data, and a flag would lose one.
        remedy = "give every line as many fields, with quotes around a label that holds a separator"
        raise Unreadable(path, finding, fixes, remedy)
    if not has_header:
        return replace(dialect, skip=first.line - 1), columns.named([""] * width)
    header.check_below(path, first, rows, dialect)
    return (replace(dialect, skip=skip), columns.named([*map(str.strip, names)])) if below else None


def _below_title(head: Sequence[Record], width: int, dialect: Dialect) -> int:
    """Where the table starts: it is the run of equally wide records that holds the first number."""
    notation = dialect.notation
    fitting = [i for i, record in enumerate(head) if len(record.cells) == width]
    start = next((i for i in fitting if _has_numbers(head[i])), fitting[0])
    while start and len(head[start - 1].cells) == width:
        start -= 1
    if dialect.header is False:
        return start
    if dialect.skip_after_header:  # Those lines may be of any width.
        line = head[start].line - dialect.skip_after_header - 1
        start = next((i for i in fitting if head[i].line == line), start)
    # A spreadsheet pads the lines of a title, which may hold numbers, to the table's width.
    padded = itertools.takewhile(lambda i: not any(head[i].cells[-2:]), range(start, len(head) - 1))
    below = max(padded, default=start - 1) + 1
    if all(head[below].cells[1:]) and not _has_numbers(head[below]):
        start = below
    while start + 1 < len(head) and _is_padded_title(head[start], head[start + 1], notation):
        start += 1
    rows = [head[i].cells for i in fitting if i >= start]
    above = head[start - 1].cells if start else []
    is_uneven_header = 0 < len(above) != width and header.as_names(above, rows, width) is not None
    if is_uneven_header and rows and not header.holds_names(rows[0], rows[1:], notation):
        return start - 1
    return start


def _is_padded_title(record: Record, below: Record, notation: Notation) -> bool:
    """A spreadsheet pads a title to the table's width, but "a," may be a name and a separator."""
    title, *padding = record.cells
    is_set_apart = len(padding) > 1 or (len(padding) == 1 and below.line > record.line + 1)
    return is_set_apart and not any(padding) and notation.is_text(title)


def _count_numbers(record: Record) -> int:
    return sum(map(looks_like_number, record.cells))


def _has_numbers(record: Record) -> bool:
    return any(map(looks_like_number, record.cells))
