"""Starting `fit` from a trained model: from its encoder (`start`), or from all of its weights (`initial_model`)."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch

from vaetext import storage
from vaetext.corpora import Corpus, Pairs, Sentences, Split, Vocabulary
from vaetext.corpora.subwords import SubwordVocabulary
from vaetext.defaults import FitSettings, choose_defaults
from vaetext.evaluation import compute_unknown_fraction
from vaetext.model import Model
from vaetext.networks import Network
from vaetext.objectives import ELBO, KLTarget, Objective
from vaetext.pretrained_defaults import choose_pretrained_defaults
from vaetext.settings import SCHEMAS

LEARNING_RATE_FACTOR = 0.3  # of the default, so that the first steps do not erase what `initial_model` has learned
DROPOUT_FIELDS = {"input_dropout", "output_dropout", "embedding_dropout"}


def copy_encoder(start_model: Model, model: Model) -> None:
    """Copy the source embeddings, encoder and mean head of `start_model`, and not its decoder (Li et al., 2019)."""

    def get_encoder_modules(network: Network) -> torch.nn.Module:
        return torch.nn.ModuleList([network.source_embedding or network.embedding, network.encoder, network.to_mean])

    if start_model.source_vocabulary != model.source_vocabulary:
        raise ValueError("The model given as `start` has another vocabulary. Use its text and its tokenizer=.")
    try:
        get_encoder_modules(model.network).load_state_dict(get_encoder_modules(start_model.network).state_dict())
    except RuntimeError:
        raise ValueError("With `start`, omit embedding, hidden, latent and encoder: it determines them.") from None


def copy_weights(initial_model: Model, model: Model) -> None:
    """Copy every weight. Only the variance head can be missing on one side, if one objective is deterministic."""
    model.network.load_state_dict(initial_model.network.state_dict(), strict=False)
    model.max_length = max(model.max_length, initial_model.max_length)


def validate_overrides(initial_model: Model, architecture_overrides: Mapping[str, Any]) -> None:
    """Raise ValueError if `architecture_overrides` changes more than the dropout rates of `initial_model`."""
    for name in sorted(architecture_overrides.keys() - DROPOUT_FIELDS):
        expected = getattr(initial_model.network.architecture, name)
        actual = architecture_overrides[name]
        if actual != expected:
            raise ValueError(f"initial_model has {name}={expected!r}, which cannot change to {actual!r}. Omit it.")


def validate_reader_options(reader_options: Mapping[str, Any]) -> None:
    """Raise ValueError if `reader_options` would change the tokenizer of `initial_model`."""
    for name in ("tokenizer", "lowercase", "vocabulary_size"):
        if reader_options.get(name) is not None:
            raise ValueError(f"initial_model keeps its tokenizer and its vocabulary. Omit {name}=.")


def get_tokenizer_options(model: Model) -> dict[str, Any]:
    """Return the options with which `own_corpus` holds out the same rows of a text as it did for `model`."""
    vocabulary = model.vocabulary
    if isinstance(vocabulary, SubwordVocabulary):
        kind = "subwords"
    else:
        kind = "whitespace" if vocabulary.tokenizer.startswith("whitespace") else "words"
    return {"tokenizer": kind, "lowercase": not vocabulary.tokenizer.endswith("_cased")}


def encode_corpus(corpus: Corpus, initial_model: Model) -> Corpus:
    """Return the splits of `corpus` in the vocabularies of `initial_model`."""
    if initial_model.is_dialogue != isinstance(corpus.train, Pairs):
        expected = "(prompt, reply) pairs" if initial_model.is_dialogue else "single sentences"
        raise ValueError(f"initial_model was trained on {expected}, so the text must consist of {expected}.")

    def encode_side(sentences: Sentences, vocabulary: Vocabulary) -> Sentences:
        if isinstance(vocabulary, SubwordVocabulary) and sentences.rows is not None:
            encoded = vocabulary.encode_corpus(sentences.rows["text"].tolist())
            encoded.rows = sentences.rows
            return encoded
        return vocabulary.encode(sentences)

    def encode_split(split: Split) -> Split:
        target = encode_side(split.target, initial_model.vocabulary)
        if isinstance(split, Sentences):
            return target
        return Pairs(encode_side(split.source, initial_model.source_vocabulary), target)

    train, valid, test = map(encode_split, (corpus.train, corpus.valid, corpus.test))
    row_counts = corpus.summary.partition("; vocabulary of")[0]
    unknown_fraction = compute_unknown_fraction(train.target)
    note = f"{row_counts}; {unknown_fraction:.1%} of the training tokens are unknown to initial_model"
    return Corpus(corpus.name, train, valid, test, note)


def choose_continuation_defaults(corpus: Corpus, objective: Objective | None, initial_model: Model) -> FitSettings:
    """Return the architecture of `initial_model` and, unless `objective` is given, its objective. Neither warms up."""
    if objective is None:
        objective = _remove_warmup(initial_model.objective)
    defaults = choose_defaults(corpus, objective.fill_defaults(ramp=0))
    if initial_model.network.architecture.pretrained_decoder:
        defaults = choose_pretrained_defaults(len(corpus.train), defaults.objective)
    config = replace(defaults.config, learning_rate=LEARNING_RATE_FACTOR * defaults.config.learning_rate)
    return FitSettings(defaults.objective, initial_model.network.architecture, config)


def _remove_warmup(objective: Objective) -> Objective:
    if isinstance(objective, KLTarget):
        return replace(objective, ramp=0)
    if isinstance(objective, ELBO) and objective.cycles == 1:
        return replace(objective, anneal=0)
    return objective


def hash_model(model: Model) -> str:
    """Return a hash of the model's file for `fit.json`, without the default values of a user's objective."""
    description = model.build_description()
    if type(model.objective) not in SCHEMAS:
        for field in fields(model.objective):
            if description["objective"].get(field.name) == field.default:
                description["objective"].pop(field.name, None)
    content = storage.serialize_model(description, model.network.state_dict(), torch.float32)
    return hashlib.sha256(content).hexdigest()[:12]
