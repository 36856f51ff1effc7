"""PyTorch, on the tensor's own device. Imported only once torch itself has been."""

import contextlib
from collections.abc import Iterator
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from gpca._backends.base import Array, Engine
from gpca._backends.numpy import HOST


class TorchEngine(Engine):
    def __init__(self, place: Any) -> None:
        super().__init__("torch", str(place), array_api_compat.torch, place)
        self.on_gpu = place.type != "cpu"

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Switch off autocast, and inference mode, whose tensors can't be reused outside it.

        Both settings belong to the calling thread, and are restored.
        """
        with_grad = torch.is_grad_enabled()
        with (
            super().scope(),
            torch.autocast(self.place.type, enabled=False),
            torch.inference_mode(False),
            torch.set_grad_enabled(with_grad),
        ):
            yield

    def has_double(self) -> bool:
        return bool(self.place.type != "mps")

    def has_true_single(self) -> bool:
        # The setting is shared by every thread, so it is read and never changed.
        library = torch.backends.cuda if self.on_gpu else torch.backends.mkldnn
        return not self.has_double() or library.matmul.fp32_precision in ("ieee", "none")

    def free_memory(self) -> int:
        if self.place.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return int(torch.cuda.mem_get_info(self.place)[0] + cached)

    def from_host(self, array: Any) -> Array:
        # torch takes only writable arrays in native byte order, with no reversed axis.
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A"])
        if min(array.strides, default=0) < 0:
            array = array.copy()
        return torch.from_numpy(array).to(self.place)

    def to_host(self, array: Array) -> Any:
        array = array.detach().cpu()
        unknown_to_numpy = array.is_floating_point() and array.itemsize < 4
        return (array.float() if unknown_to_numpy else array).numpy(force=True)

    def adopt(self, array: Array, source: Engine) -> Array:
        return array.to(self.place) if source.name == self.name else super().adopt(array, source)

    def wait(self) -> None:
        if self.place.type == "cuda":
            torch.cuda.current_stream(self.place).synchronize()

    def detach(self, array: Array) -> Array:
        return array.detach()

    def must_concatenate(self, like: Array) -> bool:
        # The backward pass of each write in place would copy the whole gradient.
        return bool(torch.is_grad_enabled() and getattr(like, "requires_grad", False))

    def overlap(self, first: Array, second: Array) -> bool:
        storages = (x.untyped_storage() for x in (first, second) if torch.is_tensor(x))
        addresses = [storage.data_ptr() for storage in storages if storage.nbytes()]
        return len(addresses) > len(set(addresses))

    def gram(self, block: Array) -> Array:
        if self.on_gpu:
            return super().gram(block)
        return torch.from_numpy(HOST.gram(block.numpy()))  # torch has no symmetric product.


def on_device(name: str) -> TorchEngine:
    return TorchEngine(torch.device(name))


def device_count() -> int:
    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0


def current_index() -> int:
    return int(torch.cuda.current_device())


def has_mps() -> bool:
    return bool(torch.backends.mps.is_available())
