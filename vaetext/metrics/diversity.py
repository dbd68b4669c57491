"""The diversity of a set of sentences, and the distance of its unigram distribution from a corpus's."""

import torch
from torch import Tensor

from vaetext.corpora import EOS
from vaetext.metrics.rows import compute_percentage, find_first_occurrences, get_chunk_size, get_lengths, pad_with_eos


def _is_first_occurrence(token_ids: Tensor) -> Tensor:
    row_indices = torch.arange(len(token_ids), device=token_ids.device)
    return find_first_occurrences(token_ids) == row_indices


def get_distinct_rows(token_ids: Tensor) -> Tensor:
    """Return the first row of each distinct sentence, in their original order."""
    return token_ids[_is_first_occurrence(token_ids)]


def compute_unique_rate(outputs: Tensor) -> float:
    """Return the number of distinct `outputs` as a percentage of all."""
    return compute_percentage(_is_first_occurrence(outputs))


def compute_mean_length(token_ids: Tensor) -> float:
    """Return the mean number of words in a sentence, without EOS."""
    return float(get_lengths(token_ids).double().mean())


def _count_unigrams(token_ids: Tensor, vocabulary_size: int = 0) -> Tensor:
    """Return each id's count in float64, with 0 for EOS and at least `vocabulary_size` entries."""
    tokens = pad_with_eos(token_ids).flatten()
    counts = tokens.bincount(minlength=max(vocabulary_size, EOS + 1)).double()
    counts[EOS] = 0
    return counts


def compute_unigram_entropy(token_ids: Tensor) -> float:
    """Return the entropy in nats of the pooled word frequencies, without EOS."""
    counts = _count_unigrams(token_ids)
    frequencies = counts / counts.sum().clamp(min=1)
    return float(torch.special.entr(frequencies).sum())


def compute_unigram_kl(generated: Tensor, reference: Tensor) -> float:
    """Return UniKL, Σ g ln(g / r) over word frequencies. Words with r = 0 are skipped, without renormalising g."""
    vocabulary_size = max(int(generated.max()), int(reference.max())) + 1
    generated_counts = _count_unigrams(generated, vocabulary_size)
    reference_counts = _count_unigrams(reference, vocabulary_size)
    generated_frequencies = generated_counts / generated_counts.sum()
    reference_frequencies = reference_counts / reference_counts.sum()
    terms = torch.xlogy(generated_frequencies, generated_frequencies / reference_frequencies)
    return float(terms[reference_frequencies != 0].sum())


def compute_dist_n(token_ids: Tensor, n: int) -> float:
    """Return Dist-n, distinct n-grams / words. Sentences are concatenated, so n-grams cross their boundaries."""
    tokens = pad_with_eos(token_ids).flatten()
    words = tokens[tokens != EOS]
    if len(words) < n:
        return 0.0
    ngrams = words.unfold(0, n, 1)  # (words - n + 1, n)
    distinct_by_chunk = [get_distinct_rows(chunk) for chunk in ngrams.split(get_chunk_size(token_ids, 4))]
    distinct_ngrams = get_distinct_rows(torch.cat(distinct_by_chunk))
    return len(distinct_ngrams) / len(words)
