"""Small perceptrons on the CPU, run in NumPy on the torch layers' own memory.

At these sizes, torch's dispatch and autograd cost several times the arithmetic.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_vr.hosts import pytorch

_ACTIVATIONS = (nn.ReLU, nn.Tanh)
# Multiplications in one matrix product from which torch's kernels and threads repay their overhead.
_LARGE_PRODUCT = 2**20
_ZERO = np.zeros((), np.float32)


def is_dense(layers: Sequence[nn.Module], kinds: tuple[type, ...] = (nn.Linear,)) -> bool:
    """Whether these are float32 linear layers on the CPU, with ReLU or tanh between."""
    return (
        len(layers) % 2 == 1
        and all(type(layer) in kinds and layer.bias is not None for layer in layers[::2])
        and all(type(layer) in _ACTIVATIONS for layer in layers[1::2])
        and len(set(layers[::2])) == len(layers[::2])
        and all(param.is_cpu and param.dtype == torch.float32 for layer in layers for param in layer.parameters())
    )


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's threads ignore ``torch.set_num_threads``, and stall beside torch's or another run's."""
    with _blas().limit(limits=1):
        yield


def _layer(
    rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray | None = None, activation: str = "none"
) -> np.ndarray:
    """``activation(rows @ matrix + bias)``."""
    if rows.size * matrix.shape[1] >= _LARGE_PRODUCT:
        tensors = torch.from_numpy(rows), torch.from_numpy(matrix.T), None if bias is None else torch.from_numpy(bias)
        return pytorch.layer(*tensors, activation).numpy()
    out = np.dot(rows, matrix)
    if bias is not None:
        out += bias
    if activation == "tanh":
        np.tanh(out, out=out)
    elif activation == "relu":
        np.maximum(out, _ZERO, out=out)
    return out


class DenseNet:
    """Forward and backward passes of layers that :func:`is_dense` accepts.

    The first may be a convolution. It is then given each row's patches, and its outputs come channels last.

    :param gradients: where ``backward`` writes each parameter's gradient
    """

    def __init__(self, layers: Sequence[nn.Module], gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        affine: Sequence[Any] = layers[::2]
        self._weights = [layer.weight.detach().flatten(1).numpy() for layer in affine]
        self._transposed = [weight.T for weight in self._weights]
        self._biases = [layer.bias.detach().numpy() for layer in affine]
        self._is_tanh = [type(layer) is nn.Tanh for layer in layers[1::2]]
        self._gradients = [
            (gradients[layer.weight].flatten(1).numpy(), gradients[layer.bias].numpy()) for layer in affine if gradients
        ]
        self._inputs: list[np.ndarray] = [np.empty(0)] * len(affine)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """(n, inputs) float32 to (n, outputs)."""
        for index, weight in enumerate(self._transposed):
            self._inputs[index] = rows = rows.reshape(-1, len(weight))
            activation = "none" if index == len(self._is_tanh) else "tanh" if self._is_tanh[index] else "relu"
            rows = _layer(rows, weight, self._biases[index], activation)
        return rows

    def backward(self, delta: np.ndarray) -> None:
        """Write the gradients, given the loss's derivative (n, outputs) for the last ``forward``."""
        for index in range(len(self._weights) - 1, -1, -1):
            inputs = self._inputs[index]
            weight_gradient, bias_gradient = self._gradients[index]
            delta = delta.reshape(len(inputs), -1)
            if delta.size * inputs.shape[1] < _LARGE_PRODUCT or len(delta) < 64:
                np.dot(delta.T, inputs, out=weight_gradient)
            else:
                weight_gradient[...] = _layer(delta.T, inputs)
            np.dot(_ones(len(delta)), delta, out=bias_gradient)
            if index:
                delta = _layer(delta, self._weights[index])
                if self._is_tanh[index - 1]:
                    delta *= 1 - inputs * inputs
                else:
                    delta *= inputs > 0


@cache
def _ones(count: int) -> np.ndarray:
    """A product with these sums rows faster than ``sum`` does."""
    return np.ones(count, np.float32)
