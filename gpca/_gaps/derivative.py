"""The derivative J of an iteration x ← g(x), measured by rounds at nearby points.

Arnoldi's method measures J on the span of v, J v, J² v, …, which grows by one direction for each
round. That span soon holds the slow directions that v has a part along.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpca._backends import HostArray

_MOST_DIRECTIONS = 40
_MOST_NUMBERS = 2**25  # That the directions may hold, which makes them fewer for a large x.
_MOST_DOUBLINGS = 30  # A billion rounds are as good as all of them.
_SPENT = 1e-4  # Once as many rounds again add only this share to a jump, no more will matter.


@dataclass(frozen=True)
class Round:
    """One evaluation of g."""

    point: HostArray
    residual: HostArray  # g(point) - point.
    values: HostArray  # The numbers whose relative error matters. None is negative.
    result: Any
    is_suspect: bool  # Whether g may be very slow here, or repel, however small the residual is.

    @property
    def size(self) -> float:
        return float(np.linalg.norm(self.residual))

    def change_to(self, other: "Round") -> HostArray:
        """The relative change of each value."""
        larger = np.maximum(self.values, other.values)
        return np.asarray((other.values - self.values) / np.where(larger > 0, larger, 1))


# It is given a point, and the point at which g is being differentiated, or else the same again.
Evaluate: TypeAlias = Callable[[HostArray, HostArray], Round]


@dataclass(frozen=True)
class Jump:
    """What many rounds add up to. Its vectors are in the directions of a `Derivative`."""

    step: HostArray
    forecast: HostArray  # Of the residual after it. The last entry is what J wasn't measured on.
    is_whole: bool  # Whether it stands for all the rounds to come.


class Derivative:
    """J at a round, from the direction `first` on, by differences over a short `step`."""

    def __init__(self, evaluate: Evaluate, at: Round, first: HostArray, step: float) -> None:
        self._evaluate, self._at, self._step = evaluate, at, step
        most = min(_MOST_DIRECTIONS, max(3, _MOST_NUMBERS // len(first)), len(first))
        self._directions = [first / np.linalg.norm(first)]  # Each is as large as a model.
        self._images = np.zeros((most + 1, most))  # Column j is J times direction j.
        self._slopes = np.zeros((len(at.values), most))  # Of the values, relatively.
        self._count, self.can_grow = 0, True

    def grow(self) -> None:
        """Measure J on the newest direction. What is new in the result is the next."""
        at, j, step = self._at, self._count, self._step
        known = self._directions
        near = self._evaluate(at.point + step * known[j], at.point)
        self._slopes[:, j] = at.change_to(near) / step
        image = (near.residual - at.residual) / step + known[j]
        for _ in range(2):  # The second sweep removes the rounding of the first.
            parts = np.array([direction @ image for direction in known])
            image -= self.vector(parts)
            self._images[: j + 1, j] += parts
        self._images[j + 1, j] = rest = np.linalg.norm(image)
        self._directions.append(image / (rest or 1))
        self._count += 1
        self.can_grow = bool(self._count < self._images.shape[1] and rest > 0)

    def vector(self, coordinates: HostArray) -> HostArray:
        terms = zip(coordinates, self._directions, strict=False)
        return np.asarray(sum(size * direction for size, direction in terms))

    @property
    def amplification(self) -> float:
        """The most that (I - J)⁻¹ magnifies a vector, as far as is known."""
        return 1 / max(float(np.linalg.svd(self._lag, compute_uv=False)[-1]), 1e-300)

    @property
    def sensitivity(self) -> float:
        """The most that a value changes, relatively, over a step of length 1."""
        return float(np.linalg.norm(self._slopes, axis=1).max())

    @property
    def unexplained(self) -> float:
        """The share of the first direction for which (I - J)⁻¹ isn't known yet."""
        return float(abs(np.linalg.qr(self._lag, mode="complete")[0][0, -1]))

    @property
    def repels(self) -> bool:
        """Whether some direction grows from round to round, by far more than its error."""
        rates, vectors = np.linalg.eig(self._square)
        errors = self._images[self._count, self._count - 1] * np.abs(vectors[-1])
        return bool(np.any(rates.real - 10 * errors > 1))

    def jump(self, reach: float) -> Jump:
        """r + J r + J² r + …, for as long as x and the values change by at most the share `reach`.

        The first direction must be that of the residual r. Each turn doubles the number of terms.
        """
        power, slopes = self._square, self._slopes[:, : self._count]
        residual = np.eye(self._count + 1)[0] * self._at.size
        total, longest, is_whole = residual[:-1], reach * np.linalg.norm(self._at.point), False
        for _ in range(_MOST_DOUBLINGS):
            longer = total + power @ total
            if not (np.linalg.norm(longer) <= longest and np.abs(slopes @ longer).max() <= reach):
                break
            is_whole = bool(np.linalg.norm(longer - total) <= _SPENT * np.linalg.norm(longer))
            total, power = longer, power @ power
            if is_whole:
                break
        return Jump(step=total, forecast=residual - self._lag @ total, is_whole=is_whole)

    @property
    def _square(self) -> HostArray:
        return self._images[: self._count, : self._count]

    @property
    def _lag(self) -> HostArray:
        """I - J, from the measured directions to those and the next."""
        return np.eye(self._count + 1, self._count) - self._images[: self._count + 1, : self._count]
