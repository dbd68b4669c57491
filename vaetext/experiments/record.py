"""Reading finished runs, and the record: the runs and weights that ship with the project."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch

from vaetext.experiments.catalogue import EXPERIMENTS, is_listed_row
from vaetext.experiments.grid import SEED_COUNTS, VERSION, RowId, plan_run
from vaetext.experiments.record_file import OFF_PROTOCOL, PROTOCOL, RunRecord, read_record
from vaetext.files import get_bundled_directory, write_atomically
from vaetext.model import Model, load
from vaetext.storage import MODEL_FILE, RECORD_FILE, check_replaceable, is_model_file, verify_model_file

RUN_NAME_PATTERN = "*-*-*-[0-9]*-" + "[0-9a-f]" * 10

# The rows whose best run's weights ship, for the notebooks' live cells, each with its profile.
SHIPPED = {f"{name}/{row}": "full" for name in ("toy1", "toy2") for row in EXPERIMENTS[name].rows}
SHIPPED |= {f"toy2_wasserstein/{row}": "full" for row in ("WAE-S λ=0", "WAE-S λ=0.01", "noise, even start")}
SHIPPED |= {"cbt64/C=15": "quick", "remedies/default": "full"}
# In these experiments a row's `paper` weights replace the above once they are recorded. CBT's are too large to ship.
PROTOCOL_WEIGHT_EXPERIMENTS = ("toy1", "toy2")
SHIPPED_BESIDE_PROTOCOL = ("toy2/C=16",)  # notebook 07's live cell needs the `full` model that its probes read

RecordKey = tuple[RowId, str, int]  # row, profile and seed: the record holds one run for each


@dataclass(frozen=True)
class Results:
    """The records of one experiment under one profile, ordered by row and then by seed."""

    experiment: str
    profile: str
    records: list[RunRecord]

    @classmethod
    def from_records(cls, records: Iterable[RunRecord], experiment: str, profile: str) -> Self:
        """Select the records of `experiment` whose effective profile is `profile`. Of equal names, the last is kept."""
        distinct = {record.name: record for record in records if record.experiment == experiment}
        selected = [record for record in distinct.values() if record.effective_profile == profile]
        labels = EXPERIMENTS[experiment].merge_labels(record.row for record in selected)
        selected.sort(key=lambda record: (labels.index(record.row), record.seed))
        return cls(experiment, profile, selected)

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(record.row for record in self.records))

    @property
    def extra_rows(self) -> list[str]:
        """The rows that the experiment does not list."""
        return [row for row in self.rows if row not in EXPERIMENTS[self.experiment].rows]

    def get_records(self, row: str) -> list[RunRecord]:
        """Return one record per seed."""
        return [record for record in self.records if record.row == row]

    def get_values(self, row: str, key: str) -> np.ndarray:
        """Return a test result per seed, NaN where undefined. `key` may be a dotted path: "from_mean.bleu2"."""
        values = []
        for record in self.get_records(row):
            path = [key] if key in record.results else key.split(".")
            values.append(reduce(getitem, path, record.results))
        return np.array(values, float)

    def get_best_record(self, row: str) -> RunRecord:
        """Return the run whose saved weights have the lowest reconstruction loss on validation data."""
        return min(self.get_records(row), key=lambda record: record.get_saved_history_entry()["rec"])

    def to_frame(self) -> pd.DataFrame:
        """Return one line per run: its row, its seed and its test results."""
        return pd.DataFrame([{"row": record.row, "seed": record.seed, **record.results} for record in self.records])

    def to_history_frame(self) -> pd.DataFrame:
        """Return one line per validation of each run."""
        lines = []
        for record in self.records:
            lines += [{"row": record.row, "seed": record.seed, **entry} for entry in record.history]
        return pd.DataFrame(lines)


def load_finished_records(runs_directory: Path) -> list[RunRecord]:
    return [read_record(path) for path in sorted(runs_directory.glob(f"*/{RECORD_FILE}"))]


def load_recorded_results(name: str, profile: str) -> Results:
    """Return the recorded runs of an experiment or a row under `profile`, which may be none."""
    experiment, _, row = name.partition("/")
    stored_profile = PROTOCOL if profile == OFF_PROTOCOL else profile
    paths = get_bundled_directory("data").glob(f"runs/{experiment}-*-{stored_profile}-[0-9]*-*.json")
    records = [record for record in map(read_record, paths) if is_listed_row(record.row_id) and row in ("", record.row)]
    return Results.from_records(records, experiment, profile)


def get_models_directory() -> Path:
    return get_bundled_directory("data") / "models"


def list_shipped_runs() -> list[RunRecord]:
    """Return the records of the runs whose weights ship."""
    paths = sorted(get_bundled_directory("data").glob(f"runs/{RUN_NAME_PATTERN}.json"))
    models_directory = get_models_directory()
    return [read_record(path) for path in paths if (models_directory / path.stem / MODEL_FILE).exists()]


def load_shipped_record(name: str, profile: str | None = None) -> RunRecord:
    """Return the record of a row's ("toy2/C=16") shipped weights: under `profile`, or else the most faithful one."""
    records = list_shipped_runs()
    records_by_profile = {record.profile: record for record in records if str(record.row_id) == name}
    for candidate in [profile] if profile else reversed(SEED_COUNTS):
        if candidate in records_by_profile:
            return records_by_profile[candidate]
    available = ", ".join(f"{record.row_id} ({record.profile})" for record in records)
    raise ValueError(f"No weights ship for {name!r} at {profile or 'any profile'}, only for {available}.")


