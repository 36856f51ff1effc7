"""Other libraries' containers are read as their owners read them, or get advice that works."""

import decimal
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import assert_exact, assert_same, normal

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
xr = pytest.importorskip("xarray")
torch = pytest.importorskip("torch")

X = normal(60, 6)
NAMES = [*"abcdef"]
LABELLED = xr.DataArray(X, dims=["time", "site"], coords={"site": NAMES})
SHUFFLED = LABELLED.isel(site=[3, 0, 5, 1, 2, 4])
MODEL = gpca.fit(LABELLED, 3)
Data = torch.utils.data


def advised(data, pattern, errors=TypeError, **names):
    """The value of the expression that the refusal of this data advises."""
    with pytest.raises(errors) as refusal:
        gpca.fit(data)
    line = re.search(pattern, str(refusal.value))[1]
    return eval(line, {"X": data, "torch": torch, **names})


def test_a_data_array_is_matched_by_its_coordinate():
    assert MODEL.feature_names == tuple(NAMES)
    scores = MODEL.transform(X)
    assert_allclose(MODEL.transform(SHUFFLED), scores)
    assert_allclose(MODEL.transform(SHUFFLED.chunk(time=25)), scores)
    assert_allclose(MODEL.transform(SHUFFLED.T, feature_axis=0), scores.T)
    assert_allclose(MODEL.transform(SHUFFLED[7]), scores[7])
    assert_allclose(MODEL.transform([LABELLED[0], SHUFFLED[1]]), scores[:2])
    assert_allclose(MODEL.transform(SHUFFLED.to_pandas()), scores)
    with pytest.raises(ValueError, match=r"lacks the column.*'f'"):
        MODEL.transform(LABELLED.assign_coords(site=[*"abcdeg"]))


def test_a_data_array_is_imputed_in_its_own_order():
    gaps = SHUFFLED.where(SHUFFLED < 1)
    expected = MODEL.impute(gaps.to_pandas()).to_numpy()
    assert_allclose(MODEL.impute(gaps), expected)
    assert_allclose(MODEL.impute(gaps[0]), expected[0])


def test_batches_and_a_scale_are_matched_by_coordinate_too(solver):
    assert_exact(gpca.fit([LABELLED[:30], SHUFFLED[30:]], 3, solver=solver), X)
    assert_exact(gpca.fit(iter([LABELLED[:30], SHUFFLED[30:]])), X)
    assert_exact(gpca.fit(LABELLED, scale=SHUFFLED.std("time")), X, scale=X.std(axis=0))


def test_a_data_array_whose_coordinate_names_nothing_goes_by_position():
    for unnamed in (LABELLED.drop_vars("site"), LABELLED.assign_coords(site=[0] * 6)):
        assert_allclose(MODEL.transform(unnamed), MODEL.transform(X))
    scores = xr.DataArray(X[:, :3], dims=["time", "mode"], coords={"mode": [1, 2, 3]})
    assert_allclose(MODEL.inverse_transform(scores), MODEL.inverse_transform(X[:, :3]))


DATASETS = {
    "columns": LABELLED.to_dataset("site"),
    "columns and more": LABELLED.to_dataset("site").assign(note=("time", ["x"] * 60), level=2.0),
    "table": xr.Dataset({"level": ("time", X[:, 0]), "t": LABELLED}),
    "field": xr.Dataset({"t": (("time", "lat", "lon"), X.reshape(60, 2, 3))}),
}


@pytest.mark.parametrize("dataset", DATASETS.values(), ids=DATASETS)
def test_the_advice_for_an_xarray_dataset_works(dataset):
    assert_exact(gpca.fit(advised(dataset, r"pass (X.*)\.$")), X)


def test_the_advice_for_a_data_array_of_images_works():
    images = xr.DataArray(X.reshape(60, 2, 3))
    axes = advised(images, r"per image, pass feature_axis=(\(.*?\))", ValueError)
    assert_exact(gpca.fit(images, feature_axis=axes), X)


@pytest.mark.parametrize("layout", ["csr_matrix", "csc_matrix"])
def test_the_advice_for_the_parts_of_an_h5ad_file_works(layout, tmp_path):
    anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")
    cells = anndata.AnnData(getattr(pytest.importorskip("scipy.sparse"), layout)(X))
    assert_exact(gpca.fit(advised(cells, r"Pass (X.X)")), X)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad") as file:
        for part in (file, file["X"]):
            assert_exact(gpca.fit(advised(part, r"[Pp]ass (anndata.*\))", anndata=anndata)), X)


