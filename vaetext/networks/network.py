"""The encoder-decoder. Start at `Network.encode` and `Network.compute_token_losses`, the two halves of a forward pass.

Their arguments and results are batch-major, (batch, time). The layers inside are time-major, (time, batch, feature).
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from vaetext.corpora import EOS, PAD, Sentences
from vaetext.networks.architecture import Architecture
from vaetext.networks.dispatch import run_lstm, select_lstm_kernel
from vaetext.networks.encoders import ENCODERS
from vaetext.networks.layers import Transformer, create_linear, draw_dropout_mask, reverse_tokens
from vaetext.networks.lstm import LayerNormLSTM, SequenceInputs, State, create_lstm
from vaetext.networks.padding import scatter_rows, select_rows, select_scored_positions
from vaetext.networks.softmax import Softmax


class Posterior(NamedTuple):
    """q(z|x) as a diagonal Gaussian. A deterministic encoder has logvar = -inf."""

    mean: Tensor  # (batch, latent)
    logvar: Tensor  # (batch, latent)

    def sample(self, generator: Generator | None = None) -> Tensor:
        """Draw z = μ + σ ε, through which gradients reach μ and σ."""
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return self.mean + (self.logvar / 2).exp() * noise

    def kl(self) -> Tensor:
        """Return KL(q(z|x) ‖ N(0, I)) in nats, (batch, latent)."""
        return (self.mean.square() + self.logvar.exp() - self.logvar - 1) / 2


class ParameterGroups(NamedTuple):
    """The matrices that an optimizer may treat differently from embeddings, output layers and vectors."""

    hidden_matrices: list[Tensor]  # from one hidden state to another
    input_matrices: list[Tensor]  # of the LSTMs; the first `architecture.embedding` columns multiply the embedding


def count_words(token_ids: Tensor) -> Tensor:
    """Return the number of tokens before the eos in each row of `token_ids` (batch, time)."""
    return (token_ids != PAD).sum(1) - 1


def mask_tokens(token_ids: Tensor, rate: float | Tensor, generator: Generator | None) -> Tensor:
    """Replace each non-EOS token of `token_ids` with `PAD`, independently with probability `rate`."""
    is_dropped = torch.rand(token_ids.shape, generator=generator, device=token_ids.device) < rate
    return token_ids.masked_fill(is_dropped & (token_ids != EOS), PAD)


def create_embedding(architecture: Architecture, vocabulary_size: int) -> nn.Embedding:
    weight = torch.empty(vocabulary_size, architecture.embedding)
    if architecture.embedding_sd:
        weight.normal_(0, architecture.embedding_sd)
    else:
        weight.uniform_(-0.05, 0.05)
    return nn.Embedding.from_pretrained(weight, freeze=architecture.word2vec)


def create_decoder(architecture: Architecture) -> nn.LSTM | LayerNormLSTM | Transformer:
    """Create the decoder's layer. Its input at each step is the previous token's embedding, followed by z.

    The layer is called like `nn.LSTM`, and its state must be a `State`: a tuple, even if it holds one tensor.
    """
    input_size = architecture.embedding + architecture.latent
    if architecture.decoder in ("transformer", "parallel"):
        return Transformer(input_size, architecture.decoder_size)
    return create_lstm(input_size, architecture.decoder_size, architecture.layer_norm)


class Network(nn.Module):
    """Encodes a source sentence as z and predicts a target from it. An autoencoder's target is its source.

    All randomness comes from the caller's `generator`, so runs that share a process stay independent.
    """

    def __init__(
        self, architecture: Architecture, vocabulary_size: int, gaussian: bool, source_vocabulary_size: int = 0
    ) -> None:
        """With a `source_vocabulary_size`, the encoder has its own embedding. Otherwise it shares the decoder's."""
        super().__init__()
        self.architecture = architecture
        row_count = vocabulary_size + 1 if architecture.start_token else vocabulary_size
        self.embedding = create_embedding(architecture, row_count)
        self.source_embedding: nn.Embedding | None = None
        if source_vocabulary_size:
            self.source_embedding = create_embedding(architecture, source_vocabulary_size)
        self.encoder = ENCODERS[architecture.encoder](architecture)
        self.to_mean = create_linear(self.encoder.output_size, architecture.latent)
        self.to_logvar = create_linear(self.encoder.output_size, architecture.latent) if gaussian else None
        self.decoder = create_decoder(architecture)
        tied_embedding = self.embedding if architecture.tied_embeddings else None
        self.softmax = Softmax(self.decoder.hidden_size, vocabulary_size, architecture.adaptive_softmax, tied_embedding)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    @property
    def start_id(self) -> int:
        """The id of the decoder's first input."""
        return self.embedding.num_embeddings - 1 if self.architecture.start_token else EOS

    def prepare_training(self, sources: Sentences) -> None:
        """Called with the training set's sources before the first step. `PretrainedNetwork` caches their features."""

    def encode(self, source: Tensor, generator: Generator | None = None, denoise: float = 0.0) -> Posterior:
        """Return the posterior of each row of `source` (batch, time). In training, `denoise` is its masking rate."""
        source = self.truncate(source)
        lengths = count_words(source)  # (batch,)
        if denoise and self.training:
            source = mask_tokens(source, denoise, generator)
        table = self._apply_embedding_dropout(self.source_embedding or self.embedding, generator)
        inputs = self.encoder.build_inputs(source.T, table, generator)
        features = self.encoder(inputs, lengths, generator)  # (batch, encoder.output_size)
        return self._compute_posterior(features)

    def compute_token_losses(
        self,
        target: Tensor,
        z: Tensor,
        generator: Generator | None = None,
        word_dropout: Tensor | None = None,
        tail_rows: tuple[int, ...] | None = None,
    ) -> Tensor:
        """Return -ln p of each token of `target` (batch, time) given `z` (batch, latent), under teacher forcing.

        The result has the shape of `target`, with 0 at padding. `tail_rows` is an upper bound on the number of
        tokens in each softmax tail. It changes no result, and keeps shapes static on a GPU.
        """
        full_width = target.shape[1]
        target = self.truncate(target)
        lengths = count_words(target)  # (batch,)
        labels = self.to_decoder_order(target.T, lengths)  # (time, batch)
        is_token = labels != PAD

        # The decoder's inputs are the labels, shifted by one step.
        previous_ids = torch.cat([torch.full_like(labels[:1], EOS), labels[:-1]])
        if word_dropout is not None and self.training:
            previous_ids = mask_tokens(previous_ids, word_dropout, generator)
        inputs = self._build_decoder_inputs(self._insert_start_id(previous_ids), z, generator)

        # The softmax skips padding, so it takes one row for each selected position of the (time, batch) grid.
        positions = select_scored_positions(is_token, self.embedding.weight)
        hidden = self._run_decoder(inputs, lengths, positions, generator)  # (rows, hidden_size)
        row_labels = select_rows(labels.flatten(), positions)  # (rows,)
        row_losses = self.softmax.compute_losses(hidden, row_labels, tail_rows)  # (rows,)
        losses = scatter_rows(row_losses, positions, labels.numel()).view(labels.shape) * is_token

        losses = self.to_decoder_order(losses, lengths).T  # (batch, time), in reading order again
        truncated_count = full_width - target.shape[1]
        return nn.functional.pad(losses, (0, truncated_count)) if truncated_count else losses

    def advance(self, previous_ids: Tensor, z: Tensor, state: State | None) -> tuple[Tensor, State]:
        """Run the decoder on `previous_ids` (time, batch). Return (time, batch, hidden_size) and the next state."""
        if state is None:
            previous_ids = self._insert_start_id(previous_ids)
        inputs = self._build_decoder_inputs(previous_ids, z, None)
        return self.decoder(inputs.embed(), state)

    def truncate(self, token_ids: Tensor) -> Tensor:
        """Keep at most `max_tokens` ids of each row of `token_ids` (batch, time)."""
        return token_ids[:, : self.architecture.max_tokens or None]

    def to_decoder_order(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        """Convert `sequence` (time, batch) from reading order to the decoder's order. This is its own inverse."""
        return reverse_tokens(sequence, lengths) if self.architecture.decoder == "backward" else sequence

    def get_parameter_groups(self) -> ParameterGroups:
        groups = ParameterGroups(hidden_matrices=[], input_matrices=[])
        for module in self.modules():
            if isinstance(module, nn.LSTM | LayerNormLSTM):
                groups.hidden_matrices.append(module.get_parameter("weight_hh_l0"))
                groups.input_matrices.append(module.get_parameter("weight_ih_l0"))
            elif isinstance(module, nn.TransformerEncoderLayer):
                groups.hidden_matrices.extend(parameter for parameter in module.parameters() if parameter.dim() == 2)
        if self.architecture.tied_embeddings:
            projections = [module for module in self.softmax.modules() if isinstance(module, nn.Linear)]
            groups.hidden_matrices.extend(projection.weight for projection in projections)
        return groups

    def list_kernels(self) -> dict[str, str]:
        """Return the kernel that trains each LSTM and the softmax, by module name."""
        kernels = {}
        for name, module in self.named_modules():
            if isinstance(module, nn.LSTM | LayerNormLSTM):
                kernels[name] = select_lstm_kernel(module, self.embedding.weight)
        kernels["softmax"] = self.softmax.select_kernel()
        return kernels

    def get_inference_batch_size(self, step_count: int) -> int:
        """Return how many sentences of `step_count` tokens fill a GPU, or a CPU's cache."""
        floats_per_token = max(
            self.softmax.shortlist_size + len(self.softmax.tails), 4 * self.architecture.decoder_size
        )
        float_budget = 2**28 if self.device.type == "cuda" else 2**22
        batch_size = float_budget // (floats_per_token * step_count)
        return min(2**13, max(32, batch_size))

    def _compute_posterior(self, features: Tensor) -> Posterior:
        """Apply the two heads to `features` outside autocast, since half precision would distort a small σ."""
        features = features.to(self.to_mean.weight.dtype)
        with torch.autocast(features.device.type, enabled=False):
            mean = self.to_mean(features)
            if self.to_logvar is None:
                return Posterior(mean, torch.full_like(mean, -torch.inf))
            logvar = self.to_logvar(features)
            if self.architecture.log_sigma:  # the head's output is ln σ
                logvar = 2 * logvar
            return Posterior(mean, logvar)

    def _insert_start_id(self, previous_ids: Tensor) -> Tensor:
        """With `start_token`, replace the first step of `previous_ids` (time, batch) by `start_id`."""
        if not self.architecture.start_token:
            return previous_ids
        return nn.functional.pad(previous_ids[1:], (0, 0, 1, 0), value=self.start_id)

    def _build_decoder_inputs(self, previous_ids: Tensor, z: Tensor, generator: Generator | None) -> SequenceInputs:
        """Combine `previous_ids` (time, batch) with `z` (batch, latent) and, in training, a dropout mask."""
        architecture = self.architecture
        if architecture.decoder == "parallel":  # non-autoregressive: positions are independent given z
            previous_ids = torch.full_like(previous_ids, PAD)
        dropout_mask = None
        if architecture.input_dropout and self.training:
            shape = (*previous_ids.shape, architecture.embedding + architecture.latent)
            dropout_mask = draw_dropout_mask(self.embedding.weight, shape, architecture.input_dropout, generator)
        table = self._apply_embedding_dropout(self.embedding, generator)
        return SequenceInputs(previous_ids, table, z, dropout_mask)

    def _apply_embedding_dropout(self, embedding: nn.Embedding, generator: Generator | None) -> Tensor:
        """Return the table (vocabulary_size, embedding_size). Unlike `input_dropout`, it keeps the fast kernels."""
        table = embedding.weight
        rate = self.architecture.embedding_dropout
        if not rate or not self.training:
            return table
        return table * draw_dropout_mask(table, table.shape, rate, generator)

    def _run_decoder(
        self, inputs: SequenceInputs, lengths: Tensor, positions: Tensor | None, generator: Generator | None
    ) -> Tensor:
        """Return the decoder's outputs at `positions` of the flattened (time, batch) grid, after output dropout."""
        if isinstance(self.decoder, nn.LSTM | LayerNormLSTM):
            hidden = run_lstm(self.decoder, inputs, lengths, positions)
        else:
            outputs, _ = self.decoder(inputs.embed())
            hidden = select_rows(outputs.flatten(0, 1), positions)
        if self.architecture.output_dropout and self.training:
            # The mask covers the padding too, so that the draws do not depend on `positions`.
            shape = (inputs.token_ids.numel(), hidden.shape[1])
            dropout_mask = draw_dropout_mask(hidden, shape, self.architecture.output_dropout, generator)
            hidden = hidden * select_rows(dropout_mask, positions)
        return hidden
