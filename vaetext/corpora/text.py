"""Reading a user's text as a corpus. `Corpus.note` reports every line that was dropped."""

from __future__ import annotations

import os
import zlib
from array import array
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, repeat
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from vaetext.corpora import splits, subwords
from vaetext.corpora.counting import BATCH_SIZE, TokenCounter
from vaetext.corpora.layout import LayoutError, reject_numbers, reject_tokenized_text, sample_texts
from vaetext.corpora.sentences import Corpus, Pairs, Sentences, Vocabulary
from vaetext.corpora.splits import DROPPED, SPLIT_NAMES, TRAIN, VALID
from vaetext.corpora.tokenizers import TOKENIZERS

if TYPE_CHECKING:
    import pandas as pd

Text = str | os.PathLike[str] | Iterable[Any]  # a path, a DataFrame, sentences, pairs, or a dictionary of splits

TOKENIZER_KINDS = ("words", "whitespace", "subwords", "characters")
DEFAULT_MAX_WORDS = 60
PREPARED_MAX_WORDS = 200  # for given splits and tokenized text, whose published counts include every line
MAX_CHARACTERS_PER_WORD = 10  # bounds the token count of text without spaces
MAX_VOCABULARY_SIZE = 20_000
MIN_SENTENCES = 40
MIN_PROMPTS = 20


@dataclass(frozen=True)
class TokenizerOptions:
    kind: str = "words"
    lowercase: bool = True
    max_words: int = DEFAULT_MAX_WORDS
    vocabulary_size: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in TOKENIZER_KINDS:
            raise ValueError(f"tokenizer must be one of {', '.join(TOKENIZER_KINDS)}, not {self.kind!r}.")
        for name, value in (("max_words", self.max_words), ("vocabulary_size", self.vocabulary_size)):
            if value is not None and not (isinstance(value, Real) and value >= 1):
                raise ValueError(f"{name} must be at least 1, not {value!r}.")

    @property
    def has_pieces(self) -> bool:
        return self.kind in subwords.MODEL_TYPES

    @property
    def stored_name(self) -> str:
        """The key in `TOKENIZERS` of the function that splits the text into words."""
        name = "any_script" if self.kind == "words" else "whitespace"
        return name if self.lowercase else f"{name}_cased"


@dataclass
class TokenizedRows:
    """Every row that was read. Each array has one element for each row."""

    counters: list[TokenCounter]  # one for each side
    source_hashes: np.ndarray  # of the sentence or the prompt
    row_hashes: np.ndarray  # of all sides
    is_blank: np.ndarray
    is_too_long: np.ndarray
    is_kept: np.ndarray


def own_corpus(
    text: Text,
    *,
    encoding: str = "utf-8",
    format: str | None = None,
    column: Any = None,
    label: Hashable = None,
    header: bool | None = None,
    delimiter: str | None = None,
    segment: bool = False,
    tokenizer: str | None = None,
    lowercase: bool | None = None,
    max_words: int | None = None,
    vocabulary_size: int | None = None,
    seed: int = 0,
) -> Corpus:
    """Read a text file, a table, sentences or (prompt, reply) pairs; or a dictionary of those, by split name.

    `seed` chooses the rows that are held out. docs/data.md describes the other options.
    """
    import pandas as pd

    from vaetext.corpora.rows import ReaderOptions, get_source_name, get_text_columns, read_rows

    has_given_splits = isinstance(text, Mapping)
    kind = "subwords" if tokenizer is None else tokenizer
    if max_words is None:
        max_words = PREPARED_MAX_WORDS if has_given_splits or kind == "whitespace" else DEFAULT_MAX_WORDS
    options = TokenizerOptions(kind, kind == "words" if lowercase is None else lowercase, max_words, vocabulary_size)
    reader_options = ReaderOptions(encoding, format, column, label, header, delimiter, segment)

    sources = order_given_splits(text) if isinstance(text, Mapping) else {TRAIN: text}
    frames = [read_rows(source, reader_options) for source in sources.values()]
    source_name = get_source_name(sources[TRAIN])
    if tokenizer is None and isinstance(sources[TRAIN], str | os.PathLike):
        for texts in get_text_columns(frames[0]):
            reject_tokenized_text(texts, source_name)
    if tokenizer is None and column is not None:
        for texts in get_text_columns(frames[0]):
            reject_numbers(texts, source_name)
    for split_index, frame in zip(sources, frames, strict=True):
        if has_given_splits and (frame.empty or list(frame) != list(frames[0])):
            raise ValueError(f"The {SPLIT_NAMES[split_index]} split is empty, or mixes pairs with train's sentences.")
    given_indices = np.repeat(np.array(list(sources), np.int8), list(map(len, frames)))
    rows = pd.concat(frames)
    del frames
    corpus = build_corpus(rows, given_indices, options, source_name, seed)
    if tokenizer not in (None, "words") or lowercase is False or has_given_splits:
        return corpus
    legacy_options = replace(options, kind="words", lowercase=True)
    return replace(corpus, build_legacy=partial(build_legacy_corpus, get_text_columns(rows), legacy_options, seed))


