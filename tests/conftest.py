"""Settings and small corpora that the tests share."""

import os
import signal

import numpy as np
import pytest

from vaetext.corpora import Corpus, Pairs, Vocabulary

# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before torch loads: tests run in parallel, and the models here are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if os.environ.get("VAETEXT_DATA"):  # tests change the working directory
    os.environ["VAETEXT_DATA"] = os.path.realpath(os.environ["VAETEXT_DATA"])


def generate_sentences(count, vocabulary_size, seed):
    """Return sentences of 1 to 9 words, in which common and rare words both occur."""
    random = np.random.default_rng(seed)
    vocabulary = Vocabulary(f"w{index}" for index in range(vocabulary_size))
    rows = [(vocabulary_size ** random.random(random.integers(1, 10))).astype(int) - 1 for _ in range(count)]
    return vocabulary.encode(" ".join(f"w{index}" for index in row) for row in rows)


@pytest.fixture(scope="session")
def tiny():
    """A corpus of 30 words."""
    return Corpus("tiny", *(generate_sentences(count, 30, count) for count in (203, 41, 40)))


@pytest.fixture(scope="session")
def wordy():
    """A corpus with enough words for both tails of the adaptive softmax."""
    return Corpus("wordy", *(generate_sentences(count, 4000, count) for count in (1003, 41, 40)))


@pytest.fixture(scope="session")
def dialogue():
    """Prompts and replies, each with its own vocabulary."""
    splits = (Pairs(generate_sentences(count, 20, 0), generate_sentences(count, 30, 1)) for count in (203, 41, 40))
    return Corpus("dialogue", *splits)
