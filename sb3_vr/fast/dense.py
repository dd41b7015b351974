"""Small perceptrons on the CPU, run in NumPy on the torch layers' own memory.

At these sizes, torch's dispatch and autograd cost several times the arithmetic.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_vr.hosts import pytorch

_EPSILON = 1e-5


class NormalisedReLU(nn.Module):
    """Layer normalisation over the last axis, with no weights of its own, and then ReLU."""

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.layer_norm(values, values.shape[-1:], eps=_EPSILON).relu()


_ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh", NormalisedReLU: "normalised"}
# Multiplications in one matrix product from which torch's threads repay their overhead. On one thread, NumPy is faster.
_LARGE_PRODUCT = 2**22


def is_dense(layers: Sequence[nn.Module], kinds: tuple[type, ...] = (nn.Linear,)) -> bool:
    """Whether these are float32 linear layers on the CPU, with one of our activations between."""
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


def _wants_threads(multiplications: int) -> bool:
    return multiplications >= _LARGE_PRODUCT and torch.get_num_threads() > 1


def _large_layer(
    rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray | None = None, activation: str = "none"
) -> np.ndarray:
    if not _wants_threads(rows.size * matrix.shape[1]):
        return _layer(rows, matrix, bias, activation)
    tensors = torch.from_numpy(rows), torch.from_numpy(matrix.T), None if bias is None else torch.from_numpy(bias)
    return pytorch.layer(*tensors, activation).numpy()


def _layer(
    rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray | None = None, activation: str = "none"
) -> np.ndarray:
    """``activation(rows @ matrix + bias)``."""
    out = np.dot(rows, matrix)
    if bias is not None:
        out += bias
    if activation == "tanh":
        np.tanh(out, out=out)
    elif activation == "relu":
        np.maximum(out, _zeros(out.shape), out=out)
    return out


def _row_means(values: np.ndarray) -> np.ndarray:
    return np.dot(values, _ones(values.shape[1]) / values.shape[1])[:, None]


def _normalise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row standardised, in place, and the factor that it took."""
    values -= _row_means(values)
    factors = (_row_means(values * values) + np.float32(_EPSILON)) ** -0.5
    values *= factors
    return values, factors


def _through_normalisation(delta: np.ndarray, normalised: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (delta - _row_means(delta) - normalised * _row_means(delta * normalised)) * factors


class DenseNet:
    """Forward and backward passes of layers that :func:`is_dense` accepts.

    The first may be a convolution. It is then given each row's patches, and its outputs come channels last.

    :param gradients: where ``backward`` writes each parameter's gradient
    :param rows_vary: keeps to NumPy. oneDNN builds a kernel for each count of rows, and holds on to a thousand of them.
    """

    def __init__(
        self, layers: Sequence[nn.Module], gradients: Mapping[Tensor, Tensor] | None = None, rows_vary: bool = False
    ) -> None:
        self._layer = _layer if rows_vary else _large_layer
        affine: Sequence[Any] = layers[::2]
        self._weights = [layer.weight.detach().flatten(1).numpy() for layer in affine]
        self._transposed = [weight.T for weight in self._weights]
        self._biases = [layer.bias.detach().numpy() for layer in affine]
        self._activations = [*(_ACTIVATIONS[type(layer)] for layer in layers[1::2]), "none"]
        self._normalised: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._gradients = [
            (gradients[layer.weight].flatten(1).numpy(), gradients[layer.bias].numpy()) for layer in affine if gradients
        ]
        self._inputs: list[np.ndarray] = [np.empty(0)] * len(affine)

    @property
    def last_hidden(self) -> np.ndarray:
        """In the last ``forward``."""
        return self._inputs[-1]

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """(n, inputs) float32 to (n, outputs)."""
        for index, weight in enumerate(self._transposed):
            self._inputs[index] = rows = rows.reshape(-1, len(weight))
            if self._activations[index] == "normalised":
                self._normalised[index] = _normalise(self._layer(rows, weight, self._biases[index]))
                rows = np.maximum(self._normalised[index][0], _zeros(self._normalised[index][0].shape))
            else:
                rows = self._layer(rows, weight, self._biases[index], self._activations[index])
        return rows

    def backward(self, delta: np.ndarray) -> None:
        """Write the gradients, given the loss's derivative (n, outputs) for the last ``forward``."""
        for index in range(len(self._weights) - 1, -1, -1):
            inputs = self._inputs[index]
            weight_gradient, bias_gradient = self._gradients[index]
            delta = delta.reshape(len(inputs), -1)
            if index in self._normalised:
                delta = _through_normalisation(delta, *self._normalised[index])
            if len(delta) < 64 or not _wants_threads(delta.size * inputs.shape[1]):
                np.dot(delta.T, inputs, out=weight_gradient)
            else:
                weight_gradient[...] = self._layer(delta.T, inputs)
            np.dot(_ones(len(delta)), delta, out=bias_gradient)
            if index:
                delta = self._layer(delta, self._weights[index])
                if self._activations[index - 1] == "tanh":
                    delta *= 1 - inputs * inputs
                else:
                    delta *= inputs > 0


@lru_cache(maxsize=32)
def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """NumPy's maximum is vectorised between two arrays, and not between an array and a number."""
    return np.zeros(shape, np.float32)


@cache
def _ones(count: int) -> np.ndarray:
    """A product with these sums rows faster than ``sum`` does."""
    return np.ones(count, np.float32)
