"""All that is known of the batches so far: their running summary, and what their columns are.

It is the state of both `Moments`, and what `fit` folds an iterable or a Dask collection into.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from gpca._backends import (
    FOR_TENSORS,
    HOST,
    Device,
    Engine,
    NumpyEngine,
    as_numpy,
    choose_engine,
    for_fitting,
    is_cpu_tensor,
)
from gpca._covariance import held
from gpca._covariance.running import Running
from gpca._inputs import (
    Dropped,
    FeatureAxis,
    Names,
    Rows,
    as_batch,
    check_width,
    is_last_axis,
    match_names,
    with_small_integers,
)
from gpca._result import Shape
from gpca._warnings import BadValue


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stream:
    """It is replaced whole, so a reader never sees half of an update."""

    running: Running = dataclasses.field(default_factory=Running)
    device: Device = None  # As it was asked for.
    width: int | None = None
    names: Names | None = None
    feature_axis: int | None = None  # The first batch's `inner_axis`.
    has_int64: bool = False

    # For a stack
    per_axis: Shape | None = None
    n_groups: int | None = None
    shape: Shape = ()
    is_single: bool = True  # Whether every batch had floats of 32 bits or fewer.
    owner: Engine = HOST  # Of the last batch, and so of a fit's arrays.

    # For `fit` to report. They aren't saved.
    dropped: Dropped = dataclasses.field(default_factory=Dropped)
    refusal: BadValue | None = None  # Of a NaN, held back until its best remedy is known.
    ran_on: tuple[str, str] | None = None  # The backend and the device of a Dask worker,
    fallback: str | None = None  # and why it had no GPU.

    def with_batch(
        self, batch: Any, sample_weight: Any, feature_axis: FeatureAxis, *, drop: bool
    ) -> "Stream":
        """With one more batch of a table."""
        if stream := self._with_small(batch, sample_weight, feature_axis):
            return stream
        if self.running.engine is FOR_TENSORS:  # It is quicker to open.
            batch = as_numpy(batch)
        if isinstance(batch, list | tuple) and not batch:
            return self
        table = as_batch(batch, feature_axis, self.names)
        check_width(table, self.width, "the earlier batches have")
        engine = self._engine_for(table.home)
        with engine.scope(), engine.quietly(table.width):
            if self.width is None:
                engine.check_room_for_covariance(table.width)
            if table.has_int64 and not self.running.extremes:  # Those are kept in float64.
                table = with_small_integers(Rows(table, engine, sample_weight)).table
            running, dropped = self.running.with_batch(table, engine, sample_weight, drop=drop)
        changes: dict[str, Any] = {"running": running, "dropped": self.dropped + dropped}
        if running.n_samples > self.running.n_samples:  # With no rows, a batch settles nothing.
            changes |= {"width": table.width, "names": self.names or table.names}
            if self.width is None:
                changes["feature_axis"] = table.inner_axis
            changes["has_int64"] = self.has_int64 or table.has_int64
        return dataclasses.replace(self, **changes)

    def _with_small(self, batch: Any, mask: Any, feature_axis: FeatureAxis) -> "Stream | None":
        """With a small array held back, or else None. To open it takes longer than its product."""
        running, engine = self.running, self.running.engine
        is_on_host = type(batch) is np.ndarray or is_cpu_tensor(batch)
        if not (is_on_host and isinstance(engine, NumpyEngine)):
            return None
        if not is_last_axis(feature_axis, len(shape := batch.shape)) or shape[-1] != self.width:
            return None
        if mask is not None and not _is_mask(mask := as_numpy(mask), shape[:-1]):
            return None
        small = held.copy_of(batch, (math.prod(shape[:-1]), shape[-1]), running.decay, mask=mask)
        return small and self.with_running(running.with_small(small, engine))

    def with_running(self, running: Running) -> "Stream":
        """`dataclasses.replace` would take a third of a small update's time."""
        stream = object.__new__(Stream)
        vars(stream).update(vars(self), running=running)
        return stream

    def settled(self) -> "Stream":
        """With no batch held back."""
        return self.with_running(self.running.settled())

    def __add__(self, other: "Stream") -> "Stream":
        """The rows of both, on this one's device. Both must be settled."""
        fallen = other if other.fallback and not self.fallback else self
        total = dataclasses.replace(
            self,
            dropped=self.dropped + other.dropped,
            refusal=self.refusal or other.refusal,
            ran_on=fallen.ran_on,
            fallback=fallen.fallback,
        )
        if (theirs := other.running.summary) is None:
            has_axes = self.per_axis is not None or not self.running.is_empty
            layout: Any = {
                "per_axis": other.per_axis,
                "n_groups": other.n_groups,
                "shape": other.shape,
            }
            return (
                total
                if has_axes or other.per_axis is None
                else dataclasses.replace(total, **layout)
            )
        self.check_same_shape(other.shape, other.width, "The other Moments have")
        order = None
        if self.names and other.names and self.names != other.names:
            order = match_names(other.names, self.names)
        first = other if self.running.is_empty else self  # The layout goes with the rows.
        engine = self._engine_for((self.running.summary or theirs).engine)
        return dataclasses.replace(
            total,
            running=self.running.plus(other.running, engine, order),
            width=other.width,
            names=self.names or other.names,
            feature_axis=first.feature_axis,
            has_int64=self.has_int64 or other.has_int64,
            per_axis=first.per_axis,
            n_groups=first.n_groups,
            shape=other.shape,
            is_single=self.is_single and other.is_single,
            owner=first.owner,
        )

    def check_same_shape(self, shape: Shape, width: int | None, who: str) -> None:
        if self.width is None or (shape, width) == (self.shape, self.width):
            return
        if shape or self.shape or self.per_axis is not None:
            raise ValueError(
                f"{who} members of shape {shape} with {width} features, but these Moments have "
                f"{self.shape} with {self.width}. Check per_axis: it must name the axes that are "
                "the same in every batch."
            )
        raise ValueError(
            f"These Moments have {self.width} and {width} columns. Only summaries of the same "
            "features can be added."
        )

    def _engine_for(self, home: Engine) -> Engine:
        return self.running.engine or for_fitting(choose_engine(self.device, home))

    # Dask places and spills results by their size, and sends them to other processes.

    def __sizeof__(self) -> int:
        return 8 * (self.width or 0) ** 2

    def __getstate__(self) -> dict[str, Any]:
        running = self.running._replace(engine=None)
        if summary := self.running.total():
            running = running.holding(summary.on(HOST))
        return vars(self) | {"running": running}


def _is_mask(weights: Any, shape: Shape) -> bool:
    """Whether it is a 0 or a 1 for each row, as an attention mask is, and keeps some."""
    is_plain = type(weights) is np.ndarray and weights.dtype.kind in "biuf"
    is_plain = is_plain and weights.shape == shape and weights.any()
    return bool(is_plain and np.array_equal(weights, weights != 0))
