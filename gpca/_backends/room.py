"""Refuse, before any work is done, a step that would run out of memory."""

from collections.abc import Callable

from gpca._backends.memory import free_host_memory
from gpca._warnings import Refused

# Below 16 MiB, skip the check of free memory: it would take longer than the fit.
NEGLIGIBLE_BYTES = 2**24


def square_bytes(size: int) -> int:
    """The memory to form, decompose and repair a square matrix: eight float64 copies of it."""
    return 8 * 8 * size**2


def check_room(
    what: str, needed: float, free: Callable[[], float], where: str, remedy: str, **settings: object
) -> None:
    """Raise unless the bytes `needed` are free. `where` is a device, or a machine in words.

    The `remedy` may name `settings`, as the template of `Refused` does.
    """
    if needed > NEGLIGIBLE_BYTES and needed > (room := free()):
        raise Refused(
            f"{what} needs about {needed / 2**30:,.2f} GiB of memory, and {room / 2**30:,.2f} GiB "
            f"is free on {where}. {remedy}.",
            **settings,
        )


def check_room_on_host(size: int) -> None:
    """Refuse a matrix that is too large for a GPU's `eigh`, if the host can't take it over."""
    what = f"Decomposing {size:,} rows and columns, which is more than cuSOLVER takes,"
    remedy = "Pass the data to fit as an array or a list of batches, with a small n_components"
    # NumPy holds the matrix, a copy, the vectors and a workspace of twice their size.
    check_room(what, 5 * 8 * size**2, free_host_memory, "the host", remedy)
