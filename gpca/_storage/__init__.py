"""Saved files. Their keys are spelled out here, so that they outlast the names of the fields.

archive.py     the container, and the checks for damage
results.py     the schema of `Model` and `Models`
    summaries.py   the schema of both `Moments`
"""

from gpca._storage.archive import File, Saved, Stored, as_file, check_target, read, replacing, write

__all__ = ["File", "Saved", "Stored", "as_file", "check_target", "read", "replacing", "write"]
