"""The `paper` profile of the Wasserstein models, at small sizes, against the reference in swae_reference.py."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import swae_reference as reference
import torch
from nltk.tokenize import NLTKWordTokenizer

from vaetext import corpora, inference, metrics
from vaetext.corpora import Corpus, Pairs, Vocabulary, word2vec
from vaetext.experiments import ablations, dailydialog, dialogue_baselines, snli, swae
from vaetext.experiments.grid import EvaluationContext, plan_run
from vaetext.model import Model
from vaetext.networks import Network, encoders
from vaetext.networks import network as network_module
from vaetext.objectives import Clock
from vaetext.training import Trainer, create_network

EXPERIMENTS = {e.name: e for module in (snli, dailydialog, dialogue_baselines, ablations) for e in module.EXPERIMENTS}
BATCH_SIZE = 128
WORD_COUNT = 12
AUTHORS_IDS = [reference.PAD, reference.EOS, reference.UNKNOWN, *range(4, 4 + WORD_COUNT)]  # by our id
SUMMED_ROWS = {"VAE", "VED", "WED-S", "WAE-S λ=0", "WAE-S λ=0.01", "WAE-S λ=0.1"}
ALL_ROWS = [(name, label) for name in ("snli", "dailydialog") for label in EXPERIMENTS[name].rows]


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VAETEXT_CACHE", str(tmp_path))


def generate_sentences(count, seed, first_word=0):
    """Mostly short sentences, and three at or over the length cap."""
    generator = np.random.default_rng(seed)
    words = [f"w{first_word + index}" for index in range(WORD_COUNT)]
    lengths = [19, 20, 25, *generator.integers(1, 4, count - 3)]
    return Vocabulary(words).encode(" ".join(generator.choice(words, length)) for length in lengths).truncate(20)


def create_context(name, label, profile="paper"):
    """Create an `EvaluationContext` whose layers are small and whose training set is one batch."""
    run = plan_run(EXPERIMENTS, name, label, profile, 0, 1)
    splits = [generate_sentences(count, count) for count in (BATCH_SIZE, 135, 140)]
    if name != "snli":
        splits = [Pairs(generate_sentences(len(split), 0, first_word=5), split) for split in splits]
    corpus = Corpus(name, *splits)
    architecture = replace(run.setup.architecture, embedding=6, encoder_size=5, decoder_size=7, latent=4)
    network = create_network(architecture, run.row.objective, corpus, 0)
    return EvaluationContext(Model.from_corpus(network.eval(), run.row.objective, corpus), corpus, {}, run)


def create_trainer(context):
    return Trainer(context.model.network, context.run.row.objective, context.run.setup.recipe, context.corpus)


def perturb_weights(network):
    """Move gains, shifts and biases off their initial constants, which would hide a wrong gate order."""
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)


def convert_weights(ours):
    """Rearrange our named tensors into the reference's layout, differentiably."""
    id_order = [0, 2, -1, 1, *range(3, 3 + WORD_COUNT)]  # pad, unknown, start, eos, words
    weights = {
        "target_table": ours["embedding.weight"][id_order],
        "source_table": ours.get("source_embedding.weight", ours["embedding.weight"])[id_order],
        "output.kernel": ours["softmax.head.weight"][id_order].T,
        # Our output layer has no start id.
        "output.bias": ours["softmax.head.bias"][id_order].index_fill(0, torch.tensor(reference.START), -1e9),
    }
    for name, head in [("mean", "to_mean"), ("log_sigma", "to_logvar")]:
        if f"{head}.weight" in ours:
            weights |= {f"{name}.kernel": ours[f"{head}.weight"].T, f"{name}.bias": ours[f"{head}.bias"]}
    for name, layer in [("forward", "encoder.lstms.ahead"), ("backward", "encoder.lstms.back"), ("decoder", "decoder")]:
        blocks = torch.cat([ours[f"{layer}.weight_ih_l0"], ours[f"{layer}.weight_hh_l0"]], 1).chunk(4)
        weights[f"{name}.kernel"] = torch.cat([blocks[index] for index in (0, 2, 1, 3)]).T
        weights[f"{name}.gains"] = ours[f"{layer}.gain"][[0, 2, 1, 3, 4]]
        weights[f"{name}.shifts"] = ours[f"{layer}.shift"][[0, 2, 1, 3, 4]]
    return weights


def convert_sentence(sentences, row):
    uncut = sentences.whole
    return reference.append_eos([AUTHORS_IDS[token_id] for token_id in uncut.ids[row, : uncut.lengths[row]]])


