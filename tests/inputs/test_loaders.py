"""What loaders and other libraries hand over, and that each refusal's first advice is right."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import Reader, assert_exact, normal, with_peak_memory

X = normal(60, 5)
BATCHES = np.split(X, 3)


def follow(refusal, pattern=r"\(\S.*? for \w+ in \w+(?: for part in batch)?\)", **names):
    """The value of the first expression that the message advises."""
    advice = re.search(r"(?:[Pp]ass(?:ing)?) (" + pattern + ")", str(refusal))[1]
    for library in ("numpy", "pandas", "torch"):
        if f"{library}." in advice:
            names[library] = pytest.importorskip(library)
    return eval(advice, names)


def tokens(batch):
    return np.ones((len(batch), 7), int)


LOADERS = {
    "tokens first": [{"ids": tokens(b), "hidden": b, "label": b[:, 0]} for b in BATCHES],
    "nested lists": [{"text": ["a"] * 20, "emb": b.tolist()} for b in BATCHES],
    "list of vectors": [{"label": list(b[:, 0]), "emb": list(b)} for b in BATCHES],
    "rows": [{"id": 1, "text": "a", "emb": row.tolist()} for row in X],
    "columns": [dict(zip("abcde", b.T, strict=True)) for b in BATCHES],
    "labels first": [(b[:, 0], b) for b in BATCHES],
    "mask first": [[tokens(b), b] for b in BATCHES],
    "sequences": [np.split(b, [2, 5, 11]) for b in BATCHES],
}


@pytest.mark.parametrize("collect", [list, iter])
@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_the_advice_for_a_batch_of_several_things_finds_the_features(loader, collect):
    with pytest.raises(TypeError, match="several things") as refusal:
        gpca.fit(collect(loader))
    assert_exact(gpca.fit(follow(refusal.value, loader=loader)), X)


def test_records_and_dicts_of_columns_are_sent_to_pandas():
    rows = [dict(zip("abcde", row, strict=True)) for row in X]
    with pytest.raises(TypeError, match="'a'") as refusal:
        gpca.fit(rows)
    assert_exact(gpca.fit(follow(refusal.value, r"pandas\S+\)", rows=rows)), X)
    records = np.rec.fromarrays(X.T)
    for data in (dict(zip("abcde", X.T, strict=True)), {"y": X[:, 0], "x": X}, records):
        with pytest.raises(TypeError) as refusal:
            gpca.fit(data)
        advice = str(refusal.value).replace("frame with", "pass")
        assert_exact(gpca.fit(follow(advice, r"\S+[\])]", X=data)), X)


@pytest.mark.parametrize("kind", ["array", "list", "series", "tensor"])
def test_the_advice_for_a_stream_of_rows_keeps_them_rows(kind):
    if kind == "series":
        rows = [row for _, row in pytest.importorskip("pandas").DataFrame(X).iterrows()]
    else:
        rows = pytest.importorskip("torch").tensor(X) if kind == "tensor" else X
        rows = rows.tolist() if kind == "list" else rows
    with pytest.raises(ValueError, match="1 dimension") as refusal:
        gpca.fit(iter(rows))
    assert_exact(gpca.fit(follow(refusal.value, rows=rows)), X)


def test_a_streamed_dataset_s_column_is_fitted():
    datasets = pytest.importorskip("datasets")
    stream = datasets.Dataset.from_dict({"v": X, "id": range(60)}).to_iterable_dataset()
    assert_exact(gpca.fit(stream["v"]), X)


# torch


def loader_of(rows):
    return pytest.importorskip("torch.utils.data").DataLoader(rows, batch_size=20)


@pytest.mark.parametrize("collect", [list, iter])
def test_a_loader_that_transposes_its_batches_is_refused_and_the_advice_works(collect):
    loader = loader_of(X.tolist())
    with pytest.raises(TypeError, match="one tensor for each feature") as caught:
        gpca.fit(collect(loader))
    assert_exact(gpca.fit(follow(caught.value, loader=loader)), X)
    with pytest.raises(TypeError, match="one tensor for each feature"):
        gpca.Moments().update(next(iter(loader)))


@pytest.mark.parametrize("collect", [list, iter])
@pytest.mark.parametrize("wrap", [lambda row: {"id": 1, "emb": row}, lambda row: (row, 1)])
def test_the_advice_for_a_transposed_field_turns_it_back(wrap, collect):
    loader = loader_of([wrap(row) for row in X.tolist()])
    with pytest.raises(TypeError, match="several things") as refusal:
        gpca.fit(collect(loader))
    assert_exact(gpca.fit(follow(refusal.value, loader=loader)), X)


def test_a_whole_table_may_be_a_list_of_tensors():
    assert_exact(gpca.fit(list(pytest.importorskip("torch").tensor(X))), X)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", ["jagged", "strided"])
def test_a_nested_tensor_is_refused_with_the_line_that_joins_it(layout):
    torch = pytest.importorskip("torch")
    parts = list(torch.tensor(X).split([25, 35]))
    nested = torch.nested.nested_tensor(parts, layout=getattr(torch, layout))
    calls = (gpca.fit, gpca.Moments().update, gpca.fit(X).transform)
    for call in (*calls, lambda data, **options: gpca.fit([data], **options)):
        for options in ({}, {"feature_axis": -1}):
            with pytest.raises(TypeError, match="jagged") as refusal:
                call(nested, **options)
    assert_exact(gpca.fit(follow(refusal.value, r"torch\S+\)", X=nested)), X)


# JAX


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_eager_jax_arrays_are_fitted_and_come_back(dtype, solver):
    jax = pytest.importorskip("jax")
    rows = jax.numpy.asarray(10 * X, dtype)
    values, weights = np.asarray(rows, float), jax.numpy.arange(60) % 3
    model = gpca.fit(rows, 3, sample_weight=weights, solver=solver)
    assert_exact(model, values, weights=weights)
    scores = model.transform(rows)
    assert isinstance(scores, jax.Array)
    assert_allclose(scores, model.transform(values), atol=1e-4)


def test_jax_arrays_serve_as_batches_and_in_any_shape():
    jax = pytest.importorskip("jax")
    values = X.astype(np.float32)
    cube = jax.numpy.asarray(values).reshape(3, 20, 5)
    assert_exact(gpca.fit(list(cube)), values)
    assert_exact(gpca.fit(iter(cube)), values)
    model = gpca.fit(cube, feature_axis=-1)
    assert_allclose(model.inverse_transform(model.transform(cube[0, 0])), values[0], atol=1e-5)
    assert model.transform(cube, feature_axis=-1).shape == cube.shape
    assert model.transform(cube[0, :0]).shape == (0, 5)
    with pytest.raises(ValueError, match="NaN at row 4, column 1"):
        gpca.fit(cube[0].at[4, 1].set(np.nan))


@pytest.mark.parametrize("trace", ["jit", "vmap", "jacfwd"])
def test_a_jax_tracer_is_pointed_to_the_affine_map(trace):
    jax = pytest.importorskip("jax")
    model, rows = gpca.fit(X, 2), jax.numpy.asarray(X, "float32")
    calls = [model.transform, gpca.fit, gpca.Moments().update, lambda x: model.transform([x[0]])]
    for call in (*calls, lambda x: gpca.fit(X, sample_weight=x)):
        with pytest.raises(TypeError, match=r"JAX tracer.*affine\(\)"):
            getattr(jax, trace)(lambda x, call=call: call(x))(rows)
    weight, bias = model.affine()
    assert_allclose(jax.jit(lambda X: X @ weight.T + bias)(rows), model.transform(X), atol=1e-5)


# Other arrays


def test_an_object_array_of_numbers_is_fitted(solver):
    objects = np.round(10 * X).astype(object)
    objects[:, 0] = [int(value) for value in objects[:, 0]]
    model = gpca.fit(objects, 3, solver=solver)
    assert_exact(model, np.round(10 * X))
    assert_allclose(model.transform(objects[4]), model.transform(np.round(10 * X))[4])
    objects[0, 1] = None
    assert_exact(gpca.fit(objects, 3, missing="drop", solver=solver), np.round(10 * X[1:]))
    objects[7, 2] = "1.5"
    with pytest.raises(TypeError, match=r"str at index \(7, 2\)"):
        gpca.fit(objects)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array"])
def test_an_array_on_disk_may_give_sparse_slices(kind, solver, monkeypatch):
    monkeypatch.setattr("gpca._inputs.reader.READ_LIMIT", 40)
    values = np.where(X > 0.3, X, 0)
    reader = Reader(getattr(pytest.importorskip("scipy.sparse"), kind)(values))
    model = gpca.fit(reader, 3, scale="standard", solver=solver)
    assert_exact(model, values, scale="standard")
    assert_allclose(model.transform(reader), model.transform(values), atol=1e-12)
    assert_exact(gpca.fit(iter([reader])), values)
    assert_exact(gpca.fit(reader, 2, feature_axis=0, solver=solver), values.T)


def test_sparse_slices_stay_sparse():
    matrix = pytest.importorskip("scipy.sparse").random_array(
        (3000, 20_000), density=1e-3, random_state=0
    )
    matrix = matrix.tocsr()
    model, peak = with_peak_memory(lambda: gpca.fit(Reader(matrix), 1, tol=1e-3))
    expected, usual = with_peak_memory(lambda: gpca.fit(matrix, 1, tol=1e-3))
    assert peak < 1.5 * usual
    assert_allclose(model.explained_variance, expected.explained_variance, rtol=2e-3)
