"""The fixtures that cross each numerical test with every backend and every solver."""

import collections
import importlib
import importlib.util
import math
import os
import random
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import numpy as np
import pytest

from gpca._backends import engine_of, why_no_gpu
from tests.activations import activations as activations
from tests.emulator import is_enabled as is_emulated
from tests.emulator import races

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


_NOT_A_GPU = "CUDA is emulated on the CPU: these are NOT results from a GPU"
_HIDE_CUPY = "import sys; from tests.no_cupy import NoCupy; sys.meta_path.insert(0, NoCupy)"


def pytest_addoption(parser):
    text = "run this fraction of each test's cases, and at least one. It is always the same ones."
    parser.addoption("--sample", type=float, default=1.0, metavar="FRACTION", help=text)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "emulator" in item.fixturenames:
            item.add_marker("gpu")
    yield  # Here `-m` and `-k` select.
    kept = _sample([item for item in items if not _is_repeat(item)], config.getoption("sample"))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _is_repeat(item):
    """On a GPU, "auto" is one of the other solvers."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    is_of_fixture = "solver" in parameters and not any(
        "solver" in mark.args[0] for mark in item.iter_markers("parametrize")
    )
    is_auto = is_of_fixture and parameters["solver"] == "auto"
    return is_auto and any(map(item.get_closest_marker, ["gpu", "torch_cuda"]))


def _sample(items, fraction):
    """Some cases of each test. They are drawn, since every nth could miss a whole backend."""
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    return {
        item
        for test, group in cases.items()
        for item in random.Random(test).sample(group, math.ceil(fraction * len(group)))
    }


def pytest_terminal_summary(terminalreporter):
    if is_emulated():
        terminalreporter.write_sep("!", _NOT_A_GPU)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if os.environ.get("GPCA_REQUIRE_GPU") or is_emulated():
            pytest.fail(f"A GPU is required, but {reason}.")
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On the emulator, a race between streams fails a test even if its numbers came out right."""
    races.found.clear()
    result = yield
    assert not races.found
    return result


@pytest.fixture
def emulator():
    """`tests.emulator.control`, to count the work asked of CUDA, change the card or break it."""
    if not is_emulated():
        pytest.skip("needs the emulator: run `nox -s emulated`")
    control = importlib.import_module("tests.emulator.control")
    yield control
    control.restore()


@pytest.fixture(params=[2, 64], ids=["fast-float64", "slow-float64"])
def card(request, emulator):
    """Each kind of emulated card, as the number of times that float64 is slower on it."""
    emulator.change(float64_ratio=request.param)
    return request.param


@pytest.fixture
def python(request):
    """Run code in a new interpreter, with the same CuPy as this one, and return what it prints."""

    def run(code, *, cupy=True, **environment):
        start = "" if cupy else _HIDE_CUPY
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
        values.flags.writeable = {"numpy": True, "readonly": False}[self.name]
        return values

    def host(self, array):
        return engine_of(array).to_host(array)


_TORCH_CUDA = [pytest.param(name, marks=pytest.mark.torch_cuda) for name in ("rtx", "rtx-tf32")]


@pytest.fixture(
    params=[
        *("numpy", "readonly", "strict", "torch"),
        pytest.param("cupy", marks=pytest.mark.gpu),
        *_TORCH_CUDA,
    ]
)
def backend(request, monkeypatch):
    if request.param.startswith("rtx"):
        pytest.importorskip("torch")
        mock_cuda = importlib.import_module("tests.mock_cuda")
        mock_cuda.take_over(monkeypatch, tf32=request.param.endswith("tf32"))
        return Backend("torch")
    return Backend(request.param)


@pytest.fixture(params=["auto", "covariance", "gram", "krylov"])
def solver(request):
    """On a CPU, "auto" fits the tests' small tables directly, with no solver."""
    return request.param
