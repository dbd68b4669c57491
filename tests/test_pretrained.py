"""`fit(pretrained=...)` with tiny random base models and no download. One marked test runs the default models."""

import math
import shutil
import sys

import pytest
import torch

import vaetext
from vaetext import inference, latent
from vaetext.corpora import EOS, PAD, corpus
from vaetext.corpora.pretrained import TINY_MODEL, load_tokenizer
from vaetext.experiments.pretrained import compute_word_recalls
from vaetext.networks.pretrained import SampledSoftmax, load_base_model
from vaetext.report.explorer import Explorer
from vaetext.training import Trainer

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::vaetext.fitting.CollapseWarning")

NOUNS = ("cat", "dog", "fox", "hen", "owl", "pig", "rat", "yak")
TEXT = [f"{first} {verb} {second}" for first in NOUNS for verb in ("sees", "follows") for second in NOUNS]


def fit_tiny(objective=None, **options):
    defaults = {"pretrained": (TINY_MODEL, TINY_MODEL), "latent": 16, "epochs": 1, "quiet": True, "device": "cpu"}
    return vaetext.fit(TEXT, objective or vaetext.KLTarget(10), **defaults | options)


def save_base_model(model, directory):
    model.save_pretrained(directory)
    load_tokenizer(TINY_MODEL).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def model():
    return fit_tiny(epochs=10, tokenizer="subwords", training={"learning_rate": 0.02})


def test_decoder_learns_to_use_the_latent_vector(model):
    sentences = model.corpus.train
    z = model.encode(sentences).mean
    own, other = (inference.compute_sentence_losses(model.network, sentences, z.roll(shift, 0)) for shift in (0, 37))
    assert own.mean() < other.mean() - 1
    assert model.history[-1]["rec"] < model.history[0]["rec"] - 5


def test_vocabulary_round_trips_unseen_text(model):
    sentences = ["Zoë's 猫 costs $5 .", "a literal <|endoftext|> <unk> <pad>", ""]
    assert list(model.tokenize_sources(sentences)) == sentences
    assert model.encode(sentences).mean.isfinite().all()
    assert math.isfinite(model.evaluate(sentences, samples=2)["nll_iw"])


def test_cached_features_equal_computed_features(model):
    token_ids = torch.from_numpy(model.corpus.train[[5, 0, 9, 5]].ids).long()
    encoder = model.network.encoder
    torch.testing.assert_close(encoder.train()(token_ids), encoder.eval()(token_ids), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_incremental_decoding_matches_teacher_forcing(model, family, tmp_path):
    if family == "llama":
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
        base = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=257, **sizes))
        model = fit_tiny(pretrained=(TINY_MODEL, save_base_model(base, tmp_path)))
    sentences = model.tokenize_sources(["a cat", "dog follows owl"])
    z = model.encode(sentences).mean
    expected = inference.compute_token_losses(model.network, sentences, z).flip(0)
    token_ids = torch.from_numpy(sentences.ids).long().flip(0)
    with torch.no_grad():
        decoder = inference.IncrementalDecoder(model.network, z)
        hidden = decoder.start().flip(0)
        decoder.select_rows(torch.tensor([1, 0]))
        for step_ids, step_losses in zip(token_ids.T, expected.T, strict=True):
            scores = model.network.softmax.compute_log_probabilities(hidden)[[0, 1], step_ids]
            torch.testing.assert_close(-scores.masked_fill(step_ids == PAD, 0), step_losses, atol=1e-4, rtol=0)
            hidden = decoder.advance(step_ids)


def test_sampled_loss_and_gradient_approximate_the_exact_ones():
    generator = torch.Generator().manual_seed(0)
    softmax = SampledSoftmax(torch.randn(20_000, 8, generator=generator))
    hidden = (torch.randn(4, 8, generator=generator) / 4).requires_grad_()
    target = torch.tensor([EOS, 2047, 2048, 19_999])
    exact = softmax.eval().compute_losses(hidden, target, None)
    sampled = torch.stack([softmax.train().compute_losses(hidden, target, generator) for _ in range(40)]).mean(0)
    assert not torch.equal(sampled, exact)
    torch.testing.assert_close(sampled, exact, atol=0.02, rtol=0)
    gradients = [torch.autograd.grad(losses.sum(), hidden)[0] for losses in (sampled, exact)]
    torch.testing.assert_close(*gradients, atol=0.05, rtol=0)


def test_decoding_methods_and_analyses_run(model):
    assert model.reconstruct(TEXT[:3], top_k=1) == model.reconstruct(TEXT[:3])
    assert len(model.sample(3, beam=2)) == 3
    assert latent.chain(model, TEXT[0])[0] == TEXT[0]
    assert Explorer(model, TEXT).decoded_text == model.reconstruct(TEXT[0])[0]


