"""The loops of the CPU LSTM, compiled by numba. Gates are in `nn.LSTM`'s order: input, forget, candidate, output.

Each inner loop writes few arrays, which lets LLVM vectorise it.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import float32, ndarray

HALF, ONE = float32(0.5), float32(1)
TANH_LIMIT = float32(9)  # tanh(9) rounds to 1 in float32
# A minimax fit of tanh(x) / x on [0, TANH_LIMIT] as a ratio of polynomials in x², with relative error 2e-8.
P1, P2, P3, P4 = map(float32, (1.338398049e-1, 3.498996343e-3, 2.066126705e-5, 1.341982829e-8))
Q1, Q2, Q3, Q4 = map(float32, (4.671730198e-1, 2.589020738e-2, 3.291038813e-4, 7.804731948e-7))


def compile_kernel(function: Callable) -> Callable:
    """Compile `function` on its first call. The only fast-math flag is FMA contraction, so NaN propagates."""
    options: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither `__pycache__` nor the user's cache directory is writable
        return numba.njit(function, **options)


@compile_kernel
def tanh(x: float32) -> float32:
    """A vectorisable tanh, which libm's is not."""
    x = TANH_LIMIT if x > TANH_LIMIT else x
    x = -TANH_LIMIT if x < -TANH_LIMIT else x
    square = x * x
    numerator = ONE + square * (P1 + square * (P2 + square * (P3 + square * P4)))
    denominator = ONE + square * (Q1 + square * (Q2 + square * (Q3 + square * Q4)))
    return x * numerator / denominator


@compile_kernel
def sigmoid(x: float32) -> float32:
    return HALF * tanh(HALF * x) + HALF


@compile_kernel
def build_prefix_tree(token_ids: ndarray, lengths: ndarray, merge_prefixes: bool) -> tuple[ndarray, ...]:
    """The fields of a `PrefixTree` for `token_ids` (time, batch), read up to index `lengths` (batch,) inclusive."""
    step_count, batch_size = token_ids.shape
    capacity = lengths.sum() + batch_size + 1
    node_indices = np.zeros((step_count, batch_size), np.int64)
    nodes = np.zeros((3, capacity), np.int64)  # parent, token id, sentence index
    steps = np.zeros((step_count, 4), np.int64)
    first_child = np.zeros(capacity, np.int64)
    next_sibling = np.zeros(capacity, np.int64)
    node_count, parent_start, parent_count = 1, 0, 1
    for step in range(step_count):
        start = node_count
        steps[step, 0], steps[step, 2], steps[step, 3] = start, parent_start, parent_count
        for is_final in range(2):  # leaves come last, so that the next step's parents are contiguous
            for sentence in range(batch_size):
                if lengths[sentence] < step or (lengths[sentence] == step) != is_final:
                    continue
                parent = node_indices[step - 1, sentence] if step else 0
                token_id = token_ids[step, sentence]
                node = first_child[parent] if merge_prefixes else 0
                while node and nodes[1, node] != token_id:
                    node = next_sibling[node]
                if not node:
                    node = node_count
                    node_count += 1
                    nodes[0, node] = parent
                    nodes[1, node] = token_id
                    nodes[2, node] = sentence
                    next_sibling[node] = first_child[parent]
                    first_child[parent] = node
                node_indices[step, sentence] = node
            if not is_final:
                parent_start, parent_count = start, node_count - start
        steps[step, 1] = node_count
    return node_indices, nodes[0, :node_count], nodes[1, :node_count], nodes[2, :node_count], steps


