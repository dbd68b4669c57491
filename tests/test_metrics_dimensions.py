"""Latent metrics against torch.distributions, quadrature and exhaustive search."""

import math
from itertools import combinations_with_replacement, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.distributions import Normal, kl_divergence

from vaetext import metrics

deterministic = settings(derandomize=True, deadline=None, max_examples=25)
seeds = st.integers(0, 10**6)


def draw_normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@deterministic
@given(seeds)
def test_kl_and_variance_departure_equal_torch_distributions(seed):
    mean, logvar = draw_normal(2, 7, 3, seed=seed)
    sigma, prior = (logvar / 2).exp(), Normal(0.0, 1.0)
    torch.testing.assert_close(
        metrics.compute_kl_per_dimension(mean, logvar), kl_divergence(Normal(mean, sigma), prior).mean(0)
    )
    torch.testing.assert_close(
        metrics.compute_variance_departure(logvar), 2 * kl_divergence(Normal(0.0, sigma), prior).amax(0)
    )


def test_one_sentence_suffices_for_signal_dimension():
    logvar = torch.zeros(100, 4)
    logvar[0] = torch.tensor([0.56, 0.57, 1.61, 1.62]).log()  # at C = 15 the limits are 0.566 and 1.614
    assert metrics.find_signal_dimensions(logvar, 15) == [0, 3]
    assert metrics.find_signal_dimensions(logvar[1:], 15) == []


@pytest.mark.parametrize(("logvar", "c"), [(-1.0, 1), (-1.0, 0), (-1.0, math.nan), (-math.inf, 15), (math.nan, 15)])
def test_signal_dimensions_can_be_undefined(logvar, c):
    assert metrics.find_signal_dimensions(torch.full((3, 2), logvar), c) is None


def test_active_units_divide_by_n_minus_1():
    mean = torch.tensor([[5.0, 0.0, 0.0], [5.0, 0.15, 0.14]])  # variances 0, 0.01125 and 0.0098
    assert metrics.find_active_units(mean) == [1]
    assert metrics.find_active_units(mean, threshold=0.005) == [1, 2]
    assert metrics.find_active_units(mean[:1]) == []


@pytest.mark.parametrize("logvar", [0.0, -10.0, -80.0, -math.inf])
def test_mutual_information_of_equal_posteriors_is_zero(logvar):
    assert metrics.estimate_mutual_information(
        draw_normal(1, 8).repeat(300, 1), torch.full((300, 8), logvar)
    ) == approx(0, abs=1e-3)


@pytest.mark.parametrize("logvar", [-10.0, -80.0, -math.inf])
@pytest.mark.parametrize(("distinct", "copies"), [(1, 1), (2, 1), (5000, 1), (10, 100)])
def test_mutual_information_of_disjoint_posteriors_is_ln_n(distinct, copies, logvar):
    mean = (100 + 3 * draw_normal(distinct, 8)).repeat(copies, 1)
    assert metrics.estimate_mutual_information(mean, torch.full_like(mean, logvar)) == approx(
        math.log(distinct), abs=1e-3
    )


@deterministic
@given(seeds, st.integers(1, 40), st.sampled_from([1e-3, 0.1, 1, 5]))
def test_mutual_information_stays_within_its_bounds(seed, n, scale):
    mean, logvar = scale * draw_normal(2, n, 3, seed=seed)
    upper_bound = min(math.log(n), float(metrics.compute_kl_per_dimension(mean, logvar).sum()))
    assert 0 <= metrics.estimate_mutual_information(mean, logvar, seed) <= upper_bound + 1e-9


def test_mutual_information_matches_quadrature_and_is_seeded():
    mean, logvar = 2 * draw_normal(400, 1) + 3, draw_normal(400, 1, seed=1) - 1
    posteriors = Normal(mean, (logvar / 2).exp())
    aggregate = posteriors.log_prob(torch.arange(-15, 20, 0.01)).exp().mean(0)
    expected = float(torch.special.entr(aggregate).sum() * 0.01 - posteriors.entropy().mean())
    first, again, other = (metrics.estimate_mutual_information(mean, logvar, seed) for seed in (0, 0, 1))
    assert first == again != other
    assert [first, other] == approx([expected, expected], abs=0.05)


def test_separation_is_balanced_over_classes():
    labels = torch.tensor([7] * 9000 + [-1] * 900 + [3] * 300)
    noise = draw_normal(len(labels))
    values = torch.stack([noise + 20 * labels, noise + 20 * (labels == 3), noise, 0 * noise], 1)
    assert metrics.compute_class_separation(values, labels).tolist() == approx([1, 2 / 3, 1 / 3, 1 / 3], abs=0.04)


@deterministic
@given(seeds)
def test_separation_matches_exhaustive_threshold_search(seed):
    classes = (2 * draw_normal(3, 5, seed=seed) + torch.arange(3)[:, None]).round()  # rounding makes ties
    ordered = sorted(classes.tolist(), key=lambda values: sorted(values)[2])
    thresholds = combinations_with_replacement([-math.inf, *classes.unique().tolist()], 2)
    best = max(
        sum(low < v <= high for values, (low, high) in zip(ordered, pairwise(ends), strict=True) for v in values)
        for ends in ((-math.inf, *pair, math.inf) for pair in thresholds)
    )
    assert metrics.compute_class_separation(classes.view(-1, 1), torch.arange(15) // 5).item() == approx(best / 15)
