import functools
import gc
import sys
import weakref

import numpy as np
import pytest

import gpca
from gpca.diagnostics import effective_rank, spe, spe_limit, t2, t2_limit
from tests.reference import exact, normal, with_singular_values

scipy_sparse = pytest.importorskip("scipy.sparse")

both = pytest.mark.parametrize("statistic", [t2, spe])
X = normal(300, 6)
MODEL = gpca.fit(X, 3)


def expected(statistic, model, rows):
    scaled = (np.asarray(rows, np.float64) - model.mean) / model.scale
    scores = scaled @ model.components.T
    if statistic is t2:
        return np.sum(scores**2 / model.explained_variance, axis=-1)
    return np.sum((scaled - scores @ model.components) ** 2, axis=-1)


@pytest.mark.parametrize(
    "options",
    [{}, {"whiten": True}, {"whiten": "zca"}, {"scale": "standard"}, {"center": False}],
    ids=str,
)
def test_both_statistics_match_the_svd_for_every_kind_of_model(backend, options):
    model = gpca.fit(X, 3, **options)
    truth = exact(X, **{name: value for name, value in options.items() if name != "whiten"})
    squares = (truth.scaled @ truth.components.T) ** 2
    rows = backend.array(X)
    hotelling = np.sum(squares[:, :3] / truth.variances[:3], axis=1)
    np.testing.assert_allclose(backend.host(t2(model, rows)), hotelling, rtol=1e-8)
    np.testing.assert_allclose(backend.host(spe(model, rows)), squares[:, 3:].sum(1), rtol=1e-8)


@both
@pytest.mark.parametrize("offset", [0, 1e4])
def test_float32_stays_on_its_device_and_accurate_far_from_zero(backend, statistic, offset):
    values = (X + offset).astype(np.float32)
    model, rows = gpca.fit(values, 3, scale="standard"), backend.array(values)
    result = statistic(model, rows)
    assert (result.shape, result.dtype, result.device) == ((300,), rows.dtype, rows.device)
    np.testing.assert_allclose(backend.host(result), expected(statistic, model, values), rtol=1e-4)


@pytest.mark.parametrize(("dtype", "small"), [(np.float32, 1e-5), (np.float64, 1e-9)])
def test_a_tiny_residual_is_not_lost_in_cancellation(dtype, small):
    rows = with_singular_values(200, 5, [1, 1, small, small, small]).astype(dtype)
    model = gpca.fit(rows, 2)
    np.testing.assert_allclose(spe(model, rows), expected(spe, model, rows), rtol=1e-4)


def test_a_row_off_a_null_axis_shows_in_spe_and_not_in_t2():
    plane = np.column_stack([X[:, :2], X[:, 0] + X[:, 1]])
    model = gpca.fit(plane)
    off = plane + 2 * np.array([1, 1, -1]) / np.sqrt(3)
    np.testing.assert_allclose(t2(model, off), t2(model, plane), atol=1e-9)
    np.testing.assert_allclose(spe(model, off), 4)
    assert t2_limit(model) == t2_limit(model.truncate(2))


def test_a_model_of_every_axis_leaves_exactly_no_error():
    assert not spe(gpca.fit(X), X).any()


def test_a_model_of_constant_data_divides_by_nothing(backend):
    model, rows = gpca.fit(np.ones((5, 3))), backend.array(np.full((2, 3), 3.0))
    assert backend.host(t2(model, rows)).tolist() == [0, 0]
    assert backend.host(spe(model, rows)).tolist() == [12, 12]
    assert effective_rank(model) == 0
    with pytest.raises(ValueError, match="Fit data that varies"):
        t2_limit(model)


@both
@pytest.mark.parametrize("k", [3, 6])
def test_a_bad_value_spoils_its_own_row_alone(statistic, k):
    rows = X.copy()
    rows[[4, 9], 2] = np.nan, np.inf
    assert np.flatnonzero(~np.isfinite(statistic(gpca.fit(X, k), rows))).tolist() == [4, 9]


