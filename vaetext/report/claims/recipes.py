"""Our predictions for the effect of the training method. Single pilot runs suggested them."""

from itertools import product

from vaetext.experiments.recipes import KL_TARGETS, RAMPS, USES_MUON, get_label
from vaetext.report.claims.base import Finding, Runs, format_list, own_claim


def get_mean(runs: Runs, optimizer: str, schedule: str, kl_target: int, key: str) -> float:
    return runs.get_mean(f"toy2_recipes/{get_label(optimizer, schedule, kl_target)}", key)


@own_claim("On toy 2, ramping C raises structure match by over 10 points.", "07", key="structure_match", sign=1)
@own_claim("On toy 2, ramping C lowers noun accuracy by over 10 points.", "07", key="n.", sign=-1)
def check_ramp_effect(runs: Runs, key: str, sign: int) -> Finding:
    """With both optimisers, at both values of C."""
    effects = []
    for kl_target, optimizer in product(KL_TARGETS, USES_MUON):
        ramped = get_mean(runs, optimizer, "ramp", kl_target, key)
        constant = get_mean(runs, optimizer, "constant", kl_target, key)
        effects.append(ramped - constant)
    evidence = f"the ramp changes {key} by {format_list(effects, 1)} (Adam, Muon at C=4; then at C=8)"
    return evidence, all(sign * effect > 10 for effect in effects)


@own_claim("On toy 2, Muon gives more signal dimensions than Adam.", "07")
def check_optimizer_effect(runs: Runs) -> Finding:
    """With and without the ramp, at both values of C."""
    effects = []
    for kl_target, schedule in product(KL_TARGETS, RAMPS):
        with_muon = get_mean(runs, "Muon", schedule, kl_target, "signal_dimensions")
        with_adam = get_mean(runs, "Adam", schedule, kl_target, "signal_dimensions")
        effects.append(with_muon - with_adam)
    return f"Muon adds {format_list(effects, 1)} (constant, ramp at C=4; then at C=8)", min(effects) > 0


@own_claim("On toy 2, the ramp and the optimiser move rec by under 3%.", "07")
def check_rec_is_unchanged(runs: Runs) -> Finding:
    spreads = []
    for kl_target in KL_TARGETS:
        rec = [get_mean(runs, *method, kl_target, "rec") for method in product(USES_MUON, RAMPS)]
        spreads.append(100 * (max(rec) / min(rec) - 1))
    return f"highest rec over lowest: {format_list(spreads, 1)}% at C=4 and 8", max(spreads) < 3
