"""Parquet and `.npy` files."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import (
    VALUES,
    first_advice,
    fitted,
    pa,
    pq,
    refusal,
    succeed,
    write,
    write_parquet,
)
from tests.reference import assert_exact, normal


def test_parquet_types_decide_which_columns_are_features():
    when = np.arange(3).astype("datetime64[D]")
    write_parquet(a=[1, 2, 4], b=[0.5, 3.0, 1.0], id=["1", "2", "3"], ok=[True] * 3, when=when)
    assert fitted("data.parquet").feature_names == ("a", "b")
    assert fitted("data.parquet --columns ok,id").feature_names == ("ok", "id")
    assert "'when' holds date" in refusal("fit data.parquet --columns a,when")


def test_a_duration_is_a_number_in_its_own_unit():
    write_parquet(a=[1, 2, 4], wait=pa.array([5, 1, 3], pa.duration("ms")))
    np.testing.assert_allclose(fitted("data.parquet").mean, [7 / 3, 3])


def test_a_stray_word_in_parquet_is_an_error():
    write_parquet(a=[1, 2, 4], b=["1.5", "oops", "3"])
    assert "Column 'b', row 2 has 'oops'" in refusal("fit data.parquet")


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files_are_read_as_one_array(dtype, order):
    X = (100 * normal(60, 4)).astype(dtype)
    np.save("a.npy", np.array(X[:25], order=order))
    np.save("b.npy", np.array(X[25:], order=order))
    assert_exact(fitted("a.npy b.npy"), X)
    assert_exact(fitted("a.npy b.npy --exclude 1"), X[:, [0, 2, 3]])


def test_nan_in_an_npy_file_is_located_or_dropped():
    np.save("a.npy", VALUES)
    np.save("b.npy", [[1, 2, 3], [1, 2, np.nan]])
    assert "b.npy has a missing value at index [1, 2]" in refusal("fit a.npy b.npy")
    assert "Dropped 1 row" in succeed("fit a.npy b.npy --missing drop").stdout


def test_unusable_files_are_refused_by_name():
    np.save("flat.npy", np.ones(3))
    np.save("objects.npy", np.array([[{}]]))
    np.save("complex.npy", np.ones((3, 2), complex))
    for name in ("junk.npy", "junk.parquet", "book.xlsx", "junk.npz"):
        write("junk", name)
    Path("folder").mkdir()
    for name in [*(path.name for path in Path().iterdir()), "absent.csv"]:
        assert name in refusal(f"fit {name}")
        assert name in refusal(f"show {name}")


LISTS = {
    "list": lambda: pa.list_(pa.float32()),
    "large list": lambda: pa.large_list(pa.float64()),
    "fixed": lambda: pa.list_(pa.float32(), 6),
    "integers": lambda: pa.list_(pa.int8(), 6),
}


@pytest.mark.parametrize("kind", LISTS.values(), ids=LISTS)
def test_a_column_of_vectors_is_a_table(kind):
    X = (20 * normal(40, 6)).astype(np.int8)
    table = pa.table({"text": [f"t{i}" for i in range(40)], "v": pa.array(X.tolist(), kind())})
    pq.write_table(table, "data.parquet", row_group_size=15)
    model = fitted("data.parquet -k 3")
    assert_exact(model, X)
    assert model.feature_names is None
    succeed("transform model.npz data.parquet -o scores.parquet")
    scores = pq.read_table("scores.parquet")
    assert scores.column_names == ["text", "PC1", "PC2", "PC3"]
    np.testing.assert_allclose(scores["PC2"], model.transform(X)[:, 1], atol=1e-4)


def test_vectors_beside_plain_numbers_are_asked_about():
    write_parquet(id=range(5), year=[3, 1, 4, 1, 5], v=VALUES.tolist())
    assert_exact(fitted(f"data.parquet {first_advice(refusal('fit data.parquet'))}"), VALUES)
    assert fitted("data.parquet --exclude v").feature_names == ("year",)
    assert "Pass only --columns v" in refusal("fit data.parquet --columns id,v")


def test_a_null_vector_is_a_gap_and_a_short_one_is_an_error():
    write_parquet(v=[None, *VALUES.tolist()])
    message = refusal("fit data.parquet --columns v")
    assert "Column 'v', row 1 has a missing value" in message
    assert_exact(fitted(f"data.parquet --columns v {first_advice(message)}"), VALUES)
    write_parquet(v=[*VALUES.tolist(), [1.0, 2.0]])
    assert "row 6 has 2 numbers" in refusal("fit data.parquet --columns v")


def test_a_code_for_gaps_holds_in_binary_files_too():
    X = np.vstack([2 * VALUES, [1, -999, 3]]).astype(int)
    np.save("data.npy", X)
    write_parquet(a=X[:, 0], b=X[:, 1], c=X[:, 2])
    for name in ("data.npy", "data.parquet"):
        assert_exact(fitted(f"{name} --na -999 --missing drop"), X[:-1])
