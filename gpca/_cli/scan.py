"""One file as batches of Arrow columns. The cells of a CSV file stay text, unless told otherwise.

pandas' reader would not do: it pads a short row with gaps, and with a thousands mark reads "9,5"
as 95. DuckDB's is slow on wide files, and renames a column "p95" that follows "P95".
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gpca._backends.threads import taken_from_blas
from gpca._cli import cells, columns, files, layout, workbooks
from gpca._cli.ahead import map_ahead
from gpca._cli.messages import Fix, Refusal
from gpca._cli.records import Dialect, Record, as_comment, records, uneven_line

# A batch is small enough to stay near the cache, but long enough to tell what each column holds.
# The most cells keep its text within the 2 GB of an Arrow array.
_USUAL_CELLS, _FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 2**19, 256, 2**16, 2**26
# Arrow's CSV reader spends time and memory on each column of each block, so it is kept for tables
# up to this wide.
_WIDEST_FOR_ARROW, _BLOCK_BYTES = 5000, 2**21
_LONGEST_JSON_LINE = 2**24
_LINES_AHEAD = 100  # So many are searched for more data, before the table is said to have ended.
_NARROW = 1000  # Up to this many columns, reading a batch costs more than multiplying it.


@dataclass(frozen=True)
class Batch:
    path: Path
    start: int  # The number of the file's rows before it.
    columns: dict[str, Any]
    dialect: Dialect | None = None  # That of a text file, as it was found.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


def batches(path: Path, dialect: Dialect, numbers: Collection[str]) -> Generator[Batch, None, None]:
    """The file's rows, in order. The first batch is long enough to tell what each column holds.

    The columns that are known to hold `numbers` may come as float64, which is quicker.
    """
    kind = files.format_of(path)
    try:
        if kind == files.WORKBOOK:
            dialect = workbooks.as_text(path, dialect)
        if kind in (files.PARQUET, files.JSON_LINES):
            yield from _parquet_batches(path) if kind == files.PARQUET else _json_batches(path)
        elif found := layout.find(path, dialect):
            yield from _csv_batches(path, *found, numbers)
    except (pa.ArrowException, OSError) as error:
        raise Refusal(f"{path} can't be read as {kind}: {str(error).strip()}") from None


def _json_batches(path: Path) -> Iterator[Batch]:
    """The file is read whole, since a late line may show that a field holds fractions."""
    from pyarrow import json

    options = json.ReadOptions(block_size=_LONGEST_JSON_LINE)
    try:
        table = json.read_json(path, options)
    except pa.ArrowInvalid as error:
        remedy = "Give each line one JSON object, with one type for each field and null for a gap."
        raise Refusal(f"{path} can't be read as JSON Lines ({error}). {remedy}") from None
    if dates := [
        (each.name, pa.string()) for each in table.schema if each.type == pa.timestamp("s")
    ]:
        as_written = json.ParseOptions(explicit_schema=pa.schema(dates))
        table = json.read_json(path, options, as_written).select(table.column_names)
    if table.num_rows and table.num_columns:
        whole = [column.combine_chunks() for column in table.columns]
        yield Batch(path, 0, dict(zip(columns.named(table.column_names), whole, strict=True)))


def _parquet_batches(path: Path) -> Iterator[Batch]:
    import pyarrow.parquet  # It takes longer to import than a small CSV file does to read.

    # With a buffer, a row group is read a page at a time and not whole.
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        names, start = columns.named(file.schema_arrow.names), 0
        if not file.metadata.num_rows or not names:
            return
        groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
        group = next(group for group in groups if group.num_rows)
        # This counts each number of a vector.
        width = sum(group.column(j).num_values for j in range(group.num_columns)) // group.num_rows
        for batch in file.iter_batches(_usual_rows(width)):
            plain = map(cells.without_encoding, batch.columns)
            yield Batch(path, start, dict(zip(names, plain, strict=True)))
            start += len(batch)


def _usual_rows(width: int) -> int:
    return max(1, min(max(_FEWEST_ROWS, _USUAL_CELLS // width), _MOST_ROWS, _MOST_CELLS // width))


def _csv_batches(
    path: Path, dialect: Dialect, names: list[str], numbers: Collection[str]
) -> Iterator[Batch]:
    first, start = [], 0
    with contextlib.closing(_csv_blocks(path, dialect, names, numbers)) as blocks:
        for block in blocks:
            first.append(block)
            is_typed = not all(cells.is_text(column.type) for column in block)
            if is_typed or sum(len(block[0]) for block in first) >= _usual_rows(len(names)):
                break
        if len(first) > 1:
            first = [list(map(pa.concat_arrays, zip(*first, strict=True)))]
        for block in itertools.chain(first, blocks):
            yield Batch(path, start, dict(zip(names, block, strict=True)), dialect)
            start += len(block[0])


def _csv_blocks(
    path: Path, dialect: Dialect, names: list[str], numbers: Collection[str]
) -> Generator[list[Any], None, None]:
    """Arrow reads for as long as the rows are plain. Python's slower reader takes what is left.

    That one takes every form that a row may have, and can name the line of a row that is wrong.
    """
    n_read, width = 0, len(names)
    n_rows = dialect.most_rows if dialect.rows is None else min(dialect.rows, dialect.most_rows)
    mark = re.escape((dialect.comment or "").partition(dialect.separator)[0].strip())
    has_odd_quotes = dialect.backslash_escapes or dialect.space_before_quotes
    is_plain = len(dialect.separator.encode()) == 1 and not has_odd_quotes
    # Beside another separator, "1.234" has to be seen as it is written.
    is_settled = dialect.separator == "," or dialect.decimal
    has_plain_numbers = is_settled and dialect.notation.is_plain and not dialect.comment
    attempts = [{*numbers}, set()] if numbers and has_plain_numbers else [set()]
    for typed in attempts if is_plain and 1 < width <= _WIDEST_FOR_ARROW else ():
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError):
            start = 0
            for block in _read_with_arrow(path, dialect, names, typed):
                if any(map(_has_line_break, block)):
                    break  # A stray quote may have joined rows, or the block may end in a cell.
                if dialect.comment and cells.matching(block[0], f"^{mark}").any():
                    break  # A comment may have as many fields as a row.
                if (end := min(start + len(block[0]), n_rows)) > n_read:
                    yield [column[n_read - start : end - start] for column in block]
                if (start := end) >= n_rows:
                    return
                n_read = max(n_read, end)
            else:
                return
    rows = itertools.islice(_even_rows(path, dialect, names), n_read, n_rows)
    flat = itertools.chain.from_iterable(rows)
    while len(text := cells.as_text(itertools.islice(flat, _usual_rows(width) * width))):
        yield cells.as_columns(text, width)


def _read_with_arrow(
    path: Path, dialect: Dialect, names: list[str], typed: set[str]
) -> Iterator[list[Any]]:
    kinds = {name: pa.float64() if name in typed else pa.string() for name in names}
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char=dialect.quotes is not False and '"',
    )
    converting = pyarrow.csv.ConvertOptions(column_types=kinds, null_values=[])

    def parsed(numbered: tuple[int, bytes]) -> Any:
        index, text = numbered
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(text) + 1,
            skip_rows=0 if index else dialect.skip,
            column_names=names,
        )
        return pyarrow.csv.read_csv(pa.py_buffer(text), reading, parsing, converting)

    encoding = dialect.encoding or "utf-8"
    with (
        pa.transcoding_input_stream(dialect.open(path), encoding, "utf-8") as file,
        contextlib.closing(map_ahead(parsed, enumerate(_whole_lines(file)))) as tables,
        # BLAS's threads spin after each product, and would take the parsers' cores.
        taken_from_blas() if len(names) <= _NARROW else contextlib.nullcontext(),
    ):
        for table in tables:
            yield from (batch.columns for batch in table.to_batches() if len(batch))


def _whole_lines(file: Any) -> Iterator[bytes]:
    """Blocks to parse at once, since Arrow's own reader of a stream parses on one core."""
    rest = b""
    while more := file.read(_BLOCK_BYTES):
        if not (end := more.rfind(b"\n") + 1 or more.rfind(b"\r") + 1):
            rest += more
            continue
        yield rest + memoryview(more)[:end]
        rest = more[end - 1 :]  # After a blank line, no text can pass for a byte-order mark.
    if rest.strip(b"\r\n"):
        yield rest


