"""Step 2, the eigendecomposition: a summary goes in, and a `Result` comes out.

Every fit takes these steps, for a table or a stack:

    columns.py       centre and scale the summary as `request.py` asks, and set the rank tolerance
    spectrum.py      the eigenpairs that were found, with a bound on each value's error
    judge.py         compare those with `tol`, and find the rank and the count (`count.py`)
    refine.py        where they fall short, propose a better tail
    measure.py       check on the rows whatever a refinement or float32 products propose
    gram_vectors.py  for wide data, turn eigenvectors of the Gram matrix into components
    finish.py        the numbers of a model, with `orthonormal.py`

For rows that are held whole, `whole.py` gives the matrix. For any others, `plan.py` prices the
solvers, may look at a sample (`pilot.py`), and lists the attempts that `loop.py` makes in turn:

    solvers/covariance.py   decomposes the d × d matrix that step 1 formed
    solvers/gram.py         forms and decomposes the n × n products of the rows, for wide data
    solvers/krylov.py       forms no matrix, and only multiplies by the data (`operators.py`)
    solvers/low_rank.py     forms the covariance only along a few components
    solvers/svd.py          the last resort
    eigensolvers/           `eigh`, or a search for the leading eigenpairs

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
