"""Runs a network over whole splits in batches, without gradients. Results stay on the network's device."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from vaetext.corpora import EOS, PAD, Sentences
from vaetext.networks import Network, Posterior
from vaetext.networks.dispatch import create_incremental_lstm
from vaetext.networks.lstm import State

SORTED_PREFIX_LENGTH = 12  # longer prefixes are rarely shared


class Batch(NamedTuple):
    """Indices of some of a split's sentences. Their ids are gathered only when the batch runs."""

    rows: Tensor  # (batch,): their indices in the split
    group_ids: Tensor  # (group_size, group_width): the ids of the length group that holds them
    group_rows: Tensor  # (batch,): their indices in the group
    width: int

    def get_ids(self) -> Tensor:
        return self.group_ids[self.group_rows, : self.width].long()


def get_token_ids(sentences: Sentences, network: Network) -> Tensor:
    """Return the padded ids of `sentences` on the device of `network`, (sentences, time)."""
    return torch.from_numpy(sentences.ids).to(network.device)


def map_batches[Item, Result](
    function: Callable[[Item], Result], batches: Sequence[Item], parallel: bool
) -> list[Result]:
    """Apply `function` to each of `batches` without gradients.

    With `parallel`, each of torch's CPU threads takes whole batches, since the fused LSTM cell uses only one thread.
    """
    function = torch.no_grad()(function)
    thread_count = torch.get_num_threads()
    if not parallel or not 1 < thread_count <= len(batches):
        return [function(batch) for batch in batches]
    try:
        with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, batches))
    finally:
        torch.set_num_threads(thread_count)  # the workers' call also changed the default for new threads


def _plan_batches(network: Network, sentences: Sentences, sort_by_prefix: bool = False) -> list[Batch]:
    """Split each length group into batches, after sorting it by length or by prefix."""
    batches = []
    for indices, group in sentences.group_by_length():
        if sort_by_prefix:
            prefix_columns = group.ids[:, :SORTED_PREFIX_LENGTH].T
            order = np.lexsort(prefix_columns[::-1])
        else:
            order = np.argsort(group.lengths.astype(np.int16), kind="stable")
        group_ids = get_token_ids(group, network)
        rows, group_rows = torch.from_numpy(np.stack([indices[order], order])).to(network.device)
        batch_size = network.get_inference_batch_size(group_ids.shape[1])
        for start in range(0, len(order), batch_size):
            span = slice(start, start + batch_size)
            width = int(group.lengths[order[span]].max()) + 1
            batches.append(Batch(rows[span], group_ids, group_rows[span], width))
    return batches


def encode_split(network: Network, sentences: Sentences, generator: Generator | None = None) -> Posterior:
    """Return the posterior of each of `sentences`. `generator` affects only an encoder with `noise`."""
    architecture = network.architecture
    mean, logvar = torch.empty(2, len(sentences), architecture.latent, device=network.device)

    def encode_batch(batch: Batch) -> None:
        mean[batch.rows], logvar[batch.rows] = network.encode(batch.get_ids(), generator)

    parallel = mean.is_cpu and not architecture.noise  # the generator's draws must keep their order
    # The CPU kernel of a left-to-right LSTM computes a shared prefix once per batch.
    shares_prefixes = architecture.encoder in ("forward", "bidirectional", "pooled") and not architecture.layer_norm
    batches = _plan_batches(network, sentences, sort_by_prefix=parallel and shares_prefixes)
    map_batches(encode_batch, batches, parallel)
    return Posterior(mean, logvar)


def compute_token_losses(network: Network, sentences: Sentences, z: Tensor) -> Tensor:
    """Return -ln p of each token given `z` (sentences, latent) under teacher forcing, (sentences, time)."""
    losses = torch.zeros(sentences.ids.shape, device=network.device)

    def score_batch(batch: Batch) -> None:
        losses[batch.rows, : batch.width] = network.compute_token_losses(batch.get_ids(), z[batch.rows])

    map_batches(score_batch, _plan_batches(network, sentences), parallel=z.is_cpu)
    return losses


def compute_sentence_losses(network: Network, sentences: Sentences, z: Tensor) -> Tensor:
    """Return the row sums of `compute_token_losses`, without padding every row to the longest sentence."""
    losses = torch.empty(len(sentences), device=network.device)
    for indices, group in sentences.group_by_length():
        rows = slice(None) if group is sentences else indices
        losses[rows] = compute_token_losses(network, group, z[rows]).sum(1)
    return losses


