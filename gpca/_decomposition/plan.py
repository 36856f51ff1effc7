"""Plan a fit before its first pass: which solvers to try, in which precisions, and in what order.

The plan only guesses. An attempt that proves too coarse or too slow says so, and `loop.py` goes on
to the next. The last is in float64, and never gives way.
"""

import math
from dataclasses import replace
from typing import Protocol

from gpca._backends import HOST
from gpca._backends.room import NEGLIGIBLE_BYTES, check_room
from gpca._backends.traits import CPU
from gpca._covariance.one_pass import FirstPass, Shift, may_use_single
from gpca._decomposition import pilot
from gpca._decomposition.attempt import Attempt, Shape
from gpca._decomposition.count import Count
from gpca._decomposition.judge import Verdict
from gpca._decomposition.problem import Problem
from gpca._decomposition.request import Request
from gpca._decomposition.solvers import covariance, gram, krylov, low_rank
from gpca._inputs import READ_LIMIT, Rows


class Solver(Protocol):
    """A module that finds the variances and components."""

    def decompose(self, rows: Rows, problem: Problem, attempt: Attempt) -> Verdict:
        """The spectrum, with its components among the columns."""

    def seconds(self, shape: Shape) -> float:
        """The expected time of the whole fit."""

    def memory(self, shape: Shape) -> float:
        """The bytes needed, the result included."""


SOLVERS: dict[str, Solver] = {"covariance": covariance, "gram": gram, "krylov": krylov}

_NARROW = 128  # With no more columns than this, the covariance costs less than a few passes do.
# With fewer columns, the measurement takes longer than float32 products save. It takes more probes
# where every variance is wanted.
_TOO_NARROW, _TOO_NARROW_FOR_ALL = 44, 60
_FINEST_SINGLE_TOL = 2e-6  # float32 products seldom do better.
_LOOSE_TOL = 1e-3
_MOST_UPLOADED = 2**26  # Numbers from the host that a card with fast float64 keeps, to read again.
_FINEST_SLICED_TOL = 1e-7  # The error bound of slices is up to a third of this.
_SMALL_PRODUCT = 1e8  # Multiply-adds. Fewer take about a millisecond, even in float64.
_TINY_PRODUCT = 2e5  # Fewer take no time on any card, and a measurement would add a wait.
_EARLY = 1 / 8  # Components within this share of the columns have large variances, as a rule.
_WIDE = 512  # With so many columns, a shifted copy takes under a tenth of the time of its product.
_CHEAP_COPY = 2**18  # Numbers. Shifting so few takes no longer than sampling them does.
_NEARLY_ALL = 0.9  # The smallest variances of a whole spectrum are seldom within float32's reach.
_QUICK_FIT = 0.01  # Seconds. A pilot would add over a twentieth to a quicker fit.
_PER_VECTOR = 3  # With so many columns for each vector, a thin pass beats a whole float64 product.


def plan(rows: Rows, request: Request) -> tuple[Attempt, ...]:
    """The attempts to make, in order. What can't be done in the free memory is refused here."""
    shape = _shape(rows, request)
    solvers, free = _solvers_that_fit(rows, request, shape)
    guess = _first_look(rows, request, shape, solvers[0])
    if guess.is_uneven:
        shape = replace(shape, is_uneven=True)
        solvers, free = _solvers_that_fit(rows, request, shape, free)
    is_dear = solvers[0] == "covariance" and _is_dear_to_measure(rows, shape)
    if shape.single and (is_dear or not _may_resolve_in_single(rows, request, solvers[0], guess)):
        shape = replace(shape, single=False)

    attempts = []
    is_thin = _PER_VECTOR * (guess.rank + low_rank.PROBES) < min(shape.n, shape.d)
    if guess.rank and is_thin and request.solver == "auto":
        attempts.append(
            Attempt(
                solver="covariance",
                decompose=low_rank.decompose,
                first_pass=_first_pass(request, shape, full=False),
                shape=shape,
                rank=guess.rank,
            )
        )
    for name, fallback in zip(solvers, [*solvers[1:], None], strict=True):
        precisions = [shape, replace(shape, single=False)] if shape.single else [shape]
        attempts += [
            Attempt(
                solver=name,
                decompose=SOLVERS[name].decompose,
                first_pass=_first_pass(request, each, full=name == "covariance"),
                shape=each,
                free_bytes=free,
                fallback_seconds=SOLVERS[fallback].seconds(shape) if fallback else math.inf,
            )
            for each in precisions
        ]
    return tuple(attempts)


