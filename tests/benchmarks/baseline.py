"""The authors' protocol, written the plain way: the benchmark's baseline, and an oracle for the tuned code."""

import torch
from torch import nn

PAD, EOS = 0, 1
BATCH_SIZE = 512


class PlainVAE(nn.Module):
    def __init__(self, vocabulary_size, embedding, hidden, latent):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.encoder = nn.LSTM(embedding, hidden, batch_first=True)
        self.to_mean, self.to_logvar = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        self.decoder = nn.LSTM(embedding + latent, hidden, batch_first=True)
        self.output = nn.Linear(hidden, vocabulary_size)

    @classmethod
    def from_network(cls, network):
        """Create a plain model with the weights of `network`, which must have the exact softmax."""
        sizes = network.architecture
        plain = cls(network.embedding.num_embeddings, sizes.embedding, sizes.decoder_size, sizes.latent)
        plain.load_state_dict({get_plain_name(name): weight for name, weight in network.state_dict().items()})
        return plain.to(network.device)

    def encode(self, ids):
        states, _ = self.encoder(self.embedding(ids))
        last = states[torch.arange(len(ids)), (ids != PAD).sum(1) - 1]
        return self.to_mean(last), self.to_logvar(last)

    def predict(self, previous, z, state=None):
        inputs = torch.cat([self.embedding(previous), z[:, None].expand(-1, previous.shape[1], -1)], 2)
        states, state = self.decoder(inputs, state)
        return self.output(states), state

    def compute_loss(self, ids, c, generator=None):
        mean, logvar = self.encode(ids)
        z = mean + (logvar / 2).exp() * torch.randn(mean.shape, generator=generator, device=ids.device)
        previous = torch.cat([torch.full_like(ids[:, :1], EOS), ids[:, :-1]], 1)
        scores, _ = self.predict(previous, z)  # (batch, time, vocabulary_size)
        rec = nn.functional.cross_entropy(scores.flatten(0, 1), ids.flatten(), ignore_index=PAD, reduction="sum")
        kl = (mean**2 + logvar.exp() - logvar - 1).sum(1) / 2
        return rec / len(ids) + (kl - c).abs().mean()

    @torch.no_grad()
    def reconstruct(self, ids, steps):
        z, _ = self.encode(ids)
        outputs, state = [torch.full_like(ids[:, :1], EOS)], None
        for _ in range(steps):
            scores, state = self.predict(outputs[-1], z, state)
            outputs.append(scores.argmax(2))
        return torch.cat(outputs[1:], 1)


def get_plain_name(name):
    return name.replace("lstms.ahead.", "").replace("softmax.head", "output")


def iterate_batches(sentences, device, shuffle=True):
    """Yield batches of `BATCH_SIZE`, each padded to its longest sentence."""
    ids, lengths = torch.from_numpy(sentences.ids).to(device), torch.from_numpy(sentences.lengths)
    order = torch.randperm(len(ids)) if shuffle else torch.arange(len(ids))
    for rows in order.split(BATCH_SIZE):
        yield ids[rows.to(device), : lengths[rows].max() + 1].long()


def train(model, sentences, c):
    """Yield after every step, without end."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.00075)
    while True:
        for ids in iterate_batches(sentences, model.output.weight.device):
            optimizer.zero_grad()
            model.compute_loss(ids, c).backward()
            optimizer.step()
            yield