@pytest.mark.parametrize("objective", [vaetext.Wasserstein(denoise=0.1), vaetext.ELBO(word_dropout=0.3)], ids=repr)
def test_other_objectives_train(objective):
    history = fit_tiny(objective, epochs=2).history
    assert history[-1]["rec"] < history[0]["rec"]


def test_saved_model_holds_no_base_weights_and_loads_identically(model, tmp_path):
    model.save(tmp_path)
    loaded = vaetext.load(tmp_path)
    assert loaded.evaluate(TEXT[:20], samples=2).equals(model.evaluate(TEXT[:20], samples=2))
    statistics = set(loaded.network.state_dict()) - set(dict(loaded.network.named_parameters()))
    assert statistics == {"encoder.feature_mean", "encoder.whitening"}
    assert not [name for name in loaded.network.state_dict() if "base" in name]


def test_initial_model_continues_on_other_text(model):
    continued = vaetext.fit([f"{sentence} now" for sentence in TEXT], initial_model=model, epochs=1, quiet=True)
    assert continued.vocabulary == model.vocabulary
    assert torch.equal(continued.network.encoder.whitening, model.network.encoder.whitening)
    assert continued.history[-1]["rec"] < continued.history[0]["rec"]


def test_interrupted_fit_resumes_exactly(tmp_path, monkeypatch):
    run = Trainer.run

    def run_two_steps(trainer):
        steps = run(trainer)
        yield next(steps)
        yield next(steps)
        trainer.save_checkpoint()
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Trainer, "run", run_two_steps)
        fit_tiny(epochs=2, out=tmp_path)
    assert (tmp_path / "checkpoint.safetensors").exists()
    assert fit_tiny(epochs=2, out=tmp_path).to_bytes() == fit_tiny(epochs=2).to_bytes()


def test_load_rejects_a_changed_or_missing_base_model(tmp_path):
    base = load_base_model("AutoModelForCausalLM", TINY_MODEL)
    directory = save_base_model(base, tmp_path / "base")
    fit_tiny(pretrained=(directory, directory), out=tmp_path / "model")
    vaetext.load(tmp_path / "model")
    base.transformer.ln_f.bias += 1
    base.save_pretrained(directory)
    with pytest.raises(OSError, match="has changed"):
        vaetext.load(tmp_path / "model")
    shutil.rmtree(directory)
    with pytest.raises(OSError, match="base model's directory"):
        vaetext.load(tmp_path / "model")


def test_pickled_weights_are_refused(tmp_path):
    base = load_base_model("AutoModelForCausalLM", TINY_MODEL)
    (save_base_model(base, tmp_path) / "model.safetensors").unlink()
    torch.save(base.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match="needs safetensors"):
        fit_tiny(pretrained=(TINY_MODEL, tmp_path))


@pytest.mark.parametrize("pretrained", [True, ("owner/encoder", "owner/decoder")])
def test_offline_error_names_the_model(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=r"(distilgpt2|owner/encoder).*network"):
        fit_tiny(pretrained=pretrained)


def test_missing_extra_is_named_by_fit_and_load(model, tmp_path, monkeypatch):
    model.save(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    for call in (fit_tiny, lambda: vaetext.load(tmp_path)):
        with pytest.raises(ImportError, match=r"vaetext\[pretrained\]"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pretrained": "gpt2"}, "a pair"),
        ({"hidden": 8}, "omit embedding"),
        ({"architecture": {"decoder": "backward"}}, "decoder does not apply"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_tiny(**options)


def test_pairs_and_overlong_sentences_are_rejected(model, dialogue):
    with pytest.raises(ValueError, match="pairs"):
        vaetext.fit(dialogue, pretrained=(TINY_MODEL, TINY_MODEL), quiet=True)
    with pytest.raises(ValueError, match="limit is 1,024"):
        model.evaluate(["cat " * 300], samples=0)


def test_word_recalls_count_known_words_at_any_output_position():
    vocabulary = vaetext.corpora.Vocabulary(["a", "man", "is", "on", "grass"])
    recalls = compute_word_recalls(["a man is on tall grass"], ["grass tall a"], vocabulary)
    assert recalls["by_position"][:6] == [1, 0, 0, 0, None, 1]
    assert (recalls["first_words"], recalls["later_words"], recalls["later_content_words"]) == (1 / 3, 0.5, 1)


@pytest.mark.download
def test_default_models_train_save_and_load(tmp_path):
    sentences = list(corpus("village").train[:200])
    model = vaetext.fit(sentences, pretrained=True, epochs=1, out=tmp_path, training={"validation_count": 1})
    first, last = model.history
    assert last["rec"] < first["rec"] - 5
    assert last["rec"] < 8 * (model.corpus.valid.lengths.mean() + 1)  # a uniform guess takes 10.8 nats per token
    assert vaetext.load(tmp_path).reconstruct(sentences[:2]) == model.reconstruct(sentences[:2])
