"""The four commands. In their docstrings, \\b keeps the lines of the examples apart in --help."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import gpca
from gpca._backends import usable_device, why_no_gpu
from gpca._cli import files, fitting, options, outputs, pictures, report, scores, trial
from gpca._cli.arrays import NpyFiles
from gpca._cli.messages import Refusal, counted, describe, listing, reporting, to_standard_error
from gpca._cli.source import Dataset, ReadOptions
from gpca._cli.tables import Tables
from gpca._cli.transposed import Transposed
from gpca._inputs.arguments import check_tol
from gpca._model import model_of
from gpca._model.derived import rule_for_gaps
from gpca._model.describe import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpca {gpca.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Principal component analysis of tables and arrays in files, on a GPU or a CPU.

    \b
    Examples:
      gpca fit data.csv -k 2 --scale standard -o model.npz
      gpca transform model.npz data.csv -o scores.csv
      gpca show model.npz --plot scree.png
      gpca devices
    """


@app.command()
@options.reads_files
def fit(
    paths: options.Files,
    components: options.Components = None,
    output: options.ModelOutput = None,
    force: options.Force = False,
    scale: options.Scaling = None,
    center: options.Center = True,
    whiten: options.Whiten = False,
    zca: options.Zca = False,
    missing: options.MissingInFit = options.FitMissing["raise"],
    device: options.Device = "cpu",
    tol: options.Tol = 1e-5,
    json: options.Json = False,
    plot: options.ScoresPlot = None,
    labels: options.Labels = None,
    **flags: Any,
) -> None:
    """Find the principal components of one or more files.

    \b
    Examples:
      gpca fit data.csv -k 2 --scale standard -o model.npz
      gpca fit part-*.parquet -k 0.95 --exclude id,year --device cuda --json
      gpca fit export.csv --decimal , --encoding cp1252 --na '?' --missing drop
      gpca fit genes.tsv --transpose -k 5 --missing impute
      gpca fit embeddings.parquet --columns vector --plot scores.png --labels topic
    """
    with reporting(), contextlib.ExitStack() as cleanup:
        if output:
            outputs.check(output, paths, [".npz"], force)
        pictures.check(plot, paths, force, labels)
        fills = missing in ("mean", "impute")
        settings = {
            "n_components": options.parse_count(components),
            "center": center,
            "scale": scale and scale.value,
            "missing": missing.value if fills else "raise",
            "device": usable_device(device),
            "tol": check_tol(tol),
        }
        reading = ReadOptions(fitting=True, cleanup=cleanup, missing=missing)
        source = _open(paths, reading.with_flags(flags | {"labels": labels}))
        classes = pictures.read_labels(source)
        model = fitting.fit(source, settings, "zca" if zca else whiten)
        if output:
            _with_notation(model, source).save(output)
        if plot:
            pictures.save_scores(plot, model, source, classes)
        used = report.of_source(source, filled=fills)
        if json:
            to_standard_error(used)
        print(report.as_json(model) if json else report.as_text(used, model, source.labels))


