"""Where the GPU overtakes the CPU, and where one solver overtakes another on it."""

import functools
from collections.abc import Iterator

from benchmarks import data, reference, solvers
from benchmarks.bench import Bench
from benchmarks.contenders import ours
from benchmarks.fits import label
from benchmarks.gpu.workloads import make
from benchmarks.measure import Case
from benchmarks.report import Workload
from benchmarks.targets import within_best

_HOST = [(10_000, 20), (1_000_000, 20), (10_000, 100), (100_000, 100), (1_000_000, 100)]
_HOST += [(2_000, 768), (20_000, 768), (200_000, 768)]
_DEVICE = [(200_000, 1_024), (100_000, 4_096), (50_000, 8_192), (4_096, 4_096), (4_096, 100_000)]


def devices(bench: Bench) -> Iterator[Case]:
    for n, d in _HOST:
        X = data.dense(bench.size(n), bench.size(d, least=100))
        exact = reference.variances(X, 10)
        entries = [
            ours(X, exact, bench, f"gpca, {device}", device=device)
            for device in ("auto" if bench.on_gpu else "cpu", "cpu", bench.device)
        ]
        yield Case(f"{label('device', X, 10)}, on the host", entries, within_best(1.25))


def _solvers(n: int, d: int, bench: Bench) -> Iterator[Case]:
    yield from solvers.compare(make(bench, n, d, rank=600), (10, 200), 8_192, bench)


# One workload a shape, so that one too large for the card doesn't take the others with it.
SOLVERS: dict[str, Workload] = {
    f"auto {n:,} × {d:,}": functools.partial(_solvers, n, d) for n, d in _DEVICE
}
