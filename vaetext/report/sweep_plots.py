"""The plots of a sweep, from tables with one row per run and the index level "objective"."""

from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vaetext.report import plots, style
from vaetext.report.user_text import COLORS, finish_figure

MARKERS = "osD^v<>PX*p"  # one fewer than the colors, so that their pairs do not repeat


def plot_hit_rates(hit_rates: pd.DataFrame) -> Figure:
    """Plot each objective's mean hit rate against position, with a band of one standard deviation."""
    figure, (axes,) = plots.create_panels(layout="constrained")
    groups = list(hit_rates.groupby("objective", sort=False))
    for (_, rates), color, marker in zip(groups, cycle(COLORS), cycle(MARKERS)):
        plots.plot_mean_std(axes, hit_rates.columns, rates, "", color=color, marker=marker)
    axes.set(xlabel="position in the sentence (tokens)", ylabel="hit rate (IPHR)", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish_figure(figure, axes.get_lines(), [label for label, _ in groups])


def plot_rate_distortion(runs: pd.DataFrame) -> Figure:
    """Plot rec against KL for each run. A deterministic encoder has no finite KL, so its mean rec is a level."""
    figure, (axes,) = plots.create_panels(height=4.2, layout="constrained")
    groups = list(runs.groupby("objective", sort=False))
    labels = [label for label, _ in groups]
    for (_, scores), color, marker in zip(groups, cycle(COLORS), cycle(MARKERS)):
        if scores["kl"].isna().all():
            axes.axhline(scores["rec"].mean(), color=color, linestyle=":")
        else:
            axes.plot(scores["kl"], scores["rec"], marker, color=color, markersize=8, alpha=0.75)
    if runs["kl"].notna().any():
        best_bound = (runs["rec"] + runs["kl"]).min()
        axes.axline((0, best_bound), slope=-1, color=style.GREY, linestyle="--")
        labels.append("best rec + KL")
    axes.set(xlabel="rate: KL (nats)", ylabel="distortion: rec (nats)")
    return finish_figure(figure, axes.get_lines(), labels)
