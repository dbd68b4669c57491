"""The dissertation's latent space traversals, as tables of decoded sentences.

Dimensions are passed counted from 0, and printed counted from 1 as in the dissertation.
"""

from collections.abc import Iterable

import pandas as pd
import torch

from vaetext.corpora import EOS
from vaetext.inference import mask_dimensions, sample_prior
from vaetext.model import Model


def reconstructions(model: Model, sentences: Iterable[str], signal: list[int], active: list[int]) -> pd.DataFrame:
    """Table 4: each sentence decoded from its mean, and from the mean with all but some dimensions zeroed."""
    source = model.tokenize_sources(sentences)
    mean = model.encode(source).mean
    rows = {
        "Original": list(source),
        "Mean": model.decode(mean),
        "Active units": model.decode(mask_dimensions(mean, active)),
        "Signal vector": model.decode(mask_dimensions(mean, signal)),
    }
    return _tabulate_by_sentence(rows, len(source))


def drop_units(model: Model, sentences: Iterable[str], signal: list[int], active: list[int]) -> pd.DataFrame:
    """Table 5: zero one active unit of the full mean at a time. The removed value is in brackets."""
    mean = model.encode(sentences).mean  # (sentence, latent)
    rows = {}
    for unit in sorted(active):
        z = mean.clone()
        z[:, unit] = 0
        kinds = "SD,AU" if unit in signal else "AU"
        outputs = zip(model.decode(z), mean[:, unit], strict=True)
        rows[f"Drop dim {unit + 1} ({kinds})"] = [f"{sentence} ({value:.2f})" for sentence, value in outputs]
    return _tabulate_by_sentence(rows, len(mean))


def homotopy(model: Model, seed: int = 0, steps: int = 6) -> list[str]:
    """Table 1: decode evenly spaced points on the line between two draws from the prior."""
    start, end = sample_prior(model.network, 2, seed).cpu()
    return model.decode(torch.lerp(start, end, torch.linspace(0, 1, steps)[:, None]))


def dimension_homotopy(model: Model, signal: list[int], seed: int = 0, steps: int = 5) -> pd.DataFrame:
    """Table 6: go from one prior draw to another, with the noise dimensions zeroed, one signal dimension at a time."""
    current, end = mask_dimensions(sample_prior(model.network, 2, seed).cpu(), signal)
    rows = [("From", float("nan"), model.decode(current)[0])]
    for dimension in sorted(signal):
        z = current.repeat(steps, 1)
        z[:, dimension] = torch.lerp(current[dimension], end[dimension], torch.linspace(0, 1, steps))
        rows += zip([f"Dim {dimension + 1}"] * steps, z[:, dimension].tolist(), model.decode(z), strict=True)
        current = z[-1]
    rows.append(("To", float("nan"), model.decode(end)[0]))
    return pd.DataFrame(rows, columns=["step", "value", "sentence"]).set_index("step")


def chain(model: Model, sentence: str) -> list[str]:
    """Table 7: reconstruct the latest sentence repeatedly, until an output repeats or has no eos."""
    sentences = list(model.tokenize_sources([sentence]))
    while True:
        ids = model.decode_ids(model.encode(sentences[-1:]).mean).cpu().numpy()
        (output,) = model.vocabulary.decode(ids)
        if EOS not in ids or output in sentences:
            return sentences
        sentences.append(output)


def _tabulate_by_sentence(rows: dict[str, list[str]], sentence_count: int) -> pd.DataFrame:
    columns = [f"Sentence {index + 1}" for index in range(sentence_count)]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)
