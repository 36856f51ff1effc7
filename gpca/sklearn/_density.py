"""Probabilistic PCA: the normal law that has a model's variances, and one more for the rest.

With components V, variances Λ and noise variance σ², the covariance of the scaled columns is
Vᵀ Λ V + σ² (I - Vᵀ V). See Tipping and Bishop, "Probabilistic principal component analysis" (1999).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpca._backends import Array, Device, HostArray, engine_of
from gpca._model import Model
from gpca._model.derived import has_every_variance, row_map, score_map
from gpca._row_statistics import Residual, Statistic, squared_lengths
from gpca._warnings import warn
from gpca.sklearn._arrays import mapped

_SINGULAR = (
    "the components leave no variance for the noise, so the covariance is singular. Fit fewer of "
    "them than the rank of the data."
)
_ROUNDING = 1e-28  # The share of the variance that a float64 projection leaves behind.


@dataclass(frozen=True)
class Density:
    """The law of a model's first `count` components, with the variance `noise` across them."""

    model: Model
    count: int
    noise: float

    def covariance(self) -> HostArray:
        return self._matrix(self._variances, self.noise, self.model.scale)

    def precision(self) -> HostArray:
        if self._is_singular:
            raise np.linalg.LinAlgError(f"The covariance has no inverse: {_SINGULAR}")
        return self._matrix(1 / self._variances, self._noise_precision, 1 / self.model.scale)

    def logarithm(self, X: Any, device: Device) -> Any:
        """The log-density of each row."""
        model = self.model
        if self._is_singular:  # Not an error, so that a search over n_components goes on.
            warn(f"Every score is -inf, since there is no density: {_SINGULAR}", RuntimeWarning)
            return _squares(model, np.zeros(1), 0, X, device) - np.inf
        every = np.append(self._variances, np.full(model.n_features - self.count, self.noise))
        constant = float(np.sum(np.log(2 * np.pi * every) / 2 + np.log(model.scale)))
        weights = 0.5 / self._variances, 0.5 * self._noise_precision
        return -_squares(model, *weights, X, device, constant)

    @property
    def _variances(self) -> HostArray:
        return np.maximum(self.model.explained_variance[: self.count], self.noise)

    @property
    def _noise_precision(self) -> float:
        return 1 / self.noise if self.noise else 0.0  # With every component kept, it isn't used.

    @property
    def _is_singular(self) -> bool:
        return not self.noise and bool(np.count_nonzero(self._variances) < self.model.n_features)

    def _matrix(self, along: HostArray, across: float, scale: HostArray) -> HostArray:
        components = self.model.components[: self.count]
        scaled = components.T * (along - across) @ components + across * np.eye(
            self.model.n_features
        )
        return np.asarray(scaled * np.outer(scale, scale))


def leftover_by_subtraction(model: Model, count: int) -> float | None:
    """The variance outside the first components, or None if subtracting can't give 3 digits."""
    if has_every_variance(model) and not model.explained_variance[count:].any():
        return 0.0
    leftover = model.total_variance - float(model.explained_variance[:count].sum())
    # The estimate of the error is normally high: a sum of variances is seldom off by over 1e-6.
    error = min(max(model.info.error, 1e-15), 1e-6) * model.total_variance
    return leftover if leftover > 1e3 * error else None


def leftover_measured(model: Model, count: int, X: Any, device: Device) -> float:
    """The same from one more pass over the fitted rows."""
    total, n = model.total_variance, model.n_samples
    share = mean_of(_squares(model, np.zeros(count), 1 / total, X, device))
    return share * total * n / (n - 1) if share > _ROUNDING else 0.0


def mean_of(values: Array) -> float:
    return float(np.mean(engine_of(values).to_host(values), dtype=np.float64))


def _squares(
    model: Model, along: HostArray, across: float, X: Any, device: Device, constant: float = 0
) -> Any:
    """Of each row: `constant` + Σⱼ `along`ⱼ · scoreⱼ² + `across` · |what those scores miss|²."""

    def formula(xp: Any, scores: Array, residual: Array) -> Array:
        return squared_lengths(xp, scores) + across * squared_lengths(xp, residual) + constant

    factors = np.sqrt(along if len(along) else np.zeros(1))[:, None]
    scores = score_map(model, model.components[: len(factors)] / model.scale * factors)
    parts = replace(scores, needs_double=True), Residual(model, len(along))
    return mapped(row_map(model, Statistic(formula, parts, 1), None).run, X, 1, device)[:, 0]
