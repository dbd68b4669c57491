"""Experiments on the dissertation's open questions: other encoders and decoders, and probes of the latent vector."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from vaetext import metrics
from vaetext.corpora import Sentences
from vaetext.experiments import probes
from vaetext.experiments.dissertation import CBT16, TOY1, TOY2, measure_losses
from vaetext.experiments.grid import EvaluationContext, Experiment, Row, create_own_setups
from vaetext.inference import compute_token_losses, encode_split, get_token_ids
from vaetext.networks.layers import reverse_tokens
from vaetext.objectives import KLTarget
from vaetext.training import create_network

METRIC_KEYS = ("rec", "kl", "kl_per_dimension", "signal_dimensions", "active_units", "bleu2", "iphr", "position_losses")
POSITION_COUNT = 10  # positions scored from each end of a CBT sentence


class Reconstruction(NamedTuple):
    results: dict[str, Any]  # by `METRIC_KEYS`
    reference_ids: Tensor
    z: Tensor  # sampled from the posterior
    output_ids: Tensor  # decoded greedily


def reconstruct_test_split(context: EvaluationContext, sentence_count: int) -> Reconstruction:
    """Encode, decode and score the first `sentence_count` test sentences."""
    test = context.corpus.test[:sentence_count]
    results, _, z, output_ids = measure_losses(context._replace(corpus=replace(context.corpus, test=test)))
    reference_ids = get_token_ids(test.target, context.model.network).long()
    return Reconstruction({key: results[key] for key in METRIC_KEYS}, reference_ids, z, output_ids.long())


def measure_position_probes(context: EvaluationContext) -> dict[str, Any]:
    """Toy 1: add the accuracy of a nearest-neighbour probe that predicts the word at each position from z."""
    results, reference_ids, z, output_ids = reconstruct_test_split(context, 50_000)
    words = reference_ids[:, :-1]
    train_count = len(words) * 4 // 5
    recalls = probes.evaluate_probes(z[:train_count], words[:train_count], z[train_count:], words[train_count:])
    results["probed"] = [recall.nanmean() / 100 for recall in recalls["neighbours"]]
    results["ophr"] = metrics.compute_ophr(output_ids, reference_ids)
    return results


def reverse_sentences(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverse the first `lengths` entries of each row of `values` (sentence, position)."""
    return reverse_tokens(values.T, lengths).T


