"""How many components beat chance: Horn's (1965) method, with Buja and Eyuboglu's (1992) shuffles.

Shuffling each column on its own keeps its values, and removes its relation to the others. A
component counts if its variance is above what its like in such tables nearly always has.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpca import many
from gpca._backends import Device, HostArray, guarded
from gpca._inputs import FeatureAxis, spans
from gpca._inputs.arguments import check_seed
from gpca.interpret._copy import check_integer, check_share, fitted_copy, spare_bytes, stacks_of

_TOL = 1e-5  # That of each fit. A variance must pass its threshold by more than two such errors.


@dataclass(frozen=True, eq=False)
class ParallelAnalysis:
    """What `parallel_analysis` found.

    Attributes:
        n_components: How many leading components are above their thresholds. It may be 0.
        variances: The data's variance along each component, (min(n, d),).
        thresholds: For each component, the quantile of its variance in the shuffled tables.
    """

    n_components: int
    variances: HostArray
    thresholds: HostArray


@guarded
def parallel_analysis(
    X: Any,
    *,
    scale: Any = "correlation",
    repeats: int = 100,
    quantile: float = 0.95,
    device: Device = None,
    seed: int = 0,
    feature_axis: FeatureAxis = None,
) -> ParallelAnalysis:
    """Choose the number of components, by comparison with tables whose columns are shuffled.

    It takes `repeats` + 1 fits of every component. The shuffles are done on the host, in a dense
    float64 copy, so a seed gives the same ones on every device. A copy that would take more than an
    eighth of the free memory is kept in a temporary file, in the folder that `TMPDIR` names.

    Args:
        X: Rows of any kind that `fit` takes, but for `Moments`, with no missing values.
        scale: As in `fit`.
        repeats: How many shuffled tables to fit.
        quantile: The share of them that a component must beat, strictly between 0 and 1.
        device: Where the fits run. See `select_backend`.
        seed: Seeds a private generator. No global random state is used.
        feature_axis: The axis that holds the features, above two dimensions.

    Examples:
        >>> import numpy
        >>> rng = numpy.random.default_rng(0)
        >>> X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(200, 30))
        >>> parallel_analysis(X).n_components
        3
    """
    repeats = check_integer("repeats", repeats, least=1)
    quantile = check_share("quantile", quantile)
    rng, by_chance = np.random.default_rng(check_seed(seed)), []
    with fitted_copy(X, None, scale=scale, device=device, feature_axis=feature_axis) as copy:
        for some in stacks_of(repeats, copy.rows):
            stack = _shuffled(copy.rows, rng, len(some))
            fits = many.fit(stack, scale=copy.model.scale, device=copy.device)
            by_chance.extend(fits.explained_variance)
    variances, thresholds = copy.model.explained_variance, np.quantile(by_chance, quantile, axis=0)
    is_above = variances > thresholds * (1 + 2 * _TOL)
    return ParallelAnalysis(int(np.cumprod(is_above).sum()), variances, thresholds)


def _shuffled(rows: HostArray, rng: np.random.Generator, size: int) -> HostArray:
    """A stack of tables, each a shuffle of the one before. `rows` is left as the last of them."""
    n, d = rows.shape
    stack = rows[None] if size == 1 else np.empty((size, n, d))  # A large table isn't copied.
    groups = spans(d, max(1, spare_bytes() // (n * rows.itemsize)))
    for table in stack:
        for columns in groups:
            group = rows[:, columns].T.copy()  # A shuffle is quicker along contiguous memory.
            rows[:, columns] = table[:, columns] = rng.permuted(group, axis=1, out=group).T
    return stack
