"""For each class, the ellipse that holds a given share of it, if it is normal.

It is the points at a Mahalanobis distance r from the class's mean, under the class's covariance.
Both are estimated, so for n rows r² is Hotelling's limit for a new one: 2 (n² − 1) / (n (n − 2))
times the quantile of F(2, n − 2), which is (n − 1/n) ((1 − share)^(−2/(n−2)) − 1). It tends to the
quantile of χ²(2).
"""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Ellipse

from gpca._backends import HostArray
from gpca._warnings import brief
from gpca.plot._canvas import note_share
from gpca.plot._labels import Labels
from gpca.plot._palette import COLOURS
from gpca.plot._points import MOST_NAMED
from gpca.plot._rows import drawable

_USUAL_SHARE = 0.95
_STYLES = ("-", "--", ":", "-.")  # Past the first colours, colour alone is hard to go by.
_LEAST_ROWS = 4  # With three, the ellipse is 33 deviations wide on each side, and says nothing.


def check_ellipses(ellipses: Any, labels: Labels, n_components: int) -> float:
    """The share that each ellipse is to hold, or 0 for none."""
    if ellipses is None or isinstance(ellipses, bool | np.bool_):
        share = _USUAL_SHARE if ellipses else 0.0
    elif isinstance(ellipses, numbers.Real) and 0 < float(ellipses) < 1:
        share = float(ellipses)
    else:
        raise ValueError(
            f"ellipses={brief(ellipses)} is not strictly between 0 and 1. For 95%, pass True or "
            "0.95."
        )
    if share and n_components != 2:
        raise ValueError("An ellipse needs two components. Leave out ellipses, or draw two.")
    if share and labels.classes is None:
        raise ValueError(
            "Ellipses are for classes, and these labels are values. Leave out ellipses, or pass "
            "continuous=False if each value is a class."
        )
    return share


def draw_ellipses(ax: Axes, points: HostArray, labels: Labels, share: float) -> None:
    """From every row, even where only a sample is drawn. With no labels, all are one class."""
    rows = drawable(points)
    points, places = points[rows], labels.values[rows]
    n_classes, drawn = len(labels.classes or []) or 1, 0
    for place in range(min(n_classes, MOST_NAMED)):
        if (n := len(members := points[places == place])) < _LEAST_ROWS:
            continue
        variances, directions = np.linalg.eigh(np.cov(members.T))
        squared_radius = (n - 1 / n) * np.expm1(-2 / (n - 2) * np.log1p(-share))
        minor, major = 2 * np.sqrt(squared_radius * variances.clip(0))
        ellipse = Ellipse(
            tuple(members.mean(axis=0)),
            major,
            minor,
            angle=np.degrees(np.arctan2(directions[1, 1], directions[0, 1])),
            facecolor=to_rgba(labels.colour(place), 0.1),
            edgecolor=labels.colour(place),
            linestyle=_STYLES[place // len(COLOURS)],
            linewidth=1,
            zorder=0.95,
        )
        ax.add_patch(ellipse)
        drawn += 1
    ax.autoscale_view()
    note_share(ax, drawn, n_classes, "ellipses")
