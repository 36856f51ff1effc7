"""Choose a box for each name, on a page that holds dots, lines and the other names.

There is one rule: each name takes the cheapest of some hundreds of boxes around its anchor.
Lengths are in points, and so are costs: a box costs its gap from the anchor, plus penalties.

A place is four points, (4, 2): the low and the high corner of a box, then the start and the end of
its leader, which are equal if it has none.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpca._backends import HostArray

_DOT = 2.5  # The radius of a marker, and half the width of an arrow's head.
_HEAD = 7  # The length of an arrow's head.
_PADDING = np.array([1.4, 0.6])  # Around a name, so that two side by side don't read as one.
_INSET = 3  # A name nearer than this to the frame seems to touch it.
_CELLS = 600  # At most, along a side of the grid of ink, whose cells are otherwise a point wide.
_POINT_GAPS = np.array([3.6, 8, 11, 14, 18, 23, 28, 34, 41, 49])  # The first just clears a dot.
_ARROW_GAPS = np.array([*_POINT_GAPS, 58, 70, 84, 102, 122, 146])  # To get out of a whole cloud.
_TURNS = np.linspace(-np.pi, np.pi, 32, endpoint=False)
_LEADER_FROM = 6  # From this gap on, a thin line joins a name to its anchor. Less wouldn't show.
_SAMPLES = 24  # Along a leader: on a point's longest, one for each width of a line.

_COVERING = 250  # For a name on a dot or a solid line: more than the longest leader costs.
_STRUCK = 120  # For a leader through another name, which spoils it nearly as much.
_DOUBT = 30  # For a name with no leader that is about as near to another anchor.
_CROSSING = 20  # For two leaders that cross, which can still be followed.
_OVER_INK = 2  # For each point of a leader's length that is on a dot or a line.
_ARROW_TURN, _POINT_TURN = 10, 1  # A radian away from ahead of an arrow, or from above a point.
_ARROW_FAINT, _POINT_FAINT = 30, 14  # On a dashed line or an ellipse, which spoils a name little.

# The first names can box in later ones, so a costly name and its neighbours then choose again.
_REPAIRS, _GROUP = 30, 5  # This bounds the time, and more changes little in a crowded biplot.
_LEFT_OUT = 1e4  # More than any box costs.
_BATCH = 64  # Of boxes tried at once, cheapest first. Most names need no more.


class Page:
    """What has been drawn inside the axes, in points from their lower left corner."""

    def __init__(self, size: HostArray) -> None:
        self._size, self._cell = size, max(1, size.max() / _CELLS)
        self._ink, self._faint = np.zeros((2, *(size // self._cell + 2).astype(int)), bool)

    def holds(self, points: HostArray) -> Any:
        return np.all((points >= 0) & (points <= self._size), axis=-1)

    def add_dots(self, dots: HostArray, radius: float = _DOT, *, faint: bool = False) -> None:
        dots, grid = dots[self.holds(dots)], self._faint if faint else self._ink
        offsets = np.linspace(-radius, radius, int(2 * radius) + 1)
        cells = [self._cells(dots + offset) for offset in offsets]
        for columns, _ in cells:
            for _, rows in cells:
                grid[columns, rows] = True

    def add_line(self, vertices: HostArray, *, faint: bool = False) -> None:
        along = np.concat([[0], np.hypot(*np.diff(vertices, axis=0).T).cumsum()])
        # A zoom can make a line of any length.
        steps = np.linspace(0, along[-1], int(np.fmin(along[-1] / self._cell, 20 * _CELLS)) + 2)
        dots = np.column_stack([np.interp(steps, along, side) for side in vertices.T])
        self.add_dots(dots, radius=0.5, faint=faint)

    def add_arrow(self, tail: HostArray, tip: HostArray) -> None:
        self.add_line(np.array([tail, tip]))
        back = (tail - tip) / (np.hypot(*(tail - tip)) or 1)
        self.add_dots(tip + np.outer([_DOT, _HEAD - _DOT], back))

    def add_box(self, low: HostArray, high: HostArray) -> None:
        (left, bottom), (right, top) = self._cells(low), self._cells(high)
        self._ink[left : right + 1, bottom : top + 1] = True

    def arrange(
        self,
        anchors: HostArray,
        sizes: HostArray,
        headings: Sequence[HostArray | None],
        dots: HostArray,
    ) -> list[HostArray | None]:
        """For each name, its place, or None if it has no room.

        An arrow's name has its heading, and a point's None. The first could be taken for that of
        another anchor, and the second for that of any of `dots` too.
        """
        named, unnamed = np.zeros((2, *self._ink.shape), np.int8)
        unnamed[self._cells(dots[self.holds(dots)])] = 1
        named[self._cells(anchors)] = 1
        grids = self._ink, self._faint, named, named | unnamed
        self._sums = [grid.cumsum(0, np.int32).cumsum(1, np.int32) for grid in grids]
        self._marked = self._ink | self._faint
        options = list(map(self._options, anchors, sizes / 2 + _PADDING, headings))
        choice = _Choice(options)
        choice.fill(range(len(options)))
        choice.repair(anchors)
        return [None if np.isnan(place).any() else place for place in choice.places]

    def _options(
        self, anchor: HostArray, half: HostArray, heading: HostArray | None
    ) -> tuple[HostArray, HostArray]:
        """A name's places, (n, 4, 2), and what each costs before other names count, in order."""
        if heading is None:
            gaps, turn_cost, faint_cost, ahead = _POINT_GAPS, _POINT_TURN, _POINT_FAINT, np.pi / 2
        else:
            gaps, turn_cost, faint_cost = _ARROW_GAPS, _ARROW_TURN, _ARROW_FAINT
            ahead = np.arctan2(*heading[::-1])
        way = np.column_stack([np.cos(ahead + _TURNS), np.sin(ahead + _TURNS)])
        way /= np.abs(way).max(axis=1, keepdims=True)
        # The box touches the end of the gap: with a side if that is near an axis, or a corner.
        centres = (anchor + gaps[:, None, None] * way + half * way).reshape(-1, 2)
        centres = np.clip(centres, half + _INSET, self._size - half - _INSET)
        low, high = centres - half, centres + half
        end = np.clip(anchor, low, high)
        gap = np.hypot(*(end - anchor).T)
        is_led = gap >= _LEADER_FROM
        ink, faint, named, every = self._sums
        rivals = every if heading is None else named
        covered = self._count(ink, low, high) * self._cell**2 / np.prod(2 * half)
        cost = gap + turn_cost * np.tile(np.abs(_TURNS), len(gaps))
        cost += _COVERING * ((covered > 0) + np.sqrt(covered))
        cost += faint_cost * (self._count(faint, low, high) > 0)
        near = self._count(rivals, low - _LEADER_FROM, high + _LEADER_FROM)
        cost += _DOUBT * ~is_led * (near > 1)
        own_ink = _POINT_GAPS[0] / np.maximum(gap, _POINT_GAPS[0])  # The share on its own anchor.
        start = anchor + (end - anchor) * own_ink[:, None]
        inked = self._marked[self._cells(np.linspace(start, end, _SAMPLES))].mean(axis=0)
        cost += _OVER_INK * is_led * gap * inked
        fits = np.flatnonzero((gap > 0) & np.all(2 * (half + _INSET) < self._size))
        order = fits[cost[fits].argsort(kind="stable")]
        places = np.stack([low, high, np.where(is_led[:, None], anchor, end), end], axis=1)
        return places[order], cost[order]

    def _cells(self, points: HostArray) -> tuple[Any, Any]:
        """The first row and column stay empty, for the sake of `_count`."""
        x, y = (
            (points[..., side].clip(0, self._size[side]) / self._cell).astype(int) + 1
            for side in (0, 1)
        )
        return x, y

    def _count(self, sums: HostArray, low: HostArray, high: HostArray) -> Any:
        """The sum of the cells that each box touches, from a table of running sums."""
        (left, bottom), (right, top) = np.subtract(self._cells(low), 1), self._cells(high)
        return sums[right, top] - sums[left, top] - sums[right, bottom] + sums[left, bottom]


