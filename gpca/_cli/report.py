"""What the commands print: for people, or as JSON."""

import dataclasses
import json
import textwrap
from typing import Any

import numpy as np

from gpca._cli.messages import counted, listing, printable
from gpca._cli.source import Source
from gpca._model import Model

_SHOWN_COMPONENTS = 20
_STRONGEST = 3
_ATTRIBUTES = (
    "n_components", "n_features", "n_samples", "feature_names", "whiten", "total_variance",
    "explained_variance", "explained_variance_ratio", "singular_values", "components", "loadings",
    "mean", "scale",
)  # fmt: skip


def of_source(source: Source) -> str:
    """How many rows, and which columns, were used."""
    tally, features, aside = source.tally, source.columns.features, source.columns.aside
    size = f"{counted(tally.used, 'row')} and {counted(len(features), 'column')}"
    lines = [f"Used {size}: {listing(features)}"]
    for reason in dict.fromkeys(aside.values()):
        names = [name for name in aside if aside[name] == reason]
        lines.append(f"Set aside ({reason}): {listing(names)}")
    if tally.dropped:
        lines.append(f"Dropped {counted(tally.dropped, 'row')} with a missing value.")
    if tally.empty:
        lines.append(f"Skipped {counted(tally.empty, 'empty row')}.")
    if source.header_in_doubt:
        lines.append("The first line was read as data. If it holds the names, pass --header.")
    return "\n".join(map(_wrapped, lines))


def of_model(model: Model) -> str:
    size = f"{counted(model.n_samples, 'row')} and {counted(model.n_features, 'column')}"
    names = f": {listing(model.feature_names)}" if model.feature_names else "."
    return _wrapped(f"Fitted on {size}{names}")


def table(model: Model, names: Any = None) -> str:
    """Each component's variance, and the features that weigh most in it."""
    names = names or model.feature_names or range(model.n_features)
    ratios, k = model.explained_variance_ratio, model.n_components
    cumulative = np.cumsum(ratios)
    lines = [f"{'':6}{'variance':>11}{'ratio':>8}{'cumulative':>12}  strongest features"]
    for i in range(k) if k <= _SHOWN_COMPONENTS + 2 else [*range(_SHOWN_COMPONENTS), k - 1]:
        axis, variance = model.components[i], model.explained_variance[i]
        # Rounding first keeps ties in the columns' order.
        order = np.argsort(-np.abs(axis).round(6), kind="stable")[:_STRONGEST]
        parts = (f"{axis[j]:+.2f} {printable(names[j])}" for j in order if abs(axis[j]) >= 0.005)
        figures = f"PC{i + 1:<4}{variance:11.5g}{ratios[i]:8.1%}{cumulative[i]:12.1%}"
        lines.append(f"{figures}  {', '.join(parts) if variance else ''}".rstrip())
    if k > _SHOWN_COMPONENTS + 2:
        lines.insert(-1, "...")
    return "\n".join(lines)


def as_json(model: Model) -> str:
    fields = {name: getattr(model, name) for name in _ATTRIBUTES}
    return json.dumps(fields | {"info": dataclasses.asdict(model.info)}, default=np.ndarray.tolist)


def _wrapped(line: str) -> str:
    return textwrap.fill(
        line, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
