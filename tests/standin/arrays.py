"""Device arrays and CuPy's functions of them, computed by NumPy behind CuPy's restrictions."""

import contextlib
import functools
import operator
from types import SimpleNamespace

import numpy as np

from tests.standin import machine
from tests.standin.machine import Device, Memory, counts, current, lock, settings


def unwrap(value):
    """An operand's contents, read on the current stream."""
    if isinstance(value, ndarray):
        value._memory.use()
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(values, order="C"):
    """A new allocation on the current device, holding a copy of the values."""
    with lock:
        memory = Memory(np.asarray(values).nbytes)
        return ndarray(np.array(values, order=order), memory)


def kernel(function):
    """Run a NumPy function as a kernel: on device operands only, and with no warnings."""

    @functools.wraps(function)
    def launch(*args, **options):
        with lock, np.errstate(all="ignore"):
            result = function(*unwrap(args), **{k: unwrap(v) for k, v in options.items()})
            return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)

    return launch


def _on_device(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _reads_metadata(name):
    return property(lambda self: getattr(self._values, name))


class ndarray:
    __array_ufunc__ = None  # NumPy's operators defer to these, which then refuse its arrays.
    __hash__ = None

    def __init__(self, values, memory):
        self._values, self._memory = values, memory

    shape, dtype, ndim, size, nbytes, itemsize, strides = map(
        _reads_metadata, ["shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"]
    )

    @property
    def device(self):
        return Device(self._memory.device)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __len__(self):
        return len(self._values)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_function__(self, function, types, args, options):
        found = NAMESPACE.get(function.__name__)
        return found(*args, **options) if found else NotImplemented

    def __dlpack_device__(self):
        return 2, self._memory.device

    # Views cost nothing, and stay on their array's device.

    def _view(self, values):
        return ndarray(values, self._memory)

    @property
    def T(self):
        return self._view(self._values.T)

    @property
    def mT(self):
        return self._view(self._values.mT)

    def view(self, dtype=None):
        return self._view(self._values.view(dtype or self.dtype))

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        if not values.size or np.may_share_memory(values, self._values):
            return self._view(values)
        return self.copy().reshape(*shape)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, ndarray | np.ndarray | list) for part in key):
            return self._view(self._values[key if any(k is ... for k in key) else (*key, ...)])
        _wait_for_masks(key)
        return kernel(operator.getitem)(self, key)

    def __setitem__(self, key, value):
        _wait_for_masks(key if isinstance(key, tuple) else (key,))
        with lock, np.errstate(all="ignore"):
            key, value = unwrap((key, value))
            self._memory.use(write=True)
            self._values[key] = value

    def copy(self, order="C"):
        with lock:
            return wrap(unwrap(self), order)

    def astype(self, dtype, order="K", *, copy=True):
        laid_out = {"K": True, "C": self.flags.c_contiguous, "F": self.flags.f_contiguous}[order]
        if not copy and laid_out and self.dtype == dtype:
            return self
        with lock, np.errstate(all="ignore"):
            return wrap(unwrap(self).astype(dtype), order)

    # Transfers

    def get(self):
        with lock:
            values = np.array(unwrap(self if self.flags.c_contiguous else self.copy()))
            counts.update(downloads=1, downloaded=values.nbytes)
            machine.wait()
            return values

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("set takes a NumPy array of the same shape and dtype.")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        with lock:
            machine.Upload(self._memory, self._values, arr, stream or machine.get_current_stream())

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __matmul__(self, other):
        return matmul(self, other) if isinstance(other, ndarray | np.ndarray) else NotImplemented

    def __rmatmul__(self, other):
        return matmul(other, self)


def _wait_for_masks(key):
    if any(isinstance(part, ndarray) and part.dtype == bool for part in key):
        machine.wait()  # The size of the result depends on the mask.


def _in_place(function):
    def update(self, other):
        with lock, np.errstate(all="ignore"):
            other = unwrap(other)
            self._memory.use(write=True)
            function(self._values, other)
        return self

    return update


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"]:
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", kernel(lambda a, b, f=_function: f(a, b)))
    setattr(ndarray, f"__r{_name}__", kernel(lambda a, b, f=_function: f(b, a)))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", kernel(getattr(operator, _name)))


def matmul(x1, x2, /):
    """Operands that cuBLAS can't take in place are copied, which shows in the memory used."""
    dtype = np.result_type(_on_device(x1).dtype, _on_device(x2).dtype)
    plain = max(x1.ndim, x2.ndim) <= 2
    x1, x2 = (
        x.astype(dtype, "K" if plain and x.flags.f_contiguous else "C", copy=False)
        for x in (x1, x2)
    )
    if settings.tf32 and plain and dtype == np.float32:
        x1, x2 = (kernel(_ten_bits)(x) for x in (x1, x2))
    return kernel(np.matmul)(x1, x2)


def _ten_bits(values):
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if a.device == Device():
            return a.astype(dtype or a.dtype, copy=False)
        raise ValueError("The stand-in makes no peer copies.")
    values = np.asarray(a, dtype)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    counts.update(uploads=1, uploaded=values.nbytes, pinned=values.nbytes)
    order = "F" if values.flags.f_contiguous else "C"
    return wrap(values.astype(values.dtype.newbyteorder("="), copy=False), order)


def from_dlpack(array):
    """Takes a stand-in array, or another library's that keeps one as `shared`."""
    return _on_device(getattr(array, "shared", array))[...]


def empty(shape, dtype=float):
    """Filled with NaN, or with -1, so that a read before the first write shows."""
    array = zeros(shape, dtype)
    array._values.reshape(-1).view(np.uint8)[:] = 1 if array.dtype == bool else 255
    return array


