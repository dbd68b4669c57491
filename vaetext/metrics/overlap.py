"""Overlap between `outputs` and `references`, two tensors of ids with one row per sentence."""

import torch
from sacrebleu import BLEU
from torch import Tensor

from vaetext.corpora import EOS
from vaetext.metrics.rows import align_rows, check_row_counts, compute_percentage, get_chunk_size, get_lengths

NGRAM_ORDERS = (1, 2, 3, 4)


def compute_bleu(outputs: Tensor, references: Tensor) -> dict[str, float]:
    """Return corpus BLEU-1 to BLEU-4, from 0 to 100: one reference, equal weights, brevity penalty, no smoothing."""
    return compute_bleu_from_counts(count_ngrams(outputs, references))


def count_ngrams(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the counts of matched, output and reference n-grams, (3, orders). They add up over batches."""
    check_row_counts(outputs, references)
    output_lengths = get_lengths(outputs)
    reference_lengths = get_lengths(references)
    widths = torch.maximum(output_lengths, reference_lengths).clamp(min=1)
    counts = torch.zeros(3, len(NGRAM_ORDERS), dtype=torch.long, device=outputs.device)
    for width in widths.unique().tolist():  # the cost is quadratic in the width, so rows are grouped by it
        group_rows = (widths == width).nonzero()[:, 0]
        for rows in group_rows.split(get_chunk_size(outputs, width**2)):
            chunk_outputs, chunk_references = align_rows(outputs[rows, :width], references[rows, :width])
            counts[0] += _count_clipped_matches(chunk_outputs.T.contiguous(), chunk_references.T.contiguous())
    for index, order in enumerate(NGRAM_ORDERS):
        counts[1, index] = (output_lengths - order + 1).clamp(min=0).sum()
        counts[2, index] = (reference_lengths - order + 1).clamp(min=0).sum()
    return counts


def compute_bleu_from_counts(counts: Tensor) -> dict[str, float]:
    """Return the scores of `compute_bleu` from the result of `count_ngrams`."""
    match_counts, output_counts, reference_counts = counts.tolist()
    output_length = output_counts[0]
    reference_length = reference_counts[0]
    scores = {}
    for order in NGRAM_ORDERS:
        bleu = BLEU.compute_bleu(match_counts, output_counts, output_length, reference_length, max_ngram_order=order)
        scores[f"bleu{order}"] = min(100.0, bleu.score)
    return scores


def _count_clipped_matches(outputs: Tensor, references: Tensor) -> Tensor:
    """Count matches per order in ids (time, batch). An n-gram's k-th occurrence matches if the reference has k."""
    positions = torch.arange(len(outputs), device=outputs.device)
    # Both are (time, time, batch). Entry [i, j] compares the output's n-gram at i with another n-gram at j.
    equals_reference = (outputs[:, None] == references) & (outputs != EOS)[:, None]
    equals_earlier = (outputs[:, None] == outputs) & (positions[:, None] > positions)[:, :, None]
    match_counts = []
    for _ in NGRAM_ORDERS:
        earlier_counts = equals_earlier.sum(1, dtype=torch.int16)
        reference_counts = equals_reference.sum(1, dtype=torch.int16)
        match_counts.append((earlier_counts < reference_counts).sum())
        # Two (n + 1)-grams are equal if their first n-grams and their last n-grams are.
        equals_reference = equals_reference[:-1, :-1] & equals_reference[1:, 1:]
        equals_earlier = equals_earlier[:-1, :-1] & equals_earlier[1:, 1:]
    return torch.stack(match_counts)


def _count_hits(outputs: Tensor, references: Tensor, dimension: int) -> tuple[Tensor, Tensor]:
    """Count along `dimension` the reference words that the output has at the same position, and all reference words."""
    outputs, references = align_rows(outputs, references)
    is_word = references != EOS
    is_hit = (outputs == references) & is_word
    return is_hit.sum(dimension, dtype=torch.int32), is_word.sum(dimension, dtype=torch.int32)


def compute_iphr(outputs: Tensor, references: Tensor) -> list[float]:
    """Return the individual position hit rates, from 0 to 1: hits at a position over the references that reach it."""
    hit_counts, word_counts = _count_hits(outputs, references, dimension=0)
    rates = hit_counts.double() / word_counts
    return rates[word_counts > 0].tolist()


def compute_ophr(outputs: Tensor, references: Tensor) -> float:
    """Return the overall position hit rate, in percent: the mean over sentences of hits / reference length."""
    hit_counts, word_counts = _count_hits(outputs, references, dimension=1)
    rates = hit_counts.double() / word_counts
    return 100 * float(rates.nanmean())


def compute_change_rate(first: Tensor, second: Tensor) -> float:
    """Return the percentage of rows in which `first` and `second` hold different sentences."""
    first, second = align_rows(first, second)
    return compute_percentage((first != second).any(1))
