"""`gpca.many.fit`: fit the stack in pieces, and give the solvers each member that they leave."""

import copy
import functools
import math
from typing import Any

import array_api_compat
import numpy as np

from gpca import _decomposition, _direct
from gpca._backends import (
    HOST,
    Device,
    Engine,
    choose_engine,
    device_name,
    for_fitting,
    guarded,
    stacks,
)
from gpca._decomposition import Request
from gpca._decomposition.whole import Whole
from gpca._inputs import Rows, name_column, with_small_integers
from gpca._inputs.arguments import Scale, check_flag, check_scale, check_tol, check_whiten
from gpca._model.advice import warn_of
from gpca._result import Layout, Result, Shape, Whiten, name_member
from gpca.many._groups import Gathered, Groups
from gpca.many._members import Members, check_per_axis, in_pieces
from gpca.many._models import Models, check_shared_count, models_of
from gpca.many._moments import Moments
from gpca.many._results import blank, check_room_for, fill_piece, fill_the_rest, joined

_LONGEST_SIDE_ON_GPU = 512  # Beyond it, one matrix is work enough for a launch.


@guarded
def fit(
    X: Any,
    n_components: int | None = None,
    *,
    per_axis: int | tuple[int, ...] | None = None,
    groups: Any = None,
    center: bool = True,
    scale: Scale = None,
    whiten: Whiten = False,
    sample_weight: Any = None,
    device: Device = None,
    tol: float = 1e-5,
    differentiable: bool = False,
) -> Models:
    """Fit a PCA for each member of a stack, with every variance within `tol` of the exact one.

    Each member gets the model that `gpca.fit` would give it. A member that `gpca.fit` would refuse
    for having too few rows gets NaN.

    Args:
        X: A dense array of any library, whose last axis holds the features, or `Moments`.
        n_components: A count, or `None` for min(n, d).
        per_axis: There is one PCA for each index along this axis or these axes, and every other
            axis holds rows. The default is all but the last two. So (100000, 30, 3) is 100,000
            fits, and (B, H, T, D) with `per_axis=1` is H fits of B · T rows.
        groups: In place of `per_axis`, a label from 0 for each row, of shape `X.shape[:-1]`. There
            is one PCA for each label up to the largest. Groups may differ in size by any factor.
        center: As in `gpca.fit`.
        scale: As in `gpca.fit`. Each member's spreads are its own.
        whiten: As in `gpca.fit`.
        sample_weight: Frequencies, or a mask. It broadcasts to
            `X.shape[:-1]`. A row of weight 0 may hold anything.
        device: Where the arithmetic runs. The result's arrays are on the device of `X`.
        tol: The largest relative error allowed in a variance.
        differentiable: Keep a tensor's graph through the result's arrays and its `transform`.
            Where two variances are equal, the turning of their components into each other has no
            derivative, and is left out. Near a tie it is large.

    Warns:
        AccuracyWarning: `tol` could not be met for some members.
        DataWarning: Some members have too few rows, or a component that is too thin to whiten.
        FallbackWarning: A GPU was asked for and the CPU was used.

    Examples:
        >>> import gpca
        >>> patches = [[[0, 0, 5], [1, 0, 5], [0, 2, 5]], [[3, 0, 0], [3, 1, 0], [3, 0, 2]]]
        >>> gpca.many.fit(patches).components[:, -1]  # The normals.
        array([[0., 0., 1.],
               [1., 0., 0.]])
    """
    request = Request(
        n_components=check_shared_count(n_components),
        center=check_flag("center", center),
        scale=check_scale(scale),
        solver="auto",
        tol=check_tol(tol),
        seed=0,
    )
    axes, whiten = check_per_axis(per_axis), check_whiten(whiten)
    device_name(device)  # Refuses a bad name before any data is read.
    if check_flag("differentiable", differentiable):
        _check_tensor(X)
    if isinstance(X, Moments):
        _check_not_too_late(X, request, axes, sample_weight, groups)
        result, layout = _fit_moments(X, request, device)
    elif groups is None:
        members = Members(X, axes, sample_weight, has_graph=differentiable)
        result, layout = _fit_stack(members, request, device, sample_weight, differentiable)
    elif axes is None:
        labelled = Groups(X, groups, None, sample_weight, has_graph=differentiable)
        result, layout = _fit_groups(labelled, request, device, differentiable)
    else:
        raise ValueError("groups and per_axis both say what the members are. Pass one of them.")
    result = result._replace(whiten=whiten)
    with HOST.scope():
        warn_of(result, request.tol, layout)
    return models_of(result, layout)


