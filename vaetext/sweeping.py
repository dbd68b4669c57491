"""`sweep`: the dissertation's study on a user's text, with one model of `fit` for each objective and seed."""

import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from vaetext.corpora import Corpus, own_corpus
from vaetext.corpora.text import Text
from vaetext.decoding import validate_integer
from vaetext.experiments.record_file import RunRecord, read_record
from vaetext.experiments.runner import run_all
from vaetext.experiments.sweep_runs import create_run, describe_objective
from vaetext.files import delete_temporary_files, wrap_load_errors, write_atomically
from vaetext.fitting import FitPlan, create_logger, enable_autograd, plan_fit, prepare_corpus, resolve_model
from vaetext.locks import LOCK_FILE, lock_directory
from vaetext.model import Model, load
from vaetext.objectives import Objective
from vaetext.report.progress import Progress
from vaetext.storage import CHECKPOINT_FILE, MODEL_FILE, RECORD_FILE
from vaetext.training import choose_device

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Objectives = Iterable[Objective | None] | Mapping[str, Objective | None]  # None is the default of `fit`

SETTINGS_FILE = "sweep.json"
TABLE_2_COLUMNS = ["rec", "kl", "signal_dimensions", "active_units"]
TABLE_3_COLUMNS = ["rec_signal", "bleu2", "bleu4", "bleu2_signal", "bleu4_signal"]
RUN_COLUMNS = [*TABLE_2_COLUMNS, *TABLE_3_COLUMNS, "mutual_information", "collapsed"]


@dataclass(frozen=True, repr=False, eq=False)
class SweepResults:
    """The finished runs of a sweep. Every score is measured on `corpus.test`."""

    corpus: Corpus
    directory: Path
    records: dict[str, list[RunRecord]]  # by the objective's label, then by seed

    def __repr__(self) -> str:
        return f"SweepResults in {self.directory}\n{self.table2.round(2).to_string()}"

    @property
    def runs(self) -> pd.DataFrame:
        """The scores of each run, indexed by objective and seed. An undefined score is NaN."""
        scores = {}
        for label, records in self.records.items():
            for record in records:
                scores[label, record.seed] = {name: record.results.get(name) for name in RUN_COLUMNS}
        frame = pd.DataFrame.from_dict(scores, orient="index", dtype=float).rename_axis(["objective", "seed"])
        return frame.astype({"collapsed": bool})

    @property
    def table2(self) -> pd.DataFrame:
        """The dissertation's Table 2: the losses and the dimension counts."""
        return self.summarize_scores(*TABLE_2_COLUMNS)

    @property
    def table3(self) -> pd.DataFrame:
        """The dissertation's Table 3: rec and BLEU with only the signal dimensions, and BLEU with all."""
        return self.summarize_scores(*TABLE_3_COLUMNS)

    def summarize_scores(self, *names: str) -> pd.DataFrame:
        """Return the mean over seeds of columns of `runs`, each followed by its population standard deviation."""
        groups = self.runs.groupby("objective", sort=False)
        columns = {}
        for name in names:
            columns[name] = groups[name].mean()
            columns[f"{name}_sd"] = groups[name].std(ddof=0).where(groups[name].count() > 1)
        return pd.DataFrame(columns)

    @property
    def hit_rates(self) -> pd.DataFrame:
        """Each run's hit rate (IPHR) at the token positions that at least a tenth of the sentences reach."""
        position_count = int(np.quantile(self.corpus.test.target.lengths, 0.9))
        rates = [record.results["iphr"][:position_count] for records in self.records.values() for record in records]
        return pd.DataFrame(rates, self.runs.index, pd.RangeIndex(1, position_count + 1, name="position"))

    def plot_hit_rates(self) -> "Figure":
        """Return the dissertation's Figure 5."""
        from vaetext.report import sweep_plots

        return sweep_plots.plot_hit_rates(self.hit_rates)

    def plot_rate_distortion(self) -> "Figure":
        from vaetext.report import sweep_plots

        return sweep_plots.plot_rate_distortion(self.runs)

    def load_model(self, label: str, seed: int | None = None, device: str | torch.device = "cpu") -> Model:
        """Return the model of an objective and `seed`: by default the seed with the lowest validation loss."""
        if label not in self.records:
            raise ValueError(f"label must be one of {list(self.records)}, not {label!r}.")
        records = self.records[label]
        if seed is None:
            record = min(records, key=lambda record: record.get_saved_history_entry()["loss"])
        else:
            record = records[validate_integer("seed", seed, 0, len(records) - 1)]
        model = load(self.directory / record.name, device)
        model.corpus = self.corpus
        return model


