"""Planning runs, and reusing exactly those that are the same."""

import json
from dataclasses import replace

import pytest
import torch
from small_runs import measure_samples, raise_memory_error, small_run

from vaetext.corpora import corpus
from vaetext.experiments import grid, record
from vaetext.experiments.catalogue import EXPERIMENTS, plan_runs
from vaetext.experiments.execute import create_context, is_finished
from vaetext.experiments.runner import find_missing_runs, run_all, train_group
from vaetext.objectives import KLTarget

CPU = torch.device("cpu")


def plan_smoke_runs(name="toy1/C=4", **options):
    return plan_runs([name], "smoke", **options)


def test_run_all_reuses_only_identical_runs(tmp_path):
    (run,) = plan_smoke_runs()
    run_all([run], tmp_path, CPU)
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / run.name).iterdir()}
    assert {path.name for path in written} - {"lock"} == {"model.safetensors", "record.json"}
    run_all([run, *plan_smoke_runs(budget=0.5), *plan_smoke_runs(seeds=2)], tmp_path, CPU)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert len({str(run.history) for run in record.load_finished_records(tmp_path)}) == 3


@pytest.mark.parametrize("deleted_file", ["model.safetensors", "record.json"])
def test_run_with_a_deleted_file_is_missing(deleted_file, tmp_path):
    (run,) = plan_smoke_runs()
    run_all([run], tmp_path, CPU)
    (tmp_path / run.name / deleted_file).unlink()
    assert list(find_missing_runs([run], tmp_path)) == [run.name]


def test_run_name_depends_on_settings_seed_corpus_parents_and_version(monkeypatch):
    (run,) = plan_smoke_runs()
    architecture, recipe = run.setup
    others = [
        replace(run, seed=1),
        replace(run, corpus="toy2"),
        replace(run, row=replace(run.row, objective=KLTarget(4, word_dropout=0.1))),
        replace(run, setup=grid.Setup(replace(architecture, latent=5), recipe)),
        replace(run, setup=grid.Setup(architecture, replace(recipe, learning_rate=0.1234))),
        *(replace(run, parents={"parent": parent}) for parent in plan_smoke_runs(seeds=2)),
    ]
    names = [planned.name for planned in (run, *others)]
    assert replace(run, row=replace(run.row, objective=KLTarget(4.0))).name == run.name
    with monkeypatch.context() as patch:
        patch.setattr(grid.Run, "open_corpus", lambda _: corpus("toy1"))
        names.append(run.name)
    monkeypatch.setattr(grid, "VERSION", grid.VERSION + 1)
    assert len({*names, run.name}) == len(names) + 1


@pytest.mark.parametrize("profile", grid.SEED_COUNTS)
def test_every_row_can_be_planned_and_written_as_json(profile):
    runs = plan_runs(EXPERIMENTS, profile)
    assert {(run.experiment, run.label) for run in runs} == {(n, row) for n, e in EXPERIMENTS.items() for row in e.rows}
    assert all(json.loads(json.dumps(run.settings)) == run.settings for run in runs)


def test_run_name_prefixes_are_unique():
    runs = plan_runs(EXPERIMENTS, "smoke")
    assert len({run.name.rpartition("-")[0] for run in runs}) == len(runs)


def test_parent_is_scheduled_before_its_child(tmp_path):
    parent = small_run("parent")
    child = small_run("child", start=parent)
    assert list(find_missing_runs([child, parent], tmp_path)) == [parent.name, child.name]


def test_failure_does_not_stop_other_runs_of_the_group(tmp_path):
    bad, good = small_run("bad", steps=2, measure=raise_memory_error), small_run("good", steps=8)
    assert train_group({run.name: run for run in (bad, good)}, tmp_path, CPU) == {bad.name: "MemoryError: no room"}
    assert is_finished(tmp_path / good.name)
    assert not is_finished(tmp_path / bad.name)


@pytest.mark.parametrize(("text", "cause"), [('{"format": 1, "na', "damaged"), ('{"format": 99}', "newer vaetext")])
def test_read_record_error_names_the_file(text, cause, tmp_path):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(ValueError, match=f"record.json.*{cause}"):
        record.read_record(tmp_path / "record.json")


