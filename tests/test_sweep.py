"""`vaetext.sweep`, through the real workers."""

import inspect
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch

import vaetext
from vaetext import ELBO, Autoencoder, KLTarget, fitting, sweeping
from vaetext.corpora import village
from vaetext.corpora.pretrained import TINY_MODEL
from vaetext.experiments import runner
from vaetext.storage import MODEL_FILE, RECORD_FILE
from vaetext.training import Trainer

# Each word that occurs once stays in the vocabulary, so that `fit` injects <unk>.
LINES = [f"{line} w{index}" for index, line in enumerate(village.sentences()[:200])]
OBJECTIVES = [KLTarget(4), Autoencoder(denoise=0.1), None]
OPTIONS = {"tokenizer": "words", "vocabulary_size": 999, "hidden": 16, "latent": 4, "epochs": 3, "device": "cpu"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return vaetext.sweep(LINES, OBJECTIVES, out=tmp_path_factory.mktemp("sweep"), quiet=True, **OPTIONS)


@pytest.fixture
def in_process(monkeypatch):
    """Skip the seconds that a worker takes to start."""
    monkeypatch.setattr(runner._Runner, "train_in_workers", lambda self, bar: self.train_in_process())


@pytest.fixture
def out(results, tmp_path):
    return shutil.copytree(results.directory, tmp_path / "copy")


def read_files(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*.*") if path.is_file()}


def assert_equal_weights(model, expected_model):
    torch.testing.assert_close(model.network.state_dict(), expected_model.network.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::vaetext.collapse.CollapseWarning")
@pytest.mark.parametrize("index", range(len(OBJECTIVES)))
def test_run_is_the_model_of_fit_with_its_scores(results, index):
    label = ["KLTarget(c=4)", "Autoencoder(denoise=0.1)", "default"][index]
    expected_model = vaetext.fit(LINES, OBJECTIVES[index], seed=1, quiet=True, **OPTIONS)
    assert_equal_weights(results.load_model(label, seed=1), expected_model)
    scores = expected_model.evaluate(expected_model.corpus.test, samples=0).filter(results.runs.columns)
    assert len(scores) == 7
    assert results.runs.loc[(label, 1), scores.index].tolist() == pytest.approx(scores.tolist(), 1e-5, nan_ok=True)


def test_sweep_accepts_every_option_of_fit():
    fit_names = set(inspect.getfullargspec(vaetext.fit).kwonlyargs) - {"seed"}
    sweep_names = inspect.signature(vaetext.sweep).parameters
    assert fit_names <= {*sweep_names, *inspect.getfullargspec(fitting.plan_fit).kwonlyargs}


def test_explicit_zero_is_another_objective():
    labels = sweeping.label_objectives([KLTarget(4), KLTarget(4, word_dropout=0)])
    assert list(labels) == ["KLTarget(c=4)", "KLTarget(c=4, word_dropout=0)"]


def test_tables_summarize_the_seeds(results):
    first, second = results.runs.loc["KLTarget(c=4)", "rec"]
    assert first != second
    assert results.table2.index.tolist() == results.table3.index.tolist() == list(results.records)
    assert results.table2.iloc[0, :2].tolist() == pytest.approx([(first + second) / 2, abs(first - second) / 2])
    assert results.table3.iloc[0].notna().all()
    assert results.table3.iloc[1][["bleu2", "bleu2_signal"]].isna().tolist() == [False, True]


def test_load_model_selects_the_seed_on_validation(results):
    losses = [min(entry["loss"] for entry in results.load_model("default", seed).history) for seed in (0, 1)]
    assert_equal_weights(results.load_model("default"), results.load_model("default", losses.index(min(losses))))
    with pytest.raises(ValueError, match="label must be one of"):
        results.load_model("C=4")


def test_plots_show_the_runs_under_literal_labels(out):
    labels = [r"$\nosuch$", "_hidden"]
    results = vaetext.sweep(LINES, dict(zip(labels, OBJECTIVES, strict=False)), out=out, quiet=True, **OPTIONS)
    hit_rates, rate_distortion = results.plot_hit_rates(), results.plot_rate_distortion()
    for figure in (hit_rates, rate_distortion):
        figure.draw_without_rendering()
        assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == labels
    assert hit_rates.axes[0].lines[1].get_ydata() == pytest.approx(results.hit_rates.loc["_hidden"].mean().to_numpy())
    assert rate_distortion.axes[0].lines[0].get_xydata().tolist() == results.runs[["kl", "rec"]][:2].to_numpy().tolist()


def test_sweep_trains_only_the_missing_runs(results, out, in_process):
    unmeasured, untrained = (out / record.name for record in results.records["default"])
    (unmeasured / RECORD_FILE).unlink()
    shutil.rmtree(untrained)
    kept_files = read_files(out)
    extended = vaetext.sweep(LINES, [*OBJECTIVES, ELBO()], out=out, quiet=True, **OPTIONS)
    assert kept_files.items() <= read_files(out).items()
    pd.testing.assert_frame_equal(extended.runs[:6], results.runs)
    assert extended.runs.loc["ELBO()", "collapsed"].tolist() == [True, True]


def test_interrupted_run_resumes_from_its_checkpoint(results, tmp_path, in_process, monkeypatch):
    steps = []
    run_trainer = Trainer.run

    def run_and_interrupt_once(trainer):
        for fraction in run_trainer(trainer):
            steps.append(trainer.step)
            if len(steps) == 5:
                trainer.save_checkpoint()
                raise KeyboardInterrupt
            yield fraction

    monkeypatch.setattr(Trainer, "run", run_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        vaetext.sweep(LINES, [None], seeds=1, out=tmp_path, quiet=True, **OPTIONS)
    resumed = vaetext.sweep(LINES, [None], seeds=1, out=tmp_path, quiet=True, **OPTIONS)
    assert steps[:7] == [1, 2, 3, 4, 5, 6, 7]
    assert_equal_weights(resumed.load_model("default"), results.load_model("default", 0))


@pytest.mark.parametrize(
    ("lines", "changes", "cause"),
    [(LINES[1:], {}, "text"), (LINES, {"hidden": 8}, "architecture"), (LINES, {"epochs": 2}, "recipe")],
)
def test_out_with_other_settings_is_refused_and_kept(out, lines, changes, cause):
    files = read_files(out)
    with pytest.raises(FileExistsError, match=cause):
        vaetext.sweep(lines, OBJECTIVES, out=out, quiet=True, **OPTIONS | changes)
    assert read_files(out) == files


@pytest.mark.parametrize("name", ["notes.txt", MODEL_FILE, sweeping.SETTINGS_FILE])
def test_out_with_other_files_is_refused_and_kept(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    files = read_files(tmp_path)
    with pytest.raises((FileExistsError, ValueError), match="another `out`"):
        vaetext.sweep(LINES, OBJECTIVES, out=tmp_path, quiet=True, **OPTIONS)
    assert read_files(tmp_path) == files


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objectives": KLTarget(4)}, "must be a list"),
        ({"objectives": []}, "must be a list"),
        ({"objectives": [5, 10]}, "must be a list"),
        ({"objectives": [KLTarget(4), KLTarget(4.0)]}, "more than once"),
        ({"seeds": 0}, "seeds"),
        ({"seed": 1}, "'seed'"),
        ({"hiden": 8}, "'hiden'"),
        ({"encoder": "nosuch"}, "nosuch"),
    ],
)
def test_invalid_argument_fails_before_writing(tmp_path, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        vaetext.sweep(LINES, **{"objectives": OBJECTIVES, "out": tmp_path / "out"} | changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::vaetext.collapse.CollapseWarning")
@pytest.mark.parametrize("option", ["start", "initial_model"])
def test_sweep_takes_pairs_and_a_trained_model(tmp_path, in_process, option):
    pairs = list(zip(LINES, village.sentences()[200:], strict=False))
    options = {"epochs": 1, "quiet": True, "device": "cpu"}
    options[option] = vaetext.fit(pairs, Autoencoder(), hidden=16, **options)
    results = vaetext.sweep(pairs, [KLTarget(4)], seeds=1, out=tmp_path, **options)
    assert_equal_weights(results.load_model("KLTarget(c=4)"), vaetext.fit(pairs, KLTarget(4), **options))
    assert results.table2["rec_sd"].isna().all()


@pytest.mark.parametrize("separator", [" ", ""])
def test_bleu_counts_words_or_else_tokens(tmp_path, in_process, separator):
    lines = [line.replace(" ", separator) for line in village.sentences()[:300]]
    options = {"tokenizer": "subwords", "epochs": 20, "hidden": 48, "quiet": True, "device": "cpu"}
    results = vaetext.sweep(lines, {"AE": Autoencoder()}, seeds=1, out=tmp_path, **options)
    bleu = results.table3.loc["AE", "bleu2"]
    word_bleu = results.load_model("AE").evaluate(results.corpus.test)["bleu2"]
    assert bleu > 0
    assert word_bleu == pytest.approx(bleu if separator else 0, 1e-5)


SCRIPT = """
from dataclasses import dataclass
import vaetext
from vaetext.corpora import village
from vaetext.networks.encoders import ENCODERS, Encoder
from vaetext.objectives import Objective

@dataclass(frozen=True)
class Squared(Objective):
    c: float

    def terms(self, batch):
        return {"loss": (batch.rec + (batch.posterior.kl().sum(1) - self.c) ** 2).mean()}

class FirstToken(Encoder):
    def __init__(self, architecture):
        super().__init__(architecture)
        self.output_size = self.input_size

    def forward(self, inputs, lengths, generator):
        return inputs.embed()[0]

ENCODERS["first"] = FirstToken
print("started")
results = vaetext.sweep(village.sentences()[:100], [Squared(3)], seeds=1, encoder="first", epochs=1, quiet=True)
print(type(results.load_model("Squared(c=3)").objective) is Squared)
"""


def test_script_without_a_main_guard_defines_its_objective_and_encoder(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("started\nTrue\n", "")


def test_sweep_takes_pretrained(tmp_path):
    pytest.importorskip("transformers")
    options = {"pretrained": (TINY_MODEL, TINY_MODEL), "latent": 4, "epochs": 1, "quiet": True, "device": "cpu"}
    results = vaetext.sweep(LINES[:60], {"C=4": KLTarget(4)}, seeds=1, out=tmp_path, **options)
    model = results.load_model("C=4")
    assert model.vocabulary == results.corpus.test.vocabulary
    assert results.runs["rec"].item() == pytest.approx(model.evaluate(results.corpus.test, samples=0)["rec"], 1e-5)
