"""Run the real CuPy on a CPU, by standing in for the CUDA libraries below it.

`python -m tests.emulator -m pytest -m gpu` runs the GPU tests on it. It shows nothing about speed,
and a pass here is not a result from a GPU: see docs/testing.md.

    control.py       what a test uses: the counts, the kind of card, and faults
    link.py          sends CuPy's calls into CUDA to the Python functions of the files below
    cuda.py          the runtime and the driver, on the memory and streams of machine.py
    races.py         finds uploads that race with other work
    ptx.py, grid.c   translate each kernel to C, and run its threads in turn
    dense.py         cuBLAS and cuSOLVER, on OpenBLAS
    stacks.py        their routines for a stack of matrices, on NumPy
    sparse.py        cuSPARSE, on SciPy
    precompiled.py   the CUB, Thrust and random kernels that come compiled in CuPy, on NumPy
"""

import importlib
import sys


class _FirstImport:
    """Waits for CuPy to be imported, so that other programs pay nothing."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "cupy_backends":
            importlib.import_module("tests.emulator.link").install()


def enable():
    """Put the emulator beneath CuPy, which must not have been imported yet."""
    sys.meta_path.insert(0, _FirstImport)


def is_enabled():
    return _FirstImport in sys.meta_path
