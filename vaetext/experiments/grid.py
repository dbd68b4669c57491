"""The types that define experiments: an experiment has rows, and a row, a profile and a seed make a run."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from vaetext import corpora
from vaetext.corpora import Corpus
from vaetext.corpora.pretrained import TINY_MODEL
from vaetext.fitting import FitPlan
from vaetext.model import Model
from vaetext.networks import Architecture
from vaetext.objectives import Objective
from vaetext.settings import hash_config, serialize_config
from vaetext.training import TrainingConfig

VERSION = 1  # increment when a change to the code alters results, so that no old run is reused
SEED_COUNTS = {"smoke": 1, "quick": 1, "full": 3, "paper": 3}  # the profiles that train, by ascending fidelity


@dataclass(frozen=True)
class RowId:
    """One row of one experiment. Its text form is "experiment/label"."""

    experiment: str
    label: str

    @classmethod
    def parse(cls, name: str) -> Self:
        experiment, label = name.split("/", 1)
        return cls(experiment, label)

    def __str__(self) -> str:
        return f"{self.experiment}/{self.label}"


class EvaluationContext(NamedTuple):
    """The argument of a measurement."""

    trained_model: Model | None  # None if the row sets `evaluate_only`
    corpus: Corpus
    parents: dict[str, Model]  # the models of the rows that this row depends on, by "experiment/label"
    run: "Run"

    @property
    def model(self) -> Model:
        if self.trained_model is None:
            raise ValueError(f"{self.run.experiment}/{self.run.label} sets evaluate_only, so it has no model.")
        return self.trained_model


Measure = Callable[[EvaluationContext], dict[str, Any]]  # a module-level function that returns JSON values or tensors


class Setup(NamedTuple):
    architecture: Architecture
    recipe: TrainingConfig


def create_own_setups(
    base: Setup, sentence_count: int | None, validation_count: int = 10, **changes: Any
) -> dict[str, Setup]:
    """Return the setups of an experiment that is in neither paper: the same one, with `changes` to its architecture."""
    architecture = replace(base.architecture, **changes)
    recipe = replace(
        base.recipe, sentence_count=sentence_count, validation_count=validation_count, validation_size=2048
    )
    return dict.fromkeys(("quick", "full"), Setup(architecture, recipe))


@dataclass(frozen=True)
class Override:
    """One profile's changes to a row."""

    objective: Objective | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """One model of a table. Other rows are named "experiment/label", and are taken at the same profile and seed."""

    objective: Objective
    architecture: Mapping[str, Any] = field(default_factory=dict)  # changes to the experiment's setup
    recipe: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Override] = field(default_factory=dict)  # by profile
    single_seed: bool = False  # under every profile
    evaluate_only: bool = False  # the run has no model: its measurement reads only the corpus and the parents
    measure: Measure | None = None  # replaces the experiment's
    validation_measure: Measure | None = None  # replaces the experiment's
    start: Mapping[str, float] = field(default_factory=dict)  # initialize to this weighted sum of other rows' weights
    encoder_of: str = ""  # initialize the encoder from this row
    samples_of: str = ""  # train on sentences sampled from this row's model
    uses: tuple[str, ...] = ()  # rows whose models the measurement needs

    @property
    def parent_names(self) -> list[str]:
        return [name for name in (*self.start, self.encoder_of, self.samples_of, *self.uses) if name]


def format_label(parameter: str, value: float) -> str:
    """Return the canonical label of a row with one parameter: "C=12" for both 12 and 12.0."""
    return f"{parameter}={value}".removesuffix(".0")


def parse_label(label: str) -> tuple[str, float]:
    """Invert `format_label`. The value is NaN if `label` does not end in "=" and a number."""
    parameter, _, text = label.rpartition("=")
    try:
        value = float(text)
    except ValueError:
        return parameter, math.nan
    return parameter, int(value) if value.is_integer() else value


