"""One interface to a Q-network's passes: NumPy for SB3's own perceptrons, autograd for all else."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import QNetwork
from torch import Tensor, nn

from sb3_vr.core.dense import DenseNet, has_hooks, is_dense
from sb3_vr.sb3.features import encode_states
from sb3_vr.sb3.minatar import MinAtarCNN

RowReader = Callable[[Any], np.ndarray]


def map_fields(function: Callable[[Any], Any], observations: Any) -> Any:
    """``function`` of the observations, or of each entry of Dict observations."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def as_rows(observations: Any) -> np.ndarray:
    array = observations.numpy() if isinstance(observations, Tensor) else observations
    return array.reshape(len(array), -1).astype(np.float32, copy=False)


def _space_reader(space: spaces.Space) -> RowReader | None:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return None if is_image_space(space) else as_rows
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not np.any(space.start):
        return partial(encode_states, space)
    return None


def row_reader(model: BaseModel) -> RowReader | None:
    """What ``model`` does to a batch of observations before its first layer, where NumPy can do the same."""
    space, extractor = model.observation_space, model.features_extractor
    if has_hooks(model.modules()):
        return None
    if type(extractor) is FlattenExtractor:
        return _space_reader(space)
    if type(extractor) is MinAtarCNN and _space_reader(space) is as_rows:
        patches = extractor.patches()
        return lambda observations: as_rows(observations).take(patches, axis=1, mode="wrap")
    if type(extractor) is CombinedExtractor and isinstance(space, spaces.Dict):
        readers = {
            key: _space_reader(space[key]) for key, part in extractor.extractors.items() if type(part) is nn.Flatten
        }
        usable = {key: reader for key, reader in readers.items() if reader}
        if len(usable) == len(space):
            return lambda observations: np.hstack([reader(observations[key]) for key, reader in usable.items()])
    return None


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
    def __init__(self, module: QNetwork, gradients: Sequence[Tensor], layers: list[nn.Module], read: RowReader) -> None:
        super().__init__(module, gradients)
        self._net = DenseNet(layers, dict(zip(self.params, gradients, strict=False)))
        self._read = read

    def set_training_mode(self, mode: bool) -> None:
        """None of these layers has a mode."""

    def forward(self, observations: Any) -> Tensor:
        return torch.from_numpy(self._net.forward(self._read(observations)))

    values = forward

    def greedy(self, observations: Any) -> np.ndarray:
        return self._net.forward(self._read(observations)).argmax(axis=1)

    def backward(self, delta: Tensor) -> None:
        self._net.backward(delta.numpy())


def q_passes(module: QNetwork, gradients: Sequence[Tensor] = ()) -> AutogradQ:
    if type(module) is QNetwork and type(module.q_net) is nn.Sequential and (read := row_reader(module)):
        extractor = module.features_extractor
        layers = [*(extractor.layers() if isinstance(extractor, MinAtarCNN) else []), *module.q_net]
        if is_dense(layers, (nn.Conv2d, nn.Linear)):
            return DenseQ(module, gradients, layers, read)
    return AutogradQ(module, gradients)
