"""torch's CUDA engine without a GPU: its arithmetic on CPU tensors, and its streams on mocks."""

import pickle

import numpy as np
import pytest

import gpca
from gpca._backends import HOST
from tests.reference import assert_exact, normal

torch = pytest.importorskip("torch")

from gpca._backends import torch as library  # noqa: E402
from gpca._backends import torch_cuda  # noqa: E402
from tests import mock_cuda  # noqa: E402

PIECE = 2**12


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch_cuda, "_PIECE", PIECE)
    return mock_cuda.install(monkeypatch)


@pytest.mark.parametrize("stored", ["float8_e4m3fn", "bfloat16", "float32", "float64", "uint16"])
@pytest.mark.parametrize("working", [torch.float32, torch.float64])
@pytest.mark.parametrize("by_columns", [False, True])
def test_the_steps_on_a_block_match_their_definitions(cuda, stored, working, by_columns):
    block = torch.tensor(np.abs(normal(1100, 140))).to(getattr(torch, stored))
    block = block.T.contiguous().T if by_columns else block
    before = block.double().clone()
    shift, factors = before[0].to(working), (1 + before[:, 0]).to(working)
    for given in ((None, None), (shift, None), (None, factors), (shift, factors)):
        Z, sums = cuda.engine.shift_and_sum(block, working, *given)
        expected = block.to(working) - (0 if given[0] is None else shift)
        weights = torch.ones_like(factors) if given[1] is None else factors
        assert torch.equal(Z, expected * weights[:, None])
        wide = Z.double()
        exact = torch.stack([weights.double() @ wide, (wide**2).sum(0)])
        torch.testing.assert_close(sums, exact, rtol=1e-13, atol=1e-10)
        if working == torch.float64:
            unstored = cuda.engine.sums_and_squares(block, *given)
            torch.testing.assert_close(unstored, exact, rtol=1e-13, atol=1e-10)
    sizes = torch.outer(exact[1], exact[1]).sqrt()
    assert (
        (cuda.engine.gram(Z) - wide.T @ wide).abs() <= 32 * torch.finfo(working).eps * sizes
    ).all()
    found = torch.stack(cuda.engine.column_range(block)).double()
    assert torch.equal(found, torch.stack(before.aminmax(dim=0)))
    assert torch.equal(block.double(), before)


def test_only_a_column_of_zeros_has_no_sum_of_squares(cuda):
    block = torch.zeros(9000, 2, dtype=torch.float64)
    block[8999, 1] = 1e-200
    assert (cuda.engine.sums_and_squares(block)[1] > 0).tolist() == [False, True]


def test_no_step_copies_a_block(cuda):
    block = torch.tensor(normal(2**14 + 5, 32, dtype=np.float32))
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        assert cuda.engine.shift_and_sum(block, torch.float32)[0] is block
        cuda.engine.sums_and_squares(block, block[0].double())
        cuda.engine.column_sums(block)
        cuda.engine.gram(block)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < block.nbytes / 4


@pytest.mark.parametrize("kind", ["array", "by columns", "big-endian", "tensor"])
def test_uploads_are_pinned_overlap_the_work_and_stay_two_blocks_ahead(cuda, kind):
    X = normal(30, 4)
    data = {
        "array": X,
        "by columns": np.asfortranarray(X),
        "big-endian": X.astype(">f8"),
        "tensor": torch.tensor(X),
    }[kind]
    source = library.on_device("cpu") if kind == "tensor" else HOST
    found = []
    for block in cuda.engine.stream((data[:10], data[10:20], data[20:]), source):
        cuda.log.append("work")
        found.append(block)
    np.testing.assert_array_equal(torch.cat(found), X)
    each = ["on copy", "pin", "compute waits for copy", "used by compute", "work", "record"]
    assert cuda.log == [*each, *each, "host waits for event 1", *each]


@pytest.mark.parametrize(("size", "log"), [(1000, ["pin"]), (2**21 + 1, [])])
def test_only_a_small_array_is_pinned_whole(cuda, size, log):
    values = np.arange(size, dtype=np.float64)
    np.testing.assert_array_equal(cuda.engine.from_host(values), values)
    assert cuda.log == log


