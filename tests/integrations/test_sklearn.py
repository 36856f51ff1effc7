"""The estimators keep scikit-learn's contract and give its numbers."""

import inspect
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from gpca._backends import why_no_gpu
from gpca._inputs import ArrayTable
from tests.reference import assert_exact, exact, normal, with_singular_values

sklearn = pytest.importorskip("sklearn")

from scipy import sparse, stats  # noqa: E402
from sklearn import decomposition  # noqa: E402
from sklearn.base import clone  # noqa: E402
from sklearn.datasets import load_wine  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import GridSearchCV, train_test_split  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import estimator_checks  # noqa: E402

from gpca import sklearn as wrappers  # noqa: E402
from gpca.sklearn import PCA, IncrementalPCA, TruncatedSVD  # noqa: E402

X, NEW = np.split(normal(230, 6), [200])
X.flags.writeable = False
NAMES = list("abcdef")
SHARED = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_features_in_",
)


@pytest.fixture(params=[PCA, IncrementalPCA])
def kind(request):
    return request.param


def assert_same(ours, theirs, names=SHARED):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-7, 1e-10, err_msg=name)


def in_batches(estimator, rows, cuts=(1, 1, 3, 50)):
    for batch in np.split(rows, cuts):
        estimator.partial_fit(batch)
    return estimator


# The contract


@pytest.mark.filterwarnings("ignore:Every score is -inf")  # One check has redundant columns.
@estimator_checks.parametrize_with_checks(
    [PCA(), IncrementalPCA(), PCA(1, whiten=True, scale="standard"), TruncatedSVD()]
)
def test_the_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, TruncatedSVD])
def test_the_checks_of_names_and_output_pass(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


def test_the_arguments_are_scikit_learns_and_two_more(kind):
    ours = inspect.signature(kind).parameters
    theirs = inspect.signature(getattr(decomposition, kind.__name__)).parameters
    assert list(ours) == [*theirs, "device", "scale"]
    for name, parameter in theirs.items():
        assert (ours[name].default, ours[name].kind) == (parameter.default, parameter.kind)


def test_every_fitted_attribute_and_method_is_there(kind):
    theirs = getattr(decomposition, kind.__name__)(2).fit(X)
    ours = kind(2).fit(X)
    assert not [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)]
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_an_unfitted_estimator_says_so(kind):
    assert not hasattr(kind(), "components_")
    for method in ("transform", "inverse_transform", "score"):
        with pytest.raises(NotFittedError):
            getattr(kind(), method)(X)


def test_a_failed_fit_leaves_no_stale_result(kind):
    estimator = kind(5).fit(X)
    with pytest.raises(ValueError, match="n_components=5"):
        estimator.fit(X[:, :3])
    assert not hasattr(estimator, "components_")


def test_fitted_attributes_cannot_drift_from_the_transform(kind):
    estimator = kind().fit(X)
    with pytest.raises(AttributeError):
        estimator.mean_ = np.zeros(6)
    with pytest.raises(ValueError, match="read-only"):
        estimator.components_[0] *= -1


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 7},
        {"n_components": False},
        {"whiten": "zca"},
        {"scale": [1]},
        {"device": "x"},
    ],
)
def test_a_bad_argument_is_refused_by_the_first_fit(options):
    for fit in (PCA(**options).fit, IncrementalPCA(**options).partial_fit):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            fit(X)


def test_without_scikit_learn_the_error_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import gpca; gpca.sklearn"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError" in run.stderr
    assert 'pip install ".[sklearn]"' in run.stderr


# The numbers


