"""The objective, architecture and training config that `fit` chooses for a corpus."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from vaetext.corpora import Corpus
from vaetext.networks import Architecture
from vaetext.objectives import KLTarget, Objective
from vaetext.training import TrainingConfig, ValidationMetric

KL_RAMP = 0.5


class FitSettings(NamedTuple):
    objective: Objective
    architecture: Architecture
    config: TrainingConfig


@dataclass(frozen=True)
class SizePreset:
    """The defaults of `fit` for fewer than `sentence_limit` training sentences."""

    sentence_limit: float
    hidden_size: int
    latent_size: int
    kl_target: int
    batch_size: int
    learning_rate: float
    word_dropout: float = 0.2
    output_dropout: float = 0.2
    weight_decay: float = 0.3


SIZE_PRESETS = [
    SizePreset(1000, hidden_size=64, latent_size=16, kl_target=10, batch_size=32, learning_rate=0.01, word_dropout=0.3),
    SizePreset(2500, hidden_size=64, latent_size=16, kl_target=10, batch_size=48, learning_rate=0.012),
    SizePreset(30_000, hidden_size=128, latent_size=16, kl_target=12, batch_size=64, learning_rate=0.01),
    SizePreset(
        150_000,
        hidden_size=256,
        latent_size=32,
        kl_target=15,
        batch_size=128,
        learning_rate=0.007,
        word_dropout=0.1,
        weight_decay=0.2,
    ),
    SizePreset(
        math.inf,
        hidden_size=256,
        latent_size=32,
        kl_target=15,
        batch_size=128,
        learning_rate=0.005,
        word_dropout=0.0,
        output_dropout=0.0,
        weight_decay=0.05,
    ),
]


def choose_defaults(corpus: Corpus, objective: Objective | None = None) -> FitSettings:
    """Return the defaults of `fit`. A given `objective` gets the default of each field that its caller omitted."""
    default_objective, architecture, config = choose_legacy_defaults(corpus)
    width = min(architecture.decoder_size, 128)
    architecture = replace(
        architecture,
        embedding=width,
        encoder="pooled",
        encoder_size=width,
        tied_embeddings=True,
        embedding_dropout=architecture.output_dropout / 2,
    )
    objective = objective or default_objective
    objective = objective.fill_defaults(word_dropout=default_objective.word_dropout, ramp=KL_RAMP)
    return FitSettings(objective, architecture, config)


def choose_legacy_defaults(corpus: Corpus, objective: Objective | None = None) -> FitSettings:
    """Return the defaults of version 0.1, with which its `out` directories resume. They never change."""
    sentence_count = len(corpus.train)
    preset = next(preset for preset in SIZE_PRESETS if sentence_count < preset.sentence_limit)
    hidden_size = preset.hidden_size
    if len(corpus.train.target.vocabulary) < 100:  # enough for a toy language, whatever its sentence count
        hidden_size = min(hidden_size, 128)
    architecture = Architecture(
        embedding=hidden_size // 2,
        encoder_size=hidden_size,
        decoder_size=hidden_size,
        latent=preset.latent_size,
        output_dropout=preset.output_dropout,
        adaptive_softmax=True,
        embedding_sd=0.3,
    )
    config = TrainingConfig(
        epochs=max(1.0, round(40 * (sentence_count / 500) ** -0.42, 1)),
        batch_size=preset.batch_size,
        learning_rate=preset.learning_rate,
        weight_decay=preset.weight_decay,
        muon_inputs=True,
        batch_order="length",
        keep_best=ValidationMetric("loss"),
        validation_count=20,
    )
    objective = objective or KLTarget(preset.kl_target, word_dropout=preset.word_dropout)
    return FitSettings(objective, architecture, config)
