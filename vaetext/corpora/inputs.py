"""Validating and encoding the sentences that a user passes to a trained model."""

import os
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np

from vaetext.corpora.sentences import Pairs, Sentences, Split, Vocabulary, get_sides
from vaetext.corpora.subwords import SubwordVocabulary
from vaetext.corpora.tokenizers import tokenize_whitespace

MAX_SENTENCE_WORDS = 1000
MAX_SENTENCE_PIECES = 10_000
TEXT_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".gz", ".bz2", ".xz", ".zst", ".zip")


def read_if_path(text: Any, **reader_options: Any) -> Any:
    """Return the non-blank sentences or pairs of a file, or of any input if there are `reader_options`; or else `text`.

    A string is a path if that file exists or if it has a text file's suffix, so that a misspelled name is an error.
    """
    from vaetext.corpora.rows import ReaderOptions, get_text_columns, read_rows

    options = ReaderOptions(**reader_options)
    if isinstance(text, str):
        exists = os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113 (pathlib raises on some sentences)
        if not exists and not text.endswith(TEXT_FILE_SUFFIXES):
            text = [text]
    is_file_or_table = isinstance(text, str | os.PathLike) or hasattr(text, "columns")
    if not is_file_or_table and options == ReaderOptions(options.encoding):
        return text
    columns = get_text_columns(read_rows(text, options))
    if len(columns) == 2:
        return list(zip(*columns, strict=True))
    return [sentence for sentence in columns[0] if sentence.strip()]


def count_input_words(sentences: Sentences | list[str]) -> int:
    """Count the whitespace-separated words of `sentences`, before tokenization if that text is known."""
    if isinstance(sentences, Sentences) and sentences.rows is not None:
        sentences = sentences.rows["text"].tolist()
    elif isinstance(sentences, Sentences) and not isinstance(sentences.vocabulary, SubwordVocabulary):
        return int(sentences.lengths.sum())
    return sum(len(tokenize_whitespace(sentence, lowercase=False)) for sentence in sentences)


def to_list(text: Any) -> list:
    if not isinstance(text, Iterable) or isinstance(text, Mapping) or hasattr(text, "columns"):  # these give their keys
        raise TypeError(f"Give a list of sentences, or a split such as corpus.test, not a {type(text).__name__}.")
    return [text] if isinstance(text, str) else list(text)


def is_too_long(sentence: str, vocabulary: Vocabulary) -> bool:
    max_length = MAX_SENTENCE_PIECES if isinstance(vocabulary, SubwordVocabulary) else MAX_SENTENCE_WORDS
    return len(sentence) > MAX_SENTENCE_WORDS and bool(vocabulary.encode(sentence).lengths[0] > max_length)


def encode_sentences(text: Any, vocabulary: Vocabulary) -> Sentences:
    if isinstance(text, Sentences):
        return vocabulary.encode(text)
    sentences = to_list(text)
    for index, sentence in enumerate(sentences):  # checked one by one, before all rows are padded to the longest
        if isinstance(sentence, str) and is_too_long(sentence, vocabulary):
            limit = f"{MAX_SENTENCE_WORDS:,} words, or {MAX_SENTENCE_PIECES:,} subwords or characters"
            raise ValueError(f"Sentence {index:,} is over the limit of {limit}. Split it.")
    return vocabulary.encode(sentences)


def encode_pairs(pairs: Any, source_vocabulary: Vocabulary, target_vocabulary: Vocabulary) -> Pairs:
    if isinstance(pairs, Pairs):
        return Pairs(source_vocabulary.encode(pairs.source), target_vocabulary.encode(pairs.target))
    pairs = to_list(pairs)
    if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in pairs):
        raise TypeError("A dialogue model is evaluated on a list of (prompt, reply) pairs.")
    prompts = encode_sentences([prompt for prompt, _ in pairs], source_vocabulary)
    replies = encode_sentences([reply for _, reply in pairs], target_vocabulary)
    return Pairs(prompts, replies)


def drop_blank_rows(split: Split) -> Split:
    """Drop the sentences without tokens and the pairs with such a side, as `own_corpus` does. One row must remain."""
    is_kept = np.all([side.lengths > 0 for side in get_sides(split)], axis=0)
    if not is_kept.any():
        raise ValueError("Give at least one sentence that is not blank.")
    if is_kept.all():
        return split
    # Indexing would pad all rows to the longest, which `encode` avoids.
    sides = [side.vocabulary.encode(compress(side, is_kept)) for side in get_sides(split)]
    return sides[0] if len(sides) == 1 else Pairs(*sides)
