"""A message names what is at fault, never grows with the data, and is not given without cause."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_exact, normal

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
xr = pytest.importorskip("xarray")

X = normal(30, 4)
NAMES = [f"gene {i}" for i in range(504)]
WIDE = np.hstack([X[:, :2], np.full((30, 500), np.nan), X[:, 2:]])
FRAME = pd.DataFrame(WIDE, columns=NAMES)
LONGEST = 500

FRAMES = {"pandas": pd.DataFrame.copy, "polars": pl.from_pandas, "arrow": pa.table}
TABLES = FRAMES | {
    "array": pd.DataFrame.to_numpy,
    "masked": lambda frame: np.ma.masked_equal(frame.fillna(9).to_numpy(), 9),
    "xarray": xr.DataArray,
}


def without_columns(data, **options):
    """The data, as its refusal advises to cut it down."""
    with pytest.raises((TypeError, ValueError)) as refusal:
        gpca.fit(data, 2, **options)
    assert len(str(refusal.value)) < LONGEST
    line = re.search(r"out with (.*?)(, or convert.*|\.)$", str(refusal.value))[1]
    return eval(line, {"X": data, "numpy": np, "polars": pl})


@pytest.mark.parametrize("missing", ["raise", "drop", "mean"])
@pytest.mark.parametrize("n_empty", [2, 500])
@pytest.mark.parametrize("kind", TABLES)
def test_any_number_of_empty_columns_get_short_advice_that_works(kind, n_empty, missing):
    data = TABLES[kind](FRAME.drop(columns=NAMES[2 + n_empty : -2]))
    assert_exact(gpca.fit(without_columns(data, missing=missing)), X)


@pytest.mark.parametrize("kind", FRAMES)
def test_any_number_of_columns_of_text_get_short_advice_that_works(kind):
    text = pd.DataFrame("a", FRAME.index, NAMES)
    data = FRAMES[kind](pd.concat([text, pd.DataFrame(X, columns=[*"abcd"])], axis=1))
    assert_exact(gpca.fit(without_columns(data)), X)


def test_empty_columns_are_counted_in_a_stream_too():
    with pytest.raises(ValueError, match=r"'gene 2', .* \(500 in all\)") as refusal:
        gpca.fit(iter([FRAME[:9], FRAME[9:]]))
    assert len(str(refusal.value)) < LONGEST
    assert refusal.value.columns == tuple(NAMES[2:-2])


@pytest.mark.parametrize(
    "argument",
    [
        "n_components",
        "center",
        "scale",
        "whiten",
        "missing",
        "feature_axis",
        "device",
        "tol",
        "seed",
    ],
)
def test_a_table_in_the_place_of_an_option_is_not_repeated(argument):
    with pytest.raises((TypeError, ValueError), match=argument) as refusal:
        gpca.fit(X, **{argument: WIDE.tolist()})
    assert len(str(refusal.value)) < LONGEST


@pytest.mark.parametrize("value", [0, np.inf, np.nan, -1])
def test_a_bad_entry_of_scale_is_named_by_its_column(value):
    frame, scale = pd.DataFrame(X, columns=[*"abcd"]), [1, 2, value, 3]
    for data in (frame, [frame], xr.DataArray(frame), gpca.Moments().update(frame)):
        with pytest.raises(ValueError, match=f"scale is {value} for column 'c'"):
            gpca.fit(data, scale=scale)
    with pytest.raises(ValueError, match="for column 'b'"):
        gpca.fit(frame, scale=pd.Series(scale, [*"dcba"]))
    with pytest.raises(ValueError, match="for column 2"):
        gpca.fit(X, scale=scale)


@pytest.mark.parametrize("total", [1.001001, 1.004, 1.5])
def test_weights_that_sum_to_about_1_are_refused(total, backend):
    rows, weights = normal(500, 4), np.full(500, total / 500)
    moments = gpca.Moments().update(backend.array(rows), weights)
    for data, options in [(backend.array(rows), {"sample_weight": weights}), (moments, {})]:
        with pytest.raises(ValueError, match=r"counts of rows.*sum to only"):
            gpca.fit(data, **options)
    with pytest.raises(ValueError, match="counts of rows"):
        moments.covariance()


@pytest.mark.parametrize("factor", [0.5, 0.9])
def test_forgetting_row_by_row_is_no_cause_for_that_warning(factor):
    moments = gpca.Moments().update(X[:1])
    for row in X[1:]:
        moments = (moments * factor).update(row[None])
        assert gpca.fit(moments, 1).explained_variance[0] > 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_whitening_an_axis_of_mere_rounding_warns_and_changes_no_number(dtype, solver):
    torch = pytest.importorskip("torch")
    plain = torch.from_numpy(normal(600, 32)).to(getattr(torch, dtype))
    normed = torch.nn.functional.layer_norm(plain, [32])
    with pytest.warns(gpca.DataWarning, match="1 axis.*PC32.*ridge") as caught:
        model = gpca.fit(normed, whiten=True, solver=solver)
    widened = gpca.fit(normed.float(), whiten=True, solver=solver)
    assert_array_equal(model.explained_variance, widened.explained_variance)
    ridge = float(re.search(r"ridge=(.*?)\)", str(caught[0].message))[1])
    assert model.whitened(ridge=ridge).transform(normed)[:, -1].std() < 0.11

    moments = gpca.Moments.from_bytes(gpca.Moments().update(normed).to_bytes())
    saved = gpca.Model.from_bytes(gpca.fit(moments).to_bytes())
    assert_allclose(saved.explained_variance, model.explained_variance, rtol=2e-5)
    with pytest.warns(gpca.DataWarning, match="PC32"):
        saved.whitened("zca")

    # Columns a thousand times smaller than the first have their own rounding, and need no warning.
    gpca.fit(plain * torch.tensor([1000] + [1] * 31), whiten=True, solver=solver)


def test_results_beyond_the_memory_are_refused_with_their_size():
    with pytest.raises(ValueError, match=r"10,000,000,000 members needs about [\d,.]+ GiB"):
        gpca.many.fit(np.broadcast_to(np.eye(5), (10**10, 5, 5)))
    pytest.importorskip("pandas")
    with pytest.raises(ValueError, match=r"resamples needs about [\d,.]+ GiB.*fewer repeats"):
        gpca.interpret.bootstrap(np.eye(30), 5, repeats=10**12)


def test_a_negative_variance_is_named_as_such():
    with pytest.raises(ValueError, match="column 1 has a negative variance"):
        gpca.Moments.from_covariance([[1, 0.5], [0.5, -2]], 10)


def test_the_modules_that_load_late_are_listed():
    assert {"many", "plot", "fit"} <= set(dir(gpca))
