"""Cells to numbers. CSV cells arrive as text, so no guess at a type rounds or rewrites them."""

import re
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
    """How a file spells its numbers."""

    decimal: str = "."
    thousands: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise Refusal(f"--decimal {self.decimal!r} is not valid. Pass '.' or ','.")
        if self.thousands not in (None, ".", ",", " ", "'") or self.thousands == self.decimal:
            raise Refusal(
                f"--thousands {self.thousands!r} is not valid. Pass a comma, a point, a space or "
                "an apostrophe, other than the --decimal mark."
            )

    def read(self, column: Any) -> NDArray[np.float64]:
        """The column's numbers, with NaN for every cell that doesn't hold one."""
        if not is_text(column.type):
            return _to_numpy(column.cast(pa.float64(), safe=False))
        if self == Notation() and (values := plain_numbers(column)) is not None:
            return values
        mark = f"[{_SPACES if self.thousands == ' ' else self.thousands}]"
        whole = rf"([0-9]+|[0-9]{{1,3}}({mark}[0-9]{{3}})+)" if self.thousands else "[0-9]+"
        digits = f"({whole}([{self.decimal}][0-9]*)?|[{self.decimal}][0-9]+)"
        text = pc.replace_substring(trimmed(column), "−", "-")
        valid = pc.match_substring_regex(text, f"(?i)^[-+]?({digits}(e[-+]?[0-9]+)?|inf(inity)?)$")
        text = pc.if_else(valid, text, pa.nulls(len(text), text.type))
        if self.thousands:
            text = pc.replace_substring_regex(text, mark, "")
        return _to_numpy(pc.replace_substring(text, self.decimal, ".").cast(pa.float64()))


def plain_numbers(column: Any) -> NDArray[np.float64] | None:
    """The numbers of a text column, or None unless every filled cell is one."""
    try:
        return _to_numpy(column.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def trimmed(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column)


def matching(column: Any, pattern: str) -> NDArray[np.bool_]:
    """Which cells of a text column match. A null counts as an empty string."""
    found = pc.match_substring_regex(trimmed(column), pattern)
    values = _to_numpy(found.cast(pa.float64()))
    return np.where(np.isnan(values), bool(re.search(pattern, "")), values == 1)


def missing(column: Any) -> NDArray[np.bool_]:
    return matching(column, _MISSING)


def notation_advice(value: str) -> str | None:
    """The flags that would read a cell, if it is a number in another notation."""
    advice = {
        r"\d+(;-?\d+)+": "If semicolons separate the fields, pass --separator ';' --decimal ','",
        r"\d+(\t-?\d+)+": "If tabs separate the fields, pass --separator tab --decimal ','",
        r"\d{1,3},\d{3}": "Pass --decimal ',' if that is a decimal comma, or else --thousands ','",
        r"\d{1,3}(,\d{3})+(\.\d*)?": "If the commas mark thousands, pass --thousands ','",
        r"\d*,\d+(e[-+]?\d+)?": "If that is a decimal comma, pass --decimal ','",
        r"\d{1,3}\.\d{3}": "Pass --thousands '.' if the point marks thousands, or else --decimal .",
        r"\d{1,3}(\.\d{3})+(,\d*)?": "If the points mark thousands, pass --thousands . --decimal ,",
        r"\d*\.\d+": "If that is a decimal point, pass --decimal .",
        r"\d{1,3}(\s\d{3})+,\d*": "If spaces mark thousands, pass --thousands ' ' --decimal ','",
        r"\d{1,3}(\s\d{3})+(\.\d*)?": "If spaces mark thousands, pass --thousands ' '",
        r"\d{1,3}('\d{3})+(\.\d*)?": 'If apostrophes mark thousands, pass --thousands "\'"',
    }
    unsigned = value.strip().lstrip("+-−").lower()
    return next((text for form, text in advice.items() if re.fullmatch(form, unsigned)), None)


def _to_numpy(column: Any) -> NDArray[np.float64]:
    # `to_numpy` imports pandas where it is installed, which costs more than a small file does.
    return np.asarray(
        column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)
    )
