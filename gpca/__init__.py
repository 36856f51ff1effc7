"""Principal component analysis on a GPU or a CPU: fast, and never silently wrong.

`fit` takes rows and returns a `Model`, which projects them. `Moments` summarises rows that arrive
in batches, and `fit` takes one of those too. The work is three steps, written against the array
API. Read `_direct.py` first: it takes all three, for a small table or a stack of them. Each step
has a package, which also takes it in blocks, for data that is large or sparse:

    _covariance/      step 1: one pass over the rows, for their mean and covariance
    _decomposition/   step 2: the variances and components, each with a bound on its error
    _projection/      step 3: the map from rows to scores, and back

Beneath them, `_inputs/` turns any kind of data into blocks of rows, and `_backends/` holds what
differs between NumPy, CuPy and torch. Above them are the leaves of `_LEAVES`, which are imported
only when used, and the command in `_cli/`. `docs/architecture.md` has the whole map.
"""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from gpca import _legacy
from gpca._backends import Backend, available_devices, select_backend
from gpca._fit import fit
from gpca._model import Model, load
from gpca._moments import Moments
from gpca._warnings import AccuracyWarning, DataWarning, FallbackWarning

__version__ = "0.4.0"

_legacy.alias_moved_modules()

_LEAVES = ("anndata", "diagnostics", "interpret", "many", "plot", "sklearn", "torch", "xarray")

__all__ = [
    "AccuracyWarning",
    "Backend",
    "DataWarning",
    "FallbackWarning",
    "Model",
    "Moments",
    "available_devices",
    "fit",
    "load",
    "select_backend",
]


def __getattr__(name: str) -> _ModuleType:
    """Import a module that needs an optional library only when it is used."""
    if name not in _LEAVES:
        hint = ". Use gpca.fit(X, k), or the estimator gpca.sklearn.PCA." if name == "PCA" else ""
        raise AttributeError(f"module 'gpca' has no attribute {name!r}{hint}")
    return _import_module(f"gpca.{name}")
