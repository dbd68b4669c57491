"""A benchmark from outside the two papers: importance-weighted perplexity on the Penn Treebank."""

from dataclasses import replace
from typing import Any

from vaetext.experiments.grid import EvaluationContext, Experiment, Row, Setup
from vaetext.networks import Architecture
from vaetext.objectives import KLTarget
from vaetext.training import TrainingConfig, ValidationMetric

IMPORTANCE_SAMPLE_COUNT = 100

# docs/defaults.md gives the equivalent call of `fit`.
OBJECTIVE = KLTarget(6.3, ramp=0.1, word_dropout=0)
ARCHITECTURE = Architecture(
    embedding=256,
    encoder_size=64,
    decoder_size=384,
    latent=16,
    encoder="pooled",
    output_dropout=0.4,
    embedding_dropout=0.3,
    adaptive_softmax=True,
    tied_embeddings=True,
    embedding_sd=0.1,
)
RECIPE = TrainingConfig(
    epochs=24,
    batch_size=128,
    batch_order="length",
    learning_rate=0.005,
    weight_decay=0.2,
    muon_inputs=True,
    validation_count=20,
    keep_best=ValidationMetric("loss"),
)
QUICK_ARCHITECTURE = replace(
    ARCHITECTURE, embedding=192, encoder_size=48, decoder_size=256, output_dropout=0.2, embedding_dropout=0.1
)
QUICK_RECIPE = replace(RECIPE, epochs=8, learning_rate=0.008, weight_decay=0.25, validation_count=8)


def measure_perplexity(context: EvaluationContext) -> dict[str, Any]:
    """Return the scores of `Model.evaluate`, with importance weighting on every test sentence."""
    sample_count = 2 if context.run.profile == "smoke" else IMPORTANCE_SAMPLE_COUNT
    scores = context.model.evaluate(context.corpus.test, sample_count, iw_sentences=None)
    return {str(name): score for name, score in scores.items()}


SETUPS = {"quick": Setup(QUICK_ARCHITECTURE, QUICK_RECIPE), "full": Setup(ARCHITECTURE, RECIPE)}
EXPERIMENTS = (Experiment("ptb", "ptb", {"KL target": Row(OBJECTIVE)}, SETUPS, measure_perplexity),)
