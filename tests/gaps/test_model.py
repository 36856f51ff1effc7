"""`Model.impute`, and what a model remembers of its gaps."""

import io
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.gaps.plain import expected_under, mean_filled, with_gaps
from tests.reference import normal, with_peak_memory
from tests.test_storage import rewritten

X = with_gaps(60, 7) * [5, 3, 2, 1, 1, 2, 4] + 20
NEW = with_gaps(30, 7, share=0.4, seed=5) + 20
every_rule = pytest.mark.parametrize("rule", ["mean", "impute"])


@pytest.mark.parametrize(("d", "k"), [(7, 2), (60, 25)])
@pytest.mark.parametrize("options", [{}, {"scale": "standard", "whiten": True}], ids=str)
def test_any_model_fills_in_expected_values(d, k, options, backend):
    model, rows = gpca.fit(normal(90, d), k, **options), with_gaps(30, d, share=0.4, seed=5)
    assert_allclose(backend.host(model.impute(backend.array(rows))), expected_under(model, rows))


@pytest.mark.parametrize("center", [True, False])
def test_a_model_of_means_fills_in_the_fitted_means(center, backend):
    model = gpca.fit(X, 2, missing="mean", center=center)
    filled = backend.host(model.impute(backend.array(NEW)))
    assert_allclose(filled, np.where(np.isnan(NEW), np.nanmean(X, axis=0), NEW))


@every_rule
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nothing_but_the_gaps_changes(rule, dtype, backend):
    values = NEW.astype(dtype)
    given = backend.array(values)
    filled = gpca.fit(X, 2, missing=rule, scale="standard").impute(given)
    assert (type(filled), filled.dtype) == (type(given), given.dtype)
    assert_array_equal(np.where(np.isnan(values), np.nan, backend.host(filled)), values)
    assert_array_equal(backend.host(given), values)


def least_squares_scores(model, rows):
    scaled, has = (rows - model.mean) / model.scale, ~np.isnan(rows)
    solved = (
        np.linalg.lstsq(model.components.T[h], z[h]) for z, h in zip(scaled, has, strict=True)
    )
    return np.array([solution[0] for solution in solved])


@pytest.mark.parametrize(("d", "k"), [(7, 3), (60, 25)])
@pytest.mark.parametrize("options", [{}, {"scale": "standard", "missing": "mean"}], ids=str)
def test_without_shrinking_the_scores_are_those_of_least_squares(d, k, options, backend):
    model, rows = gpca.fit(normal(90, d), k, **options), normal(30, d, seed=5)
    # The rows go from having every value to having none, so some have fewer than k.
    rows[np.random.default_rng(0).random(rows.shape) < np.linspace(0, 1, 30)[:, None]] = np.nan
    filled = backend.host(model.impute(backend.array(rows), shrink=False))
    assert_array_equal(np.where(np.isnan(rows), np.nan, filled), rows)
    assert_allclose(model.transform(filled), least_squares_scores(model, rows), 1e-7, atol=1e-9)


def test_sparse_rows_and_frames_are_filled_without_shrinking_too():
    model = gpca.fit(X, 2, missing="impute")
    expected = model.impute(NEW, shrink=False)
    matrix = pytest.importorskip("scipy.sparse").csr_array(NEW)
    assert_allclose(model.impute(matrix, shrink=False).toarray(), expected)
    assert_allclose(
        model.impute(pytest.importorskip("pandas").DataFrame(NEW), shrink=False), expected
    )


def test_filling_sparse_rows_takes_no_room_for_each_gap_and_axis():
    model, rows = gpca.fit(normal(300, 200), 100), np.zeros((2000, 200))
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    matrix = pytest.importorskip("scipy.sparse").csr_array(rows)
    filled, peak = with_peak_memory(lambda: model.impute(matrix))
    assert peak < 8 * matrix.nnz * 100 / 2
    assert_allclose(filled.toarray(), model.impute(rows))


