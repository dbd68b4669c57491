"""The Wasserstein paper's runs on SNLI, and the language models that score their samples."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vaetext import corpora, metrics
from vaetext.corpora import Sentences
from vaetext.experiments import swae
from vaetext.experiments.execute import get_sample_count
from vaetext.experiments.grid import EvaluationContext, Experiment, Row, Setup, create_rows, format_label
from vaetext.inference import compute_token_losses, encode_split, get_token_ids, sample_prior
from vaetext.model import Model
from vaetext.networks import Architecture
from vaetext.objectives import Autoencoder


def compute_perplexity(language_model: Model, sentences: Sentences) -> Tensor:
    """Return the exponential of the mean loss per token, EOS included."""
    network = language_model.network
    losses = compute_token_losses(network, sentences, encode_split(network, sentences).mean)
    return (losses.sum() / int((sentences.lengths + 1).sum())).exp()


def concatenate_splits(context: EvaluationContext) -> Tensor:
    """Return the token ids of every uncut sentence of the three splits."""
    splits = (context.corpus.train, context.corpus.valid, context.corpus.test)
    split_ids = [get_token_ids(split.target.whole, context.model.network) for split in splits]
    width = max(ids.shape[1] for ids in split_ids)
    return torch.cat([torch.nn.functional.pad(ids, (0, width - ids.shape[1])) for ids in split_ids])


def get_unigram_reference(context: EvaluationContext) -> Tensor:
    """Return UniKL's reference ids: at `paper` the raw sentences' tokens, with all their punctuation."""
    if context.run.profile != "paper":
        return concatenate_splits(context)
    vocabulary = context.model.vocabulary
    word_counts = corpora.count_raw_snli_words()
    ids = torch.tensor([vocabulary.get_id(word) for word in word_counts])
    ids[ids == vocabulary.unknown_id] = len(vocabulary)  # these count in the total, but match no generated token
    device = context.model.network.device
    return ids.to(device).repeat_interleave(torch.tensor(list(word_counts.values()), device=device))[None]  # (1, token)


def measure_snli(context: EvaluationContext) -> dict[str, Any]:
    """Reconstruction from the mean, and how sentences decoded from the prior compare with the corpus."""
    model = context.model
    test = swae.drop_partial_batch(context.corpus.test, context.run.setup.recipe).target
    posterior = encode_split(model.network, test)
    references = get_token_ids(test, model.network)
    samples = model.decode_ids(sample_prior(model.network, get_sample_count(context.run), context.run.seed))
    return {
        **metrics.compute_bleu(swae.decode_posterior(model, posterior, sampled=False), references),
        "bleu4_sampled": metrics.compute_bleu(swae.decode_posterior(model, posterior, sampled=True), references)[
            "bleu4"
        ],
        "unikl": metrics.compute_unigram_kl(samples, get_unigram_reference(context)),
        **swae.compute_diversity(samples),
        "samples": model.vocabulary.decode(samples[: swae.EXAMPLE_COUNT].cpu().numpy()),
        "interpolation": model.interpolate(test[1], test[5]),
        **swae.measure_posterior(model, test, posterior),
    }


def measure_corpus(context: EvaluationContext) -> dict[str, Any]:
    """The corpus row: real text, under the language model that scores the samples."""
    return {
        "ppl": compute_perplexity(context.model, context.corpus.test.target),
        **swae.compute_diversity(concatenate_splits(context)),
    }


def measure_perplexities(context: EvaluationContext) -> dict[str, Any]:
    """Reverse perplexity: real text under this model of the samples. Forward: samples under a model of real text."""
    results = {"reverse_ppl": compute_perplexity(context.model, context.corpus.test.target)}
    if context.run.row.samples_of:
        results["ppl"] = compute_perplexity(context.parents[SCORING_LANGUAGE_MODEL], context.corpus.train.target)
    return results


SETUPS = swae.create_setups(
    published=Architecture(300, 100, 200, 100, "bidirectional"),
    narrow=Architecture(128, 100, 200, 100, "bidirectional"),
    recipes={
        "quick": replace(swae.FAST_RECIPE, sentence_count=2_000_000),
        "full": swae.FAST_RECIPE,
        "paper": swae.PROTOCOL_RECIPE,
    },
)
SNLI = Experiment(
    name="snli",
    corpus="snli",
    rows={
        "DAE": swae.create_deterministic_row(0),
        "VAE": swae.create_annealed_row(3000),
        **create_rows("WAE-D λ", swae.create_deterministic_row, (3, 10)),
        **create_rows("WAE-S λ", swae.create_stochastic_row, (0, 0.01, 0.1)),
    },
    setups=SETUPS,
    measure=measure_snli,
    validation_measure=swae.measure_validation_outputs,
    row_factories={"WAE-D λ": swae.create_deterministic_row, "WAE-S λ": swae.create_stochastic_row},
)

# The language model is the decoder alone. It is ours, not the authors', so it is the same under every profile.
SCORING_LANGUAGE_MODEL = "snli_judge/corpus"
DECODER_ONLY = Architecture(128, 1, 256, 8, "none", output_dropout=0.1, adaptive_softmax=True, embedding_sd=0.3)
CORPUS_RECIPE = replace(swae.FAST_RECIPE, sentence_count=700_000, batch_order="length", validation_count=4)
SAMPLES_RECIPE = replace(swae.FAST_RECIPE, sentence_count=100_000, validation_count=1)  # one epoch
SNLI_JUDGE = Experiment(
    name="snli_judge",
    corpus="snli",
    rows={"corpus": Row(Autoencoder(), single_seed=True)},
    setups=dict.fromkeys(("quick", "full"), Setup(DECODER_ONLY, CORPUS_RECIPE)),
    measure=measure_corpus,
)


def create_perplexity_row(label: str) -> Row:
    """A language model trained on the samples of the row `label` of `SNLI`."""
    return Row(Autoencoder(), samples_of=f"snli/{label}", uses=(SCORING_LANGUAGE_MODEL,))


def create_unlisted_perplexity_row(parameter: str, value: float) -> Row:
    return create_perplexity_row(format_label(parameter, value))


SNLI_PERPLEXITY = Experiment(
    name="snli_perplexity",
    corpus="snli",
    rows={"corpus": Row(Autoencoder())} | {label: create_perplexity_row(label) for label in SNLI.rows},
    setups=dict.fromkeys(("quick", "full"), Setup(DECODER_ONLY, SAMPLES_RECIPE)),
    measure=measure_perplexities,
    row_factories={parameter: partial(create_unlisted_perplexity_row, parameter) for parameter in SNLI.row_factories},
)

EXPERIMENTS = (SNLI, SNLI_JUDGE, SNLI_PERPLEXITY)
