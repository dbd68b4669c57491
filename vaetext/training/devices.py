"""Choosing the device, and the precision on it."""

import os
import re
import warnings

import torch

ISA_LIMITS_WITHOUT_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX512_CORE")  # values of ONEDNN_MAX_CPU_ISA


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Validate and return the device `name`. "auto" is the GPU if this build of PyTorch supports it, else the CPU."""
    if name == "auto":
        return _detect_device()
    device_type, _, index = str(name).partition(":")
    index = index or "0"
    if device_type not in ("cpu", "cuda") or not index.isdecimal():
        raise ValueError(f"Unknown device {str(name)!r}: choose auto, cpu, cuda or cuda:N.")
    if device_type == "cuda":
        gpu_count = torch.cuda.device_count()
        if int(index) >= gpu_count:
            raise ValueError(f"Device {name} is absent: PyTorch sees {gpu_count} GPU(s). Try device='cpu'.")
        if incompatibility := describe_incompatibility(int(index)):
            raise ValueError(f"{incompatibility} Try device='cpu'.")
    return torch.device(name)


def _detect_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if incompatibility := describe_incompatibility(0):
        warnings.warn(f"{incompatibility} Using the CPU.", stacklevel=3)
        return torch.device("cpu")
    return torch.device("cuda")


def describe_incompatibility(device_index: int) -> str | None:
    """Return a message if the GPU is older than every architecture that this build of PyTorch was compiled for."""
    architectures = " ".join(torch.cuda.get_arch_list())  # such as "sm_75 sm_90a compute_120"
    versions = [int(version) for version in re.findall(r"sm_(\d+)", architectures)]
    major, minor = torch.cuda.get_device_capability(device_index)
    if not versions or 10 * major + minor >= min(versions):
        return None
    name = torch.cuda.get_device_name(device_index)
    return f"{name} has compute capability {major}.{minor}, but this build of PyTorch needs {min(versions) / 10}."


def get_autocast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it natively, else float32, which is much faster than emulation."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_disabled = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ISA_LIMITS_WITHOUT_BFLOAT16
        is_native = torch.cpu.get_capabilities().get("avx512_bf16", False) and not is_disabled
    return torch.bfloat16 if is_native else torch.float32