def _prepare(rows: Members, n: int, request: Request, device: Device) -> tuple[Engine, int]:
    """The engine and the number of components, for members of up to n rows."""
    if not rows.row_shape or not n:
        raise ValueError(
            f"X has shape {rows.given_shape}, which leaves its members no rows. The last axis "
            "holds the features, and those that per_axis doesn't name hold the rows."
        )
    k, work = _count_for(request, n, rows.width), math.prod(rows.given_shape) * min(n, rows.width)
    return for_fitting(choose_engine(device, rows.owner, work)), k


def _fit_stack(
    members: Members, request: Request, device: Device, weights: Any, differentiable: bool
) -> tuple[Result, Layout]:
    engine, k = _prepare(members, members.n_rows, request, device)
    result = _fit_rows(members, request, engine, k, weights, differentiable)
    is_single = members.table.is_narrow_float
    return result, _layout(members.owner, members.home, members.shape, members.per_axis, is_single)


def _fit_groups(
    groups: Groups, request: Request, device: Device, differentiable: bool
) -> tuple[Result, Layout]:
    rows = groups.all
    engine, k = _prepare(rows, int(groups.sizes.max(initial=0)), request, device)
    layout = _layout(rows.owner, rows.home, (groups.count,), (0,), rows.table.is_narrow_float)
    with layout.engine.scope():
        # In parts, joined and sorted.
        check_room_for(layout.engine, 3 * groups.count, k, rows.width)

        def fit_stack(stack: Gathered) -> Result:
            return _fit_rows(stack, request, engine, k, stack.weights, differentiable)

        # Autograd's switches belong to a thread, so a graph is built in the caller's.
        parts = groups.each(fit_stack, None if differentiable else engine, least=k * rows.width)
        return joined(parts, layout.engine, groups), layout


def _fit_rows(
    members: Members, request: Request, engine: Engine, k: int, weights: Any, differentiable: bool
) -> Result:
    """The result, where the data is."""
    n, d, table = members.n_rows, members.width, members.table
    xp, solver = stacks.namespace_of(engine), "gram" if n < d else "covariance"

    def take(piece: slice, _: list[slice]) -> None:
        X, weights = members.read(engine, piece), members.read_weights(engine, piece)
        options = {"full": n >= d, "extremes": request.needs_extremes}
        whole = _direct.summarise(engine, X, weights, table.epsilon, **options)
        is_finite[piece] = xp.abs(xp.sum(whole.summary.offset, axis=-1)) < math.inf
        fill_piece(result, piece, whole, request)

    def solve(member: int, request: Request) -> Result:
        alone, weights = members.alone(member)
        rows = Rows(alone, engine, weights)
        rows = with_small_integers(rows) if request.center else rows
        one = _decomposition.solve(rows, request).with_origin(rows.table.origin)
        return one._replace(passes=rows.passes)

    with engine.scope(), engine.quietly(min(n, d)):
        # A component turns toward every other, so its derivative needs them all.
        size = members.count, max(k, min(n, d)) if differentiable else k, d
        result = blank(
            engine, request, members.counts(), size, solver=solver, epsilon=table.epsilon
        )
        is_finite = xp.zeros(members.count, dtype=xp.bool, device=engine.place)
        if len(members.row_spans(engine)) == 1 and min(n, d) <= _longest_side(engine):
            members.spread(engine, take, side=min(n, d))
            suspects = ~engine.to_host(is_finite) & (result.n_samples > 0)
        else:  # The solvers will look at the others.
            suspects = ~result.is_fitted
        for member in np.flatnonzero(suspects):
            members.refuse_bad_value(int(member))
        fill_the_rest(result, engine, request, members.name, solve, members.refuse_bad_value)
    result = _at_home(result._replace(has_int64=members.has_rounded_integers), engine, members.home)
    if not (differentiable and members.count):
        return result.first(k)
    from gpca.many._gradient import with_graph

    return with_graph(result, members, request, weights)


