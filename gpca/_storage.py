"""The file format: an uncompressed `.npz` of float64 arrays with a JSON header, and no pickle."""

import contextlib
import io
import json
import math
import os
import secrets
import shutil
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from gpca._backends import HostArray

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

FORMAT_VERSION = 1
_LOADERS = {"model": "gpca.load", "moments": "gpca.Moments.load"}
_DAMAGE = (zipfile.BadZipFile, EOFError, NotImplementedError, OverflowError, RuntimeError,
           SyntaxError, TypeError, ValueError, tokenize.TokenError)  # fmt: skip


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block succeeds, and vanishes if it doesn't."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file. Name a file to write.")
    temporary = target.with_name(f".gpca-{secrets.token_hex(8)}{target.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write(file: File, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    if isinstance(file, str | os.PathLike):
        with replacing(file) as temporary, temporary.open("xb") as opened:
            write(opened, kind, fields, arrays)
        return
    header = {"format": "gpca", "version": FORMAT_VERSION, "kind": kind, **fields}
    members: dict[str, Any] = {name: np.asarray(a, "<f8", order="C") for name, a in arrays.items()}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **members)


def to_bytes(save: Callable[[File], None]) -> bytes:
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


@dataclass(frozen=True)
class Stored:
    """What a file holds. Each accessor refuses the file if the part is absent or wrong."""

    header: dict[str, Any]
    arrays: dict[str, Any]

    def field(self, name: str, *kinds: type) -> Any:
        self.require(type(self.header.get(name, ...)) in kinds, f"its {name} is missing or wrong")
        return self.header[name]

    def number(self, name: str) -> float:
        value = float(self.field(name, float))
        self.require(0 <= value < math.inf, f"its {name} is negative or not finite")
        return value

    def array(self, name: str, *shape: int) -> HostArray:
        array: Any = self.arrays.get(name)
        fits = array is not None and array.dtype == "<f8" and array.shape == shape
        self.require(fits and np.isfinite(array).all(), f"its {name} is missing or wrong")
        return np.asarray(array, np.float64)

    def names(self, width: int) -> tuple[str | int, ...] | None:
        if (names := self.field("feature_names", list, type(None))) is None:
            return None
        fits = len(names) == width and all(type(name) in (str, int) for name in names)
        self.require(fits, "its feature names are wrong")
        return tuple(names)

    @staticmethod
    def require(condition: object, otherwise: str) -> None:
        if not condition:
            raise _damaged(otherwise)


def read(file: File, kind: str) -> Stored:
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            return read(opened, kind)
    if not hasattr(file, "seek") or isinstance(file, io.TextIOBase):
        raise TypeError(
            f"A {type(file).__name__} is not a binary file. Pass a path or a file opened in binary "
            "mode; for bytes, use from_bytes."
        )
    size = file.seek(0, os.SEEK_END)
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
    with archive:
        header = _read_header(archive, size, kind)
        with _reporting_damage():
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            return Stored(header, {key: _member(archive, m, size) for key, m in members.items()})


def _read_header(archive: zipfile.ZipFile, size: int, kind: str) -> dict[str, Any]:
    header = None
    if "header.npy" in archive.namelist():
        with _reporting_damage():
            header = json.loads(_member(archive, "header.npy", size).tobytes())
    if not isinstance(header, dict) or header.get("format") != "gpca":
        raise ValueError(
            "This archive was not written by gpca: it has no gpca header. Pass a file from "
            "`save`. Read other .npz files with numpy.load."
        )
    version = Stored(header, {}).field("version", int)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this gpca reads versions up to "
            f"{FORMAT_VERSION}. Upgrade gpca."
        )
    found = Stored(header, {}).field("kind", str)
    Stored.require(version > 0 and found in _LOADERS, "its header is wrong")
    if found != kind:
        raise ValueError(f"This is a {found} file, not a {kind} file. Use {_LOADERS[found]}.")
    return header


def _member(archive: zipfile.ZipFile, name: str, size: int) -> Any:
    """An array over the bytes that are really there, whatever the headers claim."""
    entries = archive.infolist()
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ValueError("it has been compressed")
    claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
    if claimed > size or min(entry.header_offset for entry in entries) < 0:
        raise ValueError("it claims more bytes than it has")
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
