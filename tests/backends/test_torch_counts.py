"""The budget of torch's CUDA engine: its operations and waits, as a dispatch mode counts them."""

import collections

import numpy as np
import pytest

import gpca
from gpca._covariance.one_pass import FirstPass, summarise
from gpca._inputs import ArrayTable, Rows
from tests.reference import assert_exact, normal

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from gpca._backends import torch as library  # noqa: E402
from tests import mock_cuda  # noqa: E402

# The operations whose result, or its shape, the host can know only by waiting for the device.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_linalg_check_errors"}


class Counting(TorchDispatchMode):
    """Counts each operation that isn't a view, each wait, and the flops of products by dtype."""

    def __init__(self, engine, monkeypatch):
        super().__init__()
        self.operations, self.waits, self.flops = 0, 0, collections.Counter()
        download = engine.to_host

        def to_host(array):
            self.waits += 1
            return download(array)

        monkeypatch.setattr(engine, "to_host", to_host)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name, result = function.overloadpacket.__name__, function(*arguments, **(options or {}))
        self.operations += not function.is_view
        self.waits += name in WAITING
        if name in ("mm", "bmm", "mv", "_int_mm"):
            self.flops[arguments[0].dtype] += 2 * result.numel() * arguments[0].shape[-1]
        return result


@pytest.fixture
def engine(monkeypatch):
    """The CUDA engine, for every CPU tensor, with its own limits on what is sliced."""
    engine = mock_cuda.install(monkeypatch).engine
    monkeypatch.setattr(library, "on_device", lambda device: engine)
    return engine


@pytest.mark.parametrize(
    ("shape", "dtype", "most"),
    [((10_000_000, 100), torch.float32, 400), ((1_000_000, 4096), torch.bfloat16, 1500)],
)
def test_a_large_pass_takes_few_operations(monkeypatch, shape, dtype, most):
    engine = mock_cuda.install(monkeypatch, place="meta").engine
    monkeypatch.setattr(library, "on_device", lambda device: engine)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (32 * 2**30, 40 * 2**30))
    # Meta tensors hold no numbers. These say that the squares were in range, and the shift near.
    monkeypatch.setattr(engine, "to_host", lambda array: np.array([0.0, 1.0, 0.0]))
    engine.free_memory()
    rows = Rows(ArrayTable(torch.empty(shape, dtype=dtype, device="meta")), engine)
    with Counting(engine, monkeypatch) as counts:
        summarise(rows, FirstPass(single=True))
    assert counts.flops[torch.float32] >= shape[0] * shape[1] ** 2
    assert counts.operations <= most
    assert counts.waits == 1


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 14), (torch.bfloat16, 10)])
def test_an_update_is_sliced_in_few_operations_and_waits_once(engine, monkeypatch, dtype, most):
    X = torch.tensor(normal(2100, 256)).to(dtype)
    moments = gpca.Moments().update(X)  # This tests the card too.
    with Counting(engine, monkeypatch) as counts:
        moments.update(X)
    bare = 2 * X.numel() * X.shape[1]
    assert 1 <= counts.flops[torch.int8] / bare <= most
    assert counts.flops[torch.float64] / bare <= 0.02
    assert counts.operations <= 250
    assert counts.waits == 1
    assert_exact(gpca.fit(moments, 4), np.tile(X.double(), (2, 1)), tol=1e-11)


@pytest.mark.parametrize("tf32", [False, True])
def test_a_fit_waits_a_few_times_and_does_little_in_float64(engine, monkeypatch, tf32):
    monkeypatch.setattr(engine, "has_true_single", lambda: not tf32)
    X = torch.tensor(normal(4096, 256, dtype=np.float32))
    with Counting(engine, monkeypatch) as counts:
        model = gpca.fit(X, 4, solver="covariance")
    bare = 2 * X.numel() * X.shape[1]
    assert counts.flops[torch.int8 if tf32 else torch.float32] >= bare / 2
    assert counts.flops[torch.float64] / bare <= 0.05
    assert counts.operations <= 400
    assert counts.waits <= 25
    assert_exact(model, X.numpy())
