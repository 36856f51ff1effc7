"""Saving and loading: nothing is lost, and a bad file is always a ValueError."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpca
from tests.reference import assert_exact, normal, with_peak_memory

DATA = Path(__file__).parent / "data"
X = normal(30, 3)


@pytest.fixture(params=["model", "moments"])
def saved(request):
    if request.param == "model":
        return gpca.fit(X, 2, scale="standard", whiten="zca")
    return gpca.Moments(extremes=True).update(X)


def load_like(saved, file):
    return gpca.load(file) if isinstance(saved, gpca.Model) else gpca.Moments.load(file)


def rewritten(saved, fields=(), writer=np.savez, **arrays):
    """The saved bytes with some fields and arrays replaced. An ellipsis removes one."""
    members = dict(np.load(io.BytesIO(saved.to_bytes())))
    header = json.loads(members["header"].tobytes()) | dict(fields)
    text = json.dumps({name: value for name, value in header.items() if value is not ...})
    members |= {"header": np.frombuffer(text.encode(), np.uint8)} | arrays
    buffer = io.BytesIO()
    writer(buffer, **{name: array for name, array in members.items() if array is not ...})
    return buffer.getvalue()


def parts_of(saved):
    members = dict(np.load(io.BytesIO(saved.to_bytes()), allow_pickle=False))
    return json.loads(members.pop("header").tobytes()), members


def assert_equal_parts(loaded, saved):
    np.testing.assert_equal(parts_of(loaded), parts_of(saved))


@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_a_loaded_model_has_the_same_members_and_scores(whiten, backend, solver):
    options = {"scale": "minmax", "sample_weight": np.arange(30) / 7, "solver": solver}
    model = gpca.fit(backend.array(X), 2, whiten=whiten, **options)
    loaded = pickle.loads(pickle.dumps(model))
    for name, member in vars(gpca.Model).items():
        if isinstance(member, property):
            np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert not loaded.components.flags.writeable


@pytest.mark.parametrize("name", ["saved.npz", "no-suffix", "other.pca"])
@pytest.mark.parametrize("kind", [str, Path])
def test_a_file_has_exactly_the_name_given(name, kind, saved, tmp_path):
    saved.save(kind(tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_equal_parts(load_like(saved, kind(tmp_path / name)), saved)


def test_bytes_are_the_same_file(saved, tmp_path):
    (tmp_path / "a").write_bytes(saved.to_bytes())
    with (tmp_path / "b").open("wb") as file:
        saved.save(file)
    with (tmp_path / "a").open("rb") as file:
        assert_equal_parts(load_like(saved, file), saved)
        assert not file.closed
    assert_equal_parts(type(saved).from_bytes((tmp_path / "b").read_bytes()), saved)


@pytest.mark.parametrize("rows", [0, 1, 10])
def test_saved_moments_resume_exactly(rows, backend):
    moments = gpca.Moments(extremes=True).update(backend.array(X[:rows] + 1e9))
    resumed = gpca.Moments.from_bytes(moments.to_bytes()).update(X[rows:] + 1e9)
    assert_exact(gpca.fit(resumed, scale="minmax"), X + 1e9, scale="minmax", tol=1e-12)


def test_saved_moments_remember_the_rounding_of_their_rows():
    rows = np.column_stack([X, X.sum(axis=1)]).astype(np.float32) + np.float32(100)
    moments = gpca.Moments.from_bytes(gpca.Moments().update(rows).to_bytes())
    assert gpca.fit(moments).explained_variance[3] == 0


def test_a_failed_save_leaves_the_old_file_and_no_other(saved, tmp_path, monkeypatch):
    def fill_the_disk(file, *args, **kwargs):
        file.write(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "saved.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        saved.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_saving_over_a_link_keeps_the_link_and_the_permissions(saved, tmp_path):
    target, link = tmp_path / "target.npz", tmp_path / "link.npz"
    target.touch(mode=0o600)
    link.symlink_to(target)
    saved.save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert_equal_parts(load_like(saved, target), saved)


def test_a_read_only_file_is_not_replaced(saved, tmp_path):
    (path := tmp_path / "saved.npz").write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        saved.save(path)
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, None])
def test_a_half_written_file_is_no_more_open_than_its_target(mode, saved, tmp_path, monkeypatch):
    path, seen = tmp_path / "saved.npz", []
    path.touch(mode or 0o666)
    expected = path.stat().st_mode
    if not mode:  # A new file gets the usual mode.
        path.unlink()
    monkeypatch.setattr(np, "savez", lambda file, **_: seen.append(os.stat(file.fileno()).st_mode))  # noqa: PTH116
    saved.save(path)
    assert (seen[0] & ~expected, path.stat().st_mode) == (0, expected)


def test_a_path_that_cannot_be_used_is_an_os_error(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="Create it"):
        saved.save(tmp_path / "absent" / "saved.npz")
    with pytest.raises(OSError, match="not a regular file"):
        saved.save(tmp_path)
    with pytest.raises(FileNotFoundError):
        load_like(saved, tmp_path / "absent.npz")


def test_bytes_given_as_a_file_are_refused(saved):
    with pytest.raises(TypeError, match="from_bytes"):
        load_like(saved, saved.to_bytes())


def test_a_file_opened_as_text_is_refused_without_calling_it_damaged(saved, tmp_path):
    saved.save(tmp_path / "saved.npz")
    with (tmp_path / "saved.npz").open() as file, pytest.raises(TypeError, match="binary mode"):
        load_like(saved, file)


def test_every_truncated_file_is_refused(saved):
    data = saved.to_bytes()
    for size in range(len(data)):
        with pytest.raises(ValueError, match=r"damaged.*Restore"):
            type(saved).from_bytes(data[:size])


def test_a_flipped_bit_is_refused_or_changes_nothing(saved, tmp_path):
    data, path, refused = saved.to_bytes(), tmp_path / "saved.npz", 0
    directory = data.index(b"PK\x01\x02")  # No checksum guards it, so try each of its bytes.
    places = [*range(0, directory, 5), *range(directory, len(data))]
    for index in places:
        bit = index % 8
        path.write_bytes(data[:index] + bytes([data[index] ^ 1 << bit]) + data[index + 1 :])
        try:
            loaded = load_like(saved, path)
        except ValueError:
            refused += 1
        else:
            assert loaded.to_bytes() == data, (index, bit)
    assert refused > len(places) / 2


def test_a_flipped_bit_in_a_large_array_is_refused():
    data = bytearray(gpca.fit(normal(100, 100)).to_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        gpca.Model.from_bytes(data)


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("members", [{}, {"components": X}, {"header": X}], ids=list)
def test_someone_else_s_archive_is_refused(members, writer, saved, tmp_path):
    writer(tmp_path / "theirs.npz", **members)
    with pytest.raises(ValueError, match=r"not written by gpca|not a gpca file"):
        load_like(saved, tmp_path / "theirs.npz")


def test_the_other_kind_of_file_names_its_loader():
    with pytest.raises(ValueError, match=r"gpca\.Moments\.load"):
        gpca.Model.from_bytes(gpca.Moments().to_bytes())
    with pytest.raises(ValueError, match=r"gpca\.load"):
        gpca.Moments.from_bytes(gpca.fit(X).to_bytes())


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_a_newer_version_asks_for_an_upgrade(writer, saved):
    expected = r"version 2.*Upgrade gpca" if writer is np.savez else "compressed"
    with pytest.raises(ValueError, match=expected):
        type(saved).from_bytes(rewritten(saved, {"version": 2, "kind": "future"}, writer))


def test_unknown_fields_and_arrays_are_ignored(saved):
    data = rewritten(saved, {"note": "extra"}, extra=np.arange(3))
    assert_equal_parts(type(saved).from_bytes(data), saved)


@pytest.mark.parametrize("value", [..., -1, -1.0, float("nan"), {}, [1.5]], ids=str)
def test_a_missing_or_wrong_field_is_refused(value, saved):
    accepted = []
    for name in parts_of(saved)[0]:
        try:
            type(saved).from_bytes(rewritten(saved, {name: value}))
        except ValueError:
            continue
        accepted.append(name)
    assert not accepted


@pytest.mark.parametrize(
    "change",
    [lambda a: ..., lambda a: a[1:], lambda a: a * np.nan, lambda a: a.astype(complex)],
    ids=["missing", "short", "nan", "complex"],
)
def test_a_missing_or_wrong_array_is_refused(change, saved):
    for name, array in parts_of(saved)[1].items():
        with pytest.raises(ValueError, match=f"damaged.*{name}"):
            type(saved).from_bytes(rewritten(saved, **{name: change(array)}))


def test_a_negative_variance_or_scale_is_refused(saved):
    arrays = parts_of(saved)[1]
    for name in sorted({"explained_variance", "scale", "column_variances", "scatter"} & {*arrays}):
        with pytest.raises(ValueError, match="damaged"):
            type(saved).from_bytes(rewritten(saved, **{name: -arrays[name]}))


class Tripwire:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_never_unpickles(saved, tmp_path):
    objects = np.array([Tripwire(tmp_path / "unpickled")])
    files = [rewritten(saved, **{name: objects}) for name in ["header", *parts_of(saved)[1]]]
    for data in [*files, pickle.dumps(objects)]:
        with pytest.raises(ValueError, match="not a gpca file"):
            type(saved).from_bytes(data)
    assert not (tmp_path / "unpickled").exists()


def claiming_a_shape(saved):
    buffer = io.BytesIO(rewritten(saved, **dict.fromkeys(parts_of(saved)[1], ...)))
    with zipfile.ZipFile(buffer, "a") as archive:
        for name in parts_of(saved)[1]:
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
                np.lib.format.write_array_header_1_0(member, header)
    return buffer.getvalue()


def claiming_a_member_size(saved):
    data = bytearray(saved.to_bytes())
    sizes = data.index(b"PK\x01\x02") + 20
    data[sizes : sizes + 8] = 2 * (10**9).to_bytes(4, "little")
    return data


@pytest.mark.parametrize(
    "make",
    [
        claiming_a_shape,
        claiming_a_member_size,
        lambda saved: rewritten(saved, {"n_features": 10**8}),
        lambda saved: rewritten(saved, writer=np.savez_compressed, extra=np.zeros(10**6)),
    ],
    ids=["shape", "member size", "field", "compressed"],
)
def test_loading_never_allocates_what_a_header_claims(make, saved):
    def refuse():
        with pytest.raises(ValueError, match="damaged"):
            type(saved).from_bytes(data)

    data = make(saved)
    assert with_peak_memory(refuse)[1] < 2**20


# The files below must load for ever. Never write them again: add files for a new version.
# Both come from the rows (1, 10), (2, 30), (3, 20), (4, 40), in columns named "a" and 7.


def test_a_version_1_model_still_loads():
    model = gpca.load(DATA / "model-v1.npz")
    assert (model.n_samples, model.feature_names, model.whiten) == (4, ("a", 7), True)
    assert (model.info.backend, model.info.solver, model.info.passes) == ("numpy", "covariance", 1)
    assert_allclose(model.components, [[0.5**0.5, 0.5**0.5]])
    assert_allclose(model.mean, [2.5, 25])
    assert_allclose(model.scale, [3, 30])
    assert_allclose(model.explained_variance, [1 / 3])
    assert_allclose(model.explained_variance_ratio, [0.9])
    assert_allclose(model.singular_values, [1])
    assert_allclose(model.transform([4.0, 40.0]), [1.5**0.5])


def test_version_1_moments_still_load_and_resume():
    moments = gpca.Moments.load(DATA / "moments-v1.npz")
    assert (moments.n_samples, moments.total_weight) == (4, 4)
    assert_allclose(moments.mean, [2.5, 25])
    assert_allclose(moments.covariance(), np.array([[5, 40], [40, 500]]) / 3)
    model = gpca.fit(moments.update([[0, 25]]), scale="minmax")
    assert model.feature_names == ("a", 7)
    assert_allclose([model.mean, model.scale], [[2, 25], [4, 30]])


def test_the_documentation_lists_every_field_and_array(saved):
    page = (DATA.parents[1] / "docs" / "file-format.md").read_text(encoding="utf-8")
    header, arrays = parts_of(saved)
    assert [name for name in [*header, *arrays] if f"`{name}`" not in page] == []


@pytest.mark.parametrize("notation", [[], {"na": "?"}, {"na": [1]}, {"decimal": None}], ids=str)
def test_a_wrong_notation_is_refused(notation):
    model = gpca.fit([[1, 1], [2, 3], [3, 2]])
    with pytest.raises(ValueError, match="its notation is"):
        gpca.Model.from_bytes(rewritten(model, {"notation": notation}))


def test_an_archive_with_too_many_members_is_refused(saved):
    extras = {f"extra{index}": np.zeros(1) for index in range(3000)}
    with pytest.raises(ValueError, match=r"3,0\d\d members, and the limit is 64"):
        type(saved).from_bytes(rewritten(saved, **extras))


def test_a_model_of_a_later_version_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"version 4.*Upgrade gpca"):
        gpca.Model.from_bytes(rewritten(gpca.fit(X), {"version": 4}))
