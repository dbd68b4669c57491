"""Running the notebooks in a batch: into an output directory, or in place to refresh what is committed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
import torch
from ipykernel.kernelspec import write_kernel_spec

from vaetext import report
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.grid import Run
from vaetext.experiments.record import read_record
from vaetext.experiments.resources import get_worker_count
from vaetext.experiments.runner import find_missing_runs, run_all
from vaetext.experiments.store import RUN_LOG_VARIABLE, RunStore
from vaetext.experiments.worker import describe_exit_code
from vaetext.files import get_bundled_directory, write_atomically
from vaetext.outputs import update_figures, write_output
from vaetext.parameters import PROFILES
from vaetext.training import choose_device

TOY_CHAPTERS = ("03_toy1", "04_toy2")  # they need no corpus, and train in minutes on a laptop

# The experiments and rows that are trained before a notebook starts. The notebook trains any others itself.
NOTEBOOK_RUNS = {
    "01_background": ("cbt64/AE", "cbt64/C=15", "cbt16/C=15"),
    "02_signal_dimensions": ("cbt64", "wiki", "cbt16"),
    "03_toy1": ("toy1",),
    "04_toy2": ("toy2",),
    "05_swae_snli": (
        "toy2_wasserstein/WAE-S λ=0",
        "toy2_wasserstein/WAE-S λ=0.01",
        "snli",
        "snli_judge",
        "snli_perplexity",
    ),
    "06_swae_dailydialog": ("dailydialog", "dailydialog_baselines"),
    "07_first_words_and_structure": (
        "toy1_rates",
        "toy2_rates",
        "toy1_pairs",
        "toy2_pairs",
        "cbt_pairs",
        "toy2_probes",
        "toy1",
        "toy2",
        "cbt64/C=15",
    ),
    "08_two_collapses": ("toy1_basins", "snli_basins", "toy2_wasserstein", "toy2_targets"),
    "09_your_own_text": ("remedies", "village_sweep"),
    "10_pretrained": ("snli_pretrained",),
}


def find_notebooks(names: list[str] | None) -> list[Path]:
    """Return the project's notebooks by number, name or file name, or all of them if `names` is empty."""
    all_paths = sorted(get_bundled_directory("notebooks").glob("*.ipynb"))
    selected_paths = set()
    for name in names or ():
        stem = Path(name).stem
        matches = {path for path in all_paths if stem == path.stem or stem.zfill(2) == path.stem[:2]}
        if not matches:
            raise ValueError(f"Unknown notebook {name!r}: choose from {', '.join(path.stem for path in all_paths)}.")
        selected_paths |= matches
    return sorted(selected_paths) or all_paths


def choose_profile(notebook: Path, profile: str | None, device: torch.device) -> str:
    """Return `profile` if it is given. By default only the toy chapters train, on the protocol if `device` is a GPU."""
    if profile is not None:
        return profile
    if notebook.stem not in TOY_CHAPTERS:
        return "recorded"
    return "paper" if device.type == "cuda" else "quick"


def train_ahead(runs: list[Run], runs_directory: Path, device: torch.device) -> None:
    """Train the runs of all notebooks at once, so that no core idles between notebooks."""
    missing = find_missing_runs(runs, runs_directory)
    reused = {run.name for run in runs} - set(missing)
    print(f"Training {len(missing)} run(s) on {device}; {len(reused)} finished earlier.", flush=True)
    run_all(runs, runs_directory, device, progress=sys.stderr.isatty())


def reproduce_notebooks(
    notebooks: list[Path], output_directory: Path, profile: str | None, seeds: int | None, budget: float, device: str
) -> None:
    """Train what the notebooks need and run them. Then score the record and the local runs that they read."""
    if profile not in (None, *PROFILES):
        raise ValueError(f"Unknown profile {profile!r}: choose from {', '.join(PROFILES)}.")
    if (output_directory / "notebooks").resolve() == get_bundled_directory("notebooks").resolve():
        raise ValueError(
            f"Writing to {output_directory} would overwrite the project's own notebooks. Choose another --out."
        )
    chosen_device = choose_device(device)
    profiles = {path: choose_profile(path, profile, chosen_device) for path in notebooks}
    trained = [path for path in notebooks if profiles[path] != "recorded"]
    rebuilt = [path for path in notebooks if path not in trained]
    runs = []
    for path in trained:
        runs += plan_runs(NOTEBOOK_RUNS.get(path.stem, ()), profiles[path], seeds, budget)
    if runs:
        train_ahead(runs, output_directory / "runs", chosen_device)

    options = {"out": str(output_directory), "seeds": seeds, "budget": budget, "device": device}
    parameters_by_notebook = {path: {"profile": profiles[path]} | options for path in notebooks}
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as run_log:
        failures = execute_notebooks(parameters_by_notebook, output_directory / "notebooks", run_log.name)
        record_paths = set(run_log.read().splitlines())
    store = RunStore(read_record(Path(path)) for path in record_paths)
    headline = report.write_verdicts(store, output_directory / "figures")
    raise_notebook_failures(failures)

    if trained:
        print(f"Trained here, at {profiles[trained[0]]}: {', '.join(path.stem for path in trained)}")
    print(f"Rebuilt from the record: {', '.join(path.stem for path in rebuilt) or 'none'}")
    print(headline)
    print(f"The output is in {output_directory}: see notebooks/, figures/ and figures/scorecard.csv.")
    if record_paths:
        print("figures/scorecard_by_profile.csv and claims.csv show the runs trained here beside the recorded ones.")


