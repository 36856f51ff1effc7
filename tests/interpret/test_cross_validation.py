import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import of_rank

pd = pytest.importorskip("pandas")

from gpca.interpret import _copy, cross_validate  # noqa: E402

X = of_rank(40, 6, rank=2, noise=0.3, dtype=float) + 5


def by_least_squares(rows, most, folds, scale=None):
    """The definition: each held-out cell from the rest of its row, with a fit for each count."""
    fold_of, errors = np.random.default_rng(0).permutation(len(rows)) % folds, np.zeros(most + 1)
    for fold in range(folds):
        model = gpca.fit(rows[fold_of != fold], most, scale=gpca.fit(rows, scale=scale).scale)
        held = (rows[fold_of == fold] - model.mean) / model.scale
        for count in range(most + 1):
            axes = model.components[:count]
            for column in range(rows.shape[1]):
                others = np.delete(held, column, axis=1)
                scores = others @ np.linalg.pinv(np.delete(axes, column, axis=1), rtol=1e-9)
                errors[count] += np.sum((held[:, column] - scores @ axes[:, column]) ** 2)
    return errors / rows.size


@pytest.mark.parametrize("scale", [None, "standard", "minmax", np.arange(1, 7)])
@pytest.mark.parametrize("folds", [2, 7, 40])
def test_the_errors_are_those_of_predicting_each_cell_by_least_squares(folds, scale, monkeypatch):
    monkeypatch.setattr(_copy, "_STACK_SIZE", 3 * X.size)
    found = cross_validate(X, 5, scale=scale, folds=folds)
    assert found.errors.index.tolist() == [0, 1, 2, 3, 4, 5]
    assert_allclose(found.errors, by_least_squares(X, 5, folds, scale), rtol=1e-6)
    assert found.n_components == found.errors.idxmin()


@pytest.mark.parametrize(
    ("n", "d", "rank"), [(200, 20, 0), (200, 20, 3), (100, 50, 6), (40, 300, 2)]
)
def test_the_true_rank_is_found(n, d, rank):
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))
        rows = signal + 0.5 * rng.standard_normal((n, d))
        found.append(cross_validate(rows, 10, seed=seed).n_components)
    assert found == [rank] * 10


@pytest.mark.parametrize("noise", [0, 1e-9])
def test_a_rank_with_little_or_no_noise_is_found(noise):
    found = cross_validate(of_rank(60, 10, rank=3, noise=noise, dtype=float), 9)
    assert found.n_components == 3
    assert found.errors[3] < 1e-17


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("values", [[1, 0.01], [1]])
def test_a_column_of_nearly_all_zeros_changes_no_count_whatever_its_unit(values, scale):
    rng, rare = np.random.default_rng(0), np.zeros((200, 1))
    rows = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 20))
    rows += 0.5 * rng.standard_normal(rows.shape)
    rare[: len(values), 0] = values
    found = [cross_validate(np.hstack([rows, unit * rare]), 8, scale=scale) for unit in (1, 1e4)]
    assert found[0].n_components == 3
    assert_allclose(found[0].errors, found[1].errors)


def test_a_constant_column_adds_no_error():
    found = cross_validate(np.hstack([X, np.full((40, 1), 3)]), 5)
    assert_allclose(found.errors * 7, cross_validate(X, 5).errors * 6)


def test_a_column_that_is_an_axis_by_itself_is_predicted_by_its_mean():
    found = cross_validate(X * [1, 0, 0, 0, 0, 0], 2)
    assert_allclose(found.errors, found.errors[0])
    assert found.n_components == 0


def test_every_backend_gives_the_same(backend):
    assert_allclose(cross_validate(backend.array(X), 3).errors, cross_validate(X, 3).errors)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X, {"max_components": 6}, "other 5 columns. Pass at most 5"),
        (X.T, {"max_components": 4, "folds": 3}, "leaves 4 rows to fit. Pass at most 3"),
        (X, {"max_components": 0.9}, "^max_components="),
        (X, {"max_components": 2, "folds": 1}, "^folds="),
        (X, {"max_components": 2, "folds": 41}, "^folds=41.*at most 40"),
        (X[:, :1], {"max_components": 1}, "at least 2 of each"),
    ],
)
def test_what_can_not_be_done_is_refused_with_what_can(rows, options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(rows, **options)
