"""The methods of `Model` and its scores."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import vaetext
from vaetext import Autoencoder, KLTarget, Model, inference
from vaetext.corpora import toy
from vaetext.networks import Architecture
from vaetext.training import create_network


def create_untrained_model(corpus, objective=None, latent=4):
    objective = objective or KLTarget(4)
    network = create_network(Architecture(8, 16, 16, latent, embedding_sd=1), objective, corpus, 0)
    return Model.from_corpus(network.eval(), objective, corpus)


@pytest.fixture
def model(tiny):
    return create_untrained_model(tiny)


def test_importing_the_package_does_not_load_torch():
    code = "import sys, vaetext; vaetext.corpus; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(callable(getattr(vaetext, name)) for name in vaetext.__all__)


def test_string_empty_and_unknown_inputs(model):
    assert model.reconstruct("w1 w2") == model.reconstruct(["W1\u00a0 w2\n"]) == model.reconstruct(iter(["w1 w2"]))
    assert model.reconstruct([]) == model.decode([]) == model.sample(0) == model.reconstruct([], beam=2) == []
    mean = model.encode(["", " ", "no such", "other words"]).mean
    torch.testing.assert_close(mean[[0, 2]], mean[[1, 3]])
    assert model.evaluate(["w1 what", ""], samples=2).unknown_percent == 50


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.decode(torch.zeros(2, 5)), r"rows of 4, but its shape is \(2, 5\)"),
        (lambda model: model.decode(torch.zeros(1, 2, 4)), "shape"),
        (lambda model: model.decode([0, 0, 0, math.nan]), "NaN"),
        (lambda model: model.decode("w1 w2"), "use reconstruct"),
        (lambda model: model.decode(model.encode("w1")), r"\.mean"),
        (lambda model: model.encode(Path("mine.txt")), "list of sentences"),
        (lambda model: model.encode(["w1", None]), "must be a string"),
        (lambda model: model.encode(["w1", "w1 " * 1001]), "limit of 1,000 words"),
        (lambda model: model.evaluate([]), "at least one"),
        (lambda model: model.evaluate(["", " "]), "not blank"),
        (lambda model: model.signal_dimensions([]), "at least one"),
        (lambda model: model.sample(-1), "count"),
        (lambda model: model.interpolate("w1", "w2", steps=1), "steps"),
        (lambda model: model.walk("w1", 4), "from 0 to 3"),
    ],
)
def test_invalid_input_error_names_the_cause(model, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(model)


def test_decode_accepts_list_array_and_tensor(model):
    z = [1, -2, 0, 3]
    assert model.decode(z) == model.decode(np.array([z], float)) == model.decode(torch.tensor(z))


def test_traversal_methods_decode_expected_latent_vectors(model):
    a, b, c = model.encode(["w1", "w2 w3", "w4"]).mean
    model.decode = lambda z, **_: z
    torch.testing.assert_close(model.interpolate("w1", "w2 w3", 3), torch.stack([a, (a + b) / 2, b]))
    torch.testing.assert_close(model.walk("w1", 3, [7]), torch.cat([a[:3], torch.tensor([7.0])])[None])
    torch.testing.assert_close(model.shift("w1", ["w2 w3", "w4"], "w4", scale=2), (a + b - c)[None])
    samples = model.paraphrase("w1", 20_000)
    torch.testing.assert_close(samples.mean(0), a, atol=0.03, rtol=0)
    torch.testing.assert_close(samples.var(0).log(), model.encode("w1").logvar[0], atol=0.05, rtol=0)


def test_neighbours_are_sorted_by_distance(model, tiny):
    candidates, query_mean = list(tiny.test), model.encode("w3 w1").mean
    expected = sorted(candidates, key=lambda sentence: float(torch.dist(model.encode(sentence).mean, query_mean)))
    assert model.neighbours("w3 w1", candidates, 4) == model.neighbours("w3 w1", tiny.test, 4) == expected[:4]


@pytest.mark.parametrize("objective", [Autoencoder(), KLTarget(0), vaetext.ELBO()])
def test_informative_dimensions_fall_back_to_active_units(tiny, objective):
    model = create_untrained_model(tiny, objective)
    assert model.signal_dimensions(tiny.test) is None
    assert model.informative_dimensions(tiny.test) == (model.active_units(tiny.test), "active units")
    scores = model.evaluate(tiny.test, samples=2)
    assert math.isnan(scores.signal_dimensions) and math.isfinite(scores.rec)
    assert math.isfinite(scores.nll_iw) == objective.gaussian


def test_signal_test_uses_measured_kl_without_a_target(tiny):
    model = create_untrained_model(tiny, vaetext.ELBO())
    model.network.to_logvar.weight.data.zero_()
    model.network.to_logvar.bias.data = torch.tensor([0, -9, -0.2, -0.6])  # departures 0, 8, 0.02 and 0.15
    assert 3 < model.kl_per_dimension(tiny.test).sum() < 10
    assert model.signal_dimensions(tiny.test) == [1, 3]


def test_the_importance_weighted_nll_approaches_the_integral(tiny):
    model, sentences = create_untrained_model(tiny, latent=1), tiny.test[:30]
    model.network.to_mean.bias.data += 0.8
    grid = torch.linspace(-6, 6, 61)
    joint = [-inference.compute_token_losses(model.network, sentences, z.expand(30, 1)).sum(1) - z**2 / 2 for z in grid]
    exact = -(torch.stack(joint).logsumexp(0) + math.log(0.2 / math.sqrt(2 * math.pi))).mean()
    scores = model.evaluate(sentences, samples=200)
    assert scores.nll_iw == pytest.approx(float(exact), abs=0.06)
    assert scores.nll_elbo == pytest.approx(scores.rec + scores.kl) and scores.nll_elbo > exact + 0.1
    assert scores.ppl_iw == pytest.approx(math.exp(scores.nll_iw / (sentences.lengths.mean() + 1)))


@pytest.mark.parametrize("count", [1, 7, 203])
@pytest.mark.parametrize("samples", [1, 3])
def test_the_importance_weighted_nll_never_exceeds_the_negative_elbo(model, tiny, count, samples):
    for seed in range(3):
        scores = model.evaluate(tiny.train[:count], samples, seed)
        assert scores.nll_iw <= scores.nll_elbo and scores.mutual_information <= scores.kl + 1e-6


def test_toy1_nll_bounds_are_just_above_the_entropy():
    corpus = vaetext.corpus("toy1", small=True)
    model = vaetext.fit(corpus, KLTarget(1), hidden=32, latent=2, epochs=4, device="cpu", quiet=True)
    scores = model.evaluate(corpus.test, samples=20)
    assert toy.compute_entropy("toy1") < scores.nll_iw < scores.nll_elbo < toy.compute_entropy("toy1") + 3


def test_dialogue_model_is_evaluated_on_pairs(dialogue):
    model = create_untrained_model(dialogue)
    assert model.evaluate(list(dialogue.test)).equals(model.evaluate(dialogue.test))
    assert math.isnan(model.evaluate(dialogue.test).nll_iw)
    with pytest.raises(TypeError, match="pairs"):
        model.evaluate(["w1"])


@pytest.mark.parametrize("path_type", [str, Path])
def test_statistics_read_a_named_file(model, tiny, tmp_path, path_type):
    lines = list(tiny.test)
    (tmp_path / "held out").write_text("\ufeff" + "\r\n\r\n".join(lines), "utf-8")
    path = path_type(tmp_path / "held out")
    assert model.evaluate(path, samples=2).equals(model.evaluate(lines, samples=2))
    assert torch.equal(model.kl_per_dimension(path), model.kl_per_dimension(lines))
    assert model.informative_dimensions(path) == model.informative_dimensions(lines)
    assert model.neighbours(lines[5], path, 1) == [lines[5]]


def test_evaluate_uses_the_given_encoding(model, tmp_path):
    (tmp_path / "test.txt").write_text("w1 w2", "utf-16")
    with pytest.raises(ValueError, match="encoding="):
        model.evaluate(tmp_path / "test.txt")
    assert model.evaluate(tmp_path / "test.txt", 2, encoding="utf-16").equals(model.evaluate("w1 w2", 2))


@pytest.mark.parametrize("path", ["missing.txt", Path("missing")])
def test_evaluate_rejects_a_missing_file(model, path):
    with pytest.raises(FileNotFoundError, match="missing"):
        model.evaluate(path)


def test_statistics_ignore_blank_lines(model, tiny):
    lines = list(tiny.test)
    double_spaced = [row for line in lines for row in (line, "", " \u200b\n")]
    assert model.evaluate(double_spaced, samples=2).equals(model.evaluate(lines, samples=2))
    assert torch.equal(model.kl_per_dimension(double_spaced), model.kl_per_dimension(lines))


def test_evaluate_ignores_pairs_with_a_blank_side(dialogue):
    model = create_untrained_model(dialogue)
    assert model.evaluate([("w1", ""), *dialogue.test, (" ", "w1")]).equals(model.evaluate(dialogue.test))


def test_unknown_token_earns_no_bleu_credit(model, monkeypatch):
    lines = ["w1 w2 foreign words"]
    perfect_output = torch.from_numpy(model.vocabulary.encode(lines).ids)
    monkeypatch.setattr("vaetext.evaluation.decode_greedy_batches", lambda *_: [perfect_output])
    unigram_precision, bigram_precision = 2 / 4, 1 / 3
    assert model.evaluate(lines, 0).bleu2 == pytest.approx(100 * math.sqrt(unigram_precision * bigram_precision))
