"""`vaetext.fit`, as a user calls it."""

import math
import pickle
import threading
from functools import partial

import pytest
import sacrebleu
import torch
from filelock import FileLock

import vaetext
from vaetext import ELBO, Autoencoder, KLTarget, fitting, inference
from vaetext.corpora import EOS, own_corpus, village
from vaetext.defaults import choose_defaults
from vaetext.evaluation import detect_posterior_collapse
from vaetext.fitting import CollapseWarning

pytestmark = pytest.mark.filterwarnings("ignore::vaetext.fitting.CollapseWarning")
fail_on_collapse = pytest.mark.filterwarnings("error::vaetext.fitting.CollapseWarning")
LINES = village.sentences()[:200]
SHORT_LINES = [f"{subject} {verb} {noun}" for subject in "abcdef" for verb in "ghijkl" for noun in "mnopqr"]
fit_tiny = partial(vaetext.fit, hidden=8, latent=2, epochs=0.5, device="cpu")


def test_file_list_and_corpus_give_the_same_model(tmp_path, capsys):
    lines = [*LINES, "Café " * 70]
    (tmp_path / "mine.txt").write_text("\r\n".join(lines), "cp1252", newline="")
    model = fit_tiny(tmp_path / "mine.txt", encoding="cp1252")
    assert "201 lines read; 1 left out as too long" in capsys.readouterr().out
    assert (
        model.to_bytes() == fit_tiny(lines, quiet=True).to_bytes() == fit_tiny(own_corpus(lines), quiet=True).to_bytes()
    )
    assert capsys.readouterr().out == ""
    assert model.to_bytes() != fit_tiny(lines, seed=1).to_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"objective": Autoencoder(denoise=0.2), "encoder": "bidirectional"},
        {"objective": ELBO(beta=0.5, anneal=0.5, cycles=2, free_bits=0.1, word_dropout=0.3, denoise=0.1)},
        {"objective": vaetext.AnnealedVAE(anneal=0.5), "decoder": "backward"},
        {"objective": vaetext.Wasserstein(), "encoder": "transformer", "decoder": "transformer"},
        {"objective": vaetext.StochasticWasserstein(), "decoder": "parallel", "embedding": 5},
    ],
)
@pytest.mark.parametrize("text", [LINES, list(zip(LINES, LINES[::-1], strict=True))], ids=["sentences", "pairs"])
def test_every_objective_and_network_learns(text, options):
    model = fit_tiny(text, **options | {"epochs": 1.5})
    assert model.history[-1]["rec"] < model.history[0]["rec"]
    assert math.isfinite(model.evaluate(model.corpus.test, samples=2).rec) and len(model.sample(3, beam=2)) == 3


