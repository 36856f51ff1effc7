"""CSV files in the forms that people save them in."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import pytest

import gpca
from tests.cli.running import (
    BODY,
    CLEAN,
    COMMAS,
    HEADER,
    LATE,
    VALUES,
    first_advice,
    fitted,
    refusal,
    rows_of,
    succeed,
    write,
    write_parquet,
)
from tests.reference import assert_exact, normal

BARE = re.sub(r"é\d,", "", BODY)
SAME = {
    "clean": (CLEAN, ""),
    "semicolons": (CLEAN.replace(",", ";"), ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "named tabs": (CLEAN.replace(",", "\t"), "--separator tab"),
    "spaces": (CLEAN.replace(",", " "), "--separator ' '"),
    "padded cells": (CLEAN.replace(",", " , "), ""),
    "byte-order mark": ("\ufeff" + CLEAN, ""),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), "--encoding utf-8"),
    "quoted names": ('"id","a","b","c"\n' + BODY, ""),
    "no header": (BODY, ""),
    "title": ("Results\n\n" + CLEAN, ""),
    "spreadsheet title": ("Results,,,\n,,,\n" + CLEAN, ""),
    "skipped lines": ("a,b,c,d\n1,2,3,4\n" + CLEAN, "--skip 2"),
    "empty rows": (CLEAN.replace("\né2", "\n\n,,,\né2") + ",,,\n\n", ""),
    "line of spaces": (CLEAN.replace("\né2", "\n  \né2"), ""),
    "trailing separator": (CLEAN.replace("\n", ",\n"), ""),
    "id like a comment": (CLEAN.replace("é2", "#2"), ""),
    "ids like numbers": (re.sub(r"é(\d)", r"2020_\1", CLEAN), "--header"),
    "row labels": (CLEAN.replace("id", "").replace("é", ""), ""),
    "signs": (CLEAN.replace("-3", "−3").replace(",4\n", ",+4\n"), ""),
    "decimal commas": (COMMAS, "--decimal ,"),
    "decimal commas, no header": (re.sub(r"id.*\n|é\d;", "", COMMAS), "--decimal ,"),
    "thousands": (COMMAS.replace("2500", "2.500"), "--decimal , --thousands ."),
    "cp1252": (CLEAN.replace("é", "œ").encode("cp1252"), "--encoding cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "R's short header": (CLEAN.replace("id,", ""), ""),
    "R's short header, declared": (CLEAN.replace("id,", ""), "--header"),
    "R's short header, with row numbers": (CLEAN.replace("id,", "").replace("é", ""), ""),
    "R's escaped quotes": (CLEAN.replace("é2", r'"5\" nail"'), ""),
    "only the header ends in a separator": (HEADER + ",\n" + BODY, ""),
    "only the rows end in a separator": (HEADER + "\n" + BODY.replace("\n", ",\n"), ""),
    "inches": (CLEAN.replace("é1", '5"').replace("é3", '7"'), ""),
    "a line break in a cell": (CLEAN.replace("é2", '"two\nlines"'), ""),
    "old Mac line ends": (CLEAN.replace("\n", "\r"), ""),
    "a long separator": (CLEAN.replace(",", "::"), "--separator ::"),
    "spaces and tabs": (CLEAN.replace(",", " \t  "), "--separator whitespace"),
    "a code for gaps": (CLEAN + "x,1,-999.0,2\n", "--na -999 --missing drop"),
    "a code and a word for gaps": (
        CLEAN + "x,1,-999.0,2\ny,1,?,2\n",
        "--na ? --na -999 --missing drop",
    ),
    "names that could be gaps": ("Na,None,NULL\n" + BARE, ""),
    "a first row of gaps": ("NA,NA,NA\n" + BARE, "--missing drop"),
    "a title longer than the table": ("Measured on day 3\n" * 1200 + CLEAN, ""),
    "a long title of settings": ("gain,5\n" * 40 + CLEAN, ""),
    "a long title, and a declared header": ("gain,5\n" * 40 + CLEAN, "--header"),
    "a long title with commas": ("Made by A, 5\n" * 40 + CLEAN.replace(",", "\t"), ""),
    "ids with bars and numbers": (re.sub(r"é(\d)", r"gi|\1|ref|7|x", BODY), ""),
    "a space before quotes": (re.sub(r"é(\d)", r' "a, \1"', CLEAN), ""),
    "tabs and thousands": (BARE.replace(",", "\t").replace("2500", "2,500"), "--thousands ,"),
    "dropped rows": (CLEAN + "x,1,NA,2\ny,,1,2\n", "--missing drop"),
}


@pytest.mark.parametrize(("text", "flags"), SAME.values(), ids=SAME)
def test_a_file_in_another_form_gives_the_same_model(text, flags):
    write(text)
    model = fitted(f"data.csv {flags}")
    assert model.n_samples == len(VALUES)
    assert_exact(model, VALUES)


@pytest.mark.parametrize("header", ["", "a,b,c\n"])
def test_commas_still_divide_whole_numbers_under_a_decimal_comma(header):
    write(header + "1,7,3\n2,5,9\n4,4,1\n")
    assert fitted("data.csv --decimal ,").mean == pytest.approx([7 / 3, 16 / 3, 13 / 3])


def test_one_comma_to_a_line_is_the_decimal_mark_if_that_is_declared():
    write("1,5\n2,5\n")
    assert fitted("data.csv --decimal ,").mean == pytest.approx([2])


def test_a_first_row_that_counts_up_is_data_above_whole_numbers():
    write("0,1,2\n1,3,2.5\n2,4,1.5\n")
    assert fitted("data.csv").n_samples == 3


REFUSED = {
    "stray word": (CLEAN.replace("900", "oops"), "", "Column 'b', row 2 has 'oops'"),
    "stray word first": (CLEAN.replace("1200", "oops"), "", "Column 'b', row 1 has 'oops'"),
    "stray word, no header": (BODY.replace("1200", "oops"), "", "'oops'.*--no-header"),
    "stray word is not missing": (CLEAN.replace("900", "?"), "--missing drop", "'b', row 2"),
    "mostly words": (re.sub(r",\d\n", ",low\n", CLEAN), "", "Column 'c', row 2 has 'low'"),
    "percentages": (CLEAN.replace("\n", "%\n"), "", "'-3%'"),
    "missing": (CLEAN.replace("900", ""), "", "'b', row 2 .*--missing drop"),
    "infinity": (CLEAN.replace("900", "inf"), "--missing drop", "'b', row 2 .*not finite"),
    "overflow": (CLEAN.replace("900", "1e999"), "", "'b', row 2 has inf"),
    "decimal commas": (COMMAS, "", "'1,5'.*--decimal ','"),
    "split decimal commas": ("1,5;2,5\n3,5;4,5\n6,1;7,2\n", "", "--separator ';' --decimal ','"),
    "a point among commas": (COMMAS.replace("2,25", "2.25"), "--decimal ,", "'2.25'"),
    "thousands": (CLEAN.replace("2500.5", '"2,500.5"'), "", "--thousands ','"),
    "not thousands": (CLEAN.replace("900", '"9,5"'), "--thousands ,", "'9,5'"),
    "cp1252": (CLEAN.encode("cp1252"), "", "not UTF-8.*--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "", "not UTF-8.*--encoding"),
    "utf-16 with no mark": (CLEAN.encode("utf-16-le"), "", "not UTF-8.*--encoding"),
    "a repeated header": (CLEAN + CLEAN, "", "row 6 has 'a', so it repeats the header. Remove"),
    "wrong encoding": (CLEAN, "--encoding ascii", "as ascii"),
    "unknown encoding": (CLEAN, "--encoding klingon", "as klingon"),
    "spaces": (CLEAN.replace(",", " "), "", "--separator"),
    "short line": (CLEAN.replace(",900", ""), "", "Line 3 has another number of fields"),
    "long last line": (CLEAN + "x,1,2,3,4\n", "", "Line 7 has another number of fields"),
    "only a header": (HEADER + "\n", "", "no rows"),
    "nothing": ("", "", "is empty"),
    "one row": ("a,b\n1,2\n", "", "only one row"),
    "no whole row": ("a,b\n1,\n,2\n", "--missing drop", "No rows are left"),
    "only text": ("a,b\nx,y\nz,w\n", "", "no columns of numbers"),
    "text chosen": (CLEAN, "--columns id,a", "Column 'id', row 1 has 'é0'"),
    "unknown column": (CLEAN, "--exclude idd", "no column 'idd'. Did you mean 'id'"),
    "too many components": (CLEAN, "-k 4", "^Error: -k 4 is more than .* at most 3"),
    "bad count": (CLEAN, "-k 1.0", "-k 1.0 is not valid"),
    "bad device": (CLEAN, "--device gpu", "--device gpu is not a device"),
    "bad tolerance": (CLEAN, "--tol 2", "--tol 2"),
    "bad decimal mark": (CLEAN, "--decimal x", "--decimal 'x'"),
}


@pytest.mark.parametrize(("text", "flags", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_input_gets_one_message_that_names_the_cause(text, flags, message):
    write(text)
    assert re.search(message, refusal(f"fit data.csv {flags} -o model.npz"))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,oops,", f"Column 'b', row {LATE + 1:,} has 'oops'"),
        ("1,2,3", "Column 'c' has no numbers in the first rows"),
        ("1,2,3,4", f"Line {LATE + 2} has another number of fields"),
    ],
)
def test_a_fault_late_in_a_file_is_found(last, message):
    write("a,b,c\n" + "1,2,\n3,5,\n" * (LATE // 2) + last + "\n")
    assert message in refusal("fit data.csv")


def test_late_fractions_and_quotes_are_read_as_written():
    write("a,b,c\n" + "1,2,x\n" * LATE + '1.25,2,"y, ""z"""\n')
    assert fitted("data.csv").mean[0] == pytest.approx(1 + 0.25 / (LATE + 1), abs=1e-12)
    succeed("transform model.npz data.csv -o scores.csv")
    assert rows_of("scores.csv")[-1][0] == 'y, "z"'


