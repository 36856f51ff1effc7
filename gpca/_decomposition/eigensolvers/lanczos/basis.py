"""An orthonormal basis that grows by products with a symmetric matrix A, a block at a time.

The rows Q of the basis are on the device, and the small matrix H is on the host. Up to rounding,

    Q[:done] A = H[:done, :used] Q[:used],

where the rows from `done` to `used` are the block that is next to be multiplied.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpca._backends import HOST, Array, Engine, HostArray
from gpca._decomposition.spectrum import EIGH_ROUNDING
from gpca._inputs import spans

_MOST_SWEEPS = 12  # Two nearly always do. More are needed only where the block has lost its rank.
_LEAST_PIECE = 4096  # Columns. A sweep in smaller pieces would spend its time in Python.
_WELL_CONDITIONED = 0.01  # Orthonormalising such a block magnifies its errors by 10 at most.
_NEARLY_ORTHOGONAL = 0.25  # One round leaves such a block within the 4 roundoffs that are allowed.


@dataclass(frozen=True, kw_only=True)
class Ritz:
    """The eigenpairs of A within the basis: y A = value · y + residual @ (the next block)."""

    values: HostArray  # (done,), largest first.
    vectors: HostArray  # (done, done): each row holds the coordinates of one y in the basis.
    residuals: HostArray  # (done, block)
    residual_norms: HostArray
    rounding: HostArray  # How far rounding may have moved each value.


@dataclass(frozen=True, kw_only=True)
class Restart:
    """What a restart let go, which is all that ties the present basis to the random start."""

    keep: int  # The basis after it began with this many of the Ritz vectors, then the next block.
    vectors: HostArray  # As in `Ritz`, for the coordinates that the restart before it needs.
    values: HostArray  # Of the Ritz pairs that were dropped.
    residuals: HostArray


class Basis:
    def __init__(
        self, engine: Engine, size: int, *, block: int, seed: int, dtype: Any, locked: Array | None
    ) -> None:
        self._engine, self._dtype = engine, dtype
        self._epsilon = float(engine.xp.finfo(dtype).eps)
        self._seeds = itertools.count(seed << 20)  # Far apart for different users' seeds.
        self._rows = engine.empty(0, size, dtype=dtype)  # The locked rows, and then Q.
        if locked is not None:
            self._rows = engine.xp.astype(locked, dtype)
        self._n_locked = self._rows.shape[0]
        self._matrix = np.zeros((0, 0))
        self.room: int = size - self._n_locked  # The dimension of the space that is searched.
        self.block, self.done, self.used = block, 0, 0
        self.restarts: list[Restart] = []

    @property
    def is_exhausted(self) -> bool:
        return self.done == self.room

    @property
    def is_full(self) -> bool:
        capacity = len(self._matrix)
        return capacity < self.room and self.used + self.block > capacity

    def reserve(self, capacity: int) -> None:
        """Make room for this many rows."""
        if (more := min(capacity, self.room) - len(self._matrix)) <= 0:
            return
        rows, size = self._rows.shape
        held, self._rows = self._rows, self._engine.empty(rows + more, size, dtype=self._dtype)
        if filled := self._n_locked + self.used:
            self._rows[:filled, :] = held[:filled, :]
        self._matrix = np.pad(self._matrix, (0, more))
        if not self.used:
            self._append(self._random(min(self.block, self.room)))

    def extend(self, apply: Callable[[Array], Array]) -> int:
        """Multiply the next block, add what is new in its image, and say how large it was."""
        xp, start, stop = self._engine.xp, self.done, self.used
        image = xp.astype(apply(self._between(start, stop)), self._dtype, copy=False)
        # Nearly all of the image lies along the last two blocks, or after a restart along the rows
        # that were kept. With that gone, one sweep of the whole basis is enough.
        is_restarted = bool(self.restarts) and start == self.restarts[-1].keep
        recent = 0 if is_restarted else max(0, start - self.block)
        self._matrix[start:stop, recent:stop] += self._sweep(image, self._between(recent, stop))
        overlap = self._sweep(image, self._between(-self._n_locked, stop))
        self._matrix[start:stop, :stop] += overlap[:, self._n_locked :]
        self.done = stop
        if width := min(self.block, self.room - stop):
            if width == stop - start:
                self._append(image, swept=np.sum(overlap**2, axis=1))
            else:  # Any rows will do to fill the last of the space.
                self._append(self._random(width))
            coupling = image @ self._between(stop, self.used).T
            self._matrix[start:stop, stop : self.used] = self._engine.to_host(coupling)
        return stop - start

    def ritz_pairs(self) -> Ritz:
        square = self._matrix[: self.done, : self.done]
        values, vectors = HOST.eigh((square + square.T) / 2)
        residuals = vectors @ self._matrix[: self.done, self.done : self.used]
        # H is symmetric but for the rounding of the products, so its asymmetry measures that.
        asymmetry = np.linalg.norm(vectors @ (square - square.T), axis=1)
        return Ritz(
            values=values,
            vectors=vectors,
            residuals=residuals,
            residual_norms=np.linalg.norm(residuals, axis=1),
            rounding=asymmetry + 4 * self._epsilon * abs(values) + EIGH_ROUNDING * abs(values[0]),
        )

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink to the first `keep` Ritz vectors and the block not yet multiplied."""
        done, used, keep = self.done, self.used, min(keep, self.done - self.block)
        needed = (self.restarts[-1].keep if self.restarts else 0) + self.block
        self.restarts.append(
            Restart(
                keep=keep,
                vectors=ritz.vectors[:, :needed].copy(),
                values=ritz.values[keep:],
                residuals=ritz.residuals[keep:],
            )
        )
        vectors = ritz.vectors[:keep]
        self._combine(self._upload(vectors), self._between(0, done), out=self._between(0, keep))
        self._between(keep, keep + used - done)[...] = self._between(done, used)
        rows = vectors @ self._matrix[:done, :used]
        self.done, self.used = keep, keep + used - done
        self._matrix[:] = 0
        self._matrix[:keep, : self.used] = np.hstack([rows[:, :done] @ vectors.T, rows[:, done:]])

    def vectors(self, ritz: Ritz, count: int) -> Array:
        """The first Ritz vectors, as rows that are orthonormal in float64."""
        engine, xp = self._engine, self._engine.xp
        found = engine.empty(count, self._rows.shape[1])
        self._combine(self._upload(ritz.vectors[:count]), self._between(0, self.done), out=found)
        if self._dtype != xp.float64:
            values, vectors = HOST.eigh(engine.to_host(found @ found.T))
            self._combine(engine.from_host(vectors.T / np.sqrt(values) @ vectors), found, out=found)
        return found

    def _between(self, start: int, stop: int) -> Array:
        return self._rows[self._n_locked + start : self._n_locked + stop, :]

    def _upload(self, small: HostArray) -> Array:
        is_double = self._dtype == self._engine.xp.float64
        return self._engine.from_host(small.astype(np.float64 if is_double else np.float32))

    def _pieces(self, rows: Array) -> list[slice]:
        engine = self._engine
        return spans(rows.shape[1], engine.block_rows(rows.shape[0], _LEAST_PIECE, engine))

    def _combine(self, mix: Array, rows: Array, *, out: Array) -> None:
        """`out[...] = mix @ rows`, a few columns at a time, so that `out` may be among the rows."""

        def write(run: Iterable[slice]) -> None:
            for piece in run:
                out[:, piece] = self._engine.cast(mix @ rows[:, piece], out.dtype)

        self._engine.spread(write, self._pieces(rows), 0)

    def _random(self, count: int) -> Array:
        size = self._rows.shape[1]
        noise = self._engine.random_normal(next(self._seeds), count, size)
        return self._engine.xp.astype(noise, self._dtype, copy=False) / size**0.5

    def _sweep(self, block: Array, rows: Array) -> HostArray:
        """Take from the block, in place, its part along the rows, and return those coordinates."""
        engine, pieces = self._engine, self._pieces(rows)

        def measure(run: Iterable[slice]) -> Array:
            return sum((rows[:, piece] @ block[:, piece].T).T for piece in run)

        def remove(run: Iterable[slice]) -> None:
            for piece in run:
                block[:, piece] -= overlap @ rows[:, piece]

        overlap: Array = sum(engine.spread(measure, pieces, 0))
        engine.spread(remove, pieces, 0)
        return np.asarray(engine.to_host(overlap), np.float64)

    def _append(self, block: Array, swept: HostArray | None = None) -> None:
        """Add rows that span the block and are orthonormal to all before, whatever its rank.

        `swept` is the squared length that a sweep of the basis has just taken from each row.
        """
        known, epsilon = self._between(-self._n_locked, self.used), self._epsilon
        shortest = float(self._engine.xp.finfo(self._dtype).smallest_normal) ** 0.4
        is_clear = False  # Whether the block is surely still orthogonal to the basis.
        for sweep in range(_MOST_SWEEPS):
            if sweep and not is_clear and known.shape[0]:
                self._sweep(block, known)
            gram = np.asarray(self._engine.to_host(block @ block.T), np.float64)
            lengths = np.sqrt(gram.diagonal())
            factors = np.where(lengths > shortest, 1 / lengths, 0)
            values, vectors = np.linalg.eigh(gram * factors * factors[:, None])
            weakest = values[0]
            is_clear = not sweep and swept is not None and weakest > _WELL_CONDITIONED
            is_clear = is_clear and bool(np.all(swept < lengths**2))
            # The inverse square root of the Gram matrix, bounded where that is singular.
            block = (
                self._upload(vectors.T * factors / np.sqrt(abs(values) + epsilon)[:, None]) @ block
            )
            was_nearly_right = sweep and weakest > 0.5 and lengths.min() > 0.5
            if was_nearly_right or (is_clear and weakest > _NEARLY_ORTHOGONAL):
                break
            if weakest < 64 * epsilon:  # Noise at the level of rounding restores the rank.
                block += epsilon * self._random(block.shape[0])
        self._rows[known.shape[0] : known.shape[0] + block.shape[0], :] = block
        self.used += block.shape[0]
