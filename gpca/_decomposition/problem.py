"""What was asked for, and what a summary says of the centred and scaled columns."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HostArray
from gpca._covariance.forgetting import is_stuck
from gpca._covariance.products import DOUBLE, SINGLE, TooCoarse
from gpca._covariance.summary import TRACE, Summary
from gpca._decomposition import rules
from gpca._decomposition.request import Request

# These leave float64 room for the errors of a variance, and for sums of variances.
_SMALLEST_VARIANCE, _LARGEST_VARIANCE = 1e-280, 1e300
_VANISHING = 1e-165  # The square of a smaller number is 0 in float64.
_SINGLE_RANGE = 1e24  # Squares within this factor of 1 leave float32 room in the same way.


class Problem:
    """The matrix to decompose is Zᵀ W Z / divisor, where Z = (X - mean) / scale.

    Each vector has a number for each column, and is on the host.

    Args:
        has_rows: Whether the rows or their factor are at hand, and not only their scatter.
        typical: The squares of ordinary rows, if outliers are known to dominate.
    """

    def __init__(
        self,
        summary: Summary,
        request: Request,
        column_name: Callable[[int], str],
        *,
        has_rows: bool,
        typical: HostArray | None = None,
    ) -> None:
        self.summary, self.request, self.engine = summary, request, summary.engine
        vectors = [summary.origin, summary.offset, summary.diagonal, summary.column_errors]
        if request.needs_extremes:
            assert summary.extremes is not None
            vectors.append(summary.extremes[1, :] - summary.extremes[0, :])
        self.origin, self.offset, squares, column_errors, *ranges = self.engine.fetch(*vectors)

        self.width = len(squares)
        self.n_axes = min(summary.n_samples, self.width)  # The number of components that there are.
        self.divisor = summary.total_weight - 1
        self.variance, varies = squares / self.divisor, column_errors > 0  # As given, not scaled.
        if request.standardises and summary.last_variance is not None:
            # Standardising would blow up the last trace of a stuck column to a variance of 1.
            varies &= ~self.engine.to_host(is_stuck(summary))
            self.variance, column_errors = self.variance * varies, column_errors * varies
        self._column_name, mean = column_name, self.origin + self.offset

        def describe(is_kept: NDArray[np.bool_] | bool) -> rules.Columns:
            return rules.describe_columns(
                np,
                mean * (is_kept | request.center),
                self.variance * is_kept,
                varies & is_kept,
                summary.total_weight,
                min(summary.n_samples, 2**53),  # More change nothing, and may overflow.
                center=request.center,
                scale=np.where(varies, ranges[0], 1.0) if ranges else request.scale,
                epsilon=summary.epsilon,
                has_rows=has_rows,
            )

        columns = describe(True)
        is_faint = varies & (self.variance < _SMALLEST_VARIANCE)
        is_faint |= columns.active & (columns.variances < _SMALLEST_VARIANCE)
        if isinstance(request.scale, str):  # Scaling makes any column that varies matter.
            self._refuse(is_faint & varies, "small")
        self._refuse(~(columns.variances < _LARGEST_VARIANCE), "large")
        # A column whose squares underflow is taken as constant, until `check_faint` has its say.
        most = np.maximum(columns.variances, TRACE / columns.scale / columns.scale)
        self._faint = np.where(is_faint, np.maximum(most, TRACE), 0)  # The most that each can hold.
        self._is_visible = (self._faint > TRACE) | (is_faint & (abs(mean) > _VANISHING))
        if is_faint.any():
            columns = describe(~is_faint)
        self.mean, self.scale, self.active = columns.mean, columns.scale, columns.active
        self.diagonal: HostArray = columns.variances
        self.total = float(self.diagonal.sum())
        self.largest_rank = int(rules.largest_rank(np, columns)[0])
        self.columns, self.typical, floors = columns, typical, rules.floors(np, columns, typical)
        self.lowest_floor = float(rules.lowest_floor(np, columns, floors)[0])
        self.floors = np.where(self.active, floors, self.lowest_floor)
        # The absolute error that each column brings to the matrix, if step 1 formed it.
        self.noise = column_errors / self.divisor / self.scale / self.scale

    def scale_error(self) -> float:
        """The most that errors in the measured deviations change any variance, relatively."""
        if not self.request.standardises:
            return 0.0
        # Beside float32 products, the squares were summed in float64, from rows rounded twice.
        return 4 * SINGLE if self.summary.is_coarse else float(self.noise.max())

    def check_single_range(self) -> None:
        """Raise `TooCoarse` unless float32 can hold products of these columns, scaled or not."""
        sizes = np.array([self.diagonal, self.diagonal * self.scale**2, self.scale**2])
        if not np.all(~self.active | ((sizes > 1 / _SINGLE_RANGE) & (sizes < _SINGLE_RANGE))):
            raise TooCoarse

    def check_faint(self, variances: HostArray) -> None:
        """Refuse the columns that were too small to fit, if they could change these variances."""
        real = variances[variances > 0]
        if not len(real) or self._faint.sum() > DOUBLE * real[-1]:
            self._refuse(self._faint > 0, "small")
        if len(real) < min(len(variances), self.summary.n_samples - self.request.center):
            # An axis that was given no variance may be theirs, unless float64 would hold 0 anyway.
            self._refuse(self._is_visible, "small")

    def _refuse(self, is_bad: NDArray[np.bool_], size: Literal["small", "large"]) -> None:
        if is_bad.any():
            change = "Multiply" if size == "small" else "Divide"
            raise ValueError(
                f"The squares of {self._column_name(int(is_bad.argmax()))} are too {size} for "
                f"float64, as given or once scaled. {change} that column by a constant first."
            )
