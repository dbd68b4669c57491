"""The probes and latent edits, on latent vectors whose content is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vaetext import metrics
from vaetext.corpora import Sentences, toy
from vaetext.experiments import first_words, probes
from vaetext.networks import Posterior

VOCABULARY = toy.get_toy2_vocabulary()


def encode_sentences(*sentences):
    return torch.from_numpy(VOCABULARY.encode(sentences).ids).long()


def sample_every_structure(count_per_structure):
    random = np.random.RandomState(0)
    token_ids = np.concatenate([toy.sample_token_ids(tags, count_per_structure, random) for tags in toy.STRUCTURES])
    return torch.from_numpy(random.permutation(token_ids)).long()


def test_form_and_slots_determine_the_structure():
    labels = probes.get_feature_labels(sample_every_structure(1))
    assert len(labels[:, 1:].unique(dim=0)) == len(labels[:, 0].unique()) == 295


def test_feature_labels_of_known_sentences():
    token_ids = encode_sentences("dogs really want big cats .", "when big dogs want cats , foxes get on tigers !")
    labels = probes.get_feature_labels(token_ids)
    assert labels[:, 1:].tolist() == [[0, 0, 1, 0, 1, -1, -1, -1, -1], [1, 1, 0, 0, 0, 0, 0, 1, 0]]


@pytest.mark.parametrize("slot", probes.OPTIONAL_SLOTS)
def test_delete_word_changes_only_its_feature(slot):
    token_ids = sample_every_structure(1)
    column = probes.FEATURES.index(slot)
    shortened_ids, has_word = probes.delete_word(token_ids, slot)
    expected = probes.get_feature_labels(token_ids)
    assert has_word.equal(expected[:, column] == 1)
    expected[has_word, column] = 0
    assert probes.get_feature_labels(shortened_ids)[:, 1:].equal(expected[:, 1:])
    assert metrics.is_valid_sentence(shortened_ids).all()


def test_delete_word_keeps_other_words_and_skips_invalid_sentences():
    token_ids = encode_sentences("big dogs want small cats .", "dogs small cats")
    shortened_ids, has_word = probes.delete_word(token_ids, "object adj. 1")
    assert VOCABULARY.decode(shortened_ids.numpy()) == ["big dogs want cats .", "dogs small cats"]
    assert has_word.tolist() == [True, False]


def test_probe_accuracy_on_linear_nonlinear_and_random_labels():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(4000, 3, generator=generator)
    imbalanced_random = torch.rand(4000, generator=generator) < 0.1
    labels = torch.stack([z[:, 0] > 0, z[:, 0] * z[:, 1] > 0, imbalanced_random], 1).long()
    labels[::7, 0] = probes.IGNORED_LABEL
    z = z * 1e-3 + 5  # the scale and offset of an unused dimension
    recalls = probes.evaluate_probes(z[:2000], labels[:2000], z[2000:], labels[2000:])
    assert [float(recall.mean()) for recall in recalls["linear"]] == pytest.approx([100, 50, 50], abs=6)
    assert [float(recall.mean()) for recall in recalls["neighbours"]] == pytest.approx([100, 100, 50], abs=6)


def test_edits_are_exact_in_a_disentangled_latent_space():
    """The fake model has one dimension for the presence of the first adverb, and one for the rest of the sentence."""
    token_ids = sample_every_structure(2)
    shortened_ids, has_adverb = probes.delete_word(token_ids, "adv. 1")
    token_ids = token_ids[has_adverb]
    sentences = torch.stack([shortened_ids[has_adverb], token_ids])  # (has adverb, sentence, position)

    def encode(rows):
        indices = (rows[:, None] == sentences.flatten(0, 1)).all(2).byte().argmax(1)
        return Posterior(torch.stack([indices // len(token_ids), indices % len(token_ids)], 1).float(), None)

    def decode_ids(z):
        return sentences[z[:, 0].round().clamp(0, 1).long(), z[:, 1].round().long()]

    model = SimpleNamespace(network=SimpleNamespace(encode=encode), decode_ids=decode_ids)
    scores = probes.evaluate_edits(model, token_ids, token_ids, "adv. 1")
    assert 35 < scores.pop("random direction")["exact"] < 65
    assert list(scores.values()) == [{"structure": 100, "words": 100, "exact": 100}] * 3


def test_edit_that_changes_another_word_is_not_exact():
    expected_ids = encode_sentences(*["dogs want cats ."] * 4)
    task = probes.DeletionTask(None, expected_ids, torch.tensor([True, True, True, False]))
    output_ids = encode_sentences("dogs want cats .", "dogs get cats .", "dogs want big cats .", "dogs want cats .")
    assert task.score_outputs(output_ids) == pytest.approx({"structure": 200 / 3, "words": 700 / 8, "exact": 100 / 3})


def test_balance_structures_returns_equal_counts():
    sentences = Sentences(sample_every_structure(3).numpy(), VOCABULARY)
    balanced = first_words.balance_structures(sentences, 2, torch.device("cpu"))
    assert metrics.find_structure_indices(torch.from_numpy(balanced.ids)).bincount().tolist() == [2] * 295
