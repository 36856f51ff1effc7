"""What the fitted rows would have shown, had they had no gaps. The control limits need that.

A guess has less spread than the value that it stands for, and under `missing="mean"` it also breaks
the relations between the columns. Both functions take the gaps to fall at random.
"""

import numpy as np

from gpca._backends import HOST, HostArray
from gpca._gaps.filler import Filler
from gpca._result import Result

# Each round forgets all but about the share that is missing of the last, so these are enough for a
# table that is three quarters gaps.
_ROUNDS = 24
_EXTRA_FACTORS = (
    10  # For the relations among the errors, which make their sum of squares vary more.
)
_ROWS_PER_FACTOR = 20  # With fewer, an extra factor would learn the noise of its own draws.


def variance_ratios(fitted: Result) -> HostArray:
    """The variance of a complete row's scores over that of the filled rows', (k,), or else 1."""
    variances, components = fitted.explained_variance, fitted.components
    (k, d), gaps = components.shape, fitted.gaps
    if gaps is None or gaps.present is None:
        return np.ones(k)
    present, squares = gaps.present, components**2
    left = np.maximum(fitted.column_variances - variances @ squares, 0)
    if gaps.rule == "mean":
        # Filling multiplied each covariance by both columns' shares, and a variance by just one.
        weights = components / present
        along = weights @ components.T
        as_if = along**2 @ variances + (weights - along @ components) ** 2 @ left
        whole = as_if - weights**2 @ ((1 - present) * fitted.column_variances)
    else:  # The gaps lack their own noise, and what the rest of the row left open of each factor.
        seen, noise = squares @ present, float(np.sum(left / present)) / max(d - k, 1)
        signal = np.maximum(variances - noise, 0)
        unsure = signal * noise / np.maximum(noise + seen * signal, np.finfo(float).tiny)
        whole = variances + (1 - seen) * (noise + (1 - seen) * unsure)
    return np.asarray(np.divide(whole, variances, out=np.ones(k), where=variances > 0).clip(min=1))


def drawn_in(rows: HostArray, start: HostArray, components: HostArray) -> HostArray:
    """The rows with each gap drawn at random, given the rest of its row: stochastic EM.

    The model is a factor analysis with more factors than the fit has `components`. `start` is the
    rows with any fair guesses in their gaps, and both are in the fit's scaled units.
    """
    (n, d), rng, filled = rows.shape, np.random.default_rng(0), start
    count = min(len(components) + min(_EXTRA_FACTORS, n // _ROWS_PER_FACTOR), d - 1, n - 2)
    basis = np.vstack([components, rng.standard_normal((_EXTRA_FACTORS, d))])[: max(count, 0)]
    for _ in range(_ROUNDS if count > 0 else 0):
        mean = filled.mean(axis=0)
        basis, loadings, noise = _factors(filled - mean, basis)
        # A draw from the model, moved by what is expected of its distance from the row (Matheron).
        draws = mean + rng.standard_normal((n, count)) @ loadings
        draws += noise * rng.standard_normal((n, d))
        filler, distances = Filler(np.zeros(d), loadings, noise), rows - draws
        filled = draws + filler.fill(HOST, distances, filler.coordinates(HOST, distances))
    return np.where(np.isnan(rows), filled, rows)


def _factors(centred: HostArray, basis: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """The components, the loadings of probabilistic PCA, and each column's deviation of noise.

    The rows change little from round to round, so one step of subspace iteration keeps up.
    """
    (n, d), count = centred.shape, len(basis)
    scores = np.linalg.qr(centred @ basis.T)[0]
    _, singular, components = np.linalg.svd(scores.T @ centred, full_matrices=False)
    variances = singular**2 / (n - 1)
    left = np.sum((centred - centred @ components.T @ components) ** 2, axis=0) / (n - 1)
    room = np.maximum(1 - np.sum(components**2, axis=0), np.finfo(float).eps)
    loadings = components * np.sqrt(np.maximum(variances - left.sum() / (d - count), 0))[:, None]
    return components, loadings, np.sqrt(left / room)
