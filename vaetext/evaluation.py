"""The standard scores of a network on a split, and the test for posterior collapse. docs/api.md defines both."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from vaetext import metrics
from vaetext.corpora import EOS, Sentences, Split, Vocabulary
from vaetext.corpora.sentences import unflatten_ids
from vaetext.corpora.subwords import SubwordVocabulary
from vaetext.inference import (
    compute_sentence_losses,
    decode_greedily,
    decode_greedy_batches,
    encode_split,
    get_token_ids,
)
from vaetext.networks import Network, Posterior
from vaetext.objectives import Objective

IW_SENTENCE_COUNT = 200  # importance weighting takes `sample_count` passes per sentence, so it defaults to a subset
IW_SAMPLES_PER_PASS = 50
COLLAPSE_THRESHOLD = 0.5  # nats per sentence


def compute_mean_kl(posterior: Posterior) -> float:
    """Return the mean over sentences of KL(q(z|x) ‖ N(0, I))."""
    return float(metrics.compute_kl_per_dimension(posterior.mean, posterior.logvar).sum())


def find_signal_dimensions(posterior: Posterior, objective: Objective) -> list[int] | None:
    """Return the signal dimensions. C is the KL target of `objective` or, without one, the measured mean KL."""
    c = getattr(objective, "c", compute_mean_kl(posterior))
    return metrics.find_signal_dimensions(posterior.logvar, c)


def compute_scores(
    network: Network,
    objective: Objective,
    split: Split,
    max_steps: int,
    sample_count: int,
    seed: int,
    word_count: int | None = None,
    iw_sentence_count: int | None = IW_SENTENCE_COUNT,
) -> dict[str, float]:
    """Return every score, or NaN where it is undefined. Perplexities are per `word_count` words, or else per token."""
    target = split.target
    generator = Generator(network.device).manual_seed(seed)
    posterior = encode_split(network, split.source)
    rec = compute_sentence_losses(network, target, posterior.sample(generator))  # (sentences,)
    bleu = compute_greedy_bleu(network, posterior.mean, target, max_steps)
    signal_dimensions = find_signal_dimensions(posterior, objective)

    kl = mutual_information = nll_elbo = importance_gain = math.nan
    if objective.gaussian:
        kl = compute_mean_kl(posterior)
        mutual_information = metrics.estimate_mutual_information(posterior.mean, posterior.logvar, seed)
    if objective.gaussian and isinstance(split, Sentences):  # for pairs these would not bound p(reply | prompt)
        if sample_count:
            rows = torch.randperm(len(target), generator=Generator().manual_seed(seed))[:iw_sentence_count]
            subset = target[rows.tolist()]
            subset_posterior = Posterior(posterior.mean[rows], posterior.logvar[rows])
            rec[rows], importance_gain = estimate_importance_gain(
                network, subset, subset_posterior, sample_count, generator
            )
        nll_elbo = float(rec.mean()) + kl
    nll_iw = nll_elbo - importance_gain
    mean_word_count = float(target.lengths.mean()) if word_count is None else word_count / len(target)

    return {
        "rec": float(rec.mean()),
        "kl": kl,
        "bleu2": bleu["bleu2"],
        "bleu4": bleu["bleu4"],
        "signal_dimensions": math.nan if signal_dimensions is None else len(signal_dimensions),
        "active_units": len(metrics.find_active_units(posterior.mean)),
        "mutual_information": mutual_information,
        "nll_elbo": nll_elbo,
        "nll_iw": nll_iw,
        "ppl_elbo": compute_perplexity(nll_elbo, mean_word_count),
        "ppl_iw": compute_perplexity(nll_iw, mean_word_count),
        "unknown_percent": 100 * compute_unknown_fraction(target),
    }


def compute_perplexity(mean_nll: float, mean_word_count: float) -> float:
    """Return the perplexity per word, counting eos, of `mean_nll` nats per sentence."""
    nll_per_word = torch.tensor(mean_nll / (mean_word_count + 1), dtype=torch.float64)
    return float(nll_per_word.exp())  # overflows to inf, where math.exp would raise


def count_word_ngrams(outputs: list[str], references: list[str]) -> Tensor:
    """Return `metrics.count_ngrams` for the whitespace-separated words of decoded sentences."""
    word_ids: dict[str, int] = {}

    def encode_words(sentences: list[str]) -> Tensor:
        flat_ids = [word_ids.setdefault(word, EOS + 1 + len(word_ids)) for word in " ".join(sentences).split()]
        lengths = [len(sentence.split()) for sentence in sentences]
        return torch.from_numpy(unflatten_ids(np.array(flat_ids, np.int32), np.array(lengths)))

    return metrics.count_ngrams(encode_words(outputs), encode_words(references))


def count_scored_ngrams(output_ids: Tensor, reference_ids: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Return `metrics.count_ngrams` for the words that the tokens of `vocabulary` spell. <unk> never matches."""
    if isinstance(vocabulary, SubwordVocabulary):
        texts = [vocabulary.decode(ids.cpu().numpy()) for ids in (output_ids, reference_ids)]
        return count_word_ngrams(*texts)
    reference_ids = reference_ids.int()
    if vocabulary.unknown_id is not None:  # the true word is lost, so no output may match it
        reference_ids = reference_ids.masked_fill(reference_ids == vocabulary.unknown_id, len(vocabulary))
    return metrics.count_ngrams(output_ids.int(), reference_ids)


