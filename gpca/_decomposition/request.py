"""The arguments of `fit` that define the answer, once checked."""

import dataclasses

import numpy as np

from gpca._backends import HostArray
from gpca._decomposition.count import Count, check_count_fits
from gpca._inputs import Names, match_names


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    n_components: Count
    center: bool
    scale: str | HostArray | None
    solver: str
    tol: float
    seed: int
    # Whether the components must be as close as float64 allows, not just √tol.
    exact_components: bool = False
    scale_names: Names | None = None  # The labels that the scale came with.

    @property
    def needs_extremes(self) -> bool:
        return isinstance(self.scale, str) and self.scale == "minmax"

    @property
    def standardises(self) -> bool:
        return isinstance(self.scale, str) and not self.needs_extremes

    def check_shape(self, n_samples: int | None, width: int) -> None:
        """Refuse what the shape rules out. The number of rows may not be known yet."""
        check_count_fits(self.n_components, n_samples, width)
        if isinstance(self.scale, np.ndarray) and len(self.scale) != width:
            count = len(self.scale)
            raise ValueError(
                f"scale has {count} numbers, but X has {width} columns. Pass one for each."
            )

    def for_columns(self, names: Names | None) -> "Request":
        """The request, with a scale that has labels put in the order of the columns."""
        if not names or not isinstance(self.scale, np.ndarray):
            return self
        given = self.scale_names or tuple(range(len(self.scale)))
        if set(map(str, given)) == set(map(str, names)):
            return dataclasses.replace(self, scale=self.scale[match_names(given, names)])
        if given == tuple(range(len(given))):  # The default index names nothing.
            return self
        raise ValueError(
            "The index of scale doesn't hold the names of X's columns. Give it those names, or "
            "pass scale.to_numpy() to match by position."
        )
