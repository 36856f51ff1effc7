"""Errors and warnings: one message each on standard error, in terms of the command's flags."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

# The library's advice names Python arguments.
_AS_FLAGS = {
    r"^In batch \d+: ": "",
    r"^X (has|holds|is)\b": r"The data \1",
    r"\bat batch (\d+),": r"at file \1 (counting from 0),",
    r",? with solver='auto'": "",
    r"\bn_components=": "-k ",
    r"\bn_components\b": "-k",
    r"\b(missing|scale|device|tol)='([\w:]+)'": r"--\1 \2",
    r"\b(device|tol)=": r"--\1 ",
    r"\blarger tol\b": "larger --tol",
    r"Pass solver='auto' or a direct solver if memory allows, ": "Pass ",
    r"None for all, |None, ": "",
    r" Use gpca\.Moments\.load\.": "",
}
_EXPECTED = (ValueError, TypeError, OSError, MemoryError, duckdb.Error, pa.ArrowException)


class Refusal(Exception):
    """Bad input, with a message that is shown as it is."""


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Print each distinct warning once, and turn an error into a message and exit status 1."""
    said: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if (text := _with_flags(str(message))) not in said:
            said.add(text)
            _say("Warning", text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise  # Typer ends quietly, as a command piped to `head` should.
        except (Refusal, *_EXPECTED) as error:
            _say("Error", str(error) if isinstance(error, Refusal) else describe(error))
            raise SystemExit(1) from None


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer columns or a smaller -k."
    return _with_flags(str(error).partition("\n")[0])


def printable(text: object) -> str:
    """Text from a file, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def quoted(value: str) -> str:
    return repr(value if len(value) <= 60 else value[:57] + "...")


def listing(names: Sequence[object], most: int = 40) -> str:
    shown = [printable(name) for name in names]
    if len(shown) > most:
        shown[most - 2 : -1] = [f"... ({len(shown) - most + 1:,} more)"]
    return ", ".join(shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _with_flags(message: str) -> str:
    for pattern, replacement in _AS_FLAGS.items():
        message = re.sub(pattern, replacement, message)
    return message


def _say(kind: str, message: str) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)
