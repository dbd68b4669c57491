"""Files written by commit 0e38c66 open and resume. That commit wrote `formats/0e38c66` in float32; never rewrite it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from small_runs import small_run

import vaetext
from vaetext.corpora import own_corpus
from vaetext.corpora.tokenizers import TOKENIZERS
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.grid import Run, plan_run
from vaetext.experiments.record import read_record
from vaetext.experiments.remedies import plan_own_run
from vaetext.experiments.runner import find_missing_runs, train_group
from vaetext.files import get_bundled_directory

FIXTURES = Path(__file__).parent / "formats" / "0e38c66"


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")  # selects float32 training
    return shutil.copytree(FIXTURES, tmp_path / "released")


def fit_fixture(output_directory, text=FIXTURES / "text.txt", **options):
    options |= {"embedding": 4, "hidden": 8, "latent": 2, "epochs": 4, "device": "cpu", "quiet": True}
    return vaetext.fit(text, vaetext.KLTarget(1), out=output_directory, **options)


def assert_resumed(model, expected, stopped_step=8):
    assert [entry["step"] for entry in model.history] == [entry["step"] for entry in expected.history]
    for entry, expected_entry in zip(model.history, expected.history, strict=True):
        assert entry == pytest.approx(expected_entry, rel=1e-5 if entry["step"] <= stopped_step else 1e-3)
    torch.testing.assert_close(model.network.state_dict(), expected.network.state_dict(), atol=1e-3, rtol=0)


def test_finished_fit_is_reused_with_equal_outputs(released, monkeypatch):
    monkeypatch.setattr("vaetext.fitting._train", None)
    expected = json.loads((FIXTURES / "expected.json").read_text())
    model = fit_fixture(released / "fit_finished")
    assert model.reconstruct(expected["sentences"]) == expected["reconstructions"]
    torch.testing.assert_close(model.encode(expected["sentences"]).mean, torch.tensor(expected["means"]))
    fit_fixture(released / "fit_with_start", start=released / "fit_finished")


def test_loaded_model_serializes_to_the_same_bytes():
    """`start` in fit.json is a hash of these bytes."""
    path = FIXTURES / "fit_finished" / "model.safetensors"
    assert vaetext.load(path).to_bytes() == path.read_bytes()


def test_shipped_models_have_the_released_outputs():
    """Covers the models of that commit that still ship. `means` holds the first four latent dimensions."""
    expected_outputs = json.loads((FIXTURES / "shipped_models.json").read_text())
    directories = [path for path in get_bundled_directory("data").glob("models/*") if path.name in expected_outputs]
    assert directories
    for directory in directories:
        model = vaetext.load(directory)
        expected = expected_outputs[directory.name]
        sentences = expected["sentences"]
        means = model.encode(sentences).mean[:, :4]
        torch.testing.assert_close(means, torch.tensor(expected["means"]), atol=1e-4, rtol=1e-4)
        assert model.reconstruct(sentences) == expected["reconstructions"], directory.name
        assert model.evaluate(sentences, samples=0)["rec"] == pytest.approx(expected["rec"], rel=1e-3, abs=1e-3)


def test_stopped_fit_resumes(released):
    assert_resumed(fit_fixture(released / "fit_stopped"), vaetext.load(FIXTURES / "fit_finished"))


def test_finished_run_is_reused(released):
    run = small_run(steps=16)
    assert not find_missing_runs([run], released / "run_finished")
    assert read_record(released / "run_finished" / run.name / "record.json").settings == run.settings


def test_stopped_run_resumes(released):
    run = small_run(steps=16)
    assert (released / "run_stopped" / run.name / "checkpoint.safetensors").exists()
    assert not train_group({run.name: run}, released / "run_stopped", torch.device("cpu"))
    assert_resumed(
        vaetext.load(released / "run_stopped" / run.name), vaetext.load(FIXTURES / "run_finished" / run.name)
    )


def test_recorded_run_names_are_unchanged(monkeypatch):
    paths = sorted(get_bundled_directory("data").glob("runs/*.json"))
    assert paths
    for path in paths:
        record = read_record(path)
        corpus = SimpleNamespace(fingerprint=record.corpus.fingerprint)
        monkeypatch.setattr(Run, "open_corpus", lambda run, corpus=corpus: corpus)
        run = plan_run(EXPERIMENTS, record.experiment, record.row, record.profile, record.seed, record.budget)
        assert run.name == record.name == path.stem


def test_released_tokenizer_names_exist():
    assert {"english", "cbt", "snli", "dailydialog", "any_script"} <= set(TOKENIZERS)


def test_finished_fit_is_reused_from_a_corpus_with_its_stored_split(released, monkeypatch):
    monkeypatch.setattr("vaetext.fitting._train", None)
    model = fit_fixture(released / "fit_finished", own_corpus(FIXTURES / "text.txt"))
    assert list(model.corpus.test) == list(model.corpus.valid)


def test_run_on_a_file_that_is_now_refused_is_reused(released, monkeypatch):
    monkeypatch.setattr("vaetext.fitting._train", None)
    path = shutil.copy(FIXTURES / "text.txt", released / "text.csv")
    fit_fixture(released / "fit_finished", path)
    path.write_text(path.read_text() + "\nAnother sentence.")
    with pytest.raises(ValueError, match="column="):
        fit_fixture(released / "fit_finished", path)


def test_notebook_finds_the_directory_named_after_the_legacy_split(tmp_path):
    corpus = own_corpus(FIXTURES / "text.txt")
    legacy_directory = tmp_path / "own-ba51a796a98b-a716043a69"
    assert plan_own_run(corpus, tmp_path, "quick", 1)[1] != legacy_directory
    legacy_directory.mkdir()
    assert plan_own_run(corpus, tmp_path, "quick", 1)[1] == legacy_directory


def test_legacy_splits_have_the_released_fingerprints():
    assert vaetext.corpus("village").fingerprint == "48b6af9dd8f4"
    pairs = [(f"ask {index % 50}", f"say {index % 7} {index % 11}") for index in range(300)]
    assert own_corpus(pairs).build_legacy().fingerprint == "96eb28150912"
    lines = [f"number {index // 100} and {index % 100}" for index in range(10_010)]
    assert own_corpus(lines, tokenizer="words").fingerprint == "db9b3a69cbf2"
