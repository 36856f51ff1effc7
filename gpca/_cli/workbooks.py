"""A sheet of a workbook as CSV text, so that its titles and notes are read like any file's."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpca._cli.messages import Fix, Refusal, Unreadable, listing
from gpca._cli.records import Dialect

_MOST_ADVISED = 3  # Each sheet that is advised is read first.


def as_text(path: Path, dialect: Dialect) -> Dialect:
    """The dialect, with the sheet as its `content`."""
    rows, mark = _sheet(path, dialect.sheet), dialect.notation.decimal

    def spelled(cell: Any) -> Any:
        return repr(cell).removesuffix(".0").replace(".", mark) if type(cell) is float else cell

    csv.writer(text := io.StringIO(), delimiter="\t").writerows(map(spelled, row) for row in rows)
    content = text.getvalue().encode()
    return replace(dialect, content=content, separator="\t", quotes=True, encoding=None)


def _sheet(path: Path, name: str | None) -> Any:
    """The sheet of that name, or else the only one that holds numbers."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise Refusal(f"Reading {path} needs a library: pip install python-calamine") from None
    try:
        book = CalamineWorkbook.from_path(str(path))
        if name is not None and name not in book.sheet_names:
            raise Refusal(f"{path} has no sheet {name!r}. It has {listing(book.sheet_names)}.")
        names = book.sheet_names if name is None else [name]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in names
        }
    except CalamineError as error:
        raise Refusal(f"{path} is damaged, or is not an .xlsx workbook ({error}).") from None
    names = [
        name
        for name, rows in sheets.items()
        if any(type(cell) in (int, float) for row in rows for cell in row)
    ] or [name for name, rows in sheets.items() if rows]
    if len(names) > 1:
        fixes = [Fix(f"it is in {name!r}", {"sheet": name}) for name in names[:_MOST_ADVISED]]
        finding = f"{path} has several sheets that may hold the table: {listing(names)}."
        raise Unreadable(path, finding, fixes, "give --sheet the name of one")
    return sheets[names[0]] if names else []
