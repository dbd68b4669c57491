"""Finding a corpus's files and reading their lines, whether plain, compressed or inside the official archive."""

import hashlib
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Any

SPLITS = ("train", "valid", "test")
OFFICIAL_FILE_PATTERNS = {
    "cbt": ["cbt_{}.txt", "CBTest.tgz"],
    "wiki": [],
    "ptb": ["ptb.{}.txt"],
    "snli": ["snli_1.0_{}.jsonl", "snli_1.0_{}.txt", "snli_1.0.zip"],
    "dailydialog": ["{}.zip", "dialogues_{}.txt", "ijcnlp_dailydialog.zip"],
}
OFFICIAL_SPLIT_NAMES = {("snli", "valid"): "dev", ("dailydialog", "valid"): "validation"}
READ_ERRORS = (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "vaetext")
    return Path(os.environ.get("VAETEXT_CACHE") or default).expanduser()


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_official_split_name(name: str, split: str) -> str:
    return OFFICIAL_SPLIT_NAMES.get((name, split), split)


def get_file_names(name: str, split: str) -> list[str]:
    """Return the names of the files that may hold `split` of the corpus `name`, in order of preference."""
    official_split = get_official_split_name(name, split)
    plain_names = [] if name == "dailydialog" else [f"{split}.txt.xz", f"{split}.txt"]
    return plain_names + [pattern.format(official_split) for pattern in OFFICIAL_FILE_PATTERNS[name]]


def find_split_paths(name: str, directory: Path) -> list[Path]:
    """Return the file in `directory` for each of `SPLITS`."""
    paths = []
    for split in SPLITS:
        file_names = get_file_names(name, split)
        existing_names = [file_name for file_name in file_names if (directory / file_name).is_file()]
        if not existing_names:
            raise FileNotFoundError(
                f"The {name} corpus has no {split} file in {directory}: expected one of {', '.join(file_names)}. "
                "Correct VAETEXT_DATA, or unset it to download the corpus."
            )
        paths.append(directory / existing_names[0])
    return paths


def read_lines(name: str, split: str, path: Path) -> Iterator[str]:
    """Yield the non-blank lines of one split."""
    try:
        with ExitStack() as stack:
            open_file: Callable[..., Any] = lzma.open if path.suffix == ".xz" else open
            stream = stack.enter_context(open_file(path, "rb"))
            member = open_member(stream, path.name, get_file_names(name, split), stack)
            if member is None:
                raise OSError(f"the archive contains no {split} file")
            lines = stack.enter_context(io.TextIOWrapper(member, "utf-8-sig"))
            yield from filter(str.strip, lines)
    except READ_ERRORS as error:
        raise ValueError(f"{path} cannot be read ({error}). Replace it with an intact copy.") from error


def open_member(stream: IO[bytes], file_name: str, member_names: list[str], stack: ExitStack) -> IO[bytes] | None:
    """Open the first member of an archive that is in `member_names`. A file that is no archive is returned as it is."""
    if file_name.endswith(".zip"):
        zip_archive = stack.enter_context(zipfile.ZipFile(stream))
        for member_path in zip_archive.namelist():
            if PurePosixPath(member_path).name in member_names:  # DailyDialog's archives are nested
                return open_member(zip_archive.open(member_path), member_path, member_names, stack)
        return None
    if file_name.endswith(".tgz"):
        tar_archive = stack.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
        for member in tar_archive:
            if PurePosixPath(member.name).name in member_names:
                return tar_archive.extractfile(member)
        return None
    return stream
