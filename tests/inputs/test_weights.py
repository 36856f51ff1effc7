"""`sample_weight` broadcasts over the rows' axes, and follows a list of batches."""

import re

import numpy as np
import pytest

import gpca
from tests.reference import assert_exact, normal

X = normal(60, 5)
HEADS = X.reshape(3, 4, 5, 5)  # (B, H, T, D)


def weights_of(*shape):
    return 1.0 + np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) % 4


def assert_weighted(model, weights, rows=(3, 4, 5)):
    assert_exact(model, X, weights=np.broadcast_to(weights, rows).reshape(-1))


@pytest.mark.parametrize("shape", [(3, 1, 5), (3, 1, 1), (1, 4, 1), (5,), (4, 5), (1, 1, 1)])
def test_weights_broadcast(shape, backend):
    weights = weights_of(*shape)
    options = {"sample_weight": backend.array(weights), "feature_axis": -1}
    assert_weighted(gpca.fit(backend.array(HEADS), **options), weights)
    assert_weighted(gpca.fit(gpca.Moments().update(backend.array(HEADS), **options)), weights)


def test_a_mask_over_heads_hides_what_the_padding_holds(solver):
    mask = np.arange(5) < np.array([5, 2, 3])[:, None, None]
    padded = np.moveaxis(np.where(mask[..., None], HEADS, np.nan), -1, 1)
    assert_weighted(gpca.fit(padded, 3, sample_weight=mask, feature_axis=1, solver=solver), mask)


@pytest.mark.parametrize("shape", [(3, 1, 5), (3, 1, 1), (5,)])
@pytest.mark.parametrize("lazy", [False, True])
def test_weights_broadcast_over_the_chunks_of_dask(shape, lazy):
    da = pytest.importorskip("dask.array")
    weights, data = weights_of(*shape), da.from_array(HEADS, chunks=(2, 3, 2, 5))
    given = da.from_array(weights, chunks=3) if lazy else weights
    assert_weighted(gpca.fit(data, sample_weight=given, feature_axis=-1), weights)


@pytest.mark.parametrize(
    ("rows", "given", "meant"),
    [
        ((2, 2, 15), (2, 15), (2, 1, 15)),  # NumPy would line this up with the heads.
        ((3, 4, 5), (3, 5), (3, 1, 5)),
        ((3, 4, 5), (3,), (3, 1, 1)),
        ((3, 4, 5), (60,), (3, 4, 5)),
        ((3, 4, 5), (3, 1, 4, 5), (3, 4, 5)),
        ((60,), (60, 1), (60,)),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_weights_in_doubt_are_refused_with_the_shape_to_give_them(rows, given, meant, lazy):
    data, weights = X.reshape(*rows, 5), weights_of(*given)
    data = pytest.importorskip("dask.array").from_array(data) if lazy else data
    with pytest.raises(ValueError, match="one weight for each row") as refusal:
        gpca.fit(data, sample_weight=weights, feature_axis=-1)
    advice = re.search(r"sample_weight\.reshape\(\(.*?\)\)", str(refusal.value))[0]
    model = gpca.fit(data, sample_weight=eval(advice, {"sample_weight": weights}), feature_axis=-1)
    assert_weighted(model, weights.reshape(meant), rows)


@pytest.mark.parametrize("weights", [[2.0], np.ones((1, 60, 2)), np.ones(0)])
def test_weights_that_match_no_rows_are_refused(weights):
    with pytest.raises(ValueError, match="one weight for each row"):
        gpca.fit(X, sample_weight=weights)


@pytest.mark.parametrize("form", ["each", "lists", "joined", "joined list"])
def test_a_list_of_batches_takes_weights(form, backend, solver):
    weights = weights_of(60) - 1
    each = np.split(weights, [25, 25])
    given = {
        "each": [backend.array(part) for part in each],
        "lists": tuple(part.tolist() for part in each),
        "joined": backend.array(weights),
        "joined list": weights.tolist(),
    }
    batches = [backend.array(batch) for batch in np.split(X, [25, 25])]
    assert_exact(gpca.fit(batches, 3, sample_weight=given[form], solver=solver), X, weights=weights)


def test_each_batch_s_mask_broadcasts_at_its_own_length():
    mask = weights_of(3, 1, 5) > 1
    batches, masks = [HEADS[:, :, :2], HEADS[:, :, 2:]], [mask[..., :2], mask[..., 2:]]
    assert_weighted(gpca.fit(batches, sample_weight=masks, feature_axis=-1), mask)
    assert_weighted(gpca.fit([HEADS[:1], HEADS[1:]], sample_weight=mask, feature_axis=-1), mask)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1.0, 2.0], "one weight for each row"),
        ([np.ones(25)], "1 arrays, but X has 2 batches"),
        ([np.ones(35), np.ones(25)], r"batch 0.*\(35,\).*\(25,\)"),
    ],
)
def test_weights_that_don_t_follow_the_batches_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        gpca.fit(np.split(X, [25]), sample_weight=weights)


@pytest.mark.parametrize("kind", ["frame", "vectors", "batches", "update"])
def test_a_series_in_another_order_is_used_by_position_with_a_warning(kind):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X, [f"r{i}" for i in range(60)])
    data = {"vectors": pd.Series(list(X), frame.index), "batches": [frame[:9], frame[9:]]}

    def fit(weights):
        if kind == "update":
            return gpca.fit(gpca.Moments().update(frame, weights))
        return gpca.fit(data.get(kind, frame), sample_weight=weights)

    weights = pd.Series(weights_of(60), frame.index)
    shuffled = weights.sample(frac=1, random_state=0)
    assert_exact(fit(shuffled), X, weights=weights)
    assert_exact(fit(shuffled.to_numpy()), X, weights=shuffled)
    assert_exact(fit(weights.reset_index(drop=True)), X, weights=weights)


def test_weights_in_another_order_are_refused_if_their_labels_repeat():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X, np.arange(60) // 2)
    weights = pd.Series(weights_of(60), frame.index)
    assert_exact(gpca.fit(frame, sample_weight=weights), X, weights=weights)
    with pytest.raises(ValueError, match=r"labels repeat.*to_numpy"):
        gpca.fit(frame, sample_weight=weights[::-1])


def test_a_dataarray_of_weights_is_matched_by_coordinate():
    xr = pytest.importorskip("xarray")
    rows = xr.DataArray(X, {"time": np.arange(60)}, ["time", "sensor"])
    weights = rows[:, 0].copy(data=weights_of(60))
    assert_exact(gpca.fit(rows, sample_weight=weights[::-1]), X, weights=weights.values)
