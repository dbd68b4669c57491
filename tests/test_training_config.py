"""The training config's validation, learning rate schedules and early stopping rule."""

import pytest
import torch

from vaetext.objectives import Clock
from vaetext.training import TrainingConfig, ValidationMetric


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd"},
        {"schedule": "cosine"},
        {"batch_order": "sorted"},
        {"validation_count": 0},
        {"validation_size": 0},
        {"clip_norm": 0},
        {"epochs": float("nan")},
        {"sentence_count": 100, "epochs": 1},
        {"keep_best": ValidationMetric("+bleu2")},
    ],
    ids=str,
)
def test_invalid_field_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TrainingConfig(**options)


def test_scale_duration_scales_the_field_that_is_set():
    assert TrainingConfig(epochs=4).scale_duration(0.5) == TrainingConfig(epochs=2)
    assert TrainingConfig(sentence_count=7).scale_duration(0.4) == TrainingConfig(sentence_count=3)
    assert TrainingConfig(sentence_count=7).scale_duration(0.01).count_steps(batch_size=2, steps_per_epoch=9) == 1


def compute_learning_rate(config, step=0, epoch=0):
    clock = Clock(*torch.tensor([step, epoch, step / 1000]))
    return float(config.compute_learning_rate(clock, total_steps=1000))


@pytest.mark.parametrize(("step", "expected"), [(0, 1 / 30), (14, 0.5), (29, 1), (400, 1), (700, 0.5), (1000, 0)])
def test_warmup_stable_decay_schedule(step, expected):
    assert compute_learning_rate(TrainingConfig(learning_rate=2), step) == pytest.approx(2 * expected)


@pytest.mark.parametrize(("decay", "epoch", "expected"), [(0.9, 0, 2), (0.9, 2, 1.62), (0.9, 500, 1e-5), (1, 500, 2)])
def test_exponential_schedule(decay, epoch, expected):
    config = TrainingConfig(learning_rate=2, schedule="exponential", epoch_decay=decay)
    assert compute_learning_rate(config, epoch=epoch) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("valid_losses", "train_losses", "expected"),
    [
        ([1, 2, 3], [9, 8, 7], False),  # never before epoch 4
        ([1, 5, 6, 4], [9, 8, 7, 6], False),  # epoch 1 does not count
        ([9, 5, 6, 7], [9, 8, 7, 6], True),
        ([9, 5, 5, 5], [9, 8, 7, 6], True),  # a tie is not an improvement
        ([9, 8, 5, 6], [9, 8, 7, 6], False),
        ([9, 8, 7, 6], [9, 8.0009, 8.0005, 8], True),
        ([9, 8, 7, 6], [9, 8.0011, 8.0005, 8], False),
    ],
)
def test_early_stopping_follows_the_dissertation(valid_losses, train_losses, expected):
    history = [{"loss": 99}]
    for valid_loss, train_loss in zip(valid_losses, train_losses, strict=True):
        history.append({"loss": valid_loss, "train_loss": train_loss})
    assert TrainingConfig(early_stopping=True).should_stop_early(history) == expected
    assert not TrainingConfig().should_stop_early(history)
