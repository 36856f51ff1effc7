"""Which way a fit goes: its solver, precision and passes. Other files check only results."""

import dataclasses

import numpy as np
import pytest

import gpca
from benchmarks import data
from gpca._backends import HOST
from gpca._decomposition import Request, loop, plan
from gpca._decomposition.attempt import Shape
from gpca._decomposition.eigensolvers import lanczos
from gpca._decomposition.solvers import krylov, svd
from gpca._inputs import ArrayTable, Rows
from tests.reference import Reader, assert_exact, normal, of_rank, true_error, with_singular_values

GIB = 2**30


@pytest.fixture
def products(monkeypatch):
    """The precision of each whole covariance that is formed, in order."""
    formed, summarise = [], loop.summarise

    def noting(rows, asked):
        if asked.full:
            formed.append("float32" if asked.single else "float64")
        return summarise(rows, asked)

    monkeypatch.setattr(loop, "summarise", noting)
    return formed


def chosen(n, d, count, density=None, free=16 * GIB):
    shape = Shape(n=n, d=d, n_components=count, density=density)
    return plan.choose(shape, "auto", free)[0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1_000_000, 100, 10), "covariance"),
        ((100_000, 768, None), "covariance"),
        ((150, 4, 2), "covariance"),
        ((300, 200_000, 20), "gram"),
        ((300, 200_000, None), "gram"),
        ((50_000, 20_000, 10), "krylov"),
        ((200_000, 50_000, 20, 0.001), "krylov"),
    ],
)
def test_the_automatic_choice_follows_the_shape(shape, expected):
    assert chosen(*shape) == expected


def test_a_search_is_chosen_for_sparse_columns_sooner_if_they_are_filled_unevenly():
    even = pytest.importorskip("scipy.sparse").random(10_000, 300, 0.1, random_state=0)
    assert gpca.fit(even, 2).info.solver == "covariance"
    assert gpca.fit(data.sparse(10_000, 300, 0.1).astype(float), 2).info.solver == "krylov"


def test_the_automatic_choice_fits_the_free_memory():
    assert chosen(1_000_000, 4000, 200) == "covariance"
    assert chosen(1_000_000, 4000, 200, free=GIB // 2) == "krylov"


def test_info_names_the_solver_that_ran(solver):
    expected = "covariance" if solver == "auto" else solver
    assert gpca.fit(normal(50, 20), 2, solver=solver).info.solver == expected


def test_info_counts_the_passes(solver):
    X = Reader(normal(100, 60))
    passes = gpca.fit(X, 2, solver=solver).info.passes
    assert sum(rows == range(100) for rows in X.reads) >= passes >= sum(map(len, X.reads)) // 200


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
@pytest.mark.parametrize("shape", [(3000, 40), (200, 3000), (3000, 3000)])
def test_a_plan_is_fixed_and_ends_in_float64_with_nothing_to_give_way_to(shape, solver, dtype):
    rows = Rows(ArrayTable(np.broadcast_to(dtype(1), shape)), HOST)
    request = Request(n_components=3, center=True, scale=None, solver=solver, tol=1e-5, seed=0)
    with HOST.scope():
        attempts = plan.plan(rows, request)
    assert (attempts[-1].shape.single, attempts[-1].fallback_seconds) == (False, np.inf)
    assert rows.passes == 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        attempts[0].solver = "another"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(12_000, 300), (600, 4000)])
def test_a_low_rank_is_confirmed_in_one_thin_pass_and_nothing_iterates(shape, dtype, products):
    info = gpca.fit(of_rank(*shape, rank=5, dtype=dtype), 10).info
    assert (info.solver, info.passes, products) == ("covariance", 2, [])


@pytest.mark.parametrize(("rank", "count"), [(47, 128), (100, 150), (250, None)])
def test_a_float32_product_of_low_rank_needs_no_svd(rank, count, monkeypatch):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((size, rank), np.float32) for size in (1200, 400))
    monkeypatch.setattr(svd, "decompose", None)
    X = left @ right.T
    variances = gpca.fit(X, count, center=False).explained_variance
    exact = np.linalg.svd(X.astype(float), compute_uv=False) ** 2 / 1199
    np.testing.assert_allclose(variances[:rank], exact[:rank], rtol=1e-5)
    assert not variances[rank:].any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(3072, 768), (768, 768)])
def test_a_loose_tol_is_met_by_a_search_of_the_rows(shape, seed):
    X = data.dense(*shape, seed=seed)
    model = gpca.fit(X, 16, tol=1e-2)
    assert model.info.solver == "krylov"
    assert true_error(model, X) <= model.info.error <= 1e-2