@pytest.mark.parametrize("count", [None, 1, 3, 6, 0.8, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_attributes_and_scores_are_scikit_learns(kind, count, whiten):
    ours = kind(count, whiten=whiten).fit(X)
    theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
    assert_same(ours, theirs)
    scores = theirs.transform(NEW)
    assert_allclose(ours.transform(NEW), scores, atol=1e-9)
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@pytest.mark.parametrize("rows", [X, X[:5]], ids=["tall", "wide"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_density_is_scikit_learns_without_whitening(kind, rows, count, whiten):
    ours = kind(count, whiten=whiten).fit(rows)
    theirs = decomposition.PCA(count, svd_solver="full").fit(rows)
    assert_same(ours, theirs)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-12)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)
    assert_allclose(ours.score_samples(NEW), theirs.score_samples(NEW))
    assert ours.score(NEW) == pytest.approx(theirs.score(NEW))


def test_no_components_is_the_spherical_model():
    ours, theirs = PCA(0).fit(X), decomposition.PCA(0).fit(X)
    assert_same(ours, theirs)
    assert ours.transform(NEW).shape == (30, 0)
    assert pickle.loads(pickle.dumps(ours)).score(NEW) == pytest.approx(theirs.score(NEW))


@pytest.mark.parametrize("count", [2, 6])
def test_with_scaling_the_density_is_in_the_units_of_the_data(kind, count):
    ours, scaler = kind(count, scale="standard").fit(X), StandardScaler().fit(X)
    theirs = decomposition.PCA(count).fit(scaler.transform(X))
    assert_allclose(ours.transform(NEW), theirs.transform(scaler.transform(NEW)), atol=1e-9)
    covariance = theirs.get_covariance() * np.outer(scaler.scale_, scaler.scale_)
    assert_allclose(ours.get_covariance(), covariance, atol=1e-12)
    assert_allclose(ours.get_precision() @ covariance, np.eye(6), atol=1e-9)
    law = stats.multivariate_normal(scaler.mean_, covariance)
    assert_allclose(ours.score_samples(NEW), law.logpdf(NEW))


@pytest.mark.parametrize(
    ("kind", "dtype", "small"),
    [(PCA, np.float32, 1e-4), (PCA, np.float64, 1e-9), (IncrementalPCA, np.float64, 5e-5)],
)
def test_a_tiny_noise_variance_is_not_lost_by_subtraction(kind, dtype, small):
    rows = with_singular_values(500, 8, [3, 2, *small * np.linspace(1, 2, 6)]).astype(dtype)
    noise = exact(rows).variances[2:].mean()
    assert_allclose(kind(2).fit(rows).noise_variance_, noise, rtol=1e-3)


@pytest.mark.parametrize("count", [None, 6])
def test_a_singular_covariance_has_no_density(kind, count):
    estimator = kind(count).fit(np.column_stack([X, X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]]))
    assert estimator.noise_variance_ == 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        estimator.get_precision()
    with pytest.warns(RuntimeWarning, match="singular"):
        assert estimator.score(np.ones((1, 8))) == -np.inf


def test_float32_data_far_from_zero_is_exact(kind):
    rows = (X + 10_000).astype(np.float32)
    assert_exact(kind(3).fit(rows).model_, rows)


def test_arguments_that_tune_an_approximation_change_nothing():
    options = {"tol": 0.5, "iterated_power": 0, "n_oversamples": 1, "random_state": 3}
    tuned = PCA(2, svd_solver="randomized", copy=False, **options).fit(X)
    assert_array_equal(tuned.components_, PCA(2).fit(X).components_)
    with pytest.raises(ValueError, match="svd_solver"):
        PCA(svd_solver="ful").fit(X)


def test_whitening_can_be_switched_on_after_the_fit(kind):
    scores = kind(3).fit(X).set_params(whiten=True).transform(X)
    assert_allclose(np.cov(scores.T), np.eye(3), atol=1e-9)


def test_an_axis_below_the_precision_of_the_data_whitens_to_zero_with_a_warning(kind):
    rows = (X * [1, 1, 1e-20, 1, 1, 1]).astype(np.float32)
    with pytest.warns(gpca.DataWarning, match="n_components=5") as caught:
        estimator = kind(whiten=True).fit(rows)
    assert [warning.filename for warning in caught] == [__file__]
    noisy = rows + np.float32(1e-7)
    for each in (estimator, pickle.loads(pickle.dumps(estimator))):
        scores = each.transform(noisy)
        assert_array_equal(scores[:, 5], 0)
        assert_allclose(scores[:, :5], kind(5, whiten=True).fit(rows).transform(noisy), atol=1e-5)
        assert_allclose(each.inverse_transform(scores), rows, atol=1e-5)
    assert_allclose(estimator.explained_variance_, kind().fit(rows).explained_variance_)
    assert estimator.explained_variance_[5] > 0
    assert estimator.components_.dtype == np.float64
    later = kind().fit(rows).set_params(whiten=True)
    with pytest.warns(gpca.DataWarning):
        assert_array_equal(later.transform(noisy), estimator.transform(noisy))


# Inputs


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_dense_answer(kind, form):
    rows = np.where(X > 0.3, X, 0)
    ours, dense = kind(3).fit(form(rows)), PCA(3).fit(rows)
    assert_same(ours, dense)
    assert_allclose(ours.transform(form(rows)), dense.transform(rows), atol=1e-9)
    assert_allclose(ours.score_samples(form(rows)), dense.score_samples(rows))
    assert_same(IncrementalPCA(3).partial_fit(form(rows[:9])).partial_fit(form(rows[9:])), dense)


def test_any_array_gives_its_own_kind(kind, backend):
    rows, reference = backend.array(X), PCA(3).fit(X)
    estimator = kind(3).fit(rows)
    assert_same(estimator, reference)
    scores = estimator.transform(rows)
    assert type(scores) is type(rows) is type(estimator.inverse_transform(scores))
    assert_allclose(backend.host(scores), reference.transform(X), atol=1e-9)
    assert estimator.score(rows) == pytest.approx(reference.score(X))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_gives_a_writable_array(kind, library):
    module, columns = pytest.importorskip(library), dict(zip(NAMES, X.T.copy(), strict=True))
    frame = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    estimator, reference = kind(2).fit(frame), PCA(2).fit(X)
    scores = estimator.transform(frame)
    assert type(scores) is np.ndarray
    assert scores.flags.writeable
    assert_allclose(scores, reference.transform(X), atol=1e-9)
    assert_allclose(estimator.score_samples(frame), reference.score_samples(X))


def test_the_index_in_an_arrow_table_is_no_feature():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    table = pa.Table.from_pandas(pd.DataFrame(X, np.arange(200) ** 2, NAMES))
    assert_same(PCA().fit(table), PCA().fit(X))


def test_labels_that_are_not_strings_are_places(kind):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X, columns=np.linspace(0, 1, 6))
    scores = kind(2).fit(frame).transform(pd.DataFrame(X, columns=range(6)[::-1]))
    assert_allclose(scores, PCA(2).fit_transform(X), atol=1e-9)
    assert frame.columns[-1] == 1.0


