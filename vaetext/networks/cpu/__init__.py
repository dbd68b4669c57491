"""Float32 CPU kernels. `lstm` and `kernels` are imported only where they run, since numba is slow to load."""

import numpy as np
import torch
from torch import Tensor

CACHE_LINE_FLOATS = 16


def is_supported(weight: Tensor) -> bool:
    """Whether a layer with `weight` computes in float32 on a CPU. Under autocast, oneDNN's bfloat16 kernels run."""
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def allocate_matrix(row_count: int, column_count: int) -> Tensor:
    """Return an uninitialised float32 matrix that starts on a cache line.

    numpy asks Linux for huge pages. With torch's 4 KB pages, page faults take a tenth of a step on natural text.
    """
    size = row_count * column_count
    buffer = torch.from_numpy(np.empty(size + CACHE_LINE_FLOATS, np.float32))
    offset = -buffer.data_ptr() // buffer.itemsize % CACHE_LINE_FLOATS
    return buffer.as_strided((row_count, column_count), (column_count, 1), offset)
