"""Keep a method or a function out of `torch.compile`, without importing torch."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

COMPILER = "torch._dynamo"  # Until this is imported, torch traces nothing.
_DISABLED: dict[object, Any] = {}  # The compiler warns of `functools.cache`.


def untraced(method: Method) -> Method:
    """Have compiled code, such as a hook, run this method as plain Python."""
    return cast(Method, _Untraced(method))


def disabled(function: Callable[..., Any]) -> Any:
    if COMPILER not in sys.modules:
        return function
    if function not in _DISABLED:
        _DISABLED[function] = sys.modules["torch"].compiler.disable(function)
    return _DISABLED[function]


class _Untraced:
    """A descriptor, since a wrapping function would itself be compiled, once for each shape."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        functools.update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = disabled(self._method)  # torch 2.9 warns as it traces a function's `__get__`.
        return function if instance is None else types.MethodType(function, instance)
