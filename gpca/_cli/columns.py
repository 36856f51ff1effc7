"""What the columns are called, which are features, and why each of the others is not."""

import collections
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpca._cli import cells
from gpca._cli.messages import Refusal, listing

TEXT, EMPTY, VECTORS, EXCLUDED, NOT_CHOSEN = "text", "empty", "vectors", "excluded", "not chosen"
VECTOR_TEXT, IDS, DATES = "vectors written as text", "ids or classes", "dates"
# No rule about the numbers can tell a class from a count, so the name has to.
_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|class|label)|(id|entrez)[ _.].*|(gene|probe|row|sample|user)id|entrez\w*"
    r"|index|idx|no\.?|row(names?)?|sample|subject|patient|gene|target|group|cluster)|.*[a-z]I[Dd]"
)
_DATE = re.compile(r"(?i)day|(.*[ _.-])?date([ _.-].*)?")
_SERIALS = 18_264, 73_051  # A spreadsheet's numbers for the days from 1950 to 2100.
_FEWEST_COUNTED = 5  # A shorter column may well count up by chance.
_MOST_SEARCHED = 20  # A column that counts the rows is among so many at either side.
# Two numbers after a bracket, or three fractions, as "[1, 2]", "tensor([1. 2.])" or "1.5 2.5 3.5".
_VECTOR = r"^\w*[\[({]+\s*[-+]?\.?\d[-+.\de]*[,\s]+[-+]?\.?\d|^(-?\d*\.[-+\de]+[,\s]+){2}-?\d"


def named(header: Sequence[str]) -> list[str]:
    """Names that all differ: "column3" for one that is empty, and "a_1" for a second "a"."""
    digits, names = len(str(len(header) - 1)), []
    uses: collections.Counter[str] = collections.Counter()
    for place, cell in enumerate(header):
        name = cell if cell.strip() else f"column{place:0{digits}}"
        while count := uses[name]:
            uses[name] += 1
            name = f"{name}_{count}"
        uses[name] = 1
        names.append(name)
    return names


def are_unnamed(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"column\d+", name) for name in names)


def require(
    path: Path, names: Sequence[str], required: Sequence[str], kind: str = "column"
) -> None:
    known = set(names)
    if absent := [name for name in required if name not in known]:
        found = f"{kind.title()}s are matched by name, and it has {listing(names, 8)}."
        raise Refusal(f"{path} lacks the {kind}(s) {listing(absent, 8)}. {found}")


def choose(
    names: Sequence[str], use: Iterable[str], exclude: Iterable[str], unfit: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The features, and why each other column is none. A column in `use` overrides `unfit`."""
    excluded, chosen = set(resolve(exclude, names)), resolve(use, names)
    wanted, aside = set(chosen), {}
    for name in names:
        if name in excluded:
            aside[name] = EXCLUDED
        elif chosen and name not in wanted:
            aside[name] = NOT_CHOSEN
        elif not chosen and name in unfit:
            aside[name] = unfit[name]
    return [name for name in chosen or names if name not in aside], aside


def find_unfit(sample: Mapping[str, Any], notation: cells.Notation, typed: bool) -> dict[str, str]:
    """Why each column of a sample is no feature. `typed` says that its types are declared."""
    kinds = {name: column.type for name, column in sample.items()}
    unfit = {
        name: VECTORS if cells.is_vector(kind) else EMPTY if kind == pa.null() else "not numbers"
        for name, kind in kinds.items()
        if not (cells.is_number(kind) or cells.is_text(kind))
    }
    if texts := [name for name in kinds if cells.is_text(kinds[name])]:
        text = pa.concat_arrays([sample[name] for name in texts])
        numbers, filled = count_numbers(text, len(texts), notation)
        padded = cells.matching(text, "^0[0-9]").reshape(len(texts), -1).sum(axis=1)
        for place, name in enumerate(texts):
            column = sample[name]
            if not holds_numbers(numbers[place], filled[place]):
                are_vectors = 2 * cells.matching(column, _VECTOR).sum() > filled[place]
                unfit[name] = VECTOR_TEXT if are_vectors else TEXT if filled[place] else EMPTY
            elif typed and numbers[place] == filled[place]:
                unfit[name] = "stored as text"
            elif padded[place] and cells.matching(column, "^[0-9]+$").sum() == filled[place]:
                unfit[name] = "zero-padded ids"
    for place, (name, column) in enumerate(sample.items()):
        is_named = bool(_ID.fullmatch(name))
        if name not in unfit and (is_named or min(place, len(sample) - place) < _MOST_SEARCHED):
            values = notation.read(column if is_named else column[:_FEWEST_COUNTED])
            is_whole = np.array_equal(values, np.floor(values), equal_nan=True)
            if is_whole and (is_named or _counts_rows(values, column, notation, place == 0)):
                unfit[name] = IDS
        if name not in unfit and _DATE.fullmatch(name):
            days = notation.read(column)
            if _SERIALS[0] <= np.fmin.reduce(days) <= np.fmax.reduce(days) <= _SERIALS[1]:
                unfit[name] = DATES
    # pandas and R write their index beside the data.
    names = list(sample)
    labels = [name for name in names if re.fullmatch(r"__index_level_\d+__|Unnamed: 0", name)]
    if are_unnamed(names[:1]) and not are_unnamed(names):
        labels.append(names[0])
    return unfit | dict.fromkeys(labels, "row labels")


def _counts_rows(top: NDArray[Any], column: Any, notation: cells.Notation, leads: bool) -> bool:
    """Whether it counts from 0 or 1, or comes first and counts as serial numbers and years do."""
    start = np.fmin.reduce(top)
    if not (start in (0, 1) or (leads and start >= 100)):
        return False
    values = notation.read(column)
    steps = np.diff(counted := values[np.isfinite(values)])  # A total's label may be among them.
    return len(counted) >= max(_FEWEST_COUNTED, len(values) / 2) and bool((steps == 1).all())


def count_numbers(text: Any, n_columns: int, notation: cells.Notation) -> NDArray[np.int_]:
    """How many cells look like numbers, and how many are filled: (2, n_columns).

    The columns follow one another in `text`, since a pattern takes long to compile.
    """
    numbers = cells.matching(text, cells.NUMBER_LIKE)
    filled = numbers if numbers.all() and not notation.na else ~notation.gaps(text)
    return np.asarray(np.stack([numbers & filled, filled]).reshape(2, n_columns, -1).sum(axis=2))


def holds_numbers(numbers: int, filled: int) -> bool:
    """The bar is low, since a needless error costs less than a feature left out."""
    return 10 * numbers > filled


def separated(given: Iterable[str], names: Iterable[str]) -> list[str]:
    """The names in a repeated, comma-separated flag. A column's own comma doesn't split it."""
    known, found = set(names), []
    for text in given:
        found += [text] if text in known else [part.strip() for part in text.split(",")]
    return list(dict.fromkeys(found))


def resolve(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """The columns that a flag names, all of which must exist."""
    found, known = separated(given, names), set(names)
    for name in found:
        if name not in known:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing(names)}."
            raise Refusal(f"There is no column {name!r}. {hint}")
    return found