@compile_kernel
def run_cell_forward(
    start: int,
    stop: int,
    parent_start: int,
    parents: ndarray,
    table_rows: ndarray,
    offset_rows: ndarray,
    recurrent: ndarray,
    table: ndarray,
    offsets: ndarray,
    parent_cells: ndarray,
    gates: ndarray,
    cells: ndarray,
    hidden: ndarray,
) -> None:
    """Write `gates`, `cells` and `hidden` of the nodes from `start` to `stop`.

    A node's pre-activation is the sum of one row each of `recurrent`, `table` and `offsets`, all (rows, 4, size).
    Row 0 of `recurrent` belongs to node `parent_start`. If `gates` has one row, it is scratch space.
    """
    size = cells.shape[1]
    for node in range(start, stop):
        parent = parents[node]
        recurrent_row, table_row, offset_row = parent - parent_start, table_rows[node], offset_rows[node]
        row = node if len(gates) > 1 else 0
        for unit in range(size):
            for gate in range(4):  # unrolled, so that four independent chains of instructions overlap
                total = recurrent[recurrent_row, gate, unit] + table[table_row, gate, unit]
                total += offsets[offset_row, gate, unit]
                gates[row, gate, unit] = tanh(total) if gate == 2 else sigmoid(total)
        for unit in range(size):
            retained = gates[row, 1, unit] * parent_cells[parent, unit]
            cells[node, unit] = retained + gates[row, 0, unit] * gates[row, 2, unit]
        for unit in range(size):
            hidden[node, unit] = gates[row, 3, unit] * tanh(cells[node, unit])


@compile_kernel
def run_cell_backward(
    start: int,
    stop: int,
    parent_start: int,
    parents: ndarray,
    table_rows: ndarray,
    offset_rows: ndarray,
    recurrent_gradient: ndarray,
    table_gradient: ndarray,
    offset_gradient: ndarray,
    gates: ndarray,
    cells: ndarray,
    cell_gradient: ndarray,
    hidden_gradient: ndarray,
) -> None:
    """The adjoint of `run_cell_forward`: write the parents' `recurrent_gradient`, and add to the other gradients."""
    size = cells.shape[1]
    total = np.empty(size, float32)  # the gradient of the node's cell state
    gradient = np.empty((4, size), float32)  # the gradient of its pre-activation
    has_gradient = np.zeros(len(recurrent_gradient), np.bool_)
    for node in range(start, stop):
        parent = parents[node]
        recurrent_row, table_row, offset_row = parent - parent_start, table_rows[node], offset_rows[node]
        for unit in range(size):
            activation, output = tanh(cells[node, unit]), gates[node, 3, unit]
            upstream = hidden_gradient[node, unit] * output
            total[unit] = cell_gradient[node, unit] + upstream * (ONE - activation * activation)
            gradient[3, unit] = upstream * activation * (ONE - output)
        for unit in range(size):
            input_gate, candidate = gates[node, 0, unit], gates[node, 2, unit]
            upstream = total[unit] * input_gate
            gradient[0, unit] = upstream * candidate * (ONE - input_gate)
            gradient[2, unit] = upstream * (ONE - candidate * candidate)
        for unit in range(size):
            forget = gates[node, 1, unit]
            upstream = total[unit] * forget
            gradient[1, unit] = upstream * cells[parent, unit] * (ONE - forget)
            cell_gradient[parent, unit] += upstream
        is_first_child = not has_gradient[recurrent_row]
        has_gradient[recurrent_row] = True
        for gate in range(4):
            for unit in range(size):
                value = gradient[gate, unit]
                table_gradient[table_row, gate, unit] += value
                offset_gradient[offset_row, gate, unit] += value
                if not is_first_child:
                    value += recurrent_gradient[recurrent_row, gate, unit]
                recurrent_gradient[recurrent_row, gate, unit] = value


@compile_kernel
def find_column_maxima(scores: ndarray) -> ndarray:
    """`scores.argmax(0)`, vectorised over the columns. torch and numpy take one column at a time."""
    maxima = scores[0].copy()
    indices = np.zeros(len(maxima), np.int64)
    for row in range(1, len(scores)):
        for column in range(len(maxima)):
            is_greater = scores[row, column] > maxima[column]
            maxima[column] = scores[row, column] if is_greater else maxima[column]
            indices[column] = row if is_greater else indices[column]
    return indices
