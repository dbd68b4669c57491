"""What a model's latent space holds of a corpus's labels: a plot, linear probes and attribute transfer.

Everything is fitted on the train split and scored on the test split. `corpus` defaults to `model.corpus`.
"""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sacrebleu import CHRF
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from vaetext import metrics
from vaetext.corpora import Corpus, Sentences
from vaetext.decoding import validate_integer
from vaetext.model import Model
from vaetext.networks import Posterior
from vaetext.report import plots, style
from vaetext.report.user_text import COLORS, finish_figure

MAX_TRAIN_ROWS = 20_000
MAX_CLASS_COUNT = 50
MAX_PLOTTED_ROWS = 2000


class LabelledSplit(NamedTuple):
    rows: pd.DataFrame  # `text` and `label`, with the index of the user's table
    class_ids: np.ndarray  # (sentence,): each label's index in the list of classes
    posterior: Posterior

    @property
    def means(self) -> np.ndarray:
        return self.posterior.mean.double().numpy()  # (sentence, latent)


class Transfer(NamedTuple):
    scores: pd.DataFrame  # `success_percent` and `chrf` of each scale, and of the two reference rows
    sentences: pd.DataFrame  # each test row's `text`, `label` and `target` label, and its output at each scale


def probe_dimensions(model: Model, corpus: Corpus | None = None) -> pd.DataFrame:
    """Return the test accuracy in percent of a logistic regression on the posterior mean, and each dimension's KL.

    The rows are "majority" (always the most frequent training label), "all", and the dimensions counted from 1.
    """
    _, train, test = encode_labelled_splits(model, corpus)
    scaler = StandardScaler()
    train_features = scaler.fit_transform(train.means)  # (sentence, latent)
    test_features = scaler.transform(test.means)
    kl = metrics.compute_kl_per_dimension(*test.posterior)

    def score_probe(classifier: Any, dimensions: list[int]) -> dict[str, float]:
        classifier.fit(train_features[:, dimensions], train.class_ids)
        predictions = classifier.predict(test_features[:, dimensions])
        mean_recall = recall_score(test.class_ids, predictions, labels=np.unique(test.class_ids), average="macro")
        return {
            "accuracy": 100 * np.mean(predictions == test.class_ids),
            "balanced_accuracy": 100 * mean_recall,
            "kl": float(kl[dimensions].sum()),
        }

    scores = {
        "majority": score_probe(DummyClassifier(strategy="most_frequent"), []),
        "all": score_probe(LogisticRegression(max_iter=1000), list(range(model.latent))),
    }
    for dimension in range(model.latent):
        scores[f"dim {dimension + 1}"] = score_probe(LogisticRegression(max_iter=1000), [dimension])
    return pd.DataFrame.from_dict(scores, orient="index").replace(math.inf, math.nan)


def plot_latent_space(model: Model, corpus: Corpus | None = None) -> Figure:
    """Plot test sentences' means by label, on the principal components and on the linear discriminants.

    An axis that does not exist, such as the second discriminant of two labels, is the next principal component.
    """
    classes, train, test = encode_labelled_splits(model, corpus, MAX_PLOTTED_ROWS)
    if model.latent < 2 or not train.means.std(0).any():
        raise ValueError("The plot needs latent >= 2, and posterior means that differ between sentences.")
    components = PCA(2).fit(train.means).transform(test.means)  # (sentence, 2)
    analysis = LinearDiscriminantAnalysis().fit(train.means, train.class_ids)
    signs = np.copysign(1, analysis.transform(analysis.means_[:1]))  # the SVD's own signs depend on the machine
    discriminants = signs * analysis.transform(test.means)
    coordinates = {f"linear discriminant {index}": values for index, values in enumerate(discriminants.T, 1)}
    coordinates |= {f"principal component {index}": values for index, values in enumerate(components.T, 1)}
    points = pd.DataFrame(coordinates)
    projections = {"Without the labels": points.columns[-2:], "Fitted to the training labels": points.columns[:2]}

    group_ids = np.minimum(test.class_ids, len(COLORS))  # the rarer classes share one group
    group_labels = [*classes[: len(COLORS)], "other labels"][: len(classes)]
    colors = np.array([*COLORS, style.GREY])
    figure, panels = plots.create_panels(2, height=3.8, layout="constrained")
    for axes, (title, (x, y)) in zip(panels, projections.items(), strict=True):
        # One call, so that no label is drawn over all the others.
        axes.scatter(points[x], points[y], s=8, c=colors[group_ids], alpha=0.6, linewidths=0)
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors[: len(group_labels)]]
    return finish_figure(figure, handles, group_labels)


