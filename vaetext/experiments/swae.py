"""What the Wasserstein paper's two tables share: the recipes, and the measurements of outputs and posteriors."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vaetext import metrics
from vaetext.corpora import Split
from vaetext.experiments.grid import EvaluationContext, Override, Row, Setup
from vaetext.inference import encode_split
from vaetext.metrics.rows import find_first_occurrences
from vaetext.model import Model
from vaetext.networks import Architecture, Posterior
from vaetext.objectives import AnnealedVAE, StochasticWasserstein, Wasserstein, compute_mmd
from vaetext.training import TrainingConfig

EXAMPLE_COUNT = 8  # test sentences whose outputs the record keeps


def get_example_slice(row_count: int) -> slice:
    """Select the middle of each eighth of a split, since adjacent sentences share a picture or a conversation."""
    step = max(1, row_count // EXAMPLE_COUNT)
    return slice(step // 2, step * EXAMPLE_COUNT, step)


def compute_diversity(token_ids: Tensor) -> dict[str, float]:
    return {
        "entropy": metrics.compute_unigram_entropy(token_ids),
        "length": metrics.compute_mean_length(token_ids),
        "dist1": metrics.compute_dist_n(token_ids, 1),
        "dist2": metrics.compute_dist_n(token_ids, 2),
        "unique": metrics.compute_unique_rate(token_ids),
    }


def drop_partial_batch(split: Split, recipe: TrainingConfig) -> Split:
    """Return the rows of `split` to score. Under the authors' fixed batch order, these are its full batches only."""
    if recipe.batch_order != "fixed" or len(split) < recipe.batch_size:
        return split
    return split[: len(split) - len(split) % recipe.batch_size]


def decode_posterior(model: Model, posterior: Posterior, sampled: bool) -> Tensor:
    """Decode each row of `posterior` greedily, from its mean or from one seeded sample."""
    generator = torch.Generator(model.network.device).manual_seed(0)
    return model.decode_ids(posterior.sample(generator) if sampled else posterior.mean)


def compute_mmd_by_batching(z: Tensor, lengths: Tensor, batch_size: int = 128) -> dict[str, Tensor]:
    """Return the mean MMD of `z` from the prior over random batches, and over batches of similar `lengths`."""
    generator = torch.Generator().manual_seed(0)
    batch_size = min(batch_size, len(z))
    row_count = len(z) // batch_size * batch_size
    random_order = torch.randperm(len(z), generator=generator)[:row_count]
    length_order = random_order[lengths[random_order].argsort(stable=True)]
    prior_batches = torch.randn(row_count, z.shape[1], generator=generator).split(batch_size)
    results = {}
    for key, order in (("mmd_random", random_order), ("mmd_by_length", length_order)):
        batch_mmds = list(map(compute_mmd, z[order].split(batch_size), prior_batches))
        results[key] = torch.stack(batch_mmds).mean()
    return results


def measure_posterior(model: Model, test: Split, posterior: Posterior) -> dict[str, Any]:
    """Return statistics of the `posterior` of `test`, and examples decoded from its mean and from samples."""
    generator = torch.Generator(model.network.device).manual_seed(1)
    examples = get_example_slice(len(test))
    results: dict[str, Any] = {
        "sources": list(test.source[examples]),
        "targets": list(test.target[examples]),
        "outputs": model.decode(posterior.mean[examples]),
        "active_units": len(metrics.find_active_units(posterior.mean)),
        "mean_spread": posterior.mean.var(0).mean().sqrt(),
        **compute_mmd_by_batching(posterior.sample(generator).cpu(), torch.from_numpy(test.target.lengths)),
    }
    if model.objective.gaussian:
        sigma = (posterior.logvar / 2).exp()
        sampled_outputs = model.decode(torch.cat([posterior.sample(generator)[examples] for _ in range(4)]))
        first_outputs = model.decode_ids(posterior.sample(generator))
        second_outputs = model.decode_ids(posterior.sample(generator))
        results |= {
            "kl": posterior.kl().sum(1).mean(),
            "median_sigma": sigma.median(),
            "sigma_histogram": sigma.log10().clamp(-5, 1).cpu().histc(60, -5, 1) / sigma.numel(),
            "sampled_outputs": [sampled_outputs[index::EXAMPLE_COUNT] for index in range(EXAMPLE_COUNT)],
            "redrawn": metrics.compute_change_rate(first_outputs, second_outputs),
        }
    return results


