"""The Wasserstein paper's dialogue models."""

from dataclasses import replace
from typing import Any

import torch

from vaetext import metrics
from vaetext.experiments import swae
from vaetext.experiments.dialogue_baselines import compute_prompt_similarities, score_by_familiarity
from vaetext.experiments.grid import EvaluationContext, Experiment
from vaetext.inference import encode_split, get_token_ids
from vaetext.networks import Architecture
from vaetext.training import ValidationMetric


def measure_dialogue(context: EvaluationContext) -> dict[str, Any]:
    """Score one reply per test prompt, from a sampled z as in the authors' default; then also the overlap pairs."""
    model = context.model
    corpus = context.corpus
    test = swae.drop_partial_batch(corpus.test, context.run.setup.recipe)
    posterior = encode_split(model.network, test.source)
    replies = swae.decode_posterior(model, posterior, sampled=True)
    similarities = compute_prompt_similarities(corpus.test.source, corpus.train.source)[: len(test)]
    results: dict[str, Any] = swae.score_outputs(replies, test) | swae.measure_posterior(model, test, posterior)
    results |= score_by_familiarity(replies, test, similarities)
    results["from_mean"] = swae.score_outputs(swae.decode_posterior(model, posterior, sampled=False), test)
    if corpus.overlap:
        overlap_posterior = encode_split(model.network, corpus.overlap.source)
        overlap_replies = swae.decode_posterior(model, overlap_posterior, sampled=True)
        references = model.vocabulary.encode([*test.target.whole, *corpus.overlap.target.whole])
        results["overlap"] = swae.score_outputs(overlap_replies, corpus.overlap)
        all_replies = torch.cat([replies, overlap_replies])
        results["with_overlap"] = metrics.compute_bleu(all_replies, get_token_ids(references, model.network))
    return results


# Checkpoints are selected on BLEU, since the loss would favour a model that always replies "i dont know".
BEST_BLEU2 = ValidationMetric("bleu2", maximize=True)
FAST_RECIPE = replace(swae.FAST_RECIPE, keep_best=BEST_BLEU2, validation_size=None)
QUICK_SENTENCE_COUNT = 2_500_000
SETUPS = swae.create_setups(
    published=Architecture(300, 500, 1000, 300, "bidirectional"),
    narrow=Architecture(128, 128, 256, 128, "bidirectional"),
    recipes={
        "quick": replace(FAST_RECIPE, sentence_count=QUICK_SENTENCE_COUNT),
        "full": replace(FAST_RECIPE, sentence_count=2_000_000),
        "paper": replace(swae.PROTOCOL_RECIPE, epochs=200, epoch_decay=0.98, keep_best=BEST_BLEU2),
    },
)
DAILYDIALOG = Experiment(
    name="dailydialog",
    corpus="dailydialog",
    rows={
        "DED": swae.create_deterministic_row(0),
        "VED": swae.create_annealed_row(2300),
        "WED-D": swae.create_deterministic_row(3),
        "WED-S": swae.create_stochastic_row(0.01),
    },
    setups=SETUPS,
    measure=measure_dialogue,
    validation_measure=swae.measure_validation_outputs,
    row_factories={"WED-D λ": swae.create_deterministic_row, "WED-S λ": swae.create_stochastic_row},
)
EXPERIMENTS = (DAILYDIALOG,)
