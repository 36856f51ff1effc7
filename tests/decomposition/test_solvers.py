"""Spectra that trouble iterative methods, and the limits of memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from gpca._backends.base import Engine
from gpca._decomposition.eigensolvers import lanczos
from tests.reference import (
    Reader,
    assert_exact,
    assert_orthonormal,
    exact,
    normal,
    true_error,
    with_peak_memory,
    with_singular_values,
)

GIB = 2**30


@pytest.fixture
def limit_memory(monkeypatch):
    return lambda size: monkeypatch.setattr(Engine, "free_memory", lambda self: size)


SPECTRA = {
    "flat": np.ones(150),
    "nearly flat": np.linspace(1.001, 1, 150),
    "40 repeats": np.append(np.full(40, 2), np.linspace(1, 0.1, 110)),
    "40 near repeats": np.append(np.linspace(2.0002, 2, 40), np.linspace(1, 0.1, 110)),
    "repeats after a few": np.concatenate([[9, 7, 5], np.full(20, 2), np.linspace(1.9, 0.1, 127)]),
    "17 repeats": np.append(np.full(17, 2), 1.5 / np.arange(1, 134)),
    "two plateaus": np.repeat([3, 2, 0.1], [18, 18, 114]),
    "repeats then nothing": np.append(np.ones(35), np.zeros(115)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_flat_and_repeated_variances_are_all_found(spectrum, dtype, solver):
    X = with_singular_values(250, 400, SPECTRA[spectrum]).astype(dtype)
    model = gpca.fit(X, 30, solver=solver)
    assert_allclose(model.explained_variance, SPECTRA[spectrum][:30] ** 2 / 249, rtol=1e-5)
    scores = model.transform(X.astype(np.float64))
    assert_allclose(scores.var(axis=0, ddof=1), model.explained_variance, rtol=1e-5)
    assert_orthonormal(model.components)


def test_krylov_finds_repeats_on_every_backend(backend):
    X = with_singular_values(200, 300, SPECTRA["40 repeats"])
    assert_exact(gpca.fit(backend.array(X), 30, solver="krylov"), X)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize(("repeats", "k"), [(17, 18), (24, 20), (40, 41)])
def test_repeats_are_found_in_a_matrix_far_wider_than_the_basis(repeats, k, solver):
    deviations = np.append(np.full(repeats, 2), 1.5 / np.arange(1, 701 - repeats) ** 0.5)
    X = np.vstack([np.diag(deviations), -np.diag(deviations)])
    model = gpca.fit(X, k, solver=solver)
    assert_allclose(model.explained_variance, 2 * deviations[:k] ** 2 / 1399, rtol=1e-5)


@pytest.fixture
def impatient_krylov(monkeypatch):
    """Noise, with too few products allowed for Krylov to resolve it."""
    monkeypatch.setattr(lanczos, "_PATIENCE", 0.3)
    return np.random.default_rng(0).standard_normal((400, 300))


def test_a_forced_krylov_that_stalls_warns(impatient_krylov):
    with pytest.warns(gpca.AccuracyWarning, match="stalled.*solver='auto'"):
        model = gpca.fit(impatient_krylov, 5, solver="krylov")
    assert model.info.error >= true_error(model, impatient_krylov) > 1e-5
    assert_orthonormal(model.components)


@pytest.mark.parametrize("fraction", [0.3, 0.9, 0.999])
def test_a_fraction_gives_the_same_count_with_every_solver(fraction, solver):
    X = normal(220, 200)
    variances = exact(X).variances
    model = gpca.fit(X, fraction, solver=solver)
    assert model.n_components == np.sum(variances.cumsum() <= fraction * variances.sum()) + 1
    assert_exact(model, X)


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (2, 50), (50, 1), (17, 16), (16, 17), (33, 33)])
@pytest.mark.parametrize("center", [True, False])
def test_the_smallest_shapes_work(shape, center, backend, solver):
    X = normal(*shape)
    model = gpca.fit(backend.array(X), center=center, solver=solver)
    rank = min(shape[0] - center, shape[1])
    assert model.components.shape == (min(shape), shape[1])
    assert_exact(model.truncate(rank), X, center=center)
    assert_array_equal(model.explained_variance[rank:], 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_wide_weighted_data_is_exact_across_blocks_of_columns(scale, backend):
    X, weights = normal(40, 20_000, dtype=np.float32) + 5, np.arange(40) % 4
    model = gpca.fit(backend.array(X), 5, scale=scale, sample_weight=weights, solver="gram")
    assert_exact(model, X, scale=scale, weights=weights)


@pytest.mark.parametrize(
    ("shape", "options", "remedy"),
    [
        ((10**6, 10**6), {}, r"fewer components, as with n_components=\d"),
        ((10**6, 10**6), {"missing": "drop"}, r"fewer components, as with n_components=\d"),
        (
            (10**6, 10**6),
            {"n_components": "gavish-donoho"},
            r"fewer components, as with n_components=\d",
        ),
        ((300, 200_000), {"n_components": 5, "solver": "covariance"}, "solver='auto'"),
        ((10**6, 10), {"n_components": 5, "solver": "gram"}, "solver='auto'"),
    ],
)
def test_too_large_a_request_is_refused_before_any_reading(shape, options, remedy, limit_memory):
    limit_memory(16 * GIB)
    X = Reader(np.broadcast_to(np.float32(1), shape))
    with pytest.raises(ValueError, match=rf"needs about [\d,.]+ GiB.*is free.*{remedy}"):
        gpca.fit(X, **options)
    assert not X.reads


def test_a_stream_too_wide_for_a_covariance_is_refused_at_its_first_batch():
    batches = iter([np.zeros((2, 10**6), np.float32)] * 3)
    with pytest.raises(ValueError, match=r"GiB.*list of batches"):
        gpca.fit(batches, 2)
    assert len(list(batches)) == 2


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_a_solver_that_rereads_refuses_a_stream_without_consuming_it(solver):
    batches = iter(np.split(normal(30, 4), 3))
    with pytest.raises(ValueError, match=r"only once.*list of batches"):
        gpca.fit(batches, 2, solver=solver)
    assert len(list(batches)) == 3


def test_a_fit_stays_within_the_memory_that_is_free(limit_memory):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2500, 5)) @ rng.standard_normal((5, 2500)) + rng.random((2500, 2500))
    limit_memory(X.nbytes)
    _, peak = with_peak_memory(lambda: gpca.fit(X, 5))
    assert peak < X.nbytes
