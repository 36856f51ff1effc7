"""A formula that CuPy compiles to one kernel gives what NumPy's separate steps give."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpca
from gpca._backends import HOST, slices
from gpca._covariance import one_pass, shift, summary

cupy = pytest.importorskip("cupy")
CupyEngine = pytest.importorskip("gpca._backends.cupy").CupyEngine

# Each letter is an operand: an array, or a float.
FORMULAS = {
    slices._largest: "aa",
    slices._whole_product: "aaaa",
    slices._added: "aaaaaaafffa",
    slices._least_share: "aaaaaf",
    slices._column_errors: "aaa",
    one_pass._of_sums: "aff",
    one_pass._excess: "aaf",
    one_pass._with_trace: "aa",
    shift._moments: "aaaf",
    shift._rounded: "aaf",
    summary._merged_errors: "aaaa",
    summary.two_sum: "aa",
}


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.__name__)
@pytest.mark.parametrize("number", [1.5, 1 / 3, 1e-60, 1e60])
def test_a_formula_keeps_float64s_digits_and_range(formula, number):
    rng = np.random.default_rng(0)
    operands = [
        number if kind == "f" else 10 ** rng.uniform(-60, 60, 500) * (rng.random(500) < 0.7)
        for kind in FORMULAS[formula]
    ]
    with HOST.scope():
        due = np.array(HOST.elementwise(formula, *operands))
    on_card = [each if each is number else cupy.asarray(each) for each in operands]
    found = CupyEngine(0).elementwise(formula, *on_card)
    found = cupy.stack(found) if isinstance(found, tuple) else found
    np.testing.assert_allclose(found.get(), due, rtol=1e-12)


def test_every_formula_is_listed():
    source = "".join(path.read_text("utf-8") for path in Path(gpca.__file__).parent.rglob("*.py"))
    used = set(re.findall(r"\.elementwise\(\s*(\w+)", source))
    assert used == {formula.__name__ for formula in FORMULAS}
