"""Values and dtypes that CuPy itself mishandles."""

import numpy as np
import pytest

import gpca
from tests.gpu.test_gpu import assert_scores, host, place, thin  # noqa: F401
from tests.reference import assert_exact, normal

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def sparse():
    return pytest.importorskip("cupyx.scipy.sparse")


def faint(size, rows=600):
    """Normal float32 of this size. Below 1.2e-38 it is denormal, which CuPy's kernels read as 0."""
    return (np.random.default_rng(0).standard_normal((rows, 3)) * [3, 2, 1] * size).astype("f4")


def softmax():
    logits = np.random.default_rng(0).standard_normal((600, 4)) + np.array([0, 0, 1, -88])
    return (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)).astype("f4")[:, 1:]


DENORMAL = {"some": faint(1e-37), "all": faint(1e-41), "one column": softmax()}
each_denormal = pytest.mark.parametrize("X", DENORMAL.values(), ids=DENORMAL)
WEIGHTS = np.arange(600) % 3


@each_denormal
@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_denormals_are_fitted(cupy, card, solver, X, scale, weights):
    model = gpca.fit(cupy.asarray(X), 2, solver=solver, scale=scale, sample_weight=weights)
    assert_exact(model, X, scale=scale, weights=weights)


@each_denormal
@pytest.mark.parametrize("precision", ["double", "single"])
def test_denormals_are_summed_from_batches(place, X, precision):  # noqa: F811
    moments = gpca.Moments("cuda", precision, extremes=True)
    for batch in np.split(X, [1, 8, 300]):
        moments.update(place(batch))
    assert_exact(gpca.fit(moments, 2, scale="minmax"), X, scale="minmax")
    batches = [place(X[:300]), place(X[300:].astype(np.float64))]
    assert_exact(gpca.fit(batches, 2, device="cuda", scale="standard"), X, scale="standard")


def test_denormals_survive_a_float32_pass_over_many_rows(cupy, card):
    X = normal(16_500, 64, dtype=np.float32)
    X[:, 5], X[:, 6] = faint(1e-41, len(X))[:, 0], 0
    X[9000, 6] = 1e-42  # No sample of the rows shows that this column varies.
    for scale in (None, "standard"):
        assert_exact(gpca.fit(cupy.asarray(X), 4, scale=scale), X, scale=scale)


@each_denormal
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_denormals_are_fitted(cupy, sparse, solver, X, form):
    X = X * (np.random.default_rng(1).random(X.shape) < 0.7)
    matrix = pytest.importorskip("scipy.sparse").coo_matrix(X).asformat(form)
    matrix = getattr(sparse, f"{form}_matrix")(matrix)
    for scale in (None, "minmax"):
        model = gpca.fit(matrix, 2, solver=solver, scale=scale)
        assert_exact(model, X, scale=scale)
    assert_scores(model.transform(matrix), model, X, 1e-5)


def test_repeated_sparse_denormals_are_added(cupy, sparse):
    X = faint(1e-41, 20)
    rows, columns = (np.tile(index.ravel(), 2) for index in np.indices(X.shape, np.int32))
    values, rows, columns = map(cupy.asarray, (np.tile(X.ravel(), 2), rows, columns))
    assert_exact(gpca.fit(sparse.coo_matrix((values, (rows, columns)), X.shape), 2), 2 * X)
    values, columns = (np.hstack([x, x]).ravel() for x in (X, np.indices(X.shape, np.int32)[1]))
    starts = np.arange(len(X) + 1, dtype=np.int32) * 2 * X.shape[1]
    parts = tuple(map(cupy.asarray, (values, columns, starts)))
    assert_exact(gpca.fit(sparse.csr_matrix(parts, X.shape), 2), 2 * X)


@each_denormal
@pytest.mark.parametrize(
    "options", [{}, {"center": False}, {"scale": "standard"}, {"whiten": True}]
)
def test_denormals_are_transformed_as_on_the_cpu(cupy, X, options):
    X = np.concat([X, -X]) if X is not DENORMAL["one column"] else X  # A mean of just 0.
    model = gpca.fit(X, 2, **options)
    scores = model.transform(X)
    rows = model.inverse_transform(scores)
    for found, expected in (
        (model.transform(cupy.asarray(X)), scores),
        (model.inverse_transform(cupy.asarray(scores)), rows),
    ):
        assert found.dtype == np.float32
        allowed = 1e-5 * np.abs(expected.astype(np.float64)).max(axis=0) + 2.0**-149
        assert np.all(np.abs(found.get() - expected) <= allowed)


def test_denormal_weights_are_not_taken_for_zeros(cupy):
    X, weights = normal(600, 5), np.where(WEIGHTS, WEIGHTS, 1e-41).astype(np.float32)
    assert gpca.fit(cupy.asarray(X), 2, sample_weight=cupy.asarray(weights)).n_samples == 600


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_numpy_data_in_an_added_dtype_is_read_exactly(solver, dtype):
    X = normal(300, 12).astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    wide = X.astype(np.float64)
    model = gpca.fit(X, 4, device="cuda", solver=solver, sample_weight=WEIGHTS[:300])
    assert_exact(model, wide, weights=WEIGHTS[:300])
    assert_scores(model.transform(X, device="cuda"), model, wide, 1e-5)
    assert_exact(gpca.fit(gpca.Moments("cuda").update(X[:3]).update(X[3:]), 4), wide)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_boolean_sparse_matrix_on_the_device_is_fitted(sparse, solver, form):
    X = thin(120, 24) > 0.01
    matrix = pytest.importorskip("scipy.sparse").coo_matrix(X).asformat(form)
    matrix = getattr(sparse, f"{form}_matrix")(matrix)
    model = gpca.fit(matrix, 3, solver=solver, scale="minmax")
    assert_exact(model, X, scale="minmax")
    assert_scores(host(model.transform(matrix)), model, X)


def test_a_true_entry_given_twice_counts_once(cupy, sparse):
    X = thin(120, 24) > 0.01
    rows, columns = (np.concat([index, index[:50]]).astype(np.int32) for index in np.nonzero(X))
    values, rows, columns = map(cupy.asarray, (np.ones(len(rows), bool), rows, columns))
    assert_exact(gpca.fit(sparse.coo_matrix((values, (rows, columns)), X.shape), 3), X)
