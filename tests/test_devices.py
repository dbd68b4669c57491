"""Device selection, against a mock of `torch.cuda`."""

import pytest
import torch

from vaetext.training import choose_device

ARCHITECTURES = ["sm_75", "sm_90a", "sm_120", "compute_120"]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def mock_gpus(monkeypatch):
    """Return a function that installs one mock GPU per compute capability."""

    def install(*capabilities, architectures=ARCHITECTURES):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Mock GPU {index}")

    return install


def test_auto_selects_the_cpu_without_a_gpu(mock_gpus):
    mock_gpus()
    assert choose_device("auto") == torch.device("cpu")


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize("capability", [(7, 5), (8, 6), (13, 0)])
def test_supported_gpu_is_selected(name, capability, mock_gpus):
    mock_gpus(capability)
    assert choose_device(name) == torch.device("cuda")


def test_build_without_sm_architectures_accepts_any_gpu(mock_gpus):
    mock_gpus((6, 1), architectures=["gfx90a"])
    assert choose_device("auto") == torch.device("cuda")


def test_auto_falls_back_to_the_cpu_with_a_warning_on_an_old_gpu(mock_gpus):
    mock_gpus((7, 0))
    with pytest.warns(UserWarning, match=r"Mock GPU 0 .* 7\.0.* needs 7\.5.* CPU"):
        assert choose_device("auto") == torch.device("cpu")
    assert choose_device("cpu") == torch.device("cpu")


@pytest.mark.parametrize(("name", "index"), [("cuda", 0), (torch.device("cuda"), 0), ("cuda:2", 2)])
def test_explicit_old_gpu_is_rejected_with_the_cause(name, index, mock_gpus):
    mock_gpus((6, 1), (9, 0), (6, 1))
    with pytest.raises(ValueError, match=rf"Mock GPU {index} .* 6\.1.* needs 7\.5"):
        choose_device(name)
    assert choose_device("cuda:1") == torch.device("cuda:1")


@pytest.mark.parametrize(("name", "message"), [("tpu", "Unknown"), ("cuda:x", "Unknown"), ("cuda:1", "sees 1 GPU")])
def test_unknown_or_absent_device_is_rejected(name, message, mock_gpus):
    mock_gpus((9, 0))
    with pytest.raises(ValueError, match=message):
        choose_device(name)
