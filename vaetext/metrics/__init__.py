"""Scores, as pure functions of tensors on any device.

Sentences are rows of integer ids: words, then EOS, then padding. A row without EOS is scored whole.
"""

from vaetext.metrics.dimensions import (
    compute_class_separation,
    compute_kl_per_dimension,
    compute_variance_departure,
    estimate_mutual_information,
    find_active_units,
    find_signal_dimensions,
)
from vaetext.metrics.diversity import (
    compute_dist_n,
    compute_mean_length,
    compute_unigram_entropy,
    compute_unigram_kl,
    compute_unique_rate,
    get_distinct_rows,
)
from vaetext.metrics.grammar import (
    compute_rule_rate,
    compute_structure_scores,
    compute_tag_accuracy,
    find_structure_indices,
    is_valid_sentence,
)
from vaetext.metrics.overlap import (
    compute_bleu,
    compute_bleu_from_counts,
    compute_change_rate,
    compute_iphr,
    compute_ophr,
    count_ngrams,
)
from vaetext.metrics.rows import get_lengths
