"""Run a page of the manual, or an example, and check the output that it quotes.

A page's blocks are one script. A block after the line `<!-- not run -->` is left out. The comment
in `print(...)  # expected` is what that line prints, spacing aside; `...` stands for any text.
With GPCA_SAVE_IMAGES=1, the pictures that the pages save replace those in docs/images.
"""

import ast
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs" / "images"
# These download pretrained models, so `nox -s tutorials` runs them apart from the rest.
MODEL_EXAMPLES = [
    ROOT / "examples" / f"{name}.py"
    for name in ("sentence_embeddings", "vision_features", "attention_heads")
]

BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\s*)?^(?P<indent> *)```python\b.*\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)

# One line, so that the script keeps the page's line numbers. It tags what each line prints.
RECORDER = "from _recorder import print"
RECORDER_MODULE = """
import builtins, io, json, pathlib, sys

def print(*values, **options):
    builtins.print(*values, **options)
    builtins.print(*values, **options | {"file": (text := io.StringIO())})
    with pathlib.Path(__file__).with_name("printed").open("a") as log:
        log.write(json.dumps([sys._getframe(1).f_lineno, text.getvalue()]) + "\\n")
"""


def script_of(page):
    """The page's code, each line at its own number, so that a traceback points into the page."""
    lines = [""] * (page.count("\n") + 1)
    for block in BLOCK.finditer(page):
        if not block["skip"]:
            first = page.count("\n", 0, block.start("code"))
            for number, line in enumerate(block["code"].splitlines(), first):
                lines[number] = line.removeprefix(block["indent"])
    return "\n".join(lines)


def quoted_output(script):
    """What each `print(...)  # expected` claims, by the line on which the call starts."""
    tokens = tokenize.generate_tokens(io.StringIO(script).readline)
    comments = {t.start[0]: t.string[1:] for t in tokens if t.type == tokenize.COMMENT}
    return {
        node.lineno: comments[node.end_lineno]
        for node in ast.walk(ast.parse(script))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "print"
        and node.end_lineno in comments
    }


def matches(expected, printed):
    parts = " ".join(expected.split()).split("...")
    return re.fullmatch(".*".join(map(re.escape, parts)), " ".join(printed.split())) is not None


def run(script, folder):
    """Run a script from an empty working folder. Return that, and what each line printed."""
    work, log = folder / "work", folder / "printed"
    work.mkdir()
    log.touch()
    (folder / "_recorder.py").write_text(RECORDER_MODULE)
    (folder / "page.py").write_text(RECORDER + script, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, str(folder / "page.py")],
        cwd=work,
        env=os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    printed = {}
    for line, text in map(json.loads, log.read_text().splitlines()):
        printed[line] = printed.get(line, "") + text
    return work, printed


def wrong_quotes(script, printed):
    return [
        f"line {line}: the page says {expected.strip()!r}, and it prints {printed.get(line)!r}"
        for line, expected in quoted_output(script).items()
        if line not in printed or not matches(expected, printed[line])
    ]


def page_of(path):
    """A page, or an example as a page of one block."""
    text = path.read_text(encoding="utf-8")
    return f"```python\n{text}```\n" if path.suffix == ".py" else text


def check_page(page, folder):
    """Run a page, check its quotes and its pictures, and return what each line printed."""
    script = script_of(page)
    work, printed = run(script, folder)
    wrong = wrong_quotes(script, printed)
    assert not wrong, "\n".join(wrong)
    shown = re.findall(r"\]\(images/([^)]+)\)", page)
    assert [name for name in shown if not (work / name).exists()] == [], "shown but never saved"
    if os.environ.get("GPCA_SAVE_IMAGES"):
        IMAGES.mkdir(exist_ok=True)
        for name in shown:
            shutil.copy(work / name, IMAGES)
    return printed
