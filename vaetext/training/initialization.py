"""Creating a network for a corpus, with seeded initial weights."""

import torch

from vaetext.corpora import Corpus, Pairs
from vaetext.networks import Architecture, Network, build_network
from vaetext.objectives import Objective


def create_network(architecture: Architecture, objective: Objective, corpus: Corpus, seed: int) -> Network:
    """Return an untrained network on the CPU, so that `seed` gives the same weights for every device."""
    source_vocabulary_size = len(corpus.train.source.vocabulary) if isinstance(corpus.train, Pairs) else 0
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = build_network(
            architecture, corpus.train.target.vocabulary, objective.gaussian, source_vocabulary_size
        )
    if architecture.word2vec:
        load_word_vectors(network, corpus)
    return network


def load_word_vectors(network: Network, corpus: Corpus) -> None:
    """Copy the word2vec vectors of `corpus` into the frozen embeddings. Other rows keep their initial values."""
    from vaetext.corpora.word2vec import get_word_vectors  # importing numba is slow

    word_vectors = get_word_vectors(corpus, network.architecture.embedding)
    tables = [(network.embedding, corpus.train.target), (network.source_embedding, corpus.train.source)]
    for embedding, sentences in tables:
        if embedding is None:
            continue
        for token_id, token in enumerate(sentences.vocabulary.tokens):
            if token in word_vectors:
                embedding.weight[token_id] = torch.from_numpy(word_vectors[token])
