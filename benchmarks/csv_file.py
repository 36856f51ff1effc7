"""`gpca fit` beside pandas + scikit-learn on a tall and a wide CSV file.

    python -m benchmarks.csv_file [--size-gb 1] [--only wide]

Each runs as a whole process, imports included, as it would for a user. It needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

COMPONENTS = 10
BLOCK_ROWS = 5000
WIDE_SHAPE = (50, 40_000)  # Samples by genes.
PEER = """
import json, sys
import pandas
from sklearn.decomposition import PCA

model = PCA(int(sys.argv[2])).fit(pandas.read_csv(sys.argv[1]))
print(json.dumps({"explained_variance": model.explained_variance_.tolist()}))
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    variances: np.ndarray


def write_tall(path: Path, size: float, width: int) -> tuple[int, np.ndarray]:
    """Write seeded rows. Return their number, and the exact variances of the values as written."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((width, width)))[0]
    mixing, mean = axes / np.sqrt(np.arange(1, width + 1))[:, None], rng.standard_normal(width)
    rows, sums, products = 0, np.zeros(width), np.zeros((width, width))
    line = ",".join(["%.6f"] * width) + "\n"
    with path.open("w") as file:
        file.write(",".join(f"x{j}" for j in range(width)) + "\n")
        while file.tell() < size:
            block = (rng.standard_normal((BLOCK_ROWS, width)) @ mixing + mean).round(6)
            file.write(line * BLOCK_ROWS % tuple(block.ravel().tolist()))
            block -= mean
            rows, sums, products = (
                rows + BLOCK_ROWS,
                sums + block.sum(0),
                products + block.T @ block,
            )
    covariance = (products - np.outer(sums, sums) / rows) / (rows - 1)
    return rows, np.linalg.eigvalsh(covariance)[::-1][:COMPONENTS]


def write_wide(path: Path, rows: int, width: int) -> np.ndarray:
    """Write seeded rows. Return the exact variances of the values as written."""
    rng = np.random.default_rng(0)
    spread = 1 / np.sqrt(np.arange(1, rows + 1))[:, None]
    X = (5 + spread * rng.standard_normal((rows, width))).round(3)
    np.savetxt(path, X, "%.3f", ",", header=",".join(f"x{j}" for j in range(width)), comments="")
    X -= X.mean(axis=0)
    return np.linalg.eigvalsh(X @ X.T / (rows - 1))[::-1][:COMPONENTS]


def measure(*arguments: str) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"A run ended with status {process.returncode}.\n{errors.read()}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(seconds, peak, np.array(json.load(output)["explained_variance"]))


def compare(path: Path, shape: tuple[int, int], exact: np.ndarray, repeats: int) -> np.ndarray:
    """Print each contender's figures. Return gpca's time and memory as shares of the peer's."""
    k = str(COMPONENTS)
    print(f"{path.stat().st_size / 1e6:,.0f} MB, {shape[0]:,} × {shape[1]:,}, k = {k}")
    commands = {
        "gpca fit": ("-m", "gpca", "fit", str(path), "-k", k, "--json"),
        "pandas + scikit-learn": ("-c", PEER, str(path), k),
    }
    # Taking turns spreads any drift in the machine's speed over both.
    turns = [[measure(*each) for each in commands.values()] for _ in range(repeats)]
    print(f"{'':22}{'median s':>10}{'peak MB':>10}{'error':>10}")
    figures = []
    for name, runs in zip(commands, zip(*turns, strict=True), strict=True):
        seconds = np.median([run.seconds for run in runs])
        peak = max(run.peak_bytes for run in runs)
        error = max(np.abs(run.variances / exact - 1).max() for run in runs)
        print(f"{name:22}{seconds:10.2f}{peak / 1e6:10.0f}{error:10.1e}")
        figures.append(np.array([seconds, peak]))
    return figures[0] / figures[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=["tall", "wide"])
    parser.add_argument("--size-gb", type=float, default=1.0, help="of the tall file")
    parser.add_argument("--columns", type=int, default=50, help="of the tall file")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.size_gb <= 0 or options.columns < COMPONENTS or options.repeats < 1:
        parser.error(f"Pass a positive size and repeats, and at least {COMPONENTS} columns.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        if options.only != "wide":
            rows, exact = write_tall(path, options.size_gb * 1e9, options.columns)
            seconds, memory = compare(path, (rows, options.columns), exact, options.repeats)
            print(f"gpca takes {seconds:.2f} of the time (target: at most 1)")
            print(f"and {memory:.2f} of the memory (target: at most 0.25, at 1 GB)\n")
        if options.only != "tall":
            exact = write_wide(path, *WIDE_SHAPE)
            seconds, memory = compare(path, WIDE_SHAPE, exact, options.repeats)
            print(f"gpca takes {seconds:.2f} of the time and {memory:.2f} of the memory")
            print("(targets: at most 1)")


if __name__ == "__main__":
    main()
