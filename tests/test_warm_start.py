"""`fit(initial_model=...)`: continuing and fine-tuning a model."""

from functools import cache, partial

import pytest
import torch

import vaetext
from vaetext import ELBO, Autoencoder, KLTarget, fitting
from vaetext.corpora import own_corpus, village
from vaetext.training import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::vaetext.fitting.CollapseWarning")
LINES = village.sentences()[:150]
OTHER_LINES = [f"Ünseen {noun} number {number}." for noun in ("cart", "mill", "loaf") for number in range(30)]
PAIRS = list(zip(LINES, LINES[::-1], strict=True))
fit = partial(vaetext.fit, epochs=1, device="cpu", quiet=True)


@cache
def fit_initial(tokenizer="subwords"):
    return fit(LINES, KLTarget(3), hidden=8, latent=2, tokenizer=tokenizer)


@pytest.mark.parametrize("tokenizer", ["words", "whitespace", "subwords", "characters"])
def test_continuing_keeps_the_splits_and_starts_from_every_weight(tokenizer):
    initial = fit_initial(tokenizer)
    content = initial.to_bytes()
    model = fit(LINES, initial_model=initial)
    assert model.corpus.fingerprint == initial.corpus.fingerprint
    assert model.history[0]["rec"] == pytest.approx(min(initial.history[1:], key=lambda entry: entry["loss"])["rec"])
    assert model.history[-1]["rec"] < model.history[0]["rec"]
    assert model.objective == KLTarget(3, ramp=0, word_dropout=initial.objective.word_dropout)
    assert initial.to_bytes() == content


@pytest.mark.parametrize("read", [list, own_corpus])
def test_fine_tuning_reads_new_text_with_the_models_vocabulary(read):
    initial = fit_initial()
    model = fit(read(OTHER_LINES), ELBO(), initial_model=initial, architecture={"output_dropout": 0.5})
    assert model.vocabulary == initial.vocabulary and model.max_length >= initial.max_length
    assert list(model.corpus.test) == list(model.corpus.test.rows["text"])
    for name, weight in model.network.named_parameters():
        assert not weight.requires_grad or not weight.any() or not weight.equal(initial.network.get_parameter(name))


def test_unknown_words_are_reported(capsys):
    fit(["the zebra " + "x" * count for count in range(1, 60)], initial_model=fit_initial("words"), quiet=False)
    assert "66.7% of the training tokens are unknown" in capsys.readouterr().out


def test_objective_may_change_between_deterministic_and_gaussian(monkeypatch):
    initial = fit_initial()
    monkeypatch.setattr(fitting, "_train", lambda *_: None)
    autoencoder = fit(LINES, Autoencoder(), initial_model=initial)
    model = fit(LINES, KLTarget(3), initial_model=autoencoder, seed=1)
    model.network.eval()
    assert torch.equal(model.encode(LINES).mean, initial.encode(LINES).mean)
    assert model.objective.ramp == 0


def test_dialogue_model_continues_only_on_pairs():
    initial = fit(PAIRS, hidden=8, latent=2)
    assert fit(PAIRS, initial_model=initial).corpus.fingerprint == initial.corpus.fingerprint
    with pytest.raises(ValueError, match=r"must consist of \(prompt, reply\) pairs"):
        fit(LINES, initial_model=initial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 16}, "decoder_size=8"),
        ({"decoder": "backward"}, "decoder='forward'"),
        ({"tokenizer": "words"}, "Omit tokenizer="),
        ({"start": "another"}, "either start"),
        ({"initial_model": 3}, "initial_model must be a Model"),
        ({"text": PAIRS}, "single sentences"),
    ],
)
def test_conflicting_option_is_named_before_out_is_created(options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(**{"text": LINES, "initial_model": fit_initial(), "out": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_interrupted_run_resumes_and_out_belongs_to_one_initial_model(tmp_path, monkeypatch):
    fit_initial().save(tmp_path / "initial")
    fine_tune = partial(fit, LINES, initial_model=tmp_path / "initial", out=tmp_path / "run")
    run = Trainer.run

    def run_one_step(trainer):
        yield next(run(trainer))
        trainer.save_checkpoint()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run", run_one_step)
        fine_tune()
    model = fine_tune()
    assert model.to_bytes() == fine_tune(out=None).to_bytes()
    with pytest.raises(FileExistsError, match="differs from this one in: initial_model"):
        fine_tune(initial_model=tmp_path / "run")


@pytest.mark.parametrize("tokenizer", ["words", "whitespace", "subwords"])
def test_start_model_sets_the_default_tokenizer(tokenizer):
    start_model = fit_initial(tokenizer)
    assert fit(LINES, start=start_model).vocabulary == start_model.vocabulary