@both
def test_the_result_has_the_shape_of_the_rows(statistic):
    truth = expected(statistic, MODEL, X)
    assert statistic(MODEL, X[7]).shape == ()
    assert statistic(MODEL, X[7].tolist()) == pytest.approx(truth[7])
    assert statistic(MODEL, X[:0]).shape == (0,)
    assert statistic(MODEL, X[:1]).shape == (1,)
    images = np.moveaxis(X.reshape(10, 5, 6, 6), -1, 1)
    np.testing.assert_allclose(statistic(MODEL, images, feature_axis=1), truth.reshape(10, 5, 6))


@both
def test_many_blocks_give_the_same_as_one(backend, statistic):
    rows = np.tile(X, (120, 1))
    result = backend.host(statistic(MODEL, backend.array(rows)))
    np.testing.assert_allclose(result, expected(statistic, MODEL, rows))


@both
def test_batches_are_answered_lazily_one_by_one(statistic):
    batches = iter([X[:100], X[100:]])
    first = next(statistic(MODEL, batches))
    np.testing.assert_allclose(first, expected(statistic, MODEL, X[:100]))
    assert len(next(batches)) == 200


@both
def test_wide_sparse_rows_give_the_same_as_dense_ones(statistic):
    rows = scipy_sparse.random(120, 20_000, density=0.002, format="csr", random_state=0)
    model = gpca.fit(rows, 3)
    np.testing.assert_allclose(statistic(model, rows), expected(statistic, model, rows.toarray()))


@both
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_is_matched_by_name_and_gives_one_column(statistic, library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    columns = dict(zip("abcdef", X.T, strict=True))
    result = statistic(gpca.fit(make(columns), 3), make(dict(reversed(columns.items()))))
    assert type(result) is type(make(columns)["a"])
    np.testing.assert_allclose(np.asarray(result), expected(statistic, MODEL, X))


def test_pandas_keeps_its_index_and_one_row_gives_a_number():
    frame = pytest.importorskip("pandas").DataFrame(X, index=np.arange(300) * 2)
    result = t2(MODEL, frame)
    assert result.name == "t2"
    assert result.index.equals(frame.index)
    assert t2(MODEL, frame.loc[8]) == pytest.approx(result[8])


@both
def test_dask_stays_lazy(statistic):
    rows = pytest.importorskip("dask.array").from_array(X, chunks=(70, 2))
    frame = pytest.importorskip("dask.dataframe").from_dask_array(rows.rechunk((70, 6)))
    for lazy in rows, frame:
        np.testing.assert_allclose(statistic(MODEL, lazy).compute(), expected(statistic, MODEL, X))
        assert spe_limit(MODEL, lazy) == pytest.approx(spe_limit(MODEL, X))


@both
def test_gradients_flow_to_a_tensor(statistic):
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X[:3], requires_grad=True)
    assert torch.autograd.gradcheck(lambda rows: statistic(MODEL, rows), rows)


def test_diagnostics_do_not_keep_a_model_alive():
    model = gpca.fit(X, 2)
    spe_limit(model, X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"whiten": "zca"}, {"scale": "standard"}], ids=str)
def test_each_features_part_matches_its_definition_and_they_sum_to_the_whole(
    backend, options, dtype
):
    values = (X + 100).astype(dtype)
    model, rows = gpca.fit(values, 3, **options), backend.array(values)
    axes, z = model.components, (values - model.mean) / model.scale
    definitions = {
        t2: z * (z @ axes.T / model.explained_variance @ axes),
        spe: (z - z @ axes.T @ axes) ** 2,
    }
    for statistic, truth in definitions.items():
        result = statistic(model, rows, by_feature=True)
        assert (result.shape, result.dtype, result.device) == (X.shape, rows.dtype, rows.device)
        parts = backend.host(result)
        np.testing.assert_allclose(parts, truth, atol=1e-5 * truth.max())
        np.testing.assert_allclose(parts.sum(axis=1), expected(statistic, model, values), rtol=1e-4)


@both
def test_the_parts_come_back_as_the_rows_came(statistic):
    parts = functools.partial(statistic, MODEL, by_feature=True)
    np.testing.assert_allclose(parts(X[7]), parts(X)[7])
    np.testing.assert_allclose(parts(scipy_sparse.csr_array(X)), parts(X))
    np.testing.assert_allclose(np.vstack(list(parts(iter(np.split(X, 3))))), parts(X))
    images = parts(X.reshape(20, 15, 6).mT, feature_axis=1)
    np.testing.assert_allclose(images.mT.reshape(X.shape), parts(X))


