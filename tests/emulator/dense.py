"""cuBLAS and cuSOLVER for real numbers, on the OpenBLAS that comes with NumPy."""

import ctypes
import functools
import types
from pathlib import Path

import numpy as np

from tests.emulator import machine
from tests.emulator.link import Int, Status, api, constant, ignore, require, typed, write
from tests.emulator.machine import counts, matrix, objects, vector

DTYPES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}
_SINGLE, _INT32, _TF32 = 68, 72, 77  # Types of arithmetic.
_TF32_MATH = 3  # The math mode of a handle in which `_SINGLE` means `_TF32`.
_NOT_SUPPORTED, _INVALID_VALUE = 15, 3  # Statuses of cuBLAS and of cuSOLVER.
WORK = 64  # Of a workspace. The real sizes are not documented.

ignore("cublasDestroy_v2", "cusolverDnDestroy", "cusolverDnDestroyParams", "cusparseDestroy")


@api("cublasCreate_v2", "cusolverDnCreate", "cusolverDnCreateParams", "cusparseCreate")
def _create(out):
    state = types.SimpleNamespace(device=machine.thread.device, stream=0, mode=0, math=0)
    write(out, machine.new_handle(state))


@api("cublasSetStream_v2", "cusolverDnSetStream", "cusparseSetStream")
def _set_stream(handle, stream):
    objects[handle].stream = stream


@api("cublasSetPointerMode_v2", "cusparseSetPointerMode", field="mode")
@api("cublasSetMathMode", field="math")
def _set(handle, value: Int, *, field):
    setattr(objects[handle], field, value)


@api("cublasGetPointerMode_v2", field="mode")
@api("cublasGetMathMode", field="math")
def _get(handle, out, *, field):
    write(out, getattr(objects[handle], field), Int)


def submit(handle, name, work, *operands):
    require(objects[handle].device == machine.thread.device, "the handle is another device's")
    counts["library_bytes"] += sum(operand.nbytes for operand in operands)
    machine.launch(objects[handle].stream, name, work)


def scalar(handle, address, dtype):
    """An array of one number. One on the host is read at once, as the libraries do."""
    if objects[handle].mode:
        return vector(address, 1, dtype)
    return machine.raw(address, np.dtype(dtype).itemsize).view(dtype).copy()


def update(target, alpha, product, beta, where=True):
    """A target is not read if `beta` is zero."""
    result = product if alpha[0] == 1 else alpha[0] * product
    np.copyto(target, result + beta[0] * target if beta[0] else result, "unsafe", where)


def _operand(address, flipped, rows, columns, lead, dtype):
    if flipped:
        return matrix(address, columns, rows, lead, dtype).T
    return matrix(address, rows, columns, lead, dtype)