def _has_line_break(column: Any) -> bool:
    # All its bytes are searched at once, for speed.
    held = column.buffers()[2].to_pybytes() if cells.is_text(column.type) else b""
    return b"\n" in held or b"\r" in held


def _even_rows(path: Path, dialect: Dialect, names: list[str]) -> Iterator[list[str]]:
    width, starts, separator, above = len(names), {names[0][0]}, dialect.separator, names
    for n_rows, record in enumerate(rest := records(path, dialect)):
        row = record.cells
        if len(row) == width:
            yield (above := row)
        elif not "".join(row[width:] or row).strip():  # It ends in spare separators, or is empty.
            yield (row + [""] * width)[:width]
        else:
            fixes = as_comment(record, starts)
            if separator in " \t" and (separator == " " or len(record.text.split()) == width):
                fixes.append(Fix("columns are padded with blanks", {"separator": "whitespace"}))
            if len(record.text.split(separator)) == width:
                fixes.append(Fix("its quotes are data", {"quotes": False}))
            if not _goes_on([record, *itertools.islice(rest, _LINES_AHEAD)], above):
                fixes.append(Fix("the table ends above it", {"rows": n_rows}))
            is_split = len(row) > width and sum(map(dialect.notation.is_text, row)) > 1
            remedy = "put double quotes around each label that holds the separator"
            raise uneven_line(path, record, fixes, remedy if is_split else "correct it")
        starts.add(record.text[0])


def _goes_on(below: list[Record], above: list[str]) -> bool:
    """Whether a line like the row `above` comes before the header of another table does."""
    usual = max(1, sum(map(cells.looks_like_number, above)))
    for record in below:
        n_numbers = sum(map(cells.looks_like_number, record.cells))
        if n_numbers >= usual and len(record.cells) >= len(above):
            return True
        if not n_numbers and sum(map(bool, record.cells)) >= len(above):
            break
    return False
