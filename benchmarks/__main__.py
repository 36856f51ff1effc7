"""Time gpca beside its peers, and print a Markdown table."""

import argparse

from benchmarks import everyday, fits, floor, gaps, inputs, many, report, solvers, sparse, vectors
from benchmarks.bench import add_options, from_options
from benchmarks.gpu import workloads as gpu
from benchmarks.interfaces import interfaces

WORKLOADS: dict[str, report.Workload] = {
    "tall": fits.tall,
    "floor": floor.floor,
    "embeddings": fits.embeddings,
    "standardised": fits.standardised,
    "stream": inputs.stream,
    "small": fits.small,
    "tables": many.tables,
    "many": many.many,
    "transform": fits.transform,
    "large": fits.large,
    "wide": fits.wide,
    "cells": sparse.cells,
    "text": sparse.text,
    "million-cells": sparse.million_cells,
    "numba-start": sparse.numba_start,
    "fraction": sparse.fraction,
    "dask": inputs.dask,
    "activations": fits.activations,
    "one-vector": fits.one_vector,
    "tensor": inputs.tensor,
    "frame": inputs.frame,
    "vectors": vectors.vectors,
    "dataset": vectors.dataset,
    "gaps": gaps.gaps,
    "update": inputs.update,
    "memmap": inputs.memmap,
    "scaling": inputs.scaling,
    "auto": solvers.auto,
    "everyday": everyday.everyday,
    "interfaces": interfaces,
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_options(parser, "cpu")
    known = WORKLOADS | gpu.WORKLOADS
    parser.add_argument("workload", nargs="*", help=", ".join(known))
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.workload if name not in known]:
        parser.error(f"no workload {unknown[0]!r}. Choose from {', '.join(known)}")
    bench = from_options(parser, options)
    bench.start()
    print(report.describe(bench))
    names = options.workload or (gpu.WORKLOADS if bench.on_gpu else WORKLOADS)
    return 0 if report.run({name: known[name] for name in names}, bench) else 1


if __name__ == "__main__":
    raise SystemExit(main())
