"""Submission to a real Slurm: the one that `.ci/with-slurm` starts, never a cluster that happens to be at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from small_runs import block_at_gate, load_run_outputs, read_gate_pids, small_run, wait_until

from vaetext.experiments.record import load_finished_records
from vaetext.experiments.runner import train_group
from vaetext.experiments.slurm import submit

pytestmark = pytest.mark.skipif(not os.environ.get("VAETEXT_TEST_SLURM"), reason="run through .ci/with-slurm")


def run_command(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def get_job_state(job):
    """Return an empty string once the job has left the queue."""
    return run_command("squeue", "--noheader", "--format=%T", "--jobs", job).strip()


def wait_for(jobs):
    wait_until(lambda: not any(get_job_state(job) for job in jobs), 300, interval=0.5)


def test_slurm_option_submits_a_job_array(tmp_path):
    command = [sys.executable, "-m", "vaetext", "train", "toy2/C=4", "--profile", "smoke", "--seeds", "2"]
    command += ["--out", str(tmp_path), "--slurm", "--sbatch", "partition=test", "--sbatch", "mem-per-cpu=1G"]
    command += ["--sbatch", "time=1:30:00"]
    job = run_command(*command).split()[2].rstrip(":")
    description = run_command("scontrol", "show", "job", job)
    assert "ArrayTaskId=" in description and "TimeLimit=01:30:00" in description
    wait_for([job])
    assert sorted(record.seed for record in load_finished_records(tmp_path / "runs")) == [0, 1]


def test_job_resumes_after_preemption_and_timeout_and_its_child_waits(tmp_path, monkeypatch):
    parent = small_run("parent", validation_measure=block_at_gate)
    child = small_run("child", 4, start=parent)
    assert not any(train_group({run.name: run}, tmp_path / "here", torch.device("cpu")) for run in (parent, child))

    (gate := tmp_path / "gate").touch()
    for name, value in {"GATE_PATH": gate, "SAVE_EVERY_STEP": 1, "PYTHONPATH": Path(__file__).parent}.items():
        monkeypatch.setenv(name, str(value))
    arrays = submit([child], tmp_path / "runs", "cpu", 5, {})
    assert list(arrays.values()) == [[parent.name], [child.name]]
    first, second = arrays
    checkpoint = tmp_path / "runs" / parent.name / "checkpoint.safetensors"
    try:
        # Slurm pre-empts a job by requeueing it, and warns it of its time limit by this signal.
        for attempt, stop in enumerate([("scontrol", "requeue"), ("scancel", "--signal=USR2")], 1):
            wait_until(lambda: len(read_gate_pids(gate)) == attempt)  # noqa: B023
            saved = checkpoint.stat().st_mtime_ns if attempt == 1 else saved  # noqa: F821
            assert checkpoint.stat().st_mtime_ns == saved, "the steps before the checkpoint were done again"
            assert get_job_state(second) == "PENDING"
            run_command(*stop, first)
        wait_until(lambda: len(read_gate_pids(gate)) == 3)
    finally:
        gate.unlink()
    wait_for(arrays)
    assert len(set(read_gate_pids(gate))) == 3
    assert "this job is timed-out" in next((tmp_path / "slurm").glob(f"{first}_*.out")).read_text()
    for run in (parent, child):
        assert load_run_outputs(tmp_path / "runs" / run.name) == load_run_outputs(tmp_path / "here" / run.name)
    assert submit([child], tmp_path / "runs", "cpu", 5, {}) == {}
