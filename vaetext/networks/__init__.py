"""One encoder-decoder for both papers, and its variant with pretrained Transformers."""

from vaetext.corpora import Vocabulary
from vaetext.networks.architecture import Architecture
from vaetext.networks.network import Network, Posterior
from vaetext.networks.pretrained import PretrainedNetwork

__all__ = ["Architecture", "Network", "Posterior", "build_network"]


def build_network(
    architecture: Architecture, vocabulary: Vocabulary, gaussian: bool, source_vocabulary_size: int = 0
) -> Network:
    """Return an untrained network of the class that `architecture` needs."""
    if architecture.base_models:
        return PretrainedNetwork(architecture, vocabulary, gaussian)
    return Network(architecture, len(vocabulary), gaussian, source_vocabulary_size)
