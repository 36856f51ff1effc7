"""A pytest plugin that gives scikit-learn's own tests gpca's `PCA` in place of theirs."""

import scipy
import sklearn.decomposition

import gpca.sklearn

sklearn.decomposition.PCA = gpca.sklearn.PCA

# The tests of what gpca does differently, each with the start of its row in docs/scikit-learn.md.
DIFFERENCES = {
    "test_pca_dtype_preservation": "Fitted arrays",
    "test_pca_score": "`get_covariance`, `get_precision` and `score` with `whiten=True`",
    "test_n_components_none": "`n_components=None` with ARPACK",
    "test_n_components_mle_error": "A request that one `svd_solver` can't serve",
    "test_sparse_pca_solver_error": "A request that one `svd_solver` can't serve",
    "test_pca_validation": "A request that one `svd_solver` can't serve",
    "test_fit_mle_too_few_samples": "The wording of errors",
    "test_pca_svd_solver_auto": "Private attributes",
}


def pytest_collection_modifyitems(items):
    assert all(item.module.PCA is gpca.sklearn.PCA for item in items)
    items[:] = [item for item in items if item.originalname not in DIFFERENCES]
    if scipy.__version__.startswith("1.13."):  # With it, their own class fails these too.
        items[:] = [item for item in items if "array_api" not in item.name]
