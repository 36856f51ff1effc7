"""Each public way to fit, update and project, against the lines that one would write without it."""

import statistics
from collections.abc import Iterator

from benchmarks.bench import Bench, need
from benchmarks.interfaces import fits, maps, updates
from benchmarks.measure import Case, Contender, Result, Target

_WORST_RATIO, _WORST_QUICK_RATIO, _MEAN_RATIO = 0.8, 0.7, 1.5
_QUICK = 1e-3  # Seconds. The checks of the arguments are a large part of so short a call.


def interfaces(bench: Bench) -> Iterator[Case]:
    need("torch"), need("sklearn"), need("pandas")
    target = Target(
        f"{_WORST_RATIO}× the speed, or {_WORST_QUICK_RATIO}× under 1 ms", _is_met, _mean
    )
    for module in (fits, updates, maps):
        for call in module.calls(bench):
            entries = [
                Contender("gpca", call.ours, call.error, True, call.is_process),
                Contender(call.peer, call.theirs, call.error, True, call.is_process),
            ]
            yield Case(f"`interfaces` {call.name}", entries, target, tolerance=call.tolerance)


def _ratio(results: list[Result]) -> float | None:
    ours, theirs = results
    return None if ours.failure or theirs.failure else theirs.seconds / ours.seconds


def _is_met(results: list[Result]) -> bool | None:
    if (ratio := _ratio(results)) is None:
        return None
    return ratio >= (_WORST_QUICK_RATIO if results[1].seconds < _QUICK else _WORST_RATIO)


def _mean(measured: list[list[Result]]) -> str:
    ratios = [ratio for ratio in map(_ratio, measured) if ratio]
    mean = statistics.geometric_mean(ratios)
    verdict = "met" if mean >= _MEAN_RATIO else "MISSED"
    return f"geometric mean {mean:.2f}× over {len(ratios)} calls, of {_MEAN_RATIO}×: **{verdict}**"
