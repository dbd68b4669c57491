"""The dissertation's claims. Every threshold here was set before any result was seen.

A test reads whole test sets, and the mean over seeds unless it says "run".
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from vaetext.corpora.toy import TAGS
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.objectives import KLTarget
from vaetext.report.claims.base import Finding, Runs, claim, format_mapping, format_series
from vaetext.report.tables import format_count

dissertation_claim = partial(claim, "dissertation")
TEXT, TOY1, TOY2 = ("cbt64", "cbt16", "wiki"), ("toy1",), ("toy2",)


def get_kl_targets(*experiments: str) -> dict[str, float]:
    """Map each row with a positive KL target, such as "toy2/C=16", to that target."""
    targets = {}
    for experiment in experiments:
        for label, row in EXPERIMENTS[experiment].rows.items():
            if isinstance(row.objective, KLTarget) and row.objective.c > 0:
                targets[f"{experiment}/{label}"] = row.objective.c
    return targets


def select_tables(runs: Runs, experiments: Sequence[str]) -> list[str]:
    """Return those of `experiments` that have a run at every C."""
    return runs.select_experiments({experiment: get_kl_targets(experiment) for experiment in experiments})


def get_means_by_target(runs: Runs, experiment: str, key: str) -> np.ndarray:
    return np.array([runs.get_mean(name, key) for name in get_kl_targets(experiment)])


@dissertation_claim("KL lands on C, on natural text.", "02", experiments=TEXT)
@dissertation_claim("KL lands on C, on toy 1.", "03", experiments=TOY1)
@dissertation_claim("KL lands on C, on toy 2.", "04", experiments=TOY2)
def check_kl_reaches_target(runs: Runs, experiments: Sequence[str]) -> Finding:
    gaps = []
    for name, target in get_kl_targets(*select_tables(runs, experiments)).items():
        gaps += [(abs(kl - target), target, name) for kl in runs.get_values(name, "kl")]
    close_count = sum(gap <= max(0.3, target / 100) for gap, target, _ in gaps)
    largest_gap, _, worst_row = max(gaps)
    evidence = f"{close_count} of {len(gaps)} runs are within 0.3 or 1% of C"
    return f"{evidence}; the largest gap is {largest_gap:.2f}, at {worst_row}", close_count == len(gaps)


REC_IMPROVES = "Reconstruction improves with C until the latent space is full"


@dissertation_claim(f"{REC_IMPROVES}, on natural text.", "02", experiments=TEXT)
@dissertation_claim(f"{REC_IMPROVES}, on toy 1.", "03", experiments=TOY1)
@dissertation_claim(f"{REC_IMPROVES}, on toy 2.", "04", experiments=TOY2)
def check_rec_improves(runs: Runs, experiments: Sequence[str]) -> Finding:
    """Each increase of C lowers rec, except for later increases that end with every dimension carrying signal."""
    curves, passed = [], []
    for experiment in select_tables(runs, experiments):
        first_record = runs.get_records(next(iter(get_kl_targets(experiment))))[0]
        latent_size = first_record.architecture.latent
        rec = get_means_by_target(runs, experiment, "rec")
        is_saturated = get_means_by_target(runs, experiment, "signal_dimensions") > latent_size - 1
        decreases = np.diff(rec) < 0
        passed.append(decreases[0] and all(decreases | is_saturated[1:]))
        curves.append(f"{experiment} {format_series(rec, 2)}")
    return "rec as C rises: " + "; ".join(curves), all(passed)


SIGNAL_COUNT, TOY1_SCORES = ["signal_dimensions"], ["ophr", "bleu2", "unique"]


@dissertation_claim("Signal dimensions grow with C, on natural text.", "02", experiments=TEXT, keys=SIGNAL_COUNT)
@dissertation_claim("Signal dimensions grow with C, on toy 2.", "04", experiments=TOY2, keys=SIGNAL_COUNT)
@dissertation_claim("OPHR, BLEU-2 and unique outputs rise with C, on toy 1.", "03", experiments=TOY1, keys=TOY1_SCORES)
@dissertation_claim("Structure match rises with C.", "04", experiments=TOY2, keys=["structure_match"])
def check_metric_increases(runs: Runs, experiments: Sequence[str], keys: list[str]) -> Finding:
    """The last value is above the first, and no step decreases by over 0.3, which allows for noise at saturation."""
    curves, passed = [], []
    for experiment in select_tables(runs, experiments):
        for key in keys:
            means = get_means_by_target(runs, experiment, key)
            passed.append(means[-1] > means[0] and np.diff(means).min() >= -0.3)
            curves.append(f"{experiment} {key} {format_series(means)}")
    return "; ".join(curves), all(passed)


@dissertation_claim("Signal dimensions are a subset of the active units, on natural text.", "02", experiments=TEXT)
@dissertation_claim("Signal dimensions are a subset of the active units, on toy 2.", "04", experiments=TOY2)
def check_signal_is_active(runs: Runs, experiments: Sequence[str]) -> Finding:
    run_count, failing_rows = 0, []
    for name in get_kl_targets(*select_tables(runs, experiments)):
        for metrics in runs.get_metrics(name):
            run_count += 1
            if not set(metrics["signal"] or ()) <= set(metrics["active"]):
                failing_rows.append(name)
    evidence = f"true of {run_count - len(failing_rows)} of {run_count} runs"
    if failing_rows:
        evidence += f"; not at {', '.join(dict.fromkeys(failing_rows))}"
    return evidence, not failing_rows


@dissertation_claim("Masking the noise dimensions moves rec by under 1% and BLEU-2 by under 1 point.", "02")
def check_masking_is_harmless(runs: Runs) -> Finding:
    rec_changes, bleu_changes = [], []
    for name in get_kl_targets(*select_tables(runs, TEXT)):
        rec_ratios = runs.get_values(name, "rec_signal") / runs.get_values(name, "rec")
        bleu_differences = runs.get_values(name, "bleu2_signal") - runs.get_values(name, "bleu2")
        rec_changes.append((100 * abs(rec_ratios - 1).max(), name))
        bleu_changes.append((abs(bleu_differences).max(), name))
    rec_change, rec_row = max(rec_changes)
    bleu_change, bleu_row = max(bleu_changes)
    evidence = f"largest move in any run: rec {rec_change:.2f}% ({rec_row}), BLEU-2 {bleu_change:.2f} ({bleu_row})"
    return evidence, rec_change < 1 and bleu_change < 1


@dissertation_claim("Dropping a signal dimension changes over 50% of outputs.", "02", is_signal=True)
@dissertation_claim(
    "Dropping a unit that is active but not signal changes under 20% of outputs.", "02", is_signal=False
)
def check_unit_ablation(runs: Runs, is_signal: bool) -> Finding:
    """The mean over such units, in all runs of Table 5's model."""
    percentages = []
    for metrics in runs.get_metrics("cbt64/C=15"):
        for unit, percentage in metrics["changed_by_dropping"].items():
            if (int(unit) in metrics["signal"]) == is_signal:
                percentages.append(percentage)
    if not percentages:
        return "no run of cbt64/C=15 has such a unit", None
    mean = float(np.mean(percentages))
    evidence = f"{mean:.1f}% on average over {format_count(len(percentages), 'unit')} of cbt64/C=15"
    return f"{evidence} ({min(percentages):.1f} to {max(percentages):.1f})", mean > 50 if is_signal else mean < 20


