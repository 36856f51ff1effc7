"""What NVIDIA's libraries refuse, or do behind gpca's back, changes no result."""

import numpy as np
import pytest

import gpca
from gpca._backends import room
from tests.reference import assert_exact, normal

cupy = pytest.importorskip("cupy")


@pytest.mark.parametrize("source", ["array", "stream", "wide"])
def test_a_matrix_too_large_for_cusolver_is_decomposed_on_the_host(emulator, source):
    emulator.change(largest_eigh=40)
    X = normal(60, 9000) if source == "wide" else normal(9000, 60)
    data = iter(np.split(X, 3)) if source == "stream" else X
    model = gpca.fit(data, 50, device="cuda")
    assert model.info.device == "cuda:0"
    assert_exact(model, X)


def test_a_stream_that_neither_could_decompose_is_refused_at_its_first_batch(emulator, monkeypatch):
    emulator.change(largest_eigh=500)
    monkeypatch.setattr(room, "free_host_memory", lambda: 2**20)
    batches = iter(np.split(normal(30, 1000), 3))
    with pytest.raises(ValueError, match=r"more than cuSOLVER takes.*small n_components"):
        gpca.fit(batches, device="cuda")
    assert len(list(batches)) == 2


def test_another_librarys_pool_does_not_make_a_fit_look_too_large(emulator, monkeypatch):
    from tests.emulator import machine

    pool = cupy.get_default_memory_pool()
    pool.malloc(2**28)  # The other pool has room, though the driver sees almost none.
    monkeypatch.setattr(machine, "MEMORY", machine.used[0] + 2**24)
    monkeypatch.setattr(cupy, "get_default_memory_pool", cupy.cuda.MemoryPool)
    monkeypatch.setattr("gpca._backends.cupy._total_memory", lambda index: machine.MEMORY)
    X = normal(1200, 1100)
    with cupy.cuda.using_allocator(lambda size: pool.malloc(size)):
        assert_exact(gpca.fit(X, 2, device="cuda", solver="covariance"), X)


def test_a_math_mode_set_on_cupys_handle_does_not_make_the_products_tf32(emulator):
    from cupy_backends.cuda.libs import cublas

    X, handle, tf32 = normal(600, 40, dtype=np.float32), cupy.cuda.device.get_cublas_handle(), 3
    exact, data = X.T.astype(float) @ X, cupy.asarray(X)
    cublas.setMathMode(handle, tf32)
    try:
        ours = gpca._backends.engine_of(data).gram(data).get()
    finally:
        cublas.setMathMode(handle, cublas.CUBLAS_DEFAULT_MATH)
    np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-6 * exact.max())