class _Choice:
    """Which of its options each name has taken. One that has none is at NaN, and meets nothing."""

    def __init__(self, options: list[tuple[HostArray, HostArray]]) -> None:
        self._options = options
        self.places = np.full((len(options), 4, 2), np.nan)
        self._costs = np.full(len(options), _LEFT_OUT)  # Before other names count.

    def fill(self, names: Iterable[int]) -> None:
        """Each of these names in turn takes its cheapest place."""
        for name in names:
            (places, costs), least = self._options[name], _LEFT_OUT
            others = self.places[self._costs < _LEFT_OUT]
            for batch in (slice(_BATCH), slice(_BATCH, None)):
                tried, alone = places[batch], costs[batch]
                tried, alone = tried[alone < least], alone[alone < least]
                is_free = ~_meet(tried[:, :2], others[:, :2]).any(axis=1)
                if is_free.any():
                    tried, alone = tried[is_free], alone[is_free]
                    totals = alone + _clashes(tried, others).sum(axis=1)
                    if totals[best := totals.argmin()] < least:
                        least, self.places[name] = totals[best], tried[best]
                        self._costs[name] = alone[best]

    def repair(self, anchors: HostArray) -> None:
        """The costliest names choose again, before their neighbours, if that lowers the sum."""
        shown = np.flatnonzero(self._costs < _LEFT_OUT)
        tries = np.zeros(len(shown))
        costs = self._costs[shown] + self._between(shown, shown).sum(axis=1)
        for _ in range(min(_REPAIRS, len(shown))):
            worst = (costs / (1 + tries)).argmax()
            if costs[worst] < _DOUBT * (1 + tries[worst]):
                return
            tries[worst] += 1
            # Those in its way are the ones whose boxes are nearest to its anchor.
            anchor, (low, high) = anchors[shown[worst]], self.places[shown, :2].swapaxes(0, 1)
            distances = np.hypot(*(np.clip(anchor, low, high) - anchor).T)
            distances[self._between(shown[[worst]], shown)[0] > 0], distances[worst] = -1, -2
            group = shown[distances.argsort()[: _GROUP + int(tries[worst]) - 1]]
            before, kept = self._total(group), (self.places.copy(), self._costs.copy())
            self.places[group], self._costs[group] = np.nan, _LEFT_OUT
            self.fill(group)
            if self._total(group) < before:
                costs = self._costs[shown] + self._between(shown, shown).sum(axis=1)
            else:
                self.places, self._costs = kept

    def _between(self, some: Any, others: Any) -> Any:
        return np.where(
            some[:, None] == others, 0, _clashes(self.places[some], self.places[others])
        )

    def _total(self, group: Any) -> Any:
        clashes = self._between(group, np.arange(len(self.places)))
        return self._costs[group].sum() + clashes.sum() - clashes[:, group].sum() / 2


