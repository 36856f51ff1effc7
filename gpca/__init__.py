"""Principal component analysis on a GPU or a CPU: fast, and never silently wrong.

    >>> import gpca
    >>> X = [[1, 1], [2, 3], [3, 2], [4, 4]]
    >>> model = gpca.fit(X, 1)  # Add device="cuda" for a GPU.
    >>> model.explained_variance_ratio.round(3), model.transform(X).shape
    (array([0.9]), (4, 1))

`fit` takes rows and returns a `Model`, which projects them. `Moments` summarises rows that arrive
in batches, and `fit` takes one of those too. These modules are imported when they are first used:

    many           a PCA for each table of a stack
    torch          a model as a layer, and sums across ranks
    sklearn        scikit-learn's estimators
    diagnostics    which rows are odd
    interpret      what the components mean, and how sure they are
    plot           figures
    anndata        single cells
    xarray         fields on a grid

To read the source, start with `docs/architecture.md`.
"""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gpca import _legacy
from gpca._backends import Backend, available_devices, select_backend
from gpca._fit import fit
from gpca._model import Model, load
from gpca._moments import Moments
from gpca._warnings import AccuracyWarning, DataWarning, FallbackWarning

if _TYPE_CHECKING:
    from gpca import anndata as anndata
    from gpca import diagnostics as diagnostics
    from gpca import interpret as interpret
    from gpca import many as many
    from gpca import plot as plot
    from gpca import sklearn as sklearn
    from gpca import torch as torch
    from gpca import xarray as xarray

__version__ = "0.4.2"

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


def __dir__() -> list[str]:
    return sorted({*globals(), *_LEAVES})


def __getattr__(name: str) -> _ModuleType:
    """Import a module that needs an optional library only when it is used."""
    if name not in _LEAVES:
        hint = ". Use gpca.fit(X, k), or the estimator gpca.sklearn.PCA." if name == "PCA" else ""
        raise AttributeError(f"module 'gpca' has no attribute {name!r}{hint}")
    return _import_module(f"gpca.{name}")
