"""Tables, their CSV and HTML, the shared colors, and the closing summary."""

import csv
import html
import io
import re
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from synthetic_records import make_record

from vaetext.experiments.catalogue import EXPERIMENTS
from vaetext.experiments.record import Results, load_recorded_results
from vaetext.experiments.store import RunStore
from vaetext.report import plots, render, style, tables
from vaetext.report.conclusion import describe_local_outcomes


def make_results(experiment, profile, row, **values):
    seeds = zip(*values.values(), strict=True)
    records = [make_record(f"{experiment}/{row}", profile, dict(zip(values, s, strict=True))) for s in seeds]
    return Results(experiment, profile, records)


def test_comparison_shows_mean_and_population_std_per_profile():
    fast, paper = (
        make_results("toy1", "full", "C=16", rec=[1, 2, 3], extra=[4, 4, 4]),
        make_results("toy1", "paper", "C=16", rec=[2.5]),
    )
    shown = tables.format_comparison(tables.compare_with_published(8, fast, paper, paper, columns=["extra"]))
    assert shown.loc["C=16", "rec"].to_dict() == {
        "published": "2.02 (0.07)",
        "ours: full, 3 seeds": "2.00 (0.82)",
        "ours: paper, 1 seed": "2.50",
    }
    assert list(shown.loc["C=16", "extra"]) == ["", "4.00 (0.00)", ""]
    assert list(shown.loc["C=2"].index) == ["published"]


def test_slide_cells_come_from_their_measuring_experiments():
    sources = [
        make_results("snli", "full", "VAE", bleu4=[40], ppl=[-1]),
        make_results("snli_perplexity", "full", "VAE", ppl=[70]),
        make_results("snli_judge", "full", "corpus", entropy=[5]),
    ]
    ours = tables.compare_with_published("snli", *sources).dropna(subset="ours").set_index(["row", "column"])["ours"]
    assert ours.to_dict() == {("corpus", "entropy"): 5, ("VAE", "bleu4"): 40, ("VAE", "ppl"): 70}
    replies = make_results("dailydialog_baselines", "full", "baselines", test_set=[{"dist1": 0.08}])
    assert list(tables.compare_with_published("dailydialog", replies)["ours"].dropna()) == [0.08]


def test_ablation_is_listed_with_only_its_original_row():
    table = tables.compare_recorded_ablations("snli", "bleu4")
    assert list(table.index) == ["DAE", "DAE, without weight decay"]
    assert table.at["DAE", "bleu4"] == load_recorded_results("snli", "quick").get_values("DAE", "bleu4").mean()


def test_series_is_averaged_over_seeds():
    means = tables.average_series(make_results("toy1", "full", "C=2", iphr=[[1, 0], [0, 0.5]]), "iphr")
    assert means.loc["C=2"].to_dict() == {1: 0.5, 2: 0.25}


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.sampled_from(["<b>", "<unk>", "$x$", r"\(y\)", "&amp;", "<td>", "é", "word" * 30]), min_size=1))
def test_html_escapes_tags_and_math_delimiters(words):
    text = " ".join(words)
    page = render.format_html(pd.DataFrame({text: [text]}, [text]))
    assert html.unescape(re.sub("<[^>]*>", "", page)).count(text) == 3
    assert not re.search(r"[$\\](?!</span>)|<b>|<unk>", page)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("=1+1", "'=1+1"),
        ("@a", "'@a"),
        ("-rsb- x", "'-rsb- x"),
        ("\t+A1", "'\t+A1"),
        ("-0.5", "-0.5"),
        ('a,"b', 'a,"b'),
    ],
)
def test_csv_escapes_formulas(text, expected):
    frame = pd.DataFrame({text: [text], "number": [-1.5]}, pd.Index([text], name=text))
    lines = list(csv.reader(io.StringIO(render.format_csv(frame))))
    assert lines == [[expected, expected, "number"], [expected, expected, "-1.5"]]


def test_rounding_removes_float_noise_and_negative_zero():
    frames = [pd.DataFrame({"a": np.float32([0.1 + e, e]), "b": ["x", 0.3 + e], "n": [1, 2]}) for e in (1e-7, -1e-7)]
    assert {render.format_csv(render.round_floats(frame, 2)) for frame in frames} == {"a,b,n\n0.1,x,1\n0.0,0.3,2\n"}


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1), ("c", 1)]), [2, 3]),
        (pd.MultiIndex.from_tuples([("x", "a", 1), ("x", "a", 2), ("x", "b", 1), ("y", "b", 1)]), [2, 3]),
        (["from", "dim 1", "dim 1", "to"], [1, 3]),
        (["a", "b", "c", "d"], []),
    ],
)
def test_html_has_a_rule_between_groups(index, expected):
    page = render.format_html(pd.DataFrame({"value": range(4)}, index))
    rows = page.split("<tbody>")[1].split("<tr>")[1:]
    assert [position for position, row in enumerate(rows) if "border-top" in row] == expected


@pytest.mark.parametrize("name", ["toy1", "toy2", "cbt64", "snli", "dailydialog"])
def test_rows_of_a_table_have_distinct_colors(name):
    rows = EXPERIMENTS[name].rows
    assert len({style.get_color(row) for row in rows}) == len(rows)


@pytest.mark.parametrize("name", ["toy1", "toy2", "cbt64"])
def test_kl_target_colors_contrast_with_white_and_with_each_other(name):
    rows = [row for row in EXPERIMENTS[name].rows if row.startswith("C=")]
    colors = np.array([to_rgb(style.get_color(row)) for row in [*rows, "C=7"]])
    luminance = colors**2.2 @ [0.2126, 0.7152, 0.0722]
    assert (1.05 / (luminance + 0.05)).min() > 3  # WCAG's contrast ratio for graphics
    assert min(np.linalg.norm(first - second) for first, second in combinations(colors[:-1], 2)) > 0.28
    assert style.get_color("C=7") not in map(style.get_color, rows)
    assert len({style.get_marker(row) for row in rows}) == len(rows)


def test_legend_follows_the_panel_with_the_most_labels():
    figure, panels = plots.create_panels(2)
    for axes, labels in zip(panels, ["bc", "abc"], strict=True):
        for label in labels:
            axes.plot([0], label=label)
    plots.add_legend(figure)
    plt.close(figure)
    assert [text.get_text() for text in figure.legends[0].texts] == ["a", "b", "c"]


def test_closing_summary_marks_local_outcomes_that_contradict_the_record():
    def describe_outcome(sigma_without_kl):
        sigmas = {"0": sigma_without_kl, "0.01": 0.5, "0.1": 0.9}
        records = [make_record(f"snli/WAE-S λ={key}", "quick", {"median_sigma": sigmas[key]}) for key in sigmas]
        _, outcome = describe_local_outcomes(RunStore(records), "05", "quick").splitlines()
        return outcome

    collapsed, not_collapsed = describe_outcome(0.01), describe_outcome(0.5)
    assert "Holds" in collapsed and "Fails" in not_collapsed
    assert ("UNLIKE" in collapsed) != ("UNLIKE" in not_collapsed)
    assert "Holds" not in describe_local_outcomes(RunStore(), "05", "recorded")
