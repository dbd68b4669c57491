"""Checkpoint files: named tensors and a JSON `progress` value, under a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vaetext.files import wrap_load_errors, write_atomically


def compute_checksum(header: str, tensors: dict[str, Tensor]) -> int:
    """Return the CRC-32 of `header` and CPU `tensors`. safetensors detects truncation, but not a changed byte."""
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of a safetensors file, or {} if `path` is absent or of another type."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (safetensors.SafetensorError, OSError):
        return {}


def is_checkpoint(path: Path) -> bool:
    return "progress" in read_metadata(path)


def delete_checkpoint(path: Path) -> None:
    """Delete `path` only if it is a checkpoint."""
    if is_checkpoint(path):
        path.unlink()


def save_checkpoint(path: Path, tensors: dict[str, Tensor], progress: Any) -> None:
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = json.dumps(progress)
    metadata = {"progress": header, "checksum": str(compute_checksum(header, copies))}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def restore_checkpoint(path: Path, tensors: dict[str, Tensor]) -> tuple[int, float, list[dict[str, Any]]]:
    """Verify the file, copy its values into `tensors`, and return its progress: step, seconds and history.

    Checkpoints from before checksums were added are checked for structure only.
    """
    with wrap_load_errors(path, "Delete it to train from the start."):
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = metadata.pop("progress")
        if metadata and metadata["checksum"] != str(compute_checksum(header, stored)):
            raise ValueError("checksum mismatch")
        step, seconds, history = json.loads(header)
        if not history[0]["step"] <= history[-1]["step"] <= step:
            raise ValueError(f"history does not lead up to step {step}")
        for name, tensor in tensors.items():
            if stored[name].shape != tensor.shape:
                raise ValueError(f"{name} has shape {tuple(stored[name].shape)}, expected {tuple(tensor.shape)}")
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])
    return step, seconds, history