def test_a_padded_title_is_told_from_a_trailing_separator():
    for text, names in [("T,\n,\na,b\n1,2\n3,5\n", ("a", "b")), ("a,\n1,\n3,\n", ("a",))]:
        write(text)
        model = fitted("data.csv")
        assert (model.n_samples, model.feature_names) == (2, names)


def test_a_header_of_numbers_is_pointed_out_and_can_be_declared():
    write("400,410\n1,2\n3,5\n4,4\n")
    assert "pass --header" in succeed("fit data.csv").stdout
    assert fitted("data.csv --header").feature_names == ("400", "410")


def test_files_of_either_format_are_matched_by_name():
    write(gzip.compress(CLEAN.encode()), "data.csv.gz")
    write(HEADER + "\n", "none.csv")
    write_parquet(c=VALUES[:, 2] * 2, b=VALUES[:, 1] * 2, a=VALUES[:, 0] * 2, id=list("vwxyz"))
    assert_exact(fitted("none.csv data.csv.gz data.parquet"), np.vstack([VALUES, 2 * VALUES]))


def test_files_with_different_columns_are_refused():
    write(CLEAN)
    write("id,a,b\nx,1,2\n", "less.csv")
    assert "less.csv lacks the column(s) c" in refusal("fit data.csv less.csv")
    assert "less.csv lacks the column(s) c" in refusal("fit less.csv data.csv")


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these names")
@pytest.mark.parametrize("name", ["d*.csv", "d[a]ta.csv", "d?ta.csv", 'it\'s "x".csv', "k=v/é.csv"])
def test_a_file_name_is_only_a_name(name):
    write("a,b,c,id\n1,2,3,x\n")
    Path(name).parent.mkdir(exist_ok=True)
    write(CLEAN, name)
    model = fitted("", name)
    assert (model.n_samples, model.feature_names) == (5, ("a", "b", "c"))


