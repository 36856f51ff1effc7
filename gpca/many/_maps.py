"""Step 3 for a stack: each member's rows to their scores and back.

As a rule that is one broadcast product, by the `Affine` that a table has too. The functions here
are for the rest, in float64: the diagnostics, groups, and fits that have a graph.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpca import _direct
from gpca._backends import HOST, Array, Engine, stacks
from gpca._inputs import ArrayTable
from gpca._projection import scores as affine_maps
from gpca._projection.affine import Affine
from gpca._projection.whitening import reciprocals, row_weights, score_weights, sound_variances
from gpca._result import Result, Shape
from gpca.many._members import Members

Map = Callable[[Any, Array, Result], Array]

_LARGEST_COPY = 2**24  # Numbers. A larger X is shifted or cast a piece at a time.


def to_scores(xp: Any, X: Array, result: Result) -> Array:
    scores = _direct.project(xp, X, result.mean, score_weights(xp, result))
    return (
        _across_ties(xp, scores, result, -1) @ result.components
        if result.whiten == "zca"
        else scores
    )


def to_rows(xp: Any, scores: Array, result: Result) -> Array:
    scores = xp.astype(scores, xp.float64, copy=False)
    if result.whiten == "zca":
        scores = _across_ties(xp, scores @ result.components.mT, result, 1)
    return scores @ row_weights(xp, result) + result.mean[:, None, :]


def _across_ties(xp: Any, scores: Array, result: Result, sign: int) -> Array:
    """The same scores, with the derivative of f(λ) = λ^(sign · power / 2) between tied ones."""
    if result.ties is None:
        return scores
    variances = sound_variances(xp, result)
    inverses = reciprocals(xp, variances + result.whiten_ridge * variances[..., :1])
    return scores + scores @ result.ties * (sign * result.whiten_power / 2 * inverses)[..., None, :]


def t2_parts(xp: Any, X: Array, result: Result) -> Array:
    """Each feature's part of Hotelling's T²."""
    rows = stacks.subtract(xp, X, result.mean[:, None, :]) / result.scale[:, None, :]
    inverses = reciprocals(xp, sound_variances(xp, result))[:, None, :]
    return rows * (rows @ result.components.mT * inverses @ result.components)


def t2(xp: Any, X: Array, result: Result) -> Array:
    whitened = result._replace(whiten=True, whiten_ridge=0.0, whiten_power=1.0)
    return xp.sum(to_scores(xp, X, whitened) ** 2, axis=-1, keepdims=True)


def spe_parts(xp: Any, X: Array, result: Result) -> Array:
    """The square of each feature's residual. It is formed, since |z|² - |scores|² would cancel."""
    rows = stacks.subtract(xp, X, result.mean[:, None, :]) / result.scale[:, None, :]
    is_kept = xp.astype(sound_variances(xp, result) != 0, xp.float64)[:, None, :]
    has_room = xp.astype(xp.sum(is_kept, axis=-1, keepdims=True) < X.shape[-1], xp.float64)
    return (rows - rows @ result.components.mT * is_kept @ result.components) ** 2 * has_room


def spe(xp: Any, X: Array, result: Result) -> Array:
    return xp.sum(spe_parts(xp, X, result), axis=-1, keepdims=True)


AFFINE = to_scores, to_rows


def as_affine(function: Map, result: Result, shape: Shape, members: Members) -> Affine:
    """One of `AFFINE`, with axes that suit X once its last axis of rows is beside its features."""
    rotation = result.components if result.whiten == "zca" else None
    if function is to_rows:
        affine = affine_maps.to_rows(result)
    else:
        affine = affine_maps.to_scores(result, score_weights(HOST.xp, result), rotation=rotation)
    leading = members.order[:-2]
    order = (*sorted(range(len(leading)), key=leading.__getitem__), -2, -1)
    shape += (1,) * (len(leading) - len(shape))
    parts = {
        name: part.reshape(shape + part.shape[1:]).transpose(order)
        for name, part in vars(affine).items()
        if hasattr(part, "ndim")
    }
    return dataclasses.replace(affine, **parts)


def one_product(affine: Affine, members: Members, count: int) -> Callable[[Array], Array] | None:
    """The map for `count` members of any array like this one, to call in its scope.

    There is none if float32 would need float64, or if it would take a large copy.
    """
    home, xp, table, X = members.home, members.home.xp, members.table, members.given
    single, size = table.is_narrow_float, count * members.n_rows * members.width
    if not (size and "float" in table.dtype and (type(X) is np.ndarray or home != HOST)):
        return None
    if single and (affine.needs_double or not home.has_true_single()):
        return None
    is_copied = not affine.is_one_product or table.dtype not in ("float32", "float64")
    if is_copied and size > _LARGEST_COPY:
        return None
    apply = affine.on(home, single)
    if (axis := members.order[-2]) == X.ndim - 2:
        return apply
    order = (*sorted(members.order[:-2]), axis, X.ndim - 1)
    reverse = tuple(map(order.index, range(X.ndim)))

    def with_rows_moved(rows: Array) -> Array:
        result = xp.permute_dims(apply(xp.permute_dims(rows, order)), reverse)
        return xp.reshape(xp.reshape(result, (-1,)), result.shape)  # That makes it contiguous.

    return with_rows_moved


def has_graph(result: Result) -> bool:
    return bool(getattr(result.components, "requires_grad", False))


def in_one_piece(function: Map, members: Members, fits: Result) -> Array:
    """For autograd, whose backward pass would copy the whole gradient for each piece."""
    home, xp, X = members.home, members.home.xp, members.whole()
    if fits.is_fitted.all() and not has_graph(fits):
        result = function(xp, X, fits)
    else:
        # NaN must not reach the gradient from a member that has no fit, nor from a row of padding,
        # which through the fit's own graph would spoil every other row.
        fits = fits.convert(lambda field: xp.where(xp.isnan(field), 1.0, field))
        is_fitted = home.from_host(fits.is_fitted)[:, None, None]
        is_sound = is_fitted & xp.all(xp.isfinite(X), axis=-1, keepdims=True)
        result = function(xp, xp.where(is_sound, X, 0), fits)
        result = xp.where(is_sound, result, math.nan)
    return members.restored(xp.astype(result, dtype_for(members, home)))


def in_pieces(function: Map, members: Members, fits: Result, engine: Engine, width: int) -> Array:
    """The fits are on the engine, and the result has `width` numbers for each row."""
    home, xp = members.home, stacks.namespace_of(engine)
    target = home if home.can_fit() else HOST  # JAX can't be written to, and gets a copy.
    with target.scope():
        result = target.empty(*members.given_shape[:-1], width, dtype=dtype_for(members, target))
    out, dtype = ArrayTable(members.arranged(result), -1), dtype_for(members, engine)

    def fill(piece: slice, row_spans: list[slice]) -> None:
        part = fits.convert(lambda field: field[piece, ...])
        for rows in row_spans:
            block = function(xp, members.read(engine, piece, rows), part)
            block = xp.astype(xp.reshape(block, (-1, width)), dtype, copy=False)
            with target.scope():
                out.write(members.flat(piece, rows), target.adopt(block, engine))

    with engine.scope():
        members.spread(engine, fill, least=math.prod(fits.components.shape[1:]))
    with home.scope():
        return home.adopt(result, target)


def dtype_for(members: Members, engine: Engine) -> Any:
    is_single = members.table.is_narrow_float or not members.home.has_double()
    return engine.xp.float32 if is_single else engine.xp.float64
