"""Products from int8 slices, on a card that is slow in float64: their accuracy, cost and checks."""

import functools

import numpy as np
import pytest

import gpca
from tests.reference import assert_exact, normal, true_error

cupy = pytest.importorskip("cupy")
CupyEngine = pytest.importorskip("gpca._backends.cupy").CupyEngine


@pytest.fixture(autouse=True)
def slow_in_double(emulator):
    pytest.importorskip("ml_dtypes")  # It teaches NumPy the name "bfloat16".
    emulator.change(float64_ratio=64)


@pytest.fixture
def tf32(monkeypatch):
    """gpca's view of a process with `CUPY_TF32=1`. test_training.py has the real one."""
    monkeypatch.setattr(CupyEngine, "has_true_single", lambda engine: False)


@functools.cache
def singles(rows, width):
    return normal(rows, width, dtype=np.float32)


def product_flops(X):
    return 2 * X.size * min(X.shape)


def covariance_after(batches, **options):
    moments = gpca.Moments()
    for batch in batches:
        moments.update(cupy.asarray(batch), **options)
    return moments.covariance()


def assert_covariance(found, X, weights=None):
    exact = np.cov(X.astype(np.float64).T, fweights=weights)
    deviations = np.sqrt(exact.diagonal())
    assert np.all(np.abs(found - exact) <= 1e-12 * np.outer(deviations, deviations))


@pytest.mark.parametrize(
    ("dtype", "n_batches", "most"),
    [("float32", 1, 14), ("bfloat16", 1, 10), ("float16", 8, 10), ("uint8", 1, 3.1)],
)
def test_an_update_does_its_product_in_int8(emulator, dtype, n_batches, most):
    X = singles(4090, 1024)
    X = (X * 300 + 128).clip(0, 255).astype(dtype) if dtype == "uint8" else X.astype(dtype)
    found, counts = emulator.count(covariance_after, np.array_split(X, n_batches))
    assert counts.flops / product_flops(X) <= 0.02
    assert 1 <= counts.int8_ops / product_flops(X) <= most
    assert_covariance(found, X)


@pytest.mark.parametrize("side", [512, 1024])
def test_a_square_update_moves_few_bytes_in_few_launches(emulator, side):
    X = cupy.asarray(singles(side, side).astype(np.float16))
    moments = gpca.Moments().update(X)
    _ = moments.mean
    _, counts = emulator.count(lambda: moments.update(X).mean)
    assert counts.int8_ops > 0
    assert (counts.kernel_bytes + counts.library_bytes) / X.size <= 400
    assert counts.launches <= 100


def test_single_precision_takes_fewer_slices_and_counts_what_they_drop(emulator):
    X = singles(4090, 256)
    full, few = (
        emulator.count(gpca.Moments(precision=precision).update, cupy.asarray(X))
        for precision in ("double", "single")
    )
    assert 0 < few[1].int8_ops < full[1].int8_ops / 2
    model = gpca.fit(few[0], 8)
    assert true_error(model, X) <= model.info.error <= 1e-5


@pytest.mark.parametrize("weights", ["mask", "counts"])
def test_masks_and_weights_are_sliced_too_with_one_wait(emulator, weights):
    X, weights = singles(6000, 270), np.arange(6000) % (2 if weights == "mask" else 4)
    moments, given = gpca.Moments(), (cupy.asarray(X), cupy.asarray(weights))
    moments.update(*given).update(*given)  # The card is tested once, when it first multiplies.
    _, counts = emulator.count(moments.update, *given)
    assert counts.waits == 1
    assert counts.int8_ops > 100 * counts.flops64
    assert_covariance(moments.covariance(), X, 3 * weights)


@pytest.mark.parametrize(("solver", "shape"), [("auto", (4096, 1024)), ("gram", (512, 6000))])
def test_a_fit_with_tf32_on_does_its_product_in_int8(emulator, tf32, solver, shape):
    X = singles(*shape)
    model, counts = emulator.count(gpca.fit, cupy.asarray(X), 8, solver=solver)
    assert counts.flops32 == 0
    assert counts.flops64 / product_flops(X) <= 0.05
    assert 1 <= counts.int8_ops / product_flops(X) <= 14
    assert true_error(model, X) <= model.info.error <= 1e-7


def test_the_pass_after_float32_has_failed_is_sliced(emulator):
    X = singles(3000, 256) * np.float32(1e25)  # Its squares overflow float32.
    model, counts = emulator.count(gpca.fit, cupy.asarray(X), 8, solver="covariance")
    assert counts.flops32 > 0
    assert counts.int8_ops > product_flops(X) > 10 * counts.flops64
    assert_exact(model, X, tol=1e-10)


@pytest.mark.parametrize(
    ("X", "options", "card"),
    [
        pytest.param(lambda: singles(40_000, 64), {}, {}, id="narrow"),
        pytest.param(lambda: singles(300, 256), {}, {}, id="small"),
        pytest.param(lambda: singles(3000, 256).astype(float), {}, {}, id="float64"),
        pytest.param(lambda: singles(3000, 256), {"tol": 1e-11}, {}, id="fine tol"),
        pytest.param(lambda: singles(3000, 256), {}, {"float64_ratio": 2}, id="H100"),
        pytest.param(lambda: singles(3000, 256), {}, {"capability": (10, 3)}, id="B300"),
    ],
)
def test_float64_stays_where_slices_would_not_pay_or_serve(emulator, tf32, X, options, card):
    emulator.change(**card)
    model, counts = emulator.count(gpca.fit, cupy.asarray(X()), 4, solver="covariance", **options)
    assert counts.int8_ops < 0.1 * product_flops(X())  # At most the test of the card.
    assert_exact(model, X(), tol=1e-11)


@pytest.mark.parametrize(
    "fault", ["refuses", "wrong", "wrong when large", "wrong off the diagonal"]
)
@pytest.mark.parametrize("job", ["update", "covariance", "gram"])
def test_a_faulty_int8_product_changes_no_result_and_is_not_tried_again(emulator, tf32, fault, job):
    emulator.change(int8_fault=fault)
    X = singles(3000, 256).T.copy() if job == "gram" else singles(3000, 256)

    def fit():
        data = gpca.Moments().update(cupy.asarray(X)) if job == "update" else cupy.asarray(X)
        return gpca.fit(data, 4, solver="auto" if job == "update" else job)

    assert_exact(fit(), X, tol=1e-12)
    assert emulator.count(fit)[1].int8_ops == 0


def test_a_refusal_in_the_middle_of_a_stream_loses_no_batch(emulator):
    X = singles(6000, 270)
    moments = gpca.Moments().update(cupy.asarray(X[:3000]))
    emulator.machine.card.int8_fault = "refuses"  # Unlike `change`, this leaves the card trusted.
    assert_covariance(moments.update(cupy.asarray(X[3000:])).covariance(), X)


def test_a_bad_batch_is_refused_and_the_card_is_still_trusted(emulator):
    X, bad = singles(3000, 256), singles(3000, 256).copy()
    bad[1500, 7] = np.nan
    moments = gpca.Moments()
    with pytest.raises(ValueError, match="NaN at row 1500, column 7"):
        moments.update(cupy.asarray(bad))
    assert emulator.count(moments.update, cupy.asarray(X))[1].int8_ops > product_flops(X)
    assert_covariance(moments.covariance(), X)
