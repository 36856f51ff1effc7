"""Many PCAs in one call: one for each attention head, patch of a point cloud, or resample.

`fit` takes a stack of tables and returns `Models`, whose arrays stay in the data's library and on
its device. `Moments` summarises stacks that arrive in batches.
"""

# The arithmetic is that of `gpca/_direct.py`, on a piece of the stack at a time.
#
#     _members.py    the stack's layout, weights and pieces
#     _groups.py     labelled rows, as a few stacks
#     _fit.py        `fit`, and step 1 for rows and for `Moments`
#     _results.py    collects the pieces, and gives the solvers any member that they leave
#     _gradient.py   `differentiable=True`
#     _models.py     `Models`. `_maps.py` has their step 3.
#     _moments.py    `Moments`

from gpca import _storage
from gpca._backends import Device
from gpca._storage import results, summaries
from gpca.many._fit import fit
from gpca.many._models import Models, models_of
from gpca.many._moments import Moments

__all__ = ["Models", "Moments", "fit", "load"]


def load(file: _storage.File, device: Device = None) -> Models | Moments:
    """Read the `Models` or `Moments` that `save` wrote. It needs no GPU, and unpickles nothing.

    Args:
        file: A path or a binary file.
        device: For `Moments`, where the sums are kept. `Models` open with NumPy arrays.
    """
    stored = _storage.read(file, results.MODELS, summaries.STACK)
    if stored.header["kind"] == results.MODELS:
        return models_of(*results.read_stack(stored))
    return Moments._of(stored, device)
