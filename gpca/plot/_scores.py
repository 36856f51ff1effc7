"""The rows on two components: alone, or with the features' arrows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from gpca._backends import HostArray, guarded
from gpca._model import Model
from gpca._model.derived import score_divisors
from gpca.plot import _arguments, _canvas
from gpca.plot._arrows import draw_arrows, strongest
from gpca.plot._ellipses import check_ellipses, draw_ellipses
from gpca.plot._labels import MISSING, Labels
from gpca.plot._names import inches_for, names_on
from gpca.plot._points import MOST_NAMED, draw_points
from gpca.plot._rows import Annotated, Named, annotate, drawable, read_scores, score_titles

_REACH = 0.99  # The longest arrow ends at this quantile of the rows' distances from the origin.
_MOST_NAMES = 100  # About as many as one figure can hold.
_FEW_NAMES = 20  # If not all can be named, this many show the extremes and leave the rest in view.


@guarded
def scores(
    model: Model,
    X: Any,
    labels: Any = None,
    components: int | Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
    point_names: Any = None,
    n_names: int | Literal["auto"] | None = "auto",
    ellipses: bool | float = False,
    palette: Any = None,
    origin_lines: bool = True,
    continuous: bool | None = None,
    feature_axis: int | None = None,
) -> Axes:
    """The rows on two components, or as a strip along one.

    Rows with NaN are left out, unless the model fills gaps. Above 20,000 rows a sample is drawn,
    which keeps isolated rows and rare classes. A note says what is left out.

    Args:
        model: A fitted model. If it whitens, ZCA too, the whitened principal scores are drawn.
        X: Rows of any kind that `transform` takes.
        labels: One for each row, by position, or the name of a column of `X`. Classes get a
            colour and a marker, and values a colour bar.
        components: One or two component numbers, counted from 1.
        ax: Where to draw. The default is a new figure.
        point_names: Text to write beside the points: one for each row, with None for no name, or
            the name of a column of `X`. True takes a pandas index, or else the rows' numbers.
        n_names: How many points to name, or None for all. The most extreme come first. By default
            up to 100 names are all written, and of more than that, 20.
        ellipses: True gives each class of four or more rows the ellipse that holds 95% of it, if
            it is normal. A number gives another share. For n rows, the squared Mahalanobis radius
            is twice that quantile of F(2, n − 1), as in R's factoextra.
        palette: The colours: a list with one for each class, a dictionary by class, or a
            matplotlib colour map or its name.
        origin_lines: Whether dashed lines pass through the origin.
        continuous: Whether the labels are values. By default dates are, and so are numbers
            with fractions or with more than 40 distinct values.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy as np, gpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> ax = gpca.plot.scores(gpca.fit(X), X, X[:, 0] > 0, ellipses=True)
        >>> len(ax.patches)
        2
    """
    places = _arguments.choose_components(model, components)
    data = annotate(X, labels, point_names)
    points = read_scores(model, places, data.X, feature_axis)
    cloud = _read_cloud(
        points, data, n_names=n_names, ellipses=ellipses, palette=palette, continuous=continuous
    )
    with _canvas.drawing_on(ax, inches_for(cloud.named.texts.values())) as ax:
        if len(places) == 1:
            points, dots = _draw_strip(ax, cloud)
        else:
            dots = _draw_plane(ax, cloud)
        _canvas.name_axes(ax, score_titles(model, places))
        if origin_lines:
            _canvas.draw_origin_lines(ax, horizontal=len(places) == 2)
        names_on(ax, dots).of_points(points, cloud.named)
    return ax


@guarded
def biplot(
    model: Model,
    X: Any,
    labels: Any = None,
    components: Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
    n_arrows: int | None = 8,
    feature_names: Sequence[object] | None = None,
    point_names: Any = None,
    n_names: int | Literal["auto"] | None = "auto",
    ellipses: bool | float = False,
    palette: Any = None,
    origin_lines: bool = True,
    continuous: bool | None = None,
    feature_axis: int | None = None,
) -> Axes:
    """The scores, with a named arrow for each of the features that weigh most in them.

    The product of a point and an arrow is proportional to the row's reconstructed value of that
    feature: the arrows are the components' entries, times whatever whitening divides the scores by.

    Args:
        model: A fitted model of at least two components.
        X: Rows of any kind that `transform` takes.
        labels: As in `scores`.
        components: Two component numbers, counted from 1.
        ax: Where to draw. The default is a new figure.
        n_arrows: How many features to draw, or None for all. Each component picks its strongest
            feature in turn, or for a spectrum they are spread out. A note says if any are left out.
        feature_names: A name for each feature. The default is the model's, or `x0`, `x1`, …
        point_names: As in `scores`.
        n_names: As in `scores`.
        ellipses: As in `scores`.
        palette: As in `scores`.
        origin_lines: As in `scores`.
        continuous: As in `scores`.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy as np, gpca
        >>> X = np.random.default_rng(0).normal(size=(100, 10))
        >>> gpca.plot.biplot(gpca.fit(X), X).get_title("right").strip()
        '8 of 10 features drawn'
    """
    pair = _arguments.choose_pair(model, components, "biplot")
    _arguments.check_count("n_arrows", n_arrows)
    features = _arguments.name_features(model, feature_names)
    data = annotate(X, labels, point_names)
    points = read_scores(model, pair, data.X, feature_axis)
    cloud = _read_cloud(
        points, data, n_names=n_names, ellipses=ellipses, palette=palette, continuous=continuous
    )
    arrows = model.components[pair].T * score_divisors(model)[pair]
    chosen = [i for i in strongest(arrows, n_arrows) if arrows[i].any()]
    reach = np.quantile(np.hypot(*points[drawable(points)].T), _REACH) or 1
    tips = arrows[chosen] / (np.hypot(*arrows[chosen].T).max(initial=0) or 1) * reach
    shown = [features[i] for i in chosen]
    with _canvas.drawing_on(ax, inches_for([*shown, *cloud.named.texts.values()])) as ax:
        dots, origin = _draw_plane(ax, cloud), np.zeros(2)
        draw_arrows(ax, origin, tips)
        _canvas.name_axes(ax, score_titles(model, pair))
        _canvas.note_share(ax, len(chosen), len(features), "features")
        if origin_lines:
            _canvas.draw_origin_lines(ax)
        names = names_on(ax, dots)
        names.of_arrows(origin, tips, shown)
        names.of_points(points, cloud.named)
    return ax


@dataclass(frozen=True)
class _Cloud:
    """The rows, checked and ready to draw."""

    points: HostArray
    labels: Labels
    named: Named
    ellipse_share: float


def _read_cloud(
    points: HostArray,
    data: Annotated,
    *,
    n_names: Any,
    ellipses: Any,
    palette: Any,
    continuous: bool | None,
) -> _Cloud:
    is_auto = isinstance(n_names, str) and n_names == "auto"
    if not is_auto:
        _arguments.check_count("n_names", n_names)
    labels = data.read_labels(len(points), continuous).painted(palette)
    share = check_ellipses(ellipses, labels, n_components=points.shape[1])
    rows = drawable(points)
    # Each score is measured against its own range, so that the extreme rows are those that look so.
    spans = [np.abs(score - score.mean()) / (np.ptp(score) or 1) for score in points[rows].T]
    most = _MOST_NAMES if is_auto else n_names
    named = data.read_names(len(points), rows, importance=sum(np.square(spans)), most=most)
    if is_auto and named.is_cut_short:
        named = Named(dict(list(named.texts.items())[:_FEW_NAMES]), is_cut_short=True)
    return _Cloud(points, labels, named, share)


def _draw_plane(ax: Axes, cloud: _Cloud) -> HostArray:
    dots = draw_points(ax, cloud.points, cloud.labels, always=cloud.named.texts)
    if cloud.ellipse_share:
        draw_ellipses(ax, cloud.points, cloud.labels, cloud.ellipse_share)
    return dots


def _draw_strip(ax: Axes, cloud: _Cloud) -> tuple[HostArray, HostArray]:
    """A jittered row for each class, if there are few. It returns all points, and those drawn."""
    labels, names = cloud.labels, cloud.labels.class_names
    heights = np.random.default_rng(1).uniform(-0.25, 0.25, len(cloud.points))
    in_rows = 0 < len(names) <= MOST_NAMED // 2
    if in_rows:
        heights += np.where(labels.values == MISSING, len(names), labels.values)
        names += ["missing"] * bool(np.any(labels.values == MISSING))
        ax.set_ylabel(_canvas.wrapped(labels.title or ""), **_canvas.AS_TYPED)
    else:
        names = []
    points = np.column_stack([cloud.points, heights])
    dots = draw_points(ax, points, labels, key=not in_rows, always=cloud.named.texts)
    ax.set_yticks(range(len(names)), list(map(_canvas.wrapped, names)), **_canvas.AS_TYPED)
    ax.set_ylim(max(1, len(names)) - 0.4, -0.6)
    return points, dots
