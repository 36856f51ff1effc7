"""A small table is fitted directly. That gives the model that the solvers give."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import gpca
from gpca._decomposition.eigensolvers import chebyshev
from tests.reference import assert_orthonormal, exact, normal, with_singular_values


def with_columns(X, **columns):
    X = X.copy()
    for name, values in columns.items():
        X[:, int(name[1:])] = values
    return X


TALL, WIDE = normal(60, 7), normal(9, 30)
TABLES = {
    "tall": TALL,
    "wide": WIDE,
    "square": normal(8, 8),
    "far float32": (TALL + 100).astype(np.float32),
    "integers": np.round(10 * TALL).astype(np.int16),
    "constant columns": with_columns(TALL, c1=0.1, c4=0.0),
    "a sum of others": with_columns(TALL, c6=TALL[:, 0] + TALL[:, 1]),
    "other units": TALL * np.logspace(-4, 4, 7),
    "steep": with_singular_values(60, 7, np.logspace(0, -8, 7)),
    "steep and wide": with_singular_values(9, 30, np.logspace(0, -7, 8)),
    "repeated rows": np.concat([WIDE[:5], WIDE[:4]]),
}
OPTIONS = {
    "all": {},
    "a count": {"n_components": 2, "whiten": True},
    "a fraction": {"n_components": 0.9, "scale": "standard"},
    "a rule": {"n_components": "gavish-donoho"},
    "not centred": {"center": False, "scale": "correlation"},
    "weights": {"n_components": 4, "sample_weight": np.arange(60) % 4 * 1.5, "scale": "minmax"},
}


def with_files_entered(function):
    files, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename).name))
    try:
        return function(), files
    finally:
        sys.setprofile(before)


def directly(X, **options):
    model, files = with_files_entered(lambda: gpca.fit(X, **options))
    assert "_direct.py" in files
    assert "plan.py" not in files, "It gave way to the solvers."
    return model


def by_solver(X, **options):
    return gpca.fit(X, solver="gram" if len(X) < X.shape[1] else "covariance", **options)


def assert_same_model(model, other):
    np.testing.assert_allclose(model.explained_variance, other.explained_variance, rtol=1e-5)
    for name in ("mean", "scale", "total_variance", "n_samples"):
        np.testing.assert_allclose(getattr(model, name), getattr(other, name), 1e-12, 1e-14)
    assert_orthonormal(model.components)
    real = np.count_nonzero(model.explained_variance)
    fixed = real + 1  # One null axis has no freedom either, unless it is one of many not asked for.
    count = fixed if fixed == min(model.n_samples, model.n_features) else real
    np.testing.assert_allclose(model.components[:count], other.components[:count], atol=1e-6)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)
def test_both_paths_give_the_same_model(X, options):
    if "sample_weight" in options:
        options = options | {"sample_weight": options["sample_weight"][: len(X)]}
    model = directly(X, **options)
    assert_same_model(model, by_solver(X, **options))


@pytest.mark.parametrize("name", ["constant columns", "steep", "repeated rows"])
def test_a_stack_of_one_gives_that_model_on_every_backend(name, backend):
    model = gpca.many.fit(backend.array(TABLES[name][None]))[0]
    assert model.info.passes == 1
    assert_same_model(model, by_solver(TABLES[name]))


SEARCHED = {
    "decaying": with_columns(normal(400, 160), c0=0.1),
    "wide": normal(130, 500),
    "flat": np.random.default_rng(0).random((400, 200)),
    "rank 2": with_singular_values(300, 150, [5, 1]),
    "one huge": with_singular_values(300, 150, [1e3, *0.9 ** np.arange(60)]),
}


@pytest.mark.parametrize("name", SEARCHED)
def test_a_search_for_a_few_axes_finds_what_eigh_does(name):
    X = SEARCHED[name]
    model = directly(X, n_components=3)
    assert_same_model(model, by_solver(X).truncate(3))
    assert not model.components[:, np.ptp(X, axis=0) == 0].any()


def test_a_search_is_kept_only_if_no_larger_axis_can_be_hidden_from_it():
    def searched(shared):
        """The search starts from the large columns, which share nothing with the small ones."""
        matrix = np.diag(0.8 ** np.arange(200.0))
        matrix[100:, 100:] += shared
        return chebyshev.leading(matrix, 2, 1e-14)

    np.testing.assert_allclose(searched(shared=0.005).values, [1, 0.8])
    assert searched(shared=0.009) is None  # They have an axis of variance 0.9.


def test_constant_columns_get_their_own_axes_by_both_paths():
    for fit in (directly, by_solver):
        components = fit(TABLES["constant columns"]).components
        np.testing.assert_array_equal(components[5:], np.eye(7)[[1, 4]])
        assert not components[:5, [1, 4]].any()


@pytest.mark.parametrize("decades", range(0, 22, 3))
@pytest.mark.parametrize("shape", [(200, 10), (11, 40)])
def test_the_bound_covers_the_error(shape, decades):
    X = with_singular_values(*shape, np.logspace(0, -decades / 2, 10), seed=decades)
    with warnings.catch_warnings(action="ignore", category=gpca.AccuracyWarning):
        model = gpca.fit(X, 10)
    truth = exact(X).variances[:10]
    of_the_reference = 1e-15 * np.sqrt(truth[0] / truth)
    assert np.all(abs(model.explained_variance / truth - 1) <= model.info.error + of_the_reference)


@pytest.mark.parametrize("size", [1e-130, 1e130])
def test_values_near_the_limits_of_float64_are_left_to_the_solvers(size):
    model = gpca.fit(TALL * size)
    np.testing.assert_allclose(model.explained_variance, exact(TALL).variances * size**2)


def test_a_column_whose_squares_underflow_is_not_taken_for_a_constant_one():
    X = with_columns(TALL, c2=np.resize([0, 1e-200, -1e-200], 60))
    with pytest.raises(ValueError, match="too small for float64"):
        gpca.fit(X, scale="standard")


def test_a_small_array_is_not_even_opened():
    _, files = with_files_entered(lambda: gpca.fit(TALL, 2))
    assert files.isdisjoint({"kinds.py", "rows.py", "select.py", "plan.py"})
