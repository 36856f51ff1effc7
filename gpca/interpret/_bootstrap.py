"""How sure the variances and loadings are: Efron's (1979) percentile bootstrap over the rows.

Components of similar variance swap and mix from one resample to the next. So each resample's
loadings L* are first turned onto the fit's, L, by the orthogonal T that minimises ‖L* T - L‖, which
is U Vᵀ for L*ᵀ L = U S Vᵀ (orthogonal Procrustes).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpca import many
from gpca._backends import HOST, Device, HostArray, guarded
from gpca._backends.room import check_room
from gpca._decomposition.count import Count
from gpca._inputs.arguments import check_seed
from gpca.interpret._copy import Copy, check_integer, check_share, fitted_copy, stacks_of
from gpca.interpret._tables import by_component, loadings

_LARGE_BYTES = 2**22  # A smaller table is quicker to copy than to weigh.


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """What `bootstrap` found.

    Attributes:
        variances: A frame with a row for each component, and the columns `estimate`, `low` and
            `high`.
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
    feature_axis: int | None = None,
) -> Bootstrap:
    """Intervals for the variances, their shares and the loadings, from resamples of the rows.

    The rows must be independent. Each resample is centred and scaled afresh, and its loadings are
    turned onto the fit's, so their intervals leave out how the k components mix among themselves.
    The rows are drawn on the host, from a dense float64 copy, as in `parallel_analysis`.

    Args:
        X: Rows of any kind that `fit` takes, but for `Moments`, with no missing values.
        n_components: As in `fit`. A fraction or a rule is applied once, to all the rows.
        scale: As in `fit`.
        repeats: How many resamples to fit.
        confidence: The share of them that each interval holds, strictly between 0 and 1.
        device: Where the fits run. See `select_backend`.
        seed: Seeds a private generator. No global random state is used.
        feature_axis: The axis that holds the features, above two dimensions.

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
    variances, ratios, turned = (_Tails(repeats, confidence) for _ in range(3))
    with fitted_copy(
        X, n_components, scale=scale, device=device, feature_axis=feature_axis
    ) as copy:
        model, what = copy.model, f"Keeping the tails of {repeats:,} resamples"
        needed = turned.bytes_for(model.components.size + 2 * model.n_components)
        check_room(what, needed, HOST.free_memory, "the host", "Pass fewer repeats")
        for some in stacks_of(repeats, copy.rows):
            fits = _fit_resamples(copy, rng, len(some))
            variances.add(fits.explained_variance)
            ratios.add(fits.explained_variance_ratio)
            found = fits.components.mT * np.sqrt(fits.explained_variance)[:, None, :]
            left, _, right = np.linalg.svd(found.mT @ model.loadings)
            turned.add(found @ (left @ right))
    estimate, (low, high) = loadings(model), turned.interval()

    def frame(values: HostArray, tails: _Tails) -> pd.DataFrame:
        columns = dict(zip(("estimate", "low", "high"), (values, *tails.interval()), strict=True))
        return pd.DataFrame(columns, index=estimate.columns)

    return Bootstrap(
        variances=frame(model.explained_variance, variances),
        ratios=frame(model.explained_variance_ratio, ratios),
        loadings=estimate,
        loadings_low=by_component(low, model.feature_names),
        loadings_high=by_component(high, model.feature_names),
    )


def _fit_resamples(copy: Copy, rng: np.random.Generator, size: int) -> many.Models:
    n = len(copy.rows)
    drawn = rng.integers(n, size=(size, n))
    if size > 1 or copy.rows.nbytes < _LARGE_BYTES:
        stack, weights = copy.rows[drawn], None
    else:  # A large table isn't copied again: each row is weighed by how often it was drawn.
        stack, weights = copy.rows[None], np.bincount(drawn[0], minlength=n)
    return many.fit(
        stack,
        copy.model.n_components,
        scale=copy.scale,
        sample_weight=weights,
        device=copy.device,
    )


class _Tails:
    """The two quantiles of each entry of many arrays, for which only the extremes need be kept."""

    def __init__(self, repeats: int, confidence: float) -> None:
        self._place = (repeats - 1) * (1 - confidence) / 2  # Of a quantile, from either end.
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
