"""The fixtures that cross each numerical test with every backend and every solver."""

import importlib
import importlib.util
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import numpy as np
import pytest

from gpca._backends import engine_of, why_no_gpu
from tests import standin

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


_NOT_A_GPU = "CuPy is a stand-in that runs on the CPU: these are NOT results from a GPU"


def pytest_addoption(parser):
    parser.addoption(
        "--standin", action="store_true", help="run the gpu tests on an imitation of CuPy"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "hardware: a gpu test that the stand-in can't run")
    if config.getoption("standin"):
        if os.environ.get("GPCA_REQUIRE_GPU"):
            raise pytest.UsageError("GPCA_REQUIRE_GPU is set, and the stand-in is not a GPU.")
        standin.install()


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "standin" and not config.getoption("standin")) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("standin"):  # The other tests expect the machine as it really is.
        config.hook.pytest_deselected(items=[i for i in items if not i.get_closest_marker("gpu")])
        items[:] = [item for item in items if item.get_closest_marker("gpu")]


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("standin"):
        terminalreporter.write_sep("!", _NOT_A_GPU)


def pytest_runtest_setup(item):
    if item.get_closest_marker("hardware") and item.config.getoption("standin"):
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if os.environ.get("GPCA_REQUIRE_GPU"):
            pytest.fail(f"A GPU is required, but {reason}.")
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On the stand-in, a race between streams fails a test even if its numbers came out right."""
    standin.machine.hazards.clear()
    result = yield
    assert not standin.machine.hazards
    return result


@pytest.fixture
def python(request):
    """Run code in a new interpreter, with the same CuPy as this one, and return what it prints."""

    def run(code, *, cupy=True, **environment):
        if not cupy:
            start = "import sys; from tests.standin import NoCupy; sys.meta_path[:0] = [NoCupy]"
        elif request.config.getoption("standin"):
            start = "from tests import standin; standin.install()"
        else:
            start = ""
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", f"{start}\n{textwrap.dedent(code)}"],
            cwd=request.config.rootpath,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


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
