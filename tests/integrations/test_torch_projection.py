"""`gpca.torch.Projection`: a fitted model as a layer."""

import io
import subprocess
import sys

import numpy as np
import pytest

import gpca
from tests.integrations.test_torch import assert_scores, host, precision
from tests.reference import normal

torch = pytest.importorskip("torch")

X = normal(600, 8)


@pytest.fixture(params=[False, True, "zca"])
def model(request):
    return gpca.fit(X + 10_000, 3, scale="standard", whiten=request.param)


@pytest.fixture(params=[1, 10], ids=["small", "large"])
def x(request):
    return torch.tensor(X + 10_000, dtype=torch.float32).repeat(request.param, 1)


def test_the_state_is_buffers_of_its_own(model):
    layer, mean = gpca.torch.Projection(model), model.mean.copy()
    assert not list(layer.parameters())
    assert list(layer.state_dict()) == [name for name, _ in layer.named_buffers()]
    for buffer in layer.buffers():
        buffer.zero_()
    np.testing.assert_array_equal(model.mean, mean)
    assert "n_features=8, n_components=3" in repr(layer)


@pytest.mark.parametrize("cast", [torch.float64, torch.float32])
def test_float32_far_from_zero_keeps_its_accuracy(model, x, cast):
    layer = gpca.torch.Projection(model).to(cast)
    assert {buffer.dtype for buffer in layer.buffers()} == {cast}
    assert layer(x).dtype == torch.float32
    assert_scores(layer(x), model, x)


@pytest.mark.parametrize("size", [1, 1e100, 1e-100])
def test_float64_keeps_all_its_accuracy(size):
    data = (X + 1e6) * size
    model = gpca.fit(data, whiten=True)
    scores = gpca.torch.Projection(model)(torch.tensor(data))
    np.testing.assert_allclose(scores, model.transform(data), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.bool]
)
def test_scores_have_the_dtype_that_transform_gives(dtype):
    model, x = gpca.fit(X), torch.tensor(np.abs(X) * 3).to(dtype)
    torch.testing.assert_close(gpca.torch.Projection(model)(x), model.transform(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_it_works_inside_a_network_cast_to_16_bits(dtype):
    model, x = gpca.fit(X, 3), torch.tensor(X).to(dtype)
    network = torch.nn.Sequential(gpca.torch.Projection(model), torch.nn.Linear(3, 1)).to(dtype)
    assert network(x).dtype == dtype
    tolerance = 4 * torch.finfo(dtype).eps
    np.testing.assert_allclose(host(network[0](x)), model.transform(host(x)), atol=tolerance)


def test_it_follows_a_move_to_another_device(model, x):
    layer = gpca.torch.Projection(model).to("meta")
    assert all(buffer.is_meta for buffer in layer.buffers())
    assert layer(x.to("meta")).shape == model.transform(x).shape


def test_autocast_and_a_low_matmul_precision_change_nothing(model, x):
    layer = gpca.torch.Projection(model)
    with torch.autocast("cpu", torch.bfloat16):
        with precision("medium"):
            assert_scores(layer(x), model, x)
        assert_scores(layer.float()(x), model, x)
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_other_axes_are_kept(model, x, axis):
    images = x.reshape(-1, 6, 10, 8).movedim(-1, axis)
    scores = gpca.torch.Projection(model, feature_axis=axis)(images)
    assert_scores(scores, model, images, feature_axis=axis)


def test_several_axes_are_flattened(model, x):
    images = x.reshape(-1, 60, 2, 4).movedim(1, -1)
    scores = gpca.torch.Projection(model, feature_axis=(1, 2))(images)
    assert_scores(scores, model, images, feature_axis=(1, 2))


@pytest.mark.parametrize("way", ["fit", "tuple", "list", "saved model", "saved moments"])
def test_the_default_axis_is_the_one_that_was_fitted(way):
    images = torch.tensor(normal(2048, 16, dtype=np.float32)).reshape(8, 16, 16, 16).movedim(-1, 1)
    data = list(images.split(4)) if way == "list" else images
    model = gpca.fit(data, 3, feature_axis=(1,) if way == "tuple" else 1)
    if way == "saved model":
        model = gpca.Model.from_bytes(model.to_bytes())
    if way == "saved moments":
        saved = gpca.Moments().update(images, feature_axis=1).update(images[0, 0]).to_bytes()
        model = gpca.fit(gpca.Moments.from_bytes(saved), 3)
    layer, tokens = gpca.torch.Projection(model), images[:, :5, 0]
    assert_scores(layer(images), model, images, feature_axis=1)
    assert layer.inverse(layer(images)).shape == images.shape
    assert_scores(layer(tokens), model, tokens, feature_axis=-1)


@pytest.mark.parametrize("shape", [(600, 8), (20, 30, 8)])
def test_a_last_axis_that_was_named_by_its_number_stays_the_last(shape):
    model = gpca.fit(X.reshape(shape), 3, feature_axis=len(shape) - 1)
    cube = torch.tensor(X[:512]).reshape(8, 8, 8, 8)
    assert_scores(gpca.torch.Projection(model)(cube), model, cube, feature_axis=-1)


def test_scores_that_suit_two_axes_go_back_along_the_one_that_they_came_from():
    first = torch.tensor(X[:540]).reshape(60, 3, 3, 8).movedim(-1, 1)
    layer = gpca.torch.Projection(gpca.fit(first, 3, feature_axis=1))
    expected = layer.inverse(layer(first))
    torch.testing.assert_close(layer.inverse(layer(first.movedim(1, -1))), expected.movedim(1, -1))
    torch.testing.assert_close(layer.inverse(layer(first)), expected)


def test_buffers_that_are_swapped_in_bring_their_precision(model, x):
    layer = gpca.torch.Projection(gpca.fit(X, 3, whiten=model.whiten))
    state = gpca.torch.Projection(model).state_dict()
    assert_scores(torch.func.functional_call(layer, state, x), model, x)


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_a_model_that_fills_gaps_is_refused(missing):
    with pytest.raises(ValueError, match=r"fills gaps.*model\.impute"):
        gpca.torch.Projection(gpca.fit(X, 2, missing=missing))


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (X, torch.float32),
        (X + 10_000, torch.float32),
        (X[:, :1] + 1e-4 * X, torch.float64),  # Its later scores would be lost in cancellation.
    ],
)
def test_the_product_is_in_float32_where_that_is_accurate(data, dtype, monkeypatch):
    model, x, seen = gpca.fit(data), torch.tensor(data, dtype=torch.float32).repeat(4, 1), []
    linear = torch.nn.functional.linear
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, *rest: seen.append(x.dtype) or linear(x, *rest)
    )
    layer = gpca.torch.Projection(gpca.fit(normal(20, 8, seed=1)))
    layer.load_state_dict(gpca.torch.Projection(model).state_dict())
    errors = np.abs(host(layer(x)) - model.transform(host(x).astype(float)))
    assert np.all(errors.max(axis=0) < 1e-5 * np.sqrt(model.explained_variance))
    assert seen == [dtype]


