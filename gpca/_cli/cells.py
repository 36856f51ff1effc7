"""Cells to numbers. CSV cells arrive as text, so no guess at a type rounds or rewrites them."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpca._cli.messages import Refusal

_MISSING = r"(?i)^(|na|n/a|#n/a|[-+]?nan|null|none)$"
_SPACES = " \u00a0\u202f"
_DIGITS = rf"([0-9]+([.,'{_SPACES}][0-9]{{3}})*([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?"
# What a person would call a number, whether or not it can be read as one. The last form is what
# is left of "1,5;2,5" when it is split at the commas.
NUMBER_LIKE = (
    rf"^[-+−(]?[$€£]?[-−]?{_DIGITS}[{_SPACES}]?[%$€£)-]?$|^[-+]?(?i:inf|infinity)$"
    r"|^-?[0-9]+([;\t]-?[0-9]+)+$"
)


@dataclass(frozen=True)
class Notation:
    """How a file spells its numbers, and what it writes for a gap beside the usual words."""

    decimal: str = "."
    thousands: str | None = None
    na: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise Refusal(f"--decimal {self.decimal!r} is not valid. Pass '.' or ','.")
        if self.thousands not in (None, "", ".", ",", " ", "'") or self.thousands == self.decimal:
            raise Refusal(
                f"--thousands {self.thousands!r} is not valid. Pass a comma, a point, a space or "
                "an apostrophe, other than the --decimal mark."
            )

    @property
    def is_plain(self) -> bool:
        return (self.decimal, self.thousands or None) == (".", None)

    def is_missing(self, cell: str) -> bool:
        return cell.strip() in self.na or bool(re.match(_MISSING, cell.strip()))

    def is_text(self, cell: str) -> bool:
        return not (looks_like_number(cell) or self.is_missing(cell))

    def gaps(self, text: Any) -> NDArray[np.bool_]:
        """Which cells of a text column are missing."""
        found = matching(text, _MISSING)
        if self.na:
            found |= matching(text, f"^({'|'.join(map(re.escape, self.na))})$")
            found |= np.isin(self._parse(text), self._codes)  # -999 is also -999.0.
        return found

    def read(self, column: Any) -> NDArray[np.floating[Any]]:
        """The column's numbers, with NaN for every cell that is missing or doesn't hold one."""
        if is_text(column.type):
            return self.without_codes(self._parse(column))
        if pa.types.is_duration(column.type):
            column = column.cast(pa.int64())
        # The fit takes float32 to mean that the values carry that much rounding.
        is_single = column.type in (pa.float16(), pa.float32())
        column = column.cast(pa.float32() if is_single else pa.float64(), safe=False)
        return self.without_codes(_to_numpy(column))

    def without_codes(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values, with NaN for each that --na names, such as -999."""
        if not self.na:
            return values
        return np.where(np.isin(values, self._codes.astype(values.dtype)), np.nan, values)

    @property
    def _codes(self) -> NDArray[np.float64]:
        return Notation(self.decimal, self.thousands)._parse(as_text(self.na))

    def _parse(self, text: Any) -> NDArray[np.float64]:
        if self.is_plain:
            # The patterns below take five times as long, so the usual cases go first.
            with contextlib.suppress(pa.ArrowInvalid):
                return _to_numpy(text.cast(pa.float64()))
            with contextlib.suppress(pa.ArrowInvalid):
                text = pc.utf8_trim_whitespace(text)
                is_gap = pc.is_in(text, as_text(["", "NA", *self.na]))
                return _to_numpy(_without(text, is_gap).cast(pa.float64()))
        mark = f"[{_SPACES if self.thousands == ' ' else self.thousands}]"
        whole = rf"([0-9]+|[0-9]{{1,3}}({mark}[0-9]{{3}})+)" if self.thousands else "[0-9]+"
        digits = f"({whole}([{self.decimal}][0-9]*)?|[{self.decimal}][0-9]+)"
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
        valid = pc.match_substring_regex(text, f"(?i)^[-+]?({digits}(e[-+]?[0-9]+)?|inf(inity)?)$")
        text = _without(text, pc.invert(valid))
        if self.thousands:
            text = pc.replace_substring_regex(text, mark, "")
        return _to_numpy(pc.replace_substring(text, self.decimal, ".").cast(pa.float64()))


def looks_like_number(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell.strip()))


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind))


def is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(test(kind) for test in tests)


def is_vector(kind: Any) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(kind) for test in tests) and is_number(kind.value_type)


def without_encoding(column: Any) -> Any:
    """A Parquet column with its categories spelled out, and its text in Arrow's plain type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_other_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_other_text else column


def as_text(cells: Iterable[str]) -> Any:
    """As `pa.array`, which imports pandas if it can: that takes longer than a small file does."""
    data = io.BytesIO()
    sizes = map(data.write, map(str.encode, cells))  # No cell is held once it is written.
    offsets = np.fromiter(itertools.accumulate(sizes, initial=0), np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data.getbuffer())
    return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)


def as_numbers(values: NDArray[Any]) -> Any:
    """The same for a column of numbers. NaN becomes null."""
    is_filled = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(is_filled), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_columns(text: Any, width: int) -> list[Any]:
    """The columns of a table whose cells come row by row."""
    order = np.arange(len(text), dtype=np.int32).reshape(-1, width).T.ravel()
    text, n_rows = text.take(as_numbers(order)), len(text) // width
    return [text.slice(place * n_rows, n_rows) for place in range(width)]


def matching(text: Any, pattern: str) -> NDArray[np.bool_]:
    """Which cells of a text column match, once trimmed. A null counts as an empty string."""
    found = pc.match_substring_regex(pc.utf8_trim_whitespace(text), pattern)
    values = _to_numpy(found.cast(pa.float32()))
    return np.where(np.isnan(values), bool(re.search(pattern, "")), values == 1)


def _without(text: Any, unwanted: Any) -> Any:
    return pc.if_else(unwanted, as_text(["nan"])[0], text)


def _to_numpy(column: Any) -> NDArray[Any]:
    # `to_numpy` imports pandas too.
    return np.asarray(
        column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)
    )
