"""The network with each encoder and decoder: batch independence, causality, dropout and the softmax."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from vaetext import inference
from vaetext.corpora import EOS, PAD
from vaetext.networks import Architecture, Network, Posterior
from vaetext.networks.architecture import DECODERS, ENCODERS
from vaetext.networks.encoders import Encoder
from vaetext.networks.network import count_words, mask_tokens
from vaetext.networks.softmax import Softmax

VOCABULARY_SIZE = 33


def create_network(vocabulary_size=VOCABULARY_SIZE, **options):
    torch.manual_seed(0)
    return Network(Architecture(6, 16, 16, 4, embedding_sd=1.0, **options), vocabulary_size, gaussian=True).eval()


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture
def token_ids(tiny):
    return torch.from_numpy(tiny.test.ids[:12]).long()


@pytest.fixture
def z(token_ids):
    return torch.randn(len(token_ids), 4, generator=create_generator())


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_outputs_do_not_depend_on_padding_or_batch_order(encoder, decoder, token_ids):
    network = create_network(encoder=encoder, decoder=decoder)

    def compute_outputs(batch):
        mean, logvar = network.encode(batch)
        return torch.cat([mean, logvar, network.compute_token_losses(batch, mean).sum(1, keepdim=True)], 1)

    batched = compute_outputs(token_ids)
    order = torch.randperm(len(token_ids), generator=create_generator())
    unbatched = torch.cat([compute_outputs(row[row != PAD][None]) for row in token_ids])
    assert_close(unbatched, batched, atol=1e-4, rtol=1e-4)
    assert_close(compute_outputs(token_ids[order]), batched[order], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("encoder", [name for name in ENCODERS if name != "none"])
def test_encoder_depends_on_every_token(encoder):
    sentences = torch.tensor([[3, 4, 5, EOS], [6, 4, 5, EOS], [3, 6, 5, EOS], [3, 4, 6, EOS]])
    assert torch.pdist(create_network(encoder=encoder).encode(sentences).mean).min() > 1e-4


@pytest.mark.parametrize("encoder", ["forward", "backward", "bidirectional", "pooled", "transformer"])
def test_sequence_encoder_depends_on_token_order(encoder):
    sentences = torch.tensor([[3, 4, 5, EOS], [5, 4, 3, EOS]])
    assert torch.pdist(create_network(encoder=encoder).encode(sentences).mean).min() > 1e-4


def test_new_encoder_needs_only_an_entry_in_the_table(token_ids, monkeypatch):
    class FirstTokenEncoder(Encoder):
        def __init__(self, architecture):
            super().__init__(architecture)
            self.output_size = self.input_size

        def forward(self, inputs, lengths, generator):
            return inputs.embed()[0]

    monkeypatch.setitem(ENCODERS, "first_token", FirstTokenEncoder)
    network = create_network(encoder="first_token")
    assert_close(network.encode(token_ids).mean, network.to_mean(network.embedding(token_ids[:, 0])))


def test_backward_encoder_equals_forward_encoder_on_reversed_tokens():
    ahead, back = create_network(encoder="forward"), create_network(encoder="backward")
    expected = ahead.encode(torch.tensor([[5, 4, 3, EOS], [7, 6, EOS, PAD]]))
    assert_close(back.encode(torch.tensor([[3, 4, 5, EOS], [6, 7, EOS, PAD]])), expected)


@pytest.mark.parametrize("decoder", DECODERS)
def test_decoder_is_causal(decoder):
    """If the decoder saw its label, the probabilities of all tokens at one position would not sum to 1."""
    network = create_network(decoder=decoder)
    sentence = torch.tensor([3, 4, 5, 6, 7, EOS])
    z = torch.ones(1, 4)
    with torch.no_grad():
        network.softmax.head.bias[[PAD, EOS]] = -1e4
    for index in range(5):
        variants = sentence.repeat(VOCABULARY_SIZE - 2, 1)
        variants[:, index] = torch.arange(2, VOCABULARY_SIZE)
        losses = network.compute_token_losses(variants, z.expand(len(variants), -1))
        assert (-losses[:, index]).exp().sum().item() == pytest.approx(1, abs=1e-5)
        earlier = losses[:, index + 1 : 5] if decoder == "backward" else losses[:, :index]
        assert_close(earlier, earlier[:1].expand_as(earlier))


@pytest.mark.parametrize("decoder", DECODERS)
def test_greedy_decoding_matches_teacher_forced_argmax(decoder, z):
    network = create_network(decoder=decoder)
    with torch.no_grad():
        network.softmax.head.bias[PAD], network.softmax.head.bias[EOS] = -1e4, 0.2
    outputs = inference.decode_greedily(network, z, 6).long()
    labels = network.to_decoder_order(outputs.T, (outputs > EOS).sum(1))
    hidden, _ = network.advance(torch.cat([torch.full_like(labels[:1], EOS), labels[:-1]]), z, None)
    best = network.softmax.compute_log_probabilities(hidden.flatten(0, 1)).argmax(1).view(labels.shape)
    assert torch.equal(best[labels != PAD], labels[labels != PAD])


@pytest.mark.parametrize("decoder", DECODERS)
def test_loss_is_zero_only_at_padding(decoder, token_ids, z):
    assert torch.equal(create_network(decoder=decoder).compute_token_losses(token_ids, z) > 0, token_ids != PAD)


@pytest.mark.parametrize("decoder", DECODERS)
def test_word_dropout_masks_decoder_inputs_only_in_training(decoder, token_ids, z):
    network = create_network(decoder=decoder)
    expected = network.compute_token_losses(token_ids, z)
    for rate in (0.5, 1.0):
        assert torch.equal(network.compute_token_losses(token_ids, z, create_generator(), torch.tensor(rate)), expected)
    network.train().compute_token_losses(token_ids, z, create_generator(), torch.tensor(1.0)).sum().backward()
    used_ids = set(network.embedding.weight.grad.any(1).nonzero()[:, 0].tolist())
    assert used_ids == ({PAD} if decoder == "parallel" else {PAD, EOS})


@pytest.mark.parametrize("encoder", ENCODERS)
def test_denoising_masks_encoder_inputs_only_in_training(encoder, token_ids):
    network = create_network(encoder=encoder)
    assert torch.equal(network.encode(token_ids, create_generator(), denoise=1.0).mean, network.encode(token_ids).mean)
    other_ids = torch.where(token_ids > EOS, 5, token_ids)
    network.train()
    assert_close(
        network.encode(token_ids, create_generator(), denoise=1.0),
        network.encode(other_ids, create_generator(), denoise=1.0),
    )


def test_mask_tokens_masks_expected_fraction():
    masked = mask_tokens(torch.full((100, 100), 7), 0.3, create_generator())
    assert (masked == PAD).float().mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("option", [{"input_dropout": 0.5}, {"output_dropout": 0.5}, {"noise": 3}])
def test_randomness_comes_only_from_generator_argument(option, token_ids):
    network = create_network(**option).train()

    def compute_losses(generator):
        return network.compute_token_losses(token_ids, network.encode(token_ids, generator).mean, generator)

    global_state = torch.get_rng_state()
    assert torch.equal(compute_losses(create_generator(1)), compute_losses(create_generator(1)))
    assert not torch.equal(compute_losses(create_generator(1)), compute_losses(create_generator(2)))
    network.eval()
    assert torch.equal(compute_losses(None), compute_losses(None))
    assert torch.equal(torch.get_rng_state(), global_state)


def test_count_words_excludes_eos_and_padding(tiny, token_ids):
    assert count_words(token_ids).tolist() == [len(sentence.split()) for sentence in tiny.test[:12]]


def test_kl_and_samples_agree_with_torch_distributions():
    mean, logvar = torch.randn(2, 5, 3, generator=create_generator()) * 2
    gaussian = Normal(mean, (logvar / 2).exp())
    assert_close(Posterior(mean, logvar).kl(), kl_divergence(gaussian, Normal(0.0, 1.0)))
    draws = Posterior(mean.expand(20_000, -1, -1), logvar).sample(create_generator())
    standard = (draws - gaussian.mean) / gaussian.stddev
    assert standard.mean(0).abs().max() < 0.03
    assert (standard.std(0) - 1).abs().max() < 0.03


def test_deterministic_posterior_samples_its_mean(token_ids):
    posterior = Network(Architecture(6, 16, 16, 4), VOCABULARY_SIZE, gaussian=False).encode(token_ids)
    assert torch.equal(posterior.sample(create_generator()), posterior.mean)


@pytest.mark.parametrize("vocabulary_size", [33, 510, 511, 3070, 3071, 4003])
@pytest.mark.parametrize(("adaptive", "tied"), [(False, False), (True, False), (False, True), (True, True)])
def test_softmax_losses_probabilities_and_argmax_agree(vocabulary_size, adaptive, tied):
    torch.manual_seed(vocabulary_size)
    embedding = torch.nn.Embedding.from_pretrained(torch.randn(vocabulary_size, 6) / 20) if tied else None
    softmax, hidden = Softmax(16, vocabulary_size, adaptive, embedding), torch.randn(200, 16) * 20
    with torch.no_grad():
        output_layer = softmax.head[1] if tied else softmax.head
        output_layer.bias[softmax.shortlist_size :] = 12  # so that the argmax of some rows is in a tail
    boundary_ids = torch.tensor([0, 509, 510, 3069, 3070, vocabulary_size - 1]).clamp(max=vocabulary_size - 1)
    target = torch.cat([boundary_ids, torch.randint(vocabulary_size, (194,))])
    log_probabilities = softmax.compute_log_probabilities(hidden)
    assert log_probabilities.shape == (200, vocabulary_size)
    assert_close(log_probabilities.exp().sum(1), torch.ones(200))
    assert torch.equal(softmax.predict_token(hidden), log_probabilities.argmax(1))
    assert (
        vocabulary_size <= 511
        or not adaptive
        or 0 < (log_probabilities.argmax(1) >= softmax.shortlist_size).sum() < 200
    )

    expected = -log_probabilities.gather(1, target[:, None])[:, 0]
    gradients = torch.autograd.grad(expected.mean(), list(softmax.parameters()))
    counts = [int(((target >= first) & (target < stop)).sum()) for first, stop in softmax.tail_ranges]
    for tail_rows in (None, *(tuple(count + surplus for count in counts) for surplus in (0, 7, 1000))):
        losses = softmax.compute_losses(hidden, target, tail_rows)
        assert_close(losses, expected)
        assert_close(torch.autograd.grad(losses.mean(), list(softmax.parameters())), gradients)


@pytest.mark.parametrize("token_id", [7, 600, 4002])
def test_tied_softmax_scores_a_token_with_its_embedding(token_id):
    network = create_network(4003, adaptive_softmax=True, tied_embeddings=True)
    network.softmax.compute_losses(torch.randn(1, 16), torch.tensor([token_id])).backward()
    assert network.embedding.weight.grad.norm(dim=1).argmax() == token_id
    assert [name for name, weight in network.state_dict().items() if weight.numel() > 3000] == ["embedding.weight"]


def test_embedding_dropout_is_seeded_and_applies_only_in_training(token_ids, z):
    def compute_outputs(network, seed):
        mean = network.encode(token_ids, create_generator(seed)).mean
        return mean, network.compute_token_losses(token_ids, z, create_generator(seed))

    network = create_network(embedding_dropout=0.5)
    assert_close(compute_outputs(network, 0), compute_outputs(create_network(), 0))
    first, repeated, other = (compute_outputs(network.train(), seed) for seed in (0, 0, 1))
    assert all(map(torch.equal, first, repeated)) and not any(map(torch.equal, first, other))


def test_adaptive_softmax_matches_torch():
    torch.manual_seed(0)
    softmax = Softmax(16, 4003, True)
    cutoffs = [start for start, _ in softmax.tail_ranges]
    reference = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 4003, cutoffs, div_value=2.0)
    reference.head = softmax.head
    for index, (start, stop) in enumerate(softmax.tail_ranges):
        projection, output_layer = softmax.tails[index]
        unpadded_layer = torch.nn.Linear(output_layer.in_features, stop - start)
        unpadded_layer.load_state_dict({key: value[: stop - start] for key, value in output_layer.state_dict().items()})
        reference.tail[index] = torch.nn.Sequential(projection, unpadded_layer)
    hidden = torch.randn(50, 16)
    assert_close(softmax.compute_log_probabilities(hidden), reference.log_prob(hidden))


def test_adaptive_softmax_accepts_batch_without_tail_tokens():
    softmax, hidden, target = Softmax(16, 4003, True), torch.randn(5, 16, generator=create_generator()), torch.arange(5)
    assert_close(softmax.compute_losses(hidden, target), -softmax.compute_log_probabilities(hidden).diagonal())


@pytest.mark.parametrize("options", [{"encoder": "gru"}, {"decoder": "none"}, {"latent": 0}, {"embedding": 2.5}])
def test_architecture_rejects_invalid_field(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Architecture(**{"embedding": 6, "encoder_size": 8, "decoder_size": 8, "latent": 4} | options)
