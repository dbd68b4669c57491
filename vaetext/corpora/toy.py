"""The dissertation's two toy corpora, whose entropy is known exactly.

Sampling uses `np.random.RandomState`, the one generator whose stream numpy keeps the same in every version.
"""

import math
from collections import Counter
from functools import cache
from itertools import permutations, product

import numpy as np

from vaetext.corpora.sentences import EOS, PAD, Corpus, Sentences, Vocabulary

Structure = tuple[str, ...]

TOY1_WORDS = tuple(f"w{i}" for i in range(1, 11))
TAGS: dict[str, tuple[str, ...]] = {
    "n.": ("dogs", "cats", "foxes", "horses", "tigers"),
    "v.": ("want", "need", "have", "get", "require"),
    "adv.": ("really", "recently", "gradually", "frequently", "eventually"),
    "adj.": ("happy", "big", "small", "beautiful", "fantastic"),
    "prep.": ("on", "in", "for", "to", "of"),
    "conj1.": ("although", "because", "when", "where", "whereas"),
    "conj2.": ("and", "or"),
    "comma": (",",),
    "end-punc.": (".", "!"),
}
MAX_SENTENCES_PER_STRUCTURE = 10_000

CLAUSES = [
    tuple(f"{first} n. {adverb} v. {preposition} {second} n.".split())
    for first, preposition, adverb, second in product(("", "adj."), ("", "prep."), ("", "adv."), ("", "adj."))
]
SIMPLE: tuple[Structure, ...] = tuple((*clause, "end-punc.") for clause in CLAUSES)
STRUCTURES: tuple[Structure, ...] = SIMPLE + tuple(
    (*joined, "end-punc.")
    for left, right in product(CLAUSES, repeat=2)
    if len(left) + len(right) <= 9
    for joined in (("conj1.", *left, "comma", *right), (*left, "conj1.", *right), (*left, "comma", "conj2.", *right))
)
GROUPS: tuple[tuple[Structure, ...], ...] = tuple(
    tuple((*structure.split(), "end-punc.") for structure in group)
    for group in (
        (
            "conj1. n. adv. v. prep. adj. n. comma n. v. n.",
            "adj. n. v. n. comma conj2. n. v. prep. n.",
            "n. v. n. conj1. n. adv. v. prep. n.",
        ),
        (
            "conj1. n. v. adj. n. comma adj. n. v. n.",
            "conj1. adj. n. adv. v. prep. n. comma n. v. n.",
            "n. v. n. conj1. adj. n. adv. v. n.",
        ),
        (
            "conj1. n. v. n. comma adj. n. v. adj. n.",
            "n. v. adj. n.",
            "conj1. n. v. n. comma adj. n. adv. v. prep. n.",
        ),
    )
)


def count_sentences(structure: Structure) -> int:
    """Return the number of sentences that have `structure` and repeat no word."""
    return math.prod(math.perm(len(TAGS[tag]), count) for tag, count in Counter(structure).items())


def count_sampled_sentences(structure: Structure) -> int:
    """Return the number of sentences of `structure` in toy 2."""
    return min(count_sentences(structure), MAX_SENTENCES_PER_STRUCTURE)


def compute_entropy(name: str) -> float:
    """Return the entropy of a toy corpus's generating process in nats per sentence: the lower bound of rec + KL."""
    if name == "toy1":
        return math.log(math.factorial(len(TOY1_WORDS)))
    if name != "toy2":
        raise ValueError(f"The entropy is known for toy1 and toy2 only, not for {name!r}.")
    corpus_size = sum(map(count_sampled_sentences, STRUCTURES))
    terms = []
    for structure in STRUCTURES:
        sampled_count = count_sampled_sentences(structure)
        surprisal = math.log(corpus_size / sampled_count * count_sentences(structure))  # of each of its sentences
        terms.append(sampled_count / corpus_size * surprisal)
    return sum(terms)


