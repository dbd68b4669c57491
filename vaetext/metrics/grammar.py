"""Whether outputs follow the grammars of the two toy corpora. In toy 2, a structure is a sequence of tags."""

import torch
from torch import Tensor

from vaetext.corpora import EOS, PAD
from vaetext.corpora.toy import STRUCTURES, TAGS, get_tag_indices
from vaetext.metrics.diversity import get_distinct_rows
from vaetext.metrics.rows import (
    align_rows,
    compute_percentage,
    find_first_occurrences,
    get_chunk_size,
    get_lengths,
    pad_with_eos,
)

TOY1_WORD_IDS = range(EOS + 1, EOS + 11)
TAG_IDS = {tag: tag_id for tag_id, tag in enumerate(TAGS, start=EOS + 1)}


def compute_rule_rate(outputs: Tensor) -> float:
    """Toy 1: return the percentage of distinct `outputs` that are a permutation of the ten words."""
    outputs = pad_with_eos(get_distinct_rows(outputs))
    is_permutation = get_lengths(outputs) == len(TOY1_WORD_IDS)
    for word_id in TOY1_WORD_IDS:
        is_permutation &= (outputs == word_id).any(1)
    return compute_percentage(is_permutation)


def _convert_to_tags(token_ids: Tensor) -> Tensor:
    """Toy 2: replace each word by its id in `TAG_IDS`, so that the row helpers apply to structures."""
    tag_table = torch.tensor(get_tag_indices(), device=token_ids.device) + EOS + 1  # (vocabulary_size,)
    tag_table[PAD] = PAD
    tag_table[EOS] = EOS
    tag_table = tag_table.byte()
    chunks = pad_with_eos(token_ids).split(get_chunk_size(token_ids, token_ids.shape[1] + 1))
    return torch.cat([tag_table[chunk.long()] for chunk in chunks])


def find_structure_indices(token_ids: Tensor) -> Tensor:
    """Toy 2: return the index in `STRUCTURES` of each row's tags, or -1 if they are not a valid structure."""
    width = max(map(len, STRUCTURES)) + 1  # one more column distinguishes a row that is too long
    structure_rows = []
    for structure in STRUCTURES:
        tag_ids = [TAG_IDS[tag] for tag in structure]
        structure_rows.append(tag_ids + [EOS] * (width - len(structure)))
    valid_tags = torch.tensor(structure_rows, dtype=torch.uint8, device=token_ids.device)
    tags = pad_with_eos(_convert_to_tags(token_ids[:, :width]), width)
    # With the valid structures in front, a valid row's first occurrence is its index.
    indices = find_first_occurrences(torch.cat([valid_tags, tags]))[len(STRUCTURES) :]
    return indices.masked_fill(indices >= len(STRUCTURES), -1)


def compute_structure_scores(outputs: Tensor, references: Tensor) -> dict[str, float]:
    """Toy 2: return the percentage of outputs with their reference's structure, and counts of distinct structures."""
    outputs, references = align_rows(outputs, references)
    output_tags = _convert_to_tags(outputs)
    has_same_structure = (output_tags == _convert_to_tags(references)).all(1)
    distinct_indices = find_first_occurrences(output_tags).unique()
    is_valid = find_structure_indices(outputs[distinct_indices]) >= 0
    return {
        "structure_match": compute_percentage(has_same_structure),
        "valid_structures": int(is_valid.sum()),
        "invalid_structures": int((~is_valid).sum()),
    }


def compute_tag_accuracy(outputs: Tensor, references: Tensor) -> dict[str, float]:
    """Toy 2: return each tag's percentage of correct words, among outputs with their reference's structure."""
    outputs, references = align_rows(outputs, references)
    reference_tags = _convert_to_tags(references)
    has_same_structure = (_convert_to_tags(outputs) == reference_tags).all(1)
    tags = reference_tags[has_same_structure]
    is_correct = (outputs == references)[has_same_structure]
    return {tag: compute_percentage(is_correct[tags == tag_id]) for tag, tag_id in TAG_IDS.items()}


def is_valid_sentence(token_ids: Tensor) -> Tensor:
    """Toy 2: return whether each row has a valid structure, an EOS and no repeated word, (sentences,)."""
    sorted_ids = pad_with_eos(token_ids).sort(dim=1).values
    is_repeat = (sorted_ids[:, 1:] == sorted_ids[:, :-1]) & (sorted_ids[:, 1:] != EOS)
    has_valid_structure = find_structure_indices(token_ids) >= 0
    has_eos = (token_ids == EOS).any(1)
    return has_valid_structure & has_eos & ~is_repeat.any(1)
