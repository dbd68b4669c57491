"""A small generated text that notebook 09 uses as an example of a user's own."""

import re
from functools import cache

import numpy as np

from vaetext.corpora.sentences import Corpus, Split
from vaetext.corpora.text import TokenizerOptions, build_legacy_corpus

SENTENCE_COUNT = 2000
# (subjects, actions, locations) of each topic. A sentence has one topic, so its words have long-range dependencies.
TOPICS = (
    (
        "sailor|captain|fisherman|ferryman",
        "mended the nets|painted a boat|raised the sail|caught three crabs|coiled a rope",
        "in the harbour|on the pier|near the lighthouse",
    ),
    (
        "farmer|shepherd|milkmaid|gardener",
        "fed the hens|counted the sheep|picked some apples|planted beans|chased a goat",
        "behind the barn|in the orchard|on the hill",
    ),
    (
        "baker|cook|miller|innkeeper",
        "kneaded the dough|burnt a pie|stirred the soup|sliced some onions|weighed the flour",
        "in the kitchen|beside the oven|at the inn",
    ),
    (
        "teacher|poet|scholar|clerk",
        "wrote a letter|read an old map|lost a book|spilled the ink|sharpened pencils",
        "in the library|at school|under the lamp",
    ),
)
TRADES = ("sea", "farm", "kitchen", "school")  # the label of each topic
TRAITS = "old|young|tired|cheerful|clumsy|patient"
TIMES = "at dawn|last night|on Monday|after lunch|before the storm|every spring"
TEMPLATES = (
    "The {subject} {action} {location}.",
    "The {trait} {subject} {action} {location} {time}.",
    "{time}, the {trait} {subject} {action}.",
    "{time}, the {subject} {action} and {action2} {location}.",
    "Who {action} {location} {time}?",
    "Nobody knows why the {trait} {subject} {action}.",
    "It was the {subject} who {action} {time}!",
    "While the {subject} {action}, the {trait} {subject2} {action2}.",
)


def sentences() -> list[str]:
    generator = np.random.RandomState(0)

    def shuffle_choices(choices: str) -> list[str]:
        return generator.permutation(choices.split("|")).tolist()

    lines = []
    for _ in range(SENTENCE_COUNT):
        topic = TOPICS[generator.randint(len(TOPICS))]
        subjects, actions, locations = map(shuffle_choices, topic)
        template = TEMPLATES[generator.randint(len(TEMPLATES))]
        line = template.format(
            subject=subjects[0],
            subject2=subjects[1],
            action=actions[0],
            action2=actions[1],
            location=locations[0],
            trait=shuffle_choices(TRAITS)[0],
            time=shuffle_choices(TIMES)[0],
        )
        lines.append(line[0].upper() + line[1:])
    return lines


@cache
def build_corpus() -> Corpus:
    """The recorded runs fix the splits, in which the test sentences are the validation sentences."""
    return build_legacy_corpus([sentences()], TokenizerOptions(), seed=0)


def build_labelled_corpus() -> Corpus:
    """Return the splits of `build_corpus`, in which each sentence has its trade as its label."""
    import pandas as pd

    def find_trade(sentence: str) -> str:
        return next(
            trade for trade, (_, actions, _) in zip(TRADES, TOPICS, strict=True) if re.search(actions, sentence)
        )

    def add_labels(split: Split) -> Split:
        labelled = split.target[:]
        labelled.rows = pd.DataFrame({"text": list(labelled), "label": map(find_trade, labelled)})
        return labelled

    corpus = build_corpus()
    train, valid, test = map(add_labels, (corpus.train, corpus.valid, corpus.test))
    return Corpus(corpus.name, train, valid, test, corpus.note)
