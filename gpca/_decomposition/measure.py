"""Measure proposed eigenpairs on the rows. It knows nothing of how they were found or rounded.

If v is an eigenvector of A = Zᵀ Z with eigenvalue λ, its scores Z v have the variance λ, and are
uncorrelated with those of the other components. To check that takes one thin product. A score is
rounded in proportion to its columns' deviations, and A in proportion to their variances, so scores
can check a variance that A has lost.

To keep the product thin, neighbouring components share a probe, g = Σ wᵢ vᵢ / √λᵢ, whose scores
should have the variance Σ wᵢ². The mismatch is the sum of the components' relative errors, each
times wᵢ², and of their couplings. Each wᵢ² is drawn from 1 to 2, and wᵢ has a random sign. So a
lone error always shows in full, and an error e can hide only if others in its probe cancel it.
Whatever those are, the chance that they leave a mismatch under m is at most 2 m / e, unless the
data depends on `seed`. The components that are not returned are probed too, since a true one may
have been pushed among them.

A long float32 sum of equal terms rounds the same way at every step, and that could cancel an error.
So where a component has a probe to itself, that is split into two random parts, whose scores are
added in float64.

Between probes, a coupling c moves each value by at most c, and by about c² / gap where that is
less. See Parlett, "The Symmetric Eigenvalue Problem" (1998), sections 11.5 and 11.7.
"""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpca._backends import SMALLEST_NORMAL, Array, HostArray, stacks
from gpca._covariance.products import DOUBLE, DOUBLE_ROUNDING, SINGLE
from gpca._decomposition.columns import Columns
from gpca._decomposition.judge import SETTLED, count_for
from gpca._decomposition.spectrum import Spectrum

_MARGIN = 1.5  # Times the mismatch, for the part of an error that other terms happen to cancel.
# Of a score's terms. The errors of many rows would cancel, but a few rows may keep coming back.
_SCORE_ROUNDOFFS = 4
_ORTHONORMAL = 1e-10  # Components whose products are off by more are no eigenvectors at all.
# A product with so few probes takes no longer than reading the rows does, on a CPU and on a GPU.
_THIN, _THIN_ON_GPU = 4, 12
FEW = 32  # A probe for each of so many components takes about twice as long.
_MOST_SHARING = 16  # To a probe. Their errors add up, and with more, sound fits would often fail.
_FULL_ROUNDING = 1 / 8  # A component whose scores round by this share of `tol` fills a probe alone.
# Of the variances in a probe. The coupling of components that are farther apart does no harm.
_RANGE = 8
# A later component need only be shown to stay behind, and this leaves ample room.
_SHARE_OF_GAP = 0.01
_SHORT_SUM = 128  # So many equal float32 terms move a variance by 4e-6, too little to hide a miss.
_UNUSUAL = 0.15  # Of `tol`. A few leading components of ordinary data err by a fifth of this.


class Scored(Protocol):
    """A symmetric matrix A that can be measured along some vectors."""

    @property
    def problem(self) -> Columns: ...

    is_gram: bool  # Whether A is n × n, and not d × d.

    def covariance_of_scores(self, vectors: Array) -> Array:
        """`vectors @ A @ vectors.T`, summed in float64."""

    def rounding(self, values: Array, vectors: Array) -> Array:
        """The error of such a measurement along these components, which have these values."""


def measure(
    operator: Scored, spectrum: Spectrum, start: int = 0, alone: int = 0, *, single: bool = False
) -> Spectrum:
    """The spectrum, with the measured error of each value from `start` on as its `rounding`.

    Up to `alone` components get a probe each. It takes one pass, and a second if shared probes
    fail. `single` says that the operator's scores are float32.
    """
    problem, tol = operator.problem, operator.problem.request.tol
    alone = alone or (_THIN_ON_GPU if problem.engine.traits.is_queued else _THIN)
    some = slice(start, min(len(spectrum.values), problem.largest_rank))
    values, vectors = spectrum.values[some], spectrum.vectors[some, :]
    if not len(values):
        return spectrum
    units, count = _units(operator, spectrum, some)
    rounding = operator.rounding(values, vectors)
    shares = np.fmin((rounding / units / tol / _FULL_ROUNDING) ** 2, 1)
    most = 1 if count <= alone else min(_MOST_SHARING, math.ceil(count / (alone - 1)))
    shares[:count] = np.maximum(shares[:count], 1 / most)
    probe_of = _probe_of(shares, units, count)
    splits = single and vectors.shape[1] > _SHORT_SUM
    errors = _probed(operator, values, vectors, units, probe_of, splits)

    # Sound components may fail only because they share. And where errors are unusually large, a few
    # probes can't rule out that they cancel. Either way, those components are measured one by one.
    allowed = SETTLED * tol * units - rounding
    is_unresolved = errors > allowed
    is_unresolved[:count] |= count <= FEW and np.any(
        errors[:count] > _UNUSUAL * tol * units[:count]
    )
    closer = _probe_of(np.where(is_unresolved, 1, shares), units, count)
    if closer[-1] > probe_of[-1] and np.all(errors * shares <= allowed):
        errors = _probed(operator, values, vectors, units, closer, splits)
    every = spectrum.rounding.copy()
    every[some] = errors + rounding
    return spectrum._replace(rounding=every)


