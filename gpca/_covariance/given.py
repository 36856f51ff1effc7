"""A summary from a covariance that was computed elsewhere."""

import numbers
from typing import Any

import numpy as np

from gpca._backends import HOST
from gpca._covariance.products import DOUBLE
from gpca._covariance.summary import TRACE, Summary
from gpca._inputs import Names, as_table, host_numbers, is_frame
from gpca._warnings import brief


def with_names_matched(matrix: Any, mean: Any) -> tuple[Any, Any, Names | None]:
    """The matrix with its rows, and the mean with its entries, in the order of the column names.

    The mean may be a pandas series, or a frame of one row, which is what Polars' `mean` gives.
    """
    names = None
    if is_frame(matrix):
        names = as_table(matrix).names
        if hasattr(matrix, "iloc") and _has_names(matrix.index, names):
            matrix = _columns_in_order(matrix.T, names, "matrix").T
        else:
            matrix = _columns_in_order(matrix, names, "matrix")
    if hasattr(mean, "iloc") and mean.ndim == 1 and _has_names(mean.index, names):
        mean = mean.to_frame().T
    if is_frame(mean) and len(mean) == 1:
        names = names or as_table(mean).names
        mean = _columns_in_order(mean, names, "mean")[0]
    return matrix, mean, names


def _columns_in_order(frame: Any, names: Names | None, argument: str) -> Any:
    if set(map(str, as_table(frame).names or ())) != set(map(str, names or ())):
        raise ValueError(
            f"The index of {argument} doesn't hold the names of the covariance's columns. Give it "
            f"those names, or pass {argument}.to_numpy() to match by position."
        )
    return as_table(frame, names=names).read(slice(0, len(frame)))


def _has_names(index: Any, names: Names | None) -> bool:
    """Whether a pandas index is to be matched. The default one isn't, unless it has these names."""
    labels = list(index)
    return labels != list(range(len(labels))) or set(labels) == set(names or ())


def summary_of_covariance(matrix: Any, n_samples: int, mean: Any) -> Summary:
    """The summary of the rows that have this covariance, if any rows can."""
    given = host_numbers(matrix, "The covariance")
    unit = float(np.finfo(given.dtype).eps) / 2 if given.dtype.kind == "f" else DOUBLE
    covariance = given.astype(np.float64)
    width = len(covariance) if covariance.ndim else 0
    if not width or covariance.shape != (width, width) or not np.isfinite(covariance).all():
        raise ValueError(
            f"The covariance, of shape {given.shape}, must be a square matrix of finite numbers."
        )
    if isinstance(n_samples, bool) or not isinstance(n_samples, numbers.Integral) or n_samples < 2:
        raise ValueError(f"n_samples={brief(n_samples)} is not a count of rows. Pass 2 or more.")
    origin = np.zeros(width) if mean is None else host_numbers(mean, "mean").astype(np.float64)
    if origin.shape != (width,) or not np.isfinite(origin).all():
        raise ValueError(f"mean must be {width} finite numbers, one for each column.")
    variances = np.diagonal(covariance)
    if variances.min() < 0:
        raise ValueError(
            f"The matrix is not a covariance: column {variances.argmin()} has a negative variance. "
            "Check it for typing errors."
        )
    deviations = np.sqrt(np.where(variances > 0, variances, TRACE))
    with HOST.scope():
        correlation = covariance / deviations / deviations[:, None]
        slack = max(1e-6, 16 * unit)
        if not np.abs(correlation - correlation.T).max() <= slack:
            raise ValueError("The covariance is not symmetric. Pass the whole matrix.")
        values = np.linalg.eigvalsh(correlation)
    if not values[0] >= -slack * values[-1]:
        raise ValueError(
            "The matrix is not a covariance: some direction has a negative variance. Check it "
            "for typing errors, or compute it from complete rows."
        )
    if np.count_nonzero(values > slack * values[-1]) >= n_samples:
        raise ValueError(
            f"{n_samples} rows can't have this covariance, whose rank is {n_samples} or more. "
            "Pass the number of rows that it was computed from."
        )
    scatter = (covariance + covariance.T) * ((n_samples - 1) / 2)
    return Summary(
        engine=HOST,
        n_samples=int(n_samples),
        total_weight=float(n_samples),
        epsilon=2 * min(unit, 2.0**-24),
        origin=origin,
        offset=np.zeros(width),
        scatter=scatter,
        rounding=4 * DOUBLE,
        column_errors=4 * DOUBLE * np.diagonal(scatter),
    )
