import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import exact, with_peak_memory

pd = pytest.importorskip("pandas")

from gpca.interpret import _bootstrap, _copy, bootstrap, loadings  # noqa: E402

briefly = functools.partial(bootstrap, repeats=40)
VARIANCES = np.array([9, 4, 0.5, 0.4, 0.3])
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((5, 5)))[0]


def draw(n, seed=0, variances=VARIANCES):
    return np.random.default_rng(seed).standard_normal((n, 5)) * variances**0.5 @ AXES + 10


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=gpca.DataWarning):
        return bootstrap(*arguments, **options)


def assert_same(result, expected):
    for name, frame in vars(expected).items():
        assert_allclose(getattr(result, name), frame, rtol=2e-5, atol=1e-6)


X = draw(120)


def coverage(n, variances, k, tables, distribution="standard_normal", **options):
    """The shares of the variances', ratios' and loadings' intervals that hold the truth."""
    d, rng, covered = len(variances), np.random.default_rng(0), []
    mixture = np.sqrt(variances)[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
    scaled = mixture / np.linalg.norm(mixture, axis=0) if "scale" in options else mixture
    _, deviations, axes = np.linalg.svd(scaled)
    for seed in range(tables):
        rows = getattr(rng, distribution)(size=(n, d)) @ mixture
        found = quietly(rows, k, repeats=39, seed=seed, **options)
        true_loadings = axes[:k].T * deviations[:k]
        true_loadings *= np.sign(np.sum(true_loadings * found.loadings.values, axis=0))
        truths = [
            (found.variances.low, deviations[:k] ** 2, found.variances.high),
            (found.ratios.low, deviations[:k] ** 2 / np.sum(deviations**2), found.ratios.high),
            (found.loadings_low.values, true_loadings, found.loadings_high.values),
        ]
        rates = [np.atleast_2d((low <= x) & (x <= high)).mean(axis=0) for low, x, high in truths]
        covered.extend(np.transpose(rates)[found.variances.low.notna()])
    assert len(covered) > 0.75 * k * tables
    return np.mean(covered, axis=0), len(covered)


@pytest.mark.parametrize(
    ("n", "variances", "k", "tables", "options"),
    [
        (200, VARIANCES, 2, 80, {}),
        (200, VARIANCES, 2, 80, {"confidence": 0.8}),
        (200, VARIANCES, 2, 60, {"distribution": "standard_exponential"}),
        (100, [30, 4, 0.5, 0.4, 0.3, 0.2], 1, 80, {"scale": "correlation"}),
        (12, [100, 5, 0.2, 0.01], 4, 60, {}),
        (50, [20] + [1] * 199, 1, 50, {}),
    ],
)
def test_the_intervals_cover_the_truth_at_about_the_stated_rate(n, variances, k, tables, options):
    rates, count = coverage(n, variances, k, tables, **options)
    stated = options.get("confidence", 0.95)
    assert_allclose(rates, stated, atol=3 * (stated * (1 - stated) / count) ** 0.5)


def test_equal_variances_seldom_get_an_interval():
    found = [quietly(draw(200, seed, np.ones(5)), 5, repeats=39) for seed in range(40)]
    assert np.mean([each.variances.low.notna() for each in found]) < 0.05


def test_only_the_components_that_are_tied_get_none_and_the_warning_names_them():
    with pytest.warns(gpca.DataWarning, match="PC2, PC3, PC5 are NaN.*neighbour"):
        found = briefly(draw(1000, variances=np.array([9, 4, 4, 1, 0])), 5)
    for ends in (found.variances.values.T[1:], found.ratios.values.T[1:], found.loadings_low):
        assert (np.isnan(ends) == [False, True, True, False, True]).all(axis=None)
    assert np.isfinite(found.loadings).all(axis=None)


@pytest.mark.parametrize("scale", [None, "standard", "correlation", "minmax"])
def test_the_estimates_are_the_fits_and_the_ends_are_possible(scale):
    rows = draw(60, variances=np.array([100, 1, 0.1, 0.1, 0.1]))
    found = briefly(rows, 1, scale=scale)
    assert_allclose(found.variances.estimate, exact(rows, scale=scale).variances[:1])
    assert (
        0 < found.ratios.low.item() < found.ratios.estimate.item() < found.ratios.high.item() <= 1
    )
    assert scale not in ("standard", "correlation") or found.loadings_high.max(axis=None) < 1.01


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_of_the_data_changes_no_ratio(unit):
    assert_allclose(briefly(X * unit, 2).ratios, briefly(X, 2).ratios)


def test_too_few_repeats_for_the_confidence_are_raised():
    assert_same(bootstrap(X, 2, repeats=1), bootstrap(X, 2, repeats=39))


@pytest.mark.parametrize(("repeats", "confidence"), [(39, 0.95), (4, 0.5), (150, 0.9)])
def test_the_tails_give_the_quantiles_of_all_that_was_added(repeats, confidence):
    values = np.random.default_rng(0).standard_normal((repeats, 3))
    tails = _bootstrap._Tails(repeats, confidence)
    for part in np.array_split(values, 4):
        tails.add(part)
    shares = [(1 - confidence) / 2, (1 + confidence) / 2]
    assert_allclose(tails.interval(), np.quantile(values, shares, axis=0, method="weibull"))


def test_the_frames_are_named_and_a_scale_is_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    scale = frame.std() ** 0.1
    found = briefly(frame, 0.8, scale=scale[::-1])
    assert_same(found, briefly(X, 0.8, scale=scale.to_numpy()))
    pd.testing.assert_frame_equal(found.loadings, loadings(gpca.fit(frame, 0.8, scale=scale)))
    assert found.loadings_low.index.tolist() == found.loadings_high.index.tolist() == list("abcde")
    assert found.ratios.columns.tolist() == ["estimate", "low", "high"]
    assert found.variances.index.tolist() == found.loadings.columns.tolist()


def test_a_seed_gives_the_same_on_every_backend_and_the_data_is_untouched(backend):
    rows = backend.array(X)
    assert_same(briefly(rows, 2), briefly(X, 2))
    assert_array_equal(backend.host(rows), X)
    assert not np.allclose(briefly(X, 2, seed=1).variances, briefly(X, 2).variances)


@pytest.mark.parametrize("scale", [None, "minmax"])
def test_a_large_table_is_weighed_to_the_same_effect(scale, monkeypatch):
    rows = draw(120, variances=VARIANCES**6)
    expected = briefly(rows, 1, scale=scale)
    monkeypatch.setattr(_copy, "_STACK_SIZE", 1)
    monkeypatch.setattr(_bootstrap, "_LARGE_BYTES", 1)
    assert_same(briefly(iter(np.split(rows, 3)), 1, scale=scale), expected)


@pytest.mark.parametrize("rows", [X[:2], X[:3], X[:4] * [1, 0, 1, 1, 1], np.ones((5, 3))])
@pytest.mark.parametrize("scale", [None, "standard"])
def test_too_few_rows_give_estimates_and_no_intervals(rows, scale):
    with pytest.warns(gpca.DataWarning, match="are NaN"):
        found = briefly(rows, None, scale=scale)
    assert np.isfinite(found.variances.estimate).all()
    assert found.variances.low.isna().all()


def test_more_components_than_a_resample_has_distinct_rows_get_no_intervals(monkeypatch):
    monkeypatch.setattr(_copy, "_STACK_SIZE", 1)
    monkeypatch.setattr(_bootstrap, "_LARGE_BYTES", 1)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((30, 28)) * 2.5 ** -np.arange(28) @ rng.standard_normal((28, 60))
    with pytest.warns(gpca.DataWarning, match="are NaN"):
        found = briefly(rows, 24)
    assert found.variances.low[:5].notna().any()
    assert found.variances.low[20:].isna().all()


def test_memory_does_not_grow_with_the_repeats_times_the_table(monkeypatch):
    monkeypatch.setattr(_copy, "_STACK_SIZE", 2**15)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20, 3)) * [100, 10, 1] @ rng.standard_normal((3, 400))
    _, peak = with_peak_memory(lambda: bootstrap(rows, 3, repeats=600))
    assert peak < 600 * rows.nbytes / 5


@pytest.mark.parametrize(
    "options", [{"repeats": 0}, {"confidence": 95}, {"seed": -1}, {"scale": "z"}]
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}="):
        bootstrap(X, 2, **options)


def test_a_gap_is_refused_by_name():
    with pytest.raises(ValueError, match=r"row 3, column 0.*X\.dropna\(\)"):
        briefly(np.where(np.arange(120)[:, None] == 3, np.nan, X), 2)
