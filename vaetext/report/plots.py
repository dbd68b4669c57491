"""The plots that two or more notebooks use."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from vaetext.experiments.record import Results
from vaetext.report import style


def create_panels(count: int = 1, columns: int = 3, height: float = 3.2, **options: Any) -> tuple[Figure, list[Axes]]:
    """Return a full-width figure and a flat list of `count` axes. `height` is in inches per row of panels."""
    row_count = math.ceil(count / columns)
    size = (style.WIDTH, height * row_count)
    figure, grid = plt.subplots(row_count, min(count, columns), figsize=size, squeeze=False, **options)
    for unused_axes in grid.flat[count:]:
        unused_axes.remove()
    return figure, list(grid.flat[:count])


def add_legend(figure: Figure, title: str | None = None, below: bool = False) -> None:
    """Add one legend for all panels, with each label once, in the order of the panel that has the most labels."""
    entries = [axes.get_legend_handles_labels() for axes in figure.axes]
    handles_by_label: dict[str, Any] = {}
    for handles, labels in sorted(entries, key=lambda entry: -len(set(entry[1]))):
        handles_by_label.update(zip(labels, handles, strict=True))
    location: Any = "outside lower center" if below else "outside right center"
    column_count = len(handles_by_label) if below else 1
    figure.legend(handles_by_label.values(), handles_by_label, loc=location, ncols=column_count, title=title)


def get_line_options(row: str) -> dict[str, Any]:
    return {"color": style.get_color(row), "marker": style.get_marker(row), "label": row}


def plot_mean_std(axes: Axes, x: ArrayLike, runs: ArrayLike, row: str, **line_options: Any) -> None:
    """Plot the mean of `runs` (run, x) with a band of ±1 population standard deviation."""
    curves = np.array(runs, float)
    mean, std = curves.mean(0), curves.std(0)
    options: dict[str, Any] = get_line_options(row) | {"markevery": len(mean) // 16 + 1} | line_options
    (line,) = axes.plot(x, mean, **options)
    axes.fill_between(x, mean - std, mean + std, color=line.get_color(), alpha=0.18, linewidth=0)


def plot_hit_rates(axes: Axes, results: Results, **line_options: Any) -> None:
    """Plot the hit rate against position for every row of `results` except `collapse`."""
    for row in results.rows:
        if row != "collapse":
            hit_rates = results.get_values(row, "iphr")  # (seed, position)
            plot_mean_std(axes, range(1, hit_rates.shape[1] + 1), hit_rates, row, **line_options)
    axes.set(xlabel="position in the sentence", ylabel="hit rate (IPHR)", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_validation_curves(
    axes: Axes, results: Results, key: str, rows: Iterable[str] | None = None, **line_options: Any
) -> None:
    """Plot the validation metric `key` against training sentences, one line per run that records it."""
    for row in results.rows if rows is None else rows:
        options: dict[str, Any] = get_line_options(row) | {"markevery": [-1]} | line_options
        for record in results.get_records(row):
            history = pd.DataFrame(record.history)
            if key in history:
                axes.plot(history["sentences"], history[key], **options)
    axes.set(xlabel="training sentences", ylabel=f"validation {key}")
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))


def plot_convergence(profiles: Sequence[Results], published: pd.DataFrame) -> Figure:
    """Plot validation rec beside the `published` rec, one panel per published row of the first of `profiles`."""
    published_rec = published[published["column"] == "rec"].set_index("row")["published"]
    profiles = [results for results in profiles if set(results.rows) != set(results.extra_rows)]
    rows = [row for row in published_rec.index if row in profiles[0].rows]
    figure, panels = create_panels(len(rows), height=2.6)
    for axes, row in zip(panels, rows, strict=True):
        for results in profiles:
            color = style.PROFILE_COLORS.get(results.profile, style.GREY)
            history = results.to_history_frame().query("row == @row and step > 0")
            for _, run in history.groupby("seed"):
                axes.plot(run["sentences"], run["rec"], ".-", color=color, markersize=3, label=results.profile)
        axes.axhline(published_rec[row], color=style.BLACK, linestyle=":", label="published (test)")
        axes.set(title=row, xscale="log", xlabel="training sentences", ylabel="validation rec")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure, "profile")
    return figure


def plot_stacked_bars(axes: Axes, values: pd.DataFrame, colors: Iterable[Any] = style.PALETTE) -> None:
    """Plot one bar per row of `values`, with one segment per column."""
    bottom = np.zeros(len(values))
    for (label, heights), color in zip(values.items(), colors, strict=False):
        axes.bar(values.index.astype(str), heights, bottom=bottom, color=color, label=str(label), linewidth=0.5)
        bottom = bottom + heights.to_numpy()
    axes.grid(False)
