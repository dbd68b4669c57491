"""The trainer: determinism, resuming, validation and stopping."""

import copy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from vaetext.networks import Architecture
from vaetext.networks.architecture import DECODERS, ENCODERS
from vaetext.objectives import ELBO, AnnealedVAE, Autoencoder, KLTarget, StochasticWasserstein, Wasserstein
from vaetext.training import Trainer, TrainingConfig, ValidationMetric, create_network, interleave_jobs
from vaetext.training.trainer import StopTraining

ARCHITECTURE = Architecture(6, 16, 16, 4, embedding_sd=0.3)
MUON_CONFIG = TrainingConfig(epochs=2, batch_size=32, validation_count=3)
ADAM_CONFIG = TrainingConfig(
    epochs=2,
    batch_size=32,
    drop_last=False,
    optimizer="adamw",
    schedule="exponential",
    epoch_decay=0.9,
    clip_norm=None,
    clip_value=5,
    mixed_precision=False,
    validation_count=None,
)
OBJECTIVES = [
    Autoencoder(denoise=0.2),
    KLTarget(3, ramp=0.5),
    ELBO(anneal=0.5, cycles=2, free_bits=0.1, word_dropout=0.3),
    AnnealedVAE(anneal=0.2, word_dropout=0.5),
    Wasserstein(),
    StochasticWasserstein(),
]
parametrize_objective = pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda value: type(value).__name__)


def create_trainer(corpus, objective=OBJECTIVES[1], config=MUON_CONFIG, architecture=ARCHITECTURE, seed=0, **options):
    network = create_network(architecture, objective, corpus, seed)
    return Trainer(network, objective, config, corpus, seed, **options)


def run_to_completion(trainer):
    list(trainer.run())
    return trainer


def assert_equal_results(actual, expected):
    assert_close(actual.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)
    assert actual.history == expected.history


@parametrize_objective
def test_seed_determines_the_result_of_an_interleaved_run(objective, tiny):
    expected = run_to_completion(create_trainer(tiny, objective))
    same_seed = create_trainer(tiny, objective)
    other_seed = create_trainer(tiny, objective, seed=1)
    progress = list(interleave_jobs([other_seed.run(), same_seed.run()], torch.device("cpu")))
    assert progress[-1] == 1
    assert_equal_results(same_seed, expected)
    assert expected.history[-1]["loss"] != other_seed.history[-1]["loss"]
    assert expected.history[-1]["rec"] < expected.history[0]["rec"]


@pytest.mark.parametrize(
    "options",
    [{"encoder": name} for name in ENCODERS] + [{"decoder": name} for name in DECODERS[1:]] + [{"noise": 2}],
    ids=str,
)
def test_every_architecture_learns_and_updates_every_parameter(options, dialogue):
    config = replace(MUON_CONFIG, epochs=1, muon_inputs=True)
    trainer = create_trainer(dialogue, config=config, architecture=replace(ARCHITECTURE, **options))
    parameters = trainer.optimizer.parameters
    initial = copy.deepcopy(parameters)
    run_to_completion(trainer)
    assert trainer.history[-1]["rec"] < trainer.history[0]["rec"]
    unchanged = [name for name in parameters if torch.equal(parameters[name], initial[name])]
    assert not unchanged or options == {"encoder": "none"}


@parametrize_objective
@pytest.mark.parametrize(
    "config",
    [replace(MUON_CONFIG, batch_order="length", keep_best=ValidationMetric("rec")), ADAM_CONFIG],
    ids=["muon", "adam"],
)
def test_stopped_run_resumes_to_the_same_weights_and_history(objective, config, tiny, tmp_path):
    arguments = tiny, objective, config, replace(ARCHITECTURE, input_dropout=0.1)
    job = create_trainer(*arguments, checkpoint_path=tmp_path / "checkpoint").run()
    list(islice(job, 9))  # into the second epoch
    with pytest.raises(StopTraining):
        job.throw(StopTraining())
    resumed = create_trainer(*arguments, checkpoint_path=tmp_path / "checkpoint")
    assert len(list(resumed.run())) == resumed.total_steps - 9
    assert_equal_results(resumed, run_to_completion(create_trainer(*arguments)))


