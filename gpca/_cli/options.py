"""The commands' arguments and flags, with their help."""

import contextlib
from collections.abc import Callable
from enum import StrEnum
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpca._decomposition.count import Count, check_count

Scale = StrEnum("Scale", "standard correlation minmax")
FitMissing = StrEnum("FitMissing", "raise drop mean impute")
TransformMissing = StrEnum("TransformMissing", "raise drop keep mean impute")


def parse_count(text: str | None) -> Count:
    count: Count = text
    with contextlib.suppress(ValueError):  # It is a rule's name.
        count = text and (int(text) if text.lstrip("-").isdigit() else float(text))
    return check_count(count)


def _taking(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=help, **more)


_PICTURE, _TABLE = "as .png, .svg or .pdf.", "as .csv, .tsv, .parquet or .npy."
_COUNTS = "A count, a fraction of the variance, mle or gavish-donoho.  [default: all]"
Files = Annotated[
    list[Path],
    Argument(metavar="FILE", help="CSV, .xlsx, Parquet, .jsonl or .npy files, as one table."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model saved by gpca fit -o.")]
Components = Annotated[str | None, _taking("K", _COUNTS, "-k", "--components")]
Scaling = Annotated[
    Scale | None,
    Option(help="Divide each column by its deviation (divisor n, or n - 1) or by its range."),
]
Center = Annotated[bool, Option("--center/--no-center", help="Subtract each column's mean.")]
Whiten = Annotated[bool, Option("--whiten", help="Give the scores unit variance.")]
Zca = Annotated[bool, Option("--zca", help="Whiten, then rotate back to the features.")]
Tol = Annotated[float, Option(help="The largest relative error allowed in a variance.")]
Device = Annotated[str, _taking("NAME", "cpu, cuda, cuda:N or auto.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Force = Annotated[bool, Option("--force", help="Replace a file that gpca didn't write.")]
ModelOutput = Annotated[Path | None, _taking("FILE", "Save the model, as .npz.", "-o", "--output")]
ScoresOutput = Annotated[
    Path | None, _taking("FILE", f"Save the scores, {_TABLE}", "-o", "--output")
]
ScreePlot = Annotated[Path | None, _taking("FILE", f"Save a scree plot, {_PICTURE}")]
ScoresPlot = Annotated[Path | None, _taking("FILE", f"Draw the first two scores, {_PICTURE}")]
Labels = Annotated[str | None, _taking("COLUMN", "Colour the points of --plot by this column.")]
Loadings = Annotated[Path | None, _taking("FILE", f"Save every feature's loadings, {_TABLE}")]
MissingInFit = Annotated[
    FitMissing,
    Option(
        help="Stop at a missing value, skip its row, or fill it with its column's mean or with "
        "what the rest of its row predicts."
    ),
]
MissingInTransform = Annotated[
    TransformMissing | None,
    Option(
        help="Stop at a missing value, skip its row, or keep the row with empty scores.  "
        "[default: mean or impute if the model was fitted so, and otherwise raise]"
    ),
]
# Each of these sets the field of its name in a `ReadOptions`.
_READING = {
    "columns": (list[str], _taking("A,B", "Use only these columns as the features.")),
    "exclude": (list[str], _taking("A,B", "Leave these columns out.")),
    "transpose": (bool, Option("--transpose", help="Rows are features, and columns are samples.")),
    "all_rows": (bool, Option("--all-rows", help="fit: use totals and rows of codes too.")),
    "sheet": (str, _taking("NAME", "The sheet of a workbook.  [default: the one with numbers]")),
    "na": (list[str], _taking("TEXT", "Another spelling of a missing value, such as '?' or -999.")),
    "separator": (str, _taking("CHAR", "CSV: such as tab or whitespace.  [default: detected]")),
    "quotes": (bool, Option(help='CSV: whether " encloses a field, or is only data.')),
    "decimal": (str, _taking("CHAR", "CSV: the decimal mark.  [default: .]")),
    "thousands": (str, _taking("CHAR", "CSV: the mark between thousands.")),
    "encoding": (str, _taking("NAME", "CSV: such as cp1252 or utf-16.  [default: utf-8]")),
    "header": (bool, Option(help="CSV: the first line holds names.  [default: detected]")),
    "skip": (int, _taking("N", "CSV: lines above the table.  [default: detected]", min=0)),
    "skip_after_header": (int, _taking("N", "CSV: lines of units or codes to leave out.", min=0)),
    "rows": (int, _taking("N", "CSV: the table ends after this many rows.", min=1)),
    "comment": (str, _taking("TEXT", "CSV: leave out the lines that start with this.")),
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that say how to read its files. They arrive in its `**flags`."""
    *own, _ = signature(command).parameters.values()
    for name, (kind, option) in _READING.items():
        hint = Annotated[kind | None, option]  # type: ignore[valid-type]
        own.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
    vars(command)["__signature__"] = Signature(own)
    return command
