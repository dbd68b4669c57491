"""Rows that an experiment does not list: any C or λ, from the command line or a notebook's `extra_rows`."""

import random
from dataclasses import replace

import pandas as pd
import papermill
import pytest
from synthetic_records import make_record, make_store

from vaetext import lab as lab_module
from vaetext.experiments import record
from vaetext.experiments.catalogue import EXPERIMENTS, plan_runs
from vaetext.experiments.grid import SEED_COUNTS, parse_label, plan_run
from vaetext.experiments.record_file import write_record
from vaetext.files import get_bundled_directory
from vaetext.lab import Lab
from vaetext.report import tables
from vaetext.reproduce import find_notebooks


@pytest.mark.parametrize("profile", SEED_COUNTS)
@pytest.mark.parametrize("name", ["toy1", "toy2", "cbt64", "cbt16", "wiki", "snli", "snli_perplexity"])
def test_unlisted_row_has_the_settings_of_a_listed_one(name, profile):
    experiment = EXPERIMENTS[name]
    labels = [label for label in experiment.rows if "=" in label]
    assert labels
    without_rows = EXPERIMENTS | {name: replace(experiment, rows={})}
    for label in labels:
        expected = plan_run(EXPERIMENTS, name, label, profile, 0, 1.0)
        assert plan_run(without_rows, name, label, profile, 0, 1.0).settings == expected.settings


@pytest.mark.parametrize(
    ("name", "label", "field", "value"),
    [
        ("toy2/C=12.0", "C=12", "c", 12),
        ("toy2/C=1.6e1", "C=16", "c", 16),
        ("wiki/C=0.125", "C=0.125", "c", 0.125),
        ("snli/WAE-D λ=30", "WAE-D λ=30", "mmd", 30),
        ("dailydialog/WED-S λ=.5", "WED-S λ=0.5", "kl", 0.5),
    ],
)
def test_label_is_normalized_and_sets_the_objective(name, label, field, value):
    (run,) = plan_runs([name], "paper", 1)
    assert run.label == label
    assert getattr(run.row.objective, field) == value


@pytest.mark.parametrize(
    "name", ["toy2/C=-1", "toy2/C=nan", "toy2/C=inf", "toy2/C=", "toy2/c=12", "snli/C=12", "snli_retries/WAE-D λ=3"]
)
def test_invalid_label_is_rejected(name):
    with pytest.raises(ValueError, match="has no row"):
        plan_runs([name], "quick")


def test_extra_labels_are_sorted_among_the_listed_ones():
    extra_labels = [f"C={value}" for value in (1, 5, 12, 12.5, 100)]
    for seed in range(5):
        random.Random(seed).shuffle(extra_labels)
        first, *labels, last = EXPERIMENTS["toy2"].merge_labels(extra_labels)
        assert (first, last) == ("collapse", "AE")
        assert [parse_label(label)[1] for label in labels] == [1, 4, 5, 8, 12, 12.5, 16, 32, 64, 100]


def test_extra_row_enters_neither_the_store_nor_the_record(tmp_path, monkeypatch):
    extra = replace(make_record("toy2/C=12", "paper", {"rec": 1.0}), name="toy2-c_12-paper-0-0123456789")
    assert not make_store([], [extra]).get_ranked_results("toy2")
    write_record(tmp_path / "runs" / extra.name / "record.json", extra)
    monkeypatch.setattr(record, "get_bundled_directory", lambda name: tmp_path / name)
    messages = []
    assert not record.add_to_record(tmp_path / "runs", messages.append)
    assert "lists no row 'C=12'" in messages[0]


def test_lab_trains_only_the_new_rows_and_reuses_them(tmp_path, monkeypatch):
    lab = Lab({"out": tmp_path, "extra_rows": "toy1/C=6, toy1/C=4,toy1/C=6.0, toy1/C=3", "extra_profile": "smoke"})
    all_results = lab.add_recorded_profiles(lab.results("toy1"))
    assert [run.row for run in record.load_finished_records(tmp_path / "runs")] == ["C=3", "C=6"]
    assert [results.rows for results in all_results if results.profile == "smoke"] == [["C=3", "C=6"]]

    cells = tables.compare_with_published(8, *all_results)
    extra_cells = cells[cells["row"] == "C=6"]
    assert set(extra_cells["column"]) == set(cells["column"])
    assert extra_cells["published"].isna().all()

    monkeypatch.setattr(lab_module, "run_all", None)
    assert lab.load_model("toy1/C=6").objective.c == 6
    extra, listed = lab.results("toy1/C=6", "toy1/C=4")
    assert extra.profile == "smoke" != listed.profile
    pd.testing.assert_frame_equal(lab.build_scorecard("toy1"), Lab({}).build_scorecard("toy1"))
    pd.testing.assert_frame_equal(lab.evaluate_claims("03"), Lab({}).evaluate_claims("03"))


def test_extra_row_joins_the_listed_rows_of_its_profile(tmp_path):
    lab = Lab({"profile": "smoke", "out": tmp_path, "extra_rows": ["toy1/C=6"]})
    (results,) = lab.add_recorded_profiles(lab.results("toy1/C=8"), profiles=())
    assert results.rows == ["C=6", "C=8"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *[({"extra_rows": value}, "extra_rows: expected") for value in (12, [12], ["C=12"], "toy2")],
        ({"extra_rows": ["toy2/C=x"]}, "has no row"),
        ({"extra_profile": "recorded"}, "Unknown extra_profile"),
    ],
)
def test_invalid_parameter_is_rejected_before_training(parameters, message):
    with pytest.raises(ValueError, match=message):
        Lab(parameters)


@pytest.mark.parametrize(
    ("notebook", "row", "table"),
    [("02", "cbt64/C=30", "table_02"), ("03", "toy1/C=6", "table_08"), ("04", "toy2/C=12", "table_13")],
)
def test_notebook_adds_the_row_beside_the_recorded_ones(notebook, row, table, tmp_path):
    (path,) = find_notebooks([notebook])
    parameters = {"out": str(tmp_path), "extra_rows": row, "extra_profile": "smoke"}
    papermill.execute_notebook(path, tmp_path / path.name, parameters, progress_bar=False)
    assert [str(run.row_id) for run in record.load_finished_records(tmp_path / "runs")] == [row]

    cells = pd.read_csv(tmp_path / f"figures/dissertation/{table}.csv")
    is_extra = cells["row"] == row.partition("/")[2]
    assert cells.loc[is_extra, "ours"].notna().sum() > 1
    committed = pd.read_csv(get_bundled_directory("data").parent / f"figures/dissertation/{table}.csv")
    assert cells.loc[~is_extra, "ours"].tolist() == pytest.approx(committed["ours"].tolist(), nan_ok=True)
