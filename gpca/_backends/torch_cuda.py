"""PyTorch on a CUDA device: streams, pinned memory, and steps on a block that spare its copies."""

import collections
import functools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from gpca._backends import slabs, threads
from gpca._backends.base import SMALLEST_NORMAL, Array, Engine
from gpca._backends.traits import Traits, of_card

# torch copies what it sums in another dtype. In float64 this many numbers are 512 MiB, and take
# far longer to read than their three operations take to launch.
_PIECE = 2**26
_RUN = 8  # Slabs whose products are added in their own dtype, which costs under one roundoff.
_SHORT = 32  # Rows. A float32 sum of so few errs by about one roundoff.
_STAGED_BYTES = 2**24  # A larger upload isn't pinned, since torch would keep that memory.
# torch doesn't report a card's speed in float64. These are the compute capabilities that run it
# at half the speed of float32: P100, V100, A100, H100 and B200. The others take 32 to 64 times.
_FAST_IN_DOUBLE = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}
# torch has no way to ask cuSOLVER. That of CUDA 12 has refused 25,000, and that of 13 takes 60,000.
_LARGEST_EIGH = 60_000 if int((torch.version.cuda or "0").partition(".")[0]) >= 13 else 24_000
_MOST_WORKSPACE = 2**30  # Bytes, for a batched `eigh`. That is some 2,000 small matrices.
# Before torch 2.12, a batch of larger matrices is a loop, which is slower than the host's.
_LARGEST_BATCHED = math.inf if torch.__version__ >= "2.12" else 32
_AMD_INSTINCT = 9  # The major version that ROCm reports for the cards that are fast in float64.