@app.command()
@options.reads_files
def transform(
    model_path: options.ModelFile,
    paths: options.Files,
    output: options.ScoresOutput = None,
    force: options.Force = False,
    missing: options.MissingInTransform = None,
    device: options.Device = "cpu",
    plot: options.ScoresPlot = None,
    labels: options.Labels = None,
    **flags: Any,
) -> None:
    """Write each row's scores beside its other columns, or draw them.

    \b
    Examples:
      gpca transform model.npz data.parquet -o scores.parquet
      gpca transform model.npz a.csv b.csv --exclude notes --missing keep -o scores.csv
      gpca transform model.npz data.csv --plot scores.png --labels species
    """
    if not (output or plot):
        raise typer.BadParameter("Pass -o FILE to write the scores, or --plot FILE to draw them.")
    with reporting(), contextlib.ExitStack() as cleanup:
        model, where, inputs = _load(model_path), usable_device(device), [model_path, *paths]
        # Scores of ZCA have the data's own header, so such a file is judged once they are known.
        is_like_data = model.whiten == "zca" and not force
        if output:
            outputs.check(output, inputs, scores.SUFFIXES, force or is_like_data)
        pictures.check(plot, inputs, force, labels)
        rule = rule_for_gaps(model)
        if missing in ("mean", "impute") and missing != rule:
            raise Refusal(
                f"The model was not fitted with --missing {missing}. Fit it again with that flag, "
                "or leave the flag out."
            )
        required = [str(name) for name in model.feature_names or ()]
        reading = ReadOptions(
            fitting=False,
            cleanup=cleanup,
            missing=missing or rule,
            required=required,
            n_features=model.n_features,
        )
        reading = reading.with_flags(_remembered(model, flags))
        source = _open(paths, reading.with_flags(flags | {"labels": labels}))
        if len(source.labels) != model.n_features:
            raise Refusal(
                f"The model has {counted(model.n_features, 'feature')}, but the data gives "
                f"{len(source.labels)}: {listing(source.features, 8)}. Check --columns "
                "and --exclude."
            )
        if plot:
            pictures.save_scores(plot, model, source, pictures.read_labels(source))
        written = scores.write_scores(output, model, source, where, is_like_data) if output else []
        print(report.of_source(source, filled=rule != "raise" and missing != "drop"))
        if output:
            print(f"Wrote {listing(written, 12)} to {printable(output)}")


@app.command()
def show(
    model_path: options.ModelFile,
    plot: options.ScreePlot = None,
    loadings: options.Loadings = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Print a saved model, draw its scree plot, or write its loadings.

    \b
    Examples:
      gpca show model.npz
      gpca show model.npz --plot scree.png --loadings loadings.csv
    """
    with reporting():
        model = _load(model_path)
        pictures.check(plot, [model_path], force)
        if loadings:
            outputs.check(loadings, [model_path], scores.SUFFIXES, force)
            scores.write_loadings(loadings, model)
        if plot:
            pictures.save(plot, gpca.plot.scree, model)
        print(report.as_json(model) if json else report.as_text(report.of_model(model), model))


@app.command()
def devices() -> None:
    """List the devices, and say why a GPU can't be used.

    \b
    Example:
      gpca devices
    """
    with reporting():
        print("\n".join(gpca.available_devices()))
        if reason := why_no_gpu():
            print(f"No GPU can be used because {reason}.")


def _open(paths: Sequence[Path], reading: ReadOptions) -> Dataset:
    dialect = reading.dialect
    files.check_inputs(paths, has_rows=bool(dialect.rows), has_sheet=dialect.sheet is not None)
    reading.cleanup.enter_context(trial.advising(reading))  # Until the command ends.
    if files.format_of(paths[0]) == files.NPY:
        return NpyFiles(paths, reading)
    return Transposed(paths, reading) if reading.transpose else Tables(paths, reading)


def _with_notation(model: gpca.Model, source: Dataset) -> gpca.Model:
    """The model, with what the flags said of how its file wrote numbers and gaps."""
    dialect = source.reading.dialect
    kept: dict[str, Any] = {"na": list(dialect.notation.na)} if dialect.notation.na else {}
    if source.separator and (dialect.decimal or dialect.notation.thousands):
        kept |= {"decimal": dialect.notation.decimal, "thousands": dialect.notation.thousands or ""}
        kept["separator"] = source.separator
    return model_of(model._result._replace(notation=kept or None))


def _remembered(model: gpca.Model, flags: dict[str, Any]) -> dict[str, Any]:
    """Those flags again. Its gaps add to any others, and its marks give way to any others."""
    kept = model._result.notation or {}
    if "separator" not in kept or flags["decimal"] or flags["thousands"] is not None:
        return {"na": kept.get("na")}
    return kept | {"separator": None, "marks_need": kept["separator"]}


def _load(path: Path) -> gpca.Model:
    if path.suffix.lower() in scores.SUFFIXES:
        raise Refusal(f"{path} is data, not a model. The model comes first: see gpca fit -o.")
    try:
        return gpca.load(path)
    except ValueError as error:
        raise Refusal(f"{path}: {describe(error)}") from None
