"""The output layer: an exact softmax, or an adaptive one (Grave et al., 2017) for large vocabularies."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from vaetext.networks import cpu
from vaetext.networks.cpu.cross_entropy import LinearCrossEntropy, predict_class
from vaetext.networks.layers import create_linear

CUTOFFS = (510, 3070)  # near 500 and 3,000, and such that each matrix has a multiple of 8 rows


class TiedLinear(nn.Module):
    """A linear layer whose weight is the rows `token_ids` of `embedding`, then `extra_count` rows of its own."""

    def __init__(self, embedding: nn.Embedding, token_ids: slice, extra_count: int) -> None:
        super().__init__()
        self.embeddings = (embedding,)  # a tuple is not registered, so `state_dict` holds the table once
        self.token_ids = token_ids
        self.extra_rows = nn.Parameter(torch.zeros(extra_count, embedding.embedding_dim))
        self.bias = nn.Parameter(torch.zeros(len(self.weight)))

    @property
    def weight(self) -> Tensor:
        return torch.cat([self.embeddings[0].weight[self.token_ids], self.extra_rows])

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self.weight, self.bias)


def compute_cross_entropy(layer: nn.Module, hidden: Tensor, target: Tensor) -> Tensor:
    """Return -ln softmax(layer(hidden))[target] for each row. `layer` is linear, or a projection and a linear layer."""
    if isinstance(layer, nn.Sequential):
        projection, layer = layer
        hidden = projection(hidden)
    if cpu.is_supported(hidden):
        return LinearCrossEntropy.apply(hidden, layer.weight, layer.bias, target, torch.is_grad_enabled())
    return cross_entropy(layer(hidden).float(), target, reduction="none")


def add_projection(hidden_size: int, output_layer: nn.Linear | TiedLinear) -> nn.Sequential:
    projection = create_linear(hidden_size, output_layer.weight.shape[1], bias=False)
    return nn.Sequential(projection, output_layer)


def create_tail(
    hidden_size: int, projection_size: int, start: int, stop: int, embedding: nn.Embedding | None
) -> nn.Sequential:
    """Create the layers for the ids from `start` to `stop`. Extra rows up to a multiple of 8 have probability 0."""
    class_count = stop - start
    padding_count = -class_count % 8
    output_layer: nn.Linear | TiedLinear
    if embedding is None:
        output_layer = create_linear(projection_size, class_count + padding_count)
    else:
        output_layer = TiedLinear(embedding, slice(start, stop), padding_count)
    nn.init.constant_(output_layer.bias[class_count:], -1e4)
    return add_projection(hidden_size, output_layer)


class Softmax(nn.Module):
    """The head's classes are the shortlist of frequent tokens, then one per tail. The exact softmax has no tails.

    For a token in a tail, p(token) = p_head(tail) p_tail(token). Every method takes `hidden` (rows, hidden_size).

    `nn.AdaptiveLogSoftmaxWithLoss` has data-dependent shapes, so oneDNN caches a kernel at every step and a CUDA graph
    cannot be recorded. Here the caller can fix the shapes.
    """

    def __init__(
        self, hidden_size: int, vocabulary_size: int, adaptive: bool, embedding: nn.Embedding | None = None
    ) -> None:
        """With `embedding`, the head and each tail project to its size, and take their weights from its rows."""
        super().__init__()
        cutoffs = [cutoff for cutoff in CUTOFFS if cutoff < vocabulary_size] if adaptive else []
        boundaries = [*cutoffs, vocabulary_size]
        self.shortlist_size = boundaries[0]
        self.tail_ranges = list(pairwise(boundaries))  # the start and stop of each tail's token ids
        self.head: nn.Linear | nn.Sequential
        if embedding is None:
            self.head = create_linear(hidden_size, self.shortlist_size + len(self.tail_ranges))
        else:
            output_layer = TiedLinear(embedding, slice(self.shortlist_size), len(self.tail_ranges))
            self.head = add_projection(hidden_size, output_layer)
        self.tails = nn.ModuleList()
        min_projection_size = min(hidden_size, 96)
        for index, (start, stop) in enumerate(self.tail_ranges):
            projection_size = max(hidden_size // 2 ** (index + 1), min_projection_size)
            self.tails.append(create_tail(hidden_size, projection_size, start, stop, embedding))

    def select_kernel(self) -> str:
        """Return the name of the kernel of `compute_losses`. A run's record lists it."""
        return "fused_float32" if cpu.is_supported(next(self.parameters())) else "torch"

    def compute_losses(self, hidden: Tensor, target: Tensor, tail_rows: tuple[int, ...] | None = None) -> Tensor:
        """Return -ln p(target), (rows,). `tail_rows` is an upper bound on the number of targets in each tail."""
        head_target = target
        tail_results = []
        for index, (start, stop) in enumerate(self.tail_ranges):
            is_in_tail = (target >= start) & (target < stop)
            head_target = head_target.masked_fill(is_in_tail, self.shortlist_size + index)
            if tail_rows is None or cpu.is_supported(hidden):
                row_count = int(is_in_tail.sum())
            else:
                row_count = min(tail_rows[index], len(target))
            row_weights, rows = is_in_tail.float().topk(row_count, sorted=False)  # surplus rows have weight 0
            tail_target = (target[rows] - start).clamp(0, stop - start - 1)
            tail_hidden = hidden.index_select(0, rows)
            tail_losses = row_weights * compute_cross_entropy(self.tails[index], tail_hidden, tail_target)
            tail_results.append((rows, tail_losses))
        losses = compute_cross_entropy(self.head, hidden, head_target)
        for rows, tail_losses in tail_results:
            losses = losses.index_add(0, rows, tail_losses)
        return losses

    def compute_log_probabilities(self, hidden: Tensor) -> Tensor:
        """Return ln p of every token, (rows, vocabulary_size)."""
        head_scores = self.head(hidden).log_softmax(1)
        parts = [head_scores[:, : self.shortlist_size]]
        for index in range(len(self.tails)):
            parts.append(self._score_tail(index, hidden, head_scores))
        return torch.cat(parts, 1)

    def predict_token(self, hidden: Tensor) -> Tensor:
        """Return the argmax of `compute_log_probabilities`, (rows,), while skipping most of the tails."""
        if not self.tails and isinstance(self.head, nn.Linear) and cpu.is_supported(hidden):
            return predict_class(hidden, self.head.weight, self.head.bias)
        head_scores = self.head(hidden)  # unnormalised, which shifts all of a row's scores equally
        best_scores, best_ids = head_scores[:, : self.shortlist_size].max(1)
        for index, (start, _) in enumerate(self.tail_ranges):
            rows: slice | Tensor = slice(None)  # on a GPU, selecting rows would synchronise with the host
            if not hidden.is_cuda:
                upper_bounds = head_scores[:, self.shortlist_size + index]  # on the scores of the tail's tokens
                rows = (upper_bounds > best_scores).nonzero()[:, 0]
            tail_scores, tail_ids = self._score_tail(index, hidden[rows], head_scores[rows]).max(1)
            best_ids[rows] = torch.where(tail_scores > best_scores[rows], start + tail_ids, best_ids[rows])
            best_scores[rows] = torch.maximum(tail_scores, best_scores[rows])
        return best_ids

    def _score_tail(self, index: int, hidden: Tensor, head_scores: Tensor) -> Tensor:
        """Return ln p_tail(token) plus the head's score of tail `index`, (rows, tokens in the tail)."""
        start, stop = self.tail_ranges[index]
        conditional = self.tails[index](hidden).log_softmax(1)[:, : stop - start]
        return conditional + head_scores[:, self.shortlist_size + index, None]
