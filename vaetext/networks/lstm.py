"""The two LSTM cells and their inputs. Tensors are (time, batch, feature). `dispatch.run_lstm` runs a cell."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

State = tuple[Tensor, ...]  # a decoder's recurrent state; the batch is dimension 1


class SequenceInputs(NamedTuple):
    """A layer's input at each step is a token's embedding followed by `context`. Kernels may skip building it."""

    token_ids: Tensor  # (time, batch)
    embedding: Tensor  # (vocabulary_size, embedding_size)
    context: Tensor | None = None  # (batch, context_size): the latent vector, or the encoder's noise
    dropout_mask: Tensor | None = None  # (time, batch, embedding_size + context_size), already rescaled

    def embed(self) -> Tensor:
        """Return the dense inputs, (time, batch, embedding_size + context_size)."""
        inputs = nn.functional.embedding(self.token_ids, self.embedding)
        if self.context is not None:
            repeated = self.context.expand(len(inputs), -1, -1)
            inputs = torch.cat([inputs, repeated], 2)
        if self.dropout_mask is not None:
            inputs = inputs * self.dropout_mask
        return inputs


class LayerNormLSTM(nn.Module):
    """The Wasserstein paper's cell (Ba et al., 2016), called like `nn.LSTM`. The gate order is i, f, g, o.

    Each gate's pre-activation is normalised separately. So is the cell state, which is carried forward in that form.
    """

    epsilon = 1e-12  # TensorFlow's

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        weight = nn.init.xavier_uniform_(torch.empty(4 * hidden_size, input_size + hidden_size))
        self.weight_ih_l0 = nn.Parameter(weight[:, :input_size].clone())
        self.weight_hh_l0 = nn.Parameter(weight[:, input_size:].clone())
        self.gain = nn.Parameter(torch.ones(5, hidden_size))  # the four gates, then the cell state
        self.shift = nn.Parameter(torch.zeros(5, hidden_size))

    def forward(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        if state is None:
            hidden = cell = inputs.new_zeros(inputs.shape[1], self.hidden_size)
        else:
            hidden, cell = state[0][0], state[1][0]
        outputs = []
        for projected in inputs @ self.weight_ih_l0.T:
            gates = torch.addmm(projected, hidden, self.weight_hh_l0.T)
            gates = gates.unflatten(1, (4, self.hidden_size))  # (batch, 4, hidden_size)
            gates = self._normalize(gates) * self.gain[:4] + self.shift[:4]
            input_gate, forget_gate, candidate, output_gate = gates.unbind(1)
            cell = (forget_gate + 1).sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            cell = self._normalize(cell) * self.gain[4] + self.shift[4]
            hidden = output_gate.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), (hidden[None], cell[None])

    def _normalize(self, values: Tensor) -> Tensor:
        return nn.functional.layer_norm(values, [self.hidden_size], eps=self.epsilon)


def create_lstm(input_size: int, hidden_size: int, layer_norm: bool = False) -> nn.LSTM | LayerNormLSTM:
    """Create either cell. The plain one has Keras's initialisation: one bias vector, which is 1 for the forget gate."""
    if layer_norm:
        return LayerNormLSTM(input_size, hidden_size)
    layer = nn.LSTM(input_size, hidden_size)
    input_weight, recurrent_weight, bias, second_bias = layer.parameters()
    nn.init.xavier_uniform_(input_weight)
    nn.init.orthogonal_(recurrent_weight)
    nn.init.zeros_(bias)
    nn.init.ones_(bias[hidden_size : 2 * hidden_size])
    nn.init.zeros_(second_bias).requires_grad_(False)
    return layer
