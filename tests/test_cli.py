"""The command line. `reproduce` and `refresh` run stub notebooks here, and the real ones in test_notebooks."""

import json
import re
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook, new_output

from vaetext import cli, reproduce
from vaetext.experiments import record
from vaetext.experiments.catalogue import plan_runs

PARAMETERS_CELL = 'profile = "recorded"\nout = None'
WRITE_FIGURE_CELL = """
from pathlib import Path
Path(out, "figures/part").mkdir(parents=True, exist_ok=True)
Path(out, "figures/part/{}.csv").write_text(profile)
"""


def run_without(packages, *arguments):
    """`python -m vaetext` as if the packages were not installed."""
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({packages!r})); "
    code += "runpy.run_module('vaetext', run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@pytest.fixture
def vaetext(monkeypatch, capsys, tmp_path):
    """Run a command in an empty directory, and return whether it succeeded, with its stdout, stderr and error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vaetext", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return not exit_info.value.code, "".join(capsys.readouterr()) + str(exit_info.value.code or "")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VAETEXT_DATA", str(tmp_path / "no corpora"))
    return run


@pytest.fixture
def add_notebook(tmp_path, monkeypatch):
    """Redirect the project to an empty directory, and return a function that writes a notebook there."""
    root = tmp_path / "project"
    (root / "notebooks").mkdir(parents=True)
    (root / "pyproject.toml").touch()
    for module in (cli, reproduce, record):
        monkeypatch.setattr(module, "get_bundled_directory", lambda name: root / name)

    def add(name, *sources):
        cells = [new_code_cell(PARAMETERS_CELL, metadata={"tags": ["parameters"]}), *map(new_code_cell, sources)]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), root / f"notebooks/{name}.ipynb")
        return root / f"notebooks/{name}.ipynb"

    return add


def test_help_loads_no_heavy_package():
    process = run_without(["torch", "numpy", "pandas"], "--help")
    assert process.returncode == 0, process.stderr
    assert all(command in process.stdout for command in ("reproduce", "train", "fetch", "record", "refresh"))


def test_training_needs_no_notebook_package(tmp_path):
    blocked_packages = (
        "IPython ipykernel ipywidgets jupyter_client matplotlib nbformat nltk papermill pooch seaborn submitit"
    )
    process = run_without(
        blocked_packages.split(), "train", "toy2/C=4", "--profile", "smoke", "--seeds", "2", "--out", tmp_path
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert [run.seed for run in record.load_finished_records(tmp_path / "runs")] == [0, 1]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train toy3", "Unknown experiment 'toy3': choose from"),
        ("train toy1/C=five", "toy1 has no row 'C=five'"),
        ("train toy1 --profile fast", "Unknown profile 'fast'"),
        ("train toy1 --device cuda:99", "cuda:99 is absent"),
        ("train toy1 --budget 0", "above 0"),
        ("train toy1 --budget nan", "above 0"),
        ("train toy1 --seeds 0", "--seeds"),
        ("train toy1 --sbatch partition=gpu", "needs --slurm"),
        ("train toy1 --time-limit 0", "above 0"),
        ("train toy1 --time-limit 5 --slurm", "use --minutes"),
        ("train toy1 --slurm", "sbatch is not on the PATH"),
        ("train cbt64", "The cbt corpus has no train file"),
        ("fetch imdb", "Unknown corpus 'imdb'"),
        ("fetch snli", "Correct VAETEXT_DATA"),
        ("record", "no finished run"),
        ("reproduce 12", "Unknown notebook '12': choose from 01_background"),
        ("reproduce --profile fast", "Unknown profile 'fast'"),
        ("reproduce --device tpu", "Unknown device 'tpu'"),
    ],
)
def test_invalid_command_prints_one_error_and_writes_nothing(command, cause, vaetext, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    succeeded, output = vaetext(*command.split())
    assert not succeeded
    assert cause in output
    assert not list(tmp_path.iterdir())


def test_train_stops_at_the_time_limit_and_resumes(vaetext, tmp_path):
    command = ["train", "toy1/C=4", "--profile", "smoke", "--out", tmp_path]
    succeeded, output = vaetext(*command, "--time-limit", 1e-9)
    assert succeeded and "1 run(s) unfinished" in output and "resumes" in output
    assert not list(tmp_path.glob("runs/*/record.json"))
    succeeded, output = vaetext(*command, "--time-limit", 60)
    assert succeeded and "unfinished" not in output
    assert len(list(tmp_path.glob("runs/*/record.json"))) == 1


def test_train_skips_recorded_runs(vaetext, tmp_path):
    succeeded, output = vaetext("train", "toy1/C=4", "--profile", "full", "--skip-recorded", "--time-limit", 1e-9)
    assert succeeded and "Skipping 3 run(s)" in output and "unfinished" not in output


def test_fetch_reports_what_it_prepared(vaetext):
    succeeded, output = vaetext("fetch", "toy1")
    assert succeeded
    assert output.startswith("toy1: 2,177,280 train")


@pytest.mark.parametrize("name", ["4", "04", "04_toy2", "notebooks/04_toy2.ipynb"])
def test_find_notebooks_accepts_number_or_name(name):
    assert [path.name for path in reproduce.find_notebooks([name])] == ["04_toy2.ipynb"]


def test_reproduce_trains_only_the_toys_and_on_its_own_interpreter(vaetext, add_notebook, tmp_path, monkeypatch):
    other_kernel_path = tmp_path / "jupyter/kernels/python3/kernel.json"
    other_kernel_path.parent.mkdir(parents=True)
    other_kernel_path.write_text(
        json.dumps({"argv": ["false"], "display_name": "another environment", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    trained_names = set()
    monkeypatch.setattr(
        reproduce, "train_ahead", lambda runs, *_: trained_names.update((run.experiment, run.profile) for run in runs)
    )
    add_notebook("02_signal_dimensions", WRITE_FIGURE_CELL.format("text"))
    add_notebook("04_toy2", WRITE_FIGURE_CELL.format("toy"))
    out = tmp_path / "résultats: 1"
    succeeded, output = vaetext("reproduce", "--out", out, "--device", "cpu")
    assert succeeded, output
    assert trained_names == {("toy2", "quick")}
    assert "Trained here, at quick: 04_toy2\nRebuilt from the record: 02_signal_dimensions\n" in output
    assert str(out) in output
    assert [(out / f"figures/part/{name}.csv").read_text() for name in ("text", "toy")] == ["recorded", "quick"]


@pytest.mark.parametrize(
    ("notebook", "profile", "device", "expected"),
    [
        ("03", None, "cuda", "paper"),
        ("04", None, "cuda:1", "paper"),
        ("04", None, "cpu", "quick"),
        ("02", None, "cuda", "recorded"),
        ("04", "quick", "cuda", "quick"),
    ],
)
def test_toy_notebooks_default_to_the_protocol_on_a_gpu(notebook, profile, device, expected):
    (path,) = reproduce.find_notebooks([notebook])
    assert reproduce.choose_profile(path, profile, torch.device(device)) == expected


def test_reproduce_scores_a_run_that_a_notebook_names_through_a_variable(vaetext, add_notebook, tmp_path):
    add_notebook("10_mine", "from vaetext.lab import Lab", "name = 'toy1/C=4'", "Lab(globals()).results(name);")
    succeeded, output = vaetext("reproduce", "--profile", "smoke", "--out", tmp_path / "out")
    assert succeeded, output
    (trained,) = record.load_finished_records(tmp_path / "out/runs")
    scored = pd.read_csv(tmp_path / "out/figures/scorecard.csv").query("profile == 'smoke'")
    assert set(scored["row"]) == {"toy1/C=4"}
    assert scored.query("column == 'rec'")["ours"].item() == pytest.approx(trained.results["rec"], abs=1e-4)


def test_every_notebook_lists_the_runs_to_train_ahead():
    notebooks = reproduce.find_notebooks(None)
    assert list(reproduce.NOTEBOOK_RUNS) == [path.stem for path in notebooks]
    for path in notebooks:
        source = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
        planned = {(run.experiment, run.label) for run in plan_runs(reproduce.NOTEBOOK_RUNS[path.stem], "smoke")}
        arguments = " ".join(re.findall(r"lab\.(?:results|load_model)\((.*?)\)", source))
        requested = plan_runs(re.findall(r'(?<![f=])"(\w[^"]*)"(?=[, ]|$)', arguments), "smoke")
        # A name in an f-string is not found, so `planned` may have more.
        assert planned >= {(run.experiment, run.label) for run in requested}, path.name


def test_reproduce_will_not_overwrite_the_projects_notebooks(vaetext, add_notebook):
    succeeded, output = vaetext("reproduce", "--out", add_notebook("01_first").parents[1])
    assert not succeeded
    assert "would overwrite" in output


def test_refresh_stores_only_outputs_and_leaves_a_failed_notebook_unchanged(vaetext, add_notebook):
    good, bad = (
        add_notebook("01_good", WRITE_FIGURE_CELL.format("new")),
        add_notebook("02_bad", "raise ValueError('no such run')"),
    )
    before, figures = bad.read_bytes(), good.parents[1] / "figures"
    (figures / "part").mkdir(parents=True)
    (figures / "part/old.csv").touch()
    (figures / "manifest.txt").write_text("part/old.csv\n")
    succeeded, output = vaetext("refresh")
    assert not succeeded
    assert "02_bad.ipynb: ValueError: no such run" in output
    assert bad.read_bytes() == before
    assert (figures / "part/old.csv").exists()
    cells, first = nbformat.read(good, 4).cells, good.read_text()
    assert [cell.execution_count for cell in cells] == [1, 2]
    assert [(output.execution_count, output.data) for output in cells[1].outputs] == [(2, {"text/plain": "8"})]
    assert "papermill" not in first

    bad.unlink()
    assert vaetext("refresh")[0]
    assert good.read_text() == first
    expected = {"new", "scorecard", "scorecard_by_profile", "scorecard_totals", "claims"}
    assert {path.stem for path in figures.rglob("*.csv")} == expected


def test_reproduce_passes_a_small_budget_and_braces_and_keeps_a_users_files(vaetext, add_notebook, tmp_path):
    out = tmp_path / "{out} {0} }"
    path = add_notebook("01_first", f"assert (budget, seeds, out) == (1e-05, None, {str(out)!r})")
    notebook = nbformat.read(path, 4)
    notebook.cells[0].source += "\nbudget = 1.0\nseeds = 1"
    nbformat.write(notebook, path)
    own_files = [out / "notebooks/01_first.ipynb", out / "figures/scorecard.csv"]
    for own_file in own_files:
        own_file.parent.mkdir(parents=True)
        own_file.write_text("mine")
    succeeded, output = vaetext("reproduce", "--budget", "1e-05", "--out", out)
    assert succeeded, output
    assert nbformat.read(own_files[0], 4).cells[-1].execution_count
    assert [own_file.with_name(f"{own_file.name}.1.bak").read_text() for own_file in own_files] == ["mine", "mine"]


def test_refresh_keeps_a_notebook_that_is_edited_while_it_runs(vaetext, add_notebook):
    path = add_notebook("01_first")
    add_notebook("01_first", f"open({str(path)!r}, 'w').write('edited')")
    assert "edited during refresh" in vaetext("refresh")[1]
    assert path.read_text() == "edited"


def test_normalize_notebook_merges_consecutive_stdout_outputs():
    outputs = [new_output("stream", text=text) for text in "abcd"]
    outputs.insert(3, new_output("display_data", {"text/plain": "table"}))
    notebook = new_notebook(cells=[new_code_cell(outputs=outputs)])
    notebook.metadata.kernelspec = {}
    (cell,) = reproduce.normalize_notebook(notebook).cells
    assert [output.get("text") for output in cell.outputs] == ["abc", None, "d"]


def test_record_and_refresh_require_a_checkout(vaetext, add_notebook):
    (add_notebook("01_first").parents[1] / "pyproject.toml").unlink()
    for command in ("record", "refresh"):
        assert "needs a clone" in vaetext(command)[1]
