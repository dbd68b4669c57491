"""The dissertation's measurements on pretrained Transformers, on LSTMs, and on the two mixed networks."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from sacrebleu import corpus_chrf

from vaetext import metrics
from vaetext.corpora import SUBSET_SIZES, Vocabulary
from vaetext.evaluation import find_signal_dimensions
from vaetext.experiments.grid import EvaluationContext, Experiment, Row, Setup, format_label
from vaetext.inference import compute_sentence_losses, encode_split, mask_dimensions
from vaetext.objectives import KLTarget
from vaetext.pretrained_defaults import choose_pretrained_defaults
from vaetext.training import TrainingConfig, ValidationMetric

POSITION_COUNT = 10
FIRST_WORD_COUNT = 3
MASKING_SENTENCE_COUNT = 200
FUNCTION_WORDS = frozenset(
    """a an the this that these some and or but while as of in on at to with for from by into onto over under near
    behind through up down out off is are was were be been being has have had do does not no there he she it they his
    her its their him them who 's , .""".split()  # noqa: SIM905
)


def compute_word_recalls(references: list[str], outputs: list[str], vocabulary: Vocabulary) -> dict[str, Any]:
    """Return how often a reference's word occurs anywhere in its output, by position and by kind of word.

    Only words of `vocabulary` count, so that a decoder with <unk> is not at a disadvantage.
    """
    known_words = set(vocabulary.words)
    rows = []
    for reference, output in zip(references, outputs, strict=True):
        for position, word in enumerate(reference.split()):
            if word in known_words:
                rows.append((position, word not in FUNCTION_WORDS, word in output.split()))
    positions, is_content, is_recalled = map(np.array, zip(*rows, strict=True))
    is_first = positions < FIRST_WORD_COUNT

    def compute_recall(is_selected: np.ndarray) -> float | None:
        return float(is_recalled[is_selected].mean()) if is_selected.any() else None

    return {
        "first_words": compute_recall(is_first),
        "later_words": compute_recall(~is_first),
        "later_content_words": compute_recall(~is_first & is_content),
        "content_words": compute_recall(is_content),
        "function_words": compute_recall(~is_content),
        "by_position": [compute_recall(positions == position) for position in range(POSITION_COUNT)],
    }


def measure_dimensions_and_words(context: EvaluationContext) -> dict[str, Any]:
    """Score the test split. Text is compared as words, since the networks' tokens differ."""
    model, network, test = context.model, context.model.network, context.corpus.test.target
    posterior = encode_split(network, test)
    z = posterior.sample(torch.Generator(network.device).manual_seed(0))
    losses = compute_sentence_losses(network, test, z)
    kl_per_dimension = metrics.compute_kl_per_dimension(*posterior)
    signal = find_signal_dimensions(posterior, model.objective) or []
    active = metrics.find_active_units(posterior.mean)
    results: dict[str, Any] = {
        "rec": losses.mean(),
        "kl": kl_per_dimension.sum(),
        "kl_per_dimension": kl_per_dimension,
        "variance_departure": metrics.compute_variance_departure(posterior.logvar),
        "signal_dimensions": len(signal),
        "active_units": len(active),
        "signal_kl_fraction": kl_per_dimension[signal].sum() / kl_per_dimension.sum(),
    }

    subset = slice(MASKING_SENTENCE_COUNT)
    masked_losses = compute_sentence_losses(network, test[subset], mask_dimensions(z[subset], signal))
    results["masking_cost"] = (masked_losses - losses[subset]).mean()

    assert test.rows is not None
    references = test.rows["text"].tolist()
    outputs = model.decode(posterior.mean)
    word_vocabulary = context.run.open_corpus().train.target.vocabulary
    results["chrf"] = corpus_chrf(outputs, [references]).score
    results["recall_own"] = compute_word_recalls(references, outputs, word_vocabulary)
    results["recall_other"] = compute_word_recalls(references, outputs[1:] + outputs[:1], word_vocabulary)
    results["examples"] = list(zip(references[:4], outputs[:4], strict=True))
    return results


def get_label(network_name: str, kl_target: float) -> str:
    return f"{network_name} {format_label('C', kl_target)}"


DEFAULTS = choose_pretrained_defaults(SUBSET_SIZES["train"])
KL_TARGETS = (15, 50, 150)
CONTROL_KL_TARGET = KL_TARGETS[0]  # the dissertation's; the controls and the further seeds use it

LSTM_ENCODER = {"pretrained_encoder": "", "embedding": 64, "encoder_size": 128, "embedding_sd": 0.3}
LSTM_DECODER = {
    "pretrained_decoder": "",
    "decoder_layers": 0,
    "embedding": 64,
    "embedding_sd": 0.3,
    "decoder_size": 128,
    "output_dropout": 0.2,
    "adaptive_softmax": True,
}
LSTM_TRAINING = TrainingConfig(
    epochs=15,
    batch_size=64,
    batch_order="length",
    learning_rate=0.01,
    weight_decay=0.3,
    muon_inputs=True,
    mixed_precision=False,
    keep_best=ValidationMetric("loss"),
)
NETWORKS: dict[str, dict[str, Any]] = {  # the changes to the default architecture
    "pretrained": {},
    "LSTM": LSTM_ENCODER | LSTM_DECODER,
    "encoder only": LSTM_DECODER,
    "decoder only": LSTM_ENCODER,
}


def create_row(network_name: str, kl_target: float) -> Row:
    """The decoder determines the training config. Runs with a pretrained one take most of the time."""
    architecture = NETWORKS[network_name]
    single_seed = kl_target != CONTROL_KL_TARGET or network_name == "decoder only"
    if "pretrained_decoder" not in architecture:
        return Row(KLTarget(kl_target), architecture, single_seed=single_seed)
    return Row(KLTarget(kl_target, word_dropout=0.2), architecture, asdict(LSTM_TRAINING), single_seed=single_seed)


CELLS = [(name, kl_target) for name in ("pretrained", "LSTM") for kl_target in KL_TARGETS]
CELLS += [("encoder only", CONTROL_KL_TARGET), ("decoder only", CONTROL_KL_TARGET)]
ROWS = {get_label(*cell): create_row(*cell) for cell in CELLS}
SETUPS = dict.fromkeys(("quick", "full"), Setup(DEFAULTS.architecture, DEFAULTS.config))
EXPERIMENTS = (Experiment("snli_pretrained", "snli_subset", ROWS, SETUPS, measure_dimensions_and_words),)
