"""How a GPU's `block.T @ block` is cut up: into slabs of rows, and strips of the upper triangle."""

import math

# Rows to multiply at a time. The slabs' products are then added in float64. cuBLAS adds up an entry
# of a product as one chain, which rounds more the longer it is. In a model of that, 16-bit data
# errs by 11 roundoffs of float32 over 512 rows, and by 57 over 2,048. On an H100, repeated rows
# in float64 erred by up to 13 times a fit's estimate over 8,192 rows, and twice it over 2,048.
ROWS = 512
_STRIP = 128  # The side of cuBLAS's own tiles, so a narrower strip would save nothing.
_MOST_STRIPS = 8  # These do 56% of the work of a full product, and more would gain little.


def strips(width: int) -> list[slice]:
    """Runs of a product's rows. Each is needed only from the diagonal to the right."""
    step = _STRIP * math.ceil(width / _STRIP / _MOST_STRIPS)
    return [slice(first, min(first + step, width)) for first in range(0, width, step)]
