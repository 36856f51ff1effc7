"""How many components to keep. The rules read only the variances, on the host."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np

from gpca._backends import HostArray
from gpca._warnings import Refused

Count: TypeAlias = int | float | str | None

RULES = ("mle", "gavish-donoho")


def check_count(n_components: Any) -> Count:
    """The argument as a plain Python value."""
    if n_components is None or (isinstance(n_components, str) and n_components in RULES):
        return n_components
    if getattr(n_components, "ndim", None) == 0 and hasattr(n_components, "item"):
        n_components = n_components.item()  # As from a tensor's `sum` or `argmax`.
    if isinstance(n_components, (int, numbers.Integral)):  # The first is far quicker to tell.
        if not isinstance(n_components, bool) and int(n_components) > 0:
            return int(n_components)
    elif isinstance(n_components, numbers.Real) and 0 < float(n_components) < 1:
        return float(n_components)
    error = Refused(
        "$n_components is not valid. Pass a positive integer, a fraction of the variance strictly "
        "between 0 and 1, 'mle' or 'gavish-donoho'. By default, all components are kept.",
        n_components=n_components,
    )
    raise error if isinstance(n_components, str | numbers.Real) else TypeError(str(error))


def check_count_fits(count: Count, n_samples: int | None, n_features: int) -> None:
    """Refuse a count that the shape rules out. The number of rows may not be known yet."""
    n_samples = n_samples or n_features
    if isinstance(count, int) and count > (most := min(n_samples, n_features)):
        kind = "columns" if most == n_features else "rows"
        raise Refused(
            f"$n_components is more than the number of {kind}. Pass at most {most}.",
            n_components=count,
        )
    if count == "mle" and n_samples < n_features:
        raise Refused(
            f"$n_components needs at least as many rows as columns, and there are {n_samples} "
            f"rows and {n_features} columns. Pass 'gavish-donoho', a count or a fraction.",
            n_components=count,
        )


def apply_rule(rule: float | str, known: Any, size: int, total: float, n: float, d: int) -> int:
    """The count for a fraction or a named rule, from the known start of `size` variances.

    The rest are taken as 0. If a fraction isn't reached, every component that varies is kept.
    """
    values = np.zeros(size)
    values[: len(known)] = known
    rank = int(np.count_nonzero(values))
    if not rank:
        return 1
    if rule == "mle":
        return _minka(values / values[0], rank, n)
    if rule == "gavish-donoho":
        return _gavish_donoho(values, n, d)
    # These are the very ratios that a model gives, so one of their sums can be passed back.
    return min(rank, int(np.searchsorted(np.cumsum(values / total), float(rule), "right")) + 1)


def _minka(values: HostArray, rank: int, n: float) -> int:
    """The rank with the most evidence: Minka, "Automatic choice of dimensionality for PCA"."""
    d = len(values)
    # With no noise left the evidence is infinite, unless it was centring that took the last
    # component.
    if rank == 1 or rank < min(d, n - 1):
        return rank
    evidence = np.empty(rank - 1)
    prior = log_values = log_gaps = log_inverse_gaps = 0.0
    for k in range(1, rank):
        value, kept, rest = values[k - 1], values[:k], values[k:]
        noise, pairs = rest.mean(), d * k - k * (k + 1) / 2
        prior += math.lgamma((d - k + 1) / 2) - math.log(math.pi) * (d - k + 1) / 2 - math.log(2)
        log_values += math.log(value)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_gaps += np.log(value - rest).sum()
            log_inverse_gaps += np.log(1 / value - 1 / kept[:-1]).sum()
            curvature = log_gaps + log_inverse_gaps + (d - k) * np.log(1 / noise - 1 / kept).sum()
            evidence[k - 1] = (
                prior
                - n / 2 * (log_values + (d - k) * math.log(noise))
                + (pairs + k) / 2 * math.log(2 * math.pi / n)
                - curvature / 2
            )
    # The approximation has no meaning where two variances are equal.
    return int(np.argmax(np.where(np.isfinite(evidence), evidence, -np.inf))) + 1


def _gavish_donoho(values: HostArray, n: float, d: int) -> int:
    """Gavish and Donoho's optimal hard threshold for singular values, with unknown noise."""
    beta = min(n, d) / max(n, d)
    known_noise = 2 * (beta + 1) + 8 * beta / (beta + 1 + math.sqrt(beta**2 + 14 * beta + 1))
    threshold = math.sqrt(known_noise / _marchenko_pastur_median(beta))
    singular = np.sqrt(values)
    return max(1, int(np.count_nonzero(singular > threshold * np.median(singular))))


def _marchenko_pastur_median(beta: float) -> float:
    # With x = 1 + β - 2√β cos t, the density in t is smooth and proportional to sin² t / x.
    edges = np.linspace(0, np.pi, 4097)
    middles = (edges[1:] + edges[:-1]) / 2
    mass = np.cumsum(np.sin(middles) ** 2 / (1 + beta - 2 * math.sqrt(beta) * np.cos(middles)))
    angle = np.interp(mass[-1] / 2, mass, edges[1:])
    return 1 + beta - 2 * math.sqrt(beta) * math.cos(angle)
