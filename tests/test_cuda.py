"""Tests that need a GPU. `make test-gpu` runs them."""

import json
from dataclasses import replace

import pytest
import torch

from vaetext import inference
from vaetext.corpora import corpus
from vaetext.files import get_bundled_directory
from vaetext.model import Model, load
from vaetext.networks import Architecture
from vaetext.objectives import ELBO, AnnealedVAE, KLTarget, StochasticWasserstein, Wasserstein
from vaetext.training import Trainer, TrainingConfig, ValidationMetric, create_network, interleave_jobs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda")
CONFIG = TrainingConfig(sentence_count=40 * 256, learning_rate=0.003, validation_count=2, validation_size=256)
TOY = Architecture(16, 128, 128, 16)
WIDE = Architecture(256, 512, 512, 64, adaptive_softmax=True, embedding_sd=0.3, output_dropout=0.1)
BIDIRECTIONAL = Architecture(64, 100, 200, 100, "bidirectional", adaptive_softmax=True, input_dropout=0.2)
ADAM_CONFIG = replace(
    CONFIG, optimizer="adamw", schedule="exponential", mixed_precision=False, drop_last=False, clip_norm=None
)
LENGTH_CONFIG = replace(CONFIG, batch_order="length", weight_decay=0.1, muon_inputs=True)
KEEP_BEST_CONFIG = replace(CONFIG, keep_best=ValidationMetric("loss"))
TRANSFORMER = replace(TOY, encoder="transformer", decoder="transformer")
BACKWARD = replace(TOY, encoder="backward", decoder="backward", noise=4)
TIED = replace(WIDE, encoder="pooled", encoder_size=128, tied_embeddings=True, embedding_dropout=0.3)
CASES = {  # corpus, architecture, objective, config
    "toy": ("toy2", TOY, KLTarget(16), CONFIG),
    "authors": ("toy2", TOY, KLTarget(16), ADAM_CONFIG),
    "by length": ("cbt", WIDE, KLTarget(15), LENGTH_CONFIG),
    "tied": ("cbt", TIED, KLTarget(15), LENGTH_CONFIG),
    "wasserstein": ("snli", BIDIRECTIONAL, StochasticWasserstein(), CONFIG),
    "dialogue": ("dailydialog", BIDIRECTIONAL, AnnealedVAE(anneal=0.2, word_dropout=0.5), KEEP_BEST_CONFIG),
    "transformer": ("toy2", TRANSFORMER, ELBO(anneal=0.5), CONFIG),
    "backward": ("toy2", BACKWARD, Wasserstein(denoise=0.1), CONFIG),
}


def create_trainer(case, seed=0, checkpoint_path=None):
    name, architecture, objective, config = CASES[case]
    text = corpus(name, small=True)
    network = create_network(architecture, objective, text, seed).to(CUDA)
    return Trainer(network, objective, config, text, seed, checkpoint_path)


def run_to_completion(*trainers):
    for _ in interleave_jobs([trainer.run() for trainer in trainers], CUDA):
        pass
    return trainers


def flatten_weights(trainer):
    return torch.cat([weight.flatten() for weight in trainer.network.state_dict().values()])


def compute_max_difference(first, second):
    return float((flatten_weights(first) - flatten_weights(second)).abs().max())


@pytest.mark.parametrize("case", CASES)
def test_interleaved_cuda_graphs_match_a_single_eager_run(case, monkeypatch):
    interleaved = run_to_completion(*(create_trainer(case, seed) for seed in range(4)))
    monkeypatch.setattr("vaetext.training.trainer.CudaGraphStep", lambda step, generator: step)
    (eager,) = run_to_completion(create_trainer(case, seed=2))
    assert eager.history[-1]["rec"] < eager.history[0]["rec"]
    assert compute_max_difference(interleaved[2], eager) < 1e-5 < compute_max_difference(interleaved[1], eager)


def test_stopped_run_resumes(tmp_path):
    stopped = create_trainer("toy", checkpoint_path=tmp_path / "checkpoint")
    for progress in interleave_jobs([stopped.run()], CUDA):
        if progress > 0.6:
            break
    torch.cuda.synchronize()
    stopped.save_checkpoint()
    resumed, uninterrupted = run_to_completion(
        create_trainer("toy", checkpoint_path=tmp_path / "checkpoint"), create_trainer("toy")
    )
    assert compute_max_difference(resumed, uninterrupted) < 1e-5


@pytest.mark.parametrize("case", ["by length", "dialogue", "transformer"])
def test_gpu_model_gives_the_same_outputs_on_the_cpu(case, tmp_path):
    (trained,) = run_to_completion(create_trainer(case))
    text = corpus(CASES[case][0], small=True)
    model = Model.from_corpus(trained.network, trained.objective, text)
    model.save(tmp_path)
    loaded = load(tmp_path)
    for name, weight in model.network.state_dict().items():
        assert torch.equal(weight.cpu(), loaded.network.state_dict()[name])
    test, z = text.test[:100], inference.sample_prior(loaded.network, 100, seed=0)
    torch.testing.assert_close(model.encode(test.source).mean, loaded.encode(test.source).mean, atol=0.01, rtol=0.01)
    on_gpu = inference.compute_token_losses(model.network, test.target, z.to(CUDA)).cpu()
    torch.testing.assert_close(
        on_gpu, inference.compute_token_losses(loaded.network, test.target, z), atol=0.01, rtol=0.01
    )
    assert sum(a == b for a, b in zip(model.decode(z), loaded.decode(z), strict=True)) >= 90  # except at near ties


def test_notebook_trains_on_the_gpu(tmp_path):
    papermill = pytest.importorskip("papermill")
    parameters = {"profile": "smoke", "device": "cuda", "out": str(tmp_path)}
    papermill.execute_notebook(
        get_bundled_directory("notebooks") / "03_toy1.ipynb", tmp_path / "out.ipynb", parameters, cwd=tmp_path
    )
    devices = {json.loads(path.read_text())["made_with"]["device"] for path in tmp_path.glob("runs/*/record.json")}
    assert devices == {torch.cuda.get_device_name()}
