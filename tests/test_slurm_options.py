"""The scripts that `submit` passes to sbatch, which here is a mock that only stores them."""

import os
import pickle
import re

import pytest
from small_runs import small_run

from vaetext.experiments.slurm import parse_minutes, submit

MOCK_SBATCH = """#!/bin/sh
cd "$(dirname "$0")"
job_id=$(ls | wc -l)
cp "$1" "$job_id.sh"
echo "Submitted batch job $job_id"
"""


@pytest.fixture
def submit_options(tmp_path, monkeypatch):
    """Submits a parent and its child, and returns the #SBATCH options of each."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun"):
        (programs / name).write_text(MOCK_SBATCH)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")

    def submit_and_parse(sbatch, device="cpu"):
        arrays = submit([small_run("child", start=small_run("parent"))], tmp_path / "runs", device, 240, sbatch)
        scripts = [(programs / f"{job_id}.sh").read_text() for job_id in arrays]
        return [dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", script, re.MULTILINE)) for script in scripts]

    return submit_and_parse


def test_jobs_are_requeueable_and_have_default_resources(submit_options):
    for options in submit_options({}, "cuda"):
        assert options.items() >= {"requeue": "", "cpus-per-task": "1", "mem": "8G", "gpus-per-node": "1"}.items()


def test_user_dependency_keeps_the_wait_for_parents(submit_options):
    parent, child = submit_options({"dependency": "afterok:77"})
    assert (parent["dependency"], child["dependency"]) == ("afterok:77", "afterany:2")


@pytest.mark.parametrize(
    ("sbatch", "omitted"),
    [
        ({"cpus-per-gpu": "4"}, "cpus-per-task"),
        ({"mem_per_cpu": "1G"}, "mem"),
        ({"--mem-per-gpu": "1G"}, "mem"),
        ({"gres": "gpu:a100:1"}, "gpus-per-node"),
        ({"gpus": "1"}, "gpus-per-node"),
    ],
)
def test_conflicting_default_is_omitted(submit_options, sbatch, omitted):
    assert all(omitted not in options for options in submit_options(sbatch, "cuda"))


def test_unrelated_option_keeps_the_defaults(submit_options):
    options, _ = submit_options({"mem-bind": "local", "gres": "scratch:10G", "exclusive": ""}, "cuda")
    assert (options["mem"], options["gpus-per-node"], options["exclusive"]) == ("8G", "1", "")


def test_time_option_also_sets_the_timeout_of_submitit(submit_options, tmp_path):
    assert [options["time"] for options in submit_options({"time": "1:30:00"})] == ["90", "90"]
    submissions = [pickle.loads(path.read_bytes()) for path in tmp_path.glob("slurm/*_submitted.pkl")]
    assert [submission._timeout_min for submission in submissions] == [90, 90]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("10:30", 11), ("2:00:00", 120), ("1-2", 1560), ("1-0:05", 1445), ("1-0:0:1", 1441)],
)
def test_parse_minutes_reads_every_sbatch_format(text, expected):
    assert parse_minutes(text) == expected


@pytest.mark.parametrize("sbatch", [{"time": "1h"}, {"time": "0"}, {"t": "5"}, {"array": "0-3"}, {"signal": "INT"}])
def test_invalid_option_submits_nothing(submit_options, sbatch, tmp_path):
    with pytest.raises(ValueError, match="--sbatch"):
        submit_options(sbatch)
    assert not list(tmp_path.glob("bin/*.sh"))