def test_ordinary_float32_data_is_multiplied_in_float32_and_then_measured(products):
    X = np.random.default_rng(0).standard_normal((30_000, 100), dtype=np.float32)
    assert (gpca.fit(X, 10).info.passes, products) == (2, ["float32"])


def test_a_table_too_narrow_to_repay_a_measurement_is_read_once_in_float64(products):
    X = np.random.default_rng(0).standard_normal((300_000, 20), dtype=np.float32)
    assert (gpca.fit(X, 4).info.passes, products) == (1, ["float64"])


def test_columns_in_different_units_are_read_once(products):
    X = normal(40_000, 20) * np.logspace(8, -8, 20)
    model = gpca.fit(X)
    assert (model.info.passes, products) == (1, ["float64"])
    assert_exact(model, X)


def test_repeated_rows_keep_their_float32_products(products):
    X = np.tile(normal(500, 100, dtype=np.float32), (60, 1))
    assert_exact(gpca.fit(X, 3), X)
    assert products == ["float32"]


def test_a_falling_spectrum_is_searched_and_noise_of_the_same_shape_is_not():
    noise = np.random.default_rng(0).standard_normal((4000, 800), dtype=np.float32)
    falling = noise + of_rank(4000, 800, rank=3)
    assert [gpca.fit(X, 2).info.solver for X in (falling, noise)] == ["krylov", "covariance"]


def test_variances_too_small_for_float32_are_read_once_in_float64(products):
    assert gpca.fit(of_rank(12_000, 300, rank=5, noise=0.01), 30).info.passes == 1
    assert products == ["float64"]


def test_float32_that_leaves_many_variances_unresolved_is_followed_by_float64(products):
    X = of_rank(6000, 200, rank=5, noise=0.01)
    model = gpca.fit(X, 0.99999)
    assert products == ["float32", "float64"]
    assert_exact(model, X)


@pytest.mark.parametrize("count", [20, 0.99])
@pytest.mark.parametrize("backend", ["numpy", "strict", "torch"], indirect=True)
def test_a_steep_spectrum_keeps_its_float32_products(count, products, backend):
    X = with_singular_values(4000, 240, np.arange(1, 241) ** -1.25).astype(np.float32)
    model = gpca.fit(backend.array(X), count, solver="covariance")
    assert products == ["float32"]
    assert_exact(model, X)


def test_a_whole_spectrum_has_only_its_few_small_variances_refined(products):
    X = np.random.default_rng(0).standard_normal((30_000, 64), dtype=np.float32)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    model = gpca.fit(X)
    assert (model.info.passes, products) == (4, ["float32"])  # Each proposal is then measured.
    assert_exact(model, X)


@pytest.mark.parametrize("count", [0.99, None])
def test_bytes_are_read_once_since_their_float32_products_are_exact(count, products):
    rng = np.random.default_rng(0)
    X = (rng.integers(0, 250, (30_000, 1)) + rng.integers(0, 6, (30_000, 128))).astype(np.uint8)
    model = gpca.fit(X, count)
    assert (model.info.passes, products) == (1, ["float32"])
    assert_exact(model, X, tol=1e-9)


def test_an_automatic_krylov_that_stalls_moves_to_a_direct_solver(monkeypatch):
    monkeypatch.setattr(lanczos, "_PATIENCE", 0.3)
    monkeypatch.setattr(krylov, "seconds", lambda shape: 0)
    X = np.random.default_rng(0).standard_normal((900, 600))
    model = gpca.fit(X, 5)
    assert model.info.solver == "covariance"
    assert model.info.passes > 2
    assert_exact(model, X)


def test_a_search_on_noise_gives_way_after_a_few_passes(monkeypatch):
    monkeypatch.setattr(krylov, "seconds", lambda shape: 0)
    X = np.random.default_rng(0).uniform(size=(6000, 500))
    model, stubborn = gpca.fit(X, 2), gpca.fit(X, 2, solver="krylov")
    assert model.info.solver == "covariance"
    # Each fit first reads the means, and the covariance solver then makes its own pass.
    assert model.info.passes - 2 < (stubborn.info.passes - 1) / 3
    assert_exact(model, X)


@pytest.mark.parametrize("shape", [(1500, 1000), (1000, 1500)])
def test_a_fraction_takes_about_as_many_passes_as_the_count_that_it_finds(shape):
    X = pytest.importorskip("scipy.sparse").random(*shape, 0.01, "csr", np.float32, random_state=0)
    model = gpca.fit(X, 0.15, solver="krylov")
    assert model.info.passes <= 1.25 * gpca.fit(X, model.n_components, solver="krylov").info.passes
