"""A notebook's parameters, read from its namespace and validated before anything trains."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from vaetext.experiments.catalogue import is_listed_row, resolve_rows
from vaetext.experiments.grid import SEED_COUNTS, RowId

PROFILES = ("recorded", *SEED_COUNTS)
INJECTED_CELL_HEADER = "# Parameters\n"  # how papermill starts the cell that it inserts


@dataclass(frozen=True)
class NotebookParameters:
    profile: str = "recorded"
    out: str | Path | None = None
    seeds: int | None = None
    device: str = "auto"
    budget: float = 1.0
    extra_rows: str | Sequence[str] = ()  # "experiment/row" names; a string separates them with commas
    extra_profile: str | None = None  # trains `extra_rows`; by default `profile`, or "quick" in place of "recorded"

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise ValueError(f"Unknown profile {self.profile!r}: choose from {', '.join(PROFILES)}.")
        if self.seeds is not None and (type(self.seeds) is not int or self.seeds < 1):
            raise ValueError(f"seeds is the number of seeds to train: expected an integer ≥ 1, got {self.seeds!r}.")
        if type(self.budget) not in (int, float) or not 0 < self.budget < math.inf:
            raise ValueError(f"budget is a factor on training length: expected a number > 0, got {self.budget!r}.")
        if self.extra_profile not in (None, *SEED_COUNTS):
            raise ValueError(f"Unknown extra_profile {self.extra_profile!r}: choose from {', '.join(SEED_COUNTS)}.")

    def resolve_extra_profile(self) -> str:
        return self.extra_profile or ("quick" if self.profile == "recorded" else self.profile)

    def resolve_extra_rows(self) -> list[RowId]:
        """Return the distinct rows of `extra_rows` that their experiment does not list already."""
        names = self.extra_rows.split(",") if isinstance(self.extra_rows, str) else self.extra_rows
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) and "/" in name for name in names):
            raise ValueError(f"extra_rows: expected names such as ['toy2/C=12'], got {self.extra_rows!r}.")
        row_ids = [row_id for name in names for row_id in resolve_rows(name.strip())]
        return [row_id for row_id in dict.fromkeys(row_ids) if not is_listed_row(row_id)]

    @classmethod
    def from_namespace(cls, namespace: Mapping[str, Any]) -> Self:
        """Read the fields from a notebook's `globals()`, or from a plain mapping of parameters.

        A `text` turns `recorded` into `quick`, since nothing is recorded about the reader's text. In a notebook it
        counts only if the parameters cell declares it.
        """
        declared_names = set(namespace)
        if "_ih" in namespace:  # IPython's list of the executed cells
            declared_names = set(find_declared_names(namespace["_ih"]))
            validate_injected_names(namespace["_ih"])
        parameters = cls(**{field.name: namespace[field.name] for field in fields(cls) if field.name in namespace})
        has_text = "text" in declared_names and namespace.get("text") is not None
        if has_text and parameters.profile == "recorded":
            return replace(parameters, profile="quick")
        return parameters


def find_assigned_names(cell: str) -> list[str]:
    return re.findall(r"^(\w+) *[:=]", cell, re.MULTILINE)


def find_declared_names(cells: list[str]) -> list[str]:
    """Return the names that the parameters cell assigns: the author's cell that assigns `profile`."""
    names = []
    for cell in cells:
        assigned_names = find_assigned_names(cell)
        if "profile" in assigned_names and not cell.startswith(INJECTED_CELL_HEADER):
            names += assigned_names
    return names


def validate_injected_names(cells: list[str]) -> None:
    """Raise if papermill injected a name that no earlier cell assigns. papermill itself only warns."""
    for index, cell in enumerate(cells):
        known_names = find_assigned_names("\n".join(cells[:index]))
        if known_names and cell.startswith(INJECTED_CELL_HEADER):
            for name in find_assigned_names(cell):
                if name not in known_names:
                    raise ValueError(f"Unknown parameter {name!r}: this notebook takes {', '.join(known_names)}.")
