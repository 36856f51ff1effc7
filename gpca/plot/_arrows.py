"""Choose the features that explain each component, and draw them as arrows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from gpca._backends import HostArray
from gpca.plot._spectra import is_smooth, spread_out

# A feature loses its turn if it is under a fifth as long as the longest, and so hard to see, while
# its square is under twice its component's average, so that hundreds of others would serve as well.
_FAINT = 0.2
_STANDS_OUT = 2


def strongest(weights: HostArray, count: int | None) -> NDArray[np.int_]:
    """The rows of `weights`, (d, m), to draw: each of the m components picks in turn.

    The longest rows alone might all belong to one component, and say nothing of the others.
    In a spectrum they would all be neighbours, so there the rows are spread out instead.
    """
    if count is not None and count < len(weights) and is_smooth(weights):
        return spread_out(weights, count)
    sizes = np.abs(weights) / (np.abs(weights).max() or 1)
    turns = np.argsort(np.argsort(-sizes, axis=0, kind="stable"), axis=0)
    lengths = np.linalg.norm(sizes, axis=1)
    ordinary = sizes**2 <= _STANDS_OUT * np.mean(sizes**2, axis=0)
    turns[(sizes == 0) | (ordinary & (lengths[:, None] < _FAINT * lengths.max()))] = len(weights)
    return np.lexsort((-lengths, turns.min(axis=1)))[:count]


def draw_arrows(
    ax: Axes, tail: HostArray, tips: HostArray, colours: Sequence[Any] | None = None
) -> None:
    """Arrows at equal aspect, so that angles are true."""
    style: dict[str, Any] = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "linewidth": 1.1}
    style |= {"path_effects": [withStroke(linewidth=2.2, foreground="white")], "clip_box": ax.bbox}
    for tip, colour in zip(tips, colours or ["black"] * len(tips), strict=True):
        ax.annotate(
            "",
            tuple(tip),
            tuple(tail),
            arrowprops=style | {"color": colour},
            annotation_clip=False,
            in_layout=False,
        )
    ax.update_datalim([tail, *tips])
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
