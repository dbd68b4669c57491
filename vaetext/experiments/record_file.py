"""A finished run's record, and its file `record.json`, which is verified when it is read."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from vaetext.experiments.grid import RowId
from vaetext.files import wrap_load_errors, write_atomically
from vaetext.networks import Architecture
from vaetext.objectives import KLTarget, Objective
from vaetext.settings import deserialize_config
from vaetext.storage import RECORD_FILE
from vaetext.training import TrainingConfig

PROTOCOL = "paper"
OFF_PROTOCOL = "paper at another budget"  # a budget other than 1 changes the authors' number of epochs
RECORD_FORMAT = 2  # format 1 has no checksum
STORED_KEY_TYPES: dict[str, Any] = {  # in the order of the file
    "name": str,
    "experiment": str,
    "profile": str,
    "seed": int,
    "budget": int | float,
    "settings": dict,
    "row": str,
    "version": int,
    "corpus": dict,
    "weights": int,
    "results": dict,
    "history": list,
    "seconds": dict,
    "made_with": dict,
}


@dataclass(frozen=True)
class CorpusSummary:
    name: str
    fingerprint: str
    note: str  # how the corpus differs from the published one, or empty
    train: int  # the number of training sentences


@dataclass(frozen=True)
class RunRecord:
    """The content of `record.json`. Each field has the name of its key, except `weight_count` ("weights")."""

    name: str
    experiment: str
    profile: str
    seed: int
    budget: float
    settings: dict[str, Any]  # serialized; `objective`, `architecture` and `recipe` deserialize it
    row: str
    version: int
    corpus: CorpusSummary
    weight_count: int
    results: dict[str, Any]  # the measurements on the test set
    history: list[dict[str, Any]]  # one entry per validation; empty if the run only evaluates
    seconds: dict[str, float | None]
    made_with: dict[str, Any]

    @property
    def row_id(self) -> RowId:
        return RowId(self.experiment, self.row)

    @property
    def effective_profile(self) -> str:
        return OFF_PROTOCOL if self.profile == PROTOCOL and self.budget != 1 else self.profile

    @property
    def objective(self) -> Objective:
        return deserialize_config(Objective, self.settings["objective"])

    @property
    def architecture(self) -> Architecture:
        return deserialize_config(Architecture, self.settings["architecture"])

    @property
    def recipe(self) -> TrainingConfig:
        return deserialize_config(TrainingConfig, self.settings["recipe"])

    @property
    def kl_target(self) -> float | None:
        """C, or None if the objective is not `KLTarget`."""
        objective = self.objective
        return objective.c if isinstance(objective, KLTarget) else None

    def get_saved_history_entry(self) -> dict[str, Any]:
        """Return the history entry of the saved weights: the last, unless the recipe has `keep_best`."""
        if not self.history:
            raise ValueError(f"{self.row_id} only evaluates, so it has no trained model.")
        keep_best = self.recipe.keep_best
        return keep_best.select_best_entry(self.history) if keep_best else self.history[-1]

    def to_stored(self) -> dict[str, Any]:
        values = asdict(self) | {"weights": self.weight_count}
        return {key: values[key] for key in STORED_KEY_TYPES}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        values = {key: stored[key] for key in STORED_KEY_TYPES}
        values["weight_count"] = values.pop("weights")
        values["corpus"] = CorpusSummary(**values["corpus"])
        return cls(**values)


def compute_record_checksum(stored: dict[str, Any]) -> int:
    """Hash the values, not the file's bytes, so that git may convert line endings."""
    return zlib.crc32(json.dumps(stored).encode())


def write_record(path: Path, record: RunRecord) -> None:
    """Write `record` with its format and checksum, one key per line."""
    stored = {"format": RECORD_FORMAT} | record.to_stored()
    stored["checksum"] = compute_record_checksum(stored)
    lines = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in stored.items()]
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def validate_stored_record(stored: dict[str, Any]) -> None:
    has_checksum = stored["format"] != 1 or "checksum" in stored
    checked_values = {key: value for key, value in stored.items() if key != "checksum"}
    if has_checksum and stored["checksum"] != compute_record_checksum(checked_values):
        raise ValueError("checksum mismatch")
    for key, expected_type in STORED_KEY_TYPES.items():
        if not isinstance(stored[key], expected_type):
            raise TypeError(f"{key} has type {type(stored[key]).__name__}")
    if missing_keys := {"objective", "architecture", "recipe"} - stored["settings"].keys():
        raise ValueError(f"settings lacks {sorted(missing_keys)}")
    if not all("step" in entry and "rec" in entry for entry in stored["history"]):
        raise ValueError("a history entry lacks step or rec")
    name = stored["name"]
    if not name.startswith(f"{stored['experiment']}-") or f"-{stored['profile']}-{stored['seed']}-" not in name:
        raise ValueError(f"experiment, profile or seed does not match the name {name}")


def read_record(path: Path) -> RunRecord:
    """Return the record in `runs/NAME/record.json` or `runs/NAME.json`, or raise a ValueError that names `path`."""
    with wrap_load_errors(path, "Delete it to make the run again."):
        stored = json.loads(path.read_bytes())
        is_newer_format = stored["format"] > RECORD_FORMAT
        if not is_newer_format:
            validate_stored_record(stored)
            record = RunRecord.from_stored(stored)
    if is_newer_format:
        raise ValueError(f"{path} has format {stored['format']}, which needs a newer vaetext.")
    expected_name = path.parent.name if path.name == RECORD_FILE else path.stem
    if record.name != expected_name:
        raise ValueError(f"{path} is the record of another run, {record.name}. Move it, or restore that name.")
    return record
