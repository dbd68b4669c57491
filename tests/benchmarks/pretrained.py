"""Compares `fit(pretrained=True)` with the default LSTM on a text file, as in docs/pretrained.md.

Usage: python -m tests.benchmarks.pretrained FILE OUTPUT_DIRECTORY. FILE has one sentence per line, or is "snli_subset".
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sacrebleu import corpus_chrf

import vaetext
from vaetext.corpora import SUBSET_SIZES
from vaetext.corpora.pretrained import load_tokenizer
from vaetext.networks.pretrained import load_base_model

SCORING_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M@93efa2f097d58c2a74874c7e644dbc9b0cee75a2"  # unrelated to GPT-2
SAMPLE_COUNT = 500


def read_splits(source):
    """Return the sentences of each split, so that `fit` applies its default tokenizer."""
    if source == "snli_subset":
        return {name: getattr(vaetext.corpus(source), name).rows["text"].tolist() for name in SUBSET_SIZES}
    lines = sorted(set(Path(source).read_text(encoding="utf-8").splitlines()))
    shuffled = np.random.RandomState(0).permutation(lines)
    splits = np.split(shuffled, np.cumsum(list(SUBSET_SIZES.values())))[:-1]
    return {name: split.tolist() for name, split in zip(SUBSET_SIZES, splits, strict=True)}


def compute_perplexity(sentences):
    """Return the perplexity per token of `sentences`, each between two newlines."""
    model = load_base_model("AutoModelForCausalLM", SCORING_LANGUAGE_MODEL)
    rows = load_tokenizer(SCORING_LANGUAGE_MODEL)([f"\n{sentence}\n" for sentence in sentences]).input_ids
    total_loss = 0
    for length in set(map(len, rows)):
        for batch in torch.tensor([row for row in rows if len(row) == length]).split(32):
            logits = model(batch[:, :-1]).logits.flatten(0, 1)
            total_loss += torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten(), reduction="sum")
    return float((total_loss / sum(len(row) - 1 for row in rows)).exp())


def print_scores(model, references):
    chrf = corpus_chrf(model.reconstruct(references), [references]).score
    samples = model.sample(SAMPLE_COUNT)
    distinct_fraction = len(set(samples)) / SAMPLE_COUNT
    print(f"chrF {chrf:.1f}; samples: {distinct_fraction:.1%} distinct, perplexity {compute_perplexity(samples):.0f}")
    print(*samples[:5], sep="\n", flush=True)


def main(source, output_directory):
    splits = read_splits(source)
    references = splits["test"]
    for name, pretrained in (("pretrained", True), ("lstm", False)):
        start_time = time.process_time()
        model = vaetext.fit(splits, pretrained=pretrained, device="cpu", out=Path(output_directory, name))
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{name}: {time.process_time() - start_time:.0f} s of CPU time, process peak {peak_megabytes:,} MB")
        print_scores(model, references)
    print(f"Real text: perplexity {compute_perplexity(references):.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