def test_marks_and_peeks_never_make_the_host_wait(cuda):
    cuda.engine.mark()()
    cuda.compute.is_late = True
    look = cuda.engine.peek(torch.ones(2))
    assert look() is None
    cuda.compute.is_late = False
    np.testing.assert_array_equal(look(), [1, 1])
    assert cuda.log == ["record", "compute waits for event 1", "record"]


def test_blocks_are_sized_without_the_driver_and_heed_its_last_answer(cuda):
    engine = cuda.engine
    large = engine.block_rows(1, 1, engine)
    assert cuda.log == []
    assert engine.free_memory() == 2**30
    assert engine.block_rows(1, 1, engine) < large
    assert cuda.log == ["ask the driver"]


@pytest.mark.parametrize(
    ("capability", "is_slow"),
    [((7, 0), False), ((7, 5), True), ((8, 0), False), ((8, 9), True), ((12, 0), True)],
)
def test_the_speed_of_float64_follows_from_the_kind_of_card(cuda, monkeypatch, capability, is_slow):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert cuda.engine.traits.has_slow_double == is_slow


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_solver_is_exact_on_these_steps(cuda, monkeypatch, solver, dtype):
    monkeypatch.setattr(library, "on_device", lambda device: cuda.engine)
    X, weights = normal(600, 24, dtype=dtype) + 3, np.arange(600) % 3
    model = gpca.fit(torch.tensor(X), 4, solver=solver, scale="minmax", sample_weight=weights)
    assert model.info.device == "cuda:0"
    assert_exact(model, X, scale="minmax", weights=weights)


@pytest.mark.parametrize(
    ("theirs", "usual"),
    [(torch.OutOfMemoryError, MemoryError), (torch.linalg.LinAlgError, np.linalg.LinAlgError)],
)
def test_a_failure_is_caught_as_on_any_backend_and_as_torchs_own(monkeypatch, theirs, usual):
    def fail(*arguments):
        raise theirs("torch's own words")

    mock_cuda.take_over(monkeypatch, tf32=False)
    monkeypatch.setattr(library.TorchEngine, "eigh", fail)
    with pytest.raises(usual, match="torch's own words") as caught:
        gpca.fit(torch.tensor(normal(30, 4)), solver="covariance")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), theirs)


@pytest.mark.parametrize("free", [2**28, 2**34])
def test_a_point_cloud_asks_cusolver_for_a_bounded_workspace(monkeypatch, free):
    engine = mock_cuda.take_over(monkeypatch, tf32=False)
    monkeypatch.setattr(engine, "likely_free_memory", lambda: free)
    X = np.random.default_rng(0).standard_normal((5000, 8, 3))
    variances = gpca.many.fit(torch.tensor(X)).explained_variance
    limit = min(free // 2, 2**30)
    assert limit / 2 < max(engine.workspaces) <= limit
    due = np.linalg.svd(X - X.mean(1, keepdims=True), compute_uv=False) ** 2 / 7
    np.testing.assert_allclose(variances, due, rtol=1e-9)


def test_a_batched_eigh_that_is_silently_wrong_is_caught(monkeypatch):
    engine = mock_cuda.take_over(monkeypatch, tf32=False)
    sound, X = engine.eigh_of_stack, np.random.default_rng(0).standard_normal((4, 20, 3))

    def faulty(matrices):
        values, vectors = sound(matrices)
        values[-1] *= 1.001
        return values, vectors

    monkeypatch.setattr(engine, "eigh_of_stack", faulty)
    due = np.linalg.svd(X - X.mean(1, keepdims=True), compute_uv=False) ** 2 / 19
    np.testing.assert_allclose(gpca.many.fit(torch.tensor(X)).explained_variance, due, rtol=1e-9)


@pytest.mark.parametrize("first", [torch.int64, torch.float32])
def test_batches_are_never_widened_on_a_device_with_no_float64(monkeypatch, solver, first):
    def cast(engine, block, dtype):
        assert dtype != torch.float64, "MPS has no float64."
        return block.to(dtype)

    monkeypatch.setattr(library.TorchEngine, "has_double", lambda engine: False)
    monkeypatch.setattr(library.TorchEngine, "cast", cast)
    X = np.round(normal(60, 5) * 1000)
    X[30:] += 2**25  # float32 would round these.
    batches = [torch.tensor(X[:30]).to(first), torch.tensor(X[30:]).long()]
    assert_exact(gpca.fit(batches, 3, solver=solver), X)
