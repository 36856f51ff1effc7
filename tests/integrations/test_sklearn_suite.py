"""scikit-learn's installed tests of `PCA` pass on gpca's, but for the documented differences."""

import functools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpca
from tests.reference import exact, normal

sparse = pytest.importorskip("scipy.sparse")


def test_their_own_tests_pass_on_our_class(python, request, tmp_path):
    (tmp_path / "none.ini").touch()  # Their tests don't run under our settings.
    printed = python(f"""
        import pytest, sys, warnings
        warnings.resetwarnings()
        theirs = ["--pyargs", "sklearn.decomposition.tests.test_pca", "--rootdir", r"{tmp_path}"]
        plugins = ["-p", "tests.integrations.swap_pca", "-p", "no:cacheprovider"]
        status = pytest.main([*theirs, *plugins, "-c", r"{tmp_path / "none.ini"}", "-q"])
        print("status", int(status), *sys.modules[plugins[1]].DIFFERENCES.values(), sep="\\n")
    """)
    report, _, outcome = printed.rpartition("status\n")
    status, *differences = outcome.splitlines()
    assert status == "0", report
    assert int(re.search(r"(\d+) passed", report)[1]) > 250
    page = (request.config.rootpath / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
    assert [row for row in differences if f"| {row}" not in page] == []


@pytest.mark.parametrize("svd_solver", ["full", "covariance_eigh", "arpack"])
@pytest.mark.parametrize("shape", [(5000, 1000), (600, 3000), (900, 250)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_exact_solver_gives_exact_axes(svd_solver, shape, dtype):
    X, truth = table(shape, dtype)
    pca = gpca.sklearn.PCA(10, svd_solver=svd_solver).fit(X)
    assert_allclose(pca.components_, truth.components[:10], atol=1e-12)


@functools.lru_cache(maxsize=1)
def table(shape, dtype):
    X = normal(*shape, dtype=dtype)
    return X, exact(X)


def test_arpack_gives_exact_axes_of_sparse_data_centred_or_not():
    X = sparse.random(3000, 1500, 0.01, "csr", random_state=0) @ sparse.diags(
        np.arange(1, 1501) ** -0.5
    )
    pca = gpca.sklearn.PCA(5, svd_solver="arpack").fit(X)
    svd = gpca.sklearn.TruncatedSVD(5, algorithm="arpack").fit(X)
    assert pca.model_.info.solver == "krylov"
    assert_allclose(pca.components_, exact(X.toarray()).components[:5], atol=1e-12)
    assert_allclose(svd.components_, exact(X.toarray(), center=False).components[:5], atol=1e-12)
