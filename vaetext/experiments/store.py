"""Finished runs, shipped or local, in the groups that a verdict may read together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from vaetext.experiments.catalogue import EXPERIMENTS, is_listed_row, resolve_rows
from vaetext.experiments.record import Results, load_recorded_results
from vaetext.experiments.record_file import OFF_PROTOCOL, PROTOCOL, RunRecord

RUN_LOG_VARIABLE = "VAETEXT_RUN_LOG"  # names a file to which a notebook appends the local records that it reads
PROFILES_BY_FIDELITY = (PROTOCOL, OFF_PROTOCOL, "full", "quick", "smoke")


@dataclass(frozen=True)
class RunGroup:
    """The runs of one profile, either from the shipped record or from the reader's output directory."""

    profile: str
    is_local: bool = False

    @property
    def is_protocol(self) -> bool:
        return self.profile == PROTOCOL

    @property
    def label(self) -> str:
        return f"local {self.profile}" if self.is_local else self.profile


# In order of precedence: local runs before shipped ones, then by fidelity.
RUN_GROUPS = tuple(RunGroup(profile, is_local) for is_local in (True, False) for profile in PROFILES_BY_FIDELITY)


class RunStore:
    """The shipped record, read with `load_shipped(experiment, profile)`, and the local runs that were added."""

    def __init__(
        self,
        local_records: Iterable[RunRecord] = (),
        load_shipped: Callable[[str, str], Results] = load_recorded_results,
    ) -> None:
        self._load_shipped = cache(load_shipped)
        self._local_records: list[RunRecord] = []
        self.add_local_records(local_records)

    def add_local_records(self, records: Iterable[RunRecord]) -> None:
        """Add the records of listed rows. No other row is ever scored."""
        self._local_records += [record for record in records if is_listed_row(record.row_id)]

    def get_results(self, experiment: str, group: RunGroup) -> Results:
        """Return the runs of `experiment`'s listed rows in `group`, which may be none."""
        if group.is_local:
            return Results.from_records(self._local_records, experiment, group.profile)
        return self._load_shipped(experiment, group.profile)

    def get_ranked_results(self, experiment: str) -> dict[RunGroup, Results]:
        """Return the non-empty groups of `experiment`: the protocol, then local runs, then by descending row count.

        Shortened runs do not count, so neither they nor a few extra runs of one profile displace a complete table.
        """
        results = {group: self.get_results(experiment, group) for group in RUN_GROUPS}

        def get_rank(group: RunGroup) -> tuple[bool, bool, int]:
            complete_rows = {record.row for record in results[group].records if record.budget >= 1}
            return group.is_protocol, group.is_local, len(complete_rows)

        groups = [group for group in RUN_GROUPS if results[group].records]
        return {group: results[group] for group in sorted(groups, key=get_rank, reverse=True)}

    def select_shipped_results(self, name: str, profile: str | None = None) -> Results:
        """Return the recorded runs of an experiment or a row under one profile: `profile`, or else the best ranked.

        An experiment needs a run of every row, except for the one-seed baselines beside rows with several seeds.
        """
        row_ids = resolve_rows(name)
        experiment = EXPERIMENTS[row_ids[0].experiment]
        rows = {row_id.label for row_id in row_ids}
        required_rows = {row for row in rows if not experiment.get_row(row).single_seed} or rows
        candidates = []
        for group, results in self.get_ranked_results(experiment.name).items():
            if not group.is_local and profile in (None, group.profile) and required_rows <= set(results.rows):
                records = [record for record in results.records if record.row in rows]
                candidates.append(replace(results, records=records))
        if candidates:  # the first that has no shortened run, if there is one
            return min(candidates, key=lambda results: any(record.budget < 1 for record in results.records))
        scope = f" at profile {profile!r}" if profile else ""
        raise LookupError(f"The record has no complete set of runs for {name}{scope}. Train it with profile='quick'.")
