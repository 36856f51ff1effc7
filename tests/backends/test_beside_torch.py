"""A CPU tensor is fitted with the threads of NumPy's BLAS left asleep."""

import sys

import numpy as np
import pytest

import gpca
from gpca._backends import FOR_TENSORS, NumpyEngine, engine_of
from tests.backends.conftest import blas_threads
from tests.reference import assert_exact, normal

torch = pytest.importorskip("torch")


def of_batches(kind, batches):
    moments = kind()
    for batch in batches:
        moments.update(batch)
    return moments


CALLS = {
    "small": lambda X: gpca.fit(X[:200, :30], 3),
    "one block": lambda X: gpca.fit(X),
    "one update": lambda X: gpca.fit(gpca.Moments().update(X), 3),
    "held updates": lambda X: gpca.fit(of_batches(gpca.Moments, X.split(100)), 3),
    "stack": lambda X: gpca.many.fit(X[None, :500, :100], 3),
    "stack's updates": lambda X: gpca.many.fit(
        of_batches(gpca.many.Moments, X[None, :, :100].split(100, dim=1)), 3
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_blas_has_one_thread_during_the_products_and_eigh(two_blas_threads, monkeypatch, call):
    seen = set()

    def noting(function):
        return lambda *arguments: seen.update(blas_threads()) or function(*arguments)

    monkeypatch.setattr(NumpyEngine, "gram", noting(NumpyEngine.gram))
    monkeypatch.setattr(np.linalg, "eigh", noting(np.linalg.eigh))
    call(torch.tensor(normal(3000, 320)))
    assert seen == {1}
    assert blas_threads() == {2}


def test_our_threads_share_a_block_that_blas_would_have_spread(two_blas_threads, monkeypatch):
    X, lengths, gram = normal(3001, 320), [], NumpyEngine.gram
    monkeypatch.setattr(NumpyEngine, "gram", lambda e, x: lengths.append(len(x)) or gram(e, x))
    assert_exact(gpca.fit(gpca.Moments().update(torch.tensor(X)), 3), X)
    assert sorted(lengths) == [1500, 1501]


def test_a_failure_of_torchs_eigh_is_numpys_error():
    with pytest.raises(np.linalg.LinAlgError):
        FOR_TENSORS.eigh(np.full((5, 5), np.nan))


def test_every_bfloat16_is_widened_exactly():
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).reshape(256, -1).T
    np.testing.assert_array_equal(engine_of(every).to_host(every), every.float().numpy())


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.parametrize("in_parent", ["import gpca; gpca.fit(X)", "X.T @ X"])
def test_a_forked_child_can_fit_after_torchs_threads_have_run(python, in_parent):
    printed = python(f"""
        import multiprocessing, torch, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.set_num_threads(2)
        X = torch.randn(20_000, 100)
        {in_parent}
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: __import__("gpca").fit(X))
        child.start(), child.join(60), child.kill()
        print(child.exitcode)
    """)
    assert printed.strip() == "0"


def test_many_threads_may_make_the_first_call_at_once(python):
    printed = python("""
        import gpca, threading, torch
        from concurrent.futures import ThreadPoolExecutor
        X, barrier = torch.randn(3, 20, 4), threading.Barrier(8)
        def fit(_):
            barrier.wait()
            return len(gpca.many.fit(X, 2))
        print(sum(ThreadPoolExecutor(8).map(fit, range(8))))
    """)
    assert printed.strip() == "24"
