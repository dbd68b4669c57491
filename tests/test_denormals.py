"""Training flushes denormals on all of its threads, and leaves the caller's threads unchanged."""

import subprocess
import sys

import pytest
import torch

from vaetext.training import interleave_jobs
from vaetext.training.denormals import is_flushing_denormals

# Runs in a new process, since the result depends on when the OpenMP workers are started.
TWO_THREAD_SCRIPT = """
import numpy, torch
from vaetext.training import interleave_jobs

torch.set_num_threads(2)
denormals = torch.from_numpy(numpy.full(2**20, 1e-40, numpy.float32))

def get_flushed_fraction():
    return float(((denormals * 1).numpy().view(numpy.int32) == 0).mean())

def run_job():
    print(get_flushed_fraction(), torch.get_num_threads())
    yield 1.0

for _ in range(2):
    list(interleave_jobs([run_job()], torch.device("cpu")))
    print(get_flushed_fraction(), torch.get_num_threads())
"""

pytestmark = pytest.mark.skipif(not torch.set_flush_denormal(False), reason="this CPU cannot flush denormals")


@pytest.mark.parametrize("initial_mode", [False, True])
def test_callers_mode_is_restored_after_an_error(initial_mode):
    def run_job():
        yield 0.5
        raise KeyError(f"flushing: {is_flushing_denormals()}")

    torch.set_flush_denormal(initial_mode)
    try:
        with pytest.raises(KeyError, match="flushing: True"):
            list(interleave_jobs([run_job()], torch.device("cpu")))
        assert is_flushing_denormals() == initial_mode
    finally:
        torch.set_flush_denormal(False)


def test_two_threads_flush_during_training_only():
    completed = subprocess.run([sys.executable, "-c", TWO_THREAD_SCRIPT], capture_output=True, text=True)
    assert completed.stdout.splitlines() == ["1.0 2", "0.0 2"] * 2, completed.stderr
