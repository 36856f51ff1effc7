"""Backends: what differs between array libraries, kept out of the numerics.

gpca's numerics are written once, against the array API. A backend is an `Engine`: one library on
one device. It holds the library's namespace, `xp`, and the few primitives that the standard lacks,
such as moving arrays, or a block's column sums in one read. `base.py` defines each primitive
portably, so any library that follows the standard works with no code here. `select.py` turns a
`device` argument and the data into an engine.

A library that does a primitive better subclasses `Engine`, as `docs/architecture.md` describes.

    traits.py                          what kind of device it is, and what its steps cost
    numpy.py, threads.py, memory.py    the host, its threads and its free memory
    beside_torch.py                    NumPy for a CPU tensor, without slowing torch
    cupy.py, kernels.py, kernels.cu    CuPy, and its steps on a block
    torch.py, torch_cuda.py            PyTorch, and what it does differently on CUDA
    slabs.py                           how both GPU backends cut up a product
    slices.py                          float64-grade products from int8 ones
    sparse.py                          steps on a block that may be SciPy's or CuPy's CSR
    fused.py                           the same steps for a large SciPy matrix, in Numba
    stacks.py                          linear algebra on stacks of small matrices
    interrupts.py                      NumPy's error state and BLAS's threads after Ctrl-C
"""

from gpca._backends.base import SMALLEST_NORMAL, Array, Engine, HostArray
from gpca._backends.beside_torch import FOR_TENSORS
from gpca._backends.interrupts import guarded
from gpca._backends.numpy import HOST, NumpyEngine
from gpca._backends.select import (
    Backend,
    Device,
    as_numpy,
    available_devices,
    choose_engine,
    device_name,
    engine_of,
    find_engine,
    for_fitting,
    is_cpu_tensor,
    is_plain_tensor,
    select_backend,
    usable_device,
    warn_of_fallback,
    why_no_gpu,
)

__all__ = [
    "FOR_TENSORS",
    "HOST",
    "SMALLEST_NORMAL",
    "Array",
    "Backend",
    "Device",
    "Engine",
    "HostArray",
    "NumpyEngine",
    "as_numpy",
    "available_devices",
    "choose_engine",
    "device_name",
    "engine_of",
    "find_engine",
    "for_fitting",
    "guarded",
    "is_cpu_tensor",
    "is_plain_tensor",
    "select_backend",
    "usable_device",
    "warn_of_fallback",
    "why_no_gpu",
]
