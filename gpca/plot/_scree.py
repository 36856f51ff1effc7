"""The scree plot. Everything in it is a share of the variance, on one scale."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from gpca._backends import HostArray
from gpca._inputs.arguments import check_flag
from gpca._model import Model
from gpca.plot._arguments import check_model, percent
from gpca.plot._canvas import drawing_on
from gpca.plot._palette import RED, SKY

_MOST_BARS = 50  # Beyond this, gaps between bars would be thinner than a pixel or two.
_POINTS_FOR_A_SHARE = 27  # The width that a bar needs for its share to be written above it.
_POINTS_FOR_A_KEY = 115  # The width of an entry in the legend.
_HEADROOM = 1.2  # The scale ends this far above the data, which leaves a band for the legend.
_SAME = 1e-3  # Two fits of one table agree on a share far better than this.


def scree(
    model: Model,
    *,
    ax: Axes | None = None,
    log: bool | None = None,
    cumulative: bool = True,
    thresholds: Any = None,
    intervals: Any = None,
) -> Axes:
    """A bar for each component's share of the variance, and a step for the running total.

    Args:
        model: A fitted model. If it is truncated, the step ends below 100%.
        ax: Where to draw. The default is a new figure.
        log: Whether the axis is logarithmic. By default it is above 50 components.
        cumulative: False leaves out the running total, so that the bars fill the height.
        thresholds: What `interpret.parallel_analysis` gave for the same rows and scale. A dashed
            line shows the share that each component must pass.
        intervals: What `interpret.bootstrap` gave for the same rows and scale. Each of its
            components that has an interval gets an error bar.

    Examples:
        >>> import numpy as np, gpca
        >>> model = gpca.fit(np.random.default_rng(0).normal(size=(100, 5)))
        >>> gpca.plot.scree(model).get_ylabel()
        'Share of the variance'
    """
    check_model(model)
    check_flag("cumulative", cumulative)
    ratios, k = model.explained_variance_ratio, model.n_components
    line = None if thresholds is None else _threshold_shares(thresholds, ratios)
    bounds = None if intervals is None else _interval_shares(intervals, ratios)
    places, edges = np.arange(1, k + 1), np.arange(k + 1, dtype=np.float64) + 0.5
    with drawing_on(ax) as ax:
        is_bare = line is None and bounds is None
        key = {"Each component": _draw_shares(ax, ratios, edges, with_numbers=is_bare)}
        top = max(shares.max() for shares in (ratios, line, bounds) if shares is not None)
        if cumulative:
            key["Cumulative"] = ax.stairs(np.cumsum(ratios), edges, baseline=None, color="black")
            top = max(top, ratios.sum())
        if line is not None:
            style: dict[str, Any] = {"color": RED, "marker": "." if k <= _MOST_BARS else ""}
            (key["Parallel analysis"],) = ax.plot(places[: len(line)], line, "--", **style)
        if bounds is not None:
            # An interval need not hold its estimate, so it is drawn about its own middle.
            middle, half = bounds.mean(axis=0), np.ptp(bounds, axis=0) / 2
            key["Bootstrap interval"] = ax.errorbar(
                places[: len(half)], middle, half, fmt="none", color="0.2", capsize=min(3, 60 / k)
            )
        _lay_out_shares(ax, ratios, top, log=k > _MOST_BARS if log is None else log)
        ax.set(xlabel="Component", xlim=(0.5 - k / 100, 0.5 + k * 1.01))
        ticks = 16 if k <= 15 else 10
        ax.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5], integer=True, min_n_ticks=1))
        ax.legend(
            key.values(),
            key.keys(),
            loc="upper center",
            ncols=len(key) if _points_wide(ax) >= _POINTS_FOR_A_KEY * len(key) else 2,
            frameon=False,
            fontsize="small",
            borderaxespad=0.1,
        )
    return ax


def _threshold_shares(analysis: Any, ratios: HostArray) -> HostArray:
    if not hasattr(analysis, "thresholds"):
        raise TypeError("thresholds must be the whole result of interpret.parallel_analysis.")
    total = analysis.variances.sum() or 1
    _check_same_fit("thresholds", analysis.variances / total, ratios)
    return np.asarray(analysis.thresholds[: len(ratios)] / total)


def _interval_shares(bootstrap: Any, ratios: HostArray) -> HostArray:
    """The lows and the highs, (2, k)."""
    if not hasattr(bootstrap, "ratios"):
        raise TypeError("intervals must be the whole result of interpret.bootstrap.")
    _check_same_fit("intervals", bootstrap.ratios["estimate"].to_numpy(), ratios)
    return np.asarray(bootstrap.ratios[["low", "high"]])[: len(ratios)].T


def _check_same_fit(argument: str, shares: HostArray, ratios: HostArray) -> None:
    if np.abs(shares[: len(ratios)] - ratios[: len(shares)]).max() > _SAME * ratios[0]:
        raise ValueError(
            f"The {argument} are those of another fit, whose PC1 has {shares[0]:.2%} of the "
            f"variance, and not {ratios[0]:.2%}. Give both the same rows and the same scale."
        )


def _draw_shares(ax: Axes, ratios: HostArray, edges: HostArray, *, with_numbers: bool) -> Any:
    if len(ratios) > _MOST_BARS:
        return ax.stairs(ratios, edges, fill=True, color=SKY)
    bars = ax.bar(edges[:-1] + 0.5, ratios, color=SKY)
    if with_numbers and _points_wide(ax) >= _POINTS_FOR_A_SHARE * len(ratios):
        shares = [percent(ratio) for ratio in ratios]
        patch = {"boxstyle": "square,pad=0", "facecolor": "white", "linewidth": 0}
        ax.bar_label(bars, shares, padding=2, fontsize="x-small", bbox=patch)
    return bars


def _points_wide(ax: Axes) -> float:
    return ax.bbox.width * 72 / ax.figure.dpi


def _lay_out_shares(ax: Axes, ratios: HostArray, top: float, *, log: bool) -> None:
    if log and ratios.any():
        bottom = min(ratios[ratios > 0].min() / 2, top / 10)
        ax.set(yscale="log", ylim=(bottom, bottom * (top / bottom) ** _HEADROOM))
        if top < 1000 * bottom:  # Powers of ten alone would be too few to read the bars by.
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(0, _HEADROOM * (top or 1))
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5]))
    ax.yaxis.set_major_formatter(FuncFormatter(_tick))
    ax.set_ylabel("Share of the variance")


def _tick(share: float, _: int) -> str:
    return f"{100 * share:.3g}%" if round(share, 6) <= 1 else ""
