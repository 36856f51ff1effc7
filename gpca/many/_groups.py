"""Rows with a label each, as a few stacks: groups of about the same size are gathered together.

So no group is padded by more than a quarter, however much the sizes differ.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, Array, Engine, engine_of
from gpca._backends.base import Result
from gpca._backends.room import check_room
from gpca._inputs import aligned_shape
from gpca.many._members import PIECE, Members

_PADDING = 1.25  # With less, there would be more stacks, each of which takes some hundred steps.
_GATHERED = 2**22  # Numbers in a stack, unless one group has more.
_TO_NUMBER = "For other labels, pass numpy.unique(labels, return_inverse=True)[1]."


class Gathered(Members):
    """Some groups as a stack. `rows` has each row's place among all, and `is_real` its mask."""

    def __init__(
        self, groups: "Groups", labels: NDArray[Any], rows: NDArray[Any], is_real: NDArray[Any]
    ) -> None:
        self.labels, self.rows, self.is_real, home = labels, rows, is_real, groups.all.home
        with home.scope():
            X = home.xp.reshape(take(home, groups.values, rows.ravel()), (*rows.shape, -1))
        # Weights of 1 are given as floats, so that every stack has a count for each member.
        weights, is_kept = groups.weights, is_real * 1.0 if groups.is_counted else is_real
        self.weights = is_kept
        if weights is not None:
            source = engine_of(weights)
            self.weights = take(source, weights, rows.ravel()).reshape(
                rows.shape
            ) * source.from_host(is_kept)
        super().__init__(X, (0,), self.weights)
        self._all, self._sound_rows = groups.all, groups.all._sound_rows

    def name(self, member: int) -> str:
        return f"member {self.labels[member]}"

    def index_of(self, member: int, row: int, column: int) -> tuple[int, ...]:
        return self._all.index_of(0, int(self.rows[member, row]), column)


class Groups:
    """The rows of X, whose last axis holds the features, by their labels from 0 to `count` - 1.

    Args:
        is_counted: Whether each stack must have weights even if it has no padding.
        has_graph: As for `Members`.
    """

    def __init__(
        self,
        X: Any,
        groups: Any,
        count: int | None = None,
        sample_weight: Any = None,
        *,
        is_counted: bool = False,
        has_graph: bool = True,
    ) -> None:
        self.all = Members(X, (), sample_weight, has_graph=has_graph)
        self.is_counted = is_counted
        shape, n_rows = self.all.given_shape, self.all.n_rows
        self.labels = _checked(groups, shape[:-1], count)
        self.count = int(self.labels.max(initial=-1)) + 1 if count is None else count
        what = f"A label of {self.count - 1:,} makes {self.count:,} groups, which"
        check_room(what, 64 * self.count * shape[-1], HOST.free_memory, "the host", _TO_NUMBER[:-1])
        self.sizes = np.bincount(self.labels, minlength=self.count)
        with self.all.home.scope():
            self.values = self.all.table.read(slice(0, n_rows)) if n_rows else None
        self.weights = self.all.read_weights(HOST, slice(0, 1)) if n_rows else None
        if getattr(sample_weight, "requires_grad", False):
            aligned = sample_weight.reshape(aligned_shape(tuple(sample_weight.shape), shape[:-1]))
            self.weights = aligned.expand(shape[:-1])
        self.weights = None if self.weights is None else self.weights.reshape(-1)
        self.by_size = np.argsort(-self.sizes, kind="stable")  # The order of the stacks' members.

    def counts(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each group's number of rows that take part, and their total weight."""
        if self.weights is None:
            return self.sizes, self.sizes * 1.0
        weights = engine_of(self.weights).to_host(self.weights)
        n_samples = np.bincount(self.labels[weights > 0], minlength=self.count)
        return n_samples, np.bincount(self.labels, weights, self.count)

    def each(
        self,
        task: Callable[[Gathered], Result],
        engine: Engine | None,
        least: int,
        *,
        skip_empty: bool = False,
    ) -> list[Result]:
        """What `task` makes of each stack, the largest groups first, in any `engine`'s threads.

        Each group counts as `least` numbers or more.
        """
        order, firsts = np.argsort(self.labels, kind="stable"), np.cumsum(self.sizes) - self.sizes
        sizes, start, runs = self.sizes[self.by_size], 0, []
        most = _GATHERED if engine is None or engine.on_gpu else PIECE
        while start < self.count and (sizes[start] or not skip_empty):
            alike = np.searchsorted(-sizes, -math.ceil(sizes[start] / _PADDING), "right")
            stop = min(alike, start + max(1, most // max(sizes[start] * self.all.width, least, 1)))
            runs.append(slice(start, start := stop))

        def run(some: Iterable[slice]) -> dict[int, Result]:
            return {each.start: task(gathered(each)) for each in some}

        def gathered(run: slice) -> Gathered:
            labels, places = self.by_size[run], np.arange(max(1, sizes[run.start]))
            is_real = places < sizes[run, None]
            # The padding repeats the group's first row, which a gradient can't be spoilt by.
            rows = order.take(firsts[labels, None] + places * is_real, mode="clip")
            return Gathered(self, labels, rows, is_real)

        # Small groups take longer for their size, so the threads' shares are interleaved.
        mixed = runs[::2] + runs[1::2]
        found = engine.spread(run, mixed, 32 * most) if engine else [run(runs)]
        by_start = {start: part for parts in found for start, part in parts.items()}
        return [by_start[run.start] for run in runs]

    def in_order(self, engine: Engine, parts: list[Array]) -> Array:
        """The arrays that the stacks gave, as one with the groups in the order of their labels."""
        return take(engine, engine.xp.concat(parts), np.argsort(self.by_size))


def take(engine: Engine, array: Array, places: NDArray[Any]) -> Array:
    return engine.xp.take(array, engine.from_host(places), axis=0)


def _checked(groups: Any, shape: tuple[int, ...], count: int | None) -> NDArray[np.intp]:
    source = engine_of(groups)
    labels = np.asarray(groups if source == HOST else source.to_host(groups))
    if labels.dtype.kind not in "iub" and labels.size:
        raise TypeError(f"groups holds {labels.dtype}, and not integers from 0. {_TO_NUMBER}")
    if labels.shape != shape:
        raise ValueError(
            f"groups has shape {labels.shape}, but the rows of X have shape {shape}. Pass one "
            "label for each row."
        )
    if labels.min(initial=0) < 0:
        raise ValueError(
            f"groups has the label {labels.min()}, and labels count from 0. To leave rows out, "
            f"give them any label and a sample_weight of 0. {_TO_NUMBER}"
        )
    if count is not None and labels.max(initial=0) >= count:
        raise ValueError(
            f"groups has the label {labels.max()}, but there are {count} members. Pass labels from "
            f"0 to {count - 1}."
        )
    return labels.ravel().astype(np.intp)
