"""`gpca.xarray.fit`, against a float64 SVD and against eofs on its sea-surface temperatures."""

import pickle

import numpy as np
import pytest

import gpca
from tests.reference import assert_exact, normal

xr = pytest.importorskip("xarray")

COORDS = {"time": np.arange(2000, 2024), "lat": [-30.0, 0, 30, 60], "lon": [10, 20, 30, 40, 50]}
FIELD = xr.DataArray(15 + normal(24, 20).reshape(24, 4, 5), COORDS, list(COORDS))
FIELD = FIELD.where((FIELD.lat != 30) | (FIELD.lon < 35))  # Two cells are land.
SEA = FIELD[0].notnull().to_numpy()
WEIGHTS = np.sqrt(np.cos(np.deg2rad(FIELD.lat)))
ROWS, ROW_WEIGHTS = FIELD.to_numpy()[:, SEA], WEIGHTS.broadcast_like(FIELD[0]).to_numpy()[SEA]


@pytest.fixture(params=[None, {"time": 5}, {"lat": 3, "lon": 2}], ids=str)
def held(request):
    """Put a field in memory, or on Dask."""
    if request.param:
        pytest.importorskip("dask")
    return lambda field: field.chunk(request.param) if request.param else field


def with_gap(value=np.nan):
    field = FIELD.copy()
    field.loc[2007, 60, 20] = value
    return field


def test_weights_multiply_the_anomalies_and_land_is_left_out(held):
    eof = gpca.xarray.fit(
        held(FIELD.transpose("lat", "time", "lon")), 3, dim="time", weights=WEIGHTS
    )
    plain = gpca.fit(ROWS * ROW_WEIGHTS, 3)
    assert eof.components.dims == ("component", "lat", "lon")
    assert np.isnan(eof.components.to_numpy()[:, ~SEA]).all()
    np.testing.assert_allclose(eof.components.to_numpy()[:, SEA], plain.components, atol=1e-9)
    np.testing.assert_allclose(eof.explained_variance_ratio, plain.explained_variance_ratio)
    np.testing.assert_allclose(eof.transform(held(FIELD)), plain.transform(ROWS * ROW_WEIGHTS))


def test_weights_apply_after_a_scale_and_zero_leaves_a_cell_out():
    weights = WEIGHTS.where(FIELD.lat > -30, 0)[::-1]
    eof = gpca.xarray.fit(FIELD, 3, dim="time", weights=weights, scale="standard")
    expected = gpca.fit((ROWS / ROWS.std(axis=0) * ROW_WEIGHTS)[:, 5:], 3)
    np.testing.assert_allclose(eof.explained_variance, expected.explained_variance)
    assert eof.components.sel(lat=-30).isnull().all()


def test_all_the_components_give_the_field_back(held):
    eof = pickle.loads(pickle.dumps(gpca.xarray.fit(FIELD, dim="time", weights=WEIGHTS)))
    scores = eof.transform(held(FIELD))
    xr.testing.assert_allclose(eof.inverse_transform(scores), FIELD)
    xr.testing.assert_allclose(eof.inverse_transform(scores.T[::-1]), FIELD)
    xr.testing.assert_allclose(eof.inverse_transform(eof.transform(held(FIELD)[3])), FIELD[3])


def test_some_scores_give_their_part_of_the_field_lazily():
    pytest.importorskip("dask")
    few, many = (gpca.xarray.fit(FIELD, k, dim="time") for k in (2, 5))
    part = many.inverse_transform(many.transform(FIELD).sel(component=[1, 2]).chunk(time=6))
    assert part.chunks
    xr.testing.assert_allclose(part.compute(), few.inverse_transform(few.transform(FIELD)))


