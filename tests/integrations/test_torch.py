"""Tensors through `fit`, `Moments` and `transform`, under the settings that training uses."""

import contextlib
import io
import weakref

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from tests.reference import assert_exact, normal

torch = pytest.importorskip("torch")

X = normal(600, 8)
MANY_ROWS = 40_000  # Several blocks.

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def host(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_scores(scores, model, x, **options):
    expected = model.transform(host(x), **options)
    np.testing.assert_allclose(host(scores), expected, rtol=0, atol=1e-5 * expected.std())


def precisions():
    backends = torch.backends
    return [
        owner.fp32_precision for owner in (backends, backends.cuda.matmul, backends.mkldnn.matmul)
    ]


@contextlib.contextmanager
def precision(name):
    """Lower the precision of float32 products by one of torch's switches."""
    backends, before = torch.backends, precisions()
    try:
        if name == "allow_tf32":
            backends.cuda.matmul.allow_tf32 = True
        elif name in ("highest", "high", "medium"):
            torch.set_float32_matmul_precision(name)
        else:
            backends.fp32_precision = name
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        owners = (backends, backends.cuda.matmul, backends.mkldnn.matmul)
        for owner, value in zip(owners, before, strict=True):
            owner.fp32_precision = value


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ("float64", "float64"),
        ("float32", "float32"),
        ("float16", "float32"),
        ("bfloat16", "float32"),
        ("float8_e4m3fn", "float32"),
        ("int64", "float64"),
        ("uint8", "float64"),
        ("uint16", "float64"),
        ("bool", "float64"),
    ],
)
def test_every_dtype_is_fitted_exactly_and_comes_back_as_a_tensor(given, returned, solver):
    x = torch.tensor(np.floor(np.abs(X[:200]) * 8)).to(getattr(torch, given))
    model = gpca.fit(x, 3, solver=solver)
    assert_exact(model, host(x))
    assert (model.info.backend, model.info.device) == ("torch", "cpu")
    scores = model.transform(x)
    assert scores.dtype == getattr(torch, returned)
    assert_scores(scores, model, x)
    assert gpca.Moments().update(x).mean == pytest.approx(host(x).mean(axis=0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_widened_a_block_at_a_time(dtype):
    sizes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if torch.is_tensor(result) and result.itemsize > 2:
                sizes.append(result.numel())
            return result

    x = torch.tensor(normal(4 * MANY_ROWS, 32)).to(dtype)
    with Watch():
        model = gpca.fit(x)
    assert max(sizes, default=0) <= x.numel() // 4
    assert_exact(model, host(x))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T.contiguous().T,
        lambda x: x[::2, ::2],
        lambda x: torch.complex(x, x).conj().imag,
        torch.nn.Parameter,
    ],
    ids=["by-column", "strided", "lazily-negated", "parameter"],
)
def test_any_view_of_a_tensor_is_read_and_left_alone(view):
    x = view(torch.tensor(X, dtype=torch.float32))
    before, version = x.detach().clone(), x._version
    model = gpca.fit(x)
    assert_exact(model, host(x.resolve_neg()))
    assert_scores(model.transform(x), model, x.resolve_neg())
    assert torch.equal(x, before)
    assert x._version == version


@pytest.mark.parametrize(
    ("name", "is_exact"),
    [("highest", True), ("ieee", True), ("allow_tf32", True)]
    + [(name, False) for name in ("high", "medium", "tf32", "bf16")],
)
def test_no_matmul_precision_changes_the_answer_or_is_changed(name, is_exact, solver):
    x = torch.tensor(normal(300, 64) + 100, dtype=torch.float32)
    with precision(name):
        before = precisions()
        # Few CPUs really lower the precision, so the decision itself is checked too.
        assert engine_of(x).has_true_single() == is_exact
        model = gpca.fit(x, 4, solver=solver)
        streamed = gpca.fit(gpca.Moments(precision="single").update(x), 4)
        scores = model.transform(x)
        assert precisions() == before
    assert_exact(model, host(x))
    assert_exact(streamed, host(x))
    assert scores.dtype == torch.float32
    assert_scores(scores, model, x)


