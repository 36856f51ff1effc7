"""`Moments`: exact for any batching, mergeable, and unharmed by a refused batch."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_exact, exact, normal

X = normal(9000, 5)


def filled(rows, size=None, **options):
    moments = gpca.Moments(**options)
    for start in range(0, len(rows), size or len(rows)):
        moments.update(rows[start : start + (size or len(rows))])
    return moments


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(8, 5), (2, 4, 5)])
def test_small_batches_in_one_reused_buffer_are_each_checked_and_kept(shape, dtype):
    rows, buffer, moments = normal(4800, 5, dtype=dtype), np.empty(shape, dtype), gpca.Moments()
    for batch in rows.reshape(-1, *shape):
        buffer[...] = batch
        moments.update(buffer, feature_axis=-1)
    buffer.flat[7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        moments.update(buffer, feature_axis=-1)
    assert_summarises(moments, rows)


def assert_summarises(moments, rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    truth, total = exact(rows, weights=weights), weights.sum()
    covariance = truth.scaled.T * weights[weights > 0] @ truth.scaled / (total - 1)
    assert moments.n_samples == np.count_nonzero(weights)
    assert moments.total_weight == pytest.approx(total, rel=1e-13)
    assert_allclose(moments.mean, truth.mean, rtol=1e-15, atol=1e-13)
    assert_allclose(moments.covariance(), covariance, rtol=0, atol=1e-13 * covariance.max())


@pytest.mark.parametrize("size", [37, 2048, 2049, 5000, 9000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_batching_gives_the_float64_covariance(size, dtype, backend):
    rows, moments = (X + 1000).astype(dtype), gpca.Moments()
    for batch in np.split(rows, range(size, len(rows), size)):
        moments.update(backend.array(batch))
    assert_summarises(moments, rows)


def test_rows_far_from_zero_lose_nothing_when_merged_one_at_a_time():
    rows = X[:200] + 1e12
    assert_summarises(sum(gpca.Moments().update(row[None]) for row in rows), rows)


def test_results_are_host_float64_copies(backend):
    moments = gpca.Moments().update(backend.array(X.astype(np.float32)))
    for array in (moments.mean, moments.covariance()):
        assert (type(array), array.dtype) == (np.ndarray, np.float64)
        array[:] = 0
    assert (type(moments.n_samples), type(moments.total_weight)) == (int, float)
    assert_summarises(moments, X.astype(np.float32))


@pytest.mark.parametrize("size", [10, 3000])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_caller_may_reuse_its_buffers(size, weighted):
    moments, buffer, weights = gpca.Moments(extremes=True), np.empty((size, 5)), np.ones(size)
    for batch in np.split(X[: 3 * size], 3):
        buffer[:] = batch
        moments.update(buffer, weights if weighted else None)
    buffer[:], weights[:] = np.nan, 0
    assert_summarises(moments, X[: 3 * size])


def test_reading_or_fitting_midway_changes_nothing():
    moments = gpca.Moments()
    for end in (10, 20, 30):
        moments.update(X[end - 10 : end])
        assert_exact(gpca.fit(moments, scale="standard"), X[:end], scale="standard")
        assert_summarises(moments, X[:end])


def test_weighted_and_plain_batches_mix(backend):
    weights = np.append(np.ones(50), np.arange(50) % 4 / 3)
    moments = gpca.Moments().update(backend.array(X[:50]))
    moments.update(backend.array(X[50:100]), backend.array(weights[50:]))
    assert_summarises(moments, X[:100], weights)


def test_weights_below_one_may_add_up_over_batches():
    moments = gpca.Moments()
    for row in X[:40]:
        moments.update(row[None], [0.1])
    assert_summarises(moments, X[:40], np.full(40, 0.1))


def test_batches_of_different_dtypes_and_libraries_mix(backend):
    parts = [X[:20].astype(np.float32), (9 * X[20:40]).astype(np.int16), X[40:60]]
    moments = gpca.Moments().update(backend.array(parts[0])).update(parts[1])
    moments.update(parts[2].tolist())
    assert_summarises(moments, np.vstack(parts))


@pytest.mark.parametrize("first", [True, False])
def test_empty_and_all_padding_batches_add_nothing(first, backend):
    moments, padding = gpca.Moments(extremes=True), backend.array(np.full((4, 5), np.nan))
    if not first:
        moments.update(backend.array(X[:30]))
    moments.update(backend.array(X[:0])).update([]).update(backend.array(X[:0]), np.ones(0))
    moments.update(padding, np.zeros(4, bool)).update(padding, missing="drop")
    if first:
        moments.update(backend.array(X[:30]))
    assert_exact(gpca.fit(moments, scale="minmax"), X[:30], scale="minmax")
    assert moments.n_samples == 30


def test_a_padding_mask_takes_the_shape_of_the_other_axes(backend):
    mask = np.arange(10) < np.array([3, 10, 0, 7])[:, None]
    tokens = np.where(mask[..., None], X[:40].reshape(4, 10, 5), np.inf)
    moments = gpca.Moments().update(backend.array(tokens), backend.array(mask), feature_axis=-1)
    assert_summarises(moments, tokens[mask])


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_each_later_batch_has_its_own_mask_or_weights(dtype, backend):
    rng, rows = np.random.default_rng(0), X[:240].reshape(6, 4, 10, 5)
    weights = (rng.random((6, 4, 10)) < 0.7).astype(dtype)
    weights[2], weights[4, 0, 0] = 0, 3
    tokens, moments = np.where(weights[..., None], rows, np.nan), gpca.Moments()
    for batch, mask in zip(tokens, weights, strict=True):
        moments.update(backend.array(batch), backend.array(mask), feature_axis=-1)
    with pytest.raises(ValueError, match="NaN"):
        moments.update(backend.array(tokens[0]), backend.array(weights[1]), feature_axis=-1)
    assert_summarises(moments, X[:240], weights.ravel().astype(float))


@pytest.mark.parametrize("size", [8, 3000])
@pytest.mark.parametrize(
    ("spoil", "options"),
    [
        (lambda rows: np.vstack([rows, np.full(5, np.nan)]), {}),
        (lambda rows: np.vstack([rows, np.full(5, np.inf)]), {"missing": "drop"}),
        (lambda rows: rows * 1e200, {}),
        (lambda rows: rows[:, :4], {}),
        (lambda rows: rows.astype(complex), {}),
        (lambda rows: rows[:2], {"sample_weight": [1, -1]}),
        (lambda rows: rows[:2], {"sample_weight": [1e308, 1e308]}),
        (lambda rows: rows, {"missing": "ignore"}),
    ],
    ids=["nan", "inf", "overflow", "width", "complex", "negative", "heavy", "option"],
)
def test_a_refused_batch_changes_nothing(spoil, options, size, backend):
    moments = gpca.Moments(extremes=True).update(backend.array(X[:20]))
    with pytest.raises((TypeError, ValueError)):
        moments.update(backend.array(spoil(X[:size])), **options)
    moments.update(backend.array(X[20:40]))
    assert_summarises(moments, X[:40])
    assert_exact(gpca.fit(moments, scale="minmax"), X[:40], scale="minmax")


def test_a_refused_first_batch_does_not_settle_the_width():
    moments = gpca.Moments()
    with pytest.raises(ValueError, match="NaN"):
        moments.update([[np.nan, 1.0]])
    assert_summarises(moments.update(X), X)


def test_batches_whose_distance_overflows_are_refused():
    def fit_both():
        return gpca.fit(filled(np.full((3000, 2), 1e200)) + filled(np.full((3000, 2), -1e200)))

    with pytest.raises(ValueError, match="too large"):
        fit_both()


def test_a_sum_summarises_both_and_changes_neither(backend):
    a, b = gpca.Moments().update(backend.array(X[:30])), filled(X[30:])
    for total in (a + b, b + a, sum([a, b])):
        assert_summarises(total, X)
        total.update(X[:5])
    assert_summarises(a, X[:30])
    assert_summarises(b, X[30:])


def test_a_sum_is_on_the_device_of_its_left_side(backend):
    a, b = gpca.Moments().update(backend.array(X[:30])), filled(X[30:])
    assert gpca.fit(a + b).info.backend == gpca.fit(a).info.backend
    assert gpca.fit(b + a).info.backend == "numpy"


def test_empty_moments_are_the_identity():
    a = filled(X[:30], extremes=True)
    for total in (a + gpca.Moments(), gpca.Moments() + a):
        assert_exact(gpca.fit(total, scale="minmax"), X[:30], scale="minmax")
        assert_summarises(total.update(X[30:60]), X[:60])
    assert a.n_samples == 30
    assert (gpca.Moments() + gpca.Moments()).n_samples == 0


def test_a_sum_keeps_the_range_only_if_both_sides_did():
    a = filled(X[:30], extremes=True)
    assert_exact(gpca.fit(a + filled(X[30:], extremes=True), scale="minmax"), X, scale="minmax")
    with pytest.raises(ValueError, match="extremes=True"):
        gpca.fit(a + filled(X[30:]), scale="minmax")


def test_a_sum_refuses_other_widths_and_other_types():
    with pytest.raises(ValueError, match="5 and 4 columns"):
        filled(X) + filled(X[:, :4])
    with pytest.raises(TypeError):
        filled(X) + 1


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda moments: pickle.loads(pickle.dumps(moments))]
)
def test_a_copy_goes_its_own_way(duplicate, backend):
    moments = gpca.Moments().update(backend.array(X[:30]))
    twin = duplicate(moments).update(backend.array(X[30:60]))
    assert_summarises(twin, X[:60])
    assert_summarises(moments, X[:30])


def test_loaded_sums_go_to_where_the_next_batch_is(backend):
    moments = gpca.Moments.from_bytes(filled(X[:30]).to_bytes()).update(backend.array(X[30:]))
    assert gpca.fit(moments).info.backend == gpca.fit(backend.array(X)).info.backend
    assert_summarises(moments, X)


@pytest.mark.parametrize("scale", [None, "standard", "correlation", "minmax", [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("center", [True, False])
def test_fitting_moments_equals_fitting_the_rows(scale, center, backend):
    moments = gpca.Moments(extremes=True).update(backend.array(X[:100]))
    model = gpca.fit(moments, 3, scale=scale, center=center)
    assert (model.info.passes, model.n_samples) == (1, 100)
    assert_exact(model, X[:100], scale=scale, center=center)


def test_a_constant_column_stays_constant_through_weights_and_sums():
    rows, weights = np.column_stack([X[:90], np.full(90, 0.1)]), np.linspace(0.1, 3, 90)
    parts = (gpca.Moments().update(rows[i : i + 7], weights[i : i + 7]) for i in range(0, 90, 7))
    model = gpca.fit(sum(parts), scale="standard")
    assert (model.scale[5], model.mean[5], model.explained_variance[5]) == (1, 0.1, 0)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"sample_weight": np.ones(9000)}, r"Moments\.update"),
        ({"missing": "drop"}, r"Moments\.update"),
        ({"feature_axis": -1}, r"Moments\.update"),
        ({"scale": "minmax"}, "extremes=True"),
        ({"solver": "krylov"}, "solver='auto'"),
    ],
)
def test_fit_refuses_options_that_come_too_late(options, remedy):
    with pytest.raises(ValueError, match=remedy):
        gpca.fit(filled(X), **options)


def test_too_few_rows_have_no_mean_or_covariance():
    moments = gpca.Moments()
    assert (moments.n_samples, moments.total_weight) == (0, 0)
    for use in (lambda: moments.mean, moments.covariance, lambda: gpca.fit(moments)):
        with pytest.raises(ValueError, match="no rows"):
            use()
    assert_array_equal(moments.update(X[:1]).mean, X[0])
    with pytest.raises(ValueError, match=r"above 1.*Add rows"):
        moments.covariance()


def test_a_given_covariance_stands_for_its_rows(backend):
    head = X[:40]
    matrix, mean = backend.array(np.cov(head.T)), backend.array(head.mean(axis=0))
    moments = gpca.Moments.from_covariance(matrix, n_samples=40, mean=mean)
    assert_summarises(moments, head)
    assert_summarises(moments + filled(X[40:]), X)
    assert_summarises(moments.update(backend.array(X[40:])), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_covariance_of_few_rows_has_null_axes(dtype):
    moments = gpca.Moments.from_covariance(np.cov(X[:3].T).astype(dtype), n_samples=3)
    assert_array_equal(moments.mean, 0)
    assert_allclose(gpca.fit(moments).explained_variance, [*exact(X[:3]).variances[:2], 0], 1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.ones((2, 3)), 9), "square"),
        (([[1, np.nan], [np.nan, 1]], 9), "finite"),
        (([[1, 0.5], [0, 1]], 9), "not symmetric"),
        (([[1, 2], [2, 1]], 9), "negative variance"),
        (([[1, 0], [0, -1]], 9), "negative variance"),
        ((np.eye(2), 1), "2 or more"),
        ((np.eye(2), 2.5), "count of rows"),
        ((np.eye(2), 9, [1, 2, 3]), "one for each column"),
    ],
)
def test_what_is_not_a_covariance_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gpca.Moments.from_covariance(*arguments)


@pytest.mark.parametrize("options", [{"precision": "half"}, {"extremes": "yes"}, {"device": "gpu"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=rf"{next(iter(options))}=.*Pass"):
        gpca.Moments(**options)


def test_single_precision_never_narrows_float64():
    assert_summarises(filled(X, precision="single"), X)


def test_threads_that_read_at_once_count_each_row_once():
    X = normal(2000, 200)
    moments = gpca.Moments()
    for batch in np.array_split(X, 20):
        moments.update(batch)
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda k: gpca.fit(moments, k).n_samples, range(1, 5)))
    assert counts == [2000] * 4


def test_integers_that_float64_rounds_warn_even_after_saving():
    stamps = 1_700_000_000_000_000_000 + np.arange(1000)
    X = np.stack([stamps, np.arange(1000) % 7 * 10_000], axis=1)
    saved = gpca.Moments() + gpca.Moments().update(X.astype(object))
    for data in (X.astype(object), gpca.Moments.from_bytes(saved.to_bytes())):
        with pytest.warns(gpca.AccuracyWarning, match="integers in column 0"):
            gpca.fit(data)
    assert gpca.fit(X - X[0]).info.error < 1e-5