def test_samples_may_lie_along_several_dimensions_with_weights_by_name(held):
    runs = xr.concat([FIELD, FIELD[::-1].assign_coords(time=FIELD.time) ** 2], "run")
    counts = xr.DataArray([2, 1], dims="run")
    eof = gpca.xarray.fit(held(runs), 3, dim=["time", "run"], sample_weight=counts)
    assert_exact(eof.model, np.vstack([ROWS, ROWS, ROWS**2]))
    scores = eof.transform(held(runs))
    assert scores.dims == ("run", "time", "component")
    np.testing.assert_allclose(scores[0], eof.model.transform(ROWS))


def test_a_grid_is_matched_by_coordinate(held):
    eof = gpca.xarray.fit(FIELD, 2, dim="time")
    shuffled = FIELD.transpose("lon", "lat", "time").isel(lat=[3, 1, 0, 2])
    xr.testing.assert_allclose(eof.transform(held(shuffled)), eof.transform(FIELD))


def test_a_stacked_grid_keeps_its_index():
    stacked = FIELD.stack(cell=["lat", "lon"])
    eof = gpca.xarray.fit(stacked, 2, dim="time")
    expected = gpca.xarray.fit(FIELD, 2, dim="time")
    xr.testing.assert_allclose(eof.components.unstack(), expected.components)
    xr.testing.assert_allclose(eof.transform(stacked[:, ::-1]), expected.transform(FIELD))


CURVED = FIELD.assign_coords(depth=(("lat", "lon"), np.ones((4, 5))))
OTHERS = {
    "lacks lon=10": CURVED.assign_coords(lon=FIELD.lon + 1),
    "3 values of 'lat'": CURVED[:, 1:],
    "lacks the dimension 'lon'": CURVED[:, :, 0],
    "coordinate 'depth'": CURVED.assign_coords(depth=2 * CURVED.depth),
    "time=2007, lat=60.0, lon=20": with_gap(),
}


@pytest.mark.parametrize("message", OTHERS)
def test_another_grid_or_a_new_gap_is_refused_by_its_coordinate(message):
    with pytest.raises(ValueError, match=message):
        gpca.xarray.fit(CURVED, 2, dim="time").transform(OTHERS[message])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gap_in_the_fitted_field_is_refused_by_its_coordinate(held, value):
    with pytest.raises(ValueError, match=r"time=2007, lat=60\.0, lon=20"):
        gpca.xarray.fit(held(with_gap(value)), 2, dim="time")


