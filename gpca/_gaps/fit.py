"""Fit rows that have gaps, by the rule that `missing` names."""

import dataclasses
import math
from typing import Literal

import numpy as np

from gpca._decomposition import Request, Solve
from gpca._decomposition.count import Count
from gpca._gaps.filler import Filler
from gpca._gaps.iterate import iterate
from gpca._gaps.means import Means, present_means
from gpca._gaps.table import fit_filled
from gpca._inputs import Rows
from gpca._result import Gaps, Result
from gpca._warnings import Refused


def solve_with_gaps(
    rows: Rows, request: Request, rule: Literal["mean", "impute"], solve: Solve
) -> Result:
    """The PCA of the rows with their gaps filled by the rule."""
    if rule == "impute":
        most = min(math.ceil(rows.total_weight) - 2, rows.n_samples)
        check_count_leaves_noise(request.n_components, rows.table.width, most)
    rows.move_to_device(spare=0)
    means = present_means(rows)
    gaps = Gaps(rule, means.values if rule == "mean" else None)
    if not means.has_gaps.any():
        return solve(rows, request)._replace(gaps=gaps)
    gaps = dataclasses.replace(gaps, present=np.minimum(means.present_shares, 1))
    if rule == "impute":
        if not request.center and means.is_constant.any():
            constants = np.where(means.is_constant, means.values, np.nan)
            gaps = dataclasses.replace(gaps, constants=constants)
        return iterate(rows, request, means, gaps.constants, solve)._replace(gaps=gaps)
    return _fit_by_means(rows, request, means, solve)._replace(gaps=gaps)


def _fit_by_means(rows: Rows, request: Request, means: Means, solve: Solve) -> Result:
    """Float32 blocks are quicker, but they round the means, which matters far from zero."""
    filler = Filler(means.values)
    rounding = (means.values.astype(np.float32) - means.values) * means.has_gaps
    if rows.table.fits_single and np.all(np.abs(rounding) <= request.tol * means.rough_deviations):
        fitted = fit_filled(rows, request, filler, solve, single=True)
        is_real = fitted.explained_variance > 0
        # Scores that move by a share s of their deviation change their variance by up to 2 s.
        moves = np.abs(rounding) / fitted.scale * np.sqrt(np.abs(1 - means.present_shares))
        shares = (
            np.abs(fitted.components[is_real]) @ moves / fitted.explained_variance[is_real] ** 0.5
        )
        if (error := fitted.error + 2 * np.max(shares, initial=0)) <= request.tol:
            return fitted._replace(error=float(error))
    return fit_filled(rows, request, filler, solve)


def check_count_leaves_noise(k: Count, width: int, most_for_rows: int | None = None) -> None:
    """Refuse a count that imputation can't use. The rows may not have been counted yet."""
    most = width - 1 if most_for_rows is None else min(width - 1, most_for_rows)
    if isinstance(k, int) and k <= most:
        return
    needs = (
        f"needs a whole number of components, below both the {width} column(s) and the number of "
        "rows less 1, so that some variance is left to tell the noise by."
    )
    if most <= 0:
        raise Refused(f"Imputation {needs} Pass $missing.", missing="mean")
    raise Refused(
        f"$missing {needs} Pass $n_components, or any count up to {most}.",
        missing="impute",
        n_components=min(most, 2),  # The values present seldom determine the largest count.
    )
