"""Missing values: rows with gaps go in, and the PCA of the table with its gaps filled comes out.

A `Filler` (`filler.py`) fills the gaps of one block, with the columns' means or with the values
that a model expects. `table.py` puts a filler in front of a table, so that the solvers read filled
blocks and the filled table is never built. `impute.py` hands the filled values back to the user.

`fit.py` is the way in. `missing="mean"` is one fit, after a pass for the means (`means.py`).
`missing="impute"` repeats the fit until the model agrees with its own guesses (`iterate.py`).
`limit.py` and `derivative.py` speed that up and bound its error, and `overlap.py` tells when
merged tables share too few columns to determine the result. `complete.py` allows for the gaps in
the control limits.
"""

from gpca._gaps.filler import FilledFirst, Filler, expectation_under, least_squares_under
from gpca._gaps.fit import solve_with_gaps
from gpca._gaps.impute import Imputer

__all__ = [
    "FilledFirst",
    "Filler",
    "Imputer",
    "expectation_under",
    "least_squares_under",
    "solve_with_gaps",
]
