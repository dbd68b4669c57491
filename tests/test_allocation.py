"""The driver for a short GPU allocation, with one-line programs in place of its stages."""

import os
import sys
import tarfile

import allocation
import pytest
import typer

from vaetext import cli
from vaetext.experiments import runner


@pytest.fixture
def run_driver(tmp_path, monkeypatch):
    """Runs the driver, and returns its exit code and the stages that it started."""

    def run(*options, failing_stage=None):
        stages = []

        def build_command(stage, *_):
            stages.append(stage)
            return ["-c", f"print('{stage} output'); raise SystemExit({int(stage == failing_stage)})"]

        monkeypatch.setattr(allocation, "build_command", build_command)
        monkeypatch.setattr(sys, "argv", ["allocation", "--out", str(tmp_path), "--minutes", "10", *options])
        with pytest.raises(SystemExit) as stop:
            allocation.main()
        return stop.value.code, stages

    return run


def test_driver_stops_at_a_failure_and_resumes_after_passed_stages(run_driver, monkeypatch):
    assert run_driver(failing_stage="tests") == (1, ["tests"])
    assert run_driver(failing_stage="train") == (1, ["tests", "train"])
    assert run_driver() == (0, ["train", "benchmark"])
    assert run_driver() == (0, ["train"])
    monkeypatch.setattr(allocation, "hash_sources", lambda: "changed")
    assert run_driver("--skip", "train") == (0, ["tests", "benchmark"])


def test_driver_without_time_starts_nothing_and_packs_records_and_small_models(run_driver, tmp_path):
    files = {
        "runs/small/record.json": 1,
        "runs/small/model.safetensors": 1,
        "runs/large/record.json": 1,
        "runs/large/model.safetensors": allocation.MAX_MODEL_BYTES + 1,
        "runs/unfinished/model.safetensors": 1,
        "runs/unfinished/checkpoint.safetensors": 1,
    }
    for name, size in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    assert run_driver("--minutes", "0.1") == (0, [])
    with tarfile.open(tmp_path / "results.tar.gz") as archive:
        assert set(archive.getnames()) == set(list(files)[:3])


def test_driver_keeps_an_archive_that_it_did_not_write(run_driver, tmp_path):
    with tarfile.open(tmp_path / "results.tar.gz", "w:gz") as archive:
        archive.add(__file__, "mine.py")
    content = (tmp_path / "results.tar.gz").read_bytes()
    exit_code, stages = run_driver()
    assert "--archive" in exit_code and not stages
    assert (tmp_path / "results.tar.gz").read_bytes() == content


def test_stage_is_killed_at_its_timeout(tmp_path):
    program = "import os, time; print(os.getpid()); time.sleep(600)"
    assert allocation.run_stage(["-c", program], tmp_path / "log", 1) is None
    for pid in (tmp_path / "log").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_train_stage_is_a_valid_command_that_stops_before_the_deadline(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["allocation", "--minutes", "10", "--seeds", "1"])
    command = allocation.build_command("train", allocation.parse_arguments(), 300)
    options = typer.main.get_command(cli.app).commands["train"].make_context("train", command[3:]).params
    assert (options["profile"], options["seeds"], options["skip_recorded"]) == ("paper", 1, True)
    assert 60 * options["time_limit"] + runner.STOP_TIMEOUT < 300
