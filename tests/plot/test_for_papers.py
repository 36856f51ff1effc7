"""Palettes, spectra, rotations, and what a scree plot and a control chart can add."""

import numpy as np
import pytest

import gpca
from tests.plot.geometry import anchors, legend, plot
from tests.reference import normal

colors = pytest.importorskip("matplotlib.colors")
interpret = pytest.importorskip("gpca.interpret", exc_type=ImportError)

X = normal(200, 5)
MODEL = gpca.fit(X, scale="correlation")
CLASSES = np.array(list("abc"))[np.arange(200) % 3]
RGB = [colors.to_rgb(name) for name in ("red", "green", "blue")]


@pytest.mark.parametrize("n_classes", [9, 40])
def test_no_two_ellipses_have_one_colour(n_classes):
    ax = plot.scores(MODEL, X, np.arange(200) % n_classes, ellipses=True)
    assert len({patch.get_edgecolor() for patch in ax.patches}) == n_classes


@pytest.mark.parametrize(
    "palette", [RGB, {"c": "blue", "a": "red", "b": "green", "d": "k"}, colors.ListedColormap(RGB)]
)
def test_a_palette_colours_points_ellipses_and_the_key_alike(palette):
    ax = plot.biplot(MODEL, X, CLASSES, ellipses=True, palette=palette)
    assert [patch.get_edgecolor()[:3] for patch in ax.patches] == RGB
    assert [colors.to_rgb(line.get_color()) for line in ax.get_legend().legend_handles] == RGB
    assert set(map(tuple, ax.collections[0].get_facecolors()[:, :3])) == set(RGB)


def test_a_palette_colours_values_and_regions():
    assert plot.scores(MODEL, X, X[:, 0], palette="magma").collections[0].cmap.name == "magma"
    ax = plot.decision_regions(MODEL, X, np.zeros(200), lambda z: 0 * z[:, 0], palette=["red"])
    np.testing.assert_allclose(ax.images[0].get_array()[0, 0], [1, 0.78, 0.78])


@pytest.mark.parametrize(
    ("palette", "message"),
    [(["red"], "1 colours for 3"), ({"a": "red"}, "'b', 'c'"), ("nope", "nope"), (3, "not a list")],
)
def test_a_palette_that_does_not_suit_the_classes_is_refused(palette, message):
    with pytest.raises(ValueError, match=message):
        plot.scores(MODEL, X, CLASSES, palette=palette)


WAVELENGTHS = np.linspace(1050, 850, 100)
SPECTRA = normal(50, 3) @ np.exp(-(((WAVELENGTHS - [[880], [940], [1010]]) / 30) ** 2))


def test_the_arrows_of_a_spectrum_are_spread_out_and_briefly_named():
    names = [*anchors(plot.biplot(gpca.fit(SPECTRA, 2, feature_names=WAVELENGTHS), SPECTRA))]
    assert len(names) == 8
    assert max(map(len, names)) <= 5
    assert np.diff(np.sort(np.array(names, float))).min() > 8


def test_the_curves_of_a_spectrum_lie_over_its_wavelengths():
    ax = plot.loadings(gpca.fit(SPECTRA, 2), n_features=None, feature_names=WAVELENGTHS)
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), WAVELENGTHS, atol=0.5)
    assert all(tick % 25 == 0 for tick in ax.get_xticks())


def test_a_rotation_has_its_loadings_drawn():
    rotation = interpret.rotate(gpca.fit(X, 3, feature_names=list("vwxyz")), "promax")
    ax = plot.loadings(rotation, (3, 1))
    order = [label.get_text() for label in ax.get_yticklabels()]
    widths = [[bar.get_width() for bar in bars] for bars in ax.containers]
    np.testing.assert_allclose(widths, rotation.loadings.loc[order, ["RC3", "RC1"]].T)
    assert legend(ax) == ["RC3", "RC1"]


def test_a_scree_shows_thresholds_and_intervals_as_shares():
    rows = X + 10 * X[:, :1]
    analysis = interpret.parallel_analysis(rows, repeats=20)
    with pytest.warns(gpca.DataWarning, match="are NaN"):
        resampled = interpret.bootstrap(rows, 4, scale="correlation", repeats=50)
    ax = plot.scree(
        gpca.fit(rows, 4, scale="correlation"), thresholds=analysis, intervals=resampled
    )
    np.testing.assert_allclose(ax.lines[0].get_ydata(), analysis.thresholds[:4] / 5)
    ends = [bar[:, 1] for bar in ax.collections[0].get_segments() if len(bar)]
    np.testing.assert_allclose(ends, resampled.ratios[["low", "high"]].dropna())
    for option in ({"thresholds": analysis}, {"intervals": resampled}):
        with pytest.raises(ValueError, match="same scale"):
            plot.scree(gpca.fit(X * [9, 1, 1, 1, 1]), **option)


def test_a_control_chart_of_the_fitted_rows_marks_every_planted_fault():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 12)) * 5
    rows += rng.standard_normal(rows.shape)
    rows[np.arange(24), np.arange(24) % 12] += 15
    ax = plot.control_chart(gpca.fit(rows, 2), rows, "spe", fitted=True)
    marked = ax.collections[0].get_offsets()[:, 0]
    assert set(range(24)) <= set(marked.tolist())
    assert len(marked) < 24 + 0.02 * 500


def test_a_control_chart_of_the_fitted_rows_is_robust_unless_told_otherwise():
    model = MODEL.truncate(2)
    ax = plot.control_chart(model, X, "spe", fitted=True)
    assert ax.lines[-1].get_ydata()[0] == gpca.diagnostics.spe_limit(model, X, robust=True)
    for options in ({"fitted": True, "robust": False}, {"X_train": X}):
        ax = plot.control_chart(model, X, "spe", **options)
        assert ax.lines[-1].get_ydata()[0] == gpca.diagnostics.spe_limit(model, X)
    with pytest.raises(ValueError, match="robust"):
        plot.control_chart(model, X, robust=True)


def test_a_series_of_colours_is_matched_by_class():
    palette = pytest.importorskip("pandas").Series({"c": "blue", "a": "red", "b": "green"})
    ax = plot.scores(MODEL, X, CLASSES, ellipses=True, palette=palette)
    assert [patch.get_edgecolor()[:3] for patch in ax.patches] == RGB


def test_one_colour_is_refused_as_a_gradient():
    with pytest.raises(ValueError, match="two or more"):
        plot.scores(MODEL, X, X[:, 0], palette=["red"])
