"""The committed notebooks are normalized, match the record, and train at `smoke`."""

import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from pdflatex import HAS_PDFLATEX, compile_tables
from PIL import Image

from vaetext import report
from vaetext.experiments.record import load_finished_records
from vaetext.experiments.store import RunStore
from vaetext.files import get_bundled_directory
from vaetext.reproduce import find_notebooks

NOTEBOOKS = find_notebooks(None)
FIGURES = get_bundled_directory("notebooks").parent / "figures"
FORBIDDEN_OUTPUT = r"Warning:|Traceback|/(home|Users|root|tmp|work|var)/|site-packages|\r|\d%\||it/s|runs \[\d"
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def read_output_text(path):
    outputs = [output for cell in read_code_cells(path) for output in cell.outputs]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def run_module(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def list_figure_files(directory):
    return {path.relative_to(directory) for pattern in ("*.csv", "*.png") for path in directory.rglob(pattern)}


def are_images_close(first, second):
    """Return whether two image files are equal, except for the few pixels that depend on floating-point rounding."""
    first, second = (np.asarray(Image.open(path).convert("RGB"), int) for path in (first, second))
    return first.shape == second.shape and (abs(first - second).max(2) > 64).mean() < 2e-4


def are_files_equivalent(first, second):
    if first.suffix == ".png":
        return are_images_close(first, second)
    return first.read_bytes() == second.read_bytes()


def test_nbval_passes_and_regenerates_the_committed_figures(tmp_path, monkeypatch):
    """Runs on a copy, so that the checkout's output directory is unchanged, and without access to any corpus."""
    monkeypatch.setenv("VAETEXT_DATA", str(tmp_path / "none"))
    for path in NOTEBOOKS:
        shutil.copy(path, tmp_path)
    process = run_module("pytest", "--nbval", "--nbval-current-env", "--quiet", "--color=no", cwd=tmp_path)
    assert process.returncode == 0, process.stdout[-6000:]
    generated = tmp_path / "output/figures"
    report.write_verdicts(RunStore(), generated)
    assert list_figure_files(generated) == list_figure_files(FIGURES)
    names = sorted(list_figure_files(generated))
    stale = [str(name) for name in names if not are_files_equivalent(generated / name, FIGURES / name)]
    assert not stale, "Run: vaetext refresh"

    assert all(path.with_suffix(".pdf").exists() for path in generated.glob("*/*.png"))
    latex_paths = [path.with_suffix(".tex") for path in generated.glob("*/*.csv")]
    if HAS_PDFLATEX:
        compile_tables([*latex_paths, generated / "scorecard_totals.tex"], tmp_path)


@parametrize_notebooks
def test_committed_notebook_is_fully_executed_and_normalized(path):
    notebook, cells = nbformat.read(path, 4), read_code_cells(path)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("papermill" in part.metadata or "execution" in part.metadata for part in (notebook, *notebook.cells))
    assert not [output for cell in cells for output in cell.outputs if output.get("name") == "stderr"]
    assert not re.search(FORBIDDEN_OUTPUT, read_output_text(path))
    assert not re.findall("<!--.*|NBVAL_.*", "\n".join(cell.source for cell in notebook.cells))


@parametrize_notebooks
def test_notebook_validates_its_parameters_first(path):
    parameters, first = read_code_cells(path)[:2]
    assert parameters.metadata.tags == ["parameters"]
    assert re.search(r'^profile = "recorded"', parameters.source, re.MULTILINE)
    assert re.search(r"^out = None", parameters.source, re.MULTILINE)
    assert "Lab(globals())" in first.source


@pytest.mark.parametrize("path", NOTEBOOKS[:6], ids=lambda path: path.stem)
def test_last_cell_reports_local_runs(path):
    last_cell = nbformat.read(path, 4).cells[-1]
    assert f'describe_local_outcomes(lab.store, "{path.name[:2]}"' in last_cell.source


def test_figure_9_shows_the_structures_in_every_panel():
    image = np.asarray(Image.open(FIGURES / "dissertation/figure_09.png").convert("RGB"), int)
    is_colored = np.ptp(image, axis=2) > 100
    assert min(panel.mean() for panel in np.array_split(is_colored, 6)) > 0.005


def test_unknown_parameter_fails_before_training(tmp_path):
    options = "-p", "profile", "smoke", "-p", "budgett", "2"
    process = run_module("papermill", *find_notebooks(["03"]), "out.ipynb", *options, cwd=tmp_path)
    assert process.returncode
    assert "Unknown parameter 'budgett'" in process.stderr
    assert not (tmp_path / "output").exists()


def test_own_text_notebook_takes_a_labelled_table(tmp_path):
    characters = np.random.RandomState(0).choice(list("我你他吃喝看书水饭好的了"), (200, 8))
    table = pd.DataFrame({"review": ["".join(row) for row in characters], "mood": ["=1+1", r"好 $\x$"] * 100})
    table.to_csv(tmp_path / "mine.csv", sep=";", index=False, encoding="utf-16")
    parameters = {"text": "mine.csv", "encoding": "utf-16", "column": "review", "label": "mood"}
    parameters |= {"tokenizer": "characters", "kl_targets": "4", "profile": "smoke"}
    options = [part for item in parameters.items() for part in ("-p", *item)]
    process = run_module("papermill", *find_notebooks(["09"]), "out.ipynb", *options, cwd=tmp_path)
    assert process.returncode == 0, process.stderr[-3000:]
    assert "missing from font" not in read_output_text(tmp_path / "out.ipynb")
    figures = tmp_path / "output/figures/own_text"
    assert pd.read_csv(figures / "table_2.csv")["objective"].tolist() == ["C=4", "AE"]
    assert (figures / "transfer.csv").is_file()


def test_every_notebook_trains_at_smoke(tmp_path):
    process = run_module("vaetext", "reproduce", "--profile", "smoke", cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    out = tmp_path / "output"
    assert {record.profile for record in load_finished_records(out / "runs")} == {"smoke"}
    expected = [f"dissertation/table_{number:02}.csv" for number in range(1, 19)]
    expected += [f"dissertation/figure_{number:02}.png" for number in range(1, 11)]
    expected += ["swae/snli.csv", "swae/sigma.png", "swae/dailydialog.csv", "scorecard.csv", "claims.csv"]
    assert not [name for name in expected if not (out / "figures" / name).is_file()]
    assert [path.name[:2] for path in NOTEBOOKS] == [f"{number:02}" for number in range(1, 11)]
    for path in NOTEBOOKS:
        assert not re.search(FORBIDDEN_OUTPUT, read_output_text(out / "notebooks" / path.name)), path.name