def test_pandas_output_keeps_the_index_and_can_be_inverted():
    frame = pytest.importorskip("pandas").DataFrame(X, np.arange(200)[::-1], NAMES)
    estimator = PCA().set_output(transform="pandas")
    scores = estimator.fit_transform(frame)
    assert scores.index.equals(frame.index)
    assert_allclose(estimator.inverse_transform(scores), X, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_located_even_in_a_column_with_no_weight(kind, form, value, word):
    rows = np.column_stack([X, np.zeros(200)])
    fitted = kind(2).fit(rows)
    rows[7, 6] = value
    for method in (kind().fit, fitted.transform, fitted.score_samples):
        with pytest.raises(ValueError, match=f"{word} at row 7, column 6") as caught:
            method(form(rows))
        assert "missing=" not in str(caught.value)


def test_a_column_with_no_values_is_named_at_once(kind):
    with pytest.raises(ValueError, match=r"no values in column 0.*numpy.delete"):
        kind().fit(np.insert(X, 0, np.nan, axis=1))


def test_masked_entries_are_not_read_as_data(kind):
    with pytest.raises(ValueError, match="masked"):
        kind().fit(np.ma.masked_greater(X, 1))


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, TruncatedSVD])
@pytest.mark.parametrize("form", ["array", "list", "tuple", "one masked row", "dask"])
def test_a_mask_is_refused_in_any_form_and_the_advice_is_right(kind, form):
    masked = np.ma.array(X, copy=True)
    masked[7, 2] = np.ma.masked
    if form == "dask":
        rows = pytest.importorskip("dask.array").from_array(masked, 50, asarray=False)
    else:
        forms = {"list": list(masked), "tuple": tuple(masked), "array": masked}
        rows = forms.get(form, [*X[:7].tolist(), masked[7], *X[8:]])
    fitted = kind(6).fit(np.delete(X, 7, axis=0))
    partial_fit = getattr(kind(), "partial_fit", kind().fit_transform)
    for method in (kind().fit, partial_fit, fitted.transform, fitted.inverse_transform):
        with pytest.raises(ValueError, match=r"masked.*compress_rows\(numpy.ma.array\(X\)\)"):
            method(rows)
    advised = np.ma.compress_rows(np.ma.array(rows.compute() if form == "dask" else rows))
    assert_allclose(kind(6).fit(advised).components_, fitted.components_)


def test_the_data_is_not_copied(kind):
    rows = np.random.default_rng(0).integers(0, 255, (2**17, 64), np.uint8)
    tracemalloc.start()
    kind(2).fit(rows).transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows.nbytes  # Less than a float32 copy.


def test_fitting_and_transforming_read_the_data_once_each(kind, monkeypatch):
    rows, sizes, read = normal(20_000, 6), [], ArrayTable.read

    def spy(*arguments):
        sizes.append(len(block := read(*arguments)))
        return block

    monkeypatch.setattr(ArrayTable, "read", spy)
    kind(2).fit_transform(rows)
    assert sum(sizes) < 2.1 * len(rows)


