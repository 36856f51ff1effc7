"""Save the plots of `gpca.plot` to files, with no display."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import gpca
from gpca._cli import cells, outputs
from gpca._cli.messages import Refusal, listing
from gpca._cli.source import Dataset
from gpca._storage import replacing


def check(
    path: Path | None, inputs: Sequence[Path], force: bool, labels: str | None = None
) -> None:
    """Refuse a plot that can't be saved, before the work that it would show."""
    if not path:
        if labels:
            raise Refusal("--labels colours the points of a plot. Pass --plot scores.png too.")
        return
    outputs.check(path, inputs, [".png", ".svg", ".pdf"], force)
    importlib.import_module("gpca.plot")  # It says what to install if matplotlib is absent.


def save(path: Path, draw: Callable[..., object], *arguments: Any) -> None:
    from matplotlib.figure import Figure  # Unlike pyplot, it needs no display.

    figure, kind = Figure(layout="constrained"), path.suffix[1:].lower()
    draw(*arguments, ax=figure.add_subplot())
    with replacing(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=200, metadata={"Creator": outputs.MARK})


def save_scores(path: Path, model: gpca.Model, source: Dataset, labels: Any) -> None:
    """The rows on the first two components. They are read in batches, and never held."""
    save(path, gpca.plot.scores, model, source.values(), labels, (1, 2)[: model.n_components])


def read_labels(source: Dataset) -> Any:
    """The cells of --labels: as numbers if all that are filled hold one, or else as text."""
    if not (name := source.reading.labels):
        return None
    parts = []
    for chunk in source.chunks():
        if name not in chunk.carried:
            raise Refusal(
                f"--labels needs a column that is not a feature, and {name!r} is none of those: "
                f"{listing(list(chunk.carried)) or 'the data has no others'}."
            )
        parts.append(chunk.carried[name].cast(pa.string()))
    text, notation = pa.concat_arrays(parts), source.reading.dialect.notation
    numbers, gaps = notation.read(text), notation.gaps(text)
    if np.isfinite(numbers[~gaps]).all():
        return numbers
    return np.where(cells.matching(text, "^$"), None, text.to_numpy(zero_copy_only=False))