class Items(Data.Dataset):
    def __init__(self, item):
        self._item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self._item(torch.from_numpy(X[row]))


TENSORS = Data.TensorDataset(torch.from_numpy(X))


@pytest.mark.parametrize(
    "dataset",
    [
        TENSORS,
        Data.Subset(TENSORS, range(60)),
        Data.ConcatDataset([Data.Subset(TENSORS, range(9)), Data.Subset(TENSORS, range(9, 60))]),
        Items(lambda row: row),
        Items(lambda row: {"hidden": row}),
    ],
    ids=["tensor", "subset", "concat", "bare", "dict"],
)
def test_a_torch_dataset_is_fitted_if_a_row_is_one_tensor(dataset, solver):
    model = gpca.fit(dataset, 3, solver=solver)
    assert_exact(model, X)
    assert_allclose(np.asarray(model.transform(dataset)), model.transform(X))


@pytest.mark.parametrize(
    "dataset",
    [
        Data.TensorDataset(torch.arange(60), torch.from_numpy(X)),
        Data.Subset(Data.TensorDataset(torch.from_numpy(X), torch.ones(60)), range(60)),
        Items(lambda row: (row.reshape(1, 2, 3), 7)),
        Items(lambda row: row.reshape(2, 3)),
        Items(lambda row: {"ids": torch.arange(9), "text": "a", "hidden": row}),
        Items(lambda row: row + 1e-12 * torch.rand(6, dtype=row.dtype)),
    ],
    ids=["labels first", "subset", "images", "matrices", "dict", "random"],
)
def test_the_advice_for_any_other_torch_dataset_works(dataset):
    assert_exact(gpca.fit(advised(dataset, r"Pass (\(.*\))\.", (TypeError, ValueError))), X)


@pytest.mark.parametrize("permutation", [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]], ids=str)
def test_arrow_tensors_are_read_as_arrow_gives_them(permutation):
    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=permutation)
    cells = pa.ExtensionArray.from_storage(kind, pa.array(list(normal(60, 24)), kind.storage_type))
    expected = gpca.fit(cells.to_numpy_ndarray().reshape(60, -1), 3)
    series = pd.Series(pd.arrays.ArrowExtensionArray(cells))
    for form in (cells, pa.chunked_array([cells[:7], cells[7:]]), pa.table({"v": cells}), series):
        assert_same(gpca.fit(form, 3), expected)


HUGE = [[2**60 + int(30 * a), int(30 * b)] for a, b in X[:, :2]]
LONG_INTEGERS = {
    "series of lists": pd.Series(HUGE),
    "series of tuples": pd.Series(map(tuple, HUGE)),
    "series of mixed arrays": pd.Series([np.array(HUGE[0], float), *np.array(HUGE[1:])]),
    "lists with floats": [[a, b + 0.5] for a, b in HUGE],
    "object columns": pd.DataFrame(HUGE, dtype=object),
    "decimals": pa.table({"a": [decimal.Decimal(a) for a, _ in HUGE], "b": X[:, 1]}),
    "int128": pl.DataFrame(HUGE, orient="row").cast(pl.Int128),
    "vectors of int128": pl.Series(HUGE).cast(pl.List(pl.Int128)),
}


@pytest.mark.parametrize("data", LONG_INTEGERS.values(), ids=LONG_INTEGERS)
def test_integers_that_float64_rounds_get_a_warning_in_any_container(data):
    with pytest.warns(gpca.AccuracyWarning, match="integers.*too large"):
        gpca.fit(data)


def test_complex_columns_are_called_so():
    with pytest.raises(TypeError, match=r"'c' holds complex128.*real and imaginary"):
        gpca.fit(LABELLED.to_pandas().astype({"c": complex}))


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA", "TruncatedSVD"])
def test_the_estimators_take_a_column_of_vectors_or_a_dataset(name):
    kind = getattr(pytest.importorskip("gpca.sklearn"), name)
    for column in (
        pd.Series(list(X)),
        pl.Series(X.tolist()),
        pd.DataFrame({"v": list(X)}),
        TENSORS,
    ):
        fitted = kind(2).fit(column)
        assert fitted.n_features_in_ == 6
        assert_allclose(fitted.transform(column), kind(2).fit_transform(X))
