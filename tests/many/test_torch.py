"""Gradients through `gpca.many`, and its models as a layer."""

import functools
import pickle

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from tests.many.stacks import stack

torch = pytest.importorskip("torch")


def tensor(*shape):
    values = np.random.default_rng(0).standard_normal(shape) * (1 + np.arange(shape[-1]))
    return torch.tensor(values, requires_grad=True)


@pytest.mark.parametrize("shape", [(2, 6, 3), (2, 4, 5)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard", "center": False}, {"scale": "minmax"}]
)
def test_every_array_has_the_true_gradient(shape, options):
    def arrays(X):
        models = gpca.many.fit(X, 2, differentiable=True, **options)
        names = "components", "explained_variance", "explained_variance_ratio", "mean", "scale"
        names += ("singular_values",)
        return torch.cat([getattr(models, name).flatten() for name in names])

    assert torch.autograd.gradcheck(arrays, tensor(*shape), fast_mode=True)
    assert torch.autograd.gradgradcheck(arrays, tensor(*shape), fast_mode=True)


@pytest.mark.parametrize("whiten", [True, "zca"])
def test_a_whitening_layer_has_the_true_gradient_in_its_rows_and_weights(whiten):
    def layer(X, weights):
        options = {"whiten": whiten, "sample_weight": weights, "differentiable": True}
        return gpca.many.fit(X, per_axis=1, **options).transform(X)

    weights = torch.linspace(1, 2, 7, dtype=torch.float64)[:, None].requires_grad_()
    assert torch.autograd.gradcheck(layer, (tensor(7, 2, 3), weights), fast_mode=True)


@pytest.mark.parametrize("shape", [(2, 6, 3), (2, 4, 5)], ids=["tall", "wide"])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", [None, "correlation", "given"])
def test_every_array_has_the_true_gradient_in_the_weights_too(shape, center, scale):
    scale = 1.0 + np.arange(shape[-1]) if scale == "given" else scale

    def arrays(X, weights):
        options = {"center": center, "scale": scale, "sample_weight": weights}
        models = gpca.many.fit(X, 2, differentiable=True, **options)
        names = "components", "singular_values", "explained_variance_ratio", "mean", "scale"
        return torch.cat([getattr(models, name).flatten() for name in names])

    weights = torch.linspace(1, 2, 2 * shape[1], dtype=torch.float64).reshape(2, -1)
    assert torch.autograd.gradcheck(arrays, (tensor(*shape), weights.requires_grad_()))
    assert torch.autograd.gradgradcheck(arrays, (tensor(*shape), weights), fast_mode=True)


def test_the_gradient_holds_far_from_zero_and_once_the_rows_are_overwritten():
    near = tensor(2, 6, 3).detach().mul(8).round().requires_grad_()
    gradients = []
    for rows in (near + 0, near + 2.0**50):
        variances = gpca.many.fit(rows, 2, differentiable=True).explained_variance
        rows.zero_()
        gradients += torch.autograd.grad(variances.sum(), near)
    torch.testing.assert_close(*gradients)


def test_a_weight_of_zero_gets_no_gradient():
    weights = torch.tensor([1.0, 2, 0, 1, 1, 3], dtype=torch.float64, requires_grad=True)
    models = gpca.many.fit(tensor(6, 3), sample_weight=weights, differentiable=True)
    (gradient,) = torch.autograd.grad(models.singular_values.sum() + models.mean.sum(), weights)
    assert (gradient != 0).tolist() == (weights != 0).tolist()


def test_a_call_in_inference_mode_leaves_a_model_fit_for_training():
    X = tensor(9, 4)
    model = gpca.fit(X, 2)
    for call in (gpca.Model.transform, gpca.diagnostics.spe, gpca.diagnostics.t2):
        with torch.inference_mode():
            call(model, X.detach())
        assert torch.autograd.gradcheck(functools.partial(call, model), X)


def test_ties_elsewhere_leave_the_gradient_of_a_normal_true():
    grid = torch.cartesian_prod(
        *[torch.arange(3.0, dtype=torch.float64)] * 2, torch.zeros(1).double()
    )

    def normal(X):
        return gpca.many.fit(X, differentiable=True).components[-1]

    assert torch.autograd.gradcheck(normal, grid.requires_grad_())


def test_masked_rows_and_members_with_too_few_get_a_gradient_of_zero():
    mask = torch.arange(6) < torch.tensor([[4], [1], [0]])
    X = torch.where(mask[..., None], tensor(3, 6, 2), torch.nan).detach().requires_grad_()
    with pytest.warns(gpca.DataWarning, match="too few rows"):
        models = gpca.many.fit(X, whiten=True, sample_weight=mask, differentiable=True)
    scores = models.transform(X[:, :1])
    assert scores[1:].isnan().all()
    (scores[0].sum() + models.explained_variance.nansum()).backward()
    assert (X.grad[0, :4].abs() > 0).all()
    assert not X.grad[0, 4:].any()
    assert not X.grad[1:].any()


def test_without_differentiable_the_models_are_constants():
    X = tensor(2, 6, 3)
    with torch.inference_mode():
        models = gpca.many.fit(X, 2)
    assert not models.components.requires_grad
    assert torch.autograd.gradcheck(models.transform, X, fast_mode=True)


def test_16_bit_tensors_are_fitted_as_their_values_under_autocast():
    X = torch.tensor(stack(3, 20, 4)).bfloat16()
    with torch.autocast("cpu"):
        scores = gpca.many.fit(X, 2).transform(X)
    torch.testing.assert_close(scores, gpca.many.fit(X.float(), 2).transform(X.float()))


@pytest.mark.parametrize("whiten", [False, "zca"])
@pytest.mark.parametrize("per_axis", [1, (2, 0), ()])
def test_the_layer_is_transform_and_its_inverse(per_axis, whiten):
    X = torch.tensor(stack(4, 6, 5, 3) + 1000).float()
    models = gpca.many.fit(X, 2, per_axis=per_axis, whiten=whiten, scale="standard")
    layer = gpca.torch.Projection(gpca.many.fit(X * 2, 2, per_axis=per_axis, whiten=whiten))
    layer.load_state_dict(gpca.torch.Projection(models).state_dict())
    layer, scores = pickle.loads(pickle.dumps(layer)), models.transform(X)
    torch.testing.assert_close(layer(X), scores)
    torch.testing.assert_close(layer.inverse(scores), models.inverse_transform(scores))
    torch.testing.assert_close(layer.float()(X), scores, atol=1e-4, rtol=1e-4)


def test_the_layer_refuses_other_members_and_another_feature_axis():
    models = gpca.many.fit(stack(3, 20, 4), 2)
    with pytest.raises(ValueError, match=r"members of shape \(1,\)"):
        gpca.torch.Projection(models)(torch.zeros(1, 20, 4))
    with pytest.raises(ValueError, match="last axis"):
        gpca.torch.Projection(models, feature_axis=1)


def test_nan_in_padding_spoils_no_gradient_through_the_fit():
    def gradient(X, mask):
        models = gpca.many.fit(X, 2, whiten=True, sample_weight=mask, differentiable=True)
        return torch.autograd.grad(models.transform(X)[:, :6].pow(3).sum(), X)[0]

    X = tensor(2, 6, 3)
    padded = torch.nn.functional.pad(X, (0, 0, 0, 2), value=torch.nan)
    found = gradient(padded, torch.arange(8) < 6)
    torch.testing.assert_close(found[:, :6], gradient(X, None))
    assert not found[:, 6:].any()


@pytest.mark.parametrize("whiten", [False, "zca"])
def test_a_layer_sends_no_nan_back_from_a_member_that_has_no_fit(whiten):
    X = tensor(2, 6, 3)
    with pytest.warns(gpca.DataWarning, match="too few rows"):
        models = gpca.many.fit(X, whiten=whiten, sample_weight=[[0], [1]])
    layer = gpca.torch.Projection(models)
    for result in (layer(X), layer.inverse(X)):
        assert result[0].isnan().all()
        assert not torch.autograd.grad(result[1].sum(), X)[0][0].any()


def test_turning_the_normals_in_place_leaves_the_models_as_they_were():
    X = tensor(2, 6, 3).detach()
    models = gpca.many.fit(X)
    scores = models.transform(X)
    models.components[:, -1] *= -1
    assert torch.equal(models.transform(X), scores)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
def test_zca_has_its_true_gradient_where_variances_are_tied(method, ridge):
    white = gpca.many.fit(X := tensor(2, 9, 3).detach(), whiten=True).transform(X)
    rows = white * torch.tensor([1 + 20 * ridge, 1, 1])  # A ridge reads the first, which is alone.

    def mapped(X):
        models = gpca.many.fit(X, differentiable=True).whitened("zca", ridge=ridge)
        return getattr(models, method)(X)

    assert torch.autograd.gradcheck(mapped, rows.requires_grad_())


def test_the_root_of_a_null_variance_passes_no_gradient():
    flat = (tensor(2, 8, 3).detach() * torch.tensor([1, 1, 0])).requires_grad_()
    gradients = []
    for k in (3, 2):
        variances = gpca.many.fit(flat, k, differentiable=True).explained_variance
        gradients += torch.autograd.grad(variances.sqrt().sum(), flat)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("per_axis", [0, 1])
def test_a_second_transform_heeds_the_tensor_and_the_settings_anew(per_axis, monkeypatch):
    X = tensor(40, 40, 30).detach().float()
    models = gpca.many.fit(X, 20, per_axis=per_axis)
    for rows in (X, X * 2, X.double(), X.flip(0, 1), X):
        due = models.transform(rows.numpy())
        np.testing.assert_allclose(models.transform(rows), due, atol=1e-3)
        assert models.transform(rows).numpy().dtype == due.dtype
    with pytest.raises(ValueError, match="layout that was fitted"):
        models.transform(X[:2, :2])
    with torch.autocast("cpu"):
        np.testing.assert_allclose(models.transform(X), due, atol=1e-3)
    monkeypatch.setattr(type(engine_of(X)), "has_true_single", lambda engine: False)
    assert torch.equal(models.transform(X), models.transform(X.double()).float())


def test_transform_runs_under_vmap():
    X = tensor(5, 2, 6, 3).detach()
    for fitted, rows in ((gpca.many.fit(X[0], 2), X), (gpca.fit(X[0, 0], 2), X[:, 0])):
        due = torch.stack([fitted.transform(each) for each in rows])
        torch.testing.assert_close(torch.vmap(fitted.transform)(rows), due)


def test_a_compiled_layer_traces_nothing_of_the_fit():
    def whiten(X):
        models = gpca.many.fit(X, whiten="zca", differentiable=True)
        return models.transform(X).pow(3).sum() + models.explained_variance.sum()

    torch.compiler.reset()
    X, counters = tensor(2, 6, 3), torch._dynamo.utils.counters
    counters.clear()
    gradients = [
        torch.autograd.grad(function(X), X)
        for function in (whiten, torch.compile(whiten, backend="eager"))
    ]
    torch.testing.assert_close(*gradients)
    assert counters["frames"]["total"] <= 16, counters["frames"]


def test_a_list_of_tensors_keeps_its_gradient_through_groups():
    X, labels = tensor(3, 20, 4), torch.arange(60).reshape(3, 20) % 3
    models = gpca.many.fit(X, 2)
    found, due = (
        torch.autograd.grad(models.transform(rows, groups=labels).sum(), X)[0]
        for rows in (list(X), X)
    )
    assert torch.equal(found, due)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_a_tangent_is_carried_forward_through_the_diagnostics():
    X, forward = tensor(3, 20, 4).detach(), torch.autograd.forward_ad
    spe = functools.partial(gpca.diagnostics.spe, gpca.many.fit(X, 2))
    with forward.dual_level():
        found = forward.unpack_dual(spe(forward.make_dual(X, X.flip(1)))).tangent
    torch.testing.assert_close(found, torch.autograd.functional.jvp(spe, X, X.flip(1))[1])
