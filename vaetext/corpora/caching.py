"""The disk cache of tokenized corpora and word vectors. It holds plain arrays and JSON, never a pickle."""

import hashlib
import io
import json
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vaetext.corpora import natural, sources
from vaetext.corpora.sentences import Corpus, Pairs, Sentences, Vocabulary, get_sides
from vaetext.files import wrap_load_errors, write_atomically

Arrays = dict[str, Any]  # the members of an .npz file

CORPUS_VERSION = 2  # part of the cache key: increment it when a reader or a tokenizer changes


def load_or_compute[T](path: Path, compute_arrays: Callable[[], Arrays], parse_arrays: Callable[[Arrays], T]) -> T:
    """Parse the arrays cached in `path`. If the file is missing, or damaged (a warning), compute and cache them."""
    if path.is_file():
        try:
            with wrap_load_errors(path):
                return parse_arrays(read_arrays(path))
        except (OSError, ValueError) as error:
            warnings.warn(f"Rebuilding a cache file: {error}", stacklevel=2)
    arrays = compute_arrays()
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    with suppress(OSError):  # a read-only or full disk only costs time
        write_atomically(path, buffer.getvalue())
    return parse_arrays(arrays)


def read_arrays(path: Path) -> Arrays:
    """Read an .npz file. numpy verifies a member's CRC only if it reads to the end, so all are verified first."""
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise ValueError(f"checksum mismatch in {member}")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def load_corpus(name: str, paths: list[Path]) -> Corpus:
    """Return the corpus in the split files `paths`, through a cache that is keyed on their content."""
    checksums = {path: sources.compute_sha256(path) for path in set(paths)}  # one archive may hold all three splits
    key_parts = [CORPUS_VERSION, *(checksums[path] for path in paths)]
    key = hashlib.sha256(json.dumps(key_parts).encode()).hexdigest()[:16]
    cache_path = sources.get_cache_directory() / f"{name}-{key}.npz"
    return load_or_compute(cache_path, lambda: serialize_corpus(natural.read_corpus(name, paths)), deserialize_corpus)


def serialize_corpus(corpus: Corpus) -> Arrays:
    """Return the untruncated ids of each side of each split, and a JSON header with their truncated widths."""
    splits = [split for split in (corpus.train, corpus.valid, corpus.test, corpus.overlap) if split is not None]
    sides = [side for split in splits for side in get_sides(split)]
    header = {
        "name": corpus.name,
        "note": corpus.note,
        "vocabularies": [side.vocabulary.to_dict() for side in get_sides(corpus.train)],
        "widths": [side.ids.shape[1] for side in sides],
    }
    arrays = {f"arr_{index}": side.whole.ids for index, side in enumerate(sides)}
    arrays["about"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return arrays


def deserialize_corpus(arrays: Arrays) -> Corpus:
    header = json.loads(arrays["about"].tobytes())
    vocabularies = [Vocabulary.from_dict(stored) for stored in header["vocabularies"]]
    sides = []
    for index, width in enumerate(header["widths"]):
        vocabulary = vocabularies[index % len(vocabularies)]
        sides.append(Sentences(arrays[f"arr_{index}"], vocabulary).truncate(width - 1))
    if len(vocabularies) == 1:
        return Corpus(header["name"], sides[0], sides[1], sides[2], header["note"])
    train, valid, test, overlap = map(Pairs, sides[::2], sides[1::2])
    return Corpus(header["name"], train, valid, test, header["note"], overlap)
