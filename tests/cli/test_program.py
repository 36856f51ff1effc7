"""The command as a process, and its manual."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpca
from tests.cli.running import CLEAN, ENVIRONMENT, LATE, ROOT, fitted, python, run, succeed, write


@pytest.mark.parametrize("command", ["", "fit", "transform", "show", "devices"])
def test_help_shows_examples(command):
    assert re.search(rf"Examples?:\n +gpca {command}", succeed(f"{command} --help").stdout)


def test_the_module_runs_and_fails_without_a_traceback():
    write("a,b\n" + "1,2\n" * LATE + "1,oops\n" + "1,2\n" * LATE)
    result = python("-m", "gpca", "fit", "data.csv")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_without_the_extra_the_command_says_what_to_install():
    result = python("-c", "import sys, gpca._cli; sys.modules['typer'] = None; gpca._cli.main()")
    assert result.returncode == 1
    assert re.fullmatch(r'Error: .* needs typer\..*pip install "\.\[cli\]"\n', result.stderr)


def test_the_manual_shows_what_the_commands_print():
    pytest.importorskip("matplotlib")
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    write(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1], "people.csv")
    blocks = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    steps = re.findall(r"^\$ gpca (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.MULTILINE)
    assert len(steps) >= 4
    for line, shown in steps:
        assert run(line).output.startswith(shown), line
    assert Path("scree.png").read_bytes().startswith(b"\x89PNG")


on_posix = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell and signals")


@on_posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_partial_file(name):
    write(CLEAN)
    fitted("data.csv")
    before = set(Path().iterdir())
    # The signal comes while the scores are being written.
    script = (
        "import signal, pyarrow.csv, gpca._cli; "
        f"signal.signal(signal.{name}, signal.SIG_DFL); "
        f"pyarrow.csv.write_csv = lambda *_: signal.raise_signal(signal.{name}); "
        "gpca._cli.main()"
    )
    result = python("-c", script, "transform", "model.npz", "data.csv", "-o", "scores.csv")
    assert result.returncode == 128 + getattr(signal, name)
    assert set(Path().iterdir()) == before


@on_posix
@pytest.mark.parametrize("how", ["closed", "unread"])
def test_the_model_is_saved_though_nobody_hears_the_warning(how):
    write(CLEAN + "Total,11.75,6430.5,13\n")
    unread, pipe = os.pipe()
    os.close(unread)
    line = f"{shlex.quote(sys.executable)} -m gpca fit data.csv --json -o model.npz"
    command = ["sh", "-c", line + (" 2>&-" if how == "closed" else "")]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=pipe, env=ENVIRONMENT, timeout=120
    )
    os.close(pipe)
    assert result.returncode == 0
    assert json.loads(result.stdout)["n_samples"] == gpca.load("model.npz").n_samples == 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_temporary_copy_is_neither_mapped_nor_open_afterwards(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    write(CLEAN + "x,1,,2\n")
    assert fitted("data.csv --missing mean").n_samples == 6  # Filling gaps needs the copy.
    assert {path.name for path in Path().iterdir()} == {"data.csv", "model.npz"}
    held = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
    assert str(tmp_path) not in " ".join(held) + Path("/proc/self/maps").read_text()
