"""MiniGrid's observations in a form that a perceptron learns from."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_vr.common.names import public

_DOOR, _KINDS, _COLOURS = 4, 12, 6  # MiniGrid's ten kinds of object, and two more for a closed and a locked door


@public()
class MiniGridView(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """The agent's view as one flat vector, with each cell one-hot in its object and door state. The mission is dropped.

    :param env: a MiniGrid env
    :param colours: add each cell's colour, for tasks in which a key must be matched to a door
    """

    def __init__(self, env: gym.Env, colours: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, colours=colours)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        shape = space["image"].shape if isinstance(space, gym.spaces.Dict) and "image" in space.spaces else None
        if shape is None:
            raise ValueError(f"MiniGridView needs MiniGrid's own observations, not {space}: make it the first wrapper.")
        self.colours = colours
        width, cells = _KINDS + _COLOURS * colours, shape[0] * shape[1]
        self._offsets = width * np.arange(cells)
        self.observation_space = gym.spaces.Box(0, 1, (cells * width,), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        kind, colour, state = observation["image"].reshape(-1, 3).T
        view = np.zeros(self.observation_space.shape or (), np.uint8)
        view[self._offsets + np.where((kind == _DOOR) & (state > 0), 9 + state, kind)] = 1
        if self.colours:
            view[self._offsets + _KINDS + colour] = 1
        return view
