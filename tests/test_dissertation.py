"""The dissertation's own measurements."""

from types import SimpleNamespace

import pytest
import torch

from vaetext.experiments.dissertation import measure_unit_ablations


@pytest.mark.parametrize(("unit_count", "sentence_count"), [(0, 60), (16, 60), (17, 30), (40, 20)])
def test_unit_ablation_subsamples_sentences_above_16_units(unit_count, sentence_count):
    decoded = []

    def decode_ids(z):  # one word, which depends on unit 0 alone
        decoded.append(len(z))
        return 2 + (z[:, :1] > 0).int()

    means = torch.ones(60, 40)
    means[30:, 0] = -1
    outputs = decode_ids(means)
    percentages = measure_unit_ablations(
        SimpleNamespace(latent=40, decode_ids=decode_ids), means, outputs, list(range(unit_count))
    )
    assert percentages == {str(unit): 0 if unit else 50 for unit in range(unit_count)}
    assert decoded[1:] == [sentence_count] * unit_count
