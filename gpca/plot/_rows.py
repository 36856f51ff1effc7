"""Bring the rows of any kind of data to the host, each with its label and its name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HostArray
from gpca._inputs import in_order_of, index_of, is_batches, is_dask, is_frame
from gpca._model import Model
from gpca._model.derived import row_map, score_map, score_weights
from gpca._projection.to_host import host_rows
from gpca.plot._arguments import component_title
from gpca.plot._labels import Labels, as_text, one_for_each_row, read_labels


@dataclass(frozen=True)
class Annotated:
    """`X`, with the labels and the names of its rows, either of which may name a column of it."""

    X: Any
    labels: Any = None
    names: Any = None
    title: str | None = None

    def read_labels(
        self, n_rows: int, continuous: bool | None = None, also: Iterable[Any] = ()
    ) -> Labels:
        return read_labels(self.labels, n_rows, continuous, title=self.title, also=also)

    def read_names(
        self, n_rows: int, rows: NDArray[np.int_], *, importance: Any, most: int | None
    ) -> "Named":
        """The names of the `most` most important of `rows`, among those that have a name."""
        if self.names is None or self.names is False:
            return Named({})
        if self.names is not True:
            names = one_for_each_row(self.names, n_rows, "point_names")
        elif hasattr(self.X, "iloc"):  # pandas or Dask.
            names = one_for_each_row(self.X.index, n_rows, "the index")
        else:
            names = np.arange(n_rows)
        texts: dict[int, str] = {}
        for row in rows[np.argsort(-importance)]:
            if text := as_text(names[row]):
                if len(texts) == most:
                    return Named(texts, is_cut_short=True)
                texts[row] = text
        return Named(texts)


@dataclass(frozen=True)
class Named:
    texts: dict[int, str]  # By row, the most important first.
    is_cut_short: bool = False  # Whether `n_names` left some out.


def annotate(X: Any, labels: Any = None, point_names: Any = None) -> Annotated:
    title = labels if isinstance(labels, str) else None
    X, labels = _look_up(X, labels, "labels")
    X, point_names = _look_up(X, point_names, "point_names")
    return Annotated(X, labels, point_names, title)


def read_scores(model: Model, places: list[int], X: Any, feature_axis: int | None) -> HostArray:
    """The principal scores on these components alone, (n, 1) or (n, 2)."""
    return project(model, score_weights(model)[places], X, feature_axis)


def project(model: Model, weights: HostArray, X: Any, feature_axis: int | None) -> HostArray:
    """`(X - mean) @ weights.T`, with the columns picked and the gaps filled as in `transform`."""
    to_points = row_map(model, score_map(model, weights), ("x", "y")[: len(weights)])
    return on_host(to_points.run(X, feature_axis, None), len(weights), feature_axis)


def score_titles(model: Model, places: list[int]) -> list[str]:
    return [component_title(model, place) + ", whitened" * bool(model.whiten) for place in places]


def on_host(result: Any, width: int, feature_axis: int | None) -> HostArray:
    points = host_rows(result, width, feature_axis).astype(np.float64, copy=False)
    if not len(drawable(points)):
        raise ValueError(
            "X has no rows to draw. Pass at least one without NaN, and a fresh iterator if the "
            "fit has used this one up."
        )
    return points


def drawable(points: HostArray) -> NDArray[np.int_]:
    """The rows without NaN or infinity."""
    return np.flatnonzero(np.logical_and.reduce([np.isfinite(column) for column in points.T]))


def _look_up(X: Any, given: Any, argument: str) -> tuple[Any, Any]:
    """`X` and the values for its rows, which are a column of it if `given` is a string."""
    if not isinstance(given, str):
        return X, in_order_of(index_of(X), given, argument)
    if not is_batches(X):
        return X, _column(X, given, argument)
    columns: list[Any] = []

    def noting_the_column() -> Iterator[Any]:  # The batches may be readable only once.
        for batch in X:
            columns.append(_column(batch, given, argument))
            yield batch

    return noting_the_column(), columns


def _column(frame: Any, name: str, argument: str) -> Any:
    if not (is_frame(frame) or (is_dask(frame) and hasattr(frame, "columns"))):
        raise TypeError(
            f"{argument}={name!r} names a column, but X is not a dataframe. Pass one label for "
            "each row."
        )
    if hasattr(type(frame), "collect"):
        return None  # A lazy frame is refused when its rows are read, with the remedy.
    columns = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
    if name in columns:
        return frame[name]
    if name in getattr(getattr(frame, "index", None), "names", ()):
        return frame.index.get_level_values(name)
    some = ", ".join(map(repr, columns[:10])) + ", …" * (len(columns) > 10)
    raise ValueError(
        f"{argument}={name!r} is not a column of X, which has {some}. Pass a frame that has that "
        "column, or one label for each row."
    )
