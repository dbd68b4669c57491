"""Each epoch's batches cover the split, and their planned shapes bound their contents."""

import pytest
import torch

from vaetext.corpora import EOS
from vaetext.training.batches import BatchLoader

CPU = torch.device("cpu")
TAIL_RANGES = [(20, 510), (510, 4003)]
parametrize_order = pytest.mark.parametrize("order", ["random", "length", "fixed"])


def concatenate_indices(plan):
    return torch.cat([indices for indices, _ in plan]).tolist()


@parametrize_order
@pytest.mark.parametrize(
    ("batch_size", "drop_last", "expected_count"),
    [(100, True, 1000), (100, False, 1003), (501, False, 1002), (5000, True, 1003)],
)
def test_epoch_has_each_sentence_at_most_once(order, batch_size, drop_last, expected_count, wordy):
    loader = BatchLoader(wordy.train, batch_size, order, [], CPU, drop_last)
    plan = loader.plan_epoch(seed=0, epoch=0)
    indices = concatenate_indices(plan)
    assert len(plan) == loader.batch_count
    assert len(indices) == len(set(indices)) == expected_count


@parametrize_order
def test_order_depends_on_the_seed_and_on_the_epoch_unless_fixed(order, wordy):
    loader = BatchLoader(wordy.train, 100, order, [], CPU, drop_last=True)
    indices = concatenate_indices(loader.plan_epoch(seed=0, epoch=0))
    assert concatenate_indices(loader.plan_epoch(seed=1, epoch=0)) != indices
    assert (concatenate_indices(loader.plan_epoch(seed=0, epoch=1)) == indices) == (order == "fixed")


def test_iterate_steps_starts_within_an_epoch_and_crosses_into_the_next(wordy):
    loader = BatchLoader(wordy.train, 100, "random", [], CPU, drop_last=True)
    expected = loader.plan_epoch(seed=3, epoch=1)[7:] + loader.plan_epoch(seed=3, epoch=2)[:2]
    assert concatenate_indices(loader.iterate_steps(3, first_step=17, stop_step=22)) == concatenate_indices(expected)


@parametrize_order
@pytest.mark.parametrize("width_multiple", [1, 4])
def test_batch_has_whole_sentences_within_the_tail_bounds(order, width_multiple, wordy):
    loader = BatchLoader(wordy.train, 100, order, TAIL_RANGES, CPU, drop_last=False)
    loader.width_multiple = width_multiple
    for indices, shape in loader.plan_epoch(seed=0, epoch=0):
        _, target = loader.get_batch(indices, shape)
        assert target.shape == (shape.batch_size, shape.target_width)
        assert wordy.train.vocabulary.decode(target.numpy()) == list(wordy.train[indices.tolist()])
        assert (target == EOS).any(1).all()
        for (first, stop), bound in zip(TAIL_RANGES, shape.tail_rows, strict=True):
            assert ((target >= first) & (target < stop)).sum() <= bound


def test_sources_stay_paired_with_their_targets(dialogue):
    split = dialogue.train
    loader = BatchLoader(split, 32, "length", [], CPU, drop_last=False)
    pairs = []
    for indices, shape in loader.plan_epoch(seed=0, epoch=0):
        source, target = loader.get_batch(indices, shape)
        prompts = split.source.vocabulary.decode(source.numpy())
        replies = split.target.vocabulary.decode(target.numpy())
        pairs += zip(prompts, replies, strict=True)
    assert sorted(pairs) == sorted(split)
