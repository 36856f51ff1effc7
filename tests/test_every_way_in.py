"""The same rows, weights and forgetting give one model, whichever way they come in."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpca
from tests.reference import normal


def every_way(batches, weights, factor, **options):
    """The models of a table, of a stack of one, and of both `Moments`."""
    one, many = gpca.Moments(), gpca.many.Moments()
    for batch, its_weights in zip(batches, weights, strict=True):
        one = (one * factor).update(batch, its_weights)
        many = (many * factor).update(batch[None], its_weights[None])
    ages = range(len(batches) - 1, -1, -1)
    decayed = np.concat([each * factor**age for each, age in zip(weights, ages, strict=True)])
    X = np.concat(batches)
    return {
        "table": gpca.fit(X, sample_weight=decayed, **options),
        "solver": gpca.fit(X, sample_weight=decayed, solver="covariance", **options),
        "stack": gpca.many.fit(X[None], sample_weight=decayed[None], **options)[0],
        "Moments": gpca.fit(one, **options),
        "many.Moments": gpca.many.fit(many, **options)[0],
    }


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**16),
    sizes=st.lists(st.integers(1, 30), max_size=5),
    width=st.integers(3, 7),
    last_column=st.sampled_from(["free", "constant", "total", "tiny"]),
    dtype=st.sampled_from(["float32", "float64", "int64"]),
    is_weighted=st.booleans(),
    factor=st.sampled_from([1, 0.9, 0.1]),
    center=st.booleans(),
    scale=st.sampled_from([None, "standard", "correlation"]),
)
def test_a_table_a_stack_of_one_and_both_moments_give_the_same_model(
    seed, sizes, width, last_column, dtype, is_weighted, factor, center, scale
):
    rng, ends = np.random.default_rng(seed), np.cumsum([*sizes, 30])
    X = np.round(1000 * normal(ends[-1], width, seed=seed))  # Every dtype holds their sums exactly.
    last = {"free": X[:, -1], "constant": 7, "total": X[:, 0] + X[:, 1], "tiny": X[:, -1] % 2}
    X[:, -1] = last[last_column]
    weights = rng.choice([0, 0.5, 1, 3], len(X)) if is_weighted else np.ones(len(X))
    batches = np.split(X.astype(dtype), ends[:-1])
    models = every_way(batches, np.split(weights, ends[:-1]), factor, center=center, scale=scale)

    table = models.pop("table")
    is_real = table.explained_variance > 0
    for way, model in models.items():
        assert model.n_samples == table.n_samples, way
        for name in ("mean", "scale", "total_variance"):
            found, due = getattr(model, name), getattr(table, name)
            np.testing.assert_allclose(found, due, rtol=1e-11, atol=1e-11, err_msg=way)
        for name in ("explained_variance", "singular_values"):
            np.testing.assert_allclose(
                getattr(model, name), getattr(table, name), 1e-5, err_msg=way
            )
        found, due = model.components[is_real], table.components[is_real]
        np.testing.assert_allclose(found, due, atol=1e-5, err_msg=way)


@pytest.mark.parametrize("n_steps", [10, 30, 50, 200])
def test_a_column_that_sticks_is_let_go_by_both_moments_at_once(n_steps):
    rng, one, many = np.random.default_rng(0), gpca.Moments(), gpca.many.Moments()
    for step in range(n_steps):
        batch = (normal(64, 3, seed=step) + 5).astype(np.float32)
        batch[:, 2] = 5 if step >= 5 else 5 + rng.standard_normal(64)
        one, many = (one * 0.5).update(batch), (many * 0.5).update(batch[None])
    variances = gpca.fit(one, scale="standard").explained_variance
    assert (variances[-1] == 0) == (n_steps >= 50)
    np.testing.assert_allclose(
        gpca.many.fit(many, scale="standard")[0].explained_variance, variances
    )


@pytest.mark.parametrize("deviation", [0, 0.006], ids=["stuck", "quiet"])
def test_single_rows_tell_a_column_that_is_stuck_from_one_that_is_only_quiet(deviation):
    rng = np.random.default_rng(0)
    first = (rng.normal([1e4, 0], 1, (50, 2))).astype(np.float32)
    rest = (rng.normal([1e4, 0], [deviation, 1], (400, 2))).astype(np.float32)
    one, many = gpca.Moments().update(first), gpca.many.Moments().update(first[None])
    for row in rest:
        one, many = (one * 0.95).update(row[None]), (many * 0.95).update(row[None, None])
        assert one.mean.shape == (2,)  # Reading it merges the row, which would have been held.
    for model in (gpca.fit(one, scale="standard"), gpca.many.fit(many, scale="standard")[0]):
        assert (model.explained_variance[1] > 0.5) == bool(deviation)


@pytest.mark.parametrize("is_stack", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("sizes", [[40], [1] * 9, [3, 5000]])
def test_saved_moments_hold_no_row(is_stack, is_weighted, sizes):
    X, moments = normal(sum(sizes), 4), gpca.many.Moments() if is_stack else gpca.Moments()
    for batch in np.split(X, np.cumsum(sizes)[:-1]):
        weights = np.linspace(1, 2, len(batch)) if is_weighted else np.ones(len(batch))
        moments.update(*(part[None] if is_stack else part for part in (batch, weights)))
    with np.load(io.BytesIO(moments.to_bytes())) as archive:
        vectors = [archive[name].ravel() for name in archive if archive[name].size == 4]
    assert len(vectors) >= 4
    for vector in vectors:
        for rows in (X, X**2):  # Nor a multiple of one, or of its squares.
            ratios = vector / rows
            assert not vector.any() or not np.any(np.ptp(ratios, axis=1) < 1e-9 * abs(ratios[:, 0]))