def order_given_splits(text: Mapping) -> dict[int, Any]:
    """Return the source of each given split by its index, train first."""
    indices = {name: index for index, name in enumerate(SPLIT_NAMES)} | {"validation": VALID, "dev": VALID}
    sources = {indices[name]: source for name, source in text.items() if name in indices}
    if len(sources) != len(text) or TRAIN not in sources:
        raise ValueError(
            f'A dictionary gives splits, with the keys "train" and optionally "valid" and "test", not '
            f"{list(text)!r:.200}. For a dictionary of columns, pass pandas.DataFrame(text) and column=."
        )
    return dict(sorted(sources.items(), key=lambda item: item[0]))


def build_corpus(
    rows: pd.DataFrame, given_indices: np.ndarray, options: TokenizerOptions, source_name: str, seed: int
) -> Corpus:
    """`given_indices` is the split of each row. Splits without rows are held out from train."""
    from vaetext.corpora.rows import get_text_columns

    columns = get_text_columns(rows)
    tokenized = tokenize_rows(columns, options, source_name)
    is_kept = tokenized.is_kept
    for split_index in np.setdiff1d(given_indices, given_indices[is_kept]):
        raise ValueError(f"The {SPLIT_NAMES[split_index]} split has no row within max_words={options.max_words}.")
    source_hashes = tokenized.source_hashes
    validate_distinct_counts(tokenized, is_kept & (given_indices == TRAIN), source_name)
    split_indices = np.full(len(rows), DROPPED, np.int8)
    split_indices[is_kept] = splits.complete_splits(given_indices[is_kept], source_hashes[is_kept], seed)
    split_rows = [rows[split_indices == index] for index in range(len(SPLIT_NAMES))]

    sides = []  # sides[side_index][split_index]
    for name in rows.columns.drop("label", errors="ignore"):
        counters = tokenized.counters.pop(0).partition(split_indices)  # popping frees the undivided counter
        side_rows = [frame.filter([name, "label"]).rename(columns={name: "text"}) for frame in split_rows]
        if options.has_pieces:
            side = encode_pieces(counters, [frame["text"].tolist() for frame in side_rows], options)
        else:
            side = encode_words(counters, options)
        for sentences, frame in zip(side, side_rows, strict=True):
            sentences.rows = frame
        sides.append(side)

    corpus = assemble_corpus(sides, tokenized, options)
    is_overlap = np.isin(source_hashes[split_indices > TRAIN], source_hashes[split_indices == TRAIN])
    if overlap_count := is_overlap.sum():
        corpus = replace(corpus, note=f"{corpus.note}; {overlap_count:,} held-out rows also occur in train")
    return corpus


def build_legacy_corpus(columns: list[list[str]], options: TokenizerOptions, seed: int) -> Corpus:
    """Return the corpus that version 0.1 made of these sentences or pairs. Its saved runs name that fingerprint."""
    tokenized = tokenize_rows(columns, options, "The list")
    split_indices = np.full(len(tokenized.is_kept), DROPPED, np.int8)
    split_indices[tokenized.is_kept] = splits.assign_legacy_splits(tokenized.row_hashes[tokenized.is_kept], seed)
    sides = [encode_words(counter.partition(split_indices), options) for counter in tokenized.counters]
    return assemble_corpus(sides, tokenized, options)


def tokenize_rows(columns: list[list[str]], options: TokenizerOptions, source_name: str) -> TokenizedRows:
    """Split each side of each row into words. Rows are kept unless they have a blank side or are too long."""
    counters = [TokenCounter() for _ in columns]
    side_hashes = []
    character_counts = np.full(len(columns[0]), len(columns) - 1)  # the newlines between the sides
    initial_hashes: Iterator[int] = repeat(0)
    for counter, texts in zip(counters, columns, strict=True):
        hashes, lengths = array("I"), array("I")
        for batch in batched(map(TOKENIZERS[options.stored_name], texts), BATCH_SIZE):
            counter.add_sentences(batch)
            normalized_texts = list(map(" ".join, batch))
            encoded_texts = [text.encode(errors="replace") for text in normalized_texts]
            hashes.extend(map(zlib.crc32, encoded_texts, initial_hashes))
            lengths.extend(map(len, normalized_texts))
        character_counts += lengths
        side_hashes.append(np.asarray(hashes))
        initial_hashes = map(partial(zlib.crc32, b"\n"), hashes)  # a pair's hash is that of "prompt\nreply"

    word_counts = np.array([counter.lengths for counter in counters])  # (side, row)
    is_too_long = word_counts.max(0) > options.max_words
    if options.has_pieces:
        is_too_long |= character_counts > options.max_words * MAX_CHARACTERS_PER_WORD * len(columns)
    is_blank = ~word_counts.any(0)
    row_count = np.count_nonzero(~is_blank)
    if not row_count:
        raise ValueError(f"{source_name} is empty: it contains no sentences.")
    if is_too_long.sum() > row_count / 3:
        raise ValueError(
            f"{source_name} seems to contain paragraphs: {is_too_long.sum():,} of {row_count:,} lines are too long "
            f"for max_words={options.max_words}. "
            "Pass segment=True to split them into sentences, or a larger max_words= to keep them whole."
        )
    if not options.has_pieces and row_count >= MIN_SENTENCES:
        reject_single_words(columns, source_name)
    is_kept = word_counts.all(0) & ~is_too_long
    return TokenizedRows(counters, side_hashes[0], side_hashes[-1], is_blank, is_too_long, is_kept)


