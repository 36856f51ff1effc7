"""The file format: an uncompressed `.npz` of float64 arrays with a JSON header, and no pickle."""

import contextlib
import io
import json
import math
import os
import secrets
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from gpca._backends import HostArray, engine_of
from gpca._backends.tracing import untraced

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_NEWEST_VERSIONS = {"model": 3, "moments": 1, "many models": 3, "many moments": 1}
# Our files have a dozen members at most. The rest of the allowance is for arrays of later releases.
_MOST_MEMBERS = 64
_OPTIONAL = "faint_variance", "factor", "gap_present", "typical"
_LOADERS = {
    "model": "gpca.load",
    "moments": "gpca.Moments.load",
    "many models": "gpca.many.load",
    "many moments": "gpca.many.load",
}
_DAMAGE = (zipfile.BadZipFile, EOFError, NotImplementedError, OverflowError, RuntimeError,
           SyntaxError, TypeError, ValueError, tokenize.TokenError)  # fmt: skip


def check_target(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` would make or replace."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file. Name a file to write.")
    # Renaming over a file needs no right to write it. The mode is checked too, for root's sake.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(f"{path} is read-only. Make it writable, or choose another name.")
    return target


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block succeeds, and vanishes if it doesn't."""
    target = check_target(path)
    temporary = target.with_name(f".gpca-{secrets.token_hex(8)}{target.suffix}")
    old = target.stat() if target.exists() else None
    try:
        temporary.touch(0o600 if old else 0o666, exist_ok=False)  # The umask narrows either.
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            _share_like(old, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _share_like(old: os.stat_result, path: Path) -> None:
    """Open a file to those who could use the one that it replaces, and to nobody else."""
    mode = old.st_mode & 0o777
    if path.stat().st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:  # The group's rights must not pass to another group.
            mode &= ~0o070
    path.chmod(mode)


def write(
    file: File, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Any], *, version: int = 1
) -> None:
    """Write a file. Its `version` is the oldest whose readers would understand it rightly."""
    if isinstance(file, str | os.PathLike):
        with replacing(file) as temporary, temporary.open("wb") as opened:
            write(opened, kind, fields, arrays, version=version)
        return
    header = {"format": "gpca", "version": version, "kind": kind, **fields}
    if optional := [name for name in _OPTIONAL if name in arrays]:
        header["optional"] = optional
    members: dict[str, Any] = {name: np.asarray(a, "<f8", order="C") for name, a in arrays.items()}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **members)


class Saved:
    """What a class gains by having `save` and `from_bytes`. Its pickles hold only the file."""

    save: Callable[..., None]
    from_bytes: Callable[..., Any]

    @untraced
    def to_bytes(self) -> bytes:
        """What `save` writes, as bytes."""
        buffer = io.BytesIO()
        self.save(buffer)
        return buffer.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)


def as_file(data: Any) -> IO[bytes]:
    """What `to_bytes` gave, as it is or in a uint8 tensor or array on any device."""
    if not hasattr(data, "dtype") or isinstance(data, bytes):
        return io.BytesIO(data)
    if not str(data.dtype).endswith("uint8"):
        raise TypeError(
            f"The bytes are in an array of {data.dtype}. Pass what to_bytes gave, as it is or in a "
            "tensor of uint8."
        )
    return io.BytesIO(engine_of(data).to_host(data).tobytes())


@dataclass(frozen=True)
class Stored:
    """What a file holds. Each accessor refuses the file if the part is absent or wrong."""

    header: dict[str, Any]
    arrays: dict[str, Any]

    def field(self, name: str, *kinds: type) -> Any:
        self.require(type(self.header.get(name, ...)) in kinds, f"its {name} is missing or wrong")
        return self.header[name]

    def number(self, name: str, *, default: float | None = None) -> float:
        if default is not None and name not in self.header:
            return default
        value = float(self.field(name, float))
        self.require(0 <= value < math.inf, f"its {name} is negative or not finite")
        return value

    def array(self, name: str, *shape: int) -> HostArray:
        array: Any = self.arrays.get(name)
        fits = array is not None and array.dtype == "<f8" and array.shape == shape
        self.require(fits and np.isfinite(array).all(), f"its {name} is missing or wrong")
        return np.asarray(array, np.float64)

    def optional(self, name: str, *shape: int) -> HostArray | None:
        """An array that a file may lack. The header lists it, so that its loss shows."""
        listed = self.field("optional", list) if "optional" in self.header else []
        self.require(name in listed or name not in self.arrays, "its optional is missing or wrong")
        return self.array(name, *shape) if name in listed else None

    def integers(self, name: str) -> tuple[int, ...] | None:
        if (values := self.field(name, list, type(None))) is None:
            return None
        self.require(all(type(value) is int for value in values), f"its {name} is wrong")
        return tuple(values)

    def names(self, width: int) -> tuple[str | int, ...] | None:
        if (names := self.field("feature_names", list, type(None))) is None:
            return None
        fits = len(names) == width and all(type(name) in (str, int) for name in names)
        self.require(fits, "its feature names are wrong")
        return tuple(names)

    def notation(self) -> dict[str, Any] | None:
        """How the file that the command fitted wrote its numbers and its gaps."""
        found = self.field("notation", dict) if "notation" in self.header else {}
        gaps = found.get("na", [])
        marks = {key: found[key] for key in ("decimal", "thousands", "separator") if key in found}
        fits = type(gaps) is list and all(type(text) is str for text in [*gaps, *marks.values()])
        self.require(fits, "its notation is wrong")
        return marks | {"na": gaps} if found else None

    @staticmethod
    def require(condition: object, otherwise: str) -> None:
        if not condition:
            raise _damaged(otherwise)


def read(file: File, *kinds: str) -> Stored:
    """A file of any of these kinds."""
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            return read(opened, *kinds)
    if not hasattr(file, "seek") or isinstance(file, io.TextIOBase):
        raise TypeError(
            f"A {type(file).__name__} is not a binary file. Pass a path or a file opened in binary "
            "mode; for bytes, use from_bytes."
        )
    size = file.seek(0, os.SEEK_END)
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
    with archive:
        _check_members(archive.infolist(), size)
        header = _read_header(archive, kinds)
        with _reporting_damage():
            arrays = {
                name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()
            }
        return Stored(header, arrays)


def _check_members(members: list[zipfile.ZipInfo], size: int) -> None:
    """Refuse an archive that would take more time or memory to read than its size suggests."""
    Stored.require(
        len(members) <= _MOST_MEMBERS,
        f"it has {len(members):,} members, and the limit is {_MOST_MEMBERS}",
    )
    is_plain = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    Stored.require(is_plain, "it has been compressed")
    claimed = sum(max(member.file_size, member.compress_size) for member in members)
    fits = claimed <= size and all(member.header_offset >= 0 for member in members)
    Stored.require(fits, "it claims more bytes than it has")


def _read_header(archive: zipfile.ZipFile, kinds: tuple[str, ...]) -> dict[str, Any]:
    header = None
    if "header.npy" in archive.namelist():
        with _reporting_damage():
            header = json.loads(_array(archive, "header.npy").tobytes())
    if not isinstance(header, dict) or header.get("format") != "gpca":
        raise ValueError(
            "This archive was not written by gpca: it has no gpca header. Pass a file from "
            "`save`. Read other .npz files with numpy.load."
        )
    stored = Stored(header, {})
    version, found = stored.field("version", int), stored.field("kind", str)
    if version > (newest := _NEWEST_VERSIONS.get(found, 1)):
        raise ValueError(
            f"This file has format version {version}, and this gpca reads its kind up to version "
            f"{newest}. Upgrade gpca."
        )
    Stored.require(version > 0 and found in _LOADERS, "its header is wrong")
    if found not in kinds:
        raise ValueError(f"This is a {found} file, not a {kinds[0]} file. Use {_LOADERS[found]}.")
    return header


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    """An array over the bytes that are really there, whatever the member's header claims."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
        return np.frombuffer(member.read(), dtype).reshape(shape, order="F" if by_column else "C")


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise _damaged(str(error).rstrip(".")) from error


def _damaged(cause: str) -> ValueError:
    return ValueError(
        f"The file is damaged, or is not a gpca file ({cause}). Restore it from a copy, or save "
        "it again."
    )
