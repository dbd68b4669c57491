"""The `@claim` decorator, and the view of the runs that a claim's test receives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.record import Results, RunRecord
from vaetext.experiments.store import RunGroup, RunStore
from vaetext.report.tables import format_count

OWN_SOURCE = "vaetext"  # of a prediction of our own
Finding = tuple[str, Any]  # the evidence, and whether the claim holds: None if the runs contain nothing to test


class MissingRunError(LookupError):
    """A test requested a row that has no run in its group."""


class Runs:
    """The runs of one `RunGroup`, so that no test can mix profiles. Rows are named as in "toy2/C=16"."""

    def __init__(self, store: RunStore, group: RunGroup) -> None:
        self.group = group
        self.seed_counts: set[int] = set()  # of everything that the test has read
        self._store = store
        self._remarks: list[str] = []

    def get_results(self, experiment: str) -> Results:
        """Return a whole experiment. Raise `MissingRunError` unless every row has a run."""
        results = self._store.get_results(experiment, self.group)
        for row in EXPERIMENTS[experiment].rows:
            if row not in results.rows:
                raise MissingRunError(f"{experiment}/{row}")
        self._track_records(max(map(results.get_records, results.rows), key=len))
        return results

    def get_records(self, name: str) -> list[RunRecord]:
        """Return one record per seed."""
        records = self._find_records(name)
        if not records:
            raise MissingRunError(name)
        self._track_records(records)
        return records

    def get_metrics(self, name: str) -> list[dict[str, Any]]:
        """Return the test-set results of each seed."""
        return [record.results for record in self.get_records(name)]

    def get_values(self, name: str, key: str) -> np.ndarray:
        experiment, row = name.split("/", 1)
        return Results(experiment, self.group.profile, self.get_records(name)).get_values(row, key)

    def get_mean(self, name: str, key: str) -> float:
        return float(self.get_values(name, key).mean())

    def select_experiments(self, required_rows: Mapping[str, Iterable[str]]) -> list[str]:
        """Return the experiments that have a run of each of their `required_rows`, and note the others in the basis."""
        complete = [name for name, rows in required_rows.items() if all(map(self._find_records, rows))]
        incomplete = [name for name in required_rows if name not in complete]
        if not complete:
            raise MissingRunError(f"every required row of {' or '.join(incomplete)}")
        if len(required_rows) > 1:
            self._remarks.append(f"rests on {', '.join(complete)}")
        if incomplete:
            self._remarks.append(f"not tested on {', '.join(incomplete)}")
        return complete

    def describe_basis(self) -> str:
        """Describe the profile, seeds, tables and corpora of what the test has read."""
        seeds = format_count(max(self.seed_counts), "seed")
        if len(self.seed_counts) > 1:
            seeds = f"{min(self.seed_counts)}-{seeds}"
        return "; ".join([f"{self.group.label}, {seeds}", *dict.fromkeys(self._remarks)])

    def _find_records(self, name: str) -> list[RunRecord]:
        experiment, row = name.split("/", 1)
        return self._store.get_results(experiment, self.group).get_records(row)

    def _track_records(self, records: list[RunRecord]) -> None:
        self.seed_counts.add(len(records))
        corpus = records[0].corpus
        if corpus.note:
            self._remarks.append(f"{corpus.name}: {corpus.note}")


@dataclass(frozen=True)
class Claim:
    source: str  # "dissertation", "swae" or `OWN_SOURCE`
    text: str
    notebooks: tuple[str, ...]
    test: Callable[[Runs], Finding]


def claim[Test: Callable[..., Finding]](
    source: str, text: str, *notebooks: str, **arguments: Any
) -> Callable[[Test], Test]:
    """Mark a function of `Runs` as a claim's test. Stack the decorator to apply one test with different `arguments`."""

    def attach_claim(test: Test) -> Test:
        vars(test).setdefault("claims", []).append(Claim(source, text, notebooks, partial(test, **arguments)))
        return test

    return attach_claim


own_claim = partial(claim, OWN_SOURCE)


def format_series(values: Iterable[float], digits: int = 1) -> str:
    return " → ".join(f"{value:.{digits}f}" for value in values)


def format_list(values: Iterable[float], digits: int = 2) -> str:
    return ", ".join(f"{value:z.{digits}f}" for value in values)


def format_mapping(values: Mapping[str, float], digits: int = 1) -> str:
    return ", ".join(f"{name}: {value:z.{digits}f}" for name, value in values.items())