def record_results(monkeypatch, owner, name):
    results, function = [], getattr(owner, name)

    def record_result(*arguments, **options):
        results.append(function(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(owner, name, record_result)
    return results


@pytest.mark.parametrize(
    ("name", "label", "step"),
    [("snli", "WAE-D λ=10", 0), ("snli", "WAE-S λ=0.1", 0), ("snli", "VAE", 4000), ("dailydialog", "VED", 2000)],
)
def test_training_loss_and_gradients_equal_the_reference(name, label, step, monkeypatch):
    context = create_context(name, label)
    network, train = context.model.network.train(), context.corpus.train
    perturb_weights(network)
    trainer = create_trainer(context)
    ((rows, shape),) = trainer.train_loader.plan_epoch(0, 0)
    encoder_masks = record_results(monkeypatch, encoders, "draw_dropout_mask")
    decoder_masks = record_results(monkeypatch, network_module, "draw_dropout_mask")
    normals, uniforms = record_results(monkeypatch, torch, "randn"), record_results(monkeypatch, torch, "rand")
    generator = torch.Generator().manual_seed(0)
    loss = trainer.compute_terms(
        *trainer.train_loader.get_batch(rows, shape), shape, torch.tensor(float(step)), generator
    )["loss"]
    loss.backward()

    forward_mask, backward_mask = encoder_masks
    (decoder_mask,) = decoder_masks
    assert not torch.equal(forward_mask, backward_mask)
    for mask in (forward_mask, backward_mask, decoder_mask):
        assert mask.unique().tolist() == [0, 1.25]
        assert float((mask == 0).float().mean()) == pytest.approx(0.2, abs=0.02)
    is_dropped = uniforms[0] < 0.5 if label in ("VAE", "VED") else torch.zeros(20, BATCH_SIZE)

    leaves = {key: weight.detach().double().requires_grad_() for key, weight in network.named_parameters()}
    weights = convert_weights(leaves)
    means, log_sigmas, latent_vectors, losses = [], [], [], []
    for index, row in enumerate(rows.tolist()):
        source, target = convert_sentence(train.source, row), convert_sentence(train.target, row)
        mean, log_sigma = reference.encode(weights, source, forward_mask[:, index], backward_mask[:, index])
        z = mean if log_sigma is None else mean + log_sigma.exp() * normals[0][index]
        means.append(mean)
        log_sigmas.append(log_sigma)
        latent_vectors.append(z)
        losses.append(
            reference.compute_cross_entropies(weights, target, z, decoder_mask[:, index], is_dropped[:, index])
        )
    if label == "WAE-D λ=10":
        expected = reference.compute_wae_loss(losses, torch.stack(latent_vectors), normals[0].double(), 10)
    elif label == "WAE-S λ=0.1":
        wae_loss = reference.compute_wae_loss(losses, torch.stack(latent_vectors), normals[1].double(), 3)
        expected = reference.compute_stochastic_wae_loss(wae_loss, torch.stack(log_sigmas), 0.1)
    else:
        freeze_step = {"VAE": 3000, "VED": 2300}[label]
        expected = reference.compute_vae_loss(losses, torch.stack(means), torch.stack(log_sigmas), step, freeze_step)
    expected.backward()

    scale = BATCH_SIZE if label in SUMMED_ROWS else 1
    assert scale * loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for key, weight in network.named_parameters():
        if "embedding" in key:
            assert weight.grad is None
        else:
            assert (scale * weight.grad - leaves[key].grad).norm() < 1e-3 * leaves[key].grad.norm(), key


@pytest.mark.parametrize(("name", "label"), ALL_ROWS)
def test_optimizer_equals_clipped_adam_on_the_authors_loss(name, label):
    context = create_context(name, label)
    optimizer, weight = create_trainer(context).optimizer, context.model.network.decoder.weight_ih_l0
    generator = torch.Generator().manual_seed(0)
    magnitudes = torch.logspace(-11, 2, weight.numel(), dtype=torch.float64).view_as(weight)  # span epsilon and clip
    gradients = [magnitudes * torch.randn(weight.shape, generator=generator) for _ in range(4)]
    # The known departure: PyTorch adds epsilon after the bias correction, and TensorFlow before it.
    epsilons = [1e-8 * math.sqrt(1 - 0.999**step) for step in range(1, 5)]
    for gradient, expected in zip(gradients, reference.compute_adam_updates(gradients, 0.001, epsilons), strict=True):
        for parameter in optimizer.parameters.values():
            parameter.grad = torch.zeros_like(parameter)
        weight.data.zero_()
        weight.grad = gradient.float() / (BATCH_SIZE if label in SUMMED_ROWS else 1)
        optimizer.step(torch.tensor(context.run.setup.recipe.learning_rate), 1.0)
        torch.testing.assert_close(weight.data.double(), expected, rtol=1e-3, atol=1e-8)


def test_greedy_decoding_equals_the_reference():
    model = create_context("snli", "DAE").model
    perturb_weights(model.network)
    model.network.softmax.head.bias.data[corpora.PAD] = -100
    weights = convert_weights({key: weight.double() for key, weight in model.network.state_dict().items()})
    latent_vectors = inference.sample_prior(model.network, 6, 0)
    expected = [reference.decode_greedily(weights, z.double()) for z in latent_vectors]
    decoded = [
        [AUTHORS_IDS[token_id] for token_id in row if token_id] for row in model.decode_ids(latent_vectors).tolist()
    ]
    assert decoded == expected
    assert any(reference.EOS not in row for row in expected)


def test_cells_start_as_one_glorot_matrix():
    network = Network(snli.SETUPS["paper"].architecture, 3 + WORD_COUNT, gaussian=True)
    weights = convert_weights(network.state_dict())
    for name, shape in [("forward", (400, 400)), ("backward", (400, 400)), ("decoder", (600, 800))]:
        kernel, limit = weights[f"{name}.kernel"], math.sqrt(6 / sum(shape))
        assert kernel.shape == shape
        for block in (kernel[:300], kernel[-100:]):
            assert [block.abs().max(), block.std()] == pytest.approx([limit, limit / math.sqrt(3)], rel=0.02)
        assert (weights[f"{name}.gains"] == 1).all()
        assert (weights[f"{name}.shifts"] == 0).all()


def test_both_tables_hold_the_vectors_of_one_word2vec_model():
    model, corpus, *_ = create_context("dailydialog", "DED")
    word_vectors, network = word2vec.get_word_vectors(corpus, 6), model.network
    for table, vocabulary in [
        (network.embedding, model.vocabulary),
        (network.source_embedding, model.source_vocabulary),
    ]:
        word_ids = [vocabulary.get_id(word) for word in vocabulary.words]
        assert np.array_equal(table.weight[word_ids], [word_vectors[word] for word in vocabulary.words])
        special_rows = np.delete(table.weight.numpy(), word_ids, axis=0)
        assert 0 < abs(special_rows).min() < abs(special_rows).max() <= 0.05


@pytest.mark.parametrize(
    ("epoch", "word_dropout", "learning_rate"),
    [(1, 0, 1e-3), (2, 0.05, 9.8e-4), (11, 0.5, 8.171e-4), (200, 0.5, 1.795e-5)],
)
def test_dialogue_schedules_follow_the_epoch(epoch, word_dropout, learning_rate):
    run = plan_run(EXPERIMENTS, "dailydialog", "VED", "paper", 0, 1)
    clock = Clock(*torch.tensor([594 * (epoch - 1), epoch - 1, (epoch - 1) / 200]))
    assert float(run.row.objective.get_word_dropout_rate(clock)) == pytest.approx(word_dropout)
    assert float(run.setup.recipe.compute_learning_rate(clock, 594 * 200)) == pytest.approx(learning_rate, rel=1e-3)


@pytest.mark.parametrize(("profile", "pair_count"), [("paper", 128), ("full", 140)])
def test_models_and_baselines_score_the_same_pairs(profile, pair_count):
    for name, label in [("dailydialog", "WED-S"), ("dailydialog_baselines", "baselines")]:
        context = create_context(name, label, profile)
        with torch.no_grad():
            results = context.run.row.measure(context)
        scores = results.get("test_set", results)
        assert sum(scores[group]["pairs"] for group in ("familiar", "unfamiliar") if group in scores) == pair_count
    expected_entropy = metrics.compute_unigram_entropy(
        torch.from_numpy(context.corpus.test.target.whole.ids[:pair_count])
    )
    assert scores["entropy"] == pytest.approx(expected_entropy)


def test_ablations_keep_their_recipe_at_paper():
    for experiment in ablations.EXPERIMENTS:
        (label,) = experiment.rows
        paper, quick = (plan_run(EXPERIMENTS, experiment.name, label, profile, 0, 1) for profile in ("paper", "quick"))
        assert paper.settings == quick.settings


def test_validation_reports_the_commonest_output(monkeypatch):
    context = create_context("snli", "DAE")
    outputs = context.model.vocabulary.encode(["w1"] * 32 + ["w2 w3", "w4"] * 48)
    monkeypatch.setattr(swae, "decode_posterior", lambda *_, **__: torch.from_numpy(outputs.ids).int())
    results = swae.measure_validation_outputs(context)
    assert (results["commonest"], results["commonest_share"]) == ("w2 w3", 37.5)


def test_unikl_equals_that_against_nltk_tokens_of_the_raw_files(tmp_path, monkeypatch):
    raw_splits = {
        "train": ['A "red" dog (wet) isn\'t here!', "Two men; one dog's ball, $5.", "a dog " * 15 + "runs."],
        "valid": ["Is the man here?"],
        "test": ["A man & a well-fed dog."],
    }
    (tmp_path / "snli").mkdir()
    for split, sentences in raw_splits.items():
        (tmp_path / "snli" / f"{split}.txt").write_text("\n".join(sentences))
    monkeypatch.setenv("VAETEXT_DATA", str(tmp_path))
    context = create_context("snli", "DAE")
    context.model.vocabulary = vocabulary = Vocabulary(["a", "dog", ".", "man", "n't", "runs", "absent"], "snli")
    generated = "a dog runs . a man n't absent <unk> ."

    raw_sentences = [sentence.lower() for sentences in raw_splits.values() for sentence in sentences]
    counts = Counter(word for sentence in raw_sentences for word in NLTKWordTokenizer().tokenize(sentence))
    frequencies = {word: count / len(generated.split()) for word, count in Counter(generated.split()).items()}
    expected = sum(g * math.log(g * counts.total() / counts[word]) for word, g in frequencies.items() if word in counts)
    generated_ids = torch.from_numpy(vocabulary.encode(generated).ids)
    assert metrics.compute_unigram_kl(generated_ids, snli.get_unigram_reference(context)) == pytest.approx(expected)
