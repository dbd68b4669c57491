"""The training objectives. Each is a frozen dataclass whose `terms` returns the loss and the values to log.

To add one, subclass `Objective` here, list its fields in `settings.SCHEMAS`, and export it in `vaetext/__init__.py`.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Generator, Tensor

from vaetext.networks import Posterior

Terms = dict[str, Tensor]  # scalars; "loss" is minimised, and the others are only logged

FRACTION_FIELDS = ("word_dropout", "denoise", "anneal", "ramp")
MMD_KERNEL_SCALES = (0.1, 0.2, 0.5, 1, 2, 5, 10)
MMD_MAX_SAMPLES = 512  # the cost is quadratic, and more samples barely lower the variance


class Unset(float):
    """The type of a default that computes and compares as 0, but that `fit` can tell from an explicit 0."""


UNSET = Unset()


class Clock(NamedTuple):
    """The progress of training, as scalar tensors, so that a schedule needs no host synchronization."""

    step: Tensor
    epoch: Tensor  # completed epochs
    fraction: Tensor  # step / total_steps


class ForwardOutput(NamedTuple):
    """The result of the forward pass on one batch."""

    rec: Tensor  # (batch,): -ln p(x|z)
    tokens: Tensor  # (batch,): the token count, eos included
    posterior: Posterior  # (batch, latent)
    z: Tensor  # (batch, latent)
    clock: Clock
    generator: Generator | None  # the source of any noise that the objective draws


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The base class, with the options that every objective takes."""

    word_dropout: float = UNSET  # the probability of masking each input word of the decoder
    denoise: float = 0.0  # the same for the encoder

    gaussian: ClassVar[bool] = True  # False makes the encoder deterministic
    compares_codes: ClassVar[bool] = False  # True if the loss compares latent vectors, and so needs unbiased batches

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_fraction = field.name in FRACTION_FIELDS
            is_valid = isinstance(value, int | float) and 0 <= value < math.inf
            if not is_valid or (is_fraction and value > 1):
                allowed = "between 0 and 1" if is_fraction else "of 0 or more"
                raise ValueError(f"{type(self).__name__}: {field.name} must be a number {allowed}, not {value!r}.")

    def fill_defaults(self, **values: float) -> Self:
        """Return a copy in which each field that is `UNSET` has its entry of `values`, if there is one."""
        changes = {name: value for name, value in values.items() if isinstance(getattr(self, name, None), Unset)}
        return replace(self, **changes)

    def terms(self, batch: ForwardOutput) -> Terms:
        """Return "loss" and any other scalars to log. This must not read a tensor's value on the host."""
        raise NotImplementedError

    def get_word_dropout_rate(self, clock: Clock) -> Tensor | None:
        """Return the rate at `clock`, or None to skip word dropout."""
        return torch.full_like(clock.fraction, self.word_dropout) if self.word_dropout else None


def compute_linear_warmup(fraction: Tensor, warmup_fraction: float) -> Tensor | float:
    """Return a factor that rises linearly from 0, and is 1 once `fraction` reaches `warmup_fraction`."""
    return (fraction / warmup_fraction).clamp(max=1) if warmup_fraction else 1.0


@dataclass(frozen=True)
class Autoencoder(Objective):
    """The reconstruction loss alone, summed over each sentence's tokens."""

    gaussian = False

    def terms(self, batch: ForwardOutput) -> Terms:
        return {"loss": batch.rec.mean()}


@dataclass(frozen=True)
class KLTarget(Objective):
    """The dissertation's rec + |KL - C|, with the absolute value taken per sentence."""

    c: float
    ramp: float = UNSET  # the fraction of the run over which C rises from 0

    def terms(self, batch: ForwardOutput) -> Terms:
        kl = batch.posterior.kl().sum(1)  # (batch,)
        target = self.c * compute_linear_warmup(batch.clock.fraction, self.ramp)
        loss = (batch.rec + (kl - target).abs()).mean()
        return {"loss": loss, "kl": kl.mean()}


@dataclass(frozen=True)
class ELBO(Objective):
    """rec + β KL, with optional KL annealing and free bits against posterior collapse."""

    beta: float = 1.0
    anneal: float = 0.0  # the fraction of each cycle over which β rises from 0
    cycles: int = 1
    free_bits: float = 0.0  # the KL per dimension, in nats, below which there is no gradient

    def terms(self, batch: ForwardOutput) -> Terms:
        kl = batch.posterior.kl().mean(0)  # (latent,)
        fraction = batch.clock.fraction
        cycle_fraction = torch.where(fraction < 1, fraction * self.cycles % 1, 1.0)
        kl_weight = self.beta * compute_linear_warmup(cycle_fraction, self.anneal)
        loss = batch.rec.mean() + kl_weight * kl.clamp(min=self.free_bits).sum()
        return {"loss": loss, "kl": kl.sum()}


