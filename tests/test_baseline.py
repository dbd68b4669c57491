"""The tuned code gives the losses, gradients and decodings of the plain PyTorch baseline."""

import pytest
import torch

from tests.benchmarks.baseline import PlainVAE, get_plain_name
from vaetext import inference
from vaetext.corpora import corpus
from vaetext.networks import Architecture
from vaetext.objectives import KLTarget
from vaetext.training import Trainer, TrainingConfig, create_network


@pytest.fixture(params=["toy1", "toy2", "cbt"])
def trained(request):
    text = corpus(request.param, small=True)
    network = create_network(Architecture(8, 24, 24, 4), KLTarget(3), text, seed=0)
    trainer = Trainer(
        network,
        KLTarget(3),
        TrainingConfig(
            sentence_count=640,
            batch_size=32,
            optimizer="adamw",
            schedule="exponential",
            mixed_precision=False,
            drop_last=False,
            validation_size=8,
        ),
        text,
    )
    for _ in trainer.run():
        pass
    return trainer, text


def test_loss_and_gradients_match_baseline(trained):
    trainer, _ = trained
    plain = PlainVAE.from_network(trainer.network.train())
    indices, shape = trainer.train_loader.plan_epoch(1, 0)[0]
    source, target = trainer.train_loader.get_batch(indices, shape)
    actual = trainer.compute_terms(source, target, shape, torch.zeros(()), torch.Generator().manual_seed(0))["loss"]
    expected = plain.compute_loss(target, 3, torch.Generator().manual_seed(0))
    torch.testing.assert_close(actual, expected)
    actual.backward()
    expected.backward()
    for name, weight in trainer.optimizer.parameters.items():
        torch.testing.assert_close(weight.grad, plain.get_parameter(get_plain_name(name)).grad, atol=1e-4, rtol=1e-3)


def test_greedy_decoding_matches_baseline(trained):
    trainer, text = trained
    network, test = trainer.network, text.test[:100]
    actual = inference.decode_greedily(network, inference.encode_split(network, test).mean, 14)
    expected = PlainVAE.from_network(network).reconstruct(torch.from_numpy(test.ids).long(), 14)
    assert test.vocabulary.decode(actual.numpy()) == test.vocabulary.decode(expected.numpy())
