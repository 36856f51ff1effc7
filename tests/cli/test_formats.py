"""Workbooks and JSON Lines are read, and other formats are refused by name."""

import datetime
import gzip
import json
import re

import numpy as np
import pytest

from tests.cli.running import VALUES, first_advice, fitted, refusal, rows_of, succeed, write
from tests.reference import assert_exact

TABLE = [["id", "a", "b", "c"], *([f'00{i} "\\x', *row] for i, row in enumerate(VALUES.tolist()))]


def write_workbook(**sheets):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("data.xlsx")


@pytest.mark.parametrize("flags", ["", "--decimal ,"])
def test_a_workbook_is_read_with_its_title_and_its_total(flags):
    title = [[], ["Harvest", datetime.date(2020, 1, 2)], []]
    write_workbook(notes=[["By Ann"]], data=[*title, *TABLE, [], ["All", *VALUES.sum(axis=0)]])
    assert_exact(model := fitted(f"data.xlsx {flags}"), VALUES)
    assert model.feature_names == ("a", "b", "c")
    succeed("transform model.npz data.xlsx -o scores.csv")
    assert [row[0] for row in rows_of("scores.csv")] == [*(row[0] for row in TABLE), "All"]


def test_one_of_several_sheets_has_to_be_chosen():
    write_workbook(first=TABLE, second=TABLE[:4])
    assert_exact(fitted(f"data.xlsx {first_advice(refusal('fit data.xlsx'))}"), VALUES)
    assert fitted("data.xlsx --sheet second").n_samples == 3
    assert "no sheet 'third'. It has Sheet, first, second" in refusal("fit data.xlsx --sheet third")


@pytest.mark.parametrize("name", ["data.jsonl", "data.ndjson.gz"])
def test_json_lines_are_a_table_whose_text_stays_as_written(name):
    records = ({"day": "2020-01-02", "a": a, "b": b, "c": c} for a, b, c in VALUES.tolist())
    text = "".join(f"{json.dumps(record)}\n" for record in records).encode()
    write(gzip.compress(text) if name.endswith("gz") else text, name)
    assert_exact(model := fitted(name), VALUES)
    succeed(f"transform model.npz {name} -o scores.csv")
    _, *rows = rows_of("scores.csv")
    assert {row[0] for row in rows} == {"2020-01-02"}
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), model.transform(VALUES))


def test_broken_json_is_refused_as_such():
    write('{"a": 1}\n{"a": \n', "data.jsonl")
    assert "can't be read as JSON Lines" in refusal("fit data.jsonl")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("counts.mtx", "Matrix Market.*mmread"),
        ("counts.mtx.gz", "Matrix Market.*mmread"),
        ("x.mat", "MATLAB.*loadmat"),
        ("x.h5ad", "AnnData.*read_h5ad"),
        ("x.safetensors", "safetensors.*load_file"),
    ],
)
def test_another_format_is_refused_with_the_call_that_fits_it(name, message):
    write("1 1 3\n2 1 1\n2 2 4\n", name)
    assert re.search(message, refusal(f"fit {name}"))
