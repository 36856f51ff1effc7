"""Every public call that takes a tensor breaks the graph of a compiled function, and is right."""

import logging

import numpy as np
import pytest

import gpca
from tests.reference import normal

torch = pytest.importorskip("torch")
pytest.importorskip("pandas")
pytest.importorskip("matplotlib").use("agg")

X = torch.tensor(normal(60, 4))


def packed(thing):
    return torch.frombuffer(bytearray(thing.to_bytes()), dtype=torch.uint8)


def points(ax):
    from matplotlib import pyplot

    pyplot.close(ax.figure)
    return np.asarray(ax.dataLim.get_points())


# Each is given the rows, and a model and models that have never been used.
CALLS = {
    "fit": lambda x, *_: gpca.fit(x, 2).components,
    "transform": lambda x, model, _: model.transform(x),
    "inverse_transform": lambda x, model, _: model.inverse_transform(x[:, :2]),
    "impute": lambda x, model, _: model.impute(x),
    "from_bytes": lambda x, model, _: gpca.Model.from_bytes(packed(model)).transform(x),
    "update": lambda x, *_: (gpca.Moments().update(x) * 0.5).covariance(),
    "from_covariance": lambda x, *_: gpca.Moments.from_covariance(x.T.cov(), 60).covariance(),
    "select_backend": lambda x, *_: len(gpca.select_backend(like=x).name),
    "many.fit": lambda x, *_: gpca.many.fit(x[None], 2).whitened().truncate(1).singular_values,
    "many.update": lambda x, *_: gpca.many.fit(gpca.many.Moments().update(x[None])).mean,
    "many.transform": lambda x, _, models: models.inverse_transform(models.transform(x[None])),
    "t2": lambda x, model, _: gpca.diagnostics.t2(model, x),
    "spe": lambda x, model, _: gpca.diagnostics.spe(model, x),
    "spe_limit": lambda x, model, _: gpca.diagnostics.spe_limit(model, x, 0.9),
    "cos2": lambda x, model, _: gpca.interpret.cos2(model, x),
    "contributions": lambda x, model, _: gpca.interpret.contributions(model, x),
    "correlations": lambda x, model, _: gpca.interpret.correlations(model, x, x[:, :1]),
    "rotation": lambda x, model, _: gpca.interpret.rotate(model).transform(x),
    "bootstrap": lambda x, *_: gpca.interpret.bootstrap(x + 9 * x[:, :1], 1, repeats=40).ratios,
    "cross_validate": lambda x, *_: gpca.interpret.cross_validate(x, 2).errors,
    "parallel_analysis": lambda x, *_: gpca.interpret.parallel_analysis(x, repeats=20).thresholds,
    "PCA": lambda x, *_: gpca.sklearn.PCA(2).fit(x).score_samples(x),
    "IncrementalPCA": lambda x, *_: gpca.sklearn.IncrementalPCA(2).partial_fit(x).transform(x),
    "TruncatedSVD": lambda x, *_: gpca.sklearn.TruncatedSVD(2).fit_transform(x),
    "plot.scores": lambda x, model, _: points(gpca.plot.scores(model, x)),
    "plot.biplot": lambda x, model, _: points(gpca.plot.biplot(model, x)),
    "plot.axes": lambda x, *_: points(gpca.plot.axes(gpca.fit(x[:, :2]), x[:, :2])),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_inside_a_compiled_function_runs_as_plain_python(name, caplog):
    traced = []

    def backend(graph, inputs):
        traced.extend(node.meta.get("stack_trace") or "" for node in graph.graph.nodes)
        return graph.forward

    def step(x, model, models):
        return CALLS[name](x * 2, model, models)

    torch.compiler.reset()
    due, found = (
        function(X, gpca.fit(X, 2), gpca.many.fit(X[None], 2))
        for function in (step, torch.compile(step, backend=backend))
    )
    np.testing.assert_allclose(np.asarray(found), np.asarray(due), rtol=1e-9, atol=1e-12)
    assert traced
    assert not [trace for trace in traced if gpca.__path__[0] in trace]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("tracer", ["export", "functionalize"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, model, _: model.transform(x),
        lambda x, _, models: models.transform(x[None]),
        lambda x, _, models: x - models.mean,
        lambda x, _, models: gpca.diagnostics.spe(models, x[None]),
    ],
    ids=["transform", "many.transform", "many.mean", "many.spe"],
)
def test_a_model_keeps_no_stand_in_from_a_trace(call, tracer):
    used, fresh = ((gpca.fit(X, 2), gpca.many.fit(X[None], 2)) for _ in range(2))
    x = X.clone().requires_grad_()

    class Caller(torch.nn.Module):
        def forward(self, x):
            return call(x, *used)

    if tracer == "export":
        torch.export.export(Caller(), (x,))
    else:
        torch.func.functionalize(Caller())(x)
    assert call(x, *used).tolist() == call(x, *fresh).tolist()


@pytest.mark.parametrize("transform", ["functionalize", "grad", "vmap"])
@pytest.mark.parametrize("name", ["fit", "update", "many.fit", "many.update"])
def test_a_fit_inside_a_function_transform_is_refused(name, transform):
    with pytest.raises(TypeError, match="Make this call outside it"):
        getattr(torch.func, transform)(CALLS[name])(X[None] if transform == "vmap" else X)
