"""Our predictions for the dissertation's open questions, and the statistics that they share with notebook 07."""

import numpy as np
import pandas as pd

from vaetext.experiments import probes
from vaetext.experiments.first_words import DECODERS, ENCODERS, TOY2_PAIRS, Pair
from vaetext.experiments.record import Results
from vaetext.report import tables
from vaetext.report.claims.base import Finding, Runs, format_list, own_claim

MARGIN = 0.02  # in hit rate: a smaller position bias counts as none
BIAS_SIGNS = dict(zip(DECODERS[:3], (1, -1, 1), strict=True))  # of a bias towards the end that is decoded first
METRIC_NAMES = {"iphr": "IPHR", "probed": "the probe"}
DISPLAY_NAMES = {  # by stored key: the probes' conditions, then the edit methods
    "mean": "posterior mean",
    "sampled code": "posterior sample",
    "random direction": "random offset",
    "one direction": "global offset",
    "local direction": "local offset",
    "encoded anew": "re-encoded target",
}


def get_pairs(results: Results) -> dict[str, Pair]:
    """Return each row's encoder and decoder types, from its settings."""
    return {record.row: Pair(record.architecture.encoder, record.architecture.decoder) for record in results.records}


def compute_position_bias(scores: np.ndarray) -> np.ndarray:
    """Return the mean of `scores` (..., position) over positions 1-5 minus its mean over positions 6-10."""
    return scores[..., :5].mean(-1) - scores[..., 5:].mean(-1)


def compute_latent_gain(results: Results, row: str, metric: str, side: str) -> np.ndarray:
    """Return the improvement (seed, position) from a sentence's own z over another sentence's.

    `metric` is "hits" or "losses", and positions are counted from `side`, "start" or "end".
    """
    own = results.get_values(row, f"{metric}_{side}_own")
    other = results.get_values(row, f"{metric}_{side}_other")
    return own - other if metric == "hits" else other - own


def tabulate_probe_scores(results: Results) -> pd.DataFrame:
    """Return the balanced accuracy in percent for each run, condition, probe and feature."""
    rows = []
    for record in results.records:
        for condition, accuracies_by_probe in record.results["probes"].items():
            for probe, accuracies in accuracies_by_probe.items():
                labels = {"condition": DISPLAY_NAMES.get(condition, condition), "probe": probe}
                for feature, accuracy in zip(probes.FEATURES, accuracies, strict=True):
                    rows.append(
                        {"C": record.row, "seed": record.seed, **labels, "feature": feature, "accuracy": accuracy}
                    )
    return pd.DataFrame(rows).astype({"accuracy": float})


def tabulate_edit_scores(results: Results) -> pd.DataFrame:
    """Return the percentages of `DeletionTask.score_outputs` for each run, optional slot and edit method."""
    rows = []
    for record in results.records:
        for slot, scores_by_method in record.results["moves"].items():
            for method, scores in scores_by_method.items():
                rows.append(
                    {"C": record.row, "seed": record.seed, "slot": slot, "edit": DISPLAY_NAMES[method], **scores}
                )
    return pd.DataFrame(rows).astype({"structure": float, "words": float, "exact": float})


