"""What kind of space this is, and its values as the flat vectors that stitching and the small models read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

# Images shrink to at most this many cells a side.
_GRID = 10


def is_image(space: spaces.Space) -> bool:
    """A grid with too many values to compare one by one, of any dtype."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and int(np.prod(space.shape)) > 256


def has_image(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_image, space.values() if isinstance(space, spaces.Dict) else space))
    return is_image(space)


def require_arrays(space: spaces.Space) -> None:
    """SB3 takes arrays, or one Dict of them, and fails on all else without a word of why."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    for key, part in enumerate(space) if isinstance(space, spaces.Tuple) else parts.items():
        if part.shape is None:
            wrapper = "gymnasium's FlattenObservation or FilterObservation"
            if type(part).__name__ == "MissionSpace":
                wrapper = "sb3_vr.MiniGridView"
            raise ValueError(
                f"Stable-Baselines3 cannot take these observations: {key!r} is a {type(part).__name__}, and no array. "
                f"Wrap the env in {wrapper} (in a zoo config: env_wrapper)."
            )


def map_fields(function: Callable[[Any], Any], observations: Any) -> Any:
    """``function`` of the observations, or of each entry of Dict observations."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def _one_hot(columns: np.ndarray, width: int) -> np.ndarray:
    out = np.zeros((len(columns), width), np.float32)
    out[np.arange(len(columns))[:, None], columns] = 1.0
    return out


@cache
def _averager(side: int) -> np.ndarray:
    """(cells, side): each row averages the pixels that its cell of the coarse grid touches."""
    cells = min(side, _GRID)
    cell, pixel = np.ogrid[:cells, :side]
    touches = ((pixel + 1) * cells > cell * side) & (pixel * cells < (cell + 1) * side)
    return (touches / touches.sum(axis=1, keepdims=True)).astype(np.float32)


def encode_states(space: spaces.Space, observations: Any) -> np.ndarray:
    """A batch of observations as (n, size) float32. Categories are one-hot; images are averaged over a coarse grid."""
    if isinstance(space, spaces.Dict):
        return np.hstack([encode_states(part, observations[key]) for key, part in space.items()])
    observations = np.asarray(observations)
    if isinstance(space, spaces.Discrete):
        return _one_hot((observations.reshape(-1, 1).astype(np.intp) - space.start) % space.n, int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        sizes = space.nvec.ravel().astype(np.intp)
        places = (observations.reshape(len(observations), -1).astype(np.intp) - space.start.ravel()) % sizes
        return _one_hot(places + sizes.cumsum() - sizes, int(sizes.sum()))
    if is_image(space):
        images = observations.transpose(0, 3, 1, 2) if observations.shape[3] < observations.shape[1] else observations
        observations = _averager(images.shape[2]) @ images.astype(np.float32, order="C") @ _averager(images.shape[3]).T
    return observations.reshape(len(observations), -1).astype(np.float32)


def encode_one(space: spaces.Space, value: Any) -> np.ndarray:
    """One observation or action of any nesting, as (1, size)."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.hstack([encode_one(space[key], value[key]) for key in keys])  # type: ignore[index]
    return encode_states(space, np.asarray(value)[None])


def encode_actions(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """A batch of actions, as the env received them, as (n, size) float32 within [-1, 1]."""
    encoded = encode_states(space, actions)
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel().astype(np.float32), space.high.ravel().astype(np.float32)
        return (2 * encoded - (high + low)) / np.maximum(high - low, 1e-8)
    return encoded


def encoded_size(space: spaces.Space) -> int:
    """Without ``space.sample()``, which would move a seeded space's generator."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(encoded_size, space.values() if isinstance(space, spaces.Dict) else space))
    if space.shape is None:
        raise ValueError(f"{space} holds no array: drop it with gymnasium's FilterObservation, or use MiniGridView.")
    return encode_states(space, np.zeros((1, *space.shape), space.dtype)).shape[1]
