"""Our predictions for the Wasserstein paper's open questions, and the statistics that they share with notebook 08."""

import numpy as np
import pandas as pd

from vaetext.experiments.collapses import (
    AUTOENCODER,
    AUTOENCODER_REPLICATE,
    LANGUAGE_MODEL,
    NOISE_INPUT,
    NOISE_INPUT_SMALL_EMBEDDINGS,
    WAE_S_SMALL_EMBEDDINGS,
    get_fine_tuning_label,
)
from vaetext.experiments.record import Results, RunRecord
from vaetext.objectives import Wasserstein
from vaetext.report.claims.base import Finding, Runs, format_list, own_claim

IMPORTANCE_THRESHOLD = 0.1  # a direction of z counts as used if permuting it adds more nats than this to rec
BASINS = "training from an autoencoder ends with at least 1 nat more KL than training from a language model."


def get_path_losses(results: Results, start_row: str, end_row: str) -> np.ndarray:
    """Return rec + KL (seed, point) on the linear path between two rows' weights, which `end_row` has recorded."""
    paths = [record.results["paths"][start_row] for record in results.get_records(end_row)]
    return np.array([np.add(path["rec"], path["kl"]) for path in paths])


def compute_barrier(losses: np.ndarray) -> np.ndarray:
    """Return the maximum height of `losses` (..., point) above the linear interpolation of its two endpoints."""
    interpolated = np.linspace(losses[..., 0], losses[..., -1], losses.shape[-1], axis=-1)
    return (losses - interpolated).max(-1)


def tabulate_objective_comparison(results: Results) -> pd.DataFrame:
    """Return the results of each run with N(0, 1) embeddings, and its number of used directions in the column `used`.

    The runs with small embeddings vary the initialisation and not the objective, so they are excluded.
    """
    is_comparable = [record.architecture.embedding_sd == 1 for record in results.records]
    runs = results.to_frame()[is_comparable]
    importances = np.array(runs["direction_costs"].tolist())  # (run, direction)
    return runs.assign(used=(importances > IMPORTANCE_THRESHOLD).sum(1))


@own_claim(f"With β = 0.8 on toy 1, even long {BASINS}", "08", experiment="toy1_basins", beta=0.8, is_long=True)
@own_claim(f"With β = 0.5 on SNLI, {BASINS}", "08", experiment="snli_basins", beta=0.5)
@own_claim(f"Under the ELBO on SNLI, {BASINS}", "08", experiment="snli_basins", beta=1)
@own_claim(f"Under the ELBO on toy 1, {BASINS}", "08", experiment="toy1_basins", beta=1)
def check_initialization_decides(runs: Runs, experiment: str, beta: float, is_long: bool = False) -> Finding:
    from_language_model = runs.get_values(f"{experiment}/{get_fine_tuning_label(0, beta, is_long)}", "kl")
    from_autoencoder = runs.get_values(f"{experiment}/{get_fine_tuning_label(1, beta, is_long)}", "kl")
    evidence = f"KL {format_list(from_autoencoder)} against {format_list(from_language_model)}"
    return evidence, (from_autoencoder - from_language_model >= 1).all()


@own_claim("The barrier from a language model to an autoencoder is over twice that between autoencoders.", "08")
def check_barrier_height(runs: Runs) -> Finding:
    results = runs.get_results("toy1_basins")
    heights = compute_barrier(get_path_losses(results, LANGUAGE_MODEL, AUTOENCODER_REPLICATE))  # (seed,)
    control_heights = compute_barrier(get_path_losses(results, AUTOENCODER, AUTOENCODER_REPLICATE))
    evidence = f"{format_list(heights, 1)} nats against {format_list(control_heights, 1)}"
    return evidence, (heights > 2 * control_heights).all()


