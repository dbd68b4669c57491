"""The command line. Each command imports what it needs, so that --help is instant and training needs no Jupyter."""

import math
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from vaetext import commands
from vaetext.files import get_bundled_directory, get_default_output_directory

app = typer.Typer(
    help="Rebuild two works on text autoencoders (start with reproduce), or train one on your text (start with fit).",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(commands.app)


def validate_positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter(f"expected a finite number above 0, got {value}.")
    return value


def resolve_output_directory(out: Path | None) -> Path:
    return (out or get_default_output_directory()).expanduser().resolve()


Notebooks = Annotated[list[str] | None, Argument(help="Numbers or names, such as 04 or 04_toy2. Default: all.")]
Out = Annotated[Path | None, Option(file_okay=False, help="The output directory. Default: output.")]
Seeds = Annotated[int | None, Option(min=1, help="How many seeds to train. Default: the profile's.")]
Budget = Annotated[float, Option(callback=validate_positive, help="A factor on the length of training.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


@app.command()
def reproduce(
    notebooks: Notebooks = None,
    profile: Annotated[str | None, Option(help="recorded, smoke, quick, full or paper.")] = None,
    seeds: Seeds = None,
    budget: Budget = 1.0,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Regenerate the notebooks, tables, figures and scorecard.

    With no profile, the toy chapters are trained, at paper on a GPU and at quick on a CPU.
    The rest is rebuilt from the record.
    """
    from vaetext.reproduce import find_notebooks, reproduce_notebooks

    reproduce_notebooks(find_notebooks(notebooks), resolve_output_directory(out), profile, seeds, budget, device)


@app.command()
def train(
    experiments: Annotated[list[str], Argument(help="Experiments (toy2), rows (toy2/C=12, for any C), or all.")],
    profile: Annotated[str, Option(help="smoke, quick, full or paper.")] = "quick",
    seeds: Seeds = None,
    budget: Budget = 1.0,
    device: Device = "auto",
    out: Out = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs as Slurm job arrays, and return.")] = False,
    minutes: Annotated[int, Option(min=3, help="With --slurm: each job's time limit; then it is requeued.")] = 240,
    sbatch: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="With --slurm: an option of sbatch.")] = None,
    time_limit: Annotated[
        float | None,
        Option(callback=validate_positive, metavar="MINUTES", help="Save checkpoints and stop after this long."),
    ] = None,
    skip_recorded: Annotated[
        bool, Option("--skip-recorded", help="Train only the runs that the record lacks, the most valuable first.")
    ] = False,
) -> None:
    """Train and measure runs in OUT/runs. Finished runs are reused and stopped ones resume."""
    if sbatch and not (slurm and all("=" in option for option in sbatch)):
        raise BadParameter("needs --slurm and the form KEY=VALUE, as in partition=gpu.", param_hint="--sbatch")
    if time_limit and slurm:
        raise BadParameter("with --slurm, use --minutes.", param_hint="--time-limit")
    deadline = time.time() + 60 * time_limit if time_limit else math.inf
    from vaetext.experiments.catalogue import EXPERIMENTS, plan_runs
    from vaetext.experiments.priority import select_unrecorded_runs
    from vaetext.experiments.runner import RESUME_ADVICE, run_all
    from vaetext.training import choose_device

    runs = plan_runs(EXPERIMENTS if experiments == ["all"] else experiments, profile, seeds, budget)
    if skip_recorded:
        unrecorded_runs = select_unrecorded_runs(runs)
        print(f"Skipping {len(runs) - len(unrecorded_runs)} run(s) that the record has.", flush=True)
        runs = unrecorded_runs
    runs_directory = resolve_output_directory(out) / "runs"
    if slurm:
        from vaetext.experiments.slurm import submit

        sbatch_options = dict(option.split("=", 1) for option in sbatch or ())
        arrays = submit(runs, runs_directory, device, minutes, sbatch_options)
        for job_id, run_names in arrays.items():
            print(f"Submitted job {job_id}: {len(run_names)} run(s).")
        if arrays:
            print(f"Runs will appear in {runs_directory}; follow them with squeue.")
        else:
            print(f"All are finished in {runs_directory}.")
        return

    unfinished = run_all(runs, runs_directory, choose_device(device), sys.stderr.isatty(), deadline=deadline)
    finished_count = len({run.name for run in runs} - set(unfinished))
    print(f"{finished_count} run(s) at {profile} are finished in {runs_directory}.")
    if unfinished:
        print(f"The time limit was reached with {len(unfinished)} run(s) unfinished. {RESUME_ADVICE}")


@app.command()
def fetch(
    corpora: Annotated[list[str] | None, Argument(help="cbt, wiki, snli, dailydialog or ptb. Default: all.")] = None,
) -> None:
    """Download, check and prepare corpora now, as for a machine that will have no network."""
    from vaetext.corpora import NAMES, TOYS, corpus

    for name in corpora or [name for name in NAMES if name not in TOYS]:
        prepared = corpus(name)
        sizes = f"{len(prepared.train):,} train, {len(prepared.valid):,} validation, {len(prepared.test):,} test"
        note = f" ({prepared.note})" if prepared.note else ""
        print(f"{name}: {sizes}{note}")


@app.command()
def record(out: Annotated[Path | None, Option(help="The directory that holds runs/. Default: output.")] = None) -> None:
    """Copy the finished runs in OUT/runs into the checkout's record, data/."""
    from vaetext.experiments.record import add_to_record

    data_directory = get_checkout_root() / "data"
    runs_directory = resolve_output_directory(out) / "runs"
    if not any(runs_directory.glob("*/record.json")):
        raise FileNotFoundError(f"There is no finished run in {runs_directory}.")
    run_names = add_to_record(runs_directory)
    print(f"Recorded {len(run_names)} run(s) in {data_directory}. Next: vaetext refresh")


@app.command()
def refresh(notebooks: Notebooks = None) -> None:
    """Rewrite the checkout's notebooks/ and figures/ from the record."""
    from vaetext.reproduce import find_notebooks, refresh_notebooks

    refresh_notebooks(find_notebooks(notebooks), get_checkout_root() / "figures")


def get_checkout_root() -> Path:
    root = get_bundled_directory("data").parent
    if not (root / "pyproject.toml").is_file():
        raise RuntimeError("This command changes the project's own files, so it needs a clone, installed with pip -e.")
    return root


def main() -> None:
    """Run the command. An error of input or environment is printed as one message, without a traceback."""
    try:
        app(prog_name="vaetext")
    except (ValueError, OSError, RuntimeError, ImportError) as error:
        sys.exit(f"Error: {error}")
