"""Principal component analysis on a GPU or a CPU: fast, and never silently wrong."""

from gpca._backends import Backend, available_devices, select_backend
from gpca._fit import fit
from gpca._model import Model, load
from gpca._moments import Moments
from gpca._warnings import AccuracyWarning, FallbackWarning

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "Backend",
    "FallbackWarning",
    "Model",
    "Moments",
    "available_devices",
    "fit",
    "load",
    "select_backend",
]
