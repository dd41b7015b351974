import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_vr.common.masks import choices

VECTOR = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict({"position": VECTOR, "mode": spaces.Discrete(3)})


class Noise(gym.Env):
    """Random observations and rewards in any spaces, in episodes of random length up to ``limit``."""

    def __init__(self, observation_space=VECTOR, action_space=None, limit=20, end_chance=0.05):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(3)
        self.limit, self.end_chance = limit, end_chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        terminated = bool(self.np_random.random() < self.end_chance)
        return self.observation_space.sample(), self.np_random.normal(), terminated, self.steps >= self.limit, {}


class Guess(gym.Env):
    """One step. Naming the side of a drawn number pays 11, and missing it 10. Units are ``size`` times their usual."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, size):
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return (self.number + 20) * self.size, {}

    def step(self, action):
        return self.number, (10 + (action == (self.number[0] > 0))) * self.size, True, False, {}


class Strict(Noise):
    """It rules random choices out, and fails on an action that has one."""

    def __init__(self, *args, strict=True, **kwargs):
        super().__init__(*args, **kwargs)
        self.strict, self.sizes = strict, choices(self.action_space)

    def _draw_masks(self):
        self.masks = [self.np_random.permutation(size) <= self.np_random.integers(size) for size in self.sizes]

    def action_masks(self):
        return np.concatenate(self.masks)

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self._draw_masks()
        return result

    def step(self, action):
        assert not self.strict or all(mask[int(part)] for mask, part in zip(self.masks, np.ravel(action), strict=True))
        self._draw_masks()
        return super().step(action)


gym.register("Strict-v0", Strict)
