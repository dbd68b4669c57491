"""The CPU kernels give the outputs and gradients of `nn.LSTM` and `cross_entropy`, which run in float64 here."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from vaetext.networks.cpu import kernels
from vaetext.networks.cpu.cross_entropy import LinearCrossEntropy, predict_class
from vaetext.networks.dispatch import run_lstm
from vaetext.networks.lstm import SequenceInputs

quick_property = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def create_case(lengths, vocabulary_size=3, hidden_size=9, context_size=2, dropout=False, seed=0):
    """Return the arguments of `run_lstm`, with the position of every token."""
    torch.manual_seed(seed)
    lengths = torch.tensor(lengths)
    is_token = torch.arange(lengths.max() + 1 + seed % 2)[:, None] <= lengths
    inputs = SequenceInputs(
        torch.randint(vocabulary_size, is_token.shape),
        torch.randn(vocabulary_size, 4, requires_grad=True),
        torch.randn(len(lengths), context_size, requires_grad=True) if context_size else None,
        torch.rand(*is_token.shape, 4 + context_size).round() * 2 if dropout else None,
    )
    return nn.LSTM(4 + context_size, hidden_size), inputs, lengths, is_token.flatten().nonzero()[:, 0]


def compute_gradients(outputs, layer, inputs, **options):
    upstream = torch.arange(outputs.numel()).view_as(outputs).sin().to(outputs.dtype)
    leaves = [*layer.parameters(), inputs.embedding] + ([] if inputs.context is None else [inputs.context])
    return torch.autograd.grad(outputs, leaves, upstream, **options)


def run_reference(layer, inputs, _lengths, positions):
    layer = copy.deepcopy(layer).double()
    outputs = layer(inputs.embed().double())[0].flatten(0, 1)[positions]
    return outputs.float(), [gradient.float() for gradient in compute_gradients(outputs, layer, inputs)]


@quick_property
@given(
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=40),
    vocabulary_size=st.sampled_from([1, 2, 5, 300]),
    hidden_size=st.integers(1, 70),
    context_size=st.sampled_from([0, 3]),
    dropout=st.booleans(),
    seed=st.integers(0, 99),
)
def test_lstm_matches_reference(lengths, vocabulary_size, hidden_size, context_size, dropout, seed):
    case = create_case(lengths, vocabulary_size, hidden_size, context_size, dropout, seed)
    outputs = run_lstm(*case)
    assert_close((outputs, compute_gradients(outputs, *case[:2])), run_reference(*case), atol=5e-5, rtol=1e-4)
    with torch.no_grad():
        assert torch.equal(run_lstm(*case), outputs)


def test_lstm_supports_interleaved_and_repeated_backward_passes():
    cases = [create_case([5, 2, 7, 7], seed=seed) for seed in (0, 2)]
    outputs = [run_lstm(*case) for case in cases]
    for case, output in [*zip(cases, outputs, strict=True)] * 2:
        gradients = compute_gradients(output, *case[:2], retain_graph=True)
        assert_close((output, gradients), run_reference(*case))


def test_lstm_is_thread_safe():
    cases = [create_case([9] * 64, hidden_size=32, seed=seed) for seed in range(4)]

    def run_case(case):
        return compute_gradients(run_lstm(*case), *case[:2])

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run_case, cases * 5)), [run_case(case) for case in cases] * 5)


def test_lstm_propagates_nan_to_its_own_sentence_only():
    layer, inputs, lengths, positions = create_case([3, 3])
    inputs.context.data[0, 0] = torch.nan
    outputs = run_lstm(layer, inputs, lengths, positions).view(4, 2, -1)
    assert outputs[:, 0].isnan().all()
    assert outputs[:, 1].isfinite().all()


def test_lstm_rejects_out_of_bounds_inputs():
    layer, inputs, lengths, positions = create_case([3, 3])
    with pytest.raises(IndexError, match="Token ids"):
        run_lstm(layer, inputs._replace(token_ids=inputs.token_ids + 3), lengths, positions)
    with pytest.raises(ValueError, match="one latent vector"):
        run_lstm(layer, inputs._replace(context=inputs.context[:1]), lengths, positions)


def test_prefix_tree_has_one_node_per_distinct_prefix():
    token_ids = np.array([[4, 5, 1, 0], [4, 5, 6, 1], [4, 5, 1, 0], [7, 1, 0, 0]]).T.copy()
    lengths = np.array([2, 3, 2, 1])
    assert kernels.build_prefix_tree(token_ids, lengths, True)[0].max() == 7
    assert kernels.build_prefix_tree(token_ids, lengths, False)[0].max() == 12


def test_tanh_is_accurate_to_float32_rounding():
    values = np.concatenate([np.linspace(-12, 12, 4001), [1e-20, 1e30, -np.inf, np.inf]]).astype(np.float32)
    np.testing.assert_allclose([kernels.tanh(value) for value in values], np.tanh(values.astype(float)), rtol=4e-7)


def test_kernel_compiles_without_a_cache_directory():
    assert kernels.compile_kernel(eval("lambda value: value + 1"))(1) == 2  # numba cannot cache it: it has no file


@pytest.mark.parametrize("row_count", [0, 1, 37])
@pytest.mark.parametrize(("class_count", "hidden_size"), [(2, 8), (12, 8), (64, 80), (70, 80), (700, 16)])
def test_linear_cross_entropy_matches_reference(row_count, class_count, hidden_size):
    torch.manual_seed(0)
    shapes = (row_count, hidden_size), (class_count, hidden_size), (class_count,)
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    target, upstream = torch.randint(class_count, (row_count,)), torch.randn(row_count)
    losses = LinearCrossEntropy.apply(*leaves, target, True)
    scores = nn.functional.linear(*(leaf.double() for leaf in leaves))
    expected = nn.functional.cross_entropy(scores, target, reduction="none").float()
    assert_close(losses, expected)
    assert torch.equal(predict_class(*leaves), scores.argmax(1))
    gradients = [torch.autograd.grad(values, leaves, upstream) for values in (losses, expected)]
    assert_close(*gradients, atol=5e-5, rtol=1e-4)