def test_gaps_are_filled_if_that_is_asked_for(held):
    eof = gpca.xarray.fit(held(with_gap()), 2, dim="time", missing="mean")
    filled = with_gap().fillna(with_gap().mean("time"))
    assert_exact(eof.model, filled.to_numpy()[:, SEA])
    xr.testing.assert_allclose(eof.transform(held(with_gap())), eof.transform(filled))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "year"}, "dim='year'"),
        ({"dim": list(COORDS)}, "not all"),
        ({"weights": WEIGHTS.to_numpy()}, "weights must be a DataArray"),
        ({"weights": FIELD.time}, "weights must be a DataArray over"),
        ({"weights": WEIGHTS[1:]}, "3 values of 'lat'"),
        ({"weights": WEIGHTS.where(FIELD.lat < 60)}, "weight at lat=60"),
        ({"weights": 0 * WEIGHTS}, "weight 0"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gpca.xarray.fit(FIELD, 2, **{"dim": "time"} | options)


def test_a_dataset_gets_advice_that_works():
    dataset = xr.Dataset({"u": FIELD, "v": FIELD**2})
    with pytest.raises(TypeError, match=r"field\.to_dataarray\(\)"):
        gpca.xarray.fit(dataset, 2, dim="time")
    assert_exact(
        gpca.xarray.fit(dataset.to_dataarray(), 2, dim="time").model, np.hstack([ROWS, ROWS**2])
    )


def test_the_advice_for_variables_of_other_dimensions_counts_each_cell_once(held):
    dataset = held(xr.Dataset({"surface": FIELD, "aloft": xr.concat([FIELD**2, -FIELD], "level")}))
    with pytest.raises(TypeError, match=r"field\.to_stacked_array\('cell', sample_dims=\[dim\]\)"):
        gpca.xarray.fit(dataset, 2, dim="time")
    field = dataset.to_stacked_array("cell", sample_dims=["time"])
    eof = gpca.xarray.fit(field, 2, dim="time", weights=0 * field.lat + 1)
    plain = gpca.fit(rows := np.hstack([ROWS, ROWS**2, -ROWS]), 2)
    np.testing.assert_allclose(eof.explained_variance, plain.explained_variance)
    np.testing.assert_allclose(abs(eof.transform(field)), abs(plain.transform(rows)))


@pytest.mark.parametrize("chunks", [(-1, 20, 20), (3, -1, -1)])
@pytest.mark.parametrize("room", [2**23, 2**12], ids=["memory", "file"])
def test_each_chunk_is_computed_twice(chunks, room, monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr("gpca.xarray._chunks.READ_LIMIT", room)
    values, calls = normal(12, 6000).reshape(12, 60, 100), []
    lazy = da.from_array(values, chunks).map_blocks(lambda c: calls.append(1) or c, meta=values)
    eof = gpca.xarray.fit(xr.DataArray(lazy, dims=["time", "y", "x"]), 2, dim="time")
    assert len(calls) == 2 * lazy.npartitions
    assert_exact(eof.model, values.reshape(12, -1))


def test_a_field_that_the_disk_has_no_room_for_is_read_in_place(monkeypatch):
    pytest.importorskip("dask")
    monkeypatch.setattr("gpca.xarray._chunks.READ_LIMIT", 1)
    monkeypatch.setattr("gpca.xarray._chunks._free_disk", lambda: 0)
    assert_exact(gpca.xarray.fit(FIELD.chunk(time=5, lat=3), 2, dim="time").model, ROWS)


def test_the_scores_of_one_component_give_its_part_of_the_field():
    eof = gpca.xarray.fit(FIELD, 3, dim="time")
    scores = eof.transform(FIELD)
    expected = eof.inverse_transform(scores.sel(component=[2]))
    xr.testing.assert_allclose(eof.inverse_transform(scores.sel(component=2)), expected)


@pytest.mark.parametrize("coords", [None, {"time": np.arange(6), "sensor": np.arange(6)}])
def test_a_model_finds_the_features_of_a_square_dataarray_by_name(coords):
    square = xr.DataArray(normal(6, 6), coords, ["time", "sensor"])
    model = pickle.loads(pickle.dumps(gpca.fit(square, 2)))
    np.testing.assert_allclose(model.transform(square.T), model.transform(square.values))
    np.testing.assert_allclose(*(gpca.diagnostics.spe(model, x) for x in (square.T, square)))
    gappy = square.where(square != square[1, 4])
    np.testing.assert_allclose(model.impute(gappy.T), model.impute(gappy).T)
    by_axis = model.transform(square.T, feature_axis=1)
    np.testing.assert_allclose(by_axis, model.transform(square.values.T))


def test_a_field_on_dask_is_never_loaded_whole(monkeypatch):
    da = pytest.importorskip("dask.array")
    values = np.random.default_rng(0).integers(-9, 9, (60, 600, 500), "i1")
    field = xr.DataArray(da.from_array(values, (5, 300, 500), name=False), dims=["time", "y", "x"])
    sizes, finalize = [], da.Array.__dask_postcompute__
    monkeypatch.setattr(
        da.Array, "__dask_postcompute__", lambda self: sizes.append(self.size) or finalize(self)
    )
    eof = gpca.xarray.fit(field, 1, dim="time")
    assert eof.transform(field).var(ddof=1) == pytest.approx(float(eof.explained_variance[0]))
    assert max(sizes) < field.size / 2


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4 says so on import.
@pytest.mark.parametrize("chunks", [None, {"time": 7}], ids=str)
def test_sea_surface_temperatures_give_the_eofs_of_eofs(chunks):
    peer, examples = pytest.importorskip("eofs.standard"), pytest.importorskip("eofs.examples")
    with xr.open_dataset(examples.example_data_path("sst_ndjfm_anom.nc"), chunks=chunks) as file:
        sst = file["sst"]
        weights = np.sqrt(np.cos(np.deg2rad(sst.latitude.astype(float))))
        eof = gpca.xarray.fit(sst, 4, dim="time", weights=weights)
        scores = eof.transform(sst)
        solver = peer.Eof(sst.to_numpy(), weights=weights.to_numpy()[:, None])
        mean = sst.mean("time").to_numpy()
    signs = np.sign(np.sum(scores.to_numpy() * solver.pcs(npcs=4), axis=0))
    np.testing.assert_allclose(eof.explained_variance, solver.eigenvalues(4), rtol=1e-9)
    np.testing.assert_allclose(eof.explained_variance_ratio, solver.varianceFraction(4), rtol=1e-9)
    np.testing.assert_allclose(
        eof.components * signs[:, None, None], solver.eofs(neofs=4), atol=1e-9
    )
    np.testing.assert_allclose(scores * signs, solver.pcs(npcs=4), atol=1e-9)
    rebuilt = solver.reconstructedField(4) + mean
    np.testing.assert_allclose(eof.inverse_transform(scores), rebuilt, atol=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("is_there", [False, True], ids=["sent", "already there"])
def test_a_gpu_gives_the_same_maps(is_there):
    cupy = pytest.importorskip("cupy")
    field = FIELD.copy(data=cupy.asarray(FIELD.data)) if is_there else FIELD
    eof = gpca.xarray.fit(field, dim="time", weights=WEIGHTS, device="cuda")
    assert eof.model.info.backend == "cupy"
    scores = eof.transform(field, device="cuda")
    xr.testing.assert_allclose(eof.inverse_transform(scores, device="cuda").as_numpy(), FIELD)


@pytest.mark.gpu
@pytest.mark.parametrize("chunks", [None, {"time": 5}, {"lat": 3, "lon": 2}], ids=str)
def test_a_field_on_a_gpu_is_fitted_in_chunks_and_its_gap_is_named(chunks):
    cupy, _ = pytest.importorskip("cupy"), pytest.importorskip("dask")
    whole, gappy = (field.copy(data=cupy.asarray(field.data)) for field in (FIELD, with_gap()))
    if chunks:
        whole, gappy = whole.chunk(chunks), gappy.chunk(chunks)
    eof = gpca.xarray.fit(whole, 2, dim="time")
    assert_exact(eof.model, ROWS)
    np.testing.assert_allclose(eof.transform(whole).as_numpy(), eof.model.transform(ROWS))
    for call in (eof.transform, lambda field: gpca.xarray.fit(field, 2, dim="time")):
        with pytest.raises(ValueError, match=r"time=2007, lat=60\.0, lon=20"):
            call(gappy)


def test_a_grid_is_the_same_in_float32_and_float64():
    fields = [FIELD.assign_coords(lat=(FIELD.lat + 0.1).astype(dtype)) for dtype in ("f8", "f4")]
    for fitted, other in (fields, fields[::-1]):
        eof = gpca.xarray.fit(fitted, 2, dim="time")
        np.testing.assert_allclose(eof.transform(other[:, ::-1]), eof.transform(fitted))


def test_a_repeated_coordinate_does_not_pick_one_cell_twice():
    eof = gpca.xarray.fit(FIELD.assign_coords(lon=[0, 90, 180, 270, 0]), 2, dim="time")
    with pytest.raises(ValueError, match="coordinate 'lon'"):
        eof.transform(FIELD.assign_coords(lon=[0, 90, 180, 270, 360]))
