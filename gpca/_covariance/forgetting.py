"""Exponential forgetting: a summary whose rows count for less, and its merge with newer ones.

A decay is a product of any number of factors. A float would underflow after 1,075 halvings, so
decays are decimals, whose exponents reach 10¹⁸.
"""

import dataclasses
import decimal
import sys
from decimal import Decimal
from typing import Any

from gpca._backends import Array, stacks
from gpca._covariance.products import DOUBLE
from gpca._covariance.shift import UNKNOWN
from gpca._covariance.summary import TRACE, Summary
from gpca._inputs.table import SINGLE_EPSILON

WIDE = decimal.Context(prec=34, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
# A variance that decays to this is let go, well before `fit` would refuse it as too small.
_LEAST_VARIANCE = 1e-250
# The mean of a column that has stopped closes in on its value sooner than its deviation shrinks. So
# a lone row is no new variation while its squared distance from the mean is this many variances.
_STILL = 0.01
_STUCK_STEPS = 8  # Roundings of a column's mean. At 4, a fit would call it null and warn.
_STUCK_SHARE = 1e-4  # A column that is still within this of its last variance isn't stuck.


def times(weight: Any, decay: Decimal) -> Any:
    """A total weight, or one for each table. A plain one above 0 never underflows to 0."""
    if decay == 1:
        return weight
    if not isinstance(weight, float):
        return weight * float(decay)
    return weight and max(
        float(WIDE.multiply(Decimal.from_float(weight), decay)), sys.float_info.min
    )


def decayed(summary: Summary, decay: Decimal) -> Summary:
    """With each row's weight times the decay."""
    if decay == 1:
        return summary
    xp, errors, typical, by = (
        summary.engine.xp,
        summary.column_errors,
        summary.typical,
        float(decay),
    )
    if typical is not None:  # Light rows are less evidence that later, larger ones are outliers.
        typical = xp.where(typical < UNKNOWN * min(1.0, by), typical / min(1.0, by), UNKNOWN)
    return dataclasses.replace(
        summary,
        total_weight=times(summary.total_weight, decay),
        scatter=summary.scatter * by,
        column_errors=xp.where(errors > 0, errors * by + TRACE, errors),
        factor=None if summary.factor is None else summary.factor * by**0.5,
        typical=typical,
    )


def merged(older: Summary, older_decay: Decimal, newer: Summary, newer_decay: Decimal) -> Summary:
    """The sum of the two once decayed, with each column constant whose variance has decayed away.

    When a column stops varying, as a dead unit's does, its variance shrinks at every step. Left
    alone, it would sink beneath the rounding of the column's mean and then out of float64's range.
    A column is let go as it crosses either limit, so data that was always tiny is left as it is.
    """
    total = decayed(older, older_decay) + decayed(newer, newer_decay)
    if isinstance(total.total_weight, float) and total.total_weight == total.n_samples:
        return total
    xp, epsilon = stacks.namespace_of(total.engine), min(total.epsilon, SINGLE_EPSILON)
    variance, has_stopped = total.per_weight(total.diagonal), newer.column_errors == 0
    if not (total.engine.traits.is_queued or xp.any(has_stopped)):  # A GPU would have to wait.
        return dataclasses.replace(total, last_variance=variance)
    least = DOUBLE * (epsilon * total.origin) ** 2 + _LEAST_VARIANCE
    last = older.per_weight(older.diagonal) if older.last_variance is None else older.last_variance
    before, step = older.per_weight(older.diagonal + older.column_errors), older.mean - newer.mean
    is_still = has_stopped
    if (is_one_row := newer.n_samples == 1) is not False:  # That is constant in any case.
        is_still = has_stopped & ~((step**2 > _STILL * before) & is_one_row)
    # A step between two values can decay at once.
    if (is_mostly_new := total.total_weight < 2 * newer.total_weight) is not False:
        before += stacks.either(xp, is_mostly_new, step**2, 0.0)
    is_gone = has_stopped & (before >= least) & (variance < least)
    kept, scatter = xp.astype(~is_gone, xp.float64), total.scatter
    scatter *= kept[..., None, :]
    scatter *= kept[..., :, None]
    return dataclasses.replace(
        total,
        origin=xp.where(is_gone, newer.mean, total.origin),
        offset=total.offset * kept,
        scatter=scatter,
        column_errors=total.column_errors * kept,
        factor=None if total.factor is None else total.factor * kept[..., None, :],
        last_variance=xp.where(is_still, last, variance),
    )


def is_stuck(summary: Summary) -> Array:
    """Which columns stopped varying so long ago that only about their rounding is left."""
    variance = summary.per_weight(summary.diagonal)
    rounding = (_STUCK_STEPS * min(summary.epsilon, SINGLE_EPSILON) * summary.origin) ** 2
    last = variance if summary.last_variance is None else summary.last_variance
    return (variance < rounding) & (variance < _STUCK_SHARE * last)
