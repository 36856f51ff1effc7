"""Random tables that are hard to fit, and random ways to fit them. A number seeds each."""

import dataclasses
import importlib.util
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.data import Array

Random = np.random.Generator

# All but the small ones are large enough for float32 products. Each side is then varied a little.
SHAPES = {
    "long": (110_000, 36),
    "tall": (12_000, 110),
    "broad": (2_000, 300),
    "square": (700, 620),
    "wide": (220, 3_000),
    "small": (150, 20),
    "small and wide": (25, 200),
}
# The reference takes an SVD for each round of imputing, so these are small.
SHAPES_TO_IMPUTE = {"tall": (200, 10), "short": (50, 8), "wide": (18, 40)}
_LONGEST_GRAM, _WIDEST_COVARIANCE = 1_000, 1_000  # Larger matrices would take seconds.


DECAYED_BATCHES = 40


@dataclass(frozen=True)
class Table:
    """The values, and the options that define their exact PCA."""

    values: Array
    is_sparse: bool
    center: bool
    scale: str | None
    weights: Array | None
    description: str
    gaps: Array | None = None  # Which cells are missing.
    missing: str = "raise"
    n_imputed: int | None = None  # The count of components, on which imputed values depend.
    forgetting: float | None = None  # What the weights so far are multiplied by before each batch.
    wants_all: bool = False  # Whether its smallest variances are the point of it.

    @property
    def decayed_weights(self) -> Array | None:
        """What each row counts for in the end."""
        if self.forgetting is None:
            return self.weights
        batches = np.array_split(np.ones(len(self.values)), DECAYED_BATCHES)[::-1]
        decay = np.concat([rows * self.forgetting**age for age, rows in enumerate(batches)][::-1])
        return decay if self.weights is None else decay * self.weights


@dataclass(frozen=True)
class Fit:
    """One way to fit a table. Its `form` is a key of `routes.FORMS`."""

    n_components: int | float | None
    solver: str
    form: str
    tol: float
    seed: int


def pick(rng: Random, options: Any) -> Any:
    """One of the options. To make one likelier, list it more than once."""
    return list(options)[rng.integers(len(options))]


def _decades(rng: Random, low: float, high: float, size: Any = None) -> Any:
    return 10 ** rng.uniform(low, high, size)