def zeros(shape, dtype=float):
    with lock:
        memory = Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return ndarray(np.zeros(shape, dtype), memory)


def nonzero(a):
    found = kernel(np.nonzero)(a)
    machine.wait()
    return found


def _viewing(function):
    @functools.wraps(function)
    def view(a, *args, **options):
        return _on_device(a)._view(function(a._values, *args, **options))

    return view


def _reduction(function):
    return kernel(lambda a, axis=None, *, keepdims=False: function(a, axis, keepdims=keepdims))


def _elementwise(function):
    return kernel(lambda *operands, dtype=None: function(*operands, dtype=dtype))


# array-api-compat renames the first dozen as it is imported.
_ELEMENTWISE = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh left_shift right_shift invert
    power abs sqrt subtract maximum minimum isnan isinf isfinite"""
_DTYPES = """dtype bool_ intp int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32
    float64 complex64 complex128 finfo iinfo inf nan"""

NAMESPACE = {
    **{name: getattr(np, name) for name in _DTYPES.split()},
    **{name: _elementwise(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{
        name: _reduction(getattr(np, name))
        for name in ["all", "any", "argmax", "max", "mean", "min"]
    },
    **{f.__name__: f for f in (ndarray, asarray, from_dlpack, empty, zeros, matmul, nonzero)},
    "ones": kernel(lambda shape, dtype=float: np.ones(shape, dtype)),
    "full": kernel(lambda shape, fill_value, dtype=None: np.full(shape, fill_value, dtype)),
    "eye": kernel(lambda N, M=None, k=0, dtype=float: np.eye(N, M, k, dtype)),
    "arange": kernel(
        lambda start, stop=None, step=1, dtype=None: _arange(start, stop, step, dtype)
    ),
    "zeros_like": lambda a, dtype=None: zeros(a.shape, dtype or a.dtype),
    "empty_like": lambda prototype, dtype=None, *, shape=None: empty(
        prototype.shape if shape is None else shape, dtype or prototype.dtype
    ),
    "ones_like": lambda a, dtype=None: wrap(np.ones(a.shape, dtype or a.dtype)),
    "reshape": lambda a, newshape: _on_device(a).reshape(newshape),
    "flip": _viewing(lambda a, axis=None: np.flip(a, axis)),
    "ndim": lambda a: a.ndim,
    "squeeze": _viewing(lambda a, axis=None: np.squeeze(a, axis)),
    "asnumpy": lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a),
    "moveaxis": _viewing(lambda a, source, destination: np.moveaxis(a, source, destination)),
    "diagonal": _viewing(lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2)),
    "may_share_memory": lambda a, b: np.may_share_memory(a._values, b._values),
    "concatenate": kernel(lambda tup, axis=0: np.concatenate(tup, axis)),
    "stack": kernel(lambda tup, axis=0: np.stack(tup, axis)),
    "round": kernel(lambda a, decimals=0: np.round(a, decimals)),
    "where": kernel(lambda condition, x, y: np.where(condition, x, y)),
    "sum": kernel(
        lambda a, axis=None, dtype=None, *, keepdims=False: a.sum(axis, dtype, keepdims=keepdims)
    ),
    "cumsum": kernel(lambda a, axis=None, dtype=None: np.cumsum(a, axis, dtype)),
    "sort": kernel(lambda a, axis=-1, kind=None: np.sort(a, axis, kind)),
    "argsort": kernel(lambda a, axis=-1, kind=None: np.argsort(a, axis, kind)),
    "searchsorted": kernel(lambda a, v, side="left", sorter=None: a.searchsorted(v, side, sorter)),
    # CuPy wraps an index that is out of range. Nothing should rely on that, so these raise.
    "take": kernel(lambda a, indices, axis=None: np.take(a, indices, axis)),
    "take_along_axis": kernel(lambda a, indices, axis: np.take_along_axis(a, indices, axis)),
}


def _arange(start, stop, step, dtype):
    return np.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype)


@contextlib.contextmanager
def errstate(*, linalg=None):
    outer, current.linalg = current.linalg, linalg or current.linalg
    try:
        yield
    finally:
        current.linalg = outer


def _solve(function, a, *options):
    """cuSOLVER's status is read only under `errstate`, and NaN need not set it."""
    if _on_device(a).dtype not in (np.float32, np.float64):
        raise TypeError(f"The stand-in has no solver for {a.dtype}.")
    failed = settings.solver_fails

    def run(values):
        nonlocal failed
        try:
            if not failed and np.isfinite(values).all():
                return function(values, *options)
        except np.linalg.LinAlgError:
            failed = True
        shaped = function(np.eye(*values.shape, dtype=values.dtype), *options)
        return tuple(x * np.nan for x in shaped) if isinstance(shaped, tuple) else shaped * np.nan

    result = kernel(run)(a.copy())
    if current.linalg == "raise":
        machine.wait()
        if failed:
            raise np.linalg.LinAlgError("Error reported by cuSOLVER.")
    return result


def _eigh(a):
    workspace = Memory(3 * a.nbytes)
    values, vectors = _solve(np.linalg.eigh, a)
    del workspace
    return values, vectors.copy("F")


LINALG = {
    "eigh": _eigh,
    "cholesky": lambda a: _solve(np.linalg.cholesky, a),
    "inv": lambda a: _solve(np.linalg.inv, a),
    "qr": lambda a, mode="reduced": _solve(np.linalg.qr, a, mode),
    "lstsq": None,  # array-api-compat imports the name.
}
