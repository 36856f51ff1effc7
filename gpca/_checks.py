"""Checks of plain arguments."""

from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is unknown. Pass {' or '.join(map(repr, choices))}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} is not a flag. Pass True or False.")
    return bool(value)
