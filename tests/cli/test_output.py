"""The files that the commands write: scores, loadings and plots."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpca
from tests.cli.running import (
    BODY,
    CLEAN,
    LATE,
    VALUES,
    fitted,
    pq,
    refusal,
    rows_of,
    succeed,
    write,
    write_parquet,
)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_scores_stay_in_order_beside_their_ids(suffix):
    X = np.random.default_rng(0).integers(1, 99, (LATE, 2))
    lines = [f"{i:06},{a},{b if i % 999 else ''}\n" for i, (a, b) in enumerate(X)]
    write("id,a,b\n" + "".join(lines))
    model = fitted("data.csv --missing drop")
    succeed(f"transform model.npz data.csv --missing drop -o scores.{suffix}")
    kept = np.flatnonzero(np.arange(LATE) % 999)
    if suffix == "npy":
        scores = np.load("scores.npy")
    else:
        if suffix == "csv":
            table = {name: cells for name, *cells in zip(*rows_of("scores.csv"), strict=True)}
        else:
            table = pq.read_table("scores.parquet").to_pydict()
        assert table.pop("id") == [f"{i:06}" for i in kept]
        scores = np.array([table["PC1"], table["PC2"]], float).T
    np.testing.assert_allclose(scores, model.transform(X[kept]), atol=1e-10)


def test_a_row_with_a_gap_can_keep_its_place():
    write(CLEAN)
    fitted("data.csv -k 1")
    write("c,b,a,id,note\n1,2,3,x,n\n1,,3,y,n\n")
    assert "missing value" in refusal("transform model.npz data.csv -o scores.csv")
    succeed("transform model.npz data.csv --missing keep --exclude note -o scores.csv")
    header, whole, gap = rows_of("scores.csv")
    assert (header, gap) == (["id", "PC1"], ["y", ""])
    assert float(whole[1]) == pytest.approx(gpca.load("model.npz").transform([3, 2, 1])[0])


def test_an_empty_cell_is_carried_as_a_null():
    write(CLEAN.replace("é1", ""))
    fitted("data.csv")
    succeed("transform model.npz data.csv -o scores.parquet")
    assert pq.read_table("scores.parquet")["id"].to_pylist() == ["é0", None, "é2", "é3", "é4"]


def test_text_in_a_csv_is_never_a_formula():
    cells = ["=1+1", "@SUM(A1)", "+x", "-x", " =1", "-1.5", "007"]
    write_parquet(a=range(7), **{"=name": cells, "PC1": cells, "list": [[1]] * 7})
    fitted("data.parquet --columns a")
    succeed("transform model.npz data.parquet -o scores.csv")
    header, *rows = rows_of("scores.csv")
    assert header == ["'=name", "PC1_input", "list", "PC1"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in cells[:5]] + cells[5:]
    succeed("transform model.npz data.parquet -o scores.parquet")
    assert pq.read_table("scores.parquet")["=name"].to_pylist() == cells


def test_a_model_without_names_takes_columns_by_position():
    np.save("data.npy", VALUES)
    write(CLEAN)
    expected = fitted("data.npy").transform(VALUES)
    for name in ("data.npy", "data.csv"):
        succeed(f"transform model.npz {name} -o scores.npy")
        np.testing.assert_allclose(np.load("scores.npy"), expected, atol=1e-9)
    assert "has 3 features" in refusal("transform model.npz data.csv --exclude a -o scores.npy")


def test_a_file_without_names_is_taken_by_position_only_when_asked():
    write(CLEAN)
    expected = fitted("data.csv").transform(VALUES)
    write(BODY)
    assert "--no-header" in refusal("transform model.npz data.csv -o scores.npy")
    succeed("transform model.npz data.csv --no-header -o scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), expected, atol=1e-9)


def test_a_failure_halfway_leaves_the_old_output():
    write(CLEAN)
    fitted("data.csv")
    write(CLEAN.replace("900", "oops"), "bad.csv")
    succeed("transform model.npz data.csv -o scores.csv")
    assert "bad.csv" in refusal("transform model.npz data.csv bad.csv -o scores.csv")


def test_an_output_never_replaces_an_input():
    write(CLEAN)
    fitted("data.csv")
    Path("link.csv").hardlink_to("data.csv")
    for output in ("./data.csv", "link.csv", "model.npz"):
        assert "also an input" in refusal(f"transform model.npz data.csv -o {output}")
    assert "must end in .npz" in refusal("fit -o link.csv model.npz.csv")
    assert "does not exist" in refusal("fit data.csv -o absent/model.npz")


OUTPUTS = [
    "fit data.csv -o out.npz",
    *(f"transform model.npz data.csv -o out.{kind}" for kind in ("csv", "tsv", "parquet", "npy")),
    "transform zca.npz data.csv -o out.csv",
    "show model.npz --loadings out.csv",
    "show model.npz --plot out.png",
    "show model.npz --plot out.svg",
    "transform model.npz data.csv --plot out.pdf",
]


@pytest.mark.parametrize("line", OUTPUTS)
def test_only_our_own_output_is_replaced_without_force(line):
    write(CLEAN)
    succeed("fit data.csv --zca -o zca.npz")
    fitted("data.csv")
    write('"id","a","b","c"\n' + BODY, "out.csv")  # As R writes it, and as ZCA's scores are.
    write('""\t"PC1"\n"x"\t1\n', "out.tsv")
    write_parquet("out.parquet", a=[1, 2])
    np.save("out.npy", VALUES)
    np.savez("out.npz", header=VALUES)
    path = Path(line.split()[-1])
    if "--plot" in line:
        pytest.importorskip("matplotlib.figure").Figure((1, 1)).savefig(path)
    theirs = path.read_bytes()
    assert "--force" in refusal(line)
    succeed(f"{line} --force")
    assert path.read_bytes() != theirs
    succeed(line)


def test_a_read_only_output_is_refused_even_with_force():
    write(CLEAN)
    fitted("data.csv")
    Path("model.npz").chmod(0o444)
    assert "read-only" in refusal("fit data.csv -o model.npz --force")


def test_the_loadings_of_every_feature_are_written_by_name():
    write("id,a,=b,c\n" + BODY)
    model = fitted("data.csv -k 2")
    succeed("show model.npz --loadings loadings.csv")
    header, *rows = rows_of("loadings.csv")
    assert (header, [row[0] for row in rows]) == (["feature", "PC1", "PC2"], ["a", "'=b", "c"])
    np.testing.assert_array_equal(np.array(rows)[:, 1:].astype(float), model.loadings)


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each figure that is saved."""
    figure, found = pytest.importorskip("matplotlib.figure").Figure, []
    save = figure.savefig

    def watched(self, *arguments, **options):
        found.append(self.axes[0])
        save(self, *arguments, **options)

    monkeypatch.setattr(figure, "savefig", watched)
    return found


