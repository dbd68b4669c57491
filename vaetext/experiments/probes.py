"""Probing classifiers on latent vectors, and latent edits that delete an optional word of toy 2."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from vaetext import metrics
from vaetext.corpora import EOS, PAD
from vaetext.corpora.toy import STRUCTURES, Structure
from vaetext.metrics.rows import align_rows, compute_percentage, get_chunk_size
from vaetext.model import Model

NEIGHBOUR_COUNT = 20
OFFSET_SCALES = (1.0, 1.5, 2.0, 3.0)  # multiples of the mean offset, selected on validation data
OPTIONAL_TAGS = ("subject adj.", "adv.", "prep.", "object adj.")
OPTIONAL_SLOTS = tuple(f"{tag} {clause}" for clause in (1, 2) for tag in OPTIONAL_TAGS)
FEATURES = ("structure", "form", *OPTIONAL_SLOTS)
IGNORED_LABEL = -1


def find_optional_slots(structure: Structure) -> dict[str, int]:
    """Return the position of each of `OPTIONAL_SLOTS` that `structure` fills."""
    positions = {}
    noun_count = 0  # every clause has two nouns, so this identifies the clause and the noun phrase
    for position, tag in enumerate(structure):
        if tag == "n.":
            noun_count += 1
        elif tag == "adj.":
            tag = "object adj." if noun_count % 2 else "subject adj."
        if tag in OPTIONAL_TAGS:
            positions[f"{tag} {noun_count // 2 + 1}"] = position
    return positions


def get_sentence_form(structure: Structure) -> int:
    """Return 0 for one clause, 1 for a leading conj1., 2 for conj1. between the clauses, and 3 for conj2."""
    if "conj1." in structure:
        return 1 if structure[0] == "conj1." else 2
    return 3 if "conj2." in structure else 0


def get_feature_labels(token_ids: Tensor) -> Tensor:
    """Return the class labels (sentence, `FEATURES`). The slots of a missing second clause get `IGNORED_LABEL`."""
    labels_by_structure = []
    for structure_index, structure in enumerate(STRUCTURES):
        form = get_sentence_form(structure)
        filled_slots = find_optional_slots(structure)
        slot_labels = [int(slot in filled_slots) for slot in OPTIONAL_SLOTS]
        if form == 0:
            slot_labels[len(OPTIONAL_TAGS) :] = [IGNORED_LABEL] * len(OPTIONAL_TAGS)
        labels_by_structure.append([structure_index, form, *slot_labels])
    return torch.tensor(labels_by_structure, device=token_ids.device)[metrics.find_structure_indices(token_ids)]


def find_nearest_neighbours(train_z: Tensor, test_z: Tensor) -> Tensor:
    """Return the indices into `train_z` (test sentence, neighbour) of the nearest vectors, nearest first."""
    centre = train_z.mean(0)  # centring avoids cancellation when the vectors are far from 0
    train_z, test_z = train_z - centre, test_z - centre
    squared_norms = train_z.square().sum(1)
    neighbour_count = min(NEIGHBOUR_COUNT, len(train_z))
    indices = []
    for chunk in test_z.split(get_chunk_size(train_z, len(train_z))):
        similarities = torch.addmm(-squared_norms, chunk, train_z.T, alpha=2)  # −distance², up to a constant per row
        indices.append(similarities.topk(neighbour_count).indices)
    return torch.cat(indices)


def compute_neighbour_scores(neighbour_indices: Tensor, train_one_hot: Tensor) -> Tensor:
    """Return each class's votes (test sentence, class), weighted by rank and divided by the class's size."""
    votes = sum((NEIGHBOUR_COUNT - rank) * train_one_hot[indices] for rank, indices in enumerate(neighbour_indices.T))
    return votes / train_one_hot.sum(0).clamp(min=1)


def compute_lda_scores(train_z: Tensor, train_one_hot: Tensor, test_z: Tensor) -> Tensor:
    """Return the scores (test sentence, class) of linear discriminant analysis with equal class priors."""
    train_z, train_one_hot, test_z = train_z.double(), train_one_hot.double(), test_z.double()
    class_sizes = train_one_hot.sum(0)
    class_means = train_one_hot.T @ train_z / class_sizes.clamp(min=1)[:, None]  # (class, latent)
    is_labelled = train_one_hot.sum(1, keepdim=True)
    residuals = (train_z - train_one_hot @ class_means) * is_labelled
    covariance = residuals.T @ residuals / len(train_z)
    covariance.diagonal().add_(1e-6 * covariance.trace() + 1e-30)
    weights = torch.linalg.solve(covariance.cpu(), class_means.T.cpu()).to(test_z.device)  # too small for a GPU solver
    scores = test_z @ weights - (class_means.T * weights).sum(0) / 2
    return scores.masked_fill(class_sizes == 0, -torch.inf)


def evaluate_probes(
    train_z: Tensor, train_labels: Tensor, test_z: Tensor, test_labels: Tensor
) -> dict[str, list[Tensor]]:
    """Fit a linear and a nearest-neighbour probe to each label column, and return each class's test recall in percent.

    The mean over K classes is the balanced accuracy, which is 100 / K by chance. `IGNORED_LABEL` is in no class.
    """
    neighbour_indices = find_nearest_neighbours(train_z, test_z)
    max_labels = torch.cat([train_labels, test_labels]).amax(0).tolist()
    recalls: dict[str, list[Tensor]] = {"linear": [], "neighbours": []}
    for column, max_label in enumerate(max_labels):
        classes = torch.arange(max_label + 1, device=test_z.device)
        train_one_hot = (train_labels[:, column, None] == classes).float()
        test_one_hot = (test_labels[:, column, None] == classes).float()
        scores_by_probe = {
            "linear": compute_lda_scores(train_z, train_one_hot, test_z),
            "neighbours": compute_neighbour_scores(neighbour_indices, train_one_hot),
        }
        for probe, scores in scores_by_probe.items():
            predicted_one_hot = scores.argmax(1)[:, None] == classes
            recalls[probe].append(100 * (test_one_hot * predicted_one_hot).sum(0) / test_one_hot.sum(0))
    return recalls


def delete_word(token_ids: Tensor, slot: str) -> tuple[Tensor, Tensor]:
    """Delete the word in `slot`, one of `OPTIONAL_SLOTS`. Return the token ids, and which sentences had that word."""
    width = token_ids.shape[1]
    slot_positions = [find_optional_slots(structure).get(slot, width) for structure in STRUCTURES]
    slot_positions.append(width)  # for the structure index of an invalid sentence
    positions = torch.tensor(slot_positions, device=token_ids.device)[metrics.find_structure_indices(token_ids)]
    is_before_slot = torch.arange(width, device=token_ids.device) < positions[:, None]
    shifted_left = pad(token_ids[:, 1:], (0, 1), value=PAD)
    return torch.where(is_before_slot, token_ids, shifted_left), positions < width


class DeletionTask(NamedTuple):
    """Latent vectors, and their expected decodings after an edit: the unedited decodings minus one word."""

    z: Tensor
    expected_ids: Tensor
    is_applicable: Tensor  # the unedited decoding is valid and has the word

    @classmethod
    def from_sentences(cls, model: Model, token_ids: Tensor, slot: str) -> "DeletionTask":
        z = model.network.encode(token_ids).mean
        expected_ids, is_applicable = delete_word(model.decode_ids(z).long(), slot)
        expected_ids = expected_ids.masked_fill(~is_applicable[:, None], EOS)  # the encoder needs an EOS in every row
        return cls(z, expected_ids, is_applicable)

    def score_outputs(self, output_ids: Tensor) -> dict[str, float]:
        """Return the percentages of correct structures, of correct words within those, and of exact matches."""
        structure_matches = metrics.find_structure_indices(output_ids) == metrics.find_structure_indices(
            self.expected_ids
        )
        output_ids, expected_ids = align_rows(output_ids.long(), self.expected_ids)
        token_matches = output_ids == expected_ids
        is_scored_token = (structure_matches & self.is_applicable)[:, None] & (expected_ids != EOS)
        return {
            "structure": compute_percentage(structure_matches[self.is_applicable]),
            "words": compute_percentage(token_matches[is_scored_token]),
            "exact": compute_percentage(token_matches.all(1)[self.is_applicable]),
        }


def evaluate_edits(model: Model, valid_ids: Tensor, test_ids: Tensor, slot: str) -> dict[str, dict[str, float]]:
    """Score four latent edits that should delete the word in `slot`. Their offsets are estimated on `valid_ids`."""
    shortened_ids, has_word = delete_word(valid_ids, slot)
    valid_z = model.network.encode(valid_ids).mean[has_word]
    offsets = model.network.encode(shortened_ids).mean[has_word] - valid_z  # (sentence, latent)
    mean_offset = offsets.mean(0)

    valid_task = DeletionTask.from_sentences(model, valid_ids[: len(test_ids)], slot)

    def score_scale(scale: float) -> float:
        return valid_task.score_outputs(model.decode_ids(valid_task.z + scale * mean_offset))["exact"]

    global_offset = mean_offset * max(OFFSET_SCALES, key=score_scale)

    task = DeletionTask.from_sentences(model, test_ids, slot)
    # Random signs preserve the offset's magnitude per dimension, so the control does not move along unused ones.
    generator = Generator(test_ids.device).manual_seed(0)
    signs = (torch.rand(task.z.shape, generator=generator, device=test_ids.device) - 0.5).sign()
    local_offsets = offsets[find_nearest_neighbours(valid_z, task.z)].mean(1)
    edited_z = {  # by stored key
        "random direction": task.z + global_offset * signs,
        "one direction": task.z + global_offset,
        "local direction": task.z + local_offsets,
        "encoded anew": model.network.encode(task.expected_ids).mean,
    }
    return {method: task.score_outputs(model.decode_ids(z)) for method, z in edited_z.items()}