def test_it_compiles_whole(model, x):
    layer = torch.compile(gpca.torch.Projection(model), backend="eager", fullgraph=True)
    assert_scores(layer(x), model, x)


def test_one_row_and_no_rows_keep_their_shapes(model, x):
    layer = gpca.torch.Projection(model)
    for rows in (x[0], x[:0]):
        assert layer(rows).shape == model.transform(rows).shape


def test_gradients_match_finite_differences(model, x):
    assert torch.autograd.gradcheck(gpca.torch.Projection(model), x[:2].double().requires_grad_())


@pytest.mark.parametrize("cast", [torch.float64, torch.float32])
def test_a_default_checkpoint_restores_it_over_another_fit(model, x, cast):
    file = io.BytesIO()
    torch.save(gpca.torch.Projection(model).state_dict(), file)
    file.seek(0)
    layer = gpca.torch.Projection(gpca.fit(normal(20, 8, seed=1), 3, whiten=model.whiten)).to(cast)
    layer.load_state_dict(torch.load(file))
    assert_scores(layer(x), model, x)


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports_for_any_batch_size(model, x, strict):
    shapes = ({0: torch.export.Dim("batch")},)
    layer = gpca.torch.Projection(model)
    program = torch.export.export(layer, (x[:5].clone(),), dynamic_shapes=shapes, strict=strict)
    assert_scores(program.module()(x), model, x)


def test_wrong_arguments_are_refused(x):
    model = gpca.fit(X)
    with pytest.raises(ValueError, match="1 features on axis -1, but the model has 8"):
        gpca.torch.Projection(model)(x[:, :1])
    with pytest.raises(TypeError, match="complex"):
        gpca.torch.Projection(model)(x + 1j)
    with pytest.raises(TypeError, match="takes a Model"):
        gpca.torch.Projection(gpca.Moments())
    with pytest.raises(TypeError, match="not an axis"):
        gpca.torch.Projection(model, feature_axis=1.0)


def test_without_torch_the_error_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import gpca; gpca.torch"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: gpca.torch needs PyTorch" in result.stderr
    assert 'pip install ".[torch]"' in result.stderr
