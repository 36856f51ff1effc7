"""Ctrl-C, at each of the moments when it could leave NumPy's error state changed."""

import contextvars
import itertools
import sys

import numpy as np
import pytest

import gpca
from gpca import diagnostics, interpret
from gpca._backends import engine_of
from tests.reference import normal

X = normal(100, 4)
CALLS = {
    "fit": lambda X, model, moments: gpca.fit(X, "mle", whiten=True),
    "fit of a stream": lambda X, model, moments: gpca.fit(iter([X, X]), 2),
    "transform": lambda X, model, moments: model.transform(X),
    "transform of a row": lambda X, model, moments: model.transform(X[0, :]),
    "transform of batches": lambda X, model, moments: list(model.transform([X, X])),
    "inverse_transform": lambda X, model, moments: model.inverse_transform(X),
    "impute": lambda X, model, moments: model.impute(X),
    "whitened": lambda X, model, moments: model.whitened(ridge=0.1).affine(),
    "truncate": lambda X, model, moments: model.truncate("mle"),
    "t2": lambda X, model, moments: diagnostics.t2(model, X),
    "cos2": lambda X, model, moments: interpret.cos2(model, X),
    "parallel_analysis": lambda X, model, moments: interpret.parallel_analysis(X, repeats=2),
    "bootstrap": lambda X, model, moments: interpret.bootstrap(X, 1, repeats=4, confidence=0.5),
    "many": lambda X, model, moments: gpca.many.fit(X[None, ...], 2)[0],
    "many, transform": lambda X, model, moments: gpca.many.fit(X, 2).transform(X),
    "many, save": lambda X, model, moments: gpca.many.fit(X, 2).to_bytes(),
    "many, sums": lambda X, model, moments: (gpca.many.Moments().update(X) * 0.5).to_bytes(),
    "update": lambda X, model, moments: moments.update(X, np.full(len(X), 2)),
    "mean": lambda X, model, moments: moments.mean,
    "sum": lambda X, model, moments: (moments * 0.5 + moments).covariance(),
    "save": lambda X, model, moments: gpca.Moments.from_bytes(moments.to_bytes()),
    "from_covariance": lambda X, model, moments: gpca.Moments.from_covariance(np.eye(2), 9),
}


def interrupt_at(moment, patch):
    """Interrupt once: on the way out of an `errstate`'s entry, or on the way into its exit."""
    enter, leave, moments = np.errstate.__enter__, np.errstate.__exit__, itertools.count()

    def interrupted_entry(self):
        enter(self)
        if next(moments) == moment:
            raise KeyboardInterrupt

    def interrupted_exit(self, *error):
        if next(moments) == moment:
            raise KeyboardInterrupt
        leave(self, *error)

    patch.setattr(np.errstate, "__enter__", interrupted_entry)
    patch.setattr(np.errstate, "__exit__", interrupted_exit)


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
@pytest.mark.parametrize("call", CALLS)
def test_an_interrupt_leaves_the_error_state_as_it_was(call, backend, monkeypatch):
    def is_interrupted(moment):
        rows = backend.array(X)
        model, moments = gpca.fit(X, whiten=True), gpca.Moments().update(rows)
        np.seterr(over="raise")
        before = np.geterr()
        with monkeypatch.context() as patch:
            interrupt_at(moment, patch)
            try:
                CALLS[call](rows, model, moments)
            except KeyboardInterrupt:
                assert np.geterr() == before, moment
                return True
        return False

    for moment in itertools.count():  # Each try has its own context, so a failure stays in it.
        if not contextvars.copy_context().run(is_interrupted, moment):
            break
    assert moment > 0


def test_an_inner_scope_that_was_abandoned_changes_nothing_when_it_is_collected(backend):
    def states():
        return [sys.modules[name].geterr() for name in ("numpy", "cupyx") if name in sys.modules]

    engine = engine_of(backend.array(X))
    before = states()
    with engine.scope():
        abandoned = engine.scope()
        abandoned.__enter__()  # A traceback keeps it alive for a while.
    del abandoned
    assert states() == before
