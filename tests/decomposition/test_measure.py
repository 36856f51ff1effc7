"""The measurement sees an error whatever made it: a pattern in the rows, or a fault in a step."""

import itertools

import numpy as np
import pytest

import gpca
from gpca._backends.numpy import NumpyEngine
from gpca._decomposition import refine
from gpca._decomposition.measure import mismatch
from tests.reference import assert_exact, normal, true_error, with_singular_values


def correlated(n, d=48):
    X = np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)
    X[:, 1] = X[:, 0] + 0.55 * X[:, 1]
    X[:, 2:] *= 0.1
    return X


def assert_within_the_estimate(X, count, backend=None):
    model = gpca.fit(backend.array(X) if backend else X, count)
    assert true_error(model, X) <= model.info.error <= 1e-5


@pytest.mark.parametrize("start", [0, 430_000, 900_000])
def test_a_stuck_sensor_is_seen_wherever_it_stuck(start):
    X = correlated(1_000_000)
    X[start : start + 100_000, :2] = 1.7, 1.6
    assert_within_the_estimate(X, 2)


def test_a_stuck_sensor_is_seen_on_every_backend(backend):
    X = correlated(30_000, 64)
    X[21_000:, :2] = 1.7, 1.6
    assert_within_the_estimate(X, 2, backend)


@pytest.mark.parametrize("period", [2, 3, 5, 7, 128])
def test_rows_that_recur_are_seen_whatever_their_period(period):
    X = correlated(120_000)
    is_padding = np.arange(len(X)) % period >= period // 2
    X[is_padding, :2] = 1.7, 1.6
    assert_within_the_estimate(X, 2)


def test_ordinary_rows_keep_their_float32_products():
    model = gpca.fit(correlated(120_000), 2)
    assert model.info.passes == 2
    assert model.info.error > 1e-8  # Only float32 products err by as much.


@pytest.mark.parametrize("distinct", [5, 7, 11, 30, 100])
@pytest.mark.parametrize("order", ["cycle", "random", "nearly equal"])
def test_a_few_distinct_rows_are_seen_in_any_order(distinct, order):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows = 5 * rng.standard_normal((distinct, 1)) + rng.standard_normal((distinct, 100))
        X = rows[np.arange(10_500) % distinct]
        X = X if order == "cycle" else rng.permutation(X)
        X *= 1 + (order == "nearly equal") * 1e-6 * rng.standard_normal(X.shape)
        X = X.astype(np.float32)
        model = gpca.fit(X, 1 + seed % 2, solver="covariance")
        assert true_error(model, X) <= model.info.error <= 1e-5


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_the_rows_that_vanish_beside_a_huge_one_are_missed(solver):
    for seed in range(20):
        rng, (n, d) = np.random.default_rng(seed), (2000, 300)
        X = 0.1 * rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
        X[rng.integers(n)] = rng.standard_normal(d) * (n * d * 10 ** rng.uniform(-3, 1)) ** 0.5
        X = (X if solver == "covariance" else X.T).astype(np.float32)
        model = gpca.fit(X, 2, solver=solver)
        assert true_error(model, X) <= model.info.error <= 1e-5


