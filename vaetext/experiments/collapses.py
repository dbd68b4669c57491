"""Experiments on the Wasserstein paper's open questions: basins, a noise-input encoder, and WAEs against KL targets."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vaetext import metrics
from vaetext.corpora import Split
from vaetext.experiments import dissertation, landscape, snli
from vaetext.experiments.grid import EvaluationContext, Experiment, Row, create_own_setups
from vaetext.inference import get_token_ids, sample_prior
from vaetext.networks import Network
from vaetext.objectives import ELBO, StochasticWasserstein, Wasserstein

# Stored row labels. They are part of the run names, so notebook 08 displays other names for some.
PRETRAINED = "trunk"
LANGUAGE_MODEL = "language model"
AUTOENCODER = "autoencoder"
LANGUAGE_MODEL_REPLICATE = "language model twin"
AUTOENCODER_REPLICATE = "autoencoder twin"
NOISE_INPUT = "noise, even start"
NOISE_INPUT_SMALL_EMBEDDINGS = "noise, loud start"
WAE_S_SMALL_EMBEDDINGS = "WAE-S λ=0.01, loud start"

WEIGHT_NOISE_SCALES = (0.02, 0.05, 0.1)  # relative to each weight
BRANCH_SENTENCE_COUNT = 400_000
METRIC_KEYS = ("rec", "kl", "bleu4", "structure_match", "valid_samples", "unique_samples", "active_units")


def get_first_token_ids(network: Network, split: Split, sentence_count: int = 4096) -> Tensor:
    return get_token_ids(split.target[:sentence_count], network).long()


def measure_smallest_sigma(context: EvaluationContext) -> dict[str, Any]:
    """Return the minimum over dimensions of the median σ on validation data. It is 1 only if no dimension is used."""
    network = context.model.network
    logvar = network.encode(get_first_token_ids(network, context.corpus.valid, 1024)).logvar
    median_logvars = logvar.quantile(0.5, 0)
    return {"sigma": (median_logvars.min() / 2).exp()}


def measure_rec_and_kl(context: EvaluationContext) -> dict[str, Any]:
    network = context.model.network
    token_ids = get_first_token_ids(network, context.corpus.test)
    rec, kl = landscape.evaluate_weights(network, token_ids, [network.state_dict()])[0]
    active_units = metrics.find_active_units(network.encode(token_ids).mean)
    return {"rec": rec, "kl": kl, "active_units": len(active_units)}


def measure_landscape(context: EvaluationContext) -> dict[str, Any]:
    """Add the sharpness, and the losses on the linear path to this run from each run that its row `uses`."""
    network = context.model.network
    token_ids = get_first_token_ids(network, context.corpus.test)
    results = measure_rec_and_kl(context)
    results["sharpness"] = {
        str(scale): landscape.measure_sharpness(network, token_ids, scale) for scale in WEIGHT_NOISE_SCALES
    }
    results["paths"] = {}
    for name in context.run.row.uses:
        _, _, label = name.partition("/")
        results["paths"][label] = landscape.evaluate_linear_path(context.parents[name].network, network, token_ids)
    return results


def sample_repeatedly(network: Network, split: Split, sentence_count: int = 256, sample_count: int = 16) -> Tensor:
    """Return independent samples of z (sample, sentence, latent) for the first sentences of `split`."""
    token_ids = get_first_token_ids(network, split, sentence_count)
    z = landscape.sample_latents(network, token_ids.repeat(sample_count, 1))
    return z.unflatten(0, (sample_count, -1))


def decompose_variance(z: Tensor) -> dict[str, Any]:
    """Return √E Var(z|x) and E Var(z|x) / Var(z) for `z` (sample, sentence, latent), averaged over dimensions."""
    conditional_variance = z.var(0).mean()
    total_variance = z.flatten(0, 1).var(0).mean()
    return {"spread": conditional_variance.sqrt(), "noise_share": conditional_variance / total_variance}


def compute_principal_stds(z: Tensor) -> Tensor:
    """Return the standard deviation of z given x along its principal axes, for `z` (sample, sentence, latent)."""
    residuals = (z - z.mean(0)).flatten(0, 1).cpu().double()
    degrees_of_freedom = len(residuals) - z.shape[1]
    return torch.linalg.svdvals(residuals) / degrees_of_freedom**0.5


def measure_validation_noise(context: EvaluationContext) -> dict[str, Any]:
    return decompose_variance(sample_repeatedly(context.model.network, context.corpus.valid))


def measure_latent_space(context: EvaluationContext) -> dict[str, Any]:
    """Return the dissertation's scores on 20,000 test sentences, and scores that apply to every type of encoder."""
    model, network = context.model, context.model.network
    test = context.corpus.test[:20_000]
    scores = dissertation.measure_toy2(context._replace(corpus=replace(context.corpus, test=test)))
    token_ids = get_first_token_ids(network, test, len(test))
    reconstructions = model.decode_ids(landscape.sample_latents(network, token_ids))
    prior_samples = model.decode_ids(sample_prior(network, len(test), seed=0))
    valid_samples = prior_samples[metrics.is_valid_sentence(prior_samples)]
    z = sample_repeatedly(network, test)
    return {
        **decompose_variance(z),
        **{key: scores[key] for key in METRIC_KEYS if key in scores},
        "exact": 100 - metrics.compute_change_rate(reconstructions, token_ids),
        "distinct_valid": 100 * len(metrics.get_distinct_rows(valid_samples)) / len(prior_samples),
        "samples": model.vocabulary.decode(prior_samples[:4].cpu().numpy()),
        "redrawn": metrics.compute_change_rate(model.decode_ids(z[0]), model.decode_ids(z[1])),
        "spreads": compute_principal_stds(z),
        "direction_costs": landscape.measure_direction_importance(network, token_ids[:4096]),
    }


