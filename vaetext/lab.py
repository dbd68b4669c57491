"""A notebook's access to runs, models and output files, under any profile."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, overload

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from vaetext import corpora
from vaetext.experiments import record
from vaetext.experiments.catalogue import EXPERIMENTS, plan_runs, resolve_rows
from vaetext.experiments.grid import Run, plan_run
from vaetext.experiments.record import Results, RunRecord
from vaetext.experiments.runner import find_missing_runs, run_all
from vaetext.experiments.store import PROTOCOL, RUN_LOG_VARIABLE, RunGroup, RunStore
from vaetext.files import get_default_output_directory
from vaetext.model import Model, load
from vaetext.outputs import write_output
from vaetext.parameters import NotebookParameters
from vaetext.report import latex, render, scorecard, style, tables
from vaetext.report.claims import evaluate_claims
from vaetext.report.progress import Progress
from vaetext.storage import RECORD_FILE
from vaetext.training import choose_device


class Lab:
    """Create it as `Lab(globals())` right after the parameters cell, whose values it validates before any training.

    A `name` is an experiment ("toy2") or a row ("toy2/C=16"). `recorded_profile` pins the profile that is read from
    the record, in place of the protocol's; a notebook that trains ignores it.
    """

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = NotebookParameters.from_namespace(parameters)
        self.profile = self.parameters.profile
        self.seeds = self.parameters.seeds
        self.budget = self.parameters.budget
        self.device = choose_device(self.parameters.device)
        out = self.parameters.out
        self.out = get_default_output_directory() if out is None else Path(str(out)).expanduser().resolve()
        self.runs = self.out / "runs"
        self.figures = self.out / "figures"
        self.extra_rows = self.parameters.resolve_extra_rows()
        self.store = RunStore()

        style.apply_style()
        pd.set_option("display.max_colwidth", None, "display.max_columns", None)
        pd.set_option("display.max_rows", 200, "display.width", 160)
        if shell := get_ipython():
            shell.display_formatter.formatters["text/html"].for_type(pd.DataFrame, render.format_html)

    def describe_grid(self, *names: str) -> pd.DataFrame:
        """Return the settings of the models that `results` gives for `names`."""
        runs = [run for name in names for run in self._plan_runs(name)]
        return pd.DataFrame.from_dict({(run.experiment, run.label): describe_run(run) for run in runs}, orient="index")

    @overload
    def results(self, name: str, /, *, recorded_profile: str | None = None) -> Results: ...
    @overload
    def results(
        self, first: str, second: str, /, *others: str, recorded_profile: str | None = None
    ) -> tuple[Results, ...]: ...
    def results(self, *names: str, recorded_profile: str | None = None) -> Results | tuple[Results, ...]:
        """Return the runs of each name, under one profile each: from the record, or else from OUT/runs."""
        all_results = self._load_results(names, recorded_profile)
        for name, results in zip(names, all_results, strict=True):
            origin = "from the record" if self._is_recorded(name) else "trained here"
            print(f"{name}: {origin}, {describe_results(results)}")
            if self.profile != "smoke" and (rows := find_collapsed_rows(results)):
                print(f"  Collapsed, with no active unit in some run: {', '.join(rows)}. Try a larger budget.")
        return all_results[0] if len(all_results) == 1 else tuple(all_results)

    def add_recorded_profiles(
        self, results: Results, profiles: Iterable[str] = (PROTOCOL, "full", "quick")
    ) -> list[Results]:
        """Return `results` with the same experiment's recorded runs under other `profiles`, the protocol's first.

        The experiment's `extra_rows` are trained if necessary, and join the runs of their profile.
        """
        other_profiles = [profile for profile in profiles if profile != results.profile]
        others = [self.store.get_results(results.experiment, RunGroup(profile)) for profile in other_profiles]
        others = [other for other in others if other.records]
        for other in others:
            is_complete = other.rows == list(EXPERIMENTS[other.experiment].rows)
            rows = "" if is_complete else f"; only {', '.join(other.rows)}"
            print(f"{other.experiment}: also from the record, {describe_results(other)}{rows}")
        results_by_profile = {group.profile: group for group in [results, *others]}
        extra_names = [str(row_id) for row_id in self.extra_rows if row_id.experiment == results.experiment]
        for name, extra in zip(extra_names, self._load_results(extra_names), strict=True):
            print(f"{name}: trained here, {describe_results(extra)}; an extra row, which is not scored")
            records = extra.records + results_by_profile.get(extra.profile, extra).records
            results_by_profile[extra.profile] = Results.from_records(records, extra.experiment, extra.profile)
        return sorted(results_by_profile.values(), key=lambda group: group.profile != PROTOCOL)

    def get_best_record(self, name: str, recorded_profile: str | None = None) -> RunRecord:
        """Return the record of `load_model`'s run. At `recorded` its profile may not be that of `results`."""
        if self._is_recorded(name):
            return record.load_shipped_record(name, recorded_profile)
        (results,) = self._load_results([name])
        if "/" not in name:
            raise ValueError(f"Expected the name of a row, such as '{name}/{results.rows[0]}', got {name!r}.")
        return results.get_best_record(results.rows[0])

    def load_model(self, name: str, recorded_profile: str | None = None) -> Model:
        """Load a row's best run on validation data, on the CPU in float32."""
        if self._is_recorded(name):
            return record.load_shipped_model(name, recorded_profile)
        return load(self.runs / self.get_best_record(name).name)

    def describe_models(self, *names: str) -> str:
        """Return a caption that says which runs `load_model` loads, and whether they follow the protocol."""
        names_by_description: dict[str, list[str]] = {}
        for name in names:
            best = self.get_best_record(name)
            profile = best.effective_profile
            protocol = "the paper's protocol" if profile == PROTOCOL else "not the paper's protocol"
            description = ", ".join([f"profile {profile}", protocol, *scorecard.list_departures(best)])
            names_by_description.setdefault(description, []).append(f"{name} (seed {best.seed})")
        return " ".join(f"Weights of {', '.join(rows)}: {text}." for text, rows in names_by_description.items())

    def evaluate_claims(self, notebook: str) -> pd.DataFrame:
        """Return a notebook's ("03") claims, evaluated on the record and on the runs that it has trained."""
        return evaluate_claims(self.store, notebook).drop(columns="source")

    def build_scorecard(self, *experiments: str) -> pd.DataFrame:
        """Return the verdicts on the numbers that `experiments` measure, one row per number and group of runs."""
        return scorecard.build_profile_scorecard(self.store, experiments)

    def load_corpus(self, name: str) -> corpora.Corpus:
        if self.profile == "recorded" and name in corpora.NAMES and name not in corpora.TOYS:
            raise ValueError(f"The profile 'recorded' opens no corpus but the toys, so not {name}.")
        return corpora.corpus(name, small=self.profile == "smoke")

    def table(self, frame: pd.DataFrame, name: str | None = None, digits: int = 2, caption: str = "") -> None:
        """Show a table, rounded, and if it has a `name` write it to OUT/figures/NAME.csv and NAME.tex.

        A result of `tables.compare_with_published` is laid out as in the papers, with a caption that names the rows
        that have no run on the protocol.
        """
        is_comparison = list(frame.columns) == tables.COMPARISON_COLUMNS
        rounded = render.round_floats(frame, 4 if is_comparison else digits)
        displayed = rounded
        if is_comparison:
            displayed = tables.format_comparison(frame)
            caption = f"{caption} {tables.describe_missing_protocol_rows(frame)}".strip()
        if name:
            write_output(self.figures / f"{name}.csv", render.format_csv(rounded))
            write_output(self.figures / f"{name}.tex", latex.format_table(displayed, caption))
        displayed.attrs["caption"] = caption
        display(displayed)

    def figure(self, figure: Figure, name: str | None = None) -> None:
        """Show a figure, and if it has a `name` write it to OUT/figures/NAME.png and NAME.pdf."""
        image = style.encode_png(figure)
        plt.close(figure)
        if name:
            write_output(self.figures / f"{name}.png", image)
            write_output(self.figures / f"{name}.pdf", style.encode_pdf(figure))
        display({"image/png": image, "text/plain": f"<{name or 'figure'}>"}, raw=True)

    def _get_profile(self, name: str) -> str:
        is_extra_row = resolve_rows(name)[0] in self.extra_rows
        return self.parameters.resolve_extra_profile() if is_extra_row else self.profile

    def _is_recorded(self, name: str) -> bool:
        return self._get_profile(name) == "recorded"

    def _plan_runs(self, name: str) -> list[Run]:
        if not self._is_recorded(name):
            return plan_runs([name], self._get_profile(name), self.seeds, float(self.budget))
        records = self.store.select_shipped_results(name).records
        return [plan_run(EXPERIMENTS, run.experiment, run.row, run.profile, run.seed, run.budget) for run in records]

    def _load_results(self, names: Sequence[str], recorded_profile: str | None = None) -> list[Results]:
        """Train the missing runs of all `names` together. Then read each name from the record or from OUT/runs."""
        local_runs = [run for name in names if not self._is_recorded(name) for run in self._plan_runs(name)]
        if find_missing_runs(local_runs, self.runs):
            with Progress() as progress:
                run_all(local_runs, self.runs, self.device, file=progress)
        return [self._read_results(name, recorded_profile) for name in names]

    def _read_results(self, name: str, recorded_profile: str | None) -> Results:
        if self._is_recorded(name):
            return self.store.select_shipped_results(name, recorded_profile)
        paths = [self.runs / run.name / RECORD_FILE for run in self._plan_runs(name)]
        records = [record.read_record(path) for path in paths]
        self.store.add_local_records(records)
        if log_path := os.environ.get(RUN_LOG_VARIABLE):
            with Path(log_path).open("a", encoding="utf-8") as log:
                log.write("".join(f"{path}\n" for path in paths))  # one write, since notebooks share the file
        return Results.from_records(records, records[0].experiment, records[0].effective_profile)


