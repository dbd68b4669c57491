"""A trained model with its vocabulary: the public interface for encoding, decoding, evaluating and saving."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Generator, Tensor

from vaetext import evaluation, inference, metrics, storage
from vaetext.corpora import Corpus, Pairs, Sentences, Vocabulary
from vaetext.corpora.inputs import (
    count_input_words,
    drop_blank_rows,
    encode_pairs,
    encode_sentences,
    read_if_path,
    to_list,
)
from vaetext.corpora.subwords import deserialize_vocabulary
from vaetext.decoding import Decoding, validate_integer
from vaetext.files import wrap_load_errors, write_atomically
from vaetext.networks import Architecture, Network, Posterior, build_network
from vaetext.objectives import Objective
from vaetext.settings import deserialize_config, serialize_config
from vaetext.storage import MODEL_FILE
from vaetext.training import choose_device

if TYPE_CHECKING:
    import pandas as pd

Text = Iterable[str] | Pairs  # a string counts as one sentence
TextOrPath = Text | os.PathLike[str]  # a string that names a file counts as a path


@dataclass(repr=False, eq=False)
class Model:
    """A network with its vocabulary, its objective and its training history.

    Methods that return sentences pass their `decoding_options` to `decoding.Decoding`.
    """

    network: Network
    objective: Objective
    vocabulary: Vocabulary
    source_vocabulary: Vocabulary  # differs from `vocabulary` only in a dialogue model
    max_length: int  # tokens in the longest training target; decoding takes at most max_length + 1 steps
    history: list[dict[str, Any]] = field(default_factory=list)
    corpus: Corpus | None = None  # the splits that `fit` used; they are not saved

    @classmethod
    def from_corpus(cls, network: Network, objective: Objective, corpus: Corpus) -> "Model":
        max_length = int(corpus.train.target.lengths.max())
        if max_tokens := network.architecture.max_tokens:
            max_length = min(max_length, max_tokens - 1)
        return cls(network, objective, corpus.train.target.vocabulary, corpus.train.source.vocabulary, max_length)

    def __repr__(self) -> str:
        weight_count = sum(weight.numel() for weight in self.network.parameters() if weight.requires_grad)
        sizes = f"{self.latent} dimensions, {len(self.vocabulary):,} ids, {weight_count:,} weights"
        return f"Model({self.objective}, {sizes})"

    @property
    def latent(self) -> int:
        return self.network.architecture.latent

    @property
    def is_dialogue(self) -> bool:
        return self.network.source_embedding is not None

    def tokenize_sources(self, sentences: Text) -> Sentences:
        """Return the encoder's input: `sentences`, or the prompts of pairs, in `source_vocabulary`."""
        sources = sentences.source if isinstance(sentences, Pairs) else sentences
        return encode_sentences(sources, self.source_vocabulary)

    def encode(self, sentences: Text) -> Posterior:
        """Return the posterior, whose `.mean` and `.logvar` are (sentence, latent)."""
        mean, logvar = inference.encode_split(self.network, self.tokenize_sources(sentences))
        return Posterior(mean.cpu(), logvar.cpu())

    def decode_ids(self, z: Tensor, **decoding_options: Any) -> Tensor:
        """Decode `z` to token ids (sentence, position), on the model's device."""
        return Decoding(**decoding_options).decode(self.network, z.to(self.network.device), self.max_length + 1)

    def decode(self, z: Any, **decoding_options: Any) -> list[str]:
        """Decode a non-empty sentence for each row of `z`: greedily, unless sampling or a beam is selected."""
        z = _to_latent_matrix(z, self.latent).to(self.network.device)
        decoding = Decoding(**decoding_options)
        sentences = self._decode_sentences(z, decoding)
        if empty_indices := [index for index, sentence in enumerate(sentences) if not sentence]:
            token_texts = self.vocabulary.decode(np.arange(len(self.vocabulary))[:, None])
            blank_ids = tuple(token_id for token_id, text in enumerate(token_texts) if not text)
            retry = replace(decoding, seed=decoding.seed + 2, excluded_first_ids=blank_ids)  # `sample` uses seed + 1
            for index, sentence in zip(empty_indices, self._decode_sentences(z[empty_indices], retry), strict=True):
                sentences[index] = sentence
        return sentences

    def _decode_sentences(self, z: Tensor, decoding: Decoding) -> list[str]:
        batches = decoding.decode_batches(self.network, z, self.max_length + 1)
        return [sentence for ids in batches for sentence in self.vocabulary.decode(ids.cpu().numpy())]

    def reconstruct(self, sentences: Text, **decoding_options: Any) -> list[str]:
        """Decode each sentence from its posterior mean."""
        return self.decode(self.encode(sentences).mean, **decoding_options)

    def sample(
        self, count: int = 5, seed: int = 0, *, allow_unknown: bool = False, **decoding_options: Any
    ) -> list[str]:
        """Decode `count` latent vectors drawn from the prior, without <unk> unless `allow_unknown`."""
        count = validate_integer("count", count, 0)
        seed = validate_integer("seed", seed, 0)
        z = inference.sample_prior(self.network, count, seed)
        token_seed = seed + 1  # with `seed`, the tokens would reuse the noise of z
        sentences = self.decode(z, seed=token_seed, **decoding_options)
        unknown_id = self.vocabulary.unknown_id
        if allow_unknown or unknown_id is None:
            return sentences
        # Only the sentences with <unk> are decoded again, so the others do not depend on `allow_unknown`.
        unknown_token = self.vocabulary.tokens[unknown_id]
        indices = [index for index, sentence in enumerate(sentences) if unknown_token in sentence.split()]
        replacements = self.decode(z[indices], seed=token_seed + 1, excluded_id=unknown_id, **decoding_options)
        for index, replacement in zip(indices, replacements, strict=True):
            sentences[index] = replacement
        return sentences

    def interpolate(self, first: str, last: str, steps: int = 6, **decoding_options: Any) -> list[str]:
        """Decode `steps` evenly spaced points on the line between two sentences' means."""
        start, end = self.encode([first, last]).mean
        fractions = torch.linspace(0, 1, validate_integer("steps", steps, 2))
        return self.decode(torch.lerp(start, end, fractions[:, None]), **decoding_options)

    def walk(
        self, sentence: str, dimension: int, values: Iterable[float] = (-2, -1, 0, 1, 2), **decoding_options: Any
    ) -> list[str]:
        """Decode a sentence's mean with `dimension`, counted from 0, set to each of `values`."""
        dimension = validate_integer("dimension", dimension, 0, self.latent - 1)
        coordinates = torch.tensor([float(value) for value in values])
        z = self.encode([sentence]).mean.repeat(len(coordinates), 1)
        z[:, dimension] = coordinates
        return self.decode(z, **decoding_options)

    def paraphrase(self, sentence: str, count: int = 5, seed: int = 0, **decoding_options: Any) -> list[str]:
        """Decode `count` latent vectors drawn from a sentence's posterior. A deterministic encoder's are all equal."""
        count = validate_integer("count", count, 0)
        seed = validate_integer("seed", seed, 0)
        mean, logvar = self.encode([sentence])
        posterior = Posterior(mean.expand(count, -1), logvar.expand(count, -1))
        z = posterior.sample(Generator().manual_seed(seed))
        return self.decode(z, seed=seed + 1, **decoding_options)

    def shift(
        self, sentences: Text, plus: TextOrPath, minus: TextOrPath, scale: float = 1.0, **decoding_options: Any
    ) -> list[str]:
        """Decode each sentence's mean + `scale` × (the average mean of `plus` − that of `minus`)."""
        offset = self._encode_dataset(plus).mean.mean(0) - self._encode_dataset(minus).mean.mean(0)
        return self.decode(self.encode(sentences).mean + scale * offset, **decoding_options)

    def neighbours(self, sentence: str, among: TextOrPath, count: int = 5) -> list[str]:
        """Return the `count` sentences of `among` whose means are nearest to that of `sentence`, nearest first."""
        count = validate_integer("count", count, 0)
        candidates = among.source if isinstance(among, Sentences | Pairs) else to_list(read_if_path(among))
        differences = self.encode(candidates).mean - self.encode([sentence]).mean  # (candidate, latent)
        nearest_indices = differences.square_().sum(1).argsort(stable=True)[:count]
        return [candidates[index] for index in nearest_indices.tolist()]

    def signal_dimensions(self, sentences: TextOrPath) -> list[int] | None:
        """Return the dimensions whose variance departs from the prior's, or None where that test is undefined."""
        return evaluation.find_signal_dimensions(self._encode_dataset(sentences), self.objective)

    def active_units(self, sentences: TextOrPath) -> list[int]:
        """Return the dimensions whose mean varies between sentences."""
        return metrics.find_active_units(self._encode_dataset(sentences).mean)

    def informative_dimensions(self, sentences: TextOrPath) -> tuple[list[int], str]:
        """Return the signal dimensions or, where they are undefined, the active units; and the name of that kind."""
        posterior = self._encode_dataset(sentences)
        signal = evaluation.find_signal_dimensions(posterior, self.objective)
        if signal is None:
            return metrics.find_active_units(posterior.mean), "active units"
        return signal, "signal dimensions"

    def kl_per_dimension(self, sentences: TextOrPath) -> Tensor:
        """Return the mean KL of each dimension in nats: infinite for a deterministic encoder."""
        return metrics.compute_kl_per_dimension(*self._encode_dataset(sentences))

    def evaluate(
        self,
        sentences: TextOrPath | Iterable[tuple[str, str]],
        samples: int = 100,
        seed: int = 0,
        *,
        iw_sentences: int | None = evaluation.IW_SENTENCE_COUNT,
        **reader_options: Any,
    ) -> "pd.Series":
        """Return losses, BLEU, dimension counts and likelihood bounds.

        Importance weighting draws `samples` latent vectors for each of `iw_sentences` random sentences; None is all.
        """
        import pandas as pd

        samples = validate_integer("samples", samples, 0)
        seed = validate_integer("seed", seed, 0)
        if iw_sentences is not None:
            iw_sentences = validate_integer("iw_sentences", iw_sentences)
        rows = read_if_path(sentences, **reader_options)
        if self.is_dialogue:
            split = drop_blank_rows(encode_pairs(rows, self.source_vocabulary, self.vocabulary))
            word_count = None
        else:
            sources = rows.source if isinstance(rows, Sentences | Pairs) else to_list(rows)
            split = drop_blank_rows(self.tokenize_sources(sources))
            word_count = count_input_words(sources)
        max_steps = self.max_length + 1
        scores = evaluation.compute_scores(
            self.network, self.objective, split, max_steps, samples, seed, word_count, iw_sentences
        )
        return pd.Series(scores)

    def to_bytes(self, dtype: torch.dtype = torch.float32) -> bytes:
        """Return the content of the model's file."""
        return storage.serialize_model(self.build_description(), self.network.state_dict(), dtype)

    def build_description(self) -> dict[str, Any]:
        """Return the JSON header of the model's file."""
        return {
            "architecture": serialize_config(self.network.architecture),
            "objective": serialize_config(self.objective),
            "vocabulary": self.vocabulary.to_dict(),
            "source_vocabulary": self.source_vocabulary.to_dict() if self.is_dialogue else None,
            "longest": self.max_length,
            "history": self.history,
        }

    def save(self, folder: str | Path, dtype: torch.dtype = torch.float32) -> None:
        """Write the model as one file in the directory `folder`, replacing only a model that `save` wrote there."""
        directory = Path(folder).expanduser()
        content = self.to_bytes(dtype)
        storage.check_replaceable(directory, content)
        write_atomically(directory / MODEL_FILE, content)

    def _encode_dataset(self, sentences: TextOrPath) -> Posterior:
        """Encode the input of a statistic: the non-blank sentences of a list or a file."""
        return self.encode(drop_blank_rows(self.tokenize_sources(read_if_path(sentences))))


