"""Keep Ctrl-C from leaving NumPy's warnings switched off, or BLAS on one thread.

An interrupt can land just after a context manager has changed such a state, or just before it
changes it back. No `with` can guard against that, so each call that leads to one is guarded from
outside.
"""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from gpca._backends.threads import own_hold
from gpca._backends.tracing import COMPILER, disabled

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def guarded(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """If the function is interrupted, put `np.geterr()` and BLAS's threads back as they were.

    `torch.compile` breaks its graph at the call, and runs it as plain Python.
    """

    def call(*args: Any, _is_untraced: bool = False, **kwargs: Any) -> Any:
        if COMPILER in sys.modules and not _is_untraced:
            return disabled(call)(*args, _is_untraced=True, **kwargs)
        # The context holds NumPy's state, and copying it is quicker than `geterr`.
        before, outer_hold = contextvars.copy_context(), own_hold()
        try:
            return function(*args, **kwargs)
        except BaseException:
            np.seterr(**before.run(np.geterr))
            if not outer_hold and (hold := own_hold()):
                hold.release()
            raise

    # The compiler counts its attempts for each code object, and warns after eight.
    call.__code__ = call.__code__.replace(co_qualname=f"guarded.{function.__name__}")
    return cast(Callable[Arguments, Result], functools.wraps(function)(call))
