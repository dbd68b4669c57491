"""The data types of a corpus: a vocabulary, and sentences stored as one array of token ids."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from vaetext.corpora.tokenizers import TOKENIZERS

if TYPE_CHECKING:
    import pandas as pd

PAD, EOS = 0, 1
Indices = slice | np.ndarray | list[int]
DECODE_BATCH_SIZE = 4096


class Vocabulary:
    """Token ids are pad, eos, the unknown token (if `has_unknown`), then `words`, most frequent first."""

    def __init__(self, words: Iterable[str], tokenizer: str = "any_script", has_unknown: bool = True) -> None:
        if tokenizer not in TOKENIZERS:
            raise ValueError(f"Unknown tokenizer {tokenizer!r}; the tokenizers are {', '.join(TOKENIZERS)}.")
        self.words = list(words)
        self.tokenizer = tokenizer
        self.unknown_id = EOS + 1 if has_unknown else None
        special_tokens = ["<pad>", "<eos>", "<unk>"] if has_unknown else ["<pad>", "<eos>"]
        self._ids = {word: token_id for token_id, word in enumerate(self.words, len(special_tokens))}
        # If the text itself has the word <unk>, the unknown token prints as <<unk>>.
        for index in range(len(special_tokens)):
            while special_tokens[index] in self._ids:
                special_tokens[index] = f"<{special_tokens[index]}>"
        self.tokens = special_tokens + self.words
        if self.unknown_id is not None:
            self._ids[special_tokens[self.unknown_id]] = self.unknown_id
        self.dtype = next(dtype for dtype in (np.uint8, np.int16, np.int32) if len(self) - 1 <= np.iinfo(dtype).max)

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.words):,} words, tokenizer={self.tokenizer!r})"

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. Its keys are in model files and corpus fingerprints, so they never change."""
        return {"words": self.words, "rule": self.tokenizer, "has_unknown": self.unknown_id is not None}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Vocabulary:
        return cls(stored["words"], stored["rule"], stored["has_unknown"])

    def encode(self, sentences: Iterable[str]) -> Sentences:
        """Tokenize raw sentences and convert them to ids. A string counts as one sentence."""
        if isinstance(sentences, Sentences) and sentences.vocabulary == self:
            return sentences
        if isinstance(sentences, Sentences) and sentences.rows is not None:
            encoded = self.encode(sentences.rows["text"])
            encoded.rows = sentences.rows
            return encoded
        if isinstance(sentences, str):
            sentences = [sentences]
        rows = [[self.get_id(word) for word in self._tokenize(text)] for text in sentences]
        flat_ids = np.array([token_id for row in rows for token_id in row], self.dtype)
        lengths = np.array([len(row) for row in rows], int)
        if is_mostly_padding(lengths):
            return RaggedSentences(flat_ids, lengths, self)
        return Sentences(unflatten_ids(flat_ids, lengths), self)

    def _tokenize(self, text: str) -> list[str]:
        if not isinstance(text, str):
            raise TypeError(f"A sentence must be a string, not {type(text).__name__}: {text!r:.60}")
        return self._split_text(text)

    def _split_text(self, text: str) -> list[str]:
        chunks = text.split()
        if all(chunk in self._ids for chunk in chunks):  # so decoded text encodes to the ids that it came from
            return chunks
        words: list[str] = []
        for is_unknown_token, run in groupby(chunks, lambda chunk: self._ids.get(chunk, PAD) == self.unknown_id):
            tokenize = str.split if is_unknown_token else TOKENIZERS[self.tokenizer]
            words += tokenize(" ".join(run))
        return words

    def get_id(self, word: str) -> int:
        token_id = self._ids.get(word, self.unknown_id)
        if token_id is None:
            raise ValueError(f"{word!r} is not in this vocabulary, whose words are: {' '.join(self.words)}")
        return token_id

    def decode(self, ids: np.ndarray) -> list[str]:
        """Return one string for each row of `ids`: its words before the first eos, without padding."""
        rows = Sentences(np.atleast_2d(ids), self).ids
        text = "".join(self._token_strings[rows[rows != PAD]].tolist())
        return text.replace(" \n", "\n").split("\n")[:-1]

    @cached_property
    def _token_strings(self) -> np.ndarray:
        """Each token with its separator, and a newline for eos, so that one join decodes many rows."""
        return np.array(["", "\n", *(f"{token} " for token in self.tokens[EOS + 1 :])], object)


