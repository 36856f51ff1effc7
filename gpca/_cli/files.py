"""Tell an input's format by its name, and check it before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from gpca._cli.messages import Refusal

TEXT, WORKBOOK, PARQUET, JSON_LINES, NPY = "text", "a workbook", "Parquet", "JSON Lines", "an array"
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_READ = {
    ".xlsx .xlsm": WORKBOOK,
    ".parquet .parq .pq": PARQUET,
    ".jsonl .ndjson": JSON_LINES,
    ".npy": NPY,
}
# Each has the format's name, and the Python that gives its table.
_REFUSED = {
    ".mtx": ("Matrix Market", "scipy.io.mmread(path).tocsr()"),
    ".mat": ("MATLAB", "scipy.io.loadmat(path)[name]"),
    ".h5ad": ("AnnData", "anndata.read_h5ad(path).X"),
    ".h5 .hdf5 .loom": ("HDF5", "h5py.File(path)[name]"),
    ".nc": ("NetCDF", "xarray.open_dataset(path)[name].values"),
    ".safetensors": ("safetensors", "safetensors.numpy.load_file(path)[name]"),
    ".pt .pth": ("PyTorch", "torch.load(path)"),
    ".npz": ("NumPy archive", "numpy.load(path)[name]"),
    ".feather .arrow": ("Arrow", "pandas.read_feather(path)"),
    ".json": ("JSON", "pandas.read_json(path)"),
    ".xls .xlsb .ods": ("spreadsheet", "pandas.read_excel(path)"),
    ".zip .xz": ("compressed", "pandas.read_csv(path)"),
    ".dta": ("Stata", "pandas.read_stata(path)"),
    ".sav": ("SPSS", "pandas.read_spss(path)"),
    ".sas7bdat .xpt": ("SAS", "pandas.read_sas(path)"),
    ".rds .rda .rdata": ("R", "pyreadr.read_r(path)[name]"),
}


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def format_of(path: Path) -> str:
    return next((kind for names, kind in _READ.items() if _suffix(path) in names.split()), TEXT)


def check_inputs(paths: Sequence[Path], *, has_rows: bool, has_sheet: bool) -> None:
    for path in paths:
        if path.exists() and not path.is_file():
            raise Refusal(f"{path} is a folder or a pipe. Pass one or more regular files.")
        if not path.stat().st_size:
            raise Refusal(f"{path} is empty.")
        for names, (kind, call) in _REFUSED.items():
            if _suffix(path) in names.split():
                raise Refusal(
                    f"{path}: The command doesn't read {kind} files. Save the table as CSV, .xlsx, "
                    f"Parquet, .jsonl or .npy, or fit it in Python: gpca.fit({call})"
                )
        if has_rows and format_of(path) not in (TEXT, WORKBOOK):
            raise Refusal(
                f"--rows ends the table in a text file or a sheet, and {path} is not one."
            )
    if has_sheet and WORKBOOK not in map(format_of, paths):
        raise Refusal(f"--sheet names a sheet of an .xlsx workbook, and {paths[0]} is not one.")
    if len({format_of(path) == NPY for path in paths}) > 1:
        raise Refusal("Pass either .npy files or tables: an array has no column names to match.")
