"""Each objective against its formula, computed independently."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from vaetext.networks import Posterior
from vaetext.objectives import (
    ELBO,
    AnnealedVAE,
    Autoencoder,
    Clock,
    ForwardOutput,
    KLTarget,
    Objective,
    StochasticWasserstein,
    Wasserstein,
    compute_mmd,
)
from vaetext.settings import deserialize_config, serialize_config


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


REC, TOKENS = 20 + 5 * draw_normal(6), torch.tensor([3, 9, 4, 12, 7, 5])
MEAN, LOGVAR, Z = draw_normal(3, 6, 4, seed=1)
SIGMA = (LOGVAR / 2).exp()
KL = kl_divergence(Normal(MEAN, SIGMA), Normal(0.0, 1.0))


def create_clock(step=0, epoch=0, fraction=1):
    return Clock(*torch.tensor([step, epoch, fraction], dtype=torch.float32))


def compute_loss(objective, **clock_values):
    generator = torch.Generator().manual_seed(5)
    output = ForwardOutput(REC, TOKENS, Posterior(MEAN, LOGVAR), Z, create_clock(**clock_values), generator)
    return objective.terms(output)["loss"]


def test_autoencoder_loss_is_the_mean_reconstruction_loss():
    assert_close(compute_loss(Autoencoder()), REC.mean())


def test_kl_target_takes_the_absolute_value_per_sentence():
    c = float(KL.sum(1).mean())  # a batch-wise absolute value would be 0 here
    assert_close(compute_loss(KLTarget(c)), REC.mean() + (KL.sum(1) - c).abs().mean())
    assert_close(compute_loss(KLTarget(0)), compute_loss(ELBO()))
    assert_close(compute_loss(KLTarget(8, ramp=0.5), fraction=0.25), compute_loss(KLTarget(4)))
    assert_close(compute_loss(KLTarget(8, ramp=0.5), fraction=0.75), compute_loss(KLTarget(8)))


@pytest.mark.parametrize(
    ("options", "fraction", "weight"),
    [
        ({}, 0, 1),
        ({"beta": 0.3}, 0.5, 0.3),
        ({"anneal": 0.5}, 0, 0),
        ({"anneal": 0.5, "beta": 2}, 0.125, 0.5),
        ({"anneal": 0.5}, 0.9, 1),
        ({"anneal": 0.5, "cycles": 4}, 0.2, 1),
        ({"anneal": 0.5, "cycles": 4}, 0.3125, 0.5),
        ({"anneal": 0.5, "cycles": 4}, 1, 1),
    ],
)
def test_elbo_kl_weight_follows_its_schedule(options, fraction, weight):
    assert_close(compute_loss(ELBO(**options), fraction=fraction), REC.mean() + weight * KL.sum(1).mean())


def test_free_bits_clamp_the_kl_of_each_dimension():
    floor = float(KL.mean(0).median())
    assert_close(compute_loss(ELBO(free_bits=floor)), REC.mean() + sum(max(kl, floor) for kl in KL.mean(0)))


@pytest.mark.parametrize(("freeze", "published"), [(3000, 0.04743), (2300, 0.01213)])
def test_annealed_vae_freezes_at_the_published_weight(freeze, published):
    def measure_kl_weight(objective, **clock_values):
        return float((compute_loss(objective, **clock_values) - (REC / TOKENS).mean()) / KL.sum(1).mean())

    by_step, by_fraction = AnnealedVAE(freeze), AnnealedVAE(freeze, anneal=0.2)
    assert measure_kl_weight(by_step, step=0) < 2e-4 < measure_kl_weight(by_step, step=freeze / 2) < published / 2
    for frozen_weight in (
        measure_kl_weight(by_step, step=freeze),
        measure_kl_weight(by_step, step=1e6),
        measure_kl_weight(by_fraction, fraction=0.2),
    ):
        assert frozen_weight == pytest.approx(published, abs=5e-6)
    assert measure_kl_weight(by_fraction, fraction=0.1) == pytest.approx(
        measure_kl_weight(by_step, step=freeze / 2), abs=1e-6
    )


def test_annealed_vae_word_dropout_rises_linearly_over_ten_epochs():
    rates = [
        float(AnnealedVAE(word_dropout=0.5).get_word_dropout_rate(create_clock(epoch=epoch))) for epoch in range(13)
    ]
    assert rates == pytest.approx([0.05 * epoch for epoch in range(11)] + [0.5, 0.5])
    assert ELBO().get_word_dropout_rate(create_clock()) is None
    assert ELBO(word_dropout=0.25).get_word_dropout_rate(create_clock(fraction=0)) == 0.25


def test_mmd_equals_a_double_loop():
    def compute_kernel(a, b):
        return sum(c / (c + (a - b).square().sum()) for c in [16 * s for s in (0.1, 0.2, 0.5, 1, 2, 5, 10)])

    z, prior_samples = draw_normal(2, 7, 4).double()
    pairs = [(i, j) for i in range(7) for j in range(7)]
    within = sum(
        compute_kernel(z[i], z[j]) + compute_kernel(prior_samples[i], prior_samples[j]) for i, j in pairs if i != j
    )
    across = sum(compute_kernel(z[i], prior_samples[j]) for i, j in pairs)
    assert_close(compute_mmd(z, prior_samples), within / (7 * 6) - 2 * across / 7**2)


def test_mmd_is_zero_on_average_for_the_prior_and_positive_otherwise():
    samples = draw_normal(100, 2, 64, 8)
    null_estimates = torch.stack([compute_mmd(*pair) for pair in samples])
    assert null_estimates.mean().abs() < 3 * null_estimates.std() / 10
    z, prior_samples = samples[0]
    assert (
        min(compute_mmd(z + 1, prior_samples), compute_mmd(z * 3, prior_samples), compute_mmd(z * 0, prior_samples))
        > 5 * null_estimates.std()
    )


def test_wasserstein_objectives_average_over_tokens():
    per_token, discrepancy = REC.sum() / TOKENS.sum(), compute_mmd(Z, draw_normal(6, 4, seed=5))
    auxiliary = kl_divergence(Normal(MEAN, SIGMA), Normal(MEAN, 1.0)).sum(1).mean()
    assert_close(compute_loss(Wasserstein(mmd=0)), per_token)
    assert_close(compute_loss(Wasserstein(mmd=10)), per_token + 10 * discrepancy)
    assert_close(compute_loss(StochasticWasserstein(mmd=3, kl=0.1)), per_token + 3 * discrepancy + 0.1 * auxiliary)


@pytest.mark.parametrize(
    ("objective_class", "name", "value"),
    [(KLTarget, "c", -1), (KLTarget, "c", "15"), (ELBO, "beta", float("nan")), (Wasserstein, "word_dropout", 1.5)],
)
def test_objective_rejects_invalid_field(objective_class, name, value):
    with pytest.raises(ValueError, match=f"{name} must be a number"):
        objective_class(**{name: value})


@pytest.mark.parametrize("objective", [Autoencoder(denoise=0.1), KLTarget(15.0), StochasticWasserstein(kl=0)], ids=repr)
def test_objective_round_trips_through_its_stored_form(objective):
    assert deserialize_config(Objective, serialize_config(objective)) == objective
