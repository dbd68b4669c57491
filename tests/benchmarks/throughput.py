"""Sentences trained per second: the baseline one run at a time, and ours as a grid is trained."""

import multiprocessing
import time
from dataclasses import replace
from functools import cache

import torch

from tests.benchmarks import baseline
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.runner import GPU_STREAMS
from vaetext.training import Trainer, choose_device, create_network, interleave_jobs

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
CORE_COUNT = torch.get_num_threads()
DURATION = 1 if ON_GPU else 3  # seconds for which steps are started


def read_clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def warm_up(steps, step_count):
    for _ in range(step_count):
        next(steps)


def measure_step_rate(steps, duration=DURATION):
    start, step_count = read_clock(), 0
    while time.perf_counter() - start < duration:
        next(steps)
        step_count += 1
    return step_count / (read_clock() - start)


def create_run_network(row, profile):
    run = plan_runs([row], profile)[0]
    return run, create_network(run.setup.architecture, run.row.objective, run.open_corpus(), 0).to(DEVICE)


@cache
def measure_plain(row):
    run, network = create_run_network(row, "paper")
    steps = baseline.train(baseline.PlainVAE.from_network(network), run.open_corpus().train, run.row.objective.c)
    warm_up(steps, 10 if ON_GPU else 1)
    return baseline.BATCH_SIZE * measure_step_rate(steps)


def _measure_process(row, profile, run_count, barrier=None):
    trainers = []
    for seed in range(run_count):
        run, network = create_run_network(row, profile)
        config = replace(run.setup.recipe, sentence_count=10**8, epochs=None, validation_size=32)
        trainers.append(Trainer(network, run.row.objective, config, run.open_corpus(), seed))
    steps = interleave_jobs([trainer.run() for trainer in trainers], DEVICE)
    warm_up(steps, 40 if ON_GPU else 1)  # a GPU records a graph when it meets a batch shape for the second time
    if barrier:
        barrier.wait()
    # Batches of one length differ in cost, so an accurate mean needs more of them.
    duration = 4 * DURATION if config.batch_order == "length" and not ON_GPU else DURATION
    rate = measure_step_rate(steps, duration)
    steps.close()
    return run_count * config.batch_size * rate


@cache
def _start_workers():
    context = multiprocessing.get_context("spawn")
    return context.Pool(CORE_COUNT, torch.set_num_threads, (1,)), context.Manager()


@cache
def measure_vaetext(row, profile):
    if ON_GPU:
        return _measure_process(row, profile, GPU_STREAMS)
    pool, manager = _start_workers()
    arguments = row, profile, 1, manager.Barrier(CORE_COUNT)
    return sum(pool.starmap(_measure_process, [arguments] * CORE_COUNT, chunksize=1))
