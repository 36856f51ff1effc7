"""What each release stored still opens, and the calls written against it still work.

The files in data/released-0.1 were written by commit fd8689f, those in data/released-0.2 by commit
6c8fbb7, and those in data/released-0.3 by commit 225fcbe. They are never written again.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.project import interface


class Release:
    def __init__(self, version):
        self.folder = Path(__file__).parents[1] / "data" / f"released-{version}"
        self.values = self.json("values")

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def unpickled(self, name):
        return pickle.loads((self.folder / f"{name}.pickle").read_bytes())


FIRST, SECOND, THIRD = Release("0.1"), Release("0.2"), Release("0.3")
X = np.array(FIRST.values["X"])  # Every release fitted the same rows.
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 9 == 0, np.nan, X)
STACK = np.stack([X, X[:, ::-1] ** 2])


@pytest.fixture(params=[FIRST, SECOND, THIRD], ids=["0.1", "0.2", "0.3"])
def release(request):
    return request.param


@pytest.fixture(params=[SECOND, THIRD], ids=["0.2", "0.3"])
def later(request):
    return request.param


@pytest.fixture
def every_leaf():
    for library in ("anndata", "matplotlib", "sklearn", "torch", "typer", "xarray"):
        pytest.importorskip(library)


def test_a_model_and_its_info_open(release):
    model = release.unpickled("model")
    assert (model.feature_names, model.whiten) == (tuple("abcd"), True)
    assert model.info == release.unpickled("info")
    assert_allclose(model.transform(X), release.values["model"], rtol=1e-12)


def test_moments_open_and_take_more_rows(release):
    for moments, rows in (
        (release.unpickled("moments"), np.vstack([X, X])),
        (release.unpickled("moments-empty"), X),
    ):
        assert_allclose(moments.update(X).covariance(), np.cov(rows.T), rtol=1e-12)
    assert_allclose(gpca.fit(release.unpickled("moments"), scale="minmax").scale, np.ptp(X, axis=0))


def test_estimators_open_and_carry_on(release):
    pytest.importorskip("sklearn")
    assert_allclose(release.unpickled("pca").transform(X), release.values["pca"], rtol=1e-12)
    assert_allclose(
        release.unpickled("pca").score_samples(X), release.values["pca log-density"], rtol=1e-12
    )
    assert_allclose(release.unpickled("pca-unfitted").fit(X).scale_, X.std(axis=0))
    halfway = release.unpickled("incremental-halfway").partial_fit(X[7:])
    for estimator in (release.unpickled("incremental-fitted"), halfway):
        assert_allclose(estimator.transform(X), release.values["incremental"], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "k", "whiten", "scores"),
    [("projection", 2, True, "model"), ("projection-zca", 3, "zca", "zca")],
)
def test_a_projection_and_its_state_dict_open(release, name, k, whiten, scores):
    torch = pytest.importorskip("torch")
    other = gpca.torch.Projection(gpca.fit(X**2, k, whiten=whiten))
    other.load_state_dict(torch.load(release.folder / f"{name}-state.pt"))
    for layer in (release.unpickled(name), other):
        assert_allclose(layer(torch.tensor(X)).numpy(), release.values[scores], rtol=1e-9)


def test_pickled_functions_and_classes_are_todays(release, every_leaf):
    homes = [gpca, *(getattr(gpca, leaf) for leaf in gpca._LEAVES)]
    for thing in release.unpickled("names"):
        assert any(getattr(home, thing.__name__, None) is thing for home in homes), thing


def test_every_released_call_is_still_accepted(release, every_leaf):
    today = interface.signatures()
    # The layer's default axis was -1, and is now the one that was fitted.
    today["gpca.torch.Projection"][1][2] = "-1"
    for name, released in release.json("signatures").items():
        if released is None:
            assert today[name] is None, name
            continue
        positional = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]
        assert today[name][: len(positional)] == positional, name
        if name == "gpca.plot.control_chart":  # Its `robust` now follows `fitted` by default.
            released = [[*p[:2], "None"] if p[0] == "robust" else p for p in released]
        added = [parameter for parameter in today[name] if parameter not in released]
        assert len(today[name]) - len(added) == len(released), name
        assert all(default is not None for _, _, default in added), name


def test_every_released_command_keeps_its_flags(release, every_leaf):
    today = interface.flags()
    for command, flags in release.json("flags").items():
        assert flags.items() <= today[command].items(), command


def test_every_released_call_returns_the_same_dtype(later, every_leaf):
    assert interface.dtypes() == later.json("dtypes")


@pytest.mark.parametrize("name", ["ridge", "mean", "impute"])
def test_models_that_need_format_2_open_from_a_file_and_a_pickle(later, name):
    for model in (gpca.load(later.folder / f"{name}.npz"), later.unpickled(name)):
        rows = X if name == "ridge" else GAPPY
        assert_allclose(model.transform(rows), later.values[name], rtol=1e-9)


def test_faded_moments_open_with_their_weights(later):
    for moments in (gpca.Moments.load(later.folder / "faded.npz"), later.unpickled("faded")):
        weights = np.repeat([0.5, 1], len(X))
        expected = np.cov(np.vstack([X, 2 * X]).T, aweights=weights, ddof=0)
        assert (moments.n_samples, moments.total_weight) == (2 * len(X), weights.sum())
        assert_allclose(moments.covariance() * (1 - 1 / weights.sum()), expected, rtol=1e-12)


def test_a_truncated_svd_opens(later):
    pytest.importorskip("sklearn")
    assert_allclose(later.unpickled("truncated").transform(X), later.values["truncated"])


def test_a_rotation_and_a_parallel_analysis_open(later):
    pytest.importorskip("pandas")
    rotation, analysis = later.unpickled("rotation"), later.unpickled("parallel-analysis")
    assert_allclose(rotation.transform(X), later.values["rotation"], rtol=1e-9)
    assert_allclose(analysis.thresholds, later.values["thresholds"], rtol=1e-12)


def test_moments_of_float32_products_open_with_their_error():
    model = gpca.fit(gpca.Moments.load(THIRD.folder / "single.npz"), 3)
    assert_allclose(model.explained_variance, THIRD.values["single"], rtol=1e-12)
    assert model.info.error > 1e-7


def test_an_imputing_rotation_and_the_error_bars_open():
    pytest.importorskip("pandas")
    rotation = THIRD.unpickled("rotation-imputing")
    assert_allclose(rotation.transform(GAPPY), THIRD.values["rotation-imputing"], rtol=1e-9)
    assert_allclose(THIRD.unpickled("bootstrap").variances, THIRD.values["bootstrap"])
    assert_allclose(THIRD.unpickled("cross-validation").errors, THIRD.values["cross-validation"])


def test_many_models_and_moments_open_from_a_file_and_a_pickle():
    for models in (
        gpca.many.load(THIRD.folder / "many-models.npz"),
        THIRD.unpickled("many-models"),
    ):
        assert_allclose(models.transform(STACK), THIRD.values["many"], rtol=1e-9)
    twice = gpca.many.fit(np.tile(STACK, (2, 1))).explained_variance
    for moments in (
        gpca.many.load(THIRD.folder / "many-moments.npz"),
        THIRD.unpickled("many-moments"),
        THIRD.unpickled("many-moments-empty").update(STACK),
    ):
        assert_allclose(gpca.many.fit(moments.update(STACK)).explained_variance, twice, rtol=1e-9)


def test_a_projection_of_many_models_and_its_state_dict_open():
    torch = pytest.importorskip("torch")
    other = gpca.torch.Projection(gpca.many.fit(STACK**2, 2, whiten=True))
    other.load_state_dict(torch.load(THIRD.folder / "projection-many-state.pt"))
    for layer in (THIRD.unpickled("projection-many"), other):
        assert_allclose(layer(torch.tensor(STACK)).numpy(), THIRD.values["many"], rtol=1e-9)


def test_eofs_open():
    xarray = pytest.importorskip("xarray")
    field = xarray.DataArray(X.reshape(-1, 2, 2), {"y": [10, 20], "x": [1, 2]}, ["t", "y", "x"])
    assert_allclose(THIRD.unpickled("eof").transform(field), THIRD.values["eof"], rtol=1e-9)
