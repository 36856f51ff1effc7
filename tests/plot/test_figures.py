"""Each figure puts the right numbers in the right places."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from gpca import diagnostics
from tests.plot.geometry import anchors, assert_draws, assert_legible, drawn, legend, plot, plt
from tests.reference import normal

X = normal(90, 5)
MODEL = gpca.fit(X, 3)
CLASSES = np.arange(90) % 3


def test_an_ellipse_has_the_radius_of_hotellings_limit():
    stats = pytest.importorskip("scipy.stats")
    ax, scores = plot.scores(MODEL, X, CLASSES, ellipses=0.8), MODEL.transform(X)[:, :2]
    around = np.column_stack([np.cos(np.arange(7)), np.sin(np.arange(7))])
    assert len(ax.patches) == 3
    for place, ellipse in enumerate(ax.patches):
        members = scores[place == CLASSES]
        edge = ellipse.get_patch_transform().transform(around)
        offsets = edge - members.mean(axis=0)
        squares = np.sum(offsets @ np.linalg.inv(np.cov(members.T)) * offsets, axis=1)
        assert_allclose(squares, 2 * 899 / (30 * 28) * stats.f.ppf(0.8, 2, 28))
        assert all(ax.viewLim.contains(*point) for point in edge)


def test_the_ellipses_of_small_classes_hold_95_percent_of_their_new_rows():
    rng, held = np.random.default_rng(0), []
    fresh = MODEL.transform(rng.normal(size=(500, 5)) @ X[:5])[:, :2]
    for _ in range(4):
        ax = plot.scores(
            MODEL,
            rng.normal(size=(240, 5)) @ X[:5],
            np.arange(240) % 40,
            continuous=False,
            ellipses=True,
        )
        inside = (patch.get_patch_transform().inverted().transform(fresh) for patch in ax.patches)
        held += [np.mean(np.hypot(*each.T) < 1) for each in inside]
    assert np.mean(held) == pytest.approx(0.95, abs=0.02)


def test_the_ellipse_of_rows_that_are_sampled_holds_95_percent_of_them_all():
    rows = np.random.default_rng(0).normal(size=(100_000, 5)) @ X[:5]
    rows[0] = np.nan
    (ellipse,) = plot.biplot(MODEL, rows, ellipses=True).patches
    inside = ellipse.get_patch_transform().inverted().transform(MODEL.transform(rows)[1:, :2])
    assert np.mean(np.hypot(*inside.T) < 1) == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize("draw", [plot.scores, plot.biplot])
def test_two_lines_cross_at_the_origin(draw):
    ax = draw(MODEL, X)
    upright, level = (line.get_transform().transform(line.get_xydata()) for line in ax.lines)
    x, y = ax.transData.transform((0, 0))
    assert_allclose(upright, [[x, ax.bbox.y0], [x, ax.bbox.y1]])
    assert_allclose(level, [[ax.bbox.x0, y], [ax.bbox.x1, y]])
    assert len(draw(MODEL, X, origin_lines=False).lines) == 0


def test_a_name_follows_its_row_past_gaps_and_onto_a_strip():
    rows = X[:4].copy()
    rows[1] = np.nan
    ax = plot.scores(MODEL, rows, components=2, point_names=["a", "b", None, "d"])
    assert set(anchors(ax)) == {"a", "d"}
    assert anchors(ax)["d"][0] == pytest.approx(MODEL.transform(X[3])[1])
    assert anchors(ax)["d"].tolist() in drawn(ax).tolist()


@pytest.mark.parametrize("kind", [True, "zca"])
@pytest.mark.parametrize("options", [{"ridge": 0.3}, {"power": 0.5}, {"ridge": 0.1, "power": 1.5}])
def test_a_biplot_follows_the_ridge_and_the_power(kind, options):
    ax = plot.biplot(MODEL.whitened(kind, **options), X, components=(3, 2))
    points = MODEL.whitened(**options).transform(X)[:, [2, 1]]
    assert_draws(ax, points)
    tips = np.array([anchors(ax)[f"x{i}"] for i in range(5)])
    ratios = points @ tips.T / (MODEL.transform(X)[:, 1:] @ MODEL.components[1:])
    assert_allclose(ratios, abs(ratios[0, 0]), rtol=1e-6)


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_a_model_that_fills_gaps_draws_every_row(missing):
    rows = X.copy()
    rows[::7, 1] = np.nan
    model, pair = gpca.fit(rows, 2, missing=missing), gpca.fit(rows[:, :2], 1, missing=missing)
    filled = model.impute(rows)
    assert_draws(plot.scores(model, rows), model.transform(filled))
    assert_draws(plot.biplot(model, rows), model.transform(filled))
    assert_draws(plot.axes(pair, rows[:, :2]), pair.impute(rows[:, :2]))
    ax = plot.control_chart(model, rows, "spe", limit=5)
    assert_allclose(ax.lines[0].get_ydata(), diagnostics.spe(model, rows))


@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"whiten": True}])
def test_the_circle_has_each_features_correlations_with_the_scores(options):
    model = gpca.fit(X, **options)
    ax = plot.correlation_circle(model, (3, 1))
    expected = np.corrcoef(X.T, model.transform(X)[:, [2, 0]].T)[:5, 5:]
    assert_allclose([anchors(ax)[f"x{i}"] for i in range(5)], expected, atol=1e-9)
    assert_legible(ax, 5)
    assert (ax.patches[0].radius, ax.get_aspect()) == (1, 1)
    assert ax.viewLim.contains(-1, -1) & ax.viewLim.contains(1, 1)


def test_each_bar_is_the_loading_of_the_feature_named_beside_it():
    ax = plot.loadings(MODEL, (2, 3))
    features = [int(label.get_text()[1:]) for label in ax.get_yticklabels()]
    for bars, place in zip(ax.containers, (1, 2), strict=True):
        assert [round(bar.get_center()[1]) for bar in bars] == list(ax.get_yticks())
        assert_allclose([bar.get_width() for bar in bars], MODEL.loadings[features, place])
    assert features == np.argsort(-MODEL.loadings[:, 1]).tolist()
    assert [name[:3] for name in legend(ax)] == ["PC2", "PC3"]
    assert plot.loadings(MODEL.truncate(1)).get_xlabel().startswith("Loading on PC1")


def test_the_loadings_of_a_spectrum_are_curves():
    model = gpca.fit(X.T, 2)
    ax = plot.loadings(model, n_features=None)
    assert_allclose([line.get_ydata() for line in ax.lines[1:]], model.loadings.T)


FRESH = X[::-1] + np.where(
    np.isin(np.arange(90), [7, 50])[:, None], [9, -9, 9, -9, 9] * X.std(0), 0
)


@pytest.mark.parametrize(
    ("statistic", "options", "limit"),
    [
        ("t2", {}, lambda: diagnostics.t2_limit(MODEL)),
        ("t2", {"fitted": True}, lambda: diagnostics.t2_limit(MODEL, fitted=True)),
        ("t2", {"confidence": 0.9}, lambda: diagnostics.t2_limit(MODEL, 0.9)),
        ("spe", {"X_train": X}, lambda: diagnostics.spe_limit(MODEL, X)),
        (
            "spe",
            {"fitted": True, "confidence": 0.9},
            lambda: diagnostics.spe_limit(MODEL, FRESH, 0.9, robust=True),
        ),
        ("spe", {"limit": 4.5}, lambda: 4.5),
    ],
)
def test_a_control_chart_marks_the_rows_above_its_limit(statistic, options, limit):
    pytest.importorskip("scipy")
    ax = plot.control_chart(MODEL, iter(np.split(FRESH, 3)), statistic, **options)
    values, (series, line) = getattr(diagnostics, statistic)(MODEL, FRESH), ax.lines
    assert_allclose(series.get_xydata(), np.column_stack([np.arange(90), values]))
    assert_allclose(line.get_ydata(), limit())
    alarms = np.flatnonzero(values > limit())
    assert drawn(ax)[:, 0].tolist() == alarms.tolist() != []
    assert legend(ax)[1] == f"{len(alarms)} of 90 above"


def test_a_control_chart_is_drawn_from_every_backend(backend):
    ax = plot.control_chart(MODEL, backend.array(X), limit=5)
    assert_allclose(ax.lines[0].get_ydata(), diagnostics.t2(MODEL, X))


def test_a_long_control_chart_keeps_its_peaks_and_its_gaps():
    rows = np.tile(X, (2000, 1))
    rows[123_457] += 1000 * MODEL.loadings[:, 0]
    rows[5000:6000] = np.nan
    ax = plot.control_chart(MODEL, rows, limit=50, point_names=True)
    assert len(ax.lines[0].get_xdata()) <= 4000
    assert np.isnan(ax.lines[0].get_ydata()).any()
    assert (list(anchors(ax)), legend(ax)[1]) == (["123457"], "1 of 179,000 above")
    assert (drawn(ax)[:, 0].tolist(), ax.get_yscale()) == ([123_457], "log")
    assert_legible(ax, 1)


def test_a_control_chart_runs_along_an_index_of_times():
    pd, dates = pytest.importorskip("pandas"), pytest.importorskip("matplotlib.dates")
    frame = pd.DataFrame(FRESH, pd.date_range("2024-03-01", periods=90, tz="Asia/Tokyo"))
    ax = plot.control_chart(MODEL, frame, limit=30)
    assert [f"{day:%m-%d %H}" for day in dates.num2date(drawn(ax)[:, 0])] == [
        "03-08 00",
        "04-20 00",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.scores(MODEL, X, ellipses=95), "pass True or 0.95"),
        (lambda: plot.scores(MODEL, X, X[:, 0], ellipses=True), "these labels are values"),
        (lambda: plot.scores(MODEL, X, components=1, ellipses=True), "needs two components"),
        (lambda: plot.scores(MODEL, X, point_names=["a"]), "point_names has 1 values"),
        (lambda: plot.biplot(MODEL, X, n_names=-1), "positive integer"),
        (lambda: plot.correlation_circle(MODEL.truncate(1)), "use loadings"),
        (lambda: plot.loadings(MODEL, 0), "PC1 is 1"),
        (lambda: plot.loadings(MODEL, n_features=2.5), "positive integer"),
        (lambda: plot.control_chart(MODEL, X, "q"), '"t2" or "spe"'),
        (lambda: plot.control_chart(MODEL, X, X), "as X_train="),
        (lambda: plot.control_chart(MODEL, X, "spe"), "as X_train="),
        (lambda: plot.control_chart(MODEL, X, limit=np.nan), "not a positive number"),
        (lambda: plot.control_chart(MODEL, X, confidence=99), "pass 0.99"),
        (lambda: plot.control_chart(MODEL, X * np.nan, limit=1), "no rows to draw"),
        (lambda: plot.control_chart(gpca.fit(X), X, "spe", fitted=True), "truncate"),
    ],
)
def test_a_refusal_gives_the_remedy_and_leaves_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert plt.get_fignums() == []
