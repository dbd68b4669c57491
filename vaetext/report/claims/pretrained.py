"""Our predictions for pretrained Transformers, each with the test that can refute it."""

from functools import partial

import numpy as np

from vaetext.experiments.pretrained import CONTROL_KL_TARGET, KL_TARGETS, get_label
from vaetext.report.claims.base import Finding, Runs, claim, format_list, format_mapping, format_series

own_claim = partial(claim, "vaetext")
MARGIN = 0.02  # in recall gain: a smaller difference counts as none


def get_values(runs: Runs, network_name: str, key: str, kl_target: float = CONTROL_KL_TARGET) -> np.ndarray:
    """Return one value per seed."""
    return runs.get_values(f"snli_pretrained/{get_label(network_name, kl_target)}", key)


def compute_recall_gain(own_recall: np.ndarray, other_recall: np.ndarray) -> np.ndarray:
    """Rescale a recall, so that 0 is that of another sentence's reconstruction and 1 is perfect."""
    return (own_recall - other_recall) / np.maximum(1 - other_recall, 1e-9)


def get_gain_difference(runs: Runs, network_name: str, words: str, other_words: str) -> np.ndarray:
    """Return, per seed, the recall gain of `words` minus that of `other_words`."""
    gains = []
    for kind in (words, other_words):
        recalls = [get_values(runs, network_name, f"recall_{source}.{kind}") for source in ("own", "other")]
        gains.append(compute_recall_gain(*recalls))
    return gains[0] - gains[1]


@own_claim("With pretrained models at C=15, at most half of the dimensions are signal, and the rest add nothing.", "10")
def check_dimensions_split(runs: Runs) -> Finding:
    counts = get_values(runs, "pretrained", "signal_dimensions")
    latent_size = get_values(runs, "pretrained", "kl_per_dimension").shape[1]
    costs = get_values(runs, "pretrained", "masking_cost")
    evidence = f"{format_list(counts, 0)} of {latent_size}; zeroing the rest costs {format_list(costs)} nats"
    return evidence, (counts > 0).all() and (counts <= latent_size / 2).all() and (costs < 0.5).all()


@own_claim("With pretrained models, the number of signal dimensions rises with C.", "10")
def check_count_rises(runs: Runs) -> Finding:
    counts = [get_values(runs, "pretrained", "signal_dimensions", kl_target).mean() for kl_target in KL_TARGETS]
    return f"signal dimensions: {format_series(counts)}", (np.diff(counts) > 0).all()


@own_claim(
    "With pretrained models at C=15, the signal test selects fewer dimensions than active units, at no cost.", "10"
)
def check_signal_test_is_sharper(runs: Runs) -> Finding:
    signal_counts = get_values(runs, "pretrained", "signal_dimensions")
    active_counts = get_values(runs, "pretrained", "active_units")
    costs = get_values(runs, "pretrained", "masking_cost")
    evidence = f"{format_list(signal_counts, 0)} signal dimensions, {format_list(active_counts, 0)} active units"
    holds = (signal_counts < active_counts).all() and (costs < 0.5).all()
    return f"{evidence}; zeroing the rest costs {format_list(costs)} nats", holds


@own_claim("At C=15, the LSTM keeps the first words better than later content words.", "10", name="LSTM", sign=1)
@own_claim(
    "At C=15, pretrained models keep later content words better than the first words.", "10", name="pretrained", sign=-1
)
def check_first_words_against_content(runs: Runs, name: str, sign: int) -> Finding:
    differences = get_gain_difference(runs, name, "first_words", "later_content_words")
    evidence = f"recall gain of the first words minus that of later content words: {format_list(differences)}"
    return evidence, (sign * differences > MARGIN).all()


@own_claim("At C=15, the pretrained encoder lowers the bias towards the first words more than the decoder does.", "10")
def check_encoder_lowers_bias(runs: Runs) -> Finding:
    names = ("LSTM", "encoder only", "decoder only")
    biases = {name: get_gain_difference(runs, name, "first_words", "later_words").mean() for name in names}
    holds = biases["encoder only"] < min(biases["LSTM"], biases["decoder only"]) - MARGIN
    return f"recall gain of the first words minus that of later words: {format_mapping(biases, 2)}", holds


@own_claim("At every C, pretrained models reconstruct with a higher chrF than the LSTM.", "10")
def check_reconstruction(runs: Runs) -> Finding:
    summaries, passed = [], []
    for kl_target in KL_TARGETS:
        pretrained, lstm = (get_values(runs, name, "chrf", kl_target).mean() for name in ("pretrained", "LSTM"))
        summaries.append(f"C={kl_target}: {pretrained:.1f} against {lstm:.1f}")
        passed.append(pretrained > lstm)
    return "; ".join(summaries), all(passed)
