"""`Moments`: the public, mutable summary that streams, checkpoints and clusters fill.

This file has its interface and its saved form. The arithmetic is in `_streaming/running.py`.
"""

import copy
import dataclasses
import math
import numbers
import threading
from typing import Any, Literal, Self

import numpy as np

from gpca import _storage
from gpca._backends import (
    HOST,
    Device,
    Engine,
    HostArray,
    choose_engine,
    for_fitting,
    guarded,
    usable_device,
)
from gpca._backends.tracing import untraced
from gpca._covariance.summary import LARGEST_WEIGHT, LEAST_WEIGHT, Summary
from gpca._inputs import (
    Dropped,
    Names,
    Rows,
    as_batch,
    check_width,
    match_names,
    with_small_integers,
)
from gpca._inputs.arguments import check_choice, check_flag
from gpca._inputs.table import SINGLE_EPSILON
from gpca._inputs.weights import are_shares, warning_of_shares
from gpca._streaming.given import summary_of_covariance, with_names_matched
from gpca._streaming.running import Running
from gpca._warnings import warn


@dataclasses.dataclass(frozen=True, kw_only=True)
class _State:
    """All that an update changes. It is replaced whole, so a reader never sees half of one."""

    sums: Running
    width: int | None = None
    names: Names | None = None
    has_int64: bool = False
    # What `missing="drop"` left out, for `fit` to warn of. It isn't saved.
    dropped: Dropped = dataclasses.field(default_factory=Dropped)


