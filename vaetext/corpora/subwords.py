"""Subword and character vocabularies. SentencePiece is imported only when one is used."""

from __future__ import annotations

import base64
import io
import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from vaetext.corpora.counting import TokenCounter, count_splits
from vaetext.corpora.sentences import EOS, Sentences, Vocabulary, unflatten_ids
from vaetext.corpora.tokenizers import TOKENIZERS

MODEL_TYPES = {"subwords": "bpe", "characters": "char"}
BYTE_COUNT = 256
MAX_TRAINING_SENTENCES = 50_000


class SubwordVocabulary(Vocabulary):
    """`words` are the pieces of a SentencePiece model. A character without a piece is spelled in UTF-8 bytes.

    `tokenizer` names the function that normalizes the text and splits it at whitespace beforehand.
    """

    def __init__(self, words: list[str], tokenizer: str, model_proto: bytes) -> None:
        super().__init__(words, tokenizer, has_unknown=False)
        self.model_proto = model_proto

    @cached_property
    def _processor(self) -> Any:
        from sentencepiece import SentencePieceProcessor

        return SentencePieceProcessor(model_proto=self.model_proto)

    def __repr__(self) -> str:
        return f"SubwordVocabulary({len(self.words):,} pieces)"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"sentencepiece": base64.b64encode(self.model_proto).decode()}

    def _split_text(self, text: str) -> list[str]:
        return self._processor.id_to_piece(self._processor.encode(normalize_text(text, self.tokenizer)))

    def encode_corpus(self, texts: Sequence[str]) -> Sentences:
        """`encode`, with memory and speed for millions of sentences."""
        whole_sentences = ([normalize_text(text, self.tokenizer)] for text in texts)
        return self.encode_counters(count_splits([whole_sentences]))[0]

    def encode_counters(self, counters: list[TokenCounter]) -> list[Sentences]:
        """Encode each distinct word of `counters` once, and concatenate the ids of each sentence's words."""
        token_ids = np.zeros(len(self._processor), self.dtype)  # by SentencePiece's own id
        token_ids[self._processor.piece_to_id(self.words)] = np.arange(EOS + 1, len(self))
        word_bytes = [token_ids.take(self._processor.encode(word)).tobytes() for word in counters[0].word_indices]
        piece_counts = np.fromiter(map(len, word_bytes), np.int32) // token_ids.itemsize
        splits = []
        for counter in counters:
            buffer = io.BytesIO()
            buffer.writelines(map(word_bytes.__getitem__, counter.tokens))
            sentence_starts = np.cumsum(counter.lengths) - counter.lengths
            lengths = np.add.reduceat(piece_counts[counter.tokens], sentence_starts, dtype=np.int32)
            splits.append(Sentences(unflatten_ids(np.frombuffer(buffer.getbuffer(), self.dtype), lengths), self))
        return splits

    def decode(self, ids: np.ndarray) -> list[str]:
        sentences = Sentences(np.atleast_2d(ids), self)
        texts = []
        for row, length in zip(sentences.ids.tolist(), sentences.lengths.tolist(), strict=True):
            text = self._processor.decode_pieces([self.tokens[token_id] for token_id in row[:length]])
            text = text.replace("▁", " ")  # SentencePiece's space, which is spelled in bytes if train has none
            texts.append(normalize_text(text, self.tokenizer))  # a decoder may emit bytes of control characters
        return texts


def normalize_text(text: str, tokenizer: str) -> str:
    return " ".join(TOKENIZERS[tokenizer](text))


def train_vocabulary(texts: Sequence[str], kind: str, tokenizer: str, size: int | None) -> SubwordVocabulary:
    """Learn at most `size` pieces, besides the bytes, from evenly spaced `texts`. `kind` is a key of `MODEL_TYPES`."""
    from sentencepiece import SentencePieceTrainer

    stride = math.ceil(len(texts) / MAX_TRAINING_SENTENCES)
    sample = [normalize_text(text, tokenizer) for text in texts[::stride]]
    character_count = len(set(chain.from_iterable(sample))) + 1  # with the space that starts each sentence
    if size is None:
        merge_count = min(8000, sum(map(len, sample)) // 50)  # so that most pieces occur often enough to be learned
        size = character_count + merge_count
    elif size < character_count:
        raise ValueError(f"vocabulary_size={size} is below the {character_count:,} distinct characters of the text.")
    model_file = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(sample),
        model_writer=model_file,
        model_type=MODEL_TYPES[kind],
        vocab_size=size + BYTE_COUNT + 1,  # SentencePiece always has an unknown piece, at id 0
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=kind == "subwords",
        normalization_rule_name="identity",
        max_sentence_length=2**20,
        unk_piece="<unknown piece>",  # no piece contains a space, so a literal <unk> is ordinary text
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    unranked = SubwordVocabulary([], tokenizer, model_file.getvalue())
    piece_counts = Counter(chain.from_iterable(unranked._processor.encode(sample)))
    piece_ids = sorted(range(1, len(unranked._processor)), key=lambda piece_id: -piece_counts[piece_id])
    return SubwordVocabulary(unranked._processor.id_to_piece(piece_ids), tokenizer, unranked.model_proto)


def deserialize_vocabulary(stored: dict[str, Any]) -> Vocabulary:
    """The inverse of `to_dict`, for any class."""
    if "pretrained" in stored:
        from vaetext.corpora.pretrained import PretrainedVocabulary  # which imports this module

        return PretrainedVocabulary(stored["words"], stored["rule"], stored["pretrained"])
    if "sentencepiece" in stored:
        return SubwordVocabulary(stored["words"], stored["rule"], base64.b64decode(stored["sentencepiece"]))
    return Vocabulary.from_dict(stored)