def _meet(boxes: HostArray, others: HostArray) -> Any:
    """Whether each of n boxes overlaps each of m others, (n, m)."""
    (left, bottom), (right, top) = np.ascontiguousarray(others.transpose(1, 2, 0))
    across = (boxes[:, 0, :1] < right) & (boxes[:, 1, :1] > left)
    return across & (boxes[:, 0, 1:] < top) & (boxes[:, 1, 1:] > bottom)


def _clashes(places: HostArray, others: HostArray) -> Any:
    """What each of n places costs in leaders, on account of each of m others, (n, m)."""
    costs = np.zeros((len(places), len(others)))
    # Only pairs whose bounds meet can clash, and they are few.
    bounds = [np.stack([p.min(axis=1), p.max(axis=1)], axis=1) for p in (places, others)]
    rows, columns = np.nonzero(_meet(*bounds))
    a, b = places[rows].transpose(1, 2, 0), others[columns].transpose(1, 2, 0)
    found = _STRUCK * (_strikes(a, b) | _strikes(b, a)) + _CROSSING * (_parts(a, b) & _parts(b, a))
    costs[rows, columns] = found
    return costs


def _strikes(a: HostArray, b: HostArray) -> Any:
    """Whether a's leader passes through b's box: no axis, nor its own normal, separates them."""
    along, half, apart = (a[3] - a[2]) / 2, (b[1] - b[0]) / 2, (a[2] + a[3] - b[0] - b[1]) / 2
    reach = half[0] * np.abs(along[1]) + half[1] * np.abs(along[0])
    near = np.all(np.abs(apart) < half + np.abs(along), axis=0)
    return near & (np.abs(_cross(along, apart)) < reach)


def _parts(a: HostArray, b: HostArray) -> Any:
    """Whether the ends of b's leader are on opposite sides of a's."""
    return _cross(a[3] - a[2], b[2] - a[2]) * _cross(a[3] - a[2], b[3] - a[2]) < 0


def _cross(u: HostArray, v: HostArray) -> Any:
    return u[0] * v[1] - u[1] * v[0]