def refresh_notebooks(notebooks: list[Path], figures_directory: Path) -> None:
    """Run the notebooks at `recorded` and store their outputs in place. One that fails is left unchanged."""
    original_contents = {path: path.read_bytes() for path in notebooks}
    with tempfile.TemporaryDirectory() as directory_name:
        temporary_directory = Path(directory_name)
        parameters_by_notebook = {path: {"out": str(temporary_directory / path.stem)} for path in notebooks}
        failures = execute_notebooks(parameters_by_notebook, temporary_directory)
        report.write_verdicts(RunStore(), temporary_directory / "figures")
        figure_contents = read_outputs(temporary_directory / "figures")
        for path in notebooks:
            if path.read_bytes() != original_contents[path]:
                failures[path] = "it was edited during refresh"
            if path not in failures:
                notebook = normalize_notebook(nbformat.read(temporary_directory / path.name, 4))
                write_atomically(path, nbformat.writes(notebook) + "\n")
                figure_contents |= read_outputs(temporary_directory / path.stem / "figures")
    is_complete = notebooks == find_notebooks(None) and not failures
    update_figures(figures_directory, figure_contents, remove_stale=is_complete)
    raise_notebook_failures(failures)


def read_outputs(directory: Path) -> dict[str, bytes]:
    """Return the content of each CSV and PNG file under `directory`, by relative path. No other is committed."""
    paths = [path for path in directory.rglob("*") if path.suffix in (".csv", ".png")]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def escape_braces(path: Path) -> str:
    """papermill passes notebook paths through `str.format`."""
    return str(path).replace("{", "{{").replace("}", "}}")


def build_papermill_command(source_path: Path, executed_path: Path, parameters: Mapping[str, Any]) -> list[str]:
    """Return the command that runs a notebook with those of `parameters` that it declares."""
    from papermill import inspect_notebook

    command = [sys.executable, "-m", "papermill", escape_braces(source_path), escape_braces(executed_path)]
    declared_names = inspect_notebook(escape_braces(source_path))
    for name, value in parameters.items():
        if name in declared_names:  # not --parameters_yaml: YAML reads 1e-05 as a string
            option = "--parameters_raw" if isinstance(value, str) else "--parameters"
            command += [option, name, str(value)]
    return [*command, "--no-progress-bar", "--no-request-save-on-cell-execute"]


def describe_notebook_failure(executed_path: Path, process: subprocess.CompletedProcess[str]) -> str:
    """Return the exception of the failed cell, or else the end of papermill's stderr, or else its exit code."""
    cells = nbformat.read(executed_path, 4).cells if executed_path.exists() else []
    for cell in cells:
        for output in cell.get("outputs", ()):
            if output.output_type == "error":
                return f"{output.ename}: {output.evalue}"
    return process.stderr.strip()[-300:] or f"papermill {describe_exit_code(process.returncode)}"


def execute_notebooks(
    parameters_by_notebook: Mapping[Path, dict[str, Any]], output_directory: Path, run_log_path: str = ""
) -> dict[Path, str]:
    """Run notebooks through papermill, one per core, and return the cause of each failure.

    The notebooks append the path of each local record that they read to `run_log_path`, if it is given.
    """

    def execute_notebook(path: Path) -> str | None:
        executed_path = Path(jupyter_directory, path.name)
        command = build_papermill_command(path, executed_path, parameters_by_notebook[path])
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        if executed_path.exists():
            write_output(output_directory / path.name, executed_path.read_bytes())
        print(f"{path.stem}: {'failed' if process.returncode else 'done'}", flush=True)
        return describe_notebook_failure(executed_path, process) if process.returncode else None

    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as jupyter_directory, ThreadPoolExecutor(get_worker_count()) as pool:
        # First on Jupyter's path, so that `python3` is this interpreter whatever kernels the user has installed.
        write_kernel_spec(Path(jupyter_directory, "kernels", "python3"))
        variables = {"JUPYTER_PATH": jupyter_directory, "OMP_NUM_THREADS": "1", RUN_LOG_VARIABLE: run_log_path}
        environment = os.environ | variables
        causes = pool.map(execute_notebook, parameters_by_notebook)
        return {path: cause for path, cause in zip(parameters_by_notebook, causes, strict=True) if cause}


def normalize_notebook(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Remove what differs between executions or machines, and number the code cells from 1."""
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    for cell in notebook.cells:
        cell.metadata = {key: value for key, value in cell.metadata.items() if key in ("tags", "jupyter") and value}
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for execution_count, cell in enumerate(code_cells, 1):
        cell.outputs = merge_stdout_outputs(cell.outputs)
        for node in (cell, *cell.outputs):
            if "execution_count" in node:
                node.execution_count = execution_count
    return notebook


def merge_stdout_outputs(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Concatenate consecutive stdout outputs, since the kernel splits them by timing."""
    merged: list[nbformat.NotebookNode] = []
    for output in outputs:
        if merged and merged[-1].get("name") == output.get("name") == "stdout":
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged


def raise_notebook_failures(failures: Mapping[Path, str]) -> None:
    if failures:
        causes = "".join(f"\n  {path.name}: {cause}" for path, cause in failures.items())
        raise RuntimeError(f"{len(failures)} notebook(s) failed; the others and all finished runs are kept.{causes}")
