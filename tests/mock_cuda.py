"""torch's CUDA engine without a GPU: real arithmetic on other tensors, and mocks for the rest."""

import contextlib
import types

import torch

from gpca._backends import slices, torch_cuda
from gpca._backends import torch as library


class Stream:
    """Writes down what it is asked, and runs nothing."""

    def __init__(self, name, log):
        self.name, self.log, self.is_late = name, log, False

    def record_event(self):
        self.log.append("record")
        place = self.log.count("record")
        return types.SimpleNamespace(
            place=place,
            query=lambda: not self.is_late,
            synchronize=lambda: self.log.append(f"host waits for event {place}"),
        )

    def wait_event(self, event):
        self.log.append(f"{self.name} waits for event {event.place}")

    def wait_stream(self, other):
        self.log.append(f"{self.name} waits for {other.name}")

    def synchronize(self):
        self.log.append(f"host waits for {self.name}")


def install(monkeypatch, place="cpu"):
    """The engine of an RTX 4090, on tensors in this place, with a log of what it asks of CUDA."""
    log = []
    compute, copy = Stream("compute", log), Stream("copy", log)

    @contextlib.contextmanager
    def on(stream):
        log.append(f"on {stream.name}")
        yield

    def pinning(create):
        def pinned(*arguments, pin_memory=False, **options):
            log.extend(["pin"] * bool(pin_memory))
            return create(*arguments, **options)

        return pinned

    def mem_get_info(device):
        log.append("ask the driver")
        return 2**30, 2**34

    card = types.SimpleNamespace(total_memory=2**34)
    replacements = {
        "current_stream": lambda device: compute,
        "stream": on,
        "mem_get_info": mem_get_info,
        "get_device_properties": lambda device: card,
        "get_device_capability": lambda device: (8, 9),
        "get_per_process_memory_fraction": lambda device: 1.0,
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    for name in ("empty", "empty_like"):
        monkeypatch.setattr(torch, name, pinning(getattr(torch, name)))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, s: log.append(f"used by {s.name}"))
    monkeypatch.setattr(torch_cuda, "_copy_stream", lambda place: copy)
    eigh, workspaces = torch.linalg.eigh, []

    def batched_eigh(matrix):
        """Note the bytes that cuSOLVER's `XsyevBatched` would ask for."""
        size = matrix.shape[-1]
        workspaces.append(8 * matrix[..., 0, 0].numel() * (65_536 + 768 * size + 3 * size**2))
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", batched_eigh)
    engine = library.on_device("cuda:0")
    engine.workspaces = workspaces
    engine.place = torch.device(place)
    return types.SimpleNamespace(engine=engine, log=log, compute=compute)


def take_over(monkeypatch, *, tf32):
    """Give every CPU tensor to that engine, which then slices blocks of any size."""
    engine = install(monkeypatch).engine
    monkeypatch.setattr(library, "on_device", lambda device: engine)
    monkeypatch.setattr(library, "device_count", lambda: 1)
    monkeypatch.setattr(engine, "has_true_single", lambda: not tf32)
    for limit in ("LEAST_WIDTH", "_LEAST_ROWS", "_LEAST_WORK"):
        monkeypatch.setattr(slices, limit, 1)
    return engine
