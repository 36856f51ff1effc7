"""Step 2, the eigendecomposition: a summary goes in, and the variances and axes come out.

`plan.py` prices the three solvers, may look at a sample (`pilot.py`), and lists the attempts to
make. `loop.py` makes them in turn. Each solver finds the same answer:

    covariance.py   decomposes the d × d matrix that step 1 formed
    gram.py         forms and decomposes the n × n products of the rows, for wide data
    krylov.py       forms no matrix, and only multiplies by the data (`operators.py`)

A formed matrix goes to `eigh.py`. Its leading axes alone, like Krylov's, are found by `lanczos/`.
For data of low rank, `low_rank.py` forms the covariance only along a few axes. Every solver gives a
`Spectrum`, with each variance's error: the classical bound for float64 products, and otherwise what
`measure.py` finds on the rows. `estimate.py` judges that against `tol`. Where it falls short,
`refine.py` proposes a better tail, and `svd.py` is the last resort. `finish.py` then turns the
spectrum into the numbers of a model.

Matrices and axes stay on the device. What is only as long as a row, such as the variances and their
errors, is kept on the host, where a decision needs no wait for a GPU. So are the coordinates of a
search within its basis.

`docs/architecture.md` shows how to add a solver.
"""

from gpca._decomposition.finish import Solve
from gpca._decomposition.loop import solve, solve_summary
from gpca._decomposition.plan import SOLVERS, refuse_if_too_large
from gpca._decomposition.request import Request

__all__ = [
    "SOLVERS",
    "Request",
    "Solve",
    "refuse_if_too_large",
    "solve",
    "solve_summary",
]
