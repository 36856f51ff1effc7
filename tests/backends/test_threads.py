"""Our threads take the place of BLAS's, whichever BLAS it is."""

import contextlib
import itertools
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from gpca._backends import guarded, threads
from tests.backends.conftest import blas_threads


class PerThreadBlas(threading.local):
    """Like MKL, it gives each new thread the full count, whatever limit another has set."""

    num_threads = 3

    @property
    def lib_controllers(self):
        return [self]

    def set_num_threads(self, count):
        self.num_threads = count

    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits or self.num_threads
        context = contextlib.ExitStack()
        context.callback(self.limit, before)
        return context


def test_each_worker_holds_a_per_thread_blas_to_one_thread(monkeypatch):
    blas = PerThreadBlas()
    monkeypatch.setattr(threads, "_blas", lambda: blas)
    assert threads.spread(lambda run: blas_threads(), range(12), 0) == [{1}] * 3
    assert blas_threads() == {3}


def test_the_real_blas_is_held_in_every_worker_and_then_released(two_blas_threads):
    assert threads.spread(lambda run: blas_threads(), range(12), 0) == [{1}] * 2
    assert blas_threads() == {2}


def test_after_a_hold_in_one_thread_another_can_still_limit_blas(python):
    python("""
import threadpoolctl
from concurrent.futures import ThreadPoolExecutor
from gpca._backends import threads

with ThreadPoolExecutor(1) as pool:
    pool.submit(threads.spread, list, range(12), 0).result()
    with threadpoolctl.threadpool_limits(1, "blas"):
        assert threads._allowed() == 1
""")


def test_under_another_threads_limit_our_threads_do_not_multiply_those_of_blas():
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        runs = pool.submit(threads.spread, lambda run: blas_threads(), range(12), 0).result()
    assert len(runs) == 1 or all(run == {1} for run in runs)


@pytest.mark.parametrize(
    ("environment", "count"),
    [
        ({}, 4),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "0"}, 1),
        ({"OMP_NUM_THREADS": "", "VECLIB_MAXIMUM_THREADS": "64"}, 4),
    ],
)
def test_with_a_blas_that_cannot_be_found_we_use_every_core_allowed(
    monkeypatch, environment, count
):
    nothing = threadpoolctl.ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(threads, "_blas", lambda: nothing)
    monkeypatch.setattr(
        threads, "os", types.SimpleNamespace(environ=environment, cpu_count=lambda: 4)
    )
    runs = threads.spread(list, range(12), 0)
    assert len(runs) == count
    assert [item for run in runs for item in run] == list(range(12))


def test_an_interrupt_at_any_line_of_the_hold_gives_blas_its_threads_back(two_blas_threads):
    spread = guarded(threads.spread)

    def is_interrupted(moment):
        steps = itertools.count()

        def trace(frame, event, argument):
            if frame.f_code.co_filename not in (threads.__file__, contextlib.__file__):
                return None
            if event == "line" and next(steps) == moment:
                raise KeyboardInterrupt
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            spread(list, range(4), 0)
        except KeyboardInterrupt:  # Its traceback keeps any abandoned generator from closing.
            assert blas_threads() == {2}, moment
            return True
        finally:
            sys.settrace(before)
        return False

    assert len(list(itertools.takewhile(is_interrupted, itertools.count()))) > 20
    assert threads.spread(lambda run: blas_threads(), range(12), 0) == [{1}] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_forked_during_another_threads_fit_has_all_of_blas(python):
    code = """
        import os, threading, warnings
        from gpca._backends import threads

        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork beside threads.
        holding, forked, before = threading.Event(), threading.Event(), threads._allowed()

        def hold():
            with threads.taken_from_blas():
                holding.set()
                forked.wait()

        threading.Thread(target=hold).start()
        holding.wait()
        if os.fork():
            forked.set()
            os.wait()
        else:
            runs = threads.spread(list, range(12), 0)
            print(threads._allowed() == len(runs) == before, flush=True)
            os._exit(0)
    """
    assert python(code, OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2") == "True"


@pytest.mark.parametrize("rows", [1, 3, 2001])
def test_a_copy_on_threads_is_whole_and_converts(two_blas_threads, rows):
    source = np.arange(rows * 2500, dtype=">f4").reshape(rows, -1)[:, ::2]
    target = np.empty(source.shape, np.float32)
    threads.copy(target, source)
    np.testing.assert_array_equal(target, source)