def transfer_labels(
    model: Model,
    corpus: Corpus | None = None,
    scales: Iterable[float] = (1, 2, 4),
    count: int = 2000,
    seed: int = 0,
) -> Transfer:
    """Move `count` test sentences to another label as `Model.shift` does, and score the outputs.

    An output is a success if a classifier of the raw training text, which never sees the model, gives it the target
    label. chrF against the input measures the content that remains. Scale 0 is the control without transfer.
    """
    scales = list(scales)
    if not all(isinstance(scale, Real) and math.isfinite(scale) for scale in scales):
        raise ValueError(f"scales must be finite numbers, not {scales!r:.60}.")
    if model.is_dialogue:
        raise ValueError("Attribute transfer needs an autoencoder, but this model decodes replies.")
    generator = np.random.RandomState(validate_integer("seed", seed, 0, 2**32 - 1))
    classes, train, test = encode_labelled_splits(model, corpus, validate_integer("count", count))
    target_ids = (test.class_ids + generator.randint(1, len(classes), len(test.rows))) % len(classes)

    class_means = pd.DataFrame(train.means).groupby(train.class_ids).mean().to_numpy()  # (class, latent)
    offsets = class_means[target_ids] - class_means[test.class_ids]  # (sentence, latent)
    decoded = {f"scale {scale:g}": model.decode(test.means + scale * offsets) for scale in [0, *scales]}

    inputs = test.rows["text"].tolist()
    train_texts = train.rows["text"].to_numpy()
    texts_by_class = [train_texts[train.class_ids == class_id] for class_id in range(len(classes))]
    unrelated = [generator.choice(texts_by_class[target_id]) for target_id in target_ids]

    # Character n-grams need no tokenizer, so they suit any script.
    classifier = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5)), LinearSVC(random_state=0))
    classifier.fit(train_texts, train.class_ids)
    chrf = CHRF(lowercase=True, references=[inputs])
    scores = {}
    for name, outputs in {"input": inputs, **decoded, "random sentence with the target label": unrelated}.items():
        success_percent = 100 * np.mean(classifier.predict(outputs) == target_ids)
        scores[name] = {"success_percent": success_percent, "chrf": chrf.corpus_score(outputs, None).score}
    sentences = test.rows.assign(target=classes[target_ids], **decoded)
    return Transfer(pd.DataFrame.from_dict(scores, orient="index"), sentences)


def encode_labelled_splits(
    model: Model, corpus: Corpus | None, max_test_rows: int | None = None
) -> tuple[pd.Index, LabelledSplit, LabelledSplit]:
    """Return the training labels by descending frequency, and the train and test rows that have one of them."""
    corpus = model.corpus if corpus is None else corpus
    if not isinstance(corpus, Corpus):
        raise TypeError("Pass corpus=own_corpus(..., label=...): a saved model does not hold its text or labels.")
    train_rows = sample_labelled_rows(corpus.train.source, MAX_TRAIN_ROWS)
    classes = pd.Index(train_rows["label"].astype(object).value_counts().index.tolist(), tupleize_cols=False)
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise ValueError(
            f"Expected 2 to {MAX_CLASS_COUNT} distinct training labels, got {len(classes):,}. "
            "Choose another label=, or group its values, for example with pandas.qcut."
        )

    def encode_rows(rows: pd.DataFrame) -> LabelledSplit:
        return LabelledSplit(rows, classes.get_indexer(rows["label"]), model.encode(rows["text"].tolist()))

    test_rows = sample_labelled_rows(corpus.test.source, max_test_rows, classes)
    if test_rows.empty:
        raise ValueError("No row of the test split has a label that occurs in the train split.")
    return classes, encode_rows(train_rows), encode_rows(test_rows)


def sample_labelled_rows(split: Sentences, max_count: int | None, classes: pd.Index | None = None) -> pd.DataFrame:
    """Return up to `max_count` random rows that have a label, which must be among `classes` if they are given."""
    if split.rows is None or "label" not in split.rows:
        raise ValueError("The corpus has no labels. Pass label= with the text to fit, sweep or own_corpus.")
    labels = split.rows["label"]
    rows = split.rows[labels.notna() if classes is None else labels.isin(classes)]
    return rows.iloc[np.random.RandomState(0).permutation(len(rows))[:max_count]]
