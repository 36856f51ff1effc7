"""`gpca.many.Moments`: the public, mutable summary of a stack that arrives in batches."""

import copy
import dataclasses
import math
import numbers
import threading
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpca import _storage
from gpca._backends import Device, guarded, usable_device
from gpca._backends.tracing import untraced
from gpca._covariance.summary import LARGEST_WEIGHT
from gpca.many._contents import KIND, Contents, added, check_same_members, read, with_batch, write
from gpca.many._members import Members, check_per_axis, working_engine


class Moments(_storage.Saved):
    """An exact, mergeable summary of each member's rows: their mean and covariance, in float64.

    `a + b` summarises the rows of both, and `moments * factor` makes the rows so far count for
    less. `gpca.many.fit` takes it in place of the rows.

    Args:
        per_axis: The axes of each batch that tell the members apart, as in `fit`.
        device: Where the sums are kept. `None` is where the batches are.

    Examples:
        >>> import gpca
        >>> moments = gpca.many.Moments(per_axis=1)
        >>> for batch in ([[[1.0], [10.0]]], [[[3.0], [20.0]]]):  # A row for each of two heads.
        ...     _ = moments.update(batch)
        >>> gpca.many.fit(moments).explained_variance.round(6)
        array([[ 2.],
               [50.]])
    """

    __array_ufunc__ = None  # A NumPy number on the left of * or + then leaves the work to us.

    def __init__(
        self, per_axis: int | tuple[int, ...] | None = None, device: Device = None
    ) -> None:
        self._per_axis = check_per_axis(per_axis)
        self._device = usable_device(device)
        self._contents: Contents | None = None
        self._lock = threading.Lock()  # Held to replace the contents. Reading them needs no lock.

    @untraced
    @guarded
    def update(self, X: Any, sample_weight: Any = None) -> Self:
        """Add a batch with any number of rows, and return `self`. A refused one changes nothing.

        The arguments mean what they do in `fit`. `torch.compile` does not trace this method.
        """
        members = Members(X, self._per_axis, sample_weight)
        if len(members.given_shape) < 2:
            raise ValueError(f"X has shape {members.given_shape}. For one row, pass X[None].")
        with self._lock:
            if before := self._contents:
                check_same_members(before, members.shape, members.width, "The batch has")
            if members.n_rows and members.count:
                engine = working_engine(self._device, members.home)
                # The sums stay on a GPU once they are there.
                engine = before.engine if before and before.engine.on_gpu else engine
                with engine.scope():
                    self._contents = with_batch(before, members, engine)
        return self

    @property
    def n_samples(self) -> NDArray[np.int64]:
        """How many rows of each member took part, as a NumPy array. It is 0 before any batch."""
        contents = self._contents
        return np.array(contents.n_samples.reshape(contents.shape) if contents else 0)

    @untraced
    @guarded
    def __add__(self, other: "Moments") -> "Moments":
        """The summary of both sets of rows, on this one's device. Neither is changed."""
        if not isinstance(other, Moments):
            return NotImplemented
        mine, theirs = self._contents, other._contents
        if mine is None or theirs is None:
            total = self._with(mine or theirs)
            if mine is None and (theirs or self._per_axis is None):  # The axes go with the rows.
                total._per_axis = other._per_axis
            return total
        check_same_members(mine, theirs.shape, theirs.width, "The other Moments have")
        return self._with(added(mine, theirs))

    def __radd__(self, other: int) -> "Moments":
        """Lets `sum` start from 0."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    @untraced
    @guarded
    def __mul__(self, factor: float) -> "Moments":
        """New `Moments` in which every row's weight is multiplied by a finite factor above 0.

        `moments = (moments * 0.99).update(batch)` is an exponentially weighted summary.
        """
        if isinstance(factor, bool) or not isinstance(factor, numbers.Real):
            raise TypeError(
                f"Moments can be multiplied by a number, not by a {type(factor).__name__}. For a "
                "tensor or an array of one number, pass float(factor)."
            )
        contents, factor = self._contents, float(factor)
        largest = float(contents.total_weight.max()) if contents else 1.0
        if not (0 < factor < math.inf and factor * largest < LARGEST_WEIGHT):
            raise ValueError(
                f"The factor is {factor}. Pass a number above 0 that keeps the total weight below "
                f"{LARGEST_WEIGHT:g}; to forget every row, start new Moments."
            )
        if contents is None:
            return copy.copy(self)
        with contents.engine.scope():
            sums, weight = (
                contents.sums.faded(contents.engine.xp, factor),
                contents.total_weight * factor,
            )
        return self._with(dataclasses.replace(contents, sums=sums, total_weight=weight))

    __rmul__ = __mul__

    def __copy__(self) -> "Moments":
        return self._with(self._contents)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Moments":
        return copy.copy(self)  # The arrays are never changed, and they stay on their device.

    def __repr__(self) -> str:
        if not (contents := self._contents):
            return f"Moments(per_axis={self._per_axis}, no rows)"
        return f"Moments(shape={contents.shape}, n_features={contents.width})"

    @guarded
    def save(self, file: _storage.File) -> None:
        """Write to a path or a binary file, for `gpca.many.load`."""
        write(self._contents, self._per_axis, file)

    @classmethod
    def from_bytes(cls, data: Any, device: Device = None) -> "Moments":
        """The reverse of `to_bytes`. The bytes may also be in a uint8 tensor, on any device."""
        return moments_of(_storage.read(_storage.as_file(data), KIND), cls, device)

    def _with(self, contents: Contents | None) -> "Moments":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _contents=contents, _lock=threading.Lock())
        return twin


def moments_of(stored: _storage.Stored, kind: type[Moments], device: Device) -> Moments:
    return kind(stored.integers("per_axis"), device)._with(read(stored))
