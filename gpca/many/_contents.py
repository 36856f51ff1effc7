"""What `Moments` hold, how a batch is added to that, and its saved form."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca import _storage
from gpca._backends import HOST, Engine, HostArray, stacks
from gpca._backends.room import check_room
from gpca._covariance.shift import UNKNOWN
from gpca._inputs.table import finest
from gpca._result import Shape
from gpca.many import _sums
from gpca.many._members import Members
from gpca.many._sums import Sums

KIND = "many moments"
_TOO_LARGE = (
    "These rows are too large: their squares, times the weights, overflow float64. Divide the "
    "large columns, or the weights, by a constant first."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """All that an update changes. It is replaced whole, so a reader never sees half of one."""

    sums: Sums
    engine: Engine  # Where the sums are.
    home: Engine  # Where the last batch was, and so where a fit's arrays go.
    shape: Shape
    n_samples: NDArray[np.int64]
    total_weight: HostArray
    epsilon: float  # Of the finest batch.
    is_single: bool  # Whether every batch had floats of 32 bits or fewer.
    has_int64: bool

    @property
    def width(self) -> int:
        return int(self.sums.origin.shape[-1])


def with_batch(before: Contents | None, members: Members, engine: Engine) -> Contents:
    table, d = members.table, members.width
    if before is None:
        what = f"The covariances of {members.count:,} members with {d:,} columns"
        remedy = "Pass the rows themselves to gpca.many.fit, or take fewer members at a time"
        check_room(what, 16 * members.count * d * d, engine.free_memory, engine.device, remedy)
    n_samples, total_weight = members.counts()
    earlier = before.sums.moved(before.engine, engine) if before else None
    epsilon = finest(table.epsilon, before.epsilon) if before else table.epsilon
    sums = _summed(
        earlier, members, engine, with_factor=bool(earlier and earlier.factor is not None)
    )
    if not _sums.needs_factor(engine, sums, epsilon):
        sums = sums._replace(factor=None)
    elif sums.factor is None:
        earlier = earlier and _sums.with_factor(engine, earlier)
        if earlier is None or earlier.factor is not None:
            sums = _summed(earlier, members, engine, with_factor=True)
    batch = Contents(
        sums=sums,
        engine=engine,
        home=members.home,
        shape=members.shape,
        n_samples=n_samples,
        total_weight=total_weight,
        epsilon=table.epsilon,
        is_single=table.is_narrow_float,
        has_int64=members.has_rounded_integers,
    )
    return joined(before, batch, sums, engine) if before else batch


def _summed(earlier: Sums | None, members: Members, engine: Engine, *, with_factor: bool) -> Sums:
    xp, d = stacks.namespace_of(engine), members.width
    sums = Sums.empty(engine, members.count, d, with_factor=with_factor)
    is_finite, merges = engine.empty(members.count, dtype=xp.bool), set()

    def add(piece: slice, row_spans: list[slice]) -> None:
        total = None if earlier is None else earlier.part(piece)
        for rows in row_spans:
            X, weights = (
                members.read(engine, piece, rows),
                members.read_weights(engine, piece, rows),
            )
            new = _sums.of_rows(engine, X, weights, with_factor=with_factor)
            total = (
                new if total is None else _sums.merged(engine, total, new, members.table.epsilon)
            )
        assert total is not None
        for name, field in sums.arrays().items():
            field[piece, ...] = getattr(total, name)
        is_finite[piece] = xp.all(xp.linalg.diagonal(total.scatter) < math.inf, axis=-1)
        merges.add(total.merges)

    members.spread(engine, add, least=d * d)
    if (bad := np.flatnonzero(~engine.to_host(is_finite))).size:
        members.refuse_bad_value(int(bad[0]))
        raise ValueError(f"In {members.name(int(bad[0]))}: {_TOO_LARGE}")
    return sums._replace(merges=max(merges))


def added(first: Contents, second: Contents) -> Contents:
    """The contents for both sets of rows, where the first is."""
    engine, epsilon = first.engine, finest(first.epsilon, second.epsilon)
    with engine.scope():
        parts = first.sums, second.sums.moved(second.engine, engine)
        sums = _sums.merged(engine, *parts, epsilon)
        if not _sums.needs_factor(engine, sums, epsilon):
            sums = sums._replace(factor=None)
        elif sums.factor is None:
            mine, theirs = (_sums.with_factor(engine, part) for part in parts)
            sums = _sums.merged(engine, mine, theirs, epsilon)
    return joined(first, dataclasses.replace(second, home=first.home), sums, engine)


def joined(first: Contents, second: Contents, sums: Sums, engine: Engine) -> Contents:
    return Contents(
        sums=sums,
        engine=engine,
        home=second.home,
        shape=first.shape,
        n_samples=first.n_samples + second.n_samples,
        total_weight=first.total_weight + second.total_weight,
        epsilon=finest(first.epsilon, second.epsilon),
        is_single=first.is_single and second.is_single,
        has_int64=first.has_int64 or second.has_int64,
    )


def check_same_members(contents: Contents, shape: Shape, width: int, who: str) -> None:
    if (shape, width) != (contents.shape, contents.width):
        raise ValueError(
            f"{who} members of shape {shape} with {width} features, but these Moments have "
            f"{contents.shape} with {contents.width}. Check per_axis: it must name the axes that "
            "are the same in every batch."
        )


# The keys are the file format, so they stay the same whatever the fields are called.


def write(contents: Contents | None, per_axis: Shape | None, file: _storage.File) -> None:
    fields: dict[str, Any] = {"per_axis": per_axis, "shape": None}
    arrays = {}
    if contents:
        fields |= {
            "shape": contents.shape,
            "n_features": contents.width,
            "epsilon": contents.epsilon,
            "single": contents.is_single,
            "int64": contents.has_int64,
            "merges": contents.sums.merges,
        }
        sums = contents.sums.moved(contents.engine, HOST)
        if not np.isfinite(sums.scatter).all():
            raise ValueError(_TOO_LARGE)
        arrays = {
            "origin": sums.origin,
            "offset": sums.offset,
            "scatter": sums.scatter,
            "varies": sums.varies,
            "total_weight": contents.total_weight,
            "n_samples": contents.n_samples,
            "typical": sums.typical,
        }
        if sums.factor is not None:
            arrays["factor"] = sums.factor
    _storage.write(file, KIND, fields, arrays)


def read(stored: _storage.Stored) -> Contents | None:
    if (shape := stored.integers("shape")) is None:
        return None
    count, d = math.prod(shape), stored.field("n_features", int)
    total, n_samples = stored.array("total_weight", count), stored.array("n_samples", count)
    stored.require(
        min(d, *shape, 1) > 0 and min(total.min(), n_samples.min()) >= 0, "its counts are wrong"
    )
    typical = stored.optional("typical", count, d)
    sums = Sums(
        origin=stored.array("origin", count, d),
        offset=stored.array("offset", count, d),
        scatter=stored.array("scatter", count, d, d),
        varies=stored.array("varies", count, d) != 0,
        total_weight=total[:, None],
        typical=np.full((count, d), UNKNOWN) if typical is None else typical,
        factor=stored.optional("factor", count, d, d),
        merges=stored.number("merges", default=0.0),
    )
    stored.require(np.linalg.diagonal(sums.scatter).min() >= 0, "it has a negative variance")
    return Contents(
        sums=sums,
        engine=HOST,
        home=HOST,
        shape=shape,
        n_samples=n_samples.astype(np.int64),
        total_weight=total,
        epsilon=stored.number("epsilon"),
        is_single=stored.field("single", bool),
        has_int64=stored.field("int64", bool),
    )
