"""`Moments.update` on device data waits once, and what it holds back to do so is not lost."""

import numpy as np
import pytest

import gpca
from tests.reference import normal
from tests.test_moments import assert_summarises

cupy = pytest.importorskip("cupy")
cupy_sparse = pytest.importorskip("cupyx.scipy.sparse")

pytestmark = pytest.mark.gpu


def batch_with(extra, n_rows):
    """A batch on the host, the arguments of its update, and the weights that those amount to."""
    batch, weights = normal(n_rows, 20, dtype=np.float32) + 3, np.arange(n_rows) % 3 / 2
    options = {
        "nothing": {},
        "host weights": {"sample_weight": weights},
        "device weights": {"sample_weight": cupy.asarray(weights, np.float32)},
        "device mask": {"sample_weight": cupy.asarray(weights > 0)},
        "gaps": {"missing": "drop"},
        "gaps and weights": {"sample_weight": cupy.asarray(weights), "missing": "drop"},
    }[extra]
    weights = cupy.asnumpy(options.get("sample_weight", np.ones(n_rows))).astype(np.float64)
    batch[weights == 0, 1] = np.inf
    if "missing" in options:
        batch[4::7, 2], weights[4::7] = np.nan, 0
    return batch, options, weights


@pytest.mark.parametrize("n_rows", [32, 1500, 5000])
@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(
    "extra",
    ["nothing", "host weights", "device weights", "device mask", "gaps", "gaps and weights"],
)
def test_every_update_waits_once_and_forgetting_never(emulator, extra, precision, n_rows):
    batch, options, weights = batch_with(extra, n_rows)
    gpca.fit(gpca.Moments(precision="single").update(cupy.eye(3, dtype="f4")))  # Probes the card.
    moments, data = gpca.Moments(precision=precision), cupy.asarray(batch)
    for _ in range(4):
        moments, decay = emulator.count(moments.__mul__, 0.5)
        _, counts = emulator.count(moments.update, data, **options)
        assert (decay.launches, decay.waits, counts.waits, counts.event_waits) == (0, 0, 1, 0)
    rows, weights = np.tile(batch, (4, 1)), np.outer([1 / 8, 1 / 4, 1 / 2, 1], weights).ravel()
    if precision == "double":
        assert_summarises(moments, rows, weights)
    else:
        exact = gpca.fit(rows.astype(np.float64), 3, sample_weight=weights).explained_variance
        assert gpca.fit(moments, 3).explained_variance == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sparse_update_waits_a_few_times_whatever_its_size(emulator, dtype):
    dense = (cupy.asarray(normal(n, 20, dtype=dtype).clip(0)) for n in (32, 20_000))
    batches = [cupy_sparse.csr_matrix(batch) for batch in dense]
    small, large = (emulator.count(gpca.Moments().update, batch)[1].waits for batch in batches)
    assert small == large <= 4 + (dtype == "float64")  # It is tested for near singularity.


def test_a_mask_broadcasts_and_the_caller_may_reuse_its_buffers():
    heads, mask = normal(60, 5).reshape(3, 4, 5, 5), np.arange(15).reshape(3, 1, 5) % 4 > 0
    data, weights = cupy.asarray(heads), cupy.asarray(mask)
    moments = gpca.Moments().update(data, weights, feature_axis=-1)
    data[...], weights[...] = np.nan, False
    moments.update(data, weights, feature_axis=-1)
    assert_summarises(moments, heads.reshape(60, 5), np.broadcast_to(mask, (3, 4, 5)).ravel() * 1.0)


def test_another_stream_reads_rows_whose_copy_is_still_queued():
    rows, mask = normal(50, 4), np.arange(50) % 2 > 0
    with cupy.cuda.Stream(non_blocking=True):
        moments = gpca.Moments().update(cupy.asarray(rows), cupy.asarray(mask))
    with cupy.cuda.Stream(non_blocking=True):
        assert_summarises(moments, rows, mask * 1.0)


@pytest.mark.parametrize(
    ("values", "weight", "missing", "message"),
    [
        ([1, np.nan], 1, "raise", "NaN at row 3, column 1"),
        ([np.nan, np.inf], 1, "drop", "infinity at row 3, column 1"),
        ([1, 1e200], 1, "drop", "too large"),
        ([1, 1e80], 1e200, "raise", "too large"),
        ([1, 1], -1, "raise", "sample_weight is -1.0 for row 3"),
        ([1, 1], np.nan, "raise", "sample_weight is nan for row 3"),
    ],
)
def test_a_bad_batch_is_refused_at_once_and_changes_nothing(values, weight, missing, message):
    rows, weights = normal(40, 2), np.full(40, 2.0)
    moments = gpca.Moments().update(cupy.asarray(rows), cupy.asarray(weights))
    bad_rows, bad_weights = rows.copy(), weights.copy()
    bad_rows[3], bad_weights[3] = values, weight
    with pytest.raises(ValueError, match=message):
        moments.update(cupy.asarray(bad_rows), cupy.asarray(bad_weights), missing)
    assert_summarises(moments, rows, weights)


def test_complex_weights_are_refused():
    with pytest.raises(TypeError, match="sample_weight holds complex"):
        gpca.Moments().update(cupy.eye(3), cupy.ones(3, complex))
