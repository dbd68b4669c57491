"""Runs an LSTM with the fastest kernel. `select_lstm_kernel` is the only function that chooses one.

All kernels compute the same function up to rounding. The numba kernel is imported when it first runs, because numba
is slow to load.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from vaetext.networks import cpu
from vaetext.networks.lstm import LayerNormLSTM, SequenceInputs
from vaetext.networks.padding import run_in_length_buckets, select_rows

if TYPE_CHECKING:
    from vaetext.networks.cpu.lstm import IncrementalLSTM


def select_lstm_kernel(layer: nn.LSTM | LayerNormLSTM, embedding: Tensor) -> str:
    """Return the name of the fastest kernel for `layer` on the device of `embedding`. A run's record lists it."""
    if isinstance(layer, nn.LSTM) and cpu.is_supported(embedding):
        return "numba_float32"
    return "torch_float16" if torch.is_autocast_enabled("cuda") else "torch"


def run_lstm(
    layer: nn.LSTM | LayerNormLSTM, inputs: SequenceInputs, lengths: Tensor, positions: Tensor | None
) -> Tensor:
    """Run `layer` from a zero state, and return its outputs (len(positions), hidden_size).

    `positions` indexes the flattened (time, batch) grid, and None selects all of it. A sentence's outputs are valid
    up to its eos, which is at time `lengths` (batch,).
    """
    kernel = select_lstm_kernel(layer, inputs.embedding)
    if kernel == "numba_float32" and positions is not None:
        from vaetext.networks.cpu import lstm as cpu_lstm

        assert isinstance(layer, nn.LSTM)
        return cpu_lstm.run_lstm(layer, inputs, lengths, positions)
    outputs = _run_padded_kernel(kernel, layer, inputs, lengths)
    return select_rows(outputs.flatten(0, 1), positions)


def compute_final_states(layer: nn.LSTM | LayerNormLSTM, inputs: SequenceInputs, lengths: Tensor) -> Tensor:
    """Return each sentence's output at its eos, (batch, hidden_size)."""
    if lengths.is_cuda:  # a gather takes fewer kernel launches than computing the positions
        kernel = select_lstm_kernel(layer, inputs.embedding)
        outputs = _run_padded_kernel(kernel, layer, inputs, lengths)
        eos_indices = lengths[None, :, None].expand(1, -1, layer.hidden_size)
        return outputs.gather(0, eos_indices).squeeze(0)
    batch_size = len(lengths)
    eos_positions = lengths * batch_size + torch.arange(batch_size)
    return run_lstm(layer, inputs, lengths, eos_positions)


def create_incremental_lstm(layer: nn.Module, embedding: Tensor, z: Tensor) -> "IncrementalLSTM | None":
    """Return a kernel that runs `layer` one step at a time without dropout, or None if `layer` has no such kernel."""
    if not isinstance(layer, nn.LSTM) or select_lstm_kernel(layer, embedding) != "numba_float32":
        return None
    from vaetext.networks.cpu.lstm import IncrementalLSTM

    return IncrementalLSTM(layer, embedding, z)


def _run_padded_kernel(kernel: str, layer: nn.LSTM | LayerNormLSTM, inputs: SequenceInputs, lengths: Tensor) -> Tensor:
    """Return the outputs at every position, (time, batch, hidden_size)."""
    if kernel == "torch_float16":
        # Under autocast, torch 2.11 runs cuDNN's LSTM in float16 and later versions in the requested dtype.
        with torch.autocast("cuda", torch.float16):
            return run_in_length_buckets(layer, inputs.embed(), lengths)
    return run_in_length_buckets(layer, inputs.embed(), lengths)
