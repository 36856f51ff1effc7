"""The fixtures that cross each numerical test with every backend and every solver."""

import importlib
import importlib.util
import os
from dataclasses import dataclass

import numpy as np
import pytest

from gpca._backends import engine_of, why_no_gpu

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "gpca",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=12,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("gpca")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if os.environ.get("GPCA_REQUIRE_GPU"):
            pytest.fail(f"A GPU is required, but {reason}.")
        pytest.skip(reason)


@dataclass(frozen=True)
class Backend:
    name: str

    def array(self, values):
        """A copy of host values, as this backend's array."""
        values = np.array(values)
        if self.name == "strict":
            strict = pytest.importorskip("array_api_strict")
            return strict.asarray(values, device=strict.Device("device1"))
        if self.name == "torch":
            return pytest.importorskip("torch").from_numpy(values)
        if self.name == "cupy":
            return importlib.import_module("cupy").asarray(values)
        values.flags.writeable = self.name != "readonly"
        return values

    def host(self, array):
        return engine_of(array).to_host(array)


@pytest.fixture(
    params=["numpy", "readonly", "strict", "torch", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def backend(request):
    return Backend(request.param)


@pytest.fixture(params=["covariance", "gram", "krylov"])
def solver(request):
    return request.param
