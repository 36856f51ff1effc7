"""Frequency weights: checked, broadcast and flattened like the rows, and kept on the host."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._inputs.names import in_order_of
from gpca._inputs.stack import Stack, in_batch
from gpca._inputs.table import Table
from gpca._inputs.values import host_numbers
from gpca._warnings import DataWarning

Shape = tuple[int, ...]

LEAST_WEIGHT = 1.001  # Weights scaled to sum to 1 can round to a little more.
LARGEST_WEIGHT = 1e300  # Leaves float64 room to multiply by it.
_MOST_EXCESS = 2  # Whole numbers sum to 2 at least, so real counts never pass this.


def check_weights(sample_weight: Any, table: Table) -> NDArray[Any]:
    """One weight for each row: booleans where they are all 0 or 1, and otherwise float64."""
    if isinstance(table, Stack):
        weights = _of_batches(sample_weight, table)
    else:
        weights = _flattened(sample_weight, table.row_shape, table.index)
    if weights.dtype == np.bool_:
        return weights
    check_frequencies(weights)
    mask = weights > 0
    return mask if np.array_equal(mask, weights) else weights.astype(np.float64, copy=False)


def check_frequencies(weights: NDArray[Any]) -> None:
    if weights.size and not 0 <= weights.min() <= weights.max() < math.inf:
        index = tuple(map(int, np.argwhere(~np.isfinite(weights) | (weights < 0))[0]))
        where = f"for row {index[0]}" if len(index) == 1 else f"at index {index}"
        raise ValueError(
            f"sample_weight is {weights[index]} {where}. Weights are frequencies, so pass finite "
            "numbers that are not negative."
        )


def check_enough_rows(n_samples: int, total_weight: float, *, some_left_out: bool) -> None:
    if not n_samples:
        cause = " left: each has weight 0 or a missing value" if some_left_out else ""
        raise ValueError(f"X has no rows{cause}. Pass at least 2 rows that take part.")
    if n_samples == 1 and total_weight <= 1:
        raise ValueError("There is only one row to use, which has no variance. Pass at least 2.")
    if not LEAST_WEIGHT < total_weight < LARGEST_WEIGHT:
        raise ValueError(
            f"The total weight is {total_weight:g}. Weights are frequencies, and the divisor is "
            "their total - 1, so it must be well above 1, and finite. Scale them to sum to the "
            "number of rows."
        )
    refuse_shares(n_samples, total_weight)


def refuse_shares(n_samples: int, total_weight: float) -> None:
    if are_shares(n_samples, total_weight):
        raise ValueError(str(warning_of_shares(n_samples, total_weight)))


def warning_of_shares(n_samples: int, total_weight: float) -> DataWarning:
    """For a member of a stack, which doesn't stop the others."""
    return DataWarning(
        f"Weights are counts of rows, but those of these {n_samples:,} rows sum to only "
        f"{total_weight:.6g}. The divisor is that total less 1, which makes every variance "
        f"{_excess(n_samples, total_weight):,.0f} times as large.",
        "If they are shares, scale them to sum to the number of rows.",
    )


def are_shares(n_samples: Any, total_weight: Any) -> Any:
    """Whether the weights sum to little more than 1, as shares do once they are rounded."""
    return _excess(n_samples, total_weight) > _MOST_EXCESS


def _excess(n_samples: Any, total_weight: Any) -> Any:
    """How many times larger each variance is than with weights that sum to the row count."""
    return total_weight / (total_weight - 1) * (n_samples - 1) / n_samples


def aligned_shape(given: Shape, rows: Shape) -> Shape:
    """The weights' shape with an axis for each of the rows' axes, if it broadcasts to them.

    NumPy's rule lines up the last axes, so with as many heads as sequences it would take a (B, T)
    mask for (H, T). Weights with fewer axes are therefore accepted only if they fit in one way.
    """
    ways = _ways_to_fit(given, rows)
    if ways == [(1,) * (len(rows) - len(given)) + given]:
        return ways[0]
    if not ways and math.prod(given) == math.prod(rows) and len(given) == 1:
        ways = [rows]  # They were flattened.
    for axis, size in enumerate(given):  # They may have kept the features' axis, with length 1.
        ways = ways or (_ways_to_fit(given[:axis] + given[axis + 1 :], rows) if size == 1 else [])
    remedy = "Pass one weight for each row"
    if ways:
        lines = " or ".join(f"sample_weight.reshape({way})" for way in ways)
        remedy += f", or length 1 on an axis along which it repeats: {lines}"
    raise ValueError(
        f"sample_weight has shape {given}, but the rows of X have shape {rows}. {remedy}."
    )


def _ways_to_fit(given: Shape, rows: Shape) -> list[Shape]:
    """Each shape that broadcasts to the rows, and is `given` with axes of length 1 put in."""
    if not given or (len(rows) == 1 and given != rows):
        return []  # One weight for a whole table is more likely a mistake than a wish.
    ways = []
    for axes in itertools.combinations(range(len(rows)), len(given)):
        sizes = dict(zip(axes, given, strict=True))
        if all(size in (1, rows[axis]) for axis, size in sizes.items()):
            ways.append(tuple(sizes.get(axis, 1) for axis in range(len(rows))))
    return list(dict.fromkeys(ways))


def _flattened(sample_weight: Any, rows: Shape, index: Any) -> NDArray[Any]:
    weights = host_numbers(in_order_of(index, sample_weight, "sample_weight"), "sample_weight")
    weights = np.broadcast_to(weights.reshape(aligned_shape(weights.shape, rows)), rows)
    return weights.flatten()


def _of_batches(sample_weight: Any, table: Stack) -> NDArray[Any]:
    """Weights come as a list with an array for each batch, or as one array for them all."""
    parts = table.parts
    is_list = isinstance(sample_weight, list | tuple) and len(sample_weight) > 0
    if is_list and (isinstance(first := sample_weight[0], list | tuple) or _has_axes(first)):
        if len(sample_weight) != len(parts):
            raise ValueError(
                f"sample_weight is a list of {len(sample_weight)} arrays, but X has {len(parts)} "
                "batches. Pass one array of weights for each batch."
            )
        each = []
        for index, (weights, part) in enumerate(zip(sample_weight, parts, strict=True)):
            with in_batch(index):
                each.append(_flattened(weights, part.row_shape, part.index))
        return np.concat(each)
    rows: Shape = (table.n_rows,)
    later_axes = {part.row_shape[1:] for part in parts}
    if len(getattr(sample_weight, "shape", ())) > 1 and len(later_axes) == 1:
        rows = (sum(part.row_shape[0] for part in parts), *later_axes.pop())
    indexes = [part.index for part in parts]
    joined = indexes[0].append(indexes[1:]) if all(i is not None for i in indexes) else None
    return _flattened(sample_weight, rows, joined)


def _has_axes(value: Any) -> bool:
    return len(value.shape) > 0 if hasattr(value, "shape") else hasattr(value, "__len__")
