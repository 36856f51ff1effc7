"""The product from int8 slices: how near it comes, and that its account covers the rest."""

import numpy as np
import pytest

from gpca._backends import HOST, slices
from gpca._covariance.products import DOUBLE_ROUNDING, Products


def table(kind, rows=700, width=45):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, width)) @ rng.standard_normal((width, width))
    if kind == "heavy tails":
        X = rng.standard_t(1.5, (rows, width))
    elif kind == "stuck rows":
        X[rows // 3 :] = X[0] * 1e-6
    elif kind == "units":
        X *= np.logspace(-30, 30, width)
    elif kind == "mostly tiny":
        X *= np.exp(-np.abs(X) * 3)
    elif kind == "at the limits":  # Each column's largest value is a power of two, or just below.
        X = np.sign(X) * np.where(np.arange(width) % 2, 1, 1 - 2.0**-24)
    X[:, 3] = 0
    return X.astype(np.float32).astype(np.float64)


def sliced(X, count, monkeypatch):
    for limit in ("_LEAST_ROWS", "_LEAST_WORK"):
        monkeypatch.setattr(slices, limit, 1)
    width = X.shape[1]
    products = Products(
        HOST, width, full=True, single=False, slices=slices.Slices(HOST, width, count)
    )
    with HOST.scope():
        products.add(X)
    return products


KINDS = ["normal", "heavy tails", "stuck rows", "units", "mostly tiny", "at the limits"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [3, 4, 5])
def test_the_bounds_cover_the_error_of_every_entry(kind, count, monkeypatch):
    X = table(kind)
    products, exact = sliced(X, count, monkeypatch), (X.T.astype(np.longdouble) @ X).astype(float)
    share, errors = products.errors(DOUBLE_ROUNDING)
    assert share <= 3e-8
    bounds = np.sqrt(share * exact.diagonal() + errors)
    assert np.all(np.abs(products.matrix - exact) <= np.outer(bounds, bounds))
    assert errors[3] == 0
    np.testing.assert_array_equal(products.matrix, products.matrix.T)


def test_five_slices_resolve_small_variances_as_float64_does(monkeypatch):
    products = sliced(table("normal"), 5, monkeypatch)
    assert np.all(products.errors(DOUBLE_ROUNDING)[1] <= 4 * DOUBLE_ROUNDING * products.squares)


def test_two_slices_are_exact_for_shifted_bytes_of_any_length(monkeypatch):
    X = np.random.default_rng(0).choice([-255.0, 255.0, 1.0], (140_000, 2))
    products = sliced(X, 2, monkeypatch)
    np.testing.assert_array_equal(products.matrix, X.T @ X)
    assert products.errors(DOUBLE_ROUNDING)[0] <= 2 * DOUBLE_ROUNDING


def test_wide_slices_are_multiplied_a_few_at_a_time_with_the_same_result(monkeypatch):
    together = sliced(table("normal"), 5, monkeypatch).matrix
    monkeypatch.setattr(slices, "_MOST_ENTRIES", 2 * 64**2)
    apart = sliced(table("normal"), 5, monkeypatch).matrix
    np.testing.assert_allclose(apart, together, atol=1e-15 * together.max())
