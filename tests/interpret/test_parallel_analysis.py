import functools

import numpy as np
import pytest

import gpca
from tests.reference import Reader, exact, with_peak_memory

pd = pytest.importorskip("pandas")

from gpca._inputs import host_blocks  # noqa: E402
from gpca.interpret import _copy, _parallel_analysis, parallel_analysis  # noqa: E402

briefly = functools.partial(parallel_analysis, repeats=5)


def with_causes(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, k)) @ rng.standard_normal((k, d)) + rng.standard_normal((n, d))


X = with_causes(150, 12, 2)


def assert_same(result, expected):
    assert result.n_components == expected.n_components
    np.testing.assert_allclose(result.variances, expected.variances, rtol=2e-5)
    np.testing.assert_allclose(result.thresholds, expected.thresholds, rtol=2e-5)


@pytest.mark.parametrize(("n", "d", "k"), [(300, 20, 0), (300, 20, 3), (30, 200, 2), (50, 1, 0)])
def test_it_finds_the_number_of_causes(n, d, k):
    rows = with_causes(n, d, k) * np.geomspace(1, 1e4, d) + 100
    result = parallel_analysis(rows, repeats=20)
    assert result.n_components == k
    assert result.thresholds.shape == (min(n, d),)
    np.testing.assert_allclose(result.variances, exact(rows, scale="correlation")[0], atol=1e-9)


@pytest.mark.parametrize("scale", [None, "standard", "correlation", "minmax"])
def test_the_thresholds_are_quantiles_over_shuffled_tables(scale):
    rng, rows = np.random.default_rng(1), X[:, :4] ** 3
    by_chance = [exact(rng.permuted(rows, axis=0), scale=scale).variances for _ in range(200)]
    result = parallel_analysis(rows, scale=scale, repeats=200, quantile=0.8)
    np.testing.assert_allclose(np.mean(by_chance < result.thresholds, axis=0), 0.8, atol=0.12)


def test_counting_stops_at_the_first_axis_that_fails():
    orthogonal = gpca.fit(X, whiten=True).transform(X)
    result = briefly(orthogonal)
    assert result.variances[-1] > result.thresholds[-1]
    assert result.n_components == 0


def test_a_seed_gives_the_same_on_every_backend_and_the_data_is_untouched(backend):
    rows = backend.array(X)
    assert_same(briefly(rows), briefly(X))
    np.testing.assert_array_equal(backend.host(rows), X)
    assert not np.allclose(briefly(X, seed=1).thresholds, briefly(X).thresholds)


def test_the_shuffles_are_fitted_on_the_gpu_that_was_asked_for_or_that_holds_the_data(emulator):
    import cupy

    for data, device in (X, "cuda"), (cupy.asarray(X), None), (iter([cupy.asarray(X)]), None):
        _, counts = emulator.count(parallel_analysis, data, repeats=10, device=device)
        assert counts.uploaded >= 10 * X.nbytes


def test_a_seed_gives_the_thresholds_of_one_shuffle_after_another(monkeypatch):
    monkeypatch.setattr(_copy, "_STACK_SIZE", 3 * X.size)
    rng, columns, by_chance = np.random.default_rng(5), X.T, []
    for _ in range(7):
        columns = rng.permuted(columns.copy(), axis=1)
        by_chance.append(exact(columns.T, scale="correlation").variances)
    found = parallel_analysis(X, repeats=7, seed=5)
    np.testing.assert_allclose(found.thresholds, np.quantile(by_chance, 0.95, axis=0))


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        Reader,
        np.ndarray.tolist,
        lambda x: np.split(x, 3),
        lambda x: iter(np.split(x, [0, 7])),
        lambda x: pytest.importorskip("scipy.sparse").csc_array(x),
        lambda x: pytest.importorskip("dask.array").from_array(x, (40, 5)),
    ],
)
def test_any_kind_of_input_gives_the_same(make):
    assert_same(briefly(make(X)), briefly(X))


def test_features_may_be_on_any_axis_and_batches_are_matched_by_name():
    assert_same(briefly(X.reshape(10, 15, 12).mT, feature_axis=1), briefly(X))
    frame = pd.DataFrame(X).add_prefix("x")
    batches = iter([frame[:50], frame.iloc[50:, ::-1]])
    assert_same(briefly(batches, scale=frame.std()[::-1]), briefly(X))


def test_data_larger_than_the_spare_memory_goes_through_a_file(monkeypatch):
    rows = with_causes(100_000, 30, 2)
    expected = parallel_analysis(rows, repeats=1)
    for module in _copy, _parallel_analysis:
        monkeypatch.setattr(module, "spare_bytes", lambda: rows.nbytes // 10)
    monkeypatch.setattr(host_blocks, "_BLOCK_SIZE", 2**15)
    result, peak = with_peak_memory(lambda: parallel_analysis(rows, repeats=1))
    assert_same(result, expected)
    assert peak < rows.nbytes / 2


def test_a_gap_is_refused_by_name_and_the_advice_works():
    frame = pd.DataFrame(X).add_prefix("x")
    frame.loc[3, "x5"] = np.nan
    for data in frame, iter([frame]):
        with pytest.raises(ValueError, match=r"row 3, column 'x5'.*X\.dropna\(\)"):
            briefly(data)
    assert_same(briefly(frame.dropna()), briefly(np.delete(X, 3, axis=0)))


@pytest.mark.parametrize(
    "options", [{"repeats": 0}, {"repeats": 2.5}, {"quantile": 95}, {"seed": -1}, {"scale": "z"}]
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}="):
        parallel_analysis(X, **options)
