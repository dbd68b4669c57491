"""The content of the replication report: the claims, the published tables with their runs, and one plot."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from docs.site.chapters import Chapter
from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.record_file import RunRecord
from vaetext.experiments.store import PROTOCOL, RUN_GROUPS, RunGroup, RunStore
from vaetext.report import claims, scorecard, style, tables

SLIDE_TITLES = {"snli": "SNLI", "dailydialog": "DailyDialog"}
VERDICT_STYLES = {  # color and marker
    "matches": (style.BLUE, "o"),
    "better": (style.GREEN, "^"),
    "worse": (style.RED, "v"),
    "differs": (style.PURPLE, "D"),
}


@dataclass(frozen=True)
class PublishedTable:
    name: str  # "8" or "snli"
    title: str
    output_name: str  # "dissertation/table_08"
    chapter: Chapter
    headline: scorecard.Headline
    experiments: list[str]  # those that measure its cells
    cells: list[dict[str, Any]]  # the rows of the scorecard by profile, each with its `records`


def describe_cell(cell: dict[Any, Any], store: RunStore) -> dict[str, Any]:
    """Add to a scorecard row its formatted values, and the records of the runs whose mean it is."""
    experiment, _, row = cell["row"].partition("/")
    measuring_experiment = tables.get_measuring_experiment(experiment, row, cell["column"])
    digits = tables.DECIMALS.get(cell["column"], 2)
    records, ours_text = [], ""
    if pd.notna(cell["ours"]):
        ours_text = tables.format_value(cell["ours"], cell["ours_sd"], digits)
    if pd.notna(cell["seeds"]):
        results = store.get_results(measuring_experiment, RunGroup(cell["profile"]))
        records = results.get_records("baselines" if row == "test set" else row)
    published_text = tables.format_value(cell["published"], cell["published_sd"], digits)
    texts = {"published_text": published_text, "ours_text": ours_text}
    return cell | texts | {"experiment": measuring_experiment, "records": records}


def describe_tables(profile_scorecard: pd.DataFrame, store: RunStore, chapters: list[Chapter]) -> list[PublishedTable]:
    published_tables = []
    chapters_by_table = {name: chapter for chapter in chapters for name in chapter.table_cell_indices}
    for (source, name), rows in profile_scorecard.groupby(["source", "table"], sort=False):
        name = str(name)
        output_name = f"{source}/table_{name:0>2}" if name.isdigit() else f"{source}/{name}"
        title = f"Table {name}" if name.isdigit() else SLIDE_TITLES.get(name, name)
        headline = scorecard.compute_headline(scorecard.select_leading_rows(rows))
        cells = [describe_cell(cell, store) for cell in rows.to_dict("records")]
        experiments = list(dict.fromkeys(cell["experiment"] for cell in cells))
        chapter = chapters_by_table[output_name]
        published_tables.append(PublishedTable(name, title, output_name, chapter, headline, experiments, cells))
    return published_tables


def describe_claims(store: RunStore, chapters: list[Chapter]) -> list[dict[Any, Any]]:
    """Return the rows of claims.csv, each with the `chapters` that test it."""
    rows = claims.evaluate_claims(store).to_dict("records")
    for row, claim in zip(rows, claims.CLAIMS, strict=True):
        row["chapters"] = [chapter for chapter in chapters if chapter.number in claim.notebooks]
    return rows


def group_runs(store: RunStore) -> dict[str, dict[tuple[str, str], list[RunRecord]]]:
    """Return every recorded run, by experiment and then by (profile, row)."""
    runs: dict[str, dict[tuple[str, str], list[RunRecord]]] = {}
    for experiment in EXPERIMENTS:
        runs[experiment] = {}
        for group in RUN_GROUPS:
            results = store.get_results(experiment, group)
            runs[experiment] |= {(group.profile, row): results.get_records(row) for row in results.rows}
    return runs


def plot_scorecard(leading_rows: pd.DataFrame) -> bytes:
    """Return an SVG of our value against the published one, for the numbers that the headline counts."""
    counted = scorecard.select_counted_rows(leading_rows).dropna(subset="ours")
    on_protocol = counted[counted["profile"] == PROTOCOL]
    others = counted.drop(on_protocol.index)

    style.apply_style()
    figure = Figure((5.2, 5), layout="constrained")
    axes = figure.subplots()
    limits = (-0.15, 1.5 * counted[["published", "ours"]].to_numpy().max())
    axes.plot(limits, limits, color=style.BLACK, linewidth=0.7, zorder=1)
    for verdict, (color, marker) in VERDICT_STYLES.items():
        cells = on_protocol[on_protocol["verdict"] == verdict]
        if len(cells):
            label = f"{verdict} ({len(cells)})"
            options: dict[str, Any] = {"marker": marker, "edgecolors": "white", "linewidths": 0.4, "zorder": 3}
            axes.scatter(cells["published"], cells["ours"], 34, color, label=label, **options)
    if len(others):
        label = f"not on the protocol ({len(others)})"
        axes.scatter(others["published"], others["ours"], 14, "none", edgecolors=style.GREY, label=label, zorder=2)
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.set(xlim=limits, ylim=limits, xlabel="published value", ylabel="our value", aspect="equal")
    axes.legend(loc="lower right")
    return style.encode_figure(figure, "svg", metadata={"Date": None})
