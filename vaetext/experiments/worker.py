"""Training a group of runs in one process, and a subprocess that does so for one group after another.

The subprocess is a plain interpreter that exchanges pickles with its parent over a socket. Unlike
`multiprocessing.Process`, it never imports the caller's main module, and its stderr is available when it dies.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import torch

from vaetext.experiments.execute import execute_run, is_finished
from vaetext.experiments.grid import Run
from vaetext.experiments.schedule import Group
from vaetext.locks import lock_directory
from vaetext.training import interleave_jobs
from vaetext.training.trainer import StopTraining

# A run's progress rises to TRAINED while it trains, stays there while it is measured, and then becomes FINISHED.
TRAINED = 0.9
FINISHED = 1.0
PROGRESS_RESOLUTION = 0.005
STDERR_LINE_COUNT = 60  # kept for the report of a dead worker

# SIGINT is ignored before the slow imports: the parent decides when a worker stops.
WORKER_PROGRAM = """
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
from vaetext.experiments.worker import serve_requests
serve_requests()
"""

Failures = dict[str, str]  # the cause, by run name


def train_group(
    group: Group,
    runs_directory: Path,
    device: torch.device,
    report: Callable[[tuple[str, float]], object] = lambda _: None,
    deadline: float = math.inf,
) -> Failures:
    """Train and measure `group` in this process, on a GPU each run on its own stream.

    `report` receives (run name, progress). A run that raises prints its traceback and does not stop the others.
    At `deadline`, a `time.time()` value, each run saves a checkpoint and stops.
    """
    failures = {}

    def advance_run(name: str, run: Run) -> Iterator[float]:
        try:
            if not is_finished(runs_directory / name):  # another process may have finished it during the lock wait
                steps = execute_run(run, runs_directory / name, device)
                reported = -math.inf
                for fraction in steps:
                    if fraction == 1 or fraction - reported >= PROGRESS_RESOLUTION:
                        report((name, TRAINED * fraction))
                        reported = fraction
                    yield fraction
                    if time.time() >= deadline:
                        steps.throw(StopTraining())
            report((name, FINISHED))
        except StopTraining:
            pass
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
            _log(f"Run {name} failed:\n{traceback.format_exc()}")

    with ExitStack() as locks:
        for name in sorted(group):  # one order everywhere, so that two processes cannot deadlock
            locks.enter_context(lock_directory(runs_directory / name, _log))
        for _ in interleave_jobs([advance_run(name, run) for name, run in group.items()], device):
            pass
    return failures


class Worker:
    """The parent's handle on a subprocess."""

    def __init__(self) -> None:
        self.group: Group = {}  # empty while idle
        environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # by default only 8 streams have a hardware queue each
        environment |= os.environ
        environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        self.connection, worker_connection = Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-X", "faulthandler", "-c", WORKER_PROGRAM, str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[descriptor],
                env=environment,
                errors="replace",
            )
        self._stderr_lines: deque[str] = deque(maxlen=STDERR_LINE_COUNT)
        self._stderr_reader = threading.Thread(target=self._forward_stderr, daemon=True)
        self._stderr_reader.start()

    def submit(self, group: Group, runs_directory: Path, device: torch.device, deadline: float) -> None:
        self.group = group
        request = pickle.dumps((group, runs_directory, device, deadline))  # `send` would put tensors in shared memory
        with suppress(ConnectionError):  # `receive` reports the cause
            self.connection.send_bytes(request)

    def receive(self) -> tuple[str, float] | Failures:
        """Return a run's progress, or the group's failures once it has ended. Raise if the subprocess has exited."""
        with suppress(EOFError, OSError):
            return self.connection.recv()
        cause = f"Worker {self._process.pid} {describe_exit_code(self._process.wait())}."
        self._stderr_reader.join(timeout=1)
        if self._stderr_lines:
            cause += "\n    ".join([" Its stderr ended with:", *self._stderr_lines])
        raise ChildProcessError(cause)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._stderr_reader.join(timeout=1)  # a child of the worker may keep the pipe open
        self.connection.close()

    def _forward_stderr(self) -> None:
        assert self._process.stdout  # stderr is merged into it
        with self._process.stdout as lines:
            for line in map(str.rstrip, lines):
                self._stderr_lines.append(line)
                with suppress(OSError, ValueError):  # a closed stderr must not leave the worker blocked on this pipe
                    _log(line)


def describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    description = f"was terminated by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    if -exit_code == signal.SIGKILL:
        description += ", which a user, a job scheduler or the kernel's out-of-memory killer sends"
    return description


def serve_requests() -> None:
    """The subprocess's main loop: receive a group, train it, and send its progress and then its failures."""
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)  # the parent detects this process's exit as the end of the stream
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    torch.set_num_threads(1)
    with suppress(EOFError):
        while True:
            group, runs_directory, device, deadline = connection.recv()
            failures = train_group(group, runs_directory, device, connection.send, deadline)
            torch.cuda.empty_cache()
            connection.send(failures)


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
