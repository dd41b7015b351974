import gymnasium as gym
import numpy as np
from gymnasium import spaces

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