@pytest.mark.parametrize(
    "options", [{"objective": ELBO}, {"epochs": 0}, {"epochs": math.nan}, {"hidden": 0}, {"latent": 2.5},
                {"seed": -1}, {"device": "tpu"}, {"decoder": "gru"}, {"architecture": {"depth": 2}},
                {"training": 3}],
)  # fmt: skip
def test_invalid_option_is_named_before_out_is_created(options, tmp_path):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fit_tiny(LINES, **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_architecture_and_training_override_the_defaults(tmp_path):
    architecture = {"decoder_size": 12, "tied_embeddings": True, "embedding_dropout": 0.1}
    options = {"architecture": architecture, "training": {"batch_size": 20}, "epochs": 1, "device": "cpu"}
    model = vaetext.fit(LINES, **options, out=tmp_path)
    assert architecture.items() <= vars(model.network.architecture).items()
    assert model.history[-1]["step"] == len(model.corpus.train) // 20
    assert vaetext.load(tmp_path).reconstruct(LINES[:5]) == model.reconstruct(LINES[:5])


@pytest.mark.parametrize("training", [{"batch_size": 0}, {"learning_rate": -1}, {"sentence_count": 9}])
def test_invalid_training_override_raises(training):
    with pytest.raises(ValueError, match="must"):
        fit_tiny(LINES, training=training)


def test_log_claims_the_best_weights_only_if_they_are_kept(capsys):
    fit_tiny(LINES, training={"keep_best": None})
    assert "Kept" not in capsys.readouterr().out


def test_iw_sentences_selects_the_importance_weighted_subset():
    model = fit_tiny(LINES)
    bounds = [model.evaluate(LINES + LINES[:10], 2, iw_sentences=count).nll_iw for count in (None, 210, 200)]
    assert bounds[0] == bounds[1] != bounds[2]


@fail_on_collapse
def test_defaults_do_not_collapse_or_overfit():
    model = vaetext.fit(SHORT_LINES, device="cpu")
    seen, unseen = (model.evaluate(split, samples=0) for split in (model.corpus.train, model.corpus.valid))
    assert unseen.mutual_information > 1 and unseen.rec < min(seen.rec + 1, math.log(len(SHORT_LINES)) - 1)


def test_large_kl_target_reconstructs_no_worse():
    corpus = own_corpus(village.sentences()[:400])
    references = [*corpus.valid, *corpus.test]
    scores = []
    for kl_target in (10, 100):
        model = vaetext.fit(corpus, KLTarget(kl_target), epochs=15, device="cpu")
        scores.append(sacrebleu.corpus_chrf(model.reconstruct(references), [references]).score)
    assert scores[1] > scores[0] - 1


def test_best_validation_weights_are_kept():
    generator = torch.Generator().manual_seed(0)
    noise = [" ".join(f"w{word}" for word in row) for row in torch.randint(30, (60, 6), generator=generator).tolist()]
    model = fit_tiny(noise, Autoencoder(word_dropout=0), hidden=32, epochs=120)
    losses, valid = [entry["rec"] for entry in model.history], model.corpus.valid
    assert losses[-1] > min(losses) + 1
    assert model.evaluate(valid).rec == pytest.approx(min(losses), abs=0.3)


def test_collapse_warning_suggests_a_remedy():
    with pytest.warns(CollapseWarning, match="collapsed.*KLTarget") as caught:
        fit_tiny(SHORT_LINES, ELBO(beta=20), hidden=16, epochs=10)
    assert caught.pop(CollapseWarning).filename == __file__


@fail_on_collapse
@pytest.mark.parametrize("options", [{"objective": KLTarget(0)}, {"encoder": "none"}])
def test_intended_collapse_gives_no_warning(options):
    model = fit_tiny(SHORT_LINES, **options)
    assert detect_posterior_collapse(model.network, model.corpus.train, 5)


def test_collapse_is_detected_despite_high_kl():
    model = fit_tiny(SHORT_LINES)
    model.network.to_mean.bias.data += 5
    assert model.kl_per_dimension(SHORT_LINES).sum() > 15 and detect_posterior_collapse(
        model.network, model.corpus.train, 5
    )


def test_unknown_token_is_learned_when_train_has_none():
    model = fit_tiny(
        [f"word{number} and word{number}s" for number in range(200)], tokenizer="words", hidden=16, epochs=10
    )
    assert model.vocabulary.unknown_id not in model.corpus.train.ids
    unknown = model.tokenize_sources("never")
    assert inference.compute_token_losses(model.network, unknown, model.encode(unknown).mean)[0, 0] < 4


def test_start_copies_the_encoder_and_not_the_decoder(monkeypatch, tmp_path):
    autoencoder = fit_tiny(LINES, Autoencoder(), epochs=2, out=tmp_path)
    monkeypatch.setattr(fitting, "_train", lambda *_: None)
    model = vaetext.fit(LINES, ELBO(), start=tmp_path, seed=1, device="cpu")
    model.network.eval()
    assert torch.equal(model.encode(LINES).mean, autoencoder.encode(LINES).mean)
    assert not torch.equal(model.network.decoder.weight_hh_l0, autoencoder.network.decoder.weight_hh_l0)
    with pytest.raises(ValueError, match="vocabulary"):
        fit_tiny(SHORT_LINES, start=autoencoder)
    with pytest.raises(ValueError, match="omit"):
        fit_tiny(LINES, start=autoencoder, hidden=16)


def test_out_is_reused_only_for_the_same_run(tmp_path, monkeypatch):
    saved = fit_tiny(LINES, out=tmp_path).to_bytes()
    monkeypatch.setattr(fitting, "_train", lambda *_: pytest.fail("trained again"))
    changes = {
        "text": {"text": LINES[1:]},
        "seed": {"seed": 1},
        "objective": {"objective": ELBO()},
        "recipe": {"epochs": 1},
        "architecture": {"latent": 3},
        "start": {"start": tmp_path},
    }
    for name, change in changes.items():
        with pytest.raises(FileExistsError, match=f"differs from this one in: {name}\\."):
            fit_tiny(**{"text": LINES, "out": tmp_path} | change)
    assert fit_tiny(LINES, out=tmp_path).to_bytes() == vaetext.load(tmp_path).to_bytes() == saved


def test_out_refuses_directory_of_a_saved_model(tmp_path):
    fit_tiny(SHORT_LINES).save(tmp_path)
    with pytest.raises(FileExistsError, match="did not train there"):
        fit_tiny(LINES, out=tmp_path)


def test_second_fit_waits_for_the_directory_lock(tmp_path):
    second = threading.Thread(target=fit_tiny, args=[SHORT_LINES], kwargs={"out": tmp_path})
    with FileLock(tmp_path / "lock"):
        second.start()
        second.join(0.5)
        assert second.is_alive() and [path.name for path in tmp_path.iterdir()] == ["lock"]
    second.join()
    assert vaetext.load(tmp_path).history


def test_objective_gets_the_default_regularization_unless_it_is_explicit():
    corpus = own_corpus(LINES)
    default = choose_defaults(corpus).objective
    assert default.word_dropout > 0 and default.ramp > 0
    assert choose_defaults(corpus, KLTarget(default.c)).objective == default
    assert choose_defaults(corpus, pickle.loads(pickle.dumps(ELBO()))).objective.word_dropout == default.word_dropout
    assert choose_defaults(corpus, KLTarget(50, ramp=0, word_dropout=0.0)).objective == KLTarget(50, 0, word_dropout=0)


@pytest.mark.parametrize("options", [{}, {"beam": 2}, {"temperature": 1.0}])
@pytest.mark.parametrize("tokenizer", ["words", "subwords"])
def test_decoded_sentences_are_never_empty(tokenizer, options):
    model = fit_tiny(LINES, tokenizer=tokenizer, architecture={"tied_embeddings": False})
    bias = model.network.softmax.head.bias.data
    bias[EOS] += 40
    if tokenizer == "subwords":
        bias[model.vocabulary.get_id("▁")] += 20
    assert all(model.sample(10, **options)) and all(model.reconstruct(LINES[:10], **options))