@enable_autograd()
def sweep(
    text: Corpus | Text,
    objectives: Objectives,
    seeds: int = 2,
    out: str | Path = "sweep",
    *,
    initial_model: Model | str | Path | None = None,
    device: str | torch.device = "auto",
    quiet: bool = False,
    **options: Any,
) -> SweepResults:
    """Train `fit(text, objective, seed=seed, **options)` for each of `objectives` and each seed below `seeds`.

    `objectives` is a list, or a dictionary by label. The runs train in parallel, and resume from the directory `out`.
    """
    objectives_by_label = label_objectives(objectives)
    seed_count = validate_integer("seeds", seeds)
    reader_options, fit_options = split_options(options)
    device = choose_device(device)
    directory = Path(out).expanduser().absolute()
    log = create_logger(quiet)

    fit_options["initial_model"] = resolve_model("initial_model", initial_model)
    fit_options["start"] = resolve_model("start", fit_options.get("start"))
    corpus = prepare_corpus(text, reader_options, fit_options["initial_model"], fit_options["start"])
    log(f"{corpus.summary}.")
    plans = {label: plan_fit(corpus, objective, **fit_options) for label, objective in objectives_by_label.items()}
    runs_by_label = {label: [create_run(plan, seed) for seed in range(seed_count)] for label, plan in plans.items()}
    first_plan = next(iter(plans.values()))
    first_plan.create_model(0, torch.device("cpu"))  # an invalid architecture fails here, and not in every worker

    validate_output_directory(directory)
    with lock_directory(directory, log), Progress() as progress_stream:
        register_settings(directory, plan_fit(corpus, **fit_options))
        all_runs = [run for runs in runs_by_label.values() for run in runs]
        log(f"Sweep of {len(plans)} objective(s) × {seed_count} seed(s) on {device}.")
        run_all(all_runs, directory, device, progress=not quiet, file=progress_stream)

    records = {}
    for label, runs in runs_by_label.items():
        records[label] = [read_record(directory / run.name / RECORD_FILE) for run in runs]
        if collapsed_seeds := [record.seed for record in records[label] if record.results["collapsed"]]:
            log(f"{label} collapsed with the seeds {collapsed_seeds}: the decoder ignores the latent vector.")
    return SweepResults(first_plan.corpus, directory, records)  # `pretrained` tokenizes `corpus` again


def label_objectives(objectives: Objectives) -> dict[str, Objective | None]:
    """Return `objectives` by label: its key in a dictionary, or else the call that creates it."""
    if isinstance(objectives, Mapping):
        labels, values = [str(label) for label in objectives], list(objectives.values())
    else:
        labels, values = [], list(objectives) if isinstance(objectives, Iterable) else []
    if not values or not all(isinstance(value, Objective | None) for value in values):
        raise TypeError(f"objectives must be a list such as [vaetext.KLTarget(5)], not {objectives!r:.60}.")
    labels = labels or ["default" if objective is None else describe_objective(objective) for objective in values]
    if len(set(labels)) < len(labels):
        raise ValueError(f"objectives has {max(labels, key=labels.count)} more than once. For repeats, raise seeds.")
    return dict(zip(labels, values, strict=True))


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options of `own_corpus`, and those of `plan_fit`."""
    reader_names = set(inspect.getfullargspec(own_corpus).kwonlyargs) - {"seed"}
    fit_names = set(inspect.getfullargspec(plan_fit).kwonlyargs)
    if unknown_names := options.keys() - reader_names - fit_names:
        raise TypeError(f"sweep() got an unexpected keyword argument {min(unknown_names)!r}.")
    reader_options = {name: value for name, value in options.items() if name not in fit_names}
    fit_options = {name: value for name, value in options.items() if name in fit_names}
    return reader_options, fit_options


def validate_output_directory(directory: Path) -> None:
    """Raise FileExistsError unless `directory` is absent, empty or a sweep's. Hidden files do not count."""
    names = [path.name for path in directory.glob("[!.]*") if path.name != LOCK_FILE]
    if names and SETTINGS_FILE not in names:
        raise FileExistsError(f"{directory} holds {min(names)}, and no sweep. Choose another `out`.")


def register_settings(directory: Path, plan: FitPlan) -> None:
    """Write `sweep.json`, or raise if `directory` holds weights of other settings. The objectives may differ."""
    settings = plan.describe_settings()
    del settings["objective"]
    path = directory / SETTINGS_FILE
    delete_temporary_files(directory, SETTINGS_FILE)
    if path.exists():
        with wrap_load_errors(path, "Choose another `out`."):
            stored = json.loads(path.read_bytes())
            if not stored.keys() >= {"text", "architecture", "recipe"}:
                raise ValueError("it lacks text, architecture or recipe")
        differing = [key for key in settings | stored if stored.get(key) != settings.get(key)]
        has_weights = any(directory.glob(f"*/{MODEL_FILE}")) or any(directory.glob(f"*/{CHECKPOINT_FILE}"))
        if differing and has_weights:
            reason = f"differs from this one in: {', '.join(differing)}"
            raise FileExistsError(f"{directory} holds a sweep that {reason}. Choose another `out`, or delete it.")
        if not differing:
            return
    write_atomically(path, json.dumps(settings, indent=1))
