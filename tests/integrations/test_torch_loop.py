"""`Moments` inside a training loop: in compiled hooks, and in checkpoints."""

import io
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpca
from tests.reference import normal
from tests.test_moments import assert_summarises

torch = pytest.importorskip("torch")

X = normal(3100, 4, dtype=np.float32)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("factor", [None, 0.5])
def test_a_compiled_hook_traces_nothing_of_gpca(factor):
    moments, graphs, sizes = gpca.Moments(), [], [10, 10, 30, 3000, 50]
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(4, 2))

    def hook(module, inputs, output):
        nonlocal moments
        if factor:
            moments = moments * factor
        moments.update(output)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    network[0].register_forward_hook(hook)
    torch.compiler.reset()
    compiled, frames = torch.compile(network, backend=backend), torch._dynamo.utils.counters
    frames.clear()
    for batch in torch.tensor(X).split(sizes):
        compiled(batch)
    assert frames["frames"]["total"] <= 12, frames  # The network's own, and the hook's.
    assert all("linear" in graph.code for graph in graphs)
    assert_summarises(moments, X, np.repeat((factor or 1.0) ** np.arange(5)[::-1], sizes))


def test_a_checkpoint_holds_moments_and_models_as_tensors():
    moments, file = gpca.Moments().update(X), io.BytesIO()
    model = gpca.fit(moments)
    parts = (bytearray(thing.to_bytes()) for thing in (moments, model))
    torch.save([torch.frombuffer(part, dtype=torch.uint8) for part in parts], file)
    file.seek(0)
    stored_moments, stored_model = torch.load(file)
    assert_summarises(gpca.Moments.from_bytes(stored_moments), X)
    assert_array_equal(gpca.Model.from_bytes(stored_model).components, model.components)
    with pytest.raises(TypeError, match=r"float32.*uint8"):
        gpca.Model.from_bytes(stored_model.float())


def test_the_bytes_may_be_in_any_library_s_array(backend):
    stored = np.frombuffer(gpca.Moments().update(X).to_bytes(), np.uint8)
    assert_summarises(gpca.Moments.from_bytes(backend.array(stored)), X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork.")
def test_a_child_that_is_forked_during_an_update_can_update_too(python):
    code = """
        import os, signal, threading, warnings, numpy, gpca
        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
        moments, started, forked = gpca.Moments(), threading.Event(), threading.Event()

        class Slow:
            def __array__(self, *_, **__):
                started.set()
                forked.wait()
                return numpy.eye(3)

        threading.Thread(target=moments.update, args=[Slow()]).start()
        started.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(moments.update(numpy.eye(3)).n_samples)
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(code) == "3"


def test_a_count_may_be_a_tensor_and_a_dtensor_is_refused_with_its_remedy():
    assert gpca.fit(X, torch.tensor(2)).n_components == 2
    with pytest.raises(TypeError, match="not valid"):
        gpca.fit(X, torch.tensor([1, 2]))
    with pytest.raises(TypeError, match=r"X\.full_tensor\(\)"):
        gpca.fit(torch.tensor(X).as_subclass(type("DTensor", (torch.Tensor,), {})))