def refuse_if_too_large(rows: Rows, request: Request) -> None:
    """Raise, without reading the rows, if no solver has the memory to fit them."""
    _solvers_that_fit(rows, request, _shape(rows, request))


def _shape(rows: Rows, request: Request) -> Shape:
    table, traits = rows.table, rows.engine.traits
    shape = Shape(
        n=rows.n_samples,
        d=table.width,
        n_components=request.n_components,
        density=table.density if rows.is_sparse else None,
        single=_repays_single(rows, request),
        sliced=traits.has_slices and table.fits_single and request.tol >= _FINEST_SLICED_TOL,
        is_loose=request.tol >= _LOOSE_TOL,
        read_seconds=table.read_cost * CPU.product,
        column_reads=max(1, table.column_grain * table.n_rows / READ_LIMIT),
        traits=traits,
    )
    if rows.is_sparse:
        shape = replace(shape, traits=krylov.engine_for(rows.engine, shape).traits)
    if not traits.upload or len(_candidates(shape, request.solver)) == 1:
        return shape
    # Every pass uploads the data again, unless there is room to keep it on the device.
    stays = rows.can_stay_on_device(spare=krylov.memory(shape))
    return replace(shape, read_seconds=0.0 if stays else shape.read_seconds + traits.upload)


# Which solver


def choose(shape: Shape, solver: str, free: float, device: str = "cpu") -> list[str]:
    """The quickest solver that fits, and after Krylov a direct one, in case it proves slow."""
    needs = {name: SOLVERS[name].memory(shape) for name in _candidates(shape, solver)}
    if (least := min(needs.values())) > free:
        _refuse(shape, solver, least, free, device)
    fitting = [name for name in needs if needs[name] <= max(free, least)]
    if len(fitting) > 1:
        fitting.sort(key=lambda name: SOLVERS[name].seconds(shape))
    return fitting[: 2 if fitting[0] == "krylov" else 1]


def _solvers_that_fit(
    rows: Rows, request: Request, shape: Shape, free: float = math.inf
) -> tuple[list[str], float]:
    """The solvers, and the free bytes. Small fits don't ask, which takes a millisecond."""
    solvers = choose(shape, request.solver, math.inf)
    if free == math.inf and any(SOLVERS[name].memory(shape) > NEGLIGIBLE_BYTES for name in solvers):
        free = rows.engine.free_memory()
    if free < math.inf:
        solvers = choose(shape, request.solver, free, rows.engine.device)
    return solvers, free


def _first_look(rows: Rows, request: Request, shape: Shape, solver: str) -> pilot.Guess:
    if request.solver not in ("auto", "covariance") or not isinstance(request.n_components, int):
        return pilot.Guess()
    if rows.is_sparse and rows.engine == rows.table.home == HOST:
        return pilot.Guess() if solver == "krylov" else pilot.look_at_entries(rows)
    if not _is_easy_to_sample(rows) or SOLVERS[solver].seconds(shape) < _QUICK_FIT:
        return pilot.Guess()
    with rows.engine.between_passes():
        return pilot.first_look(rows, shape.k, center=request.center)


def _candidates(shape: Shape, solver: str) -> list[str]:
    if solver != "auto":
        return [solver]
    return ["covariance"] if shape.d <= min(shape.n, _NARROW) else list(SOLVERS)


def _refuse(shape: Shape, solver: str, needed: float, free: float, device: str) -> None:
    def fits(other: Shape) -> bool:
        return any(solver.memory(other) <= free for solver in SOLVERS.values())

    remedy = "Use fewer columns, or a machine with more memory"
    fewer = [k for k in (100, 50, 10, 2) if fits(replace(shape, n_components=k))]
    if solver != "auto" and fits(shape):
        remedy = "Pass solver='auto'"
    elif fewer:
        remedy = "Keep fewer components, as with $n_components"
        remedy += "" if solver == "auto" else " and solver='auto'"
    how = "" if solver == "auto" else f" with solver={solver!r}"
    what = f"Finding {shape.k:,} components of {shape.n:,} rows and {shape.d:,} columns{how}"
    check_room(what, needed, lambda: free, device, remedy, n_components=max(fewer, default=0))


