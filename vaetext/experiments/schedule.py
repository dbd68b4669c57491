"""Which runs are missing, and in which order they may start. The runner and Slurm both use this."""

import math
from collections.abc import Iterable
from graphlib import TopologicalSorter
from itertools import takewhile
from pathlib import Path

from vaetext.experiments.execute import is_finished
from vaetext.experiments.grid import Run

Group = dict[str, Run]  # by run name


def find_missing_runs(runs: Iterable[Run], runs_directory: Path) -> Group:
    """The unfinished `runs` in the order given, each preceded by its unfinished ancestors."""
    missing: Group = {}
    for run in runs:
        name = run.name
        if not is_finished(runs_directory / name):
            missing |= find_missing_runs(run.parents.values(), runs_directory)
            missing[name] = run
    return missing


class Schedule:
    """Hands out `runs` in the order given, each only after its parents among them are marked done."""

    def __init__(self, runs: Group) -> None:
        self.pending = dict(runs)
        self._ready_names: set[str] = set()
        parents = {name: runs.keys() & {parent.name for parent in run.parents.values()} for name, run in runs.items()}
        self._sorter = TopologicalSorter(parents)
        self._sorter.prepare()

    def take_ready(self) -> Group:
        """Remove and return every run that may start."""
        return {name: self.pending.pop(name) for name in self._get_ready()}

    def take_group(self, max_size: int) -> Group:
        """Remove and return up to `max_size` consecutive ready runs.

        A group advances in lockstep, so its runs share a corpus and a profile.
        """
        ready = self._get_ready()
        if not ready:
            return {}
        kinds = {name: (self.pending[name].corpus, self.pending[name].profile) for name in ready}
        similar = list(takewhile(lambda name: kinds[name] == kinds[ready[0]], ready))
        group_count = math.ceil(len(similar) / max_size)
        group_size = math.ceil(len(similar) / group_count)  # 9 runs make groups of 5 and 4, not 8 and 1
        return {name: self.pending.pop(name) for name in similar[:group_size]}

    def mark_done(self, names: Iterable[str]) -> None:
        self._sorter.done(*names)

    def _get_ready(self) -> list[str]:
        self._ready_names.update(self._sorter.get_ready())
        return [name for name in self.pending if name in self._ready_names]