def _to_latent_matrix(z: Any, latent_size: int) -> Tensor:
    """Validate a user's `z`, and convert it to a float32 tensor (sentence, latent)."""
    requirement = f"z must be {latent_size} finite numbers, or rows of {latent_size}"
    if isinstance(z, Posterior):
        raise TypeError(f"{requirement}. Pass the posterior's .mean or .sample().")
    try:
        matrix = z.float() if isinstance(z, Tensor) else torch.from_numpy(np.array(z, np.float32))
    except (TypeError, ValueError):
        raise TypeError(f"{requirement}, not {z!r:.60}. To start from sentences, use reconstruct.") from None
    if matrix.shape == (0,):
        return matrix.view(0, latent_size)
    if matrix.dim() not in (1, 2) or matrix.shape[-1] != latent_size:
        raise ValueError(f"{requirement}, but its shape is {tuple(matrix.shape)}.")
    if not matrix.isfinite().all():
        raise ValueError(f"{requirement}, but it contains NaN or infinity.")
    return torch.atleast_2d(matrix)


def load(folder: str | Path, device: str | torch.device = "cpu") -> Model:
    """Open a model written by `Model.save` or `fit`, given its directory or its file. Nothing is unpickled."""
    path = Path(folder).expanduser()
    if not path.is_file():
        path /= MODEL_FILE
    description, weights = storage.read_model_file(path)
    with wrap_load_errors(path), torch.random.fork_rng(devices=[]):  # initializing a network draws random numbers
        model = _build_model(description)
        model.network.load_state_dict(weights)
    model.network.to(choose_device(device)).eval()
    return model


def _build_model(description: dict[str, Any]) -> Model:
    """The inverse of `Model.build_description`, with untrained weights."""
    objective = deserialize_config(Objective, description["objective"])
    architecture = deserialize_config(Architecture, description["architecture"])
    vocabulary = deserialize_vocabulary(description["vocabulary"])
    is_dialogue = bool(description["source_vocabulary"])
    source_vocabulary = deserialize_vocabulary(description["source_vocabulary"]) if is_dialogue else vocabulary
    network = build_network(architecture, vocabulary, objective.gaussian, len(source_vocabulary) if is_dialogue else 0)
    return Model(network, objective, vocabulary, source_vocabulary, description["longest"], description["history"])
