"""The warning that `fit` gives for posterior collapse."""

import warnings

from vaetext.corpora import Corpus
from vaetext.evaluation import detect_posterior_collapse
from vaetext.model import Model
from vaetext.objectives import KLTarget, Objective, Wasserstein

COLLAPSE_TEST_SENTENCE_COUNT = 500


class CollapseWarning(UserWarning):
    """The trained decoder ignores its latent vector."""


def warn_if_collapsed(model: Model, corpus: Corpus) -> None:
    objective = model.objective
    if model.network.architecture.encoder == "none" or (isinstance(objective, KLTarget) and objective.c <= 1):
        return  # the caller asked for a collapsed model
    stride = max(1, len(corpus.train) // COLLAPSE_TEST_SENTENCE_COUNT)
    if detect_posterior_collapse(model.network, corpus.train[::stride], model.max_length + 1):
        message = "The posterior has collapsed: the decoder ignores the latent vector, so all sentences decode alike."
        warnings.warn(f"{message} {_suggest_collapse_remedy(objective)}", CollapseWarning, stacklevel=4)


def _suggest_collapse_remedy(objective: Objective) -> str:
    if isinstance(objective, Wasserstein):
        return "Lower the weights of the objective (mmd, kl), or raise epochs."
    if not objective.gaussian:
        return "Raise epochs or hidden, or give the objective word_dropout=0.3."
    if isinstance(objective, KLTarget):
        return "Raise epochs or hidden, use more text, or try objective=vaetext.ELBO(beta=0.1, word_dropout=0.3)."
    return "Try objective=vaetext.KLTarget(15), or vaetext.ELBO(free_bits=0.5, anneal=0.5)."
