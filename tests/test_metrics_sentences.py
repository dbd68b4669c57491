"""Sentence metrics against hand counts, plain loops, NLTK and sacrebleu."""

import math
import random
from collections import Counter

import pytest
import sacrebleu
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import corpus_bleu
from pytest import approx

from vaetext import metrics
from vaetext.corpora import EOS, PAD, toy

deterministic = settings(derandomize=True, deadline=None, max_examples=60)
DTYPES = [torch.uint8, torch.int16, torch.int32, torch.int64]
dtypes = st.sampled_from(DTYPES)
outputs = st.lists(st.sampled_from([PAD, 2, 3, 255]), max_size=12)  # a decoder can emit the padding id
references = st.lists(st.sampled_from([2, 3, 255]), min_size=1, max_size=9)
pairs = st.lists(st.tuples(outputs, references), min_size=1, max_size=8)


def create_ids(sentences, dtype=torch.int64, with_eos=True, fill=PAD):
    """Unless `with_eos`, the longest sentences fill their rows and have no EOS."""
    width = max(1, max(map(len, sentences)) + with_eos)
    return torch.tensor([[*words, EOS, *[fill] * width][:width] for words in sentences], dtype=dtype)


def join_words(sentences):
    return [" ".join(map(str, words)) for words in sentences]


def compute_sacrebleu(hypotheses, targets, order):
    scorer = sacrebleu.BLEU(tokenize="none", smooth_method="none", max_ngram_order=order)
    return scorer.corpus_score(join_words(hypotheses), [join_words(targets)]).score


def create_noisy_copies(sizes):
    generator = random.Random(0)
    targets = [[generator.randrange(2, 12) for _ in range(size)] for size in sizes]
    hypotheses = [
        [w if generator.random() < 0.8 else generator.randrange(2, 12) for w in s[generator.randrange(2) :]]
        for s in targets
    ]
    return hypotheses, targets


def test_length_is_the_position_of_the_first_eos():
    ids = torch.tensor([[5, EOS, PAD], [EOS, 5, EOS], [PAD, 5, EOS], [5, 5, 5]])
    assert metrics.get_lengths(ids).tolist() == [1, 0, 2, 3]


def test_bleu_matches_manual_count():
    scores = metrics.compute_bleu(create_ids([[2, 2, 2, 3], [4, 5]]), create_ids([[2, 3, 2, 6, 7], [4, 5, 6]]))
    brevity = math.exp(1 - 8 / 6)
    assert scores["bleu1"] == approx(100 * brevity * 5 / 6)  # the third 2 is clipped
    assert scores["bleu2"] == approx(100 * brevity * math.sqrt(5 / 6 * 2 / 4))
    assert scores["bleu3"] == scores["bleu4"] == 0


def test_bleu_equals_nltk_and_sacrebleu_with_long_sentences_among_short_ones():
    hypotheses, targets = create_noisy_copies([*range(5, 25)] * 10 + [300] * 15)
    scores = metrics.compute_bleu(create_ids(hypotheses), create_ids(targets))
    for n in (1, 2, 3, 4):
        assert scores[f"bleu{n}"] == approx(100 * corpus_bleu([[s] for s in targets], hypotheses, weights=[1 / n] * n))
    assert scores["bleu4"] == approx(
        sacrebleu.corpus_bleu(join_words(hypotheses), [join_words(targets)], tokenize="none").score
    )


def test_bleu_of_a_copy_is_100_even_when_one_word_repeats_300_times():
    ids = create_ids([[2] * 300, [3, 4]], torch.uint8)
    assert list(metrics.compute_bleu(ids, ids).values()) == approx([100] * 4)


@deterministic
@given(pairs, dtypes, dtypes, st.booleans(), st.sampled_from([PAD, 3]))
def test_overlap_matches_reference_loops(pairs, first_dtype, second_dtype, with_eos, fill):
    hypotheses, targets = zip(*pairs, strict=True)
    ids = create_ids(hypotheses, first_dtype, with_eos, fill), create_ids(targets, second_dtype)
    hits = [[o[p : p + 1] == [word] for p, word in enumerate(r)] for o, r in pairs]
    by_position = [[h[p] for h in hits if p < len(h)] for p in range(max(map(len, targets)))]
    assert metrics.compute_iphr(*ids) == approx([sum(h) / len(h) for h in by_position])
    assert metrics.compute_ophr(*ids) == approx(100 * sum(sum(h) / len(h) for h in hits) / len(hits))
    assert metrics.compute_change_rate(*ids) == approx(100 * sum(o != r for o, r in pairs) / len(pairs))
    assert metrics.compute_bleu(*ids) == approx(
        {f"bleu{n}": compute_sacrebleu(hypotheses, targets, n) for n in (1, 2, 3, 4)}
    )


@pytest.mark.parametrize(
    "name",
    [
        "compute_bleu",
        "compute_iphr",
        "compute_ophr",
        "compute_change_rate",
        "compute_structure_scores",
        "compute_tag_accuracy",
    ],
)
def test_metric_rejects_unequal_or_zero_row_counts(name):
    ids = create_ids([[2], [3]])
    for first, second in [(ids, ids[:1]), (ids[:0], ids[:0])]:
        with pytest.raises(ValueError, match="one output per reference"):
            getattr(metrics, name)(first, second)


