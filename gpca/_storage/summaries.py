"""The file of `Moments`, for a table or a stack.

What a table has one of is in its header. A stack has an array of those, with one for each member.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from gpca import _legacy
from gpca._backends import HOST
from gpca._covariance.one_pass import check_finite
from gpca._covariance.products import DOUBLE_ROUNDING
from gpca._covariance.running import Running
from gpca._covariance.stream import Stream
from gpca._covariance.summary import TRACE, Summary
from gpca._inputs.table import SINGLE_EPSILON
from gpca._storage import archive
from gpca._storage.archive import File, Stored

TABLE, STACK = "moments", "many moments"


def write(file: File, stream: Stream, kind: str) -> None:
    running = stream.running
    summary = (total := running.total()) and total.on(HOST)
    fields: dict[str, Any] = {"n_features": stream.width}
    if kind == STACK:
        fields |= {"per_axis": stream.per_axis, "shape": summary and stream.shape}
        fields |= {"single": stream.is_single, "int64": stream.has_int64}
        fields |= {"n_groups": stream.n_groups} if stream.n_groups else {}
    else:
        fields |= {"precision": "single" if running.single else "double"}
        fields |= {"extremes": running.extremes, "n_samples": running.n_samples}
        fields |= {"feature_names": stream.names} | ({"int64": True} if stream.has_int64 else {})
    if stream.feature_axis is not None:
        fields["feature_axis"] = stream.feature_axis
    if summary is None:
        archive.write(file, kind, fields, {})
        return

    names = "origin", "offset", "extremes", "last_variance", "factor"
    arrays = {name: array for name in names if (array := getattr(summary, name)) is not None}
    arrays |= {"scatter": check_finite(summary.scatter), "noise": summary.column_errors}
    if summary.typical is not None:  # It may be the squares of one row, so only its size is kept.
        arrays["typical"] = np.ldexp(
            summary.typical > 0, np.frexp(summary.typical)[1] // 2 * 2, dtype=float
        )
    fields |= {"rounding": summary.rounding, "epsilon": summary.epsilon}
    if kind == STACK:
        count = math.prod(stream.shape)
        for name in ("n_samples", "total_weight"):
            arrays[name] = np.broadcast_to(getattr(summary, name), (count, 1))[:, 0]
        arrays["varies"] = summary.column_errors > 0
    else:
        fields["total_weight"] = summary.total_weight
        if summary.epsilon > SINGLE_EPSILON:
            fields |= {"epsilon": SINGLE_EPSILON, "dtype_epsilon": summary.epsilon}
    archive.write(file, kind, fields, arrays)


def read(stored: Stored) -> Stream:
    """The stream, with no device."""
    if stored.header["kind"] == STACK:
        stream = Stream(per_axis=stored.integers("per_axis"))
        if "n_groups" in stored.header:
            stored.require((n_groups := stored.field("n_groups", int)) > 0, "its counts are wrong")
            stream = dataclasses.replace(stream, n_groups=n_groups, shape=(n_groups,))
        if (shape := stored.integers("shape")) is None:
            return stream
        stream = dataclasses.replace(stream, shape=shape, is_single=stored.field("single", bool))
        stack = [math.prod(shape)]
        n_samples: Any = stored.array("n_samples", *stack).astype(np.int64)[:, None]
        weight: Any = stored.array("total_weight", *stack)[:, None]
        is_sound = min((1, *shape)) > 0 and min(weight.min(), n_samples.min()) >= 0
    else:
        precision = stored.field("precision", str)
        stored.require(precision in ("single", "double"), "its precision is wrong")
        running = Running(single=precision == "single", extremes=stored.field("extremes", bool))
        stream, stack = Stream(running=running), []
        if not (n_samples := stored.field("n_samples", int)):
            return stream
        weight = stored.number("total_weight")
        is_sound = min(n_samples, weight) > 0

    d = stored.field("n_features", int)
    stored.require(is_sound and d > 0, "its counts are wrong")
    _legacy.add_column_errors(stored, DOUBLE_ROUNDING, TRACE)
    has_decayed = "last_variance" in stored.arrays
    summary = Summary(
        engine=HOST,
        n_samples=n_samples,
        total_weight=weight,
        epsilon=stored.number("dtype_epsilon", default=stored.number("epsilon")),
        origin=stored.array("origin", *stack, d),
        offset=stored.array("offset", *stack, d),
        scatter=stored.array("scatter", *stack, d, d),
        column_errors=stored.array("noise", *stack, d),
        rounding=stored.number("rounding"),
        extremes=stored.array("extremes", 2, d) if stream.running.extremes else None,
        factor=stored.optional("factor", *stack, d, d),
        typical=stored.optional("typical", *stack, d),
        last_variance=stored.array("last_variance", *stack, d) if has_decayed else None,
    )
    highest = summary.diagonal + 2 * summary.column_errors
    stored.require(highest.min() >= 0, "it has a negative variance")
    return dataclasses.replace(
        stream,
        running=stream.running.holding(summary),
        width=d,
        names=None if stack else stored.names(d),
        feature_axis=stored.field("feature_axis", int) if "feature_axis" in stored.header else None,
        has_int64=stored.header.get("int64") is True,
    )
