"""`gpca.many.Moments`: the public, mutable summary of a stack that arrives in batches."""

import dataclasses
import functools
import math
import numbers
import operator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpca import _direct
from gpca._backends import (
    HOST,
    Array,
    Device,
    Engine,
    NumpyEngine,
    choose_engine,
    for_fitting,
    guarded,
    is_cpu_tensor,
    stacks,
    usable_device,
)
from gpca._backends.room import check_room
from gpca._backends.tracing import untraced
from gpca._covariance import factor as factors
from gpca._covariance import held
from gpca._covariance.held import Held
from gpca._covariance.one_pass import check_finite
from gpca._covariance.running import Merge
from gpca._covariance.shift import some_rows, typical_squares
from gpca._covariance.stream import Stream
from gpca._covariance.summary import Summary, joined
from gpca._moments import MomentsBase
from gpca._result import Shape
from gpca._storage import summaries
from gpca._warnings import located
from gpca.many._groups import Groups
from gpca.many._members import Members, check_per_axis, in_pieces, order_of_axes


class Moments(MomentsBase):
    """An exact, mergeable summary of each member's rows: their mean and covariance, in float64.

    `a + b` summarises the rows of both, and `moments * factor` makes the rows so far count for
    less. `gpca.many.fit` takes it in place of the rows.

    Args:
        per_axis: The axes of each batch that tell the members apart, as in `fit`.
        device: Where the sums are kept. `None` is where the batches are.
        n_groups: In place of `per_axis`, the number of members, for batches with `groups`.

    Examples:
        >>> import gpca
        >>> moments = gpca.many.Moments(per_axis=1)
        >>> for batch in ([[[1.0], [10.0]]], [[[3.0], [20.0]]]):  # A row for each of two heads.
        ...     _ = moments.update(batch)
        >>> gpca.many.fit(moments).explained_variance.round(6)
        array([[ 2.],
               [50.]])
    """

    _KIND = summaries.STACK

    def __init__(
        self,
        per_axis: int | tuple[int, ...] | None = None,
        device: Device = None,
        *,
        n_groups: int | None = None,
    ) -> None:
        stream = Stream(per_axis=check_per_axis(per_axis), device=usable_device(device))
        if n_groups is not None:
            is_count = isinstance(n_groups, numbers.Integral) and not isinstance(n_groups, bool)
            if not is_count or n_groups < 1 or per_axis is not None:
                raise ValueError("n_groups must be a count above 0, and per_axis must be left out.")
            count = int(n_groups)
            stream = dataclasses.replace(stream, per_axis=(0,), n_groups=count, shape=(count,))
        super().__init__(stream)

    @untraced
    @guarded
    def update(self, X: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Add a batch with any number of rows, and return `self`. A refused one changes nothing.

        The arguments mean what they do in `fit`. `torch.compile` does not trace this method.
        """
        if (groups is None) != ((n_groups := self._stream.n_groups) is None):
            raise ValueError(
                "groups goes with n_groups. Make the Moments with n_groups=..., and pass groups to "
                "every update, or do neither."
            )
        if groups is None and sample_weight is None:
            with self._lock():
                if stream := _with_held(self._stream, X):
                    self._stream = stream
                    return self
        if groups is None:
            labelled = None
            members = Members(X, self._stream.per_axis, sample_weight, has_graph=False)
        else:
            labelled = Groups(X, groups, n_groups, sample_weight, is_counted=True, has_graph=False)
            members = labelled.all
        if len(members.given_shape) < 2:
            raise ValueError(f"X has shape {members.given_shape}. For one row, pass X[None].")
        shape = (labelled.count,) if labelled else members.shape
        with self._lock():
            self._stream.check_same_shape(shape, members.width, "The batch has")
            if members.n_rows and members.count:
                self._stream = _with_batch(self._stream, members, shape, labelled)
        return self

    @property
    def n_samples(self) -> NDArray[np.int64]:
        """How many rows of each member took part, as a NumPy array. It is 0 before any batch."""
        stream = self._stream
        return np.full(math.prod(stream.shape), stream.running.n_samples).reshape(stream.shape)

    def __repr__(self) -> str:
        if (stream := self._stream).running.is_empty:
            return f"Moments(per_axis={stream.per_axis}, no rows)"
        return f"Moments(shape={stream.shape}, n_features={stream.width})"


def _with_batch(stream: Stream, members: Members, shape: Shape, groups: Groups | None) -> Stream:
    engine, d = for_fitting(choose_engine(stream.device, members.owner)), members.width
    count = math.prod(shape)
    if (earlier := stream.running.engine) and earlier.on_gpu:  # The sums stay there.
        engine = earlier
    with engine.scope(), engine.quietly(d):
        if stream.running.is_empty:
            what = f"The covariances of {count:,} members with {d:,} columns"
            remedy = "Pass the rows themselves to gpca.many.fit, or take fewer members at a time"
            # The old sums, and the new ones in pieces and joined.
            check_room(what, 24 * count * d * d, engine.free_memory, engine.device, remedy)
        update = functools.partial(_update, members, engine)
        if groups:
            update = functools.partial(_update_groups, groups, engine)
        running = stream.running.with_update(update, engine, (groups or members).counts())
    return dataclasses.replace(
        stream,
        running=running,
        width=d,
        has_int64=stream.has_int64 or members.has_rounded_integers,
        shape=shape,
        is_single=stream.is_single and members.table.is_narrow_float,
        owner=members.owner,
    )


def _with_held(stream: Stream, X: Any) -> Stream | None:
    """With a small array of the last one's kind held back, or else None."""
    running, owner, width = stream.running, stream.owner, stream.width
    is_of_tensors = owner.name == "torch" and not owner.on_gpu
    is_like = is_cpu_tensor(X) if is_of_tensors else owner is HOST and type(X) is np.ndarray
    if not (is_like and X.ndim > 1 and width and isinstance(running.engine, NumpyEngine)):
        return None
    order, n_axes = order_of_axes(given := tuple(X.shape), stream.per_axis)
    members, rows = (tuple(given[i] for i in axes) for axes in (order[:n_axes], order[n_axes:-1]))
    if (members, given[-1]) != (stream.shape, width) or (stream.is_single and X.itemsize > 4):
        return None
    small = held.copy_of(X, (math.prod(members), math.prod(rows), width), running.decay, order)
    return small and stream.with_running(running.with_small(small, running.engine, _update_held))


def _update_held(
    rows: Held, weights: Array | None, engine: Engine, merge: Merge, with_factor: bool
) -> Summary:
    (count, _, d), parts = rows.batches[0].block.shape, dict[int, Summary]()
    epsilon = rows.epsilon

    def add(piece: slice) -> None:
        X = rows.rows(engine, piece)
        each = None if weights is None else np.broadcast_to(weights, X.shape[:-1])
        parts[piece.start] = _summarise(engine, X, each, epsilon, with_factor)

    in_pieces(engine, count, d * max(rows.n_rows, d), add, engine)
    return merge(joined([parts.pop(start) for start in sorted(parts)]), None)


def _update(members: Members, engine: Engine, merge: Merge, with_factor: bool) -> Summary:
    """Each piece is merged as soon as it is summarised, while it is in the cache."""
    xp, parts = engine.xp, dict[int, Summary]()

    def summarise(piece: slice, rows: slice) -> Summary:
        X, weights = members.read(engine, piece, rows), members.read_weights(engine, piece, rows)
        return _summarise(engine, X, weights, members.table.epsilon, with_factor)

    def add(piece: slice, row_spans: list[slice]) -> None:
        each = (summarise(piece, rows) for rows in row_spans)
        parts[piece.start] = merge(functools.reduce(operator.add, each), piece)

    members.spread(engine, add, least=members.width**2)
    total = joined([parts[start] for start in sorted(parts)])
    largest = engine.to_host(xp.max(total.diagonal + total.column_errors, axis=-1))
    for member in map(int, np.flatnonzero(~np.isfinite(largest))):
        members.refuse_bad_value(member)
        with located(f"In {members.name(member)}"):
            check_finite(largest)
    return total


def _update_groups(groups: Groups, engine: Engine, merge: Merge, with_factor: bool) -> Summary:
    def summarise(stack: Members) -> Summary:
        return _update(stack, engine, lambda part, _: part, with_factor)

    parts = groups.each(summarise, engine, least=groups.all.width**2)
    arrays = {
        name: groups.in_order(engine, [getattr(part, name) for part in parts])
        for name in parts[0].arrays()
    }
    return merge(dataclasses.replace(parts[0], **arrays), None)


def _summarise(
    engine: Engine, X: Array, weights: Array | None, epsilon: float, with_factor: bool
) -> Summary:
    xp = stacks.namespace_of(engine)
    summary, _, given, _ = _direct.summarise(engine, X, weights, epsilon, full=True)
    changes = {"typical": typical_squares(xp, some_rows(xp, given))}
    if with_factor:  # From the mean, since the first row may be an outlier that rounds the others.
        changes["origin"] = summary.mean
        shifted = stacks.subtract(xp, given, summary.mean[:, None, :])
        changes["offset"], changes["factor"] = factors.of_block(engine, shifted, weights)
    return dataclasses.replace(summary, **changes)
