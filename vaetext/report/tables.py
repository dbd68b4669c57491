"""The tables that two or more notebooks build from records, and their comparison with the published numbers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from vaetext.corpora import toy
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.record import Results, load_recorded_results
from vaetext.experiments.store import PROTOCOL
from vaetext.files import get_bundled_directory

CELL_COLUMNS = ["experiment", "row", "column"]
VALUE_COLUMNS = ["published", "published_sd", "ours", "ours_sd"]
COMPARISON_COLUMNS = [*CELL_COLUMNS, *VALUE_COLUMNS, "seeds", "profile"]
COUNT_COLUMNS = ("signal_dimensions", "active_units", "valid_structures", "invalid_structures")
DECIMALS = dict.fromkeys([*COUNT_COLUMNS, "ppl", "length"], 1) | dict.fromkeys(["unikl", "dist1", "dist2"], 3)


def load_published(table: int | str | None = None) -> pd.DataFrame:
    """Return one row per published number of `table` (8, "snli"), or of all tables except 10-12."""
    sources = ["toy2_design"] if table in (10, 11, 12) else ["dissertation", "swae"]
    frames = []
    for source in sources:
        path = get_bundled_directory("data") / "published" / f"{source}.csv"
        frames.append(pd.read_csv(path, dtype={"table": str}).assign(source=source))
    cells = pd.concat(frames, ignore_index=True)
    return cells if table is None else cells[cells["table"] == str(table)]


def get_measuring_experiment(experiment: str, row: str, column: str) -> str:
    """Return the experiment whose runs measure a published cell of `experiment`."""
    if experiment == "snli" and row == "corpus":
        return "snli_judge"
    if experiment == "snli" and column == "ppl":
        return "snli_perplexity"
    return "dailydialog_baselines" if row == "test set" else experiment


def summarize_cell(results: Results, row: str, column: str) -> dict[str, Any]:
    """Return a cell's mean and population standard deviation over seeds, or {} if no run defines it."""
    if row == "baseline" and column in toy.TAGS:
        return {"ours": 100 / len(toy.TAGS[column]), "profile": "computed"}
    if row == "test set":
        runs = [record.results["test_set"] for record in results.get_records("baselines")]
    else:
        runs = [record.results for record in results.get_records(row)]
    values = [run[column] for run in runs if run.get(column) is not None]
    if not values:
        return {}
    std = float(np.std(values)) if len(values) > 1 else None
    return {"ours": float(np.mean(values)), "ours_sd": std, "seeds": len(values), "profile": results.profile}


def compare_with_published(table: int | str | None, *all_results: Results, columns: Iterable[str] = ()) -> pd.DataFrame:
    """Return one row per cell of `table` and profile. `columns` adds metrics that the published table lacks."""
    experiments = {results.experiment for results in all_results}
    extra_columns = list(columns)
    published = {}
    for fields in load_published(table or "").to_dict("records"):
        published[fields["experiment"], fields["row"], fields["column"]] = fields
    cells = [cell for cell in published if get_measuring_experiment(*cell) in experiments]
    for results in all_results:
        published_columns = [column for experiment, _, column in published if experiment == results.experiment]
        cells += [(results.experiment, row, column) for row in results.extra_rows for column in published_columns]
        cells += [(results.experiment, row, column) for row in results.rows for column in extra_columns]

    rows = []
    for cell in dict.fromkeys(cells):
        experiment, row, column = cell
        summaries = []
        for results in all_results:
            if results.experiment == get_measuring_experiment(*cell):
                summary = summarize_cell(results, row, column)
                if summary and summary not in summaries:
                    summaries.append(summary)
        if not summaries and cell in published:
            summaries.append({})
        labels = {"experiment": experiment, "row": row, "column": column}
        rows += [published.get(cell, {}) | labels | summary for summary in summaries]
    dtypes = dict.fromkeys(VALUE_COLUMNS, "float") | {"seeds": "Int64"}
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS).astype(dtypes)


def compare_with_slides(table: str, columns: list[str], *all_results: Results) -> pd.DataFrame:
    """Return `compare_with_published` as one block ordered by `columns`, although several experiments measure it."""
    cells = compare_with_published(table, *all_results, columns=columns).assign(experiment=table)
    cells = cells.drop_duplicates([*CELL_COLUMNS, "profile"])
    return cells.sort_values("column", key=lambda names: names.map(columns.index), kind="stable", ignore_index=True)