class OnCuda(Engine):
    """The primitives that `TorchEngine` replaces on a CUDA device."""

    _ours: float | None = None  # The bytes that torch could use, when the driver was last asked.

    @property
    def traits(self) -> Traits:
        version = torch.cuda.get_device_capability(self.place)
        is_fast = version[0] == _AMD_INSTINCT if torch.version.hip else version in _FAST_IN_DOUBLE
        return of_card(None if torch.version.hip else version, 2 if is_fast else 32)

    def free_memory(self) -> int:
        free, total = torch.cuda.mem_get_info(self.place)
        self._has_asked_driver = True
        try:
            allowed = total * torch.cuda.get_per_process_memory_fraction(self.place)
            self._ours = min(free + torch.cuda.memory_reserved(self.place), allowed)
        except RuntimeError:  # An allocator that was plugged in keeps no statistics.
            return int(free)
        return self.likely_free_memory()

    def likely_free_memory(self) -> int:
        try:
            if (ours := self._ours) is None:
                total = torch.cuda.get_device_properties(self.place).total_memory
                ours = total * torch.cuda.get_per_process_memory_fraction(self.place)
            return max(0, int(ours - torch.cuda.memory_allocated(self.place)))
        except RuntimeError:  # As above.
            return int(torch.cuda.mem_get_info(self.place)[0])

    # Moving arrays

    def _upload(self, tensor: Array) -> Array:
        # From pageable memory, the host would wait for all queued work: once a block, for weights.
        is_staged = 0 < tensor.nbytes <= _STAGED_BYTES
        staged = self._pinned(tensor) if is_staged else tensor
        return staged.to(self.place, non_blocking=is_staged)

    def stream(self, blocks: Iterable[Array], source: Engine) -> Generator[Array, None, None]:
        """Upload from pinned memory on a second stream, so that copies overlap the work."""
        if source.on_gpu or source.name not in ("numpy", "torch"):
            yield from super().stream(blocks, source)
            return
        compute, copy = torch.cuda.current_stream(self.place), _copy_stream(self.place)
        consumed: collections.deque[Any] = collections.deque()
        for block in blocks:
            if getattr(block, "requires_grad", False):  # Autograd follows only a plain copy.
                yield self.adopt(block, source)
                continue
            if len(consumed) == 2:  # Each block still queued holds memory on both sides.
                consumed.popleft().synchronize()
            with torch.cuda.stream(copy):  # torch keeps the pinned buffer until the copy is done.
                uploaded = self._pinned(block).to(self.place, non_blocking=True)
            compute.wait_stream(copy)
            uploaded.record_stream(compute)  # Or the next upload could take over its memory.
            yield uploaded
            consumed.append(compute.record_event())

    def _pinned(self, block: Array) -> Array:
        """A copy of a host array or tensor, in memory that the GPU can read by itself."""
        if torch.is_tensor(block):
            return torch.empty_like(block, pin_memory=True).copy_(block)
        if abs(block.strides[0]) < abs(block.strides[1]):  # The host transposes slowly.
            return self._pinned(block.T).T
        dtype = self.from_host(block[:0]).dtype
        pinned = torch.empty(block.shape, dtype=dtype, device="cpu", pin_memory=True)
        threads.copy(pinned.numpy(), block)
        return pinned

    def wait(self) -> None:
        torch.cuda.current_stream(self.place).synchronize()

    def mark(self) -> Callable[[], None]:
        event = torch.cuda.current_stream(self.place).record_event()
        return lambda: torch.cuda.current_stream(self.place).wait_event(event)

    def peek(self, array: Array) -> Callable[[], Any]:
        pinned = array.detach().to("cpu", non_blocking=True)
        arrived = torch.cuda.current_stream(self.place).record_event()
        return lambda: self.to_host(pinned) if arrived.query() else None

    # Blocks of rows

    def subtract(self, block: Array, row: Array) -> Array:
        # A kernel widens floats as it reads, and so needs no copy. It can't promote float8.
        is_widened = block.is_floating_point() and 1 < block.itemsize <= row.itemsize
        return block - row if is_widened else super().subtract(block, row)

    def shift_and_sum(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        moved = self._moved(block, dtype, shift, factors)
        return moved, _totals(_pieces(moved, factors))

    def shift_and_gram(
        self, block: Array, dtype: Any, shift: Array | None = None, factors: Array | None = None
    ) -> tuple[Array, Array]:
        if dtype == torch.float64:
            return super().shift_and_gram(block, dtype, shift, factors)
        # The product has the squares. Short float32 sums spare a float64 copy of the block.
        moved, whole = self._moved(block, dtype, shift, factors), len(block) // _SHORT * _SHORT
        runs, product = moved[:whole].unflatten(0, (whole // _SHORT, _SHORT)), self.gram(moved)
        if factors is None:
            parts = [runs.sum(dim=1), moved[whole:]]
        else:
            weights = factors[:whole].view(len(runs), 1, _SHORT)
            parts = [torch.bmm(weights, runs)[:, 0], moved[whole:] * factors[whole:, None]]
        squares = product.diagonal().maximum(moved.any(dim=0).double() * SMALLEST_NORMAL)
        return torch.stack([torch.cat(parts).sum(dim=0, dtype=torch.float64), squares]), product

    def add_multiples(self, total: Array, terms: Sequence[tuple[Array, Any]]) -> None:
        for term, factor in terms:
            if isinstance(factor, float):
                total.add_(term, alpha=factor)
            else:
                total.addcmul_(term, factor)

    def sums_and_squares(
        self, block: Array, shift: Array | None = None, factors: Array | None = None
    ) -> Array:
        return _totals(
            (self._moved(piece, torch.float64, shift, its_factors), its_factors)
            for piece, its_factors in _pieces(block, factors)
        )

    def column_sums(self, block: Array, weights: Array | None = None) -> Array:
        return sum(_wide_sums(*piece) for piece in _pieces(block, weights))

    def eigh_of_stack(self, matrices: Array) -> tuple[Array, Array]:
        if (size := matrices.shape[-1]) > _LARGEST_BATCHED:
            values, vectors = map(self.from_host, np.linalg.eigh(self.to_host(matrices)))
            return values, vectors
        # cuSOLVER's `XsyevBatched` asks for about this much for each matrix, however small it is.
        each = 8 * (2**16 + 768 * size + 3 * size**2)
        step = max(1, min(_MOST_WORKSPACE, self.likely_free_memory() // 2) // each)
        parts = [torch.linalg.eigh(part) for part in matrices.split(step)]
        values, vectors = map(torch.cat, zip(*parts, strict=True))
        return values, vectors

    def column_range(self, block: Array) -> tuple[Array, Array]:
        # torch compares neither float8 nor the wider unsigned integers.
        is_comparable = block.is_floating_point() and block.itemsize > 1
        pieces = (piece if is_comparable else piece.double() for piece, _ in _pieces(block, None))
        least, greatest = zip(*(piece.aminmax(dim=0) for piece in pieces), strict=True)
        return torch.stack(least).amin(dim=0), torch.stack(greatest).amax(dim=0)

    def gram(self, block: Array) -> Array:
        rows, width = block.shape
        # Equal slabs, in whole runs. The few rows that are left over make one product.
        count = max(1, math.ceil(rows / slabs.ROWS))
        run = min(_RUN, count)
        count = math.ceil(count / run) * run
        whole = rows // count * count
        stack, rest = block[:whole].unflatten(0, (count, rows // count)), block[whole:]
        upper = (rest.T @ rest).double()
        for strip in slabs.strips(width):  # `bmm` reads slices and transposes in place.
            products = torch.bmm(stack[:, :, strip].mT, stack[:, :, strip.start :])
            runs = products.unflatten(0, (-1, run)).sum(dim=1)  # Only these are widened.
            upper[strip, strip.start :].add_(runs.sum(dim=0, dtype=torch.float64))
        return upper.triu_() + upper.triu(1).T

    def multiply_bytes(self, left: Array, right: Array) -> Array:
        return torch._int_mm(left, right.T)

    def can_decompose(self, size: int) -> bool:
        return size <= _LARGEST_EIGH

    def _moved(self, block: Array, dtype: Any, shift: Array | None, factors: Array | None) -> Array:
        moved = self.cast(block, dtype) if shift is None else self.subtract(block, shift)
        if factors is None:
            return moved
        return moved * factors[:, None] if moved is block else moved.mul_(factors[:, None])


def _pieces(block: Array, factors: Array | None) -> Iterable[tuple[Array, Array | None]]:
    """Runs of a block's rows that are small enough to widen, each with its factors."""
    step = max(1, _PIECE // max(1, block.shape[1]))
    for start in range(0, max(1, len(block)), step):
        rows = slice(start, start + step)
        yield block[rows], None if factors is None else factors[rows]


def _totals(pieces: Iterable[tuple[Array, Array | None]]) -> Array:
    """The `sums_and_squares` of pieces that are already shifted and weighted."""
    sums, norms = [], []
    for piece, factors in pieces:
        wide = piece.double()
        sums.append(_wide_sums(wide, factors))
        norm = torch.linalg.vector_norm(wide, dim=0)
        if wide is piece:  # The squares of a narrower dtype can't underflow in float64.
            norm = torch.where(piece.any(dim=0), norm.clamp(min=SMALLEST_NORMAL**0.5), norm)
        norms.append(norm)
    both = torch.stack(sums + norms).unflatten(0, (2, -1))
    both[1].square_()
    return both.sum(dim=1)


def _wide_sums(piece: Array, weights: Array | None) -> Array:
    return piece.double().sum(dim=0) if weights is None else weights.double() @ piece.double()


@functools.cache
def _copy_stream(place: Any) -> Any:
    """One for each device, since torch caches freed memory apart for each stream."""
    return torch.cuda.Stream(place)
