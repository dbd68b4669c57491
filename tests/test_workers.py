"""The runner's worker processes: failures, deadlines, interrupts, progress, and the order of runs."""

import io
import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from small_runs import (
    abort_process,
    block_at_gate,
    exit_with_message,
    kill_process,
    load_run_outputs,
    raise_memory_error,
    read_gate_pids,
    small_run,
)

from vaetext.experiments import priority, runner, worker
from vaetext.experiments.execute import is_finished
from vaetext.experiments.runner import run_all
from vaetext.experiments.schedule import Schedule
from vaetext.experiments.worker import train_group

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def single_worker(monkeypatch):
    monkeypatch.setattr(runner, "get_worker_count", lambda: 1)


def test_failures_report_their_cause_and_spare_independent_runs(tmp_path, capsys):
    killed, aborted, exited, raised = (
        small_run(measure.__name__, 2, measure=measure)
        for measure in (kill_process, abort_process, exit_with_message, raise_memory_error)
    )
    orphan = small_run("orphan", 2, start=raised)
    child = small_run("child", 2, start=small_run("parent", 2))
    with pytest.raises(RuntimeError, match=r"4 run\(s\) failed, and 5 in all") as error:
        run_all([killed, aborted, exited, orphan, child], tmp_path, CPU, progress=False)
    causes = dict(f"small-{cause}".split(": ", 1) for cause in str(error.value).split("\n  small-")[1:])
    assert "signal 9" in causes[killed.name]
    assert "signal 6" in causes[aborted.name] and "in abort_process" in causes[aborted.name]
    assert "code 7" in causes[exited.name] and "invalid state" in causes[exited.name]
    assert "memory" not in causes[aborted.name] + causes[exited.name]
    assert causes[raised.name] == "MemoryError: no room"
    assert 'raise MemoryError("no room")' in capsys.readouterr().err
    assert is_finished(tmp_path / child.name)
    assert not (tmp_path / orphan.name).exists()


def test_deadline_checkpoints_the_current_step_and_resumes_exactly(tmp_path, monkeypatch):
    group = {run.name: run for run in (small_run("a"), small_run("b"))}
    train_group(group, tmp_path / "unbroken", CPU)
    clock = iter(range(10**6))  # read once per step of each run
    monkeypatch.setattr(worker, "time", SimpleNamespace(time=lambda: next(clock)))
    assert not train_group(group, tmp_path, CPU, deadline=12)
    for name in group:
        assert safetensors.torch.load_file(tmp_path / name / "checkpoint.safetensors")["step"] == 7
        assert not is_finished(tmp_path / name)
    assert not train_group(group, tmp_path, CPU)
    for name in group:
        assert load_run_outputs(tmp_path / name) == load_run_outputs(tmp_path / "unbroken" / name)


def test_deadline_kills_a_busy_worker_and_starts_no_other_run(tmp_path, monkeypatch):
    (gate := tmp_path / "gate").touch()
    monkeypatch.setenv("GATE_PATH", str(gate))
    deadline = time.time() + 3600
    monkeypatch.setattr(runner, "time", SimpleNamespace(time=lambda: math.inf if read_gate_pids(gate) else 0))
    measuring, later = small_run("measuring", 4, measure=block_at_gate), small_run("later", 4)
    assert run_all([measuring, later], tmp_path, CPU, False, deadline=deadline) == [measuring.name, later.name]
    assert (tmp_path / measuring.name / "model.safetensors").exists()
    assert not (tmp_path / later.name).exists()
    with pytest.raises(ProcessLookupError):
        os.kill(read_gate_pids(gate)[0], 0)


def test_progress_bar_is_monotonic_and_not_full_during_measurement(tmp_path, monkeypatch):
    states = []

    class RecordingBar(runner.tqdm):
        def __init__(self, **options):
            super().__init__(mininterval=0, **options)

        def display(self, *_, **__):
            states.append((self.n, self.desc))

    monkeypatch.setattr(runner, "tqdm", RecordingBar)
    assert run_all([small_run(label, 2) for label in "ab"], tmp_path, CPU, file=io.StringIO()) == []
    positions = [position for position, _ in states]
    assert positions == sorted(positions)
    assert (pytest.approx(1.9), "1/2 runs finished, 1 being measured") in states
    assert states[-1] == (pytest.approx(2), "2/2 runs finished")


def test_script_without_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pathlib, small_runs, torch\n"
        "from vaetext.experiments.runner import run_all\n"
        "print('started')\n"
        "run_all([small_runs.small_run(steps=2)], pathlib.Path('runs'), torch.device('cpu'), False)\n"
    )
    tests = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tests), str(tests.parent)])}
    process = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "started\n", "")
    assert len(list(tmp_path.glob("runs/*/record.json"))) == 1


def test_interrupt_in_ipython_prints_resume_advice_and_no_traceback(tmp_path, capsys):
    interactive_shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell

    def interrupt(context):
        raise KeyboardInterrupt

    run = replace(small_run(steps=2, measure=interrupt), profile="smoke")
    with pytest.raises(KeyboardInterrupt):
        try:
            run_all([run], tmp_path, CPU)
        except KeyboardInterrupt:
            interactive_shell(ipython_dir=str(tmp_path), user_module=type(sys)("cell")).showtraceback()
            raise
    output = capsys.readouterr()
    assert "resumes" in output.err
    assert output.out.split() == ["KeyboardInterrupt"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.data(), st.integers(1, 4))
def test_schedule_yields_each_run_once_after_its_parents(data, max_size):
    runs = []
    for index in range(data.draw(st.integers(1, 12))):
        parents = data.draw(st.lists(st.sampled_from(runs), max_size=2)) if runs else []
        corpus = data.draw(st.sampled_from("ab"))
        runs.append(SimpleNamespace(name=str(index), corpus=corpus, profile="quick", parents=dict(enumerate(parents))))
    schedule = Schedule({run.name: run for run in data.draw(st.permutations(runs))})
    finished_names = []
    while group := schedule.take_group(max_size):
        assert len(group) <= max_size
        assert len({run.corpus for run in group.values()}) == 1
        assert all(parent.name in finished_names for run in group.values() for parent in run.parents.values())
        schedule.mark_done(group)
        finished_names += group
    assert sorted(finished_names) == sorted(run.name for run in runs)


def test_schedule_balances_groups_and_keeps_the_given_order():
    corpora = "a" * 9 + "b" + "a"
    runs = {str(index): SimpleNamespace(corpus=name, profile="paper", parents={}) for index, name in enumerate(corpora)}
    schedule = Schedule(runs)
    assert [" ".join(schedule.take_group(8)) for _ in range(5)] == ["0 1 2 3 4", "5 6 7 8", "9", "10", ""]


def test_unrecorded_runs_are_ordered_by_tier_then_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(priority, "get_bundled_directory", lambda _: tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/toy2-0.json").touch()
    runs = [
        SimpleNamespace(name=f"{experiment}-{seed}", experiment=experiment, seed=seed)
        for experiment in ("remedies", "wiki", "toy1", "cbt64", "toy2")
        for seed in (0, 1)
    ]
    names = " ".join(run.name for run in priority.select_unrecorded_runs(runs))
    assert names == "toy1-0 toy2-1 toy1-1 cbt64-0 wiki-0 cbt64-1 wiki-1 remedies-0 remedies-1"
