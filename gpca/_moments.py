"""`Moments`: the public, mutable summary that streams, checkpoints and clusters fill.

Each wraps a `Stream`. `MomentsBase` has all that a table's and a stack's have in common.
"""

import copy
import dataclasses
import math
import numbers
import os
import threading
from typing import Any, ClassVar, Literal, Self

import numpy as np

from gpca import _storage
from gpca._backends import Device, HostArray, guarded, usable_device
from gpca._backends.tracing import untraced
from gpca._covariance.given import summary_of_covariance, with_names_matched
from gpca._covariance.one_pass import check_finite
from gpca._covariance.running import Running
from gpca._covariance.stream import Stream
from gpca._covariance.summary import Summary
from gpca._inputs import FeatureAxis
from gpca._inputs.arguments import check_choice, check_flag
from gpca._inputs.weights import LARGEST_WEIGHT, LEAST_WEIGHT, refuse_shares
from gpca._storage import summaries


class _Lock:
    """A lock that a forked child finds free, since the thread that held it isn't there."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())


class MomentsBase(_storage.Saved):
    _KIND: ClassVar[str]  # Of its files.
    __array_ufunc__ = None  # A NumPy number on the left of * or + then leaves the work to us.

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._lock = _Lock()  # Held to replace the stream. Reading it needs no lock.

    @untraced
    @guarded
    def __add__(self, other: Self) -> Self:
        """The summary of both sets of rows, on this one's device. Neither is changed."""
        if not isinstance(other, MomentsBase) or other._KIND != self._KIND:
            return NotImplemented
        return self._with(self._settled() + other._settled())

    def __radd__(self, other: int) -> Self:
        """Lets `sum` start from 0."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    @untraced
    def __mul__(self, factor: float) -> Self:
        """New `Moments` in which every row's weight is multiplied by a finite factor above 0.

        `moments = (moments * 0.99).update(batch)` is an exponentially weighted summary, for any
        number of steps. `n_samples` and the extremes don't decay. Nothing runs on the device.
        A column that stops varying is constant to a standardising fit once it has decayed to the
        rounding of its mean, and to everything else once it is far below that, or below 1e-250.

        Examples:
            >>> import gpca
            >>> moments = gpca.Moments().update([[0.0], [0.0]])
            >>> moments = (moments * 0.5).update([[4.0]])
            >>> moments.mean, moments.total_weight, moments.n_samples
            (array([2.]), 2.0, 3)
        """
        if isinstance(factor, bool) or not isinstance(factor, numbers.Real):
            raise TypeError(
                f"Moments can be multiplied by a number, not by a {type(factor).__name__}. For a "
                "tensor or an array of one number, pass float(factor)."
            )
        if not 0 < float(factor) < math.inf:
            raise ValueError(
                f"The factor is {factor}. Pass a finite number above 0; to forget every row, "
                "start new Moments."
            )
        stream = self._stream
        running = stream.running.decayed(float(factor))
        if np.count_nonzero(running.total_weight >= LARGEST_WEIGHT):
            raise ValueError(
                f"The factor {factor} takes the total weight past {LARGEST_WEIGHT:g}. To make old "
                "rows count for less, pass a factor below 1."
            )
        return self._with(stream.with_running(running))

    __rmul__ = __mul__

    def __copy__(self) -> Self:
        return self._with(self._stream)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # The arrays are never changed, and they stay on their device.

    @guarded
    def save(self, file: _storage.File) -> None:
        """Write to a path, replacing it only once the write has succeeded, or to a binary file."""
        summaries.write(file, self._settled(), self._KIND)

    @classmethod
    @guarded
    def from_bytes(cls, data: Any, device: Device = None) -> Self:
        """The reverse of `to_bytes`. The bytes may also be in a uint8 tensor, on any device."""
        return cls._of(_storage.read(_storage.as_file(data), cls._KIND), device)

    @classmethod
    def _of(cls, stored: _storage.Stored, device: Device) -> Self:
        stream = dataclasses.replace(summaries.read(stored), device=usable_device(device))
        return object.__new__(cls)._with(stream)

    def _with(self, stream: Stream) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _stream=stream, _lock=_Lock())
        return twin

    @untraced
    def _settled(self) -> Stream:
        """The stream at one moment, with every batch in its summary."""
        if not (stream := self._stream).running.held:
            return stream
        settled = stream.settled()
        # Keep that work unless an update is under way. To wait for one could take for ever, since
        # a signal's handler that saves a checkpoint runs in the middle of it.
        if (lock := self._lock()).acquire(blocking=False):
            try:
                if self._stream is stream:
                    self._stream = settled
            finally:
                lock.release()
        return settled

    def _filled(self) -> Summary:
        if (summary := self._settled().running.total()) is None:
            raise ValueError("These Moments have no rows yet. Call update with a batch first.")
        return summary


class Moments(MomentsBase):
    """An exact, mergeable summary of the rows seen: their mean and covariance, in float64.

    `a + b` summarises the rows of both, and `moments * factor` makes the rows so far count for
    less. Any threads may update, read and save one `Moments` at once.

    Args:
        device: Where the sums are kept. `None` is where the first batch is.
        precision: `"single"` takes fewer int8 slices of data of 32 bits or fewer, on a GPU that is
            slow in float64. What they drop is counted, and `fit` warns if it exceeds `tol`.
            Elsewhere it changes nothing.
        extremes: Also track each column's range, which `scale="minmax"` needs.

    Examples:
        >>> import gpca
        >>> moments = gpca.Moments()
        >>> for batch in ([[1.0, 2.0]], [[3.0, 6.0], [5.0, 10.0]]):
        ...     _ = moments.update(batch)
        >>> moments.mean
        array([3., 6.])
        >>> gpca.fit(moments, 1).explained_variance.round(6)
        array([20.])
    """

    _KIND = summaries.TABLE

    def __init__(
        self,
        device: Device = None,
        precision: Literal["double", "single"] = "double",
        extremes: bool = False,
    ) -> None:
        single = check_choice("precision", precision, ("double", "single")) == "single"
        running = Running(single=single, extremes=check_flag("extremes", extremes))
        super().__init__(Stream(running=running, device=usable_device(device)))

    @untraced
    @guarded
    def update(
        self,
        batch: Any,
        sample_weight: Any = None,
        missing: Literal["raise", "drop"] = "raise",
        feature_axis: FeatureAxis = None,
    ) -> Self:
        """Add a batch of any size, and return `self`. A refused batch changes nothing.

        The arguments mean what they do in `fit`. `torch.compile` does not trace this method.
        """
        if str(missing) in ("mean", "impute"):
            raise ValueError(
                f"missing={missing!r} reads the data several times, and Moments see a batch only "
                "once. Pass it to gpca.fit with a list of the batches, or pass missing='drop'."
            )
        check_choice("missing", missing, ("raise", "drop"))
        with self._lock():
            drop = missing == "drop"
            self._stream = self._stream.with_batch(batch, sample_weight, feature_axis, drop=drop)
        return self

    @property
    def n_samples(self) -> int:
        """How many rows took part."""
        return int(self._stream.running.n_samples)

    @property
    def total_weight(self) -> float:
        """The sum of their weights."""
        return float(self._stream.running.total_weight)

    @property
    @guarded
    def mean(self) -> HostArray:
        """The mean of each column, (d,), on the host."""
        summary = self._filled()
        with summary.engine.scope():
            return np.array(summary.engine.to_host(summary.mean))

    @guarded
    def covariance(self) -> HostArray:
        """The covariance, (d, d), on the host. The divisor is the total weight - 1."""
        summary = self._filled()
        if summary.total_weight <= LEAST_WEIGHT:
            raise ValueError(
                "A covariance needs a total weight above 1, and these rows have "
                f"{summary.total_weight:g}. Add rows, or scale the weights so that they count rows."
            )
        refuse_shares(summary.n_samples, summary.total_weight)
        half: HostArray = check_finite(summary.engine.to_host(summary.scatter)) / 2
        return (half + half.T) / float(summary.total_weight - 1)

    def __repr__(self) -> str:
        return f"Moments(n_samples={self.n_samples}, n_features={self._stream.width})"

    @classmethod
    @guarded
    def from_covariance(cls, matrix: Any, n_samples: int, mean: Any = None) -> "Moments":
        """The summary of `n_samples` rows with this covariance (divisor n - 1) and mean.

        A frame's column names are kept. Its index, and a mean that has names, are matched to them.
        """
        matrix, mean, names = with_names_matched(matrix, mean)
        summary = summary_of_covariance(matrix, n_samples, mean)
        running, width = Running().holding(summary), len(summary.origin)
        return cls()._with(Stream(running=running, width=width, names=names))

    @classmethod
    def load(cls, file: _storage.File, device: Device = None) -> "Moments":
        """Read what `save` wrote. With `device=None` the sums move to where the next batch is."""
        return cls._of(_storage.read(file, cls._KIND), device)
