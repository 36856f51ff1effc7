"""Learn all that an update must know of a batch on a GPU, in one download.

Which rows take part depends on the weights and, with `missing="drop"`, on the values. Whether those
rows are sound depends on the values too. Asked in turn, each question would stall the host. So the
device gives the answers for every row at once, and the host picks the rows afterwards.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpca._backends import Array, Engine, engine_of, sparse
from gpca._inputs.bad_values import Dropped
from gpca._inputs.rows import Block, Rows
from gpca._inputs.table import Table
from gpca._inputs.values import real_dtype, refuse_unreadable

# The batch is copied and held until the next update. Past 128 MiB of float32, that memory matters
# more than one further wait does.
_MOST_NUMBERS = 2**25
# While the values and the weights are below this, no sum of weighted squares can overflow.
_ORDINARY = 1e90


class Preview:
    """The download of a batch's weights, and of each row's gaps and largest size.

    Making one starts the download and doesn't wait. Use it in the engine's scope.
    """

    def __init__(self, table: Table, engine: Engine, sample_weight: Any) -> None:
        self._table, self._engine, self._weights = table, engine, sample_weight
        xp, rows = engine.xp, Rows(table, engine)

        def measure(blocks: Iterator[Block]) -> list[tuple[Array, Array]]:
            wide = (engine.cast(block.data, getattr(xp, table.exact_dtype)) for block in blocks)
            return [(sparse.count_bad(engine, x), xp.max(xp.abs(x), axis=1)) for x in wide]

        measured = [pair for run in rows.scan(measure, rows.step()) for pair in run]
        parts = [gaps for gaps, _ in measured] + [sizes for _, sizes in measured]
        if _lives_on(engine, sample_weight):
            parts.append(xp.reshape(engine.detach(sample_weight), (-1,)))
        self._answers = xp.concat([engine.cast(part, xp.float64) for part in parts])
        self._arrived = engine.peek(self._answers)

    @staticmethod
    def saves_a_wait(table: Table, engine: Engine, sample_weight: Any, *, drop: bool) -> bool:
        """Whether the batch is on a GPU, and the host can't tell which of its rows take part."""
        is_there = engine.traits.is_queued and table.home == engine and not table.is_sparse
        is_small = 0 < table.n_rows * table.width <= _MOST_NUMBERS
        return is_there and is_small and (drop or _lives_on(engine, sample_weight))

    def sound_rows(self, *, drop: bool) -> tuple[Rows, Dropped] | None:
        """The rows that take part, and what was dropped. It waits if the download is still due.

        None means that the batch needs a closer look, usually to say what is wrong with it.
        """
        table, engine, weights = self._table, self._engine, self._weights
        if (answers := self._arrived()) is None:
            answers = engine.to_host(self._answers)
        gaps, sizes, fetched = np.split(np.array(answers), [table.n_rows, 2 * table.n_rows])
        if _lives_on(engine, weights):
            weights = fetched.reshape(tuple(weights.shape))
        rows = Rows(table, engine, weights)
        before = rows.n_samples
        keep = np.ones(table.n_rows, bool) if rows.keep is None else rows.keep
        if drop:  # A row that has infinity stays, to be refused.
            keep = keep & ((gaps == 0) | np.isinf(gaps))
            rows.keep_only(keep)
        is_sound = np.all(sizes[keep] < _ORDINARY) and rows.total_weight < _ORDINARY
        if not is_sound or (before and not rows.n_samples):
            return None
        return rows, Dropped(before - rows.n_samples)


def _lives_on(engine: Engine, weights: Any) -> bool:
    """Whether the weights are an array on this device. One that isn't of real numbers raises."""
    if engine_of(weights) != engine or sparse.is_sparse(weights):
        return False
    refuse_unreadable(weights, "sample_weight")
    real_dtype(weights.dtype, "sample_weight")
    return True