@both
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_other_columns_of_a_frame_are_passed_over(statistic, library):
    make = pytest.importorskip(library).DataFrame
    columns = dict(zip("abcdef", X.T, strict=True))
    model = gpca.fit(make(columns), 3)
    wider = make({"site": ["north"] * len(X), **dict(reversed(columns.items())), "age": X[:, 0]})
    np.testing.assert_allclose(statistic(model, wider), statistic(MODEL, X))
    parts = statistic(model, wider, by_feature=True)
    assert list(parts.columns) == list("abcdef")
    np.testing.assert_allclose(parts, statistic(MODEL, X, by_feature=True))
    assert spe_limit(model, wider) == pytest.approx(spe_limit(MODEL, X))


def test_the_largest_part_names_the_sensor_that_failed():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 20))
    rows += 0.1 * rng.standard_normal(rows.shape)
    parts = spe(gpca.fit(rows, 2), rows[:20] + 2 * np.eye(20), by_feature=True)
    assert parts.argmax(axis=1).tolist() == list(range(20))


def test_only_the_limit_for_fitted_rows_can_catch_an_outlier_in_a_small_table():
    rows = X[:20].copy()
    rows[3] *= 1000
    model = gpca.fit(rows, 4)
    assert t2(model, rows).max() < t2_limit(model)
    assert t2(model, rows)[3] > t2_limit(model, fitted=True)


def test_the_limit_for_fitted_rows_flags_its_share_of_them():
    flagged = []
    for rows in np.random.default_rng(0).standard_normal((300, 20, 4)):
        model = gpca.fit(rows)
        flagged.append(t2(model, rows) > t2_limit(model, 0.95, fitted=True))
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.007)


@pytest.mark.parametrize(
    ("n", "d", "k", "draw", "fits"),
    [
        (40, 6, 2, "standard_normal", 150),
        (300, 20, 3, "standard_normal", 40),
        (150, 100, 8, "standard_normal", 12),
        (3000, 12, 3, "standard_normal", 15),
        (3000, 12, 3, "laplace", 15),
    ],
)
def test_the_limits_flag_about_one_percent_of_fresh_rows(n, d, k, draw, fits):
    rng, flagged = np.random.default_rng(0), []
    deviations = np.concat([np.linspace(20, 10, k), np.linspace(1, 0.5, d - k)])
    for _ in range(fits):
        train = rng.standard_normal((n + 2000, d))
        train[:, k:] = getattr(rng, draw)(size=(n + 2000, d - k))
        train, fresh = np.split(train * deviations + 5, [n])
        model = gpca.fit(train, k)
        rows = t2(model, fresh) > t2_limit(model), spe(model, fresh) > spe_limit(model, train)
        flagged.append(np.mean(rows, axis=1))
    np.testing.assert_allclose(np.mean(flagged, axis=0), 0.01, atol=0.005)


def test_the_spe_limit_holds_for_components_that_are_only_noise():
    flagged = []
    for train, fresh in np.random.default_rng(0).standard_normal((40, 2, 200, 50)):
        model = gpca.fit(train, 10)
        flagged.append(np.mean(spe(model, fresh) > spe_limit(model, train)))
    assert np.mean(flagged) == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize("rule", ["mean", "impute"])
