"""Ordinary tables on which a covariance loses a variance, through every way in."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_orthonormal, exact, exact_variances, midwest, with_a_total


def in_batches(X, count=7):
    return iter(np.array_split(X, count))


def merged_and_saved(X):
    parts = (gpca.Moments().update(part).to_bytes() for part in np.array_split(X, 5))
    return gpca.fit(sum(map(gpca.Moments.from_bytes, parts)))


def many_moments(X):
    parts = [gpca.many.Moments(), gpca.many.Moments()]
    for index, batch in enumerate(np.array_split(np.stack([X[:, ::-1], X]), 6, axis=1)):
        parts[index // 3].update(batch)
    return gpca.many.fit(gpca.many.Moments.from_bytes(sum(parts).to_bytes()))[1]


def incremental(X):
    estimator = gpca.sklearn.IncrementalPCA()
    for batch in in_batches(X):
        estimator.partial_fit(batch)
    return estimator.model_


def on_dask(X):
    return gpca.fit(pytest.importorskip("dask.array").from_array(X, chunks=(len(X) // 5, -1)))


WITH_ROWS = {
    "fit": gpca.fit,
    "covariance": lambda X: gpca.fit(X, solver="covariance"),
    "list": lambda X: gpca.fit(np.array_split(X, 3)),
    "many": lambda X: gpca.many.fit(np.stack([X[:, ::-1], X]))[1],
    "PCA": lambda X: gpca.sklearn.PCA().fit(X).model_,
    "dask": on_dask,
}
IN_ONE_PASS = {
    "stream": lambda X: gpca.fit(in_batches(X)),
    "merged and saved": merged_and_saved,
    "many moments": many_moments,
    "IncrementalPCA": incremental,
}
WAYS = WITH_ROWS | IN_ONE_PASS


def assert_right(model, X, rank=None):
    truth, rank = exact_variances(X), rank or model.n_components
    error = np.abs(model.explained_variance[:rank] / truth[:rank] - 1).max()
    assert error - 1e-13 <= model.info.error <= 1e-5
    assert_array_equal(model.explained_variance[rank:], 0)
    assert_orthonormal(model.components)


@pytest.mark.parametrize("way", WAYS)
def test_midwest_is_right_in_any_order_of_its_rows(way):
    for seed in range(12):
        X = np.random.default_rng(seed).permutation(midwest())
        model = WAYS[way](X)
        assert model.explained_variance[22] == pytest.approx(1.3214812827e-4, rel=1e-5)
        assert_right(model, X, rank=24)


def test_midwest_is_right_on_every_backend(backend, solver):
    model = gpca.fit(backend.array(midwest()), solver=solver)
    assert_right(model, midwest(), rank=24)


@pytest.mark.parametrize("way", WAYS)
def test_rates_beside_amounts_and_their_total_are_right(way):
    for seed in range(40):
        X = with_a_total(seed)
        assert_right(WAYS[way](X), X, rank=X.shape[1] - 1)


def start_and_end(n=5000):
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 3e7, n)
    return np.column_stack([start, start + rng.exponential(2, n)])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("order", ["random", "sorted"])
def test_the_difference_of_two_times_is_kept(way, order):
    X = start_and_end()
    model = WAYS[way](X[np.argsort(X[:, 0])] if order == "sorted" else X)
    assert model.explained_variance[1] == pytest.approx(1.879, abs=1e-3)
    assert_right(model, X)


def test_a_stream_keeps_a_factor_on_every_backend(backend):
    X = start_and_end()
    assert_right(gpca.fit(map(backend.array, in_batches(X))), X)
    moments = gpca.many.Moments()
    for batch in in_batches(X):
        moments.update(backend.array(batch[None]))
    assert_right(gpca.many.fit(moments)[0], X)


def test_batches_that_are_harmless_alone_are_judged_on_their_sum():
    rng = np.random.default_rng(0)
    days = [1.7e9 + 1e7 * day + rng.uniform(0, 10, (3000, 2)) for day in range(8)]
    assert_right(gpca.fit(iter(days)), np.vstack(days))
    assert_right(gpca.fit(sum(gpca.Moments().update(day) for day in days)), np.vstack(days))


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("kind", [gpca.Moments, gpca.many.Moments])
def test_a_factor_fades_and_takes_weights(kind, center):
    X, moments, weights = start_and_end(1200), kind(), np.arange(1200) % 4
    for batch, its_weights in zip(np.split(X, 12), np.split(weights, 12), strict=True):
        moments = (moments * 0.7).update(batch, its_weights)
    model = (gpca if kind is gpca.Moments else gpca.many).fit(moments, center=center)
    weights = weights * np.repeat(0.7 ** np.arange(12)[::-1], 100)
    assert_allclose(
        model.explained_variance, exact(X, center=center, weights=weights).variances, 1e-6
    )


def test_a_factor_follows_its_columns_into_another_order():
    pd = pytest.importorskip("pandas")
    X = start_and_end() * [1, 2]
    frame = pd.DataFrame(X, columns=["start", "end"])
    total = gpca.Moments().update(frame[:2000]) + gpca.Moments().update(
        frame[2000:][["end", "start"]]
    )
    assert_right(gpca.fit(total), X)


def test_many_merges_of_nearly_equal_columns_are_right():
    X = np.random.default_rng(0).standard_normal((3000, 2)) @ [[1, 1], [0, 1e-5]]
    moments = gpca.many.Moments()
    for row in X:
        moments.update(row[None, None])
    assert_right(gpca.many.fit(moments)[0], X)


def test_the_error_of_a_scatter_grows_with_its_merges():
    X = np.random.default_rng(0).standard_normal((2, 20, 2), dtype=np.float32) @ np.float32(
        [[1, 1], [0, 1e-3]]
    )
    once = gpca.many.Moments().update(X)
    # The rounding of 10,000 merges, as a random walk, is more than that of one product.
    assert (gpca.many.fit(sum([once] * 10_000)).error > 1.4 * gpca.many.fit(once).error).all()


def test_a_stream_too_wide_for_a_factor_warns_of_its_zeros_and_dask_reads_it_again():
    X = np.hstack([start_and_end(1500), np.random.default_rng(1).standard_normal((1500, 520)) * 10])
    with pytest.warns(gpca.AccuracyWarning, match="one pass can't resolve"):
        gpca.fit(in_batches(X))
    model = on_dask(X)
    assert model.info.passes == 2
    assert_allclose(model.explained_variance, exact(X).variances, rtol=1e-6)


def glitched(seed, kind):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 1)) @ rng.normal(size=(1, 200)) + 0.03 * rng.normal(size=(3000, 200))
    row = rng.integers(3000)
    X = (8 * X).astype(np.int16) if kind == "saturated" else X.astype(np.float32)
    X[row : row + (20 if kind == "step" else 1), :140] = 32767 if kind == "saturated" else 2000
    return X


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
@pytest.mark.parametrize("kind", ["glitch", "saturated", "step"])
def test_a_glitch_in_some_columns_is_measured(kind, solver):
    for seed in range(3, 9):
        X = glitched(seed, kind)
        X = X.T if solver == "gram" else X
        model = gpca.fit(X, 2, solver=solver)
        error = np.abs(model.explained_variance / exact(X).variances[:2] - 1).max()
        assert error - 1e-12 <= model.info.error <= 1e-5


def with_a_huge_row(size, shape, row, dtype=np.float32):
    X = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    X[row] = size
    return X


@pytest.mark.parametrize("way", [way for way in WITH_ROWS if way != "dask"])
@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize("shape", [(1000, 6), (400, 40), (20, 30)])
@pytest.mark.parametrize("size", [1e20, 99999999])
def test_one_huge_row_hides_no_variance(size, shape, row, way):
    X = with_a_huge_row(size, shape, row)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*The variances are beyond the range of float32")
        assert_right(WITH_ROWS[way](X), X, rank=min(shape[0] - 1, shape[1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_row_is_set_apart_on_every_backend_and_with_a_mask(backend, dtype):
    X, mask = with_a_huge_row(1e20, (300, 5), 18, dtype), np.arange(300) % 7 > 0
    assert_right(gpca.fit(backend.array(X), 3, sample_weight=mask), X[mask])


@pytest.mark.parametrize("way", IN_ONE_PASS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_pass_warns_where_a_huge_row_has_drowned_the_rest(way, dtype):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        IN_ONE_PASS[way](with_a_huge_row(1e18, (1000, 6), 17, dtype))
    assert any("one pass can't resolve" in str(each.message) for each in caught)


def filled(rows, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 12), np.float32) * (rng.random((4000, 12)) < density)
    X[rows] = 1e9
    return X


FILLED = {
    "mostly zeros": filled(101, density=0.03),
    "every hundredth": filled(slice(None, None, 100)),
    "every other": filled(slice(None, None, 2)),
    "the first": filled(slice(0, 600)),
    "the last": filled(slice(-20, None)),
}


@pytest.mark.parametrize("way", WITH_ROWS)
@pytest.mark.parametrize("kind", FILLED)
def test_rows_of_a_fill_value_hide_no_variance(kind, way):
    assert_right(WITH_ROWS[way](FILLED[kind]), FILLED[kind])


@pytest.mark.parametrize("size", [5, 20, 2000])
@pytest.mark.parametrize("library", [gpca, gpca.many], ids=["one", "many"])
@pytest.mark.parametrize("kind", FILLED)
def test_one_pass_warns_of_what_they_hide_in_batches_of_any_size(kind, library, size):
    batches = np.split(FILLED[kind], range(size, 4000, size))
    with pytest.warns(gpca.AccuracyWarning, match="one pass"):
        library.fit(sum(library.Moments().update(batch) for batch in batches))


def test_a_wide_stream_of_bytes_has_null_axes_with_no_warning():
    X = np.random.default_rng(0).integers(0, 256, (1500, 520), np.uint8)
    X[:, :3], X[7, :3] = 0, 200
    assert np.count_nonzero(gpca.fit(in_batches(X)).explained_variance) == 518


def test_integers_beside_floats_leave_the_rounding_of_those_null():
    parts = np.random.default_rng(0).normal(1e7, 100, (400, 2))
    whole, X = (np.column_stack([x, x.sum(axis=1)]) for x in (parts.astype(int), parts))
    assert gpca.fit(iter([whole, X])).explained_variance[2] == 0
    assert gpca.many.fit(gpca.many.Moments().update(whole).update(X)).explained_variance[2] == 0


def coarse_column():
    rng = np.random.default_rng(0)
    return (rng.standard_normal((2000, 2)) * [1000, 0.3] + [0, 1e6]).astype(np.float32)


@pytest.mark.parametrize("way", WAYS)
def test_a_variance_of_a_few_steps_is_reported_but_not_whitened(way):
    X = coarse_column()
    model = WAYS[way](X)
    assert_right(model, X)
    assert_array_equal(model.whitened().transform(X)[:, 1], 0)
    assert_array_equal(gpca.Model.from_bytes(model.whitened().to_bytes()).transform(X)[:, 1], 0)


def test_many_models_keep_such_an_axis_unwhitened_in_a_file():
    X = coarse_column()[None]
    models = gpca.many.fit(X, whiten=True)
    for each in (models, gpca.many.Models.from_bytes(models.to_bytes())):
        assert each.explained_variance[0, 1] == pytest.approx(0.09, rel=0.1)
        assert_allclose(each.transform(X).std(axis=1), [[1, 0]], atol=1e-3)


@pytest.mark.parametrize("way", ["fit", "many"])
def test_a_huge_first_row_is_as_harmless_as_a_last_one(way):
    X = np.random.default_rng(0).normal(5, 0.3, (100_000, 3)).round(1)
    X[0] = 1e11
    assert_right(WAYS[way](X), X)


def nanoseconds(n=600):
    return 1_700_000_000_123_456_789 + np.random.default_rng(0).integers(0, 1000, (n, 3))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sign", [1, -1])
def test_integers_beyond_float64_are_exact(way, sign):
    X = sign * nanoseconds()
    model = WAYS[way](X)
    assert_right(model, X - X[0])
    assert_allclose(model.mean, X[0] + (X - X[0]).mean(axis=0), rtol=3e-16)


def test_such_integers_are_exact_on_every_backend(backend, solver):
    X = nanoseconds()
    assert_right(gpca.fit(backend.array(X), solver=solver), X - X[0])
    scaled = gpca.fit(backend.array(X), solver=solver, scale="minmax")
    assert_array_equal(scaled.scale, np.ptp(X, axis=0))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_such_integers_are_exact_in_a_frame_beside_floats(library):
    module, times = pytest.importorskip(library), nanoseconds()[:, 0]
    columns = {"rate": np.random.default_rng(1).normal(0, 100, len(times)), "time": times}
    frame = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    small = np.column_stack([columns["rate"], times - times[0]])
    assert_right(gpca.fit(frame), small)
    assert_right(gpca.fit(iter([frame[:100], frame[100:]])), small)


@pytest.mark.parametrize("X", [nanoseconds(), nanoseconds() % 1000], ids=["large", "small"])
@pytest.mark.parametrize("hidden", [0, -(2**63), 2**63 - 1])
def test_rows_of_no_weight_may_hold_any_integer(X, hidden):
    mask = np.isin(np.arange(len(X)), [0, 1, 300, 599], invert=True)
    given, stack = np.where(mask[:, None], X, hidden), gpca.many.Moments()
    for model in (
        gpca.fit(given, sample_weight=mask),
        gpca.fit(gpca.Moments().update(given, mask)),
        gpca.many.fit(given[None], sample_weight=mask[None])[0],
        gpca.many.fit(stack.update(given[None], mask[None]))[0],
    ):
        assert_right(model, X[mask] - X[2])


@pytest.mark.parametrize("way", ["fit", "covariance", "many", "stream"])
@pytest.mark.parametrize("dtype", [">i8", ">u8", "u8"])
def test_their_sign_and_the_order_of_their_bytes_change_nothing(dtype, way):
    X = nanoseconds().astype(dtype)
    model = gpca.many.fit(X[None])[0] if way == "many" else WAYS[way](X)
    assert_right(model, nanoseconds() - nanoseconds()[0])


def test_integers_that_are_rounded_before_gpca_reads_them_still_warn():
    with pytest.warns(gpca.AccuracyWarning, match="too large for float64"):
        gpca.fit(nanoseconds().astype(object))
    with pytest.warns(gpca.AccuracyWarning, match="too large for float64"):
        gpca.many.fit(np.ma.array(nanoseconds(), mask=False)[None])


def test_a_few_distinct_rows_far_from_zero_have_their_rank_without_centring():
    X = np.resize(np.random.default_rng(0).standard_normal((3, 345)) + 1e6, (2015, 345))
    model = gpca.fit(X, 16, center=False)
    assert np.count_nonzero(model.explained_variance) == 3