def test_a_column_name_is_only_a_name():
    names = ('a"); DROP TABLE t; --', "x, y", "*")
    write('id,"a""); DROP TABLE t; --","x, y",*\n' + BODY)
    assert fitted("data.csv").feature_names == names
    assert fitted("data.csv --columns * --columns 'x, y'").feature_names == ("*", "x, y")


def test_control_characters_in_names_do_not_reach_the_terminal():
    write("id,a\x1b[2J,b,c\n" + BODY)
    assert r"a\x1b[2J" in succeed("fit data.csv").stdout


def test_names_that_differ_only_in_case_are_kept():
    write("id,P95,p95,c\n" + BODY)
    assert fitted("data.csv").feature_names == ("P95", "p95", "c")


def test_a_released_model_still_finds_the_column_that_it_renamed():
    pandas = pytest.importorskip("pandas")
    model = gpca.fit(pandas.DataFrame(VALUES, columns=["P95", "p95_1", "c"]))
    model.save("model.npz")
    write("id,P95,p95,c\n" + BODY)
    succeed("transform model.npz data.csv -o scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), model.transform(VALUES), atol=1e-9)


def test_transform_loses_no_row_where_each_slower_reader_takes_over(monkeypatch):
    monkeypatch.setattr("gpca._cli.scan._BLOCK_BYTES", 2**12)
    write(CLEAN)
    model, X = fitted("data.csv"), normal(600, 3)
    X[250, 1] = np.nan
    lines = [f"r{i},{a!r},{b!r},{c!r}\n" for i, (a, b, c) in enumerate(X.tolist())]
    lines[500] = lines[500].replace("\n", ",\n")
    write(HEADER + "\n" + "".join(lines).replace("nan", ""))
    for flags, n_rows in [("", 600), ("--rows 100", 100), ("--rows 400", 400)]:
        succeed(f"transform model.npz data.csv --missing keep {flags} -o scores.npy")
        np.testing.assert_allclose(np.load("scores.npy"), model.transform(X[:n_rows]), atol=1e-9)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_block_may_end_anywhere_in_a_row_or_in_a_quoted_cell(monkeypatch, end, encoding):
    X, notes = normal(40, 3), [f"é{i}" for i in range(40)]
    notes[30] = f"two{end}lines"
    lines = [
        f'{a!r},{b!r},{c!r},"{note}"' for (a, b, c), note in zip(X.tolist(), notes, strict=True)
    ]
    Path("data.csv").write_bytes(end.join(["a,b,c,note", *lines]).encode(encoding))
    model = fitted(f"data.csv --encoding {encoding}")
    for size in (7, 50, 333):
        monkeypatch.setattr("gpca._cli.scan._BLOCK_BYTES", size)
        succeed(f"transform model.npz data.csv --encoding {encoding} --quotes -o scores.parquet")
        found = pytest.importorskip("pyarrow.parquet").read_table("scores.parquet")
        assert found["note"].to_pylist() == notes
        np.testing.assert_allclose(found["PC1"], model.transform(X)[:, 0], atol=1e-9)


def test_text_at_the_start_of_a_block_keeps_a_byte_order_mark(monkeypatch):
    monkeypatch.setattr("gpca._cli.scan._BLOCK_BYTES", 2**8)
    names = [f"\ufeffr{i}" for i in range(40)]
    rows = zip(names, normal(40, 2).tolist(), strict=True)
    write("name,a,b\n" + "".join(f"{name},{a},{b}\n" for name, (a, b) in rows) + "\n" * 600)
    succeed("fit data.csv -o model.npz")
    succeed("transform model.npz data.csv -o scores.parquet")
    found = pytest.importorskip("pyarrow.parquet").read_table("scores.parquet")
    assert found["name"].to_pylist() == names


def test_no_row_is_lost_or_repeated_where_the_slower_reader_takes_over():
    X = normal(60_000, 3)  # Several of Arrow's blocks.
    lines = [f"r{i},{a!r},{b!r},{c!r}\n" for i, (a, b, c) in enumerate(X.tolist())]
    lines[100] += "\n,,,\n"
    lines[-100] = lines[-100].replace("\n", ",\n")
    write(HEADER + "\n" + "".join(lines))
    model = fitted("data.csv")
    assert model.n_samples == len(X)
    assert_exact(model, X)


@pytest.mark.parametrize("n_quotes", [1, 2])
def test_stray_quotes_late_in_a_file_lose_no_rows(n_quotes):
    write("id,a,b\n" + "x,1,2\n" * LATE + '",3,5\ny,2,2\n' * n_quotes)
    message = refusal("fit data.csv")
    assert f"Line {LATE + 2} opens a quote" in message
    assert fitted(f"data.csv {first_advice(message)}").n_samples == LATE + 2 * n_quotes
