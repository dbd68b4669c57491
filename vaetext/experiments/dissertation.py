"""The dissertation's runs, and what is measured on each."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaetext import metrics
from vaetext.corpora import toy
from vaetext.evaluation import find_signal_dimensions
from vaetext.experiments.grid import EvaluationContext, Experiment, Override, Row, Setup, create_rows
from vaetext.inference import compute_token_losses, encode_split, get_token_ids, mask_dimensions, sample_prior
from vaetext.latent import homotopy
from vaetext.model import Model
from vaetext.networks import Architecture, Posterior
from vaetext.objectives import Autoencoder, KLTarget
from vaetext.training import TrainingConfig

QUANTILES = (0, 0.01, 0.25, 0.5, 0.75, 0.99, 1)
BleuFunction = Callable[[Tensor, Tensor], dict[str, float]]  # of the output ids and the reference ids


def measure_losses(
    context: EvaluationContext, compute_bleu: BleuFunction = metrics.compute_bleu
) -> tuple[dict[str, Any], Posterior, Tensor, Tensor]:
    """Return every chapter's test results, the posterior, the sampled latent vectors and the decoded means."""
    model = context.model
    network = model.network
    test = context.corpus.test.target
    posterior = encode_split(network, context.corpus.test.source)
    z = posterior.sample(torch.Generator(network.device).manual_seed(0))
    losses = compute_token_losses(network, test, z)  # (sentence, position)
    rec = losses.sum(1).mean()
    position_losses = losses.mean(0)
    del losses  # on the toys, each of these tensors takes tens of megabytes
    references = get_token_ids(test, network)
    outputs = model.decode_ids(posterior.mean).to(references.dtype)
    active_units = metrics.find_active_units(posterior.mean)
    results = {
        "rec": rec,
        "position_losses": position_losses,
        **compute_bleu(outputs, references),
        "iphr": metrics.compute_iphr(outputs, references),
        "active": active_units,
        "active_units": len(active_units),
        "mean_variance": posterior.mean.var(0),
    }
    if model.objective.gaussian:
        kl = metrics.compute_kl_per_dimension(*posterior)
        signal = find_signal_dimensions(posterior, model.objective)
        results |= {
            "kl": kl.sum(),
            "kl_per_dimension": kl,
            "variance_departure": metrics.compute_variance_departure(posterior.logvar),
            "signal": signal,
            "signal_dimensions": None if signal is None else len(signal),
        }
    return results, posterior, z, outputs


def measure_text(
    context: EvaluationContext, drop_each_unit: bool = False, compute_bleu: BleuFunction = metrics.compute_bleu
) -> dict[str, Any]:
    """Tables 1-3 and Figure 5: the losses, and the same with all but the signal dimensions masked."""
    model = context.model
    test = context.corpus.test.target
    results, posterior, z, outputs = measure_losses(context, compute_bleu)
    results["homotopy"] = homotopy(model, seed=0)
    signal = results.get("signal")
    if signal is not None:
        masked_outputs = model.decode_ids(mask_dimensions(posterior.mean, signal))
        bleu = compute_bleu(masked_outputs, get_token_ids(test, model.network))
        results["bleu2_signal"] = bleu["bleu2"]
        results["bleu4_signal"] = bleu["bleu4"]
        results["rec_signal"] = compute_token_losses(model.network, test, mask_dimensions(z, signal)).sum(1).mean()
    if drop_each_unit:
        units = sorted({*results["active"], *(signal or ())})
        results["changed_by_dropping"] = measure_unit_ablations(model, posterior.mean, outputs, units)
    return results


def measure_unit_ablations(model: Model, means: Tensor, outputs: Tensor, units: list[int]) -> dict[str, float]:
    """Return, for each of `units`, the percentage of `outputs` that change when it is zeroed.

    A briefly trained model has many active units. Above 16, the sentences are subsampled to bound the time.
    """
    stride = max(1, math.ceil(len(units) / 16))
    changed_percentages = {}
    for unit in units:
        other_units = [other for other in range(model.latent) if other != unit]
        ablated_outputs = model.decode_ids(mask_dimensions(means[::stride], other_units))
        changed_percentages[str(unit)] = metrics.compute_change_rate(ablated_outputs, outputs[::stride])
    return changed_percentages


