"""What SB3's own feature extractors do to a batch of observations, in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import Tensor, nn

from sb3_vr.common.features import encode_states

RowReader = Callable[[Any], np.ndarray]


def as_rows(observations: Any) -> np.ndarray:
    array = observations.numpy() if isinstance(observations, Tensor) else observations
    return array.reshape(len(array), -1).astype(np.float32, copy=False)


def space_reader(space: spaces.Space) -> RowReader | None:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return None if is_image_space(space) else as_rows  # SB3 divides what it takes for pixels by 255
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not np.any(space.start):
        return partial(encode_states, space)
    return None


def row_reader(model: BaseModel) -> RowReader | None:
    """What ``model`` does to a batch of observations before its first layer, where NumPy can do the same."""
    space, extractor = model.observation_space, model.features_extractor
    if type(extractor) is FlattenExtractor and type(extractor.flatten) is nn.Flatten:
        return space_reader(space)
    if type(extractor) is CombinedExtractor and isinstance(space, spaces.Dict):
        readers = {
            key: space_reader(space[key]) for key, part in extractor.extractors.items() if type(part) is nn.Flatten
        }
        usable = {key: reader for key, reader in readers.items() if reader}
        if len(usable) == len(space):
            return lambda observations: np.hstack([reader(observations[key]) for key, reader in usable.items()])
    return None
