"""The accuracy promise: the estimate, the repair, null axes and the warning."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import (
    assert_exact,
    assert_orthonormal,
    exact,
    normal,
    true_error,
    with_singular_values,
)

# Large enough for float32 products and for the partial eigensolver.
N, D, K = 7000, 384, 6
REFERENCE_ERROR = 1e-13


@functools.cache
def base(n, d):
    return normal(n, d)


def spiked(rng, n, d):
    return rng.standard_normal((n, 1)) * rng.standard_normal(d)


KINDS = {
    "normal": lambda rng, n, d: base(n, d),
    "offset": lambda rng, n, d: base(n, d) + 300,
    "two values": lambda rng, n, d: (rng.random((n, d)) < rng.random(d)) / 255,
    "one spike": lambda rng, n, d: spiked(rng, n, d) + base(n, d) / 300,
    "one huge column": lambda rng, n, d: base(n, d) * np.append(np.ones(d - 1), 1e6),
    "one huge row": lambda rng, n, d: base(n, d) * np.append(1e5, np.ones(n - 1))[:, None],
    "drift": lambda rng, n, d: base(n, d) + np.arange(n)[:, None] / n * 50,
    "rectified": lambda rng, n, d: np.maximum(base(n, d), 0),
    "overflowing squares": lambda rng, n, d: base(n, d) * 1e20,
    "underflowing squares": lambda rng, n, d: base(n, d) * 1e-21,
}


@functools.lru_cache(maxsize=3)
def large(kind):
    X = KINDS[kind](np.random.default_rng(0), N, D).astype(np.float32)
    return X, exact(X).variances[:K]


@pytest.mark.parametrize("route", ["covariance", "krylov", "stream"])
@pytest.mark.parametrize("kind", KINDS)
def test_large_float32_data_meets_tol_and_the_estimate_errs_high(kind, route):
    X, truth = large(kind)
    model = gpca.fit(iter(np.split(X, 2)), K) if route == "stream" else gpca.fit(X, K, solver=route)
    error = np.abs(model.explained_variance / truth - 1).max()
    assert error - REFERENCE_ERROR <= model.info.error <= 1e-5
    assert_orthonormal(model.components)


@pytest.mark.parametrize("kind", KINDS)
def test_wide_float32_data_meets_tol_and_the_estimate_errs_high(kind):
    X = KINDS[kind](np.random.default_rng(0), D, N).astype(np.float32)
    model = gpca.fit(X, K, solver="gram")
    truth = exact(np.linalg.qr(X.T.astype(np.float64), "r").T).variances[:K]
    error = np.abs(model.explained_variance / truth - 1).max()
    assert error - 100 * REFERENCE_ERROR <= model.info.error <= 1e-5
    assert_orthonormal(model.components)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_the_float32_repair_works_on_every_backend(backend, solver):
    X, truth = large("one spike")
    model = gpca.fit(backend.array(X), K, solver=solver)
    assert_allclose(model.explained_variance, truth, rtol=1e-5)


@pytest.mark.parametrize("kind", ["normal", "one spike"])
def test_single_precision_moments_are_float64_on_a_cpu(kind):
    single, double = (
        gpca.Moments(precision=p).update(large(kind)[0]) for p in ("single", "double")
    )
    assert_array_equal(single.covariance(), double.covariance())


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("tol", [1e-2, 1e-8, 1e-11])
def test_any_reachable_tol_is_met(tol, solver):
    X, truth = large("normal")
    model = gpca.fit(X, K, tol=tol, solver=solver)
    assert_allclose(model.explained_variance, truth, rtol=tol)
    assert model.info.error <= tol


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize(
    "options",
    [{"scale": "standard"}, {"center": False}, {"weights": np.logspace(-8, 4, N)}],
    ids=["standard", "uncentred", "weighted"],
)
def test_options_keep_the_promise_on_large_float32_data(options, solver):
    X, _ = large("offset")
    arguments = {"sample_weight" if key == "weights" else key: v for key, v in options.items()}
    assert_exact(gpca.fit(X, K, solver=solver, **arguments), X, **options)


def test_an_unreachable_tol_warns(solver):
    with pytest.warns(gpca.AccuracyWarning, match="larger tol"):
        model = gpca.fit(normal(100, 8), tol=1e-18, solver=solver)
    assert model.info.error > 1e-18


@pytest.mark.parametrize("k", [4, 9, None])
@pytest.mark.parametrize(
    "singular",
    [np.logspace(0, -9, 12), np.append([1, 0.5], np.linspace(1.001e-8, 1e-8, 10))],
    ids=["graded", "clustered"],
)
def test_the_repair_resolves_small_variances_on_either_side_of_k(singular, k, backend, solver):
    X = with_singular_values(80, 12, singular)
    assert_exact(gpca.fit(backend.array(X), k, solver=solver), X)


def test_the_repair_does_not_hang_on_lucky_rounding(solver):
    for seed in range(60):
        X = with_singular_values(80, 12, np.logspace(0, -9, 12), seed)
        assert_exact(gpca.fit(X, solver=solver), X)


def test_the_repair_resolves_wide_data(backend, solver):
    X = with_singular_values(12, 80, np.logspace(0, -9, 11))
    model = gpca.fit(backend.array(X), solver=solver)
    assert_exact(model.truncate(11), X)
    assert model.explained_variance[11] == 0
    assert_orthonormal(model.components)


def test_a_list_of_batches_resolves_what_one_pass_can_not():
    X = with_singular_values(300, 10, np.logspace(0, -9, 10))
    model = gpca.fit(np.split(X, 3), solver="covariance")
    assert_exact(model, X)


@pytest.mark.parametrize("route", ["covariance", "gram", "krylov", "stream"])
def test_columns_in_very_different_units_are_exact(route, backend):
    X = (normal(120, 7) * np.logspace(8, -4, 7))[:, [3, 6, 0, 5, 1, 4, 2]]
    mixed = backend.array(X)
    model = gpca.fit(iter([mixed])) if route == "stream" else gpca.fit(mixed, solver=route)
    assert_allclose(model.explained_variance, exact(X).variances, rtol=1e-5)


@pytest.mark.parametrize("decades", range(2, 7))
def test_a_stream_either_meets_tol_or_warns(decades):
    X = with_singular_values(500, 8, np.logspace(0, -decades, 8))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gpca.AccuracyWarning)
        model = gpca.fit(iter(np.split(X, 5)))
    assert true_error(model, X) <= model.info.error
    assert bool(caught) == (model.info.error > 1e-5)


@pytest.mark.parametrize("size", [1e12, 1e15, 1e17])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n", "d", "k"), [(20, 3, 2), (200, 50, 25), (20, 150, 8)])
def test_variances_beside_a_vast_column_meet_tol_or_warn(n, d, k, center, size, solver):
    X = normal(n, d)
    column = X[:, 1] - X[:, 1].mean() if center else np.ones(n)
    X[:, 1] = size * column
    rest = np.delete(X, 1, axis=1)
    rest -= np.outer(column, column @ rest) / (column @ column)  # What the column can't explain.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gpca.AccuracyWarning)
        model = gpca.fit(X, k, center=center, solver=solver)
    error = np.abs(model.explained_variance[1:] / exact(rest).variances[: k - 1] - 1).max()
    assert error <= max(model.info.error, 1e-13), model.info  # The reference's own error.
    assert bool(caught) == (model.info.error > 1e-5)
    if solver == "covariance" or size == 1e12:
        assert not caught


def test_the_warning_points_at_the_caller():
    with pytest.warns(gpca.AccuracyWarning) as caught:
        gpca.fit(normal(100, 8), tol=1e-18)
    assert [warning.filename for warning in caught] == [__file__]


def deficient(kind):
    """Ordinary rows of 8 columns with null axes, and their rank."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((90, 8))
    return {
        "low rank": (X[:, :3] @ rng.standard_normal((3, 8)), 3),
        "low rank, offset": (X[:, :3] @ rng.standard_normal((3, 8)) + 1000, 3),
        "one-hot": (np.eye(8)[np.arange(90) ** 2 // 7 % 8], 7),
        "shares": (np.exp(X) / np.exp(X).sum(axis=1, keepdims=True), 7),
        "repeated columns": (np.tile(X[:, :4], 2), 4),
        "repeated rows": (np.tile(X[:3], (30, 1)), 2),
        "few rows": (X[:5], 4),
        "empty columns": (X * [0, 1, 1, 0, 1, 1, 1, 0], 5),
    }[kind]


@pytest.mark.parametrize("route", ["covariance", "gram", "krylov", "stream"])
@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kind",
    ["low rank", "low rank, offset", "one-hot", "shares", "repeated columns", "repeated rows",
     "few rows", "empty columns"],
)  # fmt: skip
def test_null_axes_are_zero_orthonormal_and_silent(kind, dtype, scale, route):
    X, rank = deficient(kind)
    X = X.astype(dtype)
    data, solver = (iter([X[:2], X[2:]]), "auto") if route == "stream" else (X, route)
    model = gpca.fit(data, scale=scale, whiten=True, solver=solver)
    assert_exact(model.truncate(rank), X, scale=scale)
    assert_array_equal(model.explained_variance[rank:], 0)
    assert_array_equal(model.transform(normal(10, 8))[:, rank:], 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_large_float32_data_of_low_rank_has_null_axes(solver):
    rng = np.random.default_rng(2)
    X = (rng.standard_normal((N, 3)) @ rng.standard_normal((3, D))).astype(np.float32)
    model = gpca.fit(X, K, solver=solver)
    assert_exact(model.truncate(3), X)
    assert_array_equal(model.explained_variance[3:], 0)
    assert_orthonormal(model.components)


def test_a_small_variance_above_the_rounding_is_not_null(backend, solver):
    X = normal(100, 3)
    X[:, 2] = X[:, 0] + X[:, 1] + 1e-5 * X[:, 2]
    X = X.astype(np.float32)
    assert_exact(gpca.fit(backend.array(X), solver=solver), X)


def test_an_axis_is_null_only_if_every_later_one_is(solver):
    rng = np.random.default_rng(3)
    X = (rng.standard_normal((100, 3)) * [10, 0.1, 1e-3] + [0, 1e6, 0]).astype(np.float32)
    assert_exact(gpca.fit(X, solver=solver), X)
    assert_exact(gpca.fit(X, 2, solver=solver), X)


def test_float16_fits_as_its_float32_copy_does(solver):
    X = (normal(100, 6) + 30).astype(np.float16)
    model, wider = (gpca.fit(values, solver=solver) for values in (X, X.astype(np.float32)))
    assert_allclose(model.explained_variance, wider.explained_variance, rtol=1e-12)
    assert_exact(model, X)


def test_a_dtype_too_coarse_for_the_offset_warns(backend, solver):
    X = (0.3 * np.random.default_rng(4).standard_normal((100, 3)) + 1e7).astype(np.float32)
    with pytest.warns(gpca.AccuracyWarning, match="too coarse.*Subtract the offset"):
        model = gpca.fit(backend.array(X), solver=solver)
    assert_array_equal(model.explained_variance, 0)


def test_one_column_too_coarse_for_its_offset_warns_and_the_advice_mends_it(backend, solver):
    X = np.random.default_rng(0).integers([0, 10**7], [4, 10**7 + 2], (200, 2)).astype(np.float32)
    with pytest.warns(gpca.AccuracyWarning, match=r"\d+% of the variance.*Subtract the offset"):
        gpca.fit(backend.array(X), solver=solver)
    for mended in (X - X.min(axis=0), X.astype(np.float64)):
        model = gpca.fit(backend.array(mended), solver=solver)
        assert true_error(model, X) <= 1e-5


@pytest.mark.parametrize("offset", [2**24, 1_700_000_000_000])
def test_large_integers_are_not_narrowed(offset, backend, solver):
    X = np.random.default_rng(5).integers(0, 10, (100, 4)) + offset
    assert_exact(gpca.fit(backend.array(X), solver=solver), X)


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_float64_of_extreme_size_is_exact(size, backend, solver):
    X = normal(60, 20) * size
    assert_exact(gpca.fit(backend.array(X), 3, solver=solver), X)


@pytest.mark.parametrize("name", ["digits", "breast_cancer", "wine", "diabetes"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [list, iter])
def test_real_data_is_exact_and_never_warns(name, dtype, kind):
    X = getattr(pytest.importorskip("sklearn.datasets"), f"load_{name}")().data.astype(dtype)
    model = gpca.fit(kind(np.array_split(X, 7)))
    assert_exact(model.truncate(np.count_nonzero(X.std(axis=0))), X)
