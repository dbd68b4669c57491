"""Interleaving training jobs in one process, so that several small models together can saturate a GPU."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch

from vaetext.training.denormals import flush_denormals


def interleave_jobs(jobs: list[Iterator[float]], device: torch.device) -> Iterator[float]:
    """Advance `jobs` round-robin, and yield their mean progress after each round. On a GPU each has its own stream.

    A single CUDA job needs this too, since a graph cannot be captured on the default stream.
    """
    streams = [torch.cuda.Stream(device) if device.type == "cuda" else None for _ in jobs]
    progress = [0.0] * len(jobs)
    active_jobs = dict(enumerate(jobs))
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    with flush_denormals(device) as call:
        while active_jobs:
            for index, job in list(active_jobs.items()):
                with torch.cuda.stream(streams[index]) if streams[index] else nullcontext():
                    try:
                        progress[index] = call(next, job)
                    except StopIteration:
                        progress[index] = 1.0
                        del active_jobs[index]
            yield sum(progress) / len(jobs)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
