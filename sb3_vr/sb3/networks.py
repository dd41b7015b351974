"""One interface to a Q-network's passes: NumPy for SB3's own perceptrons, autograd for all else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import QNetwork
from torch import Tensor, nn

from sb3_vr.core.dense import DenseNet, has_hooks, is_dense
from sb3_vr.sb3.minatar import MinAtarCNN


def reads_plain_arrays(model: BaseModel) -> bool:
    """Whether observations reach ``model``'s feature extractor as they are, and no hook waits on the way."""
    space = model.observation_space
    return isinstance(space, spaces.Box) and not is_image_space(space) and not has_hooks(model.modules())


def as_rows(observations: np.ndarray) -> np.ndarray:
    return observations.reshape(len(observations), -1).astype(np.float32, copy=False)


class AutogradQ:
    """:param gradients: where ``backward`` writes the gradient of each trainable parameter"""

    def __init__(self, module: QNetwork, gradients: Sequence[Tensor] = ()) -> None:
        self.module = module
        self.params = [param for param in module.parameters() if param.requires_grad]
        self._gradients = list(gradients)
        self._device = module.device
        self._output: Tensor | None = None

    def set_training_mode(self, mode: bool) -> None:
        if self.module.training != mode:
            self.module.set_training_mode(mode)

    @torch.no_grad()
    def values(self, observations: Any) -> Tensor:
        return self.module(observations)

    @torch.no_grad()
    def greedy(self, observations: Any) -> np.ndarray:
        self.set_training_mode(False)
        return self.module._predict(obs_as_tensor(observations, self._device)).cpu().numpy()

    def forward(self, observations: Any) -> Tensor:
        with torch.enable_grad():
            self._output = output = self.module(observations)
        return output.detach()

    def backward(self, delta: Tensor) -> None:
        assert self._output is not None
        gradients = torch.autograd.grad(self._output, self.params, delta, materialize_grads=True)
        self._output = None
        torch._foreach_copy_(self._gradients, gradients)


class DenseQ(AutogradQ):
    """:param patches: for a first layer that is a convolution, the indices of its patches in a flat observation"""

    def __init__(
        self, module: QNetwork, gradients: Sequence[Tensor], layers: list[nn.Module], patches: np.ndarray | None = None
    ) -> None:
        super().__init__(module, gradients)
        self._net = DenseNet(layers, dict(zip(self.params, gradients, strict=False)))
        self._patches = patches

    def set_training_mode(self, mode: bool) -> None:
        """None of these layers has a mode."""

    def _forward(self, observations: np.ndarray) -> np.ndarray:
        rows = as_rows(observations)
        return self._net.forward(rows if self._patches is None else rows.take(self._patches, axis=1, mode="wrap"))

    def forward(self, observations: Any) -> Tensor:
        return torch.from_numpy(self._forward(observations.numpy()))

    values = forward

    def greedy(self, observations: Any) -> np.ndarray:
        return self._forward(observations).argmax(axis=1)

    def backward(self, delta: Tensor) -> None:
        self._net.backward(delta.numpy())


def q_passes(module: QNetwork, gradients: Sequence[Tensor] = ()) -> AutogradQ:
    if type(module) is QNetwork and type(module.q_net) is nn.Sequential and reads_plain_arrays(module):
        extractor, head = module.features_extractor, list(module.q_net)
        if type(extractor) is FlattenExtractor and is_dense(head):
            return DenseQ(module, gradients, head)
        if type(extractor) is MinAtarCNN and is_dense(extractor.layers() + head, (nn.Conv2d, nn.Linear)):
            return DenseQ(module, gradients, extractor.layers() + head, extractor.patches())
    return AutogradQ(module, gradients)
