"""The baselines, simulations and tables behind the two Wasserstein notebooks."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from synthetic_records import make_record

from vaetext.corpora import Pairs
from vaetext.experiments import dialogue_baselines, swae
from vaetext.experiments.grid import EvaluationContext
from vaetext.experiments.record import Results
from vaetext.report import tables


def test_find_nearest_sentences_maximizes_tf_idf_cosine(wordy):
    pool, queries = wordy.train[:200], wordy.test
    document_frequencies = Counter(word for sentence in pool for word in set(sentence.split()))

    def compute_tf_idf(sentence):
        counts = Counter(sentence.split())
        weights = {word: count * (np.log(201 / (1 + document_frequencies[word])) + 1) for word, count in counts.items()}
        return {word: weight / np.linalg.norm(list(weights.values())) for word, weight in weights.items()}

    known = list(map(compute_tf_idf, pool))
    exact = np.array([[sum(q[w] * k.get(w, 0) for w in q) for k in known] for q in map(compute_tf_idf, queries)])
    cosines, rows = dialogue_baselines.find_nearest_sentences(queries, pool)
    assert cosines.numpy() == pytest.approx(exact.max(1), abs=1e-5)
    assert exact[np.arange(len(queries)), rows] == pytest.approx(exact.max(1), abs=1e-5)


def test_empty_prompt_has_zero_cosine(tiny):
    encode = tiny.train.vocabulary.encode
    cosines, rows = dialogue_baselines.find_nearest_sentences(encode(["", "w2"]), encode(["", "w1", "w2", "w2"]))
    assert cosines.tolist() == pytest.approx([0, 1])
    assert rows[1] == 2


@pytest.fixture(scope="module")
def baselines(dialogue):
    """Each training prompt is a word of its own, and the overlap repeats training pairs."""
    prompts, answers = dialogue.train.source.vocabulary.encode, dialogue.train.target.vocabulary.encode
    replies = [f"w{n} w{n + 1} w{n + 2} w{n + 3}" for n in range(8)] + ["w20 w21"] * 2
    train = Pairs(prompts(f"w{n}" for n in range(10)), answers(replies))
    test = Pairs(prompts(["w0", "w15", "w16"]), answers(["w28 w29"] * 3))
    corpus = replace(dialogue, train=train, test=test, overlap=train[:4])
    return dialogue_baselines.measure_baselines(
        EvaluationContext(None, corpus, {}, SimpleNamespace(seed=0, setup=dialogue_baselines.SETUPS["full"]))
    )


def test_nearest_baseline_scores_only_on_the_overlap(baselines):
    nearest = baselines["nearest"]
    assert baselines["pairs"] == {"test": 3, "overlap": 4}
    assert nearest["bleu2"] == 0 < nearest["with_overlap"]["bleu2"] < nearest["overlap"]["bleu2"] == pytest.approx(100)
    assert (nearest["familiar"]["pairs"], nearest["unfamiliar"]["pairs"]) == (1, 2)
    assert set(baselines["commonest"]["outputs"]) == {"w20 w21"}
    assert baselines["test_set"]["entropy"] == pytest.approx(np.log(2))


def test_table_includes_baselines_and_test_set(baselines):
    results = Results(
        "dailydialog_baselines", "full", [make_record("dailydialog_baselines/baselines", "full", baselines)]
    )
    records = [replace(results.records[0], row=name, results=baselines[name]) for name in ("commonest", "nearest")]
    baseline_rows = Results("dailydialog", "full", records)
    columns = ["bleu2", "bleu4", "entropy", "dist1", "dist2"]
    cells = tables.compare_with_slides("dailydialog", columns, baseline_rows, results).set_index(["row", "column"])
    assert cells.index.is_unique
    assert cells.loc[("test set", "entropy"), ["published", "ours"]].tolist() == pytest.approx([6.15, np.log(2)])
    assert cells.loc[("commonest", "dist1"), "ours"] == pytest.approx(1 / 3)
    assert tables.average_results(baseline_rows, "overlap.bleu2").loc["nearest"].item() == pytest.approx(100)


@pytest.mark.parametrize("count", [1, 7, 8, 17, 4095])
def test_example_slice_spans_the_split(count):
    rows = range(count)[swae.get_example_slice(count)]
    assert len(rows) == min(count, swae.EXAMPLE_COUNT)
    assert rows[-1] >= (count - 1) * 0.8


def test_length_sorted_batches_inflate_mmd_of_prior_samples():
    z = torch.randn(1024, 4, generator=torch.Generator().manual_seed(1))
    gaps = swae.compute_mmd_by_batching(z, (3 * z[:, 0]).round())
    assert abs(gaps["mmd_random"]) < 0.02 < 0.15 < gaps["mmd_by_length"]
