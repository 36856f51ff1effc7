"""What counts as real numbers: dtypes, Python objects, and arrays that hold no plain values."""

import decimal
import numbers
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import HOST, engine_of

_REAL = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float8_\w+")


def real_dtype(dtype: Any, what: str = "X") -> str:
    """The name of any library's dtype, if it is one of real numbers."""
    name = str(getattr(dtype, "name", None) or dtype).rpartition(".")[2]
    if _REAL.fullmatch(name):
        return name
    if "complex" in name:
        cause, remedy = "complex numbers", "Pass the real and imaginary parts as separate columns"
    elif "float" in name:
        cause, remedy = "floats that gpca would have to round", "Convert it to float64"
    elif name.lower().startswith(("str", "bytes")):
        cause, remedy = "strings", "Convert them to numbers, or leave those columns out"
    elif name == "object":
        cause, remedy = "Python objects", "Convert it to floats, with NaN for a missing value"
    elif getattr(dtype, "names", None):
        cause = "records, which are not plain numbers"
        remedy = f"Convert it to a frame with pandas.DataFrame({what})"
    else:
        cause, remedy = "values that are not plain numbers", "Convert it to floats"
    raise TypeError(f"{what} holds {cause} (dtype {name}). {remedy}.")


def refuse_unreadable(array: Any, what: str = "X") -> None:
    """Refuse the arrays that have a dtype of numbers, but no number at each index."""
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.core.Tracer):
        raise TypeError(
            f"{what} is a JAX tracer, which has no values yet. To project under jit, grad or vmap, "
            "take weight, bias = model.affine() and compute X @ weight.T + bias. Fit outside them."
        )
    if getattr(array, "is_nested", False) is True:
        raise TypeError(
            f"{what} is a nested (jagged) tensor, whose sequences differ in length. Pass "
            f"torch.cat({what}.unbind()), which has the rows of all of them."
        )
    if type(array).__name__ == "DTensor":
        raise TypeError(
            f"{what} is a DTensor, whose values are spread over ranks. Pass {what}.full_tensor(), "
            f"or give {what}.to_local() to Moments on each rank, for gpca.torch.sum_across_ranks."
        )
    if type(array).__module__.startswith("torch") and "sparse" in str(getattr(array, "layout", "")):
        raise TypeError(
            f"{what} is a sparse tensor. Pass {what}.to_dense(), or a SciPy or CuPy sparse matrix."
        )


def floats_of_objects(objects: NDArray[Any], what: str = "X") -> NDArray[np.float64]:
    """An `object` array of numbers, as float64. None and pandas.NA become NaN."""
    kinds = set(map(type, objects.flat))
    nulls = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    real = numbers.Real, decimal.Decimal, np.bool_
    # NumPy would parse text, so it must be looked for.
    if odd := [kind for kind in kinds - nulls if not issubclass(kind, real)]:
        index, value = next(item for item in np.ndenumerate(objects) if type(item[1]) in odd)
        raise TypeError(
            f"{what} holds objects that are not real numbers, such as the {type(value).__name__} "
            f"at index {index}. Convert them to floats, with NaN for a missing value, or leave "
            "those columns out."
        )
    if nulls:
        objects = np.where(
            np.vectorize(lambda value: type(value) in nulls)(objects), np.nan, objects
        )
    return objects.astype(np.float64)


def with_nan(masked: Any, dtype: str) -> NDArray[Any]:
    """A masked array as floats, with NaN in its masked cells."""
    values = np.array(masked.data, dtype)
    np.copyto(values, np.nan, where=masked.mask)
    return values


def host_numbers(values: Any, what: str) -> NDArray[Any]:
    """A small array of any library, as a NumPy array of real numbers."""
    if type(values) is np.ndarray and values.dtype.char in "fd":
        return values  # The usual case, which a column of vectors meets once for each row.
    refuse_unreadable(values, what)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{what} has masked entries. Fill them with values.")
    home = engine_of(values)
    try:
        array = np.asarray(values if home == HOST else home.to_host(values))
    except ValueError as error:
        raise ValueError(f"{what} is ragged. Pass a regular array of numbers.") from error
    if array.dtype == object:
        return floats_of_objects(array, what)
    real_dtype(array.dtype, what)
    return array
