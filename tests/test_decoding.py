"""Greedy, sampled and beam decoding, against the probabilities that teacher forcing gives."""

from collections import Counter
from itertools import product

import pytest
import torch

from vaetext import KLTarget, Model, inference
from vaetext.corpora import EOS, Corpus, Vocabulary
from vaetext.decoding import Decoding
from vaetext.networks.architecture import DECODERS, Architecture
from vaetext.training import create_network


def create_model(corpus, decoder="forward"):
    architecture = Architecture(8, 16, 16, 4, decoder=decoder, adaptive_softmax=True, embedding_sd=1)
    network = create_network(architecture, KLTarget(4), corpus, 0).eval()
    network.softmax.head.bias.data[0] = -50  # as after any training, padding is never predicted
    return Model.from_corpus(network, KLTarget(4), corpus)


def create_enumerable_model(decoder):
    """Return a model that decodes at most three steps, and all 13 sentences that it can end with eos."""
    vocabulary = Vocabulary("abc", has_unknown=False)
    sentences = vocabulary.encode(" ".join(words) for n in range(3) for words in product("abc", repeat=n))
    model = create_model(Corpus("abc", sentences, sentences, sentences), decoder)
    model.network.softmax.head.weight.data *= 6
    model.network.softmax.head.bias.data[EOS] -= 1  # otherwise the empty sentence is always the most probable
    return model, sentences


def compute_losses(model, sentences, z):
    return inference.compute_token_losses(model.network, sentences, z.expand(len(sentences), -1)).sum(1)


@pytest.mark.parametrize("decoder", DECODERS)
def test_sampling_from_one_candidate_equals_greedy_decoding(wordy, decoder):
    model = create_model(wordy, decoder)
    z = 3 * inference.sample_prior(model.network, 12, 0)
    greedy = model.decode(z)
    assert len(set(greedy)) > 1
    for options in ({"top_k": 1}, {"top_p": 1e-6}, {"temperature": 0}, {"temperature": 1e-40}, {"beam": 1}):
        assert model.decode(z, **options) == greedy


@pytest.mark.parametrize("decoder", DECODERS)
def test_sample_frequencies_match_the_probabilities_of_non_empty_sentences(decoder):
    model, sentences = create_enumerable_model(decoder)
    z = inference.sample_prior(model.network, 1, 0)
    counts = Counter(model.decode(z.expand(8000, -1), temperature=1))
    empty_probability, *probabilities = (-compute_losses(model, sentences, z)).exp().tolist()
    expected = [0, *(probability / (1 - empty_probability) for probability in probabilities)]
    assert [counts[sentence] / 8000 for sentence in sentences] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("decoder", DECODERS)
def test_exhaustive_beam_finds_most_probable_sentence(decoder):
    model, sentences = create_enumerable_model(decoder)
    sentences = sentences[1:]  # without the empty sentence
    latents = 8 * inference.sample_prior(model.network, 200, 0)
    finished = (model.decode_ids(latents, beam=64) == EOS).any(1)
    expected = [sentences[int(compute_losses(model, sentences, z).argmin())] for z in latents[finished]]
    assert len(set(expected)) > 1
    assert model.decode(latents[finished], beam=64) == expected


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("width", [2, 50])
def test_beam_search_returns_no_empty_sentence(decoder, width):
    model, _ = create_enumerable_model(decoder)
    model.network.softmax.head.bias.data[EOS] += 20
    assert all(model.sample(20, beam=width))


@pytest.mark.parametrize("decoder", DECODERS)
def test_beam_search_does_not_depend_on_batch(tiny, decoder):
    model = create_model(tiny, decoder)
    z = 3 * inference.sample_prior(model.network, 5, 0)
    assert model.decode(z, beam=3) == [model.decode(row, beam=3)[0] for row in z]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"top_k": 2}, [0, 5 / 8, 0, 3 / 8]),
        ({"top_k": 99}, [0.05, 0.5, 0.15, 0.3]),
        ({"top_p": 0.85}, [0, 50 / 95, 15 / 95, 30 / 95]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [25 / 3650, 2500 / 3650, 225 / 3650, 900 / 3650]),
    ],
)
def test_sampling_options_give_expected_distribution(options, expected):
    scores = torch.tensor([0.05, 0.5, 0.15, 0.3]).log().expand(20_000, -1)
    frequencies = (
        Decoding(**options).sample_tokens(scores, torch.Generator().manual_seed(0)).bincount(minlength=4) / 20_000
    )
    assert frequencies.tolist() == pytest.approx(expected, abs=0.01)
    assert [frequency == 0 for frequency in frequencies] == [frequency == 0 for frequency in expected]


def test_sampling_is_seeded(tiny):
    model, z = create_model(tiny), torch.zeros(4, 4)
    assert model.decode(z, top_p=0.9, seed=1) == model.decode(z, top_p=0.9, seed=1) != model.decode(z, top_p=0.9)


@pytest.mark.parametrize(
    "options",
    [{"top_k": 0}, {"top_p": 0}, {"top_p": 90}, {"temperature": -1}, {"temperature": "hot"}, {"beam": 2.5},
     {"beam": 3, "top_k": 5}],
)  # fmt: skip
def test_decoding_rejects_invalid_option(tiny, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        create_model(tiny).sample(1, **options)
