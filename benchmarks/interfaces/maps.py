"""Projections: by a model, a layer, a stack's models, an estimator and the command."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpca
from benchmarks.bench import Bench, installed, need
from benchmarks.interfaces.call import Call, all_against, rows, size, tensor
from benchmarks.reference import to_host

_MATMUL = "subtract, and `matmul`"
_POLARS = """
import sys, numpy, polars
model = numpy.load(sys.argv[1])
scores = (polars.read_csv(sys.argv[2]).to_numpy() - model["mean"]) @ model["components"].T
polars.DataFrame(scores).write_csv(sys.argv[3])
"""


def calls(bench: Bench) -> Iterator[Call]:
    for n, d, k in (8_192, 768, 64), (32, 128, 16):
        X = tensor(bench, max(n, 2_000), d)
        model, X = gpca.fit(X, k), X[:n]
        yield from _model(model, X)
        yield from _layer(model, X)
    yield from _models(tensor(bench, 8, 12, 1_024, 64), 16)
    X = rows(bench, 20_000, 100)
    yield from _estimator(X, 10)
    yield _frame(need("pandas").DataFrame(X).add_prefix("x"), 10)
    if installed("polars") and installed("typer"):
        yield from _command(rows(bench, 600_000, 40), 5)


def _like(X: Any, *arrays: Any) -> list[Any]:
    return [X.new_tensor(to_host(array)) for array in arrays]


def _model(model: gpca.Model, X: Any) -> Iterator[Call]:
    (mean, V), shape = _like(X, model.mean, model.components), f"{size(X)} to {model.n_components}"
    exact = (to_host(X) - model.mean) @ model.components.T
    scores, rebuilt = X.new_tensor(exact), exact @ model.components + model.mean

    def spe() -> Any:
        centred = X - mean
        return (centred - centred @ V.T @ V).square().sum(1)

    yield Call(
        f"`transform`, tensor {shape}",
        lambda: model.transform(X),
        _MATMUL,
        lambda: (X - mean) @ V.T,
        all_against(exact),
    )
    yield Call(
        f"`inverse_transform`, tensor {shape}",
        lambda: model.inverse_transform(scores),
        "`matmul`, and add",
        lambda: scores @ V + mean,
        all_against(rebuilt),
    )
    yield Call(
        f"`spe`, tensor {shape}",
        lambda: gpca.diagnostics.spe(model, X),
        "the same in torch",
        spe,
        all_against(np.sum((to_host(X) - rebuilt) ** 2, axis=1)),
    )


def _layer(model: gpca.Model, X: Any) -> Iterator[Call]:
    torch, layer = need("torch"), gpca.torch.Projection(model)
    linear = torch.nn.Linear(model.n_features, model.n_components).requires_grad_(False)
    linear.weight.data, linear.bias.data = _like(X, *model.affine())
    yield Call(
        f"`Projection`, tensor {size(X)} to {model.n_components}",
        lambda: layer(X),
        "`nn.Linear`",
        lambda: linear(X),
        all_against((to_host(X) - model.mean) @ model.components.T),
    )


def _models(X: Any, k: int) -> Iterator[Call]:
    models = gpca.many.fit(X, k, per_axis=1)
    mean, V = models.mean[:, None], models.components
    exact = (X.double() - mean.double()) @ V.double().mT
    scores, shape = exact.float(), f"tensor {size(X)} to {k}"
    yield Call(
        f"`Models.transform`, {shape}",
        lambda: models.transform(X),
        _MATMUL,
        lambda: (X - mean) @ V.mT,
        all_against(exact),
    )
    yield Call(
        f"`Models.inverse_transform`, {shape}",
        lambda: models.inverse_transform(scores),
        "`matmul`, and add",
        lambda: scores @ V + mean,
        all_against(exact @ V.double() + mean),
    )


def _estimator(X: Any, k: int) -> Iterator[Call]:
    ours, theirs = gpca.sklearn.PCA(k).fit(X), need("sklearn.decomposition").PCA(k).fit(X)
    for some in X, X[:1]:
        yield Call(
            f"`PCA({k}).transform`, {size(some)}",
            lambda some=some: ours.transform(some),
            "scikit-learn",
            lambda some=some: theirs.transform(some),
            all_against((some - ours.mean_) @ ours.components_.T),
        )


def _frame(X: Any, k: int) -> Call:
    model, theirs = gpca.fit(X, k), need("sklearn.decomposition").PCA(k).fit(X)
    theirs.set_output(transform="pandas")
    return Call(
        f"`transform`, pandas frame {size(X)} to {k}",
        lambda: model.transform(X),
        "scikit-learn",
        lambda: theirs.transform(X),
        all_against((X.to_numpy() - model.mean) @ model.components.T),
    )


def _command(X: Any, k: int) -> Iterator[Call]:
    polars = need("polars")
    with tempfile.TemporaryDirectory() as folder:
        table, model, plain = (Path(folder, name) for name in ("x.csv", "model.npz", "plain.npz"))
        polars.DataFrame(X).write_csv(table, float_precision=5)
        fitted = gpca.fit(frame := polars.read_csv(table), k)
        fitted.save(model)
        np.savez(plain, mean=fitted.mean, components=fitted.components)
        error = all_against((frame.to_numpy() - fitted.mean) @ fitted.components.T)

        def run(name: str, *arguments: Any) -> Path:
            (out := Path(folder, name)).unlink(missing_ok=True)
            subprocess.run([sys.executable, *arguments, out], check=True, capture_output=True)
            return out

        yield Call(
            f"`gpca transform`, CSV file {size(X)} to {k}, as a process",
            lambda: run("ours.csv", "-m", "gpca", "transform", model, table, "-o"),
            "Polars, and a product",
            lambda: run("theirs.csv", "-c", _POLARS, plain, table),
            lambda path: error(polars.read_csv(path).to_numpy()),
            is_process=True,
        )
