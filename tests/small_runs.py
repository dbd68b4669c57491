"""Runs of a second or less that go through the real workers. Spawned processes and Slurm jobs import this module."""

import os
import signal
import time
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import safetensors.torch

from vaetext.corpora import Corpus, Vocabulary
from vaetext.experiments.grid import Row, Run, Setup
from vaetext.experiments.record import read_record
from vaetext.networks import Architecture
from vaetext.objectives import ELBO
from vaetext.training import TrainingConfig
from vaetext.training import trainer as trainer_module

if os.environ.get("SAVE_EVERY_STEP"):
    trainer_module.CHECKPOINT_SECONDS_PER_PARAMETER, trainer_module.MIN_CHECKPOINT_SECONDS["cpu"] = 0, 0


@dataclass(frozen=True)
class SmallRun(Run):
    def open_corpus(self):
        sentences = Vocabulary("abcdef").encode(
            " ".join(words) for n in (2, 3, 4) for words in permutations("abcdef", n)
        )
        return Corpus(self.corpus, sentences[::2], sentences[1::4], sentences[3::4])


def measure_samples(context):
    return {"samples": context.model.sample(2)}


def raise_memory_error(context):
    raise MemoryError("no room")


def kill_process(context):
    os.kill(os.getpid(), signal.SIGKILL)


def abort_process(context):
    os.abort()


def exit_with_message(context):
    print("native library: invalid state", flush=True)
    os._exit(7)


def block_at_gate(context):
    """After the first validation, log the process id and block while the file that GATE_PATH names exists."""
    if (gate := os.environ.get("GATE_PATH")) and context.model.network.to_mean.bias.any():
        with Path(f"{gate}.pids").open("a") as pid_log:
            print(os.getpid(), file=pid_log)
        while Path(gate).exists():
            time.sleep(0.05)
    return {}


def small_run(label="a", steps=40, measure=measure_samples, validation_measure=None, start=None):
    parents = {"small/parent": start} if start else {}
    row = Row(
        ELBO(anneal=0.5, word_dropout=0.2),
        measure=measure,
        validation_measure=validation_measure,
        start=dict.fromkeys(parents, 1.0),
    )
    setup = Setup(
        Architecture(4, 8, 8, 2),
        TrainingConfig(sentence_count=32 * steps, batch_size=32, validation_count=4, validation_size=32),
    )
    return SmallRun("small", label, "quick", 0, 1.0, "letters", row, setup, parents)


def load_run_outputs(run_directory):
    """Return the history, results and weights, which a repeated run must reproduce exactly."""
    record, weights = (
        read_record(run_directory / "record.json"),
        safetensors.torch.load_file(run_directory / "model.safetensors"),
    )
    return record.history, record.results, {name: weight.tolist() for name, weight in weights.items()}


def read_gate_pids(gate):
    """Return the process id of each call to `block_at_gate`."""
    path = Path(f"{gate}.pids")
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def wait_until(condition, timeout=120, interval=0.005):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(interval)
