"""Which runs the record lacks, and which of them are worth the most."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from vaetext.files import get_bundled_directory

if TYPE_CHECKING:  # tests/allocation.py imports this module, and must not load torch
    from vaetext.experiments.grid import Run

# The experiments that can judge the papers, most valuable first. A tier is completed before the next one starts.
PRIORITY_TIERS = (
    ("toy2", "toy1"),
    ("cbt64", "cbt16", "snli", "snli_perplexity", "dailydialog", "wiki"),
)


def select_unrecorded_runs(runs: Iterable["Run"]) -> list["Run"]:
    """The `runs` that the record lacks, sorted by tier, then by seed, then by position in the tier."""
    recorded_names = {path.stem for path in get_bundled_directory("data").glob("runs/*.json")}
    return sorted((run for run in runs if run.name not in recorded_names), key=_get_priority)


def _get_priority(run: "Run") -> tuple[int, int, int]:
    for tier_index, experiments in enumerate(PRIORITY_TIERS):
        if run.experiment in experiments:
            return tier_index, run.seed, experiments.index(run.experiment)
    return len(PRIORITY_TIERS), run.seed, 0
