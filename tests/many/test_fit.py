"""Each member of a stack gets the model that `gpca.fit` gives it."""

import numpy as np
import pytest

import gpca
from gpca._backends import engine_of
from gpca._model.advice import warn_of
from gpca.many import _fit, _members
from tests.many.stacks import assert_matches_loop, patches, stack
from tests.reference import exact, with_peak_memory, with_singular_values

TALL, WIDE = stack(3, 20, 4), stack(3, 5, 9)
FLOATS = "components", "explained_variance", "explained_variance_ratio", "mean", "scale", "error"


@pytest.fixture
def no_loop(monkeypatch):
    monkeypatch.setattr(_fit._decomposition, "solve", None)
    return monkeypatch.undo


@pytest.mark.parametrize("X", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": "standard"}, {"scale": "minmax", "center": False}],
    ids=["plain", "standard", "minmax"],
)
def test_members_match_single_fits(backend, X, options):
    assert_matches_loop(gpca.many.fit(backend.array(X), **options), X, **options)


@pytest.mark.parametrize(("dtype", "due"), [("f4", "f4"), ("f8", "f8"), ("i2", "f8")])
def test_the_arrays_are_the_datas_kind(backend, dtype, due):
    X = backend.array((stack(2, 3, 20, 4) * 10).astype(dtype))
    models = gpca.many.fit(X, 2)
    assert (models.shape, models.n_components, models.n_features) == ((2, 3), 2, 4)
    for name in (*FLOATS, "n_samples"):
        array = getattr(models, name)
        assert engine_of(array) == engine_of(X)
        assert backend.host(array).dtype == (due if name in FLOATS else "i8")
    for name in FLOATS[:-1]:
        found = backend.host(getattr(models, name))[1, -1]
        np.testing.assert_allclose(found, getattr(models[1, -1], name), rtol=1e-6)
    assert backend.host(models.n_samples).tolist() == [[20] * 3] * 2


@pytest.mark.parametrize(
    ("per_axis", "order"),
    [(1, (1, 0, 2)), (-2, (2, 0, 1)), ((2, 0), (2, 0, 1)), ([0], (0, 1, 2)), ((), (0, 1, 2))],
)
def test_per_axis_names_the_members_and_the_other_axes_hold_rows(per_axis, order, monkeypatch):
    monkeypatch.setattr(_members, "PIECE", 100)
    X, rng = stack(5, 6, 7, 3), np.random.default_rng(0)
    weights = rng.integers(1, 4, (5, 1, 7))
    models = gpca.many.fit(X, 2, per_axis=per_axis, sample_weight=weights)
    moved = np.broadcast_to(weights, X.shape[:-1]).transpose(order)
    assert_matches_loop(models, X.transpose(*order, 3), moved)
    index = (1,) * len(models.shape)
    due = models[index].transform(X.transpose(*order, 3)[index], feature_axis=-1)
    np.testing.assert_allclose(models.transform(X).transpose(*order, 3)[index], due, atol=1e-9)


@pytest.mark.parametrize("X", [TALL, WIDE], ids=["tall", "wide"])
def test_a_mask_gives_groups_of_unequal_size_and_hides_anything(backend, X):
    mask = np.arange(X.shape[1]) >= np.array([[0], [2], [X.shape[1] - 3]])
    X = np.where(mask[..., None], X, np.array([np.nan, np.inf, 1e300])[:, None, None])
    models = gpca.many.fit(backend.array(X), sample_weight=backend.array(mask), scale="minmax")
    assert_matches_loop(models, X, mask, scale="minmax")
    axes = backend.host(models.components)
    np.testing.assert_allclose(axes @ axes.mT - np.eye(axes.shape[1]), 0, atol=1e-12)


@pytest.mark.parametrize("thickness", [1e-3, 1e-6, 1e-9, 0])
def test_the_last_axis_of_a_flat_patch_is_its_normal_with_no_loop(backend, thickness, no_loop):
    X, normals = patches(8, thickness)
    X[0, :, 2], X[1] = 7, stack(30, 3)  # One patch lies along the axes, and one isn't flat.
    models = gpca.many.fit(backend.array(X))
    no_loop()
    assert_matches_loop(models, X)
    found = backend.host(models.components)[:, -1]
    assert found[0].tolist() == [0, 0, 1]
    np.testing.assert_allclose(np.abs(np.sum(found * normals, axis=1))[2:], 1, atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 8), (9, 30)])
def test_the_error_covers_spectra_of_any_steepness(shape, no_loop):
    X = np.array([with_singular_values(*shape, np.logspace(0, -top, 8), top) for top in range(10)])
    models = gpca.many.fit(X, 8)
    truth = np.array([exact(rows).variances[:8] for rows in X])
    allowed = models.error[:, None] + 1e-15 * np.sqrt(truth[:, :1] / truth)  # The reference's own.
    assert np.all(np.abs(models.explained_variance / truth - 1) <= allowed)
    assert models.error.max() <= 1e-5


def test_members_that_are_large_or_extreme_go_through_the_solvers(backend, monkeypatch):
    X, mask = TALL * np.array([1, 1e120, 1e-120])[:, None, None], np.ones((3, 20), bool)
    mask[1, 3:] = False
    assert_matches_loop(gpca.many.fit(backend.array(X), sample_weight=mask), X, mask)
    monkeypatch.setattr(_members, "_LARGEST_ON_CPU", 30)
    monkeypatch.setattr(_members, "_LARGEST_ON_GPU", 30)
    models = gpca.many.fit(backend.array(TALL), sample_weight=mask)
    assert_matches_loop(models, TALL, mask)
    axes = backend.host(models.components)
    np.testing.assert_allclose(axes @ axes.mT - np.eye(4), 0, atol=1e-12)
    scores = backend.host(models.transform(backend.array(TALL)))
    np.testing.assert_allclose(scores[2], models[2].transform(TALL[2]), atol=1e-9)


