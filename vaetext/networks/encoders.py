"""Encoders, which map each sentence to one feature vector. To add one, subclass `Encoder` and list it in `ENCODERS`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor, nn

from vaetext.networks.dispatch import compute_final_states, run_lstm
from vaetext.networks.layers import Transformer, draw_dropout_mask, reverse_tokens
from vaetext.networks.lstm import LayerNormLSTM, SequenceInputs, create_lstm

if TYPE_CHECKING:
    from vaetext.networks.architecture import Architecture


class Encoder(nn.Module):
    """The base class. A subclass sets `output_size` and implements `forward`."""

    output_size: int

    def __init__(self, architecture: "Architecture") -> None:
        super().__init__()
        self.architecture = architecture
        self.input_size = architecture.embedding + architecture.noise

    def forward(self, inputs: SequenceInputs, lengths: Tensor, generator: Generator | None) -> Tensor:
        """Return (batch, output_size). `inputs.embed()` is (time, batch, input_size), with eos at time `lengths`."""
        raise NotImplementedError

    def build_inputs(self, token_ids: Tensor, embedding: Tensor, generator: Generator | None) -> SequenceInputs:
        """Combine `token_ids` (time, batch) with a dropout mask and the noise ε, which is 0 without `generator`."""
        dropout_mask = self.draw_input_mask(token_ids, embedding, generator)
        noise = None
        if self.architecture.noise:
            noise = torch.zeros(token_ids.shape[1], self.architecture.noise, device=token_ids.device)
            if generator is not None:
                noise.normal_(generator=generator)
        return SequenceInputs(token_ids, embedding, noise, dropout_mask)

    def draw_input_mask(self, token_ids: Tensor, embedding: Tensor, generator: Generator | None) -> Tensor | None:
        """Return a dropout mask (time, batch, input_size) that never drops the noise, or None if dropout is off."""
        architecture = self.architecture
        if not self.training or not architecture.input_dropout:
            return None
        shape = (*token_ids.shape, architecture.embedding)
        mask = draw_dropout_mask(embedding, shape, architecture.input_dropout, generator)
        if architecture.noise:
            mask = nn.functional.pad(mask, (0, architecture.noise), value=1)
        return mask


class LSTMEncoder(Encoder):
    """Concatenates the final states of one LSTM per direction: "ahead" is left to right, and "back" right to left."""

    def __init__(self, architecture: "Architecture", directions: list[str]) -> None:
        super().__init__(architecture)
        self.lstms = nn.ModuleDict()
        for direction in directions:
            self.lstms[direction] = create_lstm(self.input_size, architecture.encoder_size, architecture.layer_norm)
        self.output_size = architecture.encoder_size * len(directions)

    def forward(self, inputs: SequenceInputs, lengths: Tensor, generator: Generator | None) -> Tensor:
        features = []
        for direction, layer in self.lstms.items():
            assert isinstance(layer, nn.LSTM | LayerNormLSTM)
            layer_inputs = self._reverse_inputs(inputs, lengths, generator) if direction == "back" else inputs
            features.append(self._compute_features(layer, layer_inputs, lengths))
        return torch.cat(features, 1) if len(features) > 1 else features[0]

    def _compute_features(self, layer: nn.LSTM | LayerNormLSTM, inputs: SequenceInputs, lengths: Tensor) -> Tensor:
        return compute_final_states(layer, inputs, lengths)

    def _reverse_inputs(self, inputs: SequenceInputs, lengths: Tensor, generator: Generator | None) -> SequenceInputs:
        reversed_counts = lengths + 1 if self.architecture.reverse_reads_eos_first else lengths
        dropout_mask = inputs.dropout_mask
        if self.architecture.dropout_per_direction:
            dropout_mask = self.draw_input_mask(inputs.token_ids, inputs.embedding, generator)
        elif dropout_mask is not None:
            dropout_mask = reverse_tokens(dropout_mask, reversed_counts)
        token_ids = reverse_tokens(inputs.token_ids, reversed_counts)
        return inputs._replace(token_ids=token_ids, dropout_mask=dropout_mask)


class PooledEncoder(LSTMEncoder):
    """Sums each LSTM's outputs over the sentence, so that every token has a short path to z (Long et al., 2019)."""

    def _compute_features(self, layer: nn.LSTM | LayerNormLSTM, inputs: SequenceInputs, lengths: Tensor) -> Tensor:
        step_count, batch_size = inputs.token_ids.shape
        positions = torch.arange(step_count * batch_size, device=lengths.device)
        outputs = run_lstm(layer, inputs, lengths, positions).view(step_count, batch_size, -1)
        padding_mask = positions[:step_count, None] > lengths  # (time, batch)
        total = outputs.masked_fill(padding_mask[..., None], 0).sum(0)
        return total / (lengths[:, None] + 1).sqrt()  # the scale of a sum of independent terms


class TransformerEncoder(Encoder):
    """Averages a Transformer's outputs over each sentence's words and eos."""

    def __init__(self, architecture: "Architecture") -> None:
        super().__init__(architecture)
        self.transformer = Transformer(self.input_size, architecture.encoder_size)
        self.output_size = self.transformer.hidden_size

    def forward(self, inputs: SequenceInputs, lengths: Tensor, generator: Generator | None) -> Tensor:
        positions = torch.arange(len(inputs.token_ids), device=lengths.device)
        padding_mask = positions > lengths[:, None]  # (batch, time)
        hidden = self.transformer.attend(inputs.embed(), padding_mask)  # (time, batch, output_size)
        hidden = hidden.masked_fill(padding_mask.T[..., None], 0)
        return hidden.sum(0) / (lengths[:, None] + 1)


class ConstantEncoder(Encoder):
    """Returns 0 for every sentence, which makes the network a plain language model."""

    output_size = 1

    def forward(self, inputs: SequenceInputs, lengths: Tensor, generator: Generator | None) -> Tensor:
        return inputs.embedding.new_zeros(len(lengths), self.output_size)


ENCODERS: dict[str, Callable[["Architecture"], Encoder]] = {
    "forward": partial(LSTMEncoder, directions=["ahead"]),
    "backward": partial(LSTMEncoder, directions=["back"]),
    "bidirectional": partial(LSTMEncoder, directions=["ahead", "back"]),
    "pooled": partial(PooledEncoder, directions=["ahead", "back"]),
    "transformer": TransformerEncoder,
    "none": ConstantEncoder,
}
