"""The backend selector, and one file per library for what the array API lacks."""

from gpca._backends.base import Array, Engine, HostArray
from gpca._backends.numpy import HOST
from gpca._backends.select import (
    Backend,
    Device,
    available_devices,
    choose_engine,
    device_name,
    engine_of,
    find_engine,
    for_fitting,
    select_backend,
    usable_device,
    warn_of_fallback,
    why_no_gpu,
)

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "Device",
    "Engine",
    "HostArray",
    "available_devices",
    "choose_engine",
    "device_name",
    "engine_of",
    "find_engine",
    "for_fitting",
    "select_backend",
    "usable_device",
    "warn_of_fallback",
    "why_no_gpu",
]