@dataclass(frozen=True)
class AnnealedVAE(Objective):
    """The Wasserstein paper's VAE: cross-entropy per token, plus KL at a sigmoid weight that is frozen far below 1."""

    freeze: int = 3000  # the step of the authors' schedule at which the weight is frozen, here at 0.04743
    anneal: float = 0.0  # the fraction of the run that those steps are scaled to; 0 counts actual steps and epochs

    def terms(self, batch: ForwardOutput) -> Terms:
        kl = batch.posterior.kl().sum(1).mean()
        kl_weight = self.compute_kl_weight(batch.clock)
        loss = (batch.rec / batch.tokens).mean() + kl_weight * kl
        return {"loss": loss, "kl": kl}

    def compute_kl_weight(self, clock: Clock) -> Tensor:
        step = clock.fraction * (self.freeze / self.anneal) if self.anneal else clock.step
        frozen_step = step.clamp(max=self.freeze)
        weight = (1 + torch.tanh((frozen_step - 4500) / 1000)) / 2
        if self.anneal:
            return weight
        return weight * (step > 0)  # the authors set the weight after each step, so their first step has weight 0

    def get_word_dropout_rate(self, clock: Clock) -> Tensor | None:
        """Rise linearly to `word_dropout` over ten epochs or, with `anneal`, over the first half of the run."""
        progress = clock.fraction * 2 if self.anneal else clock.epoch / 10
        return self.word_dropout * progress.clamp(max=1)


def compute_mmd(z: Tensor, prior_samples: Tensor) -> Tensor:
    """Return an unbiased estimate of the squared maximum mean discrepancy between two (count, latent) samples.

    The kernel is a sum of inverse multiquadric kernels, k(x, y) = C / (C + |x - y|²).
    """
    count, latent_size = z.shape
    if count < 2:
        raise ValueError(f"The MMD estimate needs at least 2 latent vectors, but z has {count}.")
    points = torch.cat([z, prior_samples])  # (2 count, latent)
    squared_norms = points.square().sum(1)
    norm_sums = squared_norms[:, None] + squared_norms  # (2 count, 2 count)
    squared_distances = torch.addmm(norm_sums, points, points.T, alpha=-2).clamp(min=0)

    # Distinct pairs within a sample count positively, and pairs across the samples negatively.
    within_weight = 1 / (count * (count - 1))
    pair_weights = torch.full_like(squared_distances, -1 / count**2)
    pair_weights[:count, :count] = within_weight
    pair_weights[count:, count:] = within_weight
    pair_weights.fill_diagonal_(0)

    bandwidths = [4 * latent_size * scale for scale in MMD_KERNEL_SCALES]
    kernel = sum(bandwidth / (bandwidth + squared_distances) for bandwidth in bandwidths)
    return (pair_weights * kernel).sum()


@dataclass(frozen=True)
class Wasserstein(Objective):
    """WAE-D: cross-entropy per token, plus the MMD between the batch's z and the prior. mmd=0 gives the DAE."""

    mmd: float = 3.0

    gaussian = False
    compares_codes = True

    def terms(self, batch: ForwardOutput) -> Terms:
        z = batch.z[:MMD_MAX_SAMPLES]
        prior_samples = torch.randn(z.shape, generator=batch.generator, device=z.device)
        discrepancy = compute_mmd(z, prior_samples) if len(z) > 1 else z.new_zeros(())
        loss = batch.rec.sum() / batch.tokens.sum() + self.mmd * discrepancy
        return {"loss": loss, "mmd": discrepancy}


@dataclass(frozen=True)
class StochasticWasserstein(Wasserstein):
    """WAE-S: WAE-D with a Gaussian encoder, plus KL(N(μ, σ²) ‖ N(μ, I)), which keeps σ from vanishing."""

    kl: float = 0.01

    gaussian = True

    def terms(self, batch: ForwardOutput) -> Terms:
        terms = super().terms(batch)
        logvar = batch.posterior.logvar
        auxiliary_kl = (logvar.exp() - 1 - logvar).sum(1).mean() / 2
        loss = terms["loss"] + self.kl * auxiliary_kl
        return terms | {"loss": loss, "auxiliary_kl": auxiliary_kl}
