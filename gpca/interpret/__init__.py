"""What the components mean, which rows make them, how sure they are, and how many to keep.

Tables about features are pandas frames, indexed by the features' names, or their numbers, with the
columns `PC1`, `PC2` and so on. Tables about rows come back as `transform` would give them.
Whitening changes none of them, and shares are fractions. It needs the `interpret` extra.
"""

try:
    import pandas  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "gpca.interpret needs pandas. Install the interpret extra: in gpca's source folder, run "
        'pip install ".[interpret]".'
    ) from error

from gpca.interpret._angles import angles
from gpca.interpret._bootstrap import Bootstrap, bootstrap
from gpca.interpret._cross_validation import CrossValidation, cross_validate
from gpca.interpret._parallel_analysis import ParallelAnalysis, parallel_analysis
from gpca.interpret._rotation import Rotation, rotate
from gpca.interpret._tables import contributions, correlations, cos2, loadings

__all__ = [
    "Bootstrap",
    "CrossValidation",
    "ParallelAnalysis",
    "Rotation",
    "angles",
    "bootstrap",
    "contributions",
    "correlations",
    "cos2",
    "cross_validate",
    "loadings",
    "parallel_analysis",
    "rotate",
]
