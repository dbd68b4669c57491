"""Replaying a training step as a CUDA graph: one launch replaces hundreds of small kernel launches."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaetext.training.batches import BatchShape

StepFunction = Callable[[Tensor, BatchShape], None]  # takes a batch's sentence indices and its shape


class CudaGraphStep:
    """Wraps `step` with one graph per batch shape. A shape runs eagerly at first, and is captured when it recurs."""

    def __init__(self, step: StepFunction, generator: torch.Generator) -> None:
        self.step = step
        self.generator = generator
        self.memory_pool = torch.cuda.graph_pool_handle()  # steps never overlap, so the graphs can share memory
        self.static_indices: dict[BatchShape, Tensor] = {}  # each graph's input buffer
        self.graphs: dict[BatchShape, torch.cuda.CUDAGraph] = {}

    def __call__(self, indices: Tensor, shape: BatchShape) -> None:
        if shape not in self.static_indices:  # cuDNN and cuBLAS need a warm-up run before a capture
            self.static_indices[shape] = torch.empty_like(indices)
            self.step(indices, shape)
            return
        self.static_indices[shape].copy_(indices)
        if shape not in self.graphs:
            self.graphs[shape] = self._capture_graph(shape)
        self.graphs[shape].replay()

    def _capture_graph(self, shape: BatchShape) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.16":  # later versions register a generator when the capture uses it
            graph.register_generator_state(self.generator)
        graph.capture_begin(self.memory_pool)  # torch.cuda.graph would first synchronize with every other run
        try:
            self.step(self.static_indices[shape], shape)
        finally:
            graph.capture_end()
        return graph
