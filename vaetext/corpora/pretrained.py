"""Loading pretrained base models, and the vocabulary of a pretrained decoder. `transformers` is imported at first use.

A *reference* is "name@revision": a hub model at a commit, or an absolute directory with a hash of its files.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from vaetext.corpora.sentences import Corpus, Sentences
from vaetext.corpora.subwords import SubwordVocabulary, normalize_text

TINY_MODEL = "tiny-random"  # the reference of a small untrained model, with which tests and `smoke` need no download
MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".txt", ".model")


def import_transformers() -> ModuleType:
    try:
        return import_module("transformers")
    except ModuleNotFoundError as error:
        raise ImportError('Pretrained models need an extra: pip install "vaetext[pretrained]".') from error


def hash_model_directory(directory: Path) -> str:
    """Return a hash of the configuration, tokenizer and weight files in `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.iterdir()):
        if path.suffix in MODEL_FILE_SUFFIXES and not path.name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def resolve_reference(name: str | Path) -> str:
    """Return the reference of a model directory, or of a hub model given as "name" or "name@revision"."""
    directory = Path(name).expanduser().resolve()
    if directory.is_dir():
        return f"{directory}@{hash_model_directory(directory)}"
    repository, _, revision = str(name).partition("@")
    if name == TINY_MODEL or re.fullmatch("[0-9a-f]{40}", revision):
        return str(name)
    transformers = import_transformers()
    try:
        config_path = transformers.utils.cached_file(repository, "config.json", revision=revision or None)
    except (OSError, ValueError) as error:
        message = f"{str(name)!r} is not a directory. It is not a hub model either, or there is no network connection"
        raise OSError(f"{message}. Cause: {error}") from error
    return f"{repository}@{Path(config_path).parent.name}"  # the hub's cache names each snapshot by its commit


def load_reference(class_name: str, reference: str, **options: Any) -> Any:
    """Call `from_pretrained` of the `transformers` class `class_name`, without remote code."""
    transformers = import_transformers()
    name, _, revision = reference.rpartition("@")
    if not Path(name).is_absolute():
        options["revision"] = revision
    elif not Path(name).is_dir():
        raise FileNotFoundError(f"The base model's directory {name} does not exist. Restore it at that path.")
    elif (actual_hash := hash_model_directory(Path(name))) != revision:
        raise OSError(f"The base model in {name} has changed: expected hash {revision}, got {actual_hash}.")
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, class_name).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        requirement = "It needs safetensors weights, no custom code and, for a first download, a network connection"
        raise OSError(f"Cannot load the base model {reference}. {requirement}. Cause: {error}") from error


def load_tokenizer(reference: str) -> Any:
    if reference != TINY_MODEL:
        return load_reference("AutoTokenizer", reference)
    transformers = import_transformers()
    tokens = ["<|endoftext|>", *sorted(import_module("tokenizers").pre_tokenizers.ByteLevel.alphabet())]
    return transformers.GPT2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])


class PretrainedVocabulary(SubwordVocabulary):
    """`words` are all tokens of the decoder `reference` except its eos, most frequent in training first."""

    def __init__(self, words: list[str], tokenizer: str, reference: str) -> None:
        super().__init__(words, tokenizer, model_proto=b"")
        self.reference = reference

    @cached_property
    def _processor(self) -> Any:
        return load_tokenizer(self.reference)

    def to_dict(self) -> dict[str, Any]:
        return {"words": self.words, "rule": self.tokenizer, "pretrained": self.reference}

    def get_base_ids(self) -> list[int]:
        """Return the decoder's own id of each token. Padding and eos both map to its eos."""
        eos_id = self._processor.eos_token_id
        return [eos_id, eos_id, *self._processor.convert_tokens_to_ids(self.words)]

    def _split_text(self, text: str) -> list[str]:
        normalized_text = normalize_text(text, self.tokenizer)
        if not normalized_text:
            return []
        # With the leading space, a word has the same tokens at the start of a sentence as within it.
        return self._processor.tokenize(f" {normalized_text}", split_special_tokens=True)

    def encode_corpus(self, texts: Sequence[str]) -> Sentences:
        return self.encode(texts)

    def decode(self, ids: np.ndarray) -> list[str]:
        sentences = Sentences(np.atleast_2d(ids), self)
        texts = []
        for row, length in zip(sentences.ids.tolist(), sentences.lengths.tolist(), strict=True):
            text = self._processor.convert_tokens_to_string([self.tokens[token_id] for token_id in row[:length]])
            texts.append(normalize_text(text, self.tokenizer))
        return texts


def retokenize_corpus(corpus: Corpus, decoder_reference: str) -> Corpus:
    """Return `corpus` in the vocabulary of a pretrained decoder, or unchanged if `decoder_reference` is empty."""
    if not decoder_reference:
        return corpus
    train, valid, test = corpus.train, corpus.valid, corpus.test
    if not (isinstance(train, Sentences) and isinstance(valid, Sentences) and isinstance(test, Sentences)):
        raise ValueError("A pretrained model trains on sentences, not on (prompt, reply) pairs.")
    unranked = PretrainedVocabulary([], train.vocabulary.tokenizer, decoder_reference)
    tokenizer = unranked._processor
    if tokenizer.eos_token is None:
        raise ValueError(f"{decoder_reference} has no eos token. The decoder must be a causal language model.")
    texts = train if train.rows is None else train.rows["text"]
    token_counts = Counter(chain.from_iterable(map(unranked._split_text, texts)))
    base_ids = tokenizer.get_vocab()
    del base_ids[tokenizer.eos_token]
    words = sorted(base_ids, key=lambda token: (-token_counts[token], base_ids[token]))
    vocabulary = PretrainedVocabulary(words, unranked.tokenizer, decoder_reference)
    vocabulary._processor = tokenizer
    train, valid, test = map(vocabulary.encode, (train, valid, test))
    return replace(corpus, train=train, valid=valid, test=test, build_legacy=None)
