"""Tell by its numbers alone whether a row at either end of a table is data.

A row is no data if it equals a summary of the others more closely than a row of data would by
chance. It is in doubt if chance might explain that, or if it lies far outside their range.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._cli.source import Chunk

_Floats = NDArray[np.float64]
_EDGE, _LONGEST_BLOCK = 3, 8  # Rows at each end. pandas' `describe` gives a block of eight.
_MOST_COLUMNS, _MOST_HELD = 64, 1000  # Enough to judge by, and quick to judge.
_FEWEST_OTHERS = 3  # Fewer have no spread to speak of.
_TRIES = 20  # About so many summaries are tried, and each is a chance of a coincidence.
_SURE, _LIKELY = 1e-3, 2e-2  # The chances below which a match is believed, or asked about.
_COMMON = 0.1  # A match that so many rows would make is no evidence, in however many columns.
_MOST_INDEPENDENT = 4  # Columns move together, so only so many of them count as evidence.
_EXTREME = 0.004  # The least chance of one extreme: two of them are then _LIKELY, and one is not.
_NEVER = 1e-30  # It keeps a product of chances above 0.
_FAR = 3  # In units of a column's range.
_FOUR_DIGITS = 5e-4  # The relative rounding of a number that is written with that many.
# Each pair counts the rows at the top and at the bottom that are taken for no data.
_ENDS = [
    (top, bottom)
    for top, bottom in itertools.product(range(_LONGEST_BLOCK, -1, -1), repeat=2)
    if 0 < max(top, bottom) <= (_EDGE if top and bottom else _LONGEST_BLOCK)
]
# It is given rows of the file and what is odd about them, and raises unless a flag has settled it.
Ask = Callable[[list[int], str], None]


def without_summaries(
    chunks: Iterable[Chunk], say: Callable[[list[int]], None], ask: Ask
) -> Iterator[Chunk]:
    """One file's rows of data. Its first rows come last if it is long, as the rest judge them."""
    held: list[Chunk] = []
    others = None
    for chunk in filter(lambda chunk: len(chunk.values), chunks):
        others = others or _Others(chunk.values)
        held.append(chunk)
        if len(held) > 3:  # The last chunk may be too short to hold all the rows at that end.
            is_top = np.arange(len(held[0].values)) < _LONGEST_BLOCK
            for passing in (held[0].only(~is_top), held.pop(1)):
                others.add(passing.values[:, others.columns])
                yield passing
            held[0] = held[0].only(is_top)
    if others:
        values = np.concat([chunk.values[:, others.columns] for chunk in held], dtype=float)
        with np.errstate(all="ignore"):  # Numbers too large to add are for the fit to refuse.
            unwanted = _judge(values, np.concat([chunk.rows for chunk in held]), others, ask)
        if unwanted:
            say(unwanted)
        yield from (chunk.only(~np.isin(chunk.rows, unwanted)) for chunk in held)


def among(values: NDArray[Any]) -> list[int]:
    """The rows of an array that surely summarise the others."""
    with np.errstate(all="ignore"):
        held = values[:, (others := _Others(values)).columns].astype(float)
        return _judge(held, np.arange(len(held)), others, lambda *_: None)


