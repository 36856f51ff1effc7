"""The last resort: the SVD of a factor of the scatter, as accurate as LAPACK on the whole table.

The factor comes from the rows (`_covariance/factor.py`), or from a scatter whose small variances
are sound, as they are when only the columns' units differ. It is decomposed on the host.

An SVD is accurate only beside the largest singular value. But with V its components, F Vᵀ has the
large part of F in its first columns. A QR factorisation sets those apart, and leaves a factor for
the small values alone, whose own SVD resolves them. With the largest rows and columns first, each
step changes a row or a column by a roundoff of its own size. See Cox and Higham, "Stability of
Householder QR factorization for weighted least squares problems" (1998).
"""

import copy
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, HostArray, sparse
from gpca._covariance.factor import factorise
from gpca._covariance.one_pass import FirstPass, summarise
from gpca._decomposition.columns import VAST
from gpca._decomposition.judge import Verdict, better, judge
from gpca._decomposition.measure import score_rounding
from gpca._decomposition.operators import CovarianceOperator
from gpca._decomposition.orthonormal import complete
from gpca._decomposition.problem import Problem
from gpca._decomposition.refine import refine
from gpca._decomposition.spectrum import EIGH_ROUNDING, Spectrum
from gpca._inputs import Block, Rows

_LEVEL = 1e-4  # One SVD is trusted with the singular values down to this share of its largest.
_VANISHING = 1e-160  # The square of a smaller singular value underflows.
_OUTLIER = 1e4  # Times a typical value. The other rows then round each other by 1e-12 at most.
# Of each column. They average out over the rows, though not below two, as a few rows may dominate.
_ROUNDOFFS, _LEAST_ROUNDOFFS = 8, 2
_REPEAT = 30  # Times the change under other rounding. It is less than the error one time in fifty.


def memory(n: int, d: int) -> float:
    """The bytes needed: a block, or all of a wide table, and the SVD's copies of the factor."""
    return 8 * d * (3 * min(n, 8 * d) + 8 * min(n, d))


def decompose(rows: Rows, problem: Problem) -> Verdict:
    """Factorise the rows, in one pass unless outliers must be set apart."""
    engine, formed = rows.engine, problem.diagonal
    if not (groups := _ordinary_and_outlying(rows, problem)):
        factor = engine.to_host(factorise(rows, problem.summary.mean))
        verdict = of_factor(problem, factor, formed, is_graded=len(factor) < problem.width)
        # Long sums of equal terms can leave a null component enough noise to pass for a variance.
        return (
            verdict
            if verdict.settled
            else better(verdict, refine(CovarianceOperator(rows, problem), verdict))
        )
    # One mean for all the rows would spread the outliers' size over the others, and drown them.
    first, second = (summarise(group, FirstPass(full=False)) for group in groups)
    parts = [factorise(groups[0], first.mean), factorise(groups[1], second.mean)]
    rows.passes += sum(group.passes for group in groups)
    factor = engine.to_host(engine.xp.concat([*parts, first.between(second)[None, :]]))
    spread, mean = engine.fetch(first.diagonal / problem.divisor, first.mean)
    formed = (spread + mean**2 * (not problem.request.center)) / problem.scale / problem.scale
    return of_factor(problem, factor, formed, is_graded=True)


def of_factor(
    problem: Problem, factor: HostArray, formed: HostArray, *, is_graded: bool, share: float = 0
) -> Verdict:
    """The verdict on a factor whose columns were rounded in proportion to the roots of `formed`.

    Args:
        is_graded: Whether the accuracy also hangs on the order of the rows, for which no pivoting
            is at hand. The SVD is then made again with other rounding, to see what that changes.
        share: A relative error that the factor already has.
    """
    found = spectrum_of(problem, factor)
    values, sizes = found.values, abs(problem.engine.to_host(found.vectors))
    # Like columns round alike, so their errors are added, and not their squares.
    terms = (sizes @ np.sqrt(formed)) ** 2
    # A mean that is left in is a single row, whose errors can't line up with every null component.
    of_mean = np.minimum(formed, problem.far) * (not problem.request.center)
    of_null = (sizes @ np.sqrt(formed - of_mean)) ** 2 + sizes**2 @ of_mean
    roundoffs = max(_LEAST_ROUNDOFFS, _ROUNDOFFS / problem.summary.n_samples**0.5)
    rounding = score_rounding(problem, values, terms, roundoffs=roundoffs, of_null=of_null)
    rounding += share * values
    if is_graded:
        rounding += _REPEAT * abs(spectrum_of(problem, factor, unit=3).values - values)
    return judge(problem, found.with_rounding(rounding))


