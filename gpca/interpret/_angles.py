"""The principal angles between two models' subspaces (Björck and Golub, 1973).

With A and B the orthonormal components, the cosines are the singular values of B Aᵀ. A cosine can't
tell an angle below 1e-8 from 0, so the sines are found too: they are those of B - B Aᵀ A.
"""

import numpy as np

from gpca._backends import HostArray, guarded
from gpca._inputs.names import match_names, some_of
from gpca._model import Model


@guarded
def angles(a: Model, b: Model) -> HostArray:
    """The principal angles between the spans of two models' components, in radians, smallest first.

    They are all 0 if one span holds the other, however the components turn within it. Each model's
    components are in its own scaled units, and the means play no part.

    Args:
        a: A fitted model.
        b: A model of the same features. If both name them, they are matched by name.

    Returns:
        An angle from 0 to π/2 for each component of the model that has fewer.

    Examples:
        >>> import gpca, numpy
        >>> a, b = gpca.fit([[0, 0], [1, 0]], 1), gpca.fit([[0, 0], [1, 1]], 1)
        >>> numpy.degrees(angles(a, b)).round()
        array([45.])
    """
    for name, model in ("a", a), ("b", b):
        if not isinstance(model, Model):
            raise TypeError(f"{name} is a {type(model).__name__}. Pass two gpca.Model objects.")
    if a.n_features != b.n_features:
        raise ValueError(
            f"a has {a.n_features:,} features, and b has {b.n_features:,}. Fit both to the same "
            "columns."
        )
    components = b.components
    if a.feature_names and b.feature_names:
        if differing := set(map(str, a.feature_names)) - set(map(str, b.feature_names)):
            raise ValueError(
                f"b lacks a's features {some_of(sorted(differing))}. Fit both to the same columns."
            )
        components = components[:, match_names(b.feature_names, a.feature_names)]
    fewer, more = sorted((a.components, components), key=len)
    overlap = fewer @ more.T
    cosines, sines = np.linalg.svdvals(overlap), np.linalg.svdvals(fewer - overlap @ more)
    return np.arctan2(sines[::-1], cosines)