@own_claim("The language model is the flatter solution: 5% weight noise raises its rec less.", "08")
def check_flatness(runs: Runs) -> Finding:
    increases = {}
    for row in (LANGUAGE_MODEL, AUTOENCODER):
        seeds = runs.get_metrics(f"toy1_basins/{row}")
        increases[row] = np.array([metrics["sharpness"]["0.05"]["rec"] for metrics in seeds])
    language_model, autoencoder = increases[LANGUAGE_MODEL], increases[AUTOENCODER]
    evidence = f"{format_list(language_model)} nats against the autoencoder's {format_list(autoencoder)}"
    return evidence, (language_model < autoencoder).all()


NOISE = "an encoder z = f(x, ε) collapses: ε ends with under 1% of the variance of z."


@own_claim(f"Even with high initial noise, {NOISE}", "08", row=NOISE_INPUT_SMALL_EMBEDDINGS)
@own_claim(f"Trained as a WAE, {NOISE}", "08", row=NOISE_INPUT)
def check_noise_collapses(runs: Runs, row: str) -> Finding:
    name = f"toy2_wasserstein/{row}"
    initial = np.array([record.history[0]["noise_share"] for record in runs.get_records(name)])
    final = runs.get_values(name, "noise_share")
    return f"from {format_list(100 * initial, 0)}% to {format_list(100 * final, 3)}%", (final < 0.01).all()


@own_claim("On toy 2, WAE-S with λ = 0.01 keeps its KL above 1 nat, even with high initial noise.", "08")
def check_wae_keeps_kl(runs: Runs) -> Finding:
    default_kl = runs.get_values("toy2_wasserstein/WAE-S λ=0.01", "kl")
    noisy_kl = runs.get_values(f"toy2_wasserstein/{WAE_S_SMALL_EMBEDDINGS}", "kl")
    evidence = f"KL {format_list(default_kl)} with the default initial noise, {format_list(noisy_kl)} with high noise"
    return evidence, min(*default_kl, *noisy_kl) > 1


def is_published_wae_type(record: RunRecord) -> bool:
    """Return whether the run is a WAE-D or a WAE-S: it has an MMD penalty, and no noise input."""
    return isinstance(record.objective, Wasserstein) and record.objective.mmd > 0 and not record.architecture.noise


def get_family_means(runs: Runs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the mean scores by row of the KL-target models and of the WAEs."""
    columns = ["bleu4", "distinct_valid", "used"]
    target_results, wasserstein_results = runs.get_results("toy2_targets"), runs.get_results("toy2_wasserstein")
    targets = tabulate_objective_comparison(target_results).groupby("row")[columns].mean()
    wasserstein = tabulate_objective_comparison(wasserstein_results).groupby("row")[columns].mean()
    target_rows = [record.row for record in target_results.records if record.kl_target is not None]
    wae_rows = [record.row for record in wasserstein_results.records if is_published_wae_type(record)]
    return targets[targets.index.isin(target_rows)], wasserstein[wasserstein.index.isin(wae_rows)]


@own_claim("On toy 2, no KL target beats a WAE at both reconstruction and valid, distinct samples.", "08")
def check_wae_is_pareto_optimal(runs: Runs) -> Finding:
    targets, waes = get_family_means(runs)
    columns = ["bleu4", "distinct_valid"]
    dominated_pairs = []
    for wae_row, wae_scores in waes[columns].iterrows():
        for target_row, target_scores in targets[columns].iterrows():
            if (target_scores > wae_scores).all():
                dominated_pairs.append(f"{target_row} beats {wae_row}")
    return "; ".join(dominated_pairs) or f"none of {len(targets) * len(waes)} pairs", not dominated_pairs


@own_claim("On toy 2, WAE-D uses more directions of z than the KL target that is nearest in BLEU-4.", "08")
def check_wae_direction_count(runs: Runs) -> Finding:
    targets, waes = get_family_means(runs)
    wae = waes.loc["WAE-D λ=3"]
    bleu_distances = (targets["bleu4"] - wae["bleu4"]).abs()
    nearest = targets.iloc[bleu_distances.argmin()]
    return f"{wae['used']:.1f} against {nearest['used']:.1f} for {nearest.name}", wae["used"] > nearest["used"]