def count_dimensions_above(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return how many of `values` (seed, dimension) exceed each threshold, as (seed, threshold)."""
    return (values[:, :, None] > thresholds).sum(1)


def count_signal_dimensions(results: Results, row: str, threshold_factors: np.ndarray) -> np.ndarray:
    """Return the counts (seed, factor) with the dissertation's threshold, 0.05 ln C, multiplied by each factor."""
    kl_target = results.get_records(row)[0].kl_target
    if kl_target is None:
        raise ValueError(f"Row {results.experiment}/{row} has no KL target, so no signal-dimension threshold.")
    thresholds = threshold_factors * 0.05 * np.log(kl_target)
    return count_dimensions_above(results.get_values(row, "variance_departure"), thresholds)


def get_position_biases(runs: Runs, key: str, encoder: str, decoder: str) -> np.ndarray:
    """Return, per seed, how much better the first words of toy 1 score than the last."""
    return compute_position_bias(runs.get_values(f"toy1_pairs/{encoder}-{decoder}", key))


@own_claim("On toy 1, greedy decoding is most accurate at the end that is decoded first.", "07", key="iphr")
@own_claim("On toy 1, the latent vector holds most about the end that is decoded first.", "07", key="probed")
def check_bias_follows_decoder(runs: Runs, key: str) -> Finding:
    signed_biases = []
    for decoder, sign in BIAS_SIGNS.items():
        for encoder in ENCODERS:
            signed_biases.extend(sign * get_position_biases(runs, key, encoder, decoder))
    agrees = np.array(signed_biases) > MARGIN
    evidence = f"{METRIC_NAMES[key]} is biased that way in {agrees.sum()} of {len(agrees)} runs"
    return f"{evidence}, by {np.mean(signed_biases):.2f} on average", agrees.all()


@own_claim("On toy 1, reversing the encoder changes the position bias less than half as much as the decoder.", "07")
def check_encoder_matters_less(runs: Runs) -> Finding:
    biases = np.empty((2, 2))  # (encoder, decoder), each forward then backward
    for encoder_index, decoder_index in np.ndindex(2, 2):
        per_seed = get_position_biases(runs, "probed", ENCODERS[encoder_index], DECODERS[decoder_index])
        biases[encoder_index, decoder_index] = per_seed.mean()
    encoder_effect = (biases[0] - biases[1]).mean()
    decoder_effect = (biases[:, 0] - biases[:, 1]).mean()
    evidence = f"the probe's bias falls by {encoder_effect:.2f} with the encoder"
    return f"{evidence} and {decoder_effect:.2f} with the decoder", abs(encoder_effect) < abs(decoder_effect) / 2


@own_claim("On toy 1, the bias towards the first words needs no LSTM.", "07")
def check_transformer_bias(runs: Runs) -> Finding:
    iphr_bias = get_position_biases(runs, "iphr", "transformer", "transformer").min()
    probe_bias = get_position_biases(runs, "probed", "transformer", "transformer").min()
    evidence = f"least bias with two Transformers: {iphr_bias:.2f} in IPHR, {probe_bias:.2f} in the probe"
    return evidence, min(iphr_bias, probe_bias) > MARGIN


@own_claim("On toy 1, with no encoding order and no decoding order, runs agree on no position bias.", "07")
def check_unordered_models_are_unbiased(runs: Runs) -> Finding:
    encoders = ("bidirectional", "transformer")
    biases = np.concatenate([get_position_biases(runs, "probed", encoder, "parallel") for encoder in encoders])
    evidence = f"the probe's bias is {biases.min():.2f} to {biases.max():.2f}"
    return evidence, biases.min() <= MARGIN and biases.max() >= -MARGIN


@own_claim("On CBT, the latent vector recovers more of the end that is decoded first.", "07")
def check_bias_follows_decoder_on_cbt(runs: Runs) -> Finding:
    results = runs.get_results("cbt_pairs")
    means, passed = [], []
    for row, pair in get_pairs(results).items():
        start_gains = compute_latent_gain(results, row, "hits", "start")  # (seed, position)
        end_gains = compute_latent_gain(results, row, "hits", "end")
        biases = (start_gains - end_gains)[:, :3].mean(1)
        sign = BIAS_SIGNS[pair.decoder]
        passed.append((sign * biases > MARGIN).all())
        means.append(f"{row} {biases.mean():.2f}")
    return f"gain in hit rate, first three words minus last three: {', '.join(means)}", all(passed)


@own_claim("On toy 2, the encoder and decoder change how much structure z captures at a fixed KL.", "07")
def check_architecture_changes_structure(runs: Runs) -> Finding:
    scores = {pair.label: runs.get_values(f"toy2_pairs/{pair.label} C=16", "structure_match") for pair in TOY2_PAIRS}
    worst, *_, best = sorted(scores, key=lambda pair: scores[pair].mean())
    evidence = f"structure match at C=16: {scores[worst].mean():.0f}% ({worst}) to {scores[best].mean():.0f}% ({best})"
    return evidence, scores[best].min() - scores[worst].max() > 10


@own_claim("On toy 2 at C=16, a linear probe finds the structure better than in either control.", "07")
def check_structure_probe(runs: Runs) -> Finding:
    scores = tabulate_probe_scores(runs.get_results("toy2_probes"))
    scores = scores.query("C == 'C=16' and probe == 'linear' and feature == 'structure'")
    accuracies = scores.groupby("condition")["accuracy"].mean()
    controls = ["untrained encoder", "shuffled labels"]
    evidence = ", ".join(f"{name} {accuracies[name]:.1f}%" for name in ("posterior mean", *controls))
    holds = accuracies["posterior mean"] > accuracies[controls].max() + 10
    return f"balanced accuracy over 295 structures: {evidence}", holds


@own_claim("On toy 2 at C=16, one latent offset per word usually deletes it and keeps the rest.", "07", key="exact")
@own_claim("On toy 2 at C=16, one latent offset per word usually gives the expected structure.", "07", key="structure")
def check_structure_edits(runs: Runs, key: str) -> Finding:
    scores = tabulate_edit_scores(runs.get_results("toy2_probes")).query("C == 'C=16'")
    success_rates = scores.groupby("edit", sort=False)[key].mean()
    evidence = "edits that succeed: " + ", ".join(f"{edit} {rate:.0f}%" for edit, rate in success_rates.items())
    if success_rates.isna().any():
        return evidence, None
    return evidence, success_rates["global offset"] > 50


@own_claim("On toy 2, a threshold three times larger or smaller moves the count by 1 at most.", "07")
def check_threshold_sensitivity(runs: Runs) -> Finding:
    results = runs.get_results("toy2")
    factors = np.array([1 / 3, 1, 3])
    summaries, passed = [], []
    for row in ("C=4", "C=8", "C=16", "C=32"):
        counts = count_signal_dimensions(results, row, factors).mean(0)  # (factor,)
        passed.append(abs(np.diff(counts)).max() <= 1)
        summaries.append(f"{row}: {format_list(counts, 1)}")
    return f"signal dimensions at ×⅓, ×1, ×3: {'; '.join(summaries)}", all(passed)


@own_claim("On toy 2, the fast recipe finds more signal dimensions than the dissertation reports.", "07")
def check_recipe_adds_dimensions(runs: Runs) -> Finding:
    published = tables.load_published(13).query("column == 'signal_dimensions'").set_index("row")["published"]
    counts = {row: runs.get_mean(f"toy2/{row}", "signal_dimensions") for row in ("C=8", "C=16", "C=32")}
    evidence = "; ".join(f"{row}: {count:.1f} against {published[row]:.1f} published" for row, count in counts.items())
    if runs.group.profile != "full":  # the claim is about that profile's recipe
        return evidence, None
    return evidence, all(count > published[row] + 1 for row, count in counts.items())