def describe_run(run: Run) -> dict[str, str]:
    architecture, recipe = run.setup
    objective = run.row.objective
    arguments = []
    for field in fields(objective):
        value = getattr(objective, field.name)
        if value or field.default != 0:  # omit the options that are off by default and still off
            arguments.append(f"{field.name}={value}")
    sizes = (architecture.embedding, architecture.encoder_size, architecture.decoder_size, architecture.latent)
    duration = "none"
    if recipe.sentence_count:
        duration = f"{recipe.sentence_count:,} sentences"
    elif recipe.epochs:
        duration = f"≤ {recipe.epochs:g} epochs"
    return {
        "profile": run.profile,
        "objective": f"{type(objective).__name__}({', '.join(arguments)})",
        "embedding, encoder, decoder, z": ", ".join(map(str, sizes)),
        "training": duration,
    }


def find_collapsed_rows(results: Results) -> list[str]:
    """Return the rows with a KL target above 1 nat and a run that has no active unit."""
    targeted = [run for run in results.records if (run.kl_target or 0) > 1]
    return list(dict.fromkeys(run.row for run in targeted if run.results.get("active_units") == 0))


def describe_results(results: Results) -> str:
    """Describe the profile and seeds of `results`, and any budget or corpus that is not the default."""
    seed_count = max(len(results.get_records(row)) for row in results.rows)
    parts = [f"profile {results.profile}", tables.format_count(seed_count, "seed")]
    budgets = sorted({run.budget for run in results.records})
    if budgets != [1]:
        parts.append("budget " + " and ".join(f"{budget:g}" for budget in budgets))
    if corpus_note := results.records[0].corpus.note:
        parts.append(f"corpus: {corpus_note}")
    description = ", ".join(parts)
    if results.profile == "smoke":
        return f"{description} (too small for the numbers to mean anything)"
    if results.profile != PROTOCOL and PROTOCOL in EXPERIMENTS[results.experiment].setups:
        return f"{description} (not the paper's protocol)"
    return description
