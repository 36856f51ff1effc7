"""A strict imitation of CuPy that runs on the CPU, for `pytest --standin`.

It checks the logic of the CUDA path, and says nothing about speed, cuBLAS's rounding or real
drivers. It offers only what gpca and its tests use; `test_cupy_wheel.py` checks that the real CuPy
offers the same.
"""

import importlib.machinery
import importlib.util
import os
import sys

from tests.standin import arrays, machine, sparse

MODULES = {
    "cupy": arrays.NAMESPACE | {"get_default_memory_pool": lambda: machine.POOL},
    "cupy.linalg": arrays.LINALG,
    "cupy.fft": {},
    "cupy.cuda": {
        "Device": machine.Device,
        "Stream": machine.Stream,
        "Event": machine.Event,
        "MemoryPool": machine.MemoryPool,
        "get_current_stream": machine.get_current_stream,
    },
    "cupy.cuda.device": {"Device": machine.Device},
    "cupy.cuda.memory": {"OutOfMemoryError": machine.OutOfMemoryError},
    "cupy.cuda.runtime": {
        "CUDARuntimeError": machine.CUDARuntimeError,
        "driverGetVersion": lambda: machine.settings.driver,
        "getDevice": lambda: machine.current.device,
        "getDeviceCount": machine.device_count,
    },
    "cupyx": {"empty_pinned": machine.empty_pinned, "errstate": arrays.errstate},
    "cupyx.scipy": {},
    "cupyx.scipy.sparse": sparse.NAMESPACE,
}


class NoCupy:
    """First in `sys.meta_path`, it makes CuPy look as if it weren't installed."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ("cupy", "cupyx"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def install():
    """Make `import cupy` give the stand-in, for the rest of this process."""
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy is already imported, so the stand-in can't take its place.")
    machine.settings.tf32 = os.environ.get("CUPY_TF32") == "1"
    for name, contents in MODULES.items():
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    sys.modules["cupy"].__version__ = "stand-in"
