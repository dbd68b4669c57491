"""Saving and loading."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import vaetext
from vaetext.storage import FORMAT_VERSION, MODEL_FILE

FORMATS = Path(__file__).parent / "formats"
SAVED_MODEL_PATH = FORMATS / "1" / MODEL_FILE


def have_equal_weights(first, second):
    first, second = first.network.state_dict(), second.network.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_gives_expected_outputs(version):
    model = vaetext.load(FORMATS / str(version))
    expected = json.loads((FORMATS / str(version) / "expected.json").read_text())
    assert model.reconstruct(expected["sentences"]) == expected["reconstructions"]
    torch.testing.assert_close(
        model.encode(expected["sentences"]).mean, torch.tensor(expected["means"]), atol=1e-4, rtol=0
    )


def test_dialogue_model_round_trips(dialogue, tmp_path):
    model = vaetext.fit(dialogue, vaetext.KLTarget(1), hidden=8, epochs=0.4, device="cpu", quiet=True)
    model.save(tmp_path / "new" / "directory")
    random_state = torch.get_rng_state()
    loaded = vaetext.load(str(tmp_path / "new" / "directory"))
    assert have_equal_weights(model, loaded) and torch.equal(random_state, torch.get_rng_state())
    for attribute in ("objective", "vocabulary", "source_vocabulary", "max_length", "history"):
        assert getattr(loaded, attribute) == getattr(model, attribute)


def test_lstm_weights_that_are_views_of_one_buffer_are_saved(tmp_path):
    model = vaetext.load(SAVED_MODEL_PATH)
    weights = list(model.network.decoder.parameters())
    buffer = torch.cat([weight.detach().flatten() for weight in weights])
    for weight, view in zip(weights, buffer.split([weight.numel() for weight in weights]), strict=True):
        weight.data = view.view_as(weight)
    assert len({weight.untyped_storage().data_ptr() for weight in weights}) == 1
    model.save(tmp_path)
    assert have_equal_weights(vaetext.load(tmp_path), vaetext.load(SAVED_MODEL_PATH))


def test_half_precision_loads_as_float32(tmp_path):
    model = vaetext.load(SAVED_MODEL_PATH)
    model.save(tmp_path, torch.bfloat16)
    assert torch.equal(vaetext.load(tmp_path).network.to_mean.weight, model.network.to_mean.weight.bfloat16().float())


def test_corrupted_file_error_names_the_file(tmp_path):
    original = SAVED_MODEL_PATH.read_bytes()
    corrupted_contents = [
        b"",
        b"<html>404</html>",
        original[:100],
        original[:-1],
        safetensors.torch.save({"other": torch.zeros(1)}),
    ]
    for offset in np.random.default_rng(0).integers(len(original), size=60):
        corrupted_contents.append(original[:offset] + bytes([original[offset] ^ 4]) + original[offset + 1 :])
    for content in corrupted_contents:
        (tmp_path / MODEL_FILE).write_bytes(content)
        with pytest.raises(ValueError, match=f"{MODEL_FILE} (is damaged|has format)"):
            vaetext.load(tmp_path)


def test_pickle_file_is_rejected(tmp_path):
    torch.save(vaetext.load(SAVED_MODEL_PATH).network.state_dict(), tmp_path / MODEL_FILE)
    with pytest.raises(ValueError, match="damaged"):
        vaetext.load(tmp_path)


def test_newer_or_missing_model_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved model"):
        vaetext.load(tmp_path)
    safetensors.torch.save_file({}, tmp_path / MODEL_FILE, {"vaetext": json.dumps({"format": FORMAT_VERSION + 1})})
    with pytest.raises(ValueError, match="needs a newer vaetext"):
        vaetext.load(tmp_path)


def test_save_refuses_training_directory_of_another_model(tiny, tmp_path):
    trained = vaetext.fit(tiny, vaetext.KLTarget(1), hidden=8, epochs=0.4, device="cpu", out=tmp_path / "fit")
    trained.save(tmp_path / "fit")  # its own directory is fine
    trained.save(tmp_path / "run")
    (tmp_path / "run" / "record.json").write_text("{}")
    for directory in ("fit", "run"):
        with pytest.raises(FileExistsError, match="another model"):
            vaetext.load(SAVED_MODEL_PATH).save(tmp_path / directory)
        assert have_equal_weights(vaetext.load(tmp_path / directory), trained)
