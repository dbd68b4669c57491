"""word2vec (Mikolov et al., 2013) for the Wasserstein paper's frozen embeddings: CBOW with negative sampling.

The update rule and hyperparameters are those of gensim, which has no build for Python 3.15. Training is sequential
and seeded, so one machine always computes the same vectors.
"""

import math
from contextlib import ExitStack, suppress

import numba
import numpy as np
from filelock import FileLock

from vaetext.corpora import caching, sources
from vaetext.corpora.sentences import Corpus, Sentences, get_sides

VERSION = 1  # part of the cache key: increment it when a change alters the vectors
EPOCH_COUNT = 50
MAX_WINDOW = 5
NEGATIVE_COUNT = 5
SUBSAMPLING_THRESHOLD = 1e-3
NOISE_EXPONENT = 0.75
INITIAL_LEARNING_RATE = 0.025
FINAL_LEARNING_RATE = 0.0001
NOISE_TABLE_SIZE = 2**22  # negative samples are uniform draws from a table of this many word ids
MAX_LOGIT = 6.0  # a prediction whose logit has this magnitude or more causes no update


def get_word_vectors(corpus: Corpus, dimension: int) -> dict[str, np.ndarray]:
    """Return a vector for each word of `corpus`, from one model of all splits and both sides, without truncation.

    The vectors are cached on disk. Concurrent processes wait on a lock, so that only the first one trains.
    """
    words, token_ids, sentence_lengths = flatten_corpus(corpus)
    path = sources.get_cache_directory() / f"word2vec-{VERSION}-{corpus.fingerprint}-{dimension}.npz"
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        return caching.load_or_compute(
            path,
            compute_arrays=lambda: {"vectors": train_cbow(token_ids, sentence_lengths, dimension)},
            parse_arrays=lambda arrays: dict(zip(words, arrays["vectors"], strict=True)),
        )


def flatten_corpus(corpus: Corpus) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the words that occur, all tokens as indices into them, and the token count of each sentence."""
    parts = [side.whole for split in (corpus.train, corpus.valid, corpus.test) for side in get_sides(split)]
    all_words = list(dict.fromkeys(word for part in parts for word in part.vocabulary.words))
    word_indices = {word: index for index, word in enumerate(all_words)}
    token_arrays, length_arrays = zip(*(_flatten_sentences(part, word_indices) for part in parts), strict=True)
    used_indices, token_ids = np.unique(np.concatenate(token_arrays), return_inverse=True)
    return [all_words[index] for index in used_indices], token_ids, np.concatenate(length_arrays)


def _flatten_sentences(sentences: Sentences, word_indices: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens as values of `word_indices`, without special ids, and the token count of each sentence."""
    vocabulary = sentences.vocabulary
    special_count = len(vocabulary) - len(vocabulary.words)
    indices = np.array([word_indices[word] for word in vocabulary.words])
    is_word = sentences.ids >= special_count  # (sentence, position)
    return indices[sentences.ids[is_word] - special_count], is_word.sum(1)


def train_cbow(
    token_ids: np.ndarray, sentence_lengths: np.ndarray, dimension: int, seed: int = 0, epoch_count: int = EPOCH_COUNT
) -> np.ndarray:
    """Return input vectors (word, dimension). Every id up to the maximum of `token_ids` must occur."""
    generator = np.random.default_rng(seed)
    word_counts = np.bincount(token_ids)
    threshold_ratios = SUBSAMPLING_THRESHOLD * len(token_ids) / word_counts
    keep_probabilities = (np.sqrt(threshold_ratios) + threshold_ratios)[token_ids]
    noise_weights = word_counts**NOISE_EXPONENT
    noise_counts = np.round(noise_weights / noise_weights.sum() * NOISE_TABLE_SIZE).astype(int)
    noise_table = np.repeat(np.arange(len(word_counts), dtype=np.int32), noise_counts)
    sentence_ids = np.repeat(np.arange(len(sentence_lengths)), sentence_lengths)
    epoch_rates = np.linspace(INITIAL_LEARNING_RATE, FINAL_LEARNING_RATE, epoch_count + 1)

    input_vectors = generator.uniform(-1 / dimension, 1 / dimension, (len(word_counts), dimension)).astype(np.float32)
    output_vectors = np.zeros_like(input_vectors)
    for epoch in range(epoch_count):
        is_kept = generator.random(len(token_ids)) < keep_probabilities
        kept_count = int(is_kept.sum())
        windows = generator.integers(1, MAX_WINDOW + 1, kept_count)
        targets = generator.choice(noise_table, (kept_count, 1 + NEGATIVE_COUNT))
        targets[:, 0] = token_ids[is_kept]
        learning_rates = np.linspace(epoch_rates[epoch], epoch_rates[epoch + 1], kept_count)
        train_epoch(input_vectors, output_vectors, targets, sentence_ids[is_kept], windows, learning_rates)
    return input_vectors


@numba.njit(fastmath=True)
def train_epoch(
    input_vectors: np.ndarray,  # (word, dimension), updated in place
    output_vectors: np.ndarray,  # (word, dimension), updated in place
    targets: np.ndarray,  # (position, 1 + negative): the word at each position, then its negative samples
    sentence_ids: np.ndarray,  # (position,)
    windows: np.ndarray,  # (position,): the number of context words on each side
    learning_rates: np.ndarray,  # (position,)
) -> None:
    """Take one SGD step per position: predict its word, against its negatives, from the mean of its context."""
    dimension = input_vectors.shape[1]
    context_mean = np.empty(dimension, np.float32)
    context_update = np.empty(dimension, np.float32)
    context_words = np.empty(2 * MAX_WINDOW, np.int64)
    for position in range(len(targets)):
        context_count = 0
        for other in range(max(0, position - windows[position]), min(len(targets), position + windows[position] + 1)):
            if other != position and sentence_ids[other] == sentence_ids[position]:
                context_words[context_count] = targets[other, 0]
                context_count += 1

        context_mean[:] = 0
        context_update[:] = 0
        for index in range(context_count):
            word, weight = context_words[index], np.float32(1 / context_count)
            for feature in range(dimension):
                context_mean[feature] += weight * input_vectors[word, feature]

        for index in range(targets.shape[1]):
            word = targets[position, index]
            if index > 0 and word == targets[position, 0]:
                continue
            logit = np.float32(0)
            for feature in range(dimension):
                logit += context_mean[feature] * output_vectors[word, feature]
            if abs(logit) >= MAX_LOGIT:
                continue
            label = 1.0 if index == 0 else 0.0
            step = np.float32(learning_rates[position] * (label - 1 / (1 + math.exp(-logit))))
            for feature in range(dimension):
                context_update[feature] += step * output_vectors[word, feature]
                output_vectors[word, feature] += step * context_mean[feature]

        # As in gensim, each context word receives the whole update, not 1 / context_count of it.
        for index in range(context_count):
            word = context_words[index]
            for feature in range(dimension):
                input_vectors[word, feature] += context_update[feature]