def compute_bleu(outputs: Tensor, pairs: Split) -> dict[str, float]:
    """Return BLEU against the uncut targets."""
    return metrics.compute_bleu(outputs, torch.from_numpy(pairs.target.whole.ids).to(outputs.device))


def score_outputs(outputs: Tensor, pairs: Split) -> dict[str, float]:
    return compute_bleu(outputs, pairs) | compute_diversity(outputs)


def measure_validation_outputs(context: EvaluationContext) -> dict[str, Any]:
    """Validation BLEU and diversity, the most frequent output with its percentage, and the median σ."""
    model = context.model
    recipe = context.run.setup.recipe
    valid = drop_partial_batch(context.corpus.valid[: recipe.validation_size], recipe)
    posterior = encode_split(model.network, valid.source)
    outputs = decode_posterior(model, posterior, sampled=model.is_dialogue)
    bleu = compute_bleu(outputs, valid)
    output_counts = find_first_occurrences(outputs).bincount()  # at the first row of each distinct output
    most_frequent_index = int(output_counts.argmax())
    return {
        "bleu2": bleu["bleu2"],
        "bleu4": bleu["bleu4"],
        "entropy": metrics.compute_unigram_entropy(outputs),
        "dist2": metrics.compute_dist_n(outputs, 2),
        "length": metrics.compute_mean_length(outputs),
        "median_sigma": (posterior.logvar / 2).exp().median(),
        "commonest": model.vocabulary.decode(outputs[most_frequent_index].cpu().numpy())[0],
        "commonest_share": 100 * int(output_counts[most_frequent_index]) / len(valid),
    }


def create_setups(
    published: Architecture, narrow: Architecture, recipes: dict[str, TrainingConfig]
) -> dict[str, Setup]:
    """Pair each profile's recipe with its architecture: `narrow` at `quick`, and otherwise the `published` sizes."""
    return {
        "quick": Setup(replace(narrow, adaptive_softmax=True, embedding_sd=0.3), recipes["quick"]),
        "full": Setup(replace(published, adaptive_softmax=True, embedding_sd=0.3), recipes["full"]),
        "paper": Setup(replace(published, **PROTOCOL_ARCHITECTURE), recipes["paper"]),
    }


def create_annealed_row(freeze_step: int) -> Row:
    """VAE or VED, whose KL weight stops rising at `freeze_step` under the protocol."""
    objective = AnnealedVAE(freeze_step, word_dropout=0.5)
    return Row(replace(objective, anneal=0.2), overrides={"paper": Override(objective, SUMMED_LOSS)})


def create_deterministic_row(mmd_weight: float) -> Row:
    """WAE-D or WED-D; or, with `mmd_weight` 0, DAE or DED."""
    return Row(Wasserstein(mmd=mmd_weight))


def create_stochastic_row(kl_weight: float) -> Row:
    """WAE-S or WED-S, with the auxiliary KL at `kl_weight`."""
    return Row(StochasticWasserstein(mmd=3, kl=kl_weight), overrides={"paper": Override(recipe=SUMMED_LOSS)})


PROTOCOL_ARCHITECTURE: dict[str, Any] = {
    "input_dropout": 0.2,
    "dropout_per_direction": True,
    "layer_norm": True,
    "log_sigma": True,
    "reverse_reads_eos_first": True,
    "start_token": True,
    "word2vec": True,
    "max_tokens": 20,
}
CLIP_VALUE = 5
PROTOCOL_RECIPE = TrainingConfig(
    epochs=20,
    optimizer="adamw",
    schedule="exponential",
    mixed_precision=False,
    batch_size=128,
    learning_rate=0.001,
    adam_epsilon=1e-8,  # TensorFlow's default
    batch_order="fixed",
    clip_norm=None,
    clip_value=CLIP_VALUE,
    validation_count=None,
    validation_size=None,
)
# The authors differentiate the stochastic models' losses summed over the batch. Adam takes the same steps on our
# batch mean if the clip value and epsilon are divided by the batch size.
SUMMED_LOSS = {
    "clip_value": CLIP_VALUE / PROTOCOL_RECIPE.batch_size,
    "adam_epsilon": PROTOCOL_RECIPE.adam_epsilon / PROTOCOL_RECIPE.batch_size,
}
FAST_RECIPE = TrainingConfig(sentence_count=3_000_000, learning_rate=0.005, weight_decay=0.05, muon_inputs=True)
