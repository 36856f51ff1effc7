"""One batch of many. What a loader gives is often not yet rows of features."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpca._inputs.axes import FeatureAxis
from gpca._inputs.fields import is_table, likeliest, likeness, n_axes
from gpca._inputs.kinds import (
    as_array,
    as_table,
    check_width,
    is_array_like,
    is_collated,
    is_plain_array,
)
from gpca._inputs.names import Names, index_of, some_of
from gpca._inputs.stack import Stack, in_batch
from gpca._inputs.table import Table

_MOST_FIELDS = 3  # A loader's tuple of more arrays than this, all alike, is a list of sequences.


def as_batch(batch: Any, feature_axis: FeatureAxis, names: Names | None) -> Table:
    """A batch to be fitted. It may have no other columns than the earlier batches' `names`."""
    batch = check_batch(batch)
    if not is_plain_array(batch) and is_array_like(batch):
        given, batch = batch, as_array(batch)
        if len(batch.shape) == 1:
            raise ValueError(_refusal_of_row(given, tuple(batch.shape)))
    return as_table(batch, feature_axis, names, pick=False)


def each_batch(batches: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Each batch with its number, as `check_batch` returns it."""
    for index, batch in enumerate(batches):
        with in_batch(index):
            batch = check_batch(batch)
        yield index, batch


def stack(batches: Iterable[Any], feature_axis: FeatureAxis) -> Table:
    """A list of batches, as one table."""
    parts: list[Table] = []
    names = None
    for index, batch in each_batch(batches):
        with in_batch(index):
            parts.append(as_batch(batch, feature_axis, names))
        names = names or parts[-1].names
    width = next((part.width for part in parts if part.has_width), None)
    for index, part in enumerate(parts):
        with in_batch(index):
            check_width(part, width, "the first batch has")
    return Stack(parts)


def check_batch(batch: Any) -> Any:
    """The batch, unless it is a loader's tuple or dict of several things."""
    if isinstance(batch, Mapping) and not is_table(batch):  # A DOK matrix is a dict.
        raise TypeError(_refusal_of_dict(batch))
    if not isinstance(batch, list | tuple):
        return batch
    if any(is_table(item) or is_collated(item) for item in batch[:_MOST_FIELDS]):
        raise TypeError(_refusal_of_tuple(batch))
    if is_collated(batch):
        raise TypeError(
            f"A batch is a list of {len(batch)} 1-D tensors, which may be its rows or its columns. "
            "A DataLoader turns rows that are lists into one tensor for each feature: if this came "
            "from one, pass (torch.stack(batch, dim=1) for batch in loader). If the tensors are "
            "rows, pass torch.stack(batch)."
        )
    return batch


def _refusal_of_row(row: Any, shape: tuple[int, ...]) -> str:
    line = "row.reshape(1, -1)" if hasattr(row, "reshape") else "numpy.reshape(row, (1, -1))"
    line = line if index_of(row) is None else "row.to_frame().T"  # This keeps its names.
    return (
        f"X has 1 dimension(s), shape {shape}, and a batch needs 2: rows by columns. If each batch "
        f"is one row, pass ({line} for row in rows), from the first row again. If each is many "
        "rows of a single feature, reshape it to one column."
    )


def _refusal_of_dict(batch: Mapping[Any, Any]) -> str:
    finding = f"A batch is a {type(batch).__name__} of several things, not an array."
    if not batch:
        return f"A batch is an empty {type(batch).__name__}. Pass batches that are arrays."
    keys = list(batch)
    key = likeliest(batch)
    others = f" Its keys are {some_of(keys)}." if len(keys) > 1 else ""
    if n_axes(batch[key]) >= 2:
        line = f"({_picked(batch, key)} for batch in loader)"
        return f"{finding} Pick out the features by passing {line}.{others}"
    if not n_axes(batch[key]):
        return f"{finding} If each is one row, with {key!r} a column, pass pandas.DataFrame(rows)."
    as_row = f"it is one row, pass ([batch[{key!r}]] for batch in loader)"
    as_columns = "its values are columns, pass (pandas.DataFrame(batch) for batch in loader)"
    lengths = {len(value) if n_axes(value) else None for value in batch.values()}
    if len(keys) > 1 and len(lengths) == 1:
        return f"{finding} If {as_columns}. If {as_row}."
    return f"{finding} If {as_row}.{others}"


def _refusal_of_tuple(batch: list[Any] | tuple[Any, ...]) -> str:
    finding = f"A batch is a {type(batch).__name__} of several things, not an array."
    kinds = {(likeness(item), *getattr(item, "shape", ())[-1:]) for item in batch}
    joined = "(part for batch in loader for part in batch)"
    if len(batch) > _MOST_FIELDS and len(kinds) == 1:
        return f"{finding} To use the rows of them all, pass {joined}."
    place = likeliest(dict(enumerate(batch)))
    line = f"({_picked(batch, place)} for batch in loader)"
    alike = f" If they all hold rows, pass {joined}." if len(kinds) == 1 else ""
    return f"{finding} Pick out the features by passing {line}.{alike}"


def _picked(batch: Any, key: Any) -> str:
    """The expression that takes the rows out of a batch."""
    return f"torch.stack(batch[{key!r}], dim=1)" if is_collated(batch[key]) else f"batch[{key!r}]"
