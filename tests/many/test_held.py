"""A stack's small batches are held back, and nothing that a user can see tells that they are."""

import pickle

import numpy as np
import pytest

import gpca
from gpca._covariance import held
from gpca.many import Moments
from tests.many.stacks import assert_matches_loop, stack

X = stack(3, 120, 4)


@pytest.fixture(autouse=True, params=[16, 4096], ids=["released often", "held to the end"])
def most_rows(request, monkeypatch):
    monkeypatch.setattr(held, "_USUAL_ROWS", request.param)


@pytest.mark.parametrize("decay", [1, 0.9])
@pytest.mark.parametrize("rows", [X.astype(np.float32), X + 1e9], ids=["single", "far"])
def test_a_buffer_that_is_filled_again_gives_the_fit_of_every_batch(backend, rows, decay):
    moments, buffer = Moments(), np.empty_like(rows[:, :5])
    for batch in np.split(rows, 24, axis=1):
        buffer[...] = batch
        moments = (moments * decay).update(backend.array(buffer))
    assert moments.n_samples.tolist() == [120] * 3
    weights = np.broadcast_to(np.repeat(decay ** np.arange(24.0)[::-1], 5), (3, 120))
    assert_matches_loop(gpca.many.fit(moments), rows, weights)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", [Moments, gpca.Moments])
def test_16_bit_tensors_give_the_fit_of_their_values(dtype, kind):
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X if kind is Moments else X[0]).to(getattr(torch, dtype)).requires_grad_()
    moments, fit = kind(), gpca.many.fit if kind is Moments else gpca.fit
    for batch in rows.split(5, dim=-2):
        moments.update(batch)
    found, due = fit(moments), fit(rows)
    np.testing.assert_allclose(found.explained_variance, due.explained_variance, rtol=1e-6)
    assert found._result.epsilon == due._result.epsilon


def test_held_rows_are_added_saved_and_followed_by_masked_ones():
    first, second, mask = Moments(per_axis=-2), Moments(per_axis=-2), np.ones((120, 3), bool)
    rows = X.swapaxes(0, 1).reshape(20, 2, 3, 3, 4)
    for batch in rows[:10]:
        first.update(batch)
    for batch in rows[10:19]:
        second.update(batch)
    mask[-2:, 1] = False
    second.update(rows[19], mask[-6:].reshape(2, 3, 3))
    total = pickle.loads(pickle.dumps(first)) + second
    assert_matches_loop(gpca.many.fit(total), X, mask.T)


def test_a_held_relation_between_the_columns_keeps_its_small_variance():
    rows = np.concat([X, X.sum(-1, keepdims=True) + 1e-7 * stack(3, 120, 5)[..., 4:]], axis=-1)
    moments = Moments()
    for batch in np.split(rows, 24, axis=1):
        moments.update(batch)
    assert_matches_loop(gpca.many.fit(moments), rows)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN at index"), (1e200, "too large")])
def test_a_bad_batch_is_refused_at_once_and_the_held_ones_are_kept(value, message):
    moments, bad = Moments().update(X[:, :5]).update(X[:, 5:10]), X[:, 10:15].copy()
    bad[1, 2, 3] = value
    with pytest.raises(ValueError, match=message):
        moments.update(bad)
    assert_matches_loop(gpca.many.fit(moments), X[:, :10])


def test_the_results_follow_the_widest_dtype_and_the_last_library():
    torch, narrow = pytest.importorskip("torch"), X[:, :5].astype(np.float32)
    moments = Moments().update(narrow).update(narrow)
    assert gpca.many.fit(moments).mean.dtype == np.float32
    assert gpca.many.fit(moments.update(torch.tensor(narrow))).mean.dtype == torch.float32
    assert gpca.many.fit(moments.update(torch.tensor(X[:, :5]))).mean.dtype == torch.float64
    assert gpca.many.fit(moments.update(narrow)).mean.dtype == np.float64
