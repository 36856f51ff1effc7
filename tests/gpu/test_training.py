"""The main job, on real input: a language model's activations, with padding and with TF32 on.

`nox -s training` runs this on an emulated card that is slow in float64.
"""

import numpy as np
import pytest

import gpca
from tests.reference import exact

cupy = pytest.importorskip("cupy")


@pytest.mark.parametrize("job", ["update", "fit"])
@pytest.mark.parametrize(("dtype", "most_int8"), [("float32", 14), ("bfloat16", 10)])
@pytest.mark.parametrize("layer", ["middle", "last"])
def test_every_variance_is_right_and_little_is_in_float64(
    emulator, activations, layer, dtype, most_int8, job
):
    pytest.importorskip("ml_dtypes")  # It teaches NumPy the name "bfloat16".
    states, mask = activations[layer].astype(dtype), activations["mask"]
    assert 0.3 < mask.mean() < 0.9
    data, weights = cupy.asarray(states), cupy.asarray(mask)
    engine = gpca._backends.engine_of(data)
    assert engine.traits.has_slow_double
    assert not engine.has_true_single()

    with emulator.counting() as counts:
        if job == "fit":
            model = gpca.fit(data, sample_weight=weights, feature_axis=-1)
        else:
            moments = gpca.Moments()
            for start in range(0, len(data), 16):
                batch = slice(start, start + 16)
                moments.update(data[batch], weights[batch], feature_axis=-1)
            _ = moments.mean  # The last batches are held until something is read.
    model = model if job == "fit" else gpca.fit(moments)

    rows = states[mask > 0]
    truth, found = exact(rows).variances, model.explained_variance
    rank = np.count_nonzero(found)
    assert rank >= 767  # Normalising leaves one axis that is only rounding.
    assert np.all(truth[rank:] < 1e-12 * truth[0])
    assert np.abs(found[:rank] / truth[:rank] - 1).max() <= model.info.error <= 1e-5
    bare = 2 * rows.size * rows.shape[1]
    assert counts.flops32 == 0
    assert counts.flops64 / bare <= (0.05 if job == "fit" else 0.02)
    assert 1 <= counts.int8_ops / bare <= most_int8
