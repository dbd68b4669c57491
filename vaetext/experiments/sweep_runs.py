"""The runs of `vaetext.sweep`: each trains the model of a `FitPlan`, and takes the dissertation's measurements."""

import pickle
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from vaetext import metrics
from vaetext.collapse import COLLAPSE_TEST_SENTENCE_COUNT
from vaetext.corpora.inputs import count_input_words
from vaetext.evaluation import count_scored_ngrams, detect_posterior_collapse
from vaetext.experiments.dissertation import measure_text
from vaetext.experiments.grid import EvaluationContext, Row, Run, Setup
from vaetext.fitting import FitPlan
from vaetext.inference import encode_split
from vaetext.networks.encoders import ENCODERS
from vaetext.objectives import Objective, Unset

MAX_LABEL_LENGTH = 100  # the label is part of a directory's name


@dataclass(frozen=True)
class SweepRun(Run):
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a user's objective and encoder by value, since a worker cannot import a script or a notebook."""
        import cloudpickle  # `vaetext train` imports this module, and must run without it

        return restore_run, (cloudpickle.dumps((vars(self), ENCODERS)),)


def restore_run(content: bytes) -> SweepRun:
    attributes, encoders = pickle.loads(content)
    ENCODERS.update(encoders)
    return SweepRun(**attributes)


def create_run(plan: FitPlan, seed: int) -> SweepRun:
    return SweepRun(
        experiment="sweep",
        label=describe_objective(plan.objective)[:MAX_LABEL_LENGTH],
        profile="fit",
        seed=seed,
        budget=1.0,
        corpus=plan.corpus.name,
        row=Row(plan.objective, measure=measure_run),
        setup=Setup(plan.architecture, plan.config),
        parents={},
        fit_plan=plan,
    )


def describe_objective(objective: Objective) -> str:
    """Return the call that creates `objective`, without the arguments that have their default.

    An explicit 0 in place of `UNSET` is kept, since it turns a default of `fit` off.
    """
    arguments = []
    for field in sorted(fields(objective), key=lambda field: bool(field.kw_only)):
        value = getattr(objective, field.name)
        if value != field.default or isinstance(value, Unset) != isinstance(field.default, Unset):
            arguments.append(f"{field.name}={value}".removesuffix(".0"))
    return f"{type(objective).__name__}({', '.join(arguments)})"


def measure_run(context: EvaluationContext) -> dict[str, Any]:
    """Return `measure_text`, the mutual information, and whether the posterior has collapsed.

    BLEU is that of `Model.evaluate`, except that text without spaces is scored on its tokens.
    """
    model = context.model
    test = context.corpus.test

    def compute_word_bleu(output_ids: Tensor, reference_ids: Tensor) -> dict[str, float]:
        return metrics.compute_bleu_from_counts(count_scored_ngrams(output_ids, reference_ids, model.vocabulary))

    has_spaces = count_input_words(test.target) >= 2 * len(test)
    results = measure_text(context, compute_bleu=compute_word_bleu if has_spaces else metrics.compute_bleu)
    if model.objective.gaussian:
        results["mutual_information"] = metrics.estimate_mutual_information(*encode_split(model.network, test.source))
    collapsed = detect_posterior_collapse(model.network, test[:COLLAPSE_TEST_SENTENCE_COUNT], model.max_length + 1)
    return results | {"collapsed": collapsed}
