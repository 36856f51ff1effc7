"""`Models` project as their members do, and are saved and indexed."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from tests.many.stacks import stack

X = stack(3, 20, 4)
DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_each_member_is_projected_by_its_own_model(backend, whiten):
    flat = X * [1, 1, 0, 1]  # The null axis must whiten to 0.
    models = gpca.many.fit(backend.array(flat), whiten=whiten, scale="standard")
    new = stack(3, 7, 4, seed=1)
    scores = models.transform(backend.array(new))
    rows = models.inverse_transform(scores)
    assert engine_of(scores) == engine_of(rows) == engine_of(models.mean)
    for model, given, found, back in zip(
        models, new, backend.host(scores), backend.host(rows), strict=True
    ):
        np.testing.assert_allclose(found, model.transform(given), rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(back, model.inverse_transform(found), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", [False, True, "zca"])
def test_changed_models_are_those_of_their_members_and_are_saved(backend, kind):
    flat, weights = X * [1, 1, 0, 1], np.arange(60).reshape(3, 20) % 4
    whole = gpca.many.fit(backend.array(flat), sample_weight=weights, whiten=True)
    models = whole.whitened(kind, ridge=0.1, power=0.5).truncate(3)
    layout = (models.n_components, engine_of(models.singular_values))
    assert layout == (3, engine_of(whole.mean))
    for each in (models, pickle.loads(pickle.dumps(models))):
        singular = engine_of(each.mean).to_host(each.singular_values)
        for index, scores in enumerate(each.transform(X)):
            alone = gpca.fit(flat[index], 3, sample_weight=weights[index])
            alone = alone.whitened(kind, ridge=0.1, power=0.5)
            np.testing.assert_allclose(singular[index], alone.singular_values, rtol=1e-9)
            np.testing.assert_allclose(scores, alone.transform(X[index]), atol=1e-8)
            np.testing.assert_allclose(each[index].transform(X[index]), scores, atol=1e-8)
    assert (whole.n_components, whole[0].whiten_ridge) == (4, 0)


def test_changes_keep_the_nan_of_a_member_with_too_few_rows():
    with pytest.warns(gpca.DataWarning, match="too few rows"):
        models = gpca.many.fit(X, sample_weight=np.array([[1], [0], [1]]))
    models = models.truncate(2).whitened()
    for array in (models.singular_values, models.transform(X)[:, 0]):
        assert np.isnan(array).tolist() == [[False] * 2, [True] * 2, [False] * 2]


def test_changes_are_refused_and_warned_of_as_for_one_model():
    models = gpca.many.fit((X * [1, 1, 1, 1e-9]).astype("f4"))
    with pytest.raises(ValueError, match="Pass at most 4"):
        models.truncate(5)
    with pytest.raises(ValueError, match="a count of its own"):
        models.truncate(0.9)
    with pytest.raises(ValueError, match="beyond the range"):
        models.whitened(power=1e3)
    with pytest.warns(gpca.DataWarning, match="3 of 3 members.*whiten to 0"):
        models.whitened()
    assert models.whitened(ridge=1e-3)[0].whiten_ridge == 1e-3


def test_float32_scores_keep_their_digits_far_from_zero(backend):
    far = (np.random.default_rng(0).standard_normal((3, 50, 4)) + 1e4).astype(np.float32)
    models = gpca.many.fit(backend.array(far), 2)
    scores = backend.host(models.transform(backend.array(far)))
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores[1], models[1].transform(far[1].astype(float)), atol=1e-6)


def test_scores_are_of_their_inputs_library_whatever_was_fitted(backend):
    due = gpca.many.fit(X, 2).transform(X)
    scores = gpca.many.fit(X, 2).transform(backend.array(X))
    assert engine_of(scores) == engine_of(backend.array(X))
    np.testing.assert_allclose(backend.host(scores), due, atol=1e-9)
    np.testing.assert_allclose(gpca.many.fit(backend.array(X), 2).transform(X), due, atol=1e-9)


def test_any_number_of_rows_is_projected_but_no_other_members():
    models = gpca.many.fit(X, 2)
    assert models.transform(X[:, :0]).shape == (3, 0, 2)
    np.testing.assert_allclose(models.transform(X[:, 0]), models.transform(X)[:, 0])
    for other in (X[:2], X[..., :3]):
        with pytest.raises(ValueError, match="layout that was fitted"):
            models.transform(other)


def test_an_index_is_an_integer_for_each_axis():
    models = gpca.many.fit(stack(2, 3, 20, 4))
    assert isinstance(models[-1, np.int64(2)], gpca.Model)
    with pytest.raises(IndexError, match="out of range"):
        models[0, 3]
    for index in (0, (0, slice(None))):
        with pytest.raises(TypeError, match="2 integer"):
            models[index]
    assert gpca.many.fit(X[0])[()].n_samples == 20


def test_models_cannot_be_changed():
    models = gpca.many.fit(X)
    with pytest.raises(AttributeError, match="immutable"):
        models.mean = 0
    with pytest.raises(ValueError, match="read-only"):
        models.components[0] = 0
    assert copy.deepcopy(models) is models


def test_models_are_saved_whole_and_open_on_the_host(backend, tmp_path):
    rows, mask = X.astype(np.float32).swapaxes(0, 1), np.arange(20)[:, None] < [20, 1, 9]
    with pytest.warns(gpca.DataWarning, match="too few rows"):
        models = gpca.many.fit(backend.array(rows), 2, per_axis=1, whiten=True, sample_weight=mask)
    models.save(tmp_path / "models.npz")
    for other in (
        gpca.many.load(tmp_path / "models.npz"),
        gpca.many.Models.from_bytes(models.to_bytes()),
        pickle.loads(pickle.dumps(models)),
    ):
        np.testing.assert_array_equal(
            other.components, backend.host(models.components), strict=True
        )
        np.testing.assert_allclose(other.transform(rows), models.transform(rows), rtol=1e-6)
        assert other[2].to_bytes() == models[2].to_bytes()


def test_a_file_of_another_kind_names_its_loader():
    with pytest.raises(ValueError, match=r"Use gpca\.many\.load"):
        gpca.load(io.BytesIO(gpca.many.fit(X).to_bytes()))
    with pytest.raises(ValueError, match=r"Use gpca\.load"):
        gpca.many.load(io.BytesIO(gpca.fit(X[0]).to_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        gpca.many.Models.from_bytes(gpca.many.fit(X).to_bytes()[:-40])


@pytest.mark.parametrize("kind", ["models", "moments"])
@pytest.mark.parametrize("suffix", ["npz", "pickle"])
def test_files_of_the_first_version_keep_opening(kind, suffix):
    """They hold two heads of (4, 2, 2) rows, the second with three times the first's values."""
    path = DATA / f"many-{kind}-v1.{suffix}"
    found = gpca.many.load(path) if suffix == "npz" else pickle.loads(path.read_bytes())
    models = found if kind == "models" else gpca.many.fit(found, 1)
    np.testing.assert_allclose(models.explained_variance, [[3], [27]], rtol=1e-6)
    scores = models.transform(np.array([[[4, 4], [12, 12]]], np.float32))
    np.testing.assert_allclose(scores, [[[1.5 * 2**0.5], [4.5 * 2**0.5]]], rtol=1e-6)


def test_a_negative_axis_counts_from_the_end_of_later_arrays_too():
    keys = stack(2, 3, 3, 4)  # As many tokens as heads, so no shape would show a mix-up.
    models = pickle.loads(pickle.dumps(gpca.many.fit(keys, 2, per_axis=-3)))
    np.testing.assert_allclose(models.transform(keys[0]), models.transform(keys)[0])
