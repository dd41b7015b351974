"""Plain Python envs with a sparse reward, and nothing to help a restart."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Lock(gym.Env):
    """The right one of three actions goes on, and the others go back to the start. Chance never opens it."""

    def __init__(self, length=14, limit=40):
        self.length, self.limit = length, limit
        self.observation_space, self.action_space = spaces.Discrete(length + 1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * int(action == self.place**2 % 3), self.time + 1
        opened = self.place == self.length
        return self.place, float(opened), opened, self.time >= self.limit, {}

    def demonstration(self):
        places = np.arange(self.length + 1)
        return places, places[:-1] ** 2 % 3, places[1:] == self.length


class Point:
    def __init__(self, env):
        self.env, self.x = env, 0.0


class Uphill(gym.Env):
    """A point on a line, held in an object, and pulled back towards 0. The goal is at 0.05."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = Point(self)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.point.env is self
        self.point.x = max(self.point.x + 0.001 * (float(action[0]) - 0.25) + self.np_random.normal(0, 1e-5), 0)
        return np.array([self.point.x], np.float32), float(self.point.x > 0.05), self.point.x > 0.05, False, {}
