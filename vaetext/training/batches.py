"""Batching a split. Each epoch is planned in advance on the host, so that a step's shapes need no device read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vaetext.corpora import Split
from vaetext.corpora.sentences import get_sides

# Sizes are rounded up to multiples, since each distinct shape costs a CUDA graph or a oneDNN kernel.
CUDA_WIDTH_MULTIPLE = 4
TAIL_ROW_MULTIPLE = 64


class BatchShape(NamedTuple):
    """All the properties of a batch that determine the sizes of a step's tensors."""

    batch_size: int
    source_width: int
    target_width: int
    tail_rows: tuple[int, ...]  # an upper bound on the target tokens in each tail of the adaptive softmax


PlannedBatch = tuple[Tensor, BatchShape]  # the tensor holds the sentences' indices in the split


def round_up(values: np.ndarray, multiple: int) -> np.ndarray:
    return (values + multiple - 1) // multiple * multiple


class BatchLoader:
    """Holds a split's token ids on `device`, and plans each epoch's batches.

    `tail_ranges` are the (first, stop) token ids of the adaptive softmax's tails. A last batch of a single sentence is
    dropped whatever `drop_last` is.
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        order: str,
        tail_ranges: list[tuple[int, int]],
        device: torch.device,
        drop_last: bool,
    ) -> None:
        self.split = split
        self.order = order
        self.batch_size = min(batch_size, len(split))
        self.batch_count, remainder = divmod(len(split), self.batch_size)  # per epoch
        if not drop_last and remainder > 1:
            self.batch_count += 1

        target_ids = split.target.ids  # (sentence_count, time)
        self.target = torch.from_numpy(target_ids).to(device)
        self.source = self.target if split.source is split.target else torch.from_numpy(split.source.ids).to(device)
        self.tail_token_counts = []  # (tail_count, sentence_count)
        for first, stop in tail_ranges:
            is_in_tail = (target_ids >= first) & (target_ids < stop)
            self.tail_token_counts.append(is_in_tail.sum(1, dtype=np.int32))

        self.width_multiple = CUDA_WIDTH_MULTIPLE if device.type == "cuda" else 1

    def iterate_steps(self, seed: int, first_step: int, stop_step: int) -> Iterator[PlannedBatch]:
        """Yield the batch of each step from `first_step` up to `stop_step`, across epochs."""
        for step in range(first_step, stop_step):
            epoch, batch_index = divmod(step, self.batch_count)
            if batch_index == 0 or step == first_step:
                plan = self.plan_epoch(seed, epoch)
            yield plan[batch_index]

    def plan_epoch(self, seed: int, epoch: int) -> list[PlannedBatch]:
        """Return the batches of one epoch, which depend only on `seed` and `epoch`."""
        random = np.random.default_rng([seed, 0 if self.order == "fixed" else epoch])
        indices = random.permutation(len(self.split))[: self.batch_count * self.batch_size]
        if self.order == "length":
            lengths = self.split.target.lengths[indices].astype(np.int16)  # 16 bits select NumPy's radix sort
            indices = indices[np.argsort(lengths, kind="stable")]
        batch_indices = torch.from_numpy(indices).to(self.target.device).split(self.batch_size)
        plan = list(zip(batch_indices, self._compute_shapes(indices), strict=True))
        if self.order == "length":
            plan = [plan[batch_index] for batch_index in random.permutation(len(plan))]
        return plan

    def get_batch(self, indices: Tensor, shape: BatchShape) -> tuple[Tensor, Tensor]:
        """Return the source and the target token ids, each (batch, time)."""
        target = self.target[indices, : shape.target_width].long()
        if self.source is self.target:
            return target, target
        return self.source[indices, : shape.source_width].long(), target

    def _compute_shapes(self, indices: np.ndarray) -> list[BatchShape]:
        """Return the shape of each batch of consecutive `indices`."""
        starts = np.arange(0, len(indices), self.batch_size)  # (batch_count,)
        batch_sizes = np.diff(starts, append=len(indices))

        widths = []
        for side in get_sides(self.split):
            longest = np.maximum.reduceat(side.lengths[indices], starts).astype(int) + 1  # with the eos
            widths.append(np.minimum(round_up(longest, self.width_multiple), side.ids.shape[1]))
        source_widths, target_widths = widths[0], widths[-1]

        # All batches of one width share their tail bounds.
        tail_bounds = np.zeros((len(self.tail_token_counts), target_widths.max() + 1), int)  # (tail_count, width)
        for bounds, token_counts in zip(tail_bounds, self.tail_token_counts, strict=True):
            np.maximum.at(bounds, target_widths, np.add.reduceat(token_counts[indices], starts))
        tail_rows = round_up(tail_bounds, TAIL_ROW_MULTIPLE).T[target_widths]  # (batch_count, tail_count)

        sizes = batch_sizes.tolist(), source_widths.tolist(), target_widths.tolist()
        return list(map(BatchShape, *sizes, map(tuple, tail_rows.tolist())))
