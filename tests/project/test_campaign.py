"""A brief campaign of random fits, and proof that the campaign notices each kind of fault."""

import re
import warnings

import numpy as np
import pytest

import gpca
from benchmarks.campaign.__main__ import main
from benchmarks.campaign.draw import Fit, Table
from benchmarks.campaign.truth import Reference
from benchmarks.campaign.verdict import judge
from gpca import _fit
from tests.reference import normal


@pytest.fixture
def spoil(monkeypatch):
    """Make every fit change one of its results, and say nothing."""
    make_model = _fit._model

    def install(name, change, **others):
        def spoilt(result, *arguments):
            changed = {name: change(getattr(result, name))}
            return make_model(result._replace(**changed, **others), *arguments)

        monkeypatch.setattr(_fit, "_model", spoilt)

    return install


def verdict_on(n_components, form="whole"):
    X = normal(200, 5) @ np.diag([16, 8, 4, 2, 1])
    table = Table(X, is_sparse=False, center=True, scale=None, weights=None, description="")
    return judge(
        table, Fit(n_components, solver="auto", form=form, tol=1e-5, seed=0), Reference(table)
    )


@pytest.mark.parametrize("first", [0, 50, 100])
def test_a_brief_campaign_has_no_miss(first, capsys):
    status = main(["--first", str(first), "--fits", "50"])
    report = capsys.readouterr().out
    assert status == 0, report
    assert "| all | 50 |" in report


@pytest.mark.parametrize(
    "number",
    [4008, 10664, 10240, 16877, 12635],
    ids=["bias", "far bias", "outlier's gap", "saddle", "means"],
)
def test_what_the_campaign_once_found_stays_mended(number, capsys):
    assert main(["--first", str(number), "--fits", "1"]) == 0, capsys.readouterr().out


def test_a_miss_fails_the_campaign_and_its_line_repeats_it(spoil, capsys):
    spoil("explained_variance", lambda variances: variances * (1 + 2e-5))
    assert main(["--first", "3", "--fits", "5"]) == 1
    misses = re.findall(
        r"miss: python -m benchmarks.campaign (.*)\n(.*\n.*\n.*)", capsys.readouterr().out
    )
    arguments, details = misses[-1]
    assert main(arguments.split()) == 1
    assert details in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("explained_variance", lambda values: values * [1, 1, 1 - 2e-5], "off by 2.0e-05"),
        ("explained_variance", lambda values: values * [1, 1, 0], "off by 1.0e+00"),
        ("components", lambda axes: axes[[0, 2, 1]], "an axis is off"),
        ("components", lambda axes: axes * (1 + 1e-8), "not orthonormal"),
    ],
)
def test_each_kind_of_wrong_result_is_a_miss(name, change, fault, spoil):
    assert verdict_on(3).outcome == "right"
    spoil(name, change)
    assert verdict_on(3).outcome == "miss"
    assert fault in verdict_on(3).fault


@pytest.mark.parametrize("count", [1, 5])
def test_a_wrong_count_for_a_fraction_is_a_miss(count, monkeypatch):
    assert verdict_on(0.95).outcome == "right"
    monkeypatch.setattr("gpca._decomposition.judge.apply_rule", lambda *_: count)
    assert verdict_on(0.95).outcome == "miss"


def test_a_warning_is_a_false_alarm_unless_the_result_is_wrong(spoil, monkeypatch):
    def warn(*_, **__):
        warnings.warn("Doubtful.", gpca.AccuracyWarning, stacklevel=1)

    monkeypatch.setattr(_fit, "warn_of", warn)
    assert verdict_on(3).outcome == "needless warning"
    assert verdict_on(3, "stream").outcome == "false alarm"
    spoil("explained_variance", lambda variances: variances * 1.1, error=0.2)
    assert verdict_on(3, "stream").outcome == "fair warning"


@pytest.mark.parametrize("factor", [1 + 1e-7, 1.1])
def test_an_error_above_the_estimate_is_a_finding_with_a_warning_or_without(factor, spoil):
    spoil("explained_variance", lambda variances: variances * factor, error=(factor - 1) / 2)
    assert verdict_on(3).outcome == "low estimate"
    assert main(["--fits", "1"]) == 1


@pytest.mark.parametrize("noise", [0.05, 1], ids=["slow", "quick"])
def test_imputing_that_stops_early_is_a_miss(noise, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 2)) @ rng.standard_normal((2, 7))
    X += noise * rng.standard_normal(X.shape)
    gaps = np.zeros(X.shape, bool)
    gaps[:30, :2] = gaps[30:, -3:] = True
    table = Table(X, False, True, None, None, "", gaps=gaps, missing="impute", n_imputed=2)
    fit, reference = Fit(2, solver="auto", form="whole", tol=1e-5, seed=0), Reference(table)
    assert judge(table, fit, reference).outcome == "right"
    stop = property(lambda search: 0 if search.here.size < 0.02 else 1)
    monkeypatch.setattr("gpca._gaps.limit._Search.error", stop)
    assert judge(table, fit, reference).outcome == "miss"
