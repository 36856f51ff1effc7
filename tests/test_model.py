"""Every member of `Model`."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_same, exact, normal, with_peak_memory

X = normal(60, 6) * [1, 2, 3, 4, 5, 6]
ARRAYS = ["components", "explained_variance", "explained_variance_ratio", "singular_values",
          "loadings", "mean", "scale"]  # fmt: skip


@pytest.fixture(params=[False, True, "zca"])
def model(request):
    return gpca.fit(X, 4, scale="standard", whiten=request.param)


def scores_of(model, rows):
    scores = (rows - model.mean) / model.scale @ model.components.T
    if model.whiten:
        scores = scores / np.sqrt(model.explained_variance)
    return scores @ model.components if model.whiten == "zca" else scores


def test_members_equal_those_of_scikit_learn():
    theirs = pytest.importorskip("sklearn.decomposition").PCA(4, svd_solver="full").fit(X)
    ours = gpca.fit(X, 4)
    for name in set(ARRAYS) - {"loadings", "scale"}:
        assert_allclose(getattr(ours, name), getattr(theirs, f"{name}_"), atol=1e-10)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-10)


def test_loadings_reproduce_the_covariance():
    model = gpca.fit(X)
    assert_allclose(model.loadings @ model.loadings.T, np.cov(X.T), atol=1e-12)
    assert model.truncate(2).loadings.shape == (6, 2)


def test_singular_values_count_weights_as_repeats():
    singular = np.linalg.svd(exact(np.repeat(X, 3, axis=0)).scaled, compute_uv=False)
    assert_allclose(gpca.fit(X, sample_weight=np.full(60, 3)).singular_values, singular)


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_are_read_only_host_float64(name, backend, solver):
    array = getattr(gpca.fit(backend.array(X.astype(np.float32)), 2, solver=solver), name)
    assert (type(array), array.dtype) == (np.ndarray, np.float64)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 0


@pytest.mark.parametrize("name", ["components", "explained_variance", "mean", "scale"])
def test_stored_arrays_cannot_be_made_writable(name, backend, solver):
    array = getattr(gpca.fit(backend.array(X), 2, scale="standard", solver=solver), name)
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True


def test_reshaping_an_array_in_place_does_not_change_the_model():
    model = gpca.fit(X, 2)
    model.components.resize((3, 4))
    assert model.components.shape == (2, 6)


def test_other_members_are_plain_python_values(backend, solver):
    weights, k = np.ones(60, np.float32), np.int64(2)
    model = gpca.fit(backend.array(X), k, whiten=np.True_, sample_weight=weights, solver=solver)
    values = [model.n_components, model.n_features, model.n_samples, model.whiten]
    assert [(type(value), value) for value in values] == [(int, 2), (int, 6), (int, 60), (bool, 1)]
    assert model.feature_names is None
    info = model.info
    assert [type(v) for v in (model.total_variance, info.error, info.passes)] == [float, float, int]


def test_info_says_what_ran():
    info = gpca.fit(X).info
    assert (info.backend, info.device, info.solver, info.passes) == (
        "numpy",
        "cpu",
        "covariance",
        1,
    )


def test_a_model_is_immutable(model):
    for change in (
        lambda: setattr(model, "mean", 0),
        lambda: setattr(model, "note", 0),
        lambda: delattr(model, "mean"),
        lambda: setattr(model.info, "error", 0),
    ):
        with pytest.raises(AttributeError):
            change()


def test_a_model_comes_only_from_fitting_or_loading():
    with pytest.raises(TypeError, match=r"gpca\.fit"):
        gpca.Model()


def test_a_model_shares_nothing_with_its_arguments(solver):
    rows, scale = X.copy(), np.arange(1.0, 7)
    model = gpca.fit(rows, scale=scale, solver=solver)
    before = model.to_bytes()
    rows[:], scale[:] = 0, 1
    for array in model.affine():
        if array.flags.writeable:
            array[:] = 0
    assert model.to_bytes() == before
    assert_allclose(model.transform(X), scores_of(model, X), atol=1e-12)


def test_copies_equal_the_model(model):
    model.transform(X)
    assert copy.copy(model).to_bytes() == copy.deepcopy(model).to_bytes() == model.to_bytes()


def test_the_repr_shows_the_variances_and_stays_short():
    model = gpca.fit(normal(100, 80))
    assert f"{model.explained_variance_ratio[0]:.1%}" in repr(model)
    assert len(repr(model).splitlines()) < 15


def test_signs_do_not_flip_on_ties(solver):
    for seed in range(20):
        rows = normal(30, 2, seed)
        model, backward = (gpca.fit(r, scale="standard", solver=solver) for r in (rows, rows[::-1]))
        assert np.all(model.components[:, 0] > 0)
        assert_same(model, backward)


def test_transform_follows_its_formula_and_keeps_the_library_and_device(model, backend):
    rows = backend.array(X)
    scores = model.transform(rows)
    assert (type(scores), scores.device) == (type(rows), rows.device)
    assert_allclose(backend.host(scores), scores_of(model, X), atol=1e-12)


def test_inverse_transform_projects_on_the_components(model, backend):
    restored = model.inverse_transform(model.transform(backend.array(X)))
    kept = (X - model.mean) / model.scale @ model.components.T @ model.components
    assert_allclose(backend.host(restored), kept * model.scale + model.mean, atol=1e-12)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_device_never_changes_the_type_that_comes_back(device, model, backend):
    rows = backend.array(X)
    scores = model.transform(rows, device=device)
    assert (type(scores), scores.device) == (type(rows), rows.device)
    assert_allclose(backend.host(scores), scores_of(model, X), atol=1e-12)


@pytest.mark.parametrize(
    ("given", "returned"),
    [("f8", "f8"), ("f4", "f4"), ("f2", "f4"), ("i8", "f8"), ("u1", "f8"), ("?", "f8")],
)  # fmt: skip
def test_the_result_dtype_follows_the_input(given, returned, backend):
    if (backend.name, given) == ("strict", "f2"):
        pytest.skip("The array API has no float16.")
    model, rows = gpca.fit(X), np.abs(X).round().astype(given)
    scores = backend.host(model.transform(backend.array(rows)))
    assert scores.dtype == backend.host(model.inverse_transform(backend.array(rows))).dtype
    assert scores.dtype == returned
    assert_allclose(scores, scores_of(model, rows), rtol=0, atol=64 * np.finfo(returned).eps)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda rows: rows.astype(">f8"),
        lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows.view(np.matrix),
        np.ma.masked_invalid,
        lambda rows: rows.tolist(),
        list,
    ],
    ids=["columns", "big-endian", "reversed", "strided", "matrix", "unmasked", "lists", "rows"],
)
def test_the_layout_of_the_input_does_not_matter(layout, solver):
    model = gpca.fit(layout(X), solver=solver)
    assert_same(model, gpca.fit(X))
    assert_allclose(model.transform(layout(X)), scores_of(model, X), atol=1e-12)


def test_one_row_gives_one_row(model, backend):
    scores = model.transform(backend.array(X[3]))
    assert_allclose(backend.host(scores), scores_of(model, X[3]), atol=1e-12, strict=True)
    assert model.inverse_transform(scores).shape == (6,)


def test_no_rows_give_no_scores(model, backend):
    scores = model.transform(backend.array(X[:0]))
    assert scores.shape == scores_of(model, X[:0]).shape
    assert model.inverse_transform(scores).shape == (0, 6)


def test_batches_are_transformed_lazily_one_result_each(model, backend):
    batches = iter([backend.array(batch) for batch in np.split(X, [10, 10, 30])])
    scores = model.transform(batches)
    assert isinstance(scores, Iterator)
    assert_allclose(backend.host(next(scores)), scores_of(model, X[:10]), atol=1e-12)
    assert next(scores).shape[0] == 0
    assert len(list(batches)) == 2


def test_a_list_of_batches_goes_there_and_back_lazily():
    model = gpca.fit(X)
    restored = model.inverse_transform(model.transform(np.split(X, 3)))
    assert isinstance(restored, Iterator)
    assert_allclose(np.vstack(list(restored)), X, atol=1e-12)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
def test_out_is_filled_and_returned(dtype, model):
    expected = scores_of(model, X)
    out = np.empty(expected.shape, dtype, order="F")
    assert model.transform(X, out=out) is out
    assert_allclose(out, expected, rtol=np.finfo(dtype).eps, atol=1e-12)
    rows = np.empty_like(X)
    assert model.inverse_transform(expected, out=rows) is rows
    assert_allclose(rows, model.inverse_transform(expected), atol=1e-12)


def test_out_may_be_on_the_input_s_device_or_on_the_host(backend):
    model, host = gpca.fit(X), np.empty_like(X)
    out = np.empty_like(X) if backend.name == "readonly" else backend.array(host)
    for target in (out, host):
        assert model.transform(backend.array(X), out=target) is target
    assert_allclose(backend.host(out), scores_of(model, X), atol=1e-12)
    assert_allclose(host, scores_of(model, X), atol=1e-12)


def test_out_works_for_one_row_and_for_a_view():
    model, table = gpca.fit(X, 2), np.zeros((60, 5))
    model.transform(X, out=table[:, 1:5:2])
    model.transform(X[1], out=table[0, 1:5:2])
    assert_allclose(table[:, 1:5:2], scores_of(model, X[[1, *range(1, 60)]]), atol=1e-12)
    assert_array_equal(table[:, ::2], 0)


def test_transform_makes_no_copy_of_the_whole_input():
    rows = np.broadcast_to(np.arange(60, dtype=np.uint8), (10**6, 60))
    model = gpca.fit(normal(100, 60) + 100, 1)
    scores, peak = with_peak_memory(lambda: model.transform(rows))
    assert peak < rows.size * 2
    assert_allclose(scores[[0, -1]], scores_of(model, rows[:2]))


def test_threads_can_share_a_model(model, backend):
    batches = [(X + i).astype("f4" if i % 2 else "f8") for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.transform, map(backend.array, batches)))
    for batch, scores in zip(batches, results, strict=True):
        assert_array_equal(
            backend.host(scores), backend.host(model.transform(backend.array(batch)))
        )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_value_spoils_its_own_row_alone(bad, dtype, model, backend):
    rows = X.astype(dtype)
    rows[7, 2:4] = bad, -bad
    scores = model.transform(backend.array(rows))
    for result in map(backend.host, (scores, model.inverse_transform(scores))):
        assert not np.isfinite(result[7]).any()
        assert np.isfinite(np.delete(result, 7, axis=0)).all()


@pytest.mark.parametrize("offset", [1e2, 1e5, [0, 0, 0, 1e5, 0, 0]], ids=str)
@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_float32_far_from_zero_keeps_its_digits(offset, whiten, backend):
    rows = (X + offset).astype(np.float32)
    model = gpca.fit(rows, whiten=whiten)
    scores, expected = model.transform(backend.array(rows)), scores_of(model, rows)
    assert np.all(np.abs(backend.host(scores) - expected) <= 1e-5 * expected.std(axis=0))
    assert_allclose(backend.host(model.inverse_transform(scores)), rows, rtol=2e-7, atol=1e-5)


def test_whitened_float32_scores_of_a_thin_axis_keep_their_digits(backend):
    rows = np.column_stack([X[:, :2], X[:, 0] + X[:, 1] + 1e-4 * X[:, 2]]).astype(np.float32)
    model = gpca.fit(rows, whiten=True)
    scores = backend.host(model.transform(backend.array(rows)))
    assert_allclose(scores, scores_of(model, rows), atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_the_transforms_keep_the_other_axes(axis, model, backend):
    def folded(rows):
        return np.moveaxis(rows.reshape(3, 4, 5, -1), -1, axis)

    scores = model.transform(backend.array(folded(X)), feature_axis=axis)
    assert_allclose(backend.host(scores), folded(scores_of(model, X)), atol=1e-12, strict=True)
    restored = backend.host(model.inverse_transform(scores, feature_axis=axis))
    assert_allclose(restored, folded(model.inverse_transform(scores_of(model, X))), atol=1e-12)


def test_feature_axis_works_across_blocks_with_out_and_with_batches():
    images, model = np.random.default_rng(0).random((3, 6, 150, 131)), gpca.fit(X, 2)
    expected = np.moveaxis(scores_of(model, np.moveaxis(images, 1, -1)), -1, 1)
    out = model.transform(images, feature_axis=1, out=np.empty((3, 2, 150, 131)))
    assert_allclose(out, expected, atol=1e-12)
    assert_allclose(next(model.transform(iter([images]), feature_axis=1)), expected, atol=1e-12)


def test_the_model_does_not_remember_the_feature_axis():
    model = gpca.fit(X.reshape(6, 10, 6), feature_axis=-1)
    with pytest.raises(ValueError, match="feature_axis"):
        model.transform(X.reshape(6, 10, 6))


def test_affine_equals_transform(model):
    weight, bias = model.affine()
    assert_allclose(X @ weight.T + bias, model.transform(X), atol=1e-12)


@pytest.mark.parametrize("count", [1, 3, 6, 0.5, 0.95, None, "mle", "gavish-donoho"])
@pytest.mark.parametrize("whiten", [False, "zca"])
def test_truncating_equals_fitting_fewer(count, whiten):
    whole, fewer = gpca.fit(X, whiten=whiten), gpca.fit(X, count, whiten=whiten)
    whole.transform(X)
    assert_same(whole.truncate(count), fewer)
    assert_allclose(whole.truncate(count).transform(X), fewer.transform(X), atol=1e-10)
    assert whole.n_components == 6


@pytest.mark.parametrize(
    ("count", "message"),
    [(3, "at most 2"), (0.999, "Fit again"), ("mle", "to fit instead"), (0, "positive integer")],
)
def test_truncate_refuses_what_the_model_lacks(count, message):
    with pytest.raises(ValueError, match=message):
        gpca.fit(X, 2).truncate(count)


@pytest.mark.parametrize("k", [1, 2])
def test_align_takes_the_signs_of_the_reference(k):
    base = np.random.default_rng(0).standard_normal((50, 2)) * [5, 0.01]
    earlier = gpca.fit(base @ [[1, -0.9], [0.9, 1]], k)
    model = gpca.fit(base @ [[0.9, -1], [1, 0.9]])
    before = model.transform(base)
    assert model.components[0] @ earlier.components[0] < 0
    aligned = model.align(earlier)
    assert_array_equal(aligned.components, model.components * [[-1], [1]])
    assert_array_equal(aligned.explained_variance, model.explained_variance)
    assert_allclose(aligned.transform(base), before * [-1, 1])
    assert_array_equal(gpca.Model.from_bytes(aligned.to_bytes()).components, aligned.components)
    assert_array_equal(model.transform(base), before)


def test_align_accepts_a_reference_with_more_components():
    model = gpca.fit(X, 2)
    assert_array_equal(model.align(gpca.fit(X)).components, model.components)


def test_align_refuses_other_features_and_other_types():
    with pytest.raises(ValueError, match=r"5 features.*same features"):
        gpca.fit(X).align(gpca.fit(X[:, :5]))
    with pytest.raises(TypeError, match="Model"):
        gpca.fit(X).align(X)