# Devices


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_without_a_gpu_cuda_falls_back_with_a_warning(kind, method):
    if not why_no_gpu():
        pytest.skip("there is a GPU")
    estimator = kind(2, device="cuda")
    with pytest.warns(gpca.FallbackWarning) as given:
        getattr(estimator, method, estimator.fit)(X)
    assert len(given) == 1  # Any later warning is an error.
    assert_allclose(estimator.transform(X), PCA(2).fit_transform(X), atol=1e-9)
    assert np.isfinite(estimator.score(X) + estimator.inverse_transform(X[:, :2])).all()


@pytest.mark.gpu
def test_cuda_fits_on_the_gpu_and_returns_host_arrays(kind):
    estimator, reference = kind(2, device="cuda").fit(X), PCA(2).fit(X)
    assert estimator.model_.info.device.startswith("cuda")
    assert_allclose(estimator.transform(X), reference.transform(X), atol=1e-9)
    assert estimator.score(X) == pytest.approx(reference.score(X))


@pytest.mark.gpu
def test_an_unpickled_stream_returns_to_its_gpu():
    stream = pickle.loads(pickle.dumps(IncrementalPCA(device="cuda").partial_fit(X)))
    assert stream.partial_fit(NEW).model_.info.device.startswith("cuda")


# Batches


@pytest.mark.parametrize("scale", [None, "standard", "minmax", np.arange(1.0, 7)])
def test_batches_of_any_size_give_the_whole_fit(scale):
    stream = in_batches(IncrementalPCA(3, scale=scale), X)
    assert_same(stream, PCA(3, scale=scale).fit(X))
    assert_allclose(stream.var_, X.var(axis=0))


def test_with_every_component_the_stream_is_scikit_learns():
    ours, theirs = IncrementalPCA().fit(X), decomposition.IncrementalPCA().fit(X)
    names = (*SHARED, "var_", "n_samples_seen_", "batch_size_")
    assert_same(ours, theirs, names)
    assert_same(ours.partial_fit(NEW), theirs.partial_fit(NEW), names)
    assert_same(ours.fit(NEW), theirs.fit(NEW), names)


def test_a_stream_is_decomposed_only_when_it_is_read(monkeypatch):
    calls = []
    monkeypatch.setattr(wrappers, "_fit", lambda *a, **k: calls.append(1) or gpca.fit(*a, **k))
    stream = in_batches(IncrementalPCA(2), X)
    assert (stream.n_samples_seen_, len(calls)) == (200, 0)
    stream.transform(X), stream.score(X)
    assert len(calls) == 1


def test_a_stream_with_too_few_rows_asks_for_more():
    with pytest.raises(NotFittedError, match=r"seen 2 row\(s\) and needs 3"):
        IncrementalPCA(3).partial_fit(X[:2]).transform(X)


def test_a_refused_batch_changes_nothing():
    stream = IncrementalPCA(2).partial_fit(X)
    for batch, word in ((NEW * np.nan, "NaN"), (NEW[:, :5], "features")):
        with pytest.raises(ValueError, match=word):
            stream.partial_fit(batch)
    assert_same(stream, PCA(2).fit(X))


def test_a_pickled_stream_resumes():
    stream = pickle.loads(pickle.dumps(IncrementalPCA(2, device="cpu").partial_fit(X[:70])))
    assert_same(stream.partial_fit(X[70:]), PCA(2).fit(X))


def test_wide_data_is_fitted_without_a_covariance_and_takes_no_more_batches():
    rows = normal(8, 50_000)
    estimator = IncrementalPCA(2).fit(rows)
    assert_exact(estimator.model_, rows)
    assert_allclose(estimator.var_, rows.var(axis=0))
    with pytest.raises(ValueError, match="too wide"):
        estimator.partial_fit(rows)


# With the rest of scikit-learn


def test_the_wine_pipeline_gets_50_of_54_right(kind):
    rows, labels = load_wine(return_X_y=True)
    train, test, y_train, y_test = train_test_split(
        rows, labels, test_size=0.3, stratify=labels, random_state=0
    )
    pipeline = make_pipeline(kind(2, scale="standard"), LogisticRegression()).fit(train, y_train)
    for each in (
        pipeline,
        pickle.loads(pickle.dumps(pipeline)),
        clone(pipeline).fit(train, y_train),
    ):
        assert np.sum(each.predict(test) == y_test) == 50


def test_a_grid_search_by_likelihood_gives_scikit_learns_scores(kind):
    ours, theirs = (
        GridSearchCV(estimator, {"n_components": [1, 3, 5]}, cv=3).fit(X).cv_results_
        for estimator in (kind(), decomposition.PCA())
    )
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])
