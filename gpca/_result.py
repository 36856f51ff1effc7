"""The one record of a fit, which `Model` and `Models` both wrap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gpca._backends import HOST, Array, Engine, HostArray
from gpca._inputs import Names
from gpca._inputs.table import SINGLE_EPSILON

Whiten: TypeAlias = bool | Literal["zca"]
Shape: TypeAlias = tuple[int, ...]

# The fields that a stack keeps on its device, in float64, and those that it keeps on the host.
ARRAYS = "components", "explained_variance", "mean", "scale", "column_variances"
NUMBERS = "total_weight", "whitening_rank", "error", "null_share"
ON_HOST = "n_samples", "solver", "passes"
LARGEST_ERROR = 1e30  # JSON and float32 hold it.


@dataclass(frozen=True)
class Gaps:
    """What a model remembers of how its gaps were filled."""

    rule: Literal["mean", "impute"]
    means: HostArray | None = None  # For "mean". With `center=False`, the model has no other.
    # For "impute" with `center=False`, the value of each constant column, and NaN for the others.
    constants: HostArray | None = None
    present: HostArray | None = None  # Each column's share of values, if the fit had gaps.
    scores_as_filled: bool = False  # Whether scores use the fit's noise, which is more if d ≥ n.


class Result(NamedTuple):
    """The numbers that a fit finds, how far they can be trusted, and how they are to be used.

    Those of one table are NumPy arrays and plain numbers. For a stack, each field down to `passes`
    has one more axis, for the members. A member with too few rows has NaN, and 0 passes.
    """

    components: Array
    explained_variance: Array
    mean: Array
    scale: Array
    column_variances: Array  # Of the scaled columns, about `mean`.
    total_weight: Any
    whitening_rank: Any  # Later components are so near rounding that they whiten to 0.
    error: Any
    null_share: Any  # Of the total variance, held by null components that were asked for.
    n_samples: Any
    solver: Any
    passes: Any
    epsilon: float  # The relative spacing of the dtype that was fitted. Integers have float64's.
    has_int64: bool = False  # Whether any value may be an integer that float64 has rounded.
    is_rereadable: bool = True  # Whether the solvers could go back to the rows.
    stalled: bool = False  # Whether an iteration ran out of products.
    cause: str | None = None  # Of the error, with its remedy, if it isn't the solver's own.
    ran_on: tuple[str, str] = ("numpy", "cpu")  # The backend and the device.
    feature_names: Names | None = None
    feature_axis: int | None = None  # The table's `inner_axis`, for a layer's default.
    feature_dim: str | None = None  # The name of their dimension, if a DataArray was fitted.
    whiten: Whiten = False
    whiten_ridge: float = 0.0
    whiten_power: float = 1.0
    whitens_thin: bool = False  # Whether a component that `is_thin` is magnified.
    gaps: Gaps | None = None
    notation: dict[str, Any] | None = None  # How the command's input wrote its numbers and gaps.
    ties: Array | None = None  # For the gradient of ZCA. See `many/_gradient.py`.

    @property
    def is_fitted(self) -> Any:
        return self.passes > 0

    @property
    def is_thin(self) -> Any:
        """Which components aren't null, and yet have a deviation below ε times the first, (..., k).

        A component along a dead column is one. Its variance is measured truly, but whitening would
        let a new row that differs there by the rounding of the other columns swamp the rest.
        """
        variances, least = self.explained_variance, min(self.epsilon, SINGLE_EPSILON) ** 2
        return (variances > 0) & (variances < least * variances[..., :1])

    @property
    def drops_thin(self) -> bool:
        """Whether thin components whiten to 0. A ridge already limits their scores."""
        is_magnified = self.whiten and self.whiten_power and not self.whiten_ridge
        return bool(is_magnified) and not self.whitens_thin

    def first(self, count: int) -> "Result":
        """Without the components after the first `count`."""
        return self._replace(
            components=self.components[..., :count, :],
            explained_variance=self.explained_variance[..., :count],
            ties=None if self.ties is None else self.ties[..., :count, :count],
        )

    def with_origin(self, origin: HostArray | None) -> "Result":
        """The result for rows from which `origin` was subtracted as they were read."""
        return self if origin is None else self._replace(mean=self.mean + origin)

    def convert(self, change: Callable[[Array], Array]) -> "Result":
        """With a change to each array that a stack keeps on its device."""
        arrays = {name: change(getattr(self, name)) for name in ARRAYS + NUMBERS}
        return self._replace(**arrays, ties=None if self.ties is None else change(self.ties))

    def member(self, index: int, engine: Engine) -> "Result":
        """One table of a stack that is on this engine."""
        with engine.scope():
            one = self.convert(lambda array: np.array(engine.to_host(array[index, ...])))
        numbers: dict[str, Any] = {name: getattr(one, name).item() for name in NUMBERS}
        numbers |= {name: getattr(self, name).item(index) for name in ON_HOST}
        return one._replace(**numbers, ties=None).first(numbers["n_samples"])


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where a stack's result is, and how its members were arranged."""

    shape: Shape
    per_axis: Shape
    is_single: bool  # Whether the public arrays are float32.
    owner: Engine = HOST  # Where the public arrays go.
    engine: Engine = HOST  # Where the result is: there too, or else on the host.


def name_member(shape: Shape, member: int) -> str:
    if not shape:
        return "the one member"
    index = tuple(int(i) for i in np.unravel_index(member, shape))
    return f"member {index[0] if len(index) == 1 else index}"