def unflatten_ids(flat_ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Convert the concatenated word ids of sentences to rows of words, eos and padding: (sentence, position)."""
    ids = np.full((len(lengths), lengths.max(initial=0) + 1), PAD, flat_ids.dtype)
    is_word = np.arange(ids.shape[1]) < lengths[:, None]
    ids[is_word] = flat_ids
    ids[np.arange(len(ids)), lengths] = EOS
    return ids


def is_mostly_padding(lengths: np.ndarray) -> bool:
    """Whether padded rows of `lengths` words would take over 8 ids for each token."""
    return bool(lengths.size) and bool(lengths.max() + 1 > 8 * (lengths.mean() + 1))


class Sentences(Sequence[str]):
    """A sequence of strings, stored as `ids` (sentence, position): rows of words, eos and padding."""

    rows: pd.DataFrame | None = None  # from `own_corpus`: each sentence's index in the input, `text` and any `label`

    def __init__(self, ids: np.ndarray, vocabulary: Vocabulary, whole: Sentences | None = None) -> None:
        ids = np.asarray(ids).astype(vocabulary.dtype, copy=False)
        lengths = (ids == EOS).argmax(1) if ids.size else np.zeros(len(ids), int)
        if not is_padded_with_eos(ids, lengths):  # a decoder's output may lack eos, or continue after it
            is_word = ~np.logical_or.accumulate(ids == EOS, axis=1) & (ids != PAD)
            lengths = is_word.sum(1)
            ids = unflatten_ids(ids[is_word], lengths)
        self.ids = np.ascontiguousarray(ids[:, : lengths.max(initial=0) + 1])
        self.lengths = lengths  # in words, without eos
        self.vocabulary = vocabulary
        self._whole = whole

    @property
    def whole(self) -> Sentences:
        """The same sentences before any truncation."""
        return self if self._whole is None else self._whole

    @property
    def source(self) -> Sentences:
        return self

    @property
    def target(self) -> Sentences:
        return self

    def truncate(self, max_length: int) -> Sentences:
        """Return at most the first `max_length` words of each sentence."""
        if self.lengths.max(initial=0) <= max_length:
            return self
        return Sentences(self.ids[:, :max_length], self.vocabulary, self.whole)

    def group_by_length(self) -> Iterator[tuple[np.ndarray, Sentences]]:
        """Yield (indices, sentences) groups with little padding: one group, or one for each power of two in length."""
        if not is_mostly_padding(self.lengths):
            yield np.arange(len(self)), self
            return
        exponents = np.log2(self.lengths + 1).astype(int)
        for exponent in np.unique(exponents):
            indices = np.flatnonzero(exponents == exponent)
            yield indices, Sentences(self._get_ids(indices), self.vocabulary)

    def _get_ids(self, indices: int | Indices) -> np.ndarray:
        return self.ids[indices, : np.max(self.lengths[indices], initial=0) + 1]

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, indices: int) -> str: ...
    @overload
    def __getitem__(self, indices: Indices) -> Sentences: ...
    def __getitem__(self, indices: int | Indices) -> str | Sentences:
        ids = self._get_ids(indices)
        if ids.ndim == 1:
            return self.vocabulary.decode(ids)[0]
        whole = None if self._whole is None else Sentences(self._whole.ids[indices], self.vocabulary)
        selection = Sentences(ids, self.vocabulary, whole)
        if self.rows is not None:
            selection.rows = self.rows.iloc[cast(Indices, indices)]
        return selection

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), DECODE_BATCH_SIZE):
            yield from self.vocabulary.decode(self._get_ids(slice(start, start + DECODE_BATCH_SIZE)))

    def __repr__(self) -> str:
        return f"Sentences({len(self):,}, first: {list(self[:2])})"


class RaggedSentences(Sentences):
    """Sentences of very unequal lengths, stored without padding. The padded `ids` are built only if they are read."""

    def __init__(self, flat_ids: np.ndarray, lengths: np.ndarray, vocabulary: Vocabulary) -> None:
        self.lengths = lengths
        self.vocabulary = vocabulary
        self._whole = None
        self._flat_ids = flat_ids
        self._starts = lengths.cumsum() - lengths

    @cached_property
    def ids(self) -> np.ndarray:  # type: ignore[override]
        return unflatten_ids(self._flat_ids, self.lengths)

    def _get_ids(self, indices: int | Indices) -> np.ndarray:
        starts, lengths = np.atleast_1d(self._starts[indices], self.lengths[indices])
        selection_starts = lengths.cumsum() - lengths
        offsets = np.repeat(starts - selection_starts, lengths)  # from each selected word to its index in `_flat_ids`
        ids = unflatten_ids(self._flat_ids[np.arange(len(offsets)) + offsets], lengths)
        return ids[0] if isinstance(indices, int | np.integer) else ids


def is_padded_with_eos(ids: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether each row is `lengths` words, eos and then only padding."""
    if ids.size == 0 or (ids[np.arange(len(ids)), lengths] != EOS).any():
        return False
    # Column by column, so that no temporary array has the size of `ids`.
    return all(np.array_equal(column == PAD, lengths < position) for position, column in enumerate(ids.T))


class Pairs(Sequence[tuple[str, str]]):
    """A sequence of (prompt, reply). Each side has its own vocabulary."""

    def __init__(self, source: Sentences, target: Sentences) -> None:
        if len(source) != len(target):
            raise ValueError(f"There are {len(source):,} prompts but {len(target):,} replies.")
        self.source = source
        self.target = target

    @property
    def rows(self) -> pd.DataFrame | None:
        """From `own_corpus`: each pair's index in the input, `prompt`, `reply` and any `label`."""
        if self.source.rows is None or self.target.rows is None:
            return None
        rows = self.source.rows.rename(columns={"text": "prompt"})
        rows.insert(1, "reply", self.target.rows["text"].to_numpy())
        return rows

    def __len__(self) -> int:
        return len(self.source)

    @overload
    def __getitem__(self, indices: int) -> tuple[str, str]: ...
    @overload
    def __getitem__(self, indices: Indices) -> Pairs: ...
    def __getitem__(self, indices: int | Indices) -> tuple[str, str] | Pairs:
        if isinstance(indices, int | np.integer):
            return self.source[indices], self.target[indices]
        return Pairs(self.source[indices], self.target[indices])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self.source, self.target, strict=True)

    def __repr__(self) -> str:
        return f"Pairs({len(self):,}, first: {list(self[:1])})"


Split = Sentences | Pairs


def get_sides(split: Split) -> list[Sentences]:
    return [split] if isinstance(split, Sentences) else [split.source, split.target]


@dataclass(frozen=True)
class Corpus:
    """Three splits. `note` says how they differ from the papers' data, or which lines of a user's file were dropped."""

    name: str
    train: Split
    valid: Split
    test: Split
    note: str = ""
    overlap: Pairs | None = None  # DailyDialog's official test pairs that de-duplication removed
    # Returns the same text with the tokenizer and the splits of version 0.1, so that `fit` can resume its runs.
    build_legacy: Callable[[], Corpus] | None = field(default=None, repr=False, compare=False)

    @property
    def summary(self) -> str:
        return self.note or f"{self.name}: {len(self.train):,} to train on"

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the vocabularies and of every id in the three splits."""
        digest = hashlib.sha256(json.dumps([side.vocabulary.to_dict() for side in get_sides(self.train)]).encode())
        for side in (*get_sides(self.train), *get_sides(self.valid), *get_sides(self.test)):
            digest.update(json.dumps(side.ids.shape).encode())
            digest.update(side.ids.astype(side.ids.dtype.newbyteorder("<"), copy=False).data)
        return digest.hexdigest()[:12]
