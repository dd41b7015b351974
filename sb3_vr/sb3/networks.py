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
from torch import Tensor

from sb3_vr.core.dense import DenseNet, has_hooks, is_dense


def reads_plain_vectors(model: BaseModel, extractor: torch.nn.Module) -> bool:
    """Whether ``model`` only flattens its observations before its first layer."""
    space = model.observation_space
    return (
        type(extractor) is FlattenExtractor
        and isinstance(space, spaces.Box)
        and not is_image_space(space)
        and not has_hooks(model.modules())
    )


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
    def __init__(self, module: QNetwork, gradients: Sequence[Tensor] = ()) -> None:
        super().__init__(module, gradients)
        self._net = DenseNet(list(module.q_net), dict(zip(self.params, gradients, strict=False)))

    def set_training_mode(self, mode: bool) -> None:
        """None of these layers has a mode."""

    def forward(self, observations: Any) -> Tensor:
        return torch.from_numpy(self._net.forward(as_rows(observations.numpy())))

    values = forward

    def greedy(self, observations: Any) -> np.ndarray:
        return self._net.forward(as_rows(observations)).argmax(axis=1)

    def backward(self, delta: Tensor) -> None:
        self._net.backward(delta.numpy())


def q_passes(module: QNetwork, gradients: Sequence[Tensor] = ()) -> AutogradQ:
    dense = (
        type(module) is QNetwork
        and type(module.q_net) is torch.nn.Sequential
        and reads_plain_vectors(module, module.features_extractor)
        and is_dense(list(module.q_net))
    )
    return (DenseQ if dense else AutogradQ)(module, gradients)
