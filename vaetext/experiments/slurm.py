"""The same runs as Slurm job arrays. A job that is pre-empted or out of time is requeued, and resumes."""

import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import submitit
import torch

from vaetext.experiments.grid import Run
from vaetext.experiments.schedule import Schedule, find_missing_runs
from vaetext.experiments.worker import train_group
from vaetext.training import choose_device

MAX_TIMEOUT_COUNT = 50  # after this many, a job is not requeued
MIN_MINUTES = 3  # Slurm signals a job up to 150 seconds before its time limit
DEFAULT_MEMORY = "8G"
# submitit finds each job's task, log and result through these options, and requeues it on that signal.
RESERVED_OPTIONS = ("array", "error", "no-requeue", "open-mode", "output", "signal", "wrap")
TIME_FORMATS = (
    r"(?P<minutes>\d+)(:(?P<seconds>\d+))?",
    r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
    r"(?P<days>\d+)-(?P<hours>\d+)(:(?P<minutes>\d+)(:(?P<seconds>\d+))?)?",
)
SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


class Job(submitit.helpers.Checkpointable):
    """Being `Checkpointable`, it is called again with the same arguments; the run's own checkpoint does the rest."""

    def __call__(self, name: str, run: Run, runs_directory: Path, device: str) -> None:
        thread_count = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_PER_GPU") or 1
        torch.set_num_threads(int(thread_count))
        if failures := train_group({name: run}, runs_directory, choose_device(device)):
            raise RuntimeError(f"Run {name} failed: {failures[name]}")


def submit(
    runs: Iterable[Run], runs_directory: Path, device: str, minutes: int, sbatch: Mapping[str, str]
) -> dict[str, list[str]]:
    """Submit the unfinished runs and return their names by job id. Runs that build on others wait in a later array."""
    if not shutil.which("sbatch"):
        raise RuntimeError("Slurm's sbatch is not on the PATH. Run this on a cluster's login node, or drop --slurm.")
    if not re.fullmatch(r"auto|cpu|cuda", device):  # the login node cannot tell which devices a job will have
        raise ValueError(f"With Slurm the device is auto, cpu or cuda (which asks for one GPU), not {device!r}.")
    options = build_sbatch_options(sbatch, device)
    if "time" in options:  # submitit must know the limit, to tell a timeout from a pre-emption
        minutes = parse_minutes(str(options.pop("time")))

    executor = submitit.SlurmExecutor(runs_directory.parent / "slurm", max_num_timeout=MAX_TIMEOUT_COUNT)
    schedule = Schedule(find_missing_runs(runs, runs_directory))
    arrays = {}
    while ready := schedule.take_ready():
        executor.update_parameters(job_name="vaetext", time=minutes, stderr_to_stdout=True)
        executor.update_parameters(additional_parameters={key.replace("-", "_"): options[key] for key in options})
        with executor.batch():
            jobs = [executor.submit(Job(), name, run, runs_directory, device) for name, run in ready.items()]
        array_id = jobs[0].job_id.partition("_")[0]
        arrays[array_id] = list(ready)
        schedule.mark_done(ready)
        # The first array waited for the user's own dependency. afterok would let one failure block every later run.
        options["dependency"] = f"afterany:{array_id}"
    return arrays


def build_sbatch_options(sbatch: Mapping[str, str], device: str) -> dict[str, str | bool]:
    """The user's options by long name, and each default that does not conflict with them."""
    options: dict[str, str | bool] = {"requeue": True}  # not the default where JobRequeue=0
    for key, value in sbatch.items():
        name = key.lstrip("-").replace("_", "-")
        if len(name) < 2:
            raise ValueError(f"--sbatch takes an option's long name, such as partition=gpu, not {key!r}.")
        if name in RESERVED_OPTIONS:
            raise ValueError(f"--sbatch {name} cannot be set: jobs are tracked and requeued through that option.")
        options[name] = value or True  # an empty value makes a flag, as in exclusive=

    if "cpus-per-gpu" not in options:
        options.setdefault("cpus-per-task", "1")
    if not options.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        options.setdefault("mem", DEFAULT_MEMORY)
    requests_gpu = "gpu" in str(options.get("gres")) or any(name.startswith("gpus") for name in options)
    if device == "cuda" and not requests_gpu:
        options["gpus-per-node"] = "1"
    return options


def parse_minutes(time_limit: str) -> int:
    """A time limit in one of sbatch's formats, rounded up to minutes."""
    for pattern in TIME_FORMATS:
        if match := re.fullmatch(pattern, time_limit):
            seconds = sum(int(count) * SECONDS_PER_UNIT[unit] for unit, count in match.groupdict("0").items())
            minutes = math.ceil(seconds / 60)
            if minutes >= MIN_MINUTES:
                return minutes
    raise ValueError(
        f"--sbatch time must be at least {MIN_MINUTES} minutes, as in 90, 1:30:00 or 2-12, not {time_limit!r}."
    )
