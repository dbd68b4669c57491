"""The six corpora of the two papers, the Penn Treebank, and a reader for your own text."""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from vaetext.corpora import caching, download, natural, samples, sources, toy, village
from vaetext.corpora.sentences import EOS, PAD, Corpus, Pairs, Sentences, Split, Vocabulary
from vaetext.corpora.text import own_corpus

__all__ = ["EOS", "NAMES", "PAD", "Corpus", "Pairs", "Sentences", "Split", "Vocabulary", "corpus", "own_corpus"]

TOYS = {"toy1": toy.generate_toy1, "toy2": toy.generate_toy2}
NAMES = (*TOYS, *natural.READERS)
SUBSET_SIZES = {"train": 3000, "valid": 200, "test": 500}


def corpus(name: str, small: bool = False) -> Corpus:
    """Return a corpus by name, read from the directory VAETEXT_DATA if that is set and downloaded otherwise.

    `small` gives a few thousand sentences, for smoke tests. It never downloads.
    """
    if name == "village":  # the example text of notebook 09, which belongs to neither paper
        return village.build_corpus()
    if name == "snli_subset":  # notebook 10's, of the size of a user's text
        return _select_subset("snli", small, os.environ.get("VAETEXT_DATA"))
    if name not in NAMES:
        raise ValueError(f"Unknown corpus {name!r}; the corpora are {', '.join(NAMES)}.")
    if name in TOYS:
        return _generate_toy(name, small)
    return _load_natural(name, small, os.environ.get("VAETEXT_DATA"))


def count_raw_snli_words() -> Counter[str]:
    """Count the word tokens in SNLI's files, including the punctuation that `corpus("snli")` removes."""
    return _count_raw_snli_words(os.environ.get("VAETEXT_DATA"))


@cache
def _count_raw_snli_words(data_directory: str | None) -> Counter[str]:
    return natural.count_snli_words(_find_or_download("snli", data_directory))


def _find_or_download(name: str, data_directory: str | None) -> list[Path]:
    directory = Path(data_directory, name).expanduser() if data_directory else download.download_corpus(name)
    return sources.find_split_paths(name, directory)


@cache
def _generate_toy(name: str, small: bool) -> Corpus:
    full = TOYS[name]()
    if not small:
        return full
    train_indices = np.arange(3000)  # an index array copies the rows, where a slice would keep the full corpus alive
    held_out_indices = np.arange(300)
    return Corpus(
        name, full.train[train_indices], full.valid[held_out_indices], full.test[held_out_indices], "small sample"
    )


@cache
def _load_natural(name: str, small: bool, data_directory: str | None) -> Corpus:
    if small and not data_directory:
        with tempfile.TemporaryDirectory() as directory:
            samples.write_sample(name, Path(directory))
            paths = sources.find_split_paths(name, Path(directory))
            return replace(natural.read_corpus(name, paths, small), note="generated sample")
    paths = _find_or_download(name, data_directory)
    if small:
        return replace(natural.read_corpus(name, paths, small), note="small sample")
    return caching.load_corpus(name, paths)


@cache
def _select_subset(name: str, small: bool, data_directory: str | None) -> Corpus:
    """Return disjoint random samples of a corpus's training sentences, read as a user's text is."""
    sentences = _load_natural(name, small, data_directory).train.target
    sizes = np.array(list(SUBSET_SIZES.values())) // (20 if small else 1)
    indices = np.random.RandomState(0).permutation(len(sentences))  # unlike a Generator's, this stream never changes
    samples = [list(sentences[split_indices]) for split_indices in np.split(indices, sizes.cumsum())[:-1]]
    subset = own_corpus(dict(zip(SUBSET_SIZES, samples, strict=True)), tokenizer="words")
    return replace(subset, name=f"{name}_subset", note=f"{sizes[0]:,} training sentences")
