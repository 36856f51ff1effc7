"""Two features as they are, with the principal axes drawn over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpca._backends import guarded
from gpca._model import Model
from gpca.plot import _arguments, _canvas, _palette
from gpca.plot._arrows import draw_arrows
from gpca.plot._labels import read_labels
from gpca.plot._names import names_on
from gpca.plot._points import draw_points
from gpca.plot._rows import project

_THINNEST = 0.3  # A frame's short side over its long one. A thinner one has no room for its ticks.
_SURROUND = np.array([1.4, 0.7])  # The inches across and down that ticks, titles and legend take.


@guarded
def axes(
    model: Model,
    X: Any,
    *,
    ax: Axes | None = None,
    feature_names: Sequence[object] | None = None,
    feature_axis: int | None = None,
) -> Axes:
    """Rows of two features, with the model's mean and principal axes, at equal aspect.

    Each arrow is two standard deviations long. If the model scales the features, they are drawn
    divided by that scale, since only then are the axes at right angles.

    Args:
        model: A model of two features.
        X: Rows of any kind that `transform` takes.
        ax: Where to draw. The default is a new figure.
        feature_names: A name for each feature. The default is the model's, or `x0` and `x1`.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy as np, gpca
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) @ [[2, 1], [0, 1]]
        >>> ax = gpca.plot.axes(gpca.fit(X), X, feature_names=["height", "weight"])
    """
    _arguments.check_model(model)
    if model.n_features != 2:
        raise ValueError(
            f"axes draws two features, and this model has {model.n_features}. Use biplot instead."
        )
    names, centre = _arguments.name_features(model, feature_names), model.mean / model.scale
    points = project(model, np.diag(1 / model.scale), X, feature_axis) + centre
    units = ["" if scale == 1 else f" / {scale:.4g}" for scale in model.scale]
    varying = np.flatnonzero(model.explained_variance).tolist()
    tips = centre + 2 * model.loadings.T[varying]
    is_new = ax is None
    with _canvas.drawing_on(ax) as ax:
        dots = draw_points(ax, points, read_labels(None, len(points)))
        cross = ax.plot(*centre, "X", color=_palette.RED, mec="white", ms=8, zorder=4)
        _canvas.draw_legend(ax, cross, ["Mean" if model.mean.any() else "Origin"])
        _canvas.name_axes(ax, [name + unit for name, unit in zip(names, units, strict=True)])
        draw_arrows(ax, centre, tips)
        titles = [_arguments.component_title(model, place) for place in varying]
        names_on(ax, np.vstack([dots, centre])).of_arrows(centre, tips, titles)
        _fit_frame(ax, resize=is_new)
    return ax


def _fit_frame(ax: Axes, *, resize: bool) -> None:
    """Give the frame the cloud's shape, and if `resize`, trim the figure to it."""
    if ax.get_shared_x_axes().get_siblings(ax)[1:] or ax.get_shared_y_axes().get_siblings(ax)[1:]:
        return  # The view belongs to other axes too.
    centre, spans = ax.dataLim.get_points().mean(axis=0), np.array(ax.dataLim.size)
    spans = np.maximum(spans, _THINNEST * spans.max())
    ax.update_datalim([centre - spans / 2, centre + spans / 2])
    ax.set_adjustable("box")
    ax.autoscale_view()
    if resize:
        figure: Any = ax.figure
        frame = np.maximum(figure.get_size_inches() - _SURROUND, 1)
        figure.set_size_inches(ax.viewLim.size * np.min(frame / ax.viewLim.size) + _SURROUND)
