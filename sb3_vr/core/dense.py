"""Small perceptrons on the CPU, run in NumPy on the torch layers' own memory.

At these sizes, torch's dispatch and autograd cost several times the arithmetic.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_ACTIVATIONS = (nn.ReLU, nn.Tanh)
# Multiplications in one matrix product from which torch's kernels and threads repay their overhead.
_LARGE_PRODUCT = 2**21


def has_hooks(modules: Iterable[nn.Module]) -> bool:
    """Whether someone watches or alters these modules' passes, which NumPy would go around."""
    return any(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or "forward" in vars(module)
        for module in modules
    )


def is_dense(layers: Sequence[nn.Module]) -> bool:
    """Whether :class:`DenseNet` can run these: trainable float32 linear layers on the CPU, with ReLU or tanh between."""
    return (
        len(layers) % 2 == 1
        and all(type(layer) is nn.Linear and layer.bias is not None for layer in layers[::2])
        and all(type(layer) in _ACTIVATIONS for layer in layers[1::2])
        and not has_hooks(layers)
        and all(
            param.is_cpu and param.dtype == torch.float32 and param.requires_grad and not param._backward_hooks
            for layer in layers
            for param in layer.parameters()
        )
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


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.size * right.shape[1] < _LARGE_PRODUCT:
        return np.dot(left, right)
    rows, columns = torch.from_numpy(left), torch.from_numpy(right)
    if torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
        # oneDNN uses AVX-512 on every maker's processors; torch.mm, through MKL, does not.
        return torch.ops.mkldnn._linear_pointwise(rows, columns.T, None, "none", [], "").numpy()
    return torch.mm(rows, columns).numpy()


class DenseNet:
    """Forward and backward passes of layers that :func:`is_dense` accepts.

    :param gradients: where ``backward`` writes each parameter's gradient
    """

    def __init__(self, layers: Sequence[nn.Module], gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
        self._weights = [layer.weight.detach().numpy() for layer in linear]
        self._transposed = [weight.T for weight in self._weights]
        self._biases = [layer.bias.detach().numpy() for layer in linear]
        self._is_tanh = [type(layer) is nn.Tanh for layer in layers[1::2]]
        self._zeros = [np.zeros_like(bias) for bias in self._biases]
        self._gradients = (
            [(gradients[x.weight].numpy(), gradients[x.bias].numpy()) for x in linear] if gradients else []
        )
        self._inputs: list[np.ndarray] = [np.empty(0)] * len(linear)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """(n, inputs) float32 to (n, outputs)."""
        for index, is_tanh in enumerate(self._is_tanh):
            self._inputs[index] = rows
            rows = _product(rows, self._transposed[index])
            rows += self._biases[index]
            if is_tanh:
                np.tanh(rows, out=rows)
            else:
                np.maximum(rows, self._zeros[index], out=rows)
        self._inputs[-1] = rows
        rows = _product(rows, self._transposed[-1])
        rows += self._biases[-1]
        return rows

    def backward(self, delta: np.ndarray) -> None:
        """Write the gradients, given the loss's derivative (n, outputs) for the last ``forward``."""
        ones = _ones(len(delta))
        for index in range(len(self._weights) - 1, -1, -1):
            inputs = self._inputs[index]
            weight_gradient, bias_gradient = self._gradients[index]
            weight_gradient[...] = _product(delta.T, inputs)
            np.dot(ones, delta, out=bias_gradient)
            if index:
                delta = _product(delta, self._weights[index])
                if self._is_tanh[index - 1]:
                    delta -= delta * inputs * inputs
                else:
                    delta *= inputs > 0


@cache
def _ones(count: int) -> np.ndarray:
    """A product with these sums rows faster than ``sum`` does."""
    return np.ones(count, np.float32)
