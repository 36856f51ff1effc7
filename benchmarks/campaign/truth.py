"""The exact PCA of a drawn table, with its gaps dropped, or filled as the method's paper says."""

import functools

import numpy as np

import gpca
from benchmarks.campaign import extended
from benchmarks.campaign.draw import Table
from benchmarks.data import Array
from tests.reference import Exact, exact

_PLAIN_ROUNDS = 400
_MIXED_ROUNDS = 60
_AT_REST = 1e-12  # The change of a guess in one round, in deviations of its column.
_HORIZON = 1e4  # A slow iteration is taken to be this many rounds' change from its limit, at most.


def kept_weights(table: Table) -> Array | None:
    """The weights of the rows that take part."""
    weights = _weights(table)
    return None if weights is None else weights[weights > 0]


def _weights(table: Table) -> Array | None:
    if table.missing != "drop":
        return table.decayed_weights
    return ~table.gaps.any(axis=1) * (1 if table.weights is None else table.weights)


class Reference:
    """`error` is how far, relatively, its own variances may be from the limit of imputing."""

    def __init__(self, table: Table) -> None:
        weights = _weights(table)
        kept = slice(None) if weights is None else weights > 0
        self._table, self._weights, self.error = table, kept_weights(table), 0.0
        self._values = table.values[kept]
        self.is_extended = False  # Whether the answer was found in extended precision.
        self._gaps = None if table.missing in ("raise", "drop") else table.gaps[kept]

    def exact(self, near: gpca.Model) -> Exact | None:
        """The answer, or None if it can't be found.

        Where plain rounds from the means are too slow to reach their limit, it is the fixed point
        that lies next to the model's guesses.
        """
        if self._from_scratch is not None:
            return self._from_scratch
        guesses = near.impute(np.where(self._gaps, np.nan, self._values.astype(np.float64)))
        return self._limit(guesses, _MIXED_ROUNDS, mixes=True)

    @functools.cached_property
    def _from_scratch(self) -> Exact | None:
        if self._gaps is None:
            return self._of_complete_rows()
        if self._table.missing == "mean":
            return self._pca(self._by_means)
        return self._limit(self._by_means, _PLAIN_ROUNDS, mixes=False)

    def _of_complete_rows(self) -> Exact:
        """Repeated rows are merged, since LAPACK's sums of them all round the same way."""
        whole, center = self._pca(self._values), self._table.center
        keys = np.ascontiguousarray(self._values).view(f"V{self._values[0].nbytes}")[:, 0]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        X, weights, found = self._values[firsts], np.bincount(groups, self._weights), whole
        if len(X) < len(keys):
            found = exact(X, center=center, scale=whole.scale, weights=weights)
        if extended.is_affordable(X):
            found, self.is_extended = extended.resolved(found, X, weights, center=center), True
        missing = len(whole.variances) - len(found.variances)
        return whole._replace(
            variances=np.pad(found.variances, (0, missing)),
            components=np.pad(found.components, ((0, missing), (0, 0))),
        )

    def _pca(self, X: Array) -> Exact:
        return exact(X, center=self._table.center, scale=self._table.scale, weights=self._weights)

    @functools.cached_property
    def _by_means(self) -> Array:
        X, gaps = self._values.astype(np.float64), self._gaps
        first = X[
            gaps.argmin(axis=0), np.arange(X.shape[1])
        ]  # From it, a constant's mean is exact.
        weights = np.ones(len(X)) if self._weights is None else self._weights.astype(np.float64)
        return np.where(gaps, first + weights @ ((X - first) * ~gaps) / (weights @ ~gaps), X)

    def _limit(self, X: Array, rounds: int, *, mixes: bool) -> Exact | None:
        """Repeat the round until it rests. To mix is to use Anderson's acceleration."""
        deviations = np.std(self._by_means - self._by_means[0], axis=0)
        free = self._gaps & (deviations > 0)  # A constant column stays constant.
        units = np.broadcast_to(deviations, X.shape)[free]
        X, images, residuals = np.where(free, X, self._by_means), [], []
        for _ in range(rounds):
            fit = self._pca(X)
            images.append(self._expected(fit, free)[free])
            residuals.append((images[-1] - X[free]) / units)
            X[free] = images[-1]
            if np.abs(residuals[-1]).max(initial=0) <= _AT_REST:
                self.error = _HORIZON * _largest_change(fit, self._pca(X), self._table.n_imputed)
                return fit
            if mixes and len(images) > 1:
                mixture = np.linalg.lstsq(np.diff(residuals, axis=0).T, residuals[-1], 1e-12)[0]
                X[free] -= mixture @ np.diff(images, axis=0)
        return None

    def _expected(self, fit: Exact, gaps: Array) -> Array:
        """Josse and Husson's reconstruction of each row, from the values that it has."""
        k, d = self._table.n_imputed, gaps.shape[1]
        n = len(gaps) if self._weights is None else self._weights.sum()
        variances, left = fit.variances[:k], fit.variances[k:].sum()
        noise = min(n * d / min(d, n - 1) * left / ((n - 1 - k) * (d - k)), left, variances[-1])
        loadings = fit.components[:k] * np.sqrt(variances - noise)[:, None]
        present = loadings * ~gaps[:, None, :]
        systems = present @ loadings.T + max(noise, 1e-15 * variances[0], 1e-300) * np.eye(k)
        factors = np.linalg.solve(systems, present @ fit.scaled[:, :, None])[:, :, 0]
        return factors @ loadings * fit.scale + fit.mean


def _largest_change(before: Exact, after: Exact, count: int) -> float:
    old, new = before.variances[:count], after.variances[:count]
    is_real = old > 1e-16 * old[0]
    return float(np.max(np.abs(new[is_real] / old[is_real] - 1), initial=0))
