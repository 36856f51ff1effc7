"""Step 3 for a stack: each member's rows to their scores and back, a piece at a time."""

import math
from collections.abc import Callable
from typing import Any

from gpca import _direct
from gpca._backends import HOST, Array, Engine, stacks
from gpca._inputs import ArrayTable
from gpca._model import state as one
from gpca.many._members import Members
from gpca.many._piece import Fits
from gpca.many._state import State

Map = Callable[[Any, Array, Fits, one.Whiten], Array]


def score_weights(xp: Any, fits: Fits, whiten: one.Whiten) -> Array:
    """What takes centred rows to their scores: whitened, but not rotated back by ZCA."""
    weights = fits.components / fits.scale[:, None, :]
    if not whiten:
        return weights
    variances = variances_to_divide_by(xp, fits)
    factors = xp.where(variances == 0, 0.0, xp.where(variances == 0, 1.0, variances) ** -0.5)
    return weights * factors[:, :, None]


def row_weights(xp: Any, fits: Fits, whiten: one.Whiten) -> Array:
    """What takes those scores back to centred rows."""
    weights = fits.components * fits.scale[:, None, :]
    if not whiten:
        return weights
    return weights * stacks.root(xp, variances_to_divide_by(xp, fits))[:, :, None]


def variances_to_divide_by(xp: Any, fits: Fits) -> Array:
    """The variances, with 0 for the last axes if they are too near rounding to be magnified."""
    places = xp.astype(stacks.places(xp, fits.explained_variance), xp.float64)
    return xp.where(places >= fits.whitening_rank[:, None], 0.0, fits.explained_variance)


def to_scores(xp: Any, X: Array, fits: Fits, whiten: one.Whiten) -> Array:
    scores = _direct.project(xp, X, fits.mean, score_weights(xp, fits, whiten))
    return scores @ fits.components if whiten == "zca" else scores


def to_rows(xp: Any, scores: Array, fits: Fits, whiten: one.Whiten) -> Array:
    scores = xp.astype(scores, xp.float64, copy=False)
    if whiten == "zca":
        scores = scores @ fits.components.mT
    return scores @ row_weights(xp, fits, whiten) + fits.mean[:, None, :]


def in_one_piece(function: Map, members: Members, state: State, fits: Fits) -> Array:
    """For autograd, whose backward pass would copy the whole gradient for each piece."""
    home, xp, X = members.home, members.home.xp, members.whole()
    if state.records.is_fitted.all() and not state.has_graph:
        result = function(xp, X, fits, state.whiten)
    else:
        # NaN must not reach the gradient from a member that has no fit, nor from a row of padding,
        # which through the fit's own graph would spoil every other row.
        fits = Fits(*(xp.where(xp.isnan(field), 1.0, field) for field in fits))
        is_fitted = home.from_host(state.records.is_fitted)[:, None, None]
        is_sound = is_fitted & xp.all(xp.isfinite(X), axis=-1, keepdims=True)
        result = function(xp, xp.where(is_sound, X, 0), fits, state.whiten)
        result = xp.where(is_sound, result, math.nan)
    return members.restored(xp.astype(result, _dtype_for(members, home)))


def in_pieces(
    function: Map, members: Members, state: State, fits: Fits, engine: Engine, width: int
) -> Array:
    """The fits are on the engine, and the result has `width` numbers for each row."""
    home, xp = members.home, stacks.namespace_of(engine)
    target = home if home.can_fit() else HOST  # JAX can't be written to, and gets a copy.
    with target.scope():
        result = target.empty(*members.given_shape[:-1], width, dtype=_dtype_for(members, target))
    out, dtype = ArrayTable(members.arranged(result), -1), _dtype_for(members, engine)

    def fill(piece: slice, row_spans: list[slice]) -> None:
        part = Fits(*(field[piece, ...] for field in fits))
        for rows in row_spans:
            block = function(xp, members.read(engine, piece, rows), part, state.whiten)
            block = xp.astype(xp.reshape(block, (-1, width)), dtype, copy=False)
            with target.scope():
                out.write(members.flat(piece, rows), target.adopt(block, engine))

    with engine.scope():
        members.spread(engine, fill, least=math.prod(fits.components.shape[1:]))
    with home.scope():
        return home.adopt(result, target)


def _dtype_for(members: Members, engine: Engine) -> Any:
    is_single = members.table.is_narrow_float or not members.home.has_double()
    return engine.xp.float32 if is_single else engine.xp.float64
