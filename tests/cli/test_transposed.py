"""`--transpose`, for tables that have a feature in each row."""

import numpy as np
import pytest

from tests.cli.running import fitted, refusal, rows_of, succeed, write
from tests.reference import assert_exact, normal

X = normal(4, 7)  # Four samples of seven genes.
GENES = [f"g{j}" for j in range(7)]


def write_genes(X, name="data.tsv", genes=GENES, corner="gene\t", first=0):
    header = corner + "\t".join(f"s{first + i}" for i in range(len(X)))
    rows = ["\t".join(map(str, row)) for row in zip(genes, *X.tolist(), strict=True)]
    write("\n".join([header, *rows]), name)


@pytest.mark.parametrize("corner", ["gene\t", "\t", ""])
def test_rows_are_features_and_columns_are_samples(corner):
    write_genes(X, corner=corner)
    model = fitted("data.tsv --transpose -k 2")
    assert_exact(model, X)
    assert model.feature_names == tuple(GENES)
    write_genes(X[:, ::-1], genes=GENES[::-1], corner=corner)
    succeed("transform model.npz data.tsv --transpose -o scores.csv")
    header, *rows = rows_of("scores.csv")
    assert (header, [row[0] for row in rows]) == (
        ["sample", "PC1", "PC2"],
        ["s0", "s1", "s2", "s3"],
    )
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), model.transform(X), atol=1e-12)


def test_each_file_adds_samples_and_must_have_the_same_rows():
    write_genes(X[:2], "a.tsv")
    write_genes(X[2:, ::-1], "b.tsv", GENES[::-1], first=2)
    assert_exact(fitted("a.tsv b.tsv --transpose -k 2"), X)
    write_genes(X[2:, 1:], "b.tsv", GENES[1:], first=2)
    assert "b.tsv lacks the row(s) g0" in refusal("fit a.tsv b.tsv --transpose")


def test_samples_and_features_are_both_chosen_by_name():
    write_genes(X)
    assert_exact(fitted("data.tsv --transpose -k 2 --exclude s0,g6"), X[1:, :6])
    assert_exact(fitted("data.tsv --transpose --columns g1,g2"), X[:, 1:3])


def test_ids_that_are_numbers_name_the_rows_once_they_are_excluded():
    write_genes(X, genes=range(100, 114, 2))
    assert_exact(fitted("data.tsv --transpose -k 2"), X)
    write_genes(X, genes=range(100, 114, 2), corner="locus\t")
    assert "--exclude locus" in succeed("fit data.tsv --transpose -k 2").stderr
    model = fitted("data.tsv --transpose -k 2 --exclude locus")
    assert_exact(model, X)
    assert model.feature_names[0] == "100"


def test_a_column_of_totals_is_no_sample():
    write_genes(np.vstack([X, X.sum(axis=0)]))
    assert "Set aside (summaries): s4" in succeed("fit data.tsv --transpose -k 2").stdout
    assert_exact(fitted("data.tsv --transpose -k 2"), X)
    assert fitted("data.tsv --transpose -k 2 --all-rows").n_samples == 5


def test_text_names_the_rows_though_ids_come_before_it():
    write_genes(
        X, genes=[f"{j * j}\t{gene}" for j, gene in enumerate(GENES)], corner="entrez\tsymbol\t"
    )
    assert_exact(model := fitted("data.tsv --transpose -k 2"), X)
    assert model.feature_names == tuple(GENES)


def test_a_gap_is_named_by_its_sample_and_its_gene():
    holed = X.copy()
    holed[1, 5] = np.nan
    write_genes(holed)
    assert "Column 's1', row 'g5' has a missing value" in refusal("fit data.tsv --transpose")
    assert_exact(fitted("data.tsv --transpose -k 2 --missing drop"), X[[0, 2, 3]])
    filled = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    assert_exact(fitted("data.tsv --transpose -k 2 --missing mean"), filled)


@pytest.mark.parametrize("order", "CF")
def test_an_array_is_transposed_too(order):
    np.save("data.npy", np.array(X.T, order=order))
    assert_exact(fitted("data.npy --transpose -k 2"), X)
