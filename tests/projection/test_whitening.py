"""Whitening with a ridge and a power, and components too thin to whiten."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import normal
from tests.test_storage import rewritten

X = normal(60, 5) * [5, 3, 2, 1, 0.5] + 7
SETTINGS = [(0.0, 1.0), (0.01, 1.0), (0.0, 0.5), (0.3, 0.25), (0.0, 0.0)]


def with_dead_columns(size, dtype):
    return (normal(200, 8) * [3, 2, 1, 1, 1, 1, size, size / 3]).astype(dtype)


def header_of(model):
    return json.loads(np.load(io.BytesIO(model.to_bytes()))["header"].tobytes())


@pytest.mark.parametrize(("ridge", "power"), SETTINGS)
@pytest.mark.parametrize("kind", [True, "zca"])
def test_scores_follow_the_formula_and_invert(kind, ridge, power, backend):
    plain = gpca.fit(X, scale="standard")
    model, variances = plain.whitened(kind, ridge=ridge, power=power), plain.explained_variance
    expected = plain.transform(X) / (variances + ridge * variances[0]) ** (power / 2)
    expected = expected @ plain.components if kind == "zca" else expected
    scores = model.transform(backend.array(X))
    assert (model.whiten, model.whiten_ridge, model.whiten_power) == (kind, ridge, power)
    assert_allclose(backend.host(scores), expected, atol=1e-12)
    assert_allclose(backend.host(model.inverse_transform(scores)), X, atol=1e-12)
    weight, bias = model.affine()
    assert_allclose(X @ weight.T + bias, expected, atol=1e-12)


def test_derived_models_keep_the_settings_and_whitened_replaces_them():
    model = gpca.fit(X).whitened(ridge=0.1, power=0.5)
    scores = model.transform(X)
    assert_allclose(model.truncate(2).transform(X), scores[:, :2])
    assert_allclose(np.abs(model.align(gpca.fit(-X[::2])).transform(X)), np.abs(scores))
    assert_allclose(model.whitened().transform(X), gpca.fit(X, whiten=True).transform(X))
    assert_array_equal(model.whitened(False, ridge=0.1).transform(X), gpca.fit(X).transform(X))


@pytest.mark.parametrize(("ridge", "power"), SETTINGS)
def test_a_null_axis_gives_zero(ridge, power):
    model = gpca.fit(np.column_stack([X, X[:, 0] + X[:, 1]])).whitened(ridge=ridge, power=power)
    assert_array_equal(model.transform(normal(5, 6))[:, -1], 0)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1", None, True, [1.0]], ids=repr)
@pytest.mark.parametrize("name", ["ridge", "power"])
def test_a_bad_setting_is_refused(name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name}=.*Pass"):
        gpca.fit(X).whitened(**{name: value})


def test_a_power_that_overflows_is_refused():
    with pytest.raises(ValueError, match="range of float64"):
        gpca.fit(X * 1e-100).whitened(power=8)


@pytest.mark.parametrize(("size", "dtype"), [(1e-30, "f4"), (1e-8, "f4"), (1e-17, "f8")])
def test_dead_columns_whiten_to_zero_unless_they_are_scaled(size, dtype, backend):
    rows = with_dead_columns(size, dtype)
    with pytest.warns(gpca.DataWarning, match=r"2 component.*PC7.*whiten to 0.*scale='standard'"):
        model = gpca.fit(backend.array(rows), whiten=True)
    assert_allclose(model.transform(rows).var(axis=0, ddof=1, dtype="f8"), [1] * 6 + [0] * 2, 1e-4)
    noisy = rows + 1e-7 * normal(200, 8, seed=1)
    for each in (model, gpca.Model.from_bytes(model.to_bytes()), model.whitened(ridge=1e-6)):
        assert_allclose(each.transform(noisy), model.transform(rows), atol=1e-3)
    assert header_of(model)["version"] == 3
    scaled = gpca.fit(rows, whiten=True, scale="standard")
    assert_allclose(scaled.transform(rows).var(axis=0, ddof=1, dtype="f8"), 1, rtol=1e-4)


def test_a_stack_whitens_dead_columns_to_zero_too(backend):
    rows = np.stack([with_dead_columns(size, "f4") for size in (1e-10, 1)])
    with pytest.warns(gpca.DataWarning, match="1 of 2 members.*whiten to 0"):
        models = gpca.many.fit(backend.array(rows), whiten=True)
    scores = backend.host(models.transform(backend.array(rows)))
    assert_allclose(scores[..., -1].var(axis=1, ddof=1), [0, 1], rtol=1e-4)
    assert_allclose(pickle.loads(pickle.dumps(models)).transform(rows), scores, atol=1e-5)


def test_an_earlier_file_keeps_the_scores_of_its_dead_columns_until_it_is_whitened_again():
    rows = with_dead_columns(1e-9, "f4")
    earlier = gpca.Model.from_bytes(rewritten(gpca.fit(rows), {"whiten": True}))
    for model in (earlier, gpca.Model.from_bytes(earlier.to_bytes())):
        assert_allclose(model.transform(rows).var(axis=0, ddof=1, dtype="f8"), 1, rtol=1e-4)
    with pytest.warns(gpca.DataWarning, match="whiten to 0"):
        assert not earlier.whitened().transform(rows)[:, 6:].any()


@pytest.mark.parametrize("kind", [True, "zca"])
@pytest.mark.parametrize("route", [np.asarray, lambda rows: iter([rows[:99], rows[99:]])])
def test_a_loaded_model_remembers_the_precision_of_its_data(kind, route):
    model = pickle.loads(pickle.dumps(gpca.fit(route(with_dead_columns(1e-9, "f4")))))
    with pytest.warns(gpca.DataWarning, match="whiten to 0") as caught:
        model.whitened(kind, power=0.5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("size", "dtype"), [(1e-5, "f4"), (1e-9, "f8"), (0, "f4")])
def test_axes_that_the_data_resolves_whiten_in_silence(size, dtype):
    assert gpca.fit(with_dead_columns(size, dtype), whiten=True).whitened("zca").whiten == "zca"


@pytest.mark.parametrize(("ridge", "power"), SETTINGS)
@pytest.mark.parametrize("kind", [False, True, "zca"])
def test_only_a_file_that_version_1_would_misread_gets_version_2(kind, ridge, power):
    model = gpca.fit(X.astype(np.float32)).whitened(kind, ridge=ridge, power=power)
    assert header_of(model)["version"] == (2 if kind and (ridge, power) != (0, 1) else 1)
    loaded = gpca.Model.from_bytes(model.to_bytes())
    assert (loaded.whiten, loaded.whiten_ridge, loaded.whiten_power) == (kind, ridge, power)
    assert_array_equal(loaded.transform(X), model.transform(X))


@pytest.mark.parametrize("value", [-1.0, float("nan"), "1", None], ids=repr)
@pytest.mark.parametrize("name", ["whiten_ridge", "whiten_power", "epsilon"])
def test_a_wrong_setting_in_a_file_is_refused(name, value):
    with pytest.raises(ValueError, match=f"damaged.*{name}"):
        gpca.Model.from_bytes(rewritten(gpca.fit(X).whitened(ridge=0.1), {name: value}))


def test_a_version_2_model_still_loads():
    # From the float32 rows (1, 1), (2, 3), (3, 2) and (4, 4). Never write this file again.
    model = gpca.load(Path(__file__).parents[1] / "data" / "model-v2.npz")
    assert (model.whiten, model.whiten_ridge, model.whiten_power) == (True, 1 / 3, 0.5)
    assert_allclose(model.explained_variance, [3, 1 / 3])
    assert_allclose(model.transform([4.5, 2.5]), [1, 3**0.25])


def test_a_version_3_model_still_loads():
    # From the four float32 rows (±1, ±1e-20), whitened. Never write this file again.
    model = gpca.load(Path(__file__).parents[1] / "data" / "model-v3.npz")
    assert_allclose(model.explained_variance, [4 / 3, 4e-40 / 3], rtol=1e-6)
    assert_allclose(model.transform([2.0, 1.0]), [3**0.5, 0])
