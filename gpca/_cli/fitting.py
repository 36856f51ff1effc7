"""Fit files as accurately as an array, in one pass where that is enough."""

import sys
import warnings
from typing import Any, Literal

import gpca
from gpca._cli.arrays import Arrays, set_down
from gpca._cli.source import Dataset
from gpca._decomposition.count import check_count_fits
from gpca._gaps.fit import check_count_leaves_noise
from gpca._model import Model
from gpca._warnings import BadValue, EmptyColumns

# Above this width a covariance takes hundreds of megabytes, and another solver may need none.
_WIDE = 2000


def fit(source: Dataset, options: dict[str, Any], whiten: bool | Literal["zca"]) -> Model:
    """`options` are those of `gpca.fit`. Rows with gaps reach it only if it is to fill them."""
    # `gpca.fit` refuses these too, but would see a wide table only once it had been copied.
    check_count_fits(options["n_components"], None, len(source.labels))
    if options["missing"] == "impute":
        check_count_leaves_noise(options["n_components"], len(source.labels))
    model, options = None, options | {"feature_names": source.feature_names}
    if isinstance(source, Arrays):
        model = _fit_arrays(source, options)
    elif len(source.labels) <= _WIDE and options["missing"] == "raise":
        model = _fit_in_one_pass(source, options)
    if model is None:
        # The files are parsed into a copy, which the solvers can read again and again.
        copy = set_down(source.values(), len(source.labels), source.reading.cleanup)
        model = gpca.fit(copy, progress=sys.stderr.isatty(), **options)
    return model.whitened(whiten)


def _fit_arrays(source: Arrays, options: dict[str, Any]) -> Model:
    source.tally.used = sum(part.shape[0] for part in source.parts)
    masks = None if source.reading.missing == "raise" else source.check()  # It counts the gaps too.
    try:
        return gpca.fit(
            source.parts,
            sample_weight=masks if source.tally.dropped else None,
            progress=sys.stderr.isatty(),
            **options,
        )
    except (BadValue, EmptyColumns):
        source.check()  # It refuses the same values, and can name the file.
        raise


def _fit_in_one_pass(source: Dataset, options: dict[str, Any]) -> Model | None:
    """None if a fit that can reread the rows may do better."""
    try:
        with warnings.catch_warnings(action="error", category=gpca.AccuracyWarning):
            return gpca.fit(source.values(), **options)
    except gpca.AccuracyWarning:
        return None