def measure_text_and_units(context: EvaluationContext) -> dict[str, Any]:
    """`measure_text` and Table 5, on the test set instead of three sentences."""
    return measure_text(context, drop_each_unit=True)


def measure_posterior_quantiles(context: EvaluationContext) -> dict[str, Any]:
    """Figure 4: quantiles of each dimension's mean and variance over the validation set."""
    mean, logvar = encode_split(context.model.network, context.corpus.valid.target)
    levels = torch.tensor(QUANTILES, device=mean.device)
    return {
        "mean_quantiles": mean.quantile(levels, 0).T,  # (dimension, quantile)
        "variance_quantiles": logvar.exp().quantile(levels, 0).T,
    }


def measure_toy1(context: EvaluationContext) -> dict[str, Any]:
    """Tables 8 and 9 and Figure 7."""
    results, _, _, outputs = measure_losses(context)
    references = get_token_ids(context.corpus.test.target, context.model.network)
    results["ophr"] = metrics.compute_ophr(outputs, references)
    results["unique"] = metrics.compute_unique_rate(outputs)
    results["rule"] = metrics.compute_rule_rate(outputs)
    return results


def measure_toy2(context: EvaluationContext) -> dict[str, Any]:
    """Tables 13-15; how well one dimension separates each group of Table 18; and the validity of prior samples."""
    model = context.model
    network = model.network
    results, _, _, outputs = measure_losses(context)
    references = get_token_ids(context.corpus.test.target, network)
    results |= metrics.compute_structure_scores(outputs, references)
    results |= metrics.compute_tag_accuracy(outputs, references)

    sample_count = min(len(references), 20_000)
    results["separation"] = []
    for group in toy.GROUPS:
        splits = [toy.sample_sentences(structure, sample_count // 10) for structure in group]
        means = [encode_split(network, split).mean for split in splits]
        labels = [torch.full_like(mean[:, 0], index).long() for index, mean in enumerate(means)]
        results["separation"].append(metrics.compute_class_separation(torch.cat(means), torch.cat(labels)))

    samples = model.decode_ids(sample_prior(network, sample_count, seed=0))
    results["valid_samples"] = 100 * metrics.is_valid_sentence(samples).float().mean()
    results["unique_samples"] = metrics.compute_unique_rate(samples)
    return results


PROTOCOL_RECIPE = TrainingConfig(
    epochs=50,
    optimizer="adamw",
    schedule="exponential",
    mixed_precision=False,
    drop_last=False,
    batch_size=512,
    learning_rate=0.00075,
    clip_norm=None,
    early_stopping=True,
    validation_count=None,
    validation_size=None,
)
# The short recipe whose latent vectors are closest to the protocol's. It needs a constant C.
PREVIEW_RECIPE = TrainingConfig(optimizer="adamw", batch_size=128, learning_rate=0.002, validation_size=8192)
# Training sentences at `quick`, by C.
SHORTEST_PREVIEW = 500_000
TOY1_PREVIEW_SENTENCES: dict[float, int] = {2: 2_000_000, 4: 2_000_000, 8: 3_000_000, 16: 6_000_000}
TOY2_PREVIEW_SENTENCES: dict[float, int] = {8: 2_000_000, 16: 5_000_000, 32: 2_500_000, 64: 5_000_000}


def create_toy_setups(architecture: Architecture, full_sentences: int) -> dict[str, Setup]:
    return {
        "quick": Setup(architecture, replace(PREVIEW_RECIPE, sentence_count=SHORTEST_PREVIEW)),
        "full": Setup(architecture, TrainingConfig(sentence_count=full_sentences, validation_size=8192)),
        "paper": Setup(architecture, PROTOCOL_RECIPE),
    }


def create_text_setups(latent: int, quick_sentences: int, full_sentences: int) -> dict[str, Setup]:
    published = Architecture(256, 512, 512, latent)
    wide = replace(published, adaptive_softmax=True, embedding_sd=0.3)
    narrow = replace(wide, embedding=128, encoder_size=256, decoder_size=256)
    recipe = TrainingConfig(learning_rate=0.005, weight_decay=0.05, batch_order="length", validation_size=4096)
    return {
        "quick": Setup(narrow, replace(recipe, sentence_count=quick_sentences, batch_size=128)),
        "full": Setup(wide, replace(recipe, sentence_count=full_sentences)),
        "paper": Setup(published, PROTOCOL_RECIPE),
    }


def create_preview(kl_target: float, sentence_counts: dict[float, int]) -> Override:
    """Return a toy row's `quick` settings: a constant C, and a length interpolated between the listed values of C."""
    sentence_count = np.interp(kl_target, list(sentence_counts), list(sentence_counts.values()))
    return Override(KLTarget(kl_target), {"sentence_count": round(float(sentence_count))})


# Each of these three makes both the listed rows and the row for any other C.
def create_text_row(kl_target: float) -> Row:
    return Row(KLTarget(kl_target, ramp=0.1), overrides={"paper": Override(KLTarget(kl_target))})


def create_toy1_row(kl_target: float) -> Row:
    return Row(KLTarget(kl_target), overrides={"quick": create_preview(kl_target, TOY1_PREVIEW_SENTENCES)})


def create_toy2_row(kl_target: float) -> Row:
    """Without a ramp on C, `full` uses more dimensions than it needs, and reconstructs worse."""
    overrides = {"paper": Override(KLTarget(kl_target)), "quick": create_preview(kl_target, TOY2_PREVIEW_SENTENCES)}
    return Row(KLTarget(kl_target, ramp=0.3), overrides=overrides)


TEXT_ROWS = create_rows("C", create_text_row, (3, 15, 50, 100, 200))
TEXT_ROWS["C=15"] = replace(TEXT_ROWS["C=15"], measure=measure_text_and_units)
# On natural text the dissertation trains its two baselines once.
TEXT_COLLAPSE_ROW = Row(KLTarget(0), single_seed=True)
TEXT_AUTOENCODER_ROW = Row(Autoencoder(), single_seed=True)
FIGURE_4_ROW = replace(TEXT_ROWS["C=15"], validation_measure=measure_posterior_quantiles)

CBT64 = Experiment(
    name="cbt64",
    corpus="cbt",
    rows={"collapse": TEXT_COLLAPSE_ROW, **TEXT_ROWS, "AE": TEXT_AUTOENCODER_ROW},
    setups=create_text_setups(64, 800_000, 1_500_000),
    measure=measure_text,
    row_factories={"C": create_text_row},
)
CBT16 = replace(
    CBT64,
    name="cbt16",
    rows={**TEXT_ROWS, "C=15": FIGURE_4_ROW, "AE": TEXT_AUTOENCODER_ROW},
    setups=create_text_setups(16, 800_000, 1_500_000),
)
WIKI = replace(CBT64, name="wiki", corpus="wiki", setups=create_text_setups(64, 1_000_000, 3_000_000))
TOY1 = Experiment(
    name="toy1",
    corpus="toy1",
    rows={"collapse": Row(KLTarget(0)), **create_rows("C", create_toy1_row, (2, 4, 8, 12, 16))},
    setups=create_toy_setups(Architecture(8, 64, 64, 4), 3_000_000),
    measure=measure_toy1,
    row_factories={"C": create_toy1_row},
)
TOY2 = Experiment(
    name="toy2",
    corpus="toy2",
    rows={
        "collapse": Row(KLTarget(0)),
        **create_rows("C", create_toy2_row, (4, 8, 16, 32, 64)),
        "AE": Row(Autoencoder(), overrides={"quick": Override(recipe={"sentence_count": 4_500_000})}),
    },
    setups=create_toy_setups(Architecture(16, 128, 128, 16), 2_000_000),
    measure=measure_toy2,
    row_factories={"C": create_toy2_row},
)
EXPERIMENTS = (CBT64, CBT16, WIKI, TOY1, TOY2)
