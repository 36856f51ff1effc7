"""Rows that aren't data are told by their numbers, whatever they are called."""

import numpy as np
import pytest

import gpca
from tests.cli.running import first_advice, fitted, refusal, rows_of, succeed, write
from tests.reference import assert_exact, normal

X = (np.array([5, 40, 300, 2]) + normal(12, 4) * [1, 9, 50, 0.3]).round(2)
TOTAL, MEAN, SD = X.sum(axis=0), X.mean(axis=0), X.std(axis=0, ddof=1)
QUARTILES = np.quantile(X, [0, 0.25, 0.5, 0.75, 1], axis=0)
GROUPS = X[:4], X[4:5], X[5:]


def write_rows(*blocks, digits=3, header="name,a,b,c,d\n"):
    rows = np.vstack(blocks).round(digits).tolist()
    lines = (f"r{i},{','.join(map(str, row))}\n" for i, row in enumerate(rows))
    write(header + "".join(lines))


SUMMARISED = {
    "total": [X, TOTAL],
    "total first": [TOTAL, X],
    "mean": [X, MEAN],
    "mean and deviation": [X, MEAN, SD],
    "total and average": [X, TOTAL, MEAN],
    "at both ends": [TOTAL, X, MEAN],
    "deviation of the population": [X, X.std(axis=0)],
    "standard error": [X, MEAN, SD / 12**0.5],
    "median": [X, QUARTILES[2]],
    "pandas' describe": [X, [12] * 4, MEAN, SD, QUARTILES],
    "a total with an average": [X, [*TOTAL[:3], MEAN[3]]],
    "a total with a rate": [X, [*TOTAL[:3], 0.123]],
    "a total with gaps": [X, [np.nan, *TOTAL[1:]]],
    "a total of more digits than are shown": [X, TOTAL + 0.02],
    "a rounded total": [X, TOTAL.round()],
    "subtotals": [*(rows for each in GROUPS for rows in (each, each.sum(axis=0))), TOTAL],
    "subtotals above": [*(rows for each in GROUPS for rows in (each.sum(axis=0), each)), TOTAL],
}


@pytest.mark.parametrize("blocks", SUMMARISED.values(), ids=SUMMARISED)
def test_rows_that_summarise_the_others_are_left_out(blocks):
    write_rows(*blocks)
    assert "left out" in succeed("fit data.csv -o model.npz").stderr
    assert_exact(gpca.load("model.npz"), X)


def test_every_row_can_be_kept_and_gets_its_scores():
    write_rows(X, TOTAL)
    assert_exact(fitted("data.csv --all-rows"), np.vstack([X, TOTAL]))
    succeed("transform model.npz data.csv -o scores.csv")
    assert len(rows_of("scores.csv")) == 1 + 13


def test_both_ends_of_a_long_file_are_judged_and_features_keep_their_order(monkeypatch):
    monkeypatch.setattr("gpca._cli.scan._MOST_ROWS", 300)
    monkeypatch.setattr("gpca._cli.scan._BLOCK_BYTES", 2**13)
    long = (3 + normal(2000, 4)).round(3)
    write_rows(long.sum(axis=0), long, long.mean(axis=0), long.std(axis=0, ddof=1))
    assert_exact(fitted("data.csv"), long)
    model = fitted("data.csv --transpose -k 2")
    assert model.feature_names == tuple(f"r{i}" for i in range(1, 2001))
    np.testing.assert_allclose(model.mean, long.mean(axis=1))


FAR = [901, 902, 2001, 2002]


@pytest.mark.parametrize(
    "blocks",
    [[FAR, X], [FAR, FAR, X], [X, FAR], [X, QUARTILES[::4]]],
    ids=["far at the top", "two far", "far at the end", "extremes"],
)
def test_a_row_in_doubt_is_asked_about(blocks):
    write_rows(*blocks, header="Title\nname,a,b,c,d\n\n")
    message = refusal("fit data.csv")
    assert_exact(fitted(f"data.csv {first_advice(message)}"), X)
    assert "If it is data, pass --all-rows" in message


def test_no_flag_is_advised_that_would_drop_the_rows_beside_a_far_one():
    write_rows(X[:-1], FAR, X[-1:])
    assert first_advice(refusal("fit data.csv")) == "--all-rows"
    write_rows(X, FAR)
    assert "--rows" not in refusal("fit data.csv data.csv")


def test_rows_of_data_are_not_taken_for_summaries():
    rng = np.random.default_rng(0)
    for n_rows, width in [(6, 3), (8, 4), (12, 2), (30, 5), (200, 8)]:
        for table in (rng.poisson(0.7, (n_rows, width)), rng.integers(1, 6, (n_rows, width))):
            table[0] = table.min(axis=0)
            write_rows(table, header="name," + ",".join("abcdefgh"[:width]) + "\n")
            assert fitted("data.csv").n_samples == n_rows


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (["Unit", "Army", "Navy"], "name"),
        (["Total", "Shell", "Esso"], "name"),
        (["control", 17, 4], "id"),
    ],
)
def test_a_rows_name_does_not_make_it_a_note(labels, column):
    counts, names = (10 * X[:6]).round().astype(int), [*labels, 31, 12, 9]
    names = names if column == "id" else [*labels, "p", "q", "r"]
    lines = (f"{name},{a},{b},{c},{d}\n" for name, (a, b, c, d) in zip(names, counts, strict=True))
    write(f"{column},a,b,c,d\n" + "".join(lines))
    assert succeed("fit data.csv -o model.npz").stderr == ""
    assert_exact(gpca.load("model.npz"), counts)
