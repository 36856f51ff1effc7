"""What a training script does: updates of `Moments`, and fits while TF32 is on."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from benchmarks import contenders, data, reference
from benchmarks.bench import Bench, Skip, need
from benchmarks.data import Array
from benchmarks.fits import label
from benchmarks.gpu.workloads import make
from benchmarks.inputs import updating
from benchmarks.measure import Case, Contender
from benchmarks.report import Workload
from benchmarks.targets import faster, within
from gpca._backends import engine_of

_BATCHES, _BATCH_ROWS, _WIDTHS, _K = 16, 8_192, (1_024, 4_096), 64
_SLICED, _IN_DOUBLE = "gpca, in slices", "gpca, in float64"


def cupy_updates(bench: Bench) -> Iterator[Case]:
    for width in _WIDTHS:
        X = make(bench, _BATCHES * _BATCH_ROWS, width)
        yield _updates("CuPy float32", X, reference.variances(X, _K, xp=bench.xp), bench)


def torch_updates(bench: Bench) -> Iterator[Case]:
    for width in _WIDTHS:
        for dtype in ("float32", "bfloat16"):
            X = _tensor(bench, width).to(getattr(need("torch"), dtype))
            exact = reference.variances(bench.xp.from_dlpack(X.float()), _K, xp=bench.xp)
            yield _updates(f"torch {dtype}", X, exact, bench)


def tf32_fits(bench: Bench) -> Iterator[Case]:
    for width in _WIDTHS:
        X, torch = _tensor(bench, width), need("torch")
        exact = reference.variances(bench.xp.from_dlpack(X), _K, xp=bench.xp)
        ours = contenders.ours(X, exact, bench, solver="covariance")
        bare = Contender("bare X.T @ X + eigh", lambda X=X, torch=torch: torch.linalg.eigh(X.T @ X))
        with_tf32 = [_inside(_tf32, entry) for entry in [ours, *_each_way(ours, X, bench), bare]]
        without = dataclasses.replace(ours, name="gpca, with TF32 off")
        yield Case(f"{label('tf32', X, _K)}, torch", [*with_tf32, without])


def _updates(kind: str, X: Array, exact: Array, bench: Bench) -> Case:
    batches, engine = data.blocks(X, len(X) // _BATCHES), engine_of(X)

    def bare(dtype: str) -> Contender:
        def run() -> None:
            for batch in batches:
                cast = engine.cast(batch, getattr(engine.xp, dtype))
                cast.T @ cast

        return Contender(f"bare {dtype} products", run)

    ours = updating(batches, exact)
    ways = _each_way(ours, X, bench)
    single = updating(batches, exact, "gpca, in fewer slices", precision="single")
    # On a card that is quick in float64, the question is whether gpca chose the quicker way.
    target = faster(5, _IN_DOUBLE) if engine.traits.has_slow_double else within(1.1, _SLICED)
    entries = [ours, *ways, single, bare("float32"), bare("float64")]
    return Case(f"{label('update', X, _K)}, {kind}", entries, target)


def _each_way(ours: Contender, X: Array, bench: Bench) -> list[Contender]:
    """gpca with slices forced on and off, whichever it would choose. A CPU has no int8 product."""
    engine = engine_of(X)

    def forced(name: str, *, has_slices: bool) -> Contender:
        traits = dataclasses.replace(engine.traits, has_slices=has_slices)
        named = dataclasses.replace(ours, name=name)
        return _inside(lambda: mock.patch.object(type(engine), "traits", traits), named)

    sliced = [forced(_SLICED, has_slices=True)] if bench.on_gpu else []
    return [*sliced, forced(_IN_DOUBLE, has_slices=False)]


def _inside(context: Callable[[], Any], entry: Contender) -> Contender:
    def run() -> Any:
        with context():
            return entry.run()

    return dataclasses.replace(entry, run=run)


@contextlib.contextmanager
def _tf32() -> Iterator[None]:
    torch = need("torch")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def _tensor(bench: Bench, width: int) -> Any:
    if not bench.has_torch():
        raise Skip(f"there is no torch for {bench.device}")
    return contenders.as_tensor(make(bench, _BATCHES * _BATCH_ROWS, width))


WORKLOADS: dict[str, Workload] = {
    "cupy-updates": cupy_updates,
    "torch-updates": torch_updates,
    "tf32-fits": tf32_fits,
}
