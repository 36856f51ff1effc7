"""The eigenpairs of a symmetric matrix: all by `eigh`, or the first by a search."""
