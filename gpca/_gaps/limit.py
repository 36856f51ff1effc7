"""Follow an iteration x ← g(x) to its limit, and say how far off that may still be.

One round's change is no measure of that. Near the limit, with J the derivative of g, the residual
r = g(x) - x leaves the distance (I - J)⁻¹ r. That is 10,000 r if a round contracts by 0.9999.

So plain rounds are taken only while each halves the residual. Otherwise J is measured, and one jump
stands for the next m rounds: r + J r + … + Jᵐ⁻¹ r. With m only as large as the linear picture
allows, the jumps keep to the path of the plain iteration, and so reach its limit and not another
fixed point. Near the limit m has no end, and the jump is Newton's step.

See Hochbruck, Lubich and Selhofer, "Exponential integrators for large systems of differential
equations" (1998).
"""

import collections
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpca._backends import HostArray
from gpca._gaps.derivative import Derivative, Evaluate, Round

_MOST_ROUNDS = 1000
_MARGIN = 0.5  # The estimate is not a proof, so the search goes on until it is this share of `tol`.
# A slow direction can hide behind the quick ones. Until J has been probed for one, the distance is
# taken to be at least this many times the residual.
_PRESUMED = 1e3
_UNEXPLAINED = 0.02  # The share of the residual that a jump may leave to unmeasured directions.
_LONGEST_JUMP = 0.1  # As a share of x's length, and of each value.
_LEAST_ROUNDS = 8  # Measuring J doesn't repay a jump that could stand for fewer.
_MOST_BEND = 0.2  # The share of a jump's length by which its residual may miss the forecast.
_PATIENCE = 3  # Short jumps in a row that may fail to help, before rounding is blamed.
_NUDGE = 2  # Times the least rounding: just enough that every step of a round rounds afresh.
_LEAST_PART = 0.01  # A random direction has at least this much of its usual part along a given one.

Outcome = Literal["at rest", "too slow", "undetermined"]


@dataclass(frozen=True)
class Limit:
    result: Any  # That of the last round.
    error: float  # The largest relative distance of a value from its limit.
    amplification: float  # The most that (I - J)⁻¹ was seen to magnify a vector.
    outcome: Outcome


def find_limit(evaluate: Evaluate, start: HostArray, *, tol: float, rounding: float) -> Limit:
    """The limit from `start`, where a round has a relative error of at least `rounding`."""
    search = _Search(evaluate, start, aim=_MARGIN * tol, rounding=rounding)
    outcome = search.approach()
    if outcome == "at rest" and (search.here.is_suspect or not search.is_close):
        outcome = search.approach() if search.probe() else "undetermined"
    error = search.error if outcome == "at rest" else math.inf
    return Limit(search.here.result, error, search.amplification, outcome)


class _Search:
    def __init__(self, evaluate: Evaluate, start: HostArray, aim: float, rounding: float) -> None:
        self._evaluate, self._aim, self._rounds = evaluate, aim, 0
        self._least_rounding = self._rounding = rounding
        self._random = np.random.default_rng(0)
        self._last_step = np.zeros(len(start))
        self._reach, self._presumed, self.amplification = _LONGEST_JUMP, _PRESUMED, 1.0
        self._sensitivities: collections.deque[float] = collections.deque(maxlen=4)
        self.here = self._round(start, start)

    @property
    def _length(self) -> float:
        return float(np.linalg.norm(self.here.point))

    @property
    def _least_size(self) -> float:
        """No residual is known any better."""
        return self._rounding * self._length

    @property
    def _step(self) -> float:
        """The step over which a difference measures J best."""
        return float(self._rounding**0.5 * self._length / 4)

    @property
    def _resolution(self) -> float:
        """The error of J, when it is measured so."""
        return float(4 * self._rounding**0.5)

    @property
    def error(self) -> float:
        amplification = max(self._presumed, 2 * self.amplification)
        distance = amplification * max(self.here.size, self._least_size)
        return max(self._sensitivities, default=math.inf) * distance

    @property
    def is_close(self) -> bool:
        return len(self._sensitivities) > 1 and self.error <= self._aim

    def approach(self) -> Outcome:
        """Go on until the error is within the aim, or only rounding is left."""
        failures = 0
        while not (self.is_close or self.here.size <= self._least_size or failures == _PATIENCE):
            if self._rounds >= _MOST_ROUNDS:
                return "too slow"
            before, point = self.here.size, self.here.point + self.here.residual
            self._move(self._round(point, point))
            has_room = _LEAST_ROUNDS * self.here.size < self._reach * self._length
            if self.here.size > before / 2 and has_room and not self.is_close:
                before, is_whole = self.here.size, self._jump()
                has_failed = is_whole and before < self._step and self.here.size > before / 2
                failures = failures + 1 if has_failed else 0
        return "at rest"

    def probe(self) -> bool:
        """Whether every direction contracts. A random one has a part along each that doesn't."""
        size = len(self.here.point)
        first, enough = self._random.standard_normal(size), _LEAST_PART / size**0.5
        derivative = self._derivative(first)
        while derivative.can_grow and self._presumed > 1:
            derivative.grow()
            if derivative.unexplained < enough:
                self._presumed = 1
        self._note(derivative)
        return not derivative.repels and derivative.amplification * self._resolution < 1

    def _jump(self) -> bool:
        """Jump, unless the path turns out to bend. Return whether the jump was Newton's step."""
        here = self.here
        derivative = self._derivative(here.residual)
        while derivative.can_grow:
            derivative.grow()
            jump = derivative.jump(self._reach)
            length = float(np.linalg.norm(jump.step))
            # A short jump lands nearly where it is aimed, so it repays better aim.
            share = min(_UNEXPLAINED, max(length / self._length, self._aim / (4 * self.error or 1)))
            if abs(jump.forecast[-1]) <= max(share, self._resolution) * here.size:
                break
        self._note(derivative)
        step = derivative.vector(jump.step)
        point = here.point + step
        there = self._round(point, point)
        miss = np.linalg.norm(there.residual - derivative.vector(jump.forecast))
        if miss > _MOST_BEND * length and length > self._step:
            self._reach = min(self._reach, length / self._length) / 4
            return False
        if not jump.is_whole:  # A jump that undoes the last one shows that they are too long.
            self._reach *= 1 / 2 if step @ self._last_step < 0 else 2
            self._reach, self._last_step = min(self._reach, _LONGEST_JUMP), step
        self._move(there)
        return jump.is_whole

    def _derivative(self, first: HostArray) -> Derivative:
        """Start to measure J here. A nudge too slight to matter first shows a round's rounding."""
        here = self.here
        nudge = _NUDGE * self._least_rounding * self._random.standard_normal(len(first))
        change = self._round(here.point * (1 + nudge), here.point).residual - here.residual
        seen = float(np.linalg.norm(change)) / self._length
        self._rounding = max(self._least_rounding, seen, self._rounding / 10)
        return Derivative(self._round, here, first, self._step)

    def _round(self, point: HostArray, base: HostArray) -> Round:
        self._rounds += 1
        return self._evaluate(point, base)

    def _move(self, there: Round) -> None:
        length = float(np.linalg.norm(there.point - self.here.point))
        if length > 100 * self._least_size:  # Over a shorter move, the change may be only rounding.
            self._sensitivities.append(float(np.abs(self.here.change_to(there)).max()) / length)
        self.here = there

    def _note(self, derivative: Derivative) -> None:
        # One measurement may miss the slowest direction, so the earlier ones decay only slowly.
        self.amplification = max(derivative.amplification, self.amplification / 2)
        self._sensitivities.append(derivative.sensitivity)
