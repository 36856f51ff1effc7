"""The budget of the CUDA path: bytes, flops, kernels and waits, on both kinds of card.

A count is not a time, but these are the counts that cost time on any card.
"""

import functools

import numpy as np
import pytest

import gpca
from gpca._covariance.one_pass import FirstPass, summarise
from gpca._decomposition import Request
from gpca._decomposition.plan import plan
from gpca._inputs import ArrayTable, Rows
from tests.gpu.test_gpu import memory_limit
from tests.reference import assert_exact, normal

cupy = pytest.importorskip("cupy")
CupyEngine = pytest.importorskip("gpca._backends.cupy").CupyEngine
probe = pytest.importorskip("gpca._backends.cupy").probe


@pytest.fixture(autouse=True)
def started(card):
    CupyEngine(0).has_true_single()  # Asked once in a process.


@functools.lru_cache(maxsize=1)
def singles(rows, width):
    return normal(rows, width, dtype=np.float32)


def product_flops(X):
    """Those of the bare `X.T @ X`."""
    return 2 * X.size * X.shape[1]


def in_blocks(monkeypatch, X, count):
    monkeypatch.setattr(CupyEngine, "block_rows", lambda *_: -(-len(X) // count))


def further_bytes(emulator, X, k, axis=0, **options):
    """What kernels load and store for each byte in the last third of X, and the fit of all X."""
    part = np.array_split(X, [X.shape[axis] * 2 // 3], axis)[0]
    _, before = emulator.count(gpca.fit, cupy.asarray(part), k, **options)
    model, after = emulator.count(gpca.fit, cupy.asarray(X), k, **options)
    return (after.kernel_bytes - before.kernel_bytes) / (X.nbytes - part.nbytes), model


@pytest.mark.parametrize(
    ("shape", "k", "offset", "most"),
    [((180_000, 100), 10, 0, 1.5), ((180_000, 100), 10, 100, 4.5), ((18_000, 768), 64, 0, 3.1)],
    ids=["narrow", "far from zero", "wide"],
)
def test_the_covariance_solver_moves_few_bytes(emulator, shape, k, offset, most):
    X = singles(*shape) + offset  # Far from zero, each of the two passes shifts a copy.
    moved, model = further_bytes(emulator, X, k, solver="covariance")
    assert 1 <= moved <= most
    assert model.info.passes == 2  # The second is the thin product of the measurement.


def test_a_wide_fit_multiplies_the_upper_part_and_decomposes_it_once(emulator, monkeypatch):
    # The rows are cut into as many blocks as 2,000,000 would be on a card with 40 GiB.
    engine = CupyEngine(0)
    engine.free_memory()
    engine.likely_free_memory = lambda: 40 * 2**30 - 2_000_000 * 768 * 4
    X = singles(18_000, 768)
    in_blocks(monkeypatch, X, -(-2_000_000 // engine.block_rows(768, 1, engine)))
    model, counts = emulator.count(gpca.fit, cupy.asarray(X), 64)
    assert 0.5 < counts.flops / product_flops(X) <= 0.7
    assert counts.launches <= 400
    assert counts.waits + counts.event_waits <= 25
    assert counts.eighs == 1
    assert_exact(model, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_first_small_fit_compiles_few_kernels(emulator, dtype):
    X = normal(178, 13, dtype=dtype)
    probe.cache_clear()
    model, counts = emulator.count(gpca.fit, X, 2, scale="standard", device="cuda")
    assert counts.compiled <= 32
    assert_exact(model, X, scale="standard")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("offset", [0, 3])
def test_ordinary_data_keeps_float32_products(emulator, dtype, weighted, offset):
    pytest.importorskip("ml_dtypes")  # It teaches NumPy the name "bfloat16".
    X = (singles(40_000, 64) + offset).astype(dtype)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(X)) if weighted else None
    model, counts = emulator.count(gpca.fit, X, 8, device="cuda", sample_weight=weights)
    assert model.info.passes == 2
    assert counts.uploaded < 1.05 * (X.nbytes + 2 * 8 * len(X) * weighted)
    of_probes = 2 * len(X) * 10**2  # The covariance of the measurement's scores.
    assert counts.flops32 >= product_flops(X) > 100 * (counts.flops64 - of_probes)
    assert_exact(model, X.astype(np.float64), weights=weights)


def test_a_middling_fit_tries_float32_only_where_float64_is_slow(emulator, card):
    X = singles(5000, 40)
    model, counts = emulator.count(gpca.fit, cupy.asarray(X), 4)
    assert (counts.flops32 > counts.flops64) == (card > 2)
    assert_exact(model, X)


def test_rows_that_are_dear_to_upload_twice_start_in_float64(emulator, card):
    X = singles(100_000, 64)
    with memory_limit(X.nbytes):
        model, counts = emulator.count(gpca.fit, X, 8, device="cuda")
    assert (model.info.passes, counts.flops32) == (1, 0)
    assert counts.uploaded < 1.05 * X.nbytes
    assert_exact(model, X)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_the_column_statistics_of_gram_and_krylov_take_one_read(emulator, dtype, weighted):
    moved = []
    for n in (1000, 2000):
        X = cupy.asarray((singles(2000, 1000)[:n] + 100).astype(dtype))
        rows = Rows(ArrayTable(X), CupyEngine(0), 1 + np.arange(n) % 3 if weighted else None)
        _, counts = emulator.count(summarise, rows, FirstPass(full=False))
        moved.append(counts.kernel_bytes)
    # Each thread also loads its row's weight, in float64, though a warp shares that from the cache.
    weights = 8 / X.itemsize if weighted else 0
    assert 1 <= (moved[1] - moved[0]) / (X.nbytes / 2) <= 1.3 + weights


@pytest.mark.parametrize(
    ("solver", "shape", "axis", "most"),
    [("gram", (600, 6000), 1, 8), ("krylov", (9000, 600), 0, 3)],
)
def test_the_other_solvers_move_few_bytes(emulator, solver, shape, axis, most):
    moved, _ = further_bytes(emulator, singles(*shape), 4, axis, solver=solver)
    assert 1 <= moved <= most


def test_host_data_too_large_to_keep_is_uploaded_once(emulator):
    X = singles(24_000, 1000)
    with memory_limit(X.nbytes):
        model, counts = emulator.count(gpca.fit, X, 2, device="cuda")
    assert model.info.passes == 1
    assert X.nbytes <= counts.uploaded < 1.05 * X.nbytes


def test_the_cost_of_uploads_decides_against_a_solver_of_many_passes():
    X = np.broadcast_to(np.float32(1), (60_000, 4096))  # 0.9 GiB, if it were stored.
    request = Request(n_components=2, center=True, scale=None, solver="auto", tol=1e-5, seed=0)

    def first_choice(room):
        with memory_limit(int(room * X.nbytes)):
            return plan(Rows(ArrayTable(X), CupyEngine(0)), request)[0].solver

    assert (first_choice(room=2.5), first_choice(room=1.5)) == ("krylov", "covariance")
