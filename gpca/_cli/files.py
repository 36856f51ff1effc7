"""Check the paths on the command line before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from gpca._cli.messages import Refusal

_UNREADABLE = (".xlsx", ".xls", ".ods", ".npz", ".zip", ".json", ".h5", ".feather", ".arrow")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def check_inputs(paths: Sequence[Path], *, text_only: bool) -> None:
    for path in paths:
        if path.exists() and not path.is_file():
            raise Refusal(f"{path} is a folder or a pipe. Pass one or more regular files.")
        if path.suffix.lower() in _UNREADABLE:
            raise Refusal(f"{path} is not CSV, Parquet or .npy. Save the data as one of those.")
        if text_only and (is_npy(path) or is_parquet(path)):
            raise Refusal(f"--rows ends the table in a text file, and {path} is not one.")
        if not path.stat().st_size:
            raise Refusal(f"{path} is empty.")
    if len(set(map(is_npy, paths))) > 1:
        raise Refusal("Pass either .npy files or tables: an array has no column names to match.")
