"""`feature_axis` as a tuple: several axes of features, flattened in C order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import assert_exact, normal

FLAT = normal(40, 60)
FRAMES = FLAT.reshape(40, 6, 10)
LAYOUTS = {
    "last": (FRAMES, (1, 2), (40, 3)),
    "from the end": (FRAMES, (-2, -1), (40, 3)),
    "first": (FRAMES.transpose(1, 2, 0), (0, 1), (3, 40)),
    "swapped": (FRAMES.transpose(0, 2, 1), (2, 1), (40, 3)),
    "apart": (FLAT.reshape(8, 5, 6, 10).transpose(0, 2, 1, 3), (1, -1), (8, 3, 5)),
}


def stored(kind, array, folder):
    if kind == "h5py":
        file = pytest.importorskip("h5py").File(folder / "x.h5", "w")
        return file.create_dataset("x", data=array, chunks=(3,) * array.ndim)
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(array, chunks=4)
    if kind == "torch":
        return pytest.importorskip("torch").tensor(array)
    return np.ma.array(array, mask=np.zeros(array.shape, bool)) if kind == "masked" else array


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["numpy", "masked", "h5py", "dask", "torch"])
def test_any_array_gives_the_model_and_the_scores_of_its_flat_rows(kind, layout, tmp_path):
    array, axes, shape = LAYOUTS[layout]
    X = stored(kind, array, tmp_path)
    model = gpca.fit(X, 3, feature_axis=axes)
    assert_exact(model, FLAT)
    scores = np.asarray(model.transform(X, feature_axis=axes))
    assert scores.shape == shape
    assert_allclose(np.moveaxis(scores, shape.index(3), -1).reshape(40, 3), model.transform(FLAT))
    errors = np.asarray(gpca.diagnostics.spe(model, X, feature_axis=axes))
    assert_allclose(errors.ravel(), gpca.diagnostics.spe(model, FLAT))
    back = np.asarray(model.inverse_transform(scores, feature_axis=axes))
    expected = model.inverse_transform(model.transform(FLAT))
    assert_allclose(np.moveaxis(back, shape.index(3), -1).reshape(40, 60), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_correlations_are_those_of_the_flat_rows(layout):
    pytest.importorskip("pandas")
    (array, axes, _), model = LAYOUTS[layout], gpca.fit(FLAT, 3)
    found = gpca.interpret.correlations(model, array, feature_axis=axes)
    assert_allclose(found, gpca.interpret.correlations(model, FLAT))


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_frames_on_disk_are_read_by_every_solver(solver, tmp_path):
    flat = normal(50, 130 * 170 if solver != "covariance" else 13 * 17, dtype=np.float32)
    frames = flat.reshape(50, *((13, 17) if solver == "covariance" else (130, 170)))
    X = stored("h5py", frames[:, ::-1].transpose(0, 2, 1), tmp_path)
    flipped = frames[:, ::-1].reshape(50, -1)
    assert_exact(gpca.fit(X, 3, feature_axis=(2, 1), solver=solver), flipped)


def test_batches_and_moments_take_it_too():
    batches = np.split(FRAMES, 4)
    assert_exact(gpca.fit(batches, 3, feature_axis=(1, 2)), FLAT)
    assert_exact(gpca.fit(iter(batches), 3, feature_axis=(1, 2)), FLAT)
    assert_exact(gpca.fit(gpca.Moments().update(FRAMES, feature_axis=(1, 2)), 3), FLAT)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["numpy", "dask", "torch"])
def test_filled_frames_keep_their_shape(kind, layout, tmp_path):
    (array, axes, _), model = LAYOUTS[layout], gpca.fit(FLAT, 3)
    gappy = np.where(array == FLAT[7, 13], np.nan, array)
    filled = np.asarray(model.impute(stored(kind, gappy, tmp_path), feature_axis=axes))
    expected = model.impute(np.where(FLAT[7, 13] == FLAT, np.nan, FLAT))[7, 13]
    assert_allclose(filled, np.where(np.isnan(gappy), expected, array))


def test_a_bad_value_is_named_by_its_index():
    frames = FRAMES.copy()
    frames[7, 2, 3] = np.nan
    with pytest.raises(ValueError, match=r"row 7, column 23 \(index \(7, 2, 3\)\)"):
        gpca.fit(frames, feature_axis=(1, 2))


@pytest.mark.parametrize(
    ("axes", "message"),
    [((1, -2), "distinct"), ((0, 1, 2), "for the rows"), ((1, 3), "range"), ((), "not an axis")],
)
def test_axes_that_do_not_suit_are_refused(axes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpca.fit(FRAMES, feature_axis=axes)
