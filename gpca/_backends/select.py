"""From a `device` argument and the data at hand to the engine that does the work."""

import functools
import math
import numbers
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import array_api_compat
import numpy as np

from gpca._backends import sparse
from gpca._backends.base import Engine
from gpca._backends.beside_torch import FOR_TENSORS
from gpca._backends.interrupts import guarded
from gpca._backends.numpy import HOST
from gpca._warnings import FallbackWarning, Refused, warn

Device: TypeAlias = Any  # None, a name, a GPU's index, or an array's own `device`.

_DLPACK_CUDA = (2, 13)
# About a tenth of a second on a CPU. Below it, starting the GPU and uploading cost more.
_GPU_WORK = 1e10
_INSTALL_CUPY = (
    "pip install 'cupy-cuda13x[ctk]' (cupy-cuda12x for drivers before 580, and for a V100, a "
    "GTX 10xx or older)"
)


class _Library(Protocol):
    """What the selector asks of a GPU backend's module."""

    def device_count(self) -> int: ...
    def current_index(self) -> int: ...


class _Cupy(_Library, Protocol):
    @property
    def CupyEngine(self) -> Callable[[int], Engine]: ...
    @property
    def probe(self) -> Callable[[int], None]: ...
    def missing_hardware(self) -> str | None: ...
    def unsupported_card(self, index: int) -> str | None: ...


class _Torch(_Library, Protocol):
    def on_device(self, device: Device) -> Engine: ...
    def has_mps(self) -> bool: ...
    def is_transformed(self, tensor: Any) -> bool: ...


@dataclass(frozen=True)
class Backend:
    """Where arithmetic runs.

    Attributes:
        name: The array library: `"numpy"`, `"cupy"`, `"torch"`, ...
        device: `"cpu"`, `"cuda:0"`, ...
        xp: The library's array API namespace.
    """

    name: str
    device: str
    xp: Any = field(repr=False)


@guarded
def select_backend(device: Device = None, *, like: Any = None) -> Backend:
    """The backend that `fit(like, device=device)` would use.

    Args:
        device: `None` (where the data is), `"cpu"`, `"cuda"`, `"cuda:N"` or `N`, `"auto"`,
            `"mps"`, or the `device` of a NumPy, CuPy or torch array.
        like: The data, if it is at hand.

    Warns:
        FallbackWarning: A GPU was asked for and none can be used.

    Examples:
        >>> import gpca
        >>> gpca.select_backend("cpu")
        Backend(name='numpy', device='cpu')
    """
    shape = getattr(like, "shape", ())
    known = len(shape) > 1 and all(isinstance(size, int) for size in shape)
    work = math.prod(shape) * min(shape) if known else math.inf
    engine = choose_engine(device, engine_of(like), work)
    engine = engine if engine.can_fit() else for_fitting(engine)
    xp = array_api_compat.array_namespace(np.empty(0)) if engine.xp is np else engine.xp
    return Backend(engine.name, engine.device, xp)


def available_devices() -> list[str]:
    """The devices that can be used now, starting with `"cpu"`."""
    count = _cupy().device_count() if why_no_gpu() is None else _torch_gpus()
    return ["cpu", *(f"cuda:{i}" for i in range(count)), *(["mps"] if _has_mps() else [])]


def is_plain_tensor(data: Any) -> bool:
    """Whether it is a dense tensor of float32 or float64, whose arithmetic needs no `scope`."""
    torch: Any = sys.modules.get("torch")
    if not _is_dense_tensor(torch, data):
        return False
    is_float = data.dtype is torch.float32 or data.dtype is torch.float64
    kind = "cpu" if data.is_cpu else "cuda" if data.is_cuda else None
    return is_float and kind is not None and not torch.is_autocast_enabled(kind)


def is_cpu_tensor(data: Any) -> bool:
    return _is_dense_tensor(sys.modules.get("torch"), data) and bool(data.is_cpu)


def _is_dense_tensor(torch: Any, data: Any) -> bool:
    is_tensor = torch is not None and type(data) is torch.Tensor  # A subclass may be anything.
    return is_tensor and data.layout is torch.strided and not data.is_nested


def as_numpy(data: Any) -> Any:
    """A CPU tensor as the NumPy array in its memory, without its graph, or else the data itself."""
    torch = sys.modules.get("torch")
    if not torch or type(data) is not torch.Tensor:
        return data
    if _torch().on_device(data.device).on_gpu or _torch().is_transformed(data):
        return data
    try:
        return (data.detach() if data.requires_grad else data).numpy()
    except (RuntimeError, TypeError):  # NumPy lacks its dtype or its layout.
        return data


def engine_of(data: object) -> Engine:
    """The engine that holds the data. Anything that isn't a known array is on the host."""
    array: Any = data
    if type(array) is np.ndarray:
        return HOST
    if sparse.is_sparse(array):
        array = getattr(array, "data", None)
    if array_api_compat.is_cupy_array(array):
        return _cupy().CupyEngine(array.device.id)
    if array_api_compat.is_torch_array(array):
        return _torch().on_device(array.device)
    if array_api_compat.is_numpy_array(array) or not hasattr(array, "__array_namespace__"):
        return HOST
    xp = array.__array_namespace__()
    kind, index = array.__dlpack_device__()
    on_gpu = kind in _DLPACK_CUDA
    name = f"cuda:{index}" if on_gpu else str(array.device)
    engine = Engine(xp.__name__.partition(".")[0], name, xp, array.device)
    engine.on_gpu = on_gpu
    return engine


def choose_engine(device: Device, home: Engine, work: float = math.inf) -> Engine:
    """The engine for data that lives on `home` and needs about `work` multiplications."""
    engine, reason = find_engine(device, home, work)
    if reason:
        warn_of_fallback(reason)
    return engine


