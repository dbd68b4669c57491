"""Converting words to ids in one pass, before the vocabulary is known."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import batched, chain, count

import numpy as np

from vaetext.corpora.sentences import Sentences, Vocabulary, unflatten_ids

BATCH_SIZE = 256  # sentences


class TokenCounter:
    """Sentences whose words are indexed in order of first occurrence. Each token takes four bytes."""

    def __init__(self, word_indices: dict[str, int] | None = None) -> None:
        self.word_indices = defaultdict(count().__next__) if word_indices is None else word_indices
        self.tokens = array("i")  # the word indices of all sentences, concatenated
        self.lengths = array("i")

    def add_sentences(self, sentences: Sequence[list[str]]) -> None:
        indices = map(self.word_indices.__getitem__, chain.from_iterable(sentences))
        self.tokens.frombytes(np.fromiter(indices, np.intc).tobytes())
        self.lengths.extend(map(len, sentences))

    def partition(self, split_indices: np.ndarray) -> list[TokenCounter]:
        """Return the sentences of each split, with the same word indices. A negative split index drops a sentence."""
        counters = [TokenCounter(self.word_indices) for _ in range(split_indices.max() + 1)]
        token_split_indices = np.repeat(split_indices, self.lengths)
        for index, counter in enumerate(counters):
            counter.tokens.frombytes(np.asarray(self.tokens)[token_split_indices == index].data.cast("B"))
            counter.lengths.frombytes(np.asarray(self.lengths)[split_indices == index].tobytes())
        return counters

    def count_words(self, max_length: int | None = None) -> np.ndarray:
        """Return the frequency of each word index, within the first `max_length` words of each sentence if given."""
        tokens = np.asarray(self.tokens)
        if max_length is not None:
            lengths = np.asarray(self.lengths)
            sentence_starts = lengths.cumsum() - lengths
            positions = np.arange(len(tokens)) - np.repeat(sentence_starts, lengths)
            tokens = tokens[positions < max_length]
        word_counts = np.zeros(len(self.word_indices), np.int64)
        np.add.at(word_counts, tokens, 1)  # bincount would first copy every token to 64 bits
        return word_counts

    def rank_words(self, word_counts: np.ndarray, min_count: int = 1) -> list[str]:
        """Return the words that occur `min_count` times or more, by descending frequency and then alphabetically."""
        frequencies = dict(zip(self.word_indices, word_counts.tolist(), strict=True))
        words = [word for word, frequency in frequencies.items() if frequency >= min_count]
        return sorted(words, key=lambda word: (-frequencies[word], word))

    def to_sentences(self, vocabulary: Vocabulary) -> Sentences:
        vocabulary_ids = np.array([vocabulary.get_id(word) for word in self.word_indices], vocabulary.dtype)
        flat_ids = vocabulary_ids[np.asarray(self.tokens)]
        return Sentences(unflatten_ids(flat_ids, np.asarray(self.lengths)), vocabulary)


def count_splits(splits: Iterable[Iterable[list[str]]]) -> list[TokenCounter]:
    """Return one counter for each split of tokenized sentences. They share their word indices."""
    counters: list[TokenCounter] = []
    for split in splits:
        counter = TokenCounter(counters[0].word_indices if counters else None)
        for batch in batched(split, BATCH_SIZE):
            counter.add_sentences(batch)
        counters.append(counter)
    return counters
