"""Assigning rows to the train, valid and test splits. Rows with equal hashes form a group, which shares a split."""

import numpy as np

SPLIT_NAMES = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
DROPPED = -1
MAX_SPLIT_GROUPS = 5000
LARGE_GROUP_COUNT = 10_000


def assign_splits(row_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Return the split index of each row. A tenth of the groups are held out, alternately as valid and as test."""
    _, group_indices, group_sizes = np.unique(row_hashes, return_inverse=True, return_counts=True)
    group_count = len(group_sizes)
    # These two cases fix the train split of every saved run, so they never change.
    if group_count >= LARGE_GROUP_COUNT:
        split_size = min(group_count // 20, MAX_SPLIT_GROUPS)
        held_out_count, max_group_size = 2 * split_size, split_size / 4
    else:
        held_out_count = group_count // 10
        max_group_size = held_out_count / 4
    group_order = np.random.RandomState(seed % 2**32).permutation(group_count)
    would_dominate_split = group_sizes[group_order] > max_group_size
    group_order = group_order[np.argsort(would_dominate_split, kind="stable")]  # such groups go last, to train
    group_splits = np.full(group_count, TRAIN, np.int8)
    group_splits[group_order[:held_out_count]] = VALID + np.arange(held_out_count) % 2
    return group_splits[group_indices]


def assign_legacy_splits(row_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Return the splits of version 0.1, in which a small corpus has no test rows and is tested on valid."""
    split_indices = assign_splits(row_hashes, seed)
    is_large = len(np.unique(row_hashes)) >= LARGE_GROUP_COUNT
    return split_indices if is_large else np.minimum(split_indices, VALID)


def complete_splits(split_indices: np.ndarray, row_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Hold out train rows for the splits that have none."""
    missing = [index for index in (VALID, TEST) if index not in split_indices]
    if not missing:
        return split_indices
    is_train = split_indices == TRAIN
    assigned = assign_splits(row_hashes[is_train], seed)
    split_indices = split_indices.copy()
    split_indices[is_train] = np.where(np.isin(assigned, missing), assigned, TRAIN)
    return split_indices
