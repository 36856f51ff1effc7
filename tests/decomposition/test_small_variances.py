"""Small variances below large ones, which the covariance alone leaves unresolved."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_orthonormal, exact, of_rank, true_error, with_singular_values


def test_the_axes_after_a_low_rank_are_null(backend):
    X = of_rank(4000, 200, rank=5)
    model = gpca.fit(backend.array(X), 10, solver="covariance")
    assert_allclose(model.explained_variance[:5], exact(X).variances[:5], rtol=1e-5)
    assert_array_equal(model.explained_variance[5:], 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize("size", [1e-2, 1e-4, 2e-5])
def test_a_faint_axis_is_not_taken_for_null(size, solver):
    X, rng = of_rank(1200, 400, rank=5), np.random.default_rng(1)
    X += (size * np.outer(rng.standard_normal(1200), rng.standard_normal(400))).astype(np.float32)
    model = gpca.fit(X, 8, solver=solver)
    assert_allclose(model.explained_variance[:6], exact(X).variances[:6], rtol=1e-5)


@pytest.mark.parametrize("noise", [0.3, 0.01, 1e-4])
def test_noise_below_large_axes_is_resolved(noise, solver):
    X = of_rank(700, 600, rank=10, noise=noise)
    model = gpca.fit(X, 14, solver=solver)
    # The SVD that is compared with has an error of its own, about 1e-11 at the least noise.
    assert true_error(model, X) - 1e-11 <= model.info.error <= 1e-5
    assert_orthonormal(model.components)


@pytest.mark.parametrize("stuck", [0, 0.05])
@pytest.mark.parametrize("offset", [0, 1, 100])
@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard"}, {"sample_weight": np.arange(4000) % 4}]
)
def test_the_error_of_a_steep_float32_spectrum_is_within_its_estimate(options, offset, stuck):
    X = with_singular_values(4000, 240, np.arange(1, 241) ** -1.25)
    X[: int(stuck * len(X))] = X[-1]
    X = (X / X.std() + offset).astype(np.float32)
    model = gpca.fit(X, 0.998, solver="covariance", **options)
    expected = exact(X, scale=options.get("scale"), weights=options.get("sample_weight")).variances
    errors = model.explained_variance / expected[: model.n_components] - 1
    assert np.abs(errors).max() - 1e-12 <= model.info.error <= 1e-5
    assert_orthonormal(model.components)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [1e-20, 1e-21, 1e-22, 1e-23])
def test_a_column_far_smaller_than_the_rest_is_resolved_in_one_pass(size, seed):
    X = np.random.default_rng(seed).standard_normal((60, 5)) @ (np.eye(5) + 0.5)
    covariance = np.cov(X.T)
    X[:, 2] *= size
    model = gpca.fit(gpca.Moments().update(X))
    unexplained = size**2 / np.linalg.inv(covariance)[2, 2]
    assert_allclose(model.explained_variance[-1], unexplained, rtol=1e-5)
