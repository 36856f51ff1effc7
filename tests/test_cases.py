"""Cases with known answers, most of which some other library gets wrong."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import (
    assert_exact,
    assert_orthonormal,
    exact,
    with_peak_memory,
    with_singular_values,
)

Z = np.random.default_rng(0).standard_normal((2000, 3)) * [3, 2, 1]
COVARIANCE = np.array([[3.51818182, -13.52454545], [-13.52454545, 55.58878788]])


@pytest.fixture(scope="module")
def wine():
    X, y = pytest.importorskip("sklearn.datasets").load_wine(return_X_y=True)
    split = pytest.importorskip("sklearn.model_selection").train_test_split
    return split(X, y, test_size=0.3, stratify=y, random_state=0)


def test_wine_has_the_known_variances(wine, backend, solver):
    model = gpca.fit(backend.array(wine[0]), scale="standard", solver=solver)
    assert (model.n_components, model.n_samples) == (13, 124)
    assert_allclose(model.explained_variance[:3], [4.84274532, 2.41602459, 1.54845825], atol=1e-8)
    assert_allclose(model.explained_variance_ratio[:2], [0.36951469, 0.18434927], atol=1e-8)


def test_two_wine_components_classify_50_of_54(wine, backend, solver):
    train, test, train_labels, test_labels = wine
    model = gpca.fit(backend.array(train), 2, scale="standard", solver=solver)
    train, test = (backend.host(model.transform(backend.array(X))) for X in (train, test))
    classifier = pytest.importorskip("sklearn.linear_model").LogisticRegression()
    assert train.shape == (124, 2)
    assert np.sum(classifier.fit(train, train_labels).predict(test) == test_labels) == 50


def assert_two_feature_answer(model):
    assert_allclose(model.explained_variance, [58.892032, 0.214938], atol=1e-6)
    assert_allclose(model.explained_variance_ratio, [0.9964, 0.0036], atol=5e-5)
    slopes = model.components[:, 0] / model.components[:, 1]
    assert_allclose(slopes, [-0.24424066, 4.09432244], atol=1e-7)


def test_two_features_have_the_known_answer_from_their_covariance():
    assert_two_feature_answer(gpca.fit(gpca.Moments.from_covariance(COVARIANCE, n_samples=12)))


def test_two_features_are_projected_on_unit_axes(backend, solver):
    X = with_singular_values(12, 2, [11**0.5] * 2) @ np.linalg.cholesky(COVARIANCE).T + [5, -3]
    model = gpca.fit(backend.array(X), solver=solver)
    assert_two_feature_answer(model)
    scores = backend.host(model.transform(backend.array(X)))
    assert scores[:, 0].var(ddof=1) == pytest.approx(58.892032, abs=1e-6)


def rows_of_z(solver):
    return Z[:200] if solver == "gram" else Z  # Gram decomposes a matrix of rows by rows.


@pytest.mark.parametrize("offset", [1_000, 10_000])
def test_float32_far_from_zero_is_exact_and_so_are_its_scores(offset, backend, solver):
    X = (rows_of_z(solver) + offset).astype(np.float32)
    model, truth = gpca.fit(backend.array(X), solver=solver), exact(X)
    assert_exact(model, X)
    scores = backend.host(model.transform(backend.array(X)))
    assert_allclose(scores, truth.scaled @ truth.components.T, atol=1e-5)


def test_a_few_components_of_noise_are_exact(backend, solver):
    X = np.random.default_rng(1).standard_normal((600, 120))
    model = gpca.fit(backend.array(X), 5, solver=solver)
    assert_exact(model, X)
    assert np.all(np.sum(model.components * exact(X).components[:5], axis=1) > 0.999)


def test_a_stream_of_noise_is_exact(backend):
    X = np.random.default_rng(1).standard_normal((600, 120))
    assert_exact(gpca.fit(map(backend.array, np.split(X, 20)), 5), X)


def test_nine_decades_of_singular_values_are_exact_and_whiten(backend, solver):
    X = with_singular_values(200 if solver == "gram" else 1000, 10, np.logspace(0, -9, 10))
    model = gpca.fit(backend.array(X), whiten=True, solver=solver)
    assert_exact(model, X)
    assert_allclose(np.cov(backend.host(model.transform(backend.array(X))).T), np.eye(10), 0, 1e-5)


def test_nine_decades_of_singular_values_are_exact_as_a_stream(backend):
    X = with_singular_values(1000, 10, np.logspace(0, -9, 10))
    assert_exact(gpca.fit(map(backend.array, np.split(X, 4))), X)


def test_six_decades_of_singular_values_warn_as_a_stream_of_float32(backend):
    X = with_singular_values(1000, 10, np.logspace(0, -6, 10)).astype(np.float32)
    with pytest.warns(gpca.AccuracyWarning, match="one pass.*list of batches"):
        gpca.fit(map(backend.array, np.split(X, 4)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_off_the_fitted_plane_score_zero_on_the_null_axis(dtype, backend, solver):
    X = rows_of_z(solver).astype(dtype)
    X[:, 2] = X[:, 0] + X[:, 1]
    model = gpca.fit(backend.array(X), whiten=True, solver=solver)
    scores = backend.host(model.transform(backend.array(Z[:50].astype(dtype))))
    assert model.explained_variance[2] == 0
    assert_array_equal(scores[:, 2], 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize(
    ("size", "dtype"), [(1e-20, np.float64), (1e-20, np.float32), (1e20, np.float32)]
)
def test_tiny_and_huge_values_whiten_to_unit_variance(size, dtype, backend, solver):
    X = (rows_of_z(solver) * size).astype(dtype)
    model = gpca.fit(backend.array(X), whiten=True, solver=solver)
    assert_exact(model, X)
    scores = backend.host(model.transform(backend.array(X)))
    assert_allclose(scores.var(axis=0, ddof=1, dtype=np.float64), 1, rtol=1e-5)


@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_constant_data_has_ratios_of_zero(scale, backend, solver):
    X = backend.array(np.ones((20, 3)))
    model = gpca.fit(X, scale=scale, whiten=True, solver=solver)
    assert_array_equal(model.explained_variance_ratio, 0)
    assert_array_equal(model.scale, 1)
    assert_array_equal(backend.host(model.transform(X)), 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize("scale", ["standard", "correlation", "minmax"])
def test_a_constant_column_has_scale_one(scale, backend, solver):
    X = np.column_stack([Z[:70], np.full(70, 0.1)])
    model = gpca.fit(backend.array(X), scale=scale, solver=solver)
    assert (model.scale[3], model.explained_variance[3]) == (1, 0)
    assert_exact(model.truncate(3), X, scale=scale)


@pytest.mark.parametrize("cuts", [[1], [0, 500, 500], [999, 1998]])
@pytest.mark.parametrize("kind", [list, iter])
def test_single_empty_and_short_batches_equal_one_array(cuts, kind, backend):
    model = gpca.fit(kind([backend.array(batch) for batch in np.split(Z, cuts)]))
    assert model.n_samples == len(Z)
    assert_exact(model, Z, tol=1e-12)


def test_more_than_two_to_the_31_elements_are_exact():
    tile = np.random.default_rng(2).standard_normal((2**14, 8), np.float32)
    copies = 2**14 + 1
    X = np.broadcast_to(tile, (copies, *tile.shape))
    assert X.size > 2**31
    model = gpca.fit(X, 3, feature_axis=-1)
    assert model.n_samples == copies * len(tile)
    assert_exact(model, tile, weights=np.full(len(tile), copies))


def test_counts_whose_product_passes_two_to_the_31_are_exact(backend):
    X = np.random.default_rng(3).standard_normal((150_000, 2)) + np.arange(150_000)[:, None] / 1e5
    assert_exact(gpca.fit(map(backend.array, np.split(X, 3))), X)


def test_more_than_two_to_the_63_rows_can_be_counted():
    moments = gpca.Moments().update(Z)
    for _ in range(60):
        moments = moments + moments
    model = gpca.Model.from_bytes(gpca.fit(moments).to_bytes())
    assert model.n_samples == len(Z) * 2**60
    assert_exact(model, Z, weights=np.full(len(Z), 2.0**60))


def test_a_read_only_float16_memory_map_is_read_in_blocks(tmp_path):
    tile, copies = (Z @ np.random.default_rng(4).standard_normal((3, 32))).astype(np.float16), 500
    np.save(tmp_path / "X.npy", np.tile(tile, (copies, 1)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model, peak = with_peak_memory(lambda: gpca.fit(X, 3))
    assert peak < X.nbytes
    assert_exact(model, tile, weights=np.full(len(tile), copies))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_depend_on_neither_the_batch_nor_earlier_calls(dtype, backend):
    X = (Z[:20] + 100).astype(dtype)
    model = gpca.fit(X, scale="standard", whiten=True)
    before = model.to_bytes()
    first, second = (backend.host(model.transform(backend.array(X))) for _ in range(2))
    singly = [backend.host(model.transform(backend.array(row[None])))[0] for row in X]
    assert_array_equal(first, second)
    assert_allclose(singly, first, rtol=0, atol=16 * np.finfo(dtype).eps)
    assert model.to_bytes() == before


def test_float32_pixels_of_two_values_are_exact(backend, solver):
    rng = np.random.default_rng(5)
    shape = (64, 40_000) if solver == "gram" else (40_000, 64)
    X = (rng.random(shape) < np.linspace(0.05, 0.6, shape[1])) * np.float32(1 / 255)
    assert_exact(gpca.fit(backend.array(X), 5, solver=solver), X)


def test_small_float32_variances_beside_a_large_one_are_exact(backend, solver):
    singular = np.append(1, np.linspace(1.1e-3, 0.9e-3, 39))
    X = with_singular_values(200 if solver == "gram" else 5000, 40, singular).astype(np.float32)
    assert_exact(gpca.fit(backend.array(X), 5, solver=solver), X)


def test_uint8_pixels_do_not_wrap(backend, solver):
    X = np.random.default_rng(6).integers(0, 256, (150, 20), np.uint8)
    model, truth = gpca.fit(backend.array(X), solver=solver), exact(X)
    assert_exact(model, X)
    scores = backend.host(model.transform(backend.array(X)))
    assert_allclose(scores, truth.scaled @ model.components.T, atol=1e-10)


def test_200_000_columns_need_no_covariance():
    rng = np.random.default_rng(7)
    tile, copies = rng.standard_normal((200, 1000), np.float32), 200
    model = gpca.fit(np.tile(tile, copies), 5)
    assert_allclose(model.explained_variance, copies * exact(tile).variances[:5], rtol=1e-5)
    assert_orthonormal(model.components)


def test_unsorted_and_duplicate_sparse_indices_equal_the_dense_values(solver):
    sparse, rng = pytest.importorskip("scipy.sparse"), np.random.default_rng(8)
    parts = rng.standard_normal(1000), rng.integers(0, 12, 1000), np.arange(0, 1001, 10)
    X = sparse.csr_array(parts, shape=(100, 12))
    assert not X.has_canonical_format
    model = gpca.fit(X, 4, scale="standard", solver=solver)
    assert_exact(model, X.toarray(), scale="standard")


def test_a_pickle_opens_with_numpy_alone(backend):
    X = backend.array(Z)
    script = """if True:
        import pickle, sys
        import gpca
        model, moments = pickle.load(sys.stdin.buffer)
        print(model.transform([1.0, 2.0, 3.0]).shape, gpca.fit(moments).n_samples)
        assert not {"cupy", "torch", "scipy", "array_api_strict"} & set(sys.modules)
    """
    saved = pickle.dumps((gpca.fit(X), gpca.Moments().update(X)))
    run = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True)
    assert (run.returncode, run.stdout.strip()) == (0, b"(3,) 2000"), run.stderr.decode()
