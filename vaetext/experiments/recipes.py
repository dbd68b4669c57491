"""How the training method changes what the latent vector holds: our own experiments, on the dissertation's models."""

from dataclasses import replace

from vaetext.experiments.dissertation import CBT64, PREVIEW_RECIPE, TOY2, measure_text, measure_toy2
from vaetext.experiments.grid import Experiment, Row, Setup, create_own_setups
from vaetext.objectives import KLTarget

KL_TARGETS = (4, 8)
USES_MUON = {"Adam": False, "Muon": True}
RAMPS = {"constant": 0.0, "ramp": 0.3}  # the ramp of toy 2 at `full`


def get_label(optimizer: str, schedule: str, kl_target: int) -> str:
    return f"{optimizer} {schedule} C={kl_target}"


# A full factorial design. The batch size, the learning rate and the length are the same in every row.
TOY2_ROWS = {
    get_label(optimizer, schedule, kl_target): Row(
        KLTarget(kl_target, ramp), recipe={"optimizer": "muon" if uses_muon else "adamw"}
    )
    for kl_target in KL_TARGETS
    for optimizer, uses_muon in USES_MUON.items()
    for schedule, ramp in RAMPS.items()
}
TOY2_BASE = Setup(TOY2.setups["full"].architecture, replace(PREVIEW_RECIPE, learning_rate=0.002))
TOY2_RECIPES = Experiment("toy2_recipes", "toy2", TOY2_ROWS, create_own_setups(TOY2_BASE, 2_000_000), measure_toy2)

# The toys' `quick` recipe on the narrow CBT model, for as many sentences as that model's own recipe trains on.
NARROW_CBT = CBT64.setups["quick"]
CBT_SETUPS = create_own_setups(Setup(NARROW_CBT.architecture, PREVIEW_RECIPE), NARROW_CBT.recipe.sentence_count)
CBT_ROWS = {get_label("Adam", "constant", 15): Row(KLTarget(15), single_seed=True)}
CBT_RECIPES = Experiment("cbt_recipes", "cbt", CBT_ROWS, CBT_SETUPS, measure_text)

EXPERIMENTS = (TOY2_RECIPES, CBT_RECIPES)
