"""Advise a flag only once it has been seen to read the head of the file.

A reader that can't go on raises `Unreadable`, with the fixes that might help. Each is tried with
the same readers. If it leads to another such error, that error's fixes are tried on top of it.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

from gpca._cli.messages import Fix, Refusal, Unreadable, as_flag
from gpca._cli.source import ReadOptions
from gpca._cli.tables import Tables
from gpca._cli.transposed import as_written

_HEAD_ROWS = 100  # Enough to show a wrong layout, and quick to read even if the table is wide.
_FEWEST_ROWS = 3  # Almost any file can be read if it is cut shorter than this.
_MOST_TRIALS = 12  # For one fix and all that it leads to. A file seldom needs over four flags.


@contextlib.contextmanager
def advising(reading: ReadOptions) -> Iterator[None]:
    """Add to an error's message the fixes that work, likeliest first."""
    try:
        yield
    except Unreadable as error:
        advice: dict[str, str] = {}
        for fix in error.fixes:
            outcomes = itertools.islice(_outcomes(fix, error.path, reading), _MOST_TRIALS)
            if fix.condition not in advice and (found := next(filter(None, outcomes), None)):
                flags = " ".join(as_flag(name, value) for name, value in found.flags.items())
                advice[fix.condition] = f"If {found.condition}, pass {flags}."
        if last := error.otherwise:
            advice[last] = f"Otherwise {last}." if advice else f"{last[0].upper()}{last[1:]}."
        raise Refusal(" ".join([str(error), *advice.values()])) from None


def _outcomes(fix: Fix, path: Path, reading: ReadOptions) -> Iterator[Fix | None]:
    """Try the fix, and then those that it leads to. A trial that fails gives None."""
    try:
        _read_head(path, reading, fix)
        yield fix if fix.flags.get("rows", _HEAD_ROWS) >= _FEWEST_ROWS else None
    except (Refusal, ValueError) as error:
        yield None
        for more in error.fixes if isinstance(error, Unreadable) else ():
            # To change a flag would be to go round in a circle, but more lines may need skipping.
            again = fix.flags.keys() & more.flags.keys()
            if not again or (
                again == {"skip_after_header"}
                and fix.flags["skip_after_header"]
                and more.flags["skip_after_header"]
            ):
                condition = fix.condition if again else f"{fix.condition} and {more.condition}"
                both = Fix(condition, fix.flags | more.flags)
                yield from _outcomes(both, path, reading)


def _read_head(path: Path, reading: ReadOptions, fix: Fix) -> None:
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as cleanup:
        reading = reading.with_flags(fix.flags | {"most_rows": _HEAD_ROWS, "cleanup": cleanup})
        table = as_written([path], reading)[0] if reading.transpose else Tables([path], reading)
        next(table.all_chunks(), None)
