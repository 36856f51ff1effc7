"""The `gpca` command. This file imports none of its libraries, so it can say which are absent."""

import importlib.util
import io
import signal
import sys


def main() -> None:
    absent = [name for name in ("duckdb", "pyarrow", "typer") if not importlib.util.find_spec(name)]
    if absent:
        sys.exit(
            f"Error: The gpca command needs {', '.join(absent)}. In a checkout of gpca, run: "
            'pip install ".[cli]"'
        )
    from gpca._cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    # Unwinding removes the temporary files, which the default action would leave behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="gpca")
