"""Experiments on behaviour that CuPy doesn't document. Each yields findings, or raises."""

import contextlib
from collections.abc import Iterator

import numpy as np

import gpca
from benchmarks import data, reference
from benchmarks.bench import Bench, Skip, need
from benchmarks.data import Array
from benchmarks.measure import TOLERANCE


def eigh_of_nan(bench: Bench) -> Iterator[str]:
    for d in (8, bench.size(1_024, least=16)):
        matrix = bench.xp.eye(d) + 1
        matrix[1, 0] = matrix[0, 1] = np.nan
        for policy in ("ignore", "raise"):
            state = need("cupyx").errstate(linalg=policy) if bench.on_gpu else None
            try:
                with state or contextlib.nullcontext():
                    values = bench.xp.linalg.eigh(matrix)[0]
                outcome = f"returns {int(bench.xp.isnan(values).sum())} NaN eigenvalues"
            except np.linalg.LinAlgError:
                outcome = "raises LinAlgError"
            yield f"`eigh` of {d}² with a NaN, under `linalg={policy!r}`, {outcome}"


def many_elements(bench: Bench) -> Iterator[str]:
    """Only the last rows are nonzero: exact answers, which an index that wraps would miss."""
    xp, n, d = bench.xp, bench.size(2**25 + 2**16), 64
    bench.need_room(4 * n * d + 2**31)
    X = xp.zeros((n, d), np.float32)
    X[-256:] = 1
    yield f"{X.size:,} elements, against 2³¹ = {2**31:,}"
    variance = d * 256 * (1 - 256 / n) / (n - 1)
    checks = {
        "gpca.fit": lambda: gpca.fit(X, 1).explained_variance / variance,
        "sum(axis=0)": lambda: X.sum(axis=0) / 256,
        "ones @ X": lambda: xp.ones(n, np.float32) @ X / 256,
        "X @ W": lambda: (X @ xp.ones((d, 2), np.float32))[-256:] / d,
        "X.T @ X": lambda: X.T @ X / 256,
    }
    for name, ratio in checks.items():
        yield _checked(f"`{name}`", ratio(), 1)


def side_stream(bench: Bench) -> Iterator[str]:
    """A tensor still being written on a side stream goes to CuPy and back, and to gpca."""
    if not bench.has_torch():
        raise Skip(f"there is no torch for {bench.device}")
    torch, X = need("torch"), data.dense(bench.size(100_000), 64)
    exact = reference.variances(X, 8)
    source = torch.from_numpy(X).to(bench.device)
    ballast = torch.ones((bench.size(8_192),) * 2, device=bench.device)
    bench.wait()

    def late() -> Array:
        tensor = torch.zeros_like(source)
        for _ in range(10):  # A reader that doesn't wait for this stream sees the zeros.
            ballast @ ballast
        return tensor.copy_(source)

    with torch.cuda.stream(torch.cuda.Stream()) if bench.on_gpu else contextlib.nullcontext():
        for attempt in ("first", "second"):  # Compiling a kernel gives the first time to finish.
            tensor = late()
            doubled = torch.from_dlpack(2 * bench.xp.from_dlpack(tensor))
            if not torch.equal(doubled, 2 * source):
                raise AssertionError("The round trip through DLPack didn't wait for the stream.")
            yield f"The {attempt} round trip through DLPack is exact"
        yield _checked("`gpca.fit`", gpca.fit(late(), 8).explained_variance, exact)


def _checked(name: str, found: Array, exact: Array) -> str:
    error = reference.relative_error(found, exact)
    if not error <= TOLERANCE:
        raise AssertionError(f"{name} errs by {error:.1e}.")
    return f"{name} is right, to {error:.1e}"
