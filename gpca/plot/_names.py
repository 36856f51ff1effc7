"""Names beside points and arrows that never overlap, nor leave the axes.

Text has a fixed size while the axes don't, so the places are chosen as the figure is drawn, and
again if it is resized or zoomed. A name with no free box is left out, and the figure's note
says so.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import Ellipse
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Affine2D, Bbox

from gpca._backends import HostArray
from gpca.plot._canvas import AS_TYPED, add_note, wrapped
from gpca.plot._page import Page
from gpca.plot._rows import Named

_LEADER = {"arrowstyle": "-", "color": "0.35", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
_GROUND = {"boxstyle": "square,pad=0.03", "facecolor": "white", "alpha": 0.7, "linewidth": 0}

_AIR = 14  # In points, beyond a name's own size: for its gap, and to stand clear of the frame.
_MOST_WIDENING = 1.4  # Of the view, for the names' sake. More would shrink the data too much.

# So many letters crowd a figure of the next size down, and get one of these inches.
_SIZES = ((550, (9.6, 7.2)), (200, (8, 6)))


@dataclass
class _Name:
    text: Annotation
    tail: HostArray | None  # Where its arrow starts, if it names one.
    left_as: tuple[Any, ...] = ()

    def state(self) -> tuple[Any, ...]:
        """If this differs from `left_as`, the user has moved, hidden or removed the name."""
        return tuple(self.text.xyann), self.text.get_visible(), self.text.axes is None


def inches_for(names: Iterable[str]) -> tuple[float, float]:
    """The least size of a new figure that is to hold these names."""
    letters = sum(map(len, names))
    return next((inches for least, inches in _SIZES if letters > least), (0, 0))


def names_on(ax: Axes, avoid: HostArray | None = None) -> "NameLayer":
    """The names of these axes. They cover the points in `avoid`, (n, 2), only if they must."""
    names = next(
        (artist for artist in ax.artists if isinstance(artist, NameLayer)), None
    ) or NameLayer(ax)
    if avoid is not None:
        names.dots = np.concat([names.dots, avoid])
    return names


class NameLayer(Artist):
    """It draws nothing, but comes first in the order of drawing, and moves the names into place."""

    zorder = -1

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax, self.dots = ax, np.empty((0, 2))
        self._names: list[_Name] = []
        self._placed_for: object = None
        self.set_in_layout(False)
        ax.add_artist(self)

    def of_arrows(self, tail: HostArray, tips: HostArray, names: Sequence[str]) -> None:
        texts = [
            self._add(name, tip, tail, fontsize="small")
            for tip, name in zip(tips, names, strict=True)
        ]
        if texts:
            self._make_room(tips, np.where(tips < tail, -1, 1), texts)

    def _make_room(self, tips: HostArray, ways: HostArray, texts: list[Annotation]) -> None:
        """Widen the view, so that each name could stand level with its tip, beyond all else."""
        ax, points_a_pixel = self._ax, 72 / self._ax.figure.dpi
        page = np.multiply(ax.bbox.size, points_a_pixel)
        sizes = np.array([Text.get_window_extent(text).size for text in texts]) * points_a_pixel
        sizes += _AIR
        outlines = [ax.transData.inverted().transform(edge) for edge, _ in _outlines(ax)]
        x, y = np.concat([self.dots, tips, *outlines]).T
        unit = np.max(ax.dataLim.size / page)  # Of the data, in a point.
        starts = tips.copy()
        for start, way, height in zip(starts, ways[:, 0], sizes[:, 1], strict=True):
            start[0] = way * np.max(way * x[np.abs(y - start[1]) <= unit * height / 2])
        margins, (low, high) = np.array(ax.margins()), ax.dataLim.get_points().copy()
        spare = _MOST_WIDENING * unit * page - (high - low)
        for _ in range(4):  # A wider view makes the names wider too, but less so each time.
            ends = starts + ways * (unit * sizes - margins * ax.dataLim.size)
            wanted = np.maximum([low - ends.min(axis=0), ends.max(axis=0) - high], 0)
            below, above = wanted * (spare / np.maximum(wanted.sum(axis=0), spare))
            ax.update_datalim([low - below, high + above])
            unit = np.max(ax.dataLim.size * (1 + 2 * margins) / page)
        ax.autoscale_view()

    def of_points(self, points: HostArray, named: Named) -> None:
        if named.texts:
            self._ax.margins(0.09)  # The outermost points need room for their names.
        for row, name in named.texts.items():
            self._add(name, points[row], None, fontsize="x-small", color="0.25")
        if named.is_cut_short:
            add_note(self._ax, f"the {len(named.texts):,} most extreme are named")

    def _add(
        self, name: str, anchor: HostArray, tail: HostArray | None, **style: Any
    ) -> Annotation:
        if not self._names:
            # The layout is made before it is known whether all will fit, so a blank holds a line.
            self._note = " "
            self._notes = add_note(self._ax, self._note)
        text = self._ax.annotate(
            wrapped(name),
            tuple(anchor),
            (0, 0),
            textcoords="offset points",
            arrowprops=_LEADER | {"relpos": np.full(2, 0.5)},
            bbox=_GROUND,
            ha="center",
            va="center",
            in_layout=False,
            **style | AS_TYPED,
        )
        self._names.append(added := _Name(text, tail))
        added.left_as = added.state()
        return text

    def draw(self, renderer: RendererBase) -> None:
        self._names = [name for name in self._names if name.state() == name.left_as]
        looks = [
            (name.text.get_text(), hash(name.text.get_fontproperties())) for name in self._names
        ]
        if not self._names:
            return
        boxes = self._other_text(renderer)
        view = [box.bounds for box in (self._ax.bbox, self._ax.viewLim, *boxes)]
        if (view, type(renderer), looks) != self._placed_for:
            self._placed_for = view, type(renderer), looks
            self._place(renderer, boxes)

    def _other_text(self, renderer: RendererBase) -> list[Bbox]:
        """The boxes of the legend, and of whatever the user has written or moved."""
        ours, legend = {name.text for name in self._names}, self._ax.get_legend()
        boxes = [legend.get_window_extent(renderer)] if legend and legend.get_visible() else []
        for text in self._ax.texts:
            if text not in ours and text.get_text() and text.get_visible():
                if isinstance(text, Annotation):
                    text.update_positions(renderer)
                boxes.append(Text.get_window_extent(text, renderer))
        return [box for box in boxes if box.overlaps(self._ax.bbox)]

    def _place(self, renderer: RendererBase, boxes: list[Bbox]) -> None:
        ax, points_a_pixel = self._ax, 72 / self._ax.figure.dpi
        from_pixels = Affine2D().translate(-ax.bbox.x0, -ax.bbox.y0).scale(points_a_pixel)
        to_page = (ax.transData + from_pixels).transform
        page = Page(np.multiply(ax.bbox.size, points_a_pixel))
        page.add_dots(dots := to_page(self.dots))
        for box in boxes:
            page.add_box(*from_pixels.transform(box.get_points()))
        for edge, is_filled in _outlines(ax):  # A class's ellipse is only a backdrop.
            page.add_line(from_pixels.transform(edge), faint=is_filled)
        for line in ax.lines:
            if len(ends := np.asarray(line.get_xydata())) == 2:
                page.add_line((line.get_transform() + from_pixels).transform(ends), faint=True)
        texts: list[Any] = []
        anchors, sizes, headings = [], [], []
        for name in self._names:
            anchor = to_page(name.text.xy)
            name.text.set_visible(True)  # Hidden text has no size.
            if name.tail is not None:
                page.add_arrow(to_page(name.tail), anchor)
            if page.holds(anchor):
                texts.append(name.text)
                anchors.append(anchor)
                size = Text.get_window_extent(name.text, renderer).size
                sizes.append(np.multiply(size, points_a_pixel))
                headings.append(None if name.tail is None else anchor - to_page(name.tail))
        places = page.arrange(np.array(anchors), np.array(sizes), headings, dots) if texts else []
        for text, anchor, place in zip(texts, anchors, places, strict=True):
            text.set_visible(place is not None)
            if place is not None:
                low, high, start, end = place
                text.xyann = tuple((low + high) / 2 - anchor)
                text.arrow_patch.set_visible(np.any(start != end))
                text.arrowprops["relpos"][:] = (end - low) / (high - low)
        for name in self._names:
            name.left_as = name.state()
        left_out = sum(place is None for place in places)
        self._renew_note(f"no room for {left_out} of the names" if left_out else " ")

    def _renew_note(self, note: str) -> None:
        lines = self._notes.get_text().split("\n")
        self._notes.set_text("\n".join(note if line == self._note else line for line in lines))
        self._note = note


def _outlines(ax: Axes) -> list[tuple[HostArray, bool]]:
    """Points along each circle or ellipse, in pixels, and whether it is filled."""
    angles = np.radians(np.arange(0, 361, 3))  # The chords stray by a 3,000th of the radius.
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    shapes = [patch for patch in ax.patches if isinstance(patch, Ellipse)]
    return [(shape.get_transform().transform(circle), shape.get_fill()) for shape in shapes]
