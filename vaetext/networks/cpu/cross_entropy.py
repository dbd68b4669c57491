"""A linear layer followed by cross-entropy, with one matrix of scores where autograd would allocate four."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from vaetext.networks.cpu import allocate_matrix

# Up to this many classes, a row of scores is too short for the BLAS and softmax kernels, so the matrix is transposed.
MAX_TRANSPOSED_CLASSES = 64


@torch.no_grad()
def compute_scores(hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, int]:
    """Return the linear layer's outputs in the faster layout, and the dimension along which the classes lie."""
    if len(weight) <= MAX_TRANSPOSED_CLASSES:
        return torch.addmm(bias[:, None], weight, hidden.T), 0
    return torch.addmm(bias, hidden, weight.T, out=allocate_matrix(len(hidden), len(weight))), 1


class LinearCrossEntropy(torch.autograd.Function):
    """-ln softmax(hidden @ weight.T + bias)[target] for each row. `train` says whether a backward pass may follow."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, target: Tensor, train: bool) -> Tensor:
        scores, class_dimension = compute_scores(hidden, weight, bias)
        torch.log_softmax(scores, class_dimension, out=scores)
        scores = scores.movedim(class_dimension, 1)  # (rows, classes)
        losses = -scores.gather(1, target[:, None])
        if train:
            # The gradient of a row's loss by its scores is the probabilities, less 1 at the target.
            scores.exp_().scatter_(1, target[:, None], torch.expm1(-losses))
            context.save_for_backward(hidden, weight, scores)
        return losses[:, 0]

    @staticmethod
    @once_differentiable
    def backward(context: Any, loss_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        hidden, weight, score_gradient = context.saved_tensors
        row_scale = loss_gradient[:, None]
        if len(weight) <= hidden.shape[1]:  # scale whichever matrix is narrower
            scaled = score_gradient * row_scale
            return scaled @ weight, scaled.T @ hidden, scaled.sum(0), None, None
        hidden_gradient = (score_gradient @ weight).mul_(row_scale)
        weight_gradient = score_gradient.T @ (hidden * row_scale)
        return hidden_gradient, weight_gradient, loss_gradient.contiguous() @ score_gradient, None, None


def predict_class(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the index of each row's highest score."""
    from vaetext.networks.cpu.kernels import find_column_maxima

    scores, class_dimension = compute_scores(hidden, weight, bias)
    return torch.from_numpy(find_column_maxima(scores.numpy()) if class_dimension == 0 else scores.numpy().argmax(1))
