"""Fit files as accurately as an array, in one pass where that is enough."""

import dataclasses
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import gpca
from gpca._cli.arrays import Arrays, DiskArray
from gpca._cli.messages import Refusal
from gpca._cli.source import Source, Tally
from gpca._model import Model, model_of

# Above this width a covariance takes hundreds of megabytes, and another solver may need none.
_WIDE = 2000


def fit(source: Source, missing: str, options: dict[str, Any]) -> Model:
    if isinstance(source, Arrays):
        return _fit_arrays(source, options | {"missing": missing})
    features = source.columns.features
    model = _fit_in_one_pass(source, options) if len(features) <= _WIDE else None
    model = model or _fit_a_copy(source, options)
    return model_of(dataclasses.replace(model._state, feature_names=tuple(features)))


def _fit_arrays(source: Arrays, options: dict[str, Any]) -> Model:
    try:
        model = gpca.fit(source.parts, progress=sys.stderr.isatty(), **options)
    except ValueError as error:
        if str(error).startswith(("X has NaN", "X has infinity")):
            source.check()  # It can name the file.
        raise
    rows = sum(part.shape[0] for part in source.parts)
    source.tally = Tally(model.n_samples, rows - model.n_samples)
    return model


def _fit_in_one_pass(source: Source, options: dict[str, Any]) -> Model | None:
    """None if a fit that can reread the rows may do better."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", gpca.AccuracyWarning)
        try:
            model = gpca.fit((chunk.values for chunk in source.chunks()), **options)
        except gpca.AccuracyWarning:
            return None
        except ValueError:
            _check_rows_left(source.tally)
            raise
    # One pass can't tell a very small variance from none, and rounds it to 0 with no warning.
    varying = int(np.count_nonzero(model._state.column_variances))
    expected = min(model.n_components, varying, model.n_samples - options["center"])
    return model if np.count_nonzero(model.explained_variance) >= expected else None


def _fit_a_copy(source: Source, options: dict[str, Any]) -> Model:
    """Parse the files once into a binary file, which the solvers can read as often as they need."""
    with tempfile.TemporaryDirectory(prefix="gpca-", ignore_cleanup_errors=True) as folder:
        path, dtypes = Path(folder, "rows"), set()
        with path.open("wb") as file:
            for chunk in source.chunks():
                dtypes.add(chunk.values.dtype)
                file.write(np.ascontiguousarray(chunk.values, np.float64).data)
        _check_rows_left(source.tally)
        shape = (source.tally.used, len(source.columns.features))
        rows = DiskArray(np.memmap(path, np.float64, "r", shape=shape))
        rows.dtype = np.result_type(*dtypes)
        return gpca.fit(rows, progress=sys.stderr.isatty(), **options)


def _check_rows_left(tally: Tally) -> None:
    if not tally.used and (tally.dropped or tally.empty):
        raise Refusal(
            "No rows are left: each is empty or has a missing value. Pass the columns that are "
            "mostly empty to --exclude."
        )
