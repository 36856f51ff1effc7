"""Step 3, the projection: a fit's mean, scale and components go in, and a map of rows comes out.

The scores are `((row - mean) / scale) @ components.T`, each divided by its whitening divisor
(`whitening.py`). `scores.py` folds all of that into one affine map, and its inverse into another,
and decides whether float32 is precise enough for them. `affine.py` applies such a map to one block
of rows with the array API, from copies that are uploaded once for each device (`uploads.py`).
`row_map.py` runs it block by block over any input, and returns the same kind of thing.
"""
