"""The measurements and claims of notebook 08, on networks with known results."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic_records import make_record, make_store

from vaetext.experiments import collapses, landscape
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.record import Results
from vaetext.inference import get_token_ids
from vaetext.networks import Architecture
from vaetext.objectives import ELBO, Wasserstein
from vaetext.report.claims import collapses as report
from vaetext.report.claims import evaluate_claims
from vaetext.training import create_network

ARCHITECTURE = Architecture(8, 12, 12, 4, embedding_sd=1.0)


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def create_small_network(corpus, objective=None, seed=0, **changes):
    network = create_network(replace(ARCHITECTURE, **changes), objective or ELBO(), corpus, seed).eval()
    return network, get_token_ids(corpus.train, network).long()


def test_linear_path_matches_its_endpoints_and_preserves_weights(tiny):
    (first, token_ids), (last, _) = create_small_network(tiny), create_small_network(tiny, seed=1)
    before = copy.deepcopy(first.state_dict())
    losses = landscape.evaluate_linear_path(first, last, token_ids, 5)
    landscape.measure_sharpness(first, token_ids, 0.1, sample_count=1)
    torch.testing.assert_close(first.state_dict(), before)
    for end, network in ((0, first), (-1, last)):
        rec = network.compute_token_losses(token_ids, landscape.sample_latents(network, token_ids)).sum(1).mean()
        torch.testing.assert_close(losses["rec"][end], rec)
        torch.testing.assert_close(losses["kl"][end], network.encode(token_ids).kl().sum(1).mean())


def test_sharpness_is_invariant_to_function_preserving_rescaling(tiny):
    network, token_ids = create_small_network(tiny)
    before = landscape.measure_sharpness(network, token_ids, 0.3, sample_count=2)
    network.embedding.weight *= 8
    for layer in (network.encoder.lstms["ahead"], network.decoder):
        layer.weight_ih_l0[:, : ARCHITECTURE.embedding] /= 8
    torch.testing.assert_close(landscape.measure_sharpness(network, token_ids, 0.3, sample_count=2), before)
    assert abs(before["rec"]) > 1e-3


def test_direction_importance_is_invariant_to_a_change_of_basis(tiny):
    network, token_ids = create_small_network(tiny, Wasserstein())
    latent_weights = network.decoder.weight_ih_l0[:, ARCHITECTURE.embedding :]
    latent_weights.copy_(
        20 * latent_weights[:, :1] * torch.ones(ARCHITECTURE.latent)
    )  # the decoder sees only the sum of the dimensions
    importances = landscape.measure_direction_importance(network, token_ids)
    assert (importances.abs() > 1e-4).sum() == 1

    mixing = torch.eye(4) + torch.ones(4, 4).triu(1)
    network.to_mean.weight.copy_(mixing @ network.to_mean.weight)
    latent_weights.copy_(latent_weights @ mixing.inverse())
    torch.testing.assert_close(
        landscape.measure_direction_importance(network, token_ids), importances, atol=1e-4, rtol=0
    )


def test_conditional_std_is_sigma_for_a_gaussian_and_zero_if_noise_is_ignored(tiny):
    def measure_conditional_std(network):
        return collapses.decompose_variance(collapses.sample_repeatedly(network, tiny.train))["spread"]

    gaussian, _ = create_small_network(tiny)
    gaussian.to_logvar.weight.zero_()
    gaussian.to_logvar.bias.fill_(2 * np.log(0.3))
    assert measure_conditional_std(gaussian) == pytest.approx(0.3, rel=0.03)
    noisy, _ = create_small_network(tiny, Wasserstein(), noise=3)
    assert measure_conditional_std(noisy) > 0.05
    noisy.encoder.lstms["ahead"].weight_ih_l0[:, ARCHITECTURE.embedding :] = 0
    assert measure_conditional_std(noisy) < 1e-6


def test_barrier_excludes_the_linear_trend():
    assert report.compute_barrier(np.array([[0, 1, 2, 3], [0, 5, 2, 3]])).tolist() == [0, 4]


def test_replicates_share_initial_weights_and_differ_in_batches():
    runs = {run.label: run for run in plan_runs(["toy1_basins"], "full", 1)}
    replicates = {
        collapses.LANGUAGE_MODEL: collapses.LANGUAGE_MODEL_REPLICATE,
        collapses.AUTOENCODER: collapses.AUTOENCODER_REPLICATE,
    }
    for row, replicate in replicates.items():
        assert runs[row].row.start == runs[replicate].row.start
        assert runs[row].setup.recipe.batch_size != runs[replicate].setup.recipe.batch_size


def test_kl_targets_and_wasserstein_models_differ_only_in_their_objective():
    runs = plan_runs(["toy2_targets", "toy2_wasserstein/WAE-D λ=3", "toy2_wasserstein/WAE-S λ=0.01"], "full")
    assert len({run.setup for run in runs}) == 1
    assert len({run.row.measure for run in runs}) == 1


@pytest.mark.parametrize(("final_kls", "expected"), [([5, 4], "yes"), ([5, 0.6], "no")])
def test_basin_claim_requires_a_gap_in_every_seed(final_kls, expected):
    kls = {collapses.get_fine_tuning_label(0): [0.1, 0.1], collapses.get_fine_tuning_label(1): final_kls}
    records = [
        make_record(f"snli_basins/{row}", "full", {"kl": kl}, seed) for row in kls for seed, kl in enumerate(kls[row])
    ]
    claims = evaluate_claims(make_store(records), "08")
    assert claims.loc[claims["holds"] != "not run", "holds"].tolist() == [expected]


def test_variance_decomposition_recovers_anisotropic_noise():
    generator = torch.Generator().manual_seed(0)
    means = torch.randn(2000, 2, generator=generator)
    z = means + torch.randn(16, 2000, 1, generator=generator) * torch.tensor([0.6, 0.8])  # noise along one unit vector
    assert collapses.decompose_variance(z)["noise_share"] == pytest.approx(0.5 / 1.5, rel=0.05)
    assert collapses.compute_principal_stds(z).tolist() == pytest.approx([1, 0], abs=0.02)


def test_objective_comparison_counts_directions_and_excludes_small_embeddings():
    rows = (collapses.NOISE_INPUT, collapses.NOISE_INPUT_SMALL_EMBEDDINGS)
    records = [make_record(f"toy2_wasserstein/{row}", "full", {"direction_costs": [5, 0.11, 0.09]}) for row in rows]
    runs = report.tabulate_objective_comparison(Results("toy2_wasserstein", "full", records))
    assert runs[["row", "used"]].to_numpy().tolist() == [[collapses.NOISE_INPUT, 2]]