def find_engine(device: Device, home: Engine, work: float = math.inf) -> tuple[Engine, str | None]:
    """The same without the warning: the engine, and the reason if it is a fallback."""
    if device is None or (type(device) is type(home.place) and device == home.place):
        return home, None
    kind, index = _parse(device)
    if kind == "cpu":
        return _cpu_for(home), None
    if kind == "auto" and (home.on_gpu or work < _GPU_WORK):
        return home, None
    if home.device.startswith(kind) and index is None:
        return home, None
    found = _mps_for(home) if kind == "mps" else _cuda_for(home, index)
    if isinstance(found, Engine):
        return found, None
    return (home, None) if kind == "auto" else (_cpu_for(home), found)


def for_fitting(engine: Engine) -> Engine:
    """The engine that fits in this one's place. It has writable float64 arrays."""
    if engine.name == "torch" and not engine.on_gpu:
        return FOR_TENSORS
    if engine.can_fit():
        return engine
    if engine.device.startswith("cuda"):  # Such as JAX, whose arrays CuPy reads in place.
        return choose_engine(engine.device, HOST)
    return HOST


def warn_of_fallback(reason: str) -> None:
    warn(f"gpca fell back to the CPU because {reason}.", FallbackWarning)


def device_name(device: Device) -> str | None:
    """The device in a form that another process understands."""
    if device is None:
        return None
    kind, index = _parse(device)
    return kind if index is None else f"{kind}:{index}"


def usable_device(device: Device, *, quietly: bool = False) -> Device:
    """Check a device before any data is seen. After a fallback it is "cpu", to warn only once."""
    name = device_name(device)
    if name and name.startswith(("cuda", "mps")):
        gpus = _has_mps() if name == "mps" else _torch_gpus()
        home = _torch().on_device("cpu") if gpus else HOST
        if not (find_engine(name, home)[0] if quietly else choose_engine(name, home)).on_gpu:
            return "cpu"
    return name


def why_no_gpu(index: int | None = None) -> str | None:
    """Why CuPy can't use a GPU, with the remedy; None if it can."""
    if not sys.modules.get("cupy") and (reason := _why_no_import()):
        return reason
    try:
        cupy = _cupy()
        if reason := cupy.missing_hardware():
            return reason
        index = cupy.current_index() if index is None else index
        if index < cupy.device_count() and not (reason := cupy.unsupported_card(index)):
            cupy.probe(index)
    except Exception as error:  # A broken install fails in many ways, and none may stop a script.
        return _explained(error)
    return reason


@functools.cache
def _why_no_import() -> str | None:
    """Python doesn't remember an import that failed, and trying again outlasts a small fit."""
    try:
        _cupy()
    except Exception as error:
        return _explained(error)
    return None


def _explained(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"CuPy is not installed. On a machine with an NVIDIA GPU, {_INSTALL_CUPY}"
    cause = " ".join(str(error).split())
    if isinstance(error, MemoryError):
        raise error  # A full GPU is not a missing one.
    if "cudaErrorMemoryAllocation" in cause:
        raise MemoryError("The GPU is too full to start CUDA. Check nvidia-smi.") from error
    return f"CuPy is broken ({type(error).__name__}: {cause}). Remove it, then {_INSTALL_CUPY}"


def _parse(device: Device) -> tuple[str, int | None]:
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(device, cupy.cuda.Device):
        device = device.id
    is_index = isinstance(device, numbers.Integral) and not isinstance(device, bool)
    text = f"cuda:{device}" if is_index else str(device)
    if match := re.fullmatch(r"(cpu|mps)(?::0)?|(auto)|(cuda)(?::([0-9]+))?", text):
        return match[1] or match[2] or match[3], int(match[4]) if match[4] else None
    remedy = "Pass 'cpu', 'cuda', 'cuda:N', 'auto' or 'mps'."
    raise Refused(f"$device is not a device. {remedy}", device=device)


def _cpu_for(home: Engine) -> Engine:
    return _torch().on_device("cpu") if home.backend == "torch" else HOST


def _mps_for(home: Engine) -> Engine | str:
    if _has_mps():
        return _torch().on_device("mps:0") if home.backend == "torch" else home
    return "torch sees no Apple GPU. Import torch on a Mac that has one, or pass device='cpu'"


def _cuda_for(home: Engine, index: int | None) -> Engine | str:
    """A CUDA engine, or the reason why there is none."""
    if home.backend == "torch":
        if not _torch_gpus():
            return (
                "the data is a tensor and torch sees no CUDA device. Check nvidia-smi, and "
                "install a CUDA build of torch"
            )
    elif (reason := why_no_gpu(index)) is None:
        return _cupy().CupyEngine(_checked(index, _cupy()))
    elif not _torch_gpus():
        return reason
    return _torch().on_device(f"cuda:{_checked(index, _torch())}")


def _checked(index: int | None, library: _Library) -> int:
    if index is None:
        return library.current_index()
    if index >= (count := library.device_count()):
        raise ValueError(
            f"There is no device cuda:{index}: this machine has {count} CUDA device(s). "
            f"Pass 'cuda', or an index below {count}."
        )
    return index


def _torch_gpus() -> int:
    return _torch().device_count() if sys.modules.get("torch") else 0


def _has_mps() -> bool:
    return bool(sys.modules.get("torch") and _torch().has_mps())


# Each of these backends imports its library, so it is itself imported only when it is needed.


def _cupy() -> _Cupy:
    import gpca._backends.cupy as backend

    return backend


@functools.cache  # An import statement takes as long as a small product.
def _torch() -> _Torch:
    import gpca._backends.torch as backend

    return backend
