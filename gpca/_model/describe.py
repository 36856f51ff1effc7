"""The table of a model's components and their strongest features, for a terminal or a notebook."""

import html
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gpca._backends import HostArray

_STRONGEST = 3  # How many features describe a component: more would not fit on a line.
_TIE_DECIMALS = 6  # Weights that agree this far are a tie, which the earlier column wins.
_HEADINGS = ("", "variance", "ratio", "cumulative", "strongest features")


class Axes(Protocol):
    """As much of a `Model` as a table needs. `Model` imports this module, and not the reverse."""

    @property
    def components(self) -> HostArray: ...

    @property
    def explained_variance(self) -> HostArray: ...

    @property
    def explained_variance_ratio(self) -> HostArray: ...

    @property
    def feature_names(self) -> Sequence[object] | None: ...


def as_text(model: Axes, names: Sequence[object] | None = None, most: int = 10) -> str:
    """A heading, and a line for each component, of which there are at most `most`.

    The features go by `names` if they are given, or else by the model's names or their numbers.
    """
    lines = [_HEADINGS, *_cells(model, names, most)]
    return "\n".join("{:6}{:>11}{:>8}{:>12}  {}".format(*cells).rstrip() for cells in lines)


def as_html(model: Axes, caption: str, most: int = 10) -> str:
    """The same table for a notebook."""

    def row(cells: Sequence[str], tag: str) -> str:
        name, *figures, features = map(html.escape, cells)
        middle = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
        return f'<tr><th>{name}</th>{middle}<{tag} style="text-align: left">{features}</{tag}></tr>'

    body = "".join(row(cells, "td") for cells in _cells(model, None, most))
    # These classes stop MathJax, old and new, from reading a name with dollar signs as a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
        f"<thead>{row(_HEADINGS, 'th')}</thead><tbody>{body}</tbody></table>"
    )


def printable(text: object) -> str:
    """A user's text, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _cells(model: Axes, names: Sequence[object] | None, most: int) -> list[tuple[str, ...]]:
    """The table's rows. If there are too many, dots stand for those before the last."""
    components, variances = model.components, model.explained_variance
    ratios = model.explained_variance_ratio
    cumulative, k = np.cumsum(ratios), len(ratios)
    labels = names or model.feature_names or range(components.shape[1])

    def cells(i: int) -> tuple[str, ...]:
        features = _strongest(components[i], labels) if variances[i] else ""
        figures = f"{variances[i]:.5g}", f"{ratios[i]:.1%}", f"{cumulative[i]:.1%}"
        return f"PC{i + 1}", *figures, features

    if k <= most:
        return [cells(i) for i in range(k)]
    return [*map(cells, range(most - 2)), ("...", "", "", "", ""), cells(k - 1)]


def _strongest(component: HostArray, names: Sequence[object]) -> str:
    """The largest weights of a component with their features, less any that would show as 0."""
    sizes = np.abs(component).round(_TIE_DECIMALS)
    order = np.argsort(-sizes, kind="stable")[:_STRONGEST]
    # A component spread over very many features has no weight that two decimals would show.
    decimals = max(2, -math.floor(math.log10(sizes[order[0]])))
    shown = (j for j in order if sizes[j] >= 0.5 * 10.0**-decimals)
    return ", ".join(f"{component[j]:+.{decimals}f} {printable(names[j])}" for j in shown)
