"""The names of columns, by which frames are matched, and the index, by which rows' values are."""

import collections
import numbers
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, TypeAlias

from gpca._warnings import brief

Names: TypeAlias = tuple[str | int, ...]

_MOST_LISTED, _EXAMPLES = 12, 5  # A message lists so many columns, and of more gives examples.


def as_names(labels: Iterable[object]) -> Names:
    """Labels in a form that can be saved: integers stay as they are, and any other becomes text."""
    return tuple(
        int(label)
        if isinstance(label, numbers.Integral) and not isinstance(label, bool)
        else str(label)
        for label in labels
    )


def find_names(found: Names, wanted: Names) -> list[int]:
    """Where each wanted column is among those found, which may include others.

    Names are compared as text, since that is how Polars and Arrow have to spell an integer.
    """
    counts = collections.Counter(map(str, found))
    if absent := [name for name in wanted if not counts[str(name)]]:
        if "PC1" in counts and len(absent) == len(wanted):
            raise ValueError(
                f"X lacks the column(s) {some_of(absent)}, and its column 'PC1' suggests that it "
                "holds scores. Pass the original rows instead."
            )
        raise ValueError(
            f"X lacks the column(s) {some_of(absent)}. Columns are matched by name: add or rename "
            "them, or pass numpy.asarray(X) to match by position."
        )
    if repeated := [name for name in wanted if counts.pop(str(name), 0) > 1]:
        raise ValueError(f"X repeats the column name(s) {some_of(repeated)}. Rename or drop them.")
    places = {str(name): place for place, name in enumerate(found)}
    return [places[str(name)] for name in wanted]


def match_names(found: Names, wanted: Names) -> list[int]:
    """Where each wanted column is among those found, which may not include others."""
    places = find_names(found, wanted)
    if len(found) > len(wanted):
        known = set(places)
        extra = [name for place, name in enumerate(found) if place not in known]
        raise ValueError(f"X has the unexpected column(s) {some_of(extra)}. Drop them.")
    return places


def name_column(names: Names | None, column: int) -> str:
    return f"column {brief(names[column])}" if names else f"column {column}"


def are_few(columns: Sized) -> bool:
    """Whether a message may list all of these columns."""
    return len(columns) <= _MOST_LISTED


def some_of(names: Sequence[Any], spell: Callable[[Any], str] = brief) -> str:
    """A few names, or the first of many and their count: no message grows with the data."""
    if are_few(names):
        return ", ".join(map(spell, names))
    first = ", ".join(map(spell, names[:_EXAMPLES]))
    return f"{first} and {len(names) - _EXAMPLES:,} more ({len(names):,} in all)"


def labels_along(array: Any, axis: int) -> Names | None:
    """The coordinate of an xarray DataArray's axis, if it has one that tells its places apart."""
    index = array.indexes.get(array.dims[axis])
    return as_names(index) if index is not None and index.is_unique else None


def index_of(data: Any) -> Any:
    """The index of a pandas frame or series, and None for anything else."""
    return data.index if hasattr(type(data), "iat") else None  # A Dask frame has no `iat`.


def in_order_of(index: Any, values: Any, what: str) -> Any:
    """`values` in the order of `index`, if it is labelled with just those labels.

    Anything else goes by position. `index` labels the rows of X, and `what` names the argument.
    """
    is_labelled = hasattr(type(values), "indexes") and getattr(values, "ndim", 0) == 1
    own = values.indexes.get(values.dims[0]) if is_labelled else index_of(values)
    if own is None or index is None or own.shape != index.shape or own.equals(index):
        return values
    if set(own.tolist()) != set(index.tolist()):
        return values
    if not own.is_unique:
        raise ValueError(
            f"{what} has the index of X in another order, and its labels repeat, so it can't be "
            f"matched by label. Put it in the order of X, or pass {what}.to_numpy() if it is."
        )
    places = own.get_indexer(index)
    return values[places] if is_labelled else values.iloc[places]