@dissertation_claim("The first words are kept best, on natural text.", "02", experiments=TEXT)
@dissertation_claim("The first words are kept best, on toy 1.", "03", experiments=TOY1)
def check_first_words(runs: Runs, experiments: Sequence[str]) -> Finding:
    """At every C, the hit rate of positions 1-3 is above that of any three consecutive later positions."""
    margins = {}
    for name in get_kl_targets(*select_tables(runs, experiments)):
        hit_rates = runs.get_values(name, "iphr").mean(0)  # (position,)
        window_means = np.convolve(hit_rates, np.ones(3) / 3, "valid")
        margins[name] = window_means[0] - window_means[3:].max()
    passed_count = sum(margin > 0 for margin in margins.values())
    worst_row = min(margins, key=lambda name: margins[name])
    evidence = f"IPHR at positions 1-3 is above any later three in {passed_count} of {len(margins)} models"
    return f"{evidence}; the smallest lead is {margins[worst_row]:+.3f}, at {worst_row}", passed_count == len(margins)


@dissertation_claim("The rule of toy 1 holds at low C and breaks at high C.", "03")
def check_rule_breaks(runs: Runs) -> Finding:
    rule = get_means_by_target(runs, "toy1", "rule")
    evidence = f"rule % {format_series(rule, 2)}; the test is 99.5 or more at first and under 99 at last"
    return evidence, rule[0] >= 99.5 and rule[-1] < 99


@dissertation_claim("Adjectives are learnt last.", "04", expected_tag="adj.", rank=-1)
@dissertation_claim("Nouns are learnt first.", "04", expected_tag="n.", rank=0)
def check_tag_order(runs: Runs, expected_tag: str, rank: int) -> Finding:
    """A tag that is learnt earlier has a higher chance-corrected accuracy, averaged over C."""
    gains = {}
    for tag, words in TAGS.items():
        if len(words) > 1:
            chance = 100 / len(words)
            accuracy = get_means_by_target(runs, "toy2", tag).mean()
            gains[tag] = 100 * (accuracy - chance) / (100 - chance)
    if np.isnan(list(gains.values())).any():
        return "a run has no structure match that holds some tag", None
    ranked = dict(sorted(gains.items(), key=lambda item: item[1], reverse=True))
    return f"% of the way from chance, averaged over C: {format_mapping(ranked)}", list(ranked)[rank] == expected_tag


@dissertation_claim("At low C, a single dimension separates the three structures of group 1.", "04")
def check_single_dimension_separates(runs: Runs) -> Finding:
    """Only signal dimensions count: the score ignores scale, so even the means of a collapsed model can score 1."""
    recalls = {}
    for name, target in get_kl_targets("toy2").items():
        best_per_seed = []
        for metrics in runs.get_metrics(name):
            group_1_recalls = metrics["separation"][0]  # (dimension,)
            best_per_seed.append(max((group_1_recalls[index] for index in metrics["signal"]), default=1 / 3))
        recalls[target] = float(np.mean(best_per_seed))
    evidence = f"mean recall of the best signal dimension {format_series(recalls.values(), 2)}"
    return f"{evidence}; the test is 0.9 at C = 4, 8 and 16", all(recalls[target] >= 0.9 for target in (4, 8, 16))


@dissertation_claim("On toy 2, VAEs with C ≥ 32 reconstruct better than the autoencoder.", "04")
def check_vae_beats_autoencoder(runs: Runs) -> Finding:
    rec = {row: runs.get_mean(f"toy2/{row}", "rec") for row in ("C=32", "C=64", "AE")}
    return f"rec of {format_mapping(rec, 4)}", max(rec["C=32"], rec["C=64"]) < rec["AE"]