def _fit_moments(moments: Moments, request: Request, device: Device) -> tuple[Result, Layout]:
    moments = copy.copy(moments)  # Another thread may update it meanwhile.
    summary, stream = moments._filled(), moments._stream
    running, count = stream.running, math.prod(stream.shape)
    d, epsilon = summary.origin.shape[-1], summary.epsilon
    k = _count_for(request, int(np.max(running.n_samples)) or d, d)
    device = stream.device if device is None else device
    engine = for_fitting(choose_engine(device, summary.engine, 10 * count * d**3))

    def take(piece: slice) -> None:
        fill_piece(result, piece, Whole(summary.part(piece)), request)

    def solve(member: int, request: Request) -> Result:
        weight = float(np.full(count, running.total_weight)[member])
        one = summary.part(member, n_samples=int(result.n_samples[member]), total_weight=weight)
        return _decomposition.solve_summary(one, request, functools.partial(name_column, None))

    with engine.scope(), engine.quietly(d):
        summary, counts = summary.on(engine), (running.n_samples, running.total_weight)
        result = blank(engine, request, counts, (count, k, d), solver="covariance", epsilon=epsilon)
        if d <= _longest_side(engine):
            in_pieces(engine, count, d * d, take, engine, side=d)
        fill_the_rest(result, engine, request, functools.partial(name_member, stream.shape), solve)
    result = result._replace(has_int64=stream.has_int64, is_rereadable=False)
    per_axis = stream.per_axis or tuple(range(len(stream.shape)))
    home = stream.owner if stream.owner.on_gpu else HOST  # Where the batches were read.
    layout = _layout(stream.owner, home, stream.shape, per_axis, stream.is_single)
    return _at_home(result, engine, home), layout


def _at_home(result: Result, engine: Engine, home: Engine) -> Result:
    with engine.scope(), (keeper := _keeper(home)).scope():
        result = result.convert(lambda array: keeper.adopt(array, engine))
    return result._replace(ran_on=(engine.backend, engine.device))


def _keeper(home: Engine) -> Engine:
    """A result is kept where the data is, or else on the host if there is no float64 there."""
    return home if home.can_fit() else HOST


def _layout(owner: Engine, home: Engine, shape: Shape, per_axis: Shape, is_single: bool) -> Layout:
    is_single |= not owner.has_double()
    return Layout(
        shape=shape, per_axis=per_axis, is_single=is_single, owner=owner, engine=_keeper(home)
    )


def _longest_side(engine: Engine) -> int:
    return _LONGEST_SIDE_ON_GPU if engine.on_gpu else _direct.LONGEST_SIDE


def _count_for(request: Request, n: int, d: int) -> int:
    """The number of components, once the request is seen to suit the shape."""
    request.check_shape(n, d)
    return int(request.n_components or min(n, d))


def _check_tensor(X: Any) -> None:
    if not array_api_compat.is_torch_array(X) or X.device.type == "mps":
        raise TypeError(
            "differentiable=True needs the rows as a torch tensor, on a device that has float64, "
            f"and X is a {type(X).__name__}. Pass such a tensor, or leave differentiable out."
        )


def _check_not_too_late(
    moments: Moments, request: Request, per_axis: Shape | None, sample_weight: Any, groups: Any
) -> None:
    if per_axis not in (None, moments._stream.per_axis):
        raise ValueError("per_axis comes too late for Moments. Pass it to gpca.many.Moments.")
    for name, given in {"sample_weight": sample_weight, "groups": groups}.items():
        if given is not None:
            raise ValueError(f"{name} comes too late for Moments. Pass it to Moments.update.")
    if request.needs_extremes:
        raise ValueError(
            "scale='minmax' needs each column's range, which Moments don't keep. Pass the rows "
            "themselves, or scale='standard'."
        )
