"""The four commands. In their docstrings, \\b keeps the lines of the examples apart in --help."""

import contextlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import gpca
from gpca._backends import usable_device, why_no_gpu
from gpca._cli import files, fitting, options, report, scores
from gpca._cli.arrays import Arrays
from gpca._cli.cells import Notation
from gpca._cli.columns import EXCLUDED, NOT_CHOSEN, Choice
from gpca._cli.messages import Refusal, counted, describe, listing, printable, reporting
from gpca._cli.scan import Dialect
from gpca._cli.source import Chunk, Source
from gpca._cli.tables import Tables
from gpca._storage import replacing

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
    """Principal component analysis of CSV, Parquet and .npy files, on a GPU or a CPU.

    \b
    Examples:
      gpca fit data.csv -k 2 --scale standard -o model.npz
      gpca transform model.npz data.csv -o scores.csv
      gpca show model.npz --plot scree.png
      gpca devices
    """


@app.command()
def fit(
    paths: options.Files,
    components: options.Components = None,
    output: options.ModelOutput = None,
    scale: options.Scaling = None,
    center: options.Center = True,
    whiten: options.Whiten = False,
    zca: options.Zca = False,
    missing: options.MissingInFit = options.FitMissing.refuse,
    device: options.Device = "cpu",
    tol: options.Tol = 1e-5,
    json: options.Json = False,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    thousands: options.Thousands = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    skip: options.Skip = None,
) -> None:
    """Find the principal components of one or more files.

    \b
    Examples:
      gpca fit data.csv -k 2 --scale standard -o model.npz
      gpca fit part-*.parquet -k 0.95 --exclude id,year --device cuda --json
      gpca fit export.csv --decimal , --encoding cp1252 --missing drop
    """
    with reporting(), contextlib.ExitStack() as cleanup:
        if output:
            files.check_output(output, paths, [".npz"])
        settings = {
            "n_components": options.parse_count(components),
            "center": center,
            "scale": scale and scale.value,
            "whiten": "zca" if zca else whiten,
            "device": usable_device(device),
            "tol": tol,
        }
        dialect = Dialect(separator, header, skip, encoding, Notation(decimal, thousands))
        choice = Choice(columns or (), exclude or ())
        source = _open(paths, dialect, choice, missing.value, (), cleanup)
        model = fitting.fit(source, missing.value, settings)
        if output:
            model.save(output)
        print(report.of_source(source), file=sys.stderr if json else sys.stdout)
        print(
            report.as_json(model) if json else f"\n{report.table(model, source.columns.features)}"
        )


@app.command()
def transform(
    model_path: options.ModelFile,
    paths: options.Files,
    output: options.ScoresOutput,
    missing: options.MissingInTransform = options.TransformMissing.refuse,
    device: options.Device = "cpu",
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    thousands: options.Thousands = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    skip: options.Skip = None,
) -> None:
    """Write each row's scores, beside its other columns.

    \b
    Examples:
      gpca transform model.npz data.parquet -o scores.parquet
      gpca transform model.npz a.csv b.csv --exclude notes --missing keep -o scores.csv
    """
    with reporting(), contextlib.ExitStack() as cleanup:
        files.check_output(output, [model_path, *paths], scores.SUFFIXES)
        model, where = _load(model_path), usable_device(device)
        dialect = Dialect(separator, header, skip, encoding, Notation(decimal, thousands))
        required = [str(name) for name in model.feature_names or ()]
        choice = Choice(columns or (), exclude or ())
        source = _open(paths, dialect, choice, missing.value, required, cleanup)
        features, aside = source.columns.features, source.columns.aside
        if len(features) != model.n_features:
            raise Refusal(
                f"The model has {counted(model.n_features, 'feature')}, but the data gives "
                f"{len(features)}: {listing(features, 8)}. Check --columns and --exclude."
            )
        names = [str(name) for name in model._score_names or features]
        carries = isinstance(source, Tables) and not files.is_npy(output)
        carry = [name for name in aside if carries and aside[name] != EXCLUDED]
        chunks = (
            Chunk(model.transform(values, device=where), carried)
            for values, carried in source.chunks()
        )
        with replacing(output) as temporary:
            scores.write(temporary, output.suffix.lower(), chunks, names, carry)
        aside |= {name: "carried" for name in carry if aside[name] == NOT_CHOSEN}
        print(report.of_source(source))
        print(f"Wrote {listing([*carry, *names], 12)} to {printable(output)}")


@app.command()
def show(
    model_path: options.ModelFile, plot: options.Plot = None, json: options.Json = False
) -> None:
    """Print a saved model, or draw its scree plot.

    \b
    Examples:
      gpca show model.npz
      gpca show model.npz --plot scree.png
    """
    with reporting():
        model = _load(model_path)
        if plot:
            files.check_output(plot, [model_path], [".png", ".svg", ".pdf"])
            _save_scree(model, plot)
        print(
            report.as_json(model) if json else f"{report.of_model(model)}\n\n{report.table(model)}"
        )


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


def _open(
    paths: Sequence[Path],
    dialect: Dialect,
    choice: Choice,
    missing: str,
    required: Sequence[str],
    cleanup: contextlib.ExitStack,
) -> Source:
    files.check_inputs(paths)
    if files.is_npy(paths[0]):
        return Arrays(paths, choice, missing)
    return Tables(paths, dialect, choice, missing, required, cleanup)


def _load(path: Path) -> gpca.Model:
    if path.suffix.lower() in scores.SUFFIXES:
        raise Refusal(f"{path} is data, not a model. The model comes first: see gpca fit -o.")
    try:
        return gpca.load(path)
    except ValueError as error:
        raise Refusal(f"{path}: {describe(error)}") from None


def _save_scree(model: gpca.Model, path: Path) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise Refusal('--plot needs matplotlib. In a checkout of gpca, run: pip install ".[plot]"')
    from matplotlib.figure import Figure  # Unlike pyplot, it needs no display.

    from gpca.plot import scree

    figure = Figure(layout="constrained")
    scree(model, ax=figure.add_subplot())
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=200)
