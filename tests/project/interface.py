"""Describe the public interface as plain data, so that a release's can be stored and compared."""

import importlib
import inspect

import numpy as np

_CLASSES = ["Backend", "Model", "Moments"]
_FUNCTIONS = ["available_devices", "fit", "load", "select_backend"]
_LEAVES = ["anndata", "diagnostics", "interpret", "many", "plot", "sklearn", "torch", "xarray"]


def signatures():
    """Each public name, with its parameters as [name, kind, default], or None for a property."""
    gpca = importlib.import_module("gpca")
    things = {f"gpca.{name}": getattr(gpca, name) for name in _CLASSES + _FUNCTIONS}
    for leaf in _LEAVES:
        module = importlib.import_module(f"gpca.{leaf}")
        things |= {f"gpca.{leaf}.{name}": getattr(module, name) for name in module.__all__}
    for name, thing in list(things.items()):
        if inspect.isclass(thing):
            things |= {f"{name}.{member}": getattr(thing, member) for member in _members(thing)}
    return {name: _parameters(thing) if callable(thing) else None for name, thing in things.items()}


def flags():
    """Each command, with every spelling of its options and whether the option takes a value."""
    typer = importlib.import_module("typer.main")
    group = typer.get_command(importlib.import_module("gpca._cli.commands").app)
    return {
        name: {
            spelling: not option.is_flag
            for option in command.params
            for spelling in (*option.opts, *option.secondary_opts)
            if spelling.startswith("-")
        }
        for name, command in {"": group, **group.commands}.items()
    }


def dtypes():
    """The dtype of what each call returns, for data of each dtype."""
    gpca = importlib.import_module("gpca")
    found = {}
    for dtype in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64"):
        X = np.random.default_rng(0).integers(0, 4, (40, 5)).astype(dtype)
        model, estimator = gpca.fit(X, 2), gpca.sklearn.PCA(2).fit(X)
        results = {
            "components": model.components,
            "explained_variance": model.explained_variance,
            "mean": model.mean,
            "transform": model.transform(X),
            "inverse_transform": model.inverse_transform(model.transform(X)),
            "impute": model.impute(X),
            "t2": gpca.diagnostics.t2(model, X),
            "spe": gpca.diagnostics.spe(model, X),
            "Moments.covariance": gpca.Moments().update(X).covariance(),
            "PCA.components_": estimator.components_,
            "PCA.transform": estimator.transform(X),
            "TruncatedSVD.fit_transform": gpca.sklearn.TruncatedSVD(2).fit_transform(X),
        }
        found[dtype] = {name: str(result.dtype) for name, result in results.items()}
    return found


def _members(cls):
    ours = (base for base in cls.__mro__ if base.__module__.startswith("gpca"))
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_")})


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]
