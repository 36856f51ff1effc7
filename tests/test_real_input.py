"""The main job on real input, on each backend: a language model's activations, and a real table.

`nox -s training` runs this on NumPy and torch, and with `device="cuda"` on emulated cards.
"""

import numpy as np
import pytest

import gpca
from tests.reference import exact, exact_variances, midwest


@pytest.fixture(params=["numpy", "torch", 2, 64], ids=["numpy", "torch", "fast-f64", "slow-f64"])
def fit(request):
    """A fit that is checked to have run where it was meant to."""
    name, convert, device = "numpy", np.asarray, None
    if request.param == "torch":
        name, convert = "torch", pytest.importorskip("torch").from_numpy
    elif request.param != "numpy":
        request.getfixturevalue("emulator").change(float64_ratio=request.param)
        name, device = "cupy", "cuda"

    def run(X, *arguments, batches=0, **options):
        data = map(convert, np.array_split(X, batches)) if batches else convert(X)
        model = gpca.fit(data, *arguments, device=device, **options)
        assert model.info.backend == name
        return model

    return run


@pytest.mark.parametrize("k", [4, 64, None])
@pytest.mark.parametrize("layer", ["middle", "last"])
def test_every_variance_of_activations_is_right(fit, activations, layer, k):
    states, mask = activations[layer], activations["mask"]
    model = fit(states, k, sample_weight=mask > 0, feature_axis=-1)
    truth, found = exact(states[mask > 0]).variances, model.explained_variance
    rank = np.count_nonzero(found)
    assert rank >= min(k or 768, 767)  # Normalising leaves one axis that is only rounding.
    assert np.abs(found[:rank] / truth[:rank] - 1).max() <= model.info.error <= 1e-5
    if (layer, k) == ("last", 4):  # These came from float32 products, and were measured.
        assert (model.info.passes > 1, model.info.error > 1e-7) == (True, True)


@pytest.mark.parametrize("batches", [0, 5])
def test_every_variance_of_midwest_is_right(fit, batches):
    for seed in range(3):
        X = np.random.default_rng(seed).permutation(midwest())
        model = fit(X, batches=batches)
        np.testing.assert_allclose(model.explained_variance, exact_variances(X), rtol=1e-5)
