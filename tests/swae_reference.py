"""The Wasserstein paper's model as its protocol describes it: float64, one sentence and one step at a time.

It imports nothing from vaetext. Cells have TensorFlow's layout: one (input + hidden, 4 * hidden) kernel whose blocks
are input, candidate, forget and output. Ids are the authors'.
"""

import math

import torch

PAD, UNKNOWN, START, EOS = 0, 1, 2, 3
MAX_TOKENS = 20


def append_eos(word_ids):
    return [*word_ids, EOS][:MAX_TOKENS]


def normalize(values, gain, shift):
    centered = values - values.mean()
    return gain * centered / (centered.square().mean() + 1e-12).sqrt() + shift


def run_cell(weights, name, inputs):
    """Return the output h at each step of `inputs` (time, feature), from a zero state."""
    kernel, gains, shifts = (weights[f"{name}.{part}"] for part in ("kernel", "gains", "shifts"))
    hidden = cell = torch.zeros(gains.shape[1], dtype=torch.float64)
    outputs = []
    for features in inputs:
        blocks = (torch.cat([features, hidden]) @ kernel).chunk(4)
        input_gate, candidate, forget_gate, output_gate = map(normalize, blocks, gains, shifts)
        cell = cell * (forget_gate + 1).sigmoid() + input_gate.sigmoid() * candidate.tanh()
        cell = normalize(cell, gains[4], shifts[4])
        hidden = cell.tanh() * output_gate.sigmoid()
        outputs.append(hidden)
    return torch.stack(outputs)


def apply_dense(weights, name, inputs):
    return inputs @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]


def encode(weights, token_ids, forward_mask, backward_mask):
    """Return μ and ln σ, which is None for a deterministic encoder. Masks are in each cell's order of reading."""
    embedded = weights["source_table"][token_ids]
    forward = run_cell(weights, "forward", embedded * forward_mask[: len(token_ids)])
    backward = run_cell(weights, "backward", embedded.flip(0) * backward_mask[: len(token_ids)])
    summary = torch.cat([forward[-1], backward[-1]])
    log_sigma = apply_dense(weights, "log_sigma", summary) if "log_sigma.kernel" in weights else None
    return apply_dense(weights, "mean", summary), log_sigma


def compute_logits(weights, input_ids, z, mask):
    inputs = torch.stack([torch.cat([weights["target_table"][token_id], z]) for token_id in input_ids])
    return apply_dense(weights, "output", run_cell(weights, "decoder", inputs * mask[: len(input_ids)]))


def compute_cross_entropies(weights, token_ids, z, mask, is_dropped):
    """Return the loss of each token. `is_dropped[t]` replaces the input of step t by pad, unless it is the start."""
    previous_ids = [PAD if is_dropped[step] else token_id for step, token_id in enumerate(token_ids[:-1], 1)]
    logits = compute_logits(weights, [START, *previous_ids], z, mask)
    return logits.logsumexp(1) - logits[range(len(token_ids)), token_ids]


def decode_greedily(weights, z):
    token_ids = []
    while len(token_ids) < MAX_TOKENS and EOS not in token_ids:
        token_ids.append(int(compute_logits(weights, [START, *token_ids], z, torch.ones(MAX_TOKENS, 1))[-1].argmax()))
    return token_ids


def compute_mmd(z, prior_samples):
    count, size = z.shape

    def compute_kernel(first, second):
        distances = (first[:, None] - second).square().sum(2)
        return sum(4 * size * scale / (4 * size * scale + distances) for scale in (0.1, 0.2, 0.5, 1, 2, 5, 10))

    is_distinct = ~torch.eye(count, dtype=torch.bool)
    within = compute_kernel(z, z)[is_distinct].mean() + compute_kernel(prior_samples, prior_samples)[is_distinct].mean()
    return within - 2 / count**2 * compute_kernel(z, prior_samples).sum()


def compute_wae_loss(cross_entropies, z, prior_samples, mmd_weight):
    return torch.cat(cross_entropies).mean() + mmd_weight * compute_mmd(z, prior_samples)


def compute_stochastic_wae_loss(wae_loss, log_sigmas, kl_weight):
    """One total per sentence, summed."""
    variances = (2 * log_sigmas).exp()
    return (wae_loss + kl_weight * (variances - 1 - variances.log()).sum(1) / 2).sum()


def compute_vae_loss(cross_entropies, means, log_sigmas, completed_steps, freeze_step):
    kl_weight = (1 + math.tanh((min(completed_steps, freeze_step) - 4500) / 1000)) / 2 if completed_steps else 0
    kls = (means.square() + (2 * log_sigmas).exp() - 1 - 2 * log_sigmas).sum(1) / 2
    return sum(losses.mean() + kl_weight * kl for losses, kl in zip(cross_entropies, kls, strict=True))


def compute_adam_updates(gradients, learning_rate, epsilons):
    """Yield TensorFlow's Adam update for each gradient in turn, after a clip to ±5."""
    mean = square = 0
    for step, (gradient, epsilon) in enumerate(zip(gradients, epsilons, strict=True), 1):
        clipped = gradient.clamp(-5, 5)
        mean = 0.9 * mean + 0.1 * clipped
        square = 0.999 * square + 0.001 * clipped.square()
        yield -learning_rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (square.sqrt() + epsilon)