def test_recording_replaces_the_same_row_and_seed_and_ships_the_best_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "get_bundled_directory", lambda name: tmp_path / name)
    monkeypatch.setattr(record, "SHIPPED", {"toy2/C=16": "quick"})
    monkeypatch.setattr(record, "_matches_grid", lambda run: run.row == "C=16")
    old, new = (replace(small_run("C=16", steps), experiment="toy2") for steps in (2, 4))
    other_seed, (smoke_run,) = replace(old, seed=1), plan_smoke_runs()
    for out, runs in (("first", [old, other_seed, smoke_run]), ("second", [new])):
        train_group({run.name: run for run in runs}, tmp_path / out, CPU)
        record.add_to_record(tmp_path / out)
    assert {path.stem for path in (tmp_path / "data/runs").iterdir()} == {new.name, other_seed.name}
    best = min(record.load_recorded_results("toy2", "quick").records, key=lambda run: run.history[-1]["rec"])
    assert [path.name for path in (tmp_path / "data/models").iterdir()] == [best.name]
    assert record.load_shipped_model("toy2/C=16").sample(2) == best.results["samples"]


def test_protocol_weights_replace_full_weights_except_where_a_notebook_needs_both(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "get_bundled_directory", lambda name: tmp_path / name)
    monkeypatch.setattr(record, "_matches_grid", lambda run: True)

    def train_runs(profile, steps, seed=0):
        runs = [small_run(row, steps) for row in ("C=8", "C=16")]
        runs = [replace(run, experiment="toy2", profile=profile, seed=seed) for run in runs]
        train_group({run.name: run for run in runs}, tmp_path / "runs", CPU)
        return runs

    def add_and_list_shipped():
        record.add_to_record(tmp_path / "runs")
        return {(run.row, run.profile, run.seed) for run in record.list_shipped_runs()}

    train_runs("full", 1)
    for run in train_runs("paper", 12):  # the best `paper` runs have no weights
        (tmp_path / "runs" / run.name / "model.safetensors").unlink()
    assert add_and_list_shipped() == {("C=8", "full", 0), ("C=16", "full", 0)}
    train_runs("paper", 1, seed=1)
    assert add_and_list_shipped() == {("C=8", "paper", 1), ("C=16", "paper", 1), ("C=16", "full", 0)}
    assert record.load_shipped_record("toy2/C=16").profile == "paper"
    assert record.load_shipped_record("toy2/C=16", "full").profile == "full"
    with pytest.raises(ValueError, match="'toy2/C=8' at full"):
        record.load_shipped_model("toy2/C=8", "full")


def test_recording_keeps_the_longer_run_and_changes_nothing_without_the_best_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "get_bundled_directory", lambda name: tmp_path / name)
    monkeypatch.setattr(record, "SHIPPED", {"toy2/C=16": "quick"})
    monkeypatch.setattr(record, "_matches_grid", lambda run: run.row == "C=16")

    def add(out, *runs):
        train_group({run.name: run for run in runs}, tmp_path / out, CPU)
        return record.add_to_record(tmp_path / out)

    long, medium, short = (replace(small_run("C=16", steps), experiment="toy2") for steps in (40, 12, 1))
    second_best, unlisted = replace(medium, seed=1), replace(short, label="C=5")
    assert set(add("first", long, replace(short, budget=0.1), second_best, unlisted)) == {long.name, second_best.name}
    files = {path: path.read_bytes() for path in (tmp_path / "data").rglob("*.*")}
    assert not add("second", replace(medium, budget=0.5))
    with pytest.raises(FileNotFoundError, match=f"Nothing was recorded: {second_best.name}"):
        add("third", short)
    assert {path: path.read_bytes() for path in (tmp_path / "data").rglob("*.*")} == files


def test_saved_weights_without_a_record_are_measured_and_not_trained_again(tmp_path, monkeypatch):
    run = small_run("kept", steps=8)
    train_group({run.name: run}, tmp_path, CPU)
    first = record.read_record(tmp_path / run.name / "record.json")
    (tmp_path / run.name / "record.json").unlink()
    monkeypatch.delattr("vaetext.training.Trainer.run")
    assert not train_group({run.name: run}, tmp_path, CPU)
    remeasured = record.read_record(tmp_path / run.name / "record.json")
    assert (remeasured.results, remeasured.history) == (first.results, first.history)
    assert remeasured.seconds["training"] is None


def test_evaluate_only_run_creates_no_network_and_saves_no_model(tmp_path, monkeypatch):
    run = small_run(measure=lambda context: {"sentences": len(context.corpus.test)})
    run = replace(run, row=replace(run.row, evaluate_only=True))
    monkeypatch.delattr("vaetext.networks.Network.__init__")
    assert not train_group({run.name: run}, tmp_path, CPU)
    assert not find_missing_runs([run], tmp_path)
    assert {path.name for path in (tmp_path / run.name).iterdir()} - {"lock"} == {"record.json"}
    (finished,) = record.load_finished_records(tmp_path)
    assert (finished.results, finished.weight_count) == ({"sentences": len(run.open_corpus().test)}, 0)
    with pytest.raises(ValueError, match="has no model"):
        measure_samples(create_context(run, tmp_path, CPU))
    with pytest.raises(ValueError, match="only evaluates"):
        finished.get_saved_history_entry()