# Which precision


def _repays_single(rows: Rows, request: Request) -> bool:
    """Whether the shape alone makes float32 worth a try."""
    if request.tol < _FINEST_SINGLE_TOL or request.exact_components or not may_use_single(rows):
        return False
    n, d, wanted = rows.n_samples, rows.table.width, request.n_components
    if rows.engine.traits.has_slow_double:
        return n * d * min(n, d) >= _TINY_PRODUCT
    if n * d * min(n, d) < _SMALL_PRODUCT:
        return False
    narrowest = _TOO_NARROW_FOR_ALL if _wants_nearly_all(wanted, d) else _TOO_NARROW
    if d < narrowest and not rows.engine.traits.is_queued:
        return False
    if rows.table.dtype.endswith("int8") and d < _NARROW and not rows.engine.traits.is_queued:
        return False  # Bytes are exact only in short blocks, which are slow if they are narrow too.
    is_tall_and_known = d <= n and (_has_exact_products(rows) or _is_easy_to_sample(rows))
    return is_tall_and_known or not _wants_nearly_all(wanted, min(n, d))


def _is_dear_to_measure(rows: Rows, shape: Shape) -> bool:
    """Whether a second read of the rows would cost more than float32 products save."""
    traits = shape.traits
    if _has_exact_products(rows):
        return False
    if not traits.upload:
        saved = shape.d / 2 * traits.product * (traits.double - 1)
        return shape.read_seconds > saved
    if rows.source.home == rows.engine:
        return False
    is_worth_keeping = traits.has_slow_double or shape.stored <= _MOST_UPLOADED
    return not (is_worth_keeping and rows.can_stay_on_device(spare=covariance.memory(shape)))


def _may_resolve_in_single(rows: Rows, request: Request, solver: str, guess: pilot.Guess) -> bool:
    """Whether a sample leaves hope that float32 resolves the variances that are wanted."""
    if guess.rank:  # float32 can't tell that a component is null.
        return False
    if _has_exact_products(rows) or not _is_easy_to_sample(rows):
        return True
    wanted, center = request.n_components, request.center
    if _wants_nearly_all(wanted, min(rows.n_samples, rows.table.width)):
        with rows.engine.between_passes():
            return pilot.has_few_small_variances(rows, center=center)
    # Krylov resolves small variances in float32 too, once it has locked the large ones.
    if guess.may_be_small and solver == "covariance" and isinstance(wanted, int):
        with rows.engine.between_passes():
            return pilot.has_large_variances(rows, wanted, center=center)
    return True


def _wants_nearly_all(wanted: Count, size: int) -> bool:
    if isinstance(wanted, int):
        return wanted > _NEARLY_ALL * size
    return not isinstance(wanted, float)


def _has_exact_products(rows: Rows) -> bool:
    return rows.table.dtype in ("bool", "int8", "uint8")


def _is_easy_to_sample(rows: Rows) -> bool:
    """A GPU would have to be waited for, and a few sparse rows say little of the others."""
    return not (rows.engine.traits.is_queued or rows.is_sparse)


def _first_pass(request: Request, shape: Shape, *, full: bool) -> FirstPass:
    is_queued = shape.traits.is_queued
    # Leaving a small mean in saves a copy, but costs precision that late components need.
    # float64 can spare that precision, but on a GPU it takes a wait to learn the mean's size.
    is_late = isinstance(shape.n_components, int) and shape.k > _EARLY * shape.d
    is_late |= isinstance(shape.n_components, float) and not is_queued
    is_late &= is_queued or shape.d > _NARROW  # The copy would add a third to a narrow product.
    is_late |= _wants_nearly_all(shape.n_components, shape.d) and shape.d >= _WIDE
    shift_by: Shift = "mean" if is_late and (shape.single or is_queued) else "large mean"
    if shape.stored < _CHEAP_COPY and not shape.single:
        shift_by = "first row"
    return FirstPass(
        full=full,
        single=shape.single,
        sliced=shape.sliced,
        fine_squares=request.standardises,
        extremes=request.needs_extremes,
        shift_by=shift_by,
    )
