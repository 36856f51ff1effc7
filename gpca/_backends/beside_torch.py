"""NumPy for a CPU tensor, which it fits in the tensor's own memory: torch has no symmetric product.

Once woken, the threads of NumPy's BLAS spin for about a tenth of a second, and each of torch's
operations meanwhile waits for a core. One small fit in ten steps can make a training loop four
times as slow. So they are left asleep, and our own threads and torch's take their place.
"""

import math
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpca._backends import threads
from gpca._backends.base import Array
from gpca._backends.numpy import NumpyEngine

_LARGEST_HELD = 1024  # On larger matrices, BLAS's threads save more time than their spinning costs.
_LEAST_SHARE, _LEAST_ROWS = 2**17, 512  # A thread is repaid by so many numbers, in so many rows.
_PROCESS = os.getpid()


class _BesideTorch(NumpyEngine):
    def quietly(self, side: int) -> AbstractContextManager[Any]:
        return threads.taken_from_blas() if side <= _LARGEST_HELD else nullcontext()

    def shared_rows(self, n_rows: int, width: int) -> int:
        count = hold.allowed if (hold := threads.own_hold()) else 1
        count = min(count, n_rows * width // _LEAST_SHARE, n_rows // _LEAST_ROWS)
        return math.ceil(n_rows / max(1, count))

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        torch = sys.modules["torch"]
        # torch's threads don't survive a fork, and a child would wait for them for ever.
        if os.getpid() != _PROCESS or torch.multiprocessing.parent_process():
            return super().eigh(matrix)
        try:
            values, vectors = torch.linalg.eigh(
                torch.from_numpy(np.require(matrix, None, ["C", "W"]))
            )
        except RuntimeError:  # NumPy's own errors are the ones that callers catch.
            return super().eigh(matrix)
        return values.numpy()[::-1], np.ascontiguousarray(vectors.numpy().T[::-1])


FOR_TENSORS = _BesideTorch("torch")
