"""The record is what today's code would make, and its results are plausible and meet their targets."""

import json
import math
import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from vaetext import inference, metrics
from vaetext.corpora import TOYS, corpus, toy
from vaetext.corpora.natural import READERS
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.grid import Run, plan_run
from vaetext.experiments.record import (
    SHIPPED,
    SHIPPED_BESIDE_PROTOCOL,
    list_shipped_runs,
    load_recorded_results,
    load_shipped_model,
    read_record,
)
from vaetext.experiments.record_file import write_record
from vaetext.experiments.store import RunStore
from vaetext.files import get_bundled_directory

PLANNED_EXPERIMENTS = ("toy2_recipes", "cbt_recipes")  # docs/results.md lists them as not recorded
SAMPLE_SIZE = 4000  # test sentences on which shipped weights are measured again


def get_corpus_name(record):
    return EXPERIMENTS[record.experiment].corpus


@pytest.fixture(scope="module")
def records():
    by_name = {path.stem: read_record(path) for path in get_bundled_directory("data").glob("runs/*.json")}
    assert by_name, "The record is empty."
    return by_name


def test_every_record_matches_its_planned_run(records, monkeypatch):
    fingerprints = {get_corpus_name(record): record.corpus.fingerprint for record in records.values()}
    assert all(fingerprints[name] == corpus(name).fingerprint for name in TOYS)
    # A run's name needs only its corpus's fingerprint, and the natural corpora may be absent.
    monkeypatch.setattr(Run, "open_corpus", lambda run: SimpleNamespace(fingerprint=fingerprints[run.corpus]))
    stale = []
    for name, record in records.items():
        run = plan_run(EXPERIMENTS, record.experiment, record.row, record.profile, record.seed, record.budget)
        if (record.settings, record.name, name) != (run.settings, name, run.name):
            stale.append(name)
    assert not stale


def test_every_record_names_its_commit_and_none_is_a_smoke_test(records):
    assert not [name for name, record in records.items() if not record.made_with["commit"] or record.profile == "smoke"]


@pytest.mark.parametrize("experiment", [name for name in EXPERIMENTS if name not in PLANNED_EXPERIMENTS])
def test_recorded_experiments_have_every_row(experiment):
    recorded_rows = [results.rows for results in RunStore().get_ranked_results(experiment).values()]
    assert list(EXPERIMENTS[experiment].rows) in recorded_rows


def test_shipped_weights_match_the_shipped_list():
    shipped = list_shipped_runs()
    assert {path.name for path in get_bundled_directory("data").glob("models/*")} == {record.name for record in shipped}
    names = [f"{record.experiment}/{record.row}" for record in shipped]
    assert set(names) == set(SHIPPED)
    assert {name for name in names if names.count(name) > 1} <= set(SHIPPED_BESIDE_PROTOCOL)


@pytest.mark.parametrize("record", list_shipped_runs(), ids=lambda record: record.name)
def test_shipped_weights_reproduce_the_recorded_results(record):
    source, results = get_corpus_name(record), record.results
    if source in READERS and not os.environ.get("VAETEXT_DATA"):
        pytest.skip("VAETEXT_DATA is not set")
    if corpus(source).fingerprint != record.corpus.fingerprint:
        pytest.skip(f"this copy of {source} is not the recorded one")
    model = load_shipped_model(f"{record.experiment}/{record.row}", record.profile)
    full_test, noise = corpus(source).test, torch.Generator().manual_seed(0)
    test = full_test[torch.randperm(len(full_test), generator=noise)[:SAMPLE_SIZE].numpy()]
    posterior = inference.encode_split(model.network, test, noise)
    remeasured = {"rec": inference.compute_token_losses(model.network, test, posterior.sample(noise)).sum(1)}
    if results.get("kl") is not None:
        remeasured["kl"] = posterior.kl().sum(1)
    for key, values in remeasured.items():
        assert values.mean().item() == pytest.approx(
            results[key], abs=5 * values.std().item() / len(test) ** 0.5 + 0.01
        ), key
    if isinstance(results.get("signal"), list):
        assert model.signal_dimensions(test) == results["signal"]
    if "bleu2" in results and not model.network.architecture.noise:
        bleu = metrics.compute_bleu(model.decode_ids(posterior.mean), inference.get_token_ids(test, model.network))
        assert bleu["bleu2"] == pytest.approx(results["bleu2"], abs=2)


def test_toy_negative_elbo_is_at_least_the_corpus_entropy(records):
    """rec + KL bounds the NLL from above, so less than the entropy would mean a leak."""
    checked_count = 0
    for name, record in records.items():
        source, results = get_corpus_name(record), record.results
        if source in TOYS and None not in (results.get("rec"), results.get("kl")):
            noise = 4 / math.sqrt(len(corpus(source).test))  # a sentence's rec + KL has a deviation under 4 nats
            assert results["rec"] + results["kl"] > toy.compute_entropy(source) - 4 * noise, name
            checked_count += 1
    assert checked_count


def test_recorded_quick_cbt_runs_reach_the_published_loss():
    runs = load_recorded_results("cbt64", "quick").get_records("C=15")
    assert runs
    for results in (run.results for run in runs):
        assert results["rec"] <= 52.75
        assert results["kl"] == pytest.approx(15, abs=0.3)
        assert results["signal_dimensions"] == pytest.approx(7, abs=3)


@pytest.mark.parametrize("experiment", ["toy1", "toy2"])
def test_toy_quick_runs_share_one_recipe_and_the_protocols_objective(experiment):
    recipes = set()
    for label in EXPERIMENTS[experiment].rows:
        quick, paper = (plan_run(EXPERIMENTS, experiment, label, profile, 0, 1.0) for profile in ("quick", "paper"))
        assert quick.row.objective == paper.row.objective
        assert quick.setup.architecture == paper.setup.architecture
        recipes.add(replace(quick.setup.recipe, sentence_count=None))
    assert [recipe.optimizer for recipe in recipes] == ["adamw"]


def test_recorded_quick_run_has_the_protocols_latent_vector_at_low_c():
    (quick,) = load_recorded_results("toy2", "quick").get_records("C=4")
    paper = load_recorded_results("toy2", "paper").get_records("C=4")[0]
    assert quick.results["signal_dimensions"] == paper.results["signal_dimensions"]
    for key in ("structure_match", "n.", "v.", "adj."):
        assert quick.results[key] == pytest.approx(paper.results[key], abs=10), key


@pytest.mark.parametrize("experiment", ["toy2", "cbt64"])
def test_at_quick_the_count_of_signal_dimensions_rises_with_c(experiment):
    frame = load_recorded_results(experiment, "quick").to_frame()
    assert len(frame), f"The record has no quick run of {experiment}."
    counts = frame[frame.row.str.startswith("C=")].groupby("row", sort=False).signal_dimensions.mean()
    assert counts.is_monotonic_increasing
    assert counts.iloc[0] < counts.iloc[-1]


def test_rewriting_a_record_preserves_its_keys_and_values(records, tmp_path):
    for name in sorted(records)[::10]:
        write_record(tmp_path / f"{name}.json", records[name])
        original = json.loads((get_bundled_directory("data") / "runs" / f"{name}.json").read_bytes())
        rewritten = json.loads((tmp_path / f"{name}.json").read_bytes())
        for stored in (original, rewritten):
            del stored["format"]
            stored.pop("checksum", None)
        assert json.dumps(rewritten) == json.dumps(original)