def test_random_permutations_score_the_chance_levels():
    hypotheses, targets = torch.rand(2, 30_000, 10, generator=torch.Generator().manual_seed(0)).argsort(2) + 2
    assert metrics.compute_ophr(hypotheses, targets) == approx(10, abs=0.3)
    assert metrics.compute_bleu(hypotheses, targets)["bleu2"] == approx(100 * math.sqrt(0.1), abs=0.5)
    assert metrics.compute_rule_rate(hypotheses) == 100


@deterministic
@given(st.lists(outputs, min_size=1, max_size=12), dtypes, st.booleans())
def test_diversity_matches_reference_loops(sentences, dtype, with_eos):
    ids = torch.cat([create_ids(sentences, dtype, with_eos), create_ids(sentences, dtype, with_eos, fill=3)])
    distinct = list(dict.fromkeys(map(tuple, sentences)))
    stream = [word for words in sentences * 2 for word in words]
    frequencies = [count / len(stream) for count in Counter(stream).values()]
    assert torch.equal(metrics.get_distinct_rows(ids), create_ids(distinct, dtype, with_eos))
    assert metrics.compute_unique_rate(ids) == approx(100 * len(distinct) / len(ids))
    assert metrics.compute_mean_length(ids) == approx(len(stream) / len(ids))
    assert metrics.compute_unigram_entropy(ids) == approx(-sum(p * math.log(p) for p in frequencies))
    for n in (1, 2):
        ngrams = {tuple(stream[i : i + n]) for i in range(len(stream) - n + 1)}
        assert metrics.compute_dist_n(ids, n) == approx(len(ngrams) / max(1, len(stream)))


def test_distinct_rows_distinguishes_long_rows_that_differ_at_one_index():
    ids = 32_767 - torch.eye(70, dtype=torch.int16)  # a power of two as the base would wrap to equal keys
    assert torch.equal(metrics.get_distinct_rows(ids.repeat(2, 1)), ids)


def test_dist_2_crosses_sentence_ends_and_divides_by_words():
    assert metrics.compute_dist_n(create_ids([[2, 3], [2, 3]]), 2) == 2 / 4
    assert metrics.compute_dist_n(create_ids([[2, 3]]).repeat(150_000, 1), 2) == 2 / 300_000


def test_unigram_kl_skips_unseen_words_without_renormalising():
    generated, reference = create_ids([[2, 2, 3], [9]]), create_ids([[2, 3, 4, 4, 4]], torch.uint8)
    assert metrics.compute_unigram_kl(generated, reference) == approx(
        0.5 * math.log(0.5 / 0.2) + 0.25 * math.log(0.25 / 0.2)
    )
    assert metrics.compute_unigram_kl(reference, reference) == 0
    assert math.isnan(metrics.compute_unigram_kl(create_ids([[]]), reference))  # empty output has no score


def test_rule_rate_counts_distinct_outputs():
    valid = list(range(2, 12))
    invalid = [valid[:9], [*valid, 2], [*valid[:9], 2], [*valid[:9], PAD]]
    assert metrics.compute_rule_rate(
        create_ids([valid, valid, valid, valid[::-1], *invalid], with_eos=False)
    ) == approx(100 * 2 / 6)


def encode_toy2(*sentences, with_eos=True):
    tokens = toy.get_toy2_vocabulary().tokens
    return create_ids([[tokens.index(word) for word in sentence.split()] for sentence in sentences], with_eos=with_eos)


@pytest.mark.parametrize("dtype", DTYPES)
def test_structure_indices_cover_all_structures_and_reject_longer_rows(dtype):
    ids = encode_toy2(*(" ".join(toy.TAGS[tag][0] for tag in structure) for structure in toy.STRUCTURES)).to(dtype)
    assert metrics.find_structure_indices(ids).tolist() == list(range(295))
    assert set(metrics.find_structure_indices(torch.cat([ids.masked_fill(ids == EOS, PAD), ids], 1)).tolist()) == {-1}


def test_structure_scores_match_manual_count():
    hypotheses, targets = zip(
        ("dogs want cats .", "dogs want cats ."),
        ("dogs need dogs .", "dogs want cats !"),  # a repeated word leaves the structure valid
        ("big dogs want cats .", "dogs want cats ."),
        ("dogs cats", "big dogs want cats ."),
        ("foxes tigers", "big dogs want cats ."),
        ("", "dogs want cats ."),
        strict=True,
    )
    ids = encode_toy2(*hypotheses), encode_toy2(*targets)
    expected = {"structure_match": 100 * 2 / 6, "valid_structures": 2, "invalid_structures": 2}
    assert metrics.compute_structure_scores(*ids) == approx(expected)
    expected = dict.fromkeys(toy.TAGS, math.nan) | {"n.": 75, "v.": 50, "end-punc.": 50}
    assert metrics.compute_tag_accuracy(*ids) == approx(expected, nan_ok=True)


def test_valid_sentences_need_a_structure_an_eos_and_no_repeat():
    ids = encode_toy2("dogs want cats .", "dogs want dogs .", "dogs cats .", "big dogs want cats .", with_eos=False)
    assert metrics.is_valid_sentence(ids).tolist() == [True, False, False, False]
