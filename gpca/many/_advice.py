"""The warnings of `gpca.fit`, each given once for a whole stack."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import Array, HostArray
from gpca._decomposition.advice import rounded_columns
from gpca._decomposition.rules import REAL_SHARE
from gpca._inputs import spans
from gpca._inputs.table import SINGLE_EPSILON
from gpca._inputs.weights import are_shares
from gpca._projection import whitening
from gpca._warnings import AccuracyWarning, DataWarning, warn
from gpca.many._maps import variances_to_divide_by
from gpca.many._members import name_member
from gpca.many._state import State

_SINGLE = np.finfo(np.float32)
_PIECE = 2**20  # Numbers of the components. A check holds a few arrays of up to this size.


def warn_of(state: State, tol: float, *, rereadable: bool, has_int64: bool) -> None:
    def warn_if(flags: Any, kind: Any, finding: str, remedy: str) -> None:
        if count := np.count_nonzero(flags):
            first = name_member(state.shape, int(flags.argmax()))
            who = f"{count:,} of {flags.size:,} members (the first is {first})"
            warn(kind(finding.format(who if state.shape else first), remedy))

    fits, records = state.fits, state.records
    with state.engine.scope():
        xp, n, weight = state.engine.xp, records.n_samples, records.total_weight
        variances = _on_host(state, fits.explained_variance)
        both = xp.stack([fits.error, xp.sum(fits.column_variances, axis=-1)])  # One download.
        errors, totals = _on_host(state, both)

        warn_if(
            ~records.is_fitted,
            DataWarning,
            "There are too few rows in {}, whose results are NaN.",
            "A member needs a total weight above 1, and as many rows as n_components.",
        )
        warn_if(
            records.is_fitted & are_shares(n, weight),
            DataWarning,
            "Weights are counts of rows, but they sum to little more than 1 in {}. The divisor is "
            "that total less 1, which makes every variance far too large.",
            "If they are shares, scale them to sum to the number of rows.",
        )
        warn_if(
            errors > tol,
            AccuracyWarning,
            f"The variances may be off by more than tol={tol:g} in {{}}, as models.error shows: "
            + ("float64 can't resolve them." if rereadable else "one pass can't resolve them."),
            "Pass fewer components or a larger tol" + ("." if rereadable else ", or fit the rows."),
        )
        warn_if(
            (variances[:, -1] == 0) & (variances.sum(-1) < (1 - max(tol, REAL_SHARE)) * totals),
            AccuracyWarning,
            "Axes that hold a share of the variance were given none in {}: the data's dtype is too "
            "coarse for its offset, so that variation can't be told from rounding.",
            "Subtract the offset before the values are rounded, or pass them as float64.",
        )
        if state.is_single:
            is_beyond = (variances > _SINGLE.max) | ((variances > 0) & (variances < _SINGLE.tiny))
            warn_if(
                is_beyond.any(axis=-1),
                AccuracyWarning,
                "The variances of {} are beyond the range of float32.",
                "Read them from models[i], or pass the data as float64.",
            )
        if has_int64:
            warn_if(
                _by_piece(state, lambda piece: _has_rounded_column(state, piece, tol)),
                AccuracyWarning,
                "The integers of {} are too large for float64 to keep their differences.",
                "Subtract an offset from them first.",
            )
        if state.whiten:
            variances = _on_host(state, variances_to_divide_by(xp, fits))
            warn_if(
                _by_piece(state, lambda piece: _has_thin_axis(state, piece, variances[piece])),
                DataWarning,
                "Whitening magnifies an axis that is below the data's precision in {}, so the "
                "least noise in a new row will swamp its other scores.",
                "Keep fewer components, or add a ridge with models[i].whitened(ridge=...).",
            )


def _by_piece(state: State, check: Callable[[slice], Any]) -> NDArray[np.bool_]:
    """A flag for each member, from a check whose arrays would be as large as the result."""
    count, k, d = state.fits.components.shape
    flags = np.zeros(count, bool)
    for piece in spans(count, max(1, _PIECE // (k * d))):
        flags[piece] = check(piece)
    return flags


def _has_rounded_column(state: State, piece: slice, tol: float) -> Any:
    mean, scale, variances = _columns_of(state, piece)
    n_samples = state.records.n_samples[piece, None]
    return rounded_columns(mean, np.sqrt(variances) * scale, n_samples, tol).any(axis=-1)


def _has_thin_axis(state: State, piece: slice, variances: HostArray) -> Any:
    is_thin = whitening.thin_axes(variances, state.epsilon)
    if state.epsilon > SINGLE_EPSILON:  # Only then are the components needed.
        mean, scale, column_variances = _columns_of(state, piece)
        axes = _on_host(state, state.fits.components[piece, ...])
        squares = (mean / scale) ** 2 + column_variances
        is_thin |= whitening.rounding_axes(variances, axes, squares, state.epsilon)
    return is_thin.any(axis=-1)


def _columns_of(state: State, piece: slice) -> list[HostArray]:
    fields = state.fits.mean, state.fits.scale, state.fits.column_variances
    return [_on_host(state, field[piece, ...]) for field in fields]


def _on_host(state: State, array: Array) -> HostArray:
    return np.asarray(state.engine.to_host(state.engine.detach(array)))
