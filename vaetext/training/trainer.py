"""The training loop.

A step depends only on the weights, the optimizer state, the seed and the step's index. A run therefore resumes
exactly from a checkpoint, without any saved generator state.
"""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor

from vaetext.corpora import PAD, Corpus
from vaetext.networks import Network
from vaetext.objectives import Clock, ForwardOutput, Objective, Terms
from vaetext.training.batches import BatchLoader, BatchShape
from vaetext.training.checkpoint import restore_checkpoint, save_checkpoint
from vaetext.training.config import History, TrainingConfig
from vaetext.training.cuda_graphs import CudaGraphStep, StepFunction
from vaetext.training.devices import get_autocast_dtype
from vaetext.training.optimizer import MuonAdamW

# The checkpoint interval grows with the network, so that writing takes a small fraction of any run.
CHECKPOINT_SECONDS_PER_PARAMETER = 1e-5
MIN_CHECKPOINT_SECONDS = {"cpu": 5, "cuda": 60}

# Under autocast cuDNN runs the LSTMs in float16, in which unscaled gradients would underflow.
CUDA_LOSS_SCALE = 16.0


class StopTraining(Exception):
    """Throw this into the generator of `Trainer.run` to make it save a checkpoint and stop."""


class Trainer:
    """Trains `network` in place, on its device. Iterate over `run()`; on a GPU, do so through `interleave_jobs`.

    If `checkpoint_path` exists, training resumes from it. `validation_callback` returns extra metrics for each entry
    of `history`.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        config: TrainingConfig,
        corpus: Corpus,
        seed: int = 0,
        checkpoint_path: Path | None = None,
        validation_callback: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.network = network
        self.objective = objective
        self.config = config
        self.seed = seed
        self.checkpoint_path = checkpoint_path
        self.validation_callback = validation_callback

        network.prepare_training(corpus.train.source)
        self.device = network.device
        self.dtype = get_autocast_dtype(self.device) if config.mixed_precision else torch.float32
        self.loss_scale = CUDA_LOSS_SCALE if self.device.type == "cuda" and config.mixed_precision else 1.0
        # An explicit gradient makes `backward` import sympy, which is slow to load, and only a GPU needs one.
        self.loss_gradient = torch.full((), self.loss_scale, device=self.device) if self.device.type == "cuda" else None
        self.optimizer = MuonAdamW(network, config, self.dtype)
        self.generator = Generator(self.device)

        self.train_loader, self.valid_loader = self._create_loaders(corpus)
        self.valid_plan = self.valid_loader.plan_epoch(seed=0, epoch=0)
        self.total_steps = config.count_steps(self.train_loader.batch_size, self.train_loader.batch_count)

        # The progress, which a checkpoint stores together with the weights and the optimizer state.
        self.step = 0
        self.device_step = torch.zeros((), device=self.device)  # the same count, for use inside a CUDA graph
        self.loss_sum = torch.zeros((), device=self.device, dtype=torch.float64)  # since the last validation
        self.elapsed_seconds = 0.0
        self.history: History = []
        self.best_weights: dict[str, Tensor] = {}
        if config.keep_best:
            self.best_weights = {name: weight.clone() for name, weight in network.state_dict().items()}

    def run(self) -> Iterator[float]:
        """Train, and yield the completed fraction of `total_steps` after each step."""
        if self.checkpoint_path and self.checkpoint_path.exists():
            self._restore_checkpoint(self.checkpoint_path)
        else:
            self._run_validation()

        train_step: StepFunction = self._train_step
        if self.device.type == "cuda":
            train_step = CudaGraphStep(train_step, self.generator)
        validation_interval = self._get_validation_interval()
        checkpoint_interval = self._get_checkpoint_interval()
        checkpoint_time = time.monotonic()
        start_time = checkpoint_time - self.elapsed_seconds

        self.network.train()
        for indices, shape in self.train_loader.iterate_steps(self.seed, self.step, self.total_steps):
            if self.config.should_stop_early(self.history):
                break
            self.generator.manual_seed(self.seed * 1_000_003 + self.step)
            train_step(indices, shape)
            self.step += 1
            if self.step % validation_interval == 0 or self.step == self.total_steps:
                self._run_validation()
            self.elapsed_seconds = time.monotonic() - start_time
            if time.monotonic() - checkpoint_time >= checkpoint_interval:
                self.save_checkpoint()
                checkpoint_time = time.monotonic()
            try:
                yield self.step / self.total_steps
            except StopTraining:
                self.save_checkpoint()
                raise

        if self.config.keep_best:
            self.network.load_state_dict(self.best_weights)
        self.network.eval()

    def _train_step(self, indices: Tensor, shape: BatchShape) -> None:
        """Update the weights on one batch. A CUDA graph records this, so it must not read a tensor on the host."""
        source, target = self.train_loader.get_batch(indices, shape)
        loss = self.compute_terms(source, target, shape, self.device_step, self.generator)["loss"]
        loss.backward(self.loss_gradient)
        learning_rate = self.config.compute_learning_rate(self._create_clock(self.device_step), self.total_steps)
        self.optimizer.step(learning_rate, self.loss_scale)
        self.loss_sum += loss.detach()
        self.device_step += 1

    def compute_terms(
        self, source: Tensor, target: Tensor, shape: BatchShape, step: Tensor, generator: Generator
    ) -> Terms:
        """Run the forward pass on `source` and `target` (batch, time), with the objective's schedules at `step`."""
        clock = self._create_clock(step)
        with self._autocast():
            posterior = self.network.encode(source, generator, self.objective.denoise)
            z = posterior.sample(generator) if self.objective.gaussian else posterior.mean  # (batch, latent)
            word_dropout = self.objective.get_word_dropout_rate(clock)
            losses = self.network.compute_token_losses(target, z, generator, word_dropout, shape.tail_rows)
            rec = losses.sum(1)  # (batch,)
        token_counts = (self.network.truncate(target) != PAD).sum(1)
        terms = self.objective.terms(ForwardOutput(rec, token_counts, posterior, z, clock, generator))
        return terms | {"rec": rec.mean()}

    @torch.no_grad()
    def _run_validation(self) -> None:
        """Append an entry to `history`, and keep the weights if they are the best so far."""
        self.network.eval()
        entry = {"step": self.step, "sentences": self.step * self.train_loader.batch_size}
        entry |= self._compute_validation_terms()
        if self.history:
            step_count = self.step - self.history[-1]["step"]
            entry["train_loss"] = self.loss_sum.item() / step_count
        if not math.isfinite(entry["loss"] + entry.get("train_loss", 0)):
            raise FloatingPointError(f"The loss became NaN or infinite by step {self.step}. Try a lower learning rate.")
        self.loss_sum.zero_()
        self.history.append(entry | self.validation_callback())
        self._update_best_weights()
        self.network.train()

    def _compute_validation_terms(self) -> dict[str, Any]:
        """Return each term's mean over the validation sentences.

        The noise is fixed and the schedules are at their final values, so that a run's validations are comparable.
        """
        generator = Generator(self.device).manual_seed(0)
        final_step = torch.full_like(self.device_step, self.total_steps)
        batch_sums = []
        sentence_count = 0
        for indices, shape in self.valid_plan:
            source, target = self.valid_loader.get_batch(indices, shape)
            terms = self.compute_terms(source, target, shape, final_step, generator)
            batch_sums.append(torch.stack(list(terms.values())) * shape.batch_size)
            sentence_count += shape.batch_size
        means = torch.stack(batch_sums).sum(0) / sentence_count
        return dict(zip(terms, means.tolist(), strict=True))

    def _update_best_weights(self) -> None:
        metric = self.config.keep_best
        if metric and metric.select_best_entry(self.history) is self.history[-1]:
            for name, weight in self.network.state_dict().items():
                self.best_weights[name].copy_(weight)

    def save_checkpoint(self) -> None:
        """Write `checkpoint_path`, if there is one."""
        if self.checkpoint_path:
            progress = [self.step, self.elapsed_seconds, self.history]
            save_checkpoint(self.checkpoint_path, self._get_state_tensors(), progress)

    def _restore_checkpoint(self, path: Path) -> None:
        self.step, self.elapsed_seconds, self.history = restore_checkpoint(path, self._get_state_tensors())

    def _get_state_tensors(self) -> dict[str, Tensor]:
        """Return the live tensors of the training state. Their keys are part of the checkpoint format."""
        tensors = {"step": self.device_step, "loss_sum": self.loss_sum}
        groups = {"network": self.network.state_dict(), "optimizer": self.optimizer.state, "best": self.best_weights}
        for prefix, group in groups.items():
            for name, tensor in group.items():
                tensors[f"{prefix}.{name}"] = tensor
        return tensors

    def describe_arithmetic(self) -> dict[str, Any]:
        """Return the precision and the kernels of a training step, for a run's record."""
        with self._autocast():
            return {"precision": str(self.dtype).removeprefix("torch."), "kernels": self.network.list_kernels()}

    def _create_loaders(self, corpus: Corpus) -> tuple[BatchLoader, BatchLoader]:
        config = self.config
        order = config.batch_order
        if order == "length" and self.objective.compares_codes:
            order = "random"  # sentences of one length are a biased sample of the latent vectors
        tail_ranges = self.network.softmax.tail_ranges
        train_loader = BatchLoader(corpus.train, config.batch_size, order, tail_ranges, self.device, config.drop_last)
        valid = corpus.valid[: config.validation_size]
        valid_batch_size = self.network.get_inference_batch_size(valid.target.ids.shape[1])
        return train_loader, BatchLoader(valid, valid_batch_size, order, tail_ranges, self.device, drop_last=False)

    def _get_validation_interval(self) -> int:
        """Return the number of steps between validations."""
        if self.config.validation_count is None:
            return self.train_loader.batch_count
        return math.ceil(self.total_steps / self.config.validation_count)

    def _get_checkpoint_interval(self) -> float:
        """Return the number of seconds between checkpoints."""
        parameter_count = sum(parameter.numel() for parameter in self.network.parameters())
        return max(CHECKPOINT_SECONDS_PER_PARAMETER * parameter_count, MIN_CHECKPOINT_SECONDS[self.device.type])

    def _autocast(self) -> torch.autocast:
        # CUDA graphs do not support the cache of cast weights.
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False)

    def _create_clock(self, step: Tensor) -> Clock:
        return Clock(step, epoch=step // self.train_loader.batch_count, fraction=step / self.total_steps)
