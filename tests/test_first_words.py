"""The experiments, statistics and claims of notebook 07."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from synthetic_records import make_record, make_store

from vaetext.corpora import EOS, toy
from vaetext.experiments import first_words, probes
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.execute import RECORD_FILE, create_context
from vaetext.experiments.record import Results, read_record
from vaetext.experiments.runner import run_all
from vaetext.networks import Network
from vaetext.report.claims import evaluate_claims
from vaetext.report.claims import first_words as report
from vaetext.training import create_network


@pytest.mark.parametrize(("experiment", "vocabulary_size"), [("toy1_pairs", 12), ("toy2_pairs", 37)])
def test_pairs_have_matching_parameter_counts(experiment, vocabulary_size):
    parameter_counts = []
    for run in plan_runs([experiment], "full", 1):
        network = Network(run.setup.architecture, vocabulary_size, True)
        parameter_counts.append(sum(weight.numel() for weight in network.parameters() if weight.requires_grad))
    assert max(parameter_counts) < 1.05 * min(parameter_counts)


def test_probe_control_is_the_parent_at_initialization(tmp_path, monkeypatch):
    (run,) = plan_runs(["toy2_probes/C=16"], "smoke")
    (parent,) = run.parents.values()
    run_all([parent], tmp_path, torch.device("cpu"))
    encode = Mock(wraps=first_words.encode_split)
    monkeypatch.setattr(first_words, "encode_split", encode)
    run_all([run], tmp_path, torch.device("cpu"))
    control, _ = encode.call_args.args
    expected = create_context(parent, tmp_path, torch.device("cpu")).model.network
    torch.testing.assert_close(control.state_dict(), expected.state_dict(), rtol=0, atol=0)
    results = Results("toy2_probes", "smoke", [read_record(tmp_path / run.name / RECORD_FILE)])
    assert len(report.tabulate_probe_scores(results).dropna()) == 4 * 2 * len(probes.FEATURES)
    assert len(report.tabulate_edit_scores(results)) == 4 * len(probes.OPTIONAL_SLOTS)


def test_hits_from_the_end_align_the_last_words(monkeypatch):
    (run,) = plan_runs(["toy2_pairs/backward-backward C=16"], "smoke")
    corpus = run.open_corpus()
    network = create_network(run.setup.architecture, run.row.objective, corpus, 0)
    model = SimpleNamespace(network=network, vocabulary=toy.get_toy2_vocabulary())
    references = torch.from_numpy(corpus.test.ids).long()
    without_first_word = torch.cat([references[:, 1:], torch.full_like(references[:, :1], EOS)], 1)
    reconstruction = first_words.Reconstruction({}, references, torch.zeros(len(references), 16), without_first_word)
    monkeypatch.setattr(first_words, "reconstruct_test_split", lambda *_: reconstruction)
    results = first_words.measure_sentence_ends(SimpleNamespace(model=model, corpus=corpus))
    assert results["hits_end_own"][:3] == [1, 1, 1]
    assert results["hits_start_own"][:3] == [0, 0, 0]
    assert results["hits_end_other"][0] == pytest.approx(0.5, abs=0.1)  # toy 2 has two final punctuation marks


def test_position_bias_is_antisymmetric_and_ignores_a_constant():
    scores = np.random.default_rng(0).random((20, 10))
    biases = report.compute_position_bias(scores)
    assert report.compute_position_bias(scores[:, ::-1] + 3) == pytest.approx(-biases)
    assert report.compute_position_bias(np.eye(10)[4]) == pytest.approx(0.2)


def test_latent_gain_is_positive_for_more_hits_and_for_less_loss():
    values = {"hits_end_own": [0.75], "hits_end_other": [0.25], "losses_end_own": [1], "losses_end_other": [3]}
    results = Results("cbt_pairs", "full", [make_record("cbt_pairs/forward-forward", "full", values)])
    assert report.compute_latent_gain(results, "forward-forward", "hits", "end").tolist() == [[0.5]]
    assert report.compute_latent_gain(results, "forward-forward", "losses", "end").tolist() == [[2]]


def test_signal_threshold_scales_with_the_kl_target():
    values = {"variance_departure": [0.01, 0.1, 0.2]}  # 0.05 ln C is 0.069 at C=4 and 0.139 at C=16
    results = Results("toy2", "full", [make_record(f"toy2/{row}", "full", values) for row in ("C=4", "C=16", "AE")])
    factors = np.array([0.1, 1, 2])
    assert report.count_signal_dimensions(results, "C=4", factors).tolist() == [[3, 2, 1]]
    assert report.count_signal_dimensions(results, "C=16", factors).tolist() == [[2, 1, 0]]
    with pytest.raises(ValueError, match="toy2/AE has no KL target"):
        report.count_signal_dimensions(results, "AE", factors)


@pytest.mark.parametrize(("cause", "expected"), [("decoder", "yes"), ("encoder", "no")])
def test_claims_distinguish_decoder_bias_from_encoder_bias(cause, expected):
    records = []
    for pair in first_words.TOY1_PAIRS:
        curve = np.linspace(0.9, 0.1, 10).tolist()
        if getattr(pair, cause) == "backward":
            curve.reverse()
        records.append(make_record(f"toy1_pairs/{pair.label}", "full", {"iphr": curve, "probed": curve}))
    claims = evaluate_claims(make_store(records), "07")
    is_about_direction = claims["claim"].str.contains("toy 1.*(?:decoded first|reversing)")
    assert claims.loc[is_about_direction, "holds"].tolist() == [expected] * 3