@pytest.mark.parametrize("command", ["fit", "transform model.npz"])
def test_the_scores_are_drawn_in_the_colours_of_a_column(command, drawn):
    write(
        "kind,a,b,c\n" + re.sub(r"é(\d)", lambda found: "12211"[int(found[1])], BODY) + "3,1,,2\n"
    )
    model = fitted("data.csv --exclude kind --missing drop")
    succeed(f"{command} data.csv --missing drop --plot scores.png --labels kind")
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
    [ax] = drawn
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1", "2"]
    points = np.vstack([dots.get_offsets() for dots in ax.collections])
    expected = model.transform(VALUES)[:, :2]
    np.testing.assert_allclose(np.sort(points, axis=0), np.sort(expected, axis=0), atol=1e-9)


def test_a_plot_that_cannot_be_made_is_refused_before_anything_is_written():
    pytest.importorskip("matplotlib")
    write(CLEAN)
    assert "must end in .png" in refusal("fit data.csv -o model.npz --plot scores.doc")
    assert "Pass --plot" in refusal("fit data.csv -o model.npz --labels id")
    assert "Did you mean 'id'" in refusal("fit data.csv -o model.npz --plot a.png --labels idd")
    assert "not a feature" in refusal(
        "fit data.csv -o model.npz --plot a.png --labels a --columns a,b"
    )
