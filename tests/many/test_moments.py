"""`gpca.many.Moments` give the fits of all the rows that they have seen."""

import pickle

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from gpca.many import Moments, _members
from tests.many.stacks import assert_matches_loop, patches, stack

X = stack(3, 24, 4)


@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"center": False}])
def test_batches_of_any_size_give_the_fit_of_their_rows(backend, options):
    rows = X + (1e7 if options.get("center", True) else 0)
    weights = np.random.default_rng(0).integers(0, 3, (3, 24)).astype(float)
    weights[1, :9] = weights[2, 9:] = 0  # These members miss whole batches.
    rows, moments = np.where(weights[..., None] > 0, rows, np.nan), Moments()
    for span in (slice(0, 1), slice(1, 1), slice(1, 9), slice(9, 24)):
        moments.update(backend.array(rows[:, span]), weights[:, span])
    models = gpca.many.fit(moments, 3, **options)
    assert engine_of(models.components) == engine_of(backend.array(X))
    assert moments.n_samples.tolist() == np.count_nonzero(weights, axis=1).tolist()
    assert_matches_loop(models, rows, weights, **options)


def test_heads_keep_their_axis_and_a_large_batch_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(_members, "_LARGEST_ON_CPU", 40)
    keys = X.reshape(3, 4, 6, 4).swapaxes(0, 1).astype(np.float32)
    models = gpca.many.fit(Moments(per_axis=1).update(keys[:1]).update(keys[1:]), 2)
    assert_matches_loop(models, X.astype(np.float32))
    assert (models.mean.dtype, models.transform(keys).shape) == (np.float32, (4, 3, 6, 2))


def test_null_axes_and_small_columns_are_told_apart_in_one_pass():
    rows = np.concat(
        [patches(2, 0, n=24)[0], X[:1, :, :3] * [1e4, 1, 1e-4], X[:1, :, :3] * [1, 0, 1]]
    )
    assert_matches_loop(gpca.many.fit(Moments().update(rows)), rows)
    thin = patches(2, 3e-6)[0]
    assert_matches_loop(gpca.many.fit(Moments().update(thin)), thin)
    with pytest.warns(gpca.AccuracyWarning, match="2 of 2 members.*one pass"):
        gpca.many.fit(Moments().update(thin.astype(np.float32)))


def test_sums_and_factors_are_weights(backend):
    first, second = Moments().update(backend.array(X[:, :10])), Moments().update(X[:, 10:])
    total = sum([np.float64(0.5) * first, Moments(), second * 3])
    weights = np.broadcast_to(np.where(np.arange(24) < 10, 0.5, 3), (3, 24))
    assert_matches_loop(gpca.many.fit(total), X, weights)
    assert_matches_loop(gpca.many.fit(first), X[:, :10])


@pytest.mark.parametrize("stuck", [0, 20])
def test_a_column_that_stops_varying_fades_to_a_constant(stuck):
    rng, moments = np.random.default_rng(0), Moments()
    for step in range(120):
        batch = (20 + rng.standard_normal((2, 32, 2))).astype(np.float32)
        batch[0, :, 1] = stuck if step else batch[0, :, 1]
        moments = (moments * 1e-3).update(batch)
    variances = gpca.many.fit(moments, scale="correlation").explained_variance
    np.testing.assert_allclose(variances[0], [1, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.where(X[2, 5, 1] == X, np.nan, X), r"NaN at index \(2, 5, 1\), in member 2"),
        (X * [1, 1, 1, 1e200], "In member 0: These rows are too large"),
        (X[:2], r"shape \(2,\) with 4 features"),
        (X[..., :3], "with 3 features"),
    ],
)
def test_a_refused_batch_changes_nothing(backend, batch, message):
    moments = Moments().update(backend.array(X))
    before = moments.to_bytes()
    with pytest.raises(ValueError, match=message):
        moments.update(backend.array(batch))
    assert moments.to_bytes() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda moments: gpca.many.fit(Moments()), "no rows yet"),
        (lambda moments: gpca.many.fit(moments, per_axis=1), "too late"),
        (lambda moments: gpca.many.fit(moments, sample_weight=[1]), "too late"),
        (lambda moments: gpca.many.fit(moments, scale="minmax"), "range"),
        (lambda moments: gpca.many.fit(gpca.Moments()), r"gpca\.fit"),
        (lambda moments: gpca.fit(moments), r"gpca\.many\.fit"),
        (lambda moments: moments + Moments().update(X[:2]), "other Moments"),
        (lambda moments: moments * 0, "above 0"),
        (lambda moments: moments * "2", "by a number"),
    ],
)
def test_misuse_is_refused_with_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Moments().update(X))


def test_saved_moments_take_more_rows(backend, tmp_path):
    rows = X.swapaxes(0, 1)
    moments = Moments(per_axis=1).update(backend.array(rows[:10]))
    moments.save(tmp_path / "moments.npz")
    for other in (gpca.many.load(tmp_path / "moments.npz"), pickle.loads(pickle.dumps(moments))):
        assert_matches_loop(gpca.many.fit(other.update(backend.array(rows[10:]))), X)
    empty = Moments.from_bytes(Moments(per_axis=1).to_bytes())
    assert_matches_loop(gpca.many.fit(empty.update(rows)), X)


@pytest.mark.parametrize("per_axis", [None, 1])
def test_empty_moments_take_the_axes_of_the_rows_that_are_added(per_axis):
    keys = stack(2, 3, 6, 4)
    moments = Moments(per_axis).update(keys)
    found, truth = (gpca.many.fit(each).transform(keys) for each in (Moments(0) + moments, moments))
    np.testing.assert_array_equal(found, truth)
