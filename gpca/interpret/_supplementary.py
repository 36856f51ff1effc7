"""Pearson's correlations of the scores with other columns, from sums over one pass."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpca._backends import Device, HostArray, guarded, usable_device
from gpca._inputs import (
    FeatureAxis,
    Names,
    Table,
    as_array,
    as_table,
    axis_of_scores,
    in_order_of,
    index_of,
    is_batches,
    is_dask,
    is_frame,
    name_column,
)
from gpca._inputs.host_blocks import host_blocks, parts_of
from gpca._inputs.labelled import features_last
from gpca._inputs.weights import check_weights
from gpca._model import Model
from gpca._projection.to_host import host_array
from gpca._row_statistics import kept_map, standardised_scores


@guarded
def correlate(
    model: Model, X: Any, extra: Any, sample_weight: Any, feature_axis: FeatureAxis, device: Device
) -> tuple[HostArray, Names | None]:
    """The correlations, (m, k), and the names of the m columns. See `correlations`."""
    X = features_last(X, model._result.feature_dim, feature_axis)
    sample_weight = in_order_of(index_of(X), sample_weight, "sample_weight")
    weights = None if sample_weight is None else _weights(sample_weight)
    sums = None
    for columns, table, scores in _paired(model, X, extra, feature_axis, usable_device(device)):
        if (infinite := np.flatnonzero(np.isinf(columns).any(axis=0))).size:
            raise ValueError(
                f"There is an infinity in {name_column(table.names, infinite[0])} of those to "
                "correlate. Replace it with NaN to leave it out."
            )
        sums, count = sums or _Sums(table.width, model.n_components), len(columns)
        sums.add(columns, scores, weights.take(count) if weights else np.ones(count))
    if sums is None:
        raise ValueError("X has no rows. Pass at least 2.")
    if weights:
        weights.check_empty()
    return sums.correlations(), model.feature_names if extra is None else table.names


def _paired(
    model: Model, X: Any, extra: Any, feature_axis: FeatureAxis, device: Device
) -> Iterator[tuple[HostArray, Table, HostArray]]:
    """Each block of the columns to correlate, with its table and the scores of its rows."""
    picked = _names_in(extra)
    sources: Iterable[tuple[Any, Iterator[tuple[HostArray, Table]]]]
    if extra is None or picked:  # The columns are in X, whose batches can be read only once.
        names, parts = picked or model.feature_names, parts_of(X, feature_axis)
        sources = ((part, host_blocks(part, feature_axis, names)) for part in parts)
    else:
        extra = in_order_of(index_of(X), extra, "extra")
        sources = [(X, host_blocks(_as_columns(extra)))]
    for rows, blocks in sources:
        if picked and not is_frame(rows):
            raise TypeError(
                "extra holds text, but X is not a frame with such columns. Pass numbers."
            )
        result = kept_map(model, standardised_scores, None).run(rows, feature_axis, device)
        axis = axis_of_scores(feature_axis, result)
        scores = _Queue("extra", (block for block, _ in host_blocks(result, axis)))
        for columns, table in blocks:
            yield columns, table, scores.take(len(columns))
        scores.check_empty()


class _Sums:
    """For each column, weighted sums over the rows in which both it and the scores are known.

    They are taken about the values of the heaviest row so far. That row can't lie many deviations
    from the mean, so the sums don't cancel, however far from zero the mean is.
    """

    def __init__(self, width: int, n_components: int) -> None:
        self._x, self._y = _Origin(width), _Origin(n_components)
        self._sums = np.zeros((6, width, n_components))  # Of w, w x, w x², w y, w y² and w x y.

    def add(self, columns: HostArray, scores: HostArray, weights: HostArray) -> None:
        if not (usable := np.isfinite(scores).all(axis=1) & (weights > 0)).any():
            return
        columns, scores = columns[usable], scores[usable]
        w = weights[usable, None] * ~np.isnan(columns)
        of_rows = np.broadcast_to(w.sum(axis=1, keepdims=True), scores.shape)
        self._shift(self._x.move(columns, w)[:, None], self._y.move(scores, of_rows))
        x, y = np.nan_to_num(columns - self._x.values), scores - self._y.values
        wx = w * x
        of_columns = (term.sum(axis=0)[:, None] for term in (w, wx, wx * x))
        self._sums += np.broadcast_arrays(*of_columns, w.T @ y, w.T @ (y * y), wx.T @ y)

    def _shift(self, dx: HostArray, dy: HostArray) -> None:
        """Make the sums those of x + dx and y + dy."""
        w, x, xx, y, yy, xy = self._sums
        new_x, new_y = x + w * dx, y + w * dy
        squares = xx + (x + new_x) * dx, yy + (y + new_y) * dy
        self._sums = np.array([w, new_x, squares[0], new_y, squares[1], xy + x * dy + new_y * dx])

    def correlations(self) -> HostArray:
        with np.errstate(all="ignore"):
            x, xx, y, yy, xy = self._sums[1:] / self._sums[0]  # Means: NaN if there are no rows.
            deviations = np.sqrt(np.maximum(xx - x * x, 0)) * np.sqrt(np.maximum(yy - y * y, 0))
            return np.where(deviations == 0, 0.0, np.clip((xy - x * y) / deviations, -1, 1))


class _Origin:
    """Each column's value in the heaviest row so far."""

    def __init__(self, width: int) -> None:
        self.values, self._weights = np.zeros(width), np.zeros(width)

    def move(self, block: HostArray, weights: HostArray) -> HostArray:
        """Take in a block, and return what that adds to every value taken from the origin."""
        heaviest = weights.argmax(axis=0), np.arange(block.shape[1])
        before, is_heavier = self.values, weights[heaviest] > self._weights
        self.values = np.where(is_heavier, block[heaviest], before)
        self._weights = np.maximum(self._weights, weights[heaviest])
        return before - self.values


