"""NumPy's tuned primitives give what their plain definitions do."""

import numpy as np
import pytest

from gpca._backends import numpy as host

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [
        (64, 6000, 16),  # Cut by rows, with a remainder.
        (21, 9000, 11),
        (16, 67, 70_001),  # Cut by columns, with a remainder.
        (3, 40_000, 32),  # Too long to cut.
        (300, 400, 100),  # Not thin.
        (300, 400, 0),
    ],
)
def test_a_product_cut_into_pieces_is_the_whole_product(monkeypatch, shape, layout):
    monkeypatch.setattr(host, "_skips_packing", lambda: True)
    rows, inner, columns = shape
    random = np.random.default_rng(0)
    left = random.integers(-3, 4, (rows, inner)).astype(np.float32)  # Sums of these are exact.
    right = random.integers(-3, 4, (inner, columns)).astype(np.float32)
    found = host.HOST.multiply(LAYOUTS[layout](left), LAYOUTS[layout](right))
    np.testing.assert_array_equal(found, left @ right, strict=True)


@pytest.mark.parametrize("width", [3, 8, 17, 33, 64])
def test_a_product_in_strips_is_the_symmetric_product(width):
    block = np.random.default_rng(0).integers(-99, 99, (4500, width)).astype(np.float64)
    np.testing.assert_array_equal(host._gram_in_strips(block), block.T @ block)


def test_every_float16_is_widened_exactly():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for halves in (every[np.isfinite(every)].reshape(-1, 2).T, every):
        with host.HOST.scope():
            wide, expected = host.HOST.cast(halves, np.float32), halves.astype(np.float32)
        np.testing.assert_array_equal(wide.view(np.uint32), expected.view(np.uint32))