def spectrum_of(problem: Problem, factor: HostArray, unit: float = 1) -> Spectrum:
    """The eigenpairs of the scaled `factor.T @ factor`, with the rounding of the SVD alone.

    The `unit` that it works in changes only how it rounds.
    """
    if not problem.request.center:
        lift = (problem.origin + problem.offset) * problem.summary.total_weight**0.5
        factor = np.vstack([lift, factor])
    scaled = (factor / (problem.scale * problem.divisor**0.5))[:, problem.active]
    singular, found = graded_svd(scaled[scaled.any(axis=1)] / unit)
    # Rows that are exactly dependent leave the last components to be made up.
    count = max(len(singular), problem.largest_rank)
    values, vectors = np.zeros(count), np.zeros((count, problem.width))
    values[: len(singular)], vectors[: len(singular), problem.active] = (
        (singular * unit) ** 2,
        found,
    )
    on_device = problem.engine.from_host(vectors)
    complete(problem.engine, on_device, len(singular), problem.active)
    rounding = 2 * EIGH_ROUNDING / _LEVEL * values
    return Spectrum(values, on_device, rounding)


def graded_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """The singular values, largest first, and the right singular vectors as rows."""
    if not matrix.size:
        return np.zeros(0), np.zeros((0, matrix.shape[1]))
    sizes = abs(matrix)
    columns = np.argsort(-sizes.max(axis=0), kind="stable")
    matrix = matrix[np.argsort(-sizes.max(axis=1), kind="stable")][:, columns]
    if len(matrix) < matrix.shape[1]:
        basis, triangle = np.linalg.qr(matrix.T)
        singular, vectors = graded_svd(triangle.T)
        vectors = vectors @ basis.T
    else:
        singular, vectors = _by_levels(HOST.triangle(matrix))
    return singular, vectors[:, np.argsort(columns)]


def _by_levels(triangle: HostArray) -> tuple[HostArray, HostArray]:
    try:
        _, singular, vectors = np.linalg.svd(triangle)
    except np.linalg.LinAlgError:  # Divide and conquer now and then fails on repeated rows.
        left, singular, _ = np.linalg.svd(triangle.T)
        vectors = left.T
    cut = np.count_nonzero(singular >= _LEVEL * singular[0])
    if cut == len(singular) or singular[0] < _VANISHING:
        return singular, vectors
    triangle = triangle[np.argsort(-abs(triangle).max(axis=1), kind="stable")]
    split = HOST.triangle(triangle @ vectors.T)
    small, rotation = graded_svd(split[cut:, cut:])
    # Of the tail toward the head.
    correction = np.linalg.solve(split[:cut, :cut], split[:cut, cut:])
    head, tail = (
        vectors[:cut] + correction @ vectors[cut:],
        rotation @ (vectors[cut:] - correction.T @ vectors[:cut]),
    )
    singular = np.append(singular[:cut], small)
    order = np.argsort(-singular, kind="stable")
    return singular[order], np.vstack([head, tail])[order]


def _ordinary_and_outlying(rows: Rows, problem: Problem) -> list[Rows]:
    """The rows in two groups, if a few of them hold nearly all of some column's squares."""
    if (typical := problem.typical) is None:
        return []
    is_vast = problem.variance / VAST > typical
    if not is_vast.any():
        return []
    engine, xp = rows.engine, rows.engine.xp
    limits = engine.from_host(np.where(is_vast, _OUTLIER * np.sqrt(typical), np.inf))

    def flag(blocks: Iterator[Block]) -> list[NDArray[np.bool_]]:
        wide = (engine.cast(sparse.dense(block.data), xp.float64) for block in blocks)
        return [engine.to_host(xp.any(xp.abs(block) > limits, axis=1)) for block in wide]

    is_outlier = np.concat([part for run in rows.scan(flag, rows.step(dense=True)) for part in run])
    if is_outlier.all() or not is_outlier.any():
        return []
    groups, taking_part = [], np.arange(rows.table.n_rows)[... if rows.keep is None else rows.keep]
    for is_member in (~is_outlier, is_outlier):
        group, keep = copy.copy(rows), np.zeros(rows.table.n_rows, bool)
        keep[taking_part[is_member]], group.passes = True, 0
        group.keep_only(keep)
        groups.append(group)
    return groups
