"""Check an output's path before any work is done. Only gpca's own kind of output is replaced."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import gpca
from gpca._cli.messages import Refusal
from gpca._storage import check_target

MARK = "Written by the gpca command"  # It goes in the metadata of pictures and Parquet files.
# A .npy file has no metadata, so its mark is a header padded to twice the length of NumPy's own.
NPY_START = b"\x93NUMPY\x01\x00\xf6\x00"
_HEADER_OF_SCORES = re.compile(rb'("([^"]|"")++"[,\t])*"PC1"([,\t]"PC\d+")*\n')
_LONGEST_HEADER = 2**22  # Room for 100,000 names.


def check(output: Path, inputs: Sequence[Path], suffixes: Sequence[str], force: bool) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise Refusal(f"The output {output} is also an input. Choose another name.")
    if output.suffix.lower() not in suffixes:
        raise Refusal(f"The output {output} must end in {' or '.join(suffixes)}.")
    if not os.access(check_target(output).parent, os.W_OK):
        raise Refusal(f"The folder {output.parent} can't be written to. Choose another.")
    if not force:
        check_replaceable(output)


def check_replaceable(path: Path) -> None:
    """This saves the data when the name after -o is forgotten and the shell supplies one."""
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise Refusal(
            f"{path} exists, and gpca can't tell that it wrote it. Choose another name, or pass "
            "--force to replace it."
        )


def _is_ours(path: Path) -> bool:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz":
            return bool(gpca.load(path))
        if suffix == ".parquet":
            import pyarrow.parquet as pq  # It is slow to import, and most runs don't need it.

            return MARK.encode() in (pq.read_schema(path).metadata or {}).values()
    except ValueError:
        return False
    with path.open("rb") as file:
        if suffix in (".csv", ".tsv"):
            return bool(_HEADER_OF_SCORES.match(file.read(_LONGEST_HEADER)))
        if suffix == ".npy":
            return file.read(len(NPY_START)) == NPY_START
        return MARK.encode() in file.read()
