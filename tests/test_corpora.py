"""Vocabularies, sentence arrays and the toy corpora."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vaetext.corpora import EOS, NAMES, PAD, Corpus, Pairs, Sentences, Vocabulary, corpus, toy

quick_settings = settings(max_examples=60, derandomize=True, deadline=None)
VOCABULARY = Vocabulary(["a", "b", "<eos>", "<unk>", "."])


def get_splits(toy_corpus):
    return toy_corpus.train, toy_corpus.valid, toy_corpus.test


def pack_rows_as_integers(ids, base):
    integers = np.zeros(len(ids), np.uint64)
    for column in ids.T[:-1]:
        integers = integers * np.uint64(base) + column
    return integers


def are_distinct(integers):
    return np.diff(np.sort(integers)).all()


def test_rows_are_words_then_eos_then_padding():
    sentences = VOCABULARY.encode(["A b.", "", "zebra"])
    assert sentences.ids.tolist() == [[3, 4, 7, EOS], [EOS, PAD, PAD, PAD], [2, EOS, PAD, PAD]]
    assert sentences.lengths.tolist() == [3, 0, 1]
    assert sentences[0] == "a b ." and sentences[np.int64(1)] == ""
    assert sentences[1:].ids.shape == (2, 2)
    assert list(sentences[np.array([True, False, False])]) == ["a b ."]
    assert sentences.source is sentences.target is sentences.whole is sentences


def test_special_token_strings_encode_as_words():
    sentences = VOCABULARY.encode(["<eos> <unk> zebra a"])
    assert sentences.ids.tolist() == [[5, 6, 2, 3, EOS]]
    assert sentences[0] == "<eos> <unk> <<unk>> a"


def test_encode_handles_string_empty_and_invalid_input():
    assert list(VOCABULARY.encode("a b")) == ["a b"]
    assert list(VOCABULARY.encode([])) == []
    with pytest.raises(TypeError, match="must be a string"):
        VOCABULARY.encode([None])
    with pytest.raises(ValueError, match="'zebras' is not in this vocabulary"):
        toy.get_toy2_vocabulary().encode(["dogs want zebras ."])


@quick_settings
@given(st.lists(st.lists(st.integers(0, 7), min_size=5, max_size=5), min_size=1, max_size=6))
def test_decoder_output_round_trips(rows):
    words = [[i for i in row[: [*row, EOS].index(EOS)] if i != PAD] for row in rows]
    decoded = VOCABULARY.decode(np.array(rows))
    assert decoded == [" ".join(VOCABULARY.tokens[i] for i in row) for row in words]
    assert np.array_equal(VOCABULARY.encode(decoded).ids, Sentences(np.array(rows), VOCABULARY).ids)


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (257, "int16"), (2**15, "int16"), (2**15 + 1, "int32")])
def test_ids_use_the_smallest_dtype(size, dtype):
    vocabulary = Vocabulary(f"w{i}" for i in range(3, size))
    sentences = vocabulary.encode([f"w{size - 1}"])
    assert sentences.ids.dtype == dtype and sentences.ids[0, 0] == size - 1


def test_vocabulary_round_trips_through_json():
    for vocabulary in (VOCABULARY, toy.get_toy2_vocabulary()):
        assert Vocabulary.from_dict(json.loads(json.dumps(vocabulary.to_dict()))) == vocabulary
    assert Vocabulary(["a"], "cbt") != Vocabulary(["a"], "snli")


def test_indexing_keeps_untruncated_sentences():
    truncated = VOCABULARY.encode(["a", "a b a b"]).truncate(2)
    pairs = Pairs(truncated, truncated)
    assert list(pairs) == [("a", "a"), ("a b", "a b")] and pairs[-1] == ("a b", "a b")
    assert truncated.ids[1].tolist() == [3, 4, EOS]
    assert list(pairs[1:].target.whole) == ["a b a b"]


def test_fingerprint_depends_on_vocabulary_and_splits():
    def compute_fingerprint(vocabulary, *texts):
        return Corpus("x", *map(vocabulary.encode, texts)).fingerprint

    fingerprints = {
        compute_fingerprint(VOCABULARY, ["a", "b"], ["a"], ["b"]),
        compute_fingerprint(VOCABULARY, ["a"], ["b", "a"], ["b"]),
        compute_fingerprint(VOCABULARY, ["a", "b"], ["a"], ["a"]),
        compute_fingerprint(Vocabulary(["c", "d"]), ["c", "d"], ["c"], ["d"]),
    }
    assert len(fingerprints) == 4


def test_unknown_corpus_error_lists_valid_names():
    with pytest.raises(ValueError, match=", ".join(NAMES)):
        corpus("toy3")


def test_toy_fingerprints_are_unchanged():
    """Recorded runs are found by these fingerprints."""
    assert [corpus(name).fingerprint for name in ("toy1", "toy2")] == ["27b5ce649e1f", "2a5451ea7d96"]


def test_toy1_contains_each_permutation_once():
    toy_corpus = corpus("toy1")
    assert [len(split) for split in get_splits(toy_corpus)] == [2_177_280, 725_760, 725_760]
    assert len(toy_corpus.train.vocabulary) == 12
    ids = np.concatenate([split.ids for split in get_splits(toy_corpus)])
    assert (np.sort(ids, axis=1) == np.arange(1, 12)).all()
    assert are_distinct(pack_rows_as_integers(ids, 12))
    assert np.bincount(toy_corpus.test.ids[:10_000, 0])[2:].min() > 900  # a prefix is a fair sample


def test_toy2_structures_match_tables_10_and_11():
    assert [toy.count_sentences(structure) // 100 for structure in toy.SIMPLE] == [
        *(2, 10, 10, 50, 10, 50, 50, 250),
        *(10, 40, 50, 200, 50, 200, 250, 1000),
    ]
    assert " ".join(toy.SIMPLE[5]) == "n. v. prep. adj. n. end-punc."
    assert Counter(map(len, toy.STRUCTURES[16:])) == {8: 1, 9: 10, 10: 44, 11: 112, 12: 112}
    assert len(set(toy.STRUCTURES)) == 295
    assert len({structure for group in toy.GROUPS for structure in group} & set(toy.STRUCTURES)) == 9


def test_toy2_matches_table_12_without_duplicates():
    toy_corpus = corpus("toy2")
    assert [len(split) for split in get_splits(toy_corpus)] == [1_723_680, 574_560, 574_560]
    assert len(toy_corpus.train.vocabulary) == 37
    tags = toy.get_tag_indices().astype(np.int8)[toy_corpus.test.ids]
    percentages = np.bincount(tags[tags >= 0]) / (tags >= 0).sum() * 100
    assert percentages.round(2).tolist() == [35.73, 17.87, 5.67, 11.33, 5.67, 5.87, 2.93, 5.87, 9.06]
    names = np.array(list(toy.TAGS))
    assert {tuple(names[row[row >= 0]]) for row in tags[:30_000]} <= set(toy.STRUCTURES)
    ordered = np.sort(toy_corpus.test.ids, axis=1)
    assert not ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != PAD)).any()
    assert are_distinct(np.concatenate([pack_rows_as_integers(split.ids, 37) for split in get_splits(toy_corpus)]))


@quick_settings
@given(st.sampled_from(toy.STRUCTURES), st.integers(1, 1500), st.integers(0, 9))
def test_sampled_sentences_are_distinct_and_match_the_structure(structure, limit, seed):
    sentences = toy.sample_sentences(structure, limit, seed)
    assert len(sentences) == len(set(sentences)) == min(limit, toy.count_sentences(structure))
    assert (toy.get_tag_indices()[sentences.ids[:, :-1]] == [list(toy.TAGS).index(tag) for tag in structure]).all()


def test_toy_entropies():
    assert toy.compute_entropy("toy1") == pytest.approx(math.lgamma(11))
    assert toy.compute_entropy("toy2") == pytest.approx(19.2098, abs=5e-5)
    with pytest.raises(ValueError, match="toy1 and toy2"):
        toy.compute_entropy("cbt")
