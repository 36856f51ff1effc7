"""The stand-in catches the mistakes that it is there to catch."""

import inspect
import types

import cupy
import cupyx
import numpy as np
import pytest

from gpca._backends import HOST
from gpca._backends import cupy as backend
from tests.standin import machine

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "mistake",
    [
        lambda device, host: device + host,
        lambda device, host: host * device,
        lambda device, host: host @ device,
        lambda device, host: device @ host,
        lambda device, host: device.__setitem__(slice(None), host),
        lambda device, host: host.__setitem__(slice(None), device),
        lambda device, host: cupy.concatenate([device, host]),
        lambda device, host: np.asarray(device),
    ],
)
def test_host_and_device_operands_do_not_mix(mistake):
    with pytest.raises(TypeError):
        mistake(cupy.eye(2), np.eye(2))


def test_work_runs_on_the_current_device_and_views_stay_on_theirs():
    with cupy.cuda.Device(1):
        array = cupy.eye(2)
    assert (array[:1].T.device.id, cupy.eye(2).device.id) == (1, 0)
    with pytest.raises(ValueError, match="current device is 0"):
        array @ array


def test_a_solver_fails_silently_unless_told_to_raise(monkeypatch):
    assert np.isnan(cupy.linalg.cholesky(-cupy.eye(2)).get()).all()
    monkeypatch.setattr(machine.settings, "solver_fails", True)
    assert np.isnan(cupy.linalg.eigh(cupy.eye(2))[0].get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.eigh(cupy.eye(2))


def test_freed_memory_stays_in_the_pool_and_counts_as_free():
    pool, engine = cupy.get_default_memory_pool(), backend.CupyEngine(0)
    pool.free_all_blocks()
    before = engine.free_memory()
    array = cupy.empty(2**20, np.uint8)
    assert engine.free_memory() == before - 2**20
    del array
    assert (cupy.cuda.Device().mem_info[0], engine.free_memory()) == (before - 2**20, before)


def streamed(source):
    """Stream six blocks through a backend built from this source. Return the sum and the races."""
    module = types.ModuleType("mutant")
    exec(source, vars(module))
    total = cupy.zeros((4, 3))
    for block in module.CupyEngine(0).stream((np.full((4, 3), 2.0**i) for i in range(6)), HOST):
        total += block
    total, hazards = total.get(), list(machine.hazards)
    machine.hazards.clear()
    return total, hazards


def without(statement):
    source = inspect.getsource(backend)
    assert source.count(f" {statement}") == 1
    return source.replace(f" {statement}", " pass")


def test_the_real_upload_loop_has_no_race():
    total, hazards = streamed(inspect.getsource(backend))
    assert (total == 63).all()
    assert not hazards


@pytest.mark.parametrize(
    ("statement", "hazard"),
    [
        ("self.uploaded.synchronize()", "Pinned memory changed"),
        ("copy.synchronize()", "Pinned memory is freed"),
        ("self.consumed.record(compute)", "Device memory is used"),
        ("slot.consumed.record(compute)", "Device memory is used"),
        ("copy.wait_event(self.consumed)", "Device memory is used"),
        ("self.uploaded.record(copy)", "Device memory is used"),
        ("compute.wait_event(self.uploaded)", "Device memory is used"),
    ],
)
def test_removing_any_wait_from_the_upload_loop_is_caught(statement, hazard):
    _, hazards = streamed(without(statement))
    assert any(found.startswith(hazard) for found in hazards)


def test_a_block_read_before_its_upload_holds_the_wrong_data():
    total, _ = streamed(without("compute.wait_event(self.uploaded)"))
    assert not (total == 63).any()
