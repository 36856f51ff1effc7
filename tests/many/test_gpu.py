"""On a GPU the work goes by pieces, not by members, and the results stay there."""

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from gpca.many._members import in_pieces
from tests.many.stacks import assert_matches_loop, patches, stack

pytestmark = pytest.mark.gpu


def cupy():
    return pytest.importorskip("cupy")


def fit_and_project(X):
    models = gpca.many.fit(X)
    return models.inverse_transform(models.transform(X))


def with_mask(X):
    return gpca.many.fit(X, 2, scale="standard", sample_weight=np.arange(X.shape[1])[None] > 0)


def in_batches(X):
    return gpca.many.fit(gpca.many.Moments().update(X).update(X), 2)


@pytest.mark.parametrize(
    ("work", "X"),
    [
        (fit_and_project, stack(4, 30, 3)),
        (fit_and_project, patches(4, 0, n=40)[0]),
        (fit_and_project, stack(4, 4, 40)),
        (with_mask, stack(4, 30, 3)),
        (in_batches, stack(4, 30, 3)),
    ],
    ids=["plain", "flat", "wide", "masked", "moments"],
)
def test_launches_and_waits_do_not_grow_with_the_members(emulator, work, X):
    # Below some hundred members, CuPy's own reductions take one launch less.
    few, many = (cupy().asarray(np.tile(X, (copies, 1, 1))) for copies in (40, 120))
    work(few)
    (_, little), (_, much) = emulator.count(work, few), emulator.count(work, many)
    assert (much.launches, much.waits) == (little.launches, little.waits)
    assert much.waits <= 30
    assert much.downloaded < many.nbytes / 5


def test_a_piece_is_within_the_count_that_every_batched_eigh_takes(emulator):
    pieces, engine = [], engine_of(cupy().zeros(1))
    in_pieces(engine, 10**6, 6, pieces.append, engine)
    assert {piece.stop - piece.start for piece in pieces[:-1]} == {2**14}


def test_host_data_is_fitted_on_the_gpu_and_its_results_come_home():
    X = stack(3, 20, 4)
    moments = gpca.many.Moments(device="cuda").update(X)
    for models in (gpca.many.fit(X, device="cuda"), gpca.many.fit(moments)):
        assert isinstance(models.components, np.ndarray)
        assert models[0].info.device == "cuda:0"
        assert_matches_loop(models, X)


def test_a_failure_of_the_solver_is_raised(emulator):
    X = cupy().asarray(stack(3, 20, 4))
    emulator.change(solver_fails=True)
    with pytest.raises(np.linalg.LinAlgError):
        gpca.many.fit(X)


def test_float32_denormals_are_not_flushed_to_zero():
    X = (stack(3, 30, 4) * 1e-40).astype(np.float32)
    found = gpca.many.fit(cupy().asarray(X), scale="standard")
    exact = gpca.many.fit(X, scale="standard").explained_variance
    np.testing.assert_allclose(found.explained_variance.get(), exact, rtol=1e-5)
