"""Signals, a full disk and concurrent processes: each run must end with the outputs of an uninterrupted one."""

import multiprocessing
import os
import random
import signal
import sys
import time

import psutil
import pytest
import torch
from small_runs import block_at_gate, load_run_outputs, read_gate_pids, small_run, wait_until

from vaetext.experiments.execute import is_finished
from vaetext.experiments.runner import run_all, train_group
from vaetext.training import trainer as trainer_module

resource = pytest.importorskip("resource")
CPU = torch.device("cpu")
RUN = small_run(validation_measure=block_at_gate)


@pytest.fixture(scope="module")
def expected_outputs(tmp_path_factory):
    out = tmp_path_factory.mktemp("expected_outputs")
    assert not train_group({RUN.name: RUN}, out, CPU)
    return load_run_outputs(out / RUN.name)


@pytest.fixture
def start_process():
    """Return a function that forks a process from a server with torch loaded, so that restarts are fast."""
    context, processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["vaetext.experiments.runner"])

    def start(target, *arguments):
        processes.append(context.Process(target=target, args=arguments))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


def train(out, gate="", max_file_size=None):
    os.environ["GATE_PATH"] = str(gate)
    trainer_module.CHECKPOINT_SECONDS_PER_PARAMETER = 0
    trainer_module.MIN_CHECKPOINT_SECONDS["cpu"] = 0
    if max_file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    failures = train_group({RUN.name: RUN}, out, CPU)
    sys.exit(3 if "File too large" in str(failures) else bool(failures))


def train_in_workers(out, gate):
    os.environ.update(GATE_PATH=str(gate), SAVE_EVERY_STEP="1")
    run_all([RUN], out, CPU, progress=False)


def wait_for_exit_code(process):
    process.join(120)
    return process.exitcode


def get_mtime(path):
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_randomly_interrupted_run_equals_an_uninterrupted_one(stop_signal, start_process, expected_outputs, tmp_path):
    run_directory, rng, interruption_count = tmp_path / RUN.name, random.Random(stop_signal), 0
    checkpoint = run_directory / "checkpoint.safetensors"
    while interruption_count < 5 and not is_finished(run_directory):
        before, process = get_mtime(checkpoint), start_process(train, tmp_path)
        wait_until(lambda: get_mtime(checkpoint) != before or not process.is_alive())  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        if process.is_alive():
            os.kill(process.pid, stop_signal)
        interruption_count += wait_for_exit_code(process) != 0
    assert interruption_count
    assert wait_for_exit_code(start_process(train, tmp_path)) == 0
    assert load_run_outputs(run_directory) == expected_outputs
    assert not list(run_directory.glob("*.part"))


def test_full_disk_keeps_the_last_checkpoint_and_leaves_no_partial_file(start_process, expected_outputs, tmp_path):
    (gate := tmp_path / "gate").touch()
    process, run_directory = start_process(train, tmp_path, gate), tmp_path / RUN.name
    wait_until(lambda: read_gate_pids(gate))
    process.kill()
    process.join()
    saved = (run_directory / "checkpoint.safetensors").read_bytes()
    assert wait_for_exit_code(start_process(train, tmp_path, "", len(saved) // 2)) == 3
    assert {path.name: path.read_bytes() for path in run_directory.iterdir() if path.name != "lock"} == {
        "checkpoint.safetensors": saved
    }
    assert wait_for_exit_code(start_process(train, tmp_path)) == 0
    assert load_run_outputs(run_directory) == expected_outputs


def test_two_processes_sharing_a_directory_train_a_run_once(start_process, expected_outputs, tmp_path):
    (gate := tmp_path / "gate").touch()
    processes = [start_process(train, tmp_path, gate) for _ in range(2)]
    wait_until(lambda: read_gate_pids(gate))
    time.sleep(1)  # so that the other process reaches the lock
    gate.unlink()
    assert [wait_for_exit_code(process) for process in processes] == [0, 0]
    assert len(set(read_gate_pids(gate))) == 1
    assert load_run_outputs(tmp_path / RUN.name) == expected_outputs


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_stopping_the_parent_terminates_its_workers(stop_signal, start_process, expected_outputs, tmp_path):
    (gate := tmp_path / "gate").touch()
    parent = start_process(train_in_workers, tmp_path, gate)
    wait_until(lambda: read_gate_pids(gate))
    worker = psutil.Process(read_gate_pids(gate)[0])
    assert worker.ppid() == parent.pid
    os.kill(parent.pid, stop_signal)

    def has_worker_exited():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_worker_exited, 20)
    assert (tmp_path / RUN.name / "checkpoint.safetensors").exists()
    assert not train_group({RUN.name: RUN}, tmp_path, CPU)
    assert load_run_outputs(tmp_path / RUN.name) == expected_outputs