@pytest.mark.parametrize(("d", "decay"), [(8, 1), (20, 0.8)])
def test_after_a_fit_with_gaps_the_limits_flag_one_percent_of_complete_rows(rule, d, decay):
    rng, flagged = np.random.default_rng(0), []
    for _ in range(4):
        noise = 0.4 * decay ** np.arange(d)[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
        rows = rng.standard_normal((4000, 3 + d)) @ np.vstack([rng.standard_normal((3, d)), noise])
        gappy, fresh = np.where(rng.random(rows.shape) < 0.3, np.nan, rows), rows[1000:]
        model = gpca.fit(gappy[:1000], 3, missing=rule, tol=0.01)
        limit = spe_limit(gpca.Model.from_bytes(model.to_bytes()), gappy[:1000])
        far = t2_limit(gpca.Model.from_bytes(model.to_bytes()))
        flagged.append(np.mean([t2(model, fresh) > far, spe(model, fresh) > limit], axis=1))
        assert np.mean(spe(model, gappy[1000:]) > limit) < 0.01
    np.testing.assert_allclose(np.mean(flagged, axis=0), 0.01, atol=0.005)


def test_the_limit_after_gaps_is_the_same_for_any_kind_of_rows(backend):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    model = gpca.fit(gappy, 2, missing="mean")
    limit = pytest.approx(spe_limit(model, gappy))
    assert spe_limit(model, (backend.array(part) for part in np.split(gappy, 3))) == limit
    assert spe_limit(model, np.vstack([gappy, np.full(6, np.nan)])) == limit
    with pytest.raises(ValueError, match="4 columns, but the model has 6"):
        spe_limit(model, gappy[:, :4])


def test_t2_limit_is_the_textbook_figure_and_counts_weights_as_rows():
    model = gpca.fit(X[:10], 2, sample_weight=np.full(10, 2))
    f_quantile = 3.554557  # F(2, 18) at 95%.
    assert t2_limit(model, 0.95) == pytest.approx(2 * 399 / (20 * 18) * f_quantile)


def test_spe_limit_is_the_same_for_any_kind_of_rows(backend):
    limit = pytest.approx(spe_limit(MODEL, X))
    assert spe_limit(MODEL, backend.array(X)) == limit
    assert spe_limit(MODEL, (backend.array(part) for part in np.split(X, 3))) == limit
    assert spe_limit(MODEL, backend.array(np.vstack([X, np.full(6, np.nan)]))) == limit


def test_effective_rank_counts_equal_variances():
    rows = with_singular_values(50, 6, [2, 2, 2])
    assert [effective_rank(gpca.fit(rows, k)) for k in (None, 4, 3)] == pytest.approx([3, 3, 3])
    uneven = gpca.fit(with_singular_values(50, 3, np.sqrt([2, 1, 1])))
    assert effective_rank(uneven) == pytest.approx(2**1.5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: effective_rank(MODEL), ValueError, "truncated to 3 of 6"),
        (lambda: spe_limit(gpca.fit(X), X), ValueError, "keeps all the variance"),
        (lambda: spe_limit(MODEL, iter([])), ValueError, "0 usable"),
        (lambda: spe_limit(MODEL, np.float32(X * 1e25)), ValueError, "overflow"),
        (lambda: t2_limit(gpca.fit(X[:5]), fitted=True), ValueError, "4 varying.*keep fewer"),
        (lambda: t2(MODEL, X, by_feature="yes"), TypeError, "by_feature"),
        (lambda: t2_limit(MODEL, 99), ValueError, "pass 0.99"),
        (lambda: spe_limit(MODEL, X, float("nan")), ValueError, "pass 0.99"),
        (lambda: t2(MODEL, X[:, :4]), ValueError, "4 columns, but the model has 6"),
        (lambda: spe(X, MODEL), TypeError, "Model first"),
    ],
)
def test_what_has_no_answer_is_refused_with_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_only_the_limits_need_scipy_and_they_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert t2(MODEL, X).shape == spe(MODEL, X).shape == (300,)
    with pytest.raises(ImportError, match=r"\.\[diagnostics\]"):
        t2_limit(MODEL)


def test_the_robust_limit_finds_outliers_that_raise_the_usual_one():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 2)) @ rng.standard_normal((2, 12)) * 5
    X += rng.standard_normal(X.shape)
    X[np.arange(200), np.arange(200) % 12] += 15
    model = gpca.fit(X, 2)
    errors, limit = spe(model, X), spe_limit(model, X, robust=True)
    assert np.mean(errors[:200] > spe_limit(model, X)) < 0.25
    assert (errors[:200] > limit).all()
    assert 0.002 < np.mean(errors[200:] > limit) < 0.015
    roots = np.cbrt(errors)
    deviation = 1.482602 * np.median(np.abs(roots - np.median(roots)))
    assert limit == pytest.approx((np.median(roots) + 2.326348 * deviation) ** 3, rel=1e-5)


def test_rows_that_mostly_repeat_set_no_robust_limit():
    X = np.random.default_rng(0).standard_normal((10, 5))[[0] * 12 + list(range(10))]
    with pytest.raises(ValueError, match="same error"):
        spe_limit(gpca.fit(X, 2), X, robust=True)
