"""`gpca.anndata.pca`, against a float64 SVD and against scanpy on the cells that it ships."""

import tracemalloc
import warnings

import numpy as np
import pytest

import gpca
from tests.reference import assert_exact

anndata = pytest.importorskip("anndata")
sparse = pytest.importorskip("scipy.sparse")

COUNTS = np.random.default_rng(0).poisson(np.geomspace(0.2, 5, 30), (80, 30)).astype("f4")
MARKED = np.arange(30) % 3 > 0
STORAGES = {"dense": np.array, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


def cells(X=COUNTS):
    adata = anndata.AnnData(X)
    adata.var_names = [f"g{j}" for j in range(adata.n_vars)]
    return adata


@pytest.fixture
def backed(tmp_path):
    opened = []

    def reopen(adata):
        adata.write_h5ad(path := tmp_path / f"{len(opened)}.h5ad")
        opened.append(anndata.read_h5ad(path, backed="r"))
        return opened[-1]

    yield reopen
    for adata in opened:
        adata.file.close()


@pytest.mark.parametrize("mask", [None, MARKED], ids=["all", "marked"])
@pytest.mark.parametrize("place", ["memory", "file", "dask"])
@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_gives_the_exact_result(storage, place, mask, backed):
    adata = cells(STORAGES[storage](COUNTS))
    if mask is not None:
        adata.var["highly_variable"] = mask
    if place == "file":
        adata = backed(adata)
    elif place == "dask":
        adata.X = pytest.importorskip("dask.array").from_array(adata.X, (25, 30), asarray=False)
    used = np.ones(30, bool) if mask is None else mask
    model = gpca.anndata.pca(adata, 4)
    assert_exact(model, COUNTS[:, used])
    assert model.feature_names == tuple(adata.var_names[used])
    scores = adata.obsm["X_pca"]
    assert (type(scores), scores.dtype) == (np.ndarray, np.float32)
    np.testing.assert_allclose(scores, (COUNTS - COUNTS.mean(0)) @ adata.varm["PCs"], atol=1e-4)
    assert not adata.varm["PCs"][~used].any()


def test_a_layer_a_mask_and_a_key_are_recorded_and_can_be_saved(backed):
    adata = cells()
    adata.layers["logs"], adata.var["highly_variable"] = np.log1p(COUNTS), ~MARKED
    reversed_mask = ~adata.var["highly_variable"][::-1]
    model = gpca.anndata.pca(adata, 3, layer="logs", mask_var=reversed_mask, key_added="mine")
    assert_exact(model, np.log1p(COUNTS)[:, MARKED])
    saved = backed(adata)
    assert list(saved.obsm) == list(saved.varm) == list(saved.uns) == ["mine"]
    assert saved.uns["mine"]["params"]["layer"] == "logs"
    assert gpca.anndata.pca(adata, 3, mask_var=None).n_features == 30


def test_only_the_default_count_is_lowered_for_a_small_table():
    assert gpca.anndata.pca(cells()).n_components == 29
    with pytest.raises(ValueError, match="at most 30"):
        gpca.anndata.pca(cells(), 50)


@pytest.mark.parametrize("place", ["memory", "file", "dask"])
@pytest.mark.parametrize("storage", ["csr", "csc"])
def test_damaged_indices_are_refused_before_genes_are_picked(storage, place, backed):
    adata = cells(X := STORAGES[storage](COUNTS))
    if place == "dask":
        da = pytest.importorskip("dask.array")
        lazy = pytest.importorskip("dask").delayed(lambda: X)()
        adata.X = da.from_delayed(lazy, X.shape, meta=X[:0, :0])
    X.indices[-1] = 2**30
    with pytest.raises(ValueError, match="damaged"):
        gpca.anndata.pca(backed(adata) if place == "file" else adata, 2, mask_var=MARKED)


def test_marked_genes_may_be_objects_and_a_gap_in_them_names_the_column():
    adata = cells()
    adata.var["highly_variable"] = MARKED.astype(object)
    assert_exact(gpca.anndata.pca(adata, 3), COUNTS[:, MARKED])
    adata.var.loc["g1", "highly_variable"] = None
    with pytest.raises(ValueError, match=r"adata.var\['highly_variable'\] must hold"):
        gpca.anndata.pca(adata, 3)


def test_genes_may_share_a_name():
    adata = cells()
    adata.var_names = ["same"] * 2 + list(adata.var_names[2:])
    assert_exact(gpca.anndata.pca(adata, 3), COUNTS)


@pytest.mark.parametrize("is_backed", [False, True])
def test_scaled_sparse_data_is_never_made_dense(is_backed, backed):
    X = sparse.random(
        20_000, 4_000, density=0.001, format="csr", random_state=np.random.default_rng(0)
    )
    adata = backed(cells(X)) if is_backed else cells(X)
    tracemalloc.start()
    gpca.anndata.pca(adata, 1, mask_var=np.arange(4_000) < 600, scale="correlation")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 600 * 8 / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"mask_var": "chosen"}, "no column 'chosen'"),
        ({"mask_var": ["g1", "g2"]}, "isin"),
        ({"mask_var": MARKED.astype(int)}, "True or False"),
        ({"mask_var": np.zeros(30, bool)}, "keep some"),
        ({"scale": "big"}, "scale"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(options, message):
    adata = cells()
    with pytest.raises(ValueError, match=message):
        gpca.anndata.pca(adata, 2, **options)
    assert [*adata.obsm, *adata.varm, *adata.uns] == []


def test_a_view_of_a_backed_file_is_refused_before_the_fit(backed):
    with pytest.raises(ValueError, match="to_memory"):
        gpca.anndata.pca(backed(cells())[:40], 2)


@pytest.fixture(scope="module")
def scanpy():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("scanpy")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("is_backed", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_scanpy_finds_the_same_neighbours_as_after_its_own_pca(scanpy, scaled, is_backed, backed):
    with warnings.catch_warnings(action="ignore"):  # Its file is in an old format.
        shipped = scanpy.datasets.pbmc68k_reduced()
        theirs = anndata.AnnData(shipped.raw.X, var=shipped.var[["highly_variable"]])
        ours = backed(theirs) if is_backed else theirs.copy()
        if scaled:
            scanpy.pp.scale(theirs)
    scanpy.pp.pca(theirs, 20)
    gpca.anndata.pca(ours, 20, scale="correlation" if scaled else None)
    assert ours.uns["pca"]["params"] == theirs.uns["pca"]["params"]
    for key in ("variance", "variance_ratio"):
        np.testing.assert_allclose(ours.uns["pca"][key], theirs.uns["pca"][key], rtol=1e-4)
    np.testing.assert_allclose(ours.varm["PCs"], theirs.varm["PCs"], atol=2e-4)
    np.testing.assert_allclose(ours.obsm["X_pca"], theirs.obsm["X_pca"], atol=5e-3)
    for adata in (ours, theirs):
        scanpy.pp.neighbors(adata, method="gauss")  # The default spends seconds compiling UMAP.
    found, wanted = (adata.obsp["distances"] > 0 for adata in (ours, theirs))
    assert found.multiply(wanted).nnz > 0.999 * wanted.nnz


@pytest.mark.gpu
@pytest.mark.parametrize("is_there", [False, True], ids=["sent", "already there"])
def test_a_gpu_gives_scores_on_the_host(is_there):
    cupy = pytest.importorskip("cupy")
    adata = cells(cupy.asarray(COUNTS) if is_there else sparse.csr_matrix(COUNTS))
    model = gpca.anndata.pca(adata, 3, mask_var=MARKED, device="cuda")
    assert (model.info.backend, type(adata.obsm["X_pca"])) == ("cupy", np.ndarray)
    np.testing.assert_allclose(adata.obsm["X_pca"], model.transform(COUNTS[:, MARKED]), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"zero_center": False}, "Pass center="),
        ({"svd_solver": "arpack"}, "Leave it out"),
        ({"rng": 0}, "Leave it out"),
        ({"obsm": "X_emb"}, "to gpca.fit"),
        ({"whiten": "zca"}, "whiten=True"),
    ],
)
def test_options_that_it_lacks_are_refused_with_what_to_pass(options, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        gpca.anndata.pca(adata := cells(), 3, **options)
    assert not adata.obsm
