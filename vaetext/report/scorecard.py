"""A verdict on every published number, by rules that were fixed before the runs were read."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from vaetext.corpora.toy import TAGS
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.record import RunRecord
from vaetext.experiments.store import PROTOCOL, RunGroup, RunStore
from vaetext.files import get_bundled_directory
from vaetext.objectives import KLTarget
from vaetext.report.tables import (
    COUNT_COLUMNS,
    get_measuring_experiment,
    load_published,
    summarize_cell,
)

CELL_COLUMNS = ["source", "table", "row", "column"]
COLUMNS = [*CELL_COLUMNS, "published", "published_sd", "ours", "ours_sd", "seeds", "profile", "verdict", "note"]
COLUMNS += ["relative_error", "informative"]
SCORED_VERDICTS = ["matches", "better", "worse", "differs"]

LOSSES = ("rec", "rec_signal", "kl")
BLEU = ("bleu2", "bleu4", "bleu2_signal", "bleu4_signal")
PERCENTAGES = ("ophr", "unique", "rule", "structure_match", *TAGS)
FLOORS = dict.fromkeys(LOSSES, 0.1) | dict.fromkeys(COUNT_COLUMNS, 1.0) | dict.fromkeys(BLEU + PERCENTAGES, 0.3)
LOWER_IS_BETTER = ("rec", "rec_signal", "unikl", "invalid_structures")


@dataclass(frozen=True)
class Cell:
    """One published number. `published_sd` is NaN where none is printed."""

    source: str
    table: str
    experiment: str
    row: str
    column: str
    published: float
    published_sd: float

    @property
    def tolerance(self) -> float:
        three_sd = 0 if pd.isna(self.published_sd) else 3 * self.published_sd
        return max(three_sd, 0.03 * abs(self.published), FLOORS.get(self.column, 0))

    @property
    def is_informative(self) -> bool:
        """False if a match would prove nothing: the objective fixes the value, or the tolerance is too wide."""
        row = EXPERIMENTS[self.experiment].rows.get(self.row)
        if self.column == "kl" and row is not None and isinstance(row.objective, KLTarget):
            return False
        widest_tolerance = max(FLOORS.get(self.column, 0), 0.25 * abs(self.published))
        return round(self.tolerance - widest_tolerance, 9) <= 0

    def get_verdict(self, value: float) -> str:
        if round(abs(value - self.published) - self.tolerance, 9) <= 0:
            return "matches"
        is_corpus_statistic = self.experiment == "snli" and self.column in ("entropy", "length")
        if is_corpus_statistic or self.column in ("kl", "signal_dimensions", "active_units"):
            return "differs"  # neither direction is better
        is_lower = value < self.published
        return "better" if is_lower == (self.column in LOWER_IS_BETTER) else "worse"


def get_incomparability_reason(cell: Cell, records: list[RunRecord]) -> str:
    if cell.column == "ppl":
        return "the slides' language model is unknown"
    if cell.row == "test set":
        return "the slides' row cannot be had from the published test pairs"
    is_substitute_corpus = any(record.corpus.note for record in records)
    if cell.experiment == "wiki" and cell.column in LOSSES + BLEU and is_substitute_corpus:
        return "not trained on the dissertation's Wiki text"
    return ""


def list_departures(record: RunRecord) -> list[str]:
    """List how a run's model size, corpus and training length differ from the paper's."""
    departures = []
    if protocol := EXPERIMENTS[record.experiment].setups.get(PROTOCOL):
        architecture = record.architecture
        sizes = ("embedding", "encoder_size", "decoder_size", "latent")
        if any(getattr(architecture, size) < getattr(protocol.architecture, size) for size in sizes):
            departures.append("narrower model")
    if record.corpus.note:
        departures.append(record.corpus.note)
    if record.budget != 1:
        departures.append(f"budget {record.budget:g}")
    return departures


@cache
def read_notes() -> dict[tuple[str, str, float], str]:
    """Map (space-separated run names, column, mean to four decimals) to the note in data/notes.csv."""
    notes = pd.read_csv(get_bundled_directory("data") / "notes.csv").to_dict("records")
    return {(note["runs"], note["column"], round(note["ours"], 4)): note["note"] for note in notes}


def get_note(records: list[RunRecord], column: str, value: float) -> str:
    """Return the note on exactly these runs. A retrained run keeps its name, so `value` must agree too."""
    run_names = " ".join(record.name for record in records)
    return read_notes().get((run_names, column, round(value, 4)), "")


def score_cell(cell: Cell, store: RunStore, group: RunGroup) -> dict[str, Any]:
    """Return the scorecard row of `cell` under `group`. Its verdict is "not run" if the group gives no value."""
    results = store.get_results(get_measuring_experiment(cell.experiment, cell.row, cell.column), group)
    row = vars(cell) | {"row": f"{cell.experiment}/{cell.row}", "informative": "yes" if cell.is_informative else "no"}
    measurement = summarize_cell(results, cell.row, cell.column)
    if not measurement:
        if not results.get_records(cell.row):
            return row | {"verdict": "not run", "note": ""}
        return row | {"profile": group.profile, "verdict": "not run", "note": "undefined for these runs"}

    value = measurement["ours"]
    model_records = store.get_results(cell.experiment, group).get_records(cell.row) or results.get_records(cell.row)
    reason = get_incomparability_reason(cell, model_records)
    verdict = "not comparable" if reason else cell.get_verdict(value)
    notes = [reason]
    if model_records:
        notes += list_departures(model_records[0])
        if group.is_local:
            notes.append("trained here")
        unexplained = "cause unknown" if verdict == "worse" else ""
        notes.append(get_note(results.get_records(cell.row), cell.column, value) or unexplained)
    relative_error = (value - cell.published) / abs(cell.published) if cell.published else None
    note = "; ".join(filter(None, notes))
    return row | measurement | {"verdict": verdict, "note": note, "relative_error": relative_error}


def build_profile_scorecard(store: RunStore, experiments: Collection[str] | None = None) -> pd.DataFrame:
    """Return one row per published number and group of runs, in the order of `RunStore.get_ranked_results`.

    The extra column `group` is the group's label. `experiments` selects the numbers that those experiments measure.
    """
    get_ranked_groups = cache(store.get_ranked_results)
    rows = []
    for fields in load_published().to_dict("records"):
        cell = Cell(**{str(key): value for key, value in fields.items()})
        experiment = get_measuring_experiment(cell.experiment, cell.row, cell.column)
        if experiments is not None and experiment not in experiments:
            continue
        scored_rows = []
        for group in get_ranked_groups(experiment):
            row = score_cell(cell, store, group)
            if row.get("profile") == group.profile:
                scored_rows.append(row | {"group": group.label})
        if not scored_rows:  # the number has no run, or is computed without one
            row = score_cell(cell, store, RunGroup(PROTOCOL))
            scored_rows.append(row | {"group": row.get("profile", "no run")})
        rows += scored_rows
    scorecard = pd.DataFrame(rows, columns=[*COLUMNS, "group"])
    return scorecard.astype({"ours": "float", "ours_sd": "float", "relative_error": "float", "seeds": "Int64"})


def select_leading_rows(profile_scorecard: pd.DataFrame) -> pd.DataFrame:
    """Return the scorecard proper: one row per published number, from `paper` runs wherever they exist."""
    return profile_scorecard.drop_duplicates(CELL_COLUMNS, ignore_index=True)[COLUMNS]


def count_verdicts(profile_scorecard: pd.DataFrame) -> pd.DataFrame:
    """Count the verdicts of the informative, comparable numbers, for each group and table and for all tables."""
    is_counted = (profile_scorecard["informative"] == "yes") & profile_scorecard["verdict"].isin(SCORED_VERDICTS)
    counted = profile_scorecard[is_counted]
    rows = []
    for group, group_rows in counted.groupby("group"):
        for table, table_rows in [*group_rows.groupby("table", sort=False), ("all", group_rows)]:
            counts = {verdict: int((table_rows["verdict"] == verdict).sum()) for verdict in SCORED_VERDICTS}
            rows.append({"group": group, "table": table, **counts, "total": len(table_rows)})
    totals = pd.DataFrame(rows, columns=["group", "table", *SCORED_VERDICTS, "total"])
    return totals.sort_values("group", key=lambda labels: labels != PROTOCOL, kind="stable", ignore_index=True)


@dataclass(frozen=True)
class Headline:
    """Counts of informative, comparable numbers. `better` is not a replication, so it is no match."""

    match_count: int
    protocol_count: int  # the numbers whose row has a `paper` run
    untested_count: int  # the numbers whose row has none

    def __str__(self) -> str:
        return (
            f"On the papers' protocol, {self.match_count} of {self.protocol_count} informative numbers match; "
            f"{self.untested_count} more have no run on the protocol."
        )


def select_counted_rows(scorecard: pd.DataFrame) -> pd.DataFrame:
    """Return the informative, comparable rows, except the numbers that are computed without a run."""
    return scorecard.query("informative == 'yes' and verdict != 'not comparable' and profile != 'computed'")


def compute_headline(scorecard: pd.DataFrame) -> Headline:
    """Count the rows of `select_leading_rows`."""
    counted = select_counted_rows(scorecard)
    on_protocol = counted[counted["profile"] == PROTOCOL]
    match_count = int((on_protocol["verdict"] == "matches").sum())
    return Headline(match_count, len(on_protocol), len(counted) - len(on_protocol))


def compare_groups(profile_scorecard: pd.DataFrame) -> pd.DataFrame:
    """Return one row per published number, with the value and verdict of each group in a column of its own."""
    measured_rows = profile_scorecard.dropna(subset="ours").set_index(["row", "column"])
    texts = measured_rows["ours"].map("{:z.2f}".format) + " " + measured_rows["verdict"]
    table = measured_rows.loc[~measured_rows.index.duplicated(), ["published", "informative"]]
    for group in sorted(measured_rows["group"].unique(), key=lambda label: label != PROTOCOL):
        group_texts = texts[measured_rows["group"] == group]
        table[group] = group_texts[~group_texts.index.duplicated()].reindex(table.index, fill_value="")
    return table
