"""Helpers for padded `token_ids` (sentences, time): lengths, alignment, duplicates and chunking."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from vaetext.corpora import EOS


def get_chunk_size(like: Tensor, elements_per_item: int) -> int:
    """Return how many items to process at once on the device of `like`: a cache's worth on a CPU, more on a GPU."""
    element_budget = 2**26 if like.is_cuda else 2**20
    return max(1, element_budget // elements_per_item)


def get_lengths(token_ids: Tensor) -> Tensor:
    """Return each row's word count: the index of its first EOS, or its width if it has none."""
    lengths = []
    for chunk in token_ids.split(get_chunk_size(token_ids, token_ids.shape[1] + 1)):
        is_eos = pad(chunk == EOS, (0, 1), value=True)
        lengths.append(is_eos.byte().argmax(1))
    return torch.cat(lengths)


def pad_with_eos(token_ids: Tensor, min_width: int = 0) -> Tensor:
    """Fill each row with EOS after its words, to at least `min_width` columns. Equal sentences become equal rows."""
    missing_count = max(0, min_width - token_ids.shape[1])
    token_ids = pad(token_ids, (0, missing_count), value=EOS)
    positions = torch.arange(token_ids.shape[1], device=token_ids.device)
    return token_ids.masked_fill(positions >= get_lengths(token_ids)[:, None], EOS)


def check_row_counts(outputs: Tensor, references: Tensor) -> None:
    if len(outputs) != len(references) or not len(outputs):
        raise ValueError(
            f"Expected one output per reference, and at least one: got {len(outputs)} and {len(references)}."
        )


def align_rows(outputs: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
    """Pad `outputs` and `references` with EOS to the same width."""
    check_row_counts(outputs, references)
    width = max(outputs.shape[1], references.shape[1])
    return pad_with_eos(outputs, width), pad_with_eos(references, width)


def find_first_occurrences(token_ids: Tensor) -> Tensor:
    """Return, for each row, the index of the first row that holds the same sentence."""
    token_ids = pad_with_eos(token_ids)
    row_count = len(token_ids)
    # Each row is packed into one integer key, which sorts far faster than a row.
    base = int(token_ids.max()) + 1 if token_ids.numel() else 1
    keys = torch.zeros(row_count, dtype=torch.long, device=token_ids.device)
    key_bound = 1
    for column in token_ids.T:
        if key_bound * base >= 2**63:  # replace the keys by their ranks before they overflow
            _, keys = keys.unique(return_inverse=True)
            key_bound = row_count
        keys = keys * base + column
        key_bound *= base
    _, group_indices = keys.unique(return_inverse=True)
    row_indices = torch.arange(row_count, device=token_ids.device)
    first_rows = row_indices.scatter_reduce(0, group_indices, row_indices, "amin", include_self=False)
    return first_rows[group_indices]


def compute_percentage(mask: Tensor) -> float:
    """Return the percentage of the entries of `mask` that are true, or NaN if it is empty."""
    if not mask.numel():
        return float("nan")
    return 100 * int(mask.count_nonzero()) / mask.numel()