def get_fine_tuning_label(fraction: float, beta: float = 1, is_long: bool = False) -> str:
    """Return the label of the row that trains rec + `beta` KL from the weights (1 − t) LM + t AE, t = `fraction`."""
    label = f"β={beta:g} from {fraction:g}"
    return f"{label}, long" if is_long else label


def create_basin_rows(
    experiment: str, pretraining_sentence_count: int, fractions_by_beta: dict[float, tuple[float, ...]]
) -> dict[str, Row]:
    """Return shared pretraining, its two branches, and the rows that fine-tune interpolations of the branches."""
    rows = {
        PRETRAINED: Row(ELBO(), recipe={"sentence_count": pretraining_sentence_count, "validation_count": 2}),
        LANGUAGE_MODEL: Row(ELBO(), start={f"{experiment}/{PRETRAINED}": 1}),
        AUTOENCODER: Row(ELBO(beta=0), start={f"{experiment}/{PRETRAINED}": 1}),
    }
    for beta, fractions in fractions_by_beta.items():
        for fraction in fractions:
            coefficients = {f"{experiment}/{LANGUAGE_MODEL}": 1 - fraction, f"{experiment}/{AUTOENCODER}": fraction}
            rows[get_fine_tuning_label(fraction, beta)] = Row(ELBO(beta), start=coefficients)
    return rows


def create_toy_basin_rows(experiment: str) -> dict[str, Row]:
    """Add the controls: a replicate of each branch on other batches, and two rows trained three times as long."""
    rows = create_basin_rows(experiment, 100_000, {1.0: (0, 0.25, 0.5, 0.75, 1), 0.8: (0, 1), 0.5: (0, 1)})
    other_batches = {"batch_size": 240}
    branches = (f"{experiment}/{AUTOENCODER}", f"{experiment}/{LANGUAGE_MODEL}")
    rows[LANGUAGE_MODEL_REPLICATE] = replace(rows[LANGUAGE_MODEL], recipe=other_batches)
    rows[AUTOENCODER_REPLICATE] = replace(rows[AUTOENCODER], recipe=other_batches, uses=branches)
    for fraction in (0, 1):
        long_row = replace(
            rows[get_fine_tuning_label(fraction, 0.8)], recipe={"sentence_count": 3 * BRANCH_SENTENCE_COUNT}
        )
        rows[get_fine_tuning_label(fraction, 0.8, is_long=True)] = long_row
        # No row is initialised from the replicate, so it is an unbiased endpoint for both paths.
        label = get_fine_tuning_label(fraction)
        rows[label] = replace(rows[label], uses=(f"{experiment}/{LANGUAGE_MODEL_REPLICATE}",))
    return rows


TOY_BASIN_ROWS = create_toy_basin_rows("toy1_basins")
TOY_BASIN_SETUPS = create_own_setups(
    dissertation.TOY1.setups["full"], BRANCH_SENTENCE_COUNT, validation_count=20, encoder_size=32, decoder_size=32
)
SNLI_BASIN_ROWS = {
    label: replace(row, single_seed=True)
    for label, row in create_basin_rows("snli_basins", 50_000, {1: (0, 0.5, 1), 0.5: (0, 1)}).items()
}
SNLI_BASIN_SETUPS = create_own_setups(
    snli.SETUPS["quick"], 200_000, embedding=48, encoder_size=32, decoder_size=64, latent=16
)

# Embeddings start from N(0, 1), the scale of the encoder's noise. Within ±0.05 (`SMALL_EMBEDDINGS`), noise dominates.
TOY2_SETUPS = create_own_setups(
    dissertation.TOY2.setups["full"], 1_000_000, validation_count=20, encoder_size=64, decoder_size=64, embedding_sd=1.0
)
SMALL_EMBEDDINGS = {"embedding_sd": 0.0}
WASSERSTEIN_ROWS = {
    "DAE": Row(Wasserstein(mmd=0)),
    "WAE-D λ=3": Row(Wasserstein(mmd=3)),
    **{f"WAE-S λ={weight}": Row(StochasticWasserstein(mmd=3, kl=weight)) for weight in (0, 0.001, 0.01, 0.1)},
    WAE_S_SMALL_EMBEDDINGS: Row(StochasticWasserstein(mmd=3, kl=0.01), SMALL_EMBEDDINGS, single_seed=True),
    NOISE_INPUT: Row(Wasserstein(mmd=3), {"noise": 16}),
    NOISE_INPUT_SMALL_EMBEDDINGS: Row(Wasserstein(mmd=3), {"noise": 16, **SMALL_EMBEDDINGS}),
}
KL_TARGET_ROWS = {f"C={c}": Row(dissertation.TOY2.rows[f"C={c}"].objective) for c in (8, 16, 32, 64)}
EXPERIMENTS = (
    Experiment("toy1_basins", "toy1", TOY_BASIN_ROWS, TOY_BASIN_SETUPS, measure_landscape, measure_smallest_sigma),
    Experiment("snli_basins", "snli", SNLI_BASIN_ROWS, SNLI_BASIN_SETUPS, measure_rec_and_kl, measure_smallest_sigma),
    Experiment(
        "toy2_wasserstein", "toy2", WASSERSTEIN_ROWS, TOY2_SETUPS, measure_latent_space, measure_validation_noise
    ),
    Experiment("toy2_targets", "toy2", KL_TARGET_ROWS, TOY2_SETUPS, measure_latent_space),
)