def measure_sentence_ends(context: EvaluationContext) -> dict[str, Any]:
    """CBT: add hit rates and losses by position from each end, given the sentence's own z and another sentence's."""
    network, test = context.model.network, context.corpus.test.target
    results, reference_ids, z, output_ids = reconstruct_test_split(context, len(test))
    lengths = metrics.get_lengths(reference_ids)
    is_word = torch.arange(reference_ids.shape[1], device=lengths.device) < lengths[:, None]
    word_counts = is_word.sum(0)  # (position,)
    half = len(test) // 2  # adjacent sentences come from one story, so "other" is half of the split away

    for source, shift in (("own", 0), ("other", half)):
        predictions = output_ids.roll(shift, 0)
        losses = compute_token_losses(network, test, z.roll(shift, 0)) * is_word
        results[f"hits_start_{source}"] = metrics.compute_iphr(predictions, reference_ids)[:POSITION_COUNT]
        results[f"losses_start_{source}"] = (losses.sum(0) / word_counts)[:POSITION_COUNT]

        predictions = reverse_sentences(predictions, metrics.get_lengths(predictions))
        references = reverse_sentences(reference_ids, lengths)
        losses = reverse_sentences(losses, lengths)
        results[f"hits_end_{source}"] = metrics.compute_iphr(predictions, references)[:POSITION_COUNT]
        results[f"losses_end_{source}"] = (losses.sum(0) / word_counts)[:POSITION_COUNT]

    example_indices = slice(half, None, len(test) // 8)
    originals = context.model.vocabulary.decode(reference_ids[example_indices][:4].cpu().numpy())
    outputs = context.model.vocabulary.decode(output_ids[example_indices][:4].cpu().numpy())
    results["examples"] = list(zip(originals, outputs, strict=True))
    return results


def measure_structure_and_tags(context: EvaluationContext) -> dict[str, Any]:
    """Toy 2: add the scores of the dissertation's Tables 14 and 15."""
    results, reference_ids, _, output_ids = reconstruct_test_split(context, 100_000)
    results |= metrics.compute_structure_scores(output_ids, reference_ids)
    results |= metrics.compute_tag_accuracy(output_ids, reference_ids)
    return results


def balance_structures(sentences: Sentences, count_per_structure: int, device: torch.device) -> Sentences:
    """Return the first `count_per_structure` sentences of each toy 2 structure, in their original order."""
    token_ids = torch.from_numpy(sentences.ids).to(device)
    sorted_structures, indices = metrics.find_structure_indices(token_ids).sort(stable=True)
    group_starts = torch.searchsorted(sorted_structures, sorted_structures)
    ranks = torch.arange(len(indices), device=device) - group_starts
    selected_indices = indices[ranks < count_per_structure].sort().values
    return sentences[selected_indices.cpu().numpy()]


def shuffle_rows(labels: Tensor, generator: Generator) -> Tensor:
    return labels[torch.rand(len(labels), generator=generator, device=labels.device).argsort()]


def measure_probes_and_edits(context: EvaluationContext) -> dict[str, Any]:
    """Toy 2: probe and edit the latent vectors of the parent run. Its encoder at initialization is a control."""
    (model,) = context.parents.values()
    network = model.network
    untrained_network = create_network(network.architecture, model.objective, context.corpus, context.run.seed)
    untrained_network.to(network.device).eval()
    generator = Generator(network.device).manual_seed(0)
    valid = balance_structures(context.corpus.valid.target, 200, network.device)
    test = balance_structures(context.corpus.test.target, 40, network.device)
    valid_ids, test_ids = get_token_ids(valid, network).long(), get_token_ids(test, network).long()
    valid_labels, test_labels = probes.get_feature_labels(valid_ids), probes.get_feature_labels(test_ids)
    shuffled_valid_labels = shuffle_rows(valid_labels, generator)
    shuffled_test_labels = shuffle_rows(test_labels, generator)

    valid_posterior, test_posterior = encode_split(network, valid), encode_split(network, test)
    valid_untrained, test_untrained = encode_split(untrained_network, valid), encode_split(untrained_network, test)
    valid_z, test_z = valid_posterior.sample(generator), test_posterior.sample(generator)
    datasets = {  # by stored key
        "mean": (valid_posterior.mean, valid_labels, test_posterior.mean, test_labels),
        "sampled code": (valid_z, valid_labels, test_z, test_labels),
        "untrained encoder": (valid_untrained.mean, valid_labels, test_untrained.mean, test_labels),
        "shuffled labels": (valid_posterior.mean, shuffled_valid_labels, test_posterior.mean, shuffled_test_labels),
    }
    recalls = {condition: probes.evaluate_probes(*dataset) for condition, dataset in datasets.items()}

    accuracies: dict[str, dict[str, Tensor]] = {condition: {} for condition in recalls}
    for condition, recalls_by_probe in recalls.items():
        for probe, recalls_by_feature in recalls_by_probe.items():
            accuracies[condition][probe] = torch.stack([recall.nanmean() for recall in recalls_by_feature])
    edit_scores = {
        slot: probes.evaluate_edits(model, valid_ids[:20_000], test_ids[:3000], slot) for slot in probes.OPTIONAL_SLOTS
    }
    return {"probes": accuracies, "each_structure": recalls["mean"]["linear"][0].round(), "moves": edit_scores}


class Pair(NamedTuple):
    """An encoder type and a decoder type."""

    encoder: str
    decoder: str

    @property
    def label(self) -> str:
        return f"{self.encoder}-{self.decoder}"

    @property
    def family(self) -> "Pair":
        """The pair whose learning rate this one uses: every LSTM counts as the forward one."""
        return Pair(*(kind if kind in ("transformer", "parallel") else "forward" for kind in self))


ENCODERS = ("forward", "backward", "bidirectional", "transformer")
DECODERS = ("forward", "backward", "transformer", "parallel")
TOY1_PAIRS = [Pair(encoder, decoder) for decoder in DECODERS for encoder in ENCODERS]
TOY2_PAIRS = [
    Pair("forward", "forward"),
    Pair("backward", "backward"),
    Pair("transformer", "transformer"),
    Pair("transformer", "parallel"),
]
CBT_PAIRS = [Pair("forward", "forward"), Pair("backward", "forward"), Pair("forward", "backward")]

# Each family's learning rate has a lower validation loss than its neighbours in the grid (toy1_rates, toy2_rates).
LEARNING_RATE_GRID = (0.001, 0.003, 0.01, 0.03, 0.1)
TOY1_LEARNING_RATES = {
    Pair("forward", "forward"): 0.03,
    Pair("transformer", "forward"): 0.03,
    Pair("forward", "transformer"): 0.01,
    Pair("transformer", "transformer"): 0.01,
    Pair("forward", "parallel"): 0.003,
    Pair("transformer", "parallel"): 0.01,
}
TOY2_LEARNING_RATES = {
    Pair("forward", "forward"): 0.01,
    Pair("transformer", "transformer"): 0.03,
    Pair("transformer", "parallel"): 0.01,
}
# Hidden sizes that replace the setup's, so that the parameter counts of a corpus's pairs are within 5%.
TOY1_HIDDEN_SIZES = {"bidirectional": 44}
TOY2_HIDDEN_SIZES = {"forward": 58, "backward": 58}


def create_pair_row(pair: Pair, kl_target: int, learning_rate: float, hidden_sizes: dict[str, int]) -> Row:
    architecture: dict[str, Any] = pair._asdict()
    if pair.encoder in hidden_sizes:
        architecture["encoder_size"] = hidden_sizes[pair.encoder]
    if pair.decoder in hidden_sizes:
        architecture["decoder_size"] = hidden_sizes[pair.decoder]
    return Row(KLTarget(kl_target), architecture, {"learning_rate": learning_rate})


def create_sweep_rows(
    learning_rates: dict[Pair, float], kl_target: int, hidden_sizes: dict[str, int]
) -> dict[str, Row]:
    """Return single-seed rows for each pair at its learning rate and at the two adjacent ones in the grid."""
    rows = {}
    for pair, selected_rate in learning_rates.items():
        index = LEARNING_RATE_GRID.index(selected_rate)
        for learning_rate in LEARNING_RATE_GRID[index - 1 : index + 2]:
            row = create_pair_row(pair, kl_target, learning_rate, hidden_sizes)
            rows[f"{pair.label} rate={learning_rate}"] = replace(row, single_seed=True)
    return rows


TOY1_SWEEP_ROWS = create_sweep_rows(TOY1_LEARNING_RATES, 8, TOY1_HIDDEN_SIZES)
TOY2_SWEEP_ROWS = create_sweep_rows(TOY2_LEARNING_RATES, 16, TOY2_HIDDEN_SIZES)
TOY1_ROWS = {
    pair.label: create_pair_row(pair, 8, TOY1_LEARNING_RATES[pair.family], TOY1_HIDDEN_SIZES) for pair in TOY1_PAIRS
}
TOY2_ROWS = {
    f"{pair.label} C=16": create_pair_row(pair, 16, TOY2_LEARNING_RATES[pair.family], TOY2_HIDDEN_SIZES)
    for pair in TOY2_PAIRS
}
CBT_ROWS = {pair.label: Row(KLTarget(15), pair._asdict()) for pair in CBT_PAIRS}
PROBE_ROWS = {
    f"C={c}": Row(KLTarget(c), recipe={"learning_rate": 0.0}, uses=(f"toy2/C={c}",), evaluate_only=True)
    for c in (4, 8, 16, 32, 64)
}

# With embeddings initialised within ±0.05 a parallel decoder is slow to start using z, so the toy pairs use N(0, 1).
TOY1_SETUPS = create_own_setups(TOY1.setups["full"], 400_000, embedding_sd=1.0)
TOY2_SETUPS = create_own_setups(TOY2.setups["full"], 600_000, encoder_size=64, decoder_size=64, embedding_sd=1.0)
CBT_SETUPS = create_own_setups(CBT16.setups["quick"], 200_000, embedding=64, encoder_size=96, decoder_size=96)
UNTRAINED_SETUPS = create_own_setups(TOY2.setups["full"], None)
EXPERIMENTS = (
    Experiment("toy1_rates", "toy1", TOY1_SWEEP_ROWS, TOY1_SETUPS, measure_position_probes),
    Experiment("toy2_rates", "toy2", TOY2_SWEEP_ROWS, TOY2_SETUPS, measure_structure_and_tags),
    Experiment("toy1_pairs", "toy1", TOY1_ROWS, TOY1_SETUPS, measure_position_probes),
    Experiment("toy2_pairs", "toy2", TOY2_ROWS, TOY2_SETUPS, measure_structure_and_tags),
    Experiment("cbt_pairs", "cbt", CBT_ROWS, CBT_SETUPS, measure_sentence_ends),
    Experiment("toy2_probes", "toy2", PROBE_ROWS, UNTRAINED_SETUPS, measure_probes_and_edits),
)
