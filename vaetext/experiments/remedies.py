"""Notebook 09's runs: the remedies for posterior collapse, on the example or the reader's text; the example's sweep."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from vaetext import metrics
from vaetext.corpora import EOS, Corpus, own_corpus, village
from vaetext.defaults import FitSettings, choose_defaults, choose_legacy_defaults
from vaetext.experiments.grid import SEED_COUNTS, EvaluationContext, Experiment, Row, Setup
from vaetext.experiments.sweep_runs import measure_run
from vaetext.fitting import CollapseWarning, fit
from vaetext.model import Model
from vaetext.networks import Architecture
from vaetext.objectives import ELBO, Autoencoder, KLTarget
from vaetext.settings import hash_config, serialize_config
from vaetext.training import TrainingConfig, ValidationMetric

# What `fit` chose for the example corpus when the runs were recorded. They are literals, so that a change to
# `fit`'s defaults renames no run.
ARCHITECTURE = Architecture(32, 64, 64, 16, output_dropout=0.2, adaptive_softmax=True, embedding_sd=0.3)
RECIPE = TrainingConfig(
    sentence_count=42_120,
    batch_size=48,
    batch_order="length",
    learning_rate=0.012,
    weight_decay=0.3,
    muon_inputs=True,
    validation_count=20,
    keep_best=ValidationMetric("loss"),
)
SETUP = Setup(ARCHITECTURE, RECIPE)
ROWS = {
    "default": Row(KLTarget(10, word_dropout=0.2)),
    "AE": Row(Autoencoder()),
    "plain ELBO": Row(ELBO()),
    "β=0.3": Row(ELBO(beta=0.3)),
    "linear annealing": Row(ELBO(anneal=0.5)),
    "cyclical annealing": Row(ELBO(anneal=0.5, cycles=4)),
    "free bits": Row(ELBO(free_bits=0.5)),
    "word dropout": Row(ELBO(word_dropout=0.5)),
    "denoising": Row(ELBO(denoise=0.2)),
    "AE's encoder": Row(ELBO(), encoder_of="remedies/AE"),
    "KL target 5": Row(KLTarget(5)),
}
SWEEP_ROWS = {f"C={kl_target}": Row(KLTarget(kl_target, ramp=0.5, word_dropout=0.2)) for kl_target in (3, 6, 12)}
SWEEP_ROWS["AE"] = Row(Autoencoder(word_dropout=0.2))


def measure_scores(context: EvaluationContext) -> dict[str, Any]:
    return {str(name): score for name, score in context.model.evaluate(context.corpus.test).items()}


def describe_fit_calls() -> pd.DataFrame:
    """Return the arguments of `fit` for each row."""
    calls = {}
    for label, row in ROWS.items():
        options = serialize_config(row.objective)
        class_name = options.pop("type")
        options.setdefault("word_dropout", 0)  # each remedy is tested alone, without the defaults of `fit`
        if isinstance(row.objective, KLTarget):
            options.setdefault("ramp", 0)
        arguments = ", ".join(f"{name}={value}" for name, value in options.items())
        calls[label] = f"{class_name}({arguments})"
        if row.encoder_of:
            calls[label] += ", start=the AE"
    calls["default"] = "none"
    return pd.Series(calls).to_frame("arguments after the text")


def plan_own_run(corpus: Corpus, runs_directory: Path, profile: str, budget: float) -> tuple[float, Path]:
    """Return the epoch count for the reader's text, and an output directory unique to that text and its settings."""

    def plan_directory(corpus: Corpus, settings: FitSettings) -> tuple[float, Path]:
        epochs = 128 / len(corpus.train) if profile == "smoke" else settings.config.epochs
        assert epochs is not None
        epochs *= budget
        config_hash = hash_config([epochs, *map(serialize_config, settings)])
        return epochs, runs_directory / f"own-{corpus.fingerprint}-{config_hash}"

    if corpus.build_legacy and any(runs_directory.glob("own-*")):  # `fit` resumes a run of version 0.1
        with suppress(ValueError):  # that version refused this text
            legacy = corpus.build_legacy()
            epochs, directory = plan_directory(legacy, choose_legacy_defaults(legacy))
            if directory.exists():
                return epochs, directory
    return plan_directory(corpus, choose_defaults(corpus))


def compare_remedies(
    corpus: Corpus,
    runs_directory: Path,
    profile: str,
    budget: float,
    seeds: int | None,
    device: torch.device,
    **tokenizer_options: Any,
) -> pd.DataFrame:
    """Train `ROWS` on the reader's text, subsampled to the example's size, and return one line per run."""
    if len(corpus.train) > village.SENTENCE_COUNT:
        sample_indexes = np.random.RandomState(0).permutation(len(corpus.train))[: village.SENTENCE_COUNT]
        corpus = own_corpus(corpus.train[sample_indexes], **tokenizer_options)
    epochs, output_directory = plan_own_run(corpus, runs_directory, profile, budget)
    seed_count = seeds or SEED_COUNTS[profile]
    lines = []
    for seed in range(seed_count):
        models: dict[str, Model] = {}
        for index, (label, row) in enumerate(ROWS.items()):
            objective = None if label == "default" else row.objective.fill_defaults(word_dropout=0, ramp=0)
            start = models.get(row.encoder_of)
            out = output_directory / f"remedy{index}-{seed}"
            with warnings.catch_warnings(action="ignore", category=CollapseWarning):  # the table shows a collapse
                model = fit(
                    corpus, objective, epochs=epochs, start=start, seed=seed, device=device, out=out, quiet=True
                )
            models[f"remedies/{label}"] = model
            lines.append({"row": label, "seed": seed, **model.evaluate(corpus.test)})
    print(f"remedies: trained here on {len(corpus.train):,} sentences, profile {profile}, {seed_count} seed(s)")
    return pd.DataFrame(lines)


def compute_hit_rates(model: Model, corpus: Corpus) -> pd.DataFrame:
    """Return the test accuracy by position of `model`, and of predicting the position's most frequent word."""
    references = torch.from_numpy(corpus.test.target.ids).int()  # (sentence, position)
    training_columns = corpus.train.target.ids.T[:-1]  # the last holds no word
    most_frequent_ids = [np.bincount(column[column > EOS]).argmax() for column in training_columns]
    outputs = {
        "model": model.decode_ids(model.encode(corpus.test).mean).cpu(),
        "commonest word": torch.tensor(most_frequent_ids).int().expand(len(references), -1),
    }
    rates = pd.DataFrame({name: metrics.compute_iphr(ids, references) for name, ids in outputs.items()})
    position_count = int(np.quantile(corpus.test.target.lengths, 0.9))  # too few sentences are longer
    rates = rates.head(position_count)
    return rates.set_axis(pd.RangeIndex(1, len(rates) + 1, name="position"))


EXPERIMENTS = (
    Experiment("remedies", "village", ROWS, {"quick": SETUP, "full": SETUP}, measure_scores),
    Experiment("village_sweep", "village", SWEEP_ROWS, {"quick": SETUP, "full": SETUP}, measure_run),
)
