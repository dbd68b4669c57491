"""The base models, objective, architecture and training config of `fit(pretrained=...)`."""

from collections.abc import Sequence
from pathlib import Path

from vaetext.corpora.pretrained import resolve_reference
from vaetext.defaults import FitSettings
from vaetext.networks import Architecture
from vaetext.objectives import KLTarget, Objective
from vaetext.training import TrainingConfig, ValidationMetric

PretrainedOption = bool | Sequence[str | Path]

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
DEFAULT_DECODER = "distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa"


def choose_pretrained_defaults(
    sentence_count: int, objective: Objective | None = None, pretrained: PretrainedOption = True
) -> FitSettings:
    """Return the defaults for `sentence_count` training sentences. With `pretrained=True`, nothing is downloaded."""
    if pretrained is True:
        encoder, decoder = DEFAULT_ENCODER, DEFAULT_DECODER
    elif isinstance(pretrained, tuple | list) and [isinstance(name, str | Path) for name in pretrained] == [True] * 2:
        encoder, decoder = map(resolve_reference, pretrained)
    else:
        raise TypeError(f"pretrained must be True, False or a pair (encoder, decoder) of names, not {pretrained!r}.")
    architecture = Architecture(
        embedding=1,  # unused, as is decoder_size
        encoder_size=256,
        decoder_size=1,
        latent=128,
        pretrained_encoder=encoder,
        pretrained_decoder=decoder,
        decoder_layers=3 if pretrained is True else 0,
    )
    config = TrainingConfig(
        epochs=max(1.0, round(2 * (sentence_count / 3000) ** -0.5, 1)),
        batch_size=16,
        batch_order="length",
        learning_rate=0.005,
        mixed_precision=False,
        keep_best=ValidationMetric("loss"),
        validation_count=2,
        validation_size=100,
    )
    return FitSettings(objective or KLTarget(150), architecture, config)