@cache
def get_toy2_vocabulary() -> Vocabulary:
    """Return the words in order of expected frequency, so that their ids do not depend on sampling."""
    frequencies: dict[str, float] = {}
    for tag, words in TAGS.items():
        tag_count = sum(count_sampled_sentences(structure) * structure.count(tag) for structure in STRUCTURES)
        frequencies |= dict.fromkeys(words, tag_count / len(words))
    ranked_words = sorted(frequencies, key=lambda word: (-frequencies[word], word))
    return Vocabulary(ranked_words, "english", has_unknown=False)


def get_tag_indices() -> np.ndarray:
    """Return, for each token id of toy 2, the index of its tag in `TAGS`; -1 for pad and eos."""
    tag_indices = {word: index for index, words in enumerate(TAGS.values()) for word in words}
    return np.array([tag_indices.get(token, -1) for token in get_toy2_vocabulary().tokens])


def sample_sentences(structure: Structure, limit: int, seed: int = 0) -> Sentences:
    """Return up to `limit` distinct sentences, drawn uniformly from all that have `structure`."""
    return Sentences(sample_token_ids(structure, limit, np.random.RandomState(seed)), get_toy2_vocabulary())


def sample_distinct_indices(population_size: int, limit: int, generator: np.random.RandomState) -> np.ndarray:
    """Return up to `limit` distinct integers below `population_size`, without enumerating a large population."""
    indices = np.arange(population_size if population_size <= 4 * limit else 0)
    while len(indices) < min(limit, population_size):
        new_indices = generator.randint(population_size, size=limit + limit // 4, dtype=np.int64)
        indices = np.sort(np.append(indices, new_indices))
        indices = indices[np.diff(indices, prepend=-1) > 0]  # removes duplicates
    return generator.permutation(indices)[:limit]


def sample_token_ids(structure: Structure, limit: int, generator: np.random.RandomState) -> np.ndarray:
    """Sample sentence indices, and read each as a mixed-radix number whose digits choose the words of each tag."""
    indices = sample_distinct_indices(count_sentences(structure), limit, generator)
    max_length = max(map(len, (structure, *STRUCTURES)))
    ids = np.full((len(indices), max_length + 1), PAD, np.uint8)
    ids[:, len(structure)] = EOS
    for tag, count in Counter(structure).items():
        word_ids = map(get_toy2_vocabulary().get_id, TAGS[tag])
        choices = np.array(list(permutations(word_ids, count)), np.uint8)  # (choice, occurrence of the tag)
        indices, digits = np.divmod(indices, len(choices))
        positions = [position for position, other_tag in enumerate(structure) if other_tag == tag]
        ids[:, positions] = choices[digits]
    return ids


def split_train_valid_test(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, [len(rows) * 3 // 5, len(rows) * 4 // 5])


def shuffle_rows(rows: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
    return rows.take(generator.permutation(len(rows)), axis=0)


def generate_toy1() -> Corpus:
    """Return every permutation of ten words, split 60/20/20."""
    vocabulary = Vocabulary(TOY1_WORDS, "english", has_unknown=False)
    rows = np.array([[EOS]], np.uint8)
    for word_id in range(EOS + 1, len(vocabulary)):  # insert the next word at every position of every permutation
        rows = np.concatenate([np.insert(rows, position, word_id, axis=1) for position in range(rows.shape[1])])
    rows = shuffle_rows(rows, np.random.RandomState(0))
    train, valid, test = (Sentences(ids, vocabulary) for ids in split_train_valid_test(rows))
    return Corpus("toy1", train, valid, test)


def generate_toy2() -> Corpus:
    """Return up to 10,000 sentences of each structure, split 60/20/20 within the structure."""
    generator = np.random.RandomState(0)
    structure_ids = [sample_token_ids(structure, MAX_SENTENCES_PER_STRUCTURE, generator) for structure in STRUCTURES]
    splits = []
    for parts in zip(*map(split_train_valid_test, structure_ids), strict=True):
        ids = shuffle_rows(np.concatenate(parts), generator)
        splits.append(Sentences(ids, get_toy2_vocabulary()))
    train, valid, test = splits
    return Corpus("toy2", train, valid, test)