def _plateau(rng: Random, size: int) -> Array:
    """A few variances just above many equal ones. The small ones after those suggest a gap."""
    variances, n_small = np.ones(size), rng.integers(0, min(60, size // 2))
    variances[: rng.integers(1, 4)] += _decades(rng, -4.7, -2)
    variances[size - n_small :] = rng.uniform(0.01, 0.5, n_small)
    return variances


def _clusters(rng: Random, size: int, width: float) -> Array:
    """Runs of up to 50 variances, each spread over this share of its level."""
    lengths = rng.integers(1, 50, size)
    levels = np.repeat(np.cumprod(rng.uniform(0.5, 0.999, size)), lengths)[:size]
    return levels * (1 + width * rng.random(size))


def _factors(rng: Random, size: int) -> Array:
    """A few large variances, and noise."""
    variances, count = _decades(rng, -4, -0.5) * rng.uniform(0.7, 1, size), rng.integers(1, 5)
    variances[:count] = _decades(rng, -0.5, 0.5, count)
    return variances


SPECTRA = {
    "power law": lambda rng, size: np.arange(1.0, size + 1) ** -rng.uniform(0.2, 3),
    "geometric": lambda rng, size: np.logspace(0, -rng.uniform(1, 16), size),
    "flat": lambda rng, size: 1 + _decades(rng, -6, 0) * rng.random(size),
    "plateau": _plateau,
    "clusters": lambda rng, size: _clusters(rng, size, _decades(rng, -6, -2)),
    "repeats": lambda rng, size: _clusters(rng, size, 0),
    "low rank": lambda rng, size: _decades(rng, -2, 0, rng.integers(1, min(size, 30))),
    "factors": _factors,
    "spikes": lambda rng, size: np.append(_decades(rng, 0, 7, 3), np.linspace(1, 0.3, size - 3)),
}


def _with_spectrum(rng: Random, n: int, d: int, variances: Array) -> Array:
    """Centred rows with these variances, along random axes or along the columns."""
    scores = rng.standard_normal((n, len(variances)))
    scores -= scores.mean(axis=0)
    whitener = np.linalg.inv(np.linalg.cholesky(scores.T @ scores / (n - 1))).T
    axes = np.eye(d)[rng.permutation(d)[: len(variances)]] if d < n and rng.random() < 0.2 else None
    if axes is None:
        axes = np.linalg.qr(rng.standard_normal((d, len(variances))))[0].T
    return scores @ (whitener * np.sqrt(variances) @ axes)


def _one_hot(rng: Random, n: int, d: int) -> Array:
    """Balanced classes, but for a few rare ones. A wide table has empty columns."""
    used = min(d, n // 2)
    labels = np.arange(n) % max(2, used - rng.integers(0, 12))
    labels[rng.integers(0, n, 12)] = rng.integers(0, used, 12)
    return (labels[:, None] == rng.permutation(d)).astype(np.float64)


def _counts(rng: Random, n: int, d: int) -> Array:
    """Words in documents: mostly zeros, and some columns are empty."""
    rates = _decades(rng, -0.5, 1) * rng.permutation(np.arange(1.0, d + 1)) ** -rng.uniform(0.5, 1)
    rates *= rng.random(d) < pick(rng, [1, 0.5])
    return rng.poisson(rates * rng.lognormal(0, 0.5, (n, 1))).astype(np.float64)


MOSTLY_ZEROS = {
    "one-hot": _one_hot,
    "counts": _counts,
    "two values": lambda rng, n, d: (rng.random((n, d)) < rng.random(d) ** 3) * rng.random(),
}


def _some_rows(rng: Random, n: int) -> slice:
    """A run of up to half of the rows, anywhere."""
    length = max(1, int(n * _decades(rng, -2.5, -0.3)))
    start = rng.integers(0, n - length)
    return slice(start, start + length)


def _stick(rng: Random, X: Array) -> None:
    """Some sensors hold one reading for a while."""
    rows, columns = _some_rows(rng, len(X)), rng.random(X.shape[1]) < pick(rng, [0.1, 0.5, 1])
    X[rows, columns] = X[rng.integers(len(X)), columns] * pick(rng, [1, 3])


def _cycle(rng: Random, X: Array) -> None:
    """For a while, the same few rows come round again and again."""
    rows, few = X[_some_rows(rng, len(X))], X[rng.integers(0, len(X), rng.integers(2, 8))]
    rows[:] = few[np.arange(len(rows)) % len(few)] * pick(rng, [1, 3])


def _repeat(rng: Random, X: Array) -> None:
    """A few rows that share a large factor are all that there is, in a cycle or in any order."""
    (n, d), count = X.shape, pick(rng, [2, 3, 5, 7, 11, 13, 29, 64])
    few = X[rng.integers(0, n, count)]
    factor = rng.standard_normal((count, 1)) * rng.standard_normal(d) * X.std()
    few += pick(rng, [0, 1, 3, 10]) * factor
    orders = [np.arange(n) % count, rng.integers(0, count, n), np.arange(n) * count // n]
    X[:] = few[pick(rng, orders)]


def _magnify(rng: Random, X: Array) -> None:
    rows = _some_rows(rng, len(X)) if rng.random() < 0.5 else rng.integers(len(X))
    X[rows] *= _decades(rng, 0.5, 4)


def _sort(rng: Random, X: Array) -> None:
    X[:] = X[np.argsort(X @ rng.standard_normal(X.shape[1]))]


def _change_units(rng: Random, X: Array) -> None:
    X *= _decades(rng, -3, 3, X.shape[1])


CHANGES = {
    "stuck rows": _stick,
    "cycling rows": _cycle,
    "repeated rows": _repeat,
    "outliers": _magnify,
    "sorted rows": _sort,
    "mixed units": _change_units,
}


def _dwarf(rng: Random, X: Array) -> None:
    """The rows share a factor, and one of them is far larger than all the rest."""
    X += _decades(rng, -0.5, 1) * X.std() * rng.standard_normal((len(X), 1))
    row = pick(rng, [0, rng.integers(len(X))])
    X[row] = _decades(rng, 1.5, 4.5) * X.std() * rng.standard_normal(X.shape[1])


def _copy_columns(rng: Random, X: Array) -> None:
    """A few columns are all that there is, over and over."""
    X[:] = X[:, np.arange(X.shape[1]) % pick(rng, [2, 3, 5, 10, 30])]


# Some of the tables that have no other change get one of these. They have a generator of their own,
# so that adding one leaves the other tables, and the numbers that tests cite, as they are.
RARE_CHANGES = {"a huge row": _dwarf, "copied columns": _copy_columns}


def _relations(rng: Random) -> Array:
    """Amounts of very different sizes, some exact sums and differences of them, and small rates."""
    n, count = int(_decades(rng, 1.3, 3.5)), rng.integers(2, 7)
    amounts = rng.lognormal(0, rng.uniform(0.2, 2), (n, count)) * _decades(rng, 2, 9, count)
    amounts = amounts.round(pick(rng, [0, 0, 2]))
    totals = amounts @ rng.integers(-1, 2, (count, rng.integers(0, 3)))
    rates = rng.standard_normal((n, m := rng.integers(1, 12))) * _decades(rng, -3, 1, m)
    columns = [amounts, amounts.sum(axis=1, keepdims=True), totals, rates + pick(rng, [0, 1, 100])]
    if rng.random() < 0.4:  # Shares of the total, to some digits.
        columns.append((100 * amounts / columns[1]).round(pick(rng, [1, 4, 8, 15])))
    if rng.random() < 0.3:  # When each began and ended.
        start = 1.7e9 + np.sort(rng.uniform(0, 3e7, (n, 1)), axis=0)
        columns += [start, start + rng.exponential(_decades(rng, -1, 3), (n, 1))]
    return rng.permutation(np.hstack(columns), axis=1)


def _glitch(rng: Random, X: Array) -> None:
    """The rows share a factor, and for a moment some columns all read one huge value."""
    (n, d), size = X.shape, X.std()
    X += _decades(rng, 0, 2) * size * rng.standard_normal((n, 1)) * rng.standard_normal(d)
    start, columns = pick(rng, [0, rng.integers(n)]), rng.random(d) < rng.uniform(0.05, 1)
    X[start : start + pick(rng, [1, 1, 3, 20]), columns] = _decades(rng, 1.5, 7) * X.std()


def _near_ties(rng: Random, size: int) -> Array:
    """Falling variances in pairs, each split by about `tol`, so that a cut may fall within one."""
    pairs = np.repeat(np.arange(1.0, size + 1) ** -rng.uniform(0.5, 2.5), 2)[:size]
    return pairs * (1 + _decades(rng, -7, -4, size))


# These take the place of some tables, by a generator of their own too.
LATER_KINDS = ["relations"] * 3 + ["a glitch"] * 2 + ["near ties"] + [None] * 14

WEIGHTS = {
    "mask": lambda rng, n: rng.random(n) < 0.8,
    "frequencies": lambda rng, n: rng.integers(0, 5, n),
    "uneven weights": lambda rng, n: 1 + _decades(rng, -3, rng.uniform(0, 8), n),
}


def _merged(rng: Random, n: int, d: int) -> Array:
    """The gaps of two tables, one below the other, that share some of their columns."""
    shared = rng.integers(0, d // 2 + 1)
    own, split, gaps = (d - shared) // 2, int(n * rng.uniform(0.3, 0.7)), np.zeros((n, d), bool)
    gaps[:split, :own] = gaps[split:, own + shared :] = True
    return gaps


def _outages(rng: Random, n: int, d: int) -> Array:
    """Some sensors give nothing for a while, a few times."""
    gaps = np.zeros((n, d), bool)
    for _ in range(rng.integers(1, 5)):
        gaps[_some_rows(rng, n), rng.random(d) < 0.3] = True
    return gaps


GAPS = {
    "random gaps": lambda rng, n, d: rng.random((n, d)) < pick(rng, [0.01, 0.1, 0.3, 0.5]),
    "a few gaps": lambda rng, n, d: rng.random((n, d)) < 0.2 / d,
    "outages": _outages,
    "merged tables": _merged,
}


def _with_gaps(rng: Random, table: Table, missing: str) -> Table:
    """The table with some cells missing. If that leaves too little to fit, it stays as it is."""
    n, d = table.values.shape
    kind = pick(rng, ["a few gaps", "outages"] if missing == "drop" else GAPS)
    gaps = GAPS[kind](rng, n, d)
    counted = gaps if table.weights is None else gaps[table.weights > 0]
    if counted.all(axis=0).any() or (missing == "drop" and counted.any(axis=1).mean() > 0.4):
        return table
    return dataclasses.replace(
        table,
        gaps=gaps,
        missing=missing,
        n_imputed=pick(rng, [1, 2, 2, 3, 3, 4]) if missing == "impute" else None,
        is_sparse=table.is_sparse and table.values.dtype.kind == "f",  # Integers are masked.
        description=f"{table.description}, {kind}, {missing}",
    )


def _as_dtype(rng: Random, X: Array, dtype: str) -> Array:
    """The values in this dtype, scaled where they must be to suit its range."""
    if dtype == "bool":
        return X.mean() < X
    if dtype in ("float32", "float64"):
        return (X * pick(rng, [1, 1, 1, _decades(rng, -14, 14)])).astype(dtype)
    if dtype == "float16":
        return (X * (6e4 / max(6e4, np.abs(X).max()))).astype(dtype)
    X = X - min(0, X.min()) if dtype == "uint8" else X
    top = min(np.iinfo(dtype).max, 2**40) ** rng.uniform(0.6, 1)
    return np.trunc(X * (top / (np.abs(X).max() or 1))).astype(dtype)


def _with_relations(rng: Random) -> Table:
    X, dtype = _relations(rng), pick(rng, ["float64"] * 5 + ["float32"])
    weights = pick(rng, [*WEIGHTS, *[None] * 9])
    center, scale = rng.random() < 0.9, pick(rng, ["standard", *[None] * 7])
    forgetting = pick(rng, [0.9, None, None]) if len(X) >= 20 * DECAYED_BATCHES else None
    notes = ["relations", weights, scale, not center and "uncentred", forgetting and "forgetting"]
    return Table(
        values=X.astype(dtype),
        is_sparse=False,
        center=center,
        scale=scale,
        weights=WEIGHTS[weights](rng, len(X)) if weights else None,
        description=", ".join([f"{len(X)} x {X.shape[1]} {dtype}", *filter(None, notes)]),
        forgetting=forgetting,
        wants_all=True,
    )


def draw_table(number: int) -> Table:
    rng = np.random.default_rng([0, number])
    missing = pick(rng, ["impute", "impute", "mean", "drop", *["raise"] * 14])
    shapes = SHAPES_TO_IMPUTE if missing == "impute" else SHAPES
    n, d = (int(side * rng.uniform(0.95, 1.2)) for side in shapes[pick(rng, shapes)])
    kind = pick(rng, [*SPECTRA, *MOSTLY_ZEROS, "plateau", "counts"])
    if missing == "impute" and rng.random() < 0.5:
        kind = "factors"
    later = None if missing == "impute" else pick(np.random.default_rng([12, number]), LATER_KINDS)
    if later == "relations":
        return _with_relations(rng)
    if later == "near ties":
        kind, X = later, _with_spectrum(rng, n, d, _near_ties(rng, min(n - 3, d)))
    elif kind in SPECTRA:
        X = _with_spectrum(rng, n, d, SPECTRA[kind](rng, min(n - 3, d)))
    else:
        X = MOSTLY_ZEROS[kind](rng, n, d)
    notes = [kind]
    if later == "a glitch":
        _glitch(rng, X)
        notes.append(later)
    elif change := pick(rng, [*CHANGES, "repeated rows", *[None] * 5]):
        CHANGES[change](rng, X)
        notes.append(change)
    elif change := pick(own := np.random.default_rng([11, number]), [*RARE_CHANGES, *[None] * 4]):
        RARE_CHANGES[change](own, X)
        notes.append(change)
    is_sparse = rng.random() < (0.6 if kind in MOSTLY_ZEROS else 0.03)
    if offset := pick(rng, [0, 0, 0, 1, 1, 30, 1e3, 1e6]):
        moved = rng.random(d) < (0.02 if is_sparse else pick(rng, [0.1, 1]))
        X += offset * X.std(axis=0) * rng.standard_normal(d) * moved
        notes.append(f"offset {offset:g}")
    others = ["float64", "float64", "float16", "bool", "uint8", "int16", "int64"]
    dtype = pick(rng, ["float32"] * 9 + others)
    # SciPy has no sparse float16. It is looked for last, so that the other draws don't hang on it.
    is_sparse = is_sparse and dtype != "float16" and bool(importlib.util.find_spec("scipy"))
    weights = pick(rng, [*WEIGHTS, *[None] * 7])
    center = rng.random() < 0.85
    scale = pick(rng, ["standard", "correlation", "minmax", *[None] * 7])
    notes += [weights, scale, not center and "uncentred", is_sparse and "sparse"]
    table = Table(
        values=_as_dtype(rng, X, dtype),
        is_sparse=is_sparse,
        center=center,
        scale=scale,
        weights=WEIGHTS[weights](rng, n) if weights else None,
        description=", ".join([f"{n} x {d} {dtype}", *filter(None, notes)]),
    )
    if missing != "raise":
        return _with_gaps(rng, table, missing)
    if n >= 20 * DECAYED_BATCHES and d <= _WIDEST_COVARIANCE and rng.random() < 0.2:
        factor = pick(rng, [0.5, 0.9, 0.99])
        description = f"{table.description}, forgetting by {factor}"
        return dataclasses.replace(table, forgetting=factor, description=description)
    return table


def _routes(table: Table) -> list[tuple[str, str]]:
    """Each solver and form that can fit the table. The likelier ones are listed more than once."""
    n, d = table.values.shape
    has_covariance, is_complete = d <= _WIDEST_COVARIANCE, table.gaps is None
    routes = [("auto", "whole"), ("auto", "whole"), ("krylov", "whole")] * 2
    if table.missing == "impute":  # Krylov's rounds are slow.
        routes += [("auto", "whole")] * 10
    if n <= _LONGEST_GRAM:
        routes += [("gram", "whole")] * 2
    if has_covariance:
        routes += [("covariance", "whole"), ("covariance", "list")]
    if has_covariance and table.missing in ("raise", "drop"):
        routes += [("auto", "moments")] * (6 if table.forgetting else 1)
        routes += [("auto", "stream")] * (table.decayed_weights is None)
    if is_complete and not table.is_sparse:
        routes += [("auto", "many")]
        routes += [("auto", "many moments")] * (has_covariance and table.scale != "minmax")
    if is_complete and table.decayed_weights is None and importlib.util.find_spec("sklearn"):
        if table.center:
            routes += [("auto", "PCA")] + [("auto", "IncrementalPCA")] * has_covariance
        elif not table.scale:
            routes += [("auto", "TruncatedSVD")] * 4
    return routes


def draw_fit(number: int, table: Table) -> Fit:
    rng, (n, d) = np.random.default_rng([1, number]), table.values.shape
    counts_at_all = np.ones(n, bool) if table.weights is None else table.weights > 0
    if table.missing == "drop":
        counts_at_all &= ~table.gaps.any(axis=1)
    most = min(int(counts_at_all.sum()), d)
    solver, form = pick(rng, _routes(table))
    counts = [int(min(most, _decades(rng, 0, 1.8))) for _ in range(6)]
    if form.startswith("many"):
        counts += [None] * (most == min(n, d))
    elif form != "TruncatedSVD":
        counts.append(round(rng.uniform(0.05, 0.6), 3))
        if solver != "krylov" or most < 150:  # Krylov is slow to find most of a large spectrum.
            counts += [None, pick(rng, [0.9, 0.99, 0.9999])]
    if table.wants_all:
        counts += [most] * 20
    tol = pick(rng, [1e-5] * 7 + [1e-3, 3e-6, 1e-8])
    return Fit(
        n_components=table.n_imputed or pick(rng, counts),
        solver=solver,
        form=form,
        tol=1e-5 if form in ("PCA", "IncrementalPCA", "TruncatedSVD") else tol,
        seed=number,
    )
