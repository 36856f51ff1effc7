"""The rule by which a search stops: plateaus and clusters must not hide a larger variance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from benchmarks.campaign.__main__ import main as campaign
from gpca._decomposition.eigensolvers.lanczos.bounds import least_overlap
from tests.reference import with_singular_values


def with_variances(variances):
    """Centred rows whose columns are uncorrelated, and have exactly these variances."""
    half = np.diag(np.sqrt(variances * (2 * len(variances) - 1) / 2))
    return np.vstack([half, -half])


def plateau(size, n_small, *above):
    """Variances of 1, after those given and before some small ones."""
    ones = np.ones(size - n_small - len(above))
    return np.concatenate([above, ones, np.linspace(0.5, 0.01, n_small)])


@pytest.mark.parametrize("n_small", [10, 28, 44])
@pytest.mark.parametrize("solver", ["auto", "covariance", "krylov"])
def test_a_variance_just_above_a_plateau_is_found(n_small, solver):
    model = gpca.fit(with_variances(plateau(2000, n_small, 1.001)), 1, solver=solver)
    assert_allclose(model.explained_variance, [1.001], rtol=1e-5)
    assert model.components[0, 0] > 0.99


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("above", [(1.00003,), (1.0001, 1.0001), (30, 5, 1.001), (1.01,) * 20])
def test_no_start_or_precision_misses_it(above, dtype, seed):
    variances, count = plateau(600, 12, *above), len(above) + seed % 2
    X = with_variances(variances).astype(dtype)
    model = gpca.fit(X, count, solver="krylov", seed=seed)
    assert_allclose(model.explained_variance, variances[:count], rtol=1e-5)


def test_a_plateau_hides_nothing_on_any_backend(backend):
    X = backend.array(with_variances(plateau(300, 10, 1.001)))
    assert_allclose(gpca.fit(X, 1, solver="krylov").explained_variance, [1.001], rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_balanced_classes_do_not_hide_a_slightly_larger_pair(solver):
    sparse = pytest.importorskip("scipy.sparse")
    counts = np.concatenate([[1001, 1001], np.full(588, 1000), np.arange(10, 500, 49)])
    X = sparse.eye_array(len(counts), format="csr")[np.repeat(np.arange(len(counts)), counts)]
    scatter = np.diag(counts) - np.outer(counts, counts) / counts.sum()
    largest = np.linalg.eigvalsh(scatter)[-1] / (counts.sum() - 1)
    assert_allclose(gpca.fit(X, 1, solver=solver).explained_variance, [largest], rtol=1e-5)


@pytest.mark.parametrize("freedom", [4, 8, 12])
def test_the_start_is_assumed_to_have_no_more_of_an_axis_than_the_stated_risk_allows(freedom):
    chance = pytest.importorskip("scipy.stats").chi(freedom).cdf(least_overlap(freedom))
    assert 1e-7 < chance <= 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1500, 1000), (1000, 1500)])
def test_a_fraction_of_sparse_noise_gives_the_right_count(shape, dtype):
    X = pytest.importorskip("scipy.sparse").random(*shape, 0.01, "csr", dtype, random_state=0)
    model = gpca.fit(X, 0.15, solver="krylov")
    variances = np.linalg.eigvalsh(np.cov(X.toarray().T))[::-1]
    assert model.n_components == np.sum(variances.cumsum() <= 0.15 * variances.sum()) + 1
    assert model.explained_variance == pytest.approx(variances[: model.n_components], rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fraction_counts_copies_of_a_variance_that_null_axes_hide_at_first(dtype):
    X = with_singular_values(600, 500, np.ones(90)).astype(dtype)
    model = gpca.fit(X, 0.85, solver="krylov")
    assert model.explained_variance == pytest.approx(np.full(77, 1 / 599), rel=1e-5)


def test_a_fraction_is_reached_on_a_plateau_that_stalls_float32():
    # This draw has 234 × 3,127 float32 numbers, whose variances differ only by their rounding.
    assert campaign(["--first", "103033", "--fits", "1"]) == 0