def reject_single_words(columns: list[list[str]], source_name: str) -> None:
    samples = [sample_texts(texts) for texts in columns]
    if all(sum(len(text.split()) < 2 for text in sample) > 0.9 * len(sample) for sample in samples):
        raise LayoutError(
            f"{source_name} has a single word in nearly every line, such as {samples[0][0]!r:.60}. "
            'Separate the words with spaces, or pass tokenizer="characters" or tokenizer="subwords".'
        )


def validate_distinct_counts(tokenized: TokenizedRows, is_train: np.ndarray, source_name: str) -> None:
    for unit, hashes, minimum in (
        ("sentences", tokenized.row_hashes, MIN_SENTENCES),
        ("prompts", tokenized.source_hashes, MIN_PROMPTS),
    ):
        distinct_count = len(np.unique(hashes[is_train]))
        if distinct_count < minimum:
            raise ValueError(f"{source_name} has too few {unit}: {distinct_count} distinct ones, of {minimum} needed.")


def encode_words(counters: list[TokenCounter], options: TokenizerOptions) -> list[Sentences]:
    vocabulary = build_vocabulary(counters[TRAIN], options)
    return [counter.to_sentences(vocabulary) for counter in counters]


def encode_pieces(
    counters: list[TokenCounter], split_texts: list[list[str]], options: TokenizerOptions
) -> list[Sentences]:
    train_texts = split_texts[TRAIN]
    vocabulary = subwords.train_vocabulary(train_texts, options.kind, options.stored_name, options.vocabulary_size)
    # A subword starts with its space, so words encode independently, unless they contain SentencePiece's space.
    if options.kind == "subwords" and not any("▁" in word for word in counters[TRAIN].word_indices):
        return vocabulary.encode_counters(counters)
    return [vocabulary.encode_corpus(texts) for texts in split_texts]


def build_vocabulary(train: TokenCounter, options: TokenizerOptions) -> Vocabulary:
    """By default, words that occur once become <unk>, unless they are over a quarter of the tokens."""
    word_counts = train.count_words()
    has_many_singletons = np.count_nonzero(word_counts == 1) > word_counts.sum() / 4
    min_count = 1 if options.vocabulary_size is not None or has_many_singletons else 2
    max_size: int | None = options.vocabulary_size or MAX_VOCABULARY_SIZE
    if options.kind == "whitespace" and "<unk>" in train.word_indices:
        unknown_index = train.word_indices["<unk>"]
        if word_counts[unknown_index]:  # the text's author has chosen its vocabulary
            min_count, max_size = 1, options.vocabulary_size
        word_counts[unknown_index] = 0
    return Vocabulary(train.rank_words(word_counts, min_count)[:max_size], options.stored_name)


def assemble_corpus(sides: list[list[Sentences]], tokenized: TokenizedRows, options: TokenizerOptions) -> Corpus:
    """`sides` holds the splits of each side. Without a test split, valid takes its role."""
    train, *held_out = sides[0]
    vocabulary_sizes = " and ".join(f"{len(side[TRAIN].vocabulary.words):,}" for side in sides)
    limit = f"{options.max_words} words"
    if options.has_pieces:
        limit += f" or {options.max_words * MAX_CHARACTERS_PER_WORD:,} characters"
    clauses = [
        f"{np.sum(~tokenized.is_blank):,} {'lines' if len(sides) == 1 else 'pairs'} read",
        f"{tokenized.is_too_long.sum():,} left out as too long (over {limit})",
    ]
    if empty_side_count := np.sum(~(tokenized.is_blank | tokenized.is_too_long | tokenized.is_kept)):
        clauses.append(f"{empty_side_count:,} left out for an empty side")
    clauses.append(f"{len(train):,} to train on and {sum(map(len, held_out)):,} held out")
    if options.has_pieces:
        clauses.append(f"vocabulary of {vocabulary_sizes} {options.kind} and bytes")
    else:
        all_splits = [split for side in sides for split in side]
        unknown_count = sum(np.count_nonzero(split.ids == split.vocabulary.unknown_id) for split in all_splits)
        word_count = sum(split.lengths.sum() for split in all_splits)
        clauses.append(f"vocabulary of {vocabulary_sizes} words")
        clauses.append(f"{unknown_count / word_count:.1%} of the words are unknown")
    corpus_splits: list[Sentences] | list[Pairs] = sides[0] if len(sides) == 1 else list(map(Pairs, *sides))
    return Corpus("own", corpus_splits[0], corpus_splits[1], corpus_splits[-1], "; ".join(clauses))
