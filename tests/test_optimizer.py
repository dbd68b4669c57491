"""`MuonAdamW` against PyTorch's optimizers, and its assignment of parameters."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from vaetext.networks import Architecture
from vaetext.objectives import ELBO
from vaetext.training import TrainingConfig, create_network
from vaetext.training.optimizer import MuonAdamW, orthogonalize_matrix

ARCHITECTURE = Architecture(6, 16, 16, 4, embedding_sd=0.3)


def compute_updates(network, config, dtype, create_references, loss_scale=1.0):
    """Apply the same three gradients with our optimizer and with the references. Return both parameter changes."""
    initial = copy.deepcopy(network.state_dict())
    reference_network = copy.deepcopy(network)
    optimizer = MuonAdamW(network, config, dtype)
    references = create_references(dict(reference_network.named_parameters()))
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for name, parameter in optimizer.parameters.items():
            gradient = torch.randn(parameter.shape, generator=generator)
            parameter.grad = gradient * loss_scale
            reference_network.get_parameter(name).grad = gradient
        optimizer.step(torch.tensor(config.learning_rate), loss_scale)
        torch.nn.utils.clip_grad_norm_(reference_network.parameters(), config.clip_norm or torch.inf)
        torch.nn.utils.clip_grad_value_(reference_network.parameters(), config.clip_value or torch.inf)
        for reference in references:
            reference.step()
    actual = {name: value - initial[name] for name, value in network.state_dict().items()}
    expected = {name: value - initial[name] for name, value in reference_network.state_dict().items()}
    return actual, expected


@pytest.mark.parametrize("loss_scale", [1.0, 16.0])
@pytest.mark.parametrize("clipping", [{"clip_norm": None, "clip_value": 1}, {"clip_norm": 5}], ids=str)
def test_adamw_without_weight_decay_matches_torch_adam(clipping, loss_scale, tiny):
    def create_references(parameters):
        return [torch.optim.Adam(parameters.values(), 0.01, eps=0.1)]

    network = create_network(ARCHITECTURE, ELBO(), tiny, 0)
    config = TrainingConfig(optimizer="adamw", adam_epsilon=0.1, **clipping)  # large, so that its scaling matters
    actual, expected = compute_updates(network, config, torch.float32, create_references, loss_scale)
    assert_close(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_matches_torch_muon_and_adamw(dtype, tiny):
    def create_references(parameters):
        recurrent = [parameters.pop(name) for name in list(parameters) if "weight_hh" in name]
        matrices = [parameter for parameter in parameters.values() if parameter.dim() == 2]
        vectors = [parameter for parameter in parameters.values() if parameter.dim() == 1]
        return [
            torch.optim.Muon(recurrent, 0.01, weight_decay=1.0, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(matrices, 0.01, eps=1e-7, weight_decay=1.0),
            torch.optim.AdamW(vectors, 0.01, eps=1e-7, weight_decay=0.0),
        ]

    network = create_network(ARCHITECTURE, ELBO(), tiny, 0)
    actual, expected = compute_updates(network, TrainingConfig(weight_decay=1), dtype, create_references)
    for name, update in expected.items():
        tolerance = 0.05 if "weight_hh" in name else 1e-4  # torch's Muon rounds to bfloat16
        assert (actual[name] - update).norm() <= tolerance * update.norm(), name


def list_momentum_shapes(corpus, config, **architecture_changes):
    network = create_network(replace(ARCHITECTURE, **architecture_changes), ELBO(), corpus, 0)
    state = MuonAdamW(network, config, torch.float32).state
    return {key: tuple(tensor.shape) for key, tensor in state.items() if key.startswith("momentum.")}


@pytest.mark.parametrize("layer_norm", [False, True])
def test_muon_inputs_covers_the_embedding_columns_and_not_those_of_z(layer_norm, tiny):
    assert list_momentum_shapes(tiny, TrainingConfig(muon_inputs=True), layer_norm=layer_norm) == {
        "momentum.encoder.lstms.ahead.weight_ih_l0": (64, 6),
        "momentum.encoder.lstms.ahead.weight_hh_l0": (64, 16),
        "momentum.decoder.weight_ih_l0": (64, 6),
        "momentum.decoder.weight_hh_l0": (64, 16),
    }


def test_muon_covers_the_matrices_inside_transformer_layers(tiny):
    shapes = list_momentum_shapes(tiny, TrainingConfig(), encoder="none", decoder="transformer")
    matrices = ["self_attn.in_proj_weight", "self_attn.out_proj.weight", "linear1.weight", "linear2.weight"]
    assert set(shapes) == {f"momentum.decoder.layers.{index}.{name}" for index in (0, 1) for name in matrices}


@pytest.mark.parametrize("shape", [(64, 16), (16, 64)])
def test_orthogonalize_matrix_moves_singular_values_near_one(shape):
    matrix = 1000 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    singular_values = torch.linalg.svdvals(orthogonalize_matrix(matrix))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
