"""Statistics of the latent dimensions. `mean` and `logvar` are (sentences, latent), and v = exp(logvar)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from vaetext.metrics.rows import get_chunk_size

MIN_LOGVAR = -20  # σ ≥ 5e-5 in `estimate_mutual_information`
MAX_THRESHOLD_COUNT = 4096  # in `compute_class_separation`


def compute_variance_departure(logvar: Tensor) -> Tensor:
    """Return the maximum over sentences of v - ln v - 1, (latent,). It is 0 only at the prior's variance."""
    return logvar.expm1().sub_(logvar).amax(0)


def find_signal_dimensions(logvar: Tensor, c: float) -> list[int] | None:
    """Return the dimensions whose variance departure exceeds 0.05 ln `c`; None without a variance or unless `c` > 1."""
    if not c > 1 or not logvar.isfinite().all():
        return None
    is_signal = compute_variance_departure(logvar) > 0.05 * math.log(c)
    return is_signal.nonzero()[:, 0].tolist()


def find_active_units(mean: Tensor, threshold: float = 0.01) -> list[int]:
    """Return the dimensions in which the variance of `mean` over sentences (divisor n - 1) exceeds `threshold`."""
    if len(mean) < 2:
        return []
    is_active = mean.var(0) > threshold
    return is_active.nonzero()[:, 0].tolist()


def compute_kl_per_dimension(mean: Tensor, logvar: Tensor) -> Tensor:
    """Return the mean over sentences of KL(posterior ‖ prior) = (μ² + v - ln v - 1) / 2, (latent,)."""
    mean_term = mean.square().mean(0)
    variance_term = logvar.expm1().sub_(logvar).mean(0)
    return (mean_term + variance_term) / 2


def estimate_mutual_information(mean: Tensor, logvar: Tensor, seed: int = 0) -> float:
    """Return I(x; z) in nats: the mean of ln q(z|x) - ln q(z), where q(z) averages all N posteriors.

    The estimate uses 256 to 4,096 samples of z, fewer as N grows. It is clamped to the bounds of the true value: 0
    below, and ln N and the mean KL above.
    """
    sentence_count, latent_size = mean.shape
    sample_count = max(256, min(4096, 2**28 // sentence_count))
    generator = torch.Generator().manual_seed(seed)  # on the CPU, so that `seed` draws the same on every device
    permutation = torch.randperm(sentence_count, generator=generator)
    rows = permutation[torch.arange(sample_count) % sentence_count].to(mean.device)
    noise = torch.randn(sample_count, latent_size, generator=generator, dtype=torch.float64).to(mean.device)
    center = mean.mean(0).double()

    def get_posteriors(indices: Tensor | slice) -> tuple[Tensor, Tensor]:
        # Centring, float64 and a floor on σ prevent catastrophic cancellation in the log-densities.
        return mean[indices] - center, logvar[indices].double().clamp(min=MIN_LOGVAR)

    sample_mean, sample_logvar = get_posteriors(rows)
    z = sample_mean + noise * (sample_logvar / 2).exp()  # (samples, latent)
    features = pad(torch.cat([z**2, z], 1), (0, 1), value=1)  # (samples, 2 * latent + 1)
    sample_coefficients = _compute_log_density_coefficients(sample_mean, sample_logvar)
    log_densities = (features * sample_coefficients).sum(1, keepdim=True)  # ln q(z|x), (samples, 1)

    ratio_sums = torch.zeros(sample_count, dtype=torch.float64, device=mean.device)  # Σ_j q(z|x_j) / q(z|x)
    chunk_size = get_chunk_size(mean, sample_count)
    for start in range(0, sentence_count, chunk_size):
        chunk_mean, chunk_logvar = get_posteriors(slice(start, start + chunk_size))
        coefficients = _compute_log_density_coefficients(chunk_mean, chunk_logvar)
        log_ratios = torch.addmm(-log_densities, features, coefficients.T)  # (samples, chunk)
        ratio_sums += log_ratios.float().clamp_(-60, 60).exp_().sum(1)  # exp is slow where it underflows
    estimate = math.log(sentence_count) - ratio_sums.clamp(min=1).log().mean()
    mean_kl = compute_kl_per_dimension(mean, logvar).sum()
    return float(estimate.minimum(mean_kl).clamp(min=0))


def _compute_log_density_coefficients(mean: Tensor, logvar: Tensor) -> Tensor:
    """Return (sentences, 2 * latent + 1), whose dot product with (z², z, 1) is ln q(z|x) up to a constant."""
    precision = (-logvar).exp()
    linear_terms = -2 * mean * precision
    constant_term = (mean**2 * precision + logvar).sum(1, keepdim=True)
    return -torch.cat([precision, linear_terms, constant_term], 1) / 2


def compute_class_separation(values: Tensor, labels: Tensor) -> Tensor:
    """Return, for each column of `values`, the best mean recall of K classes with one interval per class.

    1 is perfect and 1 / K is chance. The intervals follow the order of the class medians, and end at quantiles.
    """
    classes, class_indices = labels.to(values.device).unique(return_inverse=True)
    class_count = len(classes)
    scores = []
    for column in values.T.contiguous():
        stride = math.ceil(len(column) / MAX_THRESHOLD_COUNT)
        thresholds = column.sort().values[::stride].contiguous()
        bin_count = len(thresholds) + 2  # the first bin stays empty, so that a class may get no interval
        bin_indices = torch.bucketize(column, thresholds) + 1
        histogram = (class_indices * bin_count + bin_indices).bincount(minlength=class_count * bin_count)
        cumulative_counts = histogram.view(class_count, bin_count).cumsum(1)
        cdfs = cumulative_counts / cumulative_counts[:, -1:]  # (classes, bins)
        median_bins = (cdfs < 0.5).sum(1)
        # best_recalls[t] is the highest total recall of the classes so far, if the last interval ends at bin t.
        best_recalls, *later_cdfs = cdfs[median_bins.argsort(stable=True)]
        for cdf in later_cdfs:
            best_recalls = cdf + (best_recalls - cdf).cummax(0).values
        scores.append(best_recalls[-1] / class_count)
    return torch.stack(scores)
