import pytest
import threadpoolctl

from gpca._backends import threads


def blas_threads():
    return {library.num_threads for library in threads._blas().lib_controllers}


@pytest.fixture
def two_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS can't be set to two threads")
        yield
