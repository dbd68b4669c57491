"""The loss around and between trained networks. Nothing here computes a gradient or modifies a network."""

import copy
from collections.abc import Iterable

import torch
from torch import Generator, Tensor

from vaetext.networks import Network

StateDict = dict[str, Tensor]


def sample_latents(network: Network, token_ids: Tensor) -> Tensor:
    """Return one seeded z per sentence, from a Gaussian, noise-input or deterministic encoder."""
    generator = Generator(network.device).manual_seed(0)
    return network.encode(token_ids, generator).sample(generator)


def evaluate_weights(network: Network, token_ids: Tensor, state_dicts: Iterable[StateDict]) -> Tensor:
    """Return (state dict, [rec, KL]) for a copy of `network` loaded with each state dict, all with the same noise."""
    network = copy.deepcopy(network).to(network.device)  # `to` flattens an LSTM's weights again on a GPU
    losses = []
    for state_dict in state_dicts:
        network.load_state_dict(state_dict)
        posterior = network.encode(token_ids)
        z = posterior.sample(Generator(network.device).manual_seed(0))
        rec = network.compute_token_losses(token_ids, z).sum(1).mean()
        kl = posterior.kl().sum(1).mean()
        losses.append(torch.stack([rec, kl]))
    return torch.stack(losses)


def evaluate_linear_path(start: Network, end: Network, token_ids: Tensor, point_count: int = 21) -> dict[str, Tensor]:
    """Return rec and KL at the weights (1 − t) `start` + t `end`, for `point_count` evenly spaced t from 0 to 1."""
    start_weights, end_weights = start.state_dict(), end.state_dict()

    def interpolate_weights(index: int) -> StateDict:
        fraction = index / (point_count - 1)
        return {name: weight.lerp(end_weights[name], fraction) for name, weight in start_weights.items()}

    rec, kl = evaluate_weights(start, token_ids, map(interpolate_weights, range(point_count))).T
    return {"rec": rec, "kl": kl}


def measure_sharpness(
    network: Network, token_ids: Tensor, noise_scale: float, sample_count: int = 8
) -> dict[str, Tensor]:
    """Return the mean increase in rec and KL when each weight w becomes w (1 + `noise_scale` ε), with ε ~ N(0, 1).

    Unlike curvature, this is invariant to scaling one layer up and the next down. Each of the `sample_count` draws
    of ε is applied with both signs, which cancels the first-order term.
    """
    weights = network.state_dict()
    generator = Generator(network.device).manual_seed(0)
    state_dicts = [weights]
    for _ in range(sample_count):
        perturbations = {
            name: weight * torch.randn(weight.shape, generator=generator, device=weight.device)
            for name, weight in weights.items()
        }
        for scale in (noise_scale, -noise_scale):
            state_dicts.append({name: weight + scale * perturbations[name] for name, weight in weights.items()})
    losses = evaluate_weights(network, token_ids, state_dicts)
    rec, kl = losses[1:].mean(0) - losses[0]
    return {"rec": rec, "kl": kl}


def find_latent_directions(network: Network, z: Tensor) -> Tensor:
    """Return a basis (one direction per column) that decorrelates both `z` and its input to the LSTM decoder's gates.

    MMD is invariant to rotation, so a Wasserstein model's informative directions need not be coordinate axes.
    """
    latent_size = z.shape[1]
    gate_weights = network.state_dict()["decoder.weight_ih_l0"][:, -latent_size:].cpu().double()  # (gate, latent)
    covariance = z.cpu().double().T.cov() + 1e-9 * torch.eye(latent_size)
    covariance_root = torch.linalg.cholesky(covariance)
    rotation = torch.linalg.svd(gate_weights @ covariance_root, full_matrices=False).Vh.T
    return covariance_root @ rotation


def measure_direction_importance(network: Network, token_ids: Tensor) -> Tensor:
    """Return the increase in rec when one direction of z is taken from another sentence, sorted in descending order."""
    z = sample_latents(network, token_ids)
    directions = find_latent_directions(network, z)
    offsets = (z.roll(1, 0) - z) @ directions.inverse().T.to(z)  # (sentence, direction): to the previous sentence's z
    baseline_rec = network.compute_token_losses(token_ids, z).sum(1).mean()
    increases = []
    for offset, direction in zip(offsets.T, directions.T.to(z), strict=True):
        permuted_z = z + offset[:, None] * direction
        increases.append(network.compute_token_losses(token_ids, permuted_z).sum(1).mean() - baseline_rec)
    return torch.stack(increases).sort(descending=True).values
