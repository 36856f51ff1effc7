"""The file of a model, or of a stack of them.

What a table has one of is in its header. A stack has an array of those, with one for each member.
"""

import math
from typing import Any

import numpy as np

from gpca import _legacy
from gpca._backends import HostArray
from gpca._inputs.table import DOUBLE_EPSILON
from gpca._result import ARRAYS, Gaps, Layout, Result
from gpca._storage import archive
from gpca._storage.archive import File, Stored

MODEL, MODELS = "model", "many models"
_SOLVERS = "covariance", "gram", "krylov"  # A stack's file gives each as a place in this list.


def write(file: File, result: Result, layout: Layout | None = None) -> None:
    """The result must be on the host."""
    k, d = result.components.shape[-2:]
    fields: dict[str, Any] = {"n_components": k, "n_features": d, "whiten": result.whiten}
    fields |= {"backend": result.ran_on[0], "device": result.ran_on[1]}
    if layout or result.epsilon != DOUBLE_EPSILON:
        fields["epsilon"] = result.epsilon
    if is_tuned := (result.whiten_ridge, result.whiten_power) != (0, 1):
        fields |= {"whiten_ridge": result.whiten_ridge, "whiten_power": result.whiten_power}

    # Variances too faint to whiten get an array of their own, so that no reader divides by them.
    is_faint = np.arange(k) >= np.asarray(result.whitening_rank)[..., None]
    arrays = {name: getattr(result, name) for name in ARRAYS}
    if (faint := np.where(is_faint, result.explained_variance, 0)).any():
        arrays |= {"explained_variance": result.explained_variance - faint, "faint_variance": faint}

    if layout:  # A file holds only finite numbers, so that damage shows.
        fields |= {"shape": layout.shape, "per_axis": layout.per_axis, "single": layout.is_single}
        fitted = ... if result.is_fitted.all() else result.is_fitted
        arrays = {name: array[fitted] for name, array in (arrays | {"error": result.error}).items()}
        arrays |= {
            "fitted": result.is_fitted,
            "n_samples": result.n_samples,
            "total_weight": np.nan_to_num(result.total_weight),
            "solver": sum(place * (result.solver == name) for place, name in enumerate(_SOLVERS)),
            "passes": result.passes,
        }
    else:
        names = "n_samples", "total_weight", "feature_names", "solver", "passes", "error"
        fields |= {name: getattr(result, name) for name in names}
    if result.feature_axis is not None:
        fields["feature_axis"] = result.feature_axis
    if result.feature_dim is not None:
        fields["feature_dim"] = result.feature_dim
    if result.notation:
        fields["notation"] = result.notation
    if gaps := result.gaps:
        fields["missing"] = gaps.rule
        if gaps.means is not None:
            arrays["gap_means"] = gaps.means
        if gaps.constants is not None:
            fields["constant_columns"] = True
            arrays["gap_constants"] = np.nan_to_num(gaps.constants)  # Zeros stay constant unaided.
        if gaps.present is not None:
            arrays["gap_present"] = gaps.present
    # A reader of version 1 would whiten with no ridge and a power of 1, and fill no gaps.
    version = 2 if (is_tuned and result.whiten) or gaps else 1
    if _needs_version_3(result, is_faint):
        version, fields["whitens_thin"] = 3, result.whitens_thin
        fields["scores_as_filled"] = bool(gaps and gaps.scores_as_filled)
    archive.write(file, MODELS if layout else MODEL, fields, arrays, version=version)


def _needs_version_3(result: Result, is_faint: Any) -> bool:
    """A reader of version 2 would magnify thin components, and shrink the scores of wide rows."""
    if result.drops_thin and (result.is_thin & ~is_faint).any():
        return True
    gaps = result.gaps
    is_imputing = gaps is not None and gaps.rule == "impute" and not gaps.scores_as_filled
    return is_imputing and len(result.mean) > result.total_weight - 1


