import pickle

import numpy as np
import pytest

import gpca
from tests.reference import Reader, exact, normal, with_peak_memory

pd = pytest.importorskip("pandas")

from gpca.interpret import contributions, correlations, cos2, loadings, rotate  # noqa: E402

X = normal(120, 5) * [1, 10, 0.1, 3, 1]
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))
FRAME = pd.DataFrame(X, columns=list("abcde"), index=np.arange(len(X)) * 2)
MODEL, NAMED = gpca.fit(X, 3), gpca.fit(FRAME, 3)
EXTRA = normal(120, 2, seed=1) + X[:, :2]


def rotated_scores(model, X, **options):
    return rotate(model, "promax").transform(X, **options)


of_rows = pytest.mark.parametrize("table", [contributions, cos2, rotated_scores])


def pearson(columns, scores):
    return np.corrcoef(columns.T, scores.T)[: columns.shape[1], columns.shape[1] :]


@pytest.mark.parametrize("scale", [None, "standard", "correlation", "minmax", [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_every_table_matches_its_definition(scale, center, weights):
    model = gpca.fit(X, 3, scale=scale, center=center, sample_weight=weights)
    rows = X if weights is None else np.repeat(X, weights, axis=0)
    truth = exact(rows, scale=scale, center=center)
    z, scores = truth.scaled, truth.scaled @ truth.components[:3].T
    cosines = z.T @ scores / np.outer(np.linalg.norm(z, axis=0), np.linalg.norm(scores, axis=0))
    for found, expected in [
        (loadings(model), model.loadings),
        (correlations(model), cosines),
        (correlations(model, X, sample_weight=weights), pearson(rows, scores)),
        (cos2(model), cosines**2),
        (contributions(model), truth.components[:3].T ** 2),
        (contributions(model, rows), scores**2 / np.sum(scores**2, axis=0)),
        (cos2(model, rows), scores**2 / np.sum(z**2, axis=1, keepdims=True)),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("kind", [True, "zca"])
def test_whitening_changes_nothing(kind):
    whitened = NAMED.whitened(kind, ridge=0.1, power=0.5)
    for table in loadings, correlations, contributions, cos2:
        pd.testing.assert_frame_equal(table(whitened), table(NAMED))
    for table in correlations, contributions, cos2, rotated_scores:
        pd.testing.assert_frame_equal(table(whitened, FRAME), table(NAMED, FRAME))


@pytest.mark.parametrize("table", [loadings, correlations, contributions, cos2])
def test_a_table_of_features_is_named_and_is_the_callers_own(table):
    named = table(NAMED.truncate(2))
    assert (list(named.index), list(named.columns)) == (list("abcde"), ["PC1", "PC2"])
    assert list(table(MODEL).index) == [0, 1, 2, 3, 4]
    named.iloc[0, 0] = 99
    assert table(NAMED).iloc[0, 0] != 99


def test_correlations_hold_for_columns_of_very_different_sizes(solver):
    rows = X * [1e-6, 1, 1e4, 1e-3, 1]
    model = gpca.fit(rows, 2, solver=solver)
    np.testing.assert_allclose(correlations(model), pearson(rows, model.transform(rows)), atol=1e-5)


def test_constant_columns_and_null_axes_give_zero(backend):
    values = np.column_stack([X[:, :2], X[:, 0] - X[:, 1], np.full(len(X), 0.1)])
    rows = backend.array(values)
    model = gpca.fit(rows, scale="correlation")
    for table in correlations(model), correlations(model, rows), cos2(model):
        assert not table.iloc[3].any()
        assert not table[["PC3", "PC4"]].any(axis=None)
    np.testing.assert_allclose(cos2(model).sum(axis=1), [1, 1, 1, 0])
    np.testing.assert_allclose(contributions(model).sum(), 1)
    np.testing.assert_allclose(backend.host(contributions(model, rows)).sum(axis=0), [1, 1, 0, 0])
    np.testing.assert_allclose(backend.host(cos2(model, rows)).sum(axis=1), 1)
    assert not backend.host(cos2(model, backend.array([model.mean]))).any()


@of_rows
@pytest.mark.parametrize(("size", "offset"), [(1, 0), (1, 1e3), (1e25, 0), (1e-25, 0)])
def test_float32_stays_on_its_device_and_accurate_at_any_size(backend, table, size, offset):
    values = (X * size + offset).astype(np.float32)
    model, rows = gpca.fit(values, 3), backend.array(values)
    result = table(model, rows)
    assert (result.shape, result.dtype, result.device) == ((120, 3), rows.dtype, rows.device)
    np.testing.assert_allclose(backend.host(result), table(model, np.float64(values)), atol=2e-5)


@of_rows
def test_a_missing_value_spoils_its_own_row_alone(table):
    rows = X.copy()
    rows[4, 2] = np.nan
    assert np.isnan(table(MODEL, rows)).sum(axis=1).tolist() == [0] * 4 + [3] + [0] * 115


@of_rows
@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_a_model_that_fills_gaps_fills_them_first(backend, table, missing):
    rows = X.copy()
    rows[::7, 1] = np.nan
    model = gpca.fit(rows, 2, scale="correlation", missing=missing)
    found = backend.host(table(model, backend.array(rows)))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, table(model, model.impute(rows)), atol=1e-9)


@of_rows
def test_rows_come_back_as_transform_gives_them(table):
    expected = table(MODEL, X)
    np.testing.assert_allclose(table(MODEL, X[7].tolist()), expected[7])
    assert table(MODEL, X[:0]).shape == (0, 3)
    np.testing.assert_allclose(next(table(MODEL, iter([X[:50], None]))), expected[:50])
    images = table(MODEL, X.reshape(10, 12, 5).mT, feature_axis=1)
    np.testing.assert_allclose(images.mT.reshape(-1, 3), expected)
    frame = table(NAMED, FRAME[list("edcba")])
    assert frame.index.equals(FRAME.index)
    assert list(frame.columns) in (["PC1", "PC2", "PC3"], ["RC1", "RC2", "RC3"])
    np.testing.assert_allclose(frame, expected)


KINDS = {
    "sparse": lambda x: pytest.importorskip("scipy.sparse").csr_array(x),
    "polars": lambda x: pytest.importorskip("polars").DataFrame(x),
    "dask": lambda x: pytest.importorskip("dask.array").from_array(x, (23 * x.shape[1] // 2, 1)),
    "on disk": Reader,
}


@of_rows
@pytest.mark.parametrize("kind", KINDS)
def test_rows_may_be_of_any_kind(table, kind):
    np.testing.assert_allclose(np.asarray(table(MODEL, KINDS[kind](X))), table(MODEL, X))


def test_a_rotation_can_be_pickled():
    rotation = rotate(MODEL)
    expected = rotation.transform(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rotation)).transform(X), expected)


# Supplementary columns

SUPPLEMENTARY = pearson(EXTRA, MODEL.transform(X))


def test_supplementary_columns_may_be_on_any_backend_and_far_from_zero(backend):
    found = correlations(MODEL, backend.array(X), backend.array(EXTRA + 1e8))
    np.testing.assert_allclose(found, SUPPLEMENTARY, atol=1e-7)
    one = correlations(MODEL, X, backend.array(EXTRA[:, 1]))
    np.testing.assert_allclose(one, SUPPLEMENTARY[1:])


@pytest.mark.parametrize("kind", [*KINDS, "batches"])
def test_rows_and_supplementary_columns_need_not_be_split_alike(kind):
    make = KINDS.get(kind, lambda x: iter(np.split(x, [0, 7 * x.shape[1], 100])))
    np.testing.assert_allclose(correlations(MODEL, make(X), make(EXTRA)), SUPPLEMENTARY)
    np.testing.assert_allclose(correlations(MODEL, make(X)), correlations(MODEL))


def test_supplementary_columns_keep_their_names_and_may_be_named_in_the_frame():
    wider = FRAME.assign(age=EXTRA[:, 0], kind="text", price=EXTRA[:, 1])
    expected = pd.DataFrame(SUPPLEMENTARY, ["age", "price"], ["PC1", "PC2", "PC3"])
    batches = iter([wider[:50], wider[50:]])
    for found in [
        correlations(NAMED, FRAME, wider[["age", "price"]]),
        correlations(NAMED, wider, ["age", "price"]),
        correlations(NAMED, batches, ["age", "price"]),
        pd.concat([correlations(NAMED, FRAME, wider.age), correlations(NAMED, wider, "price")]),
    ]:
        pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("name", ["extra", "sample_weight"])
def test_a_series_in_another_order_is_matched_by_label(name):
    found = correlations(NAMED, FRAME, **{name: pd.Series(WEIGHTS, FRAME.index)[::-1]})
    np.testing.assert_allclose(found, correlations(NAMED, FRAME, **{name: WEIGHTS}))


def test_classes_are_refused_as_text_and_the_advice_works():
    classes = pd.Series(np.where(X[:, 1] > 0, "high", "low"), FRAME.index)
    with pytest.raises(TypeError, match=r"pandas\.get_dummies\(extra\)"):
        correlations(NAMED, FRAME, classes)
    found = correlations(NAMED, FRAME, pd.get_dummies(classes))
    np.testing.assert_allclose(found.loc[["high"]], pearson(X[:, 1:2] > 0, MODEL.transform(X)))


def test_each_supplementary_column_is_judged_by_the_rows_that_it_has():
    rows, extra = X.copy(), np.column_stack([EXTRA, np.full(len(X), np.nan)])
    rows[-1, 0] = extra[:70, 0] = np.nan
    found, scores = correlations(MODEL, np.split(rows, 4), np.split(extra, 3)), MODEL.transform(X)
    np.testing.assert_allclose(found[:1], pearson(EXTRA[70:-1, :1], scores[70:-1]))
    np.testing.assert_allclose(found[1:2], pearson(EXTRA[:-1, 1:], scores[:-1]))
    assert found.iloc[2].isna().all()


def test_streams_are_never_held_whole():
    batches = (np.tile(X, (100, 1)) for _ in range(60))
    found, peak = with_peak_memory(lambda: correlations(MODEL, batches))
    np.testing.assert_allclose(found, correlations(MODEL))
    assert peak < 15 * 100 * X.nbytes


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: loadings(X), TypeError, "Model first"),
        (lambda: correlations(MODEL, extra=EXTRA), TypeError, r"correlations\(model, X, extra\)"),
        (lambda: correlations(MODEL, X, EXTRA[1:]), ValueError, "extra and X have different"),
        (lambda: correlations(MODEL, X[1:], EXTRA), ValueError, "extra and X have different"),
        (lambda: correlations(MODEL, X, sample_weight=[1, 2]), ValueError, "sample_weight and X"),
        (lambda: correlations(MODEL, X, sample_weight=-WEIGHTS), ValueError, "not negative"),
        (lambda: correlations(MODEL, X, "age"), TypeError, "not a frame"),
        (lambda: correlations(NAMED, FRAME, "age"), ValueError, "lacks.*'age'"),
        (lambda: correlations(MODEL, X, EXTRA * [1, np.inf]), ValueError, "infinity in column 1"),
        (lambda: correlations(MODEL, X, ["a"] * len(X)), TypeError, "not a frame"),
        (lambda: correlations(MODEL, X[:0]), ValueError, "no rows"),
    ],
)
def test_what_has_no_answer_is_refused_with_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_pandas_the_error_names_the_extra(python):
    code = """
        import sys; sys.modules["pandas"] = None
        import gpca
        try:
            gpca.interpret
        except ImportError as error:
            print(error)
    """
    assert '".[interpret]"' in python(code)


@pytest.mark.parametrize("batches", [1, 4, 200])
@pytest.mark.parametrize("order", [1, -1])
def test_a_far_row_of_next_to_no_weight_changes_no_correlation(order, batches):
    rows = normal(200, 3)
    model, weights = gpca.fit(rows), np.append(1e-20, np.ones(199))
    rows[0] = 1e9
    extra = rows[:, 0] + rows[:, 1]
    covariance = np.cov(extra, model.transform(rows).T, aweights=weights)
    expected = covariance[0, 1:] / np.sqrt(covariance[0, 0] * covariance.diagonal()[1:])
    parts = np.array_split(rows[::order], batches)
    found = gpca.interpret.correlations(
        model, parts, extra[::order], sample_weight=weights[::order]
    )
    np.testing.assert_allclose(found.iloc[0], expected, rtol=1e-9)
