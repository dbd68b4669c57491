"""The project's directories, atomic writes, and errors that name a damaged file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` in one step if the block succeeds: a reader sees the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with open_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def delete_temporary_files(directory: Path, *names: str) -> None:
    """Delete what a killed `write_atomically` left of the files `names`. The caller must hold the directory's lock."""
    for name in names:
        for path in directory.glob(f".{name}.*.part"):
            if path.suffixes[-2].removeprefix(".").isdigit():  # the writer's process id
                path.unlink()


@contextmanager
def wrap_load_errors(path: Path, advice: str = "") -> Iterator[None]:
    """Convert any error caused by the content of `path` into a ValueError that names it."""
    try:
        yield
    except (OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        message = f"{path} is damaged, or was not written by this version of vaetext ({cause}). {advice}"
        raise ValueError(message.rstrip()) from error


def get_bundled_directory(name: str) -> Path:
    """Return the project's `data` or `notebooks` directory: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def get_default_output_directory() -> Path:
    """Return `output` at the root of the checkout, from anywhere inside it; otherwise in the working directory."""
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if (directory / "vaetext" / "lab.py").is_file():
            return directory / "output"
    return working_directory / "output"
