"""Which of several things holds the features: the one guess behind every piece of such advice."""

from collections.abc import Mapping
from typing import Any

from gpca._inputs.frame import is_frame
from gpca._inputs.vectors import holds_vectors


def is_table(value: Any) -> bool:
    """Whether the value is plainly rows of features, as opposed to one row or nested lists."""
    if is_frame(value) or getattr(value, "is_nested", False) is True:  # The second has no shape.
        return True
    return len(getattr(value, "shape", ())) >= 2 or holds_vectors(value)


def likeliest(fields: Mapping[Any, Any]) -> Any:
    """The key of the value that is most like features."""
    return max(fields, key=lambda key: likeness(fields[key]))


def likeness(value: Any) -> tuple[int, bool, bool]:
    """Tables come before vectors, floats before tokens or labels, and arrays before lists."""
    entry = value
    while isinstance(entry, list | tuple) and entry:
        entry = entry[0]
    has_floats = "float" in str(getattr(entry, "dtype", type(entry).__name__)).lower()
    return min(n_axes(value), 2), has_floats or is_frame(entry), hasattr(value, "shape")


def n_axes(value: Any) -> int:
    """The number of dimensions of an array or of nested lists. Any table counts as 2."""
    if isinstance(value, list | tuple):
        return 1 + (n_axes(value[0]) if value else 0)
    return 2 if is_table(value) else len(getattr(value, "shape", ()))
