"""One CSV or Parquet file as Arrow batches, from DuckDB."""

import contextlib
import glob
import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from gpca._backends.threads import taken_from_blas
from gpca._cli.cells import Notation
from gpca._cli.files import is_parquet
from gpca._cli.messages import Refusal, quoted

_BATCH_CELLS = 2**19
_NARROW = 1000  # Up to this many columns, reading a batch costs more than multiplying it.
_TITLE_LINES = 20
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,  # It would grow with the file.
    "preserve_insertion_order": True,
    "temp_directory": "",
    "threads": min(4, os.cpu_count() or 1),  # Each holds buffers, and four outrun their consumer.
}


@dataclass(frozen=True)
class Dialect:
    """What the user said about the CSV files. DuckDB detects whatever is None."""

    separator: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None
    notation: Notation = field(default_factory=Notation)


def batches(path: Path, dialect: Dialect) -> Generator[Any, None, None]:
    """The file's rows, in order. A file without rows gives no batch."""
    try:
        with (
            _as_utf8(path, dialect.encoding) as readable,
            duckdb.connect(config=_SETTINGS) as database,
        ):
            database.execute("SET enable_progress_bar = false")
            # Room to parse ahead while the last batch is converted.
            database.execute("SET streaming_buffer_size = '16MB'")
            # DuckDB expands patterns, and an absolute path is never taken for a URL.
            source = _literal(glob.escape(os.fsencode(readable.absolute()).decode()))
            if is_parquet(path):
                table = database.sql(f"FROM read_parquet({source}, hive_partitioning = false)")
            else:
                table = _read_csv(database, f"{source}, {_csv_options(dialect)}", path, dialect)
                # DuckDB keeps the buffers that it has read until it reaches its limit.
                database.execute(f"SET memory_limit = '{128 + len(table.columns) // 2}MB'")
            rows = max(256, min(2**16, _BATCH_CELLS // len(table.columns)))
            # DuckDB 1.4 has only the older name.
            name = "to_arrow_reader" if hasattr(table, "to_arrow_reader") else "fetch_arrow_reader"
            # BLAS's threads spin after each product, and would take the cores from DuckDB's.
            with taken_from_blas() if len(table.columns) <= _NARROW else contextlib.nullcontext():
                yield from filter(len, getattr(table, name)(rows))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise Refusal(_explain(path, str(error))) from None


def is_unnamed(name: str) -> bool:
    """Whether this is DuckDB's name for a column that the file doesn't name."""
    return re.fullmatch(r"column\d+", name) is not None


def _csv_options(dialect: Dialect) -> str:
    separator = "\t" if dialect.separator in ("tab", r"\t") else dialect.separator
    options = {
        "all_varchar": True,
        "hive_partitioning": False,
        "buffer_size": 2**22,
        "comment": "",  # Left to detection, rows whose id starts with "#" vanish.
        "quote": '"',  # Left to detection, a first quote late in the file is an error.
        "decimal_separator": dialect.notation.decimal,
        "delim": separator,
        "header": dialect.header,
        "skip": dialect.skip,
    }
    return ", ".join(f"{key} = {_literal(v)}" for key, v in options.items() if v is not None)


def _read_csv(database: Any, arguments: str, path: Path, dialect: Dialect) -> Any:
    """The table, unless DuckDB made sense of uneven lines by dropping or not splitting them."""
    table = database.sql(f"FROM read_csv({arguments})")
    first, *others = table.columns
    if not others and not dialect.separator and re.search("[,;\t|]", first):
        return _without_blank_lines(database, arguments, path)
    if dialect.skip is not None:
        return table
    if others and all(map(is_unnamed, others)) and not (is_unnamed(first) or dialect.header):
        # A spreadsheet pads a title, and the empty rows below it, to the width of the table.
        gap = itertools.takewhile(lambda row: not any(row), table.limit(_TITLE_LINES).fetchall())
        lines = 1 + len(list(gap))
        if lines > 1 or len(others) > 1:  # "a," alone is one name and a trailing separator.
            return database.sql(f"FROM read_csv({arguments}, skip = {lines})")
    if dialect.header or all(map(is_unnamed, table.columns)):
        [(skipped,)] = database.sql(f"SELECT SkipRows FROM sniff_csv({arguments})").fetchall()
        if skipped and (not dialect.header or skipped > _TITLE_LINES):
            raise Refusal(
                f"{path}: Line {skipped + 1} has another number of fields than the lines above "
                f"it. If those are a title, pass --skip {skipped}. Otherwise give every line the "
                "same number of fields, or pass --separator."
            )
    return table


def _without_blank_lines(database: Any, arguments: str, path: Path) -> Any:
    """The table, if its only uneven lines are those that hold nothing but spaces."""
    lenient = f"FROM read_csv({arguments}, store_rejects = true)"
    database.sql(f"SELECT count(COLUMNS(*)) {lenient}").fetchall()
    uneven = r"FROM reject_errors WHERE regexp_matches(csv_line, '\S') ORDER BY line LIMIT 1"
    if found := database.sql(f"SELECT line, csv_line {uneven}").fetchall():
        raise Refusal(_uneven_line(path, *found[0]))
    return database.sql(f"FROM read_csv({arguments}, ignore_errors = true)")


def _literal(value: object) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


@contextlib.contextmanager
def _as_utf8(path: Path, encoding: str | None) -> Iterator[Path]:
    """The file, or a UTF-8 copy: DuckDB needs a downloaded extension for most encodings."""
    if encoding is None or is_parquet(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gpca-") as folder:
        copy = Path(folder, "table.csv")
        try:
            with (
                pa.input_stream(path) as source,
                copy.open("w", encoding="utf-8", newline="\n") as target,
            ):
                shutil.copyfileobj(io.TextIOWrapper(source, encoding), target)
        except (LookupError, UnicodeError) as error:
            raise Refusal(
                f"{path} can't be read as {encoding} ({error}). Pass another --encoding, such as "
                "cp1252 or utf-16."
            ) from None
        yield copy


def _uneven_line(path: Path, line: object, text: str) -> str:
    return (
        f"{path}: Line {line} has another number of fields than the first: {quoted(text.strip())}. "
        "Correct it, or pass --separator, or --skip if the table starts further down."
    )


def _explain(path: Path, error: str) -> str:
    """DuckDB's message runs to a page, and its advice names SQL options."""
    cause = error.partition("\n")[0].split("Error: ")[-1].rstrip(".")
    if is_parquet(path):
        return f"{path} can't be read as Parquet: {cause}."
    if "Invalid unicode" in error:
        return (
            f"{path} is not UTF-8 text. Pass its --encoding: on Windows that is often cp1252, or "
            'utf-16 for "Unicode text".'
        )
    if line := re.search(r"on Line: (\d+)\s+Original Line: ?(.*)\s+(.*)", error):
        if "Expected Number of Columns" in error:
            return _uneven_line(path, line[1], line[2])
        return f"{path}: Line {line[1]} can't be read: {quoted(line[2])}. {line[3]}"
    if "sniffing" in error or "state machine" in error:
        return (
            f"{path} can't be split into rows of equal length. Look for a line with a field too "
            "many or too few, or an unclosed quote. If it mixes kinds of line end, pass "
            "--encoding utf-8, which evens them out. See also --separator and --skip."
        )
    return f"{path} can't be read: {cause}."