@dataclass(frozen=True)
class Experiment:
    """The rows of a table. `measure` scores a finished run; `validation_measure` adds to each entry of its history."""

    name: str
    corpus: str
    rows: Mapping[str, Row]  # the listed rows, by label
    setups: Mapping[str, Setup]  # "quick" and "full", and "paper" if a paper specifies a protocol
    measure: Measure
    validation_measure: Measure | None = None
    # By parameter: with {"C": create_row}, an unlisted label "C=12" selects `create_row(12)`.
    row_factories: Mapping[str, Callable[[float], Row]] = field(default_factory=dict)

    def normalize_label(self, label: str) -> str:
        """Return the canonical form of `label`, or raise ValueError if it selects no row."""
        if label in self.rows:
            return label
        parameter, value = parse_label(label)
        if parameter in self.row_factories and 0 <= value < math.inf:
            return format_label(parameter, value)
        choices = [*self.rows, *(f"{parameter}=<any number ≥ 0>" for parameter in self.row_factories)]
        raise ValueError(f"{self.name} has no row {label!r}: choose from {', '.join(choices)}.")

    def get_row(self, label: str) -> Row:
        label = self.normalize_label(label)
        if label in self.rows:
            return self.rows[label]
        parameter, value = parse_label(label)
        return self.row_factories[parameter](value)

    def merge_labels(self, extra_labels: Iterable[str]) -> list[str]:
        """Return the listed labels with the other `extra_labels`, each in the order of its parameter's values."""
        labels = list(self.rows)
        for extra_label in set(extra_labels) - set(labels):
            parameter, value = parse_label(extra_label)
            indexes = [index for index, label in enumerate(labels) if parse_label(label)[0] == parameter]
            smaller_count = sum(parse_label(labels[index])[1] < value for index in indexes)
            labels.insert(min(indexes, default=len(labels)) + smaller_count, extra_label)
        return labels


def create_rows(parameter: str, create_row: Callable[[float], Row], values: Iterable[float]) -> dict[str, Row]:
    """Return listed rows from the factory that also makes the experiment's unlisted ones."""
    return {format_label(parameter, value): create_row(value) for value in values}


@dataclass(frozen=True)
class Run:
    """All that is needed to train and measure one model."""

    experiment: str
    label: str
    profile: str
    seed: int
    budget: float
    corpus: str
    row: Row  # with the profile's objective and the experiment's measurements filled in
    setup: Setup
    parents: Mapping[str, "Run"]
    fit_plan: FitPlan | None = None  # in a sweep, it gives the corpus and creates the model and its trainer

    def open_corpus(self) -> Corpus:
        if self.fit_plan:
            return self.fit_plan.corpus
        return corpora.corpus(self.corpus, small=self.profile == "smoke")

    @property
    def settings(self) -> dict[str, Any]:
        """All that determines the result, except for the corpus's content and the seed."""
        configs = {
            "objective": serialize_config(self.row.objective),
            "architecture": serialize_config(self.setup.architecture),
            "recipe": serialize_config(self.setup.recipe),
        }
        dependencies = {
            "start": dict(self.row.start),
            "samples_of": self.row.samples_of,
            "uses": list(self.row.uses),
            "encoder_of": self.row.encoder_of,
        }
        return configs | {key: value for key, value in dependencies.items() if value}

    @property
    def name(self) -> str:
        """The name of the run's directory. It changes with the settings, the corpus, the parents and `VERSION`."""
        parent_names = [parent.name for parent in self.parents.values()]
        config_hash = hash_config([VERSION, self.settings, self.open_corpus().fingerprint, parent_names])
        slug = re.sub(r"[^a-z0-9.]+", "_", self.label.lower()).strip("_")
        return f"{self.experiment}-{slug}-{self.profile}-{self.seed}-{config_hash}"


def shrink_for_smoke(setup: Setup) -> Setup:
    architecture = replace(setup.architecture, embedding=8, encoder_size=16, decoder_size=16)
    if architecture.pretrained_encoder:
        architecture = replace(architecture, pretrained_encoder=TINY_MODEL)
    if architecture.pretrained_decoder:
        architecture = replace(architecture, pretrained_decoder=TINY_MODEL)
    recipe = replace(setup.recipe, batch_size=32, validation_count=2, validation_size=64)
    if recipe.sentence_count is not None:
        recipe = replace(recipe, sentence_count=min(recipe.sentence_count, 128))
    return Setup(architecture, recipe)


def plan_run(
    experiments: Mapping[str, Experiment], name: str, label: str, profile: str, seed: int, budget: float
) -> Run:
    """Return the run of row `label` of experiment `name`, with the runs that it depends on."""
    experiment = experiments[name]
    row = experiment.get_row(label)
    base_profile = "quick" if profile == "smoke" else profile
    base_setup = experiment.setups.get(base_profile, experiment.setups["full"])
    override = row.overrides.get(base_profile, Override())

    architecture = replace(base_setup.architecture, **row.architecture)
    recipe = replace(base_setup.recipe, **{**row.recipe, **override.recipe})
    if profile == "smoke":
        architecture, recipe = shrink_for_smoke(Setup(architecture, recipe))
    setup = Setup(architecture, recipe.scale_duration(budget))
    row = replace(
        row,
        objective=override.objective or row.objective,
        measure=row.measure or experiment.measure,
        validation_measure=row.validation_measure or experiment.validation_measure,
    )

    if row.single_seed:
        seed = 0
    parents = {}
    for parent_name in row.parent_names:
        parent = RowId.parse(parent_name)
        parents[parent_name] = plan_run(experiments, parent.experiment, parent.label, profile, seed, budget)
    return Run(name, label, profile, seed, budget, experiment.corpus, row, setup, parents)
