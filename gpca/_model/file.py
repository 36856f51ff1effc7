"""A model's file. Its keys are spelled out, so that they outlast the names of the fields."""

from typing import Any

import numpy as np

from gpca import _storage
from gpca._backends import HostArray
from gpca._gaps import Gaps
from gpca._inputs.table import DOUBLE_EPSILON
from gpca._model.state import Info, State


def write(state: State, file: _storage.File) -> None:
    n_components, n_features = state.components.shape
    fields = {
        "n_components": n_components,
        "n_features": n_features,
        "n_samples": state.n_samples,
        "total_weight": state.total_weight,
        "feature_names": state.feature_names,
        "whiten": state.whiten,
        "backend": state.info.backend,
        "device": state.info.device,
        "solver": state.info.solver,
        "passes": state.info.passes,
        "error": state.info.error,
    }
    arrays = {
        "components": state.components,
        "mean": state.mean,
        "scale": state.scale,
        "column_variances": state.column_variances,
    }
    if state.epsilon != DOUBLE_EPSILON:
        fields["epsilon"] = state.epsilon
    is_tuned = (state.whiten_ridge, state.whiten_power) != (0, 1)
    if is_tuned:
        fields |= {"whiten_ridge": state.whiten_ridge, "whiten_power": state.whiten_power}
    if state.gaps:
        fields["missing"] = state.gaps.rule
        if state.gaps.means is not None:
            arrays["gap_means"] = state.gaps.means
        if (constants := state.gaps.constants) is not None:
            fields["constant_columns"] = True
            arrays["gap_constants"] = np.nan_to_num(constants)  # Zeros stay constant unaided.
    # A reader of version 1 would whiten with no ridge and a power of 1, and fill no gaps.
    version = 2 if (is_tuned and state.whiten) or state.gaps else 1
    arrays |= split_variances(state.explained_variance, state.whitening_rank)
    _storage.write(file, "model", fields, arrays, version=version)


def read(file: _storage.File) -> State:
    stored = _storage.read(file, "model")
    k, d = stored.field("n_components", int), stored.field("n_features", int)
    variances, whitening_rank = joined_variances(stored, k)
    state = State(
        components=stored.array("components", k, d),
        explained_variance=variances,
        mean=stored.array("mean", d),
        scale=stored.array("scale", d),
        column_variances=stored.array("column_variances", d),
        n_samples=stored.field("n_samples", int),
        total_weight=stored.number("total_weight"),
        epsilon=stored.number("epsilon", default=DOUBLE_EPSILON),
        whitening_rank=int(whitening_rank),
        feature_names=stored.names(d),
        whiten=stored.field("whiten", bool, str),
        whiten_ridge=stored.number("whiten_ridge", default=0.0),
        whiten_power=stored.number("whiten_power", default=1.0),
        gaps=_read_gaps(stored, d),
        info=Info(
            backend=stored.field("backend", str),
            device=stored.field("device", str),
            solver=stored.field("solver", str),
            passes=stored.field("passes", int),
            error=stored.number("error"),
        ),
    )
    counts = 0 < k <= min(d, state.n_samples) and state.total_weight > 1 and state.info.passes > 0
    stored.require(counts and state.whiten in (True, False, "zca"), "its header is wrong")
    least_variance = min(state.explained_variance.min(), state.column_variances.min())
    signs = state.scale.min() > 0 and least_variance >= 0
    stored.require(signs, "it has a negative variance or scale")
    return state


def split_variances(variances: HostArray, whitening_rank: Any) -> dict[str, HostArray]:
    """Those too faint to whiten get an array of their own, so that no reader divides by them."""
    is_faint = np.arange(variances.shape[-1]) >= np.asarray(whitening_rank)[..., None]
    faint = variances * is_faint
    return {"explained_variance": variances - faint} | (
        {"faint_variance": faint} if faint.any() else {}
    )


def joined_variances(stored: _storage.Stored, *shape: int) -> tuple[HostArray, Any]:
    """The variances, and the whitening rank."""
    sound, faint = (
        stored.array("explained_variance", *shape),
        stored.optional("faint_variance", *shape),
    )
    return sound if faint is None else sound + faint, np.count_nonzero(sound, axis=-1)


def _read_gaps(stored: _storage.Stored, n_features: int) -> Gaps | None:
    if "missing" not in stored.header:
        return None
    rule = stored.field("missing", str)
    stored.require(rule in ("mean", "impute"), "its missing is wrong")
    if rule == "mean":
        return Gaps(rule, means=stored.array("gap_means", n_features))
    if "constant_columns" not in stored.header:
        return Gaps(rule)
    constants = stored.array("gap_constants", n_features)
    return Gaps(rule, constants=np.where(constants == 0, np.nan, constants))