def compute_unknown_fraction(sentences: Sentences) -> float:
    """Return the fraction of the words of `sentences` that are `<unk>`."""
    unknown_count = 0
    for _, group in sentences.group_by_length():
        unknown_count += int((group.ids == sentences.vocabulary.unknown_id).sum())
    word_count = int(sentences.lengths.sum())
    return unknown_count / max(1, word_count)


def compute_greedy_bleu(network: Network, z: Tensor, references: Sentences, max_steps: int) -> dict[str, float]:
    """Return BLEU of the greedy outputs for `z`. Counting by batch keeps a long sentence from widening other rows."""
    counts = []
    for indices, group in references.group_by_length():
        output_batches = decode_greedy_batches(network, z[indices], max_steps)
        reference_batches = get_token_ids(group, network).split([len(batch) for batch in output_batches])
        for output_batch, reference_batch in zip(output_batches, reference_batches, strict=True):
            counts.append(count_scored_ngrams(output_batch, reference_batch, references.vocabulary))
    return metrics.compute_bleu_from_counts(torch.stack(counts).sum(0))


def estimate_importance_gain(
    network: Network, sentences: Sentences, posterior: Posterior, sample_count: int, generator: Generator
) -> tuple[Tensor, float]:
    """Return each sentence's mean rec over the samples, and the mean gain of importance weighting over the ELBO.

    With w = p(x, z) / q(z|x), the ELBO is the mean of ln w, and the importance-weighted bound is ln of the mean of w.
    """
    device = network.device
    rec, log_weights = torch.empty(2, sample_count, len(sentences), device=device)
    for start in range(0, sample_count, IW_SAMPLES_PER_PASS):
        draw_count = min(IW_SAMPLES_PER_PASS, sample_count - start)
        span = slice(start, start + draw_count)
        draws = [torch.randn(posterior.mean.shape, generator=generator, device=device) for _ in range(draw_count)]
        noise = torch.stack(draws)  # (draws, sentences, latent)
        z = posterior.mean + (posterior.logvar / 2).exp() * noise
        repeated_sentences = sentences[np.tile(np.arange(len(sentences)), draw_count)]
        rec[span] = compute_sentence_losses(network, repeated_sentences, z.flatten(0, 1)).view(draw_count, -1)
        log_density_ratios = (noise.square() + posterior.logvar - z.square()).sum(2) / 2  # ln p(z) - ln q(z|x)
        log_weights[span] = log_density_ratios - rec[span]
    centered_log_weights = log_weights - log_weights.mean(0)
    gains = centered_log_weights.logsumexp(0) - math.log(sample_count)  # (sentences,)
    return rec.mean(0), float(gains.mean().clamp(min=0))


def detect_posterior_collapse(network: Network, split: Split, max_steps: int) -> bool:
    """Return whether shuffling the latent vectors barely raises rec, or all sentences decode to the same output.

    The KL cannot detect collapse, since an encoder can meet a KL target with a shift that all sentences share.
    """
    generator = Generator(network.device).manual_seed(0)
    posterior = encode_split(network, split.source)
    z = posterior.sample(generator)
    shuffled_z = z[torch.randperm(len(z), generator=generator, device=z.device)]
    rec = compute_sentence_losses(network, split.target, z).mean()
    shuffled_rec = compute_sentence_losses(network, split.target, shuffled_z).mean()
    if shuffled_rec - rec < COLLAPSE_THRESHOLD:
        return True
    outputs = decode_greedily(network, posterior.mean, max_steps)
    return len(outputs.unique(dim=0)) == 1
