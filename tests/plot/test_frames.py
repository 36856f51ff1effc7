"""A frame gives a figure its features, its labels and its names."""

import numpy as np
import pytest

import gpca
from tests.plot.geometry import anchors, assert_draws, drawn, legend, plot
from tests.reference import normal

pd = pytest.importorskip("pandas")

X = normal(12, 3)
COLUMNS = {
    "id": [f"row {i}" for i in range(12)],
    "c": X[:, 2],
    "^kind.*$": ["b", "a", None] * 4,
    "a": X[:, 0],
    "b": X[:, 1],
}
FRAME = pd.DataFrame(COLUMNS)
MODEL = gpca.fit(FRAME[["a", "b", "c"]])
SCORES = MODEL.transform(X)[:, :2]

KINDS = {
    "pandas": ("pandas", lambda _: FRAME),
    "pandas index": ("pandas", lambda _: FRAME.set_index(["id", "^kind.*$"])),
    "list of frames": ("pandas", lambda _: [FRAME[:5], FRAME[5:]]),
    "iterator of frames": ("pandas", lambda _: iter([FRAME[:5], FRAME[5:]])),
    "polars": ("polars", lambda pl: pl.DataFrame(COLUMNS)),
    "polars enum": (
        "polars",
        lambda pl: pl.DataFrame(COLUMNS, schema_overrides={"^kind.*$": pl.Enum(["a", "b"])}),
    ),
    "arrow": ("pyarrow", lambda pa: pa.table(COLUMNS)),
    "arrow batches": ("pyarrow", lambda pa: iter(pa.table(COLUMNS).to_batches(5))),
    "arrow dictionary": ("pyarrow", lambda pa: pa.table(FRAME.astype({"^kind.*$": "category"}))),
    "dask": ("dask.dataframe", lambda dd: dd.from_pandas(FRAME, 2)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_names_may_be_columns_of_a_frame(kind):
    library, make = KINDS[kind]
    ax = plot.scores(MODEL, make(pytest.importorskip(library)), "^kind.*$", point_names="id")
    assert_draws(ax, SCORES)
    assert (ax.get_legend().get_title().get_text(), legend(ax)) == (
        "^kind.*$",
        ["a", "b", "missing"],
    )
    np.testing.assert_allclose([anchors(ax)[name] for name in COLUMNS["id"]], SCORES)
    in_order = drawn(ax)[:, 0].argsort()[SCORES[:, 0].argsort().argsort()]
    colours = ax.collections[0].get_facecolors()[in_order]
    np.testing.assert_array_equal(colours, np.tile(colours[:3], (4, 1)))


def test_every_figure_picks_its_columns():
    assert_draws(plot.biplot(MODEL, FRAME, "^kind.*$"), SCORES)
    assert_draws(plot.axes(gpca.fit(FRAME[["a", "b"]]), FRAME), X[:, :2])
    ax = plot.decision_regions(MODEL, FRAME, "^kind.*$", lambda z: np.where(z[:, 0] > 0, "a", "b"))
    assert_draws(ax, SCORES)
    ax = plot.control_chart(MODEL, FRAME, limit=1e-9, point_names="id", n_names=None)
    assert set(anchors(ax)) == set(COLUMNS["id"])


def test_a_feature_may_colour_the_points():
    ax = plot.scores(MODEL, FRAME, "a")
    assert ax.figure.axes[1].get_ylabel() == "a"
    np.testing.assert_array_equal(np.sort(ax.collections[0].get_array()), np.sort(X[:, 0]))


def test_categories_keep_their_order():
    levels = ["low", "middle", "unused", "high"]
    labels = pd.Series(pd.Categorical(["high", "low", "middle"] * 4, levels))
    assert legend(plot.scores(MODEL, FRAME, labels)) == ["low", "middle", "high"]


def test_an_unknown_column_is_refused_with_those_that_there_are():
    with pytest.raises(ValueError, match="'kind' is not a column of X, which has 'id', 'c'"):
        plot.scores(MODEL, FRAME, "kind")


def test_a_lazy_frame_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        plot.scores(MODEL, pytest.importorskip("polars").LazyFrame(COLUMNS), "id")


def test_a_series_in_another_order_is_matched_by_label():
    ax = plot.scores(MODEL, FRAME, point_names=FRAME["id"][::-1])
    np.testing.assert_allclose(anchors(ax)["row 11"], SCORES[11])