class Moments(_storage.Saved):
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

    __array_ufunc__ = None  # A NumPy number on the left of * or + then leaves the work to us.

    def __init__(
        self,
        device: Device = None,
        precision: Literal["double", "single"] = "double",
        extremes: bool = False,
    ) -> None:
        single = check_choice("precision", precision, ("double", "single")) == "single"
        self._state = _State(sums=Running(single=single, extremes=check_flag("extremes", extremes)))
        self._device = usable_device(device)
        self._lock = threading.Lock()  # Held to replace the state. Reading it needs no lock.

    @untraced
    @guarded
    def update(
        self,
        batch: Any,
        sample_weight: Any = None,
        missing: Literal["raise", "drop"] = "raise",
        feature_axis: int | None = None,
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
        if isinstance(batch, list | tuple) and not batch:
            return self
        with self._lock:
            state = self._state
            table = as_batch(batch, feature_axis, state.names)
            check_width(table, state.width, "the earlier batches have")
            engine = self._engine_for(state, table.home)
            with engine.scope():
                if state.width is None:
                    engine.check_room_for_covariance(table.width)
                if table.has_int64 and not state.sums.extremes:  # Those are kept in float64.
                    table = with_small_integers(Rows(table, engine, sample_weight)).table
                sums, dropped = state.sums.with_batch(
                    table, engine, sample_weight, drop=missing == "drop"
                )
            if sums.n_samples == state.sums.n_samples:  # With no rows, a batch settles nothing.
                self._state = dataclasses.replace(state, sums=sums, dropped=state.dropped + dropped)
            else:
                self._state = _State(
                    sums=sums,
                    width=table.width,
                    names=state.names or table.names,
                    has_int64=state.has_int64 or table.has_int64,
                    dropped=state.dropped + dropped,
                )
        return self

    @property
    def n_samples(self) -> int:
        """How many rows took part."""
        return self._state.sums.n_samples

    @property
    def total_weight(self) -> float:
        """The sum of their weights."""
        return self._state.sums.total_weight

    @property
    @guarded
    def mean(self) -> HostArray:
        """The mean of each column, (d,), on the host."""
        summary = self._filled()
        with summary.engine.scope():
            return np.array(summary.engine.to_host(summary.mean))

    def covariance(self) -> HostArray:
        """The covariance, (d, d), on the host. The divisor is the total weight - 1."""
        summary = self._filled()
        if summary.total_weight <= LEAST_WEIGHT:
            raise ValueError(
                "A covariance needs a total weight above 1, and these rows have "
                f"{summary.total_weight:g}. Add rows, or scale the weights so that they count rows."
            )
        if are_shares(summary.n_samples, summary.total_weight):
            warn(warning_of_shares(summary.n_samples, summary.total_weight))
        half: HostArray = _finite(summary.engine.to_host(summary.scatter)) / 2
        return (half + half.T) / (summary.total_weight - 1)

    @untraced
    @guarded
    def __add__(self, other: "Moments") -> "Moments":
        """The summary of both sets of rows, on this one's device. Neither is changed."""
        if not isinstance(other, Moments):
            return NotImplemented
        mine, theirs = self._settled(), other._settled()
        dropped = mine.dropped + theirs.dropped
        if theirs.sums.summary is None:
            return self._with(dataclasses.replace(mine, dropped=dropped))
        if mine.width not in (None, theirs.width):
            raise ValueError(
                f"These Moments have {mine.width} and {theirs.width} columns. Only summaries "
                "of the same features can be added."
            )
        order = None
        if mine.names and theirs.names and mine.names != theirs.names:
            order = match_names(theirs.names, mine.names)
        engine = self._engine_for(mine, (mine.sums.summary or theirs.sums.summary).engine)
        total = _State(
            sums=mine.sums.plus(theirs.sums, engine, order),
            width=theirs.width,
            names=mine.names or theirs.names,
            has_int64=mine.has_int64 or theirs.has_int64,
            dropped=dropped,
        )
        return self._with(total)

    def __radd__(self, other: int) -> "Moments":
        """Lets `sum` start from 0."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    @untraced
    def __mul__(self, factor: float) -> "Moments":
        """New `Moments` in which every row's weight is multiplied by a finite factor above 0.

        `moments = (moments * 0.99).update(batch)` is an exponentially weighted summary, for any
        number of steps. `n_samples` and the extremes don't decay. Nothing runs on the device.
        A column that stops varying is constant to a standardising `fit` once it has faded to the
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
        state = self._state
        sums = state.sums.faded(float(factor))
        if sums.total_weight >= LARGEST_WEIGHT:
            raise ValueError(
                f"The factor {factor} takes the total weight past {LARGEST_WEIGHT:g}. To make old "
                "rows count for less, pass a factor below 1."
            )
        return self._with(dataclasses.replace(state, sums=sums))

    __rmul__ = __mul__

    def __copy__(self) -> "Moments":
        return self._with(self._state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Moments":
        return copy.copy(self)  # The arrays are never changed, and they stay on their device.

    def __repr__(self) -> str:
        return f"Moments(n_samples={self.n_samples}, n_features={self._state.width})"

    @classmethod
    def from_covariance(cls, matrix: Any, n_samples: int, mean: Any = None) -> "Moments":
        """The summary of `n_samples` rows with this covariance (divisor n - 1) and mean.

        A frame's column names are kept. Its index, and a mean that has names, are matched to them.
        """
        matrix, mean, names = with_names_matched(matrix, mean)
        summary, moments = summary_of_covariance(matrix, n_samples, mean), cls()
        sums = moments._state.sums.holding(summary)
        return moments._with(_State(sums=sums, width=len(summary.origin), names=names))

    # Saving. The keys are the file format, so they stay the same whatever the fields are called.

    def save(self, file: _storage.File) -> None:
        """Write to a path, replacing it only once the write has succeeded, or to a binary file."""
        state = self._settled()
        fields: dict[str, Any] = {
            "precision": "single" if state.sums.single else "double",
            "extremes": state.sums.extremes,
            "n_samples": state.sums.n_samples,
            "n_features": state.width,
            "feature_names": state.names,
        }
        if state.has_int64:
            fields["int64"] = True
        arrays = {}
        if summary := state.sums.total():
            summary = summary.on(HOST)
            fields["total_weight"] = summary.total_weight
            fields["rounding"] = summary.rounding
            fields["epsilon"] = min(summary.epsilon, SINGLE_EPSILON)
            if summary.epsilon > SINGLE_EPSILON:
                fields["dtype_epsilon"] = summary.epsilon
            arrays = {
                "origin": summary.origin,
                "offset": summary.offset,
                "scatter": _finite(summary.scatter),
                "noise": summary.column_errors,
            }
            optional = {
                "extremes": summary.extremes,
                "last_variance": summary.last_variance,
                "factor": summary.factor,
                "typical": summary.typical,
            }
            arrays |= {name: array for name, array in optional.items() if array is not None}
        _storage.write(file, "moments", fields, arrays)

    @classmethod
    def load(cls, file: _storage.File, device: Device = None) -> "Moments":
        """Read what `save` wrote. With `device=None` the sums move to where the next batch is."""
        stored = _storage.read(file, "moments")
        extremes = stored.field("extremes", bool)
        moments = cls(device, stored.field("precision", str), extremes)
        if not (n_samples := stored.field("n_samples", int)):
            return moments
        width, has_faded = stored.field("n_features", int), "last_variance" in stored.arrays
        summary = Summary(
            engine=HOST,
            n_samples=n_samples,
            total_weight=stored.number("total_weight"),
            epsilon=stored.number("dtype_epsilon", default=stored.number("epsilon")),
            origin=stored.array("origin", width),
            offset=stored.array("offset", width),
            scatter=stored.array("scatter", width, width),
            rounding=stored.number("rounding"),
            column_errors=stored.array("noise", width),
            extremes=stored.array("extremes", 2, width) if extremes else None,
            last_variance=stored.array("last_variance", width) if has_faded else None,
            factor=stored.optional("factor", width, width),
            typical=stored.optional("typical", width),
        )
        stored.require(min(n_samples, width, summary.total_weight) > 0, "its counts are wrong")
        highest = summary.diagonal + 2 * summary.column_errors
        stored.require(highest.min() >= 0, "it has a negative variance")
        moments._state = _State(
            sums=moments._state.sums.holding(summary),
            width=width,
            names=stored.names(width),
            has_int64=stored.header.get("int64") is True,
        )
        return moments

    @classmethod
    def from_bytes(cls, data: Any, device: Device = None) -> "Moments":
        """The reverse of `to_bytes`. The bytes may also be in a uint8 tensor, on any device."""
        return cls.load(_storage.as_file(data), device)

    # The state

    def _with(self, state: _State) -> "Moments":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _state=state, _lock=threading.Lock())
        return twin

    def _engine_for(self, state: _State, home: Engine) -> Engine:
        return state.sums.engine or for_fitting(choose_engine(self._device, home))

    @untraced
    def _settled(self) -> _State:
        """The state at one moment, with every batch in its summary."""
        state = self._state
        settled = dataclasses.replace(state, sums=state.sums.settled())
        # Keep that work unless an update is under way. To wait for one could take for ever, since
        # a signal's handler that saves a checkpoint runs in the middle of it.
        if state.sums.held and self._lock.acquire(blocking=False):
            try:
                if self._state is state:
                    self._state = settled
            finally:
                self._lock.release()
        return settled

    def _filled(self) -> Summary:
        if (summary := contents_of(self).summary) is None:
            raise ValueError("These Moments have no rows yet. Call update with a batch first.")
        return summary


def _finite(scatter: HostArray) -> HostArray:
    if not np.isfinite(scatter).all():
        raise ValueError(
            "These rows are too large: their squares, times the weights, overflow float64. Divide "
            "the large columns, or the weights, by a constant first."
        )
    return scatter


# What the rest of gpca may know of a `Moments`, beyond its public names.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """A `Moments` as it stood at one moment."""

    summary: Summary | None  # None until there are rows.
    names: Names | None
    has_int64: bool


def contents_of(moments: Moments) -> Contents:
    """Everything that has been added so far."""
    state = moments._settled()
    return Contents(summary=state.sums.total(), names=state.names, has_int64=state.has_int64)


def always_factoring(moments: Moments) -> Moments:
    """Moments that keep a triangular factor whatever their data is, at several times the cost."""
    sums = dataclasses.replace(moments._state.sums, always_factors=True)
    return moments._with(dataclasses.replace(moments._state, sums=sums))


def device_of(moments: Moments) -> Device:
    """The `device` argument that the moments were made with."""
    return moments._device


def dropped_from(moments: Moments) -> Dropped:
    """What `missing="drop"` has left out."""
    return moments._state.dropped


def width_of(moments: Moments) -> int | None:
    """The number of columns, or None until there are rows."""
    return moments._state.width
