"""PyTorch, on the tensor's own device. Imported only once torch itself has been."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from gpca._backends.base import Array, Engine
from gpca._backends.torch_cuda import OnCuda

# To look these up takes a tenth of the time of a small transform. The first is from torch 2.9 on.
_HAS_SETTING = hasattr(torch.backends, "fp32_precision")
_CUDA_MATMUL = torch.backends.cuda.matmul
_CPU_MATMUL: Any = getattr(torch.backends.mkldnn, "matmul", None)


# torch's own errors are mere RuntimeErrors. These are caught as either, on any backend.
class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):  # type: ignore[misc]
    pass


class LinAlgError(torch.linalg.LinAlgError, np.linalg.LinAlgError):  # type: ignore[misc]
    pass


class TorchEngine(Engine):
    def __init__(self, place: Any) -> None:
        super().__init__("torch", str(place), array_api_compat.torch, place)
        self._kind, self.on_gpu = place.type, place.type != "cpu"

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Switch off autocast, which belongs to the calling thread and is restored.

        Each operation runs on its tensors' device and that device's current stream, so the
        current device needs no changing.
        """
        try:
            with super().scope(), without_autocast(self.place.type):
                yield
        except (OutOfMemoryError, LinAlgError):  # From a scope within this one.
            raise
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(*error.args) from error
        except torch.linalg.LinAlgError as error:
            raise LinAlgError(*error.args) from error

    def has_double(self) -> bool:
        return bool(self.place.type != "mps")

    def has_true_single(self) -> bool:
        return has_true_single(self._kind)

    def from_host(self, array: Any) -> Array:
        # torch takes only NumPy's own dtypes, writable, in native order and with no reversed axis.
        dtype = array.dtype.newbyteorder("=") if array.dtype.isbuiltin != 2 else np.float32
        array = np.require(array, dtype, ["C", "W", "A"])
        if min(array.strides, default=0) < 0:
            array = array.copy()
        # A model keeps its copies, and autograd refuses any that inference mode made.
        with torch.inference_mode(False):
            return self._upload(torch.from_numpy(array))

    def _upload(self, tensor: Array) -> Array:
        return tensor.to(self.place)

    def to_host(self, array: Array) -> Any:
        if is_transformed(array := array.detach().cpu()):
            raise TypeError(
                "gpca can't read a tensor's values inside a torch.func transform, such as vmap or "
                "grad. Make this call outside it. gpca.many.fit fits each table of a batch, and "
                "with differentiable=True it keeps their gradient."
            )
        if array.dtype == torch.bfloat16 and array.ndim:
            # These are the high bits of a float32. torch's own cast would wait for its threads,
            # while those of NumPy's BLAS spin.
            bits = array.resolve_neg().view(torch.int16).numpy()
            return np.left_shift(bits, 16, dtype=np.int32).view(np.float32)
        unknown_to_numpy = array.is_floating_point() and array.itemsize < 4
        return (array.float() if unknown_to_numpy else array).numpy(force=True)

    def adopt(self, array: Array, source: Engine) -> Array:
        return array.to(self.place) if source.name == self.name else super().adopt(array, source)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def triangle(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, "r")[1]

    def needs_whole(self, like: Array) -> bool:
        # The backward pass of each block would copy the whole gradient.
        if not torch.is_tensor(like):
            return False
        if is_transformed(like):
            return True
        has_tangent = torch.autograd.forward_ad.unpack_dual(like).tangent is not None
        return bool(has_tangent or (torch.is_grad_enabled() and like.requires_grad))

    def is_tracing(self) -> bool:
        new = torch.empty(0, device="cpu")
        return type(new) is not torch.Tensor or is_transformed(new)

    def overlap(self, first: Array, second: Array) -> bool:
        if not (torch.is_tensor(first) and first.numel() and second.numel()):
            return False
        (start, stop), (other_start, other_stop) = _extent(first), _extent(second)
        return start < other_stop and other_start < stop


class _CudaEngine(OnCuda, TorchEngine):
    pass


_CPU = TorchEngine(torch.device("cpu"))


def is_transformed(tensor: Array) -> bool:
    """As by `vmap`. It has no memory, though after `functionalize` NumPy would be shown some."""
    return torch.func.debug_unwrap(tensor) is not tensor


def without_autocast(kind: str) -> AbstractContextManager[Any]:
    """Entered only where it is needed: it is slow, and would show in an exported graph."""
    needed = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if needed else nullcontext()


def has_true_single(kind: str) -> bool:
    """Whether float32 products keep all 24 bits on this kind of device, or there are no better."""
    # The setting is shared by every thread, so it is read and never changed. It reflects the older
    # switches and the general one too.
    if not _HAS_SETTING:
        return bool(torch.get_float32_matmul_precision() == "highest")
    matmul = _CUDA_MATMUL if kind == "cuda" else _CPU_MATMUL
    return kind == "mps" or matmul.fp32_precision in ("ieee", "none")


# This is all that `torch.compiler.assume_constant_result` does, after a second of imports.
vars(has_true_single)["_dynamo_marked_constant"] = True


def _extent(tensor: Array) -> tuple[int, int]:
    """The first address of a tensor, and the one after its last. Strides are never negative."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def on_device(device: Any) -> TorchEngine:
    """The engine on a `torch.device`, or on the device of that name."""
    if device == _CPU.place:
        return _CPU
    place = torch.device(device)
    return _CudaEngine(place) if place.type == "cuda" else TorchEngine(place)


def device_count() -> int:
    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0


def current_index() -> int:
    return int(torch.cuda.current_device())


def has_mps() -> bool:
    return bool(torch.backends.mps.is_available())
