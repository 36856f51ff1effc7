"""A PCA for each label, with no padding to the largest group."""

import pickle

import numpy as np
import pytest

import gpca
from gpca import diagnostics
from gpca._backends import engine_of
from tests.reference import normal, with_peak_memory

SIZES = [40, 3, 700, 44, 5, 41, 12]  # Some have fewer rows than columns.
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(7), SIZES))
X = normal(len(LABELS), 6) * (1 + LABELS[:, None]) + LABELS[:, None]
WEIGHTS = np.random.default_rng(1).choice([0.7, 1, 3], len(X))


def assert_each_is_its_own_fit(models, k, weights=None, **options):
    assert models.shape == (7,)
    for label, model in enumerate(models):
        own = label == LABELS
        truth = gpca.fit(
            X[own], k, sample_weight=None if weights is None else weights[own], **options
        )
        np.testing.assert_allclose(model.explained_variance, truth.explained_variance, rtol=1e-7)
        real = truth.explained_variance > 0
        np.testing.assert_allclose(model.components[real], truth.components[real], atol=1e-6)
        np.testing.assert_allclose(model.mean, truth.mean, atol=1e-12)
        assert model.n_samples == SIZES[label]


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize("options", [{}, {"scale": "minmax", "center": False}])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_each_group_gets_the_fit_of_its_rows(backend, k, options, weights):
    rows, labels = backend.array(X), backend.array(LABELS)
    models = gpca.many.fit(rows, k, groups=labels, sample_weight=weights, **options)
    assert engine_of(models.components) == engine_of(rows)
    assert_each_is_its_own_fit(models, k, weights, **options)


def test_moments_take_batches_that_miss_some_groups_and_are_saved(backend):
    moments = pickle.loads(pickle.dumps(gpca.many.Moments(n_groups=7)))
    assert moments.n_samples.tolist() == [0] * 7
    for some in np.split(np.arange(len(X)), [0, 1, 30, 500]):
        batch = gpca.many.Moments(n_groups=7) if len(some) == 29 else moments
        batch.update(backend.array(X[some]), WEIGHTS[some], groups=LABELS[some])
        moments = pickle.loads(pickle.dumps(moments if batch is moments else moments + batch))
    assert moments.n_samples.tolist() == SIZES
    assert_each_is_its_own_fit(gpca.many.fit(moments, 2), 2, WEIGHTS)


@pytest.mark.parametrize("whiten", [False, "zca"])
def test_rows_are_projected_by_their_own_member_or_by_all(backend, whiten):
    models = gpca.many.fit(X, 2, groups=LABELS, whiten=whiten, scale="standard")
    new, labels = normal(12, 6, seed=3), np.array([2, 0, 2, 2, 6, 6, 0, 2, 2, 2, 1, 2])
    calls = [
        (models.transform, gpca.Model.transform),
        *(
            (
                lambda X, f=f, by=by, **kw: f(models, X, by_feature=by, **kw),
                lambda m, X, f=f, by=by: f(m, X, by_feature=by),
            )
            for f in (diagnostics.t2, diagnostics.spe)
            for by in (False, True)
        ),
    ]
    for of_all, of_one in calls:
        due = np.stack([of_one(model, new) for model in models])
        np.testing.assert_allclose(backend.host(of_all(backend.array(new[None]))), due, atol=1e-9)
        own = backend.host(of_all(backend.array(new.reshape(3, 4, 6)), groups=labels.reshape(3, 4)))
        assert own.shape == (3, 4, *due.shape[2:])
        np.testing.assert_allclose(own.ravel(), due[labels, np.arange(12)].ravel(), atol=1e-9)
    back = models.inverse_transform(scores := models.transform(new, groups=labels), groups=labels)
    np.testing.assert_allclose(back[4], models[6].inverse_transform(scores[4]))
    assert models.transform(new[:0], groups=[]).shape == (0, scores.shape[1])


def test_a_label_with_too_few_rows_has_nan_in_everything():
    with pytest.warns(gpca.DataWarning, match=r"2 of 4 members \(the first is member 1\)"):
        models = gpca.many.fit(X[:21], groups=[0] * 10 + [2] + [3] * 10)
    for found in (
        diagnostics.effective_rank(models),
        diagnostics.spe(models, X[:4], groups=np.arange(4)),
        diagnostics.t2(models, X[None, :1])[:, 0],
    ):
        assert np.isnan(found).tolist() == [False, True, True, False]


def test_the_effective_ranks_are_those_of_the_members(backend):
    models = gpca.many.fit(backend.array(X), groups=LABELS)
    due = [diagnostics.effective_rank(model) for model in models]
    np.testing.assert_allclose(backend.host(diagnostics.effective_rank(models)), due)
    with pytest.raises(ValueError, match="truncated to 2"):
        diagnostics.effective_rank(models.truncate(2))


def test_small_groups_are_not_padded_to_a_large_one():
    labels = np.append(np.zeros(60_000, int), 1 + np.arange(4000) // 4)
    rows = normal(len(labels), 32, dtype=np.float32)
    models, peak = with_peak_memory(lambda: gpca.many.fit(rows, 2, groups=labels))
    assert peak < 4 * rows.nbytes  # Padded, they would take 900 times as much.
    due = gpca.fit(rows[:60_000], 2).explained_variance
    np.testing.assert_allclose(models.explained_variance[0], due, rtol=1e-5)


def test_gradients_run_through_the_fit_its_weights_and_the_scores():
    torch = pytest.importorskip("torch")
    labels = torch.tensor([0, 1, 0, 2, 1, 0, 0, 1, 2, 0, 2, 1, 0, 1, 0, 0])

    def scores(rows, weights):
        options = {"groups": labels, "sample_weight": weights, "differentiable": True}
        return gpca.many.fit(rows, 2, whiten=True, **options).transform(rows, groups=labels)

    given = (torch.tensor(values, requires_grad=True) for values in (X[:16, :4], WEIGHTS[:16]))
    assert torch.autograd.gradcheck(scores, tuple(given), fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpca.many.fit(X, groups=LABELS.astype(str)), "return_inverse"),
        (lambda: gpca.many.fit(X, groups=LABELS[1:]), "one label for each row"),
        (lambda: gpca.many.fit(X, groups=LABELS - 1), "count from 0"),
        (lambda: gpca.many.fit(X, groups=LABELS * 10**11), "needs about.*return_inverse"),
        (lambda: gpca.many.fit(X, groups=LABELS, per_axis=0), "Pass one of them"),
        (lambda: gpca.many.fit(X[:0], groups=[]), "no rows"),
        (
            lambda: gpca.many.fit(np.where(X[17, 2] == X, np.nan, X), groups=LABELS),
            rf"NaN at index \(17, 2\), in member {LABELS[17]}\.",
        ),
        (lambda: gpca.many.fit([X[:5], X[:6]]), "as groups"),
        (lambda: gpca.many.fit(X, 2, groups=LABELS).transform(X), "pass groups"),
        (lambda: gpca.many.fit(X, 2, groups=LABELS).transform(X, groups=LABELS + 1), "0 to 6"),
        (lambda: gpca.many.Moments().update(X, groups=LABELS), "goes with n_groups"),
        (lambda: gpca.many.Moments(n_groups=7).update(X), "goes with n_groups"),
        (lambda: gpca.many.Moments(n_groups=0), "above 0"),
        (lambda: diagnostics.spe(gpca.fit(X), X, groups=LABELS), "for Models"),
    ],
)
def test_misuse_is_refused_with_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
