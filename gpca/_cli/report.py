"""What the commands print: for people, or as JSON."""

import dataclasses
import json
import textwrap
from collections.abc import Sequence

import numpy as np

from gpca._cli.messages import counted, listing
from gpca._cli.source import Dataset
from gpca._model import Model, describe

_MOST_SHARING = 22  # A screenful.
_ATTRIBUTES = (
    "n_components", "n_features", "n_samples", "feature_names", "whiten", "total_variance",
    "explained_variance", "explained_variance_ratio", "singular_values", "components", "loadings",
    "mean", "scale",
)  # fmt: skip


def of_source(source: Dataset, *, filled: bool) -> str:
    """How many rows, and which columns, were used."""
    tally, aside = source.tally, source.aside
    sample, feature = ("sample", "feature") if source.reading.transpose else ("row", "column")
    size = f"{counted(tally.used, sample)} and {counted(len(source.labels), feature)}"
    lines = [f"Used {size}: {listing(source.features)}"]
    for reason in dict.fromkeys(aside.values()):
        names = [name for name in aside if aside[name] == reason]
        lines.append(f"Set aside ({reason}): {listing(names)}")
    if tally.dropped:
        lines.append(f"Dropped {counted(tally.dropped, sample)} with a missing value.")
    if filled and (n_gaps := int(np.sum(tally.gaps))):
        lines.append(f"Filled in {counted(n_gaps, 'missing value')}.")
    if tally.empty:
        lines.append(f"Skipped {counted(tally.empty, 'empty row')}.")
    if source.header_in_doubt:
        lines.append("The first line was read as data. If it holds the names, pass --header.")
    return "\n".join(map(_wrapped, lines))


def of_model(model: Model) -> str:
    size = f"{counted(model.n_samples, 'row')} and {counted(model.n_features, 'column')}"
    names = f": {listing(model.feature_names)}" if model.feature_names else "."
    return _wrapped(f"Fitted on {size}{names}")


def as_text(heading: str, model: Model, names: Sequence[str] | None = None) -> str:
    """Each component's variance, and the features that weigh most in it."""
    return f"{heading}\n\n{describe.as_text(model, names, most=_MOST_SHARING)}"


def as_json(model: Model) -> str:
    fields = {name: getattr(model, name) for name in _ATTRIBUTES}
    return json.dumps(fields | {"info": dataclasses.asdict(model.info)}, default=np.ndarray.tolist)


def _wrapped(line: str) -> str:
    return textwrap.fill(
        line, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
