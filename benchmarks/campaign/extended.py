"""Variances that an SVD in float64 can't resolve, by a QR factorisation in extended precision.

With its columns pivoted, R is a diagonal matrix times a well-conditioned one. So it can be rounded
to float64, and LAPACK's Jacobi SVD, `gejsv`, still finds each singular value to its last digits.
See Drmač and Veselić, "New fast and accurate Jacobi SVD algorithm" (2008).
"""

import numpy as np

from benchmarks.data import Array
from tests.reference import Exact

ROUNDOFF = float(np.finfo(np.longdouble).eps)  # On some platforms it is only that of float64.
_MOST_WORK = 2e7  # Multiply-adds. They have no BLAS, and so many take a fifth of a second.


def is_affordable(X: Array) -> bool:
    return X.size * min(X.shape) <= _MOST_WORK


def resolved(rough: Exact, X: Array, weights: Array | None, *, center: bool) -> Exact:
    """`rough`, with its variances and axes found again."""
    from scipy.linalg.lapack import dgejsv

    rows = X.astype(np.longdouble)
    weights = np.ones(len(X), np.longdouble) if weights is None else weights.astype(np.longdouble)
    for _ in range(2 * center):  # The second round takes out the rounding of the first mean.
        rows = rows - weights @ rows / weights.sum()
    triangle = _pivoted_triangle(rows * np.sqrt(weights)[:, None] / rough.scale)
    singular, axes, _, work, _, failed = dgejsv(triangle.T, joba=2, jobu=0, jobv=3, jobr=0, jobp=1)
    assert not failed
    variances = (singular * work[0] / work[1]) ** 2 / float(weights.sum() - 1)
    return rough._replace(variances=variances, components=axes.T)


def _pivoted_triangle(rows: Array) -> Array:
    """Householder's R, with its columns in their first order."""
    rows, found = (
        rows[np.argsort(-abs(rows).max(axis=1))],
        np.zeros((min(rows.shape), rows.shape[1])),
    )
    for row in found:
        squares = np.einsum("ij,ij->j", rows, rows)
        if not squares[pivot := squares.argmax()]:
            break
        mirror = rows[:, pivot].copy()
        mirror[0] += np.copysign(np.sqrt(squares[pivot]), mirror[0])
        rows -= np.outer(mirror, mirror @ rows * (2 / (mirror @ mirror)))
        row[:], rows = rows[0], rows[1:]
        rows[:, pivot] = 0
    return found