def measure_each(operator: Scored, spectrum: Spectrum) -> Spectrum:
    """The same for rows that are held whole, or a stack of them, where no components need share."""
    xp, values, vectors = operator.problem.xp, spectrum.values, spectrum.vectors
    eye, gaps = stacks.identity(xp, vectors), xp.abs(values[..., None] - values[..., None, :])
    excess = operator.covariance_of_scores(vectors) - eye * values[..., None]
    errors = _MARGIN * mismatch(xp, excess, gaps) + operator.rounding(values, vectors)
    skew = stacks.norm(xp, vectors @ vectors.mT - eye)
    errors = xp.where(stacks.places(xp, values) < operator.problem.largest_rank, errors, 0.0)
    errors = xp.where(skew < _ORTHONORMAL, errors + skew * xp.abs(values), math.inf)
    return spectrum._replace(rounding=errors)


def score_rounding(
    columns: Columns,
    values: Array,
    formed: Array,
    *,
    single: bool = False,
    roundoffs: float = _SCORE_ROUNDOFFS,
    of_null: Array | None = None,
) -> Array:
    """The error of variances that are taken from scores, and summed in float64.

    A score is rounded in proportion to its terms, whose mean square is `formed`, and to their sum.
    That error meets the score itself, and its own square adds to the variance too. `of_null` is
    the terms that count toward that square, if they are fewer.
    """
    xp, unit, values = columns.xp, SINGLE if single else DOUBLE, abs(values)
    errors = (DOUBLE_ROUNDING + columns.scale_error()) * values
    errors += roundoffs * unit * xp.sqrt(formed + values) * xp.sqrt(values)
    return errors + (16 * unit) ** 2 * (formed if of_null is None else of_null)


def mismatch(xp: Any, excess: Array, gaps: Array) -> Array:
    """How far each probe's value may be off, for one matrix or a stack.

    Args:
        excess: The covariance of the probes' scores, less what was expected.
        gaps: The distance between the values of each two probes. It is 0 or less on the diagonal.
    """
    sizes = xp.abs(excess)
    return xp.sum(xp.where(sizes < gaps, sizes / gaps * sizes, sizes), axis=-1)


def _probed(
    operator: Scored,
    values: HostArray,
    vectors: Array,
    units: HostArray,
    probe_of: NDArray[np.intp],
    splits: bool,
) -> HostArray:
    """Each value's error, by one pass. It is infinite unless the components are orthonormal."""
    engine, xp, sizes = operator.problem.engine, operator.problem.engine.xp, np.bincount(probe_of)
    rng = np.random.default_rng(operator.problem.request.seed)
    drawn = rng.uniform(-1, 1, len(values))
    squares = np.where(sizes[probe_of] > 1, 1 + abs(drawn), 1) / units
    weights = np.zeros((len(sizes), len(values)))
    weights[probe_of, np.arange(len(values))] = np.copysign(np.sqrt(squares), drawn)
    lone = np.flatnonzero((sizes == 1) & splits)
    whose = np.append(np.arange(len(sizes)), lone)  # The probe that each part belongs to.
    parts = engine.from_host(weights[whose]) @ vectors
    if lone.size:
        shares = np.ones(parts.shape)
        shares[lone] = rng.random(parts.shape[1])
        shares[len(sizes) :] -= shares[lone]
        parts *= engine.from_host(shares)
    both = xp.concat([operator.covariance_of_scores(parts), parts @ vectors.T], axis=1)
    joining = np.eye(len(sizes))[:, whose]
    found, overlaps = np.split(joining @ engine.to_host(both), [len(whose)], axis=1)
    found = found @ joining.T

    firsts = np.cumsum(sizes) - sizes
    high, low = np.maximum.reduceat(values, firsts), np.minimum.reduceat(values, firsts)
    gaps = np.maximum(low[:, None] - high, low - high[:, None]) / np.maximum.reduceat(units, firsts)
    errors = _MARGIN * mismatch(np, found - np.diag(weights**2 @ values), gaps)[probe_of] * units
    is_sound = abs(overlaps - weights).max(axis=1) < _ORTHONORMAL * abs(weights).max(axis=1)
    return np.where(is_sound.all() & (errors < math.inf), errors, math.inf)


def _units(operator: Scored, spectrum: Spectrum, some: slice) -> tuple[HostArray, int]:
    """What each value's error is relative to, and how many of these values are to be returned."""
    problem, values = operator.problem, spectrum.values
    count = len(values)
    if not isinstance(problem.request.n_components, str):  # A named rule reads every variance.
        count = min(count, count_for(problem, values))
    last = abs(values[count - 1])
    behind = last + _SHARE_OF_GAP / problem.request.tol * (last - values[count:])
    # Their sum is still part of the total variance, which should be within `tol` too.
    units = np.append(abs(values[:count]), np.clip(behind, last, max(last, problem.total)))[some]
    # A null component need only be shown to be within the rank tolerance.
    tolerances: Any = problem.least_tolerance
    if not operator.is_gram and units.min() < problem.tolerances.max():
        tolerances = problem.along(spectrum.vectors[some, :], problem.tolerances)
    return np.maximum(units, tolerances + SMALLEST_NORMAL), max(
        1, min(count, some.stop) - some.start
    )


def _probe_of(shares: HostArray, units: HostArray, count: int) -> NDArray[np.intp]:
    """The probe of each component, given the share of one that it needs.

    The first `count` never share with the rest, whose many errors could add up to cancel theirs.
    """
    probe_of, probe, filled, top = np.empty(len(units), np.intp), 0, 0.0, units[0]
    for axis, (share, unit) in enumerate(zip(shares.tolist(), units.tolist(), strict=True)):
        if round(filled + share, 9) > 1 or unit * _RANGE < top or axis == count:
            probe, filled, top = probe + 1, 0.0, unit
        probe_of[axis], filled = probe, filled + share
    return probe_of
