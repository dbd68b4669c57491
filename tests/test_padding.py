"""Skipping padding changes no loss and no gradient."""

import pytest
import torch
from torch.testing import assert_close

from vaetext.corpora import EOS, PAD
from vaetext.networks import Architecture, Network, cpu, padding
from vaetext.networks.architecture import DECODERS
from vaetext.networks.lstm import create_lstm


def create_token_ids(lengths, vocabulary_size, generator):
    ids = torch.randint(2, vocabulary_size, (len(lengths), int(lengths.max()) + 1), generator=generator)
    positions = torch.arange(ids.shape[1])
    return ids.masked_fill(positions == lengths[:, None], EOS).masked_fill(positions > lengths[:, None], PAD)


@pytest.mark.parametrize("seed", range(20))
def test_length_buckets_preserve_outputs_up_to_eos(seed):
    torch.manual_seed(seed)
    batch_size, step_count = 1 + seed, 12
    layer = create_lstm(3, 5)
    # The lengths include ties, empty sentences and columns of only padding.
    lengths = torch.randint(0, 1 + seed % step_count, (batch_size,))
    inputs = torch.randn(step_count, batch_size, 3)
    is_token = torch.arange(step_count)[:, None] <= lengths
    assert padding.should_skip_padding(lengths, step_count)
    assert_close(padding.run_in_length_buckets(layer, inputs, lengths)[is_token], layer(inputs)[0][is_token])


def test_length_buckets_skip_most_padding():
    layer = create_lstm(3, 5)
    token_counts = []
    lengths = torch.arange(64) % 32
    layer.register_forward_hook(lambda module, arguments, result: token_counts.append(arguments[0][..., 0].numel()))
    padding.run_in_length_buckets(layer, torch.zeros(32, 64, 3), lengths)
    assert token_counts == [8 * 64, 8 * 48, 8 * 32, 8 * 16]


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("tail_rows", [None, (500,)])
def test_losses_and_gradients_match_padded_batch(decoder, tail_rows, monkeypatch):
    torch.manual_seed(0)
    dropout = {"input_dropout": 0.2, "output_dropout": 0.2}
    network = Network(Architecture(6, 16, 16, 4, "bidirectional", decoder, adaptive_softmax=True, **dropout), 600, True)
    lengths = torch.randint(1, 20, (37,))
    ids = create_token_ids(lengths, 600, torch.Generator().manual_seed(0))

    def compute_losses_and_gradients():
        generator = torch.Generator().manual_seed(1)
        losses = network.compute_token_losses(
            ids, network.encode(ids, generator).sample(generator), generator, tail_rows=tail_rows
        )
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        return losses, torch.autograd.grad(losses.sum(), weights)

    assert padding.should_skip_padding(lengths, ids.shape[1])
    without_padding = compute_losses_and_gradients()
    monkeypatch.setattr(cpu, "is_supported", lambda _: False)
    with_some_padding = compute_losses_and_gradients()
    monkeypatch.setattr(padding, "should_skip_padding", lambda *_: False)
    expected = compute_losses_and_gradients()
    assert_close(without_padding, expected, atol=1e-4, rtol=1e-4)
    assert_close(with_some_padding, expected, atol=1e-4, rtol=1e-4)
