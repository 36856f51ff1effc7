"""The columns of one table, for the solvers, with the checks on the range of their squares."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, HostArray
from gpca._covariance.products import DOUBLE, TooCoarse
from gpca._covariance.summary import TRACE, Summary
from gpca._decomposition.columns import Columns
from gpca._decomposition.request import Request

# These leave float64 room for the errors of a variance, and for sums of variances.
_SMALLEST_VARIANCE, _LARGEST_VARIANCE = 1e-280, 1e300
_VANISHING = 1e-165  # The square of a smaller number is 0 in float64.
_SINGLE_RANGE = 1e24  # Squares within this factor of 1 leave float32 room in the same way.


class Problem(Columns):
    """Each vector is on the host. `column_name` is for the errors."""

    def __init__(
        self,
        summary: Summary,
        request: Request,
        column_name: Callable[[int], str],
        *,
        has_rows: bool,
        typical: HostArray | None = None,
    ) -> None:
        super().__init__(summary, request, HOST, has_rows=has_rows, typical=typical)
        self._column_name, mean, varies = column_name, self.origin + self.offset, self.varies
        self.most_components: int = min(summary.n_samples, self.width)  # The number that there are.
        is_faint = varies & (self.variance < _SMALLEST_VARIANCE)
        is_faint |= self.active & (self.diagonal < _SMALLEST_VARIANCE)
        if isinstance(request.scale, str):  # Scaling makes any column that varies matter.
            self._refuse(is_faint & varies, "small")
        self._refuse(~(self.diagonal < _LARGEST_VARIANCE), "large")
        # A column whose squares underflow is taken as constant, until `check_faint` has its say.
        most = np.maximum(self.diagonal, TRACE / self.scale / self.scale)
        self._faint = np.where(is_faint, np.maximum(most, TRACE), 0)  # The most that each can hold.
        self._is_visible = (self._faint > TRACE) | (is_faint & (abs(mean) > _VANISHING))
        if is_faint.any():
            kept = ~is_faint
            self._describe(mean * (kept | request.center), self.variance * kept, varies & kept)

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
            # A component that was given no variance may be theirs, unless float64 would hold 0
            # anyway.
            self._refuse(self._is_visible, "small")

    def _refuse(self, is_bad: NDArray[np.bool_], size: Literal["small", "large"]) -> None:
        if is_bad.any():
            change = "Multiply" if size == "small" else "Divide"
            raise ValueError(
                f"The squares of {self._column_name(int(is_bad.argmax()))} are too {size} for "
                f"float64, as given or once scaled. {change} that column by a constant first."
            )
