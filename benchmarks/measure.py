"""Time the contenders of one case in turn."""

import contextlib
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gpca
from benchmarks import memory
from benchmarks.bench import Bench, Skip

TOLERANCE = 1e-5


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    error: Callable[[Any], float] | None = None  # Of what `run` returns.
    own_allocator: bool = False
    is_process: bool = False  # Whether `run` starts another process, whose memory isn't seen.

    @property
    def is_peer(self) -> bool:
        return not self.name.startswith("gpca")


@dataclass
class Result:
    name: str
    times: list[float] = field(default_factory=list)
    error: float | None = None
    memory: int | None = None
    bound: int | None = None
    info: Any = None  # `Model.info`, for a fit by gpca.
    failure: str | None = None
    loops: int = 1
    tolerance: float = TOLERANCE

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@dataclass(frozen=True)
class Target:
    text: str
    is_met: Callable[[list[Result]], bool | None]  # None if there is no rival to judge by.
    overall: Callable[[list[list[Result]]], str] | None = (
        None  # Of all a workload's cases together.
    )


@dataclass(frozen=True)
class Case:
    name: str
    contenders: list[Contender]  # Ratios and the target are about the first.
    target: Target | None = None
    bound: int | None = None  # Replaces the usual memory bound.
    tolerance: float = TOLERANCE


def measure(case: Case, bench: Bench) -> list[Result]:
    results = [Result(contender.name, tolerance=case.tolerance) for contender in case.contenders]
    pairs = list(zip(case.contenders, results, strict=True))
    for contender, result in pairs:
        with _guard(contender, result, bench):
            _warm_up(contender, result, bench)
    for _ in range(bench.repeats):
        for contender, result in pairs:
            if not result.failure and sum(result.times) < bench.patience:
                time.sleep(1.5 * bench.moment)  # Until the last contender's threads stop spinning.
                with _guard(contender, result, bench):
                    result.times.append(seconds(contender.run, bench, result.loops))
    results[0].bound = case.bound or results[0].bound
    return results


def seconds(run: Callable[[], Any], bench: Bench, loops: int = 1) -> float:
    bench.wait()
    start = time.perf_counter()
    for _ in range(loops):
        run()
    bench.wait()
    return (time.perf_counter() - start) / loops


def _warm_up(contender: Contender, result: Result, bench: Bench) -> None:
    """Untimed runs, which also give the error and the memory."""
    for _ in range(2):  # The first call pays for imports and buffers; a slow one hardly notices.
        with memory.watch(bench) as peak:
            start = time.perf_counter()
            answer = contender.run()
            bench.wait()
            spent = time.perf_counter() - start
        if spent > 1 or contender.is_process:
            break
    if spent < 5 * bench.moment:  # Watching the memory slowed it, so time it afresh.
        loops = math.ceil(bench.moment / min(seconds(contender.run, bench) for _ in range(3)))
        # A loop has no pauses, so of two like runs the looped one would meet spinning threads.
        result.loops = loops if loops > 10 else 1
    if contender.is_process:
        result.times += [spent] * (spent > bench.patience)  # Watching did nothing to slow it.
    elif not contender.own_allocator or memory.sees_compiled_code(bench):
        result.memory = peak.size
    if contender.error:
        result.error = contender.error(answer)
    if isinstance(answer, gpca.Model):
        result.info = answer.info
        shape = answer.n_samples, answer.n_features, answer.n_components
        result.bound = None if bench.on_gpu else memory.bound(*shape, answer.info.solver)


@contextlib.contextmanager
def _guard(contender: Contender, result: Result, bench: Bench) -> Iterator[None]:
    """Record a contender's failure, so that the others still run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", gpca.FallbackWarning)
            if contender.is_peer:
                warnings.simplefilter("ignore")
            yield
    except Skip as reason:
        result.failure = f"skipped: {reason}"
    except Exception as error:
        result.failure = f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    if result.failure:
        bench.release()