def test_a_model_of_every_axis_fills_in_the_regression():
    rows = mean_filled(X)
    lacking = np.column_stack([np.full(60, np.nan), rows[:, 1:]])
    others = np.column_stack([np.ones(60), rows[:, 1:]])
    regression = others @ np.linalg.lstsq(others, rows[:, 0])[0]
    assert_allclose(gpca.fit(rows).impute(lacking)[:, 0], regression, rtol=1e-5)


@every_rule
def test_infinity_is_not_a_gap(rule, backend):
    rows = NEW.copy()
    rows[4, 2] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        gpca.fit(X, 2, missing=rule).impute(backend.array(rows))


@every_rule
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_transform_and_the_diagnostics_fill_gaps_first(rule, dtype, backend):
    model, rows = gpca.fit(X, 2, missing=rule, whiten=True), NEW.astype(dtype)
    weight, bias = model.affine()
    filled, given = model.impute(rows.astype(float)), backend.array(rows)
    assert_allclose(backend.host(model.transform(given)), filled @ weight.T + bias, atol=1e-5)
    nearest = model.impute(rows.astype(float), shrink=rule == "impute")
    for statistic, whole in ((gpca.diagnostics.t2, filled), (gpca.diagnostics.spe, nearest)):
        assert_allclose(backend.host(statistic(model, given)), statistic(model, whole), atol=1e-4)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_other_models_give_nan_for_a_row_with_a_gap(missing):
    scores = gpca.fit(mean_filled(X), 2, missing=missing).transform(NEW)
    assert_array_equal(np.isnan(scores).all(axis=1), np.isnan(NEW).any(axis=1))


@every_rule
def test_saved_and_derived_models_fill_as_the_model_does(rule):
    model = gpca.fit(X, 2, missing=rule, center=False)
    copies = gpca.Model.from_bytes(model.to_bytes()), pickle.loads(pickle.dumps(model))
    for other in (*copies, model.whitened().whitened(False), model.align(model), model.truncate(2)):
        assert_array_equal(other.transform(NEW), model.transform(NEW))


@every_rule
def test_the_file_has_version_2_so_that_an_older_reader_refuses_it(rule):
    with np.load(io.BytesIO(gpca.fit(X, 2, missing=rule).to_bytes())) as archive:
        header = json.loads(archive["header"].tobytes())
    assert (header["version"], header["missing"]) == (2, rule)


@every_rule
def test_gradients_reach_the_values_that_are_present(rule):
    torch = pytest.importorskip("torch")
    model, gaps = gpca.fit(X, 2, missing=rule), torch.tensor(np.isnan(NEW[:5]))
    values = torch.tensor(np.nan_to_num(NEW[:5]), requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: model.transform(v.masked_fill(gaps, np.nan)), values)


def wide_model_and_new_rows():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((70, 3)) @ rng.standard_normal((3, 600))
    rows += 2 * rng.standard_normal(rows.shape)
    fitted = np.where(rng.random((30, 600)) < 0.05, np.nan, rows[:30])
    gappy = np.where(rng.random((40, 600)) < 0.8, np.nan, rows[30:])
    return gpca.fit(fitted, 3, missing="impute"), rows[30:], gappy


def test_wide_rows_that_are_mostly_gaps_are_scored_as_well_as_by_least_squares():
    model, whole, gappy = wide_model_and_new_rows()
    truth = model.transform(whole)
    for each in (model, gpca.Model.from_bytes(model.to_bytes())):
        error = np.linalg.norm(each.transform(gappy) - truth)
        # With this many values the two agree but for chance. Shrunken scores err twice as much.
        least = np.linalg.norm(least_squares_scores(model, gappy) - truth)
        assert error == pytest.approx(least, rel=0.02)


def test_an_earlier_file_of_wide_data_keeps_its_scores():
    model, _, gappy = wide_model_and_new_rows()
    earlier = gpca.Model.from_bytes(rewritten(model, {"version": 2}))
    for each in (earlier, pickle.loads(pickle.dumps(earlier.whitened(False)))):
        assert_allclose(each.transform(gappy), model.transform(expected_under(model, gappy)))