def describe_missing_protocol_rows(comparison: pd.DataFrame) -> str:
    """Return a caption that names the published models of `comparison` that have no `paper` run, if any."""
    missing = []
    for experiment, cells in comparison.dropna(subset="published").groupby("experiment", sort=False):
        model_rows = [row for row in cells["row"].unique() if row in EXPERIMENTS[str(experiment)].rows]
        protocol_rows = set(cells.loc[cells["profile"] == PROTOCOL, "row"])
        missing_rows = [row for row in model_rows if row not in protocol_rows]
        if missing_rows:
            missing.append(f"{experiment} ({'any row' if missing_rows == model_rows else ', '.join(missing_rows)})")
    if not missing:
        return ""
    return f"No run on the paper's protocol for {', '.join(missing)}. Other profiles do not judge the paper."


def format_value(mean: float, std: float, digits: int) -> str:
    """Return "mean (std)", or only the mean if `std` is NaN."""
    text = f"{mean:z.{digits}f}"
    return text if pd.isna(std) else f"{text} ({std:.{digits}f})"


def format_comparison(comparison: pd.DataFrame) -> pd.DataFrame:
    """Pivot `comparison` to the papers' layout: each published row, then one row of ours per profile."""
    rows: dict[tuple[Any, ...], dict[str, str]] = {}
    for (experiment, row), cells in comparison.groupby(["experiment", "row"], sort=False):
        for _, cell in cells.dropna(subset="published").iterrows():
            text = format_value(cell["published"], cell["published_sd"], DECIMALS.get(cell["column"], 2))
            rows.setdefault((experiment, row, "published"), {})[cell["column"]] = text
        for _, cell in cells.dropna(subset="ours").iterrows():
            seeds = "" if pd.isna(cell["seeds"]) else f", {format_count(cell['seeds'], 'seed')}"
            text = format_value(cell["ours"], cell["ours_sd"], DECIMALS.get(cell["column"], 2))
            rows.setdefault((experiment, row, f"ours: {cell['profile']}{seeds}"), {})[cell["column"]] = text
    index = pd.MultiIndex.from_tuples(list(rows), names=[None] * 3)
    table = pd.DataFrame(list(rows.values()), index, list(comparison["column"].unique())).fillna("")
    return table.droplevel(0) if comparison["experiment"].nunique() == 1 else table


def _average_over_seeds(results: Results, runs: pd.DataFrame) -> pd.DataFrame:
    """Average `runs`, which has one row per record of `results`, by row label. Drop the labels without a value."""
    labels = np.array([record.row for record in results.records])
    return runs.groupby(labels, sort=False).mean().dropna(how="all")


def average_results(results: Results, *keys: str) -> pd.DataFrame:
    """Return the mean over seeds of the test metrics `keys`. A dot selects a nested metric: "overlap.bleu2"."""
    runs = pd.json_normalize([record.results for record in results.records])
    return _average_over_seeds(results, runs.reindex(columns=keys).astype(float))


def average_series(results: Results, key: str) -> pd.DataFrame:
    """Return the mean over seeds of the list-valued metric `key`, such as "iphr", with columns numbered from 1."""
    runs = pd.DataFrame([record.results.get(key) or [] for record in results.records], dtype=float)
    means = _average_over_seeds(results, runs)
    return means.set_axis(range(1, means.shape[1] + 1), axis=1)


def compare_recorded_ablations(experiment: str, *keys: str) -> pd.DataFrame:
    """Return the metrics `keys` of the recorded `quick` ablations of `experiment`, each under the row it modifies."""
    originals = average_results(load_recorded_results(experiment, "quick"), *keys)
    ablations = average_results(load_recorded_results(f"{experiment}_retries", "quick"), *keys)
    modified_rows = [label.partition(", ")[0] for label in ablations.index]
    return pd.concat([originals[originals.index.isin(modified_rows)], ablations]).sort_index()


def list_sentences(sentences_by_row: Mapping[str, list[str]], heading: str) -> pd.DataFrame:
    """Return a one-column table of sentences, indexed by row label and sentence number."""
    numbered = {}
    for row, sentences in sentences_by_row.items():
        for number, sentence in enumerate(sentences, 1):
            numbered[row, number] = sentence
    return pd.Series(numbered).to_frame(heading)


def format_mean_std(runs: pd.DataFrame, *columns: str, by: str | list[str] = "row", digits: int = 2) -> pd.DataFrame:
    """Group `runs` by `by`, and format `columns` (default: all) as "mean (population sd)", or "" if undefined."""

    def format_column(column: pd.Series) -> str:
        values = column.astype(float).dropna()
        if column.name == "weights":
            return f"{values.mean():,.0f}"
        if values.empty:
            return ""
        return format_value(values.mean(), values.std(ddof=0) if len(values) > 1 else np.nan, digits)

    groups = runs.groupby(by, sort=False)
    return (groups[list(columns)] if columns else groups).agg(format_column)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
