"""Write scores or loadings, a batch at a time, beside the columns that are carried."""

import filecmp
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpca._cli import cells, outputs
from gpca._cli.ahead import map_ahead
from gpca._cli.columns import NOT_CHOSEN
from gpca._cli.messages import Refusal
from gpca._cli.source import Chunk, Dataset
from gpca._model import Model
from gpca._storage import replacing

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
_ROW_GROUP_BYTES = 2**25
_NOT_IN_CSV = (
    pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary,
    pa.types.is_null, lambda kind: isinstance(kind, pa.BaseExtensionType),
)  # fmt: skip


def write_scores(
    path: Path, model: Model, source: Dataset, device: Any, compare: bool
) -> list[str]:
    """Write each row's scores, and return the names of the columns written.

    With `compare`, a file that isn't known for gpca's is replaced only by the same bytes.
    """
    names = [str(name) for name in model._score_names or source.labels]
    carry = [] if path.suffix.lower() == ".npy" else source.carried
    chunks = (
        chunk._replace(values=model.transform(chunk.values, device=device))
        for chunk in source.chunks()
    )
    with replacing(path) as temporary:
        _write(temporary, path.suffix, chunks, names, carry)
        if compare and path.exists() and not filecmp.cmp(path, temporary, shallow=False):
            outputs.check_replaceable(path)
    aside = source.aside
    aside |= {name: "carried" for name in carry if aside.get(name) == NOT_CHOSEN}
    return [*carry, *names]


def write_loadings(path: Path, model: Model) -> None:
    """A row for each feature, and a column for each component."""
    features = cells.as_text(map(str, model.feature_names or range(model.n_features)))
    chunk = Chunk(model.loadings, {"feature": features}, 0, np.arange(model.n_features))
    names = [f"PC{i + 1}" for i in range(model.n_components)]
    with replacing(path) as temporary:
        _write(temporary, path.suffix, iter([chunk]), names, ["feature"])


def _write(
    path: Path, suffix: str, chunks: Iterator[Chunk], names: list[str], carry: list[str]
) -> None:
    """`names` are those of the chunks' values. The suffix chooses the format."""
    if (first := next(chunks, None)) is None:
        raise Refusal("No rows are left to transform.")
    chunks = itertools.chain([first], chunks)
    if suffix.lower() == ".npy":
        _write_npy(path, chunks, first)
        return
    kinds = [first.carried[name].type for name in carry]
    kinds += [pa.from_numpy_dtype(first.values.dtype)] * len(names)
    fields = zip([*_distinct(carry, names), *names], kinds, strict=True)
    schema = pa.schema(fields, {"creator": outputs.MARK})
    batches = (_batch(chunk, carry, schema) for chunk in chunks)
    if suffix.lower() == ".parquet":
        _write_parquet(path, batches, schema)
    else:
        _write_csv(path, batches, schema, "\t" if suffix.lower() == ".tsv" else ",")


def _distinct(carry: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """The carried names, changed where a score has the same one."""
    scores, taken = set(names), {*carry, *names}
    for name in carry:
        if name in scores:
            while name in taken:
                name += "_input"
            taken.add(name)
        yield name


def _batch(chunk: Chunk, carry: Sequence[str], schema: Any) -> Any:
    columns = [*(chunk.carried[name] for name in carry), *map(cells.as_numbers, chunk.values.T)]
    for place, field in enumerate(schema):
        try:
            columns[place] = columns[place].cast(field.type)
        except pa.ArrowException:
            raise Refusal(
                f"Column {field.name!r} holds {field.type} values in one file and "
                f"{columns[place].type} in another. Pass it to --exclude."
            ) from None
    return pa.record_batch(columns, schema=schema)


def _write_npy(path: Path, chunks: Iterable[Chunk], first: Chunk) -> None:
    dtype, rows, start = first.values.dtype, 0, outputs.NPY_START
    length = int.from_bytes(start[-2:], "little")
    with path.open("wb") as file:
        file.seek(len(start) + length)
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk.values, dtype).data)
            rows += len(chunk.values)
        file.seek(0)
        header = {
            "descr": dtype.str,
            "fortran_order": False,
            "shape": (rows, first.values.shape[1]),
        }
        file.write(start + f"{header!r:{length - 1}}\n".encode())


def _write_parquet(path: Path, batches: Iterable[Any], schema: Any) -> None:
    import pyarrow.parquet as pq  # It is slow to import, and most runs don't need it.

    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_csv(path: Path, batches: Iterable[Any], schema: Any, separator: str) -> None:
    """Threads spell out a few batches at once, while the next ones are read."""
    header = _inert(cells.as_text(schema.names)).to_pylist()

    def spelled(numbered: tuple[int, Any]) -> Any:
        index, batch = numbered
        safe, text = pa.record_batch([*map(_inert, batch.columns)], header), pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=not index, delimiter=separator)
        pyarrow.csv.write_csv(safe, text, options)
        return text.getvalue()

    with path.open("wb") as file:
        file.writelines(map_ahead(spelled, enumerate(batches)))


def _inert(column: Any) -> Any:
    """The column, with an apostrophe before any text that a spreadsheet would run as a formula."""
    if any(test(column.type) for test in _NOT_IN_CSV):
        texts = [None if cell is None else str(cell) for cell in column.to_pylist()]
        column = pa.array(texts, pa.string())
    if not cells.is_text(column.type):
        return column
    is_number = pc.match_substring_regex(column, r"^\s*-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\s*$")
    guarded = pc.replace_substring_regex(column, r"^(\s*[-+=@]|[\t\r])", r"'\1")
    return pc.if_else(is_number, column, guarded)
