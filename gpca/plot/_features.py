"""Figures of the features alone, which need no data: the correlation circle and the loadings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from gpca._backends import HostArray
from gpca._model import Model
from gpca._model.derived import feature_correlations
from gpca.plot import _arguments, _canvas, _palette
from gpca.plot._arrows import draw_arrows, strongest
from gpca.plot._names import inches_for, names_on
from gpca.plot._spectra import positions

if TYPE_CHECKING:  # It needs pandas, which the plots don't.
    from gpca.interpret import Rotation

_MOST_BARS = 60  # More features than this don't fit down a page, and are drawn as curves.
_INCHES_A_LINE = 0.19  # Of a feature's name beside its bars.
_INCHES_A_BAR = 0.08
_INCHES_OF_CIRCLE = 5  # With its ticks and colour bar. A new figure adds a name on each side.
_INCHES_A_LETTER = 0.06  # On average, in small text.
_INCHES_FOR_HALVES = 2.5  # On narrower axes, ticks at ±0.5 would run into the others.
# Viridis, less the yellows that can't be seen on white, with the darkest for the best shown.
_SHADES = ListedColormap(mpl.colormaps["viridis"](np.linspace(0.85, 0, 256)))


def correlation_circle(
    model: Model,
    components: Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
    n_arrows: int | None = 20,
    feature_names: Sequence[object] | None = None,
) -> Axes:
    """An arrow for each feature, to its correlations with two components, in the unit circle.

    An arrow's squared length, which its colour repeats, is its cos²: the share of the feature's
    variance that the two components show. Between arrows that nearly reach the circle, the cosine
    of the angle is nearly the features' correlation. Whitening makes no difference.

    Args:
        model: A fitted model of at least two components.
        components: Two component numbers, counted from 1.
        ax: Where to draw. The default is a new figure.
        n_arrows: How many features to draw, or None for all. Each component picks its most
            correlated feature in turn, and a note says if any are left out.
        feature_names: A name for each feature. The default is the model's, or `x0`, `x1`, …

    Examples:
        >>> import numpy as np, gpca
        >>> model = gpca.fit(np.random.default_rng(0).normal(size=(100, 5)), scale="standard")
        >>> ax = gpca.plot.correlation_circle(model, feature_names=list("abcde"))
    """
    pair = _arguments.choose_pair(model, components, "correlation_circle", instead="loadings")
    _arguments.check_count("n_arrows", n_arrows)
    names = _arguments.name_features(model, feature_names)
    correlations = feature_correlations(model)[:, pair]
    chosen = [i for i in strongest(correlations, n_arrows) if correlations[i].any()]
    origin, tips, shown = np.zeros(2), correlations[chosen], [names[i] for i in chosen]
    longest = max(
        (len(line) for name in shown for line in _canvas.wrapped(name).split("\n")), default=0
    )
    width, height = inches_for(shown)
    width = max(width, _INCHES_OF_CIRCLE + 2 * longest * _INCHES_A_LETTER)
    with _canvas.drawing_on(ax, (width, height)) as ax:
        ax.add_patch(Circle((0, 0), 1, fill=False, color="0.6", linewidth=0.8))
        _canvas.draw_origin_lines(ax)
        draw_arrows(ax, origin, tips, list(_SHADES(np.sum(tips**2, axis=1))))
        ax.figure.colorbar(
            ScalarMappable(Normalize(0, 1), _SHADES), ax=ax, label="cos²", shrink=0.6
        )
        ticks = np.linspace(-1, 1, 5 if ax.bbox.width > _INCHES_FOR_HALVES * ax.figure.dpi else 3)
        ax.set(xticks=ticks, yticks=ticks)
        _canvas.name_axes(ax, [_arguments.component_title(model, place) for place in pair])
        _canvas.note_share(ax, len(chosen), len(names), "features")
        names_on(ax).of_arrows(origin, tips, shown)
    return ax


def loadings(
    model: "Model | Rotation",
    components: int | Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
    n_features: int | None = 20,
    feature_names: Sequence[object] | None = None,
) -> Axes:
    """A bar for each feature's loading on each component, sorted by the first component.

    The values are `model.loadings`, which whitening doesn't change. Above 60 features, each
    component is a curve over the features in their own order, which suits spectra. Names that are
    numbers in order, such as wavelengths, then give the horizontal axis its scale.

    Args:
        model: A fitted model, or what `interpret.rotate` made of one.
        components: One or more component numbers, counted from 1.
        ax: Where to draw. The default is a new figure, as high as the names need.
        n_features: How many features to draw, or None for all. Each component picks its
            strongest feature in turn, and a note says if any are left out.
        feature_names: A name for each feature. The default is the model's, or `x0`, `x1`, …

    Examples:
        >>> import numpy as np, gpca
        >>> model = gpca.fit(np.random.default_rng(0).normal(size=(100, 30)))
        >>> gpca.plot.loadings(model, 1, n_features=10).get_title("right")
        '10 of 30 features drawn'
    """
    _arguments.check_count("n_features", n_features)
    table: Any = getattr(model, "loadings", None)
    if hasattr(table, "columns"):  # A rotation's loadings are a frame.
        places = _arguments.choose_among(table.shape[1], components, any_number=True)
        names = _arguments.names_or(table.index.tolist(), feature_names)
        titles = [str(table.columns[place]) for place in places]
    else:
        model = cast(Model, model)
        places = _arguments.choose_components(model, components, any_number=True)
        names = _arguments.name_features(model, feature_names)
        titles = [_arguments.component_title(model, place) for place in places]
    values = np.asarray(table)[:, places]
    chosen = strongest(values, n_features)
    as_bars = len(chosen) <= _MOST_BARS
    chosen = chosen[np.argsort(-values[chosen, 0], kind="stable")] if as_bars else np.sort(chosen)
    shown = [_canvas.wrapped(names[i]) for i in chosen]
    lines = max(name.count("\n") + 1 for name in shown)
    height = 1 + len(shown) * max(lines * _INCHES_A_LINE, len(places) * _INCHES_A_BAR)
    with _canvas.drawing_on(ax, least_inches=(0, height if as_bars else 0)) as ax:
        handles = (_draw_bars if as_bars else _draw_curves)(ax, values[chosen], shown)
        value_axis = ax.xaxis if as_bars else ax.yaxis
        if len(places) == 1:
            value_axis.set_label_text(f"Loading on {titles[0]}", **_canvas.AS_TYPED)
        else:
            value_axis.set_label_text("Loading")
            _canvas.draw_legend(ax, handles, titles)
        _canvas.note_share(ax, len(chosen), len(names), "features")
    return ax


def _draw_bars(ax: Axes, values: HostArray, names: list[str]) -> list[Artist]:
    count, thickness = len(names), 0.8 / values.shape[1]
    handles: list[Artist] = []
    for place, column in enumerate(values.T):
        heights = np.arange(count) - 0.4 + (place + 0.5) * thickness
        handles.append(ax.barh(heights, column, thickness, color=_palette.colour(place))[0])
    for row in range(1, count, 2):  # Bands lead the eye from a name to its bars.
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(count), names, fontsize="small", **_canvas.AS_TYPED)
    ax.set_ylim(count - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))  # Quarters run together.
    return handles


def _draw_curves(ax: Axes, values: HostArray, names: list[str]) -> list[Artist]:
    ax.axhline(0, color="black", linewidth=0.8)
    if (along := positions(names)) is None:
        along = np.arange(len(names), dtype=np.float64)
        places = np.linspace(0, len(names) - 1, 7).round().astype(int)
        ticks = [names[place] for place in places]
        ax.set_xticks(places, ticks, fontsize="small", rotation=30, ha="right", **_canvas.AS_TYPED)
    ax.set(xlabel="Feature", xlim=(along[0], along[-1]))
    return [
        ax.plot(along, column, color=_palette.colour(place), linewidth=1)[0]
        for place, column in enumerate(values.T)
    ]
