"""Replay a function of CUDA tensors as one captured graph, in place of its many small launches."""

from collections.abc import Callable

import torch
from torch import Tensor

# cuDNN and the allocator settle during these calls, which count as real ones.
_WARM_UP_CALLS = 3


class ReplayedCall:
    """``function`` must take tensors of unchanging shapes, and never wait for the device."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._function(*inputs)
        with torch.cuda.device(inputs[0].device):
            if self._graph is None:
                self._inputs = [tensor.clone() for tensor in inputs]
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._output = self._function(*self._inputs)
            for static, tensor in zip(self._inputs, inputs, strict=True):
                static.copy_(tensor)
            self._graph.replay()
        return self._output.clone()
