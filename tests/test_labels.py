"""The label analyses, on a model whose latent vector is known, and the legends that show a user's labels."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_hex

from vaetext import KLTarget, Model, labels
from vaetext.corpora import own_corpus, village
from vaetext.networks import Architecture, Posterior
from vaetext.report.user_text import finish_figure
from vaetext.training import create_network

WORDS = ("awful", "great")


def create_table(row_count=1000):
    """Return sentences whose label is their adjective, which is "great" in about 70% of them."""
    is_great = np.random.RandomState(0).rand(row_count) < 0.7
    texts = [f"item {index} is {WORDS[int(flag)]}" for index, flag in enumerate(is_great)]
    return pd.DataFrame({"text": texts, "label": np.where(is_great, "$pos$", "_neg")}, index=range(5, row_count + 5))


def create_model(table):
    """Dimension 1 is the item's number, dimension 2 is ±1 by the adjective, and dimension 3 is constant."""
    corpus = own_corpus(table, column="text", label="label")
    model = Model.from_corpus(create_network(Architecture(4, 4, 4, 3), KLTarget(4), corpus, 0), KLTarget(4), corpus)

    def encode(texts):
        mean = torch.tensor([[int(text.split()[1]) / 1e4, 1 if "great" in text else -1, 0] for text in texts])
        return Posterior(mean, torch.zeros_like(mean))

    model.encode = encode
    model.decode = lambda z: [f"item {round(number * 1e4)} is {WORDS[int(sign > 0)]}" for number, sign, _ in z]
    model.corpus = corpus
    return model


@pytest.fixture(scope="module")
def model():
    return create_model(create_table())


def test_probe_finds_the_dimension_of_the_label(model):
    probes = labels.probe_dimensions(model)
    majority = 100 * (model.corpus.test.rows["label"] == "$pos$").mean()
    assert probes.index.tolist() == ["majority", "all", "dim 1", "dim 2", "dim 3"]
    assert probes["accuracy"].tolist() == pytest.approx([majority, 100, majority, 100, majority])
    assert probes["balanced_accuracy"].tolist() == pytest.approx([50, 100, 50, 100, 50])
    assert probes.loc[["majority", "dim 2", "dim 3"], "kl"].tolist() == [0, 0.5, 0]


def test_probe_is_scored_on_the_test_split(model):
    table = create_table()
    inverted = table[900:].replace({"$pos$": "_neg", "_neg": "$pos$"})
    corpus = own_corpus({"train": table[:800], "valid": table[800:900], "test": inverted}, column="text", label="label")
    assert labels.probe_dimensions(model, corpus).loc["all", "accuracy"] == 0


def test_transfer_succeeds_only_past_the_boundary(model):
    scores, sentences = labels.transfer_labels(model, scales=[0.25, 1])
    assert scores["success_percent"].tolist() == [0, 0, 0, 100, 100]
    assert scores.loc["input", "chrf"] == scores.loc["scale 0", "chrf"] == 100 > scores.loc["scale 1", "chrf"]
    assert (sentences["target"] != sentences["label"]).all()
    pd.testing.assert_frame_equal(sentences[["text", "label"]].sort_index(), model.corpus.test.rows)


def test_control_exposes_a_decoder_that_ignores_the_latent_vector():
    model = create_model(create_table())
    model.decode = lambda z: ["item 1 is awful"] * len(z)
    success = labels.transfer_labels(model).scores["success_percent"]
    assert 50 < success["scale 0"] == success["scale 1"] < 100


def test_missing_and_unseen_labels_are_skipped(model):
    table = create_table().assign(label=[*[1, 2, 3, None] * 225, *[1, 9] * 50])
    corpus = own_corpus({"train": table[:900], "test": table[900:]}, column="text", label="label")
    sentences = labels.transfer_labels(model, corpus).sentences
    assert sentences["label"].tolist() == [1] * 50
    assert set(sentences["target"]) == {2, 3}


def test_unusable_labels_are_refused(model):
    for label_values, message in (("same", "got 1"), (range(1000), "got 900")):
        with pytest.raises(ValueError, match=message):
            labels.probe_dimensions(create_model(create_table().assign(label=label_values)))
    with pytest.raises(ValueError, match="label="):
        labels.probe_dimensions(model, own_corpus(create_table()["text"]))


@pytest.mark.parametrize("class_count", [2, 3, 20])
def test_plot_colors_each_test_sentence_by_its_label(class_count):
    table = create_table()
    table["label"] += (table.index % (class_count - 1)).astype(str).where(table["label"] == "$pos$", "")
    model = create_model(table)
    figure = labels.plot_latent_space(model)
    figure.draw_without_rendering()
    legend = figure.legends[0]
    assert len(legend.get_texts()) == min(class_count, 13)
    colors = {
        text.get_text(): line.get_color() for text, line in zip(legend.get_texts(), legend.get_lines(), strict=True)
    }
    points = figure.axes[0].collections[0]
    is_negative = np.array([to_hex(color) == colors["_neg"] for color in points.get_facecolors()])
    assert is_negative.sum() == (model.corpus.test.rows["label"] == "_neg").sum()
    assert len(set(points.get_offsets()[is_negative, 0].round())) == 1


def test_legend_shows_text_literally_and_draws_no_missing_glyph():
    entries = [r"$\nosuch$", "<b>&", "⌖", "\U0010fffd", "好"]  # ⌖ is in matplotlib's STIX fonts, and not in DejaVu Sans
    figure, axes = plt.subplots(layout="constrained")
    with pytest.warns(UserWarning, match="escape sequences"):
        finish_figure(figure, axes.plot(np.eye(len(entries))), entries)
    with warnings.catch_warnings(action="error"):
        figure.draw_without_rendering()
    *texts, chinese = [text.get_text() for text in figure.legends[0].get_texts()]
    assert texts == [*entries[:3], r"\U0010fffd"]
    assert chinese in ("好", r"\u597d")


def test_labelled_village_keeps_the_splits_of_the_shipped_model():
    corpus = village.build_labelled_corpus()
    assert corpus.fingerprint == village.build_corpus().fingerprint
    assert village.build_corpus().train.rows is None
    rows = corpus.train.rows
    assert set(rows["label"][rows["text"].str.contains("baker")]) == {"kitchen"}
