"""The sizes and options that define a network."""

from dataclasses import dataclass

from vaetext.networks.encoders import ENCODERS

DECODERS = ("forward", "backward", "transformer", "parallel")


@dataclass(frozen=True)
class Architecture:
    """With its defaults this is the dissertation's model: two left-to-right LSTMs and an exact softmax."""

    embedding: int
    encoder_size: int  # per direction
    decoder_size: int
    latent: int
    encoder: str = "forward"  # a key of ENCODERS; "none" gives a plain language model
    decoder: str = "forward"
    noise: int = 0  # size of the noise ε appended to each input, for an encoder z = f(x, ε)
    input_dropout: float = 0.0  # on the inputs of the encoder and the decoder, including z
    output_dropout: float = 0.0  # on the decoder's outputs
    embedding_dropout: float = 0.0  # on the embedding table, so all occurrences of a token in a batch share a mask
    adaptive_softmax: bool = False
    tied_embeddings: bool = False  # the softmax's weights are the decoder's embeddings (Press and Wolf, 2017)
    embedding_sd: float = 0.0  # standard deviation at initialisation; 0 selects the authors' uniform ±0.05

    # The details of the Wasserstein paper's network, which its `paper` profile enables.
    layer_norm: bool = False  # layer-norm LSTM cells, each with one Glorot matrix
    log_sigma: bool = False  # the second head gives ln σ instead of ln σ²
    reverse_reads_eos_first: bool = False
    start_token: bool = False  # the decoder's first input has its own embedding, the table's last row, instead of eos's
    dropout_per_direction: bool = False  # each direction of the encoder draws its own dropout mask
    word2vec: bool = False  # the embeddings are frozen word2vec vectors
    max_tokens: int = 0  # truncate sentences to this many ids, even if that removes the eos; 0 means no limit

    # Base models, as "name@revision", that replace the encoder and the decoder. See `networks/pretrained.py`.
    pretrained_encoder: str = ""  # `encoder_size` is then the number of principal components of its output
    pretrained_decoder: str = ""
    decoder_layers: int = 0  # keep this many of the pretrained decoder's first layers; 0 keeps all

    @property
    def base_models(self) -> list[str]:
        return [reference for reference in (self.pretrained_encoder, self.pretrained_decoder) if reference]

    def __post_init__(self) -> None:
        for name, choices in (("encoder", ENCODERS), ("decoder", DECODERS)):
            kind = getattr(self, name)
            if not isinstance(kind, str) or kind not in choices:
                raise ValueError(f"Unknown {name} {kind!r}: choose from {', '.join(choices)}.")
        for name in ("embedding", "encoder_size", "decoder_size", "latent"):
            size = getattr(self, name)
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"{name} must be a positive integer, not {size!r}.")
        for name in ("input_dropout", "output_dropout", "embedding_dropout"):
            rate = getattr(self, name)
            if not isinstance(rate, int | float) or not 0 <= rate < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {rate!r}.")
