"""Which columns are features, and why each of the others is not."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpca._cli import cells
from gpca._cli.messages import Refusal, listing
from gpca._cli.scan import is_unnamed

TEXT, EMPTY, EXCLUDED, NOT_CHOSEN = "text", "empty", "excluded", "not chosen"


@dataclass(frozen=True)
class Choice:
    """The columns that the flags or the model ask for."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()


@dataclass(frozen=True)
class Columns:
    features: list[str]
    aside: dict[str, str]  # The reason for each.


def choose(names: Sequence[str], choice: Choice, sample: Any = None, typed: bool = True) -> Columns:
    """Without `--columns`, the sample of rows decides. `typed` says that its types are declared."""
    excluded = set(_resolve(choice.exclude, names))
    chosen = _resolve(choice.columns, names)
    wanted, aside = set(chosen), {}
    for place, name in enumerate(names):
        if name in excluded:
            aside[name] = EXCLUDED
        elif chosen and name not in wanted:
            aside[name] = NOT_CHOSEN
        elif not chosen and sample is not None:
            reason = "row labels" if _is_index(names, place) else _why_not(sample[place], typed)
            aside |= {name: reason} if reason else {}
    return Columns([name for name in chosen or names if name not in aside], aside)


def count_numbers(column: Any) -> tuple[int, int]:
    """How many cells of a text column look like numbers, and how many are filled."""
    numbers = cells.matching(column, cells.NUMBER_LIKE)
    return int(numbers.sum()), int((~cells.missing(column)).sum())


def holds_numbers(numbers: int, filled: int) -> bool:
    """The bar is low, since a needless error costs less than a feature left out."""
    return 10 * numbers > filled


def _why_not(column: Any, typed: bool) -> str | None:
    if cells.is_number(column.type):
        return None
    if not cells.is_text(column.type):
        return EMPTY if pa.types.is_null(column.type) else "not numbers"
    if not typed and _has_only_numbers_and_a_fraction(column):
        return None
    numbers, filled = count_numbers(column)
    if not holds_numbers(numbers, filled):
        return TEXT if filled else EMPTY
    if typed and numbers == filled:
        return "stored as text"
    is_digits = cells.matching(column, "^[0-9]+$").sum() == filled
    return "zero-padded ids" if is_digits and cells.matching(column, "^0[0-9]").any() else None


def _has_only_numbers_and_a_fraction(column: Any) -> bool:
    """The usual case, without the patterns, whose compiling takes seconds in a wide table."""
    values = cells.plain_numbers(column)
    return values is not None and bool(np.any(np.floor(values) < values))


def _is_index(names: Sequence[str], place: int) -> bool:
    """Whether the column is the index that pandas or R writes beside the data."""
    if re.fullmatch(r"__index_level_\d+__|Unnamed: 0", names[place]):
        return True
    return place == 0 and is_unnamed(names[0]) and not all(map(is_unnamed, names))


def _resolve(given: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names in a repeated, comma-separated flag. A column's own comma doesn't split it."""
    known, found = set(names), []
    for text in given:
        found += [text] if text in known else [part.strip() for part in text.split(",")]
    for name in found:
        if name not in known:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing(names)}."
            raise Refusal(f"There is no column {name!r}. {hint}")
    return list(dict.fromkeys(found))
