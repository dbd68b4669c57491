"""The registry of experiments, and the planning of their runs by name."""

from collections.abc import Iterable
from itertools import product

from vaetext.experiments import (
    ablations,
    collapses,
    dailydialog,
    dialogue_baselines,
    dissertation,
    first_words,
    pretrained,
    ptb,
    recipes,
    remedies,
    snli,
)
from vaetext.experiments.grid import SEED_COUNTS, RowId, Run, plan_run

EXPERIMENT_MODULES = (
    dissertation,
    snli,
    dailydialog,
    dialogue_baselines,
    ablations,
    first_words,
    recipes,
    collapses,
    remedies,
    ptb,
    pretrained,
)
EXPERIMENTS = {experiment.name: experiment for module in EXPERIMENT_MODULES for experiment in module.EXPERIMENTS}


def resolve_rows(name: str) -> list[RowId]:
    """Return the listed rows of an experiment ("toy2"), or the single row that `name` selects ("toy2/C=12")."""
    experiment_name, _, label = name.partition("/")
    if experiment_name not in EXPERIMENTS:
        raise ValueError(f"Unknown experiment {experiment_name!r}: choose from {', '.join(EXPERIMENTS)}.")
    experiment = EXPERIMENTS[experiment_name]
    labels = [experiment.normalize_label(label)] if label else list(experiment.rows)
    return [RowId(experiment_name, label) for label in labels]


def is_listed_row(row_id: RowId) -> bool:
    """Return whether the row is in its experiment's table. Only such rows are recorded, scored or used by a claim."""
    return row_id.experiment in EXPERIMENTS and row_id.label in EXPERIMENTS[row_id.experiment].rows


def plan_runs(names: Iterable[str], profile: str, seeds: int | None = None, budget: float = 1.0) -> list[Run]:
    """Return the runs of experiments ("toy2") or rows ("toy2/C=16"), ordered by name, then seed, then row."""
    if profile not in SEED_COUNTS:
        raise ValueError(f"Unknown profile {profile!r} for training: choose from {', '.join(SEED_COUNTS)}.")
    seed_count = seeds or SEED_COUNTS[profile]
    runs = []
    for name in names:
        for seed, row_id in product(range(seed_count), resolve_rows(name)):
            run = plan_run(EXPERIMENTS, row_id.experiment, row_id.label, profile, seed, budget)
            if seed == 0 or not run.row.single_seed:
                runs.append(run)
    return runs
