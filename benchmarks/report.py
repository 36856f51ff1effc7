"""Run workloads, and print a Markdown table a case at a time."""

import importlib.metadata
import os
import platform
import re
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import gpca
from benchmarks import targets
from benchmarks.bench import Bench, Skip
from benchmarks.measure import Case, Result, measure

Workload: TypeAlias = Callable[[Bench], Iterator[Case]]

_COLUMNS = ("Workload", "Contender", "Time", "÷ first", "Error", "Extra MiB", "Solver", "Target")
_LIBRARIES = re.compile(
    r"numpy|scipy|scikit-learn|scikit-learn-intelex|torch|dask|dask-ml|pandas|polars|pyarrow|array-api-compat"
    r"|datasets|numba|scanpy|statsmodels|(faiss|cupy|cuml)(-.*)?"
)


def describe(bench: Bench) -> str:
    """The hardware and the library versions."""
    found = {str(package.name).lower(): package for package in importlib.metadata.distributions()}
    names = sorted(name for name in found if _LIBRARIES.fullmatch(name.replace("_", "-")))
    versions = ", ".join(f"{name} {found[name].version}" for name in names)
    lines = [
        *([_card(bench)] if bench.on_gpu else []),
        _processor(),
        f"Python {platform.python_version()}, gpca {gpca.__version__}, {versions}",
    ]
    if bench.scale != 1:
        lines.append(f"**A trial at scale {bench.scale:g}: the targets are for the full size.**")
    return "".join(f"- {line}\n" for line in lines)


def run(workloads: dict[str, Workload], bench: Bench) -> bool:
    """Print the table. Returns whether gpca ran and was accurate throughout, however fast."""
    _print(*_COLUMNS)
    _print(*["---"] * len(_COLUMNS))
    sound = True
    for name, workload in workloads.items():
        try:
            sound &= _run_workload(name, workload, bench)
        except Skip as reason:
            _print(name, f"skipped: {reason}")
        except Exception as error:
            traceback.print_exc()
            _print(name, f"FAILED: {type(error).__name__}")
            sound = False
    return sound


def _run_workload(name: str, workload: Workload, bench: Bench) -> bool:
    measured, target = [], None
    for case in workload(bench):
        measured.append(measure(case, bench))
        _print_case(case, measured[-1])
        target = case.target
    if target and target.overall:
        _print(f"`{name}`", *[""] * (len(_COLUMNS) - 2), target.overall(measured))
    return all(_is_sound(result) for results in measured for result in results)


def _is_sound(result: Result) -> bool:
    if not result.name.startswith("gpca"):
        return True
    return not result.failure and (result.error or 0) <= result.tolerance


def _print_case(case: Case, results: list[Result]) -> None:
    first = results[0]
    goal = f"{case.target.text}: **{targets.verdict(case.target, results)}**" if case.target else ""
    _print(case.name, *_cells(first, first), goal)
    for result in results[1:]:
        _print("", *_cells(result, first))


def _cells(result: Result, first: Result) -> list[str]:
    if result.failure:
        return [result.name, result.failure, "", "", "", ""]
    memory = "–" if result.memory is None else f"{result.memory / 2**20:,.0f}"
    info = result.info
    return [
        result.name,
        _duration(result.seconds),
        "" if result is first or first.failure else f"{result.seconds / first.seconds:.2f}×",
        "–" if result.error is None else f"{result.error:.1e}",
        f"{memory} of {result.bound / 2**20:,.0f}" if result.bound else memory,
        f"{info.solver}, {info.passes} pass{'es' * (info.passes != 1)}, {info.device}"
        if info
        else "",
    ]


def _duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} µs"


def _print(*cells: str) -> None:
    padded = [*cells, *[""] * (len(_COLUMNS) - len(cells))]
    print("|", " | ".join(cell.replace("|", "/") for cell in padded), "|", flush=True)


def _processor() -> str:
    path = Path("/proc/cpuinfo")
    found = path.exists() and re.search(r"model name\s*: (.*)", path.read_text())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{found[1] if found else platform.processor() or platform.machine()}, {cores} cores"


def _card(bench: Bench) -> str:
    runtime = bench.xp.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    return (
        f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"CUDA driver {runtime.driverGetVersion()}, runtime {runtime.runtimeGetVersion()}"
    )