class IncrementalDecoder:
    """The decoder's state for `z` (batch, latent). Greedy decoding, sampling and beam search all use it."""

    def __init__(self, network: Network, z: Tensor) -> None:
        self.network = network
        self.z = z
        self.state: State | None = None
        has_dropout = network.training and network.architecture.input_dropout
        self.kernel = None if has_dropout else create_incremental_lstm(network.decoder, network.embedding.weight, z)

    def start(self) -> Tensor:
        """Run the first step, and return the hidden states (batch, hidden_size)."""
        start_ids = torch.full((len(self.z),), self.network.start_id, device=self.z.device)
        return self.advance(start_ids)

    def advance(self, token_ids: Tensor) -> Tensor:
        """Run one step on `token_ids` (batch,), and return the hidden states (batch, hidden_size)."""
        if self.kernel:
            return self.kernel.advance(token_ids)
        hidden, self.state = self.network.advance(token_ids[None], self.z, self.state)
        return hidden[0]

    def select_rows(self, rows: Tensor) -> None:
        """Continue with the sentences `rows`, in that order."""
        if self.kernel:
            self.kernel.select_rows(rows)
        else:
            self.z = self.z[rows]
            self.state = tuple(part.index_select(1, rows) for part in self.state or ())


@torch.no_grad()
def generate_tokens(
    network: Network, z: Tensor, max_steps: int, select_token: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Decode one batch to (batch, at most `max_steps`). `select_token` maps hidden states and the step to ids."""
    outputs = torch.zeros(len(z), max_steps, dtype=torch.int32, device=z.device)
    if not len(z):
        return outputs
    active_rows = torch.arange(len(z), device=z.device)
    decoder = IncrementalDecoder(network, z)
    hidden = decoder.start()
    for step in range(max_steps):
        token_ids = select_token(hidden, step)
        outputs[active_rows, step] = token_ids.int()
        # Finished sentences are dropped from the batch, except on a GPU, where the check costs more than it saves.
        if not z.is_cuda and (token_ids == EOS).any():
            unfinished = (token_ids != EOS).nonzero()[:, 0]
            active_rows = active_rows[unfinished]
            token_ids = token_ids[unfinished]
            decoder.select_rows(unfinished)
        if not len(active_rows) or step == max_steps - 1:
            break
        hidden = decoder.advance(token_ids)
    return finalize_sequences(network, outputs[:, : step + 1])


def finalize_sequences(network: Network, token_ids: Tensor) -> Tensor:
    """Pad each row of `token_ids` (batch, time) after its first eos, and convert it to reading order."""
    is_before_eos = (token_ids == EOS).cumsum(1) == 0
    lengths = is_before_eos.sum(1)
    positions = torch.arange(token_ids.shape[1], device=token_ids.device)
    token_ids = token_ids.masked_fill(positions > lengths[:, None], PAD)
    return network.to_decoder_order(token_ids.T, lengths).T


def split_for_decoding(network: Network, z: Tensor, beam_width: int = 1) -> Sequence[Tensor]:
    """Split `z` (sentences, latent) into consecutive batches for incremental decoding."""
    row_count = network.get_inference_batch_size(4)  # one step and its temporaries take the memory of about four
    return z.split(max(1, row_count // beam_width))


def decode_greedy_batches(network: Network, z: Tensor, max_steps: int) -> list[Tensor]:
    """Return the greedy outputs for consecutive batches of `z`. Each batch is only as wide as its longest output."""

    def decode_batch(batch: Tensor) -> Tensor:
        return generate_tokens(network, batch, max_steps, lambda hidden, _: network.softmax.predict_token(hidden))

    return map_batches(decode_batch, split_for_decoding(network, z), parallel=z.is_cpu)


def join_batches(batches: list[Tensor], width: int) -> Tensor:
    """Concatenate `batches` of ids, padded to `width` columns."""
    batch_sizes = [len(batch) for batch in batches]
    joined = batches[0].new_full((sum(batch_sizes), width), PAD)
    for rows, batch in zip(joined.split(batch_sizes), batches, strict=True):
        rows[:, : batch.shape[1]] = batch
    return joined


def decode_greedily(network: Network, z: Tensor, max_steps: int) -> Tensor:
    """Return the greedy outputs (sentences, max_steps): words, eos and padding. A full row may have no eos."""
    return join_batches(decode_greedy_batches(network, z, max_steps), max_steps)


def mask_dimensions(z: Tensor, kept_dimensions: list[int]) -> Tensor:
    """Return a copy of `z` (..., latent) that is 0 outside `kept_dimensions`."""
    masked = torch.zeros_like(z)
    masked[..., kept_dimensions] = z[..., kept_dimensions]
    return masked


def sample_prior(network: Network, count: int, seed: int) -> Tensor:
    """Draw (count, latent) from N(0, I). The CPU draws them, so that `seed` gives the same values on every device."""
    generator = Generator().manual_seed(seed)
    z = torch.randn(count, network.architecture.latent, generator=generator)
    return z.to(network.device)