def _widen(operand, dtype, compute):
    if compute == _TF32:  # Ten bits of mantissa.
        return ((operand.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return operand.astype(dtype, copy=False)


@api()
def cublasGemmStridedBatchedEx(
    handle, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha,
    a, a_type: Int, lda: Int, a_step, b, b_type: Int, ldb: Int, b_step, beta,
    c, c_type: Int, ldc: Int, c_step, batches: Int, compute: Int,
):  # fmt: skip
    require(a_type == b_type and batches >= 0, "bad types or number of batches")
    given, wanted = np.dtype(DTYPES[a_type]), np.dtype(DTYPES[c_type])
    dtype = np.float64 if wanted == np.float64 else np.float32
    if (compute, given, objects[handle].math) == (_SINGLE, np.float32, _TF32_MATH):
        compute = _TF32
    alpha, beta = scalar(handle, alpha, dtype), scalar(handle, beta, dtype)
    triples = [
        (
            _operand(a + i * a_step * given.itemsize, flip_a, m, k, lda, given),
            _operand(b + i * b_step * given.itemsize, flip_b, k, n, ldb, given),
            matrix(c + i * c_step * wanted.itemsize, m, n, ldc, wanted),
        )
        for i in range(batches)
    ]

    def work():
        for left, right, target in triples:
            left, right = _widen(left, dtype, compute), _widen(right, dtype, compute)
            update(target, alpha, (right.T @ left.T).T, beta)

    counts["flops64" if wanted == np.float64 else "flops32"] += 2 * m * n * k * batches
    submit(handle, "cublas gemm", work, *(part for triple in triples for part in triple))


@api()
def cublasGemmEx(
    handle, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha,
    a, a_type: Int, lda: Int, b, b_type: Int, ldb: Int, beta,
    c, c_type: Int, ldc: Int, compute: Int,
):  # fmt: skip
    if compute == _INT32:
        require((a_type, b_type, c_type) == (3, 3, 10), "int32 arithmetic takes int8 into int32")
        require((flip_a, flip_b) == (1, 0), "the int8 product needs the TN layout")
        factors = (scalar(handle, address, np.int32)[0] for address in (alpha, beta))
        require(tuple(factors) == (1, 0), "only the plain int8 product is emulated")
        _multiply_bytes(handle, m, n, k, a, lda, b, ldb, c, ldc)
        return
    operands = a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0
    cublasGemmStridedBatchedEx(handle, flip_a, flip_b, m, n, k, alpha, *operands, 1, compute)


def _multiply_bytes(handle, m, n, k, a, lda, b, ldb, c, ldc):
    # cuBLAS documents multiples of 4 and of 16, but other sizes than these have failed in practice.
    require(not any(size % 32 for size in (m, n, k, lda, ldb, ldc)), "int8 sizes must be 32 n")
    require(not any(address % 16 for address in (a, b, c)), "int8 operands must be aligned")
    fault = machine.card.int8_fault
    if fault == "refuses" or (machine.card.capability or (8, 9)) < (7, 5):
        raise Status(_NOT_SUPPORTED)
    left, right = matrix(a, k, m, lda, np.int8).T, matrix(b, k, n, ldb, np.int8)
    target = matrix(c, m, n, ldc, np.int32)

    def work():
        # Sums of 1,024 products of bytes are exact in float32. The total wraps, as a card's does.
        target[...] = 0
        for start in range(0, k, 1024):
            run = slice(start, start + 1024)
            target[...] += (right[run].T.astype("f4") @ left[:, run].T.astype("f4")).T.astype("i4")
        if fault == "wrong" or (fault and m > 64):
            target[1, 2 if fault == "wrong off the diagonal" else 1] += 1000

    counts["int8_ops"] += 2 * m * n * k
    submit(handle, "cublas int8 gemm", work, left, right, target)


@typed("cublas{}syrk_v2")
def _syrk(
    handle, upper: Int, flip: Int, n: Int, k: Int, alpha, a, lda: Int, beta, c, ldc: Int, *, dtype
):
    a, c = _operand(a, flip, n, k, lda, dtype), matrix(c, n, n, ldc, dtype)
    alpha, beta = scalar(handle, alpha, dtype), scalar(handle, beta, dtype)
    half = np.tri(n, dtype=bool).T if upper else np.tri(n, dtype=bool)
    counts["flops64" if dtype == "float64" else "flops32"] += n * (n + 1) * k
    submit(handle, "cublas syrk", lambda: update(c, alpha, a @ a.T, beta, half), a, c)


@typed("cublas{}geam")
def _geam(
    handle, flip_a: Int, flip_b: Int, m: Int, n: Int, alpha, a, lda: Int, beta, b, ldb: Int,
    c, ldc: Int, *, dtype,
):  # fmt: skip
    a, b = _operand(a, flip_a, m, n, lda, dtype), _operand(b, flip_b, m, n, ldb, dtype)
    c = matrix(c, m, n, ldc, dtype)
    alpha, beta = scalar(handle, alpha, dtype), scalar(handle, beta, dtype)

    def work():
        c[...] = alpha * a + beta * b if beta[0] else alpha * a

    submit(handle, "cublas geam", work, a, c)


# cuSOLVER


@functools.cache
def _openblas():
    (path,) = (Path(np.__file__).parents[1] / "numpy.libs").glob("libscipy_openblas*")
    library = ctypes.CDLL(path)
    library.scipy_LAPACKE_set_nancheck64_(0)
    return library


def _lapack(name, dtype, *arguments):
    """Call a routine on column-major arrays, with 64-bit integers, and return its status."""

    def convert(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_char(value.encode()) if isinstance(value, str) else ctypes.c_int64(value)

    routine = _openblas()[f"scipy_LAPACKE_{'d' if dtype == 'float64' else 's'}{name}64_"]
    return routine(102, *map(convert, arguments))


def _solve(handle, name, dtype, info, *arguments):
    info = vector(info, 1, np.int32)
    arrays = (value for value in arguments if isinstance(value, np.ndarray))
    fails = machine.card.solver_fails

    def work():
        info.fill(1 if fails else _lapack(name, dtype, *arguments))

    submit(handle, f"cusolver {name}", work, *arrays)


for _name, _place in {"gesvd": 3, "potrf": 5, "getrf": 5, "geqrf": 5, "orgqr": 7}.items():
    constant(WORK, Int, _place, *(f"cusolverDn{letter}{_name}_bufferSize" for letter in "SD"))


@api()
def cusolverDnXsyevd_bufferSize(
    handle, options, job: Int, upper: Int, n, kind: Int, a, lda, w_kind, w, compute, device, host
):
    if n > machine.card.largest_eigh:
        raise Status(_INVALID_VALUE)
    write(device, 3 * n * n * np.dtype(DTYPES[kind]).itemsize + WORK)  # A guess at the real size.
    write(host, 0)


@api()
def cusolverDnXsyevd(
    handle, options, job: Int, upper: Int, n, kind: Int, a, lda, w_kind, w, compute,
    work, size, host_work, host_size, info,
):  # fmt: skip
    dtype = DTYPES[kind]
    a, w = matrix(a, n, n, lda, dtype), vector(w, n, dtype)
    _solve(handle, "syevd", dtype, info, "NV"[job], "LU"[upper], n, a, lda, w)


@typed("cusolverDn{}potrf")
def _potrf(handle, upper: Int, n: Int, a, lda: Int, work, size, info, *, dtype):
    _solve(handle, "potrf", dtype, info, "LU"[upper], n, matrix(a, n, n, lda, dtype), lda)


@typed("cusolverDn{}potrfBatched")
def _potrf_batched(handle, upper: Int, n: Int, a, lda: Int, info, batches: Int, *, dtype):
    a, info = vector(a, batches, np.uint64), vector(info, batches, np.int32)

    def work():
        for i, address in enumerate(a.tolist()):
            info[i] = _lapack(
                "potrf", dtype, "LU"[upper], n, matrix(address, n, n, lda, dtype), lda
            )

    submit(handle, "cusolver potrf", work, a, info)


@typed("cusolverDn{}geqrf")
def _geqrf(handle, m: Int, n: Int, a, lda: Int, tau, work, size, info, *, dtype):
    a, tau = matrix(a, m, n, lda, dtype), vector(tau, min(m, n), dtype)
    _solve(handle, "geqrf", dtype, info, m, n, a, lda, tau)


@typed("cusolverDn{}orgqr")
def _orgqr(handle, m: Int, n: Int, k: Int, a, lda: Int, tau, work, size, info, *, dtype):
    require(m >= n >= k, "orgqr needs m >= n >= k")
    a, tau = matrix(a, m, n, lda, dtype), vector(tau, k, dtype)
    _solve(handle, "orgqr", dtype, info, m, n, k, a, lda, tau)


@typed("cusolverDn{}gesvd")
def _gesvd(
    handle, job_u: Int, job_v: Int, m: Int, n: Int, a, lda: Int, s, u, ldu: Int, v, ldv: Int,
    work, size, spare, info, *, dtype,
):  # fmt: skip
    require(m >= n, "gesvd needs m >= n")
    job_u, job_v = chr(job_u & 0xFF), chr(job_v & 0xFF)
    u = matrix(u, m, {"A": m, "S": n}.get(job_u, 0), ldu, dtype)
    v = matrix(v, n, 0 if job_v == "N" else n, ldv, dtype)
    arrays = matrix(a, m, n, lda, dtype), lda, vector(s, n, dtype), u, ldu, v, ldv
    _solve(handle, "gesvd", dtype, info, job_u, job_v, m, n, *arrays, np.empty(n, dtype))


@typed("cusolverDn{}getrf")
def _getrf(handle, m: Int, n: Int, a, lda: Int, work, pivots, info, *, dtype):
    wide, pivots = np.empty(min(m, n), np.int64), vector(pivots, min(m, n), np.int32)
    _solve(handle, "getrf", dtype, info, m, n, matrix(a, m, n, lda, dtype), lda, wide)
    machine.stream_of(objects[handle].stream).put(lambda: np.copyto(pivots, wide))


@typed("cusolverDn{}getrs")
def _getrs(handle, flip: Int, n: Int, count: Int, a, lda: Int, pivots, b, ldb: Int, info, *, dtype):
    wide, pivots = np.empty(n, np.int64), vector(pivots, n, np.int32)
    machine.stream_of(objects[handle].stream).put(lambda: np.copyto(wide, pivots))
    a, b = matrix(a, n, n, lda, dtype), matrix(b, n, count, ldb, dtype)
    _solve(handle, "getrs", dtype, info, "NTC"[flip], n, count, a, lda, wide, b, ldb)


# cuBLAS's solver for many small systems. The matrices' addresses are in an array on the device.


@typed("cublas{}getrfBatched")
def _getrf_batched(handle, n: Int, a, lda: Int, pivots, info, batches: Int, *, dtype):
    a, info = vector(a, batches, np.uint64), vector(info, batches, np.int32)
    pivots = vector(pivots, batches * n, np.int32)

    def work():
        wide = np.empty(n, np.int64)
        for i, address in enumerate(a.tolist()):
            info[i] = _lapack("getrf", dtype, n, n, matrix(address, n, n, lda, dtype), lda, wide)
            pivots[i * n : (i + 1) * n] = wide

    submit(handle, "cublas getrf", work, a, pivots, info)


@typed("cublas{}getrsBatched")
def _getrs_batched(
    handle, flip: Int, n: Int, count: Int, a, lda: Int, pivots, b, ldb: Int, info, batches: Int,
    *, dtype,
):  # fmt: skip
    a, b = vector(a, batches, np.uint64), vector(b, batches, np.uint64)
    pivots = vector(pivots, batches * n, np.int32)
    write(info, 0, Int)  # This one is on the host.

    def work():
        orders = pivots.reshape(batches, n).astype(np.int64)
        for left, order, right in zip(a.tolist(), orders, b.tolist(), strict=True):
            factors, sides = matrix(left, n, n, lda, dtype), matrix(right, n, count, ldb, dtype)
            _lapack("getrs", dtype, "NTC"[flip], n, count, factors, lda, order, sides, ldb)

    submit(handle, "cublas getrs", work, a, pivots, b)