def read_table(stored: Stored) -> Result:
    result = _read(stored)._replace(
        n_samples=stored.field("n_samples", int),
        total_weight=stored.number("total_weight"),
        solver=stored.field("solver", str),
        passes=stored.field("passes", int),
        error=stored.number("error"),
    )
    (k, d), n_samples = result.components.shape, result.n_samples
    is_sound = k <= n_samples and result.total_weight > 1 and result.passes > 0
    stored.require(is_sound, "its header is wrong")
    if "feature_axis" in stored.header:
        result = result._replace(feature_axis=stored.field("feature_axis", int))
    if "feature_dim" in stored.header:
        result = result._replace(feature_dim=stored.field("feature_dim", str))
    result = result._replace(feature_names=stored.names(d), notation=stored.notation())
    return result._replace(gaps=_read_gaps(stored, d))


def read_stack(stored: Stored) -> tuple[Result, Layout]:
    shape, per_axis = stored.integers("shape") or (), stored.integers("per_axis") or ()
    is_sound = len(shape) == len(per_axis) and min(shape, default=0) >= 0
    stored.require(is_sound, "its header is wrong")
    count = math.prod(shape)
    is_fitted, solvers = stored.array("fitted", count) != 0, stored.array("solver", count)
    stored.require(np.isin(solvers, range(len(_SOLVERS))).all(), "its solver is wrong")
    n_fitted = int(is_fitted.sum())
    some = _read(stored, n_fitted)._replace(
        total_weight=stored.array("total_weight", count)[is_fitted],
        error=stored.array("error", n_fitted),
        n_samples=stored.array("n_samples", count).astype(np.int64),
        solver=np.array(_SOLVERS, object)[solvers.astype(int)],
        passes=np.maximum(stored.array("passes", count), 1).astype(np.int32) * is_fitted,
    )

    def among_all(part: HostArray) -> HostArray:
        whole = np.full((count, *np.shape(part)[1:]), np.nan)
        whole[is_fitted] = part
        return whole

    layout = Layout(shape=shape, per_axis=per_axis, is_single=stored.field("single", bool))
    return some.convert(among_all), layout


def _read(stored: Stored, *stack: int) -> Result:
    """All that a table and a stack store alike."""
    _legacy.keep_scores(stored)
    k, d = stored.field("n_components", int), stored.field("n_features", int)
    whiten = stored.field("whiten", bool, str)
    stored.require(0 < k <= d and whiten in (True, False, "zca"), "its header is wrong")
    sound = stored.array("explained_variance", *stack, k)
    faint = stored.optional("faint_variance", *stack, k)
    result = Result(
        components=stored.array("components", *stack, k, d),
        explained_variance=sound if faint is None else sound + faint,
        mean=stored.array("mean", *stack, d),
        scale=stored.array("scale", *stack, d),
        column_variances=stored.array("column_variances", *stack, d),
        total_weight=None,
        whitening_rank=np.count_nonzero(sound, axis=-1),
        error=None,
        null_share=0.0,
        n_samples=None,
        solver=None,
        passes=None,
        epsilon=stored.number("epsilon", default=DOUBLE_EPSILON),
        ran_on=(stored.field("backend", str), stored.field("device", str)),
        whiten=whiten,
        whiten_ridge=stored.number("whiten_ridge", default=0.0),
        whiten_power=stored.number("whiten_power", default=1.0),
        whitens_thin=stored.field("whitens_thin", bool),
    )
    signs = result.scale > 0, result.explained_variance >= 0, result.column_variances >= 0
    stored.require(all(map(np.all, signs)), "it has a negative variance or scale")
    return result


def _read_gaps(stored: Stored, n_features: int) -> Gaps | None:
    if "missing" not in stored.header:
        return None
    rule = stored.field("missing", str)
    stored.require(rule in ("mean", "impute"), "its missing is wrong")
    present = stored.optional("gap_present", n_features)
    is_sound = present is None or np.all((present > 0) & (present <= 1))
    stored.require(is_sound, "its gap_present is wrong")
    means = stored.array("gap_means", n_features) if rule == "mean" else None
    constants = None
    if "constant_columns" in stored.header:
        constants = stored.array("gap_constants", n_features)
        constants = np.where(constants == 0, np.nan, constants)
    return Gaps(rule, means, constants, present, stored.field("scores_as_filled", bool))
