"""Files laid out as public downloads and instruments' exports are, with more than a table."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import (
    BODY,
    CLEAN,
    HEADER,
    ROOT,
    VALUES,
    first_advice,
    fitted,
    refusal,
    rows_of,
    run,
    succeed,
    write,
    write_parquet,
)
from tests.reference import assert_exact, normal

FRACTIONS, COUNTS = [6.1734, 4.893], [1841.3532, 651.6442]
PAIRS = 4000  # Of long rows, which then fill more than one of Arrow's blocks.
DOWNLOADS = {
    "spectra.csv": ("--header", FRACTIONS),
    "years.csv": ("--header", FRACTIONS),
    "years.csv --skip 4": ("--header", FRACTIONS),
    "geo.txt --transpose": ("--comment '!'", [10.6497, 5.947]),
    "codes.csv": ("--skip-after-header 1", FRACTIONS),
    "rates.csv": ("--skip-after-header 4", FRACTIONS),
    "rates.csv --skip-after-header 1": ("--skip-after-header 4", FRACTIONS),
    "classes.csv --transpose": ("--skip-after-header 1", COUNTS),
}


@pytest.fixture(autouse=True)
def _with_the_files(_in_an_empty_folder):
    shutil.copytree(ROOT / "tests" / "data" / "files", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("line", DOWNLOADS)
def test_a_download_is_read_after_its_first_advice(line):
    flags, variances = DOWNLOADS[line]
    assert first_advice(refusal(f"fit {line} -k 2")) == flags
    assert fitted(f"{line} -k 2 {flags}").explained_variance == pytest.approx(variances, abs=6e-5)


@pytest.mark.parametrize("name", ["tiny.csv", "counts.txt"])
def test_neither_a_gene_of_next_to_nothing_nor_positions_stop_the_fit(name):
    assert fitted(f"{name} --transpose -k 2").explained_variance == pytest.approx(COUNTS, abs=6e-5)


def test_samples_keep_their_names_above_a_row_of_classes():
    flags = "classes.csv --transpose --skip-after-header 1"
    fitted(f"{flags} -k 2")
    succeed(f"transform model.npz {flags} -o scores.csv")
    assert [row[0] for row in rows_of("scores.csv")] == ["sample", "s1", "s2", "s3", "s4"]


@pytest.mark.parametrize(
    "cell", ["[1.5, 2]", "[1. 2.]", "tensor([-1e-3, 2.])", "{1,2}", ".5 1.5 2"]
)
def test_vectors_written_as_text_are_named_as_such(cell):
    write("id,embedding\n" + f'7,"{cell}"\n' * 3)
    for name in ("data.csv", "vectors.csv"):
        message = refusal(f"fit {name} --columns embedding -k 2")
        assert re.search("vectors written as text.*Parquet", message)


SETTINGS = "Instrument,FT-IR\nScans,32\n"
OTHER_TABLE = "run,p,q,r,s,t\n" + "x,1,2,4,3,5\ny,9,2,7,1,1\n" * 10
DATED = re.sub(r"é(\d)", r"2020-01-1\1", BODY)
RELATIVES = {
    "settings below": CLEAN + "\n" + SETTINGS,
    "settings right below": CLEAN + SETTINGS,
    "more settings than data": CLEAN + "\n" + "gain,5\n" * 40,
    "padded settings below": CLEAN + ",,,\nOperator,Ann,,\nScans,32,,\n",
    "a larger table below": CLEAN + "\n" + OTHER_TABLE,
    "a table as wide below": CLEAN + "\nid,p,q,r\nx,1,5,2\ny,3,1,4\n",
    "a titled table below": CLEAN + "\nBlanks\nid,p,q,r\nx,1,5,2\ny,3,1,4\n",
    "a log below": CLEAN + "\nSample 1\nStart (nm)  800.0\n" * 12,
    "marked lines as wide as the table": "!a,x,y,z\n"
    + "!taxon,9,9,9\n" * 5
    + f"!go\n{CLEAN}!end\n",
    "a source below": CLEAN + "Source: a survey\n",
    "comments among the rows": CLEAN.replace("é2", "# lamp changed\né2"),
    "a comment below the header": f"{HEADER}\n% in grams\n{BODY}",
    "units": f"{HEADER}\n,m,kg,m/s\n{BODY}",
    "one unit": f"{HEADER}\nUnit,%,%,%\n{BODY}",
    "batches and classes": f"{HEADER}\nBatch,1,1,2\nState,ill,ill,well\n{BODY}",
    "classes as numbers": f"{HEADER}\nLabel,0,0,1\n{BODY}",
    "codes, labelled last": re.sub("(?m)^(.*?),(.*)", r"\2,\1", f"{HEADER}\nCode:,5,5,2\n{BODY}"),
    "codes above dates": f"{HEADER}\nfactors,0,1,1\ntransform,5,5,2\n{DATED}",
    "units and a blank line": f"Title\n\n{HEADER}\n\n,m,kg,s\n\n{BODY}",
    "codes above quarters": f"{HEADER}\ntcode,5,5,2\n" + re.sub(r"é(\d)", r"195\1Q1", BODY),
    "hours of sampling": "Sample,0,6,24\n" + BODY,
    "wavenumbers": "id,40000.5,39990.5,39980.5\n" + BODY,
    "years among larger values": "id,1990,2000,2015\n" + BODY,
    "all at once": f"Titel\n{HEADER}\n,m,kg,°C\n{BODY}! Ende\n".translate(
        str.maketrans(",.", ";,")
    ),
}


@pytest.mark.parametrize("text", RELATIVES.values(), ids=RELATIVES)
def test_the_first_advice_finds_the_table(text):
    write(text)
    model = fitted(f"data.csv {first_advice(refusal('fit data.csv'))}")
    assert model.n_samples == len(VALUES)
    assert_exact(model, VALUES)


MEASURED = (5 + normal(12, 3)).round(6)


def measured(label="2020-01-{:02}"):
    return "".join(f"{label.format(i)},{a},{b},{c}\n" for i, (a, b, c) in enumerate(MEASURED, 1))


@pytest.mark.parametrize("line", ["Transform code,5,5,2", ",5,5,2", ",%,%,°", ",,mm,", "UTC,1,1,K"])
def test_a_line_with_no_date_and_no_fraction_is_not_taken_for_a_measurement(line):
    write(f"{HEADER}\n{line}\n{measured()}")
    assert first_advice(refusal("fit data.csv")) == "--skip-after-header 1"


def test_a_holiday_below_the_units_is_a_row_of_gaps():
    write(f"{HEADER}\nUnit:,%,%,%\n2019-12-31,ND,ND,ND\n{measured()}")
    advice = first_advice(refusal("fit data.csv"))
    assert advice == "--skip-after-header 1 --na ND --missing drop"
    assert_exact(fitted(f"data.csv {advice}"), MEASURED)


def test_whole_numbers_that_are_labelled_like_the_rows_are_asked_about():
    write(f"{HEADER}\nbatch,1,1,2\n{measured('gene{}')}")
    assert_exact(fitted(f"data.csv {first_advice(refusal('fit data.csv'))}"), MEASURED)


@pytest.mark.parametrize("line", ["blank,0,0,0", "0,0,1,1", "t0,0,1,0"])
def test_a_starting_point_in_whole_numbers_is_data(line):
    write(f"{HEADER}\n{line}\n{measured('{}' if line[0] == '0' else 't{}')}")
    assert succeed("fit data.csv").stderr == ""


def test_a_row_of_totals_does_not_hide_a_header_of_numbers():
    totals = ",".join(map(str, MEASURED.sum(axis=0)))
    write(f"Site,40,50,60\n{measured('site {}')}Total,{totals}\n")
    assert_exact(fitted(f"data.csv {first_advice(refusal('fit data.csv'))}"), MEASURED)


def test_transform_advises_the_header_if_that_holds_the_models_names():
    write("Site,5,4,6\n" + measured("site {}"))
    fitted("data.csv --header")
    assert first_advice(refusal("transform model.npz data.csv -o scores.npy")) == "--header"
    write(measured("site {}"))
    assert first_advice(refusal("transform model.npz data.csv -o scores.npy")) == "--no-header"


def test_settings_that_are_as_wide_as_the_table_are_a_title():
    rows = "".join(f"{a},{b}\n" for a, b, _ in MEASURED)
    write(f"TITLE,lamp\nXUNITS,NM\nFIRSTX,800\nNPOINTS,12\nXYDATA\n{rows}")
    assert_exact(fitted(f"data.csv {first_advice(refusal('fit data.csv'))}"), MEASURED[:, :2])


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("Geneid,Chr", "{},chrX"),
        ("Geneid,Length", "g{0},5{0}0"),
        ("Wavelength (nm)", "4{:02}.5"),
        ("symbol,entrez", "g{0},7{0}3"),
    ],
)
def test_numbers_that_describe_the_rows_are_no_samples(names, label):
    write(f"{names},a,b,c\n{measured(label)}")
    assert_exact(fitted("data.csv --transpose -k 2"), MEASURED.T)


def test_many_wavelengths_are_noticed_among_values_of_their_size():
    X = (500 + 100 * normal(6, 10)).round()
    np.savetxt("data.csv", np.vstack([np.arange(480, 530, 5), X]), "%d", ",")
    assert_exact(fitted(f"data.csv -k 3 {first_advice(refusal('fit data.csv'))}"), X)


def test_years_are_noticed_above_values_that_grow_each_year():
    X = np.cumsum(1 + normal(6, 4) ** 2, axis=1) * np.geomspace(1, 1e6, 6)[:, None]
    np.savetxt("data.csv", X, delimiter=",", header="1990,1995,2000,2001", comments="")
    assert_exact(fitted(f"data.csv -k 2 {first_advice(refusal('fit data.csv'))}"), X)


def test_rows_that_all_run_in_order_are_data():
    np.savetxt("data.csv", np.cumsum(1 + normal(6, 10) ** 2, axis=1), delimiter=",")
    assert fitted("data.csv").n_samples == 6


def test_a_row_that_looks_like_a_note_can_be_declared_data():
    assert "--skip-after-header 0" in refusal("fit codes.csv")
    assert fitted("codes.csv --skip-after-header 0").n_samples == 7


def test_lines_below_the_header_are_skipped_whatever_their_width():
    write(f"Title\n{HEADER}\nin grams\n1,2\n{BODY}")
    model = fitted("data.csv --skip-after-header 2")
    assert (model.n_samples, model.feature_names) == (5, ("a", "b", "c"))
    assert "--no-header" in refusal("fit data.csv --skip-after-header 2 --no-header")


@pytest.mark.parametrize(
    ("text", "unwanted"),
    [
        (CLEAN.replace(",900", ""), "--rows"),
        (CLEAN.replace("é2", "#2") + "# End\n", "--comment"),
        ("#" + CLEAN + "# End\n", "--comment"),
        (CLEAN.replace(",", "\t").replace("900", "9;9"), "--separator"),
        (CLEAN.replace("900", "oops"), "--skip|--rows"),
    ],
)
def test_no_flag_is_advised_that_would_lose_rows_or_fail(text, unwanted):
    write(text)
    assert not re.search(unwanted, refusal("fit data.csv"))


def test_comments_and_the_end_of_the_table_are_found_far_down():
    rows = f"{'x' * 300},1,2\n{'y' * 300},3,5\n" * PAIRS
    write(f"id,a,b\n{rows}#z,100,100\n{rows}!end\n")
    assert fitted(f"data.csv --rows {PAIRS + 2}").n_samples == PAIRS + 2
    message = refusal("fit data.csv --comment '#'")
    assert f"Line {4 * PAIRS + 3}" in message
    model = fitted(f"data.csv --comment '#' --rows {4 * PAIRS}")
    assert f"--rows {4 * PAIRS}" in message
    assert (model.n_samples, *model.mean) == (4 * PAIRS, 2, 3.5)


def test_advice_does_not_grow_with_the_table():
    write_parquet(a=VALUES[:, 0], **{f"x{j}": [np.nan] * 5 for j in range(500)})
    assert len(refusal("fit data.parquet")) < 300


def test_rows_is_refused_where_it_would_be_ignored():
    write_parquet(a=VALUES[:, 0])
    assert "not one" in refusal("fit data.parquet --rows 2")


GENES = [38.219042, 1.647825]
SAMPLES = {
    "numeric_id.csv": [1.220517, 0.052156],
    "second_numeric_header.csv": [0.006494, 0.002325],
    "second_numeric_header.csv --header": [0.006494, 0.002325],
    "annotated_v13.gct": GENES,
    "padded_v12.gct": GENES,
    "vectors.jsonl": [0.786379, 0.343328],
    "index_response_wavelengths.csv": [1.219003, 0.000944],
    "doubled_tab.txt": [1.432458, 0.091366],
    "short_header_repeated_labels.data": [1.07995, 0.043856],
    "mostly_question_marks.data": [120.55626, 7.072883],
}


@pytest.mark.parametrize("line", SAMPLES)
def test_a_sample_is_read_at_once_or_after_its_first_advice(line):
    result = run(f"fit {line} -k 2")
    model = fitted(f"{line} -k 2 {first_advice(result.stderr) if result.exit_code else ''}")
    assert model.explained_variance == pytest.approx(SAMPLES[line], abs=6e-7)


def test_a_header_with_no_field_for_repeated_labels_keeps_its_names():
    assert fitted("short_header_repeated_labels.data").feature_names == ("length", "width", "mass")


@pytest.mark.parametrize("split", ["Marsh, ", "Upper |Mill ", "Marsh, |Long |Tide ", "Tide "])
def test_labels_that_hold_a_comma_are_to_be_quoted_and_no_rows_dropped(split):
    text = Path("comma_in_label.csv").read_text().replace("Marsh, ", "Marsh ")
    text = re.sub(f"({split.replace(',', '').replace(' ', '')}) ", r"\1, ", text)
    write(text)
    message = refusal("fit data.csv")
    assert "quotes around" in message
    assert "--" not in message
    write(re.sub(r"(\w+, \w+)", r'"\1"', text))
    assert fitted("data.csv -k 2").explained_variance == pytest.approx([172.901253, 0.865928])
