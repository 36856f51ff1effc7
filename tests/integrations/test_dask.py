"""Dask arrays and dataframes, on the local schedulers and on a cluster of processes."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import gpca
from gpca._backends import why_no_gpu
from tests.reference import assert_exact, normal

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
pd = pytest.importorskip("pandas")
dd = pytest.importorskip("dask.dataframe")

X = normal(600, 6)
WEIGHTS = np.random.default_rng(1).integers(0, 4, 600).astype(float)
FRAME = pd.DataFrame(X, columns=[*"abcde", "chunks"], index=pd.RangeIndex(5, 1205, 2, name="id"))

without_gpu = pytest.mark.skipif(why_no_gpu() is None, reason="there is a GPU")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def counted(array):
    """The array, and a list that grows whenever one of its chunks is made."""
    reads = []

    def read(chunk):
        reads.append(chunk.shape)
        return chunk

    return array.map_blocks(read, meta=array._meta, name=f"read-{id(reads)}"), reads


CHUNKS = {
    "rows": (100, 6),
    "whole": (600, 6),
    "column-split": (250, 4),
    "empty": ((0, 1, 0, 299, 300, 0), (2, 0, 4)),
    "many": (7, 6),
}


@pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
def test_fit_and_scores_do_not_depend_on_the_chunks(chunks):
    lazy = da.from_array(X, chunks=chunks)
    model = gpca.fit(lazy, 4)
    assert_exact(model, X)
    assert model.n_samples == 600
    scores = model.transform(lazy)
    assert scores.shape == (600, 4)
    assert_close(scores.compute(), model.transform(X))


@pytest.mark.parametrize("columns", [6, 4])
def test_chunks_may_have_unknown_lengths(columns):
    lazy, keep = da.from_array(X, chunks=(100, columns)), (X[:, 0] > 0) & (np.arange(600) > 150)
    mask = da.from_array(keep, chunks=100)
    model = gpca.fit(lazy[mask], sample_weight=da.from_array(WEIGHTS, chunks=100)[mask])
    assert_exact(model, X[keep], weights=WEIGHTS[keep])
    assert_close(model.transform(lazy[mask]).compute(), model.transform(X[keep]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_may_hold_the_features(axis):
    cube, weights = np.moveaxis(X.reshape(20, 30, 6), -1, axis), WEIGHTS.reshape(20, 30)
    lazy = da.from_array(cube, chunks=(5, 4, 11))
    model = gpca.fit(lazy, 3, feature_axis=axis, sample_weight=weights)
    assert_exact(model, X, weights=WEIGHTS)
    scores = model.transform(lazy, feature_axis=axis)
    assert_close(scores.compute(), model.transform(cube, feature_axis=axis))
    assert model.inverse_transform(scores, feature_axis=axis).compute().shape == cube.shape


@pytest.mark.parametrize("columns", [6, 4])
@pytest.mark.parametrize(
    ("library", "kind"),
    [("scipy.sparse", "csr_matrix"), ("scipy.sparse", "csc_array"), ("sparse", "COO")],
)
def test_sparse_chunks_give_the_dense_answer(library, kind, columns):
    dense = np.where(X > 0.5, X, 0)
    convert = getattr(pytest.importorskip(library), kind)
    lazy = da.from_array(dense, chunks=(200, columns)).map_blocks(convert)
    model = gpca.fit(lazy, 3)
    assert_exact(model, dense)
    scores = model.transform(lazy)
    assert type(scores._meta) is np.ndarray
    assert_close(scores.compute(), model.transform(dense))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        list,
        lambda weights: da.from_array(weights, chunks=77),
        lambda weights: da.from_array(weights, chunks=77)[da.ones(600, dtype=bool, chunks=77)],
        lambda weights: dd.from_pandas(pd.Series(weights), npartitions=4),
    ],
    ids=["numpy", "list", "other-chunks", "unknown-chunks", "series"],
)
def test_weights_follow_their_rows(convert):
    model = gpca.fit(da.from_array(X, chunks=(100, 4)), sample_weight=convert(WEIGHTS))
    assert_exact(model, X, weights=WEIGHTS)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_dropping_rows_may_empty_a_partition(scale):
    holes = X.copy()
    holes[:100, 2] = holes[333, 0] = np.nan
    model = gpca.fit(da.from_array(holes, chunks=(100, 4)), missing="drop", scale=scale)
    assert_exact(model, holes[~np.isnan(holes).any(axis=1)], scale=scale)


def test_float32_far_from_zero_is_exact():
    far = (X + 10_000).astype(np.float32)
    lazy = da.from_array(far, chunks=(70, 6))
    model = gpca.fit(lazy)
    assert_exact(model, far)
    scores = model.transform(lazy)
    assert scores.dtype == scores.compute().dtype == np.float32
    np.testing.assert_allclose(scores, model.transform(far.astype(float)), atol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_each_chunk_is_computed_once(weighted):
    lazy, reads = counted(da.from_array(X, chunks=(100, 3)))
    model = gpca.fit(lazy, sample_weight=abs(lazy[:, 0]) if weighted else None)
    assert len(reads) == lazy.npartitions
    assert model.info.passes == 1


def test_transforms_compute_nothing_until_asked():
    model = gpca.fit(X, whiten=True)
    lazy, reads = counted(da.from_array(X, chunks=(100, 6)))
    restored = model.inverse_transform(model.transform(lazy))
    assert not reads
    assert_close(restored.compute(), X)


def test_the_results_of_two_models_stay_apart_in_one_graph():
    lazy, frame = da.from_array(X, chunks=(200, 6)), dd.from_pandas(FRAME, npartitions=3)
    models = gpca.fit(X, 2), gpca.fit(X, 2, whiten=True)
    for data in (lazy, frame):
        results = dask.compute(*(model.transform(data) for model in models))
        for model, scores in zip(models, results, strict=True):
            assert_close(scores, model.transform(X))


def test_a_lazy_transform_sends_none_of_the_model_s_device_copies():
    model = gpca.fit(X, 2)
    model.transform(pytest.importorskip("torch").tensor(X))
    sent = pytest.importorskip("cloudpickle").dumps(model.transform(da.from_array(X)))
    assert b"torch" not in sent
    assert_close(pickle.loads(sent).compute(), model.transform(X))


def test_one_lazy_row_gives_one_lazy_row():
    model = gpca.fit(X, 2)
    assert_close(model.transform(da.from_array(X[0], chunks=4)).compute(), model.transform(X[0]))


def test_a_frame_keeps_its_names_and_index():
    lazy = dd.from_pandas(FRAME, npartitions=5)
    model = gpca.fit(lazy)
    assert_exact(model, X)
    assert model.feature_names == tuple(FRAME.columns)
    scores = model.transform(lazy[list(FRAME.columns[::-1])])
    assert scores.divisions == lazy.divisions
    pd.testing.assert_frame_equal(scores.compute(), model.transform(FRAME))
    pd.testing.assert_series_equal(scores["PC2"].compute(), model.transform(FRAME)["PC2"])
    pd.testing.assert_frame_equal(model.inverse_transform(scores).compute(), FRAME)


def test_a_frame_may_have_empty_partitions_and_nullable_columns():
    frame = FRAME.astype({"a": "Float64"}).assign(b=pd.array(WEIGHTS, "Int64"))
    frame.iloc[-3, 1] = pd.NA
    lazy = dd.from_pandas(frame, npartitions=6)
    lazy, frame = lazy.query("id > 500"), frame.query("id > 500")
    model = gpca.fit(lazy, missing="drop")
    assert_exact(model, frame.dropna().to_numpy(float))
    pd.testing.assert_frame_equal(model.transform(lazy).compute(), model.transform(frame))


@pytest.fixture
def parquet(tmp_path):
    """A frame whose partitions Dask would join, once most of its columns are left out."""
    pytest.importorskip("pyarrow")
    frame = FRAME.assign(w=WEIGHTS, hole=np.where(np.arange(600) == 512, np.nan, 1))
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def test_a_column_of_the_same_files_may_be_the_weights(parquet):
    model = gpca.fit(parquet[list(FRAME.columns)], sample_weight=parquet["w"])
    assert_exact(model, X, weights=WEIGHTS)


def test_an_error_names_the_partition_as_the_caller_numbers_it(parquet):
    with pytest.raises(ValueError, match=r"partition 10: X has NaN at row 12, column 'hole'"):
        gpca.fit(parquet[["a", "hole"]])
    holes = X.copy()
    holes[412, 5] = np.inf
    with pytest.raises(ValueError, match="partition 4: X has infinity at row 12, column 5"):
        gpca.fit(da.from_array(holes, chunks=(100, 4)))


def with_text(frame):
    """pandas 2 would make it a column of objects, whose kind only the data can show."""
    return frame.assign(town="Ayr").astype({"town": "string"})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gpca.fit(x, 7), "n_components"),
        (lambda x: gpca.fit(x, solver="krylov"), "only once"),
        (lambda x: gpca.fit(x[:, 0]), r"1 dimension.*\(600,\)"),
        (lambda x: gpca.fit(x[None]), r"\(1, 600, 6\).*feature_axis"),
        (lambda x: gpca.fit(x.astype(complex)), "complex"),
        (lambda x: gpca.fit(x[:, x[0] > 0]), "compute_chunk_sizes"),
        (lambda x: gpca.fit(x, sample_weight=WEIGHTS[1:]), "one weight for each row"),
        (lambda x: gpca.fit(x[x[:, 0] > 0], sample_weight=WEIGHTS), "same partitions"),
        (lambda x: gpca.fit(with_text(dd.from_dask_array(x))), "'town'"),
        (lambda x: gpca.fit(dd.from_dask_array(x)[0]), "Dask Series, not a table"),
        (lambda x: gpca.fit(dask.delayed(x)), "not a table"),
        (lambda x: gpca.fit(X).transform(x[:, :5]), "5 columns"),
        (lambda x: gpca.fit(X).transform(x, out=np.empty((600, 6))), "lazy"),
        (lambda x: gpca.fit(FRAME).transform(dd.from_dask_array(x)), "lacks the column"),
    ],
)
def test_a_wrong_request_is_refused_before_any_work(call, message):
    lazy, reads = counted(da.from_array(X, chunks=(100, 6)))
    with pytest.raises((TypeError, ValueError), match=message):
        call(lazy)
    assert not reads


@pytest.mark.parametrize(("shape", "message"), [((0, 3), "no rows"), ((3, 0), "no columns")])
def test_an_empty_collection_is_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        gpca.fit(da.zeros(shape))


def test_data_too_wide_for_a_covariance_is_refused_with_a_remedy():
    lazy, reads = counted(da.zeros((100, 3_000_000), chunks=(10, -1)))
    with pytest.raises(ValueError, match=r"too wide.*3,000,000 columns.*to_zarr"):
        gpca.fit(lazy, 2)
    assert not reads


def test_progress_counts_tasks(capsys):
    gpca.fit(da.from_array(X, chunks=(100, 6)), progress=True)
    assert "100%" in capsys.readouterr().err


@without_gpu
def test_a_fallback_warns_once_at_the_call():
    with pytest.warns(gpca.FallbackWarning, match="fell back to the CPU") as caught:
        model = gpca.fit(da.from_array(X, chunks=(50, 6)), device="cuda")
    assert [warning.filename for warning in caught] == [__file__]
    assert model.info.device == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("chunks_on_gpu", [False, True])
def test_partitions_are_summarised_and_projected_on_the_gpu(chunks_on_gpu):
    cupy = pytest.importorskip("cupy")
    lazy, device = da.from_array(X, chunks=(100, 4)), None if chunks_on_gpu else "cuda"
    lazy = lazy.map_blocks(cupy.asarray) if chunks_on_gpu else lazy
    model = gpca.fit(lazy, device=device)
    assert_exact(model, X)
    assert model.info.backend == "cupy"
    scores = model.transform(lazy, device=device).compute()
    assert isinstance(scores, cupy.ndarray) == chunks_on_gpu
    assert_close(cupy.asnumpy(scores), model.transform(X))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    # Even with no dashboard Dask would serve on port 8787, which another test process may hold.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GiB"}
    with (
        distributed.LocalCluster(2, threads_per_worker=1, processes=True, **options) as started,
        distributed.Client(started, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster


def test_a_cluster_fits_and_transforms_arrays_and_frames(client):
    lazy = da.from_array(X, chunks=(50, 4))
    model = gpca.fit(lazy, 3, sample_weight=WEIGHTS, scale="minmax")
    assert_exact(model, X, weights=WEIGHTS, scale="minmax")
    assert_close(model.transform(lazy).compute(), model.transform(X))
    frame = dd.from_pandas(FRAME, npartitions=5).persist()
    model = gpca.fit(frame, 3)
    assert_exact(model, X)
    pd.testing.assert_frame_equal(model.transform(frame).compute(), model.transform(FRAME))


def test_an_error_on_a_worker_reaches_the_client(client):
    with pytest.raises(ValueError, match="partition 2: X has NaN at row 0"):
        gpca.fit(da.concatenate([da.ones((20, 3), chunks=10), da.full((5, 3), np.nan)]))


@without_gpu
def test_a_fallback_on_the_workers_warns_once_on_the_client(client):
    with pytest.warns(gpca.FallbackWarning) as caught:
        model = gpca.fit(da.from_array(X, chunks=(50, 6)), device="cuda")
    assert len(caught) == 1
    assert_exact(model, X)


def test_data_too_wide_for_the_workers_is_refused_rather_than_killing_them(client, monkeypatch):
    monkeypatch.setattr(gpca._backends.HOST, "free_memory", lambda: 2**40)
    with pytest.raises(ValueError, match=r"too wide.*1\.00 GiB is free on a worker"):
        gpca.fit(da.zeros((20, 10_000), chunks=(10, -1)), 2)


def test_killing_a_worker_in_mid_fit_leaves_the_answer_the_same(client, tmp_path):
    marker, finished = tmp_path / "victim", threading.Event()

    def stall_once(chunk, block_id=None):
        if block_id[0] == 7 and not marker.exists():
            marker.with_suffix(".new").write_text(str(os.getpid()))
            marker.with_suffix(".new").rename(marker)
            time.sleep(60)
        return chunk

    def kill():
        while not marker.exists() and not finished.wait(0.02):
            pass
        victim = int(marker.read_text())
        assert victim in workers
        os.kill(victim, signal.SIGKILL)
        return victim

    lazy, workers = da.from_array(X, chunks=(40, 6)), set(client.run(os.getpid).values())
    calm = gpca.fit(lazy)
    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill)
        try:
            model = gpca.fit(lazy.map_blocks(stall_once, meta=lazy._meta))
        finally:
            finished.set()
    assert killed.result() in workers
    assert model.n_samples == 600
    np.testing.assert_array_equal(model.components, calm.components)
    np.testing.assert_array_equal(model.explained_variance, calm.explained_variance)


@pytest.mark.parametrize(("rows", "expected"), [(100, 1), (600, 2)])
def test_the_threads_of_dask_take_the_place_of_those_of_blas(rows, expected):
    blas, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), set()

    def read(chunk):
        seen.update(library.num_threads for library in blas.lib_controllers)
        return chunk

    array = da.from_array(X, chunks=(rows, -1)).map_blocks(read, meta=X[:0])
    with blas.limit(limits=2), dask.config.set(scheduler="threads"):
        if {library.num_threads for library in blas.lib_controllers} != {2}:
            pytest.skip("this BLAS can't be set to two threads")
        gpca.fit(array, 2)
        assert {library.num_threads for library in blas.lib_controllers} == {2}
    assert min(seen) == expected
