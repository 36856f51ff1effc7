"""Following an error's first advice gives the right answer."""

import re
import shutil

import numpy as np
import pytest

from tests.cli.running import (
    BODY,
    CLEAN,
    COMMAS,
    ROOT,
    VALUES,
    first_advice,
    fitted,
    refusal,
    run,
    write,
    write_numbers,
    write_parquet,
)
from tests.reference import assert_exact, normal

# Each holds the same 12 rows, with this first variance, but for any changes that its name implies.
FILES = {
    "aligned.txt": 986.08,
    "ditto_marks.tsv": 4.0415,
    "glove.txt": 4.0415,
    "header_trailing_comma.csv": 4.0415,
    "index_and_na.csv": 4.8905,
    "pandas_default.csv": 4.0415,
    "question_mark.csv": 4.4127,
    "r_short_header.tsv": 4.0415,
    "total_in_id.csv": 4.0415,
}


@pytest.mark.parametrize(("name", "variance"), FILES.items())
def test_a_real_file_is_read_at_once_or_after_one_piece_of_advice(name, variance):
    shutil.copy(ROOT / "tests" / "data" / "files" / name, name)
    result = run(f"fit {name}")
    model = fitted(f"{name} {first_advice(result.stderr) if result.exit_code else ''}")
    assert model.n_features == 4
    assert model.explained_variance[0] == pytest.approx(variance, rel=2e-5)


SPACED = CLEAN.replace(",", "   ")
NUMBERED = BODY.replace("é", "")
AMBIGUOUS = {
    "aligned": SPACED,
    "aligned, with decimal commas": SPACED.replace(".", ","),
    "aligned, below a title": "Made on Monday\n" + BODY.replace(",", "  "),
    "R's write.table": re.sub(r"(é\d)", r'"row \1"', '"a" "b" "c"\n' + BODY.replace(",", " ")),
    "R's print": re.sub("id|é", " ", SPACED),
    "word2vec": "5 3\n" + BODY.replace(",", " ").replace("\n", " \n").replace("é1", '"'),
    "words with commas and quotes": SPACED.replace("é1", ",").replace("é2", '"').replace("é4", '"'),
    "ditto marks": CLEAN.replace("é1", '"').replace("é3", '"'),
    "one ditto mark": CLEAN.replace("é3", '"'),
    "a quote that opens a word": CLEAN.replace("é1", '"tis').replace("é3", 'ends"'),
    "pandas' default": ",0,1,2\n" + NUMBERED,
    "pandas' default, with no index": "0,1,2\n" + re.sub(r"é\d,", "", BODY),
    "years": "age,2019,2020\n" + re.sub(r"é\d,", "", BODY),
    "two rows of names": "who,size,size,size\n" + CLEAN,
    "two rows of names, with repeats": "who,day,day,night\nid,x,y,x\n" + BODY,
    "two marks for gaps": CLEAN + "x,?,1,2\ny,1,-,2\n",
    "a spreadsheet's error": CLEAN + "x,1,#DIV/0!,2\n",
    "gaps in every column": ",a,b,c\n" + NUMBERED + "5,NA,1,NA\n6,1,NA,2\n",
    "a gap first, and no header": "x,NA,1,2\n" + BODY,
    "decimal commas": COMMAS,
    "decimal commas, split": re.sub(r"id.*\n|é\d;", "", COMMAS),
    "thousands that could be decimals": CLEAN.replace("1200", '"1,200"'),
    "points for thousands": COMMAS.replace("2500", "2.500").replace("1200", "1.200"),
    "spaces for thousands": COMMAS.replace("2500", "2 500"),
    "apostrophes for thousands": CLEAN.replace("2500", "2'500"),
    "cp1252": CLEAN.encode("cp1252"),
    "a doubled tab": CLEAN.replace(",", "\t").replace("\t1750", "\t\t1750"),
}


@pytest.mark.parametrize("text", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_the_first_advice_is_enough(text):
    write(text)
    model = fitted(f"data.csv {first_advice(refusal('fit data.csv'))}")
    assert (model.n_samples, model.n_features) == VALUES.shape
    assert_exact(model, VALUES)


def test_pandas_default_names_are_in_doubt_above_whole_numbers_too():
    np.savetxt(
        "data.csv", X := (9 * normal(8, 4)).round(), "%d", ",", header="0,1,2,3", comments=""
    )
    assert_exact(fitted(f"data.csv {first_advice(refusal('fit data.csv'))}"), X)
    np.savetxt("data.csv", np.arange(12).reshape(3, 4), "%d", ",")
    assert fitted("data.csv").n_samples == 3


def test_where_most_rows_have_a_gap_the_advice_is_to_fill_them():
    write_numbers(X := np.where(np.eye(5), np.nan, normal(5, 5)))
    model = fitted(f"data.csv -k 2 {first_advice(refusal('fit data.csv'))}")
    assert_exact(model, np.where(np.eye(5), np.nanmean(X, axis=0), X))


@pytest.mark.parametrize("flags", ["", "--missing drop", "--missing mean"])
def test_a_column_with_no_values_is_named_at_once(flags):
    write_parquet(a=VALUES[:, 0], none=[np.nan] * 5, b=VALUES[:, 1])
    advice = first_advice(refusal(f"fit data.parquet {flags}"))
    assert_exact(fitted(f"data.parquet {flags} {advice}"), VALUES[:, :2])


def test_a_value_with_a_unit_is_not_taken_for_a_gap():
    write(CLEAN.replace("900", "900 g"))
    assert "not a number. Correct it" in refusal("fit data.csv")
