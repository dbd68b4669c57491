"""The dissertation's Tables 1 and 4-7, with a decoder that returns its latent vector as text."""

import pytest
import torch

from vaetext import KLTarget, Model, inference, latent
from vaetext.corpora import EOS
from vaetext.networks import Architecture
from vaetext.training import create_network


def format_vector(z):
    return " ".join(f"{value + 0:.3f}" for value in z.tolist())


@pytest.fixture
def model(tiny):
    model = Model.from_corpus(
        create_network(Architecture(8, 16, 16, 4, embedding_sd=1), KLTarget(4), tiny, 0), KLTarget(4), tiny
    )
    model.decode = lambda z: [format_vector(row) for row in torch.atleast_2d(z)]
    return model


def test_reconstructions_zero_the_other_dimensions(model):
    table = latent.reconstructions(model, ["W1  w2"], signal=[1], active=[1, 3])
    (mean,) = model.encode("w1 w2").mean
    kept = [mean, mean * torch.tensor([0, 1, 0, 1]), mean * torch.tensor([0, 1, 0, 0])]
    assert table["Sentence 1"].tolist() == ["w1 w2", *map(format_vector, kept)]


def test_drop_units_zeroes_one_unit_of_the_full_mean(model):
    table = latent.drop_units(model, ["w1 w2"], signal=[1, 2], active=[3, 1])
    (mean,) = model.encode("w1 w2").mean
    assert table.index.tolist() == ["Drop dim 2 (SD,AU)", "Drop dim 4 (AU)"]
    assert table.iloc[1, 0] == f"{format_vector(mean * torch.tensor([1, 1, 1, 0]))} ({mean[3]:.2f})"


def test_homotopy_interpolates_two_unmasked_prior_samples(model):
    a, b = inference.sample_prior(model.network, 2, 5)
    assert latent.homotopy(model, seed=5) == [format_vector((1 - t) * a + t * b) for t in (0, 0.2, 0.4, 0.6, 0.8, 1)]


def test_dimension_homotopy_moves_one_signal_dimension_at_a_time(model):
    table, (a, b) = latent.dimension_homotopy(model, [3, 1]), inference.sample_prior(model.network, 2, 0)
    first, second = ([(1 - t) * a[i] + t * b[i] for t in (0, 0.25, 0.5, 0.75, 1)] for i in (1, 3))
    path = [(a[1], a[3]), *((x, a[3]) for x in first), *((b[1], y) for y in second), (b[1], b[3])]
    assert table.index.tolist() == ["From", *["Dim 2"] * 5, *["Dim 4"] * 5, "To"]
    assert table.sentence.tolist() == [format_vector(torch.tensor([0, x, 0, y])) for x, y in path]
    assert table.value.tolist()[1:-1] == pytest.approx(torch.tensor(first + second).tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [(["w2", "w3", "w2"], ["w1", "w2", "w3"]), (["w2", "w1"], ["w1", "w2"]), (["w2", None], ["w1", "w2"])],
)
def test_chain_stops_at_repeat_or_missing_eos(model, outputs, expected):
    rows, latent_vectors = iter([[model.vocabulary.get_id(word), EOS] if word else [5, 5] for word in outputs]), []
    model.decode_ids = lambda z: latent_vectors.append(z) or torch.tensor([next(rows)])
    assert latent.chain(model, "W1") == expected
    torch.testing.assert_close(torch.cat(latent_vectors), model.encode(expected).mean)
