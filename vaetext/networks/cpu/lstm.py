"""`nn.LSTM` in float32 on a CPU, without its redundant work.

Each distinct token is projected once per batch and z once per sentence. Padding is never computed. Where the tokens are
the only input, sentences with a common prefix share its states. torch does the matrix products; numba fuses the rest.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from vaetext.networks.cpu import allocate_matrix, kernels
from vaetext.networks.lstm import SequenceInputs


class PrefixTree(NamedTuple):
    """One node per LSTM state, in time order. Node 0 is the zero initial state."""

    node_indices: np.ndarray  # (time, batch): the node of each token; 0 at padding
    parents: np.ndarray  # (nodes,)
    table_rows: np.ndarray  # (nodes,): the node's row in the table of projected inputs
    offset_rows: np.ndarray  # (nodes,): the node's row among the projected latent vectors
    steps: np.ndarray  # (time, 4): the start and stop of each step's nodes, and the start and count of their parents


def _view_gates(tensor: Tensor) -> np.ndarray:
    """A (rows, 4, size) numpy view of `tensor` (rows, 4 * size)."""
    row_count, width = tensor.shape
    return tensor.numpy(force=True).reshape(row_count, 4, width // 4)


def _split_parents(values: Tensor, steps: list[list[int]]) -> tuple[Tensor, ...]:
    """Return each step's parents' rows of `values` (nodes, size). One call is much faster than a slice per step."""
    edges = [edge for _, _, start, count in steps for edge in (start, start + count)]
    return values.tensor_split(edges)[1::2]


def _slice_prefixes(buffer: Tensor, steps: list[list[int]]) -> dict[int, Tensor]:
    """Return the first rows of `buffer` for each distinct parent count."""
    return {count: buffer[:count] for count in {step[3] for step in steps}}


def _select_vectors(embedding: Tensor, token_ids: np.ndarray, batch_size: int) -> tuple[Tensor, np.ndarray]:
    """Return the rows of `embedding` that are worth projecting, and the index of each of `token_ids` among them."""
    if len(embedding) <= batch_size:
        return embedding, token_ids
    used_ids, indices = np.unique(token_ids, return_inverse=True)
    return embedding.index_select(0, torch.from_numpy(used_ids)), indices


class TreeLSTM(torch.autograd.Function):
    """Hidden states of `output_nodes`, from `table` and `offsets` (rows, 4 * size) and `weight` (4 * size, size)."""

    @staticmethod
    def forward(
        context: Any,
        table: Tensor,
        offsets: Tensor,
        weight: Tensor,
        tree: PrefixTree,
        output_nodes: Tensor,
        train: bool,
    ) -> Tensor:
        node_count, size = len(tree.parents), weight.shape[1]
        hidden, cells = weight.new_empty(node_count, size), weight.new_empty(node_count, size).numpy()
        gates = _view_gates(allocate_matrix(node_count if train else 1, 4 * size))
        recurrent = weight.new_empty(tree.node_indices.shape[1], 4 * size)
        indices = (tree.parents, tree.table_rows, tree.offset_rows)
        inputs = (_view_gates(recurrent), _view_gates(table), _view_gates(offsets), cells)
        outputs = (gates, cells, hidden.numpy())
        for array in (inputs[0], cells, outputs[2]):
            array[0] = 0

        steps = tree.steps.tolist()
        parent_hidden, transposed = _split_parents(hidden, steps), weight.T
        prefixes = _slice_prefixes(recurrent, steps)
        for step, (start, stop, parent_start, parent_count) in enumerate(steps):
            if step:
                torch.mm(parent_hidden[step], transposed, out=prefixes[parent_count])
            kernels.run_cell_forward(start, stop, parent_start, *indices, *inputs, *outputs)
        context.save_for_backward(table, offsets, weight, output_nodes)
        context.tree, context.parent_hidden, context.gates, context.cells = tree, parent_hidden, gates, cells
        return hidden.index_select(0, output_nodes)

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None, None]:
        table, offsets, weight, output_nodes = context.saved_tensors
        tree, cells = context.tree, context.cells
        table_gradient, offset_gradient = torch.zeros_like(table), torch.zeros_like(offsets)
        weight_gradient = torch.zeros_like(weight)
        hidden_gradient = weight.new_zeros(cells.shape).index_add_(0, output_nodes, output_gradient)
        recurrent_gradient = weight.new_empty(tree.node_indices.shape[1], weight.shape[0])
        indices = (tree.parents, tree.table_rows, tree.offset_rows)
        gradients = (_view_gates(recurrent_gradient), _view_gates(table_gradient), _view_gates(offset_gradient))
        states = (context.gates, cells, weight.new_zeros(cells.shape).numpy(), hidden_gradient.numpy())

        steps = tree.steps.tolist()
        parent_gradients, prefixes = _split_parents(hidden_gradient, steps), _slice_prefixes(recurrent_gradient, steps)
        for step, (start, stop, parent_start, parent_count) in reversed(list(enumerate(steps))):
            kernels.run_cell_backward(start, stop, parent_start, *indices, *gradients, *states)
            if step:
                weight_gradient.addmm_(prefixes[parent_count].T, context.parent_hidden[step])
                parent_gradients[step].addmm_(prefixes[parent_count], weight)
        return table_gradient, offset_gradient, weight_gradient, None, None, None


def run_lstm(layer: nn.LSTM, inputs: SequenceInputs, lengths: Tensor, positions: Tensor) -> Tensor:
    """Return the hidden states at `positions`, which index the flattened (time, batch) grid. They are 0 at padding."""
    input_weight, recurrent_weight, input_bias, recurrent_bias = layer.all_weights[0]
    token_ids, embedding, context, dropout_mask = inputs
    merge_prefixes = context is None and dropout_mask is None
    token_array = np.ascontiguousarray(token_ids.numpy(), np.int64)
    # numba does not check bounds.
    if token_array.min() < 0 or token_array.max() >= len(embedding):
        raise IndexError(f"Token ids must be from 0 to {len(embedding) - 1}, the last row of the embedding.")
    if context is not None and len(context) != len(lengths):
        raise ValueError(f"Expected one latent vector for each of {len(lengths)} sentences, got {len(context)}.")
    tree = PrefixTree(*kernels.build_prefix_tree(token_array, lengths.contiguous().numpy(), merge_prefixes))

    if dropout_mask is not None:  # every token's input is distinct
        node_positions = np.zeros_like(tree.parents)
        node_positions[tree.node_indices.ravel()] = np.arange(tree.node_indices.size)
        vectors = inputs.embed().flatten(0, 1).index_select(0, torch.from_numpy(node_positions))
        table_rows, context = np.arange(len(vectors)), None
    else:
        vectors, table_rows = _select_vectors(embedding, tree.table_rows, len(lengths))
    tree = tree._replace(table_rows=table_rows)

    bias = input_bias + recurrent_bias
    if context is None:
        table, offsets = linear(vectors, input_weight), bias[None]
        tree.offset_rows.fill(0)
    else:
        token_weight, context_weight = input_weight.split([vectors.shape[1], context.shape[1]], 1)
        table, offsets = linear(vectors, token_weight, bias), linear(context, context_weight)
    output_nodes = torch.from_numpy(tree.node_indices).flatten().index_select(0, positions)
    return TreeLSTM.apply(table, offsets, recurrent_weight, tree, output_nodes, torch.is_grad_enabled())


class IncrementalLSTM:
    """The same LSTM one step at a time, without gradients. `context` (batch, context_size) is projected once."""

    def __init__(self, layer: nn.LSTM, embedding: Tensor, context: Tensor) -> None:
        input_weight, recurrent_weight, input_bias, recurrent_bias = layer.all_weights[0]
        self.token_weight, context_weight = input_weight.split([embedding.shape[1], context.shape[1]], 1)
        self.embedding, self.recurrent_weight = embedding, recurrent_weight
        self.bias = input_bias + recurrent_bias
        self.offsets = _view_gates(linear(context, context_weight))
        self.offset_rows = np.arange(len(context))
        self.recurrent = embedding.new_zeros(1, len(recurrent_weight))
        self.cells = np.zeros((1, layer.hidden_size), np.float32)
        self.hidden: Tensor | None = None
        self.parents = np.zeros(len(context), np.int64)  # each sentence's row in `cells` and `recurrent`

    def advance(self, token_ids: Tensor) -> Tensor:
        """Read `token_ids` (batch,), and return the hidden states (batch, hidden_size)."""
        batch_size, size = len(self.parents), self.cells.shape[1]
        if self.hidden is not None:
            self.recurrent = linear(self.hidden, self.recurrent_weight)
        token_array = np.ascontiguousarray(token_ids.numpy(), np.int64)
        vectors, table_rows = _select_vectors(self.embedding, token_array, batch_size)
        table = linear(vectors, self.token_weight, self.bias)

        indices = (self.parents, table_rows, self.offset_rows)
        inputs = (_view_gates(self.recurrent), _view_gates(table), self.offsets, self.cells)
        self.cells = np.empty((batch_size, size), np.float32)
        self.hidden = table.new_empty(batch_size, size)
        gates = np.empty((1, 4, size), np.float32)
        kernels.run_cell_forward(0, batch_size, 0, *indices, *inputs, gates, self.cells, self.hidden.numpy())
        self.parents = np.arange(batch_size)
        return self.hidden

    def select_rows(self, rows: Tensor) -> None:
        """Continue with the sentences `rows`, in that order. Call it after `advance`."""
        assert self.hidden is not None
        self.hidden = self.hidden.index_select(0, rows)
        self.cells, self.offset_rows = self.cells[rows.numpy()], self.offset_rows[rows.numpy()]
        self.parents = np.arange(len(rows))