@pytest.mark.parametrize(("interval", "is_saved"), [(0, True), (1e6, False)])
def test_checkpoint_is_saved_once_its_interval_has_elapsed(interval, is_saved, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("vaetext.training.trainer.CHECKPOINT_SECONDS_PER_PARAMETER", 0)
    monkeypatch.setattr("vaetext.training.trainer.MIN_CHECKPOINT_SECONDS", {"cpu": interval})
    next(create_trainer(tiny, checkpoint_path=tmp_path / "checkpoint").run())
    assert (tmp_path / "checkpoint").exists() == is_saved


def test_damaged_checkpoint_is_rejected(tiny, tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"half a file")
    with pytest.raises(ValueError, match="checkpoint is damaged"):
        run_to_completion(create_trainer(tiny, checkpoint_path=tmp_path / "checkpoint"))


def test_nan_loss_stops_the_run(tiny):
    trainer = create_trainer(tiny)
    with pytest.raises(FloatingPointError, match="NaN"):
        for _ in trainer.run():
            trainer.network.to_mean.bias.data.fill_(torch.nan)
    assert trainer.step < trainer.total_steps


@pytest.mark.parametrize(
    ("maximize", "scores", "best_index"), [(True, [9, 1, 5, 5], 2), (False, [0, 1, 5, 2], 1), (False, [9, 5, 6, 2], 3)]
)
def test_keep_best_restores_the_weights_of_the_best_validation(maximize, scores, best_index, tiny):
    snapshots = []

    def record_snapshot():
        snapshots.append(copy.deepcopy(trainer.network.state_dict()))
        return {"score": scores[len(snapshots) - 1]}

    config = replace(MUON_CONFIG, keep_best=ValidationMetric("score", maximize))
    trainer = create_trainer(tiny, config=config, validation_callback=record_snapshot)
    run_to_completion(trainer)
    assert_close(trainer.network.state_dict(), snapshots[best_index], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "expected_steps"),
    [
        ({"validation_count": 3}, [0, 4, 8, 12]),
        ({"validation_count": None}, [0, 6, 12]),
        ({"validation_count": None, "drop_last": False}, [0, 7, 14]),
        ({"validation_count": 2, "epochs": None, "sentence_count": 160}, [0, 3, 5]),
    ],
)
def test_validation_runs_at_the_configured_steps(changes, expected_steps, tiny):
    trainer = run_to_completion(create_trainer(tiny, config=replace(MUON_CONFIG, **changes)))
    assert [entry["step"] for entry in trainer.history] == expected_steps


@pytest.mark.parametrize("validation_size", [None, 10])
def test_validation_is_the_mean_over_its_sentences_without_dropout(validation_size, wordy):
    architecture = replace(ARCHITECTURE, adaptive_softmax=True, output_dropout=0.5)
    config = replace(ADAM_CONFIG, epochs=0.1, validation_size=validation_size)
    trainer = run_to_completion(create_trainer(wordy, Autoencoder(word_dropout=0.5), config, architecture))
    token_ids = torch.from_numpy(wordy.valid.ids[:validation_size]).long()
    z = trainer.network.encode(token_ids).mean
    expected = trainer.network.compute_token_losses(token_ids, z).sum(1).mean().item()
    assert trainer.history[-1]["rec"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("objective", "expected"), [(Wasserstein(), 1), (StochasticWasserstein(), 1), (ELBO(), 0)])
def test_mmd_objectives_get_batches_of_mixed_lengths(objective, expected, wordy):
    trainer = create_trainer(wordy, objective, replace(MUON_CONFIG, batch_order="length"))
    lengths = wordy.train.lengths
    batch_deviations = [lengths[indices.numpy()].std() for indices, _ in trainer.train_loader.plan_epoch(0, 0)]
    assert np.mean(batch_deviations) / lengths.std() == pytest.approx(expected, abs=0.1)


def test_early_stopping_ends_the_run(tiny):
    config = replace(ADAM_CONFIG, epochs=50, early_stopping=True)
    trainer = run_to_completion(create_trainer(tiny, config=config, validation_callback=lambda: {"loss": 1}))
    assert trainer.step == 4 * trainer.train_loader.batch_count
