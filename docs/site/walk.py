"""The decodings that the latent walk page shows. The page only selects among them, and holds no model logic."""

from dataclasses import dataclass

import numpy as np

from vaetext import corpora
from vaetext.lab import Lab
from vaetext.model import Model
from vaetext.report.explorer import SLIDER_LIMIT

SLIDER_STEP = 0.25
TOY_SENTENCE_COUNT = 6
CBT_SENTENCES = [  # written for this page in the corpus's style, so that building it needs no corpus
    "the king was very angry , and sent for his daughter .",
    "i do n t know what you mean .",
    "then she went back to the house and told her mother .",
    "what are you going to do now ?",
    "it was a long time before he could speak .",
    "you must not be afraid , said the old woman .",
]


@dataclass(frozen=True)
class Slider:
    dimension: int  # counted from 0
    values: list[float]  # ascending
    decodings: list[str]  # one per value
    initial_index: int  # of the sentence's own value


@dataclass(frozen=True)
class SentenceWalk:
    sentence: str
    reconstruction: str
    sliders: list[Slider]


@dataclass(frozen=True)
class ModelWalk:
    title: str
    caption: str  # which run the weights come from
    run_name: str
    sentences: list[SentenceWalk]


def compute_walk(model: Model, sentence: str, dimensions: list[int]) -> SentenceWalk:
    """Decode `sentence`'s mean with each of `dimensions` in turn set to its own value and to each value of a grid."""
    grid = np.arange(-SLIDER_LIMIT, SLIDER_LIMIT + SLIDER_STEP, SLIDER_STEP)
    (mean,) = model.encode([sentence]).mean.tolist()
    sliders = []
    for dimension in dimensions:
        own_value = mean[dimension]
        values = sorted([own_value, *grid[abs(grid - own_value) > SLIDER_STEP / 2].tolist()])
        sliders.append(Slider(dimension, values, model.walk(sentence, dimension, values), values.index(own_value)))
    return SentenceWalk(model.tokenize_sources([sentence])[0], model.reconstruct([sentence])[0], sliders)


def compute_shipped_walks() -> list[ModelWalk]:
    """Walk the shipped models that notebooks 04 and 02 examine, along the signal dimensions in their records."""
    lab = Lab({"profile": "recorded", "device": "cpu"})
    toy_sentences = list(corpora.corpus("toy2").test.target[:TOY_SENTENCE_COUNT])
    walks = []
    for title, name, sentences in (("Toy 2", "toy2/C=16", toy_sentences), ("CBT", "cbt64/C=15", CBT_SENTENCES)):
        model, record = lab.load_model(name), lab.get_best_record(name)
        sentence_walks = [compute_walk(model, sentence, record.results["signal"]) for sentence in sentences]
        walks.append(ModelWalk(title, lab.describe_models(name), record.name, sentence_walks))
    return walks
