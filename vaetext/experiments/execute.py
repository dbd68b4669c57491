"""Executing one run: train it, save it, measure it, and write its record last."""

import math
import os
import platform
import subprocess
import time
from collections.abc import Generator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vaetext import inference
from vaetext.corpora import Sentences
from vaetext.corpora.pretrained import retokenize_corpus
from vaetext.experiments.grid import VERSION, EvaluationContext, Run
from vaetext.experiments.record_file import CorpusSummary, RunRecord, read_record, write_record
from vaetext.files import delete_temporary_files, write_atomically
from vaetext.model import Model, load
from vaetext.storage import CHECKPOINT_FILE, MODEL_FILE, RECORD_FILE, verify_model_file
from vaetext.training import Trainer, create_network
from vaetext.training.checkpoint import delete_checkpoint
from vaetext.warm_start import copy_encoder


def get_sample_count(run: Run) -> int:
    """Return how many sentences to draw from the prior. The slides' authors advise about 100,000."""
    return 200 if run.profile == "smoke" else 100_000


def execute_run(run: Run, run_directory: Path, device: torch.device) -> Generator[float]:
    """Yield the completed fraction of training. The parents' directories are siblings of `run_directory`."""
    delete_temporary_files(run_directory, MODEL_FILE, CHECKPOINT_FILE, RECORD_FILE)
    context = create_context(run, run_directory.parent, device)
    model = context.trained_model
    training_seconds = None
    arithmetic: dict[str, Any] = {"precision": None, "kernels": None}  # of training, if this call trains

    if model and (run_directory / MODEL_FILE).exists():  # only the measurement failed, perhaps on another machine
        verify_model_file(run_directory / MODEL_FILE, run.settings)
        saved_model = load(run_directory)
        model.network.eval().load_state_dict(saved_model.network.state_dict())
        model.history = saved_model.history
    elif model:
        trainer = create_trainer(context, run_directory / CHECKPOINT_FILE)
        yield from trainer.run()
        model.history = _to_json_value(trainer.history)
        (run_directory / RECORD_FILE).unlink(missing_ok=True)  # it described a model file that was since removed
        write_atomically(run_directory / MODEL_FILE, model.to_bytes())
        training_seconds = trainer.elapsed_seconds
        arithmetic = trainer.describe_arithmetic()
    yield 1.0  # also after early stopping: only the measurement remains

    start_time = time.monotonic()
    assert run.row.measure
    with torch.no_grad():
        results = _to_json_value(run.row.measure(context))
    seconds = {"training": training_seconds, "measuring": time.monotonic() - start_time}

    corpus = run.open_corpus()  # not `context.corpus`, whose training split may be samples
    weights = model.network.parameters() if model else ()
    record = RunRecord(
        name=run_directory.name,
        experiment=run.experiment,
        profile=run.profile,
        seed=run.seed,
        budget=run.budget,
        settings=run.settings,
        row=run.label,
        version=VERSION,
        corpus=CorpusSummary(corpus.name, corpus.fingerprint, corpus.note, len(corpus.train)),
        weight_count=sum(weight.numel() for weight in weights if weight.requires_grad),
        results=results,
        history=model.history if model else [],
        seconds=_to_json_value(seconds),
        made_with=_describe_environment(device) | arithmetic,
    )
    write_record(run_directory / RECORD_FILE, record)
    delete_checkpoint(run_directory / CHECKPOINT_FILE)


def create_context(run: Run, runs_directory: Path, device: torch.device) -> EvaluationContext:
    """Load the run's parents, and return its initialized model with the corpus that it trains on."""
    row = run.row
    corpus = run.open_corpus()
    if run.fit_plan:
        return EvaluationContext(run.fit_plan.create_model(run.seed, device), corpus, {}, run)
    parents = {name: load(runs_directory / parent.name, device) for name, parent in run.parents.items()}
    if row.evaluate_only:
        return EvaluationContext(None, corpus, parents, run)
    corpus = retokenize_corpus(corpus, run.setup.architecture.pretrained_decoder)
    network = create_network(run.setup.architecture, row.objective, corpus, run.seed).to(device)
    if row.start:
        states = {name: parents[name].network.state_dict() for name in row.start}
        interpolated_state = {}
        for key in next(iter(states.values())):
            interpolated_state[key] = sum(weight * states[name][key] for name, weight in row.start.items())
        network.load_state_dict(interpolated_state)
    model = Model.from_corpus(network, row.objective, corpus)
    if row.encoder_of:
        copy_encoder(parents[row.encoder_of], model)
    if row.samples_of:
        corpus = replace(corpus, train=_sample_sentences(parents[row.samples_of], run))
    return EvaluationContext(model, corpus, parents, run)


def create_trainer(context: EvaluationContext, checkpoint_path: Path) -> Trainer:
    model, corpus, run = context.model, context.corpus, context.run
    if run.fit_plan:
        return run.fit_plan.create_trainer(model, run.seed, checkpoint_path)

    def measure_validation() -> dict[str, Any]:
        measure = run.row.validation_measure
        return _to_json_value(measure(context)) if measure else {}

    return Trainer(
        model.network, run.row.objective, run.setup.recipe, corpus, run.seed, checkpoint_path, measure_validation
    )


def is_finished(run_directory: Path) -> bool:
    """Return whether the run has its record and, if it trained, its model. Raise ValueError if either is damaged."""
    if not (run_directory / RECORD_FILE).exists():
        return False
    record = read_record(run_directory / RECORD_FILE)
    if not record.history:  # `Row.evaluate_only`
        return True
    if not (run_directory / MODEL_FILE).exists():
        return False
    verify_model_file(run_directory / MODEL_FILE, record.settings, record.history)
    return True


def _sample_sentences(model: Model, run: Run) -> Sentences:
    z = inference.sample_prior(model.network, get_sample_count(run), run.seed)
    return Sentences(model.decode_ids(z).cpu().numpy(), model.vocabulary)


def _to_json_value(value: Any) -> Any:
    """Convert nested results to strict JSON values: six significant digits, and None for what is not finite."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


@cache
def _describe_environment(device: torch.device) -> dict[str, Any]:
    """Return the commit, device and versions. A copy without git can name its commit in VAETEXT_COMMIT."""
    commit = os.environ.get("VAETEXT_COMMIT")
    checkout = Path(__file__).parents[2]
    if not commit and (checkout / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        commit = subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip()
    cpu = f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"
    return {
        "commit": commit or None,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