def load_shipped_model(name: str, profile: str | None = None) -> Model:
    return load(get_models_directory() / load_shipped_record(name, profile).name)


def add_to_record(runs_directory: Path, log: Callable[[str], None] = print) -> list[str]:
    """Copy finished runs into the record, and return their names. Everything is verified before the first write.

    Of the runs of one row, profile and seed, the newest with the largest budget is kept.
    A run needs its model file only if its weights ship. `log` receives each skipped run and removed file.
    """
    records_directory = get_bundled_directory("data") / "runs"
    models_directory = get_models_directory()
    existing = [read_record(path) for path in sorted(records_directory.glob(f"{RUN_NAME_PATTERN}.json"))]
    added = _select_new_records(runs_directory, existing, log)
    merged = {_get_record_key(record): record for record in existing} | added
    shipped_records = _select_shipped_records(list(merged.values()), [runs_directory, models_directory])
    model_files = {record.name: _export_model(record, runs_directory, models_directory) for record in shipped_records}

    for name, content in model_files.items():
        write_atomically(models_directory / name / MODEL_FILE, content)
    for record in added.values():
        content = (runs_directory / record.name / RECORD_FILE).read_bytes()
        write_atomically(records_directory / f"{record.name}.json", content)
    for record in existing:
        model_path = models_directory / record.name / MODEL_FILE
        if record.name not in model_files and is_model_file(model_path):
            model_path.unlink()
            log(f"Removed {model_path}")
            if not any(model_path.parent.iterdir()):
                model_path.parent.rmdir()
        if merged[_get_record_key(record)].name != record.name:
            record_path = records_directory / f"{record.name}.json"
            record_path.unlink()
            log(f"Removed {record_path}")
    return [record.name for record in added.values()]


def _get_record_key(record: RunRecord) -> RecordKey:
    return record.row_id, record.profile, record.seed


def _matches_grid(record: RunRecord) -> bool:
    """Return whether the record's row is listed, and has the same version and settings today."""
    if not is_listed_row(record.row_id):
        return False
    run = plan_run(EXPERIMENTS, record.experiment, record.row, record.profile, record.seed, record.budget)
    return record.version == VERSION and record.settings == run.settings


def _select_new_records(
    runs_directory: Path, existing: list[RunRecord], log: Callable[[str], None]
) -> dict[RecordKey, RunRecord]:
    """Return the records in `runs_directory` that enter the record."""
    candidates = []
    for record in load_finished_records(runs_directory):
        if record.profile == "smoke":
            log(f"Skipped {record.name}: its profile is smoke")
        elif not _matches_grid(record):
            log(f"Skipped {record.name}: {record.experiment} lists no row {record.row!r} with these settings")
        else:
            candidates.append(record)
    candidates.sort(key=lambda record: (runs_directory / record.name / RECORD_FILE).stat().st_mtime)

    complete_rows = {record.row_id for record in [*existing, *candidates] if record.budget >= 1}
    budgets = {_get_record_key(record): record.budget for record in existing}
    selected = {}
    for record in candidates:
        key = _get_record_key(record)
        is_shortened_duplicate = record.budget < 1 and record.row_id in complete_rows
        if is_shortened_duplicate or record.budget < budgets.get(key, 0):
            log(f"Skipped {record.name}: its row has a run with a larger budget than {record.budget:g}")
        else:
            selected[key] = record
            budgets[key] = record.budget
    return selected


def _select_shipped_records(records: list[RunRecord], weight_directories: list[Path]) -> list[RunRecord]:
    """Return the best run of each row of `SHIPPED` that `records` has, and of its `paper` runs if it is a toy's."""
    # Some `paper` runs were recorded without their weights, so the best is chosen among those that have them.
    names_with_weights = {path.parent.name for root in weight_directories for path in root.glob(f"*/{MODEL_FILE}")}
    records_with_weights = [record for record in records if record.name in names_with_weights]
    selected = []
    for name, profile in SHIPPED.items():
        row_id = RowId.parse(name)
        protocol_results = Results.from_records(records_with_weights, row_id.experiment, PROTOCOL)
        if row_id.experiment in PROTOCOL_WEIGHT_EXPERIMENTS and row_id.label in protocol_results.rows:
            selected.append(protocol_results.get_best_record(row_id.label))
            if name not in SHIPPED_BESIDE_PROTOCOL:
                continue
        results = Results.from_records(records, row_id.experiment, profile)
        if row_id.label in results.rows:
            selected.append(results.get_best_record(row_id.label))
    return selected


def _export_model(record: RunRecord, runs_directory: Path, models_directory: Path) -> bytes:
    """Return the verified content of the run's shipped model file, from `runs_directory` or `models_directory`."""
    candidate_paths = [directory / record.name / MODEL_FILE for directory in (runs_directory, models_directory)]
    path = next(filter(Path.exists, candidate_paths), None)
    if path is None:
        raise FileNotFoundError(
            f"Nothing was recorded: {record.name} would be the best run of {record.row_id}, but its weights are not "
            f"in {runs_directory}. Train every seed of {record.row_id} at {record.profile} there first."
        )
    verify_model_file(path, record.settings, record.history)
    content = load(path).to_bytes(torch.float16)  # half precision keeps a clone small
    check_replaceable(models_directory / record.name, content)
    return content