@pytest.mark.parametrize(("solver", "n", "d"), [("covariance", 3000, 1200), ("gram", 1800, 400)])
def test_equal_terms_do_not_round_the_measurement(solver, n, d):
    """Were it off, the estimate would be too high on some of these, and too low on others."""
    rng, offs = np.random.default_rng(0), []
    for _ in range(10):
        X = np.zeros((n, d + rng.integers(100)), np.float32)
        X[: rng.choice([3, n // 3])] = 10 ** rng.uniform(3, 7)
        X = X if solver == "covariance" else X.T.copy()
        model = gpca.fit(X, 1, solver=solver, center=False, tol=1e-4)
        exact = np.sum(X.astype(float) ** 2) / (len(X) - 1)  # The rank is 1.
        offs.append(model.info.error - 1.5 * abs(model.explained_variance[0] / exact - 1))
    assert np.mean(np.abs(offs)) < 1.5e-6


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_copies_of_a_column_add_up_their_errors(solver):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        distinct = rng.uniform(3, 12) * rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 4))
        distinct *= [1, -1, 1, -1]
        X = np.tile(distinct, 80).astype(np.float32)
        X = X if solver == "covariance" else X.T
        model = gpca.fit(X, 2, solver=solver)
        assert true_error(model, X) <= model.info.error <= 1e-5


def spoil(monkeypatch, owner, name, change, when=lambda *arguments: True):
    """Change what a step returns. The list that comes back gets an entry each time."""
    step, spoilt = getattr(owner, name), []

    def faulty(*arguments):
        result = step(*arguments)
        if not when(*arguments):
            return result
        spoilt.append(name)
        return change(result)

    monkeypatch.setattr(owner, name, faulty)
    return spoilt


def shrunk(matrix, place, by):
    """The matrix with one of its eigenvalues, counted from the largest, smaller by this share."""
    values, vectors = np.linalg.eigh(matrix)
    return matrix - by * values[-1 - place] * np.outer(*[vectors[:, -1 - place]] * 2)


WRONG_PRODUCTS = {
    "all of it": lambda product: product * (1 + 3e-5),
    "one variance": lambda product: shrunk(product, 2, 3e-5),
    "two that cancel": lambda product: shrunk(shrunk(product, 0, 1e-3), 1, -1e-3),
    "one pushed past the cut": lambda product: shrunk(product, 3, 0.9),
    "NaN": lambda product: product * np.nan,
}


@pytest.mark.parametrize("fault", WRONG_PRODUCTS)
@pytest.mark.parametrize("k", [4, 12])
@pytest.mark.parametrize(("solver", "shape"), [("covariance", (9000, 120)), ("gram", (230, 2000))])
def test_a_corrupt_product_still_gets_the_right_answer(solver, shape, k, fault, monkeypatch):
    X = normal(*shape, dtype=np.float32)
    X -= X.mean(axis=0)
    change = WRONG_PRODUCTS[fault]
    spoilt = spoil(monkeypatch, NumpyEngine, "gram", change, lambda _, block: block.dtype == "f4")
    assert_exact(gpca.fit(X, k, solver=solver), X)
    assert spoilt


def test_corrupt_products_in_a_search_still_get_the_right_answer(monkeypatch):
    def is_an_image(_, left, right):
        return left.dtype == "f4" and right.shape[1] == X.shape[1]

    X = normal(3000, 400, dtype=np.float32)
    spoilt = spoil(monkeypatch, NumpyEngine, "multiply", lambda image: image * 1.001, is_an_image)
    X -= X.mean(axis=0)
    assert_exact(gpca.fit(X, 5, solver="krylov"), X)
    assert spoilt


def turned(axes, first, second, angle):
    pair, cos, sin = axes[[first, second]], np.cos(angle), np.sin(angle)
    axes[[first, second]] = [[cos, sin], [-sin, cos]] @ pair
    return axes


WRONG_AXES = {
    "turned to a neighbour": lambda axes: turned(axes, 1, 2, 0.02),
    "turned to the last": lambda axes: turned(axes, 1, -1, 0.02),
    "swapped": lambda axes: turned(axes, 0, 1, np.pi / 2),
    "too long": lambda axes: axes * (1 + 1e-7),
    "NaN": lambda axes: axes * np.nan,
}


@pytest.mark.parametrize("fault", WRONG_AXES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("solver", "shape"), [("covariance", (9000, 120)), ("gram", (200, 3000))])
def test_a_corrupt_eigenvector_still_gets_the_right_answer(
    solver, shape, dtype, fault, monkeypatch
):
    X = normal(*shape, dtype=dtype)
    spoilt = spoil(monkeypatch, NumpyEngine, "eigh", lambda it: (it[0], WRONG_AXES[fault](it[1])))
    assert_exact(gpca.fit(X, 30, solver=solver), X)
    assert spoilt


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
def test_a_corrupt_refinement_is_never_returned(solver, monkeypatch):
    X = with_singular_values(300, 18, np.append(np.linspace(1, 0.5, 16), [2e-7, 1e-7]))
    spoilt = spoil(
        monkeypatch, refine, "_orthonormal", lambda it: (it[0], turned(it[1], 0, -1, 0.1))
    )
    assert_exact(gpca.fit(X, solver=solver), X)
    assert spoilt


@pytest.mark.parametrize(("gap", "coupling"), itertools.product([0, 1e-6, 1e-2], [1e-7, 1e-4]))
def test_the_mismatch_bounds_what_a_coupling_does_to_the_values(gap, coupling):
    values, excess = np.array([1 + gap, 1]), np.array([[1e-9, coupling], [coupling, 0]])
    moved = abs(np.linalg.eigvalsh(np.diag(values) + excess)[::-1] - values)
    with np.errstate(all="ignore"):
        bound = mismatch(np, excess, abs(values[:, None] - values))
    assert np.all(moved <= bound + 1e-15)
    assert np.all(bound <= 2 * moved + 2e-9)