class _Queue:
    """Rows that arrive in blocks of one length, and are taken in blocks of another."""

    def __init__(self, argument: str, blocks: Iterable[HostArray]) -> None:
        self._blocks = iter(blocks)
        self._held: HostArray = np.empty(0)
        self._mismatch = (
            f"{argument} and X have different numbers of rows. Pass one for each row of X."
        )

    def take(self, count: int) -> HostArray:
        parts = []
        while count:
            if self._is_empty():
                raise ValueError(self._mismatch)
            parts.append(self._held[:count])
            self._held, count = self._held[count:], count - len(parts[-1])
        return np.concat(parts)

    def check_empty(self) -> None:
        if not self._is_empty():
            raise ValueError(self._mismatch)

    def _is_empty(self) -> bool:
        if not len(self._held):
            self._held = next(self._blocks, self._held)
        return not len(self._held)


def _weights(sample_weight: Any) -> _Queue:
    flat = host_array(sample_weight).reshape(-1)
    checked = check_weights(flat, as_table(flat[:, None]))
    return _Queue("sample_weight", [checked.astype(np.float64)])


def _names_in(extra: Any) -> Names | None:
    names = extra if isinstance(extra, list | tuple | pd.Index) else [extra]
    return tuple(names) if all(isinstance(name, str) for name in names) else None


def _as_columns(extra: Any) -> Any:
    """One column, as a table."""
    if hasattr(type(extra), "to_frame"):
        extra = extra.to_frame()
    if is_frame(extra):
        try:
            as_table(extra)
        except TypeError as error:  # Its own advice is about X.
            raise TypeError(
                "extra has a column that doesn't hold numbers. For classes, pass a column of 0 and "
                "1 for each, such as pandas.get_dummies(extra). Otherwise leave the column out."
            ) from error
    if is_frame(extra) or is_batches(extra):
        return extra
    values = extra if is_dask(extra) else as_array(extra)
    return values[:, None] if len(values.shape) == 1 else values
