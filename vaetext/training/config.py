"""The hyperparameters of a training run: duration, optimizer, learning rate schedule, batches and validation."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from vaetext.objectives import Clock

History = list[dict[str, Any]]  # one entry per validation; the first is from before training

WARMUP_FRACTION = 0.03
DECAY_FRACTION = 0.6
MIN_LEARNING_RATE = 1e-5  # of the exponential schedule

CHOICES = {
    "optimizer": ("muon", "adamw"),
    "schedule": ("warmup_stable_decay", "exponential"),
    "batch_order": ("random", "length", "fixed"),
}
POSITIVE_OR_NONE = ("sentence_count", "epochs", "clip_norm", "clip_value", "validation_count", "validation_size")


class ValidationMetric(NamedTuple):
    """A key of the history's entries, and the direction in which it improves."""

    name: str
    maximize: bool = False

    def select_best_entry(self, history: History) -> dict[str, Any]:
        """Return the earliest best entry. The one from before training counts only if there is no other."""
        candidates = history[1:] or history
        select = max if self.maximize else min
        return select(candidates, key=lambda entry: entry[self.name])


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The defaults are tuned for speed. The papers' protocols are in `vaetext.experiments`."""

    # Duration: set one of the two. With neither, training takes a single step.
    sentence_count: int | None = None
    epochs: float | None = None

    batch_size: int = 256
    # "length" groups sentences of similar length; "fixed" repeats one random order in every epoch.
    batch_order: Literal["random", "length", "fixed"] = "random"
    drop_last: bool = True  # drop an epoch's incomplete batch

    # "muon" applies to the network's hidden matrices, and leaves the other parameters to AdamW.
    optimizer: Literal["muon", "adamw"] = "muon"
    muon_inputs: bool = False  # also apply Muon to the LSTM input weights that multiply embeddings
    learning_rate: float = 0.01
    schedule: Literal["warmup_stable_decay", "exponential"] = "warmup_stable_decay"
    epoch_decay: float = 1.0  # the exponential schedule's factor per epoch
    weight_decay: float = 0.0
    adam_epsilon: float = 1e-7
    clip_norm: float | None = 5.0
    clip_value: float | None = None
    mixed_precision: bool = True  # autocast to bfloat16 on hardware that supports it

    validation_count: int | None = 10  # None validates after every epoch
    validation_size: int | None = 2048  # in sentences; None uses the whole split
    early_stopping: bool = False
    keep_best: ValidationMetric | None = None  # None keeps the final weights

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise ValueError(f"TrainingConfig: {name} must be one of {choices}, not {value!r}.")
        for name in POSITIVE_OR_NONE:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"TrainingConfig: {name} must be positive or None, not {value!r}.")
        if not isinstance(self.batch_size, int) or self.batch_size < 1:
            raise ValueError(f"TrainingConfig: batch_size must be a positive integer, not {self.batch_size!r}.")
        for name in ("learning_rate", "weight_decay"):
            value = getattr(self, name)
            if not value >= 0:
                raise ValueError(f"TrainingConfig: {name} must be 0 or more, not {value!r}.")
        if self.sentence_count and self.epochs:
            durations = f"sentence_count={self.sentence_count} or epochs={self.epochs}"
            raise ValueError(f"TrainingConfig: set either {durations}, not both.")
        if self.keep_best and not self.keep_best.name[:1].isalpha():
            raise ValueError(f"TrainingConfig: keep_best.name must start with a letter, not {self.keep_best.name!r}.")

    def count_steps(self, batch_size: int, steps_per_epoch: int) -> int:
        """Return the run's number of steps. `batch_size` is the actual one, which a small corpus limits."""
        if self.sentence_count is not None:
            return max(1, round(self.sentence_count / batch_size))
        if self.epochs is not None:
            return max(1, round(self.epochs * steps_per_epoch))
        return 1

    def scale_duration(self, factor: float) -> "TrainingConfig":
        """Return a copy that trains `factor` times as long."""
        if self.sentence_count is not None:
            return replace(self, sentence_count=round(self.sentence_count * factor) or None)
        if self.epochs is not None:
            return replace(self, epochs=self.epochs * factor)
        return self

    def compute_learning_rate(self, clock: Clock, total_steps: int) -> Tensor:
        """Return the scheduled learning rate as a tensor, so that a CUDA graph can record the computation."""
        if self.schedule == "warmup_stable_decay":
            warmup = (clock.fraction + 1 / total_steps) / WARMUP_FRACTION
            decay = (1 - clock.fraction) / DECAY_FRACTION
            return self.learning_rate * torch.minimum(warmup, decay).clamp(max=1)
        if self.epoch_decay == 1:
            return torch.full_like(clock.epoch, self.learning_rate)
        decay = torch.full_like(clock.epoch, self.epoch_decay) ** clock.epoch
        return (self.learning_rate * decay).clamp(min=MIN_LEARNING_RATE)

    def should_stop_early(self, history: History) -> bool:
        """Apply the dissertation's rule, which expects one validation per epoch.

        From epoch 4, stop if the validation loss has not improved for two epochs, or if the training losses of the
        last three epochs are within 0.001.
        """
        epoch = len(history) - 1
        if not self.early_stopping or epoch < 4:
            return False
        valid_losses = [entry["loss"] for entry in history[-3:]]
        train_losses = [entry["train_loss"] for entry in history[-3:]]
        return valid_losses[0] <= min(valid_losses) or max(train_losses) - min(train_losses) < 0.001
