"""`fit`: from text to a trained model, with a network size and an epoch count that suit the text."""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vaetext import storage, warm_start
from vaetext.collapse import CollapseWarning as CollapseWarning
from vaetext.collapse import warn_if_collapsed
from vaetext.corpora import Corpus, Pairs, Sentences, own_corpus
from vaetext.corpora.layout import LayoutError
from vaetext.corpora.pretrained import retokenize_corpus
from vaetext.corpora.sentences import get_sides
from vaetext.corpora.text import Text
from vaetext.decoding import validate_integer
from vaetext.defaults import FitSettings, choose_defaults, choose_legacy_defaults
from vaetext.files import write_atomically
from vaetext.model import Model, load
from vaetext.networks import Architecture
from vaetext.objectives import Objective
from vaetext.pretrained_defaults import PretrainedOption, choose_pretrained_defaults
from vaetext.settings import serialize_config
from vaetext.storage import CHECKPOINT_FILE, MODEL_FILE, lock_output_directory, verify_model_file
from vaetext.training import Trainer, TrainingConfig, choose_device, create_network, interleave_jobs
from vaetext.training.checkpoint import delete_checkpoint

Log = Callable[[str], None]


@contextmanager
def enable_autograd() -> Iterator[None]:
    """Suspend the caller's `no_grad`, `inference_mode` and `autocast`."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


@enable_autograd()
def fit(
    text: Corpus | Text,
    objective: Objective | None = None,
    *,
    embedding: int | None = None,
    hidden: int | None = None,
    latent: int | None = None,
    encoder: str | None = None,
    decoder: str | None = None,
    epochs: float | None = None,
    architecture: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    start: Model | str | Path | None = None,
    initial_model: Model | str | Path | None = None,
    pretrained: PretrainedOption = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    out: str | Path | None = None,
    quiet: bool = False,
    **reader_options: Any,
) -> Model:
    """Train on a corpus, or on any `text` that `own_corpus` reads with `reader_options`.

    `architecture` and `training` override any fields of the default `Architecture` and `TrainingConfig`.
    `start` is a trained model whose encoder is copied; `initial_model` is one whose training is continued on `text`.
    `pretrained` is True for the default pretrained Transformers, or (encoder, decoder): hub names or directories.
    `out` is a directory to checkpoint in and resume from.
    """
    seed = validate_integer("seed", seed, 0, 2**32 - 1)
    device = choose_device(device)
    log = create_logger(quiet)
    stored_settings = {} if out is None else storage.read_started_settings(Path(out).expanduser())
    initial_model = resolve_model("initial_model", initial_model)
    start_model = None if initial_model else resolve_model("start", start)
    corpus = prepare_corpus(text, reader_options, initial_model, start_model, stored_settings.get("text"))
    summary = corpus.summary.partition("; vocabulary of")[0] if pretrained else corpus.summary  # it has its own
    log(f"{summary}.")

    options: dict[str, Any] = {"embedding": embedding, "hidden": hidden, "latent": latent, "epochs": epochs}
    options |= {"encoder": encoder, "decoder": decoder, "architecture": architecture, "training": training}
    plan = plan_fit(corpus, objective, choose_defaults, initial_model, start=start, pretrained=pretrained, **options)
    if stored_settings and not (initial_model or pretrained):  # a run of version 0.1 keeps that version's defaults
        legacy_plan = plan_fit(corpus, objective, choose_legacy_defaults, start=start, **options)
        if legacy_plan.describe_settings().items() <= stored_settings.items():
            plan = legacy_plan
    model = plan.create_model(seed, device)

    if out is None:
        _train(model, plan, seed, log)
    else:
        model = _train_in_directory(model, plan, seed, log, Path(out).expanduser())
    model.corpus = plan.corpus
    warn_if_collapsed(model, plan.corpus)
    return model


@dataclass(frozen=True)
class FitPlan:
    """All that determines a model of `fit`, except the seed. `sweep` pickles it, and trains the same model from it."""

    corpus: Corpus
    objective: Objective
    architecture: Architecture
    config: TrainingConfig
    start_model: Model | None
    initial_model: Model | None

    def describe_settings(self) -> dict[str, Any]:
        """Return the content of `fit.json`, without the seed."""
        settings = {
            "text": self.corpus.fingerprint,
            "objective": serialize_config(self.objective),
            "architecture": serialize_config(self.architecture),
            "recipe": serialize_config(self.config),
            "start": warm_start.hash_model(self.start_model) if self.start_model else None,
        }
        if self.initial_model:
            settings["initial_model"] = warm_start.hash_model(self.initial_model)
        return settings

    def create_model(self, seed: int, device: torch.device) -> Model:
        """Return the model before training."""
        network = create_network(self.architecture, self.objective, self.corpus, seed).to(device)
        model = Model.from_corpus(network, self.objective, self.corpus)
        if self.start_model:
            warm_start.copy_encoder(self.start_model, model)
        if self.initial_model:
            warm_start.copy_weights(self.initial_model, model)
        return model

    def create_trainer(self, model: Model, seed: int, checkpoint_path: Path | None) -> Trainer:
        sides = [_inject_unknown_tokens(side) for side in get_sides(self.corpus.train)]
        corpus = replace(self.corpus, train=sides[0] if len(sides) == 1 else Pairs(*sides))
        return Trainer(model.network, self.objective, self.config, corpus, seed, checkpoint_path)


def plan_fit(
    corpus: Corpus,
    objective: Objective | None = None,
    choose_settings: Callable[[Corpus, Objective | None], FitSettings] = choose_defaults,
    initial_model: Model | None = None,
    *,
    embedding: int | None = None,
    hidden: int | None = None,
    latent: int | None = None,
    encoder: str | None = None,
    decoder: str | None = None,
    epochs: float | None = None,
    architecture: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    start: Model | str | Path | None = None,
    pretrained: PretrainedOption = False,
) -> FitPlan:
    """Apply the options of `fit` to its defaults. `sweep` accepts every keyword-only argument of this function."""
    _validate_training_options(objective, epochs)
    architecture_overrides = _parse_overrides("architecture", architecture, Architecture)
    architecture_overrides |= _parse_architecture_options(embedding, hidden, latent, encoder, decoder)
    training_overrides = _parse_overrides("training", training, TrainingConfig)
    if epochs is not None:
        training_overrides["epochs"] = float(epochs)
    if "sentence_count" in training_overrides or training_overrides.get("epochs", 1) is None:
        raise ValueError("training must give the duration as a number of epochs.")
    if initial_model and start is not None:
        raise ValueError("Pass either start, to copy an encoder, or initial_model, to copy every weight.")
    start_model = resolve_model("start", start)

    if initial_model and pretrained:
        raise ValueError("initial_model keeps its architecture. Omit `pretrained`.")
    if initial_model:
        warm_start.validate_overrides(initial_model, architecture_overrides)
        objective, base_architecture, config = warm_start.choose_continuation_defaults(corpus, objective, initial_model)
    elif pretrained is False:
        objective, base_architecture, config = choose_settings(corpus, objective)
    elif (embedding, hidden, encoder, decoder) == (None,) * 4:
        objective, base_architecture, config = choose_pretrained_defaults(len(corpus.train), objective, pretrained)
    else:
        raise ValueError("With `pretrained`, omit embedding, hidden, encoder and decoder: it determines them.")
    config = replace(config, **training_overrides)
    if start_model:
        if start_model.network.architecture.base_models != base_architecture.base_models:
            raise ValueError("The model given as `start` was trained with another value of `pretrained`.")
        base_architecture = start_model.network.architecture
    final_architecture = replace(base_architecture, **architecture_overrides)
    if not initial_model:
        corpus = retokenize_corpus(corpus, final_architecture.pretrained_decoder)
    return FitPlan(corpus, objective, final_architecture, config, start_model, initial_model)


def resolve_model(option: str, model: Model | str | Path | None) -> Model | None:
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, Model | None):
        raise TypeError(f"{option} must be a Model or the path of a saved one, not {model!r:.60}.")
    return model


def _validate_training_options(objective: object, epochs: object) -> None:
    if not isinstance(objective, Objective | None):
        raise TypeError(f"objective must be an Objective, such as vaetext.KLTarget(15), not {objective!r:.60}.")
    if epochs is not None and not (isinstance(epochs, Real) and 0 < float(epochs) < math.inf):
        raise ValueError(f"epochs must be a finite number above 0, not {epochs!r}.")


def _parse_overrides(option: str, overrides: Mapping[str, Any] | None, config_class: type) -> dict[str, Any]:
    """Return a copy of `overrides`, whose keys must be fields of `config_class`."""
    field_names = [field.name for field in fields(config_class)]
    if not isinstance(overrides, Mapping | None) or set(overrides or ()) - set(field_names):
        raise TypeError(f"{option} must be a dictionary with keys among {', '.join(field_names)}, not {overrides!r}.")
    return dict(overrides or {})


def _parse_architecture_options(
    embedding: int | None, hidden: int | None, latent: int | None, encoder: str | None, decoder: str | None
) -> dict[str, Any]:
    """Return the fields of `Architecture` that the caller chose."""
    overrides: dict[str, Any] = {}
    for name, size in (("embedding", embedding), ("latent", latent)):
        if size is not None:
            overrides[name] = validate_integer(name, size)
    if hidden is not None:
        overrides["encoder_size"] = overrides["decoder_size"] = validate_integer("hidden", hidden)
    for name, kind in (("encoder", encoder), ("decoder", decoder)):
        if kind is not None:
            overrides[name] = kind
    return overrides


def create_logger(quiet: bool) -> Log:
    def log(message: str) -> None:
        if not quiet:
            print(message, flush=True)

    return log


def prepare_corpus(
    text: Corpus | Text,
    reader_options: dict[str, Any],
    initial_model: Model | None,
    start_model: Model | None,
    stored_fingerprint: str | None = None,
) -> Corpus:
    """Return `read_corpus`, in the vocabulary of `initial_model`, or by default with the tokenizer of `start_model`."""
    if initial_model and not isinstance(text, Corpus):
        warm_start.validate_reader_options(reader_options)
        reader_options = reader_options | warm_start.get_tokenizer_options(initial_model)
    elif start_model and not isinstance(text, Corpus) and reader_options.get("tokenizer") is None:
        start_options = warm_start.get_tokenizer_options(start_model)
        reader_options = start_options | reader_options | {"tokenizer": start_options["tokenizer"]}
    corpus = read_corpus(text, reader_options, stored_fingerprint)
    return warm_start.encode_corpus(corpus, initial_model) if initial_model else corpus


def read_corpus(text: Corpus | Text, reader_options: dict[str, Any], stored_fingerprint: str | None = None) -> Corpus:
    """The splits do not depend on the seed of `fit`, so that models of one text can be compared.

    A run that version 0.1 started, on the corpus `stored_fingerprint`, keeps its lines, its tokenizer and its splits.
    """
    if unknown := reader_options.keys() - inspect.signature(own_corpus).parameters.keys():
        raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}.")
    if isinstance(text, Corpus) and (unused := reader_options.keys() - {"encoding"}):
        raise ValueError(f"{min(unused)}= does not apply to a corpus that is already read. Pass it to own_corpus.")
    try:
        corpus = text if isinstance(text, Corpus) else own_corpus(text, **reader_options)
    except LayoutError:
        if stored_fingerprint is None or isinstance(text, Corpus):
            raise
        legacy_options: dict[str, Any] = {"format": "lines", "tokenizer": "words"}
        with suppress(ValueError):
            if legacy := _match_legacy_corpus(own_corpus(text, **legacy_options | reader_options), stored_fingerprint):
                return legacy
        raise
    if stored_fingerprint not in (None, corpus.fingerprint):
        with suppress(ValueError):  # version 0.1 refused this text
            return _match_legacy_corpus(corpus, stored_fingerprint) or corpus
    return corpus


def _match_legacy_corpus(corpus: Corpus, fingerprint: str | None) -> Corpus | None:
    legacy = corpus.build_legacy() if corpus.build_legacy else None
    return legacy if legacy and legacy.fingerprint == fingerprint else None


def _train_in_directory(model: Model, plan: FitPlan, seed: int, log: Log, directory: Path) -> Model:
    """Return the finished model in `directory`; or else train `model`, from any checkpoint there, and save it."""
    settings = plan.describe_settings() | {"seed": seed}
    model_path = directory / MODEL_FILE
    checkpoint_path = directory / CHECKPOINT_FILE
    with lock_output_directory(directory, settings, log):
        if model_path.exists():
            verify_model_file(model_path, settings)
            log(f"{directory} holds this model already.")
            model = load(directory, model.network.device)
        else:
            _train(model, plan, seed, log, checkpoint_path)
            write_atomically(model_path, model.to_bytes())
        delete_checkpoint(checkpoint_path)
    return model


def _train(model: Model, plan: FitPlan, seed: int, log: Log, checkpoint_path: Path | None = None) -> None:
    """Train `model` in place and set its history. Logs at most one validation for each tenth of the steps."""
    trainer = plan.create_trainer(model, seed, checkpoint_path)
    sizes = model.network.architecture
    layers = ", ".join(sizes.base_models) or f"embedding {sizes.embedding}, hidden {sizes.encoder_size}"
    log(
        f"Training on {trainer.device} for {plan.config.epochs:g} epochs ({trainer.total_steps:,} steps): "
        f"{layers}, latent {sizes.latent}, {model.objective}."
    )
    logged_tenths = 0
    for progress in interleave_jobs([trainer.run()], trainer.device):
        if int(progress * 10) > logged_tenths and trainer.history[-1]["step"] == trainer.step:
            logged_tenths = int(progress * 10)
            losses = _format_losses(trainer.history[-1])
            log(f"{progress:5.0%} after {trainer.elapsed_seconds:,.0f} s: validation {losses}")
    if plan.config.keep_best:
        best_entry = plan.config.keep_best.select_best_entry(trainer.history)
        log(f"Kept the weights of step {best_entry['step']:,}, the best on validation: {_format_losses(best_entry)}.")
    model.history = trainer.history


def _format_losses(history_entry: dict[str, Any]) -> str:
    return ", ".join(f"{name} {history_entry[name]:.2f}" for name in ("rec", "kl", "mmd") if name in history_entry)


def _inject_unknown_tokens(train: Sentences) -> Sentences:
    """If `train` has no <unk>, replace every fifth of the words that occur once with it.

    Otherwise the probability of <unk> tends to zero, and the rising validation loss selects a very early checkpoint.
    """
    unknown_id = train.vocabulary.unknown_id
    if unknown_id is None or unknown_id in train.ids:
        return train
    word_counts = np.bincount(train.ids[train.ids > unknown_id])
    singleton_ids = np.flatnonzero(word_counts == 1)
    is_replaced = np.isin(train.ids, singleton_ids[4::5])
    return Sentences(np.where(is_replaced, unknown_id, train.ids), train.vocabulary)
