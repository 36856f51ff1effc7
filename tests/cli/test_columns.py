"""Ids and classes are no features, and a model remembers how its file wrote the others."""

import numpy as np
import pytest

import gpca
from tests.cli.running import CLEAN, COMMAS, VALUES, first_advice, fitted, refusal, succeed, write
from tests.reference import assert_exact


def write_beside(name, cells):
    lines = (f"{cell},{a},{b},{c}\n" for cell, (a, b, c) in zip(cells, VALUES, strict=True))
    write(f"{name},a,b,c\n" + "".join(lines))


NAMED = ["class", "Label", "target", "ID", "PassengerId", "patient_id", "Sample ID"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("n", range(5)),
        ("n", range(1, 6)),
        ("serial", range(701, 706)),
        *((name, [2.0, 7, 7, 1, 2]) for name in NAMED),
    ],
)
def test_an_id_or_a_class_is_set_aside_and_can_be_brought_back(name, cells):
    write_beside(name, cells)
    assert f"Set aside (ids or classes): {name}\n" in succeed("fit data.csv -o model.npz").stdout
    assert_exact(gpca.load("model.npz"), VALUES)
    assert_exact(fitted(f"data.csv --columns '{name},a,b,c'"), np.c_[cells, VALUES])


@pytest.mark.parametrize(
    ("name", "cells"),
    [("target", [2.5, 7, 7, 1, 2]), ("lipid", [2, 7, 7, 1, 2]), ("height", range(58, 63))],
)
def test_a_measurement_is_not_taken_for_an_id(name, cells):
    write_beside(name, cells)
    assert_exact(fitted("data.csv"), np.c_[cells, VALUES])


def test_dates_that_a_spreadsheet_wrote_as_numbers_are_set_aside():
    write_beside("Order date", [45306, 45325, 45373, 45391, 45442])
    assert_exact(fitted("data.csv"), VALUES)


def scores_of(line):
    succeed(f"transform model.npz {line} -o scores.npy")
    return np.load("scores.npy")


def test_a_model_without_names_gets_the_counting_column_that_it_was_fitted_on():
    write_beside("n", range(5))
    (model := gpca.fit(X := np.c_[range(5), VALUES], 2)).save("model.npz")
    np.testing.assert_allclose(scores_of("data.csv"), model.transform(X), atol=1e-9)


def test_a_model_remembers_its_code_for_gaps():
    write(CLEAN + "x,1,-999,2\n")
    fitted("data.csv -k 1 --na -999 --missing mean")
    (model := gpca.load("model.npz")).save("model.npz")
    expected = model.transform(np.vstack([VALUES, [1, np.nan, 2]]))
    np.testing.assert_allclose(scores_of("data.csv"), expected, atol=1e-9)


def test_a_model_remembers_its_marks_for_files_that_are_written_alike():
    write(COMMAS.replace("2500", "2.500").replace("1200", "1.200"))
    model = fitted("data.csv --decimal , --thousands .")
    for text, flags, b in [
        ("a;b;c\n1;1.200;3\n", "", 1200),
        ("a;b;c\n1;1.200;3\n", "--decimal .", 1.2),
        ("a,b,c\n1,1.200,3\n", "", 1.2),
    ]:
        write(text)
        np.testing.assert_allclose(scores_of(f"data.csv {flags}"), model.transform([[1, b, 3]]))


@pytest.mark.parametrize("separator", ";\t")
def test_points_that_may_mark_thousands_are_asked_about(separator):
    write("a;b\n987;3\n1.234;8\n12.450;4\n".replace(";", separator))
    message = refusal("fit data.csv")
    assert fitted(f"data.csv {first_advice(message)}").mean[0] == pytest.approx(14671 / 3)
    assert "If it is a fraction, pass --decimal '.'" in message
    assert fitted("data.csv --decimal .").mean[0] == pytest.approx(1000.684 / 3)
    write("a;b\n987;0.5\n1.234;8\n12.450;4\n".replace(";", separator))  # This one settles it.
    assert fitted("data.csv").mean[0] == pytest.approx(1000.684 / 3)
