"""The `gpca` command: files in, and a model, scores or a plot out.

`commands` turns flags into a `Dataset`, which gives checked rows of numbers, a chunk at a time.
`fitting`, `scores`, `pictures` and `report` use those rows. A text file becomes one in four steps:
`layout` finds its separator and header, `scan` splits it into cells, `columns` picks the features,
and `tables` reads their numbers. `summaries` then leaves out the rows that aren't data. `arrays`
and `transposed` are the other sources. When a step fails, `trial` finds the flags that would help.

This file imports none of the command's libraries, so it can say which are absent.
"""

import atexit
import gc
import importlib.util
import io
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    absent = [name for name in ("pyarrow", "typer") if not importlib.util.find_spec(name)]
    if absent:
        sys.exit(
            f"Error: The gpca command needs {', '.join(absent)}. In a checkout of gpca, run: "
            'pip install ".[cli]"'
        )
    # Imports make many objects and no garbage. Searching them took a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from gpca._cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    if sys.stderr is None:  # The caller closed it.
        sys.stderr = Path(os.devnull).open("w", errors="replace")  # noqa: SIM115
    # Unwinding removes a half-written output, which the default action would leave behind.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As nohup has it.
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    app(prog_name="gpca")
