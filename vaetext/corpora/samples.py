"""Small files of random sentences in each corpus's own format, so that smoke tests need no download."""

import json
import zipfile
from itertools import batched, product
from pathlib import Path

import numpy as np

from vaetext.corpora.sources import SPLITS, get_official_split_name

WORDS = ["".join(letters) for letters in product("bdklmnprst", "aeiou", "gvz", "aeiou")]
SENTENCE_COUNTS = (3000, 300, 300)  # in each of SPLITS


def generate_sentences(count: int, generator: np.random.RandomState) -> list[str]:
    """Return sentences of 4 to 24 tokens, whose words follow Zipf's law."""
    word_indices = (len(WORDS) ** generator.random_sample((count, 23))).astype(int) - 1
    lengths = generator.randint(3, 24, count)
    sentences = []
    for row, length in zip(word_indices, lengths, strict=True):
        text = " ".join(WORDS[index] for index in row[:length])
        sentences.append(f"{text.capitalize()} .")
    return sentences


def write_sample(name: str, directory: Path) -> None:
    generator = np.random.RandomState(0)
    for split, count in zip(SPLITS, SENTENCE_COUNTS, strict=True):
        sentences = generate_sentences(count, generator)
        official_split = get_official_split_name(name, split)
        if name == "cbt":
            lines = [f"_BOOK_TITLE_ : {split}.txt.out", *sentences]
            (directory / f"cbt_{split}.txt").write_text("\n".join(lines))
        elif name == "wiki":
            lines = [f"{sentence} <eos>\n" for sentence in sentences]
            (directory / f"{split}.txt").write_text("".join(lines))
        elif name == "ptb":
            (directory / f"ptb.{split}.txt").write_text("\n".join(sentences))
        elif name == "snli":
            lines = [json.dumps({"sentence1": first, "sentence2": second}) for first, second in batched(sentences, 2)]
            (directory / f"snli_1.0_{official_split}.jsonl").write_text("\n".join(lines))
        else:  # every dialogue has the same last utterance, so the splits overlap as the real ones do
            lines = [" __eou__ ".join([*utterances, "Thank you !", ""]) for utterances in batched(sentences, 6)]
            with zipfile.ZipFile(directory / f"{official_split}.zip", "w") as archive:
                archive.writestr(f"{split}/dialogues_{official_split}.txt", "\n".join(lines))