def test_members_with_too_few_rows_get_nan_and_one_warning(backend):
    X, mask = stack(2, 2, 6, 3), np.arange(6) < np.array([[6, 1], [0, 2]])[..., None]
    with pytest.warns(
        gpca.DataWarning, match=r"3 of 4 members \(the first is member \(0, 1\)"
    ) as w:
        models = gpca.many.fit(backend.array(X), 3, sample_weight=mask)
    assert len(w) == 1
    for name in FLOATS:
        is_nan = np.isnan(backend.host(getattr(models, name))).reshape(4, -1)
        assert is_nan[1:].all()
        assert not is_nan[0].any()
    assert backend.host(models.n_samples).tolist() == [[6, 1], [0, 2]]
    with pytest.raises(ValueError, match=r"no model for member \(1, 0\)"):
        models[1, 0]


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_value_that_is_not_finite_is_named_by_its_index(backend, value, is_large, monkeypatch):
    monkeypatch.setattr(_fit, "_longest_side", lambda engine: 1 if is_large else 512)
    X = stack(2, 3, 5, 4)
    X[1, 2, 3, 1] = value
    with pytest.raises(ValueError, match=r"at index \(1, 2, 3, 1\), in member 2\. To leave"):
        gpca.many.fit(backend.array(X), per_axis=1)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (TALL, {"per_axis": 2}, "other than the last"),
        (TALL, {"per_axis": (0, -3)}, "distinct axes"),
        (TALL, {"per_axis": (0, 1)}, "no rows"),
        (TALL, {"per_axis": 0.0}, "not an axis"),
        (TALL, {"n_components": 5}, "at most 4"),
        (TALL, {"n_components": 0.9}, "a count of its own"),
        (TALL, {"scale": [1, 2]}, "scale has 2 numbers"),
        (TALL, {"sample_weight": np.ones(7)}, r"shape \(7,\)"),
        (TALL, {"sample_weight": -np.eye(3, 20, 1)}, r"-1.0 at index \(0, 1\)"),
        (TALL, {"differentiable": True}, "torch tensor"),
        (TALL * [1, 1, 1, 1e200], {}, "In member 0: X is too large"),
        (np.ma.masked_equal(TALL, TALL[1, 2, 3]), {}, r"index \(1, 2, 3\)"),
        ([TALL[0], TALL[1, :5]], {}, "as groups"),
        (iter(TALL), {}, r"Moments\.update"),
        (TALL[0, 0], {}, "no rows"),
        (TALL[:, :, :0], {}, "no features"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpca.many.fit(X, **options)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (TALL, {"tol": 1e-17}, "above the tolerance"),
        (TALL, {"sample_weight": np.full((3, 20), 0.051)}, "sum to only 1.02"),
        ((stack(3, 20, 4) / 1e3 + 1e5).astype("f4"), {}, "too coarse"),
        ((TALL * 1e25).astype("f4"), {}, "range of float32"),
        (((TALL * 10).astype("i8") + 2**62).astype(object), {}, "too large for float64|too coarse"),
        ((TALL * [1, 1, 1, 1e-9]).astype("f4"), {"whiten": True}, "whiten to 0"),
    ],
)
def test_the_warnings_of_a_single_fit_are_given_once(X, options, message):
    with pytest.warns(UserWarning, match=message) as caught:
        gpca.many.fit(X, **options)
    assert len({str(warning.message) for warning in caught}) == len(caught)
    assert "members (the first is member" in str(caught[0].message)


def test_a_stack_may_have_no_members():
    models = gpca.many.fit(np.zeros((0, 5, 3)), 2)
    assert models.components.shape == (0, 2, 3)
    assert models.transform(np.zeros((0, 7, 3))).shape == (0, 7, 2)


def test_the_extra_memory_is_bounded():
    X = np.tile(stack(1, 256, 16, dtype=np.float32), (2000, 1, 1))
    _, peak = with_peak_memory(lambda: gpca.many.fit(X, 2))
    assert peak < X.nbytes / 2


def test_members_of_one_row_get_nan_without_centring_too():
    with pytest.warns(gpca.DataWarning, match="3 of 3 members"):
        models = gpca.many.fit(TALL[:, :1], center=False)
    assert np.isnan(models.components).all()


def test_frames_whose_columns_differ_are_not_stacked_by_position():
    pd = pytest.importorskip("pandas")
    frames = [pd.DataFrame(member, columns=list("abcd")) for member in TALL]
    assert_matches_loop(gpca.many.fit(frames), TALL)
    with pytest.raises(ValueError, match="names or order"):
        gpca.many.fit([frames[0], frames[1][list("dcba")]])


@pytest.mark.parametrize("dtype", [np.int64, np.float16])
def test_the_checks_behind_the_warnings_take_bounded_memory_too(dtype):
    X = np.broadcast_to((10 * np.eye(3, 2000)).astype(dtype), (6000, 3, 2000))
    models = gpca.many.fit(X, 1, whiten=True)
    result = models._result._replace(has_int64=dtype is np.int64)
    _, peak = with_peak_memory(lambda: warn_of(result, 1e-5, models._layout))
    assert peak < models._result.mean.nbytes / 2
