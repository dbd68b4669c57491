"""Batching, threads and the incremental CPU kernel change no result, and memory follows the token count."""

import numpy as np
import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close

from vaetext import inference
from vaetext.corpora import EOS, Sentences, Vocabulary
from vaetext.decoding import Decoding
from vaetext.model import Model
from vaetext.networks import Architecture, Network, cpu
from vaetext.objectives import ELBO

VOCABULARY = Vocabulary(f"w{index}" for index in range(20))


def create_model(seed=0, hidden_size=8, longest=12, **options):
    torch.manual_seed(seed)
    architecture = Architecture(5, hidden_size, hidden_size, 3, embedding_sd=1, **options)
    network = Network(architecture, len(VOCABULARY), True).eval()
    network.softmax.head.weight.data *= 4
    network.softmax.head.bias.data[:2] = torch.tensor([-50, 0.5])  # no padding, and outputs of many lengths
    return Model(network, ELBO(), VOCABULARY, VOCABULARY, longest)


def create_lines(lengths):
    random = np.random.default_rng(0)
    return [" ".join(f"w{index}" for index in random.integers(3, size=length)) for length in lengths]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("decoding", [Decoding(), Decoding(beam=3), Decoding(temperature=0.7)], ids=repr)
def test_decoded_sentences_match_reference_lstm(seed, decoding, monkeypatch):
    options = {"decoder": "backward" if seed % 3 == 2 else "forward", "start_token": seed % 2 == 1}
    network = create_model(seed, hidden_size=3 + 9 * seed, **options).network
    z = 2 * torch.randn(1 + 6 * seed, 3)
    outputs = decoding.decode(network, z, 9)
    monkeypatch.setattr(cpu, "is_supported", lambda _: False)
    assert torch.equal(outputs, decoding.decode(network, z, 9))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_results_do_not_depend_on_batches_or_threads(thread_count, monkeypatch):
    network = create_model().network
    sentences = VOCABULARY.encode(create_lines([*range(6)] * 10 + [90]))
    ids = torch.from_numpy(sentences.ids).long()
    with torch.no_grad():
        posterior = network.encode(ids)
        expected = (
            posterior,
            network.compute_token_losses(ids, posterior.mean),
            inference.decode_greedily(network, posterior.mean, 9),
        )
    assert len(set((expected[2] == EOS).int().argmax(1).tolist())) > 1

    monkeypatch.setattr(network, "get_inference_batch_size", lambda _: 7)
    original_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        losses = inference.compute_token_losses(network, sentences, posterior.mean)
        actual = (
            inference.encode_split(network, sentences),
            losses,
            inference.decode_greedily(network, posterior.mean, 9),
        )
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_count)
    assert_close(actual, expected)
    assert not losses.requires_grad
    assert_close(inference.compute_sentence_losses(network, sentences, posterior.mean), losses.sum(1))


def test_ragged_sentences_behave_like_padded_sentences():
    lines = create_lines([2, 0, 5] * 10 + [200, 1])
    ragged = VOCABULARY.encode(lines)
    padded = Sentences(VOCABULARY.encode(lines).ids, VOCABULARY)
    assert (list(ragged), ragged[-2], ragged[1]) == (lines, lines[-2], "")
    for rows in (slice(3, 9), slice(0), [30, 2, 2], np.arange(32) % 2 == 0):
        assert np.array_equal(ragged[rows].ids, padded[rows].ids)
    assert "ids" not in vars(ragged)


def test_evaluate_does_not_depend_on_length_groups(monkeypatch):
    model, lines = create_model(), create_lines([2, 1, 5] * 10 + [200])
    grouped = model.evaluate(lines, samples=3)
    monkeypatch.setattr("vaetext.corpora.sentences.is_mostly_padding", lambda _: False)
    np.testing.assert_allclose(grouped, model.evaluate(lines, samples=3), rtol=1e-4)


@pytest.mark.parametrize("method", ["encode", "reconstruct", "evaluate"])
def test_long_sentence_does_not_widen_other_rows(method, monkeypatch):
    model, lines = create_model(), create_lines([3] * 4000 + [1000])
    sentences = VOCABULARY.encode(lines)
    monkeypatch.setattr("vaetext.metrics.estimate_mutual_information", lambda *_: 0.0)  # its buffers have a fixed size
    with profile(profile_memory=True) as profiler:
        getattr(model, method)(sentences, **({"samples": 0} if method == "evaluate" else {}))
    assert "ids" not in vars(sentences)
    assert max(event.self_cpu_memory_usage for event in profiler.events()) < 4000 * 1000
