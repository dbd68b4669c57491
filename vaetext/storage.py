"""Model files (safetensors, with a JSON description in the header) and the directories that hold them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vaetext.files import delete_temporary_files, wrap_load_errors, write_atomically
from vaetext.locks import lock_directory
from vaetext.objectives import Objective
from vaetext.settings import deserialize_config, serialize_config
from vaetext.training.checkpoint import compute_checksum, is_checkpoint, read_metadata

FORMAT_VERSION = 2  # adds tokenizers; a model that needs none of them is still written in format 1
FORMAT_1_TOKENIZERS = ("english", "cbt", "snli", "dailydialog", "any_script")
MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
FIT_SETTINGS_FILE = "fit.json"  # the settings that `fit` trains with in a directory
FIT_KEYS = {"text", "objective", "architecture", "recipe", "seed", "start"}
RECORD_FILE = "record.json"


def serialize_model(description: dict[str, Any], weights: dict[str, Tensor], dtype: torch.dtype) -> bytes:
    """Return the content of a model file, with a format version and a checksum added to `description`."""
    # On a GPU an LSTM's weights are views of one buffer, which safetensors refuses, so they are copied.
    copies = {name: weight.to("cpu", dtype, copy=True) for name, weight in weights.items()}
    is_format_1 = description["vocabulary"]["rule"] in FORMAT_1_TOKENIZERS  # both sides share their tokenizer
    description = {"format": 1 if is_format_1 else FORMAT_VERSION} | description
    description["checksum"] = compute_checksum(json.dumps(description), copies)
    return safetensors.torch.save(copies, {"vaetext": json.dumps(description)})


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the description and the weights, after verifying their checksum."""
    if not path.is_file():
        hint = (
            " Its training is unfinished: call fit again to resume."
            if path.with_name(FIT_SETTINGS_FILE).exists()
            else ""
        )
        raise FileNotFoundError(f"There is no saved model in {path.parent}: it has no {MODEL_FILE}.{hint}")
    with wrap_load_errors(path), safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["vaetext"])
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_newer = description["format"] > FORMAT_VERSION
        if not is_newer and description.pop("checksum") != compute_checksum(json.dumps(description), weights):
            raise ValueError("checksum mismatch")
    if is_newer:
        raise ValueError(f"{path} has format {description['format']}, which needs a newer vaetext than this one.")
    return description, weights


def is_model_file(path: Path) -> bool:
    return "vaetext" in read_metadata(path)


def normalize_objective(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of a user's objective that older files omit. A class that is not imported is left as stored."""
    with suppress(LookupError, TypeError, ValueError):
        return serialize_config(deserialize_config(Objective, stored))
    return stored


def verify_model_file(path: Path, settings: dict[str, Any], history: list[dict[str, Any]] | None = None) -> None:
    """Raise ValueError unless `path` is intact, and was trained with `settings` and, if given, `history`."""
    description, _ = read_model_file(path)
    matches = {
        "architecture": description["architecture"] == settings["architecture"],
        "objective": normalize_objective(description["objective"]) == normalize_objective(settings["objective"]),
        "history": history is None or description["history"] == history,
    }
    if differing := [key for key, is_equal in matches.items() if not is_equal]:
        raise ValueError(f"{path} is from another run: it differs in {', '.join(differing)}. Move it to train again.")


def check_replaceable(directory: Path, content: bytes) -> None:
    """Raise FileExistsError unless the model file in `directory` may be written with `content`."""
    path = directory / MODEL_FILE
    if path.is_file() and path.read_bytes() == content:
        return
    if path.exists() and not is_model_file(path):
        raise FileExistsError(f"{path} exists and is not a readable vaetext model. Save to another directory.")
    is_finished_run = (directory / RECORD_FILE).exists() and path.exists()
    if is_finished_run or (directory / FIT_SETTINGS_FILE).exists() or is_checkpoint(directory / CHECKPOINT_FILE):
        raise FileExistsError(f"{directory} is the training directory of another model. Save to another directory.")


def read_fit_settings(path: Path) -> dict[str, Any]:
    with wrap_load_errors(path, "Choose another `out`."):
        settings = json.loads(path.read_bytes())
        if missing := FIT_KEYS - settings.keys():
            raise ValueError(f"missing keys {sorted(missing)}")
    return settings | {"objective": normalize_objective(settings["objective"])}


def read_started_settings(directory: Path) -> dict[str, Any]:
    """Return the settings that `fit` has trained with in `directory`, or {} if it has written no weights there."""
    has_weights = (directory / MODEL_FILE).exists() or (directory / CHECKPOINT_FILE).exists()
    path = directory / FIT_SETTINGS_FILE
    return read_fit_settings(path) if has_weights and path.exists() else {}


def register_fit_settings(directory: Path, settings: dict[str, Any]) -> None:
    """Write `fit.json`, or raise if `directory` holds a model or checkpoint that `settings` did not produce."""
    stored = read_fit_settings(directory / FIT_SETTINGS_FILE) if (directory / FIT_SETTINGS_FILE).exists() else {}
    if not (directory / MODEL_FILE).exists() and not (directory / CHECKPOINT_FILE).exists():
        write_atomically(directory / FIT_SETTINGS_FILE, json.dumps(settings, indent=1))
    elif stored != settings:
        differing = ", ".join(key for key in settings | stored if stored.get(key) != settings.get(key))
        reason = f"differs from this one in: {differing}" if stored else "`fit` did not train there"
        raise FileExistsError(f"{directory} holds a model that {reason}. Choose another `out`, or delete it.")


@contextmanager
def lock_output_directory(directory: Path, settings: dict[str, Any], log: Callable[[str], None]) -> Iterator[None]:
    """Lock `directory` against other processes, and check that its contents came from `settings`."""
    with lock_directory(directory, log):
        register_fit_settings(directory, settings)
        delete_temporary_files(directory, MODEL_FILE, CHECKPOINT_FILE, FIT_SETTINGS_FILE)
        yield
