"""The inputs, outputs and messages of the commands in `commands`."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vaetext.files import open_atomically
from vaetext.spreadsheets import escape_formula

if TYPE_CHECKING:
    import pandas as pd

STDIN = Path("-")
# A keyword argument in a message of the Python API, or a quoted excerpt of the input, which is left unchanged.
KEYWORD_PATTERN = re.compile(
    r"""(?<!\w)'[^']*'|\b(?P<name>\w+)=(?P<value>"[^"]*"|'[^']*'|vaetext\.\w+\([^)]*\)|-?\w+)?"""
)


def print_message(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def translate_keywords(message: str, option_names: Collection[str]) -> str:
    """Rewrite keyword arguments as options: format="lines" becomes --format lines, and header=False --no-header."""

    def format_option(match: re.Match[str]) -> str:
        if match["name"] not in option_names:
            return match[0]
        name, value = match["name"].replace("_", "-"), match["value"]
        if value == "False":
            return f"--no-{name}"
        if value in (None, "True"):
            return f"--{name}"
        shell_value = shlex.quote(value.strip("'\"").removeprefix("vaetext."))
        return f"--{name} {shell_value}"

    message = KEYWORD_PATTERN.sub(format_option, message)
    return re.sub(r"`(out|start)`", r"--\1", message)


@contextmanager
def translate_messages(option_names: Collection[str]) -> Iterator[None]:
    """Give the errors and warnings of the Python API in terms of the command's options."""

    def print_warning(message: Warning | str, *_: Any) -> None:
        print_message(f"Warning: {translate_keywords(str(message), option_names)}")

    with warnings.catch_warnings():
        warnings.showwarning = print_warning  # type: ignore[assignment]
        try:
            yield
        except (ValueError, TypeError, FileExistsError) as error:
            raise ValueError(translate_keywords(str(error), option_names)) from error


@contextmanager
def spool_input(path: Path | None) -> Iterator[Path]:
    """Yield `path` or, for stdin or a pipe, a temporary copy, because the readers make several passes."""
    if path is None and sys.stdin.isatty():
        raise ValueError("Give an input file, or pipe text to this command.")
    path = path or STDIN
    if path != STDIN and path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, path.name)
        with (
            nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as source,
            copy_path.open("wb") as copy,
        ):
            shutil.copyfileobj(source, copy)
        try:
            yield copy_path
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy_path), "stdin" if path == STDIN else str(path))) from error


def validate_output(path: Path | None, force: bool, *input_paths: Path | None) -> None:
    """Raise unless `path` is new or, with `force`, is a regular file that is neither an input nor part of a model."""
    if path is None:
        return
    if path.resolve().suffix == ".safetensors" or path.resolve().name in ("fit.json", "record.json", "lock"):
        raise ValueError(f"--out {path} has the name of a model's file. Choose another name.")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"--out {path} is not a regular file. Omit --out to write to stdout.")
    for input_path in input_paths:
        source = input_path if input_path and input_path != STDIN else Path("/dev/stdin")
        if source.exists() and path.samefile(source):
            raise ValueError(f"--out {path} is an input of this command. Choose another name.")
    if not force:
        raise ValueError(f"--out {path} exists. Pass --force to replace it.")


def write_output(texts: Iterable[str], path: Path | None) -> None:
    """Write `texts` in UTF-8 to stdout, or to `path`, which changes only if all of them are written."""
    with open_atomically(path.resolve()) if path else nullcontext(sys.stdout.buffer) as file:
        for text in texts:
            file.write(text.encode(errors="backslashreplace"))  # JSON can hold a lone surrogate
        file.flush()


def write_csv(frames: Iterable[pd.DataFrame], path: Path | None, raw: bool = False) -> None:
    """Write `frames` as one table. Unless `raw`, escape formulas and add the byte-order mark that Excel needs."""
    import pandas as pd

    def format_frames() -> Iterator[str]:
        for frame_index, frame in enumerate(frames):
            if frame_index == 0 and not raw and (path or not sys.stdout.isatty()):
                yield "\ufeff"
            for name in () if raw else frame.select_dtypes(exclude="number"):
                cells = list(map(escape_formula, frame[name]))  # Series.map would convert large integers to floats
                frame[name] = pd.Series(cells, frame.index, dtype=object)
            # The csv module quotes a cell for a carriage return only if the line terminator has one.
            yield frame.to_csv(header=frame_index == 0, lineterminator="\r\n")

    write_output(format_frames(), path)