@pytest.mark.parametrize("name", ["high", "medium", "allow_tf32", "tf32"])
def test_every_switch_for_tf32_is_seen_on_cuda(name):
    from gpca._backends.torch import on_device

    assert on_device("cuda:0").has_true_single()
    with precision(name):
        assert not on_device("cuda:0").has_true_single()


def test_autocast_changes_nothing_and_stays_on(solver):
    x = torch.tensor(X, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        models = gpca.fit(x, 3, solver=solver), gpca.fit(iter(x.split(100)), 3)
        scores = models[0].transform(x)
        lazy = models[0].transform(iter([x]))
        assert next(lazy).dtype == torch.float32
        assert (x @ x.T).dtype == torch.bfloat16
    for model in models:
        assert_exact(model, host(x))
    assert_scores(scores, models[0], x)


def test_the_random_state_and_the_grad_mode_are_untouched(solver):
    x, state = torch.tensor(X), torch.get_rng_state()
    for enabled in (True, False):
        with torch.set_grad_enabled(enabled):
            gpca.fit(x, 2, solver=solver).transform(x)
            assert torch.is_grad_enabled() == enabled
    assert torch.equal(torch.get_rng_state(), state)


def test_the_default_dtype_and_device_are_not_relied_on(solver):
    x = torch.tensor(X, dtype=torch.float32)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device("meta"):
            model = gpca.fit(x, 3, solver=solver, sample_weight=np.full(600, 2))
            scores = model.transform(x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_exact(model, host(x), weights=np.full(600, 2))
    assert_scores(scores, model, x)


def test_what_inference_mode_made_works_outside_it():
    x, moments = torch.tensor(X + 50), gpca.Moments()
    with torch.inference_mode():
        made = x.clone()
        moments.update(made[:100]).update(made[100:300], torch.full((200,), 1.0))
        model = gpca.fit(moments, 2)
        out = torch.empty(600, 2, dtype=torch.float64)
        assert model.transform(made, out=out) is out
    assert_exact(gpca.fit(moments.update(x[300:])), host(x))
    assert_exact(gpca.fit(made), host(x))
    assert_scores(out, model, x)
    model.transform(x.requires_grad_()).sum().backward()
    np.testing.assert_allclose(x.grad[0], model.components.sum(axis=0))


@pytest.mark.parametrize("rows", [10, 5000])
def test_fitting_keeps_no_graph(rows):
    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            alive.add(self)

    alive, moments = weakref.WeakSet(), gpca.Moments()
    leaf = torch.tensor(normal(rows, 3), requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        x = leaf.sin()
        moments.update(x).update(x, x[:, 0].abs() + 1)
        model = gpca.fit([x, x])
        del x
        assert not alive
    assert moments.n_samples == model.n_samples == 2 * rows


@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_gradients_of_both_transforms_match_finite_differences(whiten):
    model = gpca.fit(X + 100, 3, scale="standard", whiten=whiten)
    x = torch.tensor(X[:3] + 100, requires_grad=True)
    assert torch.autograd.gradcheck(model.transform, x)
    assert torch.autograd.gradcheck(model.inverse_transform, model.transform(x))
    assert torch.autograd.gradcheck(model.transform, x[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("axis", [1, -1])
def test_gradients_flow_through_many_blocks_on_any_axis(axis, dtype):
    model = gpca.fit(X, 3)
    rows = torch.tensor(normal(MANY_ROWS, 8)).to(dtype).reshape(40, 50, 20, 8).requires_grad_()
    scores = model.transform(rows.movedim(-1, axis), feature_axis=axis).movedim(axis, -1)
    assert_scores(scores, model, rows, feature_axis=-1)
    slopes = torch.linspace(-1, 1, scores.numel()).reshape(scores.shape)
    scores.backward(slopes)
    tolerance = 4 * torch.finfo(dtype).eps
    np.testing.assert_allclose(host(rows.grad), host(slopes) @ model.components, atol=tolerance)


def test_a_padding_mask_leaves_out_its_rows_whatever_they_hold():
    x = torch.tensor(X, dtype=torch.float32).reshape(20, 30, 8)
    mask = torch.arange(30) < torch.arange(20)[:, None]
    x[~mask] = torch.nan
    assert_exact(gpca.fit(x, feature_axis=-1, sample_weight=mask), host(x[mask]))
    moments = gpca.Moments()
    for batch, attended in zip(x.split(1), mask.long().split(1), strict=True):
        moments.update(batch.transpose(1, 2), attended, feature_axis=1)
    assert_exact(gpca.fit(moments), host(x[mask]))


def test_out_may_be_beside_the_input_but_not_on_it():
    model, store = gpca.fit(X), torch.tensor(np.vstack([X, X]))
    assert_scores(model.transform(store[:600], out=store[600:]), model, store[:600])
    for out in (store[599:-1], torch.from_numpy(store.numpy()[1:601])):
        with pytest.raises(ValueError, match="shares memory"):
            model.transform(store[:600], out=out)


@pytest.mark.parametrize(
    "array",
    [X[::-1], X[:1][::-1], X.astype(">f8"), np.broadcast_to(X[0], (4, 8)), X.astype(np.float16)],
    ids=["reversed", "one-reversed-row", "big-endian", "read-only", "half"],
)
def test_any_host_array_can_be_handed_to_torch(array):
    np.testing.assert_array_equal(engine_of(torch.zeros(1)).from_host(array), array)


@without_gpu
def test_a_tensor_falls_back_once_and_stays_a_tensor():
    x = torch.tensor(X)
    for data in (x, iter(x.split(100))):
        with pytest.warns(gpca.FallbackWarning) as caught:
            model = gpca.fit(data, device="cuda")
        assert len(caught) == 1
        assert (model.info.backend, model.info.device) == ("torch", "cpu")
    with pytest.warns(gpca.FallbackWarning, match="CUDA build of torch"):
        assert torch.is_tensor(model.transform(x, device=torch.device("cuda", 0)))


def test_a_loader_is_an_iterable_of_batches():
    x = torch.tensor(X)
    model = gpca.fit(torch.utils.data.DataLoader(x, batch_size=77, shuffle=True))
    assert_exact(model, X)
    batches = model.transform(torch.utils.data.DataLoader(x, batch_size=77))
    assert_scores(torch.cat(list(batches)), model, x)


@pytest.mark.parametrize(
    ("sample", "line"),
    [
        (lambda row: (row, 1), "(batch[0] for batch in loader)"),
        (lambda row: (row,), "(batch[0] for batch in loader)"),
        (lambda row: {"label": 1, "pixels": row}, "(batch['pixels'] for batch in loader)"),
    ],
)
def test_a_loader_of_several_things_is_refused_with_a_line_that_works(sample, line):
    loader = torch.utils.data.DataLoader([sample(row) for row in X], batch_size=100)
    with pytest.raises(TypeError) as refusal:
        gpca.fit(loader)
    assert line in str(refusal.value)
    assert_exact(gpca.fit(eval(line, {"loader": loader})), X)


def test_bytes_survive_a_default_checkpoint_and_resume():
    x, file = torch.tensor(X), io.BytesIO()
    moments = gpca.Moments().update(x[:250])
    model = gpca.fit(moments, 2)
    torch.save({"moments": moments.to_bytes(), "model": model.to_bytes()}, file)
    file.seek(0)
    checkpoint = torch.load(file)
    restored = gpca.Model.from_bytes(checkpoint["model"])
    np.testing.assert_array_equal(restored.components, model.components)
    resumed = gpca.fit(gpca.Moments.from_bytes(checkpoint["moments"]).update(x[250:]))
    assert_exact(resumed, X)
    assert resumed.info.backend == "torch"


def test_the_backward_pass_makes_the_gradient_a_few_times_only():
    x = torch.tensor(normal(4 * MANY_ROWS, 8), requires_grad=True)
    pending, steps = [gpca.fit(X, 3).transform(x).grad_fn], set()
    while pending:
        if (step := pending.pop()) is not None:
            steps.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
    # The backward pass of each slice fills a gradient of the whole input's size.
    assert sum("Slice" in step.name() for step in steps) <= 2


@pytest.mark.parametrize(("fraction", "room"), [(1.0, 50), (0.4, 30), (0.05, 0), (None, 30)])
def test_free_gpu_memory_counts_torch_s_cache_and_its_limit(monkeypatch, fraction, room):
    from gpca._backends.torch import on_device

    def limit(device):
        if fraction is None:
            raise RuntimeError("This allocator has no such setting.")
        return fraction

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (30, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 10)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", limit)
    assert on_device("cuda:0").free_memory() == room
