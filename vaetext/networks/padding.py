"""Skipping the padding, which is about half of a shuffled batch of natural text. Only rounding changes.

Packed sequences would skip all of it, but they lose torch's fused CPU LSTM. oneDNN also builds a kernel for each
shape, so the sizes passed to torch's kernels are coarsely rounded.
"""

import math

import torch
from torch import Tensor, nn

from vaetext.networks import cpu

LENGTH_BUCKET_COUNT = 4
POSITION_COUNT_MULTIPLE = 64


def should_skip_padding(lengths: Tensor, step_count: int) -> bool:
    """Whether over a fifth of a batch is padding. False on a GPU, where a CUDA graph cannot depend on `lengths`."""
    if lengths.is_cuda:
        return False
    token_count = int(lengths.sum()) + len(lengths)
    return token_count < 0.8 * step_count * len(lengths)


def run_in_length_buckets(layer: nn.Module, inputs: Tensor, lengths: Tensor) -> Tensor:
    """Return an LSTM's outputs (time, batch, hidden_size), which are valid up to each sentence's eos.

    Sentences are bucketed by `lengths`. A bucket is dropped from the batch when its longest sentence ends.
    """
    step_count, batch_size, _ = inputs.shape
    if not should_skip_padding(lengths, step_count):
        return layer(inputs)[0]
    sorted_lengths, order = lengths.sort(descending=True, stable=True)
    bucket_size = math.ceil(batch_size / LENGTH_BUCKET_COUNT)
    outputs = []
    state = None
    start = 0
    for row_count in range(batch_size, 0, -bucket_size):
        is_last_bucket = row_count <= bucket_size
        stop = step_count if is_last_bucket else int(sorted_lengths[row_count - bucket_size]) + 1
        if stop <= start:
            continue
        if state is not None:  # autocast may have lowered its precision
            state = tuple(part[:, :row_count].to(inputs.dtype) for part in state)
        bucket_inputs = inputs[start:stop].index_select(1, order[:row_count])
        hidden, state = layer(bucket_inputs, state)  # (stop - start, row_count, hidden_size)
        outputs.append(nn.functional.pad(hidden, (0, 0, 0, batch_size - row_count)))
        start = stop
    return torch.cat(outputs).index_select(1, order.argsort())


def select_scored_positions(is_token: Tensor, weight: Tensor) -> Tensor | None:
    """Return flat indices that cover the true entries of `is_token` (time, batch), or None for all entries.

    If the CPU kernels support `weight`, the indices are exact. Otherwise they include padding, up to a multiple
    of `POSITION_COUNT_MULTIPLE`.
    """
    if cpu.is_supported(weight):
        return is_token.flatten().nonzero()[:, 0]
    if is_token.is_cuda or not should_skip_padding(is_token.sum(0) - 1, len(is_token)):
        return None
    rounded_count = math.ceil(int(is_token.sum()) / POSITION_COUNT_MULTIPLE) * POSITION_COUNT_MULTIPLE
    position_count = min(is_token.numel(), rounded_count)
    return is_token.flatten().float().topk(position_count, sorted=False).indices


def select_rows(values: Tensor, positions: Tensor | None) -> Tensor:
    """Return the rows `positions` of `values`, or all rows for None."""
    return values if positions is None else values.index_select(0, positions)


def scatter_rows(values: Tensor, positions: Tensor | None, row_count: int) -> Tensor:
    """Invert `select_rows` for a vector: return `row_count` zeros, with `values` at `positions`."""
    return values if positions is None else values.new_zeros(row_count).index_copy(0, positions, values)
