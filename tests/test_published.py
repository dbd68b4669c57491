"""The transcribed tables are complete, and agree with what can be derived without training."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from vaetext.corpora import toy

PUBLISHED_DIRECTORY = Path(__file__).parents[1] / "data" / "published"
KEY = ["table", "experiment", "row", "column"]


def read_published(name):
    return pd.read_csv(PUBLISHED_DIRECTORY / f"{name}.csv", dtype={"table": str})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("dissertation", {"2": 67, "3": 75, "8": 12, "9": 20, "13": 18, "14": 15, "15": 48}),
        ("swae", {"snli": 37, "dailydialog": 23}),
    ],
)
def test_each_printed_number_has_one_row(name, cells):
    numbers = read_published(name)
    assert list(numbers) == [*KEY, "published", "published_sd"]
    assert Counter(numbers.table) == cells
    assert not numbers.duplicated(KEY).any()
    assert (numbers.published >= 0).all()


def test_only_repeated_runs_have_a_standard_deviation():
    numbers = read_published("dissertation")
    assert numbers.published_sd.notna().equals(numbers.row.str.startswith("C="))
    assert read_published("swae").published_sd.isna().all()


def test_numbers_are_consistent_across_rows_and_columns():
    numbers = read_published("dissertation").pivot(
        index=["experiment", "row"], columns=["column", "table"], values="published"
    )
    runs = numbers.T.groupby("column").first().T.reset_index().query("row.str.startswith('C=')")
    assert runs.kl.tolist() == approx(runs.row.str[2:].astype(float).tolist(), abs=0.35)
    natural = runs.dropna(subset="rec_signal")
    assert natural.rec_signal.tolist() == approx(natural.rec.tolist(), abs=0.2)
    assert (natural.bleu4_signal <= natural.bleu4).all() and (natural.bleu4 < natural.bleu2_signal).all()


def test_toy2_gives_tables_10_to_12():
    printed = {
        table: dict(zip(t.row, t.published, strict=True)) for table, t in read_published("toy2_design").groupby("table")
    }
    complex_structures = [structure for structure in toy.STRUCTURES if structure not in toy.SIMPLE]
    tag_counts = {tag: sum(toy.count_sampled_sentences(s) * s.count(tag) for s in toy.STRUCTURES) for tag in toy.TAGS}
    assert printed["10"] == {" ".join(structure): toy.count_sentences(structure) for structure in toy.SIMPLE}
    assert printed["11"] == {**Counter(str(len(s)) for s in complex_structures), "total": len(complex_structures)}
    assert printed["12"] == {tag: round(100 * count / sum(tag_counts.values()), 2) for tag, count in tag_counts.items()}
