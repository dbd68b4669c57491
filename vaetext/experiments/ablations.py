"""Rows that fall short of the Wasserstein paper at `quick`, trained again with one suspected cause changed."""

from dataclasses import replace

from vaetext.experiments.dailydialog import DAILYDIALOG, QUICK_SENTENCE_COUNT
from vaetext.experiments.grid import Experiment
from vaetext.experiments.snli import SNLI


def create_ablation(base: Experiment, label: str, description: str, **recipe_changes: float) -> Experiment:
    """Return an experiment with the one row "`label`, `description`". Every profile has the setup of `quick`."""
    row = replace(base.rows[label], recipe=recipe_changes, overrides={})
    return replace(
        base,
        name=f"{base.name}_retries",
        rows={f"{label}, {description}": row},
        setups=dict.fromkeys(("quick", "full"), base.setups["quick"]),
        row_factories={},
    )


EXPERIMENTS = (
    create_ablation(SNLI, "DAE", "without weight decay", weight_decay=0.0),
    create_ablation(DAILYDIALOG, "WED-S", "twice as long", sentence_count=2 * QUICK_SENTENCE_COUNT),
)
