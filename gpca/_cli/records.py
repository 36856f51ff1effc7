"""A text file as records of cells, from Python's `csv` module, with the line that each is on."""

import csv
import io
import itertools
import re
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gpca._cli.cells import Notation, looks_like_number
from gpca._cli.messages import Fix, Refusal, Unreadable
from gpca._warnings import brief

WHITESPACE = "whitespace"
MARK = re.compile(r" *([#!%;*]|//)")  # What a comment may start with.
_LONGEST_CELL = 2**24  # A quote that is never closed is noticed by then, and doesn't fill memory.
_STAND_IN = "\x1f"  # For a separator of several characters, which `csv` doesn't take.
_WORD = re.compile(r'"((?:[^"\\]|\\.|"")*)"(?= |$)|([^ ]+)')


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. What is None or empty is worked out from its first lines."""

    separator: str = ""
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None
    quotes: bool | None = None
    comment: str | None = None
    skip_after_header: int | None = None
    rows: int | None = None
    decimal: str | None = None  # As the flag gave it. `notation` has a mark in any case.
    sheet: str | None = None
    content: bytes | None = None  # The text of a workbook's sheet, which stands for the file's.
    most_rows: int = sys.maxsize  # A trial stops there. Unlike `rows`, it is no clue to the layout.
    notation: Notation = field(default_factory=Notation)
    backslash_escapes: bool = False  # R writes a quote inside quotes as \".
    space_before_quotes: bool = False

    def open(self, path: Path) -> Any:
        return pa.input_stream(path if self.content is None else pa.py_buffer(self.content))


class Record(NamedTuple):
    line: int  # The first of its lines, counting from 1.
    cells: list[str]
    text: str

    @property
    def end(self) -> int:
        return self.line + len(re.findall(r"\r\n|\r|\n", self.text.rstrip("\r\n")))


class StrayQuote(Unreadable):
    """A quote that is data, or was never closed, has run several rows into one cell."""

    def __init__(self, path: Path, line: int, text: str) -> None:
        finding = f"{path}: Line {line} opens a quote that runs on into the rows below"
        as_data = Fix("the quote is data", {"quotes": False})
        as_cell = Fix("the cell does hold those lines", {"quotes": True})
        super().__init__(path, f"{finding}: {brief(text)}.", [as_data, as_cell], "close it")


def uneven_line(
    path: Path, record: Record, fixes: list[Fix], remedy: str = "correct it"
) -> Unreadable:
    finding = f"{path}: Line {record.line} has another number of fields than the first"
    return Unreadable(path, f"{finding}: {brief(record.text.strip())}.", fixes, remedy)


def as_comment(record: Record, starts: Iterable[str]) -> list[Fix]:
    """The fix for a line that begins with a mark, unless a line of the table `starts` with it."""
    mark = MARK.match(record.text)
    if not mark or any(start.startswith(mark[1][0]) for start in starts):
        return []
    return [Fix(f"lines that start with {mark[1]!r} are comments", {"comment": mark[1]})]


def lines(path: Path, dialect: Dialect) -> Generator[str, None, None]:
    """The lines below those that are skipped. A comment is blank, so that it still counts."""
    encoding, comment = dialect.encoding or "UTF-8", dialect.comment
    try:
        with io.TextIOWrapper(dialect.open(path), encoding, newline="") as file:
            first = file.readline().removeprefix("\ufeff")
            if "\0" in first[:4]:  # UTF-16 can pass for another encoding.
                raise UnicodeError("it holds null characters")
            for line in itertools.islice(itertools.chain([first], file), dialect.skip, None):
                yield "\n" if comment and line.lstrip(" ").startswith(comment) else line
    except (LookupError, UnicodeError):
        finding = f"can't be read as {encoding}" if dialect.encoding else "is not UTF-8 text"
        remedy = "Name its encoding: pass --encoding cp1252, say, or --encoding utf-16."
        raise Refusal(f"{path} {finding}. {remedy}") from None


def records(path: Path, dialect: Dialect) -> Iterator[Record]:
    """Each record, but for lines that are blank."""
    separator = dialect.separator
    source, line = lines(path, dialect), (dialect.skip or 0) + 1
    if separator == WHITESPACE:
        for number, text in enumerate(source, line):
            if cells := _words(text, dialect):
                yield Record(number, cells, text)
        return
    csv.field_size_limit(_LONGEST_CELL)
    source_copy, parsed = itertools.tee(source)
    reader = _reader(parsed, dialect)
    n_read = 0
    try:
        for cells in reader:
            own_lines = list(itertools.islice(source_copy, reader.line_num - n_read))
            if len(own_lines) > 1 and dialect.quotes is None and _are_rows(own_lines, dialect):
                raise StrayQuote(path, line + n_read, own_lines[0].strip())
            if len(separator) > 1:
                cells = [cell.replace(_STAND_IN, separator) for cell in cells]
            if len(cells) > 1 or own_lines[0].strip():
                yield Record(line + n_read, cells, "".join(own_lines))
            n_read = reader.line_num
    except csv.Error:
        raise StrayQuote(path, line + n_read, next(source_copy).strip()) from None


def _reader(source: Iterable[str], dialect: Dialect, strict: bool = False) -> Any:
    separator = dialect.separator
    return csv.reader(
        (line.replace(separator, _STAND_IN) for line in source) if len(separator) > 1 else source,
        delimiter=_STAND_IN if len(separator) > 1 else separator,
        quoting=csv.QUOTE_NONE if dialect.quotes is False else csv.QUOTE_MINIMAL,
        escapechar="\\" if dialect.backslash_escapes else None,
        skipinitialspace=dialect.space_before_quotes,
        strict=strict,
    )


def _words(line: str, dialect: Dialect) -> list[str]:
    """Split at spaces and tabs. A quote that isn't closed on its own line is data."""
    line = line.rstrip("\r\n").replace("\t", " ")
    if dialect.quotes is False or '"' not in line:
        return list(filter(None, line.split(" ")))
    return [bare or re.sub(r'["\\]"', '"', inner) for inner, bare in _WORD.findall(line)]


def _are_rows(own_lines: list[str], dialect: Dialect) -> bool:
    """Whether the lines of one record are rows, joined by a quote that was meant as data.

    They are if the quotes are malformed, or if two lines have their numbers in the same places.
    """
    try:
        next(_reader(own_lines, dialect, strict=True))
    except csv.Error:
        return True
    notation = dialect.notation
    first, last = (own_lines[end].split(dialect.separator) for end in (0, -1))
    if len(first) != len(last) or not any(map(looks_like_number, first)):
        return False
    return list(map(notation.is_text, first)) == list(map(notation.is_text, last))
