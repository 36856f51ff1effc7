"""The control chart: a diagnostic of each row, in order, against its limit."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from gpca import diagnostics
from gpca._backends import HostArray, guarded
from gpca._inputs import FeatureAxis, index_of
from gpca._model import Model
from gpca._projection.to_host import host_array
from gpca._warnings import brief
from gpca.plot import _arguments, _canvas, _palette
from gpca.plot._names import names_on
from gpca.plot._rows import annotate, on_host

_TITLES = {"t2": "Hotelling's T²", "spe": "Squared prediction error"}
_STRETCHES = 2_000  # More than a figure has columns of pixels, so thinning to these loses nothing.
_MOST_MARKED = 300  # Beyond this many rows, a marker on each would hide the line.
_WIDE = (8.5, 0)  # In inches: a series needs more width than a default figure has.
_DWARFS = 30  # A value this many times the limit would flatten the rest on a linear axis.


@guarded
def control_chart(
    model: Model,
    X: Any,
    statistic: Literal["t2", "spe"] = "t2",
    *,
    ax: Axes | None = None,
    fitted: bool = False,
    X_train: Any = None,
    confidence: float = 0.99,
    robust: bool | None = None,
    limit: float | None = None,
    point_names: Any = None,
    n_names: int | None = 10,
    log: bool | None = None,
    feature_axis: FeatureAxis = None,
) -> Axes:
    """Each row's T² or squared prediction error, in order, with those above the limit marked.

    The statistics and their limits are those of `gpca.diagnostics`, which assume independent
    rows. Rows lie at their numbers, from 0, or at their times if a pandas index has them in order.
    A row with NaN leaves a gap, unless the model fills gaps.

    Args:
        model: A fitted model. For `"spe"`, it must leave some of the variance out.
        X: Rows of any kind that `transform` takes.
        statistic: `"t2"` for rows far out along the components, or `"spe"` for rows far off them.
        ax: Where to draw. The default is a new figure.
        fitted: Whether `X` is the rows that the model was fitted to. T² then has its own, lower
            limit. For `"spe"`, `X` serves as `X_train`, and the limit is robust.
        X_train: The rows that were fitted, or a sample of them, which set the limit of `"spe"`.
        confidence: The probability that an ordinary row stays under the limit.
        robust: For `"spe"`, whether the fitted rows may hold outliers, as in `spe_limit`. By
            default they may if `fitted` is set, since the chart is then a search for them.
        limit: A limit of your own, in place of the one that `confidence` gives.
        point_names: As in `scores`, but only rows above the limit are named.
        n_names: How many rows to name, or None for all. The highest come first.
        log: Whether the axis is logarithmic. By default it is if a row has 30 times the limit.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy as np, gpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> model = gpca.fit(X, 2)
        >>> ax = gpca.plot.control_chart(model, X, "spe", fitted=True)
    """
    _arguments.check_model(model)
    _arguments.check_count("n_names", n_names)
    if not isinstance(statistic, str) or statistic not in _TITLES:
        raise ValueError(
            f'statistic is {statistic!r:.40}. Pass "t2" or "spe", and any fitted rows as X_train=.'
        )
    if robust and statistic == "t2":
        raise ValueError('Only "spe" has a robust limit. Pass that statistic, or leave out robust.')
    if limit is None:
        robust = bool(fitted) and statistic == "spe" if robust is None else robust
        train = X if fitted and X_train is None else X_train
        if train is X and isinstance(X, Iterator) and statistic == "spe":
            X = train = list(X)  # They are read twice.
        if statistic == "t2":
            limit = diagnostics.t2_limit(model, confidence, fitted=fitted)
        elif train is None:
            raise ValueError(
                'The limit of "spe" comes from the rows that were fitted. Pass them as X_train=, '
                "or pass fitted=True if they are X."
            )
        else:
            limit = diagnostics.spe_limit(
                model, train, confidence, robust=robust, feature_axis=feature_axis
            )
        limit_name = f"{'Robust ' * bool(robust)}{100 * confidence:.6g}% limit"
    elif isinstance(limit, numbers.Real) and 0 < limit < math.inf:
        limit_name = "Limit"
    else:
        raise ValueError(
            f"limit={brief(limit)} is not a positive number. Pass one, or leave it out."
        )
    data = annotate(X, point_names=point_names)
    values = _measure(model, statistic, data.X, feature_axis)
    alarms = np.flatnonzero(values > limit)
    named = data.read_names(len(values), alarms, importance=values[alarms], most=n_names)
    with _canvas.drawing_on(ax, least_inches=_WIDE) as ax:
        highest = values[np.isfinite(values)].max()
        # A row whose statistic overflows is an alarm too, and is drawn at the top.
        heights = np.minimum(values, 2 * max(highest, limit))
        points = np.column_stack([_lay_out_rows(ax, X, len(values)), heights])
        shown = points[np.union1d(_extremes(values), list(named.texts)).astype(int)]
        marker = "." if len(values) <= _MOST_MARKED else ""
        ax.plot(*shown.T, color=_palette.BLUE, linewidth=0.8, marker=marker, markersize=4)
        line = ax.axhline(limit, color=_palette.RED, linewidth=1, linestyle="--")
        x, y = shown[shown[:, 1] > limit].T
        above = ax.scatter(x, y, s=18, color=_palette.RED, zorder=2.5)
        count = f"{len(alarms):,} of {np.count_nonzero(~np.isnan(values)):,} above"
        _canvas.draw_legend(ax, [line, above], [limit_name, count])
        if (highest > _DWARFS * limit if log is None else log) and highest > 0:
            ax.set_yscale("log")
        else:
            ax.set_ylim(0, 1.12 * max(np.nanmax(heights), limit) or 1)
        ax.set_ylabel(_TITLES[statistic])
        along_limit = np.linspace((points[0, 0], limit), (points[-1, 0], limit), _STRETCHES)
        names_on(ax, avoid=np.concat([shown, along_limit])).of_points(points, named)
    return ax


def _measure(model: Model, statistic: str, X: Any, feature_axis: FeatureAxis) -> HostArray:
    result = getattr(diagnostics, statistic)(model, X, feature_axis=feature_axis)
    batches = result if isinstance(result, Iterator) else [result]
    return on_host((host_array(batch).reshape(-1, 1) for batch in batches), 1, None)[:, 0]


def _lay_out_rows(ax: Axes, X: Any, n_rows: int) -> HostArray:
    """Set up the horizontal axis, and return each row's place on it."""
    index = index_of(X)
    if hasattr(index, "tz_localize") and index.is_monotonic_increasing:
        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        _canvas.name_axes(ax, [str(index.name or "Time")])
        return np.asarray(dates.date2num(index.tz_localize(None).to_numpy()))  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.set_xlabel("Row")
    return np.arange(n_rows, dtype=float)


def _extremes(values: HostArray) -> NDArray[np.int_]:
    """The lowest and the highest row of each short stretch, which draw the same line as all do."""
    length = math.ceil(len(values) / _STRETCHES)
    padded = np.pad(values, (0, -len(values) % length), constant_values=np.nan).reshape(-1, length)
    lowest = np.where(np.isnan(padded), np.inf, padded).argmin(axis=1)
    highest = np.where(np.isnan(padded), -np.inf, padded).argmax(axis=1)
    return np.ravel(np.stack([lowest, highest]) + length * np.arange(len(padded)))
