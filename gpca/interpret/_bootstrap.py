"""How sure the variances and loadings are, from resamples of the rows.

A sample's variance λⱼ is its variance along the true component, plus a bias, since the fitted
component follows the sample's noise. In a resample the fit's component plays the true one, so the
two parts can be measured apart. The bias is subtracted. The rest is an ordinary variance, and gets
the studentised interval of its logarithm: see Davison and Hinkley, "Bootstrap Methods and their
Application" (1997), chapter 5.

Loadings get the percentile interval, with their signs matched. A resample's reach along the fit's
component by some factor more than they should, and the fit's do the same along the true one. So
they are divided by that factor twice, and take their length from the studentised variance.

None of this holds where two true variances are equal (Beran and Srivastava, 1985), so a component
has intervals only if a test tells its variance from those of its neighbours.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpca import many
from gpca._backends import HOST, Device, HostArray, guarded
from gpca._backends.room import check_room
from gpca._decomposition.count import Count
from gpca._inputs import FeatureAxis, spans
from gpca._inputs.arguments import check_seed
from gpca._inputs.names import some_of
from gpca._model.derived import column_variances
from gpca._warnings import DataWarning, warn
from gpca.interpret._copy import Copy, check_integer, check_share, fitted_copy, stacks_of
from gpca.interpret._tables import by_component, loadings

_LARGE_BYTES = 2**22  # A smaller table is quicker to copy than to weigh.
_PIECE = 2**16  # Numbers that are scaled at a time, so that they stay in the cache.
_TIE_LEVEL = 0.05  # At most this share of ties pass for distinct, however low the confidence is.


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """What `bootstrap` found. The ends of an interval are NaN if its component has none.

    Attributes:
        variances: A frame with a row for each component, and the columns `estimate`, `low` and
            `high`. The interval allows for the estimate's bias, so it may not be centred on it.
        ratios: The same for each component's share of the total variance.
        loadings: The loadings of the fit to all the rows, as `loadings` gives them, (d, k).
        loadings_low: The lower end of each loading's interval, (d, k).
        loadings_high: The upper end.
    """

    variances: pd.DataFrame
    ratios: pd.DataFrame
    loadings: pd.DataFrame
    loadings_low: pd.DataFrame
    loadings_high: pd.DataFrame


@guarded
def bootstrap(
    X: Any,
    n_components: Count,
    *,
    scale: Any = None,
    repeats: int = 1000,
    confidence: float = 0.95,
    device: Device = None,
    seed: int = 0,
    feature_axis: FeatureAxis = None,
) -> Bootstrap:
    """Intervals for the variances, their shares and the loadings, from resamples of the rows.

    The rows must be independent. Each resample is centred and scaled afresh. The rows are drawn on
    the host, from a dense float64 copy, as in `parallel_analysis`.

    Args:
        X: Rows of any kind that `fit` takes, but for `Moments`, with no missing values.
        n_components: As in `fit`. A fraction or a rule is applied once, to all the rows.
        scale: As in `fit`.
        repeats: How many resamples to fit. It is raised to the least that `confidence` needs,
            which is 39 for 95%.
        confidence: How often an interval is to hold the true value, strictly between 0 and 1.
        device: Where the fits run. See `select_backend`.
        seed: Seeds a private generator. No global random state is used.
        feature_axis: The axis that holds the features, above two dimensions.

    Warns:
        DataWarning: The rows can't tell a component's variance from a neighbour's, or from 0. They
            then don't determine that component, so its intervals are NaN.

    Examples:
        >>> import numpy
        >>> X = numpy.random.default_rng(0).normal(size=(500, 3)) * [3, 2, 1]
        >>> bootstrap(X, 2).variances.round()
             estimate  low  high
        PC1       9.0  8.0  10.0
        PC2       4.0  3.0   4.0
    """
    repeats = check_integer("repeats", repeats, least=1)
    confidence, rng = check_share("confidence", confidence), np.random.default_rng(check_seed(seed))
    repeats = max(repeats, math.ceil(2 / (1 - confidence)) - 1)
    with fitted_copy(
        X, n_components, scale=scale, device=device, feature_axis=feature_axis
    ) as copy:
        model, what = copy.model, f"Keeping the tails of {repeats:,} resamples"
        k, d = model.components.shape
        needed = _Tails(repeats, confidence).bytes_for(k * (d + 2))
        check_room(what, needed, HOST.free_memory, "the host", "Pass fewer repeats")
        is_distinct = _are_distinct(copy, min(_TIE_LEVEL, 1 - confidence))
        ends = np.full((2, d + 2, k), np.nan)
        if (chosen := np.flatnonzero(is_distinct)).size:
            with np.errstate(all="ignore"):  # A resample with no variance ends in NaN.
                ends[..., chosen] = _intervals(copy, chosen, rng, repeats, confidence)
    estimate = loadings(model)
    if (is_unsure := ~np.isfinite(ends).all(axis=(0, 1))).any():
        ends[..., is_unsure] = np.nan
        warn(
            DataWarning(
                f"The intervals of {some_of(list(estimate.columns[is_unsure]), str)} are NaN: "
                f"{model.n_samples:,} rows can't tell such a component's variance from a "
                "neighbour's, or from 0, so they don't determine the component.",
                "Keep fewer components, or collect more rows.",
            )
        )

    def frame(values: HostArray, low: HostArray, high: HostArray) -> pd.DataFrame:
        return pd.DataFrame({"estimate": values, "low": low, "high": high}, index=estimate.columns)

    return Bootstrap(
        variances=frame(model.explained_variance, *ends[:, 0]),
        ratios=frame(model.explained_variance_ratio, *ends[:, 1]),
        loadings=estimate,
        loadings_low=by_component(ends[0, 2:], model.feature_names),
        loadings_high=by_component(ends[1, 2:], model.feature_names),
    )


def _are_distinct(copy: Copy, level: float) -> NDArray[np.bool_]:
    """Which components differ in variance from both their neighbours, by a test at this level.

    If two true variances are equal, the gap between the sample's is √χ²(2) times twice the standard
    error of their scores' covariance.
    """
    rows, k = copy.rows, copy.model.n_components
    (n, d), count = rows.shape, min(k + 1, *rows.shape)
    more = many.fit(rows[None], count, scale=copy.scale, device=copy.device)[0]
    variances, products = np.zeros(k + 1), np.zeros(k)
    if not (first := more.explained_variance[0]):
        return np.zeros(k, bool)
    variances[:count] = more.explained_variance / first  # So that no fourth power overflows.
    for some in spans(n, max(1, _PIECE // d)):
        squares = np.square(more.transform(rows[some]) / first**0.5)
        products[: count - 1] += np.sum(squares[:, :-1] * squares[:, 1:], axis=0)
    # A few rows understate the error, so it is taken to be at least that of normal scores.
    errors = np.sqrt(np.maximum(products / (n - 1), variances[:-1] * variances[1:]) / (n - 1))
    is_apart = -np.diff(variances) > 2 * errors * math.sqrt(-2 * math.log(level))
    is_distinct: NDArray[np.bool_] = is_apart & np.r_[True, is_apart[:-1]]
    return is_distinct


def _intervals(
    copy: Copy, chosen: NDArray[np.intp], rng: np.random.Generator, repeats: int, confidence: float
) -> HostArray:
    """The low and high ends, (2, 2 + d, m), for the variances, the ratios and the loadings."""
    model, n = copy.model, len(copy.rows)
    components, tails = model.components[chosen], _Tails(repeats, confidence)
    whole = np.ones((1, n)), model.mean[None], model.scale[None]
    (estimates,), (errors,) = _along(copy, components, *whole)
    bias = np.zeros_like(estimates)
    for some in stacks_of(repeats, copy.rows):
        fits, counts = _fit_resamples(copy, chosen[-1] + 1, rng, len(some))
        values, spreads = _along(copy, components, counts, fits.mean, fits.scale)
        found = np.stack([fits.explained_variance, fits.explained_variance_ratio], 1)[..., chosen]
        bias += np.sum(found - values, axis=0) / repeats
        pivots = np.log(values / estimates) / spreads
        pivots = np.where(found > 0, np.where(np.isnan(pivots), 0, pivots), -np.inf)
        moved = (fits.components[:, chosen] * np.sqrt(found[:, 0, :, None])).mT
        reach = np.sum(moved * components.T, axis=1) / np.sqrt(values[:, 0])
        suggested = estimates[0] * np.exp(-errors[0] * pivots[:, 0])
        stretch = (np.sqrt(suggested / values[:, 0]) / (reach * np.abs(reach)))[:, None]
        tails.add(np.concat([pivots, moved * stretch], axis=1))
    ends = np.array(tails.interval())
    unbiased = np.where(estimates > bias, estimates - bias, np.nan)
    ends[:, :2] = unbiased * np.exp(-errors * ends[::-1, :2])
    ends[~np.isfinite(ends)] = np.nan
    ends[:, 1] = np.minimum(ends[:, 1], 1)
    if _is_standardised(copy):  # The columns' variances are then known, and bound the others.
        deviations = np.sqrt(column_variances(model))[:, None]
        ends[:, 0] = np.minimum(ends[:, 0], model.total_variance)
        ends[:, 2:] = np.clip(ends[:, 2:], -deviations, deviations)
    return ends


def _along(
    copy: Copy, components: HostArray, counts: HostArray, means: HostArray, scales: HostArray
) -> tuple[HostArray, HostArray]:
    """Each resample's variances and ratios along fixed components, (r, 2, m), and their errors.

    An error is the standard error of the logarithm, from each row's influence on it: its squared
    score over the mean of those, less the same for what the variance is divided by.
    """
    (n, d), m = copy.rows.shape, len(components)
    is_standardised, unit = _is_standardised(copy), copy.model.total_variance
    # Scaling divides a variance by those of its own columns, and a ratio also by the total.
    divisors = np.vstack([components**2, np.ones(d)]).T if is_standardised else np.ones((d, 1))
    parts = []
    for some in spans(n, max(1, _PIECE // (d * len(counts)))):
        scaled = copy.rows[some] - means[:, None]
        scaled /= scales[:, None] * unit**0.5
        parts.append(np.concat([(scaled @ components.T) ** 2, scaled**2 @ divisors], axis=-1))
    squares, weights = np.concat(parts, axis=1), counts[:, None, :] / (n - 1)
    variances = weights @ squares
    squares /= variances
    own, rest = squares[..., :m], squares[..., m:]
    influences = [own - rest[..., :m]] * 2 if is_standardised else [own - (n - 1) / n, own - rest]
    errors = np.concat([np.sqrt(weights @ each**2 / n) for each in influences], axis=1)
    along = variances[..., :m]
    return np.concat([along * unit, along / variances[..., -1:]], axis=1), errors


def _is_standardised(copy: Copy) -> bool:
    return isinstance(copy.scale, str) and copy.scale != "minmax"


def _fit_resamples(
    copy: Copy, k: int, rng: np.random.Generator, size: int
) -> tuple[many.Models, HostArray]:
    """The fits, and how often each drew each row."""
    n = len(copy.rows)
    drawn = rng.integers(n, size=(size, n))
    counts = np.array([np.bincount(each, minlength=n) for each in drawn], np.float64)
    if size > 1 or copy.rows.nbytes < _LARGE_BYTES or np.count_nonzero(counts) < k:
        stack, weights = copy.rows[drawn], None
    else:  # A large table isn't copied again: each row is weighed by how often it was drawn.
        stack, weights = copy.rows[None], counts[0]
    fits = many.fit(stack, int(k), scale=copy.scale, sample_weight=weights, device=copy.device)
    return fits, counts


class _Tails:
    """The two quantiles of each entry of many arrays, for which only the extremes need be kept."""

    def __init__(self, repeats: int, confidence: float) -> None:
        # From either end. Beyond Weibull's position lies just the share that was asked for.
        self._place = max(0, (repeats + 1) * (1 - confidence) / 2 - 1)
        self._kept = math.floor(self._place) + 2
        self._parts: list[HostArray] = []

    def bytes_for(self, size: int) -> int:
        """For arrays of this size. Twice those that are kept pile up, and are copied to sort."""
        return 8 * size * 8 * self._kept

    def add(self, stack: HostArray) -> None:
        self._parts.append(stack)
        if sum(map(len, self._parts)) > 4 * self._kept:
            ordered = self._ordered()
            self._parts = [ordered[: self._kept].copy(), ordered[-self._kept :].copy()]

    def interval(self) -> tuple[HostArray, HostArray]:
        """Between neighbours it interpolates, as `numpy.quantile` does."""
        ordered, (index, part) = self._ordered(), divmod(self._place, 1)
        outer, inner = int(index), min(int(index) + 1, len(ordered) - 1)
        low, high = (
            end[outer] + part * (end[inner] - end[outer]) for end in (ordered, ordered[::-1])
        )
        return low, high

    def _ordered(self) -> HostArray:
        joined = np.concatenate(self._parts)
        joined.sort(axis=0)
        return joined
