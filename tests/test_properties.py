"""Properties that hold for any data, on every backend and with every solver."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import assert_exact, assert_orthonormal, exact, normal

hypothesis = pytest.importorskip("hypothesis")
st, given = hypothesis.strategies, hypothesis.given

SCALES = [None, "standard", "correlation", "minmax"]


class Case(NamedTuple):
    X: np.ndarray
    k: int  # None of the first k axes is null.
    options: dict
    rng: np.random.Generator


@st.composite
def cases(draw, dtypes=("f4", "f8")):
    # Drawing from a seed spreads a few examples evenly; Hypothesis would favour the simplest.
    rng = np.random.default_rng(draw(st.integers(1, 2**32)))
    n, d = rng.integers(3, 60), rng.integers(1, 45)
    X = normal(n, d, rng.integers(2**32)) * 10 ** rng.uniform(-1, 1, d) + rng.choice([0, 0, 3])
    X = (X * 10.0 ** rng.choice([-12, 0, 0, 12])).astype(rng.choice(dtypes))
    options = {"center": rng.random() < 0.8, "scale": SCALES[rng.integers(4)]}
    return Case(X, int(rng.integers(1, min(n - 1, d) + 1)), options, rng)


@pytest.fixture
def fit(backend, solver):
    return lambda X, *args, **options: gpca.fit(backend.array(X), *args, solver=solver, **options)


@given(cases())
def test_axes_are_orthonormal_ordered_and_sum_to_the_trace(fit, case):
    model = fit(case.X, **case.options)
    trace = np.sum(exact(case.X, **case.options).scaled ** 2) / (len(case.X) - 1)
    assert_orthonormal(model.components)
    assert np.all(np.diff(model.explained_variance, append=0) <= 0)
    assert_allclose([model.explained_variance.sum(), model.total_variance], trace, rtol=1e-5)


@given(cases(), st.sampled_from([False, True, "zca"]))
def test_all_the_components_restore_the_rows(fit, backend, case, whiten):
    model = fit(case.X, whiten=whiten, **case.options)
    restored = backend.host(model.inverse_transform(model.transform(backend.array(case.X))))
    size = np.abs(case.X / model.scale).max()
    assert_allclose(restored / model.scale, case.X / model.scale, rtol=0, atol=1e-5 * size)


@given(cases())
def test_solvers_agree_with_the_svd_signs_included_in_any_row_order(fit, case):
    assert_exact(fit(case.rng.permutation(case.X), case.k, **case.options), case.X, **case.options)


@given(cases())
def test_batching_does_not_matter(backend, solver, case):
    cuts = np.sort(case.rng.integers(0, len(case.X) + 1, 3))
    batches = [backend.array(batch) for batch in np.split(case.X, cuts)]
    assert_exact(gpca.fit(batches, case.k, solver=solver, **case.options), case.X, **case.options)


@given(cases())
def test_moments_merge_in_any_order(backend, case):
    cuts = np.sort(case.rng.integers(0, len(case.X) + 1, 3))
    parts = [gpca.Moments(extremes=True).update(backend.array(b)) for b in np.split(case.X, cuts)]
    a, b, c, d = (parts[i] for i in case.rng.permutation(4))
    k = (case.k + 1) // 2  # One pass may not resolve the smallest variances.
    assert_exact(gpca.fit((a + b) + (c + d), k, **case.options), case.X, **case.options)


@given(cases(dtypes=["f8"]))
def test_the_offset_does_not_matter(fit, case):
    X = np.round(case.X / case.X.std(axis=0) * 1000)  # Integers, so that the sum is exact.
    offset, scale = case.rng.integers(-(10**13), 10**13, X.shape[1]), case.options["scale"]
    model, truth = fit(X + offset, case.k, scale=scale), exact(X, scale=scale)
    assert_allclose(model.explained_variance, truth.variances[: case.k], rtol=1e-5)
    assert_allclose(model.mean, truth.mean + offset, rtol=1e-15)


@given(cases())
def test_weights_are_repeats(fit, case):
    weights = case.rng.integers(0, 4, len(case.X))
    weights[: case.k + 1] += 1
    X = np.where(weights[:, None] > 0, case.X, np.nan)
    model = fit(X, case.k, sample_weight=weights, **case.options)
    assert model.n_samples == np.count_nonzero(weights)
    assert_exact(model, np.repeat(case.X, weights, axis=0), **case.options)
