"""One interface to a plain Q-network's passes: NumPy for perceptrons on the CPU, autograd for all else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import QNetwork
from torch import Tensor, nn

from sb3_vr.common.values import Values
from sb3_vr.dqn.minatar import MinAtarCNN
from sb3_vr.fast.dense import DenseNet, is_dense
from sb3_vr.fast.rows import RowReader, as_rows, row_reader, space_reader
from sb3_vr.hosts import pytorch, sb3


def best_allowed(values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return np.where(np.reshape(masks, values.shape), values, -np.inf).argmax(axis=1)


class AutogradQ:
    """:param gradients: where ``backward`` writes the gradient of each trainable parameter"""

    def __init__(self, module: QNetwork, gradients: Sequence[Tensor] = ()) -> None:
        self.module = module
        self.params = list(module.parameters())
        self._gradients = list(gradients)
        self._device = module.device
        self._output: Tensor | None = None

    @staticmethod
    def native(tensor: Tensor) -> Values:
        """The same memory, as ``forward`` and ``backward`` take it."""
        return tensor

    def set_training_mode(self, mode: bool) -> None:
        if self.module.training != mode:
            self.module.set_training_mode(mode)

    @torch.no_grad()
    def values(self, observations: Any) -> Tensor:
        return self.module(observations)

    @torch.no_grad()
    def greedy(self, observations: Any, masks: np.ndarray | None = None) -> np.ndarray:
        self.set_training_mode(False)
        if masks is not None:
            return best_allowed(self.module(obs_as_tensor(observations, self._device)).cpu().numpy(), masks)
        return sb3.greedy_actions(self.module, obs_as_tensor(observations, self._device)).cpu().numpy()

    def forward(self, observations: Any) -> Values:
        with torch.enable_grad():
            self._output = output = self.module(observations)
        return output.detach()

    def backward(self, delta: Values) -> None:
        assert self._output is not None
        gradients = torch.autograd.grad(self._output, self.params, delta, materialize_grads=True)
        self._output = None
        pytorch.copy_all(self._gradients, gradients)


class DenseQ(AutogradQ):
    def __init__(self, module: QNetwork, gradients: Sequence[Tensor], layers: list[nn.Module], read: RowReader) -> None:
        super().__init__(module, gradients)
        self._net = DenseNet(layers, dict(zip(self.params, gradients, strict=False)))
        self._read = read

    @staticmethod
    def native(tensor: Tensor) -> Values:
        return tensor.numpy()

    def set_training_mode(self, mode: bool) -> None:
        """None of these layers has a mode."""

    def forward(self, observations: Any) -> np.ndarray:
        return self._net.forward(self._read(observations))

    def values(self, observations: Any) -> Tensor:
        return torch.from_numpy(self.forward(observations))

    def greedy(self, observations: Any, masks: np.ndarray | None = None) -> np.ndarray:
        values = self.forward(observations)
        return values.argmax(axis=1) if masks is None else best_allowed(values, masks)

    def backward(self, delta: np.ndarray) -> None:
        self._net.backward(delta)


def _reader(module: QNetwork) -> RowReader | None:
    extractor = module.features_extractor
    if type(extractor) is MinAtarCNN and space_reader(module.observation_space) is as_rows:
        patches = extractor.patches()
        return lambda observations: as_rows(observations).take(patches, axis=1, mode="wrap")
    return row_reader(module)


def q_passes(module: QNetwork, gradients: Sequence[Tensor] = ()) -> AutogradQ:
    """For a network that is known to be unaltered."""
    if type(module) is QNetwork and type(module.q_net) is nn.Sequential and (read := _reader(module)):
        extractor = module.features_extractor
        layers = [*(extractor.layers() if isinstance(extractor, MinAtarCNN) else []), *module.q_net]
        if is_dense(layers, (nn.Conv2d, nn.Linear)):
            return DenseQ(module, gradients, layers, read)
    return AutogradQ(module, gradients)
