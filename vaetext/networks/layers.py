"""Layers that the encoders and the decoder share. Sequences are time-major: (time, batch, feature)."""

import torch
from torch import Generator, Tensor, nn

from vaetext.networks.lstm import State


def create_linear(input_size: int, output_size: int, bias: bool = True) -> nn.Linear:
    """Create a linear layer with Keras's initialisation, which the dissertation used."""
    layer = nn.Linear(input_size, output_size, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def draw_dropout_mask(like: Tensor, shape: tuple[int, ...], rate: float, generator: Generator | None) -> Tensor:
    """Return a rescaled dropout mask with the dtype and device of `like`. `nn.Dropout` takes no generator."""
    keep_rate = 1 - rate
    mask = like.new_empty(shape).bernoulli_(keep_rate, generator=generator)
    return mask.div_(keep_rate)


def reverse_tokens(sequence: Tensor, lengths: Tensor) -> Tensor:
    """Reverse the first `lengths` (batch,) steps of `sequence` (time, batch, ...). Later steps keep their index."""
    positions = torch.arange(len(sequence), device=sequence.device)[:, None]
    indices = torch.where(positions < lengths, lengths - 1 - positions, positions)  # (time, batch)
    if sequence.dim() == 3:
        indices = indices[..., None].expand_as(sequence)
    return sequence.gather(0, indices)


class Transformer(nn.Module):
    """Two pre-norm layers, half as wide as an LSTM of `lstm_size` so that the parameter counts are close."""

    def __init__(self, input_size: int, lstm_size: int) -> None:
        super().__init__()
        self.hidden_size = max(8, lstm_size // 16 * 8)
        self.read = create_linear(input_size, self.hidden_size)  # the input projection
        feedforward_size = self.hidden_size * 5 // 2
        self.layers = nn.ModuleList()
        for _ in range(2):
            layer = nn.TransformerEncoderLayer(self.hidden_size, 4, feedforward_size, dropout=0.0, norm_first=True)
            self.layers.append(layer)
        self.norm = nn.LayerNorm(self.hidden_size)

    def attend(self, inputs: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """Return (time, batch, hidden_size). Attention is causal unless `padding_mask` (batch, time) is given."""
        positions = torch.arange(len(inputs), device=inputs.device)
        hidden = self.read(inputs) + self._encode_positions(positions)[:, None]
        is_causal = padding_mask is None
        causal_mask = positions[:, None] < positions if is_causal else None
        for layer in self.layers:
            hidden = layer(hidden, causal_mask, padding_mask, is_causal=is_causal)
        return self.norm(hidden)

    def forward(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Decode with the interface of `nn.LSTM`. The state holds all earlier inputs."""
        all_inputs = inputs if state is None else torch.cat([*state, inputs])
        outputs = self.attend(all_inputs)
        return outputs[-len(inputs) :], (all_inputs,)

    def _encode_positions(self, positions: Tensor) -> Tensor:
        """Return sinusoidal encodings (time, hidden_size). Sentences are short, so the lowest frequency is 0.02."""
        frequencies = 2 * torch.logspace(0, -2, self.hidden_size // 2, device=positions.device)
        angles = positions[:, None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], 1)