class _Others:
    """Sums over the rows that are no longer held, in some evenly spaced columns."""

    def __init__(self, first: NDArray[Any]) -> None:
        self.columns = slice(None, None, math.ceil(first.shape[1] / _MOST_COLUMNS))
        self._origin = np.nan_to_num(first[len(first) // 2, self.columns].astype(float))
        self._sums = np.array([[0], [0], [0], [np.nan], [np.nan]])

    def add(self, values: NDArray[Any]) -> None:
        with np.errstate(all="ignore"):
            self._sums = self._with(values)

    def _with(self, values: NDArray[Any]) -> _Floats:
        shifted, is_gap = values - self._origin, np.isnan(values)
        shifted[is_gap] = 0
        own = len(values) - is_gap.sum(0), shifted.sum(0), np.einsum("ij,ij->j", shifted, shifted)
        low = np.fmin(self._sums[3], np.fmin.reduce(values, initial=np.nan))
        high = np.fmax(self._sums[4], np.fmax.reduce(values, initial=np.nan))
        return np.vstack([self._sums[:3] + own, low, high])

    def describe(self, values: _Floats) -> tuple[_Floats, ...]:
        """The count, mean, deviation, least and greatest of those rows and these."""
        n, first, second, low, high = self._with(values)
        return n, self._origin + first / n, np.sqrt((second - first**2 / n) / (n - 1)), low, high


def _judge(values: _Floats, rows: NDArray[np.int_], others: _Others, ask: Ask) -> list[int]:
    """Which of these rows are no data."""
    is_filled = np.isfinite(values).any(axis=1)  # A note below the table has no numbers.
    values, rows = np.where(np.isinf(values), np.nan, values)[is_filled], rows[is_filled]
    if len(rows) <= _FEWEST_OTHERS:
        return []
    unit = np.fmin.reduce(_units(values[len(rows) // 2 - 2 :][: 2 * _LONGEST_BLOCK]))
    unwanted = []
    if len(rows) > _MOST_HELD:
        middle = slice(_MOST_HELD // 2, -_MOST_HELD // 2)
        others.add(values[middle])
        values, rows = np.delete(values, middle, 0), np.delete(rows, middle)
    elif found := _subtotals(values, unit):
        unwanted, values, rows = [*rows[found]], np.delete(values, found, 0), np.delete(rows, found)

    chance, found = min(_as_summaries(values, unit, others), default=(1, []))
    if chance < _SURE:
        unwanted += [*rows[found]]
        values, rows = np.delete(values, found, 0), np.delete(rows, found)
    elif chance < _LIKELY:
        ask(rows[found].tolist(), "may be a summary of the other rows")

    singles = ([place % len(rows)] for place in range(-_EDGE, _EDGE))
    for found in itertools.chain(_blocks(len(rows), _EDGE), singles):
        n, _, _, low, high = others.describe(np.delete(values, found, 0))
        counts = np.isfinite(own := values[found]) & (high > low) & (n > _FEWEST_OTHERS)
        n_far = (counts & (np.maximum(low - own, own - high) > _FAR * (high - low))).sum(axis=1)
        if (n_far >= np.maximum(2, 0.75 * counts.sum(axis=1))).all():
            ask(rows[found].tolist(), "lies far outside the range of the other rows")
    return sorted(map(int, unwanted))


def _blocks(n_rows: int, longest: int) -> Iterator[list[int]]:
    for top, bottom in _ENDS:
        size = top + bottom
        if max(top, bottom) <= longest and n_rows - size >= max(size, _FEWEST_OTHERS):
            yield [*range(top), *range(n_rows - bottom, n_rows)]


def _as_summaries(values: _Floats, unit: _Floats, others: _Others) -> Iterator[tuple[float, Any]]:
    """For each block of rows at the ends, the chance of its matches, and the rows that match."""
    for block in _blocks(len(values), _LONGEST_BLOCK):
        rest = np.delete(values, block, 0)
        summaries = _Summaries(rest, unit, *others.describe(rest))
        chances = {place: summaries.chance(values[place]) for place in block}
        # A row that matches nothing counts against the block as much as one that proves nothing.
        chance = math.prod(_TRIES * (each or 1) for each in chances.values())
        is_split = block[-1] - block[0] >= len(block)  # Sorted data have an extreme at each end.
        yield chance * _TRIES**is_split, [place for place in block if chances[place]]


class _Summaries:
    """The summaries of some rows, of which the `rest` are at hand."""

    def __init__(self, rest: _Floats, unit: _Floats, *described: _Floats) -> None:
        n, mean, sd, low, high = described
        self.rest, self.unit, self.mean, self.sd, self.varies = rest, unit, mean, sd, high > low
        ranks = np.outer([0.25, 0.5, 0.75], np.isfinite(rest).sum(axis=0) - 1)
        ordered = np.take_along_axis(
            np.sort(rest, axis=0), np.vstack([ranks, np.ceil(ranks)]).astype(int), 0
        )
        quartiles = ordered[:3] + ranks % 1 * (ordered[3:] - ordered[:3])
        deviations = [sd, sd * np.sqrt(1 - 1 / n)]  # With either divisor.
        spreads = [*deviations, *np.square(deviations), sd / np.sqrt(n), sd / mean, 100 * sd / mean]
        self.values = np.array([n * mean, mean, *spreads, n, *quartiles, low, high])
        self.spreads = slice(2, 3 + len(spreads))
        # A sheet works on the numbers that it holds, and writes those that it shows.
        self.hidden = np.zeros_like(self.values)
        self.hidden[0], self.hidden[1 : 2 + len(spreads)] = unit * np.sqrt(n), unit / np.sqrt(n)
        # A column that is another in other units adds no evidence.
        shapes = np.nan_to_num(abs(rest[:_FEWEST_OTHERS] - mean) / sd).round(4)
        self.is_distinct = np.isin(range(len(n)), np.unique(shapes, axis=1, return_index=True)[1])

    def chance(self, row: _Floats) -> float | None:
        """How likely a row of data is to come so near a summary. None if it is near none."""
        row, own = np.where(self.varies, row, np.nan), _units(row)
        misses, finest = abs(row - self.values), np.fmin(own, self.unit) / 2 + 1e-12 * abs(row)
        hidden = np.fmin(self.hidden, abs(row) / 10)  # Small counts would all match otherwise.
        slack = hidden + own / 2 + (hidden > 0) * _FOUR_DIGITS * abs(row)
        reach = np.where(misses <= finest, finest, np.where(misses <= slack, slack, np.nan))
        # Data thin out away from their mean. A spread is matched by its digits alone.
        breadth = np.tile(self.sd + (row - self.mean) ** 2 / self.sd, (len(reach), 1))
        breadth[self.spreads] = abs(row)
        width, n_fits = int(np.isfinite(row).sum()), np.isfinite(reach).sum(axis=1)
        kinds = [*np.flatnonzero(n_fits >= max(width, 1))]
        chances = [self._by_chance(row, reach[kind], breadth[kind]) for kind in kinds]
        # Only both extremes together tell, since sorted data start with one.
        chances = [
            max(chance, _EXTREME * (kind >= len(reach) - 2))
            for chance, kind in zip(chances, kinds, strict=True)
        ]
        # A row of totals may average the columns that it makes no sense to add, or hold rates.
        if n_fits[0] >= max(2, width / 2) or (
            n_fits[0] and np.isfinite(reach[:2]).any(axis=0).sum() == width
        ):
            chances.append(self._by_chance(row, np.fmin(*reach[:2]), breadth[0]))
        return min(1, *chances) if chances else None

    def _by_chance(self, row: _Floats, reach: _Floats, breadth: _Floats) -> float:
        """Data have a density of about 0.4 / `breadth`, unless the rest show it to be greater."""
        fits, is_near, width = (
            np.isfinite(reach),
            abs(self.rest - row) <= reach,
            np.isfinite(row).sum(),
        )
        if is_near[:, fits].all(axis=1).any() or (width > 1 and np.ptp(row[fits]) == 0):
            return 1  # Data often repeat a row, or have a row of zeros.
        seen = (is_near.sum(axis=0) - 1) / len(is_near)  # One may be the median itself.
        shares = np.maximum(seen, 0.8 * reach / breadth)[fits & self.is_distinct]
        telling = np.sort(shares[shares < _COMMON])[:_MOST_INDEPENDENT]
        return max(math.comb(width, fits.sum()) * float(telling.prod()), _NEVER)


def _subtotals(values: _Floats, unit: _Floats) -> list[int]:
    """The rows that each sum a group, if the table consists of such groups and a few more rows."""
    places = np.arange(len(values))
    for order in (places, places[1:], places[::-1], places[-2::-1]):  # A grand total may lead.
        found: list[int] = []
        n_groups = 0
        while len(order) > 1:
            sums, sizes = np.nancumsum(values[order[:-1]], axis=0), np.arange(1, len(order))
            slack = unit * np.where(unit < 1, np.sqrt(sizes)[:, None], 0.5)
            fits = (abs(values[order[1:]] - sums) <= slack) & (abs(sums) > 10 * slack)
            if not (matches := sizes[2 * fits.sum(axis=1) > len(unit)]).size:
                break
            size = next((size for size in matches if size > 1), 1)  # Two rows may just be alike.
            found, n_groups = [*found, int(order[size])], n_groups + (size > 1)
            order = order[size + 1 :]
        if n_groups > 1 and len(order) <= _EDGE:
            return found
    return []


def _units(values: _Floats) -> _Floats:
    """What the last digit of each is worth. float32 has about seven."""
    last = (Decimal(f"{value:.7g}").as_tuple().exponent for value in np.nan_to_num(values).flat)
    return np.power(10.0, np.fromiter(last, np.float64)).reshape(values.shape)
