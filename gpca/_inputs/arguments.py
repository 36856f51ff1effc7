"""Checks of plain arguments."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from gpca._backends import HostArray
from gpca._inputs.kinds import own_names
from gpca._inputs.names import Names, name_column
from gpca._inputs.values import host_numbers
from gpca._warnings import Refused, brief

_SCALES = ("standard", "correlation", "minmax")


class _Array(Protocol):
    @property
    def shape(self) -> Any: ...


Scale: TypeAlias = Literal["standard", "correlation", "minmax"] | Sequence[float] | _Array | None


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name}={brief(value)} is unknown. Pass {' or '.join(map(repr, choices))}."
        )
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={brief(value)} is not a flag. Pass True or False.")
    return bool(value)


def check_scale(
    scale: Any, find_names: Callable[[], Names | None] = lambda: None
) -> str | HostArray | None:
    """The rule or the numbers. `find_names` gives the columns' names, if an error needs one."""
    if scale is None or (isinstance(scale, str) and scale in _SCALES):
        return scale
    values = np.empty(0) if isinstance(scale, str | bool) else host_numbers(scale, "scale")
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"scale={brief(scale)} is not valid. Pass None, 'standard', 'correlation', 'minmax', "
            "or a positive, finite number for each column."
        )
    if (bad := np.flatnonzero(~np.isfinite(values) | (values <= 0))).size:
        names = own_names(scale) or find_names()
        column = name_column(names if names and len(names) == len(values) else None, int(bad[0]))
        others = f", and is not valid for {len(bad) - 1:,} more" * (len(bad) > 1)
        raise ValueError(
            f"scale is {values[bad[0]]:g} for {column}{others}. Pass a positive, finite number for "
            "each column, such as 1 for one that is constant."
        )
    return values.astype(np.float64)


def check_whiten(whiten: Any) -> bool | Literal["zca"]:
    if isinstance(whiten, bool | np.bool_):
        return bool(whiten)
    if isinstance(whiten, str) and whiten == "zca":
        return "zca"
    raise ValueError(f"whiten={brief(whiten)} is not valid. Pass False, True or 'zca'.")


def check_not_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}={brief(value)} is not a number. Pass a number that is 0 or more.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(
            f"{name}={brief(value)} is not valid. Pass a finite number that is 0 or more."
        )
    return float(value)


def check_tol(tol: Any) -> float:
    if not isinstance(tol, (float, numbers.Real)) or not 0 < float(tol) < 1:
        raise Refused("$tol is not a relative error. Pass a number between 0 and 1.", tol=tol)
    return float(tol)


def check_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, (int, numbers.Integral)) or int(seed) < 0:
        raise ValueError(f"seed={brief(seed)} is not valid. Pass an integer that is not negative.")
    return int(seed)
