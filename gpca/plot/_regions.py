"""The regions of a classifier in the plane of two scores."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from gpca._backends import HostArray, guarded
from gpca._model import Model
from gpca._projection.to_host import host_array
from gpca.plot._arguments import choose_pair
from gpca.plot._canvas import drawing_on, name_axes
from gpca.plot._labels import MISSING, Labels, places
from gpca.plot._points import draw_points
from gpca.plot._rows import annotate, drawable, read_scores, score_titles

_GRID = 400  # Predictions along each side: about one for each pixel of a default figure.


@guarded
def decision_regions(
    model: Model,
    X: Any,
    labels: Any,
    classifier: Any,
    components: Sequence[int] = (1, 2),
    *,
    ax: Axes | None = None,
    palette: Any = None,
    feature_axis: int | None = None,
) -> Axes:
    """The scores by class, on the regions where a classifier predicts each class.

    Args:
        model: A fitted model of at least two components, without ZCA.
        X: Rows of any kind that `transform` takes.
        labels: The true class of each row, or the name of a column of `X`.
        classifier: An object with `predict`, or a function, from (n, 2) NumPy scores to n
            classes. It was trained on these two columns of `model.transform`.
        components: Two component numbers, counted from 1.
        ax: Where to draw. The default is a new figure.
        palette: As in `scores`.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy as np, gpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> ax = gpca.plot.decision_regions(gpca.fit(X), X, X[:, 0] > 0, lambda z: z[:, 0] > 0)
    """
    pair = choose_pair(model, components, "decision_regions")
    if model.whiten == "zca":
        raise ValueError(
            "A ZCA model's transform gives features, not principal scores, so a classifier "
            "trained on it has no regions in this plane. Fit with whiten=True."
        )
    _check_classifier(classifier)
    if labels is None:
        raise TypeError("labels is None. Pass the true class of each row.")
    data = annotate(X, labels)
    points = read_scores(model, pair, data.X, feature_axis)
    finite = points[drawable(points)]
    margin = 0.08 * np.where(np.ptp(finite, axis=0) > 0, np.ptp(finite, axis=0), 10)
    x, y = np.linspace(finite.min(axis=0) - margin, finite.max(axis=0) + margin, _GRID).T
    predicted = _predict(classifier, np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2))
    # With all the classifier's classes, colours agree between plots of different rows.
    known = [*host_array(getattr(classifier, "classes_", [])).tolist(), *set(predicted.tolist())]
    read = data.read_labels(len(points), continuous=False, also=known).painted(palette)
    with drawing_on(ax) as ax:
        _draw_regions(ax, x, y, predicted, read)
        draw_points(ax, points, read)
        name_axes(ax, score_titles(model, pair))
    return ax


def _draw_regions(ax: Axes, x: HostArray, y: HostArray, predicted: Any, labels: Labels) -> None:
    """Pale colours with a line at each border, so that colour isn't needed to find one."""
    regions = places(predicted, labels.classes or []).reshape(_GRID, _GRID)
    tints = [to_rgb(labels.colour(place)) for place in (*range(regions.max() + 1), MISSING)]
    image = 1 - 0.22 * (1 - np.array(tints)[regions])
    border = np.diff(regions, axis=0, prepend=regions[:1]) != 0
    border |= np.diff(regions, axis=1, prepend=regions[:, :1]) != 0
    image[border] = 0.35
    ax.imshow(image, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), aspect="auto")
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))


def _check_classifier(classifier: Any) -> None:
    if not callable(getattr(classifier, "predict", classifier)):
        raise TypeError("classifier has no predict method. Pass a fitted classifier or a function.")
    if (width := getattr(classifier, "n_features_in_", 2)) != 2:
        raise ValueError(
            f"The classifier was trained on {width} columns. Train it on two scores, such as "
            "model.truncate(2).transform(X)."
        )


def _predict(classifier: Any, grid: HostArray) -> Any:
    rows: Any = grid.astype(getattr(getattr(classifier, "cluster_centers_", grid), "dtype", float))
    if (names := getattr(classifier, "feature_names_in_", None)) is not None:
        # Trained on a frame, it warns of, or refuses, columns without names.
        library = "pandas" if importlib.util.find_spec("pandas") else "polars"
        rows = importlib.import_module(library).DataFrame(dict(zip(names, rows.T, strict=True)))
    predicted = host_array(getattr(classifier, "predict", classifier)(rows)).ravel()
    fractions = predicted.dtype.kind == "f" and np.any(np.abs(predicted - predicted.round()) > 0)
    if len(predicted) != len(grid) or (fractions and not hasattr(classifier, "classes_")):
        raise ValueError(
            "The classifier didn't return one class for each row. Pass a function that does, "
            "such as the argmax of its probabilities."
        )
    return predicted
