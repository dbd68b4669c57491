"""Opening a user's text file, compressed or not, within the size limits."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

MAX_BYTES = 10**9
MAX_LINES = 10**7
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open `path`, decompressing it as its suffix says."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(find_only_member(archive)) as file:
            yield file
    else:
        with import_module(COMPRESSION_MODULES.get(suffix, "io")).open(path, "rb") as file:
            yield file


def find_only_member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise ValueError(f"it contains {len(names)} files. Extract the one to read.")
    return names[0]


def get_content_suffix(path: Path) -> str:
    """Return the lower-case suffix of the decompressed file: .csv for reviews.CSV.gz."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            path = Path(find_only_member(archive))
    elif path.suffix.lower() in COMPRESSION_MODULES:
        path = path.with_suffix("")
    return path.suffix.lower()


def validate_file(path: Path) -> None:
    """Raise unless `path` exists, decompresses, and is then within the size limits."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises when given a whole text as a name)
        raise FileNotFoundError(f"There is no file {str(path)!r:.200}. Give a file's path, or a list of sentences.")
    byte_count = line_count = 0
    try:
        with open_binary(path) as file:
            while byte_count <= MAX_BYTES and (block := file.read(2**20)):
                byte_count += len(block)
                line_count += max(block.count(b"\r"), block.count(b"\n"))
    except PermissionError:
        raise
    except Exception as error:  # each decompressor has its own classes
        raise ValueError(f"{path} cannot be read as a {path.suffix} file: {error}") from error
    if byte_count > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. Use a sample of its lines.")
    if line_count > MAX_LINES:
        raise ValueError(f"{path} has more than the limit of {MAX_LINES:,} lines. Use a sample of them.")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open `path` as text without a byte-order mark. Decoding errors name the file and the option."""
    try:
        is_utf8 = "é".encode(encoding, "replace") == "é".encode()  # under any of its aliases
    except LookupError as error:
        raise ValueError(f'encoding="{encoding}" names no text encoding, so {path} cannot be read.') from error
    try:
        with open_binary(path) as file:
            yield io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding)
    except UnicodeError as error:
        cause = getattr(error, "reason", error)  # without a decoding error's offset, which is relative to a buffer
        raise ValueError(
            f"{path} is not {encoding} text ({cause}): it is a binary file, or has another encoding. "
            'Save it as plain UTF-8, or name its encoding, as in encoding="cp1252" or encoding="utf-16".'
        ) from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of `path`, with their newlines."""
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(file, 1):
            if "\0" in line:
                raise UnicodeError(f"null character in line {line_number:,}")
            yield line
