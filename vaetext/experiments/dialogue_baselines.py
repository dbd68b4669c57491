"""Dialogue baselines that need no model, as reference points for BLEU on DailyDialog."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from vaetext.corpora import EOS, Pairs, Sentences, Split
from vaetext.experiments.grid import EvaluationContext, Experiment, Row, Setup
from vaetext.experiments.swae import PROTOCOL_RECIPE, drop_partial_batch, get_example_slice, score_outputs
from vaetext.networks import Architecture
from vaetext.objectives import Autoencoder
from vaetext.training import TrainingConfig

FAMILIAR_MIN_COSINE = 0.7  # the TF-IDF cosine from which a test prompt counts as a near copy of a training prompt


def find_nearest_sentences(queries: Sentences, pool: Sentences) -> tuple[Tensor, Tensor]:
    """Return each query's highest TF-IDF cosine with a sentence of `pool`, and the first index that attains it."""
    pool_ids = torch.from_numpy(pool.ids).long()  # (sentence, position)
    term_frequencies = (pool_ids[:, :, None] == pool_ids[:, None]).sum(2)  # of the token at each position
    document_frequencies = pool_ids.flatten().bincount(1 / term_frequencies.flatten(), len(pool.vocabulary)).round()
    idf = ((1 + len(pool)) / (1 + document_frequencies)).log() + 1  # (vocabulary,)
    idf[: EOS + 1] = 0

    # Each occurrence of a word adds its idf, so a sum over positions multiplies by the term frequency.
    norms = (idf[pool_ids].square() * term_frequencies).sum(1, keepdim=True).sqrt()
    weights = idf[pool_ids] / norms.clamp(min=1e-9)
    is_word = pool_ids > EOS
    word_counts = is_word.sum(1)
    offsets = word_counts.cumsum(0) - word_counts
    word_ids = pool_ids[is_word]
    word_weights = weights[is_word]

    best_cosines, best_indexes = [], []
    for query_ids in torch.from_numpy(queries.ids).long().split(128):
        vectors = torch.zeros(len(query_ids), len(idf)).scatter_add_(1, query_ids, idf[query_ids])
        columns = normalize(vectors).T.contiguous()  # (vocabulary, query)
        cosines = embedding_bag(word_ids, columns, offsets, mode="sum", per_sample_weights=word_weights)
        best = cosines.max(0)  # over the pool
        best_cosines.append(best.values)
        best_indexes.append(best.indices)
    return torch.cat(best_cosines), torch.cat(best_indexes)


@lru_cache(maxsize=1)
def compute_prompt_similarities(prompts: Sentences, training_prompts: Sentences) -> Tensor:
    """Return the cosines of `find_nearest_sentences`. They take seconds, so the runs of one process share them."""
    return find_nearest_sentences(prompts, training_prompts)[0]


def score_by_familiarity(outputs: Tensor, pairs: Split, cosines: Tensor) -> dict[str, Any]:
    """Score the prompts that nearly copy a training prompt, which de-duplication misses, and the others."""
    is_familiar = cosines >= FAMILIAR_MIN_COSINE
    results = {}
    for name, mask in (("familiar", is_familiar), ("unfamiliar", ~is_familiar)):
        if mask.any():
            results[name] = score_outputs(outputs.cpu()[mask], pairs[mask.numpy()])
            results[name]["pairs"] = int(mask.sum())
    return results


def measure_baselines(context: EvaluationContext) -> dict[str, Any]:
    """Score the real replies and three rules that select a training reply, under the same keys as a model."""
    train = context.corpus.train
    test = drop_partial_batch(context.corpus.test, context.run.setup.recipe)
    overlap = context.corpus.overlap or test[:0]
    all_pairs = Pairs(
        train.source.vocabulary.encode([*test.source, *overlap.source]),
        train.target.vocabulary.encode([*test.target.whole, *overlap.target.whole]),
    )
    test_rows = slice(len(test))
    overlap_subsets = {"overlap": slice(len(test), None), "with_overlap": slice(None)} if overlap else {}

    cosines, nearest_indexes = find_nearest_sentences(all_pairs.source, train.source)
    training_replies = list(train.target)
    most_frequent_reply, _ = Counter(training_replies).most_common(1)[0]
    generator = torch.Generator().manual_seed(context.run.seed)
    reply_indexes = {
        "random": torch.randint(len(train), nearest_indexes.shape, generator=generator),
        "commonest": torch.full_like(nearest_indexes, training_replies.index(most_frequent_reply)),
        "nearest": nearest_indexes,
    }
    replies_by_name = {"test_set": all_pairs.target}
    replies_by_name |= {name: train.target[indexes.numpy()] for name, indexes in reply_indexes.items()}

    results: dict[str, Any] = {"pairs": {"test": len(test), "overlap": len(overlap)}}
    for name, replies in replies_by_name.items():
        token_ids = torch.from_numpy(replies.ids)
        results[name] = score_outputs(token_ids[test_rows], test)
        results[name] |= score_by_familiarity(token_ids[test_rows], test, cosines[test_rows])
        for subset, rows in overlap_subsets.items():
            results[name][subset] = score_outputs(token_ids[rows], all_pairs[rows])
        results[name]["outputs"] = list(replies[get_example_slice(len(test))])

    # Four of the closest matches that de-duplication kept. Short prompts are stock phrases, and are excluded.
    is_long = torch.from_numpy(test.source.lengths >= 10)
    ranking = (cosines[test_rows] * is_long).argsort(descending=True, stable=True)
    results["near_copies"] = [[*test[row], *train[int(nearest_indexes[row])]] for row in ranking[:160:40].tolist()]
    return results


# Nothing is trained. These values remain because they are stored in the recorded run's settings, and so in its name.
ARCHITECTURE = Architecture(1, 1, 1, 1, adaptive_softmax=True)
RECIPE = TrainingConfig(batch_size=2, validation_count=1, validation_size=2)
# At `paper`, the authors' batches select the test pairs on which the models are scored.
PROTOCOL_BATCHING = replace(RECIPE, batch_size=PROTOCOL_RECIPE.batch_size, batch_order=PROTOCOL_RECIPE.batch_order)
SETUPS = {
    "quick": Setup(ARCHITECTURE, RECIPE),
    "full": Setup(ARCHITECTURE, RECIPE),
    "paper": Setup(ARCHITECTURE, PROTOCOL_BATCHING),
}
ROWS = {"baselines": Row(Autoencoder(), single_seed=True, evaluate_only=True)}
EXPERIMENTS = (Experiment("dailydialog_baselines", "dailydialog", ROWS, SETUPS, measure_baselines),)
