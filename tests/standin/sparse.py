"""cupyx.scipy.sparse, computed by SciPy. A step waits for the device wherever CuPy's does."""

import importlib

import numpy as np

from tests.standin import machine
from tests.standin.arrays import asarray, ndarray, unwrap, wrap, zeros


def _scipy():
    return importlib.import_module("scipy.sparse")


class _Compressed:
    ndim = 2

    def __init__(self, arg1, shape=None, dtype=None):
        self._canonical = None
        if isinstance(arg1, ndarray):
            arg1 = self._kind()(unwrap(arg1))
            machine.wait()
            parts, shape = [wrap(part) for part in _parts(arg1)], arg1.shape
        elif not isinstance(arg1, tuple):
            arg1 = arg1.asformat(self.format)
            parts, shape = [asarray(part) for part in _parts(arg1)], arg1.shape
        elif len(arg1) == 2:
            shape, major = arg1, arg1[self.format == "csc"]
            parts = zeros(0, dtype or float), zeros(0, np.int32), zeros(major + 1, np.int32)
        else:
            parts = arg1
            unwrap(parts)
            machine.wait()  # CuPy checks the ends of `indptr`.
        self.data, self.indices, self.indptr = parts
        self.shape = tuple(shape)
        if self.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def nnz(self):
        return self.data.size

    @property
    def has_canonical_format(self):
        if self._canonical is None:
            self._canonical = bool(self._read().has_canonical_format)
            machine.wait()
        return self._canonical

    @has_canonical_format.setter
    def has_canonical_format(self, value):
        if value and not self._peek().has_canonical_format:
            raise ValueError("cuSPARSE would be handed unsorted or repeated indices.")
        self._canonical = value

    def sum_duplicates(self):
        if not self.has_canonical_format:
            matrix = self._read()
            matrix.sum_duplicates()
            vars(self).update(vars(_store(matrix)))

    def get(self):
        return self._kind()(tuple(part.get() for part in _parts(self)), self.shape)

    def copy(self):
        return _store(self._read(), waits=False)

    def tocsr(self):
        return self if self.format == "csr" else _store(self._read().tocsr(), waits=False)

    def tocsc(self):
        return self if self.format == "csc" else _store(self._read().tocsc(), waits=False)

    def toarray(self):
        return wrap(_store(self._read())._read().toarray())  # CuPy copies, and sorts the copy.

    def min(self, axis=None):
        return _store(self._read().min(axis).tocsr())

    def max(self, axis=None):
        return _store(self._read().max(axis).tocsr())

    def __getitem__(self, key):
        return _store(self._read()[unwrap(key)])

    def __sub__(self, other):
        return _store(self._operand() - other._operand())

    def __matmul__(self, other):
        if issparse(other):
            return _store((self._operand() @ other._operand()).tocsr().sorted_indices())
        unwrap(other)
        return wrap(self._operand() @ unwrap(other.astype(other.dtype, "F", copy=False)), "F")

    def _kind(self):
        return getattr(_scipy(), f"{self.format}_matrix")

    def _peek(self):
        return self._kind()(tuple(part._values for part in _parts(self)), self.shape)

    def _read(self):
        if self.indices.dtype != self.indptr.dtype:
            raise ValueError("indices and indptr must have the same dtype")
        return self._kind()(unwrap(_parts(self)), self.shape, copy=True)

    def _operand(self):
        if self.dtype == bool:
            raise TypeError("cuSPARSE has no boolean arithmetic.")
        self.sum_duplicates()  # In place, as in CuPy: this would change a caller's matrix.
        return self._read()


class csr_matrix(_Compressed):
    format = "csr"


class csc_matrix(_Compressed):
    format = "csc"


def issparse(x):
    return isinstance(x, _Compressed)


def vstack(blocks, format=None):
    return _store(_scipy().vstack([block._read() for block in blocks], format), waits=False)


def diags(diagonals, *, format=None):
    return _store(_scipy().diags(unwrap(diagonals), format=format))


def _parts(matrix):
    return matrix.data, matrix.indices, matrix.indptr


def _store(matrix, *, waits=True):
    """A result on the device. The host waits unless its number of entries is known beforehand."""
    stored = {"csr": csr_matrix, "csc": csc_matrix}[matrix.format](matrix.shape, dtype=matrix.dtype)
    stored.data, stored.indices, stored.indptr = map(wrap, _parts(matrix))
    stored._canonical = bool(matrix.has_canonical_format)
    if waits:
        machine.wait()
    return stored


NAMESPACE = {f.__name__: f for f in (csr_matrix, csc_matrix, issparse, vstack, diags)}
