"""Running many runs: one per core on a CPU, several per process on a GPU. Finished runs are reused."""

import math
import sys
import time
from collections.abc import Iterable
from multiprocessing.connection import wait
from pathlib import Path
from typing import TextIO

import torch
from tqdm import tqdm

from vaetext.experiments.grid import Run
from vaetext.experiments.resources import get_worker_count
from vaetext.experiments.schedule import Group, Schedule, find_missing_runs
from vaetext.experiments.worker import FINISHED, TRAINED, Failures, Worker, train_group

GPU_PROCESSES = 4  # while some measure or record graphs on the host, the others keep the GPU busy
GPU_STREAMS = 8  # runs that each of them trains at once
STOP_TIMEOUT = 15  # seconds after the deadline at which a worker that is still busy is killed
MAX_IN_PROCESS_RUNS = 30  # fewer smoke runs than this finish sooner than workers start
RESUME_ADVICE = "Finished runs are kept, and the same command or cell resumes the others from their checkpoints."


class TrainingInterrupt(KeyboardInterrupt):
    """A KeyboardInterrupt that IPython displays without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return ["KeyboardInterrupt"]


def run_all(
    runs: Iterable[Run],
    runs_directory: Path,
    device: torch.device,
    progress: bool = True,
    file: TextIO | None = None,
    deadline: float = math.inf,
) -> list[str]:
    """Finish `runs` in the order given, and return the names of those that `deadline` left unfinished.

    `deadline` is a `time.time()` value. If some runs fail, the rest still finish before this raises RuntimeError.
    """
    try:
        missing = find_missing_runs(runs, runs_directory)
        runner = _Runner(missing, runs_directory, device, deadline)
        if len(missing) < MAX_IN_PROCESS_RUNS and all(run.profile == "smoke" for run in missing.values()):
            runner.train_in_process()
        else:
            # Without miniters=0, tqdm would wait for as large a step as the largest so far, which is a whole run.
            with tqdm(
                total=len(missing),
                file=file,
                bar_format="|{bar}| {desc} [{elapsed}<{remaining}]",
                smoothing=0,
                miniters=0,
                leave=False,
                disable=not progress,
            ) as bar:
                runner.train_in_workers(bar)
    except KeyboardInterrupt:
        print(f"Interrupted. {RESUME_ADVICE}", file=sys.stderr)
        raise TrainingInterrupt from None

    unfinished = [name for name in missing if runner.progress[name] != FINISHED]
    if runner.failures:
        summary = f"{len(runner.failures)} run(s) failed, and {len(unfinished)} in all are unfinished. {RESUME_ADVICE}"
        causes = [f"{name}: {cause}" for name, cause in runner.failures.items()]
        raise RuntimeError("\n  ".join([summary, *causes]))
    return unfinished


class _Runner:
    """The state of one `run_all` call. A run whose parent failed is never started."""

    def __init__(self, runs: Group, runs_directory: Path, device: torch.device, deadline: float) -> None:
        self.runs_directory = runs_directory
        self.device = device
        self.deadline = deadline
        self.schedule = Schedule(runs)
        self.progress = dict.fromkeys(runs, 0.0)
        self.failures: Failures = {}
        self.workers: list[Worker] = []

    def train_in_process(self) -> None:
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are many times slower
        try:
            while time.time() < self.deadline and (group := self.schedule.take_group(1)):
                failures = train_group(group, self.runs_directory, self.device, self._set_progress, self.deadline)
                self._complete_group(group, failures)
        finally:
            torch.set_num_threads(thread_count)

    def train_in_workers(self, bar: tqdm) -> None:
        worker_count = get_worker_count()
        group_size = 1
        if self.device.type == "cuda":
            worker_count = min(worker_count, GPU_PROCESSES)
            group_size = GPU_STREAMS
        try:
            while time.time() < self.deadline + STOP_TIMEOUT:
                self._submit_groups(worker_count, group_size)
                self._update_bar(bar)
                if not any(worker.group for worker in self.workers):
                    break
                ready = wait([worker.connection for worker in self.workers], timeout=0.5)
                for worker in [worker for worker in self.workers if worker.connection in ready]:
                    self._receive_message(worker)
        finally:
            for worker in self.workers:
                worker.kill()

    def _submit_groups(self, worker_count: int, group_size: int) -> None:
        while time.time() < self.deadline and sum(bool(worker.group) for worker in self.workers) < worker_count:
            group = self.schedule.take_group(group_size)
            if not group:
                return
            if all(worker.group for worker in self.workers):
                self.workers.append(Worker())
            idle_worker = next(worker for worker in self.workers if not worker.group)
            idle_worker.submit(group, self.runs_directory, self.device, self.deadline)

    def _receive_message(self, worker: Worker) -> None:
        try:
            message = worker.receive()
            if isinstance(message, tuple):
                self._set_progress(message)
                return
            failures = message
            is_reusable = not failures  # a CUDA error would also fail every later run of that process
        except ChildProcessError as error:
            failures = {name: str(error) for name in worker.group if self.progress[name] != FINISHED}
            is_reusable = False
            for name in failures:  # at once, in case the other runs take hours
                print(f"Run {name} failed: {str(error).splitlines()[0]}", file=sys.stderr)
        self._complete_group(worker.group, failures)
        worker.group = {}
        if not is_reusable:
            worker.kill()
            self.workers.remove(worker)

    def _set_progress(self, message: tuple[str, float]) -> None:
        name, progress = message
        self.progress[name] = progress

    def _complete_group(self, group: Group, failures: Failures) -> None:
        self.failures |= failures
        self.schedule.mark_done(name for name in group if self.progress[name] == FINISHED)

    def _update_bar(self, bar: tqdm) -> None:
        active = [self.progress[name] for worker in self.workers for name in worker.group]
        finished_count = list(self.progress.values()).count(FINISHED)
        description = f"{finished_count}/{len(self.progress)} runs finished"
        if TRAINED in active:
            description += f", {active.count(TRAINED)} being measured"
        bar.set_description_str(description, refresh=False)
        bar.update(sum(self.progress.values()) - bar.n)
