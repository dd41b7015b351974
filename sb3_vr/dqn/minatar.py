"""The network of the MinAtar paper."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_vr.common.names import public
from sb3_vr.fast.dense import NormalisedReLU


@public()
class MinAtarCNN(BaseFeaturesExtractor):
    """One 3x3 convolution and one hidden layer, for grids (height, width, channels) too small for ``NatureCNN``.

    :param observation_space: the grid; the policy passes it
    :param features_dim: units in the hidden layer
    :param filters: filters in the convolution
    :param layer_norm: normalise the hidden layer before its ReLU
    """

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 128, filters: int = 16, layer_norm: bool = False
    ) -> None:
        super().__init__(observation_space, features_dim)
        shape = observation_space.shape
        if shape is None or len(shape) != 3 or min(shape[:2]) < 3:
            raise ValueError(
                f"MinAtarCNN needs a (height, width, channels) grid of at least 3x3, not {observation_space}: "
                "leave out features_extractor_class."
            )
        self._shape = shape
        height, width, channels = shape
        self.conv = nn.Conv2d(channels, filters, kernel_size=3)
        self.linear = nn.Linear((height - 2) * (width - 2) * filters, features_dim)

        self.activation = NormalisedReLU() if layer_norm else nn.ReLU()

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        # Channels stay last in memory throughout, so neither permutation copies.
        maps = self.conv(observations.permute(0, 3, 1, 2)).relu()
        return self.activation(self.linear(maps.permute(0, 2, 3, 1).flatten(1)))

    def layers(self) -> list[nn.Module]:
        return [self.conv, nn.ReLU(), self.linear, self.activation]

    def patches(self) -> np.ndarray:
        """Where each of the convolution's patches lies in a flattened observation, in the order of its weights."""
        places = np.arange(np.prod(self._shape)).reshape(self._shape)
        return np.lib.stride_tricks.sliding_window_view(places, (3, 3), axis=(0, 1)).ravel()
